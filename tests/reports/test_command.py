"""Reports as users get them: from the command, and over HTTP."""

import csv
import io
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.reports.site import NINE, Site
from tests.support.scenes import Walk, film
from tests.support.waiting import wait_until


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_recordings_are_reported_at_their_own_times_while_the_device_runs(
    device_app, command, tmp_path
):
    film(tmp_path / "a.mkv", Walk(0, 1, frames=45), Walk(1, 11, lane=1, frames=35))
    camera = {
        "source": str(tmp_path / "a.mkv"),
        "detections": tmp_path / "a.txt",
        "start": "2021-07-01T23:30:00+00:00",
        "zones": {"mat": [[0, 0], [0.3, 0], [0.3, 1], [0, 1]]},
        "lines": {"gate": [[0.5, 1], [0.5, 0]]},
    }
    settings = {"timezone": "asia/tokyo", "events": tmp_path / "events.jsonl", "stay": True}
    with device_app(cameras={"door": camera}, **settings) as (app, client):
        wait_until(lambda: app.pipeline.has_ended)
        wait_until(lambda: not client.get("/v1/report").json()["unsettled"])
        day = {"since": "2021-07-02", "until": "2021-07-02"}
        report = client.get("/v1/report", params=day).json()
        line = "edge_runtime report --state device --since 2021-07-02 --until 2021-07-02"
        assert json.loads(command(line, "--json")) == report
        assert (report["people"], report["visits"], report["timezone"]) == (2, 2, "Asia/Tokyo")
        assert report["median_dwell_s"] == pytest.approx(3.9, abs=0.2)
        assert report["hours"][8]["peak_occupancy"] == 2
        assert (report["zones"][0]["stays"], report["lines"][0]["crossed_in"]) == (2, 2)
        command(line, "--csv", "day.csv")
        sheet = client.get("/v1/report", params=day | {"format": "csv"})
        assert sheet.content == Path("day.csv").read_bytes()
        assert "2021-07-02 08:00 +09:00" in command(line)

        app.gallery.mark_staff(app.gallery.people()[0].number)
        assert client.get("/v1/report?staff=false").json()["people"] == 1
        assert json.loads(command(line, "--json", "--no-staff"))["lines"][0]["crossed_in"] == 1
        refused = client.get("/v1/report?since=soon")
        assert refused.status_code == 400 and "'soon'" in refused.json()["detail"]


def test_names_stay_text_in_a_spreadsheet(command, tmp_path):
    site = Site(tmp_path / "device")
    changed = {
        name: f"'{name}" for name in ("=1+1", "@a", "-x", "+y", "007", "1-2", "3 May", "TRUE")
    }
    changed["a;=1+1"] = "a;'=1+1"
    names = changed | {name: name for name in ('Tür, "links"', "12", "Aisle 3", "May")}
    for turn, name in enumerate(names):
        site.see("ana", name, NINE + 20 * turn, 10, ("stay", name, 0, 5), ("in", name, 0, 0))
    command("edge_runtime report --state device --csv out/all.csv")
    rows = rows_of(Path("out/all.csv").read_bytes())
    for column in ("camera", "zone", "line"):
        assert {row[column] for row in rows} - {""} == set(names.values())
    assert {row[end] for row in rows for end in ("source", "target")} - {""} == set(names.values())
    assert (rows[0]["table"], rows[0]["people"]) == ("total", "1")
    assert [row["hour"] for row in rows if row["present"] == "1"] == ["9"]


def test_a_released_gallery_is_reported_without_any_extra(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/v1/fedbprompt/device", tmp_path / "old")
    with closing(sqlite3.connect(tmp_path / "old" / "gallery.sqlite")) as old:
        query = (
            "SELECT count(DISTINCT person) FROM sightings WHERE camera NOT NULL AND device IS NULL"
        )
        (people,) = old.execute(query).fetchone()
    script = """
import sys
sys.modules |= dict.fromkeys(["faiss", "av", "fastapi", "onnxruntime", "torch"])
from fedprompt.cli.edge import main
main()
"""
    line = [sys.executable, "-c", script, "report", "--state", tmp_path / "old", "--json"]
    report = json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True, timeout=60).stdout)
    assert report["people"] == people > 0
    assert report["median_dwell_s"] is None  # that release stored no lengths


