"""Converts SmolLM2, SmolVLM's text model or Granite 4.0 (without Mamba layers) to a quantised GGUF, without torch."""

import ctypes
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from numpy.typing import NDArray

from device_agent.llama.bindings import last_error, llama
from maskwire.errors import MaskwireError

SOURCE_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
TEMPLATE_FILE = "chat_template.jinja"

_SMOLLM_TOKENS = 49152
_VISION_PREFIXES = ("model.vision_model.", "model.connector.")


def quantisation_for(source: Path) -> str:
    """Return the 4-bit type that suits the model in `source`. Raises if it is of a kind that cannot be converted."""
    try:
        config = json.loads((source / SOURCE_FILES[0]).read_bytes())
    except (OSError, ValueError) as error:
        raise MaskwireError(f"cannot read {source / SOURCE_FILES[0]}: {error}") from None
    is_plain = not (
        config.get("rope_scaling") or config.get("num_local_experts") or "mamba" in config.get("layer_types", ())
    )
    if is_plain and (source / SOURCE_FILES[3]).exists():
        if config.get("model_type") == "granitemoehybrid":
            return "Q4_K_M"
        if config.get("model_type") == "llama" and config.get("vocab_size") == _SMOLLM_TOKENS:
            return "Q4_0"
    raise MaskwireError("only Granite 4.0 and SmolLM2 can be quantised here: give this model's GGUF file with --model")


def convert(source: Path, target: Path, name: str, quantisation: str) -> None:
    """Convert the SOURCE_FILES in the folder `source`. While it runs, a 16-bit copy is kept beside `target`.

    `quantisation` is llama.cpp's name, such as Q4_K_M. A chat template that is not in the tokenizer's configuration
    is read from TEMPLATE_FILE.
    """
    config, tokenizer, tokenizer_config = (json.loads((source / name).read_bytes()) for name in SOURCE_FILES[:3])
    if "text_config" in config:
        config = _text_config(config, tokenizer, tokenizer_config)
    is_granite = config["model_type"].startswith("granite")
    unquantised = target.with_suffix(".f16")
    try:
        writer = gguf.GGUFWriter(unquantised, "granite" if is_granite else "llama")
        writer.add_name(name)
        _add_dimensions(writer, config)
        if is_granite:
            _add_granite_scales(writer, config)
        writer.add_tokenizer_pre("dbrx" if is_granite else "smollm")
        _add_tokenizer(writer, tokenizer, config)
        writer.add_chat_template(tokenizer_config.get("chat_template") or (source / TEMPLATE_FILE).read_text("utf-8"))
        _add_tensors(writer, source / SOURCE_FILES[3], config)
        write_file(writer)
        parameters = llama.llama_model_quantize_default_params()
        parameters.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{quantisation}")
        if llama.llama_model_quantize(os.fsencode(unquantised), os.fsencode(target), ctypes.pointer(parameters)):
            raise MaskwireError(f"llama.cpp could not quantise {source}: {last_error()}")
    finally:
        unquantised.unlink(missing_ok=True)


def write_file(writer: gguf.GGUFWriter) -> None:
    """Write all that was added to `writer`, and close it."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_weights(path: Path, *, vision: bool = False) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield the tensors of the text model in a safetensors file, or else those that read images."""
    with SafetensorsLocal(path) as tensors:
        for name, tensor in tensors.items():
            if name.startswith(_VISION_PREFIXES) != vision:
                continue
            if tensor.dtype not in ("BF16", "F16", "F32"):
                raise MaskwireError(f"{path}: the tensor {name} is {tensor.dtype}, and only floats can be converted")
            weights = gguf.dequantize(tensor.mmap_bytes(), gguf.GGMLQuantizationType[tensor.dtype])
            yield name, weights.reshape(tensor.shape)


def _text_config(config: dict[str, Any], tokenizer: dict[str, Any], tokenizer_config: dict[str, Any]) -> dict[str, Any]:
    """Return the configuration of a vision model's text part. It names the end token of the model it was built on."""
    ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    own = {f"{role}_token_id": ids[tokenizer_config[f"{role}_token"]] for role in ("bos", "eos")}
    return {**config["text_config"], **own}


def _add_dimensions(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_granite_scales(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    added = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    ids = ids | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([added.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _weights(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield the tensors under Llama's names. Granite keeps a layer's gate and up projections in one tensor."""
    for name, weights in read_weights(path):
        if "shared_mlp.input_linear" in name:
            for part, half in zip(("mlp.gate_proj", "mlp.up_proj"), np.split(weights, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", part), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj").replace(".text_model.", "."), weights


def _add_tensors(writer: gguf.GGUFWriter, path: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in _weights(path):
        if (gguf_name := names.get_name(name, try_suffixes=(".weight",))) is None:
            raise MaskwireError(f"{path}: llama.cpp has no place for the tensor {name}")
        if heads := rotary_heads.get(name.split(".")[-2]):
            # Rotary pairs lie half a head apart in this layout, and side by side in llama.cpp's.
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(gguf_name, np.array(weights, dtype=np.float16 if weights.ndim > 1 else np.float32))
