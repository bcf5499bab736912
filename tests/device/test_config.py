"""`edge_runtime run --config`, and the settings behind it."""

import json
from datetime import datetime, timezone
from pathlib import Path

import pytest

from fedprompt import FedPromptError
from fedprompt.core.files import exclusive_folder
from fedprompt.edge_runtime import Device, Embedder
from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.identity.access import Access
from tests.manual.pages import ROOT
from tests.support.scenes import Walk, film

SITE = """# Le café
bundle = "../bundle"
state = "state"
events = "events.jsonl"

[cameras."Entrée principale"]
source = "door.mkv"
detections = "door.txt"
"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    film(tmp_path / "site" / "door.mkv", Walk(0, 1))
    (path := tmp_path / "site" / "device.toml").write_text(SITE, "utf-8")
    return path


def load(path, text, **flags):
    path.write_text(text, "utf-8")
    return DeviceConfig.load(path, flags)


def test_a_file_runs_a_device_with_paths_from_its_own_folder(command, site):
    assert command("edge_runtime run --config site/device.toml") == ""
    lines = (site.parent / "events.jsonl").read_text().splitlines()
    told = [(event["event"], event["camera"]) for event in map(json.loads, lines)]
    assert told == [("identified", "Entrée principale"), ("left", "Entrée principale")]
    assert (site.parent / "state" / "gallery.sqlite").exists()


def test_flags_override_the_file_and_their_paths_start_from_here(command, site):
    command("edge_runtime run --config site/device.toml --events here.jsonl --mot-out here.txt")
    assert "identified" in Path("here.jsonl").read_text() and Path("here.txt").read_text()
    assert not (site.parent / "events.jsonl").exists()


def test_check_writes_nothing_and_works_beside_a_running_device(command, site):
    before = sorted(site.parent.iterdir())
    assert "valid" in command("edge_runtime run --config site/device.toml --check")
    assert sorted(site.parent.iterdir()) == before
    with exclusive_folder(site.parent / "state"):
        command("edge_runtime run --config site/device.toml --check")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("door.mkv", "none.mkv", "none.mkv"),
        ("door.txt", "none.txt", "none.txt"),
        ("../bundle", "none", "none"),
        ("# Le café", 'mqtt = "http://hub"', "scheme"),
        ("# Le café", 'mqtt = "mqtts://hub"\nset.stepz = 3', "'steps'"),
        ("# Le café", 'mqtt = "mqtts://hub"\nset.steps = true', "be a valid integer"),
        ("# Le café", 'engine = "tpu"', "tpu"),
        ("# Le café", 'api = "0.0.0.0:8000"', "token"),
        ('"events.jsonl"', '"door.txt/events.jsonl"', "Cannot write"),
    ],
)
def test_check_finds_what_would_stop_a_run(command, site, old, new, words):
    site.write_text(SITE.replace(old, new), "utf-8")
    assert words in command("edge_runtime run --config site/device.toml --check", status=1)


def test_tuning_settings_are_reported_once_on_a_device_that_does_not_tune(bundle, sites, caplog):
    place = {"mqtt": "mqtt://127.0.0.1:1", "id": "door", "state": "unused", "data": sites["a"]}
    model = Embedder(bundle, engine="cpu")
    Device(model, **place, tuning={"steps": 3})
    assert "no effect" not in caplog.text
    Device(model, **place, tuning={"steps": 3}, tune=False)
    assert caplog.text.count("'steps' has no effect, as this device does not tune") == 1
    DeviceApp(DeviceConfig(**place, bundle=bundle.folder, steps=3, no_tune=True)).warn_of_unused()
    assert caplog.text.count("'steps' has no effect") == 2


def test_the_systemd_example():
    config = DeviceConfig.load(ROOT / "examples" / "systemd" / "device.toml")
    assert (config.id, list(config.cameras)) == ("door", ["Front door"])
    assert config.state_folder == Path("/var/lib/fedprompt-device")


def test_a_threshold_is_refused_with_the_remedy(command, site):
    for words in ("--threshold 0.6", "--threshold=auto"):
        assert "Remove it" in command(f"edge_runtime run {words}", status=1)
    with pytest.raises(FedPromptError, match=r"'threshold' is gone.* Remove it"):
        load(site, "threshold = 0.6")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_by_notepad_reads_the_same(site, encoding):
    clean = DeviceConfig.load(site)
    site.write_bytes(SITE.replace("\n", "\r\n").encode(encoding))
    assert DeviceConfig.load(site) == clean


def test_keys_are_spelt_as_flags_or_with_underscores(site):
    dashed = load(site, 'No-Check = true\napi = 8000\nid = 7\ndata = "d"\nset = ["Low-Memory=1"]')
    plain = 'no_check = true\napi = "8000"\nid = "7"\ndata = "d"\n[set]\nlow_memory = "1"'
    assert dashed == load(site, plain)
    assert (dashed.no_check, dashed.api, dashed.tuning) == (True, "8000", {"low_memory": "1"})


def test_defaults_start_from_the_files_folder_too(site):
    config = load(site, 'id = "door"')
    assert config.bundle == site.parent / "bundle"
    assert config.state_folder == site.parent / "state" / "device-door"


def test_what_each_kind_of_flag_overrides(site):
    text = f'data = "crops"\nsteps = 5\nset = {{ loss = "a", encoding = "int8" }}\n{SITE}'
    tuning = load(site, text, set=["loss=b", "steps=7"]).tuning
    assert tuning == {"loss": "b", "encoding": "int8", "steps": "7"}
    (camera,) = load(site, text, source=["other.mp4"]).cameras.values()
    assert (camera.source, camera.detections) == ("other.mp4", None)
    assert load(site, text, detector="own.onnx").needs_detector


def test_cameras_of_every_kind(site):
    config = load(
        site,
        """camera-certificate = "ca.pem"
