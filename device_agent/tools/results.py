"""Ends a call: passes its arguments through the grammar's masks as JSON, runs the rules, and builds the result."""

import copy
import dataclasses
import math
from typing import Any

from device_agent.errors import ModelError
from device_agent.generation.decoding.draft import DocumentDraft
from device_agent.generation.document import conclude, may_be_revised
from device_agent.generation.flags import flag_violations
from device_agent.generation.guards import NOT_GRANTED, flag_stopped, ungranted
from device_agent.generation.recovery.written_ladder import WrittenLadder
from device_agent.results import FieldResult, GenerationOptions, Result
from device_agent.tools.review import ReviewedCall
from device_agent.tools.writing.arguments import members_json
from device_agent.tools.writing.scoring import ReplyScorer
from device_agent.uplink.gate import PrivacyGate
from maskwire.jsontools.pointers import leaves, value_at, with_value
from maskwire.settings import Settings

UNCONFIRMED = "unconfirmed"
_UNSUPPORTED = "the call follows untrusted text, and the user's own words do not ask for it"


def call_result(
    call: ReviewedCall, scorer: ReplyScorer, said: str, options: GenerationOptions, *, is_held: bool
) -> Result:
    """Returns the result of a call. `said` is the text that rules get. A held call has every field flagged."""
    function, grammar = call.function, call.function.grammar
    guarded = function.guarded or grammar
    settings = Settings.of(grammar.schema)
    # A retry takes the model's second choice, which would be the nearest legal call.
    settings = dataclasses.replace(settings, recovery=dataclasses.replace(settings.recovery, retries=0))
    options = options | {"rules": function.rules, "settings": settings}
    turn = copy.copy(scorer.turn)
    turn.tokens = turn.tokens + scorer.tokens(call.draft.before + function.name)
    turn.limit += len(members_json(call.arguments).encode()) + len(turn.tokens)  # the planner has kept the budget
    draft = DocumentDraft(turn, grammar, settings, revisable=True)
    if _write(draft, call):
        is_checked = may_be_revised(guarded, options) and not call.reasons - {"budget"}
    elif call.reasons:
        draft.keep_tokens(0)
        draft.write(function.matcher().shortest_completion())
        is_checked = False
    else:
        raise ModelError(f"the masks refuse the arguments of {function.name}, which they allowed one by one")
    gate, fields = PrivacyGate(grammar, settings, options, function.origin), dict(call.fields)
    if scorer.turn.is_stopped(function.origin, call.said.latest):
        fields, is_checked, is_held = flag_stopped(fields), False, False  # no repair or confirmation may lift this
    if ladder := WrittenLadder(draft, said, settings, options, gate, guarded) if is_checked else None:
        ladder.run()
        if (repaired := draft.document()) != call.arguments:
            kept = {at: each for at, each in fields.items() if value_at(repaired, at) == each.value}
            fields = {at: kept.get(at, FieldResult(value, None, 0.0, False)) for at, value in leaves(repaired)}
    elif refused := [*ungranted(guarded, call.arguments), *ungranted(guarded, draft.document())]:
        fields = flag_violations(fields, dict.fromkeys(refused, NOT_GRANTED))
    if is_held and not (call.reasons - {"budget"} or (ladder and ladder.reasons)):
        fields = fields or {"": FieldResult(None, None, 1.0, False)}
        fields = {at: each.flagged(UNCONFIRMED, _UNSUPPORTED) for at, each in fields.items()}
    measures = {"prompt_tokens": turn.prompt_tokens, "cached_tokens": turn.cached_tokens, "tokens": len(draft.pieces)}
    times = {"forced_tokens": 0, "prompt_seconds": turn.prompt_seconds, "mask_seconds": turn.mask_seconds}
    result = conclude(draft, fields, ladder, options, gate, measures | times, turn.started)
    return dataclasses.replace(result, best_guess=_asked_for(call)) if "not_allowed" in call.reasons else result


def _write(draft: DocumentDraft, call: ReviewedCall) -> bool:
    """Writes the arguments. Each one's tokens get the share that its mask left, which `min_probability` reads."""
    values: dict[str, Any] = {}
    for key, value in call.arguments.items():
        values[key] = value
        legal = math.log(max(call.draft.arguments[key].legal, 1e-30))
        pieces = draft.tokenize(members_json(values).encode()[len(draft.text) :])
        if not draft.extend(piece._replace(legal_logprob=legal) for piece in pieces):
            return False
    return draft.write(b"}" if values else b"{}") and draft.is_complete


def _asked_for(call: ReviewedCall) -> Any:
    """Returns the arguments with what the user asked for in place of what the masks allowed."""
    document = call.arguments
    for pointer, field in call.fields.items():
        if (
            field.reason == "not_allowed"
            and pointer
            and isinstance(value_at(document, pointer.rpartition("/")[0]), dict)
        ):
            document = with_value(document, pointer, field.value)
    return document
