"""A tiny projector, which llama.cpp runs beside the tiny models, and a file with only the outline of a speech model."""

import struct

import gguf
import numpy as np

from maskwire.model_file import WHISPER_FREQUENCIES, WHISPER_MAGIC, WhisperSizes
from tests.support.tiny_models import WIDTH

# The tokens that llama.cpp puts around an image, which the language model must have.
IMAGE_WORDS = ("<fake_token_around_image>", "<global-img>", "ĊĊ")
_OWN_WIDTH, _PIXELS, _PATCH, _SCALE = 32, 32, 8, 2


def write_tiny_projector(path, *, seed=0, width=WIDTH, scale=1.0, sees=True):
    """Writes SmolVLM's kind of projector, for a language model of this `width`."""
    writer, random = gguf.GGUFWriter(path, "clip"), np.random.default_rng(seed)
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(sees)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(width)
    writer.add_vision_projector_scale_factor(_SCALE)
    writer.add_vision_image_size(_PIXELS)
    writer.add_vision_patch_size(_PATCH)
    writer.add_vision_embedding_length(_OWN_WIDTH)
    writer.add_vision_feed_forward_length(2 * _OWN_WIDTH)
    writer.add_vision_block_count(1)
    writer.add_vision_head_count(2)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    shapes = {
        "v.patch_embd": (_OWN_WIDTH, 3, _PATCH, _PATCH),
        "v.position_embd": ((_PIXELS // _PATCH) ** 2, _OWN_WIDTH),
        **{f"v.blk.0.attn_{name}": (_OWN_WIDTH, _OWN_WIDTH) for name in ("q", "k", "v", "out")},
        "v.blk.0.ffn_up": (2 * _OWN_WIDTH, _OWN_WIDTH),
        "v.blk.0.ffn_down": (_OWN_WIDTH, 2 * _OWN_WIDTH),
        **dict.fromkeys(("v.blk.0.ln1", "v.blk.0.ln2", "v.post_ln"), (_OWN_WIDTH,)),
        "mm.model.fc": (width, _OWN_WIDTH * _SCALE**2),
    }
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", (random.normal(0, 0.1, shape) * scale).astype("f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_speech_outline(path, seed=0):
    """Writes a file that passes the registry's checks. It has no real weights, so it fails a trial load."""
    sizes = WhisperSizes(51_864, 1500, 64, 1, 1, 448, 64, 1, 1, 80)
    start = WHISPER_MAGIC + struct.pack("<13i", *sizes, 0, sizes.mels, WHISPER_FREQUENCIES)
    tensor = struct.pack("<4i", 1, 1, 0, 1) + b"x" + struct.pack("<f", seed)
    path.write_bytes(start + bytes(4 * sizes.mels * WHISPER_FREQUENCIES + 4) + tensor * 50)
    return path
