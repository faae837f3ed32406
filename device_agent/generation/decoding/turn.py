"""The assistant's turn: all tokens that follow one prompt, within one budget. It may hold several documents."""

import codecs
import math
import re
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from device_agent.errors import Cancelled, ModelError, PromptTooLong
from device_agent.generation.decoding.sampling import Logits, TokenSampler
from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.llama.lanes import lent_seconds
from device_agent.uplink.interface import RegisteredSchema
from maskwire import BudgetError, Grammar

DEFAULT_MAX_TOKENS = 512
THINK, END_THINK = "<think>", "</think>"

# A model with no tokens for thinking is led into it, and has left it when it starts on JSON.
_OPENING, _CLOSING = "Let me think first. ", "\n\nAnswer:\n"
_ANSWER_BEGINS = ("{", "```", "\nAnswer:")


class LogitsSource(Protocol):
    """What a turn needs from a model. `LlamaEngine` implements it."""

    context: int

    def cached(self, tokens: list[int]) -> int: ...

    def logits_after(self, tokens: list[int], between: Callable[[], None] | None = None) -> Logits: ...


# Gives the logits after some tokens under the key `()`, and those after each guess. `LlamaEngine.logits_ahead` is one.
LogitsAhead = Callable[[list[int], Sequence[tuple[int, ...]], Callable[[], None]], dict[tuple[int, ...], Logits]]

_Guess = Callable[[], Sequence[tuple[int, ...]]] | None


class FreeText(NamedTuple):
    """Text that was written without a grammar."""

    text: str  # without the stop
    ended: bool  # by itself or at a stop, and not for want of tokens
    stop: str | None


def minimum_budget(grammar: Grammar) -> int:
    """Returns the smallest token budget in which `grammar` can finish a document."""
    try:
        grammar.matcher(max_tokens=0)
    except BudgetError as error:
        return error.needed
    return 0


