"""Runs a text through an artifact, and reports where it is refused and what may come next."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskwire.debugger.feeder import TextFeeder
from maskwire.debugger.reasons import Reason, ReasonFinder
from maskwire.errors import MaskwireError
from maskwire.jsontools.lexer import Lexeme, walk
from maskwire.jsontools.pointers import join_pointer
from maskwire.matching.grammar import Grammar, Matcher

MAX_TEXT_BYTES = 1 << 20
SHOWN_TOKENS = 40


@dataclass(frozen=True)
class ExplanationStep:
    """One lexeme, and the nodes of the state graph that can be reading it."""

    text: str
    pointer: str
    nodes: list[int]


@dataclass(frozen=True)
class AllowedToken:
    """A token that the mask allows next."""

    id: int
    text: str


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`. The text is `accepted` + `refused`; all but `reason` describe the end of `accepted`."""

    accepted: str
    refused: str
    reason: Reason | None
    path: list[ExplanationStep]
    pointer: str
    is_complete: bool
    allowed_count: int  # the number of tokens that may come next, not counting the end token
    allowed: list[AllowedToken]  # the shortest few of them
    completion: str
    distance: int
    deferred: Reason | None  # set if the masks accept the document, but a keyword checked after generation fails


def explain(grammar: Grammar, text: str, *, tokens: int = SHOWN_TOKENS) -> Explanation:
    """Explain `text`, and list up to `tokens` allowed tokens. To learn why a token is forbidden, append its text."""
    data = text.encode(errors="replace")
    if len(data) > MAX_TEXT_BYTES:
        raise MaskwireError(f"the text is longer than the limit of {MAX_TEXT_BYTES:,} bytes")
    feeder, matcher = TextFeeder(grammar), grammar.matcher()
    path: list[ExplanationStep] = []
    earlier: list[Lexeme] = []
    reason, accepted = None, text
    for lexeme in walk(data):
        taken, nodes = _feed(feeder, matcher, lexeme)
        if read := lexeme.text[:taken].decode(errors="ignore").strip():
            path.append(ExplanationStep(read, join_pointer("", *lexeme.path), nodes))
        if taken < len(lexeme.text):
            reason = _withheld_grant(grammar, data[: lexeme.start + taken + 1], lexeme)
            reason = reason or ReasonFinder(feeder, data).reason(lexeme.start + taken, lexeme, earlier)
            accepted = data[: lexeme.start + taken].decode(errors="ignore")
            matcher = feeder.after(accepted.encode())
            break
        earlier += [] if lexeme.text.isspace() else [lexeme]
    count, shown = _allowed(feeder, matcher, tokens)
    is_whole = matcher.is_complete and reason is None
    deferred = ReasonFinder(feeder, data).deferred() if is_whole and grammar.deferred else None
    completion = matcher.shortest_completion().decode(errors="replace")
    rest, pointer, is_complete, distance = text[len(accepted) :], matcher.pointer, matcher.is_complete, matcher.distance
    return Explanation(accepted, rest, reason, path, pointer, is_complete, count, shown, completion, distance, deferred)


def _withheld_grant(grammar: Grammar, text: bytes, lexeme: Lexeme) -> Reason | None:
    """Explains a refusal if only a sensitive mark causes it."""

    def accepts(grants: Sequence[str]) -> bool:
        feeder = TextFeeder(grammar.grant(grants))
        return feeder.accepts(feeder.grammar.matcher(), text)

    if not (grammar.withheld and accepts(grammar.withheld)):
        return None
    needed = " or ".join(repr(name) for name in grammar.withheld if accepts([name])) or "of several marks"
    return Reason("sensitive", f"this is sensitive, and needs the grant {needed}", join_pointer("", *lexeme.path))


def _feed(feeder: TextFeeder, matcher: Matcher, lexeme: Lexeme) -> tuple[int, list[int]]:
    """Return how many bytes were accepted, and the nodes that were active at the last byte inside the value."""
    is_scalar = lexeme.is_bare or lexeme.text.startswith(b'"')
    closing = int(lexeme.text[-1:] in b'"]}' and (len(lexeme.text) > 1 or not is_scalar))
    inner = lexeme.text[: len(lexeme.text) - closing]
    taken, nodes = feeder.feed(matcher, inner), matcher._nodes()
    if taken == len(inner):
        taken += feeder.feed(matcher, lexeme.text[taken:])
    return taken, list(dict.fromkeys(nodes))


def _allowed(feeder: TextFeeder, matcher: Matcher, most: int) -> tuple[int, list[AllowedToken]]:
    words = array("I", bytes(4 * feeder.grammar.vocabulary.mask_words))
    matcher.fill_mask(words)
    bits = np.unpackbits(np.frombuffer(words, dtype=np.uint8), bitorder="little")
    tokens = [token for token in np.flatnonzero(bits).tolist() if feeder.pieces[token]]

    def display_order(token: int) -> tuple[bool, int]:
        piece = feeder.pieces[token]
        return piece != piece.strip(), len(piece)

    shown = sorted(tokens, key=display_order)[:most]
    return len(tokens), [AllowedToken(token, feeder.pieces[token].decode(errors="backslashreplace")) for token in shown]
