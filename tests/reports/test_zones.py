"""Zones, lines and ignored regions: from boxes to events, and from a config or the API."""

import json
import random
from collections import Counter
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.geometry.layout import Layout
from fedprompt.protocol.event_records import record_of
from fedprompt.protocol.events import (
    Corrected,
    Crossed,
    Entered,
    Exited,
    Identified,
    Left,
)
from tests.support.insides import pipeline_of
from tests.support.scenes import Walk, film
from tests.support.stages import (
    START,
    Recorder,
    ScriptedSource,
    frame_of,
    frame_with,
    run_to_end,
    true_boxes,
)
from tests.support.waiting import wait_until

MIDDLE = [[0.25, 0], [0.75, 0], [0.75, 1], [0.25, 1]]  # x from 80 to 240
GATE = [[0.5, 1], [0.5, 0]]  # upwards at x = 160, so rightwards is in
SHOP = Layout(zones={"middle": MIDDLE}, lines={"gate": GATE})


def walking(xs, top=40):
    """One frame for each place of the feet."""
    return [frame_with(number, (0, x - 16, top)) for number, x in enumerate(xs, 1)]


def watch(gallery, frames, layout=SHOP):
    recorder = Recorder()
    current = layout if callable(layout) else lambda: layout
    camera = Camera(ScriptedSource("door", frames), layout=current)
    pipeline = pipeline_of([camera], true_boxes, gallery, [recorder], Supervisor())
    run_to_end(pipeline)
    assert not pipeline.failed_workers()
    return recorder


def story(recorder):
    records = filter(None, map(record_of, recorder.events))
    return [own.get("direction", own["event"]) for own in records]


def test_a_walk_gives_its_events_in_order_with_the_usual_keys(gallery):
    recorder = watch(gallery, walking(range(22, 300, 4)))
    assert story(recorder) == ["identified", "entered", "in", "exited", "left"]
    usual, entered, crossed, exited, _ = filter(None, map(record_of, recorder.events))
    assert entered.keys() - usual.keys() == {"zone"}
    assert crossed.keys() - usual.keys() == {"line", "direction"}
    assert exited.keys() - usual.keys() == {"zone", "dwell_s"}
    assert {own["person"] for own in (entered, crossed, exited)} == {usual["person"]}
    assert [own["frame"] for own in (entered, crossed, exited)] == [16, 36, 55]
    assert exited["dwell_s"] == pytest.approx(3.9)
    assert recorder.of(Crossed)[0].time == pytest.approx(START + 3.5)


def test_there_and_back_is_in_and_out(gallery):
    xs = [*range(130, 200, 4), *range(200, 130, -4)]
    assert story(watch(gallery, walking(xs))) == [
        *("identified", "entered", "in", "out", "exited", "left")
    ]


def test_standing_on_an_edge_counts_once(gallery):
    rng = random.Random(0)
    jitter = [160 + rng.randint(-3, 3) for _ in range(80)]
    right = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
    layout = Layout(zones={"right": right}, lines={"gate": GATE})
    recorder = watch(gallery, walking([*range(130, 160, 4), *jitter, *range(160, 190, 4)]), layout)
    assert story(recorder) == ["identified", "entered", "in", "exited", "left"]


def test_passing_beyond_the_end_of_a_line_is_no_crossing(gallery):
    layout = Layout(lines={"short": [[0.5, 0.5], [0.5, 0]]})
    assert not watch(gallery, walking(range(130, 200, 4), top=40), layout).of(Crossed)
    assert watch(gallery, walking(range(130, 200, 4), top=0), layout).of(Crossed)


def test_a_crossing_counts_if_it_is_hidden_or_the_track_ends_right_after(gallery):
    frames = walking(range(110, 210, 4))
    frames[11:15] = [frame_with(number) for number in range(12, 16)]
    assert len(watch(gallery, frames).of(Crossed)) == 1
    assert len(watch(gallery, walking(range(122, 164, 4))).of(Crossed)) == 1


def test_feet_below_the_picture_are_in_a_zone_that_reaches_its_edge(gallery):
    assert watch(gallery, walking(range(100, 140, 4), top=110)).of(Entered)


