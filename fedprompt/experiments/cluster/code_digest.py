"""Whether two machines run the same fedprompt. A researcher's edit changes no version number."""

import hashlib
import os
from pathlib import Path

import fedprompt


def code_digest() -> str:
    root = Path(fedprompt.__file__).parent
    walk = os.walk(root, followlinks=True)  # a checkout links its four top-level folders
    paths = [Path(folder, name) for folder, _, names in walk for name in names]
    digest = hashlib.sha256()
    for path in sorted(path for path in paths if path.suffix == ".py"):
        digest.update(path.relative_to(root).as_posix().encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()