[cameras]
usb.source = 0
plain.source = "rtsp://127.0.0.1/a"
secure.source = "rtsps://127.0.0.1/a"
open = { source = "rtsps://127.0.0.1/b", verify = false }
old = { source = "old.mp4", start = 2025-03-01T09:30:00+01:00 }
""",
    )
    cameras = config.cameras
    assert [camera.source for camera in cameras.values()][:2] == ["0", "rtsp://127.0.0.1/a"]
    assert [name for name, camera in cameras.items() if camera.certificate] == ["secure"]
    assert cameras["secure"].certificate == site.parent / "ca.pem"
    assert cameras["old"].start == datetime(2025, 3, 1, 8, 30, tzinfo=timezone.utc)


def test_secrets_come_from_the_environment_or_a_file_and_are_never_shown(site, monkeypatch):
    monkeypatch.setenv("DOOR", "rtsp://me:hunter2@127.0.0.1/live")
    (site.parent / "yard.secret").write_bytes(b"\xef\xbb\xbfp#ss/${word}\r\n")
    text = """[cameras]
door.source = "${DOOR}"
yard = { source = "rtsp://127.0.0.1/$${x}", user = "me", password = "${file:yard.secret}" }
"""
    door, yard = (config := load(site, text)).cameras.values()
    assert (door.source, yard.source) == (
        "rtsp://me:hunter2@127.0.0.1/live",
        "rtsp://127.0.0.1/${x}",
    )
    assert yard.password == "p#ss/${word}"
    assert "hunter2" not in repr(config) and "p#ss" not in repr(config)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('retension = "1d"', "'retension'. Did you mean 'retention'"),
        ('[cameras.a]\nsorce = "a.mp4"', "Camera 'a'.*'sorce'. Did you mean 'source'"),
        ("Detector-Scor = 0.5", "'Detector-Scor'. Did you mean 'detector_score'"),
        ('[cameras.a]\nsource = "a.mp4"\nMot-Ot = "a"', "'Mot-Ot'. Did you mean 'mot_out'"),
        ("threads = true", "'threads'.*a number, not true"),
        ("holdout = false", "'holdout'.*a number, not false"),
        ('[camera.a]\nsource = "a.mp4"', "Did you mean 'cameras'"),
        ('[cameras.a]\nsource = "a.mp4"\nevents = "e"', "'events'.*Move it up"),
        ('password = "x"', "that camera's table"),
        ('[[cameras]]\nsource = "a.mp4"', "Give each camera a table"),
        ('cameras.a = "a.mp4"', "Give each camera a table"),
        ('[cameras.a]\nmot_out = "a.txt"', "Camera 'a'.*'source'.*required"),
        ('source = "a.mp4"\n[cameras.a]\nsource = "a.mp4"', "both"),
        ('[cameras]\n"a".source = "a"\n"a ".source = "b"', "one name"),
        ("no-tune = true\nno_tune = true", "twice"),
        ("threads = 0", "'threads'"),
        ("bundle = 3", "'bundle'.*path"),
        ('bundle = ""', "'bundle'.*path"),
        ('bundle = "site\\new"', "Use / instead"),
        ('bundle = "C:\\Users"', "use / in paths"),
        ("bundle = \u201cbundle\u201d", "straight quotes"),
        ("api = 0\nretention = 7", "not a length of time"),
        ('source = "${FEDPROMPT_UNSET}"', "'FEDPROMPT_UNSET' is not set"),
        ('source = "${file:none}"', "Cannot read .*none"),
        ('source = "a.mp4"\nstart = "yesterday"', "'start"),
        ('source = "a.mp4"\nno-verify = true', "rtsps://"),
        ('source = "a.mp4"\nevents = "a.mp4"', "would be overwritten"),
    ],
)
def test_a_mistake_is_named_with_its_file(site, text, words):
    with pytest.raises(FedPromptError, match=rf"device\.toml.*{words}"):
        load(site, text)


@pytest.mark.parametrize("flag", ["--events", "--mot-out"])
@pytest.mark.parametrize(
    "name", ["state/gallery.sqlite", "backup", "link", "site.toml", "bundle/model.onnx"]
)
def test_an_output_cannot_overwrite_a_gallery_a_config_or_a_model(command, flag, name):
    film(Path("a.mkv"), Walk(0, 1))
    Path("site.toml").write_text('id = "door"')
    Access(Path("state/gallery.sqlite")).service.people()
    command("edge_runtime gallery backup --state state backup")
    Path("link").symlink_to("site.toml")
    before = Path(name).read_bytes()
    run = "edge_runtime run --source a.mkv --detections a.txt --state state"
    assert "would be overwritten" in command(run, flag, name, status=1)
    assert "would be overwritten" in command(
        "edge_runtime report --state state --csv", name, status=1
    )
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("flags", ["--config", "--api 0 --prompts"])
def test_a_huge_file_is_refused_unread(command, flags):
    with Path("huge").open("wb") as sparse:
        sparse.truncate(5 * 10**9)
    assert "huge has 5,000 MB" in command(f"edge_runtime run {flags} huge", status=1)