def test_the_hollow_of_a_polygon_is_outside(gallery):
    arch = [[0.1, 0], [0.9, 0], [0.9, 1], [0.7, 1], [0.7, 0.2], [0.3, 0.2], [0.3, 1], [0.1, 1]]
    recorder = watch(gallery, walking(range(60, 260, 4)), Layout(zones={"arch": arch}))
    assert story(recorder)[1:-1] == ["entered", "exited"] * 2


def test_another_resolution_gives_the_same_events(gallery):
    small = walking(range(22, 300, 4))
    large = [
        frame_of(own.pixels.repeat(2, 0).repeat(3, 1), own.number, own.boxes.corners * ([3, 2] * 2))
        for own in small
    ]
    times = [
        [event.time for event in watch(gallery, frames).of((Entered, Crossed, Exited))]
        for frames in (small, large)
    ]
    assert len(times[0]) == 3 and times[0] == times[1]


def test_a_poster_is_ignored_and_a_passer_by_is_not(gallery):
    layout = Layout(ignore={"poster": [[0.44, 0], [0.57, 0], [0.57, 0.4], [0.44, 0.4]]})
    frames = [frame_with(n, (1, 144, 2), (0, 90 + 4 * n, 45)) for n in range(1, 30)]
    recorder = watch(gallery, frames, layout)
    assert len(recorder.of(Identified)) == len(gallery.people()) == 1
    assert recorder.of(Left)[0].track.box[1] == 45
    assert len(watch(gallery, frames, Layout()).of(Identified)) == 2


def test_a_new_layout_holds_from_the_next_frame(gallery):
    layouts = [Layout()] * 10 + [SHOP] * 10 + [Layout(lines={"gate": GATE})] * 30
    recorder = watch(gallery, walking(range(100, 200, 2)), iter(layouts).__next__)
    assert story(recorder) == ["identified", "entered", "exited", "in", "left"]
    assert [event.track.frame for event in recorder.of((Entered, Exited))] == [11, 20]


def test_a_mended_track_crosses_once(gallery):
    frames = walking(range(90, 230, 4))
    frames[14:20] = [frame_with(number) for number in range(15, 21)]

    def given(frame):  # a user's tracker, which gives another id after the gap
        tracks = np.full(len(frame.boxes.scores), frame.number // 18)
        return replace(frame.boxes, tracks=tracks)

    recorder = watch(gallery, [replace(own, boxes=given(own)) for own in frames])
    assert recorder.of(Corrected)
    assert story(recorder) == ["identified", "entered", "in", "exited", "left"]


def test_in_a_jostling_crowd_events_pair_up_and_match_the_report(gallery):
    rng = random.Random(0)
    walks = [
        (rng.randint(1, 30), rng.choice([-6, -4, 4, 6]), rng.randint(30, 60)) for _ in range(8)
    ]
    frames = []
    for number in range(1, 100):
        people = [
            (person, left, top)
            for person, (first, speed, top) in enumerate(walks)
            if 0 < (left := (number - first) * speed + (288 if speed < 0 else 0)) < 288
        ]
        frames.append(frame_with(number, *people))
    recorder = watch(gallery, frames)
    assert recorder.of(Corrected)
    inside = set()
    for event in recorder.of((Entered, Exited, Left)):
        assert (event.track.number in inside) == isinstance(event, Exited)
        (inside.add if isinstance(event, Entered) else inside.discard)(event.track.number)
    assert not inside
    ways = Counter(event.direction for event in recorder.of(Crossed))
    (line,) = gallery.service.report().lines
    assert (line.crossed_in, line.crossed_out) == (ways["in"], ways["out"])
    assert ways == Counter("in" if speed > 0 else "out" for _, speed, _ in walks)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("zones.a = [[0, 0], [640, 0], [640, 360]]", r"zone 'a'.*\[640, 0\].*Divide pixels"),
        ("zones.a = [[0, 0], [1, 1]]", "fewer than 3 corners"),
        ("zones.a = [[0, 0], [1, 1], [1, 0], [0, 1]]", "edges cross"),
        ("zones.a = [[0, 0], [0.5, 0.5], [1, 1]]", "in one line"),
        ("zones.a = [[0, 0], [nan, 0], [1, 1]]", "outside the picture"),
        ('zones.a = "0,0,1,0,1,1"', "pairs of numbers"),
        ("lines.a = [[0, 0], [true, 1]]", "pairs of numbers"),
        ("lines.a = [[0, 0], [0, 0]]", "line 'a'.*two different points"),
        ("ignore = [[[0, 0], [1, 0], [1, 1]]]", "Give each ignored region a name"),
        ('lines = {"a" = [[0, 0], [1, 1]], " a" = [[0, 0], [1, 1]]}', "Two lines are named"),
        ("zone.a = [[0, 0], [1, 0], [1, 1]]", "Did you mean 'zones'"),
    ],
)
def test_a_bad_shape_names_its_camera_and_the_remedy(tmp_path, table, message):
    path = tmp_path / "device.toml"
    path.write_text(f'[cameras.door]\nsource = "door.mp4"\n{table}\n')
    with pytest.raises(FedPromptError, match=f"device.toml: Camera 'door'.*{message}"):
        DeviceConfig.load(path)


