"""Checks each argument of a drafted call against what the user said. An argument is never bent to fit.

A value stands if the user's words state it, or if they are why the model wrote it: that is, the model is sure of it,
and would not write it with those words removed. That test covers translations, synonyms and computed values.
An invented value is left out if it is optional, and flagged if it is required.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from device_agent.conversion import string_forms
from device_agent.llama.chat_template import shared_length
from device_agent.results import FieldResult
from device_agent.tools.evidence import Evidence, Support, TextSpan, stems
from device_agent.tools.functions import Function
from device_agent.tools.writing.arguments import Argument, ArgumentWriter, DraftCall
from device_agent.tools.writing.scoring import ReplyScorer
from device_agent.tools.writing.syntax import CallSyntax
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, leaves, split_pointer, value_at, with_value

if TYPE_CHECKING:
    from maskwire.inspection.field_tree import FieldNode

STATED = 0.5  # the share of a value's words that the user must have said
SURE = 0.6  # the probability, for each token, of a value that the user's words only imply
SURE_OF_OPTION = 0.75
MIN_ODDS_RATIO = 4.0  # how much likelier the user's words must make such a value
MIN_SPAN_PROBABILITY = 0.005  # below this, the model does not take the user's words for an argument at all
PROSE_TOKENS = 10  # a longer string is composed, and need only share some words with the request

_NOT_STATED = "the user did not state this value"
# "in the format 'City, State'", "such as Austin, TX", "the city and country"
_TWO_PARTS = re.compile(r"(?i:city(?:,| and) (?:state|country))|\b[A-Z][a-z]+, [A-Z]{2}\b(?!,)")
_OMITTED: Any = object()


@dataclass(eq=False)
class ReviewedCall:
    """A call after review. `arguments` are legal. A flagged field has the value that was asked for, legal or not."""

    draft: DraftCall
    arguments: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, FieldResult] = field(default_factory=dict)
    places: dict[str, tuple[TextSpan, ...]] = field(default_factory=dict)  # where the user states each value

    @property
    def function(self) -> Function:
        return self.draft.function

    @property
    def reasons(self) -> set[str | None]:
        return {each.reason for each in self.fields.values() if each.review}


@dataclass
class CallReviewer:
    """Reviews the calls of one reply."""

    scorer: ReplyScorer
    blind_scorer: Callable[[], ReplyScorer]  # for the same functions, without the conversation
    writer: ArgumentWriter
    syntax: CallSyntax
    said: Evidence  # the user's words
    known: Evidence  # the rest of the conversation
    must_call: bool  # then a required value is the model's to make up, as in "invent a name"

    def review(self, draft: DraftCall) -> ReviewedCall:
        """Returns the call without its invented arguments, and with a field for each leaf."""
        call = ReviewedCall(draft, draft.values)
        for key, argument in draft.arguments.items():
            if not argument.is_cut:
                self._check_wanted(call, key, argument)
        for key, argument in draft.arguments.items():
            if not (argument.is_cut or any(split_pointer(each)[0] == key for each in call.fields)):
                self._reconsider(call, key, argument)
        for pointer, node in reversed(list(_units(call.arguments, draft.function.tree, ""))):
            if not any(f"{each}/".startswith(f"{pointer}/") for each in call.fields):
                self._judge(call, pointer, node)
        call.arguments = _without_omitted(call.arguments)
        if (ordered := self.writer.ordered(draft.function, call.arguments)) is None:
            # The arguments depend on each other, so one that was left out or changed cannot be.
            ordered = self.writer.ordered(draft.function, draft.values)
            for key in draft.arguments if ordered is None else _changed(draft.values, call.arguments):
                guess = FieldResult(draft.values[key], None, 0.0, False)
                reason = (
                    ("not_allowed", "the arguments do not fit together")
                    if ordered is None
                    else ("not_stated", _NOT_STATED)
                )
                call.fields[join_pointer("", key)] = (
                    guess.flagged(*reason) if ordered is None or not self.must_call else guess
                )
        call.arguments = draft.values if ordered is None else ordered
        self._add_fields(call)
        return call

    def _check_wanted(self, call: ReviewedCall, key: str, argument: Argument) -> None:
        """Flags each value that the user stated and the model wanted, but that the mask replaced with another."""
        for pointer, wanted in (leaf for each in argument.wanted for leaf in leaves(each, join_pointer("", key))):
            node, written = call.function.tree.at(pointer), value_at(call.arguments, pointer)
            support, fault = self.said.of(wanted), node.fault(wanted)
            if isinstance(written, list) and node.item:  # one item, without its brackets
                fault, written = node.item.fault(wanted), next(iter(written), None)
            if not fault or support.share < STATED or isinstance(written, list | dict):
                continue
            forms = [form for form in string_forms(wanted) if not node.fault(form)] if isinstance(wanted, str) else []
            is_cut_short = node.kind != "chosen" and isinstance(written, str) and str(wanted).startswith(written)
            if forms and isinstance(value_at(call.arguments, pointer), str):
                call.arguments = with_value(call.arguments, pointer, forms[0])
            elif is_cut_short or not (
                _overlap(self._support(call, node, written).spans, support.spans) or isinstance(written, bool)
            ):
                call.fields[pointer] = FieldResult(
                    wanted, support.spans[0], argument.probability, True, "not_allowed", fault
                )

    def _reconsider(self, call: ReviewedCall, key: str, argument: Argument) -> None:
        """If the user did not state a value, asks the model which of the user's own words it would take instead."""
        node, value = call.function.tree.child(key), call.arguments[key]
        if node.source == "written" or node.is_constant or isinstance(value, bool | dict) or value is None:
            return
        if (support := self._support(call, node, value)).share >= STATED:
            if (
                isinstance(value, str)
                and "," not in value
                and node.kind == "copied"
                and _TWO_PARTS.search(node.description)
            ):
                start = jsontext.dumps(f"{value},")[:-1].encode()
                longer, _ = self.writer.rewrite(
                    call.draft,
                    key,
                    lambda json, whole: json.startswith(start) or (start.startswith(json) and not whole),
                    1e-4,
                )
                call.arguments[key] = longer if longer and not node.fault(longer) else value
            return
        others = [leaf for name, each in call.arguments.items() if name != key for _, leaf in leaves(each)]
        taken = [span for leaf in others if (each := self.said.of(leaf)).share >= STATED for span in each.spans]
        fits = self.said.copier(isinstance(value[0] if isinstance(value, list) and value else value, str), taken)
        stated, probability = self.writer.rewrite(call.draft, key, fits, MIN_SPAN_PROBABILITY)
        if (
            not probability
            or (found := self._support(call, node, stated)).share < STATED
            or _overlap(support.spans, found.spans)
        ):
            return
        if not (fault := node.fault(stated)):
            is_filler = [value] == node.summary.values_of("default") and self.said.of_words(key).share
            if is_filler or probability >= argument.probability / 3:
                call.arguments[key] = stated
        elif type(stated) is type(value) and (
            not isinstance(value, str) or (node.kind == "chosen" and probability >= argument.probability / 8)
        ):
            call.fields[join_pointer("", key)] = FieldResult(
                stated, found.spans[0], probability, True, "not_allowed", fault
            )

    def _judge(self, call: ReviewedCall, pointer: str, node: "FieldNode") -> None:
        value, argument = value_at(call.arguments, pointer), call.draft.arguments[split_pointer(pointer)[0]]
        support = self._support(call, node, value)
        is_default = any(value == each for each in node.summary.values_of("default"))
        if (
            argument.is_cut
            or node.source == "written"
            or node.is_constant
            or (node.required and (self.must_call or value is None))
        ):
            return
        if not node.required and argument.key_probability < 0.5:  # the model would rather have ended the call
            others = [leaf for at, leaf in leaves(call.arguments) if not f"{at}/".startswith(f"{pointer}/")]
            is_free = not any(_overlap(self.said.of(leaf).spans, support.spans) for leaf in others)
            stands = support.share == 1 and is_free and argument.probability >= 0.3
        else:
            stands = is_default or support.share >= STATED or self._is_implied(call, pointer, node, support)
        if stands:
            return
        if node.required:
            call.fields[pointer] = FieldResult(value, None, 0.0, True, "not_stated", _NOT_STATED)
        else:
            call.arguments = with_value(call.arguments, pointer, _OMITTED)

    def _is_implied(self, call: ReviewedCall, pointer: str, node: "FieldNode", support: Support) -> bool:
        key, value = split_pointer(pointer)[0], value_at(call.arguments, pointer)
        if value in (None, "", [], {}):
            return False
        whole = _without_omitted(call.arguments[key])
        start, text = self._split(call.function, {key: whole}, pointer)
        argument, length = call.draft.arguments[key], max(1, len(self.scorer.tokens(text)) - 1)
        probability = argument.probability
        if pointer != join_pointer("", key):
            opening = self.syntax.key(call.function.name, key, first=True)
            probability = self.scorer.probability(argument.before + start.partition(opening)[2], text)
        is_option = node.kind == "chosen"
        sureness = probability if is_option else probability ** (1 / length)
        known = (
            self.known.of(value).share
            if not isinstance(value, list)
            else min(self.known.of(each).share for each in value)
        )
        if (length >= PROSE_TOKENS and isinstance(value, str) and support.share > 0.1) or (
            known == 1 and sureness >= SURE_OF_OPTION and not is_option
        ):
            return True
        if node.required and isinstance(value, bool):
            return probability >= 0.5  # a switch has no third position, and "on" is as likely without any request
        if sureness < (SURE_OF_OPTION if is_option else SURE):
            return False
        odds = probability / max(1e-4, 1 - probability) / MIN_ODDS_RATIO
        floor = odds / (1 + odds)
        blind = self.blind_scorer().probability(self.syntax.first + start, text, floor)
        return blind < floor

    def _split(self, function: Function, arguments: dict[str, Any], pointer: str) -> tuple[str, str]:
        """Returns a call's text up to the value at `pointer`, and the text of that value."""
        other = "\0" if isinstance(value_at(arguments, pointer), str) else math.pi * 1e100
        texts = [
            self.syntax.unclosed(function.name, self.scorer.chat.escape(each))
            for each in (arguments, with_value(arguments, pointer, other))
        ]
        start = shared_length(*texts)
        end = len(texts[0]) - shared_length(*(each[start:][::-1] for each in texts))
        return texts[0][:start], texts[0][start:end]

    def _support(self, call: ReviewedCall, node: "FieldNode", value: Any) -> Support:
        """Returns where the user states a value, in its own words or in those that the schema gives it."""
        if isinstance(value, list):
            items = [self._support(call, node.child(index), each) for index, each in enumerate(value)]
            return Support(
                sum(each.share for each in items) / max(1, len(items)), tuple(s for each in items for s in each.spans)
            )
        if isinstance(value, bool):
            own = stems(node.path[-1] or "") - stems(f"{call.function.name} is has include enable")
            return self.said.of_terms(own) if value else Support()
        meanings = [
            text for option, text in zip(node.options, node.option_descriptions, strict=True) if option == value
        ]
        aliases = call.function.aliases.get((node.path, jsontext.dumps(value)), ()) if node.options else ()
        found = [
            self.said.of(value),
            *map(self.said.of_words, meanings),
            *(self.said.of_terms([each]) for each in aliases),
        ]
        best = max(found, key=lambda each: each.share)
        if node.options and best.share < 1 and isinstance(value, str):
            # "kitchen light" is not stated by the "light" of "garage light", which other options have too.
            shared = {term for option in node.options if option != value for term in stems(str(option))}
            return self.said.of_terms(stems(value) - shared)
        return best

    def _add_fields(self, call: ReviewedCall) -> None:
        flagged = call.fields
        call.fields = {}
        for pointer, value in leaves(call.arguments) if call.arguments else ():
            argument = call.draft.arguments[split_pointer(pointer)[0]]
            support = self._support(call, call.function.tree.at(pointer), value)
            call.places[pointer] = spans = support.spans if support.share >= STATED else ()
            if not any(f"{pointer}/".startswith(f"{each}/") for each in flagged):
                call.fields[pointer] = FieldResult(
                    value, spans[-1] if spans else None, min(1.0, argument.probability), False
                )
            if argument.is_cut and pointer in call.fields:
                call.fields[pointer] = call.fields[pointer].flagged("budget", "the token budget cut this value short")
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


def _changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return [key for key, value in before.items() if after.get(key, _OMITTED) != value]


def _overlap(some: tuple[TextSpan, ...], others: tuple[TextSpan, ...]) -> bool:
    return any(start < other_end and other_start < end for start, end in some for other_start, other_end in others)
