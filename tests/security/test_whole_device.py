"""A whole device keeps its files private, refuses plain links, and knows its operators."""

import json
import stat
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from PIL import Image

from fedprompt import FedPromptError
from fedprompt.core.rotation import Rotation
from fedprompt.edge_runtime import Device, Embedder, Gallery
from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.edge_runtime.config import DeviceConfig
from tests.support.scenes import PEOPLE, Walk, film

VIDEO = "--source door=door.mkv --detections door.txt --engine cpu --threads 1"
PASSWORD = "four quite random words"


def open_to_others(folder):
    return [path for path in folder.rglob("*") if path.stat().st_mode & 0o077]


def test_all_that_holds_people_is_private_and_a_bundle_or_report_is_not(command):
    film(Path("door.mkv"), Walk(0, 1))
    Image.fromarray(PEOPLE[0]).save("a.png")
    for folder in ("state", "out"):  # as an earlier release left them
        Path(folder).mkdir()
    for name in ("events.jsonl", "ids.mp4"):
        Path("out", name).write_text("{}\n")
    outputs = "--events out/events.jsonl --video-out out/ids.mp4 --mot-out out/ids.txt"
    command(f"edge_runtime run {VIDEO} --state state {outputs}")
    command("edge_runtime gallery show --state state 1 --crops out")
    command("edge_runtime gallery backup --state state out/backup.sqlite")
    command("edge_runtime embed a.png --out out/vectors.npy")
    assert {path.suffix for path in Path("out").iterdir()} >= {".jpg", ".txt", ".sqlite", ".npy"}
    assert open_to_others(Path("out")) == []
    assert stat.S_IMODE(Path("state").stat().st_mode) == 0o700

    command("edge_runtime report --state state --csv report.csv")
    assert all(
        path.stat().st_mode & 0o004 for path in (Path("report.csv"), *Path("bundle").glob("*"))
    )


def test_the_rotated_parts_of_an_earlier_release_are_closed(tmp_path):
    (tmp_path / "events.20260101T000000Z.jsonl").write_text("{}\n")
    retention = SimpleNamespace(now=time.time, retention_s=lambda: 3600)
    Rotation(tmp_path / "events.jsonl", retention).tidy()
    assert list(tmp_path.iterdir()) and open_to_others(tmp_path) == []


def test_a_gallery_made_from_python_is_private(bundle, tmp_path):
    Gallery(Embedder(bundle), tmp_path / "new" / "gallery.sqlite").enrol("Ana", PEOPLE[0])
    assert not {tmp_path / "new", tmp_path / "new/gallery.sqlite"} & {*open_to_others(tmp_path)}


@pytest.mark.parametrize(
    "link",
    [
        "--mqtt mqtt://hub.invalid --no-tune",
        "--events mqtt://hub.invalid/events",
        "--events http://hub.invalid/hook",
        "--api 0.0.0.0:8000",
    ],
)
def test_a_plain_link_is_refused_by_the_check_which_connects_to_nothing(command, monkeypatch, link):
    monkeypatch.setenv("FEDPROMPT_API_TOKEN", "0123456789abcdef")
    film(Path("door.mkv"), Walk(0, 1))
    assert "--trusted-network" in command(f"edge_runtime run {VIDEO} {link} --check", status=1)
    assert "valid" in command(f"edge_runtime run {VIDEO} {link} --check --trusted-network")


def test_a_device_in_python_refuses_a_plain_link_when_it_is_built(bundle, tmp_path):
    settings = {"mqtt": "mqtt://hub.invalid", "id": "door", "state": tmp_path}
    with pytest.raises(FedPromptError, match="trusted_network=True"):
        Device(Embedder(bundle), **settings)
    Device(Embedder(bundle), **settings, trusted_network=True)


def test_the_audit_log_names_an_admin_and_a_viewer_may_use_no_route_that_writes(command):
    Path("password").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    for name in ("ana --role admin", "vic", "gone"):
        added = command(f"fedprompt operators add {name} --state state --password-file password")
        assert "No device or site has run in state yet" in added
    command("fedprompt operators remove gone --state state")
    assert "Did you mean 'ana'" in command(
        "fedprompt operators remove anna --state state", status=1
    )
    assert json.loads(command("fedprompt operators list --state state --json"))["operators"] == [
        {"name": "ana", "role": "admin"},
        {"name": "vic", "role": "viewer"},
    ]
    with (
        DeviceApp(DeviceConfig(api="0", state="state", engine="cpu", threads=1)) as app,
        httpx.Client(base_url=app.api_url, trust_env=False) as client,
    ):
        number = app.gallery.enrol("Ben", PEOPLE[0]).number
        assert client.get("/v1/people").status_code == 401
        sign_in(client, "vic")
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            for method in methods.keys() - {"get"}:
                is_refused = client.request(method, path).status_code == 403
                assert is_refused != path.startswith(("/v1/search", "/v1/embed")), path
        sign_in(client, "ana")
        assert client.delete(f"/v1/people/{number}").is_success
        assert client.get("/v1/audit").json()[0]["by"] == "ana at 127.0.0.1"


def sign_in(client, name):
    token = client.post("/v1/session", json={"name": name, "password": PASSWORD}).json()["token"]
    client.headers["Authorization"] = f"Bearer {token}"
