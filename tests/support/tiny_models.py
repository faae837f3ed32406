"""Tiny models with random weights, one for each kind of memory in llama.cpp. Their tokens are bytes."""

import gguf
import numpy as np

from maskwire.tokenizers.spelling import BYTE_LEVEL_ALPHABET

WIDTH, LAYERS, HEADS = 32, 4, 2
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"

_MLP = {"ffn_norm": (WIDTH,), **dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), (WIDTH, WIDTH))}
_ATTENTION = _MLP | dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (WIDTH, WIDTH))
_NORMED_ATTENTION = _ATTENTION | dict.fromkeys(("attn_q_norm", "attn_k_norm"), (WIDTH // HEADS,))
_CONVOLUTION = _MLP | {
    "shortconv.conv": (WIDTH, 3),
    "shortconv.in_proj": (3 * WIDTH, WIDTH),
    "shortconv.out_proj": (WIDTH, WIDTH),
}
_STATE_SPACE = {
    "ssm_in": (4 * WIDTH, WIDTH),
    "ssm_conv1d": (2 * WIDTH, 4),
    "ssm_conv1d.bias": (2 * WIDTH,),
    "ssm_x": (4 + 2 * 16, 2 * WIDTH),
    "ssm_dt": (2 * WIDTH, 4),
    "ssm_dt.bias": (2 * WIDTH,),
    "ssm_a": (2 * WIDTH, 16),
    "ssm_d": (2 * WIDTH,),
    "ssm_out": (WIDTH, 2 * WIDTH),
}
_LAYERS = {"llama": [_ATTENTION] * 4, "lfm2": [_CONVOLUTION, _NORMED_ATTENTION] * 2, "mamba": [_STATE_SPACE] * 4}


def write_tiny_model(path, architecture, *, seed=0, words=(), padding=0):
    """Writes a model of the architecture llama (attention), lfm2 (hybrid) or mamba (recurrent).

    `words` are more tokens, which make another vocabulary. `padding` is how many more bytes the file gets at its end.
    """
    writer, random = gguf.GGUFWriter(path, architecture), np.random.default_rng(seed)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_head_count(0 if architecture == "mamba" else HEADS)
    writer.add_head_count_kv([HEADS * ("attn_q" in layer) for layer in _LAYERS[architecture]])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_shortconv_l_cache(3)
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(2 * WIDTH)
    writer.add_ssm_state_size(16)
    writer.add_ssm_time_step_rank(4)
    tokens = [*BYTE_LEVEL_ALPHABET, '{"', *words, "<|endoftext|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * (len(tokens) - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(['{ "'])
    writer.add_bos_token_id(len(tokens) - 1)
    writer.add_eos_token_id(len(tokens) - 1)
    writer.add_chat_template(TEMPLATE)
    shapes = {
        "token_embd": (len(tokens), WIDTH),
        "token_embd_norm" if architecture == "lfm2" else "output_norm": (WIDTH,),
    }
    shapes["output"] = shapes["token_embd"]
    for index, layer in enumerate(_LAYERS[architecture]):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in {"attn_norm": (WIDTH,), **layer}.items()}
    for name, shape in shapes.items():
        weights = np.ones(shape) if name.endswith("norm") else random.normal(0, shape[-1] ** -0.5, shape)
        weights = -abs(weights) / 4 if name.endswith("ssm_a") else weights
        writer.add_tensor(name if name.endswith(("bias", "ssm_a", "ssm_d")) else f"{name}.weight", weights.astype("f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with path.open("ab") as file:
        for start in range(0, padding, 1 << 20):
            file.write(random.bytes(min(1 << 20, padding - start)))
    return path
