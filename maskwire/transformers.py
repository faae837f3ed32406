"""A logits processor for Hugging Face transformers. Nothing else in Maskwire imports this module."""

import logging
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from maskwire.errors import MaskwireError, MissingExtraError, TokenRejected
from maskwire.matching.grammar import Grammar, Matcher
from maskwire.matching.vocabulary import Vocabulary

try:
    import torch
except ImportError:
    raise MissingExtraError("the logits processor", "transformers") from None

if TYPE_CHECKING:
    from maskwire.gpu import GpuMasker

__all__ = ["GrammarLogitsProcessor"]

_log = logging.getLogger(__name__)

_Tokens = tuple[int, ...]
_Path = tuple[int, _Tokens]  # the number of a row's text to copy from, and the row's tokens


class GrammarLogitsProcessor:
    """Applies a grammar's masks to one call of `model.generate`. Set `max_new_tokens` to at least `max_tokens`.

    A row's matcher is found by the row's tokens and not by its position in the batch, because beam search
    reorders rows and assisted decoding takes tokens back. `copy_from` is one text, or one for each prompt.
    """

    def __init__(
        self,
        grammar: Grammar,
        max_tokens: int | None = None,
        *,
        copy_from: str | Sequence[str] | None = None,
        exempt: Iterable[str] = (),
    ) -> None:
        texts = [copy_from] if copy_from is None or isinstance(copy_from, str) else copy_from
        exempt = exempt if isinstance(exempt, str) else list(exempt)
        self._vocabulary = grammar.vocabulary
        self._ends = list(self._vocabulary.eos_ids)
        self._starts = [grammar.matcher(max_tokens, copy_from=text, exempt=exempt) for text in texts]
        self._prompts: torch.Tensor | None = None
        self._longest = 0
        self._previous: dict[_Path, Matcher | None] = {}

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        width = scores.shape[-1]
        rows = self._paths(self._generated(input_ids))
        self._previous = {path: self._matcher(*path) for path, _ in rows}
        if not any(self._previous.values()):
            raise TokenRejected("a token that the mask forbids was chosen: put this processor last in the list")
        if self._ends[0] >= width:
            raise _too_few_logits(width, self._vocabulary)
        # No matcher for rows that have ended, and for illegal beams that were kept because too few were legal.
        matchers = [None if ended else self._previous[path] for path, ended in rows]
        masker = _gpu_masker(self._vocabulary, scores.device)
        if masker and width >= masker.min_width and scores.dtype != torch.float64:
            masked = scores.clone(memory_format=torch.contiguous_format)  # generate may keep the raw logits
            masker.apply(masked, matchers)
        else:
            masked = _masked_from_host(scores, matchers, self._vocabulary)
        if idle := [index for index, matcher in enumerate(matchers) if matcher is None]:
            masked[idle] = -torch.inf
            masked[idle, self._ends[0]] = 0
        if not bool((masked > -torch.inf).any(dim=-1).all()):
            raise TokenRejected(
                "another setting, such as min_new_tokens or no_repeat_ngram_size, forbids every token that is legal"
            )
        return masked

    def decode(self, sequences: torch.Tensor) -> list[str]:
        """Return the text of each generated sequence, without its prompt. Raises an error if one is incomplete."""
        return [matcher._text().decode() for matcher in self._finished(sequences)]

    def spans(self, sequences: torch.Tensor) -> list[dict[str, tuple[int, int] | None]]:
        """Return `Matcher.spans` for each generated sequence. Raises an error if one is incomplete."""
        return [matcher.spans for matcher in self._finished(sequences)]

    def _finished(self, sequences: torch.Tensor) -> list[Matcher]:
        if self._prompts is None:
            raise MaskwireError("this processor has masked nothing: pass it to generate() in logits_processor")
        matchers = []
        for index, (path, _) in enumerate(self._paths(sequences[:, self._prompts.shape[1] :].tolist())):
            if (matcher := self._matcher(*path)) is None:
                raise TokenRejected(f"sequence {index} holds a token that the mask forbids")
            if not matcher.is_complete:
                raise MaskwireError(
                    f"sequence {index} stops before its document ends: "
                    "give the processor a max_tokens that is no larger than max_new_tokens"
                )
            matchers.append(matcher)
        return matchers

    def _generated(self, input_ids: torch.Tensor) -> list[list[int]]:
        if self._prompts is None:
            self._prompts = input_ids.clone()
        start = self._prompts.shape[1]
        length = input_ids.shape[1] - start
        if length > self._longest + 1 or not torch.equal(input_ids[:, :start], self._prompts.to(input_ids.device)):
            raise MaskwireError(
                "this processor was used for another prompt: make a new one for each call of generate()"
            )
        self._longest = max(self._longest, length)
        rows: list[list[int]] = input_ids[:, start:].tolist()
        return rows

    def _paths(self, rows: list[list[int]]) -> list[tuple[_Path, bool]]:
        """Return each row's path, and whether it has ended. The beams or samples of one prompt are adjacent rows."""
        texts = len(self._starts)
        if not texts or len(rows) % texts:
            raise MaskwireError(f"copy_from has {texts} texts for {len(rows)} rows: give one text for each prompt")
        ends = map(self._until_end, rows)
        return [((index * texts // len(rows), tokens), ended) for index, (tokens, ended) in enumerate(ends)]

    def _until_end(self, row: list[int]) -> tuple[_Tokens, bool]:
        """Return the text tokens, and whether an end token follows them. Anything after the end token is padding."""
        end = min((row.index(token) for token in self._ends if token in row), default=len(row))
        return tuple(row[:end]), end < len(row)

    def _matcher(self, text: int, tokens: _Tokens) -> Matcher | None:
        known = next((prefix for prefix in (tokens, tokens[:-1]) if (text, prefix) in self._previous), ())
        if (matcher := self._previous.get((text, known), self._starts[text])) is None or known == tokens:
            return matcher
        matcher = matcher.copy()
        try:
            for token in tokens[len(known) :]:
                matcher.advance(token)
        except TokenRejected:
            return None
        return matcher


@lru_cache(maxsize=16)
def _gpu_masker(vocabulary: Vocabulary, device: torch.device) -> "GpuMasker | None":
    """Return None where the kernel cannot run. Triton needs Linux, a recent GPU and a C compiler; PyTorch does not."""
    if device.type != "cuda":
        return None
    try:
        from maskwire.gpu import GpuMasker

        masker = GpuMasker(vocabulary, device)
        masker.apply(torch.zeros(1, masker.min_width, device=device), [None])
    except Exception as error:
        _log.warning("masks are copied whole to %s, which is slower, because the kernel cannot run: %s", device, error)
        return None
    return masker


def _masked_from_host(scores: torch.Tensor, matchers: Sequence[Matcher | None], vocabulary: Vocabulary) -> torch.Tensor:
    width = scores.shape[-1]
    words = np.zeros((len(matchers), max(vocabulary.mask_words, (width + 31) // 32)), dtype="<u4")
    for row, matcher in zip(words, matchers, strict=True):
        if matcher is not None:
            matcher.fill_mask(row)
    allowed = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(np.bool_)
    if allowed[:, width:].any():
        raise _too_few_logits(width, vocabulary)
    return scores.masked_fill(torch.from_numpy(~allowed[:, :width]).to(scores.device), -torch.inf)


def _too_few_logits(width: int, vocabulary: Vocabulary) -> MaskwireError:
    return MaskwireError(f"the model has {width} logits, but the vocabulary has {len(vocabulary)} tokens")
