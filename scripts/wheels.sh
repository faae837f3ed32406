#!/usr/bin/env bash
# Builds Maskwire's abi3 wheel for Linux on x86-64 and on aarch64, into OUT/ARCHITECTURE/. Beside each goes a wheel of
# every dependency of the base install, so that a device needs neither a compiler nor a network to install them.
#
# usage: wheels.sh OUT [PYTHON_VERSION]    The version is that of the devices. Only the dependencies depend on it.
# It needs build, auditwheel and patchelf from PyPI on PATH, and a C compiler for both processors.
set -euo pipefail
out=$(realpath --canonicalize-missing "$1")
python_version=${2:-3.11}
cd "$(dirname "$0")/.."
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT

# The wheels are built from the source archive, so nothing from an earlier build gets into them.
python3 -m build --sdist --outdir "$work" .
tar --extract --file "$work"/maskwire-*.tar.gz --directory "$work"

for architecture in x86_64 aarch64; do
    compiler=$architecture-linux-gnu-gcc
    command -v "$compiler" >/dev/null || { echo "error: $compiler is missing; install gcc-${architecture/_/-}-linux-gnu" >&2; exit 1; }
    # Both processors are 64-bit and little-endian, so this machine's pyconfig.h serves for the stable ABI of either.
    # Debian's Python looks for that header in a folder that is named after the processor.
    mkdir -p "$work/include/$architecture-linux-gnu"
    for headers in "/usr/include/$(uname -m)-linux-gnu"/python3*; do
        [ ! -d "$headers" ] || ln -s "$headers" "$work/include/$architecture-linux-gnu/"
    done
    CC=$compiler LDSHARED="$compiler -shared" CFLAGS="-DNDEBUG -I$work/include" _PYTHON_HOST_PLATFORM=linux-$architecture \
        python3 -m build --wheel --outdir "$work/$architecture" "$work"/maskwire-*/
    auditwheel repair --wheel-dir "$work/$architecture/tagged" "$work/$architecture"/*.whl

    # pip does not take an older manylinux tag for a newer one, so all up to glibc 2.28 are listed.
    platforms=(--platform "manylinux2014_$architecture")
    for glibc in {17..28}; do platforms+=(--platform "manylinux_2_${glibc}_$architecture"); done
    rm -f "$out/$architecture"/*.whl
    python3 -m pip download --dest "$out/$architecture" --constraint constraints.txt --only-binary :all: \
        --python-version "$python_version" "${platforms[@]}" "$work/$architecture"/tagged/*.whl
done
ls "$out"/*/maskwire-*.whl
