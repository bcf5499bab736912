"""Sources as people type them. Nothing here is opened."""

import subprocess
import sys
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.sources.origin import Origin, is_path, may_share_login, split_name

PASSWORDS = st.text("12a@:/?#&=[]! é", max_size=8)


def parts(place, **more):
    origin = Origin(name="door", place=place, **more)
    return origin.place, origin.user, origin.password


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (" RTSP://cam/live\n", ("rtsp://cam/live", None, None)),
        ("rtsp://me:a#b@cam:554/live", ("rtsp://cam:554/live", "me", "a#b")),
        ("rtsp://me:a/b?c@cam/live", ("rtsp://cam/live", "me", "a/b?c")),
        ("rtsp://me@site.org:a@b@cam/live", ("rtsp://cam/live", "me@site.org", "a@b")),
        ("rtsp://me:1%232@cam/live", ("rtsp://cam/live", "me", "1#2")),
        ("rtsp://me:100%@[::1]:554", ("rtsp://[::1]:554", "me", "100%")),
        ("rtsp://me:@cam/live", ("rtsp://cam/live", "me", "")),
        ("http://cdn/a@1/live.m3u8", ("http://cdn/a@1/live.m3u8", None, None)),
        ("rtsp://cam:554/pass=a@b&channel=1", ("rtsp://cam:554/pass=a@b&channel=1", None, None)),
        ("rtsp://@cam:554/live@1", ("rtsp://cam:554/live@1", None, None)),
        ("2", ("/dev/video2", None, None)),
    ],
)
def test_a_login_is_taken_out_of_its_url(typed, expected):
    assert parts(typed) == expected


@settings(derandomize=True, max_examples=300, deadline=None)
@given(PASSWORDS, st.sampled_from(["cam", "cam:554/live", "cam/live?to=a@b&c"]))
def test_no_password_is_misread_as_an_address(password, address):
    try:
        assert parts(f"rtsp://me:{password}@{address}") == (f"rtsp://{address}", "me", password)
    except FedPromptError as error:
        assert "Percent-encode" in str(error)
    encoded = f"rtsp://me:{quote(password, safe='')}@{address}"
    assert parts(encoded) == (f"rtsp://{address}", "me", password)


@pytest.mark.parametrize(
    ("place", "more", "words"),
    [
        ("rtsp://me:554/secret@cam/live", {}, "Percent-encode"),
        ("rtsp://me:secret/live", {}, "no usable host"),
        ("rtsp://me:secret@cam:99999/", {}, "no usable host"),
        ("rtsp://me:secret@cam/a\r\nb", {}, "line break"),
        ("rtsp://me:secret%0d%0a@cam/", {}, "line break"),
        ("rtsp://me:" + "secret" * 30 + "@cam/", {}, "shorter password"),
        ("rtmp://me:secret%23@cam/live", {}, "RTMP cannot send"),
        ("ftp://me:secret@cam/", {}, "unknown kind"),
        ("me:secret@cam/live", {}, "Begin a stream's URL"),
        ("rtsp:/me:secret@cam/live", {}, "Begin a stream's URL"),
        (" ", {}, "is empty"),
        ("rtsp://me:secret@cam/", {"password": "secret2"}, "Give one"),
        ("rtsp://cam/", {"password": "secret"}, "no user"),
        ("rtsp://cam/", {"user": "me:secret"}, "colon"),
        ("rtsp://cam/", {"transport": "quic"}, "auto, tcp, udp"),
        ("rtsp://cam/", {"decoder": "gpu"}, "software, cuda"),
        ("rtsp://cam/", {"rotate": 45}, "90, 180 or 270"),
        ("rtsp://cam/", {"frame_rate": 10}, "only for recordings"),
        ("a.h264", {"frame_rate": 0}, "frames a second"),
        ("a.h264", {"frame_rate": float("nan")}, "frames a second"),
        ("rtsp://cam/", {"verify": False}, "only for rtsps://"),
        ("rtsp://cam/", {"start": datetime.now(timezone.utc)}, "only for recordings"),
        ("rtsps://cam/", {"transport": "udp"}, "TCP only"),
        ("rtsps://cam/", {"verify": False, "certificate": Path("a.pem")}, "Leave one out"),
        ("a.mp4", {"user": "me"}, "only for RTSP, HTTP"),
        ("a.mp4", {"start": datetime(2026, 3, 1)}, "time zone"),
    ],
)
def test_a_mistake_is_named_without_the_secret(place, more, words):
    with pytest.raises(FedPromptError, match=words) as raised:
        Origin(name="door", place=place, **more)
    assert "door" in str(raised.value) and "secret" not in str(raised.value)


def test_an_origin_shows_no_secret():
    assert "secret" not in repr(Origin(name="door", place="http://me:secret@cam/?key=secret"))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("a.mp4", ("camera3", "a.mp4")),
        ("Front door = rtsp://cam/?a=b", ("Front door", "rtsp://cam/?a=b")),
        ("rtsp://cam/?a=b", ("camera3", "rtsp://cam/?a=b")),
        ("who?=0", ("who?", "0")),
        ("cam?key=secret", ("camera3", "cam?key=secret")),
        ("day=1.mp4", ("camera3", "day=1.mp4")),
        ("day=2.mp4", ("day", "2.mp4")),
    ],
)
def test_a_name_is_split_off_unless_it_is_part_of_a_file(typed, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("day=1.mp4").touch()
    assert split_name(typed, 3) == expected


@pytest.mark.parametrize(
    ("place", "is_live", "may_be_recording"),
    [
        ("a.mp4", False, False),
        ("0", True, False),
        ("rtsp://a", True, False),
        ("http://a", True, True),
    ],
)
def test_kinds_of_source(place, is_live, may_be_recording):
    origin = Origin(name="door", place=place)
    assert (origin.is_live, origin.may_be_recording) == (is_live, may_be_recording)
    assert is_path(place) != is_live


@pytest.mark.parametrize(
    ("given_url", "other", "expected"),
    [
        ("http://cam/a", "http://CAM:80/b", True),
        ("http://cam/a", "https://cam/a", True),
        ("https://cam/a", "http://cam/a", False),
        ("http://cam/a", "http://cam:81/a", False),
        ("rtsp://cam/a", "rtsp://cam.example/a", False),
    ],
)
def test_a_login_stays_with_its_server(given_url, other, expected):
    assert may_share_login(given_url, other) == expected


def test_settings_can_be_checked_without_pyav():
    program = f"import sys, {Origin.__module__}; sys.exit('av' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
