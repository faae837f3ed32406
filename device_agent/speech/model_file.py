"""Writes a Whisper model from the hub as a whisper.cpp file. `maskwire.model_file` describes that format."""

import hashlib
import json
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from device_agent.errors import ModelError
from maskwire.model_file import (
    WHISPER_FREQUENCIES,
    WHISPER_MAGIC,
    UnusableModelError,
    WhisperSizes,
    read_whisper_header,
)
from maskwire.system.files import open_atomically
from maskwire.tokenizers.spelling import byte_level

SOURCE_FILES = ("config.json", "vocab.json", "model.safetensors")

_F32, _F16, _Q8_0 = 0, 1, 8
_FILE_TYPE = 2007  # Q8_0, in version 2 of the quantisation
_RENAMED = {
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    r"self_attn_layer_norm": "attn_ln",
    r"encoder_attn_layer_norm": "cross_attn_ln",
    r"final_layer_norm": "mlp_ln",
    r"self_attn": "attn",
    r"encoder_attn": "cross_attn",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "out",
    r"fc1": "mlp.0",
    r"fc2": "mlp.2",
    r"embed_positions\.weight": "positional_embedding",
    r"embed_tokens": "token_embedding",
    r"encoder\.layer_norm": "encoder.ln_post",
    r"decoder\.layer_norm": "decoder.ln",
}


def model_file_of(path: Path, progress: Callable[[str], None] = lambda _message: None) -> Path:
    """Returns `path` if it is a file. A folder in the hub's layout is converted once, into the user's cache folder."""
    if not path.is_dir():
        return path
    if missing := [name for name in SOURCE_FILES if not (path / name).is_file()]:
        raise ModelError(f"{path} is not a Whisper model: it has no {missing[0]}")
    stamps = [
        (str(file := (path / name).resolve()), (each := file.stat()).st_size, each.st_mtime_ns) for name in SOURCE_FILES
    ]
    digest = hashlib.sha256(json.dumps(stamps).encode()).hexdigest()[:12]
    if not (target := platformdirs.user_cache_path("maskwire") / "models" / f"whisper-{digest}-Q8_0.bin").exists():
        progress(f"Converting the speech model to {target} (once)")
        target.parent.mkdir(parents=True, exist_ok=True)
        convert(path, target)
    return target


def convert(folder: Path, target: Path) -> None:
    """Writes the model in `folder` with 8-bit weights."""
    from safetensors import SafetensorError, safe_open

    try:
        config, names = (json.loads((folder / name).read_bytes()) for name in SOURCE_FILES[:2])
        if config.get("model_type") != "whisper":
            raise ModelError(f"{folder} is not a Whisper model: its model_type is {config.get('model_type')!r:.80}")
        sizes, text = _sizes(config), sorted((token, name) for name, token in names.items() if name != "<|endoftext|>")
        with open_atomically(target) as file, safe_open(folder / SOURCE_FILES[2], "numpy") as tensors:
            file.write(WHISPER_MAGIC + struct.pack("<13i", *sizes, _FILE_TYPE, sizes.mels, WHISPER_FREQUENCIES))
            file.write(_mel_filters(sizes.mels).tobytes() + struct.pack("<i", len(text)))
            file.writelines(struct.pack("<i", len(piece := byte_level(name))) + piece for _, name in text)
            for name in filter(lambda name: name.startswith("model."), tensors.keys()):
                file.writelines(_tensor(name, tensors.get_tensor(name)))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        raise ModelError(f"cannot convert the speech model in {folder}: {error!r:.200}") from None


def read_header(path: Path) -> tuple[WhisperSizes, list[bytes]]:
    """Returns the sizes and the text tokens. It refuses files on which whisper.cpp would abort, or run half loaded."""
    try:
        return read_whisper_header(path)[:2]
    except UnusableModelError as error:
        raise ModelError(str(error)) from None


def _sizes(config: dict[str, Any]) -> WhisperSizes:
    sides = (("source", "encoder"), ("target", "decoder"))
    keys = (
        key
        for positions, side in sides
        for key in (f"max_{positions}_positions", "d_model", f"{side}_attention_heads", f"{side}_layers")
    )
    return WhisperSizes._make(config[key] for key in ("vocab_size", *keys, "num_mel_bins"))


def _mel_filters(count: int) -> NDArray[np.float32]:
    """Returns triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz = np.linspace(0, 8000, WHISPER_FREQUENCIES)
    rows = [np.interp(hertz, edges[at : at + 3], [0, 2 / (edges[at + 2] - edges[at]), 0]) for at in range(count)]
    return np.array(rows, "<f4")


def _tensor(name: str, values: NDArray[Any]) -> Iterator[bytes]:
    from gguf import GGMLQuantizationType, quants

    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    values = values.astype("<f4").reshape(-1, 1) if re.search(r"conv\d\.bias", name) else values.astype("<f4")
    kind = _F16 if values.ndim == 3 else _Q8_0 if values.ndim == 2 and name.endswith(".weight") else _F32
    yield struct.pack(f"<{3 + values.ndim}i", values.ndim, len(name), kind, *values.shape[::-1]) + name.encode()
    yield quants.quantize(values, GGMLQuantizationType(kind)).tobytes()
