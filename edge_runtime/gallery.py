"""Who has been seen, and who a new picture shows."""

from __future__ import annotations

import fcntl
import logging
import os
import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from PIL import Image

from fedprompt.core.durations import parse_duration
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import writing
from fedprompt.core.images import ImageLike, open_image
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.crops.embedding import CropEmbedder, spread
from fedprompt.edge_runtime.crops.reembedding import Reembedder
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Images, each_image
from fedprompt.identity.access import Access
from fedprompt.identity.found import Found
from fedprompt.identity.limits import MAX_ENROLLED_PICTURES, checked_key, checked_span
from fedprompt.identity.results import Link, Profile, ShownSighting, UnknownCameraError
from fedprompt.protocol.mqtt.topics import checked_name
from fedprompt.protocol.tracks import Person, Sighting, TrackUpdate, new_key

log = logging.getLogger(__name__)

LARGEST_BOX = 400  # pixels high; a larger picture may be a camera's whole frame
_LEAST_ASPECT = 1.4  # of height to width: someone in full stride
_LEAST_ASPECT_IF_LARGE = 1.9  # a phone's upright photo has 1.78
_MOST_ASPECT = 6.0


class Gallery:
    """A file of people. Every method is safe to call from any thread.

    Inside a `with` block, it revises ids, deletes what has expired and follows the prompts.
    If a device or another `with` block has the file, it calls that in place of opening the file.
    `retention`, such as "12h", stays in the file until it is given again.
    """

    def __init__(
        self, embedder: Embedder, path: str | os.PathLike[str], *, retention: str | None = None
    ) -> None:
        retention_s = None if retention is None else parse_duration(retention)
        self._access = Access(Path(path).expanduser())
        self.service = service = self._access.service
        self.crop_embedder = crops = CropEmbedder(embedder, service, self._access.path)
        self._reembedder = Reembedder(crops, service)
        self._reminders = Reminders(log)
        self._cleanup = ExitStack()
        self._claim = _Claim(self._access.path)
        is_alone = not self._access.is_served_elsewhere()  # or else that one does the upkeep
        if is_alone:
            service.check()
        stored = service.matching()
        if stored and stored.fingerprint != embedder.bundle.manifest.fingerprint:
            with self._claim.alone(embedder):
                crops.move_to(crops.matching)
        if retention_s:
            service.store_setting("retention_s", retention_s)
        if is_alone:
            service.expire()
        crops.follow()
        if is_alone:
            self._reembedder.take_head_start()

    def __enter__(self) -> Gallery:
        """Start its background work, which stops when the block ends."""
        self._cleanup.enter_context(self.maintained(Supervisor(), may_be_served=True))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextmanager
    def maintained(
        self,
        supervisor: Supervisor,
        budget_bytes: int | None = None,
        *,
        may_be_served: bool = False,
    ) -> Iterator[None]:
        """As `with`, for a program that has other workers too."""
        with ExitStack() as stack:
            stack.enter_context(self._claim.held())
            if service := stack.enter_context(self._access.running(supervisor)):
                self.crop_embedder.follow()
                stack.enter_context(service.maintained(supervisor, budget_bytes))
                stack.enter_context(supervisor.running("gallery reindexing", self._reembedder.step))
            elif not may_be_served:
                raise FedPromptError(
                    f"Another program has {self._access.path} open. Stop it first."
                )
            yield

    @property
    def matching_round(self) -> int | None:
        """The round of the prompts that it matches with, or None for the bare backbone."""
        return self.crop_embedder.matching.round

    @property
    def is_behind(self) -> bool:
        """Whether stored crops are still being embedded with the embedder's prompts."""
        return self._reembedder.is_behind

    @property
    def problem(self) -> str | None:
        """Why sightings cannot be stored, or else what is wrong with the file or the clock."""
        return self.service.problem()

    def search(self, images: Images, *, camera: str | None = None, limit: int = 5) -> Found:
        """Who these crops of one person show. The crops are not stored."""
        return self.search_together([images], camera=camera, limit=limit)[0]

    def search_together(
        self, people: Iterable[Images], *, camera: str | None = None, limit: int = 5
    ) -> list[Found]:
        """Search for each of several people, as of one photo. No two are given the same person."""
        try:
            camera = self.service.checked_camera(camera)
        except UnknownCameraError as error:  # a program may search before its first `identify`
            self._reminders.warn("camera", str(error))
        crops = self.crop_embedder
        embedded = list(map(crops, people))
        return crops.in_step(
            lambda: self.service.search(list(map(crops.embedding, embedded)), camera, limit)
        )

    def identify(
        self,
        crops: Images,
        camera: str,
        beside: Collection[Sighting] = (),
        *,
        start: float | None = None,
        end: float | None = None,
    ) -> Sighting:
        """Give one track's crops a person, who may be new, and may be revised.

        `start` and `end` are the times of its first and last frame, in seconds since 1970, and
        default to now. It is never anyone `beside` it, nor anyone whom the camera saw through
        much of that time.
        """
        camera = checked_name(camera, "camera name")
        start, end = checked_span(start, end)
        embedded = self.crop_embedder(spread(list(each_image(crops))))
        track = TrackUpdate(
            key=new_key(),
            camera=camera,
            start=start,
            end=end,
            embedding=self.crop_embedder.embedding(embedded),
            crops=tuple(crop.jpeg for crop in embedded),
            beside=tuple(other.key for other in beside),
            excluded=tuple(other.person.number for other in beside if not other.is_stored),
        )
        return self.crop_embedder.in_step(
            lambda: self.service.identify(self.crop_embedder.refreshed(track))
        )

    def settle(self) -> None:
        """Finish the pending revisions. A young gallery also looks at its early decisions again."""
        self.crop_embedder.in_step(lambda: self.service.review(settles=True))

    def person_of(self, sighting: Sighting) -> Person | None:
        """Whose it is now. None once it has expired, or its person is forgotten.

        Their name is None unless the sighting has earned it.
        """
        if not sighting.is_stored:
            person = self.person(sighting.person.number)
            return replace(person, name=None) if person and not sighting.person.name else person
        return self.service.person_of(sighting.key)

    def links(self) -> list[Link]:
        """The ways that people take between cameras, with their walking times."""
        return self.service.links()

    def enrol(
        self, name: str, images: Images, *, person: int | None = None, version: str | None = None
    ) -> Person:
        """Keep these crops under a name, beyond the retention period.

        They go to the numbered `person`, else to whoever has the name, else to a new one. To
        confirm a match, `search` first, and give its id. With the `version` of their profile,
        that is refused if they have changed since. Each crop must be cut to one upright person.
        """
        name, crops = checked_name(name, "name"), self.crop_embedder
        jpegs = crops.as_jpegs(map(_checked_crop, each_image(images)))
        if len(jpegs) > MAX_ENROLLED_PICTURES:
            raise FedPromptError(
                f"{len(jpegs)} crops were given. Choose {MAX_ENROLLED_PICTURES} or fewer."
            )
        return crops.in_step(
            lambda: self.service.enrol(name, crops.embedding(jpegs), jpegs, person, version)
        )

    def show(self, person: int) -> Profile:
        """Their sightings, and their way across the cameras."""
        return self.service.profile(person)

    def crops(self, sighting: Sighting | ShownSighting | int) -> list[bytes]:
        """A sighting's crops, as JPEGs. Only a person's newest sightings have any."""
        return self.service.crops(checked_key(sighting))

    def rename(self, person: int, name: str | None) -> Person:
        """Name a person; None unnames. Unlike `enrol`, it does not keep them beyond retention."""
        return self.service.numbered(self.service.change(person, {"name": name}).number)

    def confirm(self, person: int, sightings: Iterable[Sighting | ShownSighting | int]) -> None:
        """Vouch for these of their sightings, which gives their name to those that lacked it."""
        self.service.change(person, {"confirm": list(map(checked_key, sightings))})

    def mark_staff(self, person: int, is_staff: bool = True) -> Person:
        """Mark a person as staff, so that reports can leave them out."""
        return self.service.numbered(self.service.change(person, {"is_staff": is_staff}).number)

    def merge(self, person: int, into: int) -> Person:
        """Make two people one, for good. `into` stays, unless only the other has a name."""
        return self.service.merge(person, into)

    def split(self, person: int, sightings: Iterable[Sighting | ShownSighting | int]) -> Person:
        """Give these of their sightings to a new person, whom no review merges with them again."""
        return self.service.split(person, list(map(checked_key, sightings)))

    def forget(self, person: int) -> None:
        """Erase their name, crops and vectors from the file."""
        self.service.forget(person)

    def person(self, number: int) -> Person | None:
        """Whom an id leads to, through any merges. None once they are forgotten."""
        return self.service.person(number)

    def people(self) -> list[Person]:
        """Everyone whom it holds."""
        return self.service.everyone()


