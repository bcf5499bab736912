"""The folder that `export` writes and every other command reads."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, cast, get_args

from pydantic import JsonValue, NonNegativeInt, PositiveInt

from fedprompt.core.architecture import Architecture, FixedModel, ImageModel, ModelSpec
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, sha256_of
from fedprompt.core.records import Record, Versioned, decode_record, suggest

MANIFEST = "manifest.json"
GRAPH = "model.onnx"
WEIGHTS = "weights.safetensors"
FIRST_PROMPTS = "first-prompts.safetensors"
TEXT_GRAPH = "text.onnx"
TOKENIZER = "tokenizer.json"
REFERENCES = {GRAPH: "model-reference.safetensors", TEXT_GRAPH: "text-reference.safetensors"}
CONTENTS = (GRAPH, REFERENCES[GRAPH], WEIGHTS, FIRST_PROMPTS)
TEXT_CONTENTS = (TEXT_GRAPH, REFERENCES[TEXT_GRAPH], TOKENIZER)

Precision: TypeAlias = Literal["fp32", "fp16", "int8"]  # of the image graph
Shapes: TypeAlias = dict[str, tuple[PositiveInt, ...]]

REMEDY = "Copy the bundle again, or write a new one with `fedprompt export`."


class Identity(ModelSpec):
    """What prompts must agree on with a bundle. Precision and the mask are not part of it."""

    # Only the method neck has a fixed model, and it asks for nothing that a transformer has.
    architecture: ImageModel  # type: ignore[assignment]
    weights_sha256: str  # of the backbone as published
    method: str
    shapes: Shapes  # of the global prompts
    update_shapes: Shapes  # of the largest update
    starter: str | None = None  # the digest of trained prompts that it serves until others come

    @property
    def contents(self) -> tuple[str, ...]:
        if isinstance(self.architecture, FixedModel):
            return tuple(name for name in CONTENTS if name != WEIGHTS)
        return CONTENTS + TEXT_CONTENTS if self.text else CONTENTS

    def describe(self, backbone: str) -> str:
        height, width = self.architecture.size
        starter = " with starter prompts" if self.starter else ""
        return f"{backbone} at {height}x{width}, {self.method}{starter}"

    def fingerprint(self) -> str:
        # Without defaults, so that a field added later leaves existing fingerprints as they are.
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:32]


class FileEntry(Record):
    """The size and checksum of a file as it was exported."""

    size: NonNegativeInt
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "FileEntry":
        return cls(size=path.stat().st_size, sha256=sha256_of(path))


class Manifest(Versioned):
    """What manifest.json says of a bundle."""

    backbone: str  # a name for people; the identity decides what fits
    identity: Identity
    fingerprint: str
    precision: Precision
    options: dict[str, JsonValue]  # the method's, as a run starts
    files: dict[str, FileEntry]

    @classmethod
    def of(
        cls, backbone: str, identity: Identity, precision: Precision, options: Record
    ) -> "Manifest":
        """That of a bundle whose files are still to be written."""
        return cls(
            backbone=backbone,
            identity=identity,
            fingerprint=identity.fingerprint(),
            precision=precision,
            options=options.model_dump(mode="json"),
            files={},
        )

    def as_file(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


@dataclass(frozen=True)
class Bundle:
    """A file may be absent where it is not needed: serving takes no weights, for example."""

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Bundle":
        folder = Path(folder).expanduser()
        path = folder / MANIFEST
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises without read rights)
            problem = f"has no {MANIFEST}" if os.path.lexists(folder) else "does not exist"
            raise FedPromptError(
                f"The bundle {folder} {problem}. Give the folder that `fedprompt export` wrote."
            )
        manifest = decode_record(Manifest, read_bytes(path), path, REMEDY)
        listed = set(manifest.files) == set(manifest.identity.contents)
        if manifest.fingerprint != manifest.identity.fingerprint() or not listed:
            raise FedPromptError(f"{path} was changed after export. {REMEDY}")
        return cls(folder, manifest)

    @property
    def spec(self) -> Identity:
        return self.manifest.identity

    @property
    def architecture(self) -> ImageModel:
        return self.manifest.identity.architecture

    @property
    def transformer(self) -> Architecture:
        """Its architecture, for work that a fixed model cannot do."""
        if isinstance(architecture := self.architecture, FixedModel):
            raise FedPromptError(
                f"This needs a vision transformer, and {self.folder} holds the fixed model "
                f"{self.manifest.backbone}. Give a bundle from a bare `fedprompt export`."
            )
        return architecture

    @property
    def description(self) -> str:
        return self.manifest.identity.describe(self.manifest.backbone)

    @property
    def base(self) -> str:
        """What it serves when no prompts are loaded."""
        return "starter prompts" if self.spec.starter else "bare backbone"

    def checked_path(self, name: str) -> Path:
        """The path of one of the bundle's files, once its content is known to be as exported."""
        return checked_file(self.folder / name, self.manifest.files[name])

    def check_present_files(self) -> None:
        for name in self.manifest.files:
            if (self.folder / name).exists():
                self.checked_path(name)


def checked_file(path: Path, entry: FileEntry) -> Path:
    """The same path, once its content is known to be as exported."""
    try:
        if (size := path.stat().st_size) != entry.size:
            raise FedPromptError(
                f"{path} is damaged: it has {size:,} bytes, not {entry.size:,}. {REMEDY}"
            )
        if sha256_of(path) != entry.sha256:
            raise FedPromptError(f"{path} is damaged: its checksum differs. {REMEDY}")
    except OSError as error:
        raise FedPromptError(f"Cannot read {path}: {error.strerror}. {REMEDY}") from error
    return path


def parse_precision(text: str) -> Precision:
    name, known = text.strip().lower(), get_args(Precision)
    if name not in known:
        raise FedPromptError(f"Unknown precision {text!r}. {suggest(name, known)}")
    return cast(Precision, name)


def check_destination(folder: Path) -> None:
    """Refuse to export over a user's own files. A bundle may replace another."""
    if folder.exists() and not folder.is_dir():
        raise FedPromptError(f"{folder} is a file, and a bundle is a folder. Choose another --out.")
    taken = [name for name in (MANIFEST, *CONTENTS, *TEXT_CONTENTS) if (folder / name).exists()]
    if taken and FIRST_PROMPTS not in taken:
        raise FedPromptError(
            f"{folder} is not a bundle, and its {taken[0]} would be overwritten. "
            "Choose another --out, or remove that file."
        )
