"""Global prompts and devices' updates. A file and a message hold the same bytes."""

import hashlib
import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes
from fedprompt.core.records import Record, Versioned
from fedprompt.formats.bundle import FIRST_PROMPTS, Bundle, Manifest, Shapes
from fedprompt.formats.compression import expand
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors

LATEST = "latest.safetensors"  # the newest global prompts, in any state folder
PROTOTYPES, PROTOTYPE_CLASSES = "prototypes", "prototype_classes"  # aligned rows of an update
BACKBONE = "backbone/"  # a prefix: its weights, which only a simulation trains and sends
MAX_SAMPLES = 100_000_000
_MAX_LOSS = 1e9
_MAX_HEADER_BYTES = 64 * 1024


class Rollback(Record):
    """An operator's order to return the fleet to earlier prompts."""

    to: NonNegativeInt | Literal["bare"]  # a round, or the backbone without prompts
    paused: bool = False  # no round opens until the next rollback


class PromptsHeader(Versioned):
    """Which bundle, run and round a set of global prompts belongs to."""

    kind: Literal["prompts"] = "prompts"
    fingerprint: str
    made_for: str  # the bundle's description, to explain a mismatch
    run: str
    round: NonNegativeInt  # rounds that went into these prompts
    options: dict[str, JsonValue]  # the method's: how the prompts are to be read
    rollbacks: NonNegativeInt = 0  # in this run so far
    rollback: Rollback | None = None  # set where one made these prompts, in place of tuning


class UpdateHeader(Versioned):
    """Who tuned an update, from which prompts, and on how much."""

    kind: Literal["update"] = "update"
    fingerprint: str
    run: str
    round: PositiveInt
    tuned_from: str  # the digest of the global prompts
    sender: str
    samples: int = Field(ge=1, le=MAX_SAMPLES)
    loss: float | None = Field(default=None, ge=-_MAX_LOSS, le=_MAX_LOSS)  # the mean, while tuning


@dataclass(frozen=True)
class Prompts:
    """The fleet's global prompts after one round, with the bytes that encode them."""

    header: PromptsHeader
    tensors: Tensors
    content: bytes

    @classmethod
    def create(cls, header: PromptsHeader, tensors: Tensors) -> "Prompts":
        return cls(header, tensors, encode_tensors(header, tensors))

    @classmethod
    def decode(cls, content: bytes, source: object, bundle: Bundle | None) -> "Prompts":
        """With a bundle, they are checked to fit it."""
        remedy = f"Use a prompt file from `fedprompt serve`, such as {LATEST}."
        header, tensors = decode_tensors(PromptsHeader, content, source, remedy)
        prompts = cls(header, tensors, content)
        if bundle:
            prompts.check_fit(source, bundle)
        return prompts

    @classmethod
    def load(cls, path: str | os.PathLike[str], bundle: Bundle | None) -> "Prompts":
        return cls.decode(read_bytes(Path(path).expanduser()), path, bundle)

    def check_fit(self, source: object, bundle: Bundle) -> None:
        if self.header.fingerprint != bundle.manifest.fingerprint:
            raise mismatch_error(source, self.header.made_for, self.header.fingerprint, bundle)
        check_tensors(self.tensors, bundle.spec.shapes, source)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:32]

    @property
    def is_bare(self) -> bool:
        """Whether they stand for the backbone alone."""
        return self.header.rollback is not None and self.header.rollback.to == "bare"

    def followed_by(self, tensors: Tensors, rollback: Rollback | None = None) -> "Prompts":
        """The next round's prompts."""
        changes = {
            "round": self.header.round + 1,
            "rollbacks": self.header.rollbacks + (rollback is not None),
            "rollback": rollback,
        }
        return self.create(self.header.model_copy(update=changes), tensors)