def is_crop(width: int, height: int) -> bool:
    """Say whether a picture has the shape of one upright person, and not of a scene."""
    least = _LEAST_ASPECT if height <= LARGEST_BOX else _LEAST_ASPECT_IF_LARGE
    return least * width <= height <= _MOST_ASPECT * width


def _checked_crop(source: ImageLike) -> Image.Image:
    image = open_image(source)
    if not is_crop(*image.size):
        which = source if isinstance(source, str | os.PathLike) else "An image"
        raise FedPromptError(
            f"{which} is {image.width} by {image.height} pixels, which is not the shape of one "
            "person. Cut it to them from head to foot, two or three times as high as wide. "
            "The console can find them in a whole photo."
        )
    return image


class _Claim:
    """One user's hold on a gallery, which keeps others from moving it to another bundle.

    It ends with `held`, or when nothing refers to it.
    """

    def __init__(self, gallery: Path) -> None:
        self._gallery = gallery
        with writing(path := gallery.with_name(f".{gallery.name}.lock")):
            self._file = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
        weakref.finalize(self, os.close, self._file)
        fcntl.flock(self._file, fcntl.LOCK_SH)

    @contextmanager
    def held(self) -> Iterator[None]:
        fcntl.flock(self._file, fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    @contextmanager
    def alone(self, mover: Embedder) -> Iterator[None]:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise FedPromptError(
                f"{self._gallery} is in use with another bundle than {mover.bundle.folder}. "
                "To move it to this one, first stop the device or close the Gallery that has it."
            ) from error
        try:
            yield
        finally:
            fcntl.flock(self._file, fcntl.LOCK_SH)
