"""A Mosquitto of the test's own on loopback, and a client that records what crosses it."""

import getpass
import os
import shutil
import socket
import subprocess
import threading

import pytest

from fedprompt.broker.transport.embedded import free_port
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.link import Link, Message
from tests.support.waiting import wait_until


def installed(program):
    """Each copy of it on the path, or where Debian keeps servers."""
    found = (shutil.which(program, path=folder) for folder in (*os.get_exec_path(), "/usr/sbin"))
    return list({os.path.realpath(path): path for path in found if path}.values())


class Mosquitto:
    def __init__(self, folder, anonymous=True, more=""):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if self._program is None:
            pytest.skip("needs Mosquitto: apt install mosquitto")
        self.address = Address(port=free_port())
        self.url = str(self.address)
        self._config = folder / "mosquitto.conf"
        self._config.write_text(
            f"listener {self.address.port} {self.address.host}\n"
            f"allow_anonymous {str(anonymous).lower()}\n"
            "max_packet_size 131072\n"  # the tightest limit among common brokers
            f"user {getpass.getuser()}\n{more}\n"  # else root's files would be out of its reach
        )

    def use(self, configuration):
        """In place of the plain listener."""
        self._config.write_text(f"user {getpass.getuser()}\n{configuration.read_text()}")

    def start(self):
        self._process = subprocess.Popen(
            [self._program, "-c", self._config], stderr=subprocess.DEVNULL
        )
        wait_until(lambda: is_listening(self.address.host, self.address.port))

    @property
    def pid(self):
        return self._process.pid

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def is_listening(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Capture:
    """Records every message on the broker, and can publish."""

    def __init__(self, address):
        self.messages = []
        self.link = Link(address, ["#"])
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._record)

    def __enter__(self):
        self.link.__enter__()
        wait_until(lambda: self.link.connected)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self.link.__exit__()

    def on(self, topic):
        return [message.payload for message in list(self.messages) if message.topic == topic]

    def _record(self):
        while (event := self.link.next_event(0.1)) or not self._done.is_set():
            if isinstance(event, Message):
                self.messages.append(event)
