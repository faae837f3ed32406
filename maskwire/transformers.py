"""The adapter and the logits processor for Hugging Face transformers. Nothing else in Maskwire imports this module."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

from maskwire.engines.checking import Constraint
from maskwire.engines.engine import Engine
from maskwire.errors import MaskwireError, MissingExtraError, TokenRejected
from maskwire.matching.grammar import Grammar, Matcher
from maskwire.matching.vocabulary import Vocabulary

try:
    import torch

    from maskwire.engines.tensors import allow_only, mask_in_place, too_few_logits
except ModuleNotFoundError:
    raise MissingExtraError("the logits processor", "transformers") from None

__all__ = ["GrammarLogitsProcessor", "TransformersEngine"]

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
            raise too_few_logits(width, self._vocabulary)
        # No matcher for rows that have ended, and for illegal beams that were kept because too few were legal.
        matchers = [None if ended else self._previous[path] for path, ended in rows]
        masked = scores.clone(memory_format=torch.contiguous_format)  # generate may keep the raw logits
        mask_in_place(masked, matchers, self._vocabulary)
        allow_only(masked, [index for index, matcher in enumerate(matchers) if matcher is None], self._ends[0])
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


class TransformersEngine(Engine):
    """Generates with a causal language model. `vocabulary` is by default read from the model's own tokenizer.json."""

    def __init__(self, model: Any, vocabulary: Vocabulary | None = None) -> None:
        from transformers.utils import cached_file

        if vocabulary is None:
            cached_file(model.name_or_path, "tokenizer_config.json")  # it names the end token
            vocabulary = Vocabulary.from_tokenizer_json(cached_file(model.name_or_path, "tokenizer.json"))
        super().__init__(vocabulary, model.config.get_text_config().max_position_embeddings)
        self._model = model

    def _decode(
        self, constraint: Constraint, prompt: list[int], temperature: float, seed: int | None
    ) -> Generator[int, None, None]:
        processor = GrammarLogitsProcessor(
            constraint.for_masks, constraint.budget, copy_from=constraint.copy_from, exempt=constraint.exempt
        )
        inputs, ends = torch.tensor([prompt], device=self._model.device), list(self.vocabulary.eos_ids)
        sampling = {"temperature": float(temperature), "top_k": 0, "top_p": 1.0} if temperature else {}
        with torch.random.fork_rng(enabled=seed is not None):
            if seed is not None:
                torch.manual_seed(seed)
            output = self._model.generate(
                inputs,
                attention_mask=torch.ones_like(inputs),
                logits_processor=[processor],
                max_new_tokens=constraint.budget + 1,
                eos_token_id=ends,
                pad_token_id=ends[0],
                do_sample=bool(temperature),
                return_dict_in_generate=True,
                **sampling,
            )
        yield from output.sequences[0, len(prompt) :].tolist()
