"""Files, streams and HLS behind http:// and https://."""

import hashlib
import itertools
import re
import ssl
import threading
from contextlib import suppress
from datetime import datetime, timezone
from types import SimpleNamespace
from urllib.request import parse_http_list, parse_keqv_list

import av
import numpy as np
import pytest

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.sources import live, timing
from fedprompt.edge_runtime.video.sources.connecting import has_srt
from fedprompt.edge_runtime.video.sources.credentials import Trust
from fedprompt.edge_runtime.video.sources.opening import check_source
from fedprompt.edge_runtime.video.sources.origin import Origin
from tests.support.clips import (
    add_video,
    clip,
    frames_of,
    grey_picture,
    jpeg,
    position_of,
    problem_of,
    watching,
)
from tests.support.web import Certificates, WebServer, behind_login, redirect_to

WHOLE = list(range(30))
LOGIN = {"user": "me", "password": "secret#/?é"}
LOGIN_TEXT = "me:secret#/?é"


@pytest.fixture(scope="module")
def mp4(tmp_path_factory):
    """With its index at the end."""
    return clip(tmp_path_factory.mktemp("web") / "a.mp4").read_bytes()


def positions(place, **settings):
    return [position_of(frame) for frame in frames_of(place, **settings)]


def hls_routes(folder, frames=30, **options):
    """Finished HLS, in segments of a second, under /hls."""
    folder = folder / "hls"
    folder.mkdir()
    clip(folder / "a.m3u8", range(frames), hls_time="1", hls_list_size="0", **options)
    return {f"/hls/{path.name}": path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "serve",
    [
        lambda request, data: request.send_file(data),
        lambda request, data: request.answer(body=data, Content_Length=len(data)),
        lambda request, data: request.send_file(data, at_most=10_000),
    ],
    ids=["with ranges", "without ranges", "breaking off"],
)
def test_a_file_gives_every_frame_and_ends(serve, mp4, caplog):
    start = datetime(2025, 3, 1, tzinfo=timezone.utc)
    server = WebServer({"/a%20b.mp4": lambda request: serve(request, mp4)})
    with server, watching(f"{server.url}/a b.mp4", start=start) as watched:
        frames = watched.take_all()
        assert not watched.source.is_live
    assert [position_of(frame) for frame in frames] == WHOLE
    assert frames[10].time == start.timestamp() + 1
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(("name", "more"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_file_of_unknown_size_is_still_a_file(name, more, tmp_path):
    data = clip(tmp_path / name, **more).read_bytes()
    with WebServer({"/": lambda request: request.answer(body=data)}) as server:
        assert positions(server.url) == WHOLE


def test_a_download_that_cannot_go_on_is_called_truncated(tmp_path, caplog):
    data = clip(tmp_path / "a.mkv").read_bytes()

    def once(request):
        request.server.routes.clear()
        request.send_file(data, at_most=len(data) // 2)

    with WebServer({"/": once}) as server:
        assert 10 < len(positions(server.url)) < 20
    assert "door is truncated" in caplog.text


def test_closing_ends_the_reader_of_a_file_that_nobody_takes(mp4):
    with WebServer({"/": mp4}) as server, watching(server.url) as watched:
        watched.take(1)
        (reader,) = [thread for thread in threading.enumerate() if thread.name == "source door"]
    reader.join(30)
    assert not reader.is_alive()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hls_segment_type": "fmp4"},
        {"hls_flags": "single_file"},
        {"hls_flags": "single_file", "hls_segment_type": "fmp4"},
    ],
)
def test_finished_hls_is_a_recording(options, tmp_path, caplog):
    routes = hls_routes(tmp_path, **options)
    routes["/master"] = b"#EXTM3U\r\n#EXT-X-STREAM-INF:BANDWIDTH=1000\r\nmoved\r\n"
    routes["/moved"] = redirect_to("/hls/a.m3u8")
    with WebServer(routes) as server:
        assert positions(f"{server.url}/master") == WHOLE
    assert "WARNING" not in caplog.text


def test_encrypted_hls(tmp_path):
    (tmp_path / "key").write_bytes(bytes(range(16)))
    (tmp_path / "key.txt").write_text(f"/key\n{tmp_path / 'key'}\n")
    routes = hls_routes(tmp_path, hls_key_info_file=str(tmp_path / "key.txt"))
    assert b"AES-128" in routes["/hls/a.m3u8"]
    with WebServer(routes | {"/key": bytes(range(16))}) as server:
        assert positions(f"{server.url}/hls/a.m3u8") == WHOLE


def test_live_hls_is_spread_over_its_own_time(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "MAX_DELAY_S", 60)  # a busy machine must not drop any
    routes = hls_routes(tmp_path)
    lines = routes["/hls/a.m3u8"].splitlines(keepends=True)
    ends = [n + 1 for n, line in enumerate(lines) if line.endswith(b".ts\n")]
    counts = itertools.chain(ends, itertools.repeat(ends[-1]))
    routes["/hls/a.m3u8"] = lambda request: request.send_file(b"".join(lines[: next(counts)]))
    with WebServer(routes) as server, watching(f"{server.url}/hls/a.m3u8") as watched:
        frames = watched.take_until(lambda frames: frames and frames[-1].number >= 20)
        assert watched.source.is_live
    assert [position_of(frame) for frame in frames[:20]] == WHOLE[:20]
    assert frames[19].seconds - frames[0].seconds == pytest.approx(1.9)
    assert frames[9].time - frames[0].time > 0.3  # one segment, which came all at once


def test_a_fragmented_mp4_without_an_end_is_a_stream(tmp_path):
    data = clip(tmp_path / "a.mp4", movflags="frag_keyframe+empty_moov").read_bytes()
    server = WebServer({"/": lambda request: request.answer(body=data)})
    with server, watching(server.url) as watched:
        assert "the stream ended" in watched.problem()
        assert watched.source.is_live and watched.take(1)


def test_a_playlist_cannot_name_a_local_file(tmp_path):
    path = clip(tmp_path / "a.ts")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{path.as_uri()}\n#EXT-X-ENDLIST\n"
    with WebServer({"/": playlist.encode()}) as server:
        assert "something other than HTTP" in problem_of(server.url)


def test_mjpeg_is_timed_by_its_arrival():
    def camera(request):
        request.answer(Content_Type="multipart/x-mixed-replace; boundary=next")
        for position in itertools.count():
            request.wfile.write(
                b"--next\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % jpeg(position)
            )
            if request.server.closing.wait(0.1):
                return

    with WebServer({"/": camera}) as server, watching(server.url) as watched:
        frames = watched.take(8)
    assert [position_of(frame) for frame in frames] == [frame.number - 1 for frame in frames]
    by_arrival = frames[-1].time - frames[0].time
    assert frames[-1].seconds - frames[0].seconds == pytest.approx(by_arrival, abs=0.2)


def test_a_snapshot_url_is_asked_again_and_again():
    def camera(request):
        data = jpeg(len(request.server.requests))
        request.answer(body=data, Content_Type="image/jpeg", Content_Length=len(data))

    with WebServer({"/": camera}) as server, watching(server.url) as watched:
        frames = watched.take(4)
        assert watched.source.is_live
    assert [(position_of(f), f.connection) for f in frames] == [(f.number, 1) for f in frames]


@pytest.mark.parametrize("sound_goes_on", [True, False])
def test_video_that_stops_counts_as_disconnected(sound_goes_on, monkeypatch):
    def camera(request):
        request.answer(Content_Type="video/mp2t")
        promptly = {"flush_packets": "1", "max_interleave_delta": "100000"}
        with suppress(av.FFmpegError), av.open(request.wfile, "w", "mpegts", promptly) as out:
            video = add_video(out)
            sound = out.add_stream("mp2", 48000, layout="mono")
            for tick in itertools.count():
                if tick < 25:
                    out.mux(video.encode(grey_picture(tick)))
                if tick < 25 or sound_goes_on:
                    silence = np.zeros((1, 4800), np.int16)
                    part = av.AudioFrame.from_ndarray(silence, "s16", "mono")
                    part.sample_rate = 48000
                    part.pts = 4800 * tick
                    out.mux(sound.encode(part))
                if request.server.closing.wait(0.01):
                    return

    monkeypatch.setattr(timing, "TIMEOUT_S", 1.0)
    with WebServer({"/": camera}) as server, watching(server.url) as watched:
        frames = watched.take_until(lambda frames: frames and not watched.source.is_connected)
        assert re.search("no picture for 1 s|nothing arrives", watched.problem())
        again = watched.take(1)[0]
    assert again.connection == frames[-1].connection + 1
    assert again.number > frames[-1].number and again.seconds > frames[-1].seconds


@pytest.mark.parametrize(
    ("route", "words"),
    [
        (None, "status 404"),
        (b"<html>Welcome</html>", "not video"),
        (behind_login("me:other", b""), "login is refused"),
        (redirect_to("/?key=secret"), "redirects without end"),
    ],
)
def test_a_failure_is_explained_without_the_url(route, words, caplog):
    with WebServer({"/?key=secret": route}) as server:
        problem = problem_of(f"{server.url}/?key=secret", **LOGIN)
    assert words in problem and words in caplog.text and "secret" not in problem


@pytest.mark.parametrize("algorithm", ["MD5", "SHA-256"])
def test_a_digest_login(algorithm, mp4):
    def hashed(*words):
        return hashlib.new(algorithm.replace("-", ""), ":".join(words).encode()).hexdigest()

    def camera(request):
        if text := request.headers.get("Authorization"):
            sent = parse_keqv_list(parse_http_list(text.removeprefix("Digest ")))
            secret = hashed(LOGIN["user"], "camera", LOGIN["password"])
            asked = hashed("GET", request.path)
            if sent["response"] == hashed(secret, "1", sent["nc"], sent["cnonce"], "auth", asked):
                return request.send_file(mp4)
        challenge = f'Digest realm="camera", nonce="1", qop="auth", algorithm={algorithm}'
        request.answer(401, WWW_Authenticate=challenge, Content_Length=0)

    with WebServer({"/a?b=c": camera}) as server:
        assert positions(f"{server.url}/a?b=c", **LOGIN) == WHOLE


def test_a_login_follows_a_redirect_on_its_own_server_only(mp4):
    guarded = {"/a": behind_login(LOGIN_TEXT, mp4)}
    with WebServer(guarded) as other:
        routes = {"/near": redirect_to("/a"), "/far": redirect_to(f"{other.url}/a")}
        with WebServer(guarded | routes) as server:
            assert positions(f"{server.url}/near", **LOGIN) == WHOLE
            assert "login is refused" in problem_of(f"{server.url}/far", **LOGIN)
    assert {request.headers["Authorization"] for request in other.requests} == {None}


def test_a_login_is_not_sent_for_segments_on_another_server(tmp_path):
    routes = hls_routes(tmp_path)
    with WebServer(
        {path: behind_login(LOGIN_TEXT, data) for path, data in routes.items()}
    ) as other:
        playlist = re.sub(rb"(?m)^a", f"{other.url}/hls/a".encode(), routes["/hls/a.m3u8"])
        with WebServer({"/": behind_login(LOGIN_TEXT, playlist)}) as server:
            assert "login is refused" in problem_of(server.url, **LOGIN)
        assert {request.headers["Authorization"] for request in other.requests} == {None}
        assert positions(f"{other.url}/hls/a.m3u8", **LOGIN) == WHOLE


@pytest.mark.parametrize("has_tls", [False, True])
def test_malformed_headers_are_passed_over(has_tls, tmp_path):
    malformed = b"Server : cam\r\nno-cache\r\nContent-Length: -1\r\nTransfer-Encoding: identity\r\n"
    answer = b"HTTP/1.0 200 OK\r\n%b\r\n%b" % (malformed, clip(tmp_path / "a.mkv").read_bytes())
    own = Certificates(tmp_path / "own") if has_tls else None
    with WebServer({"/": lambda request: request.wfile.write(answer)}, own) as server:
        assert positions(server.url, certificate=own and own.own) == WHOLE


def test_a_cookie_that_comes_with_a_redirect_is_sent_back(mp4):
    def guarded(request):
        request.send_file(mp4 if request.headers["Cookie"] == "session=1" else b"")

    def entrance(request):
        request.answer(302, Location="/a", Set_Cookie="session=1", Content_Length=0)

    with WebServer({"/": entrance, "/a": guarded}) as server:
        assert positions(server.url) == WHOLE


def test_a_proxy_is_used_unless_the_camera_is_exempt(mp4, monkeypatch):
    with WebServer({"/": mp4}) as camera, WebServer({f"{camera.url}/": mp4}) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert positions(camera.url) == WHOLE and not camera.requests
        proxy.requests.clear()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert positions(camera.url) == WHOLE and not proxy.requests


def test_a_plain_login_never_goes_to_a_proxy(mp4, monkeypatch):
    routes = {"/": behind_login("me:secret", mp4)}
    with WebServer(routes) as camera, WebServer({}) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert positions(camera.url, user="me", password="secret") == WHOLE
        assert not proxy.requests


def test_a_refused_login_is_not_tried_again_soon(mp4, monkeypatch):
    rests = []
    monkeypatch.setattr(live, "_RESTS_AFTER_REFUSALS_S", (7.0, 8.0))
    worker = SimpleNamespace(problem=None, stopping=threading.Event())
    worker.stopping.wait = lambda seconds: rests.append(seconds)
    with WebServer({"/": behind_login("me:secret", mp4)}) as camera:
        origin = Origin(name="door", place=camera.url, user="me", password="wrong")
        source = live.LiveSource(origin, threading.Event())
        for _ in range(4):
            with pytest.raises(FedPromptError, match="not to lock the account"):
                source.read(worker)
    assert rests == [7, 8, 8]


def test_tls_inside_a_proxys_tls_is_verified_though_a_certificate_is_pinned(tmp_path):
    pinned = Certificates(tmp_path / "own").own
    trust = Trust(Origin(name="door", place="https://127.0.0.1", certificate=pinned))
    inner = trust.connect(
        lambda context: context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), False, "127.0.0.1")
    )
    assert inner.context.verify_mode == ssl.CERT_REQUIRED


