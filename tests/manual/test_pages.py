"""Every block of the manual, page by page, and the systemd units."""

import re
import shutil
from pathlib import Path

import pytest

from fedprompt.broker.storage.store import Store
from fedprompt.core.bundle import Bundle
from fedprompt.core.prompts import Prompts
from tests.manual.pages import PAGES, blocks_of, files_of
from tests.manual.reader import unit_as_commands

pytestmark = pytest.mark.real

SECURE = """fedprompt provision --device door
mosquitto -c credentials/broker/mosquitto.conf"""


def with_recordings(config):
    """In place of its cameras, so that the run ends."""
    return re.sub(r'"rtsp://.*?"', '"door.mp4"', config).replace("api = 8000", "api = 0")


def twelve_rounds(command, programs, mosquitto):
    serve = programs.start("fedprompt", "serve", "--mqtt", mosquitto.url, "--rounds", 12)
    command(f"edge_runtime run --mqtt {mosquitto.url} --data crops --steps 1 --no-check")
    serve.finish()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks_of(p)], ids=lambda page: page.stem)
def test_a_page(page, reader, command, programs, mosquitto):
    if page.stem == "operations":
        twelve_rounds(command, programs, mosquitto)
    elif page.stem == "fedbprompt":
        command("fedprompt pretrain --data crops --steps 2 --out base.safetensors")
    for name, text in files_of(page):
        Path(name).write_text(with_recordings(text) if page.stem == "site" else text)
    for kind, text in blocks_of(page):
        if "explain" in text:
            Store(Path("state/aggregator"), Bundle.open("bundle"), {})
        if "--credentials device-door" in text:
            shutil.copytree("credentials/device-door", "device-door")
        reader.follow(kind, text)


def test_the_systemd_units(reader):
    reader.follow("sh", "\n".join([SECURE, *map(unit_as_commands, ("aggregator", "device"))]))
    assert Prompts.load(Path("fedprompt-device/serving.safetensors"), None).header.round == 1
