"""What a schema expects to hear: its hints for the recogniser, and what tells its commands from other talk."""

import math
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from device_agent.conversion.mentions import fold
from device_agent.fields.adapters import learned_of
from device_agent.generation.schema_cache import tree_of
from device_agent.intent.clauses import Intent, clauses
from device_agent.intent.word_classes import words_of
from device_agent.media.transcript import Word
from device_agent.results import GenerationOptions
from device_agent.speech.hints import SpeechHints
from device_agent.speech.sounds import sounds_of
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar
from maskwire.adapter_file import read_adapter_file
from maskwire.inspection.field_tree import leaves_of
from maskwire.jsontools.pointers import join_pointer
from maskwire.labels.example_files import read_example_file

MAX_EXAMPLES = 1000  # the newest
MIN_EXAMPLES = 20  # to say which words are unusual
MOSTLY_REMARKS = 0.4  # with this share of examples that ask for nothing, a schema is for dictation
USUAL = 0.1  # the share of examples that must be questions, for a question to be a command
UNUSUAL = 0.02  # the chance of so many new words, below which a text is unlike the examples

ORDERING = ("bring", "brew", "get", "give", "make", "order", "pour", "prepare")  # these say only "I want this"

_FILLERS = "um uh er hmm oh well just and with of to for like get give have make take do me id ill im"
_POLITE = (word for part in ("please", "modal", "want", "i", "you", "greeting") for word in words_of(part))
_LIGHT = {
    *_FILLERS.split(),
    "a",
    "an",
    "the",
    *(word for word in _POLITE if word not in ("morning", "evening", "night")),
}
_PREPOSITIONS = "in at by from into onto near over under about as then now"
_GRAMMAR = {*_PREPOSITIONS.split(), *(word for part in ("verb", "the", "it", "state") for word in words_of(part))}
_ORDER = re.compile(r"(?:^|[,.] )(?:can|could|may) (?:i|we) (?:please |just )?(?:have|get|order)\b")
_LIGHT_CHARACTERS = set("的啊呀嗯吧个来请帮我你您给把一下麻烦谢想要")


class Expectation:
    """`has_free_text` says that a field takes any words. With no examples, such a schema is for dictation.

    `always_stated` has the pointers of the members that no example leaves out.
    """

    def __init__(
        self, phrases: Sequence[str], texts: Sequence[str], has_free_text: bool, always_stated: Collection[str] = ()
    ) -> None:
        self.always_stated = always_stated if len(texts) >= MIN_EXAMPLES else ()
        usual = [] if texts or has_free_text else [f"{verb} {rest}" for verb in ORDERING for rest in ("a", "me a")]
        self.hints, self.has_examples = SpeechHints([*phrases, *usual], texts), bool(texts)
        self._value_words = {key for phrase in phrases for key in _keys(phrase)}
        self._openings = {self._opening(text) for text in texts}
        intents = Counter(max((each.intent for each in clauses(text)), default=Intent.REMARK) for text in texts)
        self._takes_questions = intents[Intent.QUESTION] > USUAL * len(texts)
        is_dictation = intents[Intent.REMARK] >= MOSTLY_REMARKS * len(texts) if texts else has_free_text
        self.is_for_commands = not is_dictation
        # Good and Turing's estimate: a new text has new words as often as an example has words of its own.
        counts = Counter(key for text in texts for key in set(_keys(text)))
        once = sum(count == 1 and key not in self._value_words for key, count in counts.items())
        self._new_word_rate = (once + 1) / (counts.total() + 2) if len(texts) >= MIN_EXAMPLES else None

    def objection(self, text: str) -> str | None:
        """Returns why `text` is no command, if the schema is for commands."""
        if not self.is_for_commands:
            return None
        # The "iced" of an option is no past tense.
        plain = re.sub(
            r"(?i)\b[a-z]+ed\b(?= \w)", lambda word: "fine" if fold(word[0]) in self._value_words else word[0], text
        )
        intents, keys = [each.intent for each in clauses(plain)], _keys(text)
        heavy = [each.key for each in sounds_of(text) if not is_light(text[slice(*each.span)])]
        is_usual = self._opening(text) in self._openings and self.hints.knows(text)
        if Intent.PROHIBITION in intents and not is_usual:
            return "the speaker says not to do something"
        # "A large latte, please" has no verb.
        start = next((key for key in keys if key not in ("a", "an", "one", "please")), "")
        is_bare = start in self._value_words and all(key in self._value_words or key.isdigit() for key in heavy)
        is_asked = (
            Intent.REQUEST in intents
            or bool(_ORDER.search(fold(text)))
            or (self._takes_questions and Intent.QUESTION in intents)
        )
        return None if is_asked or is_usual or is_bare else "the speaker asks for nothing"

    def unusual(self, words: Sequence[Word], copied: Sequence[Word]) -> list[Word]:
        """Returns the words that no example has, if there are too many for a text like them. Values are `copied`."""
        new = [
            each for each in words if each not in copied and not (is_light(each.text) or self.hints.knows(each.text))
        ]
        if not self.is_for_commands or (rate := self._new_word_rate) is None or not new:
            return []
        mean = rate * len(words)
        fewer = sum(math.exp(count * math.log(mean) - mean - math.lgamma(count + 1)) for count in range(len(new)))
        return new if 1 - fewer < UNUSUAL else []

    def _opening(self, text: str) -> tuple[str, ...]:
        return tuple("" if key in self._value_words else key for key in _keys(text)[:2])


