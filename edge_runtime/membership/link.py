"""The seam between the cameras and a site that is reached over MQTT."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.membership.uplink import Uplink
from fedprompt.edge_runtime.site_link import LocalLink
from fedprompt.identity.replica import Replica
from fedprompt.protocol.tracks import Answer, Assigned, Deferred, TrackUpdate

_DEFERRED_AFTER_S = 3.0
_WAITS_S = 20.0  # for an answer about a file's track


class MemberLink(LocalLink):
    """A `SiteLink` that stores tracks in the device's own file, from which the uplink sends them.

    While the site is out of reach, tracks are deferred, and the cameras go on without their ids.
    """

    def __init__(
        self,
        uplink: Uplink,
        replica: Replica,
        gallery: Gallery,
        new_worker: Callable[[str], Worker],
        footage: Mapping[str, int],
    ) -> None:
        super().__init__(gallery, new_worker, footage)
        self._uplink = uplink
        self._replica = replica
        self._ended: set[str] = set()  # cameras
        self._asked_at: dict[int, float] = {}  # by the keys of tracks that await their person

    def identify(self, track: TrackUpdate) -> None:
        self._asked_at[track.key] = time.monotonic()
        super().identify(track)
        if self._waits:
            self._uplink.catch_up(_WAITS_S)

    def note_progress(self, camera: str, seconds: float) -> None:
        super().note_progress(camera, seconds)
        if seconds == math.inf:
            self._ended.add(camera)

    def review(self, *, settles: bool = False) -> None:
        """Files that have ended wait here, on a thread that a signal can interrupt."""
        super().review(settles=settles)
        if settles and self._ended.issuperset(self.footage):
            self._uplink.catch_up(None, settles=True)

    def answers(self) -> Iterator[Answer]:
        yield from super().answers()
        while self._uplink.answers:
            if isinstance(answer := self._uplink.answers.popleft(), Assigned):
                self._asked_at.pop(answer.sighting.key, None)
            yield answer
        is_in_vain = self._waits or self._uplink.is_out_of_reach
        for key, asked_at in list(self._asked_at.items()):
            if is_in_vain or time.monotonic() - asked_at > _DEFERRED_AFTER_S:
                del self._asked_at[key]
                yield Deferred(key)

    def _identify(self, track: TrackUpdate) -> None:
        if known := self._replica.store(track):
            self._answers.append(known)
        self._uplink.wake()

    def _update(self, tracks: Sequence[TrackUpdate]) -> None:
        """They go with the next report, as each batch costs a commit here and one at the site."""
        self._replica.update(tracks)

    def _review(self, settles: bool) -> None:
        """The site reviews by itself."""
