"""One set of people for a site's devices: ids, counts, names, crops and erasures."""

import io
import json

import pytest
from PIL import Image

from benchmarks.unlinked import never_link
from fedprompt import FedPromptError
from fedprompt.core import uptime
from fedprompt.edge_runtime import Embedder, Gallery
from tests.support.brokers import Capture
from tests.support.fleet import aggregator
from tests.support.insides import database_of
from tests.support.scenes import PEOPLE, Walk
from tests.support.waiting import wait_until


def picture_of(person):
    Image.fromarray(PEOPLE[person]).save(stream := io.BytesIO(), "PNG")
    return {"content": stream.getvalue(), "headers": {"content-type": "image/png"}}


def test_two_devices_give_one_person_one_id_and_the_site_one_report(shop, command):
    shop.run("door", [0, 1, 2])
    shop.run("till", [0, 1, 2], at=20)
    ids = [[own["person"] for own in shop.events(one, "identified")] for one in ("door", "till")]
    assert ids == [[1, 2, 3]] * 2
    assert [own["status"] for own in shop.events("till", "identified")] == ["known"] * 3
    report = json.loads(command(f"edge_runtime report --json --state {shop.folder / 'shop'}"))
    assert report["people"] == report["visits"] == 3
    assert [(own["source"], own["target"]) for own in report["routes"]] == [
        ("door/cam", "till/cam")
    ]
    assert shop.counts() == (3, 6)
    assert "site's --state" in command(
        f"edge_runtime report --state {shop.folder / 'door'}", status=1
    )


def test_crops_stay_on_their_device_and_the_console_fetches_them(shop):
    with Capture(shop.broker.address) as capture, shop.staying("door", [0]) as door:
        (seen,) = shop.api.get("/v1/people/1/profile").json()["sightings"]
        crops = door.gallery.crops(seen["key"])
        assert seen["crops"] == len(crops) > 1 and not shop.holds(b"JFIF", "shop")
        assert not any(b"_9j_" in own.payload or b"JFIF" in own.payload for own in capture.messages)
        path = f"/v1/sightings/{seen['key']}/crops/1"
        assert shop.api.get(path).content == crops[1] and not shop.holds(b"JFIF", "shop")
    assert shop.api.get(path).status_code == 504
    assert shop.api.get("/v1/cameras").json()[0]["connected"] is False


def test_a_name_a_correction_and_an_erasure_hold_for_the_whole_site(shop, command):
    shop.run("till", [0, 1], at=20)
    with shop.staying("door", [0, 1]) as door:
        shop.api.patch("/v1/people/1", json={"name": "Anastasia"}).raise_for_status()
        wait_until(lambda: door.gallery.person(1).name == "Anastasia")
        shop.run("till", [0], at=60)
        assert shop.holds(b"Anastasia", "till")

        own = shop.service.profile(2).sightings[-1]
        new = shop.service.split(2, [own.key])
        wait_until(lambda: shop.events("door", "revised"))
        assert shop.events("door", "revised")[-1]["person"] == new.number

        crop = door.gallery.crops(shop.service.profile(1).sightings[-1].key)[0]
        assert shop.api.post("/v1/people/1/forget").json()["awaited"] == ["door", "till"]
        awaited = lambda: [own.awaited_erasures for own in shop.service.devices()]  # noqa: E731
        wait_until(lambda: awaited() == [0, 1] and shop.events("door", "forgotten"))
        assert not shop.holds(b"Anastasia", "shop", "door") and not shop.holds(crop, "door")
        with pytest.raises(FedPromptError, match="belongs to the site"):
            door.gallery.forget(2)
    shop.close()
    assert command(f"edge_runtime gallery devices --state {shop.folder / 'shop'}").endswith("1\n")


def test_a_device_that_was_away_confirms_an_erasure_whatever_its_bundle(shop, other_bundle):
    shop.run("door", [0, 1])
    shop.run("till", [0, 1], at=20)
    shop.service.change(1, {"name": "Anastasia"})
    shop.run("till", [0], at=40)
    shop.service.forget(1)
    with shop.staying("till", [2], at=60, bundle=other_bundle.folder) as till:
        wait_until(lambda: not shop.service.devices()[1].awaited_erasures)
        assert not shop.holds(b"Anastasia", "till")
        assert database_of(till.gallery).count("sightings") == 2
        problems = shop.api.get("/v1/health").json()["problems"]
        assert any(own.startswith("till: It cannot follow") for own in problems)
        assert "another bundle" in " ".join(till.problems())
    assert shop.counts() == (2, 3)


