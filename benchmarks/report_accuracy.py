"""Compare a device's report with the truth of the scene that it ran on."""

import argparse
import csv
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

from fedprompt.analytics.types import Report
from fedprompt.core.tables import aligned
from fedprompt.identity.access import Access
from fedprompt.identity.limits import GALLERY


def true_figures(passes_file: Path, gap_s: float) -> dict[str, float]:
    """Counted with none of the report's code. One person's passes never overlap if `--easy`."""
    by_person = defaultdict(list)
    with passes_file.open(encoding="utf-8-sig", newline="") as stream:
        for row in csv.DictReader(stream):
            by_person[row["id"]].append((float(row["start_s"]), float(row["end_s"]), row["camera"]))
    visits: list[list[tuple[float, float, str]]] = []
    stays = defaultdict(list)
    walks = Counter[str]()
    for passes in by_person.values():
        last_end, last_camera = float("-inf"), ""
        for start, end, camera in sorted(passes):
            if start - last_end > gap_s:
                visits.append([])
            elif camera != last_camera:
                walks[f"walks from {last_camera} to {camera}"] += 1
            visits[-1].append((start, end, camera))
            stays[camera].append(end - start)
            last_end, last_camera = end, camera
    return {
        "people": len(by_person),
        "visits": len(visits),
        "median visit, s": median(own[-1][1] - own[0][0] for own in visits),
        **{f"median stay at {camera}, s": median(own) for camera, own in sorted(stays.items())},
        **dict(sorted(walks.items())),
    }


def reported_figures(report: Report) -> dict[str, float | None]:
    return {
        "people": report.people,
        "visits": report.visits,
        "median visit, s": report.median_dwell_s,
        **{f"median stay at {own.camera}, s": own.median_dwell_s for own in report.cameras},
        **{f"walks from {own.source} to {own.target}": own.walks for own in report.routes},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="a folder with passes.csv")
    parser.add_argument("--state", type=Path, help="the device's. Default: SCENE/state")
    args = parser.parse_args()
    gallery = (args.state or args.scene / "state") / GALLERY
    if not gallery.is_file():
        parser.error(f"There is no {gallery}. Run the device on the scene first.")
    report = Access(gallery).service.report()
    reported = reported_figures(report)
    rows = [["", "truth", "report", "error"]]
    for name, truth in true_figures(args.scene / "passes.csv", report.visit_gap_s).items():
        found = reported.get(name) or 0
        rows.append([name, f"{truth:.4g}", f"{found:.4g}", f"{found / truth - 1:+.1%}"])
    print(aligned(rows))


if __name__ == "__main__":
    main()
