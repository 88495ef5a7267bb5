#!/usr/bin/env bash
# Trains small models on aarch64, under qemu-user, and compares them with this machine's results.
# Needs Debian's qemu-user and mmdebstrap. The argument is a folder for about 1 GB, which a
# second run uses again.
set -euo pipefail
work=$(realpath -m "${1:?usage: tests/aarch64/run.sh FOLDER}")
cd "$(dirname "$0")/../.."

if [ ! -e "$work/installed" ]; then
    python3 -m venv "$work/host"
    "$work/host/bin/pip" install --quiet --editable .
    rm -rf "$work/root"
    mmdebstrap --quiet --variant=extract --architectures=arm64 \
        --include=python3.11,libstdc++6,libgomp1 bookworm "$work/root"
    "$work/host/bin/pip" install --quiet --upgrade --target "$work/packages" --only-binary :all: \
        --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 .
    touch "$work/installed"
fi

"$work/host/bin/python" tests/aarch64/results.py record "$work/results.npz"
# qemu shows LLVM the host's /proc/cpuinfo, so the target is named.
PYTHONPATH="$PWD:$work/packages" IMPERATIVE_CACHE_DIR="$work/kernels" \
    NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon,+fp-armv8 \
    qemu-aarch64 -cpu neoverse-n1 -L "$work/root" "$work/root/usr/bin/python3.11" \
    tests/aarch64/results.py compare "$work/results.npz"
