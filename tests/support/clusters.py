"""Three nodes of a real clustered broker, on loopback."""

import os
import secrets
import signal
import subprocess
from contextlib import suppress

import pytest

from fedprompt.broker.transport.embedded import free_port
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from tests.support.brokers import installed, is_listening
from tests.support.waiting import wait_until

NODES = range(3)
_START_S = 300


class Cluster:
    """Its subclass gives `program`, `remedy`, and how a node starts and knows the others."""

    def __init__(self, folder):
        if not (found := installed(self.program)):
            pytest.skip(f"needs {self.program}: {self.remedy}")
        self._program = found[0]
        self._folder = folder
        self._processes = []
        ports = set()
        while len(ports) < 2 * len(NODES) + 1:
            ports.add(free_port())
        self.ports = [ports.pop() for _ in NODES]
        self._cluster_ports = [ports.pop() for _ in NODES]
        self._spare_port = ports.pop()
        self.url = "mqtt://" + ",".join(f"{LOOPBACK}:{port}" for port in self.ports)

    def __enter__(self):
        try:
            self._start()
            wait_until(self._is_ready, self._logs, _START_S, pause_s=0.2)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            _kill(process)

    def kill(self, port):
        _kill(self._processes[self.ports.index(port)])

    def _spawn(self, name, command, **environment):
        with (self._folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                command,
                env=os.environ | environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes.append(process)

    def _logs(self):
        return "\n".join(path.read_text() for path in sorted(self._folder.glob("node*.log")))

    def _is_ready(self):
        return all(is_listening(LOOPBACK, port) for port in self.ports)


class Nats(Cluster):
    program, remedy = "nats-server", "apt install nats-server"

    def _start(self):
        routes = ", ".join(f'"nats://{LOOPBACK}:{port}"' for port in self._cluster_ports)
        for node in NODES:
            configuration = self._folder / f"node{node}.conf"
            configuration.write_text(
                f'server_name: node{node}\nhost: "{LOOPBACK}"\nport: -1\n'
                f'jetstream {{ store_dir: "{self._folder}/node{node}" }}\n'
                f'mqtt {{ listen: "{LOOPBACK}:{self.ports[node]}" }}\n'
                f'cluster {{ name: fleet, listen: "{LOOPBACK}:{self._cluster_ports[node]}", '
                f"routes: [{routes}] }}\n"
            )
            self._spawn(f"node{node}", [self._program, "-c", configuration])

    def _is_ready(self):
        return super()._is_ready() and "metadata leader" in self._logs()


class RabbitMq(Cluster):
    program, remedy = "rabbitmq-server", "install it from conda-forge"

    def _start(self):
        tools = os.path.dirname(self._program)  # noqa: PTH120
        (self._folder / "plugins").write_text("[rabbitmq_mqtt].")
        peers = "".join(
            f"cluster_formation.classic_config.nodes.{node + 1} = node{node}@localhost\n"
            for node in NODES
        )
        shared = {
            "PATH": f"{tools}:{os.environ['PATH']}",
            "HOME": str(self._folder),
            "ERL_EPMD_PORT": str(self._spare_port),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self._folder / "plugins"),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                f"-setcookie {secrets.token_hex(16)} -start_epmd false +S 1 "
                "-kernel inet_dist_use_interface {127,0,0,1}"
            ),
            "RABBITMQ_CTL_ERL_ARGS": "-start_epmd false",
        }
        names = [f"{tools}/epmd", "-address", LOOPBACK, "-port", str(self._spare_port)]
        self._spawn("names", names)
        wait_until(lambda: is_listening(LOOPBACK, self._spare_port))
        for node in NODES:
            configuration = self._folder / f"node{node}.conf"
            configuration.write_text(
                f"listeners.tcp = none\nmqtt.listeners.tcp.1 = {LOOPBACK}:{self.ports[node]}\n"
                f"cluster_formation.peer_discovery_backend = classic_config\n{peers}"
            )
            self._spawn(
                f"node{node}",
                [self._program],
                RABBITMQ_NODENAME=f"node{node}@localhost",
                RABBITMQ_DIST_PORT=str(self._cluster_ports[node]),
                RABBITMQ_CONFIG_FILE=str(configuration),
                RABBITMQ_MNESIA_BASE=str(self._folder / f"node{node}"),
                RABBITMQ_LOG_BASE=str(self._folder / f"node{node}"),
                **shared,
            )
        self._processes.append(self._processes.pop(0))  # so that the nodes come first


def _kill(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
