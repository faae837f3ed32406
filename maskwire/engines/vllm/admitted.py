"""What the API server adds to a request that it admits, and how the other processes open it."""

from functools import lru_cache
from typing import Any, Self

import msgspec

from maskwire.engines.checking import Constraint
from maskwire.engines.vllm.naming import RequestOptions
from maskwire.errors import VocabularyError
from maskwire.matching.grammar import Grammar
from maskwire.matching.vocabulary import Vocabulary

ADMITTED_KEY = "maskwire_admitted"  # in `extra_args`; its value is bytes, which no HTTP client can send
MAX_OPEN_GRAMMARS = 64


class AdmittedRequest(msgspec.Struct, frozen=True):
    """All that is needed to mask and check one request."""

    name: str
    version: str
    artifact: bytes
    budget: int
    options: RequestOptions

    @staticmethod
    def is_in(params: Any) -> bool:
        """Return whether these `SamplingParams` are those of an admitted request."""
        return bool(params and params.extra_args and ADMITTED_KEY in params.extra_args)

    @classmethod
    def read(cls, params: Any) -> Self:
        return msgspec.msgpack.decode(params.extra_args[ADMITTED_KEY], type=cls)

    def attach(self, params: Any) -> None:
        params.extra_args = {**(params.extra_args or {}), ADMITTED_KEY: msgspec.msgpack.encode(self)}

    def constraint(self, vocabulary: Vocabulary) -> Constraint:
        """Open the artifact. Raises FormatError if it is for another vocabulary."""
        grammar = _grammar(self.artifact, vocabulary).bind(self.options.bind)
        grammar = grammar.grant(grammar.grants if self.options.draft else self.options.grant)
        return Constraint(grammar, self.budget, self.options.copy_from, self.options.exempt)


def served_vocabulary(model_config: Any) -> Vocabulary:
    """Return the vocabulary of the tokenizer that vLLM has loaded."""
    return _vocabulary(str(model_config.tokenizer), model_config.tokenizer_revision)


@lru_cache(maxsize=4)
def _vocabulary(tokenizer: str, revision: str | None) -> Vocabulary:
    from transformers.utils import cached_file

    try:
        path = cached_file(tokenizer, "tokenizer.json", revision=revision, local_files_only=True)
    except OSError:
        raise VocabularyError(f"the tokenizer {tokenizer} has no tokenizer.json, which Maskwire needs") from None
    return Vocabulary.from_tokenizer_json(path)


@lru_cache(maxsize=MAX_OPEN_GRAMMARS)
def _grammar(artifact: bytes, vocabulary: Vocabulary) -> Grammar:
    return Grammar.from_bytes(artifact, vocabulary)
