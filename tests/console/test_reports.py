"""The report's charts, and the map of cameras."""

import time

from fedprompt.protocol.tracks import Passage
from tests.console.page import MARKUP, PHONE
from tests.support.scenes import PEOPLE

DAY_S = 86_400


def add_visits(gallery):
    """At noon, two, three and five days ago, one person walks from one camera to the next."""
    noon = time.time() // DAY_S * DAY_S + DAY_S / 2
    for start in (noon - days * DAY_S for days in (5, 3, 2)):
        first = gallery.identify(PEOPLE[0], "door", start=start, end=start + 20)
        gallery.identify(PEOPLE[0], MARKUP, start=start + 30, end=start + 90)
        kinds = {"stay": "mat", "in": "gate"}
        passages = [Passage(kind, "door", name, start, start + 5) for kind, name in kinds.items()]
        gallery.service.store_passages(first.key, passages)
    gallery.settle()


def test_a_report_is_charted_filtered_and_downloaded(device_app, page, browser_folder):
    def cells(title):
        script = "return [...arguments[0].querySelectorAll('td')].map(e => e.textContent)"
        return page.run(script, page.find("section", title))

    with device_app(timezone="Etc/GMT-2") as (app, client):
        add_visits(app.gallery)
        page.open(app, "reports")
        assert page.texts("dd") == ["1", "3", "1", "1 min 30 s"]
        assert page.find(".column[title*='Peak 1']").get_attribute("title").startswith("14:00")
        assert cells("Visits by day")[1::3] == ["1", "0", "1", "1"]
        assert {MARKUP, "1 min", "door", "20 s"} <= set(cells("Dwell by camera"))
        assert cells("Dwell by zone") == ["mat door", "3", "5 s"]
        assert cells("Line crossings") == ["gate door", "3", "0"]
        assert cells("Busiest routes") == [f"door → {MARKUP}", "10 s", "3"]
        assert page.texts(".map :is(.time, .node)") == ["10 s", MARKUP, "door"]
        page.resize(PHONE)
        assert page.fits

        page.click("Download CSV")
        page.wait((browser_folder / "report.csv").exists)
        assert "mat" in (browser_folder / "report.csv").read_text()

        page.choose("period", "Today")
        page.find("h2", "Nobody came")
        page.choose("period", "All time")
        page.find("dd", "3")
        client.patch("/v1/people/1", json={"is_staff": True})
        page.choose("staff", "Left out")
        page.find("h2", "Nobody came")
        page.open(app, "reports?period=days&since=2026-03-02&until=2026-02-01")
        page.find(".failure", "The period is empty")
