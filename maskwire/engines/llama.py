"""The adapter for a `Llama` of llama-cpp-python.

It has its own loop, because `Llama` swallows an exception in a logits processor and then emits the unmasked token.
"""

from collections.abc import Generator
from random import Random

import numpy as np

from maskwire.engines.checking import Constraint
from maskwire.engines.engine import Engine, pick
from maskwire.errors import MissingExtraError
from maskwire.matching.vocabulary import Vocabulary

try:
    import llama_cpp
except ImportError:
    raise MissingExtraError("the adapter for llama.cpp", "llama") from None

__all__ = ["LlamaCppEngine"]


class LlamaCppEngine(Engine):
    """Generates with a `Llama` that the application has loaded, and may go on using between generations."""

    def __init__(self, llama: llama_cpp.Llama) -> None:
        super().__init__(Vocabulary.from_gguf(llama.model_path), llama.n_ctx())
        self._llama = llama

    def _decode(
        self, constraint: Constraint, prompt: list[int], temperature: float, seed: int | None
    ) -> Generator[int, None, None]:
        llama, matcher, random = self._llama, constraint.matcher(), Random(seed)
        llama.reset()  # type: ignore[no-untyped-call]
        llama.eval(prompt)
        while True:
            logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), (llama.n_vocab(),))
            yield (token := pick(matcher, logits, temperature, random))
            matcher.advance(token)
            llama.eval([token])
