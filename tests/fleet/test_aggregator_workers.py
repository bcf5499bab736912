"""Errors injected into each of the aggregator's jobs: logged once, shown, and outlived."""

import asyncio
import json
import logging
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from fedprompt import FedPromptError
from fedprompt.broker.aggregator import Aggregator
from fedprompt.broker.app import AggregatorApp
from fedprompt.broker.config import AggregatorConfig
from fedprompt.broker.monitoring import reporter, server
from fedprompt.broker.monitoring.reporter import Reporter
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.broker.rounds import coordinator
from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Round, Rules
from fedprompt.broker.storage import archive, inbox
from fedprompt.broker.storage.archive import Archive
from fedprompt.broker.storage.inbox import Inbox
from fedprompt.broker.storage.store import Store
from fedprompt.broker.transport.dispatcher import Dispatcher
from fedprompt.broker.transport.embedded import free_port
from fedprompt.broker.transport.registry import DeviceRegistry
from fedprompt.core import workers
from fedprompt.formats.prompts import Rollback
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.protocol.mqtt.address import Address
from fedprompt.web import server as web_server
from tests.support.brokers import Capture
from tests.support.faults import failing
from tests.support.fleet import Puppet, get
from tests.support.rehearsal import Rehearsal
from tests.support.waiting import wait_until

INJECTED = "Unexpected ZeroDivisionError: injected."


def tracebacks(caplog):
    return [record.getMessage() for record in caplog.records if record.exc_info]


@pytest.fixture
def rehearse(bundle, tmp_path, monkeypatch):
    """Backoffs follow the rehearsal's clock."""

    def begin(devices=2, **rules):
        policy = Policy(rules=Rules(**{"min_clients": devices} | rules))
        fleet = Rehearsal(bundle, tmp_path, policy, devices)
        monkeypatch.setattr(workers, "time", SimpleNamespace(monotonic=lambda: fleet.now))
        monkeypatch.setattr(reporter, "_DEVICES_PER_S", float("inf"))
        return fleet

    monkeypatch.setattr("os.fsync", lambda _: None)
    return begin


def problems(fleet):
    return fleet.aggregator.reporter.current().problems


@pytest.mark.parametrize(
    ("worker", "owner", "name", "rounds_go_on"),
    [
        ("messages", Inbox, "spool", False),
        ("update checks", Inbox, "check", False),
        ("update checks", Inbox, "keep", False),
        ("aggregation", FedBPrompt, "server_step", False),
        ("rounds", Archive, "add", False),
        ("rounds", Round, "invite", False),
        ("transfers", Dispatcher, "send_downloads", None),
        ("rollbacks", coordinator, "apply_pending_rollback", True),
        ("clean-ups", DeviceRegistry, "forget_absent", True),
        ("disk clean-ups", Store, "clear_old_updates", True),
        ("snapshots", Reporter, "_take", True),
        ("status file", reporter, "write_atomically", True),
    ],
)
def test_a_job_that_fails_is_shown_and_tried_again(
    rehearse, caplog, worker, owner, name, rounds_go_on
):
    fleet = rehearse(deadline_s=20)
    fleet.run_until(lambda: fleet.round)
    with failing(owner, name) as calls:
        fleet.run_until(lambda: calls and problems(fleet))
        reached = fleet.round
        fleet.run_until(lambda: len(calls) >= 3)
        assert problems(fleet) == [f"{worker}: {INJECTED}"]
        if rounds_go_on:
            fleet.run_until(lambda: fleet.round > reached + 1)
    assert tracebacks(caplog) == [f"{worker}: {INJECTED} Trying again."]
    reached = fleet.round
    fleet.run_until(lambda: fleet.round > reached + 1)
    fleet.now += 60
    fleet.run_until(lambda: not problems(fleet))


def test_a_rollback_is_not_starved_by_quick_rounds(rehearse, monkeypatch):
    fleet = rehearse()
    fleet.run_until(lambda: fleet.round == 2)

    def sleep(_):
        fleet.run_until(lambda: fleet.store.latest.header.rollbacks, within_s=10)

    monkeypatch.setattr(archive, "is_held", lambda _: True)
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=sleep, time=time.time)
    monkeypatch.setattr(archive, "time", clock)
    assert archive.roll_back(fleet.store.folder, Rollback(to=1, paused=True)).header.rollbacks == 1


def test_aggregation_backs_off_and_keeps_the_updates(rehearse):
    fleet = rehearse()
    with failing(FedBPrompt, "server_step", MemoryError()) as calls:
        fleet.run_until(lambda: fleet.now > 200)
    assert 5 <= len(calls) <= 9  # after 1, 2, 4, ... 60 s
    shown = read_snapshot(fleet.store.folder)
    assert "aggregation: Unexpected MemoryError" in shown.problems[0]
    assert shown.doing == "Round 1: aggregating d0, d1"
    fleet.loses = lambda message: message.topic.endswith("/update")
    fleet.run_until(lambda: fleet.round)
    assert fleet.store.archive.history[1].updates == 2


def test_a_stored_update_that_is_damaged_is_asked_for_again(rehearse, monkeypatch):
    monkeypatch.setattr(inbox, "_MAX_JUST_CHECKED_BYTES", 0)  # as when folding lags behind
    fleet = rehearse()
    fleet.loses = lambda message: message.topic.endswith("d1/update")
    fleet.run_until(lambda: fleet.acknowledged)
    (stored,) = fleet.store.folder.glob("updates/*/*.safetensors")
    stored.write_bytes(stored.read_bytes()[:-1])
    fleet.loses = lambda _: False
    fleet.run_until(lambda: fleet.round)
    assert fleet.store.archive.history[1].updates == 2
    assert "needed again" in fleet.aggregator.reporter.current().refusals[0].reason


