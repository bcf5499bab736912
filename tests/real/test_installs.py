"""Outside the checkout, the install of each role in docs/reference/deploying.md does its job."""

import json
import shutil
import subprocess
from functools import cache

import pytest
from PIL import Image

from fedprompt.broker.transport.embedded import free_port
from fedprompt.formats.prompts import Prompts
from tests.manual.pages import ROOT
from tests.support.fleet import get
from tests.support.installs import UV, Install, run
from tests.support.reid_graphs import fixed_bundle, ir_model
from tests.support.scenes import PEOPLE, Walk, film
from tests.support.ssd import ssd_detector

pytestmark = pytest.mark.real

MOVED = ("broker", "edge_runtime", "export", "trainer")  # into the package
EXTRAS = "cpu,serve,video,api,provision,clip,score"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, cwd=ROOT)  # from the sdist, so that is checked too
    return next(folder.glob("*.whl"))


@pytest.fixture(params=["wheel", "git"])
def place(request, wheel):
    return wheel if request.param == "wheel" else git_url()


@pytest.fixture
def role(place, tmp_path, monkeypatch):
    """Gives the commands' folder of an install with only these extras."""
    monkeypatch.delenv("PYTHONPATH", raising=False)

    @cache
    def installed(*extras):
        own = Install(place, tmp_path / "-".join(["venv", *extras])).borrow(extras)
        assert (own.packages / "torch").exists() == bool({"tune", "all"} & set(extras))
        return own.bin

    return installed


def git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


def contents_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_an_install_has_every_file_of_the_source_and_the_same_needs(place, wheel, tmp_path):
    changes = ["git", "status", "--porcelain", "fedprompt", *MOVED, "pyproject.toml"]
    if place != wheel and run(*changes, cwd=ROOT):
        pytest.skip("needs the changes to be committed")
    installed = Install(place, tmp_path / "venv")
    expected = contents_of(ROOT / "fedprompt")
    for name in MOVED:
        expected |= {name / path: own for path, own in contents_of(ROOT / name).items()}
    found = contents_of(installed.packages / "fedprompt")
    assert found.keys() == expected.keys()
    assert not [path for path in found if found[path] != expected[path]]
    built = Install(wheel, tmp_path / "built").project
    assert installed.project.requires == built.requires
    assert installed.project.read_text("entry_points.txt") == built.read_text("entry_points.txt")


def test_the_roles_without_torch(role, bundle_copy, sites, mosquitto, programs, tmp_path):
    hub, serving = role(), role("cpu")
    serve = programs.start(hub / "fedprompt", "serve", "--mqtt", mosquitto.url, "--rounds", 1)
    serve.wait_for("status page")
    follower = programs.start(serving / "edge_runtime", "run", "--mqtt", mosquitto.url, "--id", "a")
    follower.wait_for("prompts of round 0")
    assert "mAP" in programs.run(serving / "fedprompt", "eval", "--data", sites["c"])
    assert "'train' extra" in programs.error(serving / "fedprompt", "export", "--out", "other")

    programs.run(
        role("provision") / "fedprompt", "provision", "--host", "127.0.0.1", "--device", "door"
    )
    assert (tmp_path / "credentials/device-door/client.crt").exists()

    film(tmp_path / "a.mkv", Walk(0, 1))
    video = ["run", "--source", "a.mkv", "--detections", "a.txt", "--video-out", "b.mp4"]
    assert '"identified"' in programs.run(role("cpu", "video") / "edge_runtime", *video)
    url = f"http://127.0.0.1:{(port := free_port())}"
    device = programs.start(
        role("cpu", "video", "api") / "edge_runtime", *video, "--api", port, "--stay"
    )
    device.wait_for('"identified"')
    assert get(url, "/console/main.js") == (
        200,
        (ROOT / "fedprompt/site/console/main.js").read_text(),
    )
    assert len(json.loads(get(url, "/v1/people")[1])) == 1


