"""Finds what the user asked for, where the model wrote something else. It is used if it is legal, or else refused."""

import re
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from device_agent.conversion import string_forms
from device_agent.conversion.mentions import fold
from device_agent.results import FieldResult
from device_agent.tools.descriptions import date_layout, read_date
from device_agent.tools.evidence import Evidence, moment_kind, overlap
from device_agent.tools.glossary import device_names
from device_agent.tools.review.reviewed_call import STATED, ReviewedCall
from device_agent.tools.writing.arguments import ArgumentWriter
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, leaves, value_at, with_value

if TYPE_CHECKING:
    from maskwire.inspection.field_tree import FieldNode

MIN_SPAN_PROBABILITY = 0.003  # below this, the model does not take the user's words for an argument at all
MIN_REFUSED_PROBABILITY = 0.2  # the same, for words that would refuse a call over an argument that it can do without
MAX_COMPARED_OPTIONS = 256

# "in the format 'City, State'", "such as Austin, TX", "the city and country"
_TWO_PARTS = re.compile(r"(?i:city(?:,| and) (?:state|country))|\b[A-Z][a-z]+, [A-Z]{2}\b(?!,)")
_NOT_A_STATE = re.compile(r", (?:USA?\b|United States).*")
_ISO = "%Y-%m-%d"
_PERCENT = re.compile(r"\s?(?:[%％]|percent)|百分", re.IGNORECASE)
_FRACTION = re.compile(r"decimal|fraction|0 (?:and|to) 1\b(?!\d)|小数", re.IGNORECASE)
_BEFORE_CHANGE = re.compile(r"(?:\b(?:by|up|down) |[高低大小亮暗加减升降]个?)$")
_AFTER_CHANGE = re.compile(
    r" ?(?:degrees?|°[cf]?|%|percent)? ?(?:warm|cool|cold|hott|high|low|bright|dimm|loud|quiet)er\b"
)
_TAKES_CHANGE = re.compile(
    r"(?i)delta|step|offset|relative|increase|decrease|amount|(?<![a-z])by\b|增|减|幅度|调[高低]"
)


def correct(call: ReviewedCall, writer: ArgumentWriter, key: str, known: Evidence) -> None:
    """Changes or refuses the argument `key`. `known` is the conversation without the user's words."""
    pointer, argument = join_pointer("", key), call.draft.arguments[key]
    if _is_only_a_change(call, key, known):
        call.fields[pointer] = FieldResult(None, None, 0.0, True, "not_stated", "the user gave a change, not a value")
        return
    is_date = _lay_out_date(call, key)
    for wanted in () if is_date else argument.wanted:
        for at, value in leaves(wanted, pointer):
            _check_wanted(call, at, value)
    for at, value in leaves(call.arguments[key], pointer):
        node = call.function.tree.at(at)
        if not (call.is_flagged(at) or value is None or node.source == "written" or node.is_constant):
            _correct_by_words(call, at, node, value)
    node, value = call.function.tree.child(key), call.arguments[key]
    if (
        call.is_flagged(pointer)
        or node.source == "written"
        or node.is_constant
        or isinstance(value, bool | dict | None)
    ):
        return
    if call.support(node, value).share < (1 if isinstance(value, list) else STATED):
        _copy(call, writer, key)
    elif node.kind == "copied" and isinstance(value, str) and _TWO_PARTS.search(node.description):
        _complete_place(call, writer, key)
    elif node.target == "number" and type(value) in (int, float):
        _as_fraction(call, writer, key)


def comparable_options(node: "FieldNode") -> tuple[Any, ...]:
    """Each option is compared with all others, so a very long list is left to the model."""
    return node.options if len(node.options) <= MAX_COMPARED_OPTIONS else ()


def stated_options(call: ReviewedCall, pointer: str, node: "FieldNode") -> list[Any]:
    """Returns the options that the user's latest words state, in places that no other argument uses."""
    taken = call.taken(pointer)
    named = (option for option in comparable_options(node) if isinstance(option, str) and not option.isdigit())
    supports = ((option, call.support(node, option)) for option in named)
    return [
        option
        for option, (share, spans) in supports
        if share == 1 and any(call.said.is_latest(span) and not overlap([span], taken) for span in spans)
    ]


