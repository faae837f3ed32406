"""Checks a transcript as any other document is checked: by the automaton, the rules and the webhook."""

from typing import Any
from weakref import WeakKeyDictionary

from device_agent.generation.assembly.found_draft import FoundDraft
from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.results import FieldResult
from maskwire import Grammar, Vocabulary

_codecs: WeakKeyDictionary[Vocabulary, TokenCodec] = WeakKeyDictionary()


def draft_of(grammar: Grammar, document: Any, fields: dict[str, FieldResult]) -> FoundDraft:
    """Replays a document through the automaton. With no model to tokenize it, the longest tokens are taken."""
    if (vocabulary := grammar.vocabulary) not in _codecs:
        _codecs[vocabulary] = TokenCodec(vocabulary.pieces(), vocabulary.eos_ids, lambda _text: [])
    return FoundDraft(grammar, _codecs[vocabulary], document, fields)
