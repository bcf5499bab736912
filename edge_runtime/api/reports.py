"""The route that gives reports."""

import threading
from typing import Literal

from fastapi import APIRouter, Response

from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.reports.building import build_report
from fedprompt.edge_runtime.reports.spreadsheet import report_as_csv
from fedprompt.edge_runtime.reports.types import Report

_DOWNLOAD = {"Content-Disposition": 'attachment; filename="report.csv"'}


def report_routes(gallery: Gallery) -> APIRouter:
    router = APIRouter()
    # Each holds its period's sightings in memory.
    one_at_a_time = threading.Lock()

    @router.get("/v1/report", response_model=Report, responses={200: {"content": {"text/csv": {}}}})
    def report(
        since: str | None = None,
        until: str | None = None,
        staff: bool = True,
        timezone: str | None = None,
        visit_gap: str | None = None,
        format: Literal["json", "csv"] = "json",
    ) -> Report | Response:
        """People, visits, dwell, occupancy and routes. Times are such as 2026-03-01 or today."""
        with one_at_a_time:
            built = build_report(
                gallery._database, since, until, staff=staff, timezone=timezone, visit_gap=visit_gap
            )
        if format == "csv":
            return Response(report_as_csv(built), headers=_DOWNLOAD, media_type="text/csv")
        return built

    return router
