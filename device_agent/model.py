"""Generation: a model, a grammar and a prompt give one document."""

import codecs
import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import device_agent.llama  # noqa: F401 (first, so that a missing extra is named)
from device_agent.chat import Chat
from device_agent.engine import Engine
from device_agent.errors import GenerationError, InvalidDocument, ModelError, PromptTooLong
from device_agent.prompt import build_messages
from maskwire import BudgetError, Grammar, Matcher, TokenRejected, VocabularyError, jsontext
from maskwire.tokenizers.gguf import tokens_of
from maskwire.tokenizers.gguf_header import read_header
from maskwire.vocabulary import fingerprint_of

DEFAULT_CONTEXT = 4096
DEFAULT_MAX_TOKENS = 512
MAX_THREADS = 256


@dataclass(frozen=True, kw_only=True)
class Result:
    text: str
    document: Any  # the text parsed, or the text itself for a regex or a list of choices
    name: str | None = None  # the schema and its version, when they came from a device's store
    version: str | None = None
    closed_by_budget: bool  # the budget narrowed the masks: the document is valid, but may say less than it would have
    prompt_tokens: int
    tokens: int
    seconds: float


class Model:
    """A GGUF model, loaded once. Threads may share it; their generations take turns."""

    def __init__(
        self, path: str | os.PathLike[str], *, context: int = DEFAULT_CONTEXT, threads: int | None = None
    ) -> None:
        self.path = Path(path)
        threads = _default_threads() if threads is None else threads
        if not 1 <= threads <= MAX_THREADS or context < 1:
            raise GenerationError(f"threads must be from 1 to {MAX_THREADS}, and context at least 1")
        # Our reader goes first: it refuses files on which llama.cpp would abort the process.
        try:
            header = read_header(self.path)
            pieces, eos_ids = tokens_of(self.path, header.metadata)
        except VocabularyError as error:
            raise ModelError(str(error)) from None
        if not header.tensors:
            raise ModelError(f"{self.path} holds only a vocabulary, and generating needs a model's weights")
        self._fingerprint = fingerprint_of(pieces, eos_ids)
        self._engine = Engine(self.path, context, threads)
        if self._engine.size != len(pieces):
            raise ModelError(f"{self.path} changed while it was being loaded")
        markers = self._engine.tokenizer.markers([token for token, piece in enumerate(pieces) if not piece])
        template = header.metadata.get("tokenizer.chat_template")
        self._chat = Chat(self._engine.tokenizer, template if isinstance(template, str) else None, markers)
        self._lock = threading.RLock()
        self._busy = False

    def generate(
        self,
        grammar: Grammar,
        prompt: str,
        *,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        seed: int | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Result:
        """Answer `prompt` with a valid document of at most `max_tokens` tokens, or raise.

        `on_text` gets the text as it is written, before any deferred check. An exception from it ends the generation.
        """
        if grammar.vocabulary.fingerprint != self._fingerprint:
            raise ModelError(
                f"the grammar is for vocabulary {grammar.vocabulary.fingerprint[:12]}, "
                f"but the tokenizer of {self.path} is {self._fingerprint[:12]}"
            )
        _check_request(prompt, max_tokens)
        sample = _sampler(temperature, seed)
        with self._lock:
            self._check_idle()
            self._busy, started = True, time.perf_counter()
            try:
                tokens = self._prompt_tokens(grammar, prompt)
                prompt_tokens = len(tokens)
                matcher = self._matcher(grammar, prompt_tokens, max_tokens)
                text = self._decode(grammar, matcher, tokens, sample, on_text)
            finally:
                self._busy = False
        return Result(
            text=text,
            document=_checked_document(grammar, text),
            closed_by_budget=matcher.narrowed,
            prompt_tokens=prompt_tokens,
            tokens=len(tokens) - prompt_tokens,
            seconds=time.perf_counter() - started,
        )

    def close(self) -> None:
        """Free the model, once any generation in another thread has ended."""
        with self._lock:
            if self._engine.close.alive:
                self._check_idle()
                self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _check_idle(self) -> None:
        if self._busy or not self._engine.close.alive:
            raise GenerationError(
                "on_text cannot use the model that called it" if self._busy else "the model is closed"
            )

    def _prompt_tokens(self, grammar: Grammar, prompt: str) -> list[int]:
        # No real text averages this many characters a token, and tokenizing a huge one takes long.
        if len(prompt) > 32 * self._engine.context:
            raise PromptTooLong(f"the prompt of {len(prompt)} characters exceeds the context of {self._engine.context}")
        return self._chat.tokens(build_messages(grammar, prompt, system_role=self._chat.has_system_role))

    def _matcher(self, grammar: Grammar, prompt_tokens: int, max_tokens: int | None) -> Matcher:
        room = self._engine.context - prompt_tokens
        budget = DEFAULT_MAX_TOKENS if max_tokens is None else max_tokens
        needed = 1
        if room > 0:
            try:
                return grammar.matcher(max_tokens=min(budget, room))
            except BudgetError as error:
                needed = error.needed
        if needed > room:
            raise PromptTooLong(
                f"the prompt takes {prompt_tokens} tokens of a context of {self._engine.context}, "
                f"which leaves no room for the document: shorten it, or raise the context"
            )
        if max_tokens is not None:
            raise BudgetError(max_tokens, needed)
        return grammar.matcher(max_tokens=min(needed + DEFAULT_MAX_TOKENS, room))

    def _decode(
        self,
        grammar: Grammar,
        matcher: Matcher,
        tokens: list[int],
        sample: Callable[[NDArray[np.float32]], int],
        on_text: Callable[[str], None] | None,
    ) -> str:
        """Append sampled tokens to `tokens` until an end token, which the matcher's budget makes certain."""
        vocabulary, utf8 = grammar.vocabulary, codecs.getincrementaldecoder("utf-8")()
        parts: list[str] = []
        while True:
            logits = self._engine.logits_after(tokens)
            matcher.apply(logits)
            token = sample(logits)
            try:
                matcher.advance(token)
            except TokenRejected:
                raise ModelError(f"{self.path} gave no finite logit to any token that the mask allows") from None
            if token in vocabulary.eos_ids:
                return "".join(parts)
            tokens.append(token)
            parts.append(utf8.decode(vocabulary.token_bytes(token)))
            if on_text and parts[-1]:
                on_text(parts[-1])


def _default_threads() -> int:
    """Half the processors: llama.cpp's threads spin, and slow to a crawl when they have to share a core."""
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(8, processors // 2))


def _check_request(prompt: str, max_tokens: int | None) -> None:
    if max_tokens is not None and max_tokens < 1:
        raise GenerationError(f"max_tokens must be at least 1, not {max_tokens}")
    try:
        prompt.encode()
    except UnicodeEncodeError as error:
        raise GenerationError(f"the prompt is not valid Unicode at character {error.start}") from None


def _sampler(temperature: float, seed: int | None) -> Callable[[NDArray[np.float32]], int]:
    if not 0 <= temperature < math.inf or (seed is not None and seed < 0):
        raise GenerationError("temperature and seed must be finite and not negative")
    random = np.random.default_rng(seed)

    def sample(logits: NDArray[np.float32]) -> int:
        if temperature:
            # The largest of logit / temperature plus Gumbel noise is a draw from the softmax.
            return int((logits + temperature * random.gumbel(size=len(logits))).argmax())
        return int(logits.argmax())

    return sample


def _checked_document(grammar: Grammar, text: str) -> Any:
    if grammar.schema is None:
        return text
    document = jsontext.loads(text, last_key_wins=True)  # the masks let an undeclared key repeat
    if grammar.deferred:
        from maskwire.validator import Validator  # most schemas defer nothing, and need not pay for importing it

        if violations := Validator(grammar.schema, grammar.references).errors(document):
            raise InvalidDocument(violations)
    return document
