"""Looking at people, correcting them, searching for them, and the log of it all."""

import time

import pytest
from PIL import Image
from selenium.webdriver import Keys

from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.protocol.tracks import new_key
from tests.console.page import MARKUP, PHONE
from tests.console.sites import detector_of, scene, walk_through
from tests.support.insides import database_of
from tests.support.scenes import PEOPLE

NAMES = ".people .facts strong"


def test_a_person_is_shown_named_split_merged_and_forgotten(device_app, page):
    with device_app() as (app, client):
        seen = walk_through(app.gallery)
        page.open(app, "people")
        assert page.texts(NAMES) == ["Person 1", "Person 2"]
        page.click("Person 1")
        page.expect(".way :is(strong, .walk)", ["door", "30 s", "till"])
        page.wait(lambda: len(page.texts(".sighting img")) == 2)

        page.click("Name")
        page.press(MARKUP, Keys.ENTER)
        page.expect("h1", [MARKUP])
        assert page.browser.title == "Person 1 · fedprompt"  # the browser's history keeps it
        page.click("Mark as staff")
        page.expect("h1 .tag", ["Staff"])
        profile = client.get("/v1/people/1/profile").json()
        assert (profile["name"], profile["is_staff"]) == (MARKUP, True)

        page.click("till", ".sighting")
        page.click("Split off")
        page.confirm("Split")
        page.expect(".way strong", ["door"])
        assert app.gallery.person_of(seen[2]).number == 3

        page.click("Merge")
        page.click("Person 2", "dialog label")
        page.confirm("Merge")
        page.find("dialog [role=alert]", "at the same time")
        page.find("dialog [type=search]").send_keys("3")
        page.expect("dialog label.person strong", ["Person 3"])
        page.click("Person 3", "dialog label")
        page.confirm("Merge")
        page.expect(".way strong", ["door", "till"])

        page.click("Forget")
        page.press(Keys.ENTER)  # which is on Cancel
        page.expect("dialog", [])
        assert app.gallery.person(1)
        page.click("Forget")
        page.confirm("Forget")
        page.expect(NAMES, ["Person 2"])
        assert app.gallery.person(1) is None

        page.click("Audit log", "nav a")
        log = page.wait(lambda: page.texts("td:nth-child(2)"))
        # The search for those who look alike, which finds 1 or 3: they have the same picture.
        assert log.pop(2) in ("Searched, and found Person 1", "Searched, and found Person 3")
        assert log == [
            "Forgot Person 1",
            "Merged Person 3 into Person 1",
            "Split Person 3 from Person 1",
            "Marked Person 1 as staff",
            "Named Person 1",
        ]
        page.open(app, "people/1")
        page.find(".failure", "no person 1")


def in_doubt(gallery, pair, others):
    """Two people whom no review may merge, though one was enrolled with the other's picture."""
    seen = []
    for number, camera in enumerate(["door", "till"], 2 * pair):
        start = time.time() - 1000 * (number + 1)
        seen.append(gallery.identify(PEOPLE[number], camera, others, start=start, end=start))
        gallery.settle()
        gallery.mark_staff(seen[-1].person.number)
    gallery.enrol(f"{MARKUP} {pair}", PEOPLE[2 * pair], person=seen[1].person.number)
    gallery.settle()
    return seen


def test_a_doubt_is_settled_with_one_click_or_key(device_app, page):
    with device_app() as (app, client):
        # The tiny model would take some of the second pair for the first.
        in_doubt(app.gallery, 1, others=in_doubt(app.gallery, 0, others=()))
        doubts = client.get("/v1/doubts").json()[:2]
        pairs = [[own[side]["person"]["number"] for side in ("first", "second")] for own in doubts]
        page.open(app, "people")
        assert int(page.find(".badge").text) >= 2
        page.click("Review doubtful matches")
        page.find(".doubt img")
        page.click("Same person")
        page.find(".settled", f"One person: {MARKUP}")
        page.press("d")
        page.find(".settled", "Two people")
        assert [len({app.gallery.person(n) for n in pair}) for pair in pairs] == [1, 2]
        assert [own["action"] for own in client.get("/v1/audit").json()[:2]] == [
            "different",
            "same",
        ]


def test_everyone_in_a_photo_is_searched_for(device_app, page, tmp_path):
    scene(1, 0).resize((6400, 3200), Image.Resampling.NEAREST).save(tmp_path / "large.jpg")
    (tmp_path / "notes.jpg").write_text("not a picture")
    with device_app(detector=detector_of(tmp_path, 2)) as (app, _):
        walk_through(app.gallery)
        app.gallery.rename(2, MARKUP)
        page.open(app, "search")
        page.find("[type=file]").send_keys(str(tmp_path / "notes.jpg"))
        page.find(".failure", "not a readable image")
        page.find("[type=file]").send_keys(str(tmp_path / "large.jpg"))  # beyond the API's limit
        page.expect(".photo .box", ["1", "2"])
        assert sorted(page.texts(".person:has(.match) strong")) == [MARKUP, "Person 1"]
        page.click(MARKUP, ".person:has(.match)")
        page.expect("h1", [MARKUP])


@pytest.mark.real
def test_ten_thousand_people_are_paged_and_filtered(device_app, page):
    with device_app() as (app, _):
        jpeg = app.gallery.crop_embedder([PEOPLE[0]])[0].jpeg
        database = database_of(app.gallery)
        now = time.time()
        with database.transaction():
            for number in range(1, 10_001):
                camera = "door" if number % 100 else "till"
                at = now - number
                seen = SightingRecord(
                    new_key(), database.get_or_create_person(), None, camera, now, at, at
                )
                database.add(seen, [jpeg])
        app.gallery.rename(7777, "Zoë")
        page.resize(PHONE)
        page.open(app, "people")
        page.find(".pager", "of 10,000")
        assert len(page.texts(NAMES)) == 48
        page.find(".crop img")
        fetched = page.run("return performance.getEntriesByType('resource').map(e => e.name)")
        assert sum("/crops/" in name for name in fetched) < 24  # only those near the screen
        page.click("Last")
        page.find(NAMES, "Person 10000")
        page.choose("camera", "till")
        page.find(".pager", "of 100")
        page.choose("camera", "Any")
        page.find("[name=q]").send_keys("zoe")
        page.expect(NAMES, ["Zoë"])
        page.click("Zoë")
        page.expect("h1", ["Zoë"])
        page.browser.back()
        page.expect(NAMES, ["Zoë"])
