"""`fedprompt status`, and the page that `serve` gives, in a real browser."""

import json
import re
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fedprompt.broker.monitoring.metrics import metrics_of
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.protocol.mqtt.health import CameraHealth, Health
from fedprompt.protocol.mqtt.messages import Check, Gain
from tests.console.page import LAPTOP, PHONE, Page
from tests.manual.pages import ROOT
from tests.support.brokers import is_listening
from tests.support.browser import open_browser
from tests.support.fleet import Puppet, get
from tests.support.waiting import wait_until

MARKUP = '<img src=x onerror="document.title=1">'
HEALTH = Health(
    cameras=[
        CameraHealth(name="Front door", connected=True, fps=12.5, dropped=31),
        CameraHealth(name=MARKUP, connected=False, fps=0, dropped=0),
    ],
    failed_workers=["source yard"],
    free_bytes=200_000_000,
    gallery=1,
    delivery_delay_s=400,
)
SOFTWARE = {"version": "0.3.0", "engine": "OpenVINO on CPU"}
GAIN = Gain(tuned=71.2, untuned=55, margin=3.1)


@pytest.fixture
def fleet(bundle, mosquitto, capture, join, programs, state):
    """After two rounds, with one device awaited and one refused."""
    own = ["--bundle", bundle.folder, "--mqtt", mosquitto.url, "--json-logs"]
    serve = programs.start("fedprompt", "serve", *own)
    door, odd = join("door", MARKUP)

    def notes():
        return str([device.note for device in read_snapshot(state).devices])

    for number in (1, 2):
        for puppet in (door, odd):
            puppet.send(Prompts.load(state / LATEST, bundle), 1 / number)
        door.await_directive(round=number, action="tune")
        door.say(serves=number, check=Check(round=number, passed=True, score=50 + number))
        wait_until(lambda: (h := read_snapshot(state).history) and h[-1].score == 50 + number)  # noqa: B023
    odd.send(Prompts.load(state / LATEST, bundle), np.nan)
    odd.await_refusal("not finite")
    door.say(serves=2, problem=f"\x1b[2J{MARKUP}", health=HEALTH, gain=GAIN, **SOFTWARE)
    odd.say(problem="tuner: Out of memory.")
    wait_until(lambda: all(d.note for d in read_snapshot(state).devices) and "tuner" in notes())
    serve.url = read_snapshot(state).page
    serve.flags, serve.door = own, door
    return serve


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.real)])
def page(request, tmp_path):
    with open_browser(tmp_path, request.param) as opened:
        page = Page(opened)
        page.resize(LAPTOP)
        yield page
        assert page.close() == []


def test_the_page_shows_the_fleet_and_keeps_a_dead_device_in_sight(fleet, page, programs):
    browser, texts = page.browser, page.texts
    browser.get(fleet.url)
    page.expect("dd", ["2 of 2", "1 of 2", "2", "1", "1"])
    assert texts("#devices td")[:7] == [
        *("door", "online", *SOFTWARE.values(), "awaited", "round 2", "still round 1")
    ]
    troubles = texts("#down li")
    assert troubles[0].startswith(f"door: No video from {MARKUP}. Failed workers: source yard.")
    assert re.search("not finite.* tuner: Out of memory", troubles[1])
    assert texts("#cameras td") == [
        *("door", MARKUP, "disconnected", "0.0", "0"),
        *("door", "Front door", "connected", "12.5", "31"),
    ]
    assert "not finite" in texts("#refusals td")[-1]
    assert texts("#gains td") == ["door", "55.0", "71.2", "+16.2 ± 3.1"]
    assert texts("#loss circle") == ["Round 1: 1.000", "Round 2: 0.500"]
    assert (len(texts("img")), browser.title) == (1, "Round 2 · default · fedprompt")
    loaded = page.run("return performance.getEntriesByType('resource')")
    assert {urlsplit(each["name"]).netloc for each in loaded} == {urlsplit(fleet.url).netloc}
    page.resize(PHONE)
    assert page.fits
    page.find("#filter").send_keys("DOO")
    assert texts("#devices td:first-child") == ["door"]

    fleet.door.say("lost")
    page.wait(lambda: texts("dd")[:2] == ["1 of 2", "0 of 2"])
    (offline,) = re.findall(r"door: Offline since .*, with 2 cameras\.", texts("#down li")[0])
    fleet.process.kill()
    page.find("#problems", "does not answer")
    programs.start("fedprompt", "serve", *fleet.flags, "--status-port", urlsplit(fleet.url).port)
    page.wait(lambda: texts("dd")[:2] == ["0 of 2", "0 of 2"])
    assert offline in texts("#down li") and "0.3.0" in texts("#devices td")


def test_a_device_that_never_came_back_is_in_the_status_and_the_metrics(
    serve, bundle, capture, state, command
):
    def cameras_down():
        return read_snapshot(state).cameras_down

    with serve():
        door = Puppet(capture, bundle, "door")
        wait_until(lambda: door.say(tunes=False, health=HEALTH) or cameras_down() == 1)
    for _ in range(2):
        with serve():
            pass
    metrics = metrics_of(read_snapshot(state)).decode()
    assert 'fedprompt_device_online{device="door"} 0' in metrics and cameras_down() == 2
    assert re.search("door +offline", command("fedprompt status"))


def test_metrics_health_logs_and_the_command(fleet, mosquitto, programs):
    families = text_string_to_metric_families(get(fleet.url, "/metrics")[1])
    metrics = {family.name[10:]: family.samples[0].value for family in families}
    expected = {"round": 2, "devices_online": 2, "devices_awaited": 1, "refusals": 1, "score": 52}
    assert expected.items() <= metrics.items()
    alerts = (ROOT / "examples" / "prometheus" / "alerts.yml").read_text()
    assert set(re.findall(r"fedprompt_(\w+)", alerts)) <= metrics.keys()
    assert get(fleet.url, "/health")[0] == 200
    assert get(fleet.url, "/../store.py")[0] == 404
    assert get(fleet.url, "/status.json", Host="elsewhere.example")[0] == 403
    assert not is_listening("127.0.0.2", urlsplit(fleet.url).port)

    shown = programs.run("fedprompt", "status")
    assert re.search(r"door +online +awaited +round 2", shown)
    assert re.search(r"door +0\.3\.0 +OpenVINO on CPU +71\.2 against 55\.0", shown)
    assert "not finite" in shown and "\x1b" not in shown
    mosquitto.stop()
    wait_until(lambda: get(fleet.url, "/health")[0] == 503)
    fleet.process.kill()
    fleet.process.wait()
    assert programs.json("fedprompt", "status")["running"] is False
    logged = [json.loads(line) for line in fleet.output.splitlines()]
    assert any(line["level"] == "warning" and MARKUP in line["message"] for line in logged)


def test_mistakes_in_serving(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, message in {
            "--status-host 0.0.0.0": "add --allow-unauthenticated",
            f"--status-port {taken.getsockname()[1]}": "another --status-host or --status-port",
            "--aggregation krum": "'trimmed' or 'median'",
            "--trim 0.1": "--trim is for",
            "--aggregation median --min-clients 2": "--min-clients 3",
            "--devices-per-round 1 --min-clients 2": "could never close a round",
        }.items():
            assert message in command(f"fedprompt serve --mqtt 127.0.0.1:1 {words}", status=1)
    failed = command("fedprompt serve --json-logs --bundle missing", status=1)
    assert json.loads(failed)["level"] == "error"