class Turn:
    """Holds the prompt and the finished output in `tokens`, which never grows past `limit`."""

    def __init__(
        self,
        engine: LogitsSource,
        codec: TokenCodec,
        prompt: list[int],
        sampler: TokenSampler,
        *,
        needed: int,
        max_tokens: int | None,
        reasoning_tokens: int = 0,
        cancel: threading.Event | None = None,
        is_stopped: Callable[[RegisteredSchema | None, str], bool] = lambda _origin, _text: False,
        ahead: LogitsAhead | None = None,
    ) -> None:
        """`needed` is the fewest tokens in which the turn can be finished. `is_stopped` runs the semantic guard."""
        self.is_stopped = is_stopped
        room = engine.context - len(prompt)
        if max(needed, 1) > room:
            raise PromptTooLong(
                f"the prompt takes {len(prompt)} tokens of a context of {engine.context}, "
                f"which leaves no room for the document: shorten the prompt, or use a larger context"
            )
        if max_tokens is None:
            max_tokens = DEFAULT_MAX_TOKENS + reasoning_tokens + needed
        elif max_tokens < needed:
            raise BudgetError(max_tokens, needed)
        self.codec, self.sampler = codec, sampler
        self.tokens = list(prompt)
        self.limit = len(prompt) + min(max_tokens, room)
        self.prompt_tokens, self.cached_tokens = len(prompt), engine.cached(prompt)
        self.started, self.prompt_seconds, self.mask_seconds = time.perf_counter(), 0.0, 0.0
        self.reasoning, self.reasoning_tokens = "", 0
        self.on_logits: Callable[[list[int], Logits], None] | None = None  # it sees each row before any mask
        self._engine, self._cancel, self._needed = engine, cancel, needed
        self._ahead, self._foreseen = ahead, dict[tuple[int, ...], Logits]()

    @property
    def tokens_left(self) -> int:
        return self.limit - len(self.tokens)

    def check_cancelled(self) -> None:
        if self._cancel and self._cancel.is_set():
            raise Cancelled("the generation was cancelled")

    def logits(self, more: Sequence[int] = (), guess: _Guess = None) -> Logits:
        """Returns the logits that follow `tokens` and `more`. The caller may change them until the next call.

        `guess` gives likely continuations. If the model has to run, their logits are computed too, for later calls.
        """
        return self.logits_after([*self.tokens, *more], guess)

    def logits_after(self, tokens: list[int], guess: _Guess = None) -> Logits:
        self.check_cancelled()
        started = time.perf_counter() - lent_seconds()
        if (logits := self._foreseen.pop(tuple(tokens), None) if self._foreseen else None) is None:
            room = min(self.limit, self._engine.context) - len(tokens)
            if self._ahead and guess and (guesses := [each for each in guess() if len(each) < room]):
                logits = (rows := self._ahead(tokens, guesses, self.check_cancelled)).pop(())
                self._foreseen = {(*tokens, *each): row for each, row in rows.items()}
            else:
                logits, self._foreseen = self._engine.logits_after(tokens, self.check_cancelled), {}
        self.prompt_seconds = self.prompt_seconds or time.perf_counter() - lent_seconds() - started
        if self.on_logits:
            self.on_logits(tokens, logits)
        return logits

    def append_text(self, text: str) -> None:
        """Adds fixed text without asking the model. The caller must have left room for it."""
        plain = self.codec.tokenize(text.encode())
        last = self.codec.bytes_of(self.tokens[-1]) if len(self.tokens) > self.prompt_tokens else b""
        joined = self.codec.tokenize(last + text.encode())
        self.tokens = self.tokens[:-1] + joined if last and len(joined) <= len(plain) + 1 else self.tokens + plain

    def count_tokens(self, text: str) -> int:
        return len(self.codec.tokenize(text.encode()))

    def choose(self, options: Collection[str]) -> str:
        """Returns the option that the model prefers. No option may be a prefix of another.

        The last token is tokenized again with each option, because `"}` alone would tell the model that no `}` follows.
        """
        last = self.codec.bytes_of(self.tokens[-1]) if len(self.tokens) > self.prompt_tokens else b""
        before = self.tokens[: -1 if last else None]
        candidates = {option: self.codec.tokenize(last + option.encode()) for option in options}
        at = 0
        while len(candidates) > 1 and len(before) + at <= self._engine.context:  # past it, none would fit anyway
            allowed = list({tokens[at] for tokens in candidates.values()})
            token = allowed[0]
            if len(allowed) > 1:
                logits = self.logits_after(before + next(iter(candidates.values()))[:at])
                self.sampler.adjust(logits)
                kept = logits[allowed]
                logits.fill(-np.inf)
                logits[allowed] = kept
                token = self.pick(logits)
            candidates, at = {option: tokens for option, tokens in candidates.items() if tokens[at] == token}, at + 1
        return next(iter(candidates))

    def pick(self, logits: Logits) -> int:
        if (token := self.sampler.pick(logits)) is None:
            raise ModelError("the model gave no finite logit to any allowed token; it may be damaged")
        return token

    def write_text(
        self,
        max_tokens: int,
        on_text: Callable[[str], None] | None = None,
        stops: Sequence[str] = (),
        ends: Collection[int] = (),
    ) -> FreeText:
        """Generates at most `max_tokens` tokens without a grammar."""
        utf8, text, sent, ended = codecs.getincrementaldecoder("utf-8")("replace"), "", 0, False
        lengths: list[int] = []  # of the text, after each token
        found = None
        ends = [*ends, *self.codec.eos_ids]
        stop = re.compile("|".join(map(re.escape, stops)) or "(?!)")
        for _ in range(min(max_tokens, self.tokens_left)):
            logits = self.logits()
            self.sampler.adjust(logits)
            kept = logits[ends]
            logits[self.codec.non_text_tokens] = -np.inf
            logits[ends] = kept
            if ended := (token := self.pick(logits)) in ends:
                break
            text += utf8.decode(self.codec.bytes_of(token))
            if found := stop.search(text, sent):
                text, ended = text[: found.start()], True
                del self.tokens[len(self.tokens) - sum(length > len(text) for length in lengths) :]
                break
            self.tokens.append(token)
            lengths.append(len(text))
            safe = len(text) - _partial_stop_length(text, stops)
            if on_text and safe > sent:
                on_text(text[sent:safe])
            sent = max(sent, safe)
        if on_text and text[sent:]:
            on_text(text[sent:])
        return FreeText(text, ended, found[0] if found else None)

    def reason(
        self, max_tokens: int, special_tokens: Mapping[str, int], on_text: Callable[[str], None] | None = None
    ) -> None:
        """Lets the model reason first. The answer keeps the tokens it needs, and half of the rest up to the default.

        With `max_tokens` of 0, this only closes a thought that the template opened, so that the answer is outside it.
        """
        opened = special_tokens.get(THINK) in self.tokens[-2:] and self.tokens[-1] != special_tokens.get(END_THINK)
        if not (max_tokens or opened):
            return
        opening, closing = self.codec.tokenize(_OPENING.encode()), self.codec.tokenize(_CLOSING.encode())
        stops: Sequence[str] = _ANSWER_BEGINS
        ends = []
        if THINK in special_tokens and END_THINK in special_tokens:
            newline, stops, ends = self.codec.tokenize(b"\n"), (), [special_tokens[END_THINK]]
            opening = [] if opened else [special_tokens[THINK], *newline]
            closing = [*ends, *self.codec.tokenize(b"\n\n")]
        spare = self.tokens_left - self._needed - len(opening) - len(closing)
        if (max_tokens := min(max_tokens, spare - min(math.ceil(spare / 2), DEFAULT_MAX_TOKENS))) > 0:
            before = len(self.tokens)
            self.tokens += opening
            self.reasoning = self.write_text(max_tokens, on_text, stops, ends).text
            self.reasoning_tokens = len(self.tokens) + len(closing) - before
            self.tokens += closing
        elif ends and opened and spare >= 0:
            self.tokens += closing


def _partial_stop_length(text: str, stops: Sequence[str]) -> int:
    """How many characters at the end of `text` may be the start of a stop."""
    return max((n for stop in stops for n in range(1, len(stop)) if text.endswith(stop[:n])), default=0)
