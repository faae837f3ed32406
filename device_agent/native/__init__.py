"""The C API for native applications beside the agent. It ships as source, to be built into the application."""

from pathlib import Path

from maskwire.exports.c import runtime_files, with_includes


def source_files() -> dict[str, bytes]:
    names = ("maskwire_store.h", "maskwire_store.c")
    return runtime_files() | {name: with_includes(Path(__file__).parent / name).encode() for name in names}
