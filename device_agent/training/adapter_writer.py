"""Writes an adapter in the layout that llama.cpp loads and `maskwire.adapter_file` describes."""

import dataclasses
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from device_agent.fields.learning.learned import Learned
from maskwire.adapter_file import FORMAT, FORMAT_KEY, INFO_KEY, LEARNED_KEY, AdapterInfo, seal_adapter


def adapter_bytes(
    architecture: str, tensors: Mapping[str, NDArray[np.float16]], alpha: float, info: AdapterInfo, learned: Learned
) -> bytes:
    """Returns the whole file."""
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(path := Path(folder, "adapter.gguf"), architecture)
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, alpha)
        writer.add_uint32(FORMAT_KEY, FORMAT)
        writer.add_string(INFO_KEY, json.dumps(dataclasses.asdict(info)))
        writer.add_array(LEARNED_KEY, learned.to_bytes())
        for name, tensor in tensors.items():
            writer.add_tensor(name, tensor)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return seal_adapter(path.read_bytes())
