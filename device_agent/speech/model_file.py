"""Writes a Whisper model from the hub as a whisper.cpp file, and reads the header of such a file.

The file is: a magic number, 11 sizes, the mel filters, the text tokens, and then each tensor with its shape and name.
"""

import hashlib
import json
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

from device_agent.errors import ModelError
from maskwire.system.files import open_atomically
from maskwire.tokenizers.spelling import byte_level

SOURCE_FILES = ("config.json", "vocab.json", "model.safetensors")

_MAGIC = b"lmgg"
_F32, _F16, _Q8_0 = 0, 1, 8
_FILE_TYPE = 2007  # Q8_0, in version 2 of the quantisation
_FREQUENCIES = 201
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


class WhisperSizes(NamedTuple):
    """The sizes at the start of the file, in their order."""

    tokens: int
    audio_context: int
    audio_width: int
    audio_heads: int
    audio_layers: int
    text_context: int
    text_width: int
    text_heads: int
    text_layers: int
    mels: int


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
            file.write(_MAGIC + struct.pack("<13i", *sizes, _FILE_TYPE, sizes.mels, _FREQUENCIES))
            file.write(_mel_filters(sizes.mels).tobytes() + struct.pack("<i", len(text)))
            file.writelines(struct.pack("<i", len(piece := byte_level(name))) + piece for _, name in text)
            for name in filter(lambda name: name.startswith("model."), tensors.keys()):
                file.writelines(_tensor(name, tensors.get_tensor(name)))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        raise ModelError(f"cannot convert the speech model in {folder}: {error!r:.200}") from None


def read_header(path: Path) -> tuple[WhisperSizes, list[bytes]]:
    """Returns the sizes and the text tokens. It refuses files on which whisper.cpp would abort, or run half loaded."""
    from gguf import GGML_QUANT_SIZES

    try:
        with path.open("rb") as file:
            if file.read(4) != _MAGIC:
                raise ModelError(f"{path} is not a whisper.cpp model file")
            *values, _file_type, mels, frequencies = _integers(file, 13)
            sizes = WhisperSizes(*values)
            is_square = sizes.audio_width == sizes.text_width == 64 * sizes.audio_heads == 64 * sizes.text_heads
            if not (is_square and min(sizes) > 0 and max(sizes) < 1 << 16 and max(values[4], values[8]) <= 64):
                raise ValueError
            if (mels, frequencies) != (sizes.mels, _FREQUENCIES) or not 51_864 <= sizes.tokens <= 51_866:
                raise ValueError
            file.seek(4 * mels * frequencies, 1)
            pieces = [
                file.read(_integers(file, 1)[0] & 0xFFFF) for _ in range(min(_integers(file, 1)[0], sizes.tokens))
            ]
            for _ in range(11 + 15 * sizes.audio_layers + 24 * sizes.text_layers):
                dimensions, name_length, kind = _integers(file, 3)
                block, size = GGML_QUANT_SIZES[kind]  # type: ignore[index]
                count = int(np.prod(_integers(file, dimensions & 3)))
                file.seek(name_length + count // block * size, 1)
            if file.tell() != path.stat().st_size:
                raise ValueError
    except OSError as error:
        raise ModelError(f"cannot read the speech model {path}: {error.strerror}") from None
    except (struct.error, ValueError, KeyError):
        raise ModelError(f"the speech model {path} is damaged, or was cut short") from None
    return sizes, pieces


def _integers(file: BinaryIO, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}i", file.read(4 * count))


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
    hertz = np.linspace(0, 8000, _FREQUENCIES)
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
