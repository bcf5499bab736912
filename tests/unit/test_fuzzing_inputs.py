"""Whatever a user's file or URL holds, its parser gives a value or a clear error."""

import json
from contextlib import contextmanager
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedprompt import FedPromptError
from fedprompt.broker.config import AggregatorConfig
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.edge_runtime.video.config import CameraConfig
from fedprompt.edge_runtime.video.given import GivenBoxes
from fedprompt.protocol.mqtt.health import CameraHealth, Health
from fedprompt.protocol.mqtt.messages import (
    Check,
    Directive,
    Offer,
    Request,
    Status,
    decode_message,
)
from fedprompt.site.delivery.destinations import TopicUrl, WebhookUrl, parse_destination
from tests.support.stages import frame_of
from tests.unit.test_fuzzing import fuzz, with_a_field_changed, with_bytes_changed

quick = settings(fuzz, max_examples=60)


@contextmanager
def only_clear_errors(*named):
    """One line, which names the input."""
    try:
        yield
    except FedPromptError as error:
        message = str(error)
        assert "\n" not in message, message
        assert all(name in message for name in named), message


def spliced(pieces, size=8):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=size).map("".join)


CELLS = st.one_of(
    st.integers(-3, 400).map(str),
    st.floats().map(str),
    st.sampled_from(["", "1e400", "9" * 30, '"1,5"', "\u22121", "\u0663", "1_0", "0x1", "frame"]),
)
ROW = b"1,-1,10,20,32,64,0.9,1,1\n"


@quick
@given(st.data())
def test_mot_rows(tmp_path, data):
    if data.draw(st.booleans()):
        content = with_bytes_changed(data, b"frame,id,x,y,w,h,score,class,seen\n" + ROW * 3)
    else:
        width = data.draw(st.integers(5, 10))
        rows = data.draw(st.lists(st.lists(CELLS, min_size=width, max_size=width), max_size=3))
        text = "\n".join(map(data.draw(st.sampled_from(",;\t ")).join, rows))
        content = text.encode(data.draw(st.sampled_from(["utf-8", "utf-16", "utf-16-le"])))
    (tmp_path / "det.txt").write_bytes(content)
    with only_clear_errors("det.txt"), np.errstate(all="raise", under="ignore"):
        given = GivenBoxes(tmp_path / "det.txt")
        for number in (1, 2):
            if boxes := given(frame_of(np.zeros((16, 16, 3), np.uint8), number)):
                assert np.isfinite(boxes.corners).all()
                assert ((boxes.scores >= 0) & (boxes.scores <= 1)).all()


URL_PIECES = [
    *("mqtt://", "mqtts://", "http://", "https://", "rtsp://", "://", "//", "/", ":", "@", "?"),
    *("#", "%", "%00", "%ff", "[", "]", "[::1]", "hub", "..", "1883", "99999", "{device}", "+"),
    *(" ", "\u00e9", "\u2100", "~", "=", "\x7f"),
]
WORDS = spliced([*URL_PIECES, "${", "file:", "}", "7d", "1e999", "auto", "a.mp4", "Europe/", "\0"])
TOML_VALUES = st.recursive(
    st.one_of(
        WORDS.map(lambda text: json.dumps(text, ensure_ascii=False)),
        st.integers().map(str),
        st.floats().map(str),
        st.sampled_from(["true", "0001-01-01T00:00:00", "9999-12-31", "07:00:00", "9" * 5000]),
    ),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.tuples(st.sampled_from(["a", "source", '""']), inner).map("{%s = %s}".__mod__)
    ),
    max_leaves=5,
)


def table_of(data, kind, **usual):
    keys = data.draw(st.lists(st.sampled_from(kind.setting_names()), max_size=1))
    values = usual | {key: data.draw(TOML_VALUES) for key in keys}
    return "".join(f"{key} = {value}\n" for key, value in values.items())


@pytest.mark.parametrize("kind", [DeviceConfig, AggregatorConfig], ids=lambda kind: kind.__name__)
@quick
@given(st.data())
def test_config_files(tmp_path, kind, data):
    text = table_of(data, kind, bundle='"bundle"')
    if kind is DeviceConfig and data.draw(st.booleans()):
        text += "[cameras.door]\n" + table_of(data, CameraConfig, source='"a.mp4"')
    content = with_bytes_changed(data, text.encode()) if data.draw(st.integers(0, 5)) == 5 else None
    (tmp_path / "own.toml").write_bytes(content or text.encode())
    with only_clear_errors("own.toml"):
        config = kind.load(tmp_path / "own.toml")
        assert config.bundle.is_absolute() and config.state_folder.is_absolute()  # beside the file


AWKWARD = [
    *("true", "-1", "9" * 400, "nan", "0001-01-01T00:00:00", "9999-12-31T23:59:59-23:00", "[[]]"),
    *('""', '"\\u0000"', '"~nobody-at-all/x"', '"${file:}"', '"${file:\\u0000}"', '"http://["'),
    *(f'"{"a" * 5000}"', f'"{"9" * 5000}"', '["a", 1]', "{a = {b = 1}}", "{a = [[nan, 1]]}"),
]


@pytest.mark.parametrize("kind", [DeviceConfig, CameraConfig, AggregatorConfig])
def test_every_key_with_every_awkward_value(tmp_path, kind):
    for key, value in product(kind.setting_names(), AWKWARD):
        usual = {} if kind is AggregatorConfig else {"source": '"a.mp4"'}
        lines = [f"{name} = {text}" for name, text in (usual | {key: value}).items()]
        heading = "[cameras.door]" if kind is CameraConfig else ""
        (tmp_path / "own.toml").write_text("\n".join([heading, *lines]))
        with only_clear_errors("own.toml"):
            (AggregatorConfig if kind is AggregatorConfig else DeviceConfig).load(
                tmp_path / "own.toml"
            )


@quick
@given(st.sampled_from(URL_PIECES[:4]), spliced(URL_PIECES))
def test_destinations_of_events(scheme, rest):
    with only_clear_errors():
        url = parse_destination(scheme + rest)
        assert isinstance(url, TopicUrl | WebhookUrl)
        if isinstance(url, WebhookUrl):
            assert url.target.startswith("/") and url.target.isascii() and " " not in url.target


TOKENS = {"instance": "1", "fingerprint": "2", "request": Request(transfer="3", chunks=[0])}
MESSAGES = [
    Status(
        presence="online",
        tunes=True,
        check=Check(round=1, passed=True, score=1),
        offer=Offer(tuned_from="4", transfer="5", size=6),
        health=Health(cameras=[CameraHealth(name="a", connected=True, fps=1, dropped=0)]),
        **TOKENS,
    ),
    Directive(action="tune", made_for="a", run="4", round=1, prompts="5", size=6, **TOKENS),
]


@quick
@given(st.sampled_from(MESSAGES), st.data())
def test_messages_that_are_taken_can_be_stored_again(message, data):
    if data.draw(st.booleans()):
        payload = with_bytes_changed(data, message.encode())
    else:
        payload = with_a_field_changed(data, message.model_dump()).encode()
    with only_clear_errors():
        taken = decode_message(type(message), payload)
        assert decode_message(type(message), taken.encode()) == taken
