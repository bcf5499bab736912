"""What the console asks of a whole device: people, corrections, photos, cameras and the audit."""

import base64
import io
import json
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

from fedprompt.edge_runtime.api.cameras import _described
from fedprompt.protocol.events import FrameTracked, Track
from fedprompt.protocol.mqtt.health import CameraHealth
from tests.support.detectors import fixed_detector
from tests.support.scenes import HEIGHT, PEOPLE, WIDTH, Walk, film
from tests.support.waiting import wait_until


def png(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def picture(content):
    return np.asarray(Image.open(io.BytesIO(content))).astype(int)


def walk_through(gallery):
    """Person 1 passes the door twice and then the till. Person 2 is at the door with them."""
    visits = [(0, "door", 0), (1, "door", 2), (0, "door", 20), (0, "till", 60)]
    seen = [gallery.identify(PEOPLE[n], where, start=at, end=at + 5) for n, where, at in visits]
    gallery.settle()
    assert [gallery.person_of(one).number for one in seen] == [1, 2, 1, 1]
    return seen


def test_people_are_listed_shown_and_corrected(device_app):
    with device_app() as (app, client):
        assert client.get("/v1/directory").json() == {"total": 0, "people": []}
        seen = walk_through(app.gallery)
        profile = client.get("/v1/people/1/profile").json()
        assert [own["key"] for own in profile["sightings"]] == [str(seen[n].key) for n in (3, 2, 0)]
        assert [list(stop.values()) for stop in profile["way"]] == [
            ["door", 0, 5],
            ["door", 20, 25],
            ["till", 60, 65],
        ]
        first = client.get("/v1/directory", params={"limit": 1}).json()
        assert first["total"] == 2 and first["people"][0].items() < profile.items()
        crop = client.get(f"/v1/sightings/{profile['portrait']}/crops/0")
        assert crop.headers["content-type"] == "image/jpeg"
        assert crop.content == app.gallery.crops(seen[3])[0]

        name = "علی\u200cقلی\u00a0<b>"
        changed = client.patch("/v1/people/1", json={"name": name, "is_staff": True}).json()
        assert (changed["name"], changed["is_staff"]) == (name, True)
        assert client.patch("/v1/people/1", json={"is_staff": False}).json()["name"] == name
        new = client.post("/v1/people/1/split", json={"sightings": [str(seen[3].key)]}).json()
        assert new["number"] == app.gallery.person_of(seen[3]).number == 3
        assert client.post("/v1/people/1/merge", json={"into": 3}).json()["name"] == name
        assert client.get("/v1/map").json()["cameras"] == [
            {"name": "door", "sightings": 3},
            {"name": "till", "sightings": 1},
        ]

        client.post("/v1/search", content=png(PEOPLE[1]))
        client.delete("/v1/people/1")
        assert client.get(f"/v1/sightings/{profile['portrait']}/crops/0").status_code == 404
        log = client.get("/v1/audit").json()
        assert [(own["action"], own["person"], own["other"]) for own in reversed(log)] == [
            *[("name", 1, None), ("staff", 1, None), ("unstaff", 1, None)],
            *[("split", 1, 3), ("merge", 1, 3), ("search", 2, None), ("forget", 1, None)],
        ]
        assert {(own["via"], own["by"]) for own in log} == {("api", "127.0.0.1")}
        older = client.get("/v1/audit", params={"before": log[0]["number"], "person": 3}).json()
        assert older == log[2:4]


def test_a_doubt_is_settled_with_one_call(device_app):
    with device_app() as (app, client):
        for number, camera in enumerate(["door", "till"], 1):
            app.gallery.identify(PEOPLE[number], camera)
            app.gallery.settle()
            app.gallery.mark_staff(number)
        app.gallery.enrol("Ana", PEOPLE[1], person=2)  # who is now the image of person 1
        app.gallery.settle()
        (doubt,) = client.get("/v1/doubts").json()
        assert [doubt[side]["person"]["number"] for side in ("first", "second")] == [1, 2]
        assert isinstance(doubt["first"]["sightings"][0]["key"], str) and doubt["doubt"] > 0.5
        address = f"/v1/doubts/{doubt['number']}"
        (merged,) = client.post(address, json={"verdict": "same"}).json()["people"]
        assert (merged["number"], merged["name"]) == (2, "Ana")
        assert client.post(address, json={"verdict": "different"}).status_code == 404


def test_a_wrong_request_is_explained_and_changes_nothing(device_app):
    with device_app() as (app, client):
        seen = walk_through(app.gallery)
        app.gallery.rename(2, "Bo")
        before = client.get("/v1/directory").json(), client.get("/v1/audit").json()
        for request, body, status, words in [
            ("POST /v1/people/1/merge", {"into": 2}, 400, "at the same time"),
            ("POST /v1/people/1/merge", {"into": 1}, 400, "twice"),
            ("POST /v1/people/1/merge", {"into": 10**30}, 404, "no person"),
            ("POST /v1/people/1/split", {"sightings": []}, 400, "No sighting"),
            ("POST /v1/people/1/split", {"sightings": [seen[1].key]}, 400, "has no sighting"),
            ("POST /v1/people/2/split", {"sightings": [seen[1].key]}, 400, "all the sightings"),
            ("POST /v1/people/1/split", {"sightings": [10**30]}, 400, "is no sighting"),
            ("PATCH /v1/people/1", {"name": "Bo", "is_staff": True}, 400, "is person 2"),
            ("PATCH /v1/people/1", {"name": " "}, 400, "cannot be used"),
            ("PATCH /v1/people/1", {"name": "\ud800"}, 400, "cannot be used"),
            ("PATCH /v1/people/1", {"staff": True}, 422, "staff"),
            ("PATCH /v1/people/1", {}, 400, "Nothing"),
            ("GET /v1/people/9/profile", None, 404, "no person 9"),
            (f"GET /v1/sightings/{10**30}/crops/0", None, 422, "key"),
            ("GET /v1/directory?limit=201", None, 422, "limit"),
            ("GET /v1/directory?since=nan", None, 422, "since"),
            ("POST /v1/doubts/1", {"verdict": "maybe"}, 422, "different"),
            ("GET /v1/cameras/door/view", None, 404, "no camera"),
        ]:
            as_json = {"content": json.dumps(body), "headers": {"content-type": "application/json"}}
            answer = client.request(*request.split(), **as_json)
            assert (answer.status_code, words in answer.text) == (status, True), answer.text
        assert (client.get("/v1/directory").json(), client.get("/v1/audit").json()) == before
        assert client.get("/v1/health").json()["healthy"]


def test_search_refuses_an_unknown_camera_once_any_is_known(device_app, caplog):
    def search(camera):
        return client.post("/v1/search", params={"camera": camera}, content=png(PEOPLE[0]))

    with device_app() as (app, client):
        assert search("dor").status_code == 200
        walk_through(app.gallery)
        assert [search(camera).status_code for camera in ("door", "", "dor")] == [200, 200, 400]
        assert "'door', 'till'" in search("dor").json()["detail"]
        assert app.gallery.search(PEOPLE[0], camera="yard").match.person.number == 1
        assert "no camera 'yard'" in caplog.text


def test_everyone_in_a_photo_is_searched_for(device_app, tmp_path):
    photo = np.zeros((320, 320, 3), np.uint8)
    photo[10:74, 20:52] = PEOPLE[1]
    photo[100:228, 200:264] = PEOPLE[0].repeat(2, 0).repeat(2, 1)
    rows = np.zeros((1, 5, 2100))  # YOLOv8's: centre, size and score
    rows[0, :, :3] = np.transpose(
        [[36, 42, 32, 64, 0.9], [232, 164, 64, 128, 0.8], [9] * 4 + [0.2]]
    )
    detector = fixed_detector(tmp_path / "people.onnx", {"output": rows})
    with device_app(detector=detector) as (app, client):
        walk_through(app.gallery)
        found = client.post("/v1/search/photo", content=png(photo)).json()
        assert (found["detected"], found["note"]) == (True, None)
        assert [own["match"]["person"]["number"] for own in found["people"]] == [1, 2]
        assert np.multiply(found["people"][0]["box"], 320) == pytest.approx([200, 100, 264, 228])
        (crop,) = client.post("/v1/search/photo", content=png(PEOPLE[1])).json()["people"]
        assert (crop["box"], crop["match"]["person"]["number"]) == ([0, 0, 1, 1], 2)


def test_without_a_detector_a_photo_is_one_person_and_the_answer_says_so(device_app):
    with device_app() as (_, client):
        found = client.post("/v1/search/photo", content=png(PEOPLE[0][:40])).json()
        assert not found["detected"] and len(found["people"]) == 1 and "--detector" in found["note"]


def test_a_camera_shows_its_newest_frame_until_someone_in_it_is_forgotten(device_app, tmp_path):
    film(video := tmp_path / "door.mkv", Walk(0, 1))
    video.with_suffix(".txt").rename(boxes := tmp_path / "boxes.txt")
    walk = Walk(0, 1, frames=17)  # as the film goes on for a frame after its last walk
    boxes.write_text(
        boxes.read_text() + "17,-1,{},{},32,64,0.9,-1,-1,-1\n".format(*walk.corner(17))
    )
    name = "hall/1 é"
    cameras = {name: {"source": str(video), "detections": boxes}}
    with device_app(cameras=cameras, stay=True, events=tmp_path / "events") as (app, client):
        wait_until(lambda: app.pipeline.has_ended)
        app.gallery.rename(1, "Ana")
        (camera,) = client.get("/v1/cameras").json()
        assert (camera["name"], camera["ended"], camera["width"]) == (name, True, WIDTH)
        (track,) = camera["tracks"]
        assert track["person"]["name"] == "Ana"
        assert np.multiply(track["box"], [WIDTH, HEIGHT] * 2) == pytest.approx(
            [83, 7, 115, 71], 0.01
        )
        address = f"/v1/cameras/{quote(name, safe='')}"
        view = client.get(f"{address}/view", params={"width": 80}).json()
        assert camera.items() < view.items()
        assert picture(base64.b64decode(view["jpeg"])).shape == (40, 80, 3)
        assert picture(client.get(f"{address}/picture").content).shape == (HEIGHT, WIDTH, 3)

        client.delete("/v1/people/1")
        assert client.get(f"{address}/picture").status_code == 404
        assert client.get(f"{address}/view").json()["jpeg"] is None
        assert client.get("/v1/map").json()["cameras"] == [{"name": name, "sightings": 0}]


def test_a_recording_of_the_past_shows_people_without_ids_until_its_frames_stop():
    state = CameraHealth(name="door", connected=True, fps=8, dropped=0)
    track = Track(number=1, frame=1, seconds=0, since=0, box=(0, 0, 9, 9))
    shown = SimpleNamespace(size=(WIDTH, HEIGHT))
    frame = FrameTracked(camera="door", time=1e9, picture=shown, tracks=(track,))
    assert _described(None, state, frame)[1] is frame
    assert _described(None, state, replace(frame, tracked_at=frame.tracked_at - 4))[1] is None


def test_a_command_beside_a_device_that_stays_gives_a_revised_event(device_app, command, tmp_path):
    def events(kind):
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        whole = [json.loads(line) for line in lines if line.endswith("\n")]
        return [event for event in whole if event["event"] == kind]

    film(video := tmp_path / "door.mkv", Walk(0, 1), Walk(1, 60))
    mot = tmp_path / "mot.txt"
    camera = {"source": str(video), "detections": video.with_suffix(".txt"), "mot_out": mot}
    path = tmp_path / "events"
    with device_app(cameras={"door": camera}, stay=True, events=path) as (app, _):
        wait_until(lambda: mot.exists() and len(mot.read_text().splitlines()) == 32)
        command("edge_runtime gallery merge 2 1 --state device")
        (revised,) = wait_until(lambda: events("revised"))
        assert (revised["track"], revised["previous_person"], revised["person"]) == (2, 2, 1)
        assert app.problems() == []


ACTIONS = [
    ("DELETE", "", None),
    ("PATCH", "", {"name": "Eve"}),
    ("PATCH", "", {"is_staff": True}),
    ("POST", "/merge", {"into": 2}),
    ("POST", "/split", {"sightings": [1]}),
]


def test_a_number_that_was_merged_away_acts_on_nobody(device_app, command):
    with device_app() as (app, client):
        app.gallery.split(1, walk_through(app.gallery)[3:])
        app.gallery.rename(1, "Ana")
        app.gallery.merge(3, 1)
        before = client.get("/v1/directory").json()
        for method, part, body in ACTIONS:
            answer = client.request(method, f"/v1/people/3{part}", json=body)
            assert (answer.status_code, "merged into person 1" in answer.text) == (409, True)
        assert client.post("/v1/people/2/merge", json={"into": 3}).status_code == 409
        for words in ("forget 3", "rename 3 Eve"):
            refusal = command(f"edge_runtime gallery {words} --state device", status=1)
            assert "merged into person 1" in refusal
        assert client.get("/v1/directory").json() == before
        assert client.get("/v1/people/3").json()["name"] == "Ana"


def test_an_action_on_someone_who_has_changed_is_refused(device_app):
    def version():
        return client.get("/v1/people/1/profile").json()["version"]

    with device_app() as (app, client):
        gallery = app.gallery
        seen = walk_through(gallery)
        for change in [
            lambda: gallery.split(1, seen[3:]),
            lambda: gallery.merge(3, 1),
            lambda: gallery.rename(1, "Ana"),
            lambda: gallery.mark_staff(1),
        ]:
            old = version()
            change()
            for method, part, body in ACTIONS:
                answer = client.request(method, f"/v1/people/1{part}?version={old}", json=body)
                assert (answer.status_code, "has changed" in answer.text) == (409, True)
            into = {"into": 1, "into_version": old}
            assert client.post("/v1/people/2/merge", json=into).status_code == 409
        assert client.delete("/v1/people/1?version=nonsense").status_code == 409

        old = version()
        again = gallery.identify(PEOPLE[0], "door", start=100, end=105)
        gallery.settle()
        assert gallery.person_of(again).number == 1
        assert client.delete(f"/v1/people/1?version={old}").is_success


def test_the_audit_log_has_only_what_changed_something(device_app):
    with device_app() as (app, client):
        app.gallery.split(1, walk_through(app.gallery)[3:])
        app.gallery.rename(1, "Ana")
        before = client.get("/v1/audit").json()
        client.patch("/v1/people/1", json={"name": " Ana", "is_staff": False})
        client.patch("/v1/people/2", json={"name": None})
        assert [own["number"] for own in client.get("/v1/people/1/lookalikes").json()] == [3, 2]
        assert client.get("/v1/audit").json() == before
