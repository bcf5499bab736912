"""One writer, whom others call; and cameras that neither run SQL nor wait for the gallery."""

import json
import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedprompt import FedPromptError
from fedprompt.core.vectors import unit
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import Gallery, site_link
from fedprompt.edge_runtime.site_link import LocalLink
from fedprompt.edge_runtime.video.pipeline import Camera, Pipeline
from fedprompt.identity import access
from fedprompt.identity.access import Access
from fedprompt.identity.results import NoSuchPersonError
from fedprompt.identity.service import IdentityService
from fedprompt.identity.store import history
from fedprompt.identity.store.connection import Connection
from fedprompt.protocol.calls import types_of
from fedprompt.protocol.events import FrameTracked, Identified, Left
from fedprompt.protocol.tracks import BARE, Embedding, MatchWith, TrackUpdate
from tests.manual.pages import ROOT
from tests.reports.site import NINE, Site
from tests.support.insides import database_of, pipeline_of
from tests.support.scenes import PEOPLE, Walk, film
from tests.support.stages import Recorder, ScriptedSource, frames_of, true_boxes
from tests.support.waiting import PATIENCE_S, wait_until
from tests.support.web import WebServer

STORE = ROOT / "fedprompt/identity/store"


@pytest.fixture
def running(embedder, tmp_path):
    """In a folder whose path is too long for a socket's."""
    with Gallery(embedder, tmp_path / ("state" * 30) / "gallery.sqlite") as gallery:
        yield gallery


def test_all_sql_is_in_the_store():
    sql = re.compile(
        r"\b(SELECT|INSERT|UPDATE|DELETE FROM|PRAGMA) |database\.(run|one|column|where)\("
    )
    folders = ("fedprompt", "edge_runtime", "broker")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    with_sql = {path.resolve().parent for path in files if sql.search(path.read_text())}
    assert with_sql == {STORE.resolve()}


def test_commands_call_a_running_service_and_open_no_file(running, command, monkeypatch):
    folder = database_of(running).path.parent
    seen = [running.identify(PEOPLE[n], "door", start=NINE + 60 * n) for n in range(2)]
    Image.fromarray(PEOPLE[5]).save("ana.png")
    monkeypatch.setattr(sqlite3, "connect", None)

    def run(line, **more):
        return command(f"edge_runtime {line} --state {folder}", **more)

    assert "Ana is person 3" in run("gallery enrol Ana ana.png")
    assert "Person 3" in run("gallery search ana.png")
    assert "person 1" in run("gallery merge 2 1") and "person 4" in run(
        f"gallery split 1 {seen[1].key}"
    )
    assert "is Bo" in run("gallery rename 1 Bo") and "is staff" in run("gallery staff 1")
    assert json.loads(run("gallery show 1 --json --crops out"))["sightings"][0]["key"] == str(
        seen[0].key
    )
    assert [file.read_bytes() for file in Path("out").iterdir()] == running.crops(seen[0])
    assert json.loads(run("report --json"))["people"] == 2 and "No routes" in run("gallery links")
    assert "no person 9" in run("gallery forget 9", status=1)
    assert "UTF-8" in run("gallery rename 1 \udcff", status=1)
    assert "forgotten" in run("gallery forget --name Ana")
    assert [row["name"] for row in json.loads(run("gallery list --json"))["people"]] == ["Bo", None]
    entries = json.loads(run("gallery audit --json"))["entries"]
    assert len(entries) == 7 and {entry["via"] for entry in entries} == {"command"}


def test_a_second_gallery_calls_the_running_one_and_takes_over_when_it_stops(embedder, tmp_path):
    with (
        Gallery(embedder, tmp_path / "people") as first,
        Gallery(embedder, tmp_path / "people") as second,
    ):
        assert second._access._own is None
        seen = second.identify(PEOPLE[0], "door")
        assert first.search(PEOPLE[0]).match.person == seen.person == second.person_of(seen)
        assert second.show(1) == first.show(1) and second.search(PEOPLE[0]) == first.search(
            PEOPLE[0]
        )
        with pytest.raises(NoSuchPersonError):
            second.show(2)
    assert second.enrol("Ana", PEOPLE[0], person=1).name == first.person(1).name == "Ana"


def test_a_device_refuses_a_gallery_that_another_program_runs(running, command):
    line = f"edge_runtime run --api 0 --state {database_of(running).path.parent}"
    assert "Stop it first" in command(line, status=1)


def test_the_socket_is_as_private_as_the_gallery_and_takes_only_listed_calls(running, monkeypatch):
    path = database_of(running).path
    assert path.with_name(".gallery.sqlite.socket").stat().st_mode & 0o777 == 0o600
    with pytest.raises(FedPromptError, match="in use"):
        Access(path).service.repair()
    call = {"method": "_start_afresh", "arguments": "{}", "context": ["python", None]}
    for request in (json.dumps(call).encode(), b"nonsense"):
        assert json.loads(access.REMOTE.reply_to(request, pytest.fail))["error"]
    for method in access.REMOTE.methods.values():
        assert types_of(method)


