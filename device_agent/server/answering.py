"""Runs a request on the model, and emits the reply as OpenAI's deltas. It blocks, so it runs in the model's thread.

A reply is free text, one document, or function calls, which `calling` makes.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from device_agent.generation.decoding.sampling import TokenSampler
from device_agent.generation.decoding.turn import Turn, minimum_budget
from device_agent.generation.document import write_document
from device_agent.generation.schema_cache import finds_values
from device_agent.media.audio import Audio
from device_agent.media.images import Image
from device_agent.results import GenerationOptions, Result
from device_agent.server.calling import CallOutcome, CallsReply, Delta, answer_without_call, refusal, reply_with_calls
from device_agent.server.content.logprobs import LogprobRecorder
from device_agent.server.errors import OpenAIError
from device_agent.server.preparation import OutputGrammar, PreparedRequest
from device_agent.server.prompts import RequestText, call_request, prompt_for, prompt_of, request_text, tool_format_of
from device_agent.tools.planner import CallRequest, tokens_needed
from device_agent.tools.writing.scoring import ReplyScorer

_Emit = Callable[[Delta], None]


@dataclass
class ReplySummary:
    """How a reply ended, with its results and token usage."""

    finish_reason: str = "stop"
    document: Result | None = None
    calls: list[CallOutcome] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)


class _ContentDeltas:
    """Makes the deltas of an answer that begins here in `turn`, with the requested whitespace and logprobs."""

    def __init__(self, prepared: PreparedRequest, turn: Turn | None) -> None:
        request, self._respacer = prepared.request, prepared.respacer
        self._recorder = LogprobRecorder(turn, request.top_logprobs) if turn and request.logprobs else None

    def respaced(self, text: str) -> str:
        return self._respacer(text) if self._respacer else text

    def delta(self, text: str) -> Delta:
        return {"content": self.respaced(text)} | ({"logprobs": self._recorder.take()} if self._recorder else {})


def answer(prepared: PreparedRequest, emit: _Emit, cancel: threading.Event) -> ReplySummary:
    """Generates the reply. Any error in the request is raised before the first delta."""
    request, model = prepared.request, prepared.model
    options: GenerationOptions = {
        "max_tokens": request.max_completion_tokens or request.max_tokens,
        "reasoning_tokens": request.reasoning_tokens,
        "cloud_text": request.maskwire.cloud_text,
        "share": request.maskwire.share,
        "share_text": request.maskwire.share_text,
        "reference_time": request.maskwire.read_reference_time(),
        "language": request.maskwire.language,
        "cancel": cancel,
    }
    if prepared.answer and prepared.media:
        return _from_media(prepared, prepared.answer, prepared.media, options, emit)
    if prepared.speech and not prepared.speech.transcript.words:
        emit({"role": "assistant"})
        emit({"refusal": "needs_review: nobody speaks in the recording"})
        return ReplySummary(usage=_usage(0, 0, 0, 0))
    if prepared.answer and (source := request_text(prepared)) and finds_values(prepared.answer.grammar):
        return _filled(prepared, prepared.answer, source, options, emit)
    calling = call_request(prepared)
    messages, tools = prompt_for(prepared, calling)
    with model.turn(messages, _sampler(prepared), _needed(prepared), options, tools) as turn:
        emit({"role": "assistant"})
        turn.reason(request.reasoning_tokens, model.special_tokens, lambda text: emit({"reasoning_content": text}))
        if prepared.tools and (
            calls := reply_with_calls(calling, tool_format_of(model), turn, options, prepared.speech)
        ):
            summary = _send(calls, emit)
        else:
            opening = ReplyScorer(turn, model.chat).tokens(model.chat.answer_opening) if tools is not None else []
            turn.tokens, turn.limit = turn.tokens + opening, min(turn.limit + len(opening), model.engine.context)
            turn.prompt_tokens += len(opening)
            if prepared.answer:
                summary = _document(prepared, prepared.answer, turn, options, emit)
            else:
                summary = _text(prepared, calling, turn, options, emit)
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
    last = _found_content(prepared, target, source, result, options) if result.status == "valid" else refusal(result)
    return _send_whole(prepared, result, last, emit)


def _from_media(
    prepared: PreparedRequest, target: OutputGrammar, media: Audio | Image, options: GenerationOptions, emit: _Emit
) -> ReplySummary:
    """Fills the schema from a recording or an image. Words beside it, and system messages, are instructions."""
    latest = [each for each in prepared.request.messages if each.role == "user"][-1]
    guiding = (each for each in prepared.request.messages if each.role in ("system", "developer") or each is latest)
    instructions = "\n\n".join(filter(None, (each.text.strip() for each in guiding)))
    own = options | {"rules": target.rules}
    result = prepared.model.read(
        target.grammar, media, _sampler(prepared), own, target.origin, instructions=instructions
    )
    last = _ContentDeltas(prepared, None).delta(result.text) if result.status == "valid" else refusal(result)
    return _send_whole(prepared, result, last, emit)


def _send_whole(prepared: PreparedRequest, result: Result, last: Delta, emit: _Emit) -> ReplySummary:
    emit({"role": "assistant"})
    if result.reasoning:
        emit({"reasoning_content": result.reasoning})
    emit(last)
    reasoned = len(prepared.model.codec.tokenize(result.reasoning.encode()))
    usage = _usage(result.prompt_tokens, result.cached_tokens, result.tokens, reasoned)
    return ReplySummary(document=result, usage=usage)


def _found_content(
    prepared: PreparedRequest, target: OutputGrammar, source: RequestText, result: Result, options: GenerationOptions
) -> Delta:
    """The model did not write this document. So for `logprobs`, it reads it as the answer to the text."""
    if not prepared.request.logprobs:
        return _ContentDeltas(prepared, None).delta(result.text)
    model = prepared.model
    tokens, messages = model.codec.tokenize(result.text.encode()), model.messages(target.grammar, *source)
    with model.turn(messages, TokenSampler(), len(tokens), {"cancel": options["cancel"]}) as turn:
        content = _ContentDeltas(prepared, turn)
        turn.tokens += tokens
        return content.delta(result.text)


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


def _needed(prepared: PreparedRequest) -> int:
    """Returns the smallest budget. For a forced call every function must fit, or the budget would choose among them."""
    if not prepared.must_call:
        return minimum_budget(prepared.answer.grammar) if prepared.answer else 1
    model, syntax = prepared.model, tool_format_of(prepared.model).syntax
    tokenize = partial(model.chat.encode, tokenize=lambda text: model.codec.tokenize(text.encode()))
    return tokens_needed(list(prepared.tools.values()), syntax, syntax.first, tokenize)


def _send(calls: CallsReply, emit: _Emit) -> ReplySummary:
    for delta in calls.deltas:
        emit(delta)
    return ReplySummary(calls.finish_reason, calls=calls.outcomes)


def _text(
    prepared: PreparedRequest, calling: CallRequest, turn: Turn, options: GenerationOptions, emit: _Emit
) -> ReplySummary:
    """Writes free text. A call that begins in it must not pass for text: nothing would check it, or run it."""
    stops, marker = prepared.request.stops, None
    tool_format = tool_format_of(prepared.model)
    if prepared.tools:
        opening = tool_format.syntax.first.strip()
        marker = ReplyScorer(turn, prepared.model.chat).tokens(opening)[0]
        stops = [*stops, opening, '{"name":']
        if (wanted := int(turn.logits().argmax())) == marker or turn.codec.bytes_of(wanted).strip() in (b"[", b"{"):
            turn.sampler.bias = {**turn.sampler.bias, marker: -100, wanted: -100}  # that call was just declined
    ends = [marker] if marker is not None and not turn.codec.bytes_of(marker) else []
    if options["max_tokens"] is None:
        turn.limit = prepared.model.engine.context
    content, held = _ContentDeltas(prepared, turn), list[Delta]()
    instead = answer_without_call(calling) if prepared.tools else None
    send = held.append if instead else emit
    text = turn.write_text(turn.tokens_left, lambda text: send(content.delta(text)), stops, ends)
    has_begun = (
        text.stop not in prepared.request.stops
        if text.stop
        else bool(ends) and text.ended and turn.logits().argmax() == marker
    )
    if (
        has_begun
        and text.text
        and (calls := reply_with_calls(calling, tool_format, turn, options, prepared.speech, has_begun=True))
    ):
        calls.deltas[:0] = held
        return _send(calls, emit)
    for delta in [{"content": instead}] if instead and text.ended else [*held, content.delta("")]:
        emit(delta)
    return ReplySummary("stop" if text.ended else "length")


def _document(
    prepared: PreparedRequest, target: OutputGrammar, turn: Turn, options: GenerationOptions, emit: _Emit
) -> ReplySummary:
    sent, content = list[str](), _ContentDeltas(prepared, turn)

    def send(text: str) -> None:
        sent.append(text)
        emit({"content": content.respaced(text)})

    own: GenerationOptions = {**options, "rules": target.rules, "on_text": send}
    heard = prepared.speech.heard_for(target.grammar, target.origin) if prepared.speech else None
    result = write_document(turn, target.grammar, own, target.origin, prompt=prompt_of(prepared), heard=heard)
    # Only the budget flags a text that was sent as it grew. OpenAI's clients know that by the finish reason "length".
    if result.status != "valid" and not sent:
        emit(refusal(result))
        return ReplySummary("stop", document=result)
    emit(content.delta(""))
    return ReplySummary("length" if result.closed_by_budget else "stop", document=result)
