"""Follows a user who corrects a value within one message, as in "set it to 20, no wait, 24"."""

import re
from typing import Any

from device_agent.conversion.mentions import fold
from device_agent.results import FieldResult
from device_agent.tools.evidence import TextSpan, moment_kind, overlap, terms
from device_agent.tools.review.corrections import stated_options
from device_agent.tools.review.reviewed_call import STATED, ReviewedCall
from maskwire.jsontools.pointers import leaves, with_value

MAX_CORRECTION_CHARS = 60
MAX_NAME_TERMS = 3

_CORRECTION = re.compile(
    r"(?:(?:[,.;!，。—…] ?(?:(?:no|sorry|不是?)(?=[,，])|actually|or rather|make (?:that|it)|scratch that|改成|还是)"
    r"|\b(?:no,? wait|wait,? no|i meant?)\b|不对|说错了|[哦啊]不(?=[,，]))\W{0,4}){1,4}"
    rf"(?P<rest>[^;!?。\n]{{1,{MAX_CORRECTION_CHARS}}})"
)
_ADDS = re.compile(r"\b(?:also|too|as well|then)\b|[也再]|顺便|然后")


def follow_correction(call: ReviewedCall) -> None:
    """Replaces a value that the user took back. If the new one is not certain, the user is asked."""
    said = call.said
    found = [each for each in _CORRECTION.finditer(fold(said.text)) if said.is_latest(each.span())]
    if not found or _ADDS.search(found[-1]["rest"]):
        return
    turn, rest = found[-1].start(), found[-1].span("rest")
    values = dict(leaves(call.arguments)) if call.arguments else {}
    supports = {at: call.support(call.function.tree.at(at), value) for at, value in values.items()}
    places = {at: each.spans for at, each in supports.items() if each.share >= STATED and each.spans}
    is_followed = any(overlap(spans, [rest]) for spans in places.values())
    earlier = {at: max(spans) for at, spans in places.items() if said.is_latest(max(spans)) and max(spans)[1] <= turn}
    unsure = []
    for pointer, (_, end) in earlier.items():
        value, taken = values[pointer], call.taken(pointer)
        rivals = [each for each in _rivals(call, pointer, value) if not overlap([each[1]], taken)]
        new = [each for each in rivals if overlap([each[1]], [rest])]
        # Of "the bedroom to 20 and the study to 22, no, 24", only the last value is taken back.
        if call.is_flagged(pointer) or not new or any(end <= start < turn for _, (start, _) in rivals):
            continue
        is_followed = True
        if len(new) > 1 or (_is_number(value) and sum(_is_number(values[at]) for at in earlier) > 1):
            unsure.append(pointer)
        elif fault := call.function.tree.at(pointer).fault(new[0][0]):
            call.refuse(pointer, *new[0], fault)
        else:
            call.arguments = with_value(call.arguments, pointer, new[0][0])
    if not is_followed and 0 < len(list(terms(said.text[slice(*rest)]))) <= MAX_NAME_TERMS:
        names = [at for at in earlier if isinstance(values[at], str) and not call.function.tree.at(at).options]
        unsure += sorted(names, key=earlier.__getitem__)[-1:]
    for pointer in unsure:
        call.fields[pointer] = FieldResult(values[pointer], None, 0.0, True, "not_stated", "the user took this back")


def _rivals(call: ReviewedCall, pointer: str, value: Any) -> list[tuple[Any, TextSpan]]:
    """Returns the values of the same kind that the user states, each with its place."""
    node = call.function.tree.at(pointer)
    if kind := "number" if _is_number(value) else moment_kind(value):
        stated = (each for each in call.said.mentions(kind) if each.value is not None)
        return [
            (each.value if kind == "number" else each.value[: len(value)], (each.start, each.end)) for each in stated
        ]
    return [(each, max(call.support(node, each).spans)) for each in stated_options(call, pointer, node)]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
