"""What a schema expects to hear: its hints for the recogniser, and what tells its commands from other talk."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from device_agent.conversion.mentions import fold
from device_agent.fields.adapters import learned_of
from device_agent.generation.schema_cache import tree_of
from device_agent.generation.spoken.leftovers import stems_of
from device_agent.generation.spoken.small_words import ORDERING, is_light, starts_with_verb
from device_agent.intent.clauses import Intent, clauses, name_words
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
MIN_EXAMPLES = 20  # to say what every command has
MIN_COMPANIONS = 5  # examples that state a member, to say that it goes with one value of another
MOSTLY_REMARKS = 0.4  # with this share of examples that ask for nothing, a schema is for dictation
USUAL = 0.1  # the share of examples that must be questions, for a question to be a command

_ORDER = re.compile(r"(?:^|[,.] )(?:can|could|may) (?:i|we) (?:please |just )?(?:have|get|order)\b")
_NEVER_DESCRIBED = set(stems_of("no not or if when unless except without but by up down before after until 不 别 没"))
_OFFER = re.compile(r"\b(?:should|shall) (?:i|we)\b|\b(?:do|would) you (?:want|like)\b|\b(?:make|get|give|bring) you\b")


class Habits(NamedTuple):
    """What all examples have in common, by the pointers of their members."""

    always_stated: frozenset[str] = frozenset()
    companions: frozenset[tuple[str, str, str]] = frozenset()  # the first is stated only if the second has this value

    @classmethod
    def of(cls, documents: Iterable[Any]) -> "Habits":
        members = (each.items() for each in documents if isinstance(each, dict))
        rows = [{join_pointer("", name): value for name, value in each if value is not None} for each in members]
        if len(rows) < MIN_EXAMPLES:
            return cls()
        always = frozenset(set(rows[0]).intersection(*rows))
        counts = Counter((at, row[at]) for row in rows for at in always if isinstance(row[at], str))
        stating = {at: [row for row in rows if at in row] for at in set().union(*rows) - always}
        companions = (
            (at, other, own[0][other])
            for at, own in stating.items()
            for other in always
            if len(own) >= MIN_COMPANIONS
            and all(isinstance(row[other], str) and row[other] == own[0][other] for row in own)
            if 2 * counts[other, own[0][other]] < len(rows)
        )
        return cls(always, frozenset(companions))


class Expectation:
    """`has_free_text` says that a field takes any words. With no examples, such a schema is for dictation.

    `wording` is what the schema says of itself: the names and descriptions of its fields. `has_actions` says that a
    field's options are verbs. With no examples, speech must then ask for something, even if it is dictation.
    """

    def __init__(
        self,
        phrases: Sequence[str],
        texts: Sequence[str],
        has_free_text: bool,
        habits: Habits | None = None,
        wording: str = "",
        has_actions: bool = False,
    ) -> None:
        usual = [] if texts or has_free_text else [f"{verb} {rest}" for verb in ORDERING for rest in ("a", "me a")]
        self.hints, self.has_examples = SpeechHints([*phrases, *usual], texts), bool(texts)
        self.texts, self.habits = tuple(texts), habits or Habits()
        self.known = {each for text in (*phrases, *texts) for each in stems_of(text)}
        self.known |= set(stems_of(wording)) - _NEVER_DESCRIBED
        self.options = defaultdict[str, list[tuple[str, ...]]](list)
        for stems in sorted(filter(None, set(map(stems_of, phrases))), key=len, reverse=True):
            self.options[stems[0]].append(stems)
        self._value_words = {key for phrase in phrases for key in _keys(phrase)}
        self._openings = {self._opening(text) for text in texts}
        intents = Counter(max((each.intent for each in clauses(text)), default=Intent.REMARK) for text in texts)
        self._takes_questions = intents[Intent.QUESTION] > USUAL * len(texts)
        is_dictation = intents[Intent.REMARK] >= MOSTLY_REMARKS * len(texts) if texts else has_free_text
        self.is_for_commands = not is_dictation
        self._needs_request = self.is_for_commands or (has_actions and not texts)

    def objection(self, text: str) -> str | None:
        """Returns why `text` is no command. Plain dictation may be anything but a bare "do not"."""
        # The "iced" of an option is no past tense.
        plain = re.sub(
            r"(?i)\b[a-z]+ed\b(?= \w)", lambda word: "fine" if fold(word[0]) in self._value_words else word[0], text
        )
        intents, keys = [each.intent for each in clauses(plain)], _keys(text)
        is_usual = self._opening(text) in self._openings and self.hints.knows(text)
        if Intent.PROHIBITION in intents and (self.is_for_commands or len(intents) == 1) and not is_usual:
            return "the speaker says not to do something"
        if not self._needs_request:
            return None
        # "A large latte, please" has no verb.
        heavy = [each.key for each in sounds_of(text) if not is_light(text[slice(*each.span)])]
        start = next((key for key in keys if key not in ("a", "an", "one", "please")), "")
        is_bare = start in self._value_words and all(key in self._value_words or key.isdigit() for key in heavy)
        is_asked = (
            Intent.REQUEST in intents
            or bool(_ORDER.search(fold(text)))
            or (self._takes_questions and Intent.QUESTION in intents)
        )
        is_command = (is_asked or is_usual or is_bare) and (self._takes_questions or not _OFFER.search(fold(text)))
        return None if is_command else "the speaker asks for nothing"

    def _opening(self, text: str) -> tuple[str, ...]:
        return tuple("" if key in self._value_words else key for key in _keys(text)[:2])


def expectation_for(grammar: Grammar, options: GenerationOptions, origin: RegisteredSchema | None) -> Expectation:
    """Returns what one call to `generate` expects."""
    has_free_text = grammar.schema is None or (root := tree_of(grammar)).kind == "written"
    has_free_text = has_free_text or any(each.kind == "copied" and not each.has_pattern for each in leaves_of(root))
    examples = _examples(grammar, options, origin)
    habits, phrases = Habits.of(examples.values()), tuple(phrases_of(grammar))
    return _expectation(phrases, tuple(examples), has_free_text, habits, _wording(grammar), _has_actions(grammar))


def expectation_of_all(
    grammars: Iterable[tuple[Grammar, RegisteredSchema | None]], sentences: Iterable[str] = ()
) -> Expectation:
    """Returns what several schemas expect, such as a request's functions. `sentences` add to their examples."""
    phrases, texts, wording = list[str](), [each.replace("_", " ") for each in sentences], ""
    for grammar, origin in grammars:
        phrases += phrases_of(grammar)
        texts += _examples(grammar, {}, origin)
        wording += f" {_wording(grammar)}"
    return _expectation(tuple(phrases), tuple(texts), True, None, wording)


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


def _has_actions(grammar: Grammar) -> bool:
    for leaf in leaves_of(tree_of(grammar)) if grammar.schema is not None else ():
        options = [each for each in leaf.options if isinstance(each, str)]
        if 2 * sum(map(starts_with_verb, options)) > len(options) > 1:
            return True
    return False


def _wording(grammar: Grammar) -> str:
    nodes = [] if grammar.schema is None else [tree_of(grammar), *leaves_of(tree_of(grammar))]
    names = (word for node in nodes for step in node.path for word in name_words(step or "") or [step or ""])
    return " ".join([*names, *(text for node in nodes for text in (node.description, *node.option_descriptions))])


def _keys(text: str) -> list[str]:
    return [each.key for each in sounds_of(text)]