@dataclass(frozen=True)
class Update:
    """What one device has tuned for one round."""

    header: UpdateHeader
    tensors: Tensors  # as sent, which may be compressed

    @classmethod
    def create(
        cls,
        start: Prompts,
        tensors: Tensors,
        *,
        sender: str,
        samples: int,
        loss: float | None = None,
    ) -> "Update":
        header = UpdateHeader(
            fingerprint=start.header.fingerprint,
            run=start.header.run,
            round=start.header.round + 1,
            tuned_from=start.digest,
            sender=sender,
            samples=samples,
            loss=loss if loss is not None and abs(loss) <= _MAX_LOSS else None,
        )
        return cls(header, tensors)

    @classmethod
    def decode(cls, content: bytes, source: object, bundle: Bundle) -> "Update":
        header, tensors = decode_tensors(UpdateHeader, content, source)
        if header.fingerprint != bundle.manifest.fingerprint:
            raise mismatch_error(source, "another bundle", header.fingerprint, bundle)
        return cls(header, tensors)

    def expanded(self, start: Prompts, source: object = "The update") -> "Update":
        return Update(self.header, expand(self.tensors, start.tensors, source))

    def encode(self) -> bytes:
        return encode_tensors(self.header, self.tensors)


def first_prompts_for(manifest: Manifest, tensors: Tensors) -> Prompts:
    """Make the prompts that a new bundle holds, which belong to no run yet."""
    header = PromptsHeader(
        fingerprint=manifest.fingerprint,
        made_for=manifest.identity.describe(manifest.backbone),
        run="",
        round=0,
        options=manifest.options,
    )
    return Prompts.create(header, tensors)


def starter_of(bundle: Bundle) -> Prompts | None:
    """The trained prompts that it serves when no others are loaded, if it has any."""
    return Prompts.load(bundle.checked_path(FIRST_PROMPTS), bundle) if bundle.spec.starter else None


def tensor_bytes(shapes: Shapes) -> int:
    return 4 * sum(math.prod(shape) for shape in shapes.values())


def max_transfer_bytes(bundle: Bundle) -> int:
    """Nothing larger than this can be prompts or an update for the bundle."""
    spec = bundle.spec
    return max(tensor_bytes(spec.shapes), tensor_bytes(spec.update_shapes)) + _MAX_HEADER_BYTES


def backbone_shapes(tensors: Tensors) -> Shapes:
    return {name: tensor.shape for name, tensor in tensors.items() if name.startswith(BACKBONE)}


def check_update(
    tensors: Tensors, source: object, bundle: Bundle, backbone: Shapes | None = None
) -> None:
    """Check an update's shapes and values. Only its prototypes may be fewer than the most."""
    expected, classes = bundle.spec.update_shapes | (backbone or {}), tensors.get(PROTOTYPE_CLASSES)
    if PROTOTYPES in expected and classes is not None:
        rows = min(classes.size, expected[PROTOTYPES][0])
        expected |= {PROTOTYPES: (rows, *expected[PROTOTYPES][1:]), PROTOTYPE_CLASSES: (rows,)}
        if classes.dtype != np.int32 or not np.isin(classes, range(len(bundle.spec.classes))).all():
            raise FedPromptError(f"{source} has prototypes of classes that the bundle lacks.")
    check_tensors(tensors, expected, source)


def check_tensors(tensors: Tensors, expected: Shapes, source: object) -> None:
    shapes = {name: tensor.shape for name, tensor in sorted(tensors.items())}
    if shapes != expected:
        raise FedPromptError(
            f"{source} holds tensors {str(shapes)[:200]}, but the bundle takes {expected}. "
            "Use prompts that were tuned for this bundle."
        )
    for name, tensor in tensors.items():
        is_valid = tensor.dtype == np.float32 and np.isfinite(tensor).all()
        if not is_valid and name != PROTOTYPE_CLASSES:
            rate = "backbone_learning_rate" if name.startswith(BACKBONE) else "learning_rate"
            raise FedPromptError(
                f"{source} has values in {name!r} that are not finite float32. "
                f"Tune again with a lower {rate}."
            )


def mismatch_error(source: object, made_for: str, theirs: str, bundle: Bundle) -> FedPromptError:
    hint = " `export --starter none` gives one without starter prompts."
    return FedPromptError(
        f"{source} was made for {made_for} (fingerprint {theirs[:8]}), but {bundle.folder} holds "
        f"{bundle.description} (fingerprint {bundle.manifest.fingerprint[:8]}). "
        f"Use the same bundle on both sides.{hint if bundle.spec.starter else ''}"
    )
