"""Events on their way to real brokers and web servers."""

import json
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from fedprompt import FedPromptError
from fedprompt.broker.transport.embedded import embedded_broker, free_port
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.protocol.events import Connected
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.site.delivery import receivers
from fedprompt.site.delivery import sink as delivery
from fedprompt.site.delivery.destinations import parse_destination
from fedprompt.site.delivery.outputs import EventOutputs
from tests.support.brokers import Capture, Mosquitto
from tests.support.scenes import Walk, film
from tests.support.waiting import wait_until
from tests.support.web import Certificates, WebServer

pytestmark = pytest.mark.usefixtures("quick_retries")

RUN = "edge_runtime run --engine cpu --id door --source a.mkv --detections a.txt"


class Outputs:
    """A device's outputs of events, without its cameras. Events are told apart by their frame."""

    def __init__(self, stack, gallery, urls, **more):
        self.supervisor = Supervisor()
        holder = Holder(fleet="default", device="door")
        self.outputs = EventOutputs(list(map(parse_destination, urls)), holder, **more)
        self._sinks = stack.enter_context(self.outputs.opened(gallery.service, self.supervisor))

    def emit(self, *frames):
        for frame in frames:
            event = Connected(camera="a", time=0, frame=frame)
            for sink in self._sinks:
                sink.write(event)

    def flush(self):
        self.outputs.flush(threading.Event())

    def await_problem(self, words):
        wait_until(lambda: words in str(self.supervisor.problems()), self.supervisor.problems)


@pytest.fixture
def outputs(gallery):
    with ExitStack() as stack:
        yield lambda *urls, **more: Outputs(stack, gallery, urls, **more)


@pytest.fixture
def recording(tmp_path):
    film(tmp_path / "a.mkv", Walk(0, 1), Walk(1, 1, lane=1), Walk(2, 20, lane=2))


def frames_in(bodies):
    return [json.loads(body)["frame"] for body in bodies]


def answering(*statuses):
    """These in turn, and then 204."""
    left = list(statuses)
    return lambda request: request.answer(left.pop(0) if left else 204, Location="/elsewhere")


def test_with_the_broker_down_and_the_device_killed_every_event_arrives_in_order(
    mosquitto, programs, bundle, recording, tmp_path
):
    def written():
        path = tmp_path / "events.jsonl"
        return path.read_bytes().splitlines() if path.exists() else []

    flags = [*RUN.split(), "--bundle", bundle.folder, "--events", "events.jsonl"]
    flags += ["--events", f"{mosquitto.url}/shop/{{device}}"]
    with Capture(mosquitto.address) as listener:
        mosquitto.stop()
        killed = programs.start(*flags, "--stay")
        wait_until(lambda: len(written()) >= 6, lambda: killed.output)
        killed.process.kill()
        before = len(written())
        restarted = programs.start(*flags)
        wait_until(lambda: len(written()) > before, lambda: restarted.output)
        mosquitto.start()  # and it has forgotten the listener, which is slower to return
        restarted.finish()
        wait_until(lambda: written()[-1] in listener.on("shop/door"))
    assert list(dict.fromkeys(listener.on("shop/door"))) == written()
    events = list(map(json.loads, written()))
    assert len({event["id"] for event in events}) == len(events)
    assert {event["device"] for event in events} == {"door"}


def test_a_receiver_that_hangs_holds_up_no_camera_and_no_other(outputs):
    hung = threading.Event()
    routes = {"/slow": lambda own: hung.wait(60) and own.answer(200), "/quick": answering()}
    with WebServer(routes) as web:
        site = outputs(f"{web.url}/slow", f"{web.url}/quick")
        site.emit(*range(5))
        wait_until(lambda: sum(own.path == "/quick" for own in web.requests) == 5)
        wait_until(lambda: site.outputs.delay_s > 0)
        hung.set()
        site.flush()
    assert frames_in(own.body for own in web.requests if own.path == "/slow") == [*range(5)]
    wait_until(lambda: site.outputs.delay_s == 0)


def test_a_webhook_is_tried_until_it_takes_the_event_and_its_secrets_stay_out_of_the_log(
    outputs, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(delivery, "_MAX_BACKOFF_S", 0.05)
    certificates = Certificates(tmp_path / "own")
    certificates.authority.rename(tmp_path / "own" / "ca.crt")
    with WebServer({"/secret?key=1": answering(503, 302, 401, 429)}, certificates) as web:
        url = web.url.replace("//", "//me:secret%231@") + "/secret?key=1"
        site = outputs(url, credentials=tmp_path / "own")
        site.emit(1, 2)
        site.flush()
    assert frames_in(own.body for own in web.requests) == [1, 1, 1, 1, 1, 2]
    last = web.requests[-1]
    assert (last.basic_login, last.headers["Content-Type"]) == ("me:secret#1", "application/json")
    assert last.headers["Idempotency-Key"] == json.loads(last.body)["id"]
    assert "503" in caplog.text and "secret" not in caplog.text


def test_a_webhook_that_is_not_trusted_gets_nothing(outputs, tmp_path):
    with WebServer({"/": answering()}, Certificates(tmp_path / "own")) as web:
        site = outputs(web.url)
        site.emit(1)
        site.await_problem("It is not trusted")
    assert not web.requests


def rejecting(frames):
    """It notes the frames that it takes."""

    def answer(request):
        frame = json.loads(request.body)["frame"]
        answer.taken += [] if frame in frames else [frame]
        request.answer(422 if frame in frames else 204)

    answer.taken = []
    return answer


@pytest.mark.parametrize(("rejected", "taken"), [({1}, [2, 3]), ({1, 2}, [3, 3])])
def test_an_event_that_a_webhook_rejects_does_not_block_the_rest(outputs, rejected, taken):
    with WebServer({"/": (hook := rejecting(rejected))}) as web:
        site = outputs(web.url)
        site.emit(1, 2, 3)
        with pytest.raises(FedPromptError, match=f"rejected {len(rejected)} events"):
            site.flush()
    assert hook.taken == taken


def test_a_webhook_that_rejects_everything_shows_in_health_and_loses_nothing(outputs):
    frames = {1, 2, 3, 4}
    with WebServer({"/": (hook := rejecting(frames))}) as web:
        site = outputs(web.url)
        site.emit(*sorted(frames))
        wait_until(lambda: len(web.requests) > 12)
        site.await_problem("422")
        frames.clear()
        site.flush()
    assert set(hook.taken) == {1, 2, 3, 4}


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: "]
)
def test_an_answer_that_drips_is_cut_off(outputs, monkeypatch, start):
    def drip(request):
        with suppress(OSError):
            request.wfile.write(start)
            while not web.closing.wait(0.02):
                request.wfile.write(b"x")

    monkeypatch.setattr(receivers, "TIMEOUT_S", 0.5)
    with WebServer({"/": drip}) as web:
        site = outputs(web.url)
        site.emit(1, 2)
        if start.endswith(b"\n"):
            site.flush()
            assert frames_in(own.body for own in web.requests) == [1, 2]
        else:
            site.await_problem("no answer")


