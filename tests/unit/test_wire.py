import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedprompt import FedPromptError
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.chunks import CHUNK_BYTES, Assembler, Chunk, Transfer
from fedprompt.protocol.mqtt.messages import Status, decode_message
from fedprompt.protocol.mqtt.topics import Topics, checked_name

CONTENT = random.Random(0).randbytes(3 * CHUNK_BYTES + 5)


def split(content):
    transfer = Transfer.of(content)
    return [transfer.chunk(index) for index in transfer.indices]


def read(content):
    return [Chunk.read(payload, len(content)) for payload in split(content)]


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.lists(st.integers(0, 2)), st.permutations(range(4)))
def test_chunks_join_in_any_order_and_with_repeats(repeats, order):
    chunks, assembler = read(CONTENT), Assembler()
    early = [*order[:3], *(order[index] for index in repeats)]
    assert not any(assembler.add(chunks[index]) for index in early)
    assert assembler.add(chunks[order[3]]) == CONTENT


def test_chunks_fit_a_128_kb_broker():
    assert max(map(len, split(CONTENT))) < 100_000


def test_a_new_transfer_replaces_an_unfinished_one():
    assembler = Assembler()
    assembler.add(read(CONTENT)[0])
    assert [assembler.add(chunk) for chunk in read(CONTENT[::-1])][-1] == CONTENT[::-1]


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (b"", "not a fedprompt chunk"),
        (split(b"prompts")[0][:-1], "damaged"),
        (b"FPCH\0\2" + split(b"prompts")[0][6:], "Upgrade"),
        (split(CONTENT)[0], "limit of 1,000 bytes"),
    ],
    ids=["empty", "cut", "newer", "oversized"],
)
def test_bad_chunks_are_refused(chunk, message):
    with pytest.raises(FedPromptError, match=message):
        Chunk.read(chunk, 1000)


@pytest.mark.parametrize(
    "payload",
    [b"", b"\xff", b"[]", b"{}", b'{"format_version": 1}', b"[" * 5000, b" " * 9000],
    ids=range(7),
)
def test_bad_messages_are_refused(payload):
    with pytest.raises(FedPromptError):
        decode_message(Status, payload)


@pytest.mark.parametrize("device", ["door 1", "a/b", "+", "#", "$SYS", "%2F", "entrée", ".."])
def test_any_id_stays_one_topic_level(device):
    topics = Topics("site/#")
    topic = topics.update(device)
    assert len(topic.split("/")) == 5
    assert not set("+#$") & set(topic)
    assert topics.sender(topic) == (device, False)


@pytest.mark.parametrize("device", ["", " ", "a\nb", "\0", "é" * 33, "\udcff"], ids=range(6))
def test_unusable_ids_are_refused(device):
    with pytest.raises(FedPromptError, match="1 to 64 bytes"):
        checked_name(device, "device id")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("mqtt://hub:1884", Address("hub", 1884)),
        (" MQTT://Hub/ ", Address("hub", 1883)),
        ("tcp://127.0.0.1:1884", Address("127.0.0.1", 1884)),
        ("MQTTS://a%40b@hub", Address("hub", 8883, tls=True, user="a@b")),
        ("localhost", Address("localhost", 1883)),
        ("[::1]:1884", Address("::1", 1884)),
        ("mqtts://u@a, b:1,a", Address("a", 8883, True, "u", other_nodes=(("b", 1),))),
        ("mqtt://a:1/,MQTT://[::1]", Address("a", 1, other_nodes=(("::1", 1883),))),
    ],
)
def test_urls_as_people_type_them(url, expected):
    assert Address.parse(url) == expected == Address.parse(str(expected))


@pytest.mark.parametrize(
    "url",
    [
        "",
        "mqtt://",
        "hub:port",
        "hub:99999",
        "http://hub",
        "a..b",
        "u:secret@hub",
        "mqtts://u:secret/#@hub",
        "u:secret@x://hub",
        "mqtts://hub?password=secret",
        "wss://hub/?token=secret",
        "door:secret",
        "door%3Asecret@hub",
        "a,,b",
        "mqtts://a,mqtt://b",
        "mqtt://u@a,mqtt://v@b",
        "mqtt://u@a,v:secret@b",
        ",".join(f"node{index}" for index in range(17)),
        "hub?client_id=",
        "hub?client_id=a secret",
        f"hub?client_id={'a' * 101}",
        "hub?client_id=a&client_id=b",
        "hub?limits=secret",
    ],
)
def test_bad_urls_are_refused_without_showing_a_password(url):
    with pytest.raises(FedPromptError, match="broker URL") as raised:
        Address.parse(url)
    assert "secret" not in str(raised.value)
