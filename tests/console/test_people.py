"""Looking at people, correcting them, searching for them, and the log of it all."""

import re
import time

import pytest
from PIL import Image
from selenium.webdriver import Keys

from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store import namings
from fedprompt.protocol.tracks import new_key
from fedprompt.web.operators import Operators
from tests.console.page import MARKUP, PASSWORD, PHONE
from tests.console.sites import detector_of, scene, walk_through
from tests.support.insides import database_of
from tests.support.scenes import PEOPLE

NAMES = ".people .facts strong"
# The argument is whether requests still reach the server.
NO_REPLIES = """
const [send, arrives] = [fetch, arguments[0]];
window.fetch = (...given) => new Promise(() => arrives && send(...given))
"""


def test_a_person_is_shown_named_split_merged_and_forgotten(device_app, page, link):
    with device_app() as (app, client):
        seen = walk_through(app.gallery)
        page.open(app, "people")
        assert page.texts(NAMES) == ["Person 1", "Person 2"]
        page.find("[name=q]").send_keys("Person 1")
        page.expect(NAMES, ["Person 1"])
        page.click("Person 1")
        page.expect(".timeline :is(.lane, .total)", ["door", "20 s", "till", "20 s"])
        page.wait(lambda: len(page.texts(".sighting img")) == 2)

        page.click("Name")
        page.press(MARKUP, Keys.ENTER)
        page.expect("h1", [MARKUP])
        assert page.browser.title == "Person 1 · fedprompt"  # the browser's history keeps it
        page.find(".profile", "and their name with them")
        page.click("Rename")
        page.confirm("Save")  # which changes nothing, and so is not in the log
        page.expect("dialog", [])
        page.click("Mark as staff")
        page.expect("h1 .tag", ["Staff"])
        profile = client.get("/v1/people/1/profile").json()
        assert (profile["name"], profile["is_staff"]) == (MARKUP, True)

        page.click("till", ".sighting")
        page.click("Split off")
        page.confirm("Split")
        page.expect(".lane", ["door"])
        assert app.gallery.person_of(seen[2]).number == 3

        page.click("Merge")
        page.click("Person 2", "dialog label")
        page.confirm("Merge")
        refusal = page.find("dialog [role=alert]", "at the same time").text
        assert "on door" in refusal and not re.search(r"\d{9}", refusal)
        page.find("dialog [type=search]").send_keys("3")
        page.expect("dialog label.person strong", ["Person 3"])
        page.click("Person 3", "dialog label")
        page.confirm("Merge")
        page.expect(".lane", ["door", "till"])

        page.click("Forget")
        page.press(Keys.ENTER)  # which is on Cancel
        page.expect("dialog", [])
        assert app.gallery.person(1)
        page.click("Forget")
        link.holds = "POST"
        page.confirm("Forget")
        page.wait(lambda: link.held)
        page.press(Keys.ESCAPE, Keys.ESCAPE)
        page.expect("dialog button:disabled", ["Cancel", "Working…"])
        link.holds = None
        page.find("dialog h3", "Erased")
        page.confirm("Close")
        page.expect(NAMES, ["Person 2"])
        assert app.gallery.person(1) is None

        page.click("Audit log", "nav a")
        log = page.wait(lambda: page.texts("td:nth-child(2)"))
        assert log == [
            "Forgot Person 1",
            "Merged Person 3 into Person 1",
            "Split Person 3 from Person 1",
            "Marked Person 1 as staff",
            "Named Person 1",
        ]
        page.find("[name=person]").send_keys("Person 3")
        page.expect("td:nth-child(2)", log[1:3])
        page.open(app, "people/1")
        page.expect(
            ".failure p", ["There is no person 1. They may have expired, or been forgotten."]
        )


def test_a_page_opened_before_a_merge_acts_on_nobody(device_app, page):
    with device_app() as (app, _):
        app.gallery.split(1, walk_through(app.gallery)[2:])
        app.gallery.rename(1, "Ana")
        page.open(app, "people/3")
        app.gallery.merge(3, 1)
        page.click("Name")
        page.press("Eve", Keys.ENTER)
        page.find("dialog [role=alert]", "has been merged into person 1")
        page.confirm("Cancel")
        page.click("Forget")
        page.confirm("Forget")
        page.confirm("Look again")
        page.find(".warning", "Person 3 has been merged into this person")

        app.gallery.rename(1, "Ana Silva")
        page.click("Forget")
        page.confirm("Forget")
        page.find("dialog [role=alert]", "has changed since you looked")
        assert app.gallery.person(1).name == "Ana Silva"


def test_a_way_counts_no_absence_and_a_person_is_enrolled(device_app, page):
    name = "Анастасия Константиновна Рождественская-Ли"
    with device_app() as (app, client):
        began = time.time() - 600
        app.gallery.identify(PEOPLE[0], "door", start=began, end=began + 5)
        app.gallery.identify(PEOPLE[0], "door", start=began + 125, end=began + 131)
        app.gallery.settle()
        page.open(app, "people/1")
        assert (page.texts(".total"), len(page.texts(".stay"))) == (["11 s"], 2)
        assert client.get("/v1/people/1/profile").json()["expires_at"] > began + 6 * 86_400
        page.click("Enrol")
        page.press(name, Keys.ENTER)
        page.expect("h1", [name])
        page.find(".profile", "kept until you forget them")


