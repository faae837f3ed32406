"""The file that `maskwire train` writes: a GGUF LoRA that also holds all that a device needs to read with it.

Two metadata keys are ours: INFO_KEY is an `AdapterInfo` as JSON, and LEARNED_KEY holds the taggers and the calibration.
The file ends with the SHA-256 of the bytes before it, because llama.cpp does not notice damaged weights.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from maskwire.errors import MaskwireError, VocabularyError
from maskwire.inspection.field_tree import MAX_FIELDS, field_tree, leaves_of
from maskwire.resources.schemas import MAX_ADAPTER_BYTES
from maskwire.tokenizers.gguf_header import parse_header, read_header
from maskwire.tokenizers.gguf_shards import shard_paths

FORMAT = 1
FORMAT_KEY, INFO_KEY, LEARNED_KEY = "maskwire.format", "maskwire.info", "maskwire.learned"

_DIGEST_SIZE = 32
_FIRST_NORMS = re.compile(r"blk\.[0-3]\.\w*norm\.weight")


class AdapterError(MaskwireError):
    """An adapter cannot be read, or does not fit its schema or model."""


@dataclass(frozen=True)
class AdapterInfo:
    """What an adapter was trained for. `base` is a `base_fingerprint`, and `fields` is from `adapter_fields`."""

    base: str
    base_name: str
    fields: dict[str, str]
    report: dict[str, Any]


def base_fingerprint(model: Path) -> str:
    """Returns what all quantisations of one model share: a hash of the first norms, which are never quantised."""
    norms = {}
    for path in shard_paths(model):
        places = read_header(path).vectors
        with path.open("rb") as file:
            for name, (offset, size) in places.items():
                if _FIRST_NORMS.fullmatch(name):
                    file.seek(offset)
                    norms[name] = file.read(size)
    return hashlib.sha256(b"".join(name.encode() + norms[name] for name in sorted(norms))).hexdigest()


def adapter_fields(schema: Any, references: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Returns the source of each field that is found in a text, by a name such as `/items/*/price`."""
    leaves = islice(leaves_of(field_tree(schema, references)), MAX_FIELDS)
    return {"".join(f"/{'*' if step is None else step}" for step in leaf.path): leaf.kind for leaf in leaves}


def adapter_misfit(info: AdapterInfo, schema: Any, references: Mapping[str, Any] | None = None) -> str | None:
    """Returns why the adapter cannot serve a schema, or None. A field that was added since is no obstacle."""
    fields = adapter_fields(schema, references)
    for name, source in info.fields.items():
        if fields.get(name) != source:
            change = f"is {fields[name]} in this one" if name in fields else "is not found in the text by this one"
            return f"it was trained for another schema: the {source} field {name or 'at the root'} {change}"
    return None


def seal_adapter(gguf: bytes) -> bytes:
    """Returns a finished adapter file."""
    return gguf + hashlib.sha256(gguf).digest()


def read_adapter_file(path: Path | str) -> bytes:
    """Reads and checks an adapter file."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_ADAPTER_BYTES + 1)
        read_adapter_info(data)
    except OSError as error:
        raise AdapterError(f"cannot read {path}: {error.strerror}") from None
    except AdapterError as error:
        raise AdapterError(f"{path}: {error}") from None
    return data


def read_adapter_info(data: bytes) -> AdapterInfo:
    """Checks an adapter, and returns what it was trained for."""
    return unpack_adapter(data)[0]


def unpack_adapter(data: bytes) -> tuple[AdapterInfo, bytes]:
    """Checks an adapter, and returns its two values of metadata."""
    if len(data) > MAX_ADAPTER_BYTES:
        raise AdapterError(f"this is no adapter: it is larger than the limit of {MAX_ADAPTER_BYTES >> 20} MiB")
    try:
        metadata = parse_header(data).metadata
    except VocabularyError as error:
        raise AdapterError(f"this is no adapter: {error}") from None
    if FORMAT_KEY not in metadata:
        raise AdapterError("this GGUF file is not an adapter that `maskwire train` wrote")
    if metadata[FORMAT_KEY] != FORMAT:
        raise AdapterError(f"the adapter has format {metadata[FORMAT_KEY]!r:.20}, and this Maskwire reads {FORMAT}")
    if seal_adapter(data[:-_DIGEST_SIZE]) != data:
        raise AdapterError("the adapter is truncated or damaged")
    try:
        info = AdapterInfo(**json.loads(metadata[INFO_KEY]))
        if not re.fullmatch("[0-9a-f]{64}", info.base) or not isinstance(info.base_name, str):
            raise ValueError("no base model")
        return AdapterInfo(info.base, info.base_name, dict(info.fields), dict(info.report)), bytes(
            metadata[LEARNED_KEY]
        )
    except (KeyError, TypeError, ValueError, RecursionError):
        raise AdapterError("the adapter does not say what it was trained for") from None
