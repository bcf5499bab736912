#!/usr/bin/env bash
# The serving install of docs/guides/jetsons.md and its tests, on an emulated Arm with JetPack 6's
# Python, pip and numpy. It needs qemu-user and micromamba, and the development environment.
# Usage: tests/aarch64/run.sh [PYTHON [OTHER TESTS]]. They must need no torch.
set -euo pipefail
cd "$(dirname "$0")/../.."
host_python=${1:-.venv/bin/python}
work=${AARCH64_FOLDER:-$PWD/.tools/aarch64}
system=$work/system

if ! hash qemu-aarch64 micromamba 2>/dev/null; then
    echo "This needs qemu-aarch64 (apt-get install qemu-user) and micromamba." >&2
    exit 1
fi

if [ ! -f "$system/bin/emulated-python" ]; then
    # Ubuntu 22.04 has this Python and this pip, and a newer C library.
    micromamba create -q -y -p "$system" --platform linux-aarch64 -c conda-forge \
        python=3.10 pip=22.0 sysroot_linux-aarch64=2.34
    # It is Python's sys.executable too, so that child processes are emulated without binfmt_misc.
    cat > "$system/bin/emulated-python" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -L "$system/aarch64-conda-linux-gnu/sysroot" -0 "\$0" "$system/bin/python3.10" "\$@"
SCRIPT
    chmod +x "$system/bin/emulated-python"
fi

"$host_python" -m tests.aarch64.prepare "$work/prepared"

unset PYTHONPATH
export QEMU_CPU=cortex-a76 # with an Orin's dot products, and like it without i8mm or SVE
python=$work/venv/bin/python
if [ ! -x "$python" ]; then
    "$system/bin/emulated-python" -m venv --system-site-packages --without-pip "$work/venv"
fi
# Emulated, pip takes many minutes over the dependencies, so the host unpacks Arm's wheels for it.
"$host_python" -m uv pip install -q --target "$work/venv/lib/python3.10/site-packages" \
    --python-platform aarch64-manylinux_2_34 --python-version 3.10 --only-binary :all: \
    -r pyproject.toml --extra cpu --extra tensorrt-cu12 --extra video 'numpy<2' \
    pytest onnx # these two for the tests alone
"$python" -m pip install -q -U pip
"$python" -m pip install -q --no-compile '.[cpu,tensorrt-cu12,video]' 'numpy<2'

export AARCH64_PREPARED=$work/prepared
# Away from the checkout, so that the installed package is the one tested.
rm -rf "$work/copy"
mkdir "$work/copy"
cp -r tests pyproject.toml "$work/copy"
cd "$work/copy"
tests=(
    tests/aarch64/on_arm.py
    tests/unit/test_engines.py::test_batches_of_none_one_the_most_and_one_more
)
[ $# -le 1 ] || tests=("${@:2}")
"$python" -m pytest -p tests.aarch64.without_torch -rsP --show-capture=stdout "${tests[@]}"
