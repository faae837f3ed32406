"""Adapter files with no weights, for tests that deliver an adapter and do not read with it."""

import json
import tempfile
from pathlib import Path

import gguf

from maskwire.adapter_file import FORMAT, FORMAT_KEY, INFO_KEY, LEARNED_KEY, adapter_fields, seal_adapter


def empty_adapter(schema, base, report=None, base_name="tiny"):
    info = {"base": base, "base_name": base_name, "fields": adapter_fields(schema), "report": report or {}}
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder, "adapter.gguf"), "llama")
        writer.add_uint32(FORMAT_KEY, FORMAT)
        writer.add_string(INFO_KEY, json.dumps(info))
        writer.add_array(LEARNED_KEY, b"none")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return seal_adapter(Path(folder, "adapter.gguf").read_bytes())
