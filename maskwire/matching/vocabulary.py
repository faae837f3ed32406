"""`Vocabulary` holds a tokenizer's tokens. They are packed once, and all grammars share them."""

import hashlib
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

import msgspec

from maskwire._native import Pack, lock
from maskwire.errors import FormatError, MaskwireError, VocabularyError
from maskwire.matching.file_format import Buffer, as_words, map_file, pack_words, read_sections, with_sections
from maskwire.system.files import StrPath, write_atomically
from maskwire.tokenizers.number_runs import NumberTokens, find_number_tokens

MAX_TOKENS = 1 << 21
MAX_TOKEN_BYTES = 1024
MAX_TOTAL_BYTES = 32 << 20


def _validated(pieces: Iterable[bytes], eos_ids: Iterable[int]) -> tuple[list[bytes], list[int]]:
    pieces = list(pieces)
    if not 0 < len(pieces) <= MAX_TOKENS:
        raise VocabularyError(f"a vocabulary must have 1 to {MAX_TOKENS} tokens, not {len(pieces)}")
    for token, piece in enumerate(pieces):
        if not isinstance(piece, bytes):
            raise VocabularyError(f"token {token} is {type(piece).__name__}, not bytes")
        if len(piece) > MAX_TOKEN_BYTES:
            raise VocabularyError(f"token {token} has {len(piece)} bytes; the limit is {MAX_TOKEN_BYTES}")
    if sum(map(len, pieces)) > MAX_TOTAL_BYTES:
        raise VocabularyError(f"the tokens together exceed the limit of {MAX_TOTAL_BYTES} bytes")
    try:
        ends = sorted({operator.index(token) for token in eos_ids})
    except TypeError:
        raise VocabularyError(f"eos_ids must be a list of token ids, not {eos_ids!r}") from None
    if not ends:
        raise VocabularyError("a vocabulary needs at least one end token in eos_ids")
    for token in ends:
        if not 0 <= token < len(pieces):
            raise VocabularyError(f"end token {token} is outside the vocabulary of {len(pieces)} tokens")
        pieces[token] = b""
    return pieces, ends


def _fingerprint(pieces: Sequence[bytes], ends: Sequence[int]) -> str:
    return hashlib.sha256(pack_words([len(pieces), len(ends), *ends, *map(len, pieces)]) + b"".join(pieces)).hexdigest()


def fingerprint_of(pieces: Iterable[bytes], eos_ids: Iterable[int]) -> str:
    """Return the fingerprint that a vocabulary of these tokens would have."""
    return _fingerprint(*_validated(pieces, eos_ids))


def lock_in_memory(data: Buffer, name: str) -> None:
    """Stops the system from paging `data` out. `name` names it in an error."""
    try:
        lock(data)
    except OSError as error:
        raise MaskwireError(f"cannot lock {name} in memory: {error.strerror}; raise the limit (ulimit -l)") from error


