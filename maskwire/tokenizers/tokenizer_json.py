"""Reads a Hugging Face tokenizer.json. The result equals the vocabulary of a GGUF converted from the same model."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from maskwire.errors import VocabularyError
from maskwire.system.files import StrPath
from maskwire.tokenizers import spelling
from maskwire.tokenizers.special_tokens import find_special_tokens

MAX_FILE_SIZE = 256 * 1024 * 1024

_T = TypeVar("_T")
_NamedTokens = tuple[spelling.TokenList, dict[str, int]]


class _AddedToken(msgspec.Struct):
    content: str
    id: int = -1
    special: bool = False


class _TokenizerModel(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]
    type: str = "BPE"
    byte_fallback: bool = False
    unk_token: str | None = None
    unk_id: int | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None


class _TokenizerFile(msgspec.Struct):
    model: _TokenizerModel
    added_tokens: list[_AddedToken] = []
    decoder: Any = None
    pre_tokenizer: Any = None
    normalizer: Any = None


class _ModelConfig(msgspec.Struct):
    added_tokens_decoder: dict[int, _AddedToken] = {}
    eos_token: str | _AddedToken | None = None
    eos_token_id: int | list[int] | None = None
    vocab_size: int | None = None  # pads the tokens to the width of the model's logits
    text_config: "_ModelConfig | None" = None


def read_tokenizer_json(path: StrPath, eos_ids: Iterable[int] | None = None) -> spelling.TokenList:
    """Read the tokens. Without `eos_ids`, the nearby configuration files and well-known names give the end tokens."""
    return read_named_tokens(path, eos_ids)[0]


def read_named_tokens(path: StrPath, eos_ids: Iterable[int] | None = None) -> _NamedTokens:
    """Do the same as `read_tokenizer_json`, and also return the id of each token's name."""
    path = Path(path)
    tokenizer = _load(path, _TokenizerFile)
    neighbours = [path.with_name(f"{name}.json") for name in ("tokenizer_config", "generation_config", "config")]
    configs = [_load(neighbour, _ModelConfig) for neighbour in neighbours if neighbour.is_file()]
    configs += [config.text_config for config in configs if config.text_config]
    try:
        return _read(tokenizer, configs, eos_ids)
    except VocabularyError as error:
        raise VocabularyError(f"{path}: {error}") from None


def _load(path: Path, kind: type[_T]) -> _T:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            raise VocabularyError(f"{path}: the file is larger than the limit of {MAX_FILE_SIZE >> 20} MiB")
        return msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except OSError as error:
        raise VocabularyError(f"cannot read the tokenizer {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise VocabularyError(f"{path}: it is not a tokenizer file, or it is damaged: {error}") from None


def _read(tokenizer: _TokenizerFile, configs: list[_ModelConfig], eos_ids: Iterable[int] | None) -> _NamedTokens:
    model, spell = tokenizer.model, _spelling(tokenizer)
    ids = model.vocab if isinstance(model.vocab, dict) else {name: n for n, (name, _) in enumerate(model.vocab)}
    added = {token_id: token for config in configs for token_id, token in config.added_tokens_decoder.items()}
    added |= {token.id: token for token in tokenizer.added_tokens}
    used = [*ids.values(), *added]
    size = max([max(used, default=0) + 1, *(config.vocab_size or 0 for config in configs)])
    if not ids or min(used) < 0 or size > spelling.MAX_TOKENS:
        raise VocabularyError(f"the tokenizer must have tokens, with ids from 0 to {spelling.MAX_TOKENS - 1}")

    pieces = [b""] * size
    for name, token_id in ids.items():
        if name != model.unk_token and token_id != model.unk_id and not spelling.is_filler(name, token_id):
            pieces[token_id] = (model.byte_fallback and spelling.fallback_byte(name)) or spell(name)
    spell_added = spelling.encode if spell is spelling.byte_level else spell
    for token_id, token in added.items():
        if not (model.byte_fallback and spelling.fallback_byte(token.content)):
            pieces[token_id] = b"" if token.special or spelling.is_marker(token.content) else spell_added(token.content)

    names = ids | {token.content: token_id for token_id, token in added.items()}
    declared = list(_declared_ends(configs, names) if eos_ids is None else eos_ids)
    if outside := [token_id for token_id in declared if not 0 <= token_id < size]:
        raise VocabularyError(f"the end token {outside[0]} is outside the vocabulary of {size} tokens")
    special = find_special_tokens(names, {}, declared)
    ends = special.ends if eos_ids is None else set(declared)
    if not ends:
        raise VocabularyError("found no end token: put tokenizer_config.json beside the file, or pass eos_ids")
    for token_id in special.ordinary:
        pieces[token_id] = b"</s>"
    for token_id in special.never_text | ends:
        pieces[token_id] = b""
    return (pieces, sorted(ends)), names


def _declared_ends(configs: list[_ModelConfig], names: dict[str, int]) -> Iterator[int]:
    for config in configs:
        name = config.eos_token.content if isinstance(config.eos_token, _AddedToken) else config.eos_token
        if name in names:
            yield names[name]
        listed = [config.eos_token_id] if isinstance(config.eos_token_id, int) else config.eos_token_id or []
        yield from (token_id for token_id in listed if token_id >= 0)  # some configurations write -1 for "none"


def _spelling(tokenizer: _TokenizerFile) -> Callable[[str], bytes]:
    model = tokenizer.model
    steps = msgspec.json.encode([tokenizer.decoder, tokenizer.pre_tokenizer, tokenizer.normalizer]).decode()
    if model.type in ("BPE", "Unigram") and not model.continuing_subword_prefix and not model.end_of_word_suffix:
        if '"type":"ByteLevel"' in steps:
            return spelling.byte_level
        if model.byte_fallback or '"▁"' in steps:
            return spelling.sentencepiece
    raise VocabularyError(f"this {model.type} tokenizer is neither byte-level BPE nor SentencePiece")
