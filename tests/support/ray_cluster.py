"""A real Ray cluster on this machine, which can reach nothing else and cannot see a given folder.

It lives in a network namespace that has only loopback. Each node has its own raylet, object store
and temporary folder.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SET_UP = 'ip link set lo up && mount -t tmpfs none "$1" && shift && exec "$@"'
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class NoNamespacesError(Exception):
    """This machine does not let a user make namespaces."""


@dataclass(frozen=True)
class Node:
    """The processes that Ray started for a node, and the folder that is its /tmp."""

    pids: list[int]
    temp: Path

    def kill(self):
        """All of its processes at once, as when its power fails."""
        _kill(family(self.pids))

    def trial_folders(self):
        """One for each trial that is running on it."""
        return list(self.temp.glob("fedprompt-trial-*"))


class RayCluster:
    """`hidden` is a folder that is empty to every node. The first node is the head."""

    def __init__(self, hidden):
        _check_namespaces()
        self._hidden = hidden

    def __enter__(self):
        self._home = Path(tempfile.mkdtemp(prefix="ray-"))  # short, as it holds sockets
        # Without this file, the head asks cloud metadata servers where it runs, even with
        # usage statistics and the dashboard turned off.
        (self._home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        set_up = ["unshare", "-Urnm", "sh", "-c", _SET_UP, "sh", self._hidden]
        with (self._home / "log").open("w") as log:
            self._host = subprocess.Popen(
                [*set_up, *self._environment(), sys.executable, "-m", "tests.support.ray_nodes"],
                cwd=Path(__file__).parents[2],
                env=os.environ | {"PATH": _PATH},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        return self

    def __exit__(self, *_):
        _kill(self.processes())
        self._host.communicate()
        shutil.rmtree(self._home, ignore_errors=True)

    def add_node(self, cpus=1):
        print(cpus, file=self._host.stdin, flush=True)
        line = self._host.stdout.readline()
        assert line, (self._home / "log").read_text()
        facts = json.loads(line)
        self.address = facts["address"]
        return Node(facts["pids"], Path(facts["temp"]))

    def processes(self):
        return family([self._host.pid])

    def attempts_to_leave(self):
        """How often anything in the namespace has tried an address other than loopback."""
        names, counts, *_ = Path(f"/proc/{self._host.pid}/net/snmp").read_text().splitlines()
        return int(counts.split()[names.split().index("OutNoRoutes")])

    @property
    def prefix(self):
        """Words that run a command on the head's machine."""
        enter = ["nsenter", f"--target={self._host.pid}", "-U", "-n", "--preserve-credentials"]
        return [*enter, *self._environment()]

    def _environment(self):
        return [
            *("env", "-u", "RAY_ADDRESS"),
            f"HOME={self._home}",  # where Ray also puts this cluster's token
            f"RAY_TMPDIR={self._home}",
            "RAY_USAGE_STATS_ENABLED=0",
            "RAY_USAGE_STATS_REPORT_URL=nowhere",  # or it reports that they are turned off
            # On Linux too, 0 makes Ray use loopback, and not look for a route to the internet.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0",
            # A loaded machine needs longer than Ray's usual patience.
            "RAY_agent_register_timeout_ms=300000",
            "RAY_worker_register_timeout_seconds=300",
        ]


def family(roots):
    """These processes and their descendants, each with the CPU seconds that it has used."""
    parents, seconds = {}, {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            pid = int(path.parent.name)
            parents[pid] = int(fields[1])
            seconds[pid] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    found = [pid for pid in roots if pid in parents]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return {pid: seconds[pid] for pid in found}


def _kill(pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _check_namespaces():
    if not all(shutil.which(name, path=_PATH) for name in ("unshare", "nsenter", "ip")):
        raise NoNamespacesError("needs unshare, nsenter and ip")
    if subprocess.run(["unshare", "-Urnm", "true"], capture_output=True).returncode:
        raise NoNamespacesError("needs the right to run `unshare -Urnm`")
