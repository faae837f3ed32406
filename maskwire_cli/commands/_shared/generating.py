"""Loads the schema and the model for `generate` and `extract`, from a device's store or from files."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from device_agent.generation.active_grammars import ActiveGrammars, Pinned
from device_agent.generation.generator import Generator
from device_agent.generation.model import DEFAULT_CONTEXT, Model
from device_agent.store.reader import StoredExamples, StoreReader, read_version_file
from maskwire import Grammar, MaskwireError, Vocabulary
from maskwire.jsontools import jsontext
from maskwire.labels.example_checks import check_examples
from maskwire.labels.example_files import SheetOptions, read_example_file
from maskwire.labels.examples import Example
from maskwire.protocol.definitions import EXAMPLES, sha256_hex
from maskwire_cli.commands._shared.schema_files import read_schema_file
from maskwire_cli.render.output import print_warnings, progress


def pin_from_device(directory: Path, name: str, begun_with: str | None = None) -> Pinned:
    """Returns the active version, or the version `begun_with` of a resumed run if the device still has it."""
    store = StoreReader(directory)
    active = ActiveGrammars(store).get(name)
    if begun_with in (None, active.version):
        return active
    entry = store.manifest().schemas.get(name)
    for kept in entry.previous if entry else ():
        if kept.version == begun_with:
            progress(f"The device now runs {name} {active.version}; this run began with {begun_with}, and keeps it.")
            grammar = Grammar.open(store.blob_path(kept.artifact.sha256), active.grammar.vocabulary)
            examples = StoredExamples(store.blob_path(kept.files[EXAMPLES].sha256)) if EXAMPLES in kept.files else None
            adapter = read_version_file(store.blob_path(kept.adapter.sha256), "adapter") if kept.adapter else None
            active = replace(active, shadow=None)
            return replace(active, version=kept.version, grammar=grammar, stored_examples=examples, adapter=adapter)
    raise MaskwireError(
        f"cannot resume: the device no longer holds {name} {begun_with}, which the run began with; use another --output"
    )


def pin_from_file(path: Path, model: Path, encoding: str | None, defer: Collection[str]) -> Pinned:
    """Compiles a schema file for the model. A file has no version, so a hash of its content is used."""
    from compiler_worker import compile_schema

    schema, vocabulary = read_schema_file(path, encoding, defer).schema, Vocabulary.from_gguf(model)
    artifact = compile_schema(schema, vocabulary)
    print_warnings(artifact.warnings)
    version = f"sha256:{sha256_hex(jsontext.dumps(schema).encode())[:12]}"
    return Pinned(path.stem.encode(errors="replace").decode(), version, Grammar.from_bytes(artifact.data, vocabulary))


def read_examples(path: Path | None, grammar: Grammar, **sheet: Unpack[SheetOptions]) -> tuple[Example, ...] | None:
    """Reads and checks the file of `--examples`, so that a fault in it does not wait for the model to load."""
    if path is None:
        return None
    examples = tuple(read_example_file(path, grammar.schema, grammar.references, **sheet))
    print_warnings(check_examples(examples, grammar.schema, grammar.references))
    return examples


def open_generator(directory: Path | None, model: Path | None, options: Mapping[str, Any]) -> Generator | Model:
    """Loads the model: as a device's Generator if there is a `directory`, and otherwise on its own."""
    loading = {name: options[name] for name in ("threads", "gpu_layers", "speech_model", "projector")}
    loading["context"] = options["context"] or DEFAULT_CONTEXT
    if directory:
        return Generator(directory, model=model, **loading)
    assert model
    return Model(model, save_prefixes=True, **loading)  # its only schema is a file, which is on disk already
