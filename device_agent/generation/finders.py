"""Keeps a model's field finders, because one that has examples takes long to make."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import platformdirs

from device_agent.errors import GenerationError
from device_agent.fields import FieldFinder, ModelParts
from device_agent.fields.adapters import guard_fires, info_of
from device_agent.generation.schema_cache import tree_of
from device_agent.results import GenerationOptions
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar
from maskwire.adapter_file import AdapterError, adapter_misfit, read_adapter_file
from maskwire.jsontools import jsontext
from maskwire.labels.example_checks import check_examples
from maskwire.labels.example_files import read_example_file
from maskwire.labels.examples import Example, example_from_json, without_repeats
from maskwire.settings import Settings

MAX_FINDERS = 4  # for one grammar, which schemas with other examples may share

_Key = tuple[str, float, tuple[Example, ...], bytes | None]


class FinderCache:
    """Holds the latest finders of each open grammar. The caller must hold the model's lock."""

    def __init__(self, parts: ModelParts, *, saves_all_prefixes: bool = False) -> None:
        self._parts, self._saves_all_prefixes = parts, saves_all_prefixes
        self._finders: WeakKeyDictionary[Grammar, list[tuple[_Key, FieldFinder]]] = WeakKeyDictionary()

    def get(self, grammar: Grammar, options: GenerationOptions, origin: RegisteredSchema | None) -> FieldFinder:
        """Returns the finder for the call's adapter or examples, or else for those of the version."""
        given, settings = options.get("examples"), Settings.of(grammar.schema)
        if (adapter := options.get("adapter")) is not None:
            if given is not None:
                raise GenerationError("give an adapter or examples, not both: an adapter has learned its examples")
            adapter = adapter if isinstance(adapter, bytes) else read_adapter_file(Path(adapter))
        elif given is None and origin and origin.adapter and info_of(origin.adapter).base == self._parts.base:
            adapter = origin.adapter
        own = origin.examples() if origin and adapter is None and given is None else ()
        examples = given_examples(given, grammar.unbound) if given is not None else tuple(own)
        key, kept = (
            (settings.instructions, settings.precision, examples, adapter),
            self._finders.setdefault(grammar, []),
        )
        finder = next((finder for other, finder in kept if other == key), None)
        if finder is None:
            if given is not None:  # a version's examples were checked when it was published
                check_examples(examples, grammar.unbound.schema, grammar.unbound.references)
            if adapter is not None:
                check_adapter(adapter, grammar, self._parts.base)
            # A schema that a program has built may hold its user's data, and a bound list always does.
            is_public = self._saves_all_prefixes or bool(origin and origin.cache_dir)
            finder = FieldFinder(
                self._parts,
                tree_of(grammar),
                grammar.vocabulary,
                instructions=settings.instructions,
                examples=without_repeats(examples),
                adapter=adapter,
                precision=settings.precision,
                cache_dir=(origin and origin.cache_dir) or Path(platformdirs.user_cache_dir("maskwire"), "learned"),
                schema_text=jsontext.dumps([grammar.schema, dict(grammar.references)]),
                saves_prefix=is_public and grammar.unbound is grammar,
            )
        kept[:] = [(key, finder), *(each for each in kept if each[1] is not finder)][:MAX_FINDERS]
        return finder

    def is_stopped(self, options: GenerationOptions, origin: RegisteredSchema | None, text: str) -> bool:
        """Returns whether the semantic guard of the call's adapter, or else of the version's, fires on `text`."""
        adapter = options.get("adapter") or (origin.adapter if origin else None)
        data = adapter if isinstance(adapter, bytes | None) else read_adapter_file(Path(adapter))
        return data is not None and guard_fires(self._parts, data, text)


def check_adapter(adapter: bytes, grammar: Grammar, base: str) -> None:
    """Raises AdapterError if an adapter was trained for another schema, or on a model with another fingerprint."""
    info = info_of(adapter)
    if info.base != base:
        raise AdapterError(f"the adapter was trained on {info.base_name}, and this model file is another model")
    if grammar.schema is None or tree_of(grammar).kind == "written":
        raise AdapterError("this schema has no values to find in a text, so it cannot use an adapter")
    if misfit := adapter_misfit(info, grammar.unbound.schema, grammar.unbound.references):
        raise AdapterError(f"the adapter does not fit: {misfit}")


def given_examples(given: Sequence[Any] | str | os.PathLike[str], grammar: Grammar) -> tuple[Example, ...]:
    """Returns what the `examples` option holds now."""
    if isinstance(given, str | os.PathLike):
        return tuple(read_example_file(Path(given), grammar.schema, grammar.references))
    if isinstance(given, Mapping | bytes) or not isinstance(given, Sequence):
        raise GenerationError(f'examples must be a path, or a list of {{"text", "document"}}, not {given!r:.80}')
    numbered = enumerate(given, 1)
    return tuple(each if isinstance(each, Example) else example_from_json(each, f"example {n}") for n, each in numbered)
