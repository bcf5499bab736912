"""The steps of the Dockerfile and the compose file, without Docker.

A folder stands for the containers' root, and free ports on loopback for their network.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import yaml

from fedprompt.broker.transport.embedded import free_port
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from tests.manual.pages import ROOT
from tests.support.brokers import Capture, Mosquitto
from tests.support.detectors import fixed_detector
from tests.support.fleet import get
from tests.support.scenes import Walk, film
from tests.support.waiting import wait_until

pytestmark = pytest.mark.real

EXAMPLE = ROOT / "examples" / "docker"
SERVICES = yaml.safe_load((EXAMPLE / "compose.yaml").read_text())["services"]
TOKEN = "0123456789abcdef"
_OWN_FOLDERS = r"(?<![\w/.:}])/(src|opt/fedprompt|state|credentials|bundle|config)\b"


class Host:
    """Runs what the containers would."""

    def __init__(self, root, stack):
        self.root = root
        self.ports = {port: str(free_port()) for port in ("8883", "9583", "8000")}
        self._stack = stack
        self._images = {}

    def moved(self, text, image=""):
        text = text.replace("/opt/fedprompt", f"/opt/fedprompt{image and '/' + image}")
        text = re.sub(_OWN_FOLDERS, rf"{self.root}/\1", text)
        text = re.sub(r"\b(8883|9583|8000)\b", lambda port: self.ports[port[0]], text)
        return text.replace("//mosquitto", "//localhost").replace("0.0.0.0", "127.0.0.1")

    def build(self, service):
        """Give the image's environment. torch is left out for its size, so the device follows."""
        extras = SERVICES[service]["build"]["args"]["EXTRAS"].removesuffix(",tune")
        if extras in self._images:
            return self._images[extras]
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        environment |= {"EXTRAS": extras, "PIP_COMPILE": "0"}  # which only saves time
        text = self.moved((ROOT / "Dockerfile").read_text(), service).replace("\\\n", " ")
        folder = self.root
        for word, rest in re.findall(r"^([A-Z]+) (.*)", text, re.M):
            if word == "WORKDIR":
                (folder := Path(rest)).mkdir(exist_ok=True)
            elif (word, rest) == ("COPY", ". ."):
                self._copy_context(folder)
            elif word == "RUN":
                line = rest.replace("python ", f"{sys.executable} ").replace("-o 10001", "")
                subprocess.run(line, shell=True, cwd=folder, env=environment, check=True)
            elif word == "ENV":
                for name, value in re.findall(r"(\w+)=(\S+)", rest):
                    environment[name] = value.replace("$PATH", os.defpath)
        shutil.rmtree(self.root / "src")
        self._images[extras] = environment
        return environment

    def start(self, service, *more):
        own = SERVICES[service]
        words = [*own.get("entrypoint", []), *own["command"], *more]
        process = subprocess.Popen(**self._arguments(service, words))
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def is_healthy(self, service):
        _, *words = SERVICES[service]["healthcheck"]["test"]
        return not subprocess.run(**self._arguments(service, words), capture_output=True).returncode

    def _arguments(self, service, words):
        given = {"TOKEN": TOKEN[::-1], "STATUS_TOKEN": TOKEN, "CAMERA": str(self.root / "a.mkv")}
        own = SERVICES[service].get("environment", {})
        own = {name: given[re.match(r"\$\{(\w+)", value)[1]] for name, value in own.items()}
        words = list(map(self.moved, words))
        return {"args": words, "env": self.build(service) | own, "cwd": self.root / "state"}

    def _copy_context(self, folder):
        for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M):
            if (ROOT / name).is_dir():
                ignored = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignored)
            else:
                shutil.copy(ROOT / name, folder)


def test_the_compose_files_fleet_sends_events_and_is_healthy(bundle, tmp_path):
    broker = Mosquitto(tmp_path)
    film(tmp_path / "a.mkv", Walk(0, 1))
    shutil.copytree(bundle.folder, tmp_path / "bundle")
    with ExitStack() as stack:
        host = Host(tmp_path, stack)
        host.ports["8883"] = str(broker.address.port)
        for path in shutil.copytree(EXAMPLE / "config", tmp_path / "config").glob("*.toml"):
            path.write_text(host.moved(path.read_text()))
        rows = np.zeros((1, 100, 5))
        rows[0, 0] = 0.2, 0.25, 0.1, 0.4, 0.9
        fixed_detector(tmp_path / "config" / "detector.onnx", {"people": rows})

        assert host.start("provision", "--listen", "127.0.0.1", "--port", "8883").wait() == 0
        for own in SERVICES.values():
            for mount in (mount for mount in own["volumes"] if "volume" in mount):
                assert mount["target"] == f"/credentials/{mount['volume']['subpath']}"
                assert Path(host.moved(mount["target"])).is_dir()
        broker.use(Path(host.moved(SERVICES["mosquitto"]["command"][-1])))
        stack.enter_context(broker)
        address = Address("localhost", broker.address.port, tls=True).opened_by(
            Holder(fleet="default", device="listener"), tmp_path / "credentials/fleet/listener"
        )
        listener = stack.enter_context(Capture(address))
        assert not host.is_healthy("aggregator")
        running = [host.start("aggregator"), host.start("device")]
        wait_until(lambda: host.is_healthy("aggregator") and host.is_healthy("device"))
        wait_until(lambda: b'"left"' in b"".join(listener.on("site/door/events")))

        def status():
            page = f"http://127.0.0.1:{host.ports['9583']}"
            return json.loads(get(page, "/status.json", Authorization=f"Bearer {TOKEN}")[1])

        wait_until(lambda: [own["serves"] for own in status()["devices"]] == [0])
        for process in running:
            process.terminate()
            assert process.wait() == 143


@pytest.mark.skipif(not shutil.which("hadolint"), reason="needs hadolint")
def test_the_dockerfile_is_clean():
    subprocess.run(["hadolint", ROOT / "Dockerfile"], check=True)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_the_compose_file_is_valid():
    words = ["docker-compose", "--profile", "setup", "config", "--quiet"]
    given = {"TOKEN": TOKEN, "STATUS_TOKEN": TOKEN, "CAMERA": "0"}
    subprocess.run(words, cwd=EXAMPLE, env=os.environ | given, check=True)