def test_a_camera_device_exports_and_detects_from_openvinos_files(role, programs, tmp_path):
    """As with Intel's ReID model and the default detector. It has neither OpenVINO nor torch."""
    device = role("cpu", "video", "api")
    assert not list(device.parent.glob("lib/*/site-packages/openvino"))
    model = ["--backbone", ir_model(tmp_path / "reid.xml"), "--preprocessing", "intel"]
    programs.run(device / "fedprompt", "export", *model)
    ssd_detector(tmp_path / "ssd.xml")
    film(tmp_path / "a.mkv", Walk(0, 1))
    video = ["--source", "a.mkv", "--detector", "ssd.xml", "--detector-score", 0.01]
    assert '"identified"' in programs.run(device / "edge_runtime", "run", *video)


def test_a_site_needs_no_engine_and_no_video(role, bundle_copy, mosquitto, programs, tmp_path):
    hub, url = role("api") / "fedprompt", f"http://127.0.0.1:{(port := free_port())}"
    site = programs.start(hub, "site", "--name", "shop", "--mqtt", mosquitto.url, "--api", port)
    site.wait_for(url)
    film(tmp_path / "a.mkv", Walk(0, 1))
    video = ["--source", "a.mkv", "--detections", "a.txt", "--site-mqtt", mosquitto.url]
    programs.run(role("cpu", "video", "api") / "edge_runtime", "run", *video, "--site", "shop")
    assert len(json.loads(get(url, "/v1/people")[1])) == 1
    assert get(url, "/console/main.js")[0] == 200
    state = ["--state", "state/site-shop"]
    assert programs.json(role("api") / "edge_runtime", "report", *state)["people"] == 1

    (tmp_path / "password").write_text("four random words here\n")
    add = ["operators", "add", "ana", *state, "--password-file", "password"]
    assert "'api' extra" in programs.error(role() / "fedprompt", *add)
    programs.run(hub, *add)
    assert get(url, "/v1/people")[0] == 401


def test_only_those_who_mask_or_unmask_need_cryptography(
    role, sites, mosquitto, programs, tmp_path
):
    """A finished model learns without torch."""
    assert not list(role("cpu").parent.glob("lib/*/site-packages/[Cc]rypto*"))
    fleet = ["--bundle", fixed_bundle(tmp_path / "model").folder, "--mqtt", mosquitto.url]
    serve = ["serve", *fleet, "--secure", "--rounds", 1]
    assert "'secure' extra" in programs.error(role() / "fedprompt", *serve)
    device = ["run", *fleet, "--data", sites["c"], "--no-check", "--id"]
    assert "'secure' extra" in programs.error(
        role("cpu") / "edge_runtime", *device, "plain", "--secure-only"
    )

    hub = programs.start(role("secure") / "fedprompt", *serve)
    plain = programs.start(role("cpu") / "edge_runtime", *device, "plain")
    plain.wait_for("'secure' extra")
    for name, extra in (("a", "secure"), ("b", "video"), ("c", "tune")):
        programs.start(role("cpu", extra) / "edge_runtime", *device, name, "--secure-only")
    hub.finish()
    assert "prompts of round 1" in plain.finish()


def test_the_roles_of_a_fleet_that_learns(role, model_folder, sites, programs, tmp_path):
    everything = role("all") / "fedprompt"
    said = programs.run(everything, "export", "--backbone", model_folder)
    assert "packaged starter prompts are for" in said  # which it has to read from them

    port = free_port()
    serve = programs.start(
        role("serve") / "fedprompt", "serve", "--mqtt", "--port", port, "--rounds", 1
    )
    serve.wait_for("status page")
    own = ["--mqtt", f"mqtt://127.0.0.1:{port}", "--data", sites["c"], "--steps", 1]
    programs.run(role("cpu", "tune") / "edge_runtime", "run", *own)
    serve.finish()
    assert Prompts.load(tmp_path / "state/aggregator/latest.safetensors", None).header.round == 1

    experiment = 'data = "x"\nrounds = 1\ntuning.steps = 1\nruns = [{method = "fedbprompt"}]\n'
    (tmp_path / "small.toml").write_text(experiment)
    own = ["--data", sites["c"], "--backbone", model_folder, "--out", "results"]
    assert "mAP" in programs.run(everything, "simulate", "small.toml", *own)
    assert list((tmp_path / "results").rglob("*.png"))