@pytest.mark.parametrize("after", ["600", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_busy_webhook_is_left_alone_for_as_long_as_it_asks(outputs, after):
    with WebServer({"/": lambda request: request.answer(429, **{"Retry-After": after})}) as web:
        site = outputs(web.url)
        site.emit(1)
        site.await_problem("a wait of 600 s" if after == "600" else "a wait of 3600 s")
        time.sleep(0.5)  # several quick retries
        assert len(web.requests) == 1


def test_a_broker_without_mqtt_5_takes_events(outputs):
    with embedded_broker(free_port()) as address, Capture(address) as listener:
        site = outputs(f"{address}/events")
        site.emit(1, 2)
        site.flush()
        wait_until(lambda: frames_in(listener.on("events")) == [1, 2])


def test_a_provisioned_broker_refuses_the_topic_until_it_is_allowed(outputs, command, tmp_path):
    broker = Mosquitto(tmp_path)
    port = broker.address.port
    command(f"fedprompt provision --host 127.0.0.1 --listen 127.0.0.1 --port {port} --device door")
    broker.use(Path("credentials/broker/mosquitto.conf"))
    url = f"mqtts://127.0.0.1:{port}/shop/{{device}}"
    with broker:
        site = outputs(url, fleet_credentials=Path("credentials/device-door"))
        site.emit(1, 2)
        site.await_problem("fedprompt provision --events")
    assert f"--events '{url}'" in command("fedprompt provision --events shop/{device}")
    holder = Holder(fleet="default", device="listener")
    address = Address(port=port, tls=True).opened_by(holder, "credentials/listener")
    with broker, Capture(address) as listener:
        wait_until(lambda: frames_in(listener.on("shop/door")) == [1, 2])
    rights = Path("credentials/broker/acl").read_text()
    assert "topic write shop/door\n" in rights and "topic read shop/+\n" in rights
    command("fedprompt provision --no-events")
    assert "shop" not in Path("credentials/broker/acl").read_text()
    assert not Path("credentials/listener").exists()


def test_a_recording_whose_events_cannot_go_out_fails_and_keeps_them(
    command, recording, monkeypatch
):
    with WebServer({}) as web:
        with monkeypatch.context() as patch:
            patch.setattr(delivery, "FLUSH_PATIENCE_S", 0.2)
            message = command(f"{RUN} --events {web.url}/typo --events a.jsonl", status=1)
        assert "events have not reached" in message and "wait in the outbox" in message
        web.routes["/hook"] = answering()
        printed = command(f"{RUN} --events {web.url}/hook --events -")
    arrived = [own.body.decode() for own in web.requests if own.path == "/hook"]
    assert arrived == Path("a.jsonl").read_text().splitlines() + printed.splitlines()


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ("kafka://secret@hub/events", "not of a kind that takes events"),
        ("mqtt:/hub/events", "not of a kind"),
        ("hub:1883/events", "not of a kind"),
        ("mqtt://hub", "The topic is missing"),
        ("mqtt://hub/shop/#", "no + or #"),
        ("mqtt://hub/shop?qos=2", "takes no options"),
        ("mqtt://hub/shop/{id}", "only for {device}"),
        ("mqtt://hub/fedprompt/default/aggregator/hello", "the fleet's own"),
        ("mqtt://me:secret@hub/shop", "holds a password"),
        ("https://me:secret#1@hub/", "not valid"),
        (["mqtt://hub/a", "MQTT://hub:1883/a"], "the same place"),
    ],
)
def test_a_url_that_cannot_work_is_refused(events, message):
    with pytest.raises(FedPromptError) as refused:
        DeviceConfig.load(flags={"source": "a.mkv", "events": events})
    assert message in str(refused.value) and "secret" not in str(refused.value)


def test_in_a_config_file_only_files_are_relative_to_it(tmp_path):
    text = 'source = "a.mkv"\nevents = ["a.jsonl", "-", "mqtt://hub/a", "https://hub/secret"]'
    (tmp_path / "device.toml").write_text(text)
    config = DeviceConfig.load(tmp_path / "device.toml")
    shown = [str(tmp_path / "a.jsonl"), "-", "mqtt://hub:1883/a", "https://hub:443"]
    assert list(map(str, config.destinations)) == shown and "secret" not in repr(config)
