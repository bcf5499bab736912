"""The supervisor, with steps that fail on cue."""

import json
import logging
import threading
import time

import pytest

from fedprompt import FedPromptError
from fedprompt.cli.app import start_logging
from fedprompt.core import workers
from fedprompt.core.workers import Supervisor
from tests.support.waiting import wait_until


@pytest.mark.parametrize("error", [KeyError("lost"), MemoryError(), SystemExit(1)])
def test_any_error_is_logged_once_shown_and_tried_again(error, quick_retries, caplog):
    supervisor, is_mended, steps = Supervisor(), threading.Event(), []

    def fragile(worker):
        if not is_mended.is_set():
            raise error
        worker.rest(0.01)

    def steady(worker):
        steps.append(1)
        worker.rest(0.01)

    with supervisor.running("fragile", fragile) as worker, supervisor.running("steady", steady):
        wait_until(lambda: worker.state.failures >= 3)
        assert [state.state for state in supervisor.states()] == ["restarting", "running"]
        assert type(error).__name__ in supervisor.problems()[0]
        before = len(steps)
        wait_until(lambda: len(steps) > before)
        is_mended.set()
        wait_until(lambda: not supervisor.problems())
    assert caplog.text.count("Traceback") == 1


def test_the_backoff_doubles_to_a_limit_and_resets_only_after_a_calm_minute(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    worker = Supervisor().worker("job")

    def backoff_after(pause_s):
        now[0] += pause_s
        worker.failed(FedPromptError("No."))
        backoff_s = worker.backoff_left_s
        assert not worker.is_due
        now[0] += backoff_s
        assert worker.is_due
        worker.recovered()
        return backoff_s

    assert [backoff_after(1) for _ in range(8)] == [1, 2, 4, 8, 16, 32, 60, 60]
    assert backoff_after(100) == workers.FIRST_BACKOFF_S


def test_an_error_of_our_own_needs_no_traceback_and_a_new_fault_is_news(caplog):
    worker = Supervisor().worker("job")
    for error in (
        FedPromptError("The disk is full."),
        FedPromptError("The disk is full."),
        OSError(),
    ):
        with worker.attempt():
            raise error
    assert [bool(record.exc_info) for record in caplog.records] == [False, True]


@pytest.mark.parametrize("as_json", [False, True])
def test_the_programs_log_holds_the_traceback(as_json, capsys):
    start_logging(as_json=as_json)
    with Supervisor().worker("job").attempt():
        raise KeyError("lost")
    logged = capsys.readouterr().err
    logging.getLogger("fedprompt").handlers.clear()
    assert 'raise KeyError("lost")' in (json.loads(logged)["traceback"] if as_json else logged)


def test_ctrl_c_while_a_worker_starts_leaves_no_thread(monkeypatch):
    start, started = threading.Thread.start, []

    def interrupted(thread):
        thread.daemon = True  # so that a failure of this test does not hang the run
        started.append(thread)
        start(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), Supervisor().running("job", lambda w: w.rest(1)):
        pass
    assert [thread.is_alive() for thread in started] == [False]
