"""Writing a bundle's files, so that none reaches its folder until all are whole."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.files import flush_to_disk
from fedprompt.formats.bundle import MANIFEST, TEXT_CONTENTS, WEIGHTS, FileEntry, Manifest
from fedprompt.formats.views import VIEW_FILES

MAX_WEIGHT_BYTES = 2_000_000_000  # ONNX's limit for one file


@contextmanager
def staging_folder(out: Path, contents: Sequence[str]) -> Iterator[Path]:
    """Give a scratch folder, whose files move to `out` if the block ends without an error."""
    staging, is_new = out / ".staging", not out.exists()
    try:
        staging.mkdir(parents=True, exist_ok=True)
        yield staging
        views = [name for name in VIEW_FILES if (staging / name).exists()]
        names = (*contents, *views, MANIFEST)  # the manifest last: it exposes a cut-off move
        for name in names:
            flush_to_disk(staging / name)
        for name in names:
            (staging / name).replace(out / name)
        for name in {WEIGHTS, *TEXT_CONTENTS, *VIEW_FILES} - set(names):  # the replaced bundle's
            (out / name).unlink(missing_ok=True)
        flush_to_disk(out)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise FedPromptError(
            f"Cannot write {out}: {cause}. Check the path, its rights and the free space."
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                out.rmdir()  # succeeds only when nothing was written


def seal(manifest: Manifest, staging: Path) -> Manifest:
    """Write the manifest, with the checksums of the files beside it."""
    files = {name: FileEntry.of(staging / name) for name in manifest.identity.contents}
    manifest = manifest.model_copy(update={"files": files})
    (staging / MANIFEST).write_text(manifest.as_file(), "utf-8")
    return manifest