def test_an_empty_period_is_a_report_too(command, tmp_path):
    Site(tmp_path / "device")
    assert "Nobody was seen" in command("edge_runtime report --state device --since today")
    assert json.loads(command("edge_runtime report --state device --json"))["people"] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--state nowhere", "There is no gallery at nowhere"),
        ("--state device --json --csv a.csv", "Give only one"),
        ("--state device --csv device/gallery.sqlite", "would be overwritten"),
        ("--state device --csv device", "Cannot write device"),
        ("--state device --timezone Mars", "Unknown time zone 'Mars'"),
    ],
)
def test_mistakes(command, tmp_path, flags, message):
    Site(tmp_path / "device")
    assert message in command(f"edge_runtime report {flags}", status=1)


def test_a_device_checks_its_time_zone_at_the_start(command):
    error = command("edge_runtime run --api 0 --timezone Europe/Berln --check", status=1)
    assert "Did you mean 'Europe/Berlin'" in error


def test_a_sheet_says_what_it_holds(device_app):
    with device_app() as (_, client):
        for query, name in {
            "since=2026-03-01&until=2026-03-01": "report_2026-03-01.csv",
            "since=2026-03-01&until=2026-03-07": "report_2026-03-01_to_2026-03-07.csv",
            "until=2026-03-07&staff=false": "report_all_to_2026-03-07_without-staff.csv",
        }.items():
            sheet = client.get(f"/v1/report?format=csv&{query}")
            assert f'"{name}"' in sheet.headers["content-disposition"]
    rows = rows_of(sheet.content)
    assert {row["staff"] for row in rows} == {"left out"} and "Nobody was" in rows[0]["notes"]


@pytest.fixture
def chain(command, tmp_path):
    """Two shops, each with visitors at nine by its own clocks. One's report is in a file."""
    berlin, london = Site(tmp_path / "berlin"), Site(tmp_path / "london", "Europe/London")
    berlin.see("ana", "door", NINE, 10, ("in", "gate", 1, 0))
    berlin.service.change(berlin.number("ana"), {"name": "Anastasia"})
    for who in ("ben", "cem"):
        london.see(who, "door", NINE + 3600, 40, ("in", "gate", 1, 0), ("out", "gate", 9, 0))
    day = "--since 2025-03-03 --until 2025-03-03"
    saved = command(f"edge_runtime report --state london --json {day}")
    Path("london.json").write_text(saved, "utf-16")  # as PowerShell's > does
    return f"edge_runtime report --chain Berlin=berlin --chain London=london.json {day}"


def test_a_chain_adds_up_its_sites(command, chain):
    report = json.loads(command(chain, "--json"))
    totals = {"people": 3, "visits": 3, "mean_dwell_s": 30, "crossed_in": 3, "crossed_out": 2}
    assert totals.items() <= report.items()
    assert [(own["site"], own["people"]) for own in report["sites"]] == [
        *(("Berlin", 1), ("London", 2))
    ]
    assert report["hours"] == [{"date": "2025-03-03", "hour": 9, "visits": 3, "present": 3}]
    command(chain, "--csv", "chain.csv")
    sheet = Path("chain.csv").read_bytes()
    assert [row["people"] for row in rows_of(sheet)[:4]] == ["3", "1", "2", "3"]
    text = command(chain)
    assert re.search(r"all +3 +3 +0 +30\.0 s +3 +2", text)
    assert "Anastasia" not in f"{report}{sheet}{text}"


def test_a_chain_refuses_what_does_not_add_up(command, chain):
    Path("other.json").write_text('{"people": 3}')
    undated = json.loads(Path("london.json").read_text("utf-16"))
    undated["days"][0]["date"] = "3 March"
    Path("undated.json").write_text(json.dumps(undated))
    for flags, message in {
        "--no-staff": "Staff are left out at only one",
        "--since 2025-03-01": "the same --since and --until",
        "--since 2025-03-03T00:30": "the same --since and --until",
        "--chain York=undated.json": "undated.json is no site's report",
        "--chain Again=./berlin": "repeats a name or a path",
        "--chain york": "Give NAME=PATH",
        "--chain York=other.json": "other.json is no site's report",
        "--chain York=missing.json": "missing.json",
    }.items():
        assert message in command(f"{chain} {flags}", status=1)
    only_files = "edge_runtime report --chain London=london.json --since today"
    assert "already counted" in command(only_files, status=1)