def test_a_holder_that_never_answers_gives_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "_TIMEOUT_S", 0.1)
    with Access(tmp_path / "g").alone(), pytest.raises(FedPromptError, match="Cannot reach"):
        Access(tmp_path / "g").service.people()


def test_a_stream_of_tracks_replays_with_no_engine(tmp_path):
    rng = np.random.default_rng(0)
    looks = unit(rng.standard_normal((16, 64))).astype(np.float32)
    service = IdentityService(tmp_path / "gallery")
    service.match_with(MatchWith(fingerprint="any", prompts=BARE, content=None), looks[10:])
    for turn in range(30):
        vector = unit(looks[turn % 10] + 0.03 * rng.standard_normal(64)).astype(np.float32)
        times = {"start": 20.0 * turn, "end": 20.0 * turn + 5}
        service.identify(
            TrackUpdate(
                key=turn, camera="ab"[turn // 10 % 2], embedding=Embedding(vector, BARE), **times
            )
        )
    service.review(settles=True)
    assert [service.person_of(turn).number for turn in range(30)] == [*range(1, 11)] * 3


def test_the_video_thread_runs_no_sql(command, monkeypatch):
    film(Path("a.mkv"), Walk(0, 1), Walk(1, 4, lane=1), Walk(0, 70))
    stepping, statements = [], []
    step, run = Pipeline.step, Connection.run

    def watched_step(pipeline):
        stepping.append(threading.get_ident())
        try:
            return step(pipeline)
        finally:
            stepping.pop()

    def watched_run(connection, statement, *values):
        statements.append(threading.get_ident() in stepping)
        return run(connection, statement, *values)

    monkeypatch.setattr(Pipeline, "step", watched_step)
    monkeypatch.setattr(Connection, "run", watched_run)
    with WebServer({"/": lambda request: request.answer()}) as hook:
        command(
            "edge_runtime run --source a.mkv --detections a.txt --video-out a.mp4 --events",
            hook.url,
        )
    assert len(hook.requests) == 6 and len(statements) > 100 and not any(statements)


def live(gallery, *walks):
    """A stream that is cut off after its walks, and stays so."""
    source = ScriptedSource("door", [*frames_of(*walks), *[None] * 10_000], is_live=True)
    events, supervisor = Recorder(), Supervisor()
    pipeline = pipeline_of([Camera(source)], true_boxes, gallery, [events], supervisor, LocalLink)
    return pipeline, events, supervisor


def test_a_stream_goes_on_while_the_gallery_is_locked_and_loses_no_track(running):
    pipeline, events, _ = live(running, Walk(0, 1), Walk(1, 4, lane=1))
    with ThreadPoolExecutor(1) as video, database_of(running).lock:
        video.submit(lambda: [pipeline.step() for _ in range(25)]).result(PATIENCE_S)
        wait_until(lambda: len(events.of(FrameTracked)) == 20)
        assert not events.of(Identified) and not events.of(Left)
    wait_until(lambda: pipeline.step() or len(events.of(Left)) == 2)
    pipeline.close()
    for kind in (Identified, Left):
        assert [event.track.person.number for event in events.of(kind)] == [1, 2]


def test_what_waits_for_a_stalled_gallery_is_bounded_and_health_says_so(running, monkeypatch):
    monkeypatch.setattr(site_link, "MAX_WAITING", 1)
    pipeline, _, supervisor = live(running, *(Walk(n, 1, lane=n) for n in range(4)))
    with database_of(running).lock:
        for _ in range(25):
            pipeline.step()
        assert "cannot keep up" in str(supervisor.problems())
    pipeline.close()


def test_a_name_reaches_someone_in_view_at_the_next_frame(running):
    pipeline, events, _ = live(running, Walk(0, 1, frames=60))
    for _ in range(15):
        pipeline.step()
    wait_until(running.people)
    running.rename(1, "Ana")
    pipeline.step()
    pipeline.close()
    assert events.of(FrameTracked)[-1].tracks[0].person.name == "Ana"


@pytest.mark.parametrize(("person", "into"), [(1, 9), (9, 1)])
def test_a_report_counts_each_sighting_once_whatever_is_merged_between_its_pages(
    tmp_path, monkeypatch, person, into
):
    site = Site(tmp_path)
    for turn in range(10):
        site.see(str(turn), "door", NINE + 3600 * turn, 10)
    merges = [lambda: site.service.merge(person, into)]
    monkeypatch.setattr(history, "_PEOPLE_A_PAGE", 4)
    monkeypatch.setattr(history.time, "sleep", lambda _: merges and merges.pop()())
    report = site.report()
    assert not merges and (report.people, report.visits) == (9, 10)
