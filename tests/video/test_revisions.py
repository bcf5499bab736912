"""Revised ids, as the video's outputs and other devices see them."""

import json

import numpy as np
import pytest

from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.events.mot import MotSink
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.edge_runtime.video.tracklets import Album
from fedprompt.protocol.tracks import EmbeddedCrop
from fedprompt.site.delivery.json_lines import JsonLinesSink
from tests.support.insides import database_of, pipeline_of
from tests.support.scenes import PEOPLE, Walk
from tests.support.stages import ScriptedSource, frames_of, run_to_end, true_boxes


def watch(gallery, folder, frames, meanwhile=lambda: None):
    camera = Camera(source := ScriptedSource("door", frames), None, [MotSink(folder / "mot")])
    pipeline = pipeline_of(
        [camera], true_boxes, gallery, [JsonLinesSink(folder / "events")], Supervisor()
    )
    while len(source.script) > 5:
        pipeline.step()
    meanwhile()
    run_to_end(pipeline)
    assert pipeline.failed_workers() == []
    events = [json.loads(line) for line in (folder / "events").read_text().splitlines()]
    return events, np.loadtxt(folder / "mot", delimiter=",")


def test_a_late_revision_is_an_event_and_reaches_rows_that_were_written(gallery, tmp_path):
    def enrol_in_both_outfits():
        gallery.enrol("Ana", PEOPLE[1], person=1)

    walks = Walk(0, 1), Walk(1, 60), Walk(2, 150)
    events, rows = watch(gallery, tmp_path, frames_of(*walks), enrol_in_both_outfits)
    left = next(e for e in events if e["event"] == "left" and e["track"] == 2)
    (revised,) = [e for e in events if e["event"] == "revised"]
    assert revised.keys() == left.keys() | {"previous_person", "previous_fleet_id"}
    assert (revised["track"], revised["box"], revised["camera"]) == (2, left["box"], "door")
    assert (revised["previous_person"], revised["person"]) == (2, 1)
    assert revised["name" if revised["probability"] >= 0.98 else "possibly"] == "Ana"
    assert rows[:, 1].tolist() == [1] * 32 + [3] * 16


def test_a_revision_names_the_sighting_of_a_track_from_an_earlier_run(gallery, tmp_path):
    earlier, _ = watch(gallery, tmp_path, frames_of(Walk(0, 1), Walk(1, 60)))
    keys = {event["sighting"] for event in earlier if event["person"] == 2}
    assert keys == {str(seen.key) for seen in gallery.show(2).sightings}

    gallery.merge(2, 1)
    events, _ = watch(gallery, tmp_path, frames_of(Walk(2, 150)))
    (revised,) = [event for event in events if event["event"] == "revised"]
    assert (revised["track"], revised["person"]) == (None, 1)
    assert {revised["sighting"]} == keys


def test_a_track_is_stored_with_its_times_and_crops_from_all_of_it(gallery, tmp_path):
    frames = frames_of(Walk(0, 1, frames=60))
    watch(gallery, tmp_path, frames)
    (seen,) = database_of(gallery).where("TRUE")
    assert (seen.start, seen.end) == (frames[0].time, frames[59].time)
    assert database_of(gallery).crop_count(seen.key) >= 6


def test_an_album_stays_spread_over_a_long_track_and_sums_all_of_it():
    album = Album()
    for second in range(1000):
        album.add(EmbeddedCrop(b"%d" % second, np.eye(2)[int(second < 200)], "old"), second)
    kept = [int(crop.jpeg) for crop in album.crops]
    assert len(kept) == 8 and (kept[0], kept[-1]) == (0, 999) and max(np.diff(kept)) < 300
    assert album.embedding.crops_seen == 1000
    assert album.embedding.vector[0] == pytest.approx(4 * album.embedding.vector[1])
    album.add(EmbeddedCrop(b"", np.eye(2)[1], "new"), 1000)
    assert album.embedding is None  # vectors from two sets of prompts are never added up
