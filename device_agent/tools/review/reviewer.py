"""Decides whether each value of a call stands.

The user's words *imply* a value if the model is sure of it, and would not write it with those words removed. That test
covers translations, synonyms and computed values.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from device_agent.intent.clauses import is_action
from device_agent.llama.chat_template import shared_length
from device_agent.results import FieldResult
from device_agent.tools.evidence import Evidence, overlap, stems
from device_agent.tools.functions import Function
from device_agent.tools.review.corrections import correct, stated_options, unknown_room
from device_agent.tools.review.reviewed_call import STATED, ReviewedCall, is_within
from device_agent.tools.review.second_thoughts import follow_correction
from device_agent.tools.writing.arguments import ArgumentWriter, DraftCall
from device_agent.tools.writing.scoring import ReplyScorer
from device_agent.tools.writing.syntax import CallSyntax
from maskwire.jsontools.pointers import join_pointer, leaves, split_pointer, value_at, with_value

if TYPE_CHECKING:
    from maskwire.inspection.field_tree import FieldNode

MOSTLY = 0.7  # a value stands at once if the user said more than this share of its words
SURE = 0.6  # the probability, for each token, of a value that the user's words only imply
SURE_OF_OPTION = 0.75
MIN_PROBABILITY_IF_UNSAID = 0.5  # of a whole list, if the user said less than half of it
MIN_ODDS_RATIO = 4.0  # how much likelier the user's words must make such a value
PROSE_TERMS = 5  # a string with as many terms is composed, and need only share some words with the request

_NOT_STATED = "the user did not state this value"
_OMITTED: Any = object()


@dataclass
class CallReviewer:
    """Drafts and reviews the calls of one reply."""

    scorer: ReplyScorer
    blind_scorer: Callable[[], ReplyScorer]  # for the same functions, without the conversation
    writer: ArgumentWriter
    syntax: CallSyntax
    said: Evidence  # the user's words
    known: Evidence  # the rest of the conversation
    must_call: bool  # then a required value is the model's to make up, as in "invent a name"

    def call(self, before: str, function: Function, given: Mapping[str, Any]) -> ReviewedCall:
        """Returns a call to `function`, without its invented arguments, and with a field for each leaf."""
        empty = ReviewedCall(DraftCall(function, before), self.said)
        expected = [
            key
            for key, node in function.tree.members.items()
            if node.options and (stated_options(empty, "", node) or unknown_room(self.said, node, None))
        ]
        draft = self.writer.write(before, function, expected, given)
        call = ReviewedCall(draft, self.said, draft.values)
        for key in (key for key, argument in draft.arguments.items() if not argument.is_cut):
            correct(call, self.writer, key, self.known)
        follow_correction(call)
        for pointer, node in reversed(list(_units(call.arguments, function.tree, ""))):
            if call.is_flagged(pointer) or self._stands(call, pointer, node):
                continue
            if node.required or self._picks_target(call, pointer, node):
                guess = FieldResult(value_at(call.arguments, pointer), None, 0.0, False)
                call.fields[pointer] = guess.flagged("not_stated", _NOT_STATED)
            else:
                call.arguments = with_value(call.arguments, pointer, _OMITTED)
        self._make_legal(call)
        self._add_fields(call)
        return call

    def _stands(self, call: ReviewedCall, pointer: str, node: "FieldNode") -> bool:
        key, value = split_pointer(pointer)[0], value_at(call.arguments, pointer)
        argument, support = call.draft.arguments[key], call.support(node, value)
        if argument.is_cut or node.is_constant or (node.required and (self.must_call or value is None)):
            return True
        if not node.required and argument.key_probability < 0.5:  # the model would rather have ended the call
            is_likely = argument.probability >= 0.3 or (isinstance(value, str) and bool(node.options))
            return support.share == 1 and is_likely and not overlap(call.taken(pointer), support.spans)
        if isinstance(value, str) and support.share < 1 and unknown_room(self.said, node, value):
            return False
        if node.source == "written" or value in node.summary.values_of("default") or support.share > MOSTLY:
            return True
        # "Desk light" is half of "ceiling light", which the model may have taken from a list in the system message.
        if support.share >= STATED and node.required and self.known.of(value).share < 1:
            return True
        return value not in (None, "", [], {}) and self._is_implied(call, pointer, node)

    def _picks_target(self, call: ReviewedCall, pointer: str, node: "FieldNode") -> bool:
        """Returns whether an optional value says what to act on. Without it, "the desk light" would be all lights."""
        value, argument = value_at(call.arguments, pointer), call.draft.arguments[split_pointer(pointer)[0]]
        if (
            self.must_call
            or argument.key_probability < 0.5
            or not (isinstance(value, str) and is_action(call.function.name))
        ):
            return False
        names_kind = set(self.said.of_words(value).spans) - set(call.taken(pointer))
        return bool(names_kind or unknown_room(self.said, node, value)) and bool(
            node.options or self.known.of(value).share == 1
        )

    def _is_mentioned(self, function: Function, node: "FieldNode") -> bool:
        """Returns whether the user speaks of an argument, in words that are not just those of its function."""
        name, meaning = (stems(text) - function.terms for text in (node.path[-1] or "", node.description))
        return self.said.of_terms(name).share > 0 or self.said.of_terms(meaning).share >= 0.2

    def _is_implied(self, call: ReviewedCall, pointer: str, node: "FieldNode") -> bool:
        key, value = split_pointer(pointer)[0], value_at(call.arguments, pointer)
        start, text = self._split(call.function, {key: _without_omitted(call.arguments[key])}, pointer)
        argument, length = call.draft.arguments[key], max(1, len(self.scorer.tokens(text)) - 1)
        if (
            isinstance(value, str)
            and len(stems(value)) >= PROSE_TERMS
            and "://" not in value
            and self.said.of_words(value).share > 0.1
        ):
            return True
        probability = argument.probability
        if pointer != join_pointer("", key):
            opening = self.syntax.key(call.function.name, key, first=True)
            probability = self.scorer.probability(argument.before + start.partition(opening)[2], text)
        if node.required and isinstance(value, bool):
            return probability >= 0.5  # a switch has no third position, and "on" is as likely without any request
        if node.options and not node.required and probability >= 0.5 and self._is_mentioned(call.function, node):
            return True
        sureness = probability if node.options else probability ** (1 / length)
        if sureness < (SURE_OF_OPTION if node.options and (call.function.is_action or not node.required) else SURE):
            return False
        is_unsaid = isinstance(value, list) and call.support(node, value).share < STATED
        if is_unsaid and probability < MIN_PROBABILITY_IF_UNSAID:
            return False
        if not node.options and sureness >= SURE_OF_OPTION:
            is_half_said = is_action(call.function.name) and call.support(node, value).share > 0
            if not is_half_said and all(self.known.of(each).share == 1 for _, each in leaves(value)):
                return True  # such as an id from a result, or a home town from the system message
            is_constant = node.required and node.target in ("integer", "number") and length == 1
            if is_constant and call.taken(pointer) and not is_action(call.function.name):
                return True  # such as the six sides of a die
        odds = probability / max(1e-4, 1 - probability) / MIN_ODDS_RATIO
        floor = odds / (1 + odds)
        return self.blind_scorer().probability(self.syntax.first + start, text, floor) < floor

    def _split(self, function: Function, arguments: dict[str, Any], pointer: str) -> tuple[str, str]:
        """Returns a call's text up to the value at `pointer`, and the text of that value."""
        unlike = "\0" if isinstance(value_at(arguments, pointer), str) else -math.e * 1e-100
        calls = self.scorer.chat.escape([arguments, with_value(arguments, pointer, unlike)])
        texts = [self.syntax.unclosed(function.name, each) for each in calls]
        start = shared_length(*texts)
        end = len(texts[0]) - (shared_length(*(each[start:][::-1] for each in texts)))
        return texts[0][:start], texts[0][start:end]

    def _make_legal(self, call: ReviewedCall) -> None:
        """Arguments may depend on each other. If so, the draft's own are put back, and flagged where they differ."""
        kept, drafted = _without_omitted(call.arguments), call.draft.values
        if (ordered := self.writer.ordered(call.function, kept)) is not None:
            call.arguments = ordered
        elif (ordered := self.writer.ordered(call.function, drafted)) is None:
            call.arguments = drafted
            call.fields[""] = FieldResult(None, None, 0.0, True, "not_allowed", "the arguments do not fit together")
        else:
            call.arguments = ordered
            for key in (
                key for key, value in drafted.items() if kept.get(key, _OMITTED) != value and not self.must_call
            ):
                call.fields.setdefault(
                    join_pointer("", key), FieldResult(drafted[key], None, 0.0, True, "not_stated", _NOT_STATED)
                )

    def _add_fields(self, call: ReviewedCall) -> None:
        flagged, call.fields = call.fields, {}
        for pointer, value in leaves(call.arguments) if call.arguments else ():
            argument = call.draft.arguments[split_pointer(pointer)[0]]
            share, spans = call.support(call.function.tree.at(pointer), value)
            spans = spans if share >= STATED else ()
            call.places.update(spans)
            field = FieldResult(value, spans[-1] if spans else None, min(1.0, argument.probability), False)
            if not any(is_within(pointer, each) for each in flagged):
                call.fields[pointer] = (
                    field.flagged("budget", "the token budget cut this value short") if argument.is_cut else field
                )
        call.fields |= flagged


def _units(value: Any, node: "FieldNode", pointer: str) -> Iterator[tuple[str, "FieldNode"]]:
    """Yields the places that are judged as one: scalars, and lists of scalars."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _units(member, node.child(name), join_pointer(pointer, name))
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            if isinstance(item, dict):
                yield from _units(item, node.child(index), join_pointer(pointer, index))
    else:
        yield pointer, node


def _without_omitted(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_omitted(each) for name, each in value.items() if each is not _OMITTED}
    return list(map(_without_omitted, value)) if isinstance(value, list) else value
