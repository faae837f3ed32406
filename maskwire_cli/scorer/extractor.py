"""Extracts from a text with a version, as a device would. It keeps the model and the last few versions loaded."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple, get_args

from compiler_worker import compile_schema
from device_agent.conversion import find_mentions
from device_agent.errors import GenerationError, ModelError
from device_agent.generation.model import Model
from device_agent.results import GenerationOptions
from device_agent.tools.functions import Function
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar, Vocabulary
from maskwire.extraction_tasks import ExtractedField, Extraction, ExtractionTask, ProgressCallback, SchemaWithExamples
from maskwire.inspection.field_tree import FieldTarget
from maskwire.jsontools import jsontext
from maskwire.labels.examples import Example, parse_examples
from maskwire.protocol.definitions import adapter_kind, one_line
from maskwire.tokenizers.gguf_shards import model_sha256
from maskwire_cli.scorer.function_calls import called_with

KEPT_VERSIONS = 4

_CONVERTED = [target for target in get_args(FieldTarget) if target != "string"]


class _LoadedVersion(NamedTuple):
    grammar: Grammar
    examples: tuple[Example, ...]
    adapter: bytes | None


class ModelExtractor:
    """Holds the model at `path`. Scores are stored under `sha256`, so it refuses a file that has changed."""

    def __init__(self, path: Path, sha256: str, threads: int | None) -> None:
        self._model, self._vocabulary = Model(path, threads=threads), Vocabulary.from_gguf(path)
        self._is_same_file = model_sha256(path) == sha256
        self._versions: dict[str, _LoadedVersion] = {}

    def __call__(self, task: ExtractionTask, on_progress: ProgressCallback) -> Extraction:
        if not self._is_same_file or self._model.is_stale():
            raise ModelError(f"the model file {self._model.path.name} has changed: restart the worker")
        version = self._load(task.version)
        time = datetime.fromisoformat(task.reference_time) if task.reference_time else None
        try:
            if task.function:
                origin = RegisteredSchema(task.function, "", examples=lambda: version.examples)
                found = called_with(self._model, Function(task.function, "", version.grammar, origin), task.text, time)
            else:
                taught: GenerationOptions = (
                    {"adapter": version.adapter} if version.adapter else {"examples": version.examples}
                )
                options = taught | {"reference_time": time, "on_progress": on_progress}
                found = self._model.generate(version.grammar, task.text, **options).fields
        except ModelError:
            raise
        except GenerationError as error:
            return Extraction(error=one_line(error))
        if found is None:
            return Extraction(error="the model did not call the function")
        fields = {
            pointer: ExtractedField(jsontext.dumps(each.value), each.span, each.confidence, each.review, each.message)
            for pointer, each in found.items()
        }
        mentions = {
            target: [
                (each.start, each.end, jsontext.dumps(each.value))
                for each in find_mentions(task.text, target, time)
                if each.value is not None
            ]
            for target in (_CONVERTED if task.mentions else ())
        }
        return Extraction(fields, mentions=mentions)

    def _load(self, version: SchemaWithExamples) -> _LoadedVersion:
        if (loaded := self._versions.pop(version.sha256, None)) is None:
            schema, references = version.schema.load()
            artifact = compile_schema(schema, self._vocabulary, references=references)
            grammar = Grammar.from_bytes(artifact.data, self._vocabulary)
            adapter = version.files.get(adapter_kind(self._model.parts.base))
            loaded = _LoadedVersion(grammar.grant(grammar.grants), tuple(parse_examples(version.examples)), adapter)
            if len(self._versions) >= KEPT_VERSIONS:
                del self._versions[next(iter(self._versions))]
        self._versions[version.sha256] = loaded
        return loaded
