"""Someone who types what the manual says, but on loopback, and for one short round."""

import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from fedprompt.broker.transport.embedded import free_port
from fedprompt.core.config_files import read_toml
from fedprompt.formats.bundle import Bundle
from tests.manual.pages import ROOT, commands_of, with_recordings
from tests.support.brokers import Mosquitto
from tests.support.programs import UNLINKED

_NOT_OURS = {"make", ".", "cd", "pip", "python3", "scp"}  # they set up the machine
_SHORTER = {
    "pretrain": ["--steps", 2],
    "starter": ["--steps", 2, "--set", "neck=8"],
    "export-detector": ["--size", "64x64"],
    "bench": ["--bundle", "bundle", "--repeats", 1],
}


class Reader:
    def __init__(self, command, programs, mosquitto):
        self._command, self._programs, self._url = command, programs, mosquitto.url
        self._names, self._secured = {"crops": ["a.jpg", "b.jpg"]}, None
        self._aggregator, self._devices, self.cleanup = None, [], ExitStack()
        self._staying = []  # devices that outlast the run, for their API

    def follow(self, kind, text):
        if kind == "python":
            if "Device(" in text:
                self._serve(["fedprompt", "serve", "--state", "state/for-python"])
            exec(text.replace("mqtt://hub", self._url), self._names)
        else:
            for words in commands_of(text):
                self._type(words)
        self._finish_rounds()

    def _type(self, words):
        program, verb = [*words, ""][:2]
        if program in _NOT_OURS or "--tensorrt" in words or "benchmarks" in " ".join(words):
            return  # test_links_and_flags.py checks the flags of those that cannot run here
        if program == "ray" or "--ray" in words:
            return  # tests/real/test_ray.py has a cluster that stays on loopback
        if program == "sudo":
            self._as_root(words[1:])
        elif program == "mosquitto":
            self._secured.use(Path(words[-1]))
            self.cleanup.enter_context(self._secured)
        elif program == "curl":
            self._curl(words)
        elif "--check" in words:
            assert "valid" in self._command(*words)
        elif {"--secure", "--secure-only"} & set(words):  # a round would need three devices
            assert "valid" in self._command(*words, "--check")
        elif verb == "serve":
            self._serve(words)
        elif verb == "site":
            self._programs.start(*words, *self._broker_for(words)).wait_for("is open")
        elif verb == "run" and "site" in _config_of(words):
            _, broker = self._broker_for(words)
            self._command(*words, "--site-mqtt", broker, "--detections", "door.txt")
        elif verb == "run" and _joins_a_fleet(words):
            self._join(words)
        elif verb == "provision":
            self._secured = Mosquitto(_fresh_folder("secured"))
            place = ["--host", "127.0.0.1", "--listen", "127.0.0.1"]
            self._command(" ".join(words), *place, "--port", self._secured.address.port)
        else:
            self._finish_rounds()
            if verb == "export":  # another model begins another example
                shutil.rmtree("state", ignore_errors=True)
            self._command(program, *words[1:], *_SHORTER.get(verb, []))

    def _as_root(self, words):
        """Only what starts a program of the fleet, and that without root or systemd."""
        if words[0].startswith(".venv/bin/"):
            self._type([Path(words[0]).name, *map(_moved_here, words[1:])])
        elif words == ["systemctl", "restart", "mosquitto"]:
            self._type(["mosquitto", "-c", "credentials/broker/mosquitto.conf"])
        elif words[:2] == ["systemctl", "enable"]:
            self._type(_command_of_unit(words[-1]))

    def _broker_for(self, words):
        has_credentials = "--credentials" in words or (self._secured and "--config" in words)
        if has_credentials:
            return ["--mqtt", f"mqtts://127.0.0.1:{self._secured.address.port}"]
        return ["--mqtt", self._url]

    def _serve(self, words):
        own = [
            "--rounds",
            1,
            "--min-clients",
            1,
            "--aggregation",
            "mean",
            "--status-port",
            free_port(),
        ]
        self._aggregator = self._programs.start(
            *_without_broker(words), *own, *self._broker_for(words)
        )

    def _join(self, words):
        if not self._aggregator:
            own = ["--credentials", "credentials/aggregator"] if "--credentials" in words else []
            self._serve(["fedprompt", "serve", "--state", _fresh_folder("aggregator"), *own])
        own = ["--no-check", *self._broker_for(words)]
        if Bundle.open("bundle").spec.method != "neck":  # which has no steps
            own += ["--steps", 1]
        if "--api" in words:
            own += ["--api", 0]
        if cameras := words.count("--source") or len(_config_of(words).get("cameras", ())):
            own += ["--stay", *["--detections", "door.txt"] * cameras]  # the detector is random
            words = [UNLINKED, *words[1:]]  # or the tiny model leaves too few people to tune on
        device = self._programs.start(*_without_broker(words), *own)
        stays = "--api" in words or "api" in _config_of(words)
        (self._staying if stays else self._devices).append(device)

    def _finish_rounds(self):
        has_devices = self._devices or self._staying or "device" in self._names
        if self._aggregator and not has_devices:
            self._aggregator.wait_for("Connected to the broker")
            self._aggregator.process.terminate()
            self._aggregator.finish(143)
        elif self._aggregator:
            for device in self._devices:
                device.finish()
            assert "did not confirm" not in self._aggregator.finish()
            for device in self._staying:
                device.process.terminate()
                device.finish(143)
        self._aggregator, self._devices, self._staying = None, [], []
        self._names.pop("device", None)

    def _curl(self, words):
        running = self._programs.start("edge_runtime", "run", "--api", 0)
        running.wait_for("API: ")
        url = re.search(r"API: (\S+)", running.output)[1].rstrip("/")
        words = [word.replace("http://127.0.0.1:8000", url) for word in words]
        subprocess.run([*words, "--fail", "--noproxy", "*"], check=True, timeout=60)
        running.process.terminate()
        running.finish(143)


def _config_of(words):
    return read_toml(Path(words[words.index("--config") + 1])) if "--config" in words else {}


def _joins_a_fleet(words):
    return "--mqtt" in words or "--data" in words or "mqtt" in _config_of(words)


def _without_broker(words):
    return [word for word in words if word != "--mqtt" and "://" not in str(word)]


def _fresh_folder(name):
    (folder := Path(f"{name}-{os.urandom(4).hex()}")).mkdir()
    return folder


def _command_of_unit(unit):
    """A systemd unit's command, with its config file and its folders moved here."""
    examples = ROOT / "examples" / "systemd"
    if (config := examples / f"{unit.removeprefix('fedprompt-')}.toml").exists():
        Path(config.name).write_text(with_recordings(_moved_here(config.read_text())))
    text = (examples / f"{unit}.service").read_text()
    line = re.search(r"ExecStart=(.*?)\nUser=", text, re.S)[1]
    return _moved_here(line.replace(f"/etc/fedprompt/{config.name}", config.name)).split()


def _moved_here(text):
    for there, here in {
        "/opt/fedprompt/.venv/bin/": "",
        "/etc/fedprompt/device": "credentials/device-door",
        "/etc/fedprompt": "credentials",
        "/opt/fedprompt/": "",
        "/var/lib/": "",
    }.items():
        text = text.replace(there, here)
    return text
