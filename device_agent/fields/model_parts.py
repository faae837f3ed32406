"""What the finder needs of a loaded model."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from device_agent.llama.chat_template import ChatTemplate
from device_agent.llama.engine import LlamaEngine


class TokenText(Protocol):
    """Converts between bytes and tokens. `TokenCodec` implements it."""

    def tokenize(self, data: bytes) -> list[int]: ...

    def bytes_of(self, token: int) -> bytes: ...

    def starting_with(self, data: bytes) -> NDArray[np.intp]: ...


@dataclass(frozen=True)
class ModelParts:
    """A loaded model. `key` differs between model files, so that what was learned on one is not used on another.

    `base` is the same for all quantisations of the model, and says which adapters fit it.
    """

    engine: LlamaEngine
    chat: ChatTemplate
    codec: TokenText
    key: str
    base: str

    def count_tokens(self, text: str) -> int:
        return len(self.engine.tokenizer.tokenize(text))
