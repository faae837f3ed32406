"""The adapter for ONNX Runtime GenAI, which runs a model on the CPU, or on the NPU or GPU that its folder names."""

import json
import os
from collections.abc import Generator
from pathlib import Path
from random import Random

import numpy as np

from maskwire.engines.checking import Constraint
from maskwire.engines.engine import Engine, pick
from maskwire.errors import MaskwireError, MissingExtraError
from maskwire.matching.vocabulary import Vocabulary
from maskwire.system.files import StrPath
from maskwire.tokenizers.tokenizer_json import read_tokenizer_json

# By default, ONNX Runtime reports to its makers from the moment that it is loaded.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import onnxruntime_genai as genai
except ImportError:
    raise MissingExtraError("the adapter for ONNX Runtime GenAI", "onnx") from None

__all__ = ["OnnxEngine"]

# A folder's own search settings could forbid the token that was picked, or add rows.
_SEARCH = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "batch_size": 1,
    "min_length": 0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
}


class OnnxEngine(Engine):
    """Loads the model in a folder that has genai_config.json and tokenizer.json, as the model builder writes them."""

    def __init__(self, folder: StrPath, *, threads: int | None = None) -> None:
        """`threads` replaces the folder's number of threads, which by default is the number of cores."""
        folder = Path(folder)
        try:
            config = genai.Config(str(folder))
            if threads is not None:
                config.overlay(
                    json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}})
                )
            self.model = genai.Model(config)
            self.tokenizer = genai.Tokenizer(self.model)
        except RuntimeError as error:
            raise MaskwireError(f"cannot load the ONNX model in {folder}: {error}") from None
        facts = json.loads((folder / "genai_config.json").read_bytes())["model"]
        pieces, ends = read_tokenizer_json(folder / "tokenizer.json")
        # The builder moves the width of the logits and the end tokens out of the files that the tokenizer reads.
        pieces += [b""] * (facts["vocab_size"] - len(pieces))
        ends = [*ends, *map(int, self.tokenizer.eos_token_ids)]
        super().__init__(Vocabulary.from_tokens(pieces, ends), facts["context_length"])

    def _decode(
        self, constraint: Constraint, prompt: list[int], temperature: float, seed: int | None
    ) -> Generator[int, None, None]:
        matcher, random = constraint.matcher(), Random(seed)
        settings = genai.GeneratorParams(self.model)
        settings.set_search_options(max_length=len(prompt) + constraint.budget + 1, **_SEARCH)
        generator = genai.Generator(self.model, settings)
        generator.append_tokens(np.array(prompt, np.int32))
        while True:
            row = generator.get_logits()
            logits = np.full(max(row.size, len(self.vocabulary)), -np.inf, np.float32)
            logits[: row.size] = row.ravel()
            yield (token := pick(matcher, logits, temperature, random))
            matcher.advance(token)
            # Not `append_tokens`, which some execution providers allow only for the prompt.
            row.fill(-np.inf)
            row.flat[token] = 0
            generator.set_logits(row)
            generator.generate_next_token()
