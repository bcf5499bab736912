"""Takes the manual's pictures of the console, from a `fedprompt demo` that is playing its shop.

python -m tests.console.showcase http://127.0.0.1:8000 docs
"""

import io
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

from PIL import Image

from tests.console.page import Page
from tests.support.browser import open_browser

WATCHED_S = 90
IN_STEP_S = 2


def get(url, route):
    with build_opener(ProxyHandler({})).open(f"{url}/v1/{route}") as answer:
        return json.load(answer)


def screenshot(page):
    return Image.open(io.BytesIO(page.browser.get_screenshot_as_png())).convert("RGB")


def busiest_wall(page, url):
    """Prefer a moment with someone on every camera, and with one id on several."""
    best, until = (-1, None, None), time.monotonic() + WATCHED_S
    while time.monotonic() < until:
        views = get(url, "cameras")
        shown = [[own["person"] for own in view["tracks"]] for view in views]
        ids = Counter(person["number"] for own in shown for person in own if person)
        merit = 3 * sum(map(bool, shown)) + sum(count**2 for count in ids.values())
        is_live = page.texts("main")[0].count("Live") == len(shown)
        times = [view["time"] or 0 for view in views]  # a busy machine's devices drift apart
        if ids and is_live and max(times) - min(times) < IN_STEP_S and merit > best[0]:
            best = merit, screenshot(page), max(ids, key=ids.get)
        time.sleep(1)
    return best[1:]


def main(url, folder):
    with tempfile.TemporaryDirectory() as scratch, open_browser(Path(scratch)) as browser:
        page, site = Page(browser), SimpleNamespace(api_url=f"{url}/")
        page.resize((1100, 736))
        page.open(site, "cameras")
        time.sleep(3)
        wall, person = busiest_wall(page, url)
        wall.save(Path(folder, "console.jpg"), quality=85, optimize=True)
        page.open(site, "people")
        time.sleep(WATCHED_S / 2)  # until they have walked on
        page.open(site, f"people/{person}")
        time.sleep(3)
        screenshot(page).save(Path(folder, "person.jpg"), quality=85, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
