"""Time what users do with a gallery, through each interface, in CPU time on Linux.

The galleries are synthetic: visitors with four sightings each, and ten regulars who have a fifth of
all sightings. The console calls the routes that are timed here. The site needs Mosquitto.
"""

import argparse
import io
import itertools
import json
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np

from fedprompt.broker.transport.embedded import free_port
from fedprompt.core.tables import aligned
from fedprompt.core.vectors import unit
from fedprompt.data.synthetic import draw_strangers
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.identity.limits import GALLERY, MAX_SIGHTINGS
from fedprompt.identity.store.database import Database
from tests.support.brokers import Mosquitto
from tests.support.crowded import REGULARS, crowd
from tests.support.programs import Programs, Running
from tests.support.scenes import Walk, film

FEATURES = (
    *("list everyone", "a page of people", "a visitor's page", "a regular's page", "search"),
    *("doubts", "merge", "forget", "report on 12 hours", "report on everything", "backup"),
)

_AXES = 48  # in which people differ; about as many as a real backbone has
_PATIENCE_S = 600
_TURNS = 5
_ENOUGH_S = 0.5

Actions = dict[str, Callable[[], object]]
Times = dict[str, float]


class Setting:
    """A gallery's folder, and visitors whom no turn has merged or forgotten yet."""

    def __init__(self, bundle: Path, folder: Path, sightings: int) -> None:
        self.bundle, self.folder = bundle.resolve(), folder
        self.state = folder / "state"
        self.engine = "--bundle", self.bundle, "--engine", "cpu"
        self.embedder = Embedder(self.bundle, engine="cpu")
        self.picture = folder / "picture.jpg"
        draw_strangers(1)[0].save(self.picture)
        self._visitors = iter(self._fill(sightings)[::-1])

    def visitor(self) -> int:
        return next(self._visitors)

    def _fill(self, sightings: int) -> range:
        Gallery(self.embedder, self.state / GALLERY)  # or the vectors would be another bundle's
        draw_strangers(1)[0].resize((32, 64)).save(jpeg := io.BytesIO(), "JPEG")
        rng = np.random.default_rng(0)
        axes = unit(rng.standard_normal((_AXES, self.embedder.width)))
        with closing(Database(self.state / GALLERY)) as database, database.transaction():
            visitors = crowd(database, sightings, jpeg.getvalue())
            looks = rng.standard_normal((visitors.stop, _AXES))
            for key, person in database.run("SELECT key, person FROM sightings WHERE is_kept"):
                vector = unit((looks[person] + 0.6 * rng.standard_normal(_AXES)) @ axes)
                database.put_vector(key, str(database.setting("prompts_digest")), vector)
        return visitors


def measure(actions: Actions, clock: Callable[[], float]) -> Times:
    """Give the median of a few turns. What is slow has fewer."""

    def median(action: Callable[[], object]) -> float:
        turns: list[float] = []
        while len(turns) < _TURNS and sum(turns) < _ENOUGH_S:
            began = clock()
            action()
            turns.append(clock() - began)
        return statistics.median(turns)

    return {feature: median(action) for feature, action in actions.items()}


def by_command(own: Setting, programs: Programs) -> Times:
    """While no device runs, so each command opens the file itself."""

    def run(*words: object) -> None:
        programs.run("edge_runtime", *words, "--state", own.state, timeout_s=_PATIENCE_S)

    def clock() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    actions: Actions = {
        "list everyone": lambda: run("gallery", "list"),
        "a visitor's page": lambda: run("gallery", "show", REGULARS + 1),
        "a regular's page": lambda: run("gallery", "show", 1),
        "search": lambda: run("gallery", "search", own.picture, *own.engine),
        "merge": lambda: run("gallery", "merge", own.visitor(), own.visitor()),
        "forget": lambda: run("gallery", "forget", own.visitor()),
        "report on 12 hours": lambda: run("report", "--since", "12h"),
        "report on everything": lambda: run("report"),
        "backup": lambda: run("gallery", "backup", own.folder / "backup"),
    }
    times = measure(actions, clock)
    (own.folder / "backup").unlink()
    return times


