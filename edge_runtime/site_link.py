"""The seam between the cameras and an identity service in their own process."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.job_queue import JobQueue
from fedprompt.protocol.tracks import Answer, Erasure, Passage, TrackUpdate, Unassigned

MAX_WAITING = 2000  # messages, each with a few crops


class LocalLink:
    """A `SiteLink` that calls the service on a thread of its own. Errors end at its workers."""

    def __init__(
        self,
        gallery: Gallery,
        new_worker: Callable[[str], Worker],
        footage: Mapping[str, int] | None = None,
    ) -> None:
        self.crops = gallery.crop_embedder
        self.footage = {} if footage is None else footage
        self._unmatched = defaultdict[str, list[Passage]](list)  # of files, by camera
        self._service = gallery.service
        self._identifying = new_worker("association")
        self._revising = new_worker("revision")
        self._updating = new_worker("track updates")
        self._waits = False
        self._blames_storage = False
        self._answers = deque[Answer]()
        self.scale = self.crops.in_step(self._service.scale)
        self._scale_is_of = self.crops.matching
        self._cleanup = ExitStack()
        self._cleanup.enter_context(self._service.listening(self._answers.append))
        self._cleanup.callback(self._service.review_only_on_request, False)
        self._jobs = JobQueue("identity link")
        self._cleanup.callback(self._jobs.close)

    @property
    def is_ready(self) -> bool:
        return self._identifying.is_due

    def set_waiting(self, waits: bool) -> None:
        if waits != self._waits:
            self._waits = waits
            self._service.review_only_on_request(waits)
            if waits:
                self._jobs.wait()

    def identify(self, track: TrackUpdate) -> None:
        def call() -> None:
            if track.footage and self._service.is_erased(track.key):  # in an earlier run
                self._answers.append(Erasure(frozenset([track.key])))
            else:
                self._identify(self.crops.refreshed(track))

        self._send(self._identifying, call, partial(self._answers.append, Unassigned(track.key)))

    def update(self, tracks: Sequence[TrackUpdate]) -> None:
        self._send(self._updating, lambda: self._update(list(map(self.crops.refreshed, tracks))))

    def store_passages(self, key: int | None, passages: list[Passage]) -> None:
        if key is None and passages[0].camera in self.footage:
            self._unmatched[passages[0].camera] += passages
        else:
            self._send(self._updating, partial(self._service.store_passages, key, passages))

    def note_progress(self, camera: str, seconds: float) -> None:
        if (footage := self.footage.get(camera)) is not None:
            unmatched = self._unmatched.pop(camera, [])
            self._send(
                self._updating, partial(self._service.note_progress, footage, seconds, unmatched)
            )

    def review(self, *, settles: bool = False) -> None:
        def call() -> None:
            if self._waits:
                self._review(settles)
            self._take_scale()

        self._send(self._revising, call)

    def answers(self) -> Iterator[Answer]:
        while self._answers:
            yield self._answers.popleft()

    def tick(self) -> None:
        if self._scale_is_of is not self.crops.matching and not len(self._jobs):
            self._send(self._revising, self._take_scale)
        self._recover()

    def close(self) -> None:
        self._cleanup.close()

    def _identify(self, track: TrackUpdate) -> None:
        self._service.identify(track)

    def _update(self, tracks: Sequence[TrackUpdate]) -> None:
        self._service.update(tracks)

    def _review(self, settles: bool) -> None:
        self._service.review(settles=settles)

    def _send(
        self, worker: Worker, call: Callable[[], None], on_failure: Callable[[], None] | None = None
    ) -> None:
        def fail(error: Exception) -> None:
            worker.failed(error)
            if on_failure:
                on_failure()

        def job() -> None:
            try:
                self.crops.in_step(call)
            except Exception as error:
                fail(error)
            else:
                worker.recovered()

        if len(self._jobs) < MAX_WAITING:
            self._jobs.add(job)
        else:
            fail(FedPromptError("The gallery cannot keep up, so tracks are lost. Check its disk."))
        if self._waits:
            self._jobs.wait()

    def _take_scale(self) -> None:
        self._scale_is_of = self.crops.matching
        self.scale = self._service.scale()

    def _recover(self) -> None:
        """Errors of the gallery's file end with their cause, though no track may come for hours."""
        workers = self._identifying, self._revising, self._updating
        if not any(worker.problem for worker in workers):
            self._blames_storage = False
        elif self._service.is_failing():
            self._blames_storage = True
        elif self._blames_storage:
            for worker in workers:
                worker.recovered()
