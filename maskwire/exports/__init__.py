"""Exports the runtime and its data for devices that have no Python. Each target returns file contents by name."""

import re
from collections.abc import Mapping
from pathlib import Path

from maskwire.errors import MaskwireError
from maskwire.matching.grammar import Grammar
from maskwire.matching.vocabulary import Vocabulary
from maskwire.settings import Settings

RUNTIME = Path(__file__).parent.parent / "runtime"
MAX_NAME_CHARS = 64


class ExportError(MaskwireError):
    """A schema cannot be exported, or the toolchain cannot build the runtime."""


def check_export_name(name: str) -> None:
    """Refuse a name that cannot be part of a C identifier and of a file's name."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or len(name) > MAX_NAME_CHARS:
        raise ExportError(
            f"the name {name!r:.80} must be a lowercase letter and then letters, digits or '_', "
            f"{MAX_NAME_CHARS} at most; choose one with --name"
        )


def open_exportable(vocabulary: Vocabulary, artifacts: Mapping[str, bytes]) -> dict[str, Grammar]:
    """Open the artifacts. Refuse any that needs a check after generation, which an export cannot make."""
    grammars = {}
    for name, data in artifacts.items():
        check_export_name(name)
        grammars[name] = grammar = Grammar(data, vocabulary, f"the artifact of {name}")
        if grammar.is_locked:
            raise ExportError(f"every document of {name} is sensitive, and an export gives no grant")
        if grammar.deferred:
            raise ExportError(
                f"{name} leaves {grammar.deferred[0]} to be checked after generation, and an export has no validator"
            )
        if Settings.of(grammar.schema).privacy.webhook:
            raise ExportError(f"{name} must be checked by the rules webhook, which an export cannot call")
    return grammars
