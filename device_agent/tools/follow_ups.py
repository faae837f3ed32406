"""Spells out a follow-up, such as "and the kitchen too" or "yes, do it". A small model only says that it has done it.

The full request is added to the user's last message. It is trusted only as far as the text that it was made from.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from device_agent.conversion.mentions import fold
from device_agent.intent.clauses import MAX_CLAUSE_CHARS, Intent, clauses, has_condition, is_consent
from device_agent.llama.chat_template import common_start
from device_agent.tools.conversation import Conversation, TextPart
from device_agent.tools.evidence import Evidence, TextSpan
from device_agent.tools.functions import Function
from device_agent.tools.review.corrections import comparable_options

MAX_FOLLOW_UP_CHARS = 60
MAX_FOLLOW_UPS = 8  # in a row

_AGAIN = r"\b(?:and|too|also|as well|same)\b|也|还有|一样|同样"
_FILLER = re.compile(
    rf"(?:{_AGAIN}|\b(?:the|my|one|in|for|to|do|please|ok|okay|then|now|no|i meant?)\b|[的是吧那就个好\W])*"
)
_REFUSES = re.compile("is not allowed|不能是")  # as `questions` does
_UNCLEAR = re.compile(r"(?i)n['’]t\b|\b(?:or|not|never)\b|还是|或|不|别")  # what "yes" would mean
_OFFER = re.compile(
    r"(?i)\b(?:shall i|should i|(?:want|like)(?: me)? to) ([^.?!]+)\?\s*$"
    r"|(?:需要|要)我?(?:[帮为给][您你])?([^，。？?]+)吗[？?]?\s*$"
)


def spelt_out(conversation: Conversation, functions: Sequence[Function]) -> Conversation:
    """Returns the conversation, with the request that the user's last message stands for added to that message."""
    turns = [at for at, each in enumerate(conversation) if each.role == "user"][-MAX_FOLLOW_UPS - 1 :]
    request, added = "", None
    for earlier, at in zip([None, *turns], turns, strict=False):
        said, added = conversation[at].trusted_text, None
        if len(said) <= MAX_FOLLOW_UP_CHARS and is_consent(said):
            added = _accepted_offer(conversation[:at])
        elif len(said) <= MAX_FOLLOW_UP_CHARS and len(request) <= MAX_CLAUSE_CHARS and earlier is not None:
            added = _changed_request(request, said, functions, conversation[earlier:at])
        request = added.text if added and added.is_trusted else said
    if not added:
        return conversation
    last = conversation[turns[-1]]
    return [*conversation[: turns[-1]], replace(last, parts=[*last.parts, added]), *conversation[turns[-1] + 1 :]]


def _accepted_offer(before: Conversation) -> TextPart | None:
    """Untrusted text may have shaped any offer that follows it."""
    text = before[-1].text[-MAX_CLAUSE_CHARS:] if before and before[-1].role == "assistant" else ""
    question = re.split(r"[.!。！\n]", text.strip())[-1]
    if _UNCLEAR.search(question) or not (offer := _OFFER.search(question)):
        return None
    return TextPart(offer[1] or offer[2], all(each.is_trusted for each in before), is_added=True)


def _changed_request(request: str, said: str, functions: Sequence[Function], between: Conversation) -> TextPart | None:
    """Returns `request` with the value that `said` names, if `said` does no more than name one."""
    is_again, answer = bool(re.search(_AGAIN, fold(said))), between[-1].text
    # Without "too", a value only answers a question about a request that is still open.
    is_open = not any(each.calls for each in between) and (_REFUSES.search(answer) or re.search("[?？]", answer))
    if has_condition(request) or not (is_again or is_open):
        return None
    for (start, end), places in _same_kind(Evidence(said), Evidence(request), functions, numbers=not is_again):
        before, name, after = fold(said[:start]), said[start:end], fold(said[end:])
        if not _FILLER.fullmatch(before):
            continue
        if not (places or is_again) and _FILLER.fullmatch(after) and _is_request(request):
            return TextPart(f"{request.rstrip('.!。！ ')} ({name})", is_added=True)
        for begin, stop in places if len(places) == 1 else ():
            asking = [each.span for each in clauses(request) if each.intent >= Intent.QUESTION]
            first, last = next(((first, last) for first, last in asking if first <= begin and stop <= last), (0, 0))
            noun = common_start(after, fold(request[stop:last]))  # as in "the kitchen light too"
            if last and _FILLER.fullmatch(after.removeprefix(noun)):
                if is_again:  # the other clauses have been carried out
                    return TextPart((request[first:begin] + name + request[stop:last]).strip(), is_added=True)
                if _REFUSES.search(answer):
                    return TextPart(request[:begin] + name + request[stop:], is_added=True)
    return None


def _is_request(text: str) -> bool:
    return any(each.intent == Intent.REQUEST for each in clauses(text))


def _same_kind(
    said: Evidence, request: Evidence, functions: Sequence[Function], *, numbers: bool
) -> Iterator[tuple[TextSpan, set[TextSpan]]]:
    """Yields the place of each option, room or number in `said`, with the places of its kind in `request`."""
    for node in (node for function in functions for node in function.tree.members.values()):
        options = [each.replace("_", " ") for each in comparable_options(node) if isinstance(each, str)]
        for span in _places(said, options):
            if places := _places(request, options):
                yield span, places
    yield from ((span, set(request.rooms.values())) for span in said.rooms.values())
    for each in said.mentions("number") if numbers else ():
        yield (each.start, each.end), {(other.start, other.end) for other in request.mentions("number")}


def _places(text: Evidence, options: Sequence[str]) -> set[TextSpan]:
    """Only an option's own spelling counts, because a translated one may be several words apart."""
    folded = fold(text.text)
    patterns = (
        rf"(?<![a-z0-9]){re.escape(fold(each))}(?![a-z0-9])" for each in options if each and fold(each) in folded
    )
    return {match.span() for pattern in patterns for match in re.finditer(pattern, folded)}
