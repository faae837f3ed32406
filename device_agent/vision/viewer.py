"""Puts images into a model's chat template, and gets short answers about them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from device_agent.errors import ModelError
from device_agent.llama.chat_template import ChatTemplate, TemplateText
from device_agent.llama.multimodal import MAX_TILES, Logits, Part, Patches, Pixels, Projector

MAX_STACKED = 6  # tiles above each other; the models have no name for a seventh row

_FRAME, _WHOLE = "<fake_token_around_image>", "<global-img>"
_RIVALS = 12


class Codec(Protocol):
    """The bytes of a model's tokens. End tokens and special tokens have none."""

    eos_ids: frozenset[int]

    def bytes_of(self, token: int) -> bytes: ...

    def tokenize(self, data: bytes) -> list[int]: ...


@dataclass
class Answer:
    """A line that the model writes, a token at a time. Each byte has the probability that it beats its best rival."""

    codec: Codec
    most: int  # characters, without spaces
    least: int = 0
    closers: bytes = b"\n"
    data: bytes = b""
    chances: list[float] = field(default_factory=list)  # the last one is that of ending here
    tokens: list[int] = field(default_factory=list)
    is_ended: bool = False

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")

    def pick(self, logits: Logits) -> int | None:
        """Takes the likeliest token. It may not end the line before `least` characters. Returns None at the end."""
        top = np.argpartition(logits, -_RIVALS)[-_RIVALS:]
        top = top[np.argsort(-logits[top])]
        if not math.isfinite(logits[top[0]]):
            raise ModelError("the model gave no finite logit for the image; it may be damaged")
        options = [(int(token), math.exp(logits[token] - logits[top[0]]), *self._split(int(token))) for token in top]
        options = [each for each in options if not each[3] or self._length(each[2]) >= self.least]
        if not options or self._length(options[0][2]) > self.most or len(self.tokens) > 3 * self.most:
            return None
        token, _, piece, ends = options[0]
        agreeing = [_agree(piece, ends, other, other_ends) for _, _, other, other_ends in options]
        own = sum(option[1] for option, agrees in zip(options, agreeing, strict=True) if agrees)
        rival = max((option[1] for option, agrees in zip(options, agreeing, strict=True) if not agrees), default=0.0)
        self.data, self.is_ended = self.data + piece, ends
        self.chances += [own / (own + rival)] * (len(piece) + ends)
        self.tokens.append(token)
        return None if ends else token

    def _split(self, token: int) -> tuple[bytes, bool]:
        """Returns what a token adds to the line, and whether it ends it."""
        piece = self.codec.bytes_of(token)
        end = next((at for at, byte in enumerate(piece) if byte in self.closers), len(piece))
        return piece[:end], end < len(piece) or not piece

    def _length(self, more: bytes) -> int:
        return len("".join((self.data + more).decode(errors="ignore").split()))


def _agree(piece: bytes, ends: bool, other: bytes, other_ends: bool) -> bool:
    """Returns whether two tokens can spell the same text, but for its case, its spaces and a closing full stop."""

    def plain(text: bytes, is_end: bool) -> bytes:
        return text.strip().lower().rstrip(b".,") + b"\n" if is_end else text.strip().lower()

    one, two = plain(piece, ends), plain(other, other_ends)
    return one.startswith(two) or two.startswith(one)


class Viewer:
    """A model with its projector. `check_cancelled` is called between steps, and may raise to give up."""

    def __init__(self, projector: Projector, chat: ChatTemplate, codec: Codec, specials: Mapping[str, int]) -> None:
        self.projector, self.codec, self._chat, self._specials = projector, codec, chat, specials
        self.check_cancelled: Callable[[], None] = lambda: None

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
        return self.projector.encode_tile(np.asarray(tile.convert("RGB")))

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

    def answer(
        self,
        starts: Sequence[tuple[Patches | None, list[int]]],
        answers: Sequence[Answer],
        first_biases: Sequence[NDArray[np.float32]] = (),
    ) -> None:
        """Continues the prompt with each start, and fills in its answer. A bias is added for the first token only."""

        def pick(index: int, logits: Logits) -> int | None:
            self.check_cancelled()
            is_biased = first_biases and not answers[index].tokens
            return answers[index].pick(logits + first_biases[index] if is_biased else logits)

        self.projector.continue_each(starts, pick)

    def _named(self, text: str) -> list[int]:
        return self._chat.encode(text, lambda part: self.codec.tokenize(part.encode()))
