"""Scores a drafted call against "no call". The score is the weighted sum of the call's evidence, as for a field."""

import math
from typing import NamedTuple

from device_agent.fields.joint import score
from device_agent.intent.clauses import is_lookup
from device_agent.intent.word_classes import words_of
from device_agent.tools.deciding import FITTED
from device_agent.tools.evidence import overlap, stems
from device_agent.tools.functions import Function
from device_agent.tools.review import ReviewedCall
from device_agent.tools.user_words import UserWords

MIN_PROBABILITY = 0.4  # for a function that is no action: to miss it is worse than to call it in vain
MAX_LOG_ODDS = 4.0  # no model is trusted beyond this, because another one may be sure of everything
MIN_EXPLAINED = 0.7  # of a message that names a lookup in full

_VERBS = {stem for word in words_of("verb") for stem in stems(word)}


class Wish(NamedTuple):
    """The model's probabilities for one call."""

    call: float = 1.0  # that the reply starts with any call
    share: float = 1.0  # this function's part of that, among those offered
    name: float = 1.0  # that it writes this name with no mask; for a near miss, it makes up a better one


def is_asked_for(function: Function, evidence: dict[str, float]) -> bool:
    """Returns whether a call's probability against "no call" is high enough. An action has the fitted threshold."""
    threshold = FITTED["threshold"] if function.is_action else MIN_PROBABILITY
    return score(evidence, FITTED["calls"]) >= _log_odds(threshold) or _names_lookup_in_full(evidence)


def _names_lookup_in_full(evidence: dict[str, float]) -> bool:
    """The weights were fitted to a model that was trained to call, and other models are never as sure as it is.

    So if the user asks for a lookup by its whole name and says little else, the model need only lean towards a call.
    """
    is_plain = evidence["name"] == 1 and evidence["asks_for_thing"] >= 0.5 and evidence["explained"] >= MIN_EXPLAINED
    return "lookup" in evidence and is_plain and evidence["model"] >= 0


def call_evidence(call: ReviewedCall, words: UserWords, wish: Wish) -> dict[str, float]:
    """Returns what speaks for a call and against it, by the name of its weight."""
    function, said, named = call.function, words.said, words.naming(call.function)
    request, question = words.asks(words.used_by([call]))
    request = max(request, _likeness(function, words), float(words.asks_for_help(call)))
    question = min(question, 1 - request)
    kind = "lookup" if is_lookup(function.name, function.purpose) else "other"
    kind = "action" if function.is_action else kind
    names_thing = bool(named & set(said.of_terms(function.terms - _VERBS).spans))
    return {
        "bias": 1.0,
        "model": _log_odds(wish.call),
        "share": _log(wish.share),
        "own_name": _log_odds(wish.name),
        "values": _log(call.least_probability),
        kind: 1.0,
        f"{kind}.question": question,
        f"{kind}.remark": 1 - request - question,
        f"{kind}.asks_elsewhere": max(0.0, sum(words.asks(())) - request - question),
        "asks_for_thing": names_thing * (request + question * (kind == "lookup")),
        "name": said.of_terms(stems(function.name) - _VERBS).share,
        "explained": _explained(call, words),
        "stated": min(2, sum(bool(each.span) for each in call.fields.values())),
        "not_stated": "not_stated" in call.reasons,
        "no_link": not (named or call.places),
    }


def _log(probability: float) -> float:
    return max(math.log(probability or 1e-9), -MAX_LOG_ODDS)


def _log_odds(probability: float) -> float:
    return max(-MAX_LOG_ODDS, min(MAX_LOG_ODDS, math.log(max(probability, 1e-9) / max(1 - probability, 1e-9))))


def _likeness(function: Function, words: UserWords) -> float:
    """A text like one of the function's examples is a request, even if it only says "it is stuffy"."""
    own = stems(words.said.latest)
    others = (stems(example.text) for example in function.examples)
    return max((2 * len(own & each) / (len(own) + len(each)) for each in others if each), default=0.0)


def _explained(call: ReviewedCall, words: UserWords) -> float:
    """Returns the share of the latest message's terms that the function or its values account for."""
    said, members = words.said, call.function.tree.members
    known = call.function.terms.union(*(stems(f"{key} {node.description}") for key, node in members.items()))
    accounted = {*said.of_terms(known).spans, *call.places, *(each.span for each in call.fields.values() if each.span)}
    spans = {span for each in said.places.values() for span in each if said.is_latest(span)}
    return sum(overlap([span], accounted) for span in spans) / max(1, len(spans))
