"""`Engine` is what the adapters for engines in this process have in common."""

import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from random import Random

from maskwire.engines.checking import Completion, Constraint, DocumentCheck, InvalidDocumentError
from maskwire.errors import BudgetError, MaskwireError, TokenRejected, VocabularyError
from maskwire.matching.grammar import Grammar, Matcher
from maskwire.matching.vocabulary import Vocabulary

DEFAULT_MAX_TOKENS = 512
MAX_TEMPERATURE = 100


class Engine(ABC):
    """Generates documents with one model. Threads may share it, and their generations run one at a time."""

    def __init__(self, vocabulary: Vocabulary, context: int) -> None:
        self.vocabulary = vocabulary  # compile schemas for this
        self.context = context
        self._lock = threading.Lock()

    def generate(
        self,
        grammar: Grammar,
        prompt: Sequence[int],
        *,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        temperature: float = 0.0,
        seed: int | None = None,
        copy_from: str | None = None,
        exempt: Iterable[str] = (),
    ) -> Completion:
        """Continue the tokens of `prompt` with a document, within `max_tokens` and the model's context."""
        if grammar.vocabulary.fingerprint != self.vocabulary.fingerprint:
            raise VocabularyError(
                f"the grammar is for vocabulary {grammar.vocabulary.fingerprint[:12]}, "
                f"but the model's is {self.vocabulary.fingerprint[:12]}: compile the schema for engine.vocabulary"
            )
        if not 0 <= temperature <= MAX_TEMPERATURE:
            raise ValueError(f"temperature is {temperature}; it must be from 0 to {MAX_TEMPERATURE}")
        tokens = self._checked(prompt)
        room = max(0, self.context - len(tokens) - 1)
        pointers = [exempt] if isinstance(exempt, str) else list(exempt)
        constraint = Constraint(grammar, min(max_tokens, room), copy_from, pointers)
        try:
            check = DocumentCheck(constraint)
        except BudgetError as error:
            if room >= max_tokens:
                raise
            raise MaskwireError(
                f"the prompt takes {len(tokens)} of the context's {self.context} tokens, "
                f"and a document needs {error.needed + 1} more"
            ) from None
        with self._lock, closing(self._decode(constraint, tokens, temperature, seed)) as chosen:
            for token in chosen:
                if completion := check.take(token):
                    return completion
        raise InvalidDocumentError("the engine stopped before the document ended")

    @abstractmethod
    def _decode(
        self, constraint: Constraint, prompt: list[int], temperature: float, seed: int | None
    ) -> Generator[int, None, None]:
        """Yield the tokens that the model chooses under `constraint.matcher()`, up to an end token."""

    def _checked(self, prompt: Sequence[int]) -> list[int]:
        """Return the prompt as a list. Some engines abort the process on a token that they do not have."""
        if isinstance(prompt, str | bytes):
            raise TypeError("the prompt must be token ids: encode the text with the model's tokenizer")
        if not (tokens := list(map(operator.index, prompt))):
            raise ValueError("the prompt has no tokens")
        for token in (each for each in tokens if not 0 <= each < len(self.vocabulary)):
            raise VocabularyError(f"the prompt's token {token} is outside the vocabulary of {len(self.vocabulary)}")
        return tokens


def pick(matcher: Matcher, logits: object, temperature: float, random: Random) -> int:
    """Return an allowed token for float32 logits, which stay as they are."""
    if (sample := matcher.sample(logits, temperature, draw=random.random())) is None:
        raise TokenRejected("the model gave no finite logit to any token that the mask allows")
    return sample.token
