"""Turns "turn off all the lights" into a call for each light, where the function takes only one."""

import re
from dataclasses import replace

from device_agent.conversion.mentions import fold
from device_agent.intent.clauses import MAX_CLAUSE_CHARS, clauses
from device_agent.results import FieldResult
from device_agent.tools.evidence import Evidence, TextSpan, overlap, stems
from device_agent.tools.review.corrections import comparable_options
from device_agent.tools.review.reviewed_call import ReviewedCall
from device_agent.tools.writing.arguments import ArgumentWriter
from maskwire.jsontools.pointers import join_pointer

_ALL = re.compile(
    r"(?<!\bat )\b(?:all|both)(?: of)?(?: the| my| our)? ([a-z]+)s\b|\bevery ([a-z]+)|\beverywhere\b"
    r"|(?:所有|全部|全屋|每个)(?:房间)?的?|[都全](?=[给帮]?我?[打开关调设锁拉])"
)
_EXCEPTION = re.compile(
    r"\b(?:except|(?:apart from|other than|but)(?= the| in| for| my))\b[^,.;]*"
    r"|除了[^，,。]*?(?=[，,。都全]|所有|其[他它余]|$)"
)
_RESERVATION = re.compile(r"\b(?:but|besides|other|not|leave|keep|save)\b|n['’]t\b|[别不]|其[他它余]|[以之除]外")
# What may be left of the clause. Any other word, such as "upstairs", may narrow "all" down.
_FILLER = re.compile(
    r"(?:\b(?:turn|switch|set|put|shut|to|the|my|in|except|apart|from|other|than|but|for|one|house|home|please|can|could|you|now|degrees?|lights?|lamps?)\b"
    r"|家里|除了|[以之]外|麻烦|一下|[请把将帮给我的了吧都掉上度灯打开关闭\W])*"
)
_ANY_THING = {"room", "one", "devic"}
_SYNONYMS = {"light", "lamp"}


def says_all(message: str) -> bool:
    return bool(_ALL.search(fold(message)))


def excepted(said: Evidence) -> list[TextSpan]:
    """Returns where the latest message makes an exception, as in "all the lights except the bedroom"."""
    found = (match.span() for match in _EXCEPTION.finditer(fold(said.text)))
    return list(filter(said.is_latest, found))


def for_every_option(call: ReviewedCall, writer: ArgumentWriter) -> list[ReviewedCall]:
    """Returns a call for each option of the one argument that the user left open with "all", or else nothing."""
    function, said, folded = call.function, call.said, fold(call.said.text)
    found = [match for match in _ALL.finditer(folded) if said.is_latest(match.span())]
    if not (found and function.is_action):
        return []
    span, exceptions = found[0].span(), excepted(said)
    doubts = [*(match.span() for match in _RESERVATION.finditer(folded)), *said.rooms.values()]
    if any(said.is_latest(each) and not overlap([each], exceptions) for each in doubts):
        return []
    stated = {
        key: {each: support.spans for each in node.options if (support := call.support(node, each)).share == 1}
        for key, node in function.tree.members.items()
        if node.required and len(comparable_options(node)) > 1 and all(isinstance(each, str) for each in node.options)
    }
    open_keys = [key for key in stated if all(overlap(spans, exceptions) for spans in stated[key].values())]
    if len(open_keys) != 1 or bool(exceptions) != bool(stated[open_keys[0]]):
        return []
    [key] = open_keys
    pointer, node = join_pointer("", key), function.tree.child(key)
    fields = {at: each for at, each in call.fields.items() if at != pointer}
    known = [*(each.span() for each in found), *(each for spans in stated[key].values() for each in spans)]
    if any(each.review for each in fields.values()) or not _is_plain(call, known, [span, *exceptions]):
        return []
    things = stems(found[0][1] or found[0][2] or "") - _ANY_THING or Evidence(said.latest).places.keys() & _SYNONYMS
    things |= _SYNONYMS if things & _SYNONYMS else set()
    # For a function that switches any device, "all the lights" are only the options that are called so.
    is_own = not things or things & (function.terms | stems(f"{key} {node.description}"))
    options = [each for each in node.options if is_own or things & Evidence(each).places.keys()]
    return [
        replace(
            call,
            arguments=ordered,
            fields=fields | {pointer: FieldResult(option, span, 1.0, False)},
            places=call.places | {span},
        )
        for option in options
        if option not in stated[key] and (ordered := writer.ordered(function, call.arguments | {key: option}))
    ]


def _is_plain(call: ReviewedCall, known: list[TextSpan], parts: list[TextSpan]) -> bool:
    """Returns whether the clauses at `parts` say no more than the function, its values and the words at `known`."""
    said, folded = call.said, fold(call.said.text)
    known = [*known, *call.places, *said.of_terms(call.function.terms).spans]
    start = len(said.text) - len(said.latest)
    spans = [(start + each.span[0], start + each.span[1]) for each in clauses(said.latest)]
    return all(
        each[1] - each[0] <= MAX_CLAUSE_CHARS
        and _FILLER.fullmatch("".join(" " if overlap([(at, at + 1)], known) else folded[at] for at in range(*each)))
        for each in spans
        if overlap([each], parts)
    )