def test_an_untrusted_server_is_sent_nothing(tmp_path, mp4):
    own = Certificates(tmp_path / "own", host="camera.invalid")
    other = Certificates(tmp_path / "other")
    with WebServer({"/": mp4}, own) as server:
        for certificate in (None, other.own, other.authority, own.authority):
            problem = problem_of(server.url, certificate=certificate, **LOGIN)
            assert "certificate is not trusted" in problem
    assert not server.requests


def test_each_way_to_trust_a_server(tmp_path, mp4, monkeypatch):
    named = Certificates(tmp_path / "named")
    misnamed = Certificates(tmp_path / "misnamed", host="camera.invalid")
    der = tmp_path / "own.cer"
    der.write_bytes(ssl.PEM_cert_to_DER_cert(misnamed.own.read_text()))
    saved = tmp_path / "saved.pem"
    saved.write_text(f"\ufeffThe camera\n{misnamed.own.read_text()}", "utf-8", newline="\r\n")
    with WebServer({"/": mp4}, misnamed) as server:
        for settings in ({"certificate": der}, {"certificate": saved}, {"verify": False}):
            assert positions(server.url, **settings) == WHOLE
    with WebServer({"/": mp4}, named) as server:
        assert positions(server.url, certificate=named.authority) == WHOLE
        monkeypatch.setenv("SSL_CERT_FILE", str(named.authority))
        assert positions(server.url) == WHOLE


def test_the_certificate_of_a_segments_server_is_checked_too(tmp_path):
    own = Certificates(tmp_path / "own")
    routes = hls_routes(tmp_path)
    with WebServer(routes, Certificates(tmp_path / "other")) as other:
        playlist = re.sub(rb"(?m)^a", f"{other.url}/hls/a".encode(), routes["/hls/a.m3u8"])
        with WebServer({"/": playlist}, own) as server:
            assert "not trusted" in problem_of(server.url, certificate=own.own)
    assert not other.requests


@pytest.mark.parametrize(("name", "words"), [("key.pem", "no certificate"), ("x", "Cannot read")])
def test_a_wrong_certificate_file_fails_the_check(name, words, tmp_path):
    path = Certificates(tmp_path / "own").key.with_name(name)
    with pytest.raises(FedPromptError, match=words):
        check_source(Origin(name="door", place="https://camera.invalid", certificate=path))


@pytest.mark.skipif(has_srt(), reason="this build of PyAV has SRT")
def test_srt_is_refused_where_it_cannot_work():
    with pytest.raises(FedPromptError, match="Relay it as RTSP"):
        check_source(Origin(name="door", place="srt://camera.invalid:9000"))
