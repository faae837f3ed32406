"""Fetches a SmolVLM model, and converts it to the two files that llama.cpp runs: a text model and a projector."""

import hashlib
import json
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from maskwire.errors import MaskwireError
from maskwire_cli.hub.convert import SOURCE_FILES, read_weights, write_file
from maskwire_cli.hub.models import _cached, fetch_base, fetch_files

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PREPROCESSOR_FILE = "preprocessor_config.json"

_FILES = (*SOURCE_FILES, PREPROCESSOR_FILE)
# On x86, llama.cpp encodes an image up to a third faster in BF16 than in F16 or Q8_0. On ARM it has no fast BF16.
_PROJECTOR_TYPE = "BF16" if platform.machine().lower() in ("x86_64", "amd64") else "F16"


class VisionFiles(NamedTuple):
    """The GGUF files of a model that reads images."""

    model: Path
    projector: Path


def vision_model(base: str, progress: Callable[[str], None]) -> VisionFiles:
    """Return the files of a SmolVLM model, converted once. `base` is its name on the hub, or its folder."""
    if Path(base).is_dir():
        name = f"{Path(base).resolve().name}-{_digest(Path(base))}"
    else:
        name = base.removeprefix("HuggingFaceTB/").replace("/", "--")

    def fetch() -> Path:
        folder = fetch_base(base, progress)
        if _read_json(folder / SOURCE_FILES[0]).get("model_type") != "idefics3":
            raise MaskwireError(
                f"{base} is not a SmolVLM model, so it cannot be converted here: "
                f"give its GGUF file with --model, and its projector with --projector"
            )
        return folder if Path(base).is_dir() else fetch_files(base, _FILES, lambda _: None)

    model = _cached(name, "Q8_0", fetch, progress)
    projector = model.with_name(f"{name}-projector-{_PROJECTOR_TYPE}.gguf")
    if not projector.exists():
        with tempfile.TemporaryDirectory(dir=model.parent) as scratch:
            convert_projector(fetch(), Path(scratch, projector.name), name)
            Path(scratch, projector.name).replace(projector)
    return VisionFiles(model, projector)


def convert_projector(source: Path, target: Path, name: str) -> None:
    """Write the image encoder of the model in the folder `source`, and the layer that joins it to the text model.

    The file names no size to scale images to. So llama.cpp cuts an image into as many tiles as its own size needs.
    """
    config, preprocessor = _read_json(source / SOURCE_FILES[0]), _read_json(source / PREPROCESSOR_FILE)
    vision = config["vision_config"]
    writer = gguf.GGUFWriter(target, "clip")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_name(name)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(preprocessor["image_mean"])
    writer.add_vision_image_std(preprocessor["image_std"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for tensor, weights in read_weights(source / SOURCE_FILES[3], vision=True):
        if (gguf_name := names.get_name(tensor, try_suffixes=(".weight", ".bias"))) is None:
            raise MaskwireError(f"{source}: llama.cpp has no place for the tensor {tensor}")
        stored = gguf.GGMLQuantizationType["F32" if weights.ndim == 1 or ".embeddings." in tensor else _PROJECTOR_TYPE]
        writer.add_tensor(gguf_name, gguf.quantize(np.array(weights), stored), raw_dtype=stored)
    write_file(writer)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise MaskwireError(f"cannot read {path}: {error}") from None


def _digest(folder: Path) -> str:
    if missing := [file for file in _FILES if not (folder / file).is_file()]:
        raise MaskwireError(f"{folder} lacks {', '.join(missing)}, so it is not the folder of a SmolVLM model")
    with (folder / SOURCE_FILES[3]).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
