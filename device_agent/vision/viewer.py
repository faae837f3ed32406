"""Puts images into a model's chat template, and gets short answers about them."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import PIL.Image
from cachetools import LRUCache

from device_agent.errors import ModelError
from device_agent.llama.chat_template import ChatTemplate, TemplateText
from device_agent.llama.multimodal import MAX_TILES, Logits, Part, Patches, Pixels, Projector

MAX_STACKED = 6  # tiles above each other; the models have no name for a seventh row

_FRAME, _WHOLE = "<fake_token_around_image>", "<global-img>"
_RIVALS = 12
_KEPT_TILES = 16  # so that one page can be read into several schemas


class Codec(Protocol):
    """The bytes of a model's tokens. End tokens and special tokens have none."""

    eos_ids: frozenset[int]

    def bytes_of(self, token: int) -> bytes: ...

    def tokenize(self, data: bytes) -> list[int]: ...


class _Step(NamedTuple):
    token: int
    piece: bytes  # what it adds to the line
    ends: bool
    chance: float  # that it beats its best rival
    logprob: float


@dataclass
class Answer:
    """A line that the model writes, a token at a time. Tokens that spell the same letters count as one."""

    codec: Codec
    most: int  # characters, without spaces
    least: int = 0
    closers: bytes = b"\n"
    steps: list[_Step] = field(default_factory=list)
    shunned: tuple[_Step, ...] = ()  # what the next step must differ from
    first_bias: Logits | None = None  # added to the logits of the first token

    @property
    def data(self) -> bytes:
        return b"".join(step.piece for step in self.steps)

    @property
    def text(self) -> str:
        return self.data.decode(errors="ignore")

    @property
    def is_ended(self) -> bool:
        return bool(self.steps) and self.steps[-1].ends

    @property
    def logprob(self) -> float:
        return sum(step.logprob for step in self.steps)

    @property
    def chances(self) -> list[float]:
        """The probability that each character beats its best rival, and last that the end does."""
        by_byte = iter([step.chance for step in self.steps for _ in range(len(step.piece) + step.ends)])
        return [*(min([next(by_byte) for _ in each.encode()]) for each in self.text), next(by_byte, 0.0)]

    def begin_with(self, words: str) -> None:
        """Takes `words` as written, after a space."""
        tokens = self.codec.tokenize(f" {words}".encode()) if words else []
        self.steps = [_Step(token, self.codec.bytes_of(token), False, 1.0, 0.0) for token in tokens]

    def forked(self) -> "Answer":
        """Returns the start of an answer that leaves this one where it was least sure."""
        at = min(range(len(self.steps)), key=lambda at: self.steps[at].chance, default=0)
        return replace(self, steps=self.steps[:at], shunned=tuple(self.steps[at : at + 1]))

    def pick(self, logits: Logits) -> int | None:
        """Takes the likeliest token. It may not end the line before `least` characters. Returns None at the end."""
        if self.first_bias is not None and not self.steps:
            logits = logits + self.first_bias
        top = np.argpartition(logits, -_RIVALS)[-_RIVALS:]
        top = top[np.argsort(-logits[top])]
        if not math.isfinite(best := float(logits[top[0]])):
            raise ModelError("the model gave no finite logit for the image; it may be damaged")
        options = [_Step(int(token), *self._split(int(token)), math.exp(logits[token] - best), 0) for token in top]
        options = [each for each in options if not each.ends or self._length(each.piece) >= self.least]
        spellings = defaultdict[bytes, float](float)
        for each in options:
            spellings[_spelling(each)] += each.chance
        free = (each for each in options if not any(_agree(each, other) for other in self.shunned))
        step = max(free, key=lambda each: spellings[_spelling(each)], default=None)
        if not step or self._length(step.piece) > self.most or len(self.steps) > 3 * self.most:
            return None
        own = sum(each.chance for each in options if _agree(step, each)) + 1e-30
        rival = max((each.chance for each in options if not _agree(step, each)), default=0.0)
        logprob = math.log(own / np.exp(logits - best).sum())
        self.steps, self.shunned = [*self.steps, step._replace(chance=own / (own + rival), logprob=logprob)], ()
        return None if step.ends else step.token

    def _split(self, token: int) -> tuple[bytes, bool]:
        """Returns what a token adds to the line, and whether it ends it."""
        piece = self.codec.bytes_of(token)
        end = next((at for at, byte in enumerate(piece) if byte in self.closers), len(piece))
        return piece[:end], end < len(piece) or not piece

    def _length(self, more: bytes) -> int:
        return len("".join((self.data + more).decode(errors="ignore").split()))


