"""Taking snapshots of a running aggregator, on its own thread, for other threads and processes."""

import logging
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from fedprompt.broker.monitoring.snapshot import SNAPSHOT, DeviceView, Part, Snapshot
from fedprompt.broker.rounds.coordinator import Coordinator
from fedprompt.broker.storage.archive import stretches
from fedprompt.broker.storage.store import Store
from fedprompt.broker.transport.gateway import DeviceGateway
from fedprompt.broker.transport.registry import Peer
from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.files import write_atomically
from fedprompt.core.records import read_record
from fedprompt.core.workers import Supervisor

log = logging.getLogger(__name__)

_STALE_S = 30.0
_MISSED_FOR_S = 7 * 86_400.0  # as long as a running aggregator keeps an offline device
_SAVED_EVERY_S = 60.0  # if only counters have moved, which spares a flash card
_DEVICES_PER_S = 500  # that snapshots may cost, so a large fleet's are taken less often
_GAUGES = {
    "free_bytes": True,
    "delivery_delay_s": True,
    "cameras": {"__all__": {"fps", "dropped"}},
}
_COUNTERS: dict[str, Any] = {
    "at": True,
    "bytes_received": True,
    "bytes_sent": True,
    "devices": {"__all__": {"bytes_received": True, "health": _GAUGES}},
}


