"""A tiny Llama with random weights, as a transformers folder and as a quantised GGUF. It trains in seconds."""

import json
import random

import numpy as np
import pytest

from maskwire.labels.examples import Example
from maskwire.tokenizers.spelling import BYTE_LEVEL_ALPHABET
from maskwire_cli.hub.convert import convert
from tests.support.tiny_models import TEMPLATE

WIDTH, LAYERS = 64, 4
TRIPS = {
    "type": "object",
    "properties": {
        "origin": {"type": ["string", "null"]},
        "destination": {"type": ["string", "null"]},
        "seats": {"type": ["integer", "null"], "maximum": 9},
        "cabin": {"enum": ["economy", "business", None]},
    },
    "required": ["origin", "destination", "seats", "cabin"],
}
_CITIES = ["Oslo", "Lima", "Cairo", "Quito", "Perth", "Turin", "Dakar", "Hanoi", "Porto", "Riga"]


def write_tiny_base(folder, seed=0):
    """Writes the folder, and returns it with the path of the GGUF."""
    folder.mkdir(parents=True, exist_ok=True)
    tokens, chance = [*BYTE_LEVEL_ALPHABET, '{"', "<|endoftext|>"], np.random.default_rng(seed)
    config = {"model_type": "llama", "vocab_size": len(tokens), "hidden_size": WIDTH, "intermediate_size": WIDTH}
    config |= {"num_hidden_layers": LAYERS, "num_attention_heads": 2, "num_key_value_heads": 2, "rope_theta": 1e4}
    config |= {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "tie_word_embeddings": True}
    config |= dict.fromkeys(("bos_token_id", "eos_token_id"), len(tokens) - 1)
    vocabulary = {"vocab": {token: at for at, token in enumerate(tokens)}, "merges": ['{ "']}
    tokenizer = {"model": vocabulary, "added_tokens": [{"id": len(tokens) - 1, "content": tokens[-1], "special": True}]}
    for name, value in (
        ("config", config),
        ("tokenizer", tokenizer),
        ("tokenizer_config", {"chat_template": TEMPLATE}),
    ):
        (folder / f"{name}.json").write_text(json.dumps(value))
    matrices = [
        *(f"self_attn.{each}_proj" for each in "qkvo"),
        *(f"mlp.{each}_proj" for each in ("gate", "up", "down")),
    ]
    weights = {"embed_tokens": chance.normal(size=(len(tokens), WIDTH)), "norm": np.ones(WIDTH)}
    for layer in range(LAYERS):
        weights |= {f"layers.{layer}.{name}": chance.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)) for name in matrices}
        for norm in ("input_layernorm", "post_attention_layernorm"):
            weights[f"layers.{layer}.{norm}"] = chance.normal(1, 0.05, WIDTH)
    pytest.importorskip("safetensors.numpy", reason="needs the train extra").save_file(
        {f"model.{name}.weight": each.astype("f4") for name, each in weights.items()}, folder / "model.safetensors"
    )
    convert(folder, folder / "tiny.gguf", "tiny", "Q8_0")
    return folder, folder / "tiny.gguf"


def trips(count, seed=0, cities=_CITIES):
    """Returns examples of TRIPS with different texts, which even the tiny model can learn from their spelling."""
    chance, examples = random.Random(seed), {}
    while len(examples) < count:
        (origin, destination), seats = chance.sample(cities, 2), chance.randint(2, 9)
        cabin = chance.choice(["economy", "business"])
        parts = {
            "origin": f"from {origin}",
            "destination": f"to {destination}",
            "seats": f"{seats} seats",
            "cabin": cabin,
        }
        kept = chance.sample(list(parts), chance.randint(2, 4))
        values = {"origin": origin, "destination": destination, "seats": seats, "cabin": cabin}
        text = "Fly " + " ".join(parts[name] for name in kept)
        examples[text] = Example(text, {name: value if name in kept else None for name, value in values.items()})
    return list(examples.values())