def test_searching_and_enrolling_go_through_a_device_and_an_alert_comes_once_a_visit(shop):
    assert shop.api.post("/v1/search", **picture_of(0)).status_code == 504
    with shop.staying("door", [0, 1]):
        found = shop.api.post("/v1/search", **picture_of(1)).json()
        assert found["candidates"][0]["person"]["number"] == 2
        enrolled = shop.api.post("/v1/people?name=Ben&person=2", **picture_of(1))
        assert enrolled.json()["name"] == "Ben" and not shop.holds(b"Ben", "till")
        assert shop.api.post("/v1/people?name=Cy&person=99", **picture_of(1)).status_code == 404
        entries = shop.api.get("/v1/audit").json()
        assert [(own["action"], own["via"]) for own in entries] == [
            ("enrol", "api"),
            ("search", "api"),
        ]
    shop.run("till", [1, 1], at=5000)
    wait_until(lambda: shop.events("shop", "alert"))
    (alert,) = shop.events("shop", "alert")
    assert (alert["name"], alert["camera"]) == ("Ben", "till/cam") and alert["probability"] >= 0.98


def test_zones_are_drawn_on_the_site_for_a_camera_of_any_name(shop):
    with shop.staying("till #2", [0]):
        (camera,) = shop.api.get("/v1/cameras").json()
        assert camera["name"] == "till #2/cam"
        path = "/v1/cameras/till%20%232%2Fcam"
        assert shop.api.get(f"{path}/view").json()["name"] == camera["name"]
        drawn = {"zones": {"queue": [[0, 0], [1, 0], [1, 1]]}}
        assert shop.api.put(f"{path}/zones", json=drawn).json()["drawn"]
        assert shop.api.put(f"{path}/zones", json=drawn | {"version": "old"}).status_code == 409
        wait_until(lambda: shop.api.get("/v1/audit").json())
        (entry,) = shop.api.get("/v1/audit").json()
        assert (entry["action"], entry["via"], entry["camera"]) == ("shapes", "api", camera["name"])
        assert shop.api.get("/v1/cameras/nobody/cam/view").status_code == 404


def test_devices_that_join_bring_their_people_names_and_counts(new_shop, bundle, monkeypatch):
    shop = new_shop()
    shop.run_alone("door", [5, 6], at=-86_400, retention="1h")
    real = uptime.uptime_s
    monkeypatch.setattr(uptime, "uptime_s", lambda: real() + 7200)
    shop.run_alone("door", [0, 1])
    shop.run_alone("till", [1, 2], at=20)
    for device, names in (("door", ["Ana", "Ben"]), ("till", ["Ben", None])):
        gallery = Gallery(Embedder(bundle, engine="cpu"), shop.folder / device / "gallery.sqlite")
        for person, name in zip(gallery.people(), names, strict=True):
            gallery.rename(person.number, name) if name else gallery.mark_staff(person.number)
    gallery.enrol("Di", PEOPLE[7])

    shop.open()
    shop.run("door", [0, 1])
    shop.run("till", [1, 2], at=20)
    people = shop.api.get("/v1/directory?order=name").json()["people"]
    assert [(own["name"], own["is_staff"], own["sighting_count"]) for own in people] == [
        ("Ana", False, 1),
        ("Ben", False, 2),
        ("Di", False, 1),
        (None, True, 1),
    ]
    assert shop.counts() == (5, 6)
    with shop.staying("till", [1, 2], at=20):
        wait_until(lambda: not shop.site._host.brought_enrolments())
    assert shop.service.crops(int(people[2]["portrait"]))
    assert {line.camera for line in shop.service.report().lines} == {"door/cam", "till/cam"}
    with pytest.raises(FedPromptError, match="belongs to the site 'shop'"):
        shop.run_alone("door", [0, 1])
    with pytest.raises(FedPromptError, match="visitors of the site 'shop'"):
        shop.run("door", [0, 1], site="other")


def test_nothing_crosses_between_two_shops_on_one_broker(new_shop):
    north, south = new_shop("north").open(), new_shop("south").open()
    north.run("a", [0, 1])
    north.service.change(1, {"name": "Anastasia"})
    north.run("a", [0], at=30)
    south.run("b", [0], at=40)
    fleet_ids = [{person.fleet_id for person, *_ in one.service.people()} for one in (north, south)]
    assert list(map(len, fleet_ids)) == [2, 1] and not fleet_ids[0] & fleet_ids[1]
    assert not south.holds(b"Anastasia", "south", "b.")
    north.service.forget(1)
    assert south.counts() == (1, 1)


def test_two_shops_learn_in_one_fleet_whose_aggregator_hears_of_nobody(
    new_shop, bundle, mosquitto, tmp_path, monkeypatch
):
    never_link(monkeypatch.setattr)  # or the tiny model leaves too few people to tune on
    walks = [Walk(n, 1 + 40 * (n // 4), lane=n % 4, frames=8) for n in range(32)]
    fleet = {"mqtt": mosquitto.url, "steps": 1, "no_check": True, "walks": walks}
    north, south = new_shop("north").open(), new_shop("south").open()
    with (
        aggregator(bundle, tmp_path / "hub", mosquitto.address, rounds=1, min_clients=2) as store,
        north.staying("a", **fleet),
        south.staying("b", **fleet),
    ):
        wait_until(lambda: store.latest.header.round == 1)
        for shop in (north, south):
            wait_until(lambda shop=shop: shop.service.matching().prompts != "bare")
    assert [summary.updates for summary in store.archive.history.values()] == [2]
    assert not north.holds(north.service.numbered(1).fleet_id.encode(), "hub", "south")
