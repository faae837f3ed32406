"""Answers a request that offers functions: with calls, with a question about one, or with nothing, to let text follow.

Calls are checked whole before any is sent. One that is held never appears in `tool_calls`, so no client can run it.
"""

import secrets
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from device_agent.generation.decoding.turn import Turn
from device_agent.generation.guards import NOT_GRANTED
from device_agent.intent.clauses import is_consent
from device_agent.results import MISHEARD, NO_COMMAND, GenerationOptions, Result
from device_agent.tools.confirmation import remaining_calls, unsupported_calls
from device_agent.tools.conversation import calls_since_user, own_words
from device_agent.tools.deciding.objections import orders_action
from device_agent.tools.planner import CallPlanner, CallRequest
from device_agent.tools.questions import (
    ask_about,
    ask_to_confirm,
    ask_to_repeat,
    asks_to_confirm,
    say_none_done,
    say_not_done,
    say_not_granted,
)
from device_agent.tools.results import UNCONFIRMED, call_result
from device_agent.tools.review import ReviewedCall
from device_agent.tools.user_words import UserWords
from device_agent.tools.writing.arguments import members_json
from device_agent.tools.writing.prompts import ToolFormat
from device_agent.tools.writing.scoring import ReplyScorer
from device_agent.uplink.gate import PrivacyGate
from maskwire.jsontools import jsontext
from maskwire.settings import Settings

if TYPE_CHECKING:
    from device_agent.generation.spoken.heard import Speech

Delta = dict[str, Any]


class CallOutcome(NamedTuple):
    """A call with its result. `status` is "valid", "needs_review" or "needs_confirmation"."""

    status: str
    result: Result
    tool_call: dict[str, Any] | None  # in OpenAI's form; None if an argument is flagged, except by the budget


@dataclass
class CallsReply:
    """The deltas of a reply that makes calls or asks about them."""

    finish_reason: str
    deltas: list[Delta] = field(default_factory=list)
    outcomes: list[CallOutcome] = field(default_factory=list)


def refusal(result: Result, where: str = "") -> Delta:
    """Returns the delta that says why a result needs review."""
    fields = result.fields.items()
    guesses = {at: f", best guess {jsontext.dumps(each.value)}" for at, each in fields if each.value is not None}
    reasons = (f"{each}{guesses.get(each.pointer, '')}" for each in result.violations)
    return {"refusal": f"needs_review{where}: {'; '.join(reasons)}"}


def reply_with_calls(
    request: CallRequest,
    tool_format: ToolFormat,
    turn: Turn,
    options: GenerationOptions,
    speech: "Speech | None" = None,
    *,
    has_begun: bool = False,
) -> CallsReply | None:
    """Returns the reply, or None if no call fits the request. `speech` is the latest message, if it was spoken."""
    scorer = ReplyScorer(turn, tool_format.chat)
    plan = CallPlanner(request, tool_format, scorer).plan(has_begun=has_begun)
    if not (plan.calls or request.answers_in_json) and (question := _still_unconfirmed(request)):
        return CallsReply("stop", [{"content": question}])
    held = unsupported_calls(plan.calls, request, tool_format, scorer)
    if not (plan.calls or plan.is_cut or has_begun):
        plan.calls = remaining_calls(request, tool_format, scorer)
        plan.text = tool_format.syntax.calls(
            [scorer.chat.escape([each.function.name, each.arguments]) for each in plan.calls]
        )
    if not plan.calls:
        return CallsReply("length", [{"content": ""}]) if plan.is_cut else None
    if speech:
        acts, found = any(call.function.is_action for call in plan.calls), [call.fields for call in plan.calls]
        for call, fields in zip(plan.calls, speech.amend_calls(found, plan.calls[0].said.text, acts=acts), strict=True):
            call.fields = fields
    said = "\n\n".join(own_words(request.conversation))
    results = [call_result(call, scorer, said, options, is_held=call in held) for call in plan.calls]
    outcomes = [
        _outcome(call, _reported(call, each, said, options)) for call, each in zip(plan.calls, results, strict=True)
    ]
    turn.tokens += scorer.tokens(plan.text)[: turn.tokens_left]
    pairs = list(zip(plan.calls, outcomes, strict=True))
    # A client that asked for a call or a document would take text for one.
    channel = "refusal" if request.must_call or request.answers_in_json else "content"
    for call, (_, result, tool_call) in pairs:
        if tool_call is None:  # then no call is sent: an application would run the others without it
            is_question = channel == "content" and call.reasons - {"budget"}
            question = ask_about(call.function, call.fields, said) if is_question else None
            if channel == "content" and any(each.reason == NOT_GRANTED for each in result.fields.values()):
                question = say_not_granted(call.function, call.arguments, said)
            elif channel == "content" and call.reasons & {MISHEARD, NO_COMMAND}:
                question = ask_to_repeat(said)
            if question and len(plan.calls) > 1:
                question += f" {say_none_done(said)}"
            delta = {"content": question} if question else refusal(result, f" in the call to {call.function.name}")
            return CallsReply("stop", [delta], outcomes)
    sent = [outcome.tool_call for outcome in outcomes if outcome.status != "needs_confirmation" and outcome.tool_call]
    deltas: list[Delta] = [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(sent)]
    if questions := [ask_to_confirm(call.function, call.arguments, said) for call in held]:
        deltas.insert(0, {"content" if sent else channel: "\n".join(questions)})
    return CallsReply("length" if plan.is_cut else "tool_calls" if sent else "stop", deltas, outcomes)


def answer_without_call(request: CallRequest) -> str | None:
    """Returns the answer to an order for an action, if it gets no call. The model would say that it is done."""
    words = UserWords(request.conversation, request.reference_time)
    if calls_since_user(request.conversation) or not any(orders_action(each, words) for each in request.functions):
        return None
    return say_not_done(words.said.latest)


def _still_unconfirmed(request: CallRequest) -> str | None:
    """Returns the request to confirm, if the user answered it with only "yes". The model would say that it is done."""
    match request.conversation[-2:]:
        case [asked, answer] if (asked.role, answer.role) == ("assistant", "user") and is_consent(answer.text):
            return asked.text if asks_to_confirm(asked.text) else None
    return None


def _reported(call: ReviewedCall, result: Result, said: str, options: GenerationOptions) -> Result:
    if NO_COMMAND in call.reasons:
        return result
    grammar = call.function.grammar
    return PrivacyGate(grammar, Settings.of(grammar.schema), options, call.function.origin).with_report(result, said)


def _outcome(call: ReviewedCall, result: Result) -> CallOutcome:
    reasons = {each.reason for each in result.fields.values() if each.review} | {
        each.keyword for each in result.violations
    }
    if reasons - {UNCONFIRMED, "budget"}:
        return CallOutcome("needs_review", result, None)
    arguments = result.text or members_json(result.best_guess) + "}"
    function = {"name": call.function.name, "arguments": arguments}
    tool_call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
    return CallOutcome("needs_confirmation" if UNCONFIRMED in reasons else result.status, result, tool_call)
