"""The report's charts, and the map of cameras."""

import time
from functools import partial

from fedprompt.protocol.tracks import Passage
from tests.console.page import MARKUP, PHONE
from tests.reports.site import at
from tests.support.insides import database_of
from tests.support.scenes import PEOPLE

DAY_S = 86_400
BARS = "css selector", "[class^=series]"


def add_visits(gallery):
    """At noon, two, three and five days ago, one person walks from one camera to the next."""
    noon = (time.time() + 7200) // DAY_S * DAY_S + DAY_S / 2  # in UTC, on the site's today
    for start in (noon - days * DAY_S for days in (5, 3, 2)):
        first = gallery.identify(PEOPLE[0], "door", start=start, end=start + 20)
        gallery.identify(PEOPLE[0], MARKUP, start=start + 30, end=start + 90)
        kinds = {"stay": "mat", "in": "gate"}
        passages = [Passage(kind, "door", name, start, start + 5) for kind, name in kinds.items()]
        gallery.service.store_passages(first.key, passages)
    gallery.settle()


def test_a_report_is_charted_filtered_and_downloaded(device_app, page):
    def cells(title):
        script = "return [...arguments[0].querySelectorAll('td')].map(e => e.textContent)"
        return page.run(script, page.find("section", title))

    with device_app(timezone="Etc/GMT-2") as (app, client):
        add_visits(app.gallery)
        page.open(app, "reports")
        assert page.texts("dd") == ["1", "3", "1", "1 min 30 s"]
        assert page.find(".column[title*='Peak 1']").get_attribute("title").startswith("14:00")
        assert cells("Visits by day")[1::3] == list("0101100")
        assert cells("Visits by day")[-3].endswith("*")  # today is not over
        visits, people = (own.rect for own in page.find(".paired .column").find_elements(*BARS))
        assert visits["x"] + visits["width"] <= people["x"]
        assert {MARKUP, "1 min", "door", "20 s"} <= set(cells("Dwell by camera"))
        assert cells("Dwell by zone") == ["mat door", "3", "5 s"]
        assert cells("Line crossings") == ["gate door", "3", "0"]
        assert cells("Busiest routes") == [f"door → {MARKUP}", "10 s", "3"]
        assert page.texts(".map :is(.time, .node)") == ["10 s", MARKUP, "door"]
        page.resize(PHONE)
        assert page.fits

        page.click("Download CSV")
        sheets = partial(page.browser.downloads.glob, "report_20*_to_20*.csv")
        page.wait(lambda: any("mat" in sheet.read_text() for sheet in sheets()))

        page.choose("period", "Today")
        page.find("h2", "Nobody came")
        page.choose("period", "All time")
        page.find("dd", "3")
        client.patch("/v1/people/1", json={"is_staff": True})
        page.choose("staff", "Left out")
        page.find("h2", "Nobody came")
        page.open(app, "reports?period=days&since=2026-03-02&until=2026-02-01")
        page.find(".failure", "“From” is later than “To”")


def test_the_page_says_what_the_command_says_and_keeps_up(device_app, page):
    def open_day(day):
        page.open(app, f"reports?period=days&since={day}&until={day}")
        page.find(".period", f"Mar {int(day[-2:])}, 2025")

    with device_app(timezone="Europe/Berlin") as (app, _):
        service = app.gallery.service
        service.note_cameras(["door"])
        service.note_shapes("door", [], ["gate", "hatch"], "1")
        late = at("2025-03-03T23:50+01:00")
        app.gallery.identify(PEOPLE[0], "door", start=late, end=late + 1200)
        open_day("2025-03-04")
        assert page.texts("dd")[:2] == ["1", "0"]
        database_of(app.gallery).run("UPDATE sightings SET stored_at = 1000")
        service.expire()
        open_day("2025-03-03")
        page.find(".warning", "hourly counts stand in for expired sightings")

        open_day("2025-03-05")
        page.find("h2", "Nobody came")
        service.store_passages(None, [Passage("in", "door", "gate", *[late + 1.5 * DAY_S] * 2)])
        crossings = ["gate door", "1", "0", "hatch door", "0", "0"]
        page.wait(lambda: page.texts("section td")[-6:] == crossings)
