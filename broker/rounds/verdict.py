"""The fleet's verdict on its newest prompts, from the votes of the devices that check them."""

import logging
from collections import Counter
from pathlib import Path

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.files import write_atomically
from fedprompt.core.records import Versioned, read_record
from fedprompt.protocol.mqtt.messages import Status, Verdict, Vote

log = logging.getLogger(__name__)

_FILE = "verdict.json"


class _Stored(Versioned):
    """The last verdict, which must outlast a restart: the devices that voted may be away."""

    prompts: str  # their digest
    verdict: Verdict


class Votes:
    """Each device's last vote. A majority of those that could tell makes the verdict."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE
        self._votes: dict[str, tuple[str | None, Vote]] = {}  # with the digest that it is on
        self._counts = Counter[tuple[str | None, Vote]]()
        self._has_unchecking_tuner = False
        try:
            stored = read_record(_Stored, self._path)
        except FedPromptError:
            stored = _Stored(prompts="", verdict="awaited")
        self._last = stored or _Stored(prompts="", verdict="unchecked")

    def note(self, device: str, status: Status) -> None:
        self.forget(device)
        if status.vote:
            self._votes[device] = status.holds, status.vote
            self._counts[status.holds, status.vote] += 1
        elif status.tunes:
            self._has_unchecking_tuner = True

    def forget(self, device: str) -> None:
        if vote := self._votes.pop(device, None):
            self._counts[vote] -= 1
            if not self._counts[vote]:
                del self._counts[vote]

    def verdict_on(self, digest: str) -> Verdict:
        passed, refused = (self._counts[digest, vote] for vote in ("passed", "refused"))
        last = self._last
        if passed or refused:
            return "passed" if passed > refused else "refused"
        if last.prompts == digest and last.verdict in ("passed", "refused"):
            return last.verdict
        is_unchecked = self._has_unchecking_tuner or last.verdict == "unchecked"
        return "unchecked" if is_unchecked and not self._votes else "awaited"

    def record(self, digest: str) -> bool:
        """Store the verdict on these prompts, and return whether devices should hear of it."""
        last, verdict = self._last, self.verdict_on(digest)
        is_decided = verdict in ("passed", "refused")
        if verdict == last.verdict and (last.prompts == digest or not is_decided):
            return False
        self._last = _Stored(prompts=digest, verdict=verdict)
        try:
            write_atomically(self._path, self._last.encode())
        except StorageError:  # the rounds meet the same disk, and report it
            log.debug("Could not store the verdict", exc_info=True)
        return verdict in ("passed", "unchecked")
