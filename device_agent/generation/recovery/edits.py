"""Changes or adds one value of a finished draft. Each edit leaves a finished draft: the new one, or else the old one.

The text after the value is kept as far as it stays legal, which costs no decoding, and the model writes the rest.
"""

import contextlib
import json
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from device_agent.generation.decoding.draft import DocumentDraft
from device_agent.results import GeneratedToken
from maskwire import Matcher, TokenRejected
from maskwire.jsontools import jsontext
from maskwire.jsontools.spans import WHITESPACE, Span, find_spans

MAX_DEAD_ENDS = 64  # in one retry
MAX_RELAXED_TOKENS = 128

_STRING_BODY = re.compile(rb'(?:[^"\\\x00-\x1f]|\\.)*+')


def replace(draft: DocumentDraft, span: Span, value: bytes) -> bool:
    """Replaces the value at `span` with the JSON text `value`, if the automaton accepts all of it."""
    gap = draft.text[span.lead : span.start]
    return _edit(draft, span, lambda: draft.truncate(span.lead) and draft.write(gap + value))


def insertion_offset(draft: DocumentDraft, parent: str, name: str) -> int | None:
    """Finds the last offset at which the object `parent` can take the member `name`. That keeps the keys in order."""
    spans, matcher, read, found = draft.spans(), draft.grammar.matcher(), 0, None
    if not spans[parent].is_container or draft.text[spans[parent].start] != ord("{"):
        return None
    ends = [span.end or 0 for pointer, span in spans.items() if pointer and pointer.rpartition("/")[0] == parent]
    for at in [spans[parent].start + 1, *sorted(ends)]:
        if not _accepts(draft, matcher, draft.text[read:at]):
            break
        read, found = at, at if _accepts(draft, matcher.copy(), _key(draft, at, name)) else found
    return found


def add(draft: DocumentDraft, at: int, name: str, value: bytes) -> bool:
    """Inserts a member at the offset that `insertion_offset` returned."""
    key, rest = _key(draft, at, name), draft.text[at:].lstrip(WHITESPACE)

    def write_member() -> bool:
        return draft.truncate(at) and draft.write(key) and draft.write(b" " + value)

    if rest.startswith(b'"'):  # the member that was first
        return _edit(draft, Span(at, at, len(draft.text) - len(rest)), write_member, b", ")
    return _edit(draft, Span(at, at, at), write_member)


def rewrite(draft: DocumentDraft, text: bytes) -> int:
    """Starts again from `text`, up to its first illegal token. Returns the bytes used; with 0, nothing changed."""
    before = draft.save()
    draft.keep_tokens(0)
    whole = draft.write(text)
    if not (taken := len(draft.text)):
        draft.restore(before)
    elif not (whole and draft.is_complete):
        draft.finish()
    return taken


def retry(draft: DocumentDraft, span: Span, rejected: set[bytes]) -> bool:
    """Rewinds to the start of a value, and lets the model write its next best value.

    `rejected` holds the values that failed in earlier retries, without whitespace. Where possible, this retry also
    forbids the value's prefix up to the token that the model was least sure of, so it takes its second choice there.
    """
    assert span.end is not None
    whole = _without_whitespace(draft.text[span.start : span.end])
    tokens = draft.tokens_within(span)
    ends = [(piece.margin, end) for end, piece in tokens if end > span.start and piece.data.strip(WHITESPACE)]
    weakest = _without_whitespace(draft.text[span.start : min(min(ends)[1], span.end)]) if ends else whole
    for beginning in dict.fromkeys(filter(None, (weakest, whole))):
        if _edit(draft, span, partial(_write_another, draft, span, rejected | {beginning})):
            # A second choice that fails too should not cost the other values that begin like the first.
            rejected.add(whole)
            return True
    return False


def write_value(draft: DocumentDraft) -> bool:
    """Lets the model write one value at the end of an unfinished draft, and nothing after it."""
    return _write_another(draft, Span(len(draft.text), len(draft.text)), set())


