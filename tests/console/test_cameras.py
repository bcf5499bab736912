"""Watching cameras, through outages too."""

import re
import time
from urllib.parse import urlsplit

import pytest

from tests.console.page import MARKUP, PHONE
from tests.console.sites import BOXES, live_camera

AROUND_THE_FEET = [(0.05, 0.5), (0.3, 0.5), (0.3, 0.9), (0.05, 0.9)]
GATE = [(0.5, 0.9), (0.5, 0.1)]


def test_a_camera_shows_its_picture_people_counts_and_heat(device_app, page, tmp_path):
    name = f"{MARKUP}/?#%"
    camera = live_camera(tmp_path, name, zones={MARKUP: AROUND_THE_FEET}, lines={"gate": GATE})
    with camera as (settings, _), device_app(**settings) as (app, _):
        page.open(app)
        page.expect(".box", ["1"])
        page.expect(".caption :is(.name, .light)", [name, "Live"])
        page.expect(".label > *", [MARKUP, "1", "gate", "0 in · 0 out"])
        assert re.fullmatch(r"\d+:\d\d:\d\d\s[AP]M", page.texts(".caption time")[0])
        stage, box = page.find(".stage").rect, page.find(".box").rect
        place = (box["x"] - stage["x"]) / stage["width"], (box["y"] - stage["y"]) / stage["height"]
        assert place == pytest.approx(BOXES[0][:2], abs=0.02)
        page.find(".recent img")

        page.click(name, ".tile")
        page.expect("h1", [name])
        page.choose("heat", "Today")
        alphas = """
            const { width, height } = arguments[0];
            const { data } = arguments[0].getContext("2d").getImageData(0, 0, width, height);
            const pixelAt = ([x, y]) => Math.round(y * height) * width + Math.round(x * width);
            return arguments[1].map((point) => data[4 * pixelAt(point) + 3] > 0);
        """
        assert page.run(alphas, page.find(".heat"), [(0.15, 0.65), (0.7, 0.3)]) == [True, False]
        app.gallery.rename(1, MARKUP)
        page.click(MARKUP, ".box")
        page.expect("h1", [MARKUP])


def test_shapes_that_meet_at_a_corner_hide_none_of_each_others_counts(device_app, page, tmp_path):
    shapes = {"zones": {"queue": [(0.1, 0.5), (0.5, 1), (0.1, 1)]}}
    camera = live_camera(tmp_path, "door", **shapes, lines={"gate": [(0.5, 1), (0.5, 0)]})
    with camera as (settings, _), device_app(**settings) as (app, _):
        page.open(app)
        page.expect(".label bdi", ["queue", "gate"])
        script = "return [...document.querySelectorAll('.label')].map(e => e.getClientRects()[0])"
        lower, upper = page.run(script)
        assert upper["bottom"] <= lower["top"]


def test_a_frozen_picture_is_never_called_live(device_app, page, link, tmp_path):
    with live_camera(tmp_path) as (settings, camera), device_app(**settings) as (app, _):
        page.open(app)
        page.expect(".light", ["Healthy", "Live"])
        link.holds = "GET"  # as a cut cable does: no answer, and no refusal
        # Health is asked for each second, so this is within 3 s of the cut. The page's own
        # timers fire in order, however slow the machine is.
        soon = """
            const lights = () => [...document.querySelectorAll(".light")].map(e => e.textContent);
            setTimeout(() => arguments[0](lights()), 1900);
        """
        page.wait(lambda: {"GET /v1/health", "GET /v1/cameras/door/view"} <= link.held)
        assert page.browser.execute_async_script(soon) == ["No answer"] * 2
        assert page.find(".stale canvas") and not page.texts(".box")
        link.holds = None
        page.expect(".light", ["Healthy", "Live"])
        camera.is_frozen = True
        page.expect("main .light", ["No frames"])
        camera.unplug()
        page.expect("main .light", ["Disconnected"])
        page.find("#problems", "door")


def test_an_open_wall_recovers_and_takes_up_new_cameras_and_shapes(
    device_app, page, link, tmp_path
):
    with live_camera(tmp_path) as (settings, _):
        with device_app(**settings) as (app, client):
            link.is_down = True
            page.open(app)
            page.find(".failure", "does not answer")
            link.is_down = False
            page.expect(".tile .name", ["door"])
            client.put("/v1/cameras/door/zones", json={"lines": {"gate": GATE}})
            page.expect(".label bdi", ["gate"])
        names = ["door", *(f"box/{number}" for number in range(5))]
        settings["cameras"] = dict.fromkeys(names, settings["cameras"]["door"])
        with device_app(**settings, api=str(urlsplit(app.api_url).port)):
            page.expect(".tile .name", names)
            page.expect("main .light", ["Live"] * 6)
            page.wait(lambda: page.run("return document.body.scrollHeight <= innerHeight"))

            page.resize(PHONE)
            page.wait(lambda: page.fits and page.find(".tile").rect["width"] > 300)
            link.seen.clear()
            page.wait(lambda: link.count("door/view") > 3)
            link.seen.clear()  # of any that were on their way
            page.wait(lambda: link.count("door/view") > 3)
            assert not link.count("box/4/view")  # which is off the screen
            page.open(app, "audit")
            page.wait(lambda: link.seen[-1] == "GET /v1/health")
            link.seen.clear()
            time.sleep(0.5)
            assert not link.count("/view")
