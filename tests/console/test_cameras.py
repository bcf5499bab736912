"""Watching cameras, and drawing on them."""

import numpy as np
import pytest
from selenium.webdriver import Keys

from tests.console.page import LAPTOP, MARKUP, PHONE
from tests.console.sites import BOXES, live_camera

CORNERS = [(0.3, 0.3), (0.8, 0.3), (0.8, 0.8)]


def saved(page, client):
    page.click("Save")
    page.find(".editor", "Saved on the device")
    return client.get("/v1/cameras/door/zones").json()


def test_a_camera_shows_its_picture_people_and_health(device_app, page, tmp_path):
    name = f"{MARKUP}/?#%"
    camera = live_camera(tmp_path, name, zones={MARKUP: CORNERS})
    with camera as (settings, unplug), device_app(**settings) as (app, _):
        page.open(app)
        page.expect(".box", ["1"])
        page.expect(".camera :is(.label, h2, .light)", [MARKUP, name, "Live"])
        page.find(".stage img")
        stage, box = page.find(".stage").rect, page.find(".box").rect
        place = (box["x"] - stage["x"]) / stage["width"], (box["y"] - stage["y"]) / stage["height"]
        assert place == pytest.approx(BOXES[0][:2], abs=0.02)
        app.gallery.rename(1, MARKUP)
        page.click(MARKUP, ".box")
        page.expect("h1", [MARKUP])
        page.browser.back()
        page.click("Draw zones")
        page.expect("h1", [name])
        unplug()
        page.expect("main .light", ["Disconnected"])
        page.find("#problems", name)


@pytest.mark.parametrize(
    ("pointer", "size"), [("mouse", LAPTOP), pytest.param("touch", PHONE, marks=pytest.mark.real)]
)
def test_a_zone_is_drawn_and_moved(device_app, page, tmp_path, pointer, size):
    with live_camera(tmp_path) as (settings, _), device_app(**settings) as (app, client):
        page.resize(size)
        page.open(app, "cameras/door")
        page.find(".stage img")
        page.click("Add zone")
        for corner in [*CORNERS, CORNERS[0]]:
            page.touch(pointer, corner)
        page.find(".shapes input")
        page.press(MARKUP)
        page.touch(pointer, CORNERS[2], (0.7, 0.8), (0.5, 0.9))
        points = saved(page, client)["zones"][MARKUP]
        np.testing.assert_allclose(points, [*CORNERS[:2], (0.5, 0.9)], atol=0.01)
        assert page.fits


@pytest.mark.real
def test_shapes_are_drawn_by_keyboard_checked_and_dropped(device_app, page, tmp_path):
    camera = live_camera(tmp_path, ignore={"poster": CORNERS})
    with camera as (settings, _), device_app(**settings) as (app, client):
        page.open(app, "cameras/door")
        page.find("button", "Add line").send_keys(Keys.ENTER)
        page.press(" ", Keys.RIGHT * 10, Keys.UP * 5, " ", "gate")
        page.click("Flip")
        page.find(".corner").send_keys(Keys.DOWN)
        page.click("People", "nav a")
        page.find("h1", "People")
        page.browser.back()  # nothing is lost
        layout = saved(page, client)
        assert layout["lines"] == {"gate": [[0.6, 0.46], [0.5, 0.5]]} and layout["ignore"]

        page.click("Add zone")
        for corner in [(0.1, 0.1), (0.3, 0.3), (0.3, 0.1), (0.1, 0.35)]:
            page.touch("mouse", corner)
        page.click("Finish")
        page.click("Save")
        page.find("#notices", "edges cross")
        page.click("Delete", "li:last-child button")
        page.click("Use the config's")
        page.confirm("Drop")
        page.expect(".label", ["poster"])
        assert not client.get("/v1/cameras/door/zones").json()["drawn"]
