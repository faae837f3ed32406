"""Keeps a model's field finders, because one that has examples takes long to make."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import platformdirs

from device_agent.errors import GenerationError
from device_agent.fields import FieldFinder, ModelParts
from device_agent.generation.schema_cache import tree_of
from device_agent.results import GenerationOptions
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar
from maskwire.jsontools import jsontext
from maskwire.labels.example_checks import check_examples
from maskwire.labels.example_files import read_example_file
from maskwire.labels.examples import Example, example_from_json, without_repeats
from maskwire.settings import Settings

MAX_FINDERS = 4  # for one grammar, which schemas with other examples may share

_Key = tuple[str, float, tuple[Example, ...]]


class FinderCache:
    """Holds the latest finders of each open grammar. The caller must hold the model's lock."""

    def __init__(self, parts: ModelParts) -> None:
        self._parts = parts
        self._finders: WeakKeyDictionary[Grammar, list[tuple[_Key, FieldFinder]]] = WeakKeyDictionary()

    def get(self, grammar: Grammar, options: GenerationOptions, origin: RegisteredSchema | None) -> FieldFinder:
        """Returns the finder for the call's examples, or else for those of the version."""
        given, settings = options.get("examples"), Settings.of(grammar.schema)
        examples = _read(given, grammar.unbound) if given is not None else tuple(origin.examples() if origin else ())
        key, kept = (settings.instructions, settings.precision, examples), self._finders.setdefault(grammar, [])
        finder = next((finder for other, finder in kept if other == key), None)
        if finder is None:
            if given is not None:  # a version's examples were checked when it was published
                check_examples(examples, grammar.unbound.schema, grammar.unbound.references)
            finder = FieldFinder(
                self._parts,
                tree_of(grammar),
                grammar.vocabulary,
                instructions=settings.instructions,
                examples=without_repeats(examples),
                precision=settings.precision,
                cache_dir=(origin and origin.cache_dir) or Path(platformdirs.user_cache_dir("maskwire"), "learned"),
                schema_text=jsontext.dumps([grammar.schema, dict(grammar.references)]),
            )
        kept[:] = [(key, finder), *(each for each in kept if each[1] is not finder)][:MAX_FINDERS]
        return finder


def _read(given: Sequence[Any] | str | os.PathLike[str], grammar: Grammar) -> tuple[Example, ...]:
    if isinstance(given, str | os.PathLike):
        return tuple(read_example_file(Path(given), grammar.schema, grammar.references))
    if isinstance(given, Mapping | bytes) or not isinstance(given, Sequence):
        raise GenerationError(f'examples must be a path, or a list of {{"text", "document"}}, not {given!r:.80}')
    numbered = enumerate(given, 1)
    return tuple(each if isinstance(each, Example) else example_from_json(each, f"example {n}") for n, each in numbered)
