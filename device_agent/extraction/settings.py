"""Records the settings that shape a row's result. A run resumes only if all of them are the same."""

import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from device_agent.generation.active_grammars import Pinned
from device_agent.generation.loaded_models import DeliveredProjector
from device_agent.generation.model import DEFAULT_CONTEXT
from device_agent.store.reader import Store
from maskwire.jsontools import jsontext
from maskwire.labels.examples import Example, dump_examples
from maskwire.protocol.definitions import sha256_hex
from maskwire.tables.field_names import AUDIO_FIELDS, IMAGE_FIELDS, find_name
from maskwire.tokenizers.gguf_shards import model_sha256

_DIGITS = 12


def settings_of(
    pinned: Pinned, model: Path | str, options: dict[str, Any], examples: Sequence[Example] | None
) -> dict[str, Any]:
    """Returns the settings. The schema is hashed, since another registry may reuse its name and version.

    `model` is a file, or the name of a server's model.
    """
    schema = jsontext.dumps([pinned.grammar.schema, pinned.grammar.references])
    return {
        "model": model_sha256(model)[:_DIGITS] if isinstance(model, Path) else f"server {model}",
        "schema": sha256_hex(schema.encode())[:_DIGITS],
        "context": options["context"] or DEFAULT_CONTEXT,
        **{name: options[name] for name in ("max_tokens", "cloud", "share")},
        "rules": [_rule(rule) for rule in options["rules"]],
        **({"grant": sorted(options["grant"])} if options.get("grant") else {}),
        **({"bind": sha256_hex(jsontext.dumps(options["bind"]).encode())[:_DIGITS]} if options.get("bind") else {}),
        **({"adapter": sha256_hex(options["adapter"])[:_DIGITS]} if options.get("adapter") else {}),
        **{name: _file_hash(options[name]) for name in ("speech_model", "projector") if options.get(name)},
        **({"language": options["language"]} if options.get("language") else {}),
        "maskwire": version("maskwire"),
        **({} if examples is None else {"examples": sha256_hex(dump_examples(examples))[:_DIGITS]}),
    }


def media_models_for(store: Store, model: Path, columns: Sequence[str], options: dict[str, Any]) -> dict[str, Path]:
    """Returns the options that fix the delivered models for a run. One that no column needs is left out."""
    found = {
        "speech_model": store.snapshot().speech_model_path if find_name(columns, AUDIO_FIELDS) else None,
        "projector": DeliveredProjector(store, model)() if find_name(columns, IMAGE_FIELDS) else None,
    }
    return {name: path for name, path in found.items() if path and not options.get(name)}


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


def _rule(target: str) -> str:
    """Returns `MODULE:FUNCTION`, with a hash of that module's file and of the file that defines the function."""
    modules = sys.modules.get(target.partition(":")[0]), inspect.getmodule(pkgutil.resolve_name(target))
    files = dict.fromkeys(Path(getattr(module, "__file__", None) or "") for module in modules)
    return f"{target}@{sha256_hex(b''.join(file.read_bytes() for file in files if file.is_file()))[:_DIGITS]}"
