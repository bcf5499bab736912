"""Every block of the manual, page by page, and the systemd units."""

import re
import shutil
from pathlib import Path

import pytest

from fedprompt.broker.storage.store import Store
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from tests.manual.pages import PAGES, ROOT, blocks_of, files_of
from tests.reference.pages import FOLDER, WRITERS
from tests.support.reid_graphs import cache_a_tiny_intel_model

pytestmark = pytest.mark.real

JETSONS = ROOT / "docs" / "guides" / "jetsons.md"
GENERATED = [FOLDER / name for name in WRITERS]
BLOCK_BY_BLOCK = [page for page in PAGES if blocks_of(page) and page not in [JETSONS, *GENERATED]]


def with_recordings(config):
    """In place of its cameras, so that the run ends."""
    return re.sub(r'"rtsp://.*?"', '"door.mp4"', config).replace("api = 8000", "api = 0")


def twelve_rounds(command, programs, mosquitto):
    serve = programs.start("fedprompt", "serve", "--mqtt", mosquitto.url, "--rounds", 12)
    command(f"edge_runtime run --mqtt {mosquitto.url} --data crops --steps 1 --no-check")
    serve.finish()


@pytest.mark.parametrize("page", BLOCK_BY_BLOCK, ids=lambda page: page.stem)
def test_a_page(page, reader, command, programs, mosquitto, monkeypatch):
    if page.stem == "operations":
        twelve_rounds(command, programs, mosquitto)
    elif page.stem == "methods":
        command("fedprompt pretrain --data crops --steps 2 --out base.safetensors")
    elif page.stem == "gains":
        cache_a_tiny_intel_model(monkeypatch)
    for name, text in files_of(page):
        Path(name).write_text(with_recordings(text) if page.stem == "one-box" else text)
    for kind, text in blocks_of(page):
        if "explain" in text:
            Store(Path("state/aggregator"), Bundle.open("bundle"), {})
        if "--credentials device-door" in text:
            shutil.copytree("credentials/device-door", "device-door")
        reader.follow(kind, text)


def test_the_guide_to_jetsons_with_its_systemd_units(reader):
    """As one block, since its aggregator runs on while its device starts."""
    reader.follow("sh", "\n".join(text for _, text in blocks_of(JETSONS)))
    assert Prompts.load(Path("fedprompt-device/serving.safetensors"), None).header.round == 1