def test_a_round_does_not_wait_for_a_device_whose_update_always_fails(rehearse, monkeypatch):
    check = Inbox.check
    monkeypatch.setattr(Inbox, "check", lambda *own: 1 / (own[1] != "d0") and check(*own))
    fleet = rehearse(min_clients=1, deadline_s=10_000)
    fleet.run_until(lambda: fleet.round == 2)
    summary = fleet.store.archive.history[2]
    assert (summary.updates, summary.refused) == (1, 1)


@pytest.fixture
def start(bundle, state, quick_retries, monkeypatch):
    """Gives a whole aggregator that runs, with its embedded broker, and a device in its round."""
    monkeypatch.setattr(workers, "SHOWN_S", 0.5)

    def started(**settings):
        ports = {"port": free_port(), "status_port": free_port()}
        config = AggregatorConfig(bundle=bundle.folder, state=state, **ports, **settings)
        app = stack.enter_context(AggregatorApp(config))
        capture = stack.enter_context(Capture(Address(port=config.port)))
        app.errors = []
        app.thread = threading.Thread(target=run, args=(app,))
        app.thread.start()
        stack.callback(app.thread.join)
        stack.callback(app.stop)
        (door := Puppet(capture, bundle, "door")).join()
        door.await_directive(action="tune")
        wait_until(lambda: is_healthy(app))
        return app, door

    def run(app):
        try:
            app.run()
        except FedPromptError as error:
            app.errors.append(str(error))

    with ExitStack() as stack:
        yield started


def is_healthy(app):
    return get(app.page_url, "/health")[0] == 200


def finish_a_round(app, door):
    door.send(app.store.latest)
    door.await_directive(round=1)


def failed_workers(app):
    """By the health route, which must say 503 and why."""
    status, body = get(app.page_url, "/health")
    health = json.loads(body)
    assert (status == 503) == bool(health["problems"])
    return [own["problem"] for own in health["workers"] if own["problem"] in health["problems"]]


def test_the_round_loop_shows_its_error_in_health_and_comes_back(start, caplog):
    app, door = start()
    with failing(Aggregator, "step") as calls:
        wait_until(lambda: len(calls) >= 2)
        assert failed_workers(app) == [f"round loop: {INJECTED}"]
    wait_until(lambda: is_healthy(app))
    finish_a_round(app, door)
    assert tracebacks(caplog) == [f"round loop: {INJECTED} Trying again."]


def test_the_links_thread_shows_its_error_in_health_and_reconnects(start, caplog):
    app, door = start()
    with failing(app._aggregator._link, "_exchange") as calls:
        door.say()
        wait_until(lambda: len(calls) >= 2)
        assert failed_workers(app) == [f"broker link: {INJECTED}"]
    wait_until(lambda: is_healthy(app))
    finish_a_round(app, door)
    assert tracebacks(caplog) == [f"broker link: {INJECTED} Trying again."]


def test_the_status_pages_thread_comes_back(start, caplog):
    app, _ = start()
    with failing(web_server, "_drop_silent") as calls:
        wait_until(lambda: len(calls) >= 2)
        assert app.supervisor.problems() == [f"status page: {INJECTED}"]
    wait_until(lambda: is_healthy(app))
    assert tracebacks(caplog) == [f"status page: {INJECTED} Trying again."]


def test_the_embedded_broker_comes_back(start, caplog, monkeypatch):
    loop = asyncio.new_event_loop()
    monkeypatch.setattr(asyncio, "new_event_loop", lambda: loop)
    app, door = start()
    loop.call_soon_threadsafe(sys.exit, "injected")
    wait_until(lambda: tracebacks(caplog))
    finish_a_round(app, door)
    assert tracebacks(caplog) == ["embedded broker: Unexpected SystemExit: injected. Trying again."]
    assert is_healthy(app)


def test_an_http_500_is_logged_once_and_shown(start, caplog, monkeypatch):
    app, _ = start()
    monkeypatch.setattr(workers, "SHOWN_S", 600)
    with failing(server, "metrics_of"):
        answers = {get(app.page_url, "/metrics") for _ in range(3)}
    assert answers == {(500, "See the aggregator's log.\n")}
    (logged,) = tracebacks(caplog)
    assert logged.startswith(f"status requests: {INJECTED}")
    assert "status requests" in get(app.page_url, "/status.json")[1] and not is_healthy(app)
    monkeypatch.setattr(workers, "SHOWN_S", 0)
    wait_until(lambda: is_healthy(app))


def test_a_run_with_an_end_exits_on_an_error_that_its_user_must_mend(start, caplog):
    app, door = start(rounds=1)
    with failing(FedBPrompt, "server_step", FedPromptError("Lower the rate.")) as calls:
        door.send(app.store.latest)
        wait_until(lambda: not app.thread.is_alive())
    assert (app.errors, len(calls), tracebacks(caplog)) == (["Lower the rate."], 3, [])


def test_a_run_without_end_keeps_trying(start, caplog):
    app, door = start()
    with failing(FedBPrompt, "server_step", FedPromptError("Lower the rate.")) as calls:
        door.send(app.store.latest)
        wait_until(lambda: len(calls) > 4)
    door.await_directive(round=1)
    warnings = [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]
    assert warnings == ["aggregation: Lower the rate. Trying again."]