def install(version, place, resolution, folder):
    find = subprocess.run(
        [UV, "python", "find", "--system", version], capture_output=True, text=True
    )
    if find.returncode:
        pytest.skip(f"needs Python {version} on the PATH")
    run(UV, "venv", "--python", find.stdout.strip(), "venv", cwd=folder)
    # uv takes the lowest versions only of what it is given itself.
    lowest = ["-r", ROOT / "pyproject.toml", *(f"--extra={extra}" for extra in EXTRAS.split(","))]
    own = ["--python", "venv", "--resolution", resolution, *lowest]
    run(UV, "pip", "install", *own, f"fedprompt[{EXTRAS}] @ {place}", cwd=folder)
    return folder / "venv" / "bin"


@pytest.mark.parametrize(
    ("version", "source", "resolution"),
    [("3.10", "wheel", "lowest-direct"), ("3.14", "git", "highest")],
)
def test_a_light_install(version, source, resolution, wheel, sites, mosquitto, programs, tmp_path):
    """These are resolved and downloaded: the oldest of everything, and the newest."""
    place = wheel.as_uri() if source == "wheel" else git_url()
    light = install(version, place, resolution, tmp_path)
    listed = json.loads(
        run(UV, "pip", "list", "--python", light / "python", "--format=json", cwd=tmp_path)
    )
    versions = {package["name"]: package["version"] for package in listed}
    assert "torch" not in versions and versions["numpy"].startswith("1.26") == (version == "3.10")

    shutil.copytree(ROOT / "tests" / "released" / "v1", tmp_path / "v1")
    shutil.copytree(tmp_path / "v1" / "fedbprompt" / "bundle", tmp_path / "bundle")
    serve = programs.start(light / "fedprompt", "serve", "--mqtt", mosquitto.url, "--rounds", 1)
    serve.wait_for("status page")
    follower = programs.start(
        light / "edge_runtime", "run", "--mqtt", mosquitto.url, "--id", "light"
    )
    follower.wait_for("prompts of round 0")
    programs.run("edge_runtime", "run", "--mqtt", mosquitto.url, "--data", sites["c"], "--steps", 1)
    serve.finish()
    follower.wait_for("prompts of round 1")

    film(tmp_path / "a.mkv", Walk(0, 1))
    video = "--source a.mkv --detections a.txt --video-out b.mp4 --api 0"
    serving = programs.start(light / "edge_runtime", "run", "--api", 0, "--state", "running")
    serving.wait_for("API: ")
    at_site = f"--state member --site shop --site-mqtt {mosquitto.url}"
    site = programs.start(light / "fedprompt", "site", "--name", "shop", "--mqtt", mosquitto.url)
    site.wait_for("is open")
    (tmp_path / "password").write_text("four random words here\n")
    Image.fromarray(PEOPLE[0]).save(tmp_path / "ana.png")
    clip = "--bundle v1/pfeddc/bundle --state v1/pfeddc/device"
    for line, words in {
        f"edge_runtime run {video}": '"identified"',
        f"edge_runtime run --source a.mkv --detections a.txt {at_site}": '"identified"',
        "edge_runtime report --state state/site-shop --json": '"visits": 1',
        "fedprompt operators add ana --state state/site-shop --password-file password": "ana",
        f"fedprompt eval --data {sites['c']} --prompts state/aggregator/latest.safetensors": "mAP",
        f"edge_runtime classify {clip} {sites['c']}": ".png",
        "fedprompt provision --host 127.0.0.1 --device door": "mosquitto",
        "fedprompt status": "round 1",
        "fedprompt --help": "Running a site:",
        "edge_runtime run --help": "Cameras:",
        "edge_runtime gallery rename --help": "PERSON [NAME]",
        "edge_runtime gallery enrol --state running Ana ana.png": "Ana is person 1",
        "edge_runtime gallery show --state running 1 --crops ana": "(enrolled)",
        "edge_runtime gallery rename --state running 1 Bo": "is Bo",
        "edge_runtime report --state running": "Nobody",
    }.items():
        program, *arguments = line.split()
        assert words in run(light / program, *arguments, cwd=tmp_path)
    assert "'train' extra" in programs.error(light / "fedprompt", "export", "--out", "other")
