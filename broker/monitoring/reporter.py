"""Taking snapshots of a running aggregator, on its own thread, for other threads and processes."""

import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from fedprompt.broker.monitoring.snapshot import SNAPSHOT, DeviceView, Part, Snapshot
from fedprompt.broker.storage.archive import stretches
from fedprompt.broker.storage.store import Store
from fedprompt.broker.transport.gateway import DeviceGateway
from fedprompt.broker.transport.registry import Peer
from fedprompt.core.errors import StorageError
from fedprompt.core.files import write_atomically
from fedprompt.methods.averaging import Averaging

_STALE_S = 30.0
_SAVED_EVERY_S = 60.0  # if only counters have moved, which spares a flash card
_DEVICES_PER_S = 500  # that snapshots may cost, so a large fleet's are taken less often
_COUNTERS: dict[str, Any] = {
    **dict.fromkeys(("at", "bytes_received", "bytes_sent"), True),
    "devices": {"__all__": {"bytes_received"}},
}


class Reporter:
    def __init__(self, store: Store, desk: DeviceGateway, fleet: str, averaging: Averaging) -> None:
        self._store, self._desk, self._fleet, self._averaging = store, desk, fleet, averaging
        self.page: str | None = None
        self._saved, self._saved_at = "", float("-inf")
        self._now, self._connected = 0.0, False
        self._alive_at = self._taken_at = time.monotonic()
        self._snapshot = self._take()
        self._save()

    def current(self) -> Snapshot:
        """Safe from any thread."""
        if time.monotonic() - self._alive_at < _STALE_S:
            return self._snapshot
        return self._snapshot.model_copy(update={"problems": ["The aggregator has stalled."]})

    def refresh(self, now: float, *, connected: bool) -> None:
        self._now, self._connected, self._alive_at = now, connected, time.monotonic()
        if self._alive_at - self._taken_at >= len(self._desk.roster.peers) / _DEVICES_PER_S:
            self._snapshot, self._taken_at = self._take(), self._alive_at
            self._save()

    def close(self) -> None:
        self._snapshot = self._take().model_copy(update={"running": False})
        self._store.archive.save_scores()
        self._save()

    def _take(self) -> Snapshot:
        desk, archive = self._desk, self._store.archive
        header, peers = archive.latest.header, desk.roster.peers
        self._note_scores()
        problems = [
            None if self._connected else "Not connected to the broker.",
            desk.disk.problem(self._now),
        ]
        return Snapshot(
            at=time.time(),
            running=True,
            page=self.page,
            fleet=self._fleet,
            model=header.made_for,
            run=header.run,
            aggregation=self._averaging.aggregation,
            round=header.round,
            kept_rounds=stretches(archive.kept()),
            doing="Finished" if desk.round.run_is_over else desk.round.waiting_for(self._now),
            problems=[problem for problem in problems if problem],
            bytes_received=desk.bytes_received,
            bytes_sent=desk.bytes_sent,
            refusal_count=desk.refusals.count,
            devices=[
                self._view(device, peers.get(device) or Peer(0))
                for device in sorted(peers.keys() | desk.round.invited)
            ],
            refusals=desk.refusals.newest_first(),
            history=list(archive.history.values()),
        )

    def _note_scores(self) -> None:
        scores = defaultdict(list)
        for peer in self._desk.roster.peers.values():
            if peer.status and (check := peer.status.check) and check.score is not None:
                scores[check.round].append(check.score)
        for number, each in scores.items():
            self._store.archive.note_scores(number, each)

    def _view(self, device: str, peer: Peer) -> DeviceView:
        state, status = self._desk.round, peer.status
        part: Part = "serves only" if status and not status.tunes else "idle"
        if device in state.answered:
            part = "answered"
        elif device in state.invited:
            part = "refused" if device in state.refused else "awaited"
        return DeviceView(
            id=device,
            online=peer.online,
            part=part,
            serves=("bare" if status.serves is None else status.serves) if status else None,
            check=status.check if status else None,
            epsilon=status.epsilon if status else None,
            bytes_received=peer.bytes_received,
            note=peer.refusal or (status.problem if status else None),
        )

    def _save(self) -> None:
        news = self._snapshot.model_dump_json(exclude=_COUNTERS)
        if news != self._saved or time.monotonic() - self._saved_at >= _SAVED_EVERY_S:
            with suppress(StorageError):  # the page still shows it
                write_atomically(self._store.folder / SNAPSHOT, self._snapshot.encode())
                self._saved, self._saved_at = news, time.monotonic()
