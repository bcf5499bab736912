"""Drawing shapes, and losing none of that work."""

import numpy as np
import pytest
from selenium.webdriver import Keys

from tests.console.page import LAPTOP, MARKUP, PHONE
from tests.console.sites import live_camera

CORNERS = [(0.3, 0.3), (0.8, 0.3), (0.8, 0.8)]
GATE = [[0.1, 0.2], [0.1, 0.8]]
SLIVER = [[0.2, 0.2], [0.205, 0.2], [0.205, 0.8], [0.2, 0.8]]
ZONES = "/v1/cameras/door/zones"


@pytest.fixture
def editor(device_app, page, tmp_path):
    """The editor is open on a camera with three shapes. Gives a client of the API."""
    shapes = {"zones": {"sliver": SLIVER}, "lines": {"gate": GATE}, "ignore": {"poster": CORNERS}}
    with live_camera(tmp_path, **shapes) as (settings, _), device_app(**settings) as (app, client):
        page.open(app, "zones/door")
        page.find(".stage canvas")
        yield client


def saved(page, client):
    page.click("Save")
    page.find(".editor", "Saved on the device")
    return client.get(ZONES).json()


def names(page):
    return page.run("return [...document.querySelectorAll('.shapes input')].map(e => e.value)")


def type_after(page, name, text):
    page.browser.find_elements("css selector", ".shapes input")[names(page).index(name)].click()
    page.press(Keys.END, text)


@pytest.mark.parametrize(("pointer", "size"), [("mouse", LAPTOP), ("touch", PHONE)])
def test_shapes_are_drawn_and_moved(editor, page, pointer, size):
    page.resize(size)
    page.click("Add zone")
    page.run("scrollTo(0, 0)")
    corners = [(0.4, 0.5), (0.6, 0.9), (0.35, 0.9)]
    for corner in [*corners, corners[0]]:
        page.touch(pointer, corner)
    page.wait(lambda: len(names(page)) == 4)
    page.press(MARKUP)
    page.touch(pointer, corners[0], (0.4, 0.55), (0.45, 0.6))
    page.touch(pointer, (0.215, 0.5), (0.23, 0.5), (0.265, 0.6))  # beside it, and not on it
    page.touch(pointer, (0.1, 0.5), (0.1, 0.4), (0.1, 0.05))  # as far as the picture goes
    layout = saved(page, editor)
    np.testing.assert_allclose(layout["zones"][MARKUP], [(0.45, 0.6), *corners[1:]], atol=0.012)
    np.testing.assert_allclose(layout["zones"]["sliver"], np.add(SLIVER, (0.05, 0.1)), atol=0.012)
    np.testing.assert_allclose(layout["lines"]["gate"], [(0.1, 0), (0.1, 0.6)], atol=0.012)
    assert page.fits


def test_no_work_is_lost_to_leaving_a_double_click_or_a_slow_save(editor, page, link):
    page.double_click(page.find(".shapes button", "Delete"))
    assert names(page) == ["gate", "poster"]
    page.click("Undo")
    page.click("Add line")
    page.touch("mouse", (0.5, 0.1))
    page.find(".editor", "Not saved: finish or cancel")
    page.click("door", ".back")
    page.click("Draw zones (not saved yet)")
    page.find(".corner")
    page.touch("mouse", (0.9, 0.1))
    page.wait(lambda: len(names(page)) == 4)

    link.holds = "PUT"
    page.click("Save")
    page.wait(lambda: link.held)
    type_after(page, "gate", "way")
    link.holds = None
    page.find(".editor", "Not saved yet")
    assert set(editor.get(ZONES).json()["lines"]) == {"gate", "line 1"}
    layout = saved(page, editor)
    assert (set(layout["lines"]), set(layout["zones"])) == ({"gateway", "line 1"}, {"sliver"})


def test_two_editors_keep_each_others_work(editor, page):
    def elsewhere(**lines):
        layout = editor.get(ZONES).json()
        assert editor.put(ZONES, json=layout | {"lines": layout["lines"] | lines}).is_success

    type_after(page, "sliver", "s")
    elsewhere(hatch=GATE)
    layout = saved(page, editor)
    assert (set(layout["zones"]), set(layout["lines"])) == ({"slivers"}, {"gate", "hatch"})

    page.click("Flip")
    elsewhere(gate=[[0.9, 0.2], [0.9, 0.8]])
    page.find(".warning", "Someone else has also changed “gate”")
    lines = saved(page, editor)["lines"]
    assert (lines["gate"][0], lines["gate (yours)"]) == ([0.9, 0.2], GATE[::-1])
    page.click("Audit log", "nav a")
    page.expect("td:nth-child(2)", ["Changed the shapes of door"] * 4)


def test_an_edit_of_the_config_replaces_only_its_own_shape_and_says_so(device_app, page, tmp_path):
    with live_camera(tmp_path, lines={"gate": GATE}) as (settings, _):
        with device_app(**settings) as (_, client):
            client.put(ZONES, json={"zones": {"mat": CORNERS}, "lines": {"gate": GATE[::-1]}})
        settings["cameras"]["door"]["lines"] = {"gate": [[0.5, 0], [0.5, 1]]}
        with device_app(**settings) as (app, _):
            page.open(app, "zones/door")
            assert names(page) == ["mat", "gate"]
            page.find(".warning", "replaces what was drawn of “gate”")


@pytest.mark.real
def test_shapes_are_drawn_by_keyboard_checked_and_dropped(editor, page):
    page.find("button", "Add line").send_keys(Keys.ENTER)
    page.press(" ", Keys.RIGHT * 10, Keys.UP * 5, " ", "hatch")
    page.click("Flip", "li:last-child button")
    page.find(".corner").send_keys(Keys.DOWN)
    page.find(".surface").send_keys(Keys.RIGHT)
    page.browser.refresh()  # nothing is lost
    layout = saved(page, editor)
    assert layout["lines"]["hatch"] == [[0.61, 0.46], [0.51, 0.5]] and layout["ignore"]

    page.click("Add zone")
    for corner in [(0.1, 0.1), (0.3, 0.3), (0.3, 0.1), (0.1, 0.35)]:
        page.touch("mouse", corner)
    page.click("Finish")
    page.click("Save")
    page.find("#notices", "edges cross")
    page.click("Use the config's")
    page.confirm("Drop")
    page.expect(".label", ["sliver", "gate", "poster"])
    assert not editor.get(ZONES).json()["drawn"]