def _spelling(step: _Step) -> bytes:
    """Returns a token's text without its case, its spaces and a closing full stop."""
    return step.piece.strip().lower().rstrip(b".," * step.ends) + b"\n" * step.ends


def _agree(one: _Step, other: _Step) -> bool:
    return _spelling(one).startswith(_spelling(other)) or _spelling(other).startswith(_spelling(one))


class Viewer:
    """A model with its projector. `check_cancelled` is called between steps, and may raise to give up."""

    def __init__(self, projector: Projector, chat: ChatTemplate, codec: Codec, specials: Mapping[str, int]) -> None:
        self.projector, self.codec, self._chat, self._specials = projector, codec, chat, specials
        self.check_cancelled: Callable[[], None] = lambda: None
        self._tiles = LRUCache[bytes, Patches](_KEPT_TILES)

    def around_image(self, after: str, before: str = "") -> tuple[list[int], list[int]]:
        """Returns the prompt's tokens before and after an image that stands between two texts of the user's."""
        plain = set(self._chat.tokens([{"role": "user", "content": "."}]))
        # Any special token that the template does not use can mark the place.
        name, mark = next(((name, token) for name, token in self._specials.items() if token not in plain), ("", -1))
        text = TemplateText(self._chat.escape(before) + name + self._chat.escape(after))
        for content in (text, [{"type": "text", "text": text}]):
            if mark in (tokens := self._chat.tokens([{"role": "user", "content": content}])):
                at = tokens.index(mark)
                return tokens[: at - (at > 0 and self.codec.bytes_of(tokens[at - 1]) == b" ")], tokens[at + 1 :]
        raise ModelError("the model's chat template has no place for an image")

    def opening(self, words: str) -> list[int]:
        """Returns the tokens with which the model's answer begins."""
        is_spaced = self.codec.bytes_of(self.around_image("")[1][-1]).endswith(b":")
        return self.codec.tokenize((" " * is_spaced + words).encode())

    def show(self, parts: Sequence[Part]) -> list[int]:
        """Starts a new prompt, and returns its tokens."""
        return self.projector.show(parts, self.check_cancelled)

    def fit(self, picture: PIL.Image.Image) -> Pixels:
        """Scales a whole picture to what the projector takes."""
        if not (grid := self.projector.grid):
            return np.asarray(picture)
        columns, rows = (min(math.isqrt(MAX_TILES), math.ceil(side / grid.pixels)) for side in picture.size)
        return np.asarray(picture.resize((columns * grid.pixels, rows * grid.pixels), PIL.Image.Resampling.LANCZOS))

    def encode(self, tile: PIL.Image.Image) -> Patches:
        """Returns a tile's patches, by row and column."""
        self.check_cancelled()
        if (key := hashlib.sha256(tile.tobytes()).digest()) not in self._tiles:
            self._tiles[key] = self.projector.encode_tile(np.asarray(tile.convert("RGB")))
        return self._tiles[key]

    @cached_property
    def blank(self) -> Patches:
        """The patches of a white tile."""
        assert self.projector.grid
        return self.encode(PIL.Image.new("L", (self.projector.grid.pixels,) * 2, 255))

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The tokens before and after a tile that is a whole image."""
        return self._named(_FRAME + _WHOLE), self._named(_FRAME)

    def stacked(self, tiles: Sequence[Patches]) -> list[Part]:
        """Returns the parts of an image that is up to MAX_STACKED tiles high."""
        parts: list[Part] = []
        for row, tile in enumerate(tiles, 1):
            name = f"<row_{row}_col_1>" if len(tiles) > 1 else _WHOLE
            parts += [self._named("\n" * (row > 1) + _FRAME + name), np.concatenate(tile)]
        return [*parts, self.frame[1]]

    def answer(self, starts: Sequence[tuple[Patches | None, list[int]]], answers: Sequence[Answer]) -> None:
        """Continues the prompt with each start, and finishes its answer."""

        def pick(index: int, logits: Logits) -> int | None:
            self.check_cancelled()
            return answers[index].pick(logits)

        begun = ([step.token for step in answer.steps] for answer in answers)
        self.projector.continue_each([(seen, said + next(begun)) for seen, said in starts], pick)

    def _named(self, text: str) -> list[int]:
        return self._chat.encode(text, lambda part: self.codec.tokenize(part.encode()))