def test_a_sighting_whose_name_is_in_doubt_stands_apart_until_it_is_confirmed(device_app, page):
    with device_app() as (app, client):
        door, _, till = walk_through(app.gallery)
        app.gallery.rename(1, "Ana")
        app.gallery.settle()
        database = database_of(app.gallery)
        database.confirm_sightings([till.key], False)
        namings.store(database, app.gallery.person(1), {till.key: 0.64})
        assert client.get("/v1/people/1/profile").json()["portrait"] == str(door.key)
        page.open(app, "people/1")
        assert (page.texts(".lane"), page.texts(".possibly .tag")) == (["door"], ["64%"])
        page.click("till", ".possibly .sighting")
        page.click("Confirm")
        page.expect(".lane", ["door", "till"])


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


def verdicts_logged(app):
    return [
        own
        for own in app.gallery.service.audit_log(limit=100)
        if own.action in ("same", "different")
    ]


def test_the_doubt_in_view_is_skipped_answered_or_taken_back(device_app, page):
    def asked():
        return page.texts(".side h3")

    def verdicts():
        return [own.action for own in verdicts_logged(app)]

    with device_app() as (app, _):
        # The tiny model would take some of the second pair for the first.
        in_doubt(app.gallery, 1, others=in_doubt(app.gallery, 0, others=()))
        page.open(app, "review")
        assert int(page.find(".badge").text) >= 2
        page.find(".doubt img")
        first = asked()
        page.press("d")
        assert asked() != first
        page.press("u")
        assert (asked(), page.texts(".outcomes li")) == (first, [])
        assert not page.run("return localStorage.length")
        page.press("n")
        assert asked() != first

        page.run("document.body.style.height = '400vh'; scrollTo(0, 2000)")
        page.press("s")  # which only brings it back into view
        assert (page.run("return scrollY"), page.texts(".outcomes li")) == (0, [])
        page.double_click(page.find("button", "Same person"))
        assert (len(page.texts(".outcomes li")), verdicts()) == (1, [])
        page.click("People", "nav a")
        page.wait(verdicts)
        page.click("Review", "nav a")
        page.click("Different people")
        page.browser.get("about:blank")  # as closing the tab does
        page.browser.get(app.api_url)
        page.wait(lambda: verdicts() == ["different", "same"])


@pytest.mark.real
@pytest.mark.parametrize("arrives", [False, True])
def test_an_answer_outlives_its_page_and_counts_once(device_app, page, arrives):
    with device_app() as (app, _):
        in_doubt(app.gallery, 0, others=())
        page.open(app, "review")
        page.click("Different people")
        page.run(NO_REPLIES, arrives)
        page.browser.refresh()
        assert page.run("return localStorage.length") == 1
        page.wait(lambda: not page.run("return localStorage.length"))
        assert [own.action for own in verdicts_logged(app)] == ["different"]


@pytest.mark.real
def test_an_answer_is_saved_in_the_name_of_who_gave_it(device_app, page, tmp_path):
    def sign_in(name):
        page.sign_in(name, PASSWORD)
        page.expect("#session bdi", [name])
        page.find(".doubt img")

    def who_answered():
        return [own.by.split()[0] for own in verdicts_logged(app)]

    for name in ("ana", "bo"):
        Operators(tmp_path / "device").add(name, PASSWORD, "admin")
    with device_app() as (app, _):
        in_doubt(app.gallery, 1, others=in_doubt(app.gallery, 0, others=()))
        page.open(app, "review")
        sign_in("ana")
        page.click("Different people")
        page.run(f"{NO_REPLIES}; sessionStorage.clear()", False)
        page.browser.refresh()
        sign_in("bo")
        page.press("n")
        page.click("Different people")
        page.click("Sign out", "button")
        sign_in("ana")
        assert who_answered() == ["bo"]
        page.wait(lambda: who_answered() == ["ana", "bo"])


def test_everyone_in_a_photo_is_searched_for_and_can_be_enrolled(device_app, page, link, tmp_path):
    scene(1, 0).resize((6400, 3200), Image.Resampling.NEAREST).save(tmp_path / "large.jpg")
    (tmp_path / "notes.jpg").write_text("not a picture")
    with device_app(detector=detector_of(tmp_path, 2)) as (app, _):
        walk_through(app.gallery)
        app.gallery.rename(2, MARKUP)
        page.open(app, "search")
        page.find("[type=file]").send_keys(str(tmp_path / "notes.jpg"))
        page.find(".failure", "This file is not a readable image")
        page.find("[type=file]").send_keys(str(tmp_path / "large.jpg"))  # beyond the API's limit
        page.expect(".photo .box", ["1", "2"])
        assert sorted(page.texts(".person:has(.match) strong")) == [MARKUP, "Person 1"]
        page.click(MARKUP, ".person:has(.match)")
        page.expect("h1", [MARKUP])
        page.browser.back()
        page.expect(".photo .box", ["1", "2"])
        assert link.count("POST /v1/search/photo") == 2  # the way back made none

        page.click("Enrol")
        page.press("Bo", Keys.ENTER)
        page.expect("h1", ["Bo"])
        assert [person.name for person in app.gallery.people()] == [None, MARKUP, "Bo"]

        page.browser.back()
        page.click("Enrol")
        page.press("Bo ", Keys.ENTER)  # as someone new, who must not join the first Bo
        page.find("dialog [role=alert]", "is person 3")
        assert app.gallery.show(3).sighting_count == 1
        page.click("Bo", "dialog .choosable")
        page.confirm("Enrol")
        page.find(".profile", "2 sightings")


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
