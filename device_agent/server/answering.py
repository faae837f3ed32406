"""Runs a request on the model, and emits the reply as OpenAI's deltas. It blocks, so it runs in the model's thread.

A reply is free text, one document, or function calls. For calls the model picks a name, writes the arguments under that
function's own grammar, and then picks between another call and the end.
"""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from device_agent.generation.decoding.sampling import TokenSampler
from device_agent.generation.decoding.turn import Turn, minimum_budget
from device_agent.generation.document import may_be_revised, write_document
from device_agent.generation.model import finds_values
from device_agent.generation.prompt import Prompt
from device_agent.results import GenerationOptions, Result
from device_agent.server.errors import OpenAIError
from device_agent.server.preparation import OutputGrammar, PreparedRequest
from device_agent.server.prompts import (
    END_OF_CALLS,
    START_OF_CALLS,
    RequestText,
    call_opening,
    messages_for,
    prompt_of,
    request_text,
)
from maskwire.jsontools import jsontext

MAX_CALLS = 16

Delta = dict[str, Any]
_Emit = Callable[[Delta], None]

_CALL_TOKENS = ("<tool_call>", "[TOOL_CALLS]", "<|python_tag|>", "<|tool_call|>")


@dataclass
class ReplySummary:
    """How a reply ended, with its results and token usage."""

    finish_reason: str = "stop"
    document: Result | None = None
    calls: list[Result] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)


def answer(prepared: PreparedRequest, emit: _Emit, cancel: threading.Event) -> ReplySummary:
    """Generates the reply. Any error in the request is raised before the first delta."""
    request, model = prepared.request, prepared.model
    options: GenerationOptions = {
        "max_tokens": request.max_completion_tokens or request.max_tokens,
        "reasoning_tokens": request.reasoning_tokens,
        "cloud_text": request.maskwire.cloud_text,
        "share": request.maskwire.share,
        "reference_time": request.maskwire.read_reference_time(),
        "cancel": cancel,
    }
    if prepared.answer and (source := request_text(prepared)) and finds_values(prepared.answer.grammar):
        return _filled(prepared, prepared.answer, source, options, emit)
    # Every function must fit, or the budget would choose which one is called.
    needs = [
        len(model.codec.tokenize(call_opening(name, first=True).encode())) + minimum_budget(tool.grammar)
        for name, tool in prepared.tools.items()
    ]
    needs.append(minimum_budget(prepared.answer.grammar) if prepared.answer and not prepared.must_call else 1)
    with model.turn(messages_for(prepared), _sampler(prepared), max(needs), options) as turn:
        emit({"role": "assistant"})
        turn.reason(request.reasoning_tokens, model.special_tokens, lambda text: emit({"reasoning_content": text}))
        if prepared.must_call or (prepared.tools and _wants_to_call(prepared, turn)):
            summary = _calls(prepared, turn, options, emit)
        elif prepared.answer:
            summary = _document(prepared.answer, prompt_of(prepared), turn, options, emit)
        else:
            # A call that begins later must not pass for text: nothing would check it, and nothing would run it.
            stops = [*request.stops, *[START_OF_CALLS] * bool(prepared.tools)]
            free_text = turn.write_text(turn.tokens_left, lambda text: emit({"content": text}), stops)
            if prepared.tools and free_text.stop == START_OF_CALLS:
                summary = _calls(prepared, turn, options, emit)
            else:
                emit({"content": ""})
                summary = ReplySummary("stop" if free_text.ended else "length")
    written = len(turn.tokens) - turn.prompt_tokens
    summary.usage = _usage(turn.prompt_tokens, turn.cached_tokens, written, turn.reasoning_tokens)
    return summary


def _filled(
    prepared: PreparedRequest, target: OutputGrammar, source: RequestText, options: GenerationOptions, emit: _Emit
) -> ReplySummary:
    """Finds the values in the text. Any of them may be flagged, so the document is sent only when it is whole."""
    model, own = prepared.model, options | {"rules": target.rules}
    result = model.fill(
        target.grammar, source.text, _sampler(prepared), own, target.origin, instructions=source.instructions
    )
    emit({"role": "assistant"})
    if result.reasoning:
        emit({"reasoning_content": result.reasoning})
    emit({"content": result.text} if result.status == "valid" else _refusal(result))
    reasoned = len(model.codec.tokenize(result.reasoning.encode()))
    usage = _usage(result.prompt_tokens, result.cached_tokens, result.tokens, reasoned)
    return ReplySummary(document=result, usage=usage)