def is_light(word: str) -> bool:
    """Returns whether a word, such as "please", cannot change what is asked for."""
    return word in _LIGHT_CHARACTERS or fold(word).replace("'", "") in _LIGHT


def is_grammar(word: str) -> bool:
    """Returns whether a word is an article, a preposition, a common verb or the like, and so describes no thing."""
    return is_light(word) or fold(word) in _GRAMMAR


def expectation_for(grammar: Grammar, options: GenerationOptions, origin: RegisteredSchema | None) -> Expectation:
    """Returns what one call to `generate` expects."""
    has_free_text = grammar.schema is None or (root := tree_of(grammar)).kind == "written"
    has_free_text = has_free_text or any(each.kind == "copied" and not each.has_pattern for each in leaves_of(root))
    examples = _examples(grammar, options, origin)
    stated = [
        {name for name, value in each.items() if value is not None}
        for each in examples.values()
        if isinstance(each, dict)
    ]
    always = frozenset(join_pointer("", name) for name in set.intersection(*stated or [set()]))
    return _expectation(tuple(phrases_of(grammar)), tuple(examples), has_free_text, always)


def hints_for(grammars: Iterable[tuple[Grammar, RegisteredSchema | None]], names: Iterable[str] = ()) -> SpeechHints:
    """Returns the hints of several schemas, such as a request's functions, which have these `names`."""
    phrases, texts = list[str](), [name.replace("_", " ") for name in names]
    for grammar, origin in grammars:
        phrases += phrases_of(grammar)
        texts += _examples(grammar, {}, origin)
    return _expectation(tuple(phrases), tuple(texts), True).hints


def phrases_of(grammar: Grammar) -> Iterator[str]:
    """Yields the schema's options as they are said."""
    for leaf in leaves_of(tree_of(grammar)) if grammar.schema is not None else ():
        yield from (each.replace("_", " ") for each in leaf.options if isinstance(each, str))


_expectation = lru_cache(8)(Expectation)


def _examples(grammar: Grammar, options: GenerationOptions, origin: RegisteredSchema | None) -> dict[str, Any]:
    """Returns the documents, by text, of the call's examples, or its adapter's, or the version's; the newest first."""
    examples, adapter = options.get("examples"), options.get("adapter")
    if isinstance(examples, str | os.PathLike):
        examples = read_example_file(Path(examples), grammar.unbound.schema, grammar.unbound.references)
    elif examples is None and adapter is not None:
        summary = learned_of(adapter if isinstance(adapter, bytes) else read_adapter_file(Path(adapter))).summary
        examples = summary.shown if summary else ()
    elif examples is None:
        examples = origin.examples() if origin else ()
    newest = list(examples)[: -MAX_EXAMPLES - 1 : -1] if isinstance(examples, Sequence) else []
    members = (each if isinstance(each, Mapping) else getattr(each, "__dict__", {}) for each in newest)
    # The field finder reports what is wrong with the others.
    return {each["text"]: each.get("document") for each in members if isinstance(each.get("text"), str)}


def _keys(text: str) -> list[str]:
    return [each.key for each in sounds_of(text)]