def in_python(own: Setting) -> Times:
    gallery = Gallery(own.embedder, own.state / GALLERY)
    actions: Actions = {
        "list everyone": gallery.people,
        "a visitor's page": lambda: gallery.show(REGULARS + 1),
        "a regular's page": lambda: gallery.show(1),
        "search": lambda: gallery.search(own.picture),
        "merge": lambda: gallery.merge(own.visitor(), own.visitor()),
        "forget": lambda: gallery.forget(own.visitor()),
    }
    return measure(actions, time.process_time)


def over_http(own: Setting, port: int, servers: list[Running]) -> Times:
    """Count the servers' time, with whatever they do in the background meanwhile."""

    def call(path: str, body: bytes | None = None, kind: str = "application/json") -> None:
        request = Request(f"http://127.0.0.1:{port}/v1/{path}", body, {"Content-Type": kind})
        with urlopen(request, timeout=_PATIENCE_S) as answer:
            answer.read()

    def clock() -> float:
        # The id that `clock_getcpuclockid` would give. /proc counts only in steps of 10 ms.
        return sum(time.clock_gettime(~server.process.pid << 3 | 2) for server in servers)

    def merge() -> None:
        call(f"people/{own.visitor()}/merge", json.dumps({"into": own.visitor()}).encode())

    actions: Actions = {
        "list everyone": lambda: call("people"),
        "a page of people": lambda: call("directory"),
        "a visitor's page": lambda: call(f"people/{REGULARS + 1}/profile"),
        "a regular's page": lambda: call("people/1/profile"),
        "search": lambda: call("search", own.picture.read_bytes(), "image/jpeg"),
        "doubts": lambda: call("doubts"),
        "report on 12 hours": lambda: call("report?since=12h"),
        "report on everything": lambda: call("report"),
        "forget": lambda: call(f"people/{own.visitor()}/forget", b""),
        "merge": merge,  # last, as reviews follow it
    }
    return measure(actions, clock)


def at_a_device(own: Setting, programs: Programs) -> Times:
    flags = "--state", own.state, "--api", (port := free_port())
    device = programs.start("edge_runtime", "run", *own.engine, *flags)
    device.wait_for("API: ")
    return over_http(own, port, [device])


def at_a_site(own: Setting, programs: Programs) -> Times:
    """With one device, which embeds the pictures of searches and confirms erasures."""
    shutil.move(own.state, own.folder / "site")
    with closing(Database(own.folder / "site" / GALLERY)) as database:
        database.set("hosts", "shop")
    with Mosquitto(own.folder) as broker:
        flags = "--mqtt", broker.url, "--state", "site", "--api", (port := free_port())
        site = programs.start("fedprompt", "site", "--name", "shop", *flags)
        site.wait_for("API: ")
        film(own.folder / "door.mkv", Walk(0, 1))
        flags = "--site-mqtt", broker.url, "--state", "box", "--source", "door.mkv", "--stay"
        device = programs.start("edge_runtime", "run", *own.engine, "--site", "shop", *flags)
        site.wait_for("Matching with")
        device.wait_for(" frames, ")
        return over_http(own, port, [site, device])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.features", description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--sightings", type=int, nargs="+", default=[1000, MAX_SIGHTINGS])
    given = parser.parse_args()
    interfaces = {
        "command": by_command,
        "Python": lambda own, _: in_python(own),
        "HTTP": at_a_device,
        "site": at_a_site,
    }
    times = {}
    for sightings in given.sightings:
        with tempfile.TemporaryDirectory() as folder:
            setting = Setting(given.bundle, Path(folder), sightings)
            for name, interface in interfaces.items():
                with Programs(Path(folder)) as programs:
                    times[name, sightings] = interface(setting, programs)
    columns = list(itertools.product(interfaces, given.sightings))
    table = [["CPU ms", *(f"{name}, {sightings:,}" for name, sightings in columns)]]
    for feature in FEATURES:
        seconds = [times[column].get(feature) for column in columns]
        table.append([feature, *("-" if own is None else f"{1000 * own:,.0f}" for own in seconds)])
    print(aligned(table))


if __name__ == "__main__":
    main()