def drop_unfinished_value(draft: DocumentDraft, floor: int = 0) -> bool:
    """Goes back to the end of the last whole value, or to `floor`, because half of a value must not steer the model."""
    return draft.truncate(max([floor, *(span.end or 0 for span in draft.spans(finished=False).values())]))


def write_unconstrained(draft: DocumentDraft, span: Span) -> str:
    """Returns the string that the model writes at `span` without a mask. The draft does not change."""
    turn, data = draft.turn, b""
    tokens = turn.codec.tokenize(draft.text[: span.start] + b'"')
    for _ in range(min(MAX_RELAXED_TOKENS, turn.tokens_left - len(tokens))):
        logits = turn.logits(tokens)
        logits[turn.codec.non_text_tokens] = -np.inf
        tokens.append(int(logits.argmax()))
        data += turn.codec.bytes_of(tokens[-1])
        if (body := _STRING_BODY.match(data)) and data[body.end() :] not in (b"", b"\\"):
            data = body[0]
            break
    text = data.decode(errors="replace")
    with contextlib.suppress(ValueError):
        text = json.loads(f'"{text}"')
    return text.encode(errors="replace").decode()


def _key(draft: DocumentDraft, at: int, name: str) -> bytes:
    return (b"" if draft.text[at - 1] == ord("{") else b", ") + jsontext.dumps(name).encode() + b":"


def _accepts(draft: DocumentDraft, matcher: Matcher, data: bytes) -> bool:
    pieces = draft.tokenize(data)
    try:
        for piece in pieces:
            matcher.advance(piece.token)
    except TokenRejected:
        return False
    return sum(len(piece.data) for piece in pieces) == len(data)


def _edit(draft: DocumentDraft, span: Span, write_value: Callable[[], bool], separator: bytes = b"") -> bool:
    assert span.end is not None
    before, is_root = draft.save(), span.lead == 0
    # What followed a value that used up the budget was cut short, and there may be room for it now.
    tail = [] if draft.closed_by_budget else [*draft.tokenize(separator), *draft.tokens_after(span.end)]
    if not write_value() or not (draft.is_complete if is_root else any(map(draft.allows, (b",", b"}", b"]")))):
        draft.restore(before)
        return False
    if not is_root:
        _continue(draft, tail)
    return True


def _continue(draft: DocumentDraft, tail: list[GeneratedToken]) -> None:
    end, with_value = len(draft.text), draft.save()
    if not draft.extend(tail) and not drop_unfinished_value(draft, end):
        draft.restore(with_value)
    end = len(draft.text)
    draft.finish(lambda text: text[end : end + 1] not in WHITESPACE + b",]}")  # a number must not grow


def _write_another(draft: DocumentDraft, span: Span, avoided: set[bytes]) -> bool:
    """Searches depth first for another value. It removes a token when every continuation is in `avoided`."""
    if not draft.truncate(span.lead):
        return False
    floor, dead_ends = len(draft.pieces), 0

    def value_end(text: bytes) -> int | None:
        value = find_spans(text[span.lead :]).get("") if draft.is_json else None
        return None if value is None or value.end is None else span.lead + value.end

    def veto(text: bytes) -> bool:
        value = _without_whitespace(text[span.lead :])
        # More whitespace would only put off the same choice.
        padding = len(text) > len(draft.text) and not value and len(text) - span.lead > max(1, span.start - span.lead)
        return padding or value.startswith(tuple(avoided))

    while (end := value_end(draft.text)) is None:
        if (more := draft.step(veto)) is False:
            return True
        if more is None:
            dead_ends += 1
            if not (begun := _without_whitespace(draft.text[span.lead :])) or dead_ends > MAX_DEAD_ENDS:
                return False
            avoided.add(begun)
            while len(draft.pieces) > floor and _without_whitespace(draft.text[span.lead :]).startswith(tuple(avoided)):
                draft.keep_tokens(len(draft.pieces) - 1)
    return draft.truncate(end)


def _without_whitespace(text: bytes) -> bytes:
    return text.translate(None, WHITESPACE)