def test_each_drawn_shape_lasts_until_the_config_changes_it(device_app, tmp_path, caplog):
    film(tmp_path / "a.mkv", Walk(0, 1, frames=45))
    events = tmp_path / "events.jsonl"
    name = "Hall/Tür 1"
    url = f"/v1/cameras/{quote(name, safe='')}/zones"

    def running(**shapes):
        events.unlink(missing_ok=True)
        camera = {"source": str(tmp_path / "a.mkv"), "detections": tmp_path / "a.txt"} | shapes
        return device_app(cameras={name: camera}, events=events, stay=True)

    def kinds(app):
        wait_until(lambda: app.pipeline.has_ended)
        return {json.loads(line)["event"] for line in events.read_text().splitlines()}

    def shapes_of(answer):
        return {key: answer.json()[key] for key in ("zones", "lines", "drawn", "overruled")}

    def changes(client):
        return [(own["camera"], own["via"]) for own in client.get("/v1/audit").json()]

    configured = {"zones": {"middle": MIDDLE}, "lines": {}, "drawn": False, "overruled": []}
    drawn = {"zones": {}, "lines": {"gate": GATE}, "drawn": True, "overruled": []}
    with running(zones={"middle": MIDDLE}) as (app, client):
        assert kinds(app) == {"identified", "entered", "exited", "left"}
        assert shapes_of(first := client.get(url)) == configured
        assert client.put(url, json=first.json()).status_code == 200
        assert shapes_of(client.put(url, json={"lines": {"gate": GATE}})) == drawn
        assert client.put(url, json=first.json()).status_code == 409
        assert client.delete(url, params={"version": first.json()["version"]}).status_code == 409
        assert changes(client) == [(name, "api")]
        refused = client.put(url, json={"lines": {"gate": MIDDLE}})
        assert refused.status_code == 400 and "two ends" in refused.json()["detail"]
        assert "Content-Type" in client.put(url, content=b"\xff{}").json()["detail"]
        as_json = {"Content-Type": "application/json"}
        assert client.put(url, content='{"drawn": NaN}', headers=as_json).status_code == 422
        assert client.get("/v1/cameras/yard/zones").status_code == 404
        assert client.get("/openapi.json").status_code == 200
    with running(zones={"middle": MIDDLE}) as (app, client):
        assert shapes_of(client.get(url)) == drawn
        assert kinds(app) == {"identified", "crossed", "left"}
    with running(zones={"centre": MIDDLE}) as (app, client):
        assert shapes_of(client.get(url)) == drawn | {"zones": {"centre": MIDDLE}}
        assert changes(client) == [(name, "config"), (name, "api")]
    other_gate = {"lines": {"gate": GATE[::-1]}}
    with running(zones={"centre": MIDDLE}, **other_gate) as (app, client):
        assert client.get(url).json().items() >= (other_gate | {"overruled": ["gate"]}).items()
        client.put(url, json=drawn)
        assert list(client.delete(url).json()["zones"]) == ["centre"]
    (tmp_path / "device" / "zones.json").write_text('{"format_version": 1, "cam')
    with running(zones={"middle": MIDDLE}) as (app, client):
        assert shapes_of(client.get(url)) == configured
        assert "zones.json" in caplog.text
