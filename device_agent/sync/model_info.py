"""Reads what sync needs to know about a model: its hash, and its vocabulary's fingerprint."""

from pathlib import Path

import msgspec

from device_agent.store.reader import stamp_of
from device_agent.store.records import ModelFile
from maskwire.errors import VocabularyError
from maskwire.tokenizers.gguf_header import read_header
from maskwire.tokenizers.gguf_shards import count_tensors, model_sha256, shard_paths


class ModelInfo(msgspec.Struct, frozen=True):
    """A model's hash and fingerprint. `vocabulary` is None if the tokenizer was not read."""

    file: ModelFile
    vocabulary: str | None


def storable_path(model: Path) -> str:
    """Returns the absolute path as text that JSON can hold."""
    try:
        return str(model.absolute()).encode().decode()
    except UnicodeEncodeError:
        raise VocabularyError(f"the model's path is not UTF-8, and so cannot be stored: {str(model)!a}") from None


def model_stamp(model: Path) -> tuple[int, ...]:
    """Returns the metadata of the model's files. It differs after a write to any shard."""
    return tuple(number for path in shard_paths(model) for number in stamp_of(path))


def read_model_info(model: Path, *, tokenizer: bool) -> ModelInfo:
    """Hashes the model. With `tokenizer`, it also reads the tokens, to find the vocabulary's fingerprint."""
    from maskwire.matching.vocabulary import fingerprint_of
    from maskwire.tokenizers.gguf import read_gguf

    stamp, sha256, base = model_stamp(model), model_sha256(model), _read_base(model)
    vocabulary = fingerprint_of(*read_gguf(model)) if tokenizer else None
    if model_stamp(model) != stamp:
        raise VocabularyError(f"the model {model} changed while it was being read: try again")
    return ModelInfo(ModelFile(sha256, stamp, base), vocabulary)


def _read_base(model: Path) -> str:
    """Returns "" for a file with no weights. With a given vocabulary, the model need not even be a GGUF."""
    from maskwire.adapter_file import base_fingerprint

    try:
        return base_fingerprint(model) if count_tensors(model, read_header(model)) else ""
    except VocabularyError:
        return ""
