"""The size of each role's install, in a fresh environment and with compiled bytecode, as pip has.

Run: python -m benchmarks.installs [EXTRAS ...], as in `cpu cpu,video`. It downloads the packages.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
WITHOUT_TORCH = ["", "secure", "serve", "api", "cpu", "cpu,video,api"]


def megabytes(extras: str) -> float:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--python", folder, "--compile-bytecode"]
        subprocess.run([*uv, *install, f"fedprompt[{extras}] @ {ROOT.as_uri()}"], check=True)
        files = Path(folder, "lib").rglob("*")
        return sum(path.stat().st_size for path in files if path.is_file()) / 1e6


if __name__ == "__main__":
    for extras in sys.argv[1:] or WITHOUT_TORCH:
        print(f"fedprompt[{extras}]: {megabytes(extras):.0f} MB", flush=True)