def unknown_room(said: Evidence, node: "FieldNode", value: Any) -> tuple[int, int] | None:
    """Returns where the user names a room that `node` lacks, unless the user also names the room in `value`."""
    offered = Evidence(" , ".join(map(str, node.options or [value]))).rooms
    named = {room: span for room, span in said.rooms.items() if said.is_latest(span)}
    if not offered or named.keys() & Evidence(str(value)).rooms.keys():
        return None
    return next((span for room, span in named.items() if not any(each in room for each in offered)), None)


def _is_only_a_change(call: ReviewedCall, key: str, known: Evidence) -> bool:
    """Returns whether the user said "2 degrees warmer" for an argument that takes the new value, which is not known."""
    function, said, node, value = call.function, call.said, call.function.tree.child(key), call.arguments[key]
    if type(value) not in (int, float) or not (node.summary.values_of("maximum") or function.is_action):
        return False
    if _TAKES_CHANGE.search(f"{function.name} {function.purpose} {key} {node.description}"):
        return False
    folded, taken = fold(said.text), call.taken(join_pointer("", key))
    free = [
        each
        for each in said.mentions("number")
        if each.value is not None and said.is_latest((each.start, each.end)) and not overlap([each], taken)
    ]
    changes = [
        each
        for each in free
        if _BEFORE_CHANGE.search(folded[max(0, each.start - 8) : each.start]) or _AFTER_CHANGE.match(folded, each.end)
    ]
    if not changes or any(each.value == value for each in free if each not in changes):
        return False
    starts = {each.value for text in (said, known) for each in text.mentions("number") if each not in changes}
    return not any(value + sign * float(each.value) in starts for each in changes for sign in (1, -1))


def _lay_out_date(call: ReviewedCall, key: str) -> bool:
    """Writes a date that the user stated in the layout that the description asks for. Returns whether it did."""
    node, value, said = call.function.tree.child(key), call.arguments[key], call.said
    if not (isinstance(value, str) and (layout := date_layout(node.description))):
        return False
    own = read_date(value, layout)
    if (own and value in said.text) or not (date := own or read_date(value, _ISO)):
        return False
    taken = call.taken(join_pointer("", key))
    stated = [
        read_date(each.value, _ISO) for each in said.mentions("date") if each.value and not overlap([each], taken)
    ]
    if said.of(date.strftime(_ISO)).share < 1 and len(stated) == 1:
        date = stated[0] or date
    if not said.of(date.strftime(_ISO)).share or node.fault(text := date.strftime(layout)):
        return False
    call.arguments[key], call.respelt[text] = text, date.strftime(_ISO)
    return True


def _check_wanted(call: ReviewedCall, pointer: str, wanted: Any) -> None:
    """Refuses a value that the user stated and the model wanted, but that the mask replaced with another."""
    node, written = call.function.tree.at(pointer), value_at(call.arguments, pointer)
    if is_item := isinstance(written, list):  # the model left out the brackets
        node, written = node.child(0), next(iter(written), None)
    support, fault = call.said.of(wanted), node.fault(wanted)
    if not fault or support.share < STATED or isinstance(written, list | dict | bool):
        return
    if not node.required and overlap(call.taken(pointer), support.spans):
        return  # those words are another argument's
    if isinstance(wanted, str) and isinstance(written, str):
        if not is_item and (form := next((each for each in string_forms(wanted) if not node.fault(each)), None)):
            call.arguments = with_value(call.arguments, pointer, form)
            call.respelt[form] = wanted
            return
        if node.kind != "chosen" and wanted.startswith(written):
            call.refuse(pointer, wanted, support.spans[0], fault)
    if not overlap(call.support(node, written).spans, support.spans):
        call.refuse(join_pointer(pointer, *[0] * is_item), wanted, support.spans[0], fault)


def _correct_by_words(call: ReviewedCall, pointer: str, node: "FieldNode", value: Any) -> None:
    """Corrects a value that the user did not state, where the user's words leave no doubt."""
    said, taken = call.said, call.taken(pointer)
    share, spans = call.support(node, value)
    # An option that only an earlier message states may have been replaced since.
    is_old = share == 1 and bool(node.options) and not any(map(said.is_latest, spans))
    if isinstance(value, bool) or (share == 1 and not is_old):
        return
    stated = stated_options(call, pointer, node)
    if target := moment_kind(value):
        stated = [
            each.value[: len(value)] for each in said.mentions(target) if each.value and not overlap([each], taken)
        ]
    if len(stated) == 1 and not node.fault(stated[0]):
        call.arguments = with_value(call.arguments, pointer, stated[0])
    elif isinstance(value, str) and node.options and (span := unknown_room(said, node, value)):
        room = said.text[slice(*span)]
        call.refuse(pointer, room, span, node.fault(room) or "")
    elif is_old:
        names = (span for span in device_names(fold(said.text)) if said.is_latest(span))
        if any(not overlap([span], taken) for span in names):
            call.fields[pointer] = FieldResult(value, None, 0.0, True, "not_stated", "the user named something else")
    elif value in (*node.summary.values_of("minimum"), *node.summary.values_of("maximum")) and node.required:
        for each in said.mentions("number"):
            if each.value is not None and not overlap([each], taken) and (fault := node.fault(each.value)):
                call.refuse(pointer, each.value, (each.start, each.end), fault)