class Reporter:
    """Keeps the latest snapshot, in memory for the status page and on disk for `status`."""

    def __init__(
        self,
        store: Store,
        coordinator: Coordinator,
        gateway: DeviceGateway,
        fleet: str,
        supervisor: Supervisor,
    ) -> None:
        self._store = store
        self._coordinator = coordinator
        self._gateway = gateway
        self._fleet = fleet
        self._supervisor = supervisor
        self._snapshots = supervisor.worker("snapshots")
        self._status_file = supervisor.worker("status file")
        self.page: str | None = None
        self._saved = ""  # without its counters
        self._saved_at = float("-inf")
        self._now = 0.0
        self._connected = False
        self._refreshed_at = time.monotonic()
        self._taken_at = self._refreshed_at
        self._unheard = self._earlier_devices()  # since this process began
        self._views = dict(self._unheard)
        self._snapshot = self._take()
        self._save()

    def current(self) -> Snapshot:
        """Return the snapshot from any thread, with workers' problems, as taking one may fail."""
        snapshot = self._snapshot
        problems = [*snapshot.problems, *self._supervisor.problems()]
        if snapshot.running and time.monotonic() - self._refreshed_at >= _STALE_S:
            problems.insert(0, "The aggregator has stalled.")
        # An error may quote a device, and so hold half a character.
        problems = [problem.encode(errors="replace").decode() for problem in problems]
        return snapshot.model_copy(update={"problems": problems})

    def refresh(self, now: float, *, connected: bool) -> None:
        self._now = now
        self._connected = connected
        self._refreshed_at = time.monotonic()
        if self._refreshed_at - self._taken_at < len(self._gateway.registry.peers) / _DEVICES_PER_S:
            return
        self._taken_at = self._refreshed_at
        if self._snapshots.is_due:
            with self._snapshots.attempt():
                self._snapshot = self._take()
        if self._status_file.is_due:
            self._save()

    def close(self) -> None:
        with self._snapshots.attempt():
            self._snapshot = self._take()
            self._store.archive.save_scores()
        self._snapshot = self._snapshot.model_copy(update={"running": False})
        self._save()

    def _take(self) -> Snapshot:
        self._note_scores()
        gateway = self._gateway
        archive = self._store.archive
        header = archive.latest.header
        state = self._coordinator.round
        peers = gateway.registry.peers
        problems = [
            None if self._connected else "Not connected to the broker.",
            self._coordinator.disk.problem(self._now),
        ]
        self._unheard = {
            device: view
            for device, view in self._unheard.items()
            if device not in peers and time.time() - (view.offline_since or 0) < _MISSED_FOR_S
        }
        self._views = {
            device: self._view(device, peers.get(device) or Peer(heard_at=0))
            for device in sorted(peers.keys() | state.invited | self._unheard.keys())
        }
        return Snapshot(
            at=time.time(),
            running=True,
            page=self.page,
            fleet=self._fleet,
            model=header.made_for,
            run=header.run,
            aggregation=self._coordinator.policy.averaging.aggregation,
            round=header.round,
            kept_rounds=stretches(archive.kept()),
            doing="Finished" if state.run_is_over else self._coordinator.waiting_for(self._now),
            problems=[problem for problem in problems if problem],
            bytes_received=gateway.bytes_received,
            bytes_sent=gateway.dispatcher.bytes_sent,
            refusal_count=gateway.refusals.count,
            devices=list(self._views.values()),
            refusals=gateway.refusals.newest_first(),
            history=list(archive.history.values()),
            verdict=gateway.dispatcher.verdict,
        )

    def _earlier_devices(self) -> dict[str, DeviceView]:
        """Read those that the last process knew. One that never comes back must stay in sight."""
        try:
            earlier = read_record(Snapshot, self._store.folder / SNAPSHOT)
        except FedPromptError as error:
            log.warning("%s Devices that are offline are missing from the status.", error)
            return {}
        if not earlier or earlier.fleet != self._fleet:
            return {}
        views = sorted(earlier.devices, key=lambda view: -(view.offline_since or earlier.at))
        return {
            view.id: view.model_copy(update={"offline_since": view.offline_since or earlier.at})
            for view in views[: self._gateway.registry.limit]
        }

    def _note_scores(self) -> None:
        scores_by_round = defaultdict(list)
        for peer in self._gateway.registry.peers.values():
            if peer.status and (check := peer.status.check) and check.score is not None:
                scores_by_round[check.round].append(check.score)
        for number, scores in scores_by_round.items():
            self._store.archive.note_scores(number, scores)

    def _view(self, device: str, peer: Peer) -> DeviceView:
        status = peer.status
        notes = [peer.refusal, status.problem if status else None]
        before = self._views.get(device)
        told = status or before  # what it said of itself last
        view = DeviceView(
            id=device,
            online=peer.online,
            part=self._part_of(device, peer),
            serves=("bare" if status.serves is None else status.serves) if status else None,
            check=status.check if status else None,
            epsilon=status.epsilon if status else None,
            bytes_received=peer.bytes_received,
            note=" It also reports: ".join(note for note in notes if note) or None,
            health=status.health if status and peer.online else None,
            version=told.version if told else None,
            engine=told.engine if told else None,
            vote=status.vote if status and peer.online else None,
            gain=told.gain if told else None,
        )
        if peer.online:
            return view
        cameras = status.health.cameras if status and status.health else []
        cameras = cameras or (before.cameras if before else [])
        absence = {
            "offline_since": (before and before.offline_since) or time.time(),
            "last_cameras": tuple(camera.name for camera in cameras if not camera.ended),
        }
        return view.model_copy(update=absence)

    def _part_of(self, device: str, peer: Peer) -> Part:
        state = self._coordinator.round
        if device in state.answered:
            return "answered"
        if device in state.invited:
            return "refused" if device in state.refused else "awaited"
        return "serves only" if peer.status and not peer.status.tunes else "idle"

    def _save(self) -> None:
        # If the disk fails, the page still shows the snapshot.
        with self._status_file.attempt(), suppress(StorageError):
            snapshot = self.current()
            without_counters = snapshot.model_dump_json(exclude=_COUNTERS)
            is_old = time.monotonic() - self._saved_at >= _SAVED_EVERY_S
            if is_old or without_counters != self._saved:
                write_atomically(self._store.folder / SNAPSHOT, snapshot.encode())
                self._saved = without_counters
                self._saved_at = time.monotonic()
