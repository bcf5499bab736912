"""The same console on a site, whose cameras, crops and engine are on two devices."""

import pytest
from selenium.webdriver import Keys

from tests.console.sites import live_camera, scene

pytestmark = pytest.mark.real

CHANGED = ["Changed the shapes of till/in/out", "API or console"]


def test_a_site_shows_and_changes_what_is_on_its_devices(device_app, shop, page, tmp_path):
    scene(0).save(tmp_path / "photo.png")
    with live_camera(tmp_path, "in/out", lines={"gate": [[0.5, 1], [0.5, 0]]}) as (settings, _):

        def device(name):
            joining = {"site": shop.name, "site_mqtt": shop.broker.url}
            return device_app(**settings | joining, id=name, state=tmp_path / name)

        with device("door"):
            page.open(shop.site)
            with device("till"):
                page.wait(lambda: sorted(page.texts(".name")) == ["door/in/out", "till/in/out"])
                page.expect(".light", ["Healthy", "Live", "Live"])
                page.expect(".label b", ["0 in · 0 out"] * 2)
                page.find(".recent img")
                page.click("till/in/out", ".tile")
                page.choose("heat", "Today")
                page.find(".heat")
                page.click("Draw zones")
                page.click("Flip")
                page.click("Save")
                page.find(".editor", "Saved on the device")
                page.click("Audit log", "nav a")
                page.expect("td:is(:nth-child(2), :nth-child(3))", CHANGED)
                page.click("Cameras", "nav a")
                page.expect("main .light", ["Live", "Live"])
            page.find(".tile:has(.stale)", "till/in/out")
            page.find(".tile:has(.good)", "door/in/out")
            page.click("Needs attention", "a")
            page.find("tr", "tilloffline")

            page.click("Search", "nav a")
            page.find("[type=file]").send_keys(str(tmp_path / "photo.png"))
            page.click("Enrol")
            page.press("Ana", Keys.ENTER)
            page.expect("h1", ["Ana"])
            page.click("Forget")
            page.confirm("Forget")
            page.find("dialog div", "Yet to confirm")