def _copy(call: ReviewedCall, writer: ArgumentWriter, key: str) -> None:
    """Asks the model which of the user's own words it would take for a value that the user did not state."""
    pointer, node, value = join_pointer("", key), call.function.tree.child(key), call.arguments[key]
    is_string = isinstance(value[0] if isinstance(value, list) and value else value, str)
    is_default = value in node.summary.values_of("default")
    if is_default and not call.said.of_words(key).share:
        return
    fits = call.said.copier(is_string, call.taken(pointer))
    stated, probability = writer.rewrite(call.draft, key, fits, MIN_SPAN_PROBABILITY / (100 if is_default else 1))
    support, odds = call.support(node, stated), probability / max(call.draft.arguments[key].probability, 1e-30)
    if support.share < STATED:
        return
    is_part = isinstance(value, str) and overlap(call.support(node, value).spans, support.spans)
    if not (fault := node.fault(stated)):
        # Small models fill in a default such as "dontcare" even where the user names the argument and its value.
        is_name = is_default and node.kind == "copied" and not str(stated).islower()
        call.arguments[key] = stated if is_name or odds >= (1 if is_part else 1 / 3) else value
    elif type(stated) is type(value) and not is_part and not isinstance(value, list):
        is_meant = bool(node.options) and odds >= 1 / 4 if is_string else probability >= MIN_SPAN_PROBABILITY
        if is_meant and odds < 1 / 2 and is_string and not (node.required or call.function.is_action):
            if call.draft.arguments[key].probability >= 0.5:  # a mere guess is no other word for the user's
                call.respelt[value] = stated  # as with "fahrenheit" for the option "imperial"
        elif is_meant and (node.required or not is_string or probability >= MIN_REFUSED_PROBABILITY):
            call.refuse(pointer, stated, support.spans[0], fault)


def _complete_place(call: ReviewedCall, writer: ArgumentWriter, key: str) -> None:
    """Has the model add the state or country that the description asks for, in the description's script."""
    node, value = call.function.tree.child(key), call.arguments[key]
    short = _NOT_A_STATE.sub("", value) if "state" in node.description.lower() else value
    is_foreign = node.description.isascii() and not value.isascii()
    if "," in short and not is_foreign:
        return
    start = b'"' if is_foreign else jsontext.dumps(f"{short},")[:-1].encode()

    def fits(json: bytes, is_whole: bool) -> bool:
        is_apt = (
            json.isascii() if is_foreign else short == value or not _NOT_A_STATE.search(json.decode(errors="replace"))
        )
        return json[: len(start)] == start[: len(json)] and is_apt and (b"," in json or not is_whole)

    longer, probability = writer.rewrite(call.draft, key, fits, 0.1 if is_foreign else 1e-4)
    if probability and not node.fault(longer):
        call.arguments[key] = longer
        call.respelt[longer] = value


def _as_fraction(call: ReviewedCall, writer: ArgumentWriter, key: str) -> None:
    """Turns 5% into 0.05 if the description asks for a fraction, or if it does not say and the model half agrees."""
    node, value = call.function.tree.child(key), call.arguments[key]
    support, meaning = call.said.of(value), f"{key} {node.description}"
    text = call.said.text
    if support.share < 1 or not all(
        _PERCENT.match(text, end) or _PERCENT.search(text, start, end) for start, end in support.spans
    ):
        return
    fraction = float(Decimal(str(value)) / 100)
    if not _FRACTION.search(meaning):
        digits, floor = f"{fraction} ".encode(), call.draft.arguments[key].probability / 5
        if (
            _PERCENT.search(meaning)
            or writer.rewrite(call.draft, key, lambda json, _: digits.startswith(json), floor)[0] != fraction
        ):
            return
    call.arguments[key] = value if node.fault(fraction) else fraction
