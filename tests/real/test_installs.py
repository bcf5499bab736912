"""Installs without torch, outside the checkout: the oldest of everything, and the newest."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.pages import ROOT
from tests.support.scenes import Walk, film

pytestmark = pytest.mark.real

UV = Path(sys.executable).with_name("uv")
EXTRAS = "cpu,serve,video,api,provision,clip,score"


def run(*words, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    words = list(map(str, words))
    done = subprocess.run(
        words, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


def install(version, source, resolution, folder):
    find = subprocess.run(
        [UV, "python", "find", "--system", version], capture_output=True, text=True
    )
    if find.returncode:
        pytest.skip(f"needs Python {version} on the PATH")
    if source == "wheel":
        run(UV, "build", "--out-dir", folder, cwd=ROOT)  # from the sdist, so that is checked too
        place = next(folder.glob("*.whl")).as_uri()
    elif (ROOT / ".git").exists():
        place = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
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
def test_a_light_install(version, source, resolution, sites, mosquitto, programs, tmp_path):
    light = install(version, source, resolution, tmp_path)
    listed = json.loads(
        run(UV, "pip", "list", "--python", light / "python", "--format=json", cwd=tmp_path)
    )
    versions = {package["name"]: package["version"] for package in listed}
    assert "torch" not in versions and versions["numpy"].startswith("1.26") == (version == "3.10")

    console = Path("edge_runtime/api/console")
    installed = next(light.parent.glob("lib/*/site-packages/fedprompt")) / console
    assert files_in(installed) == files_in(ROOT / console)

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
    clip = "--bundle v1/pfeddc/bundle --state v1/pfeddc/device"
    for line, words in {
        f"edge_runtime run {video}": '"identified"',
        f"fedprompt eval --data {sites['c']} --prompts state/aggregator/latest.safetensors": "mAP",
        f"edge_runtime classify {clip} {sites['c']}": ".png",
        "fedprompt provision --host 127.0.0.1 --device door": "mosquitto",
        "fedprompt status": "round 1",
    }.items():
        program, *arguments = line.split()
        assert words in run(light / program, *arguments, cwd=tmp_path)
    assert "'train' extra" in programs.error(light / "fedprompt", "export", "--out", "other")