def _usage(prompt: int, cached: int, completion: int, reasoning: int) -> dict[str, Any]:
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }


def _sampler(prepared: PreparedRequest) -> TokenSampler:
    request, size = prepared.request, len(prepared.model.codec)
    bias = {int(token): amount for token, amount in request.logit_bias.items()}
    if bias and max(bias) >= size:
        raise OpenAIError(f"logit_bias names token {max(bias)}, but this model has {size} tokens", "logit_bias")
    seed = None if request.seed is None else request.seed % 2**64
    return TokenSampler(
        request.temperature, request.top_p, seed, request.presence_penalty, request.frequency_penalty, bias
    )


def _wants_to_call(prepared: PreparedRequest, turn: Turn) -> bool:
    """Returns whether the model's most likely first token begins a function call."""
    logits = turn.logits()
    turn.sampler.adjust(logits)
    token = int(logits.argmax())
    openings = (b"[",) if prepared.answer else (b"[", b"{")
    special_tokens = [prepared.model.special_tokens.get(name) for name in _CALL_TOKENS]
    return token in special_tokens or turn.codec.bytes_of(token).lstrip().startswith(openings)


def _document(
    target: OutputGrammar, prompt: Prompt, turn: Turn, options: GenerationOptions, emit: _Emit
) -> ReplySummary:
    sent: list[str] = []

    def send(text: str) -> None:
        sent.append(text)
        emit({"content": text})

    own: GenerationOptions = {**options, "rules": target.rules, "on_text": send}
    result = write_document(turn, target.grammar, own, target.origin, prompt=prompt)
    # Only the budget flags a text that was sent as it grew. OpenAI's clients know that by the finish reason "length".
    if result.status != "valid" and not sent:
        emit(_refusal(result))
        return ReplySummary("stop", document=result)
    emit({"content": ""})
    return ReplySummary("length" if result.closed_by_budget else "stop", document=result)


def _calls(prepared: PreparedRequest, turn: Turn, options: GenerationOptions, emit: _Emit) -> ReplySummary:
    # If one call needs review, none is returned: an application would run the others without it.
    held: list[Delta] = []
    holds = any(may_be_revised(tool.grammar, {**options, "rules": tool.rules}) for tool in prepared.tools.values())
    prompt = prompt_of(prepared)
    send, summary = held.append if holds else emit, ReplySummary("tool_calls")
    for index in range(MAX_CALLS + 1 if prepared.several_calls else 1):
        openings = {call_opening(name, first=not index): name for name in prepared.tools}
        if index and turn.tokens_left < turn.count_tokens(END_OF_CALLS):
            summary.finish_reason = "length"
            break
        opening = turn.choose([*openings, END_OF_CALLS] if index else openings)
        if opening == END_OF_CALLS:
            break
        name = openings[opening]
        tool = prepared.tools[name]
        if index == MAX_CALLS or turn.count_tokens(opening) + minimum_budget(tool.grammar) > turn.tokens_left:
            summary.finish_reason = "length"
            break
        turn.append_text(opening)
        function = {"name": name, "arguments": ""}
        send(_call(index, id=f"call_{secrets.token_hex(12)}", type="function", function=function))
        own: GenerationOptions = {**options, "rules": tool.rules, "on_text": _arguments_sender(send, index)}
        summary.calls.append(result := write_document(turn, tool.grammar, own, tool.origin, prompt=prompt))
        if result.status != "valid" and may_be_revised(tool.grammar, own):
            emit(_refusal(result, f" in the call to {name}"))
            return ReplySummary("stop", calls=summary.calls)
        if result.closed_by_budget:
            summary.finish_reason = "length"
            break
    for delta in held:
        emit(delta)
    return summary


def _arguments_sender(send: _Emit, index: int) -> Callable[[str], None]:
    return lambda text: send(_call(index, function={"arguments": text}))


def _call(index: int, **fields: Any) -> Delta:
    return {"tool_calls": [{"index": index, **fields}]}


def _refusal(result: Result, where: str = "") -> Delta:
    fields = result.fields.items()
    guesses = {at: f", best guess {jsontext.dumps(each.value)}" for at, each in fields if each.value is not None}
    reasons = (f"{each}{guesses.get(each.pointer, '')}" for each in result.violations)
    return {"refusal": f"needs_review{where}: {'; '.join(reasons)}"}