class Vocabulary:
    """The bytes of each token of a model. Make one with a `from_...` method, or `open` a saved one."""

    def __init__(self, data: Buffer, name: str) -> None:
        try:
            self._pack = Pack(data)
        except FormatError as error:
            raise FormatError(f"cannot load {name}: {error}") from None
        self._data = data
        self._fingerprint, self._sections = read_sections(data)
        self._offsets = as_words(self._sections["TOFF"])

    @classmethod
    def from_tokens(cls, pieces: Iterable[bytes], eos_ids: Iterable[int]) -> Self:
        """Build from the bytes of each token. `b""` marks a token that is never text; end tokens are never text."""
        from maskwire.matching.vocabulary_pack import build_pack  # lazy, because it loads numpy

        pieces, ends = _validated(pieces, eos_ids)
        return cls.from_bytes(build_pack(pieces, ends, _fingerprint(pieces, ends)))

    @classmethod
    def from_gguf(cls, path: StrPath) -> Self:
        """Build from the tokenizer in a GGUF file. The weights are not read."""
        from maskwire.tokenizers.gguf import tokens_from_metadata
        from maskwire.tokenizers.gguf_header import read_header

        vocabulary = cls.from_tokens(*tokens_from_metadata(path, metadata := read_header(path).metadata))
        return vocabulary._with_known_numbers({name: n for n, name in enumerate(metadata["tokenizer.ggml.tokens"])})

    @classmethod
    def from_tokenizer_json(cls, path: StrPath, eos_ids: Sequence[int] | None = None) -> Self:
        """Build from a Hugging Face tokenizer.json. Without `eos_ids`, the files beside it give the end tokens."""
        from maskwire.tokenizers.tokenizer_json import read_named_tokens

        tokens, ids = read_named_tokens(path, eos_ids)
        return cls.from_tokens(*tokens)._with_known_numbers(ids)

    @classmethod
    def from_tiktoken(cls, path: StrPath, eos_ids: Sequence[int], *, size: int | None = None) -> Self:
        """Build from a tiktoken file, which lists no end tokens. `size` pads to the width of the model's logits."""
        from maskwire.tokenizers.tiktoken_file import read_tiktoken

        return cls.from_tokens(*read_tiktoken(path, eos_ids, size))

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """Load a vocabulary pack from a copy of `data`. Raises FormatError."""
        return cls(bytes(data), "the vocabulary pack")

    @classmethod
    def open(cls, path: StrPath, *, lock: bool = False) -> Self:
        """Map a saved pack into memory. With `lock`, its pages are never swapped out. Raises FormatError."""
        vocabulary = cls(map_file(path, "vocabulary pack"), f"vocabulary pack {path}")
        if lock:
            lock_in_memory(vocabulary._data, f"vocabulary pack {path}")
        return vocabulary

    def with_numbers(self, numbers: NumberTokens) -> Self:
        """Return the vocabulary with a run of tokens that stands for numbers. The fingerprint stays the same."""
        return self.from_bytes(with_sections(self._data, {"NUMS": msgspec.json.encode(self._checked(numbers))}))

    @cached_property
    def numbers(self) -> NumberTokens | None:
        """The run of tokens that stands for numbers, if one was recognised or declared. See `NumberGrammar`."""
        try:
            section = self._sections.get("NUMS")
            return None if section is None else self._checked(msgspec.json.decode(section, type=NumberTokens))
        except (msgspec.DecodeError, UnicodeDecodeError, VocabularyError) as error:
            raise FormatError(f"the number tokens of the vocabulary pack are damaged: {error}") from None

    def _checked(self, numbers: NumberTokens) -> NumberTokens:
        run = range(numbers.first, numbers.first + numbers.count)
        if run.stop > len(self):
            raise VocabularyError(f"number token {run[-1]} is outside the vocabulary of {len(self)} tokens")
        for token in (token for token in self.eos_ids if token in run):
            raise VocabularyError(f"token {token} is an end token, so it cannot stand for a number")
        return numbers

    def _with_known_numbers(self, ids: Mapping[str, int]) -> Self:
        found = find_number_tokens(ids)
        is_usable = found and not any(0 <= token - found.first < found.count for token in self.eos_ids)
        return self.with_numbers(found) if found and is_usable else self

    def save(self, path: StrPath) -> None:
        """Write the vocabulary pack to a file, atomically."""
        write_atomically(Path(path), bytes(self._data))

    @property
    def data(self) -> memoryview:
        """The bytes of the vocabulary pack."""
        return memoryview(self._data)

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the tokens and the end tokens, in hex. An artifact works with only one fingerprint."""
        return self._fingerprint

    @property
    def eos_ids(self) -> tuple[int, ...]:
        """The ids of the tokens that end a generation, in ascending order."""
        return tuple(as_words(self._sections["ENDS"]))

    @property
    def mask_words(self) -> int:
        """The number of 32-bit words in a mask."""
        return (len(self) + 31) // 32

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} tokens, {self._fingerprint[:12]}>"

    def token_bytes(self, token: int) -> bytes:
        """Return the bytes of one token, or `b""` if it is never text."""
        if not 0 <= token < len(self):
            raise VocabularyError(f"token {token} is outside the vocabulary of {len(self)} tokens")
        return bytes(self._sections["TEXT"][self._offsets[token] : self._offsets[token + 1]])

    def pieces(self) -> list[bytes]:
        """Return the bytes of every token, indexed by token id."""
        text = bytes(self._sections["TEXT"])
        return [text[start:end] for start, end in pairwise(self._offsets)]
