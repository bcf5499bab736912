"""Every block of the manual, page by page, and the systemd units.

A page's blocks run in order, in one folder. What a block takes for granted is made from the
block's own text, so blocks can move between pages.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from fedprompt.broker.storage.store import Store
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from tests.manual.pages import PAGES, ROOT, blocks_of, commands_of, files_of, with_recordings
from tests.reference.pages import FOLDER, WRITERS
from tests.support.reid_graphs import cache_a_tiny_intel_model

pytestmark = pytest.mark.real

JETSONS = ROOT / "docs" / "guides" / "jetsons.md"
SITE = ROOT / "docs" / "guides" / "site.md"
GENERATED = [FOLDER / name for name in WRITERS]
OTHERS = [page for page in PAGES if blocks_of(page) and page not in [JETSONS, SITE, *GENERATED]]


def is_run(config, page):
    """Whether the page starts a program on this file, rather than only checking it."""
    lines = (w for kind, text in blocks_of(page) if kind == "sh" for w in commands_of(text))
    return any(config in words and "--check" not in words for words in lines)


@pytest.fixture
def prepare(command, programs, mosquitto, real_data):
    """Makes what a block takes for granted, unless the page has made it."""

    def prepare(block):
        state = Path("state/aggregator")
        if "--backbone base.safetensors" in block and "pretrain" not in block:
            command("fedprompt pretrain --data crops --steps 2 --out base.safetensors")
        if re.search(r"fedprompt (status|rollback)", block) and not state.exists():
            serve = programs.start("fedprompt", "serve", "--mqtt", mosquitto.url, "--rounds", 12)
            command(f"edge_runtime run --mqtt {mosquitto.url} --data crops --steps 1 --no-check")
            serve.finish()
        if f"{state}/latest.safetensors" in block and not state.exists():
            Store(state, Bundle.open("bundle"), {})
        if "gallery show --state shop" in block:  # the random detector may find nobody to show
            command("edge_runtime run --source door.mp4 --detections door.txt --state shop")
        if "demo --source" in block:  # it takes the default detector, which is not to be fetched
            shutil.copytree(real_data("peers"), "cache", dirs_exist_ok=True)
        if "--credentials device-door" in block:
            shutil.copytree("credentials/device-door", "device-door", dirs_exist_ok=True)

    return prepare


@pytest.fixture
def follow(reader, prepare, monkeypatch):
    def follow(page):
        if "intel-0277" in page.read_text():
            cache_a_tiny_intel_model(monkeypatch)
        for name, text in files_of(page):
            Path(name).write_text(with_recordings(text) if is_run(name, page) else text)
        for kind, text in blocks_of(page):
            prepare(text)
            reader.follow(kind, text)

    return follow


@pytest.mark.parametrize("page", OTHERS, ids=lambda page: page.stem)
def test_a_page(page, follow):
    follow(page)


def test_the_guide_to_a_site_ends_in_one_report_of_both_devices(follow, command):
    follow(SITE)
    report = json.loads(command("edge_runtime report --state state/site-shop --json"))
    visited = {own["camera"] for own in report["cameras"] if own["visits"]}
    assert visited == {"door/entrance", "till/counter"}


def test_the_guide_to_jetsons_with_its_systemd_units(reader):
    """As one block, since its aggregator runs on while its device starts."""
    reader.follow("sh", "\n".join(text for _, text in blocks_of(JETSONS)))
    assert Prompts.load(Path("fedprompt-device/serving.safetensors"), None).header.round == 1
