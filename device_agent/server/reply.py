"""Formats a reply as OpenAI's chat completion."""

import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any

from device_agent.results import Result
from device_agent.server.answering import ReplySummary
from device_agent.server.calling import Delta
from device_agent.server.errors import OpenAIError
from device_agent.server.preparation import PreparedRequest

_REPORTED = ("status", "name", "version", "closed_by_budget", "steps", "violations", "partial", "best_guess", "fields")
_CALL_STATUSES = ("needs_review", "needs_confirmation", "valid")  # a reply has the first that any call has


class ReplyBuilder:
    """Turns deltas into stream chunks, or joins them into one completion."""

    def __init__(self, prepared: PreparedRequest) -> None:
        self._prepared = prepared
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": prepared.model.name,
            "system_fingerprint": fingerprint(prepared),
        }
        self._wants_usage = prepared.request.stream_options.include_usage

    def chunks(self, delta: Delta) -> Iterator[dict[str, Any]]:
        yield self._chunk(delta)

    def failure(self, error: OpenAIError) -> Iterator[dict[str, Any]]:
        yield error.body()

    def last_chunks(self, summary: ReplySummary) -> list[dict[str, Any]]:
        last = self._chunk({}, summary.finish_reason) | {"maskwire": report(self._prepared, summary)}
        return [last, last | {"choices": [], "usage": summary.usage}] if self._wants_usage else [last]

    def whole(self, deltas: Sequence[Delta], summary: ReplySummary) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": None, "refusal": None}
        for delta in deltas:
            for name in delta.keys() & {"content", "refusal", "reasoning_content"}:
                message[name] = (message.get(name) or "") + delta[name]
            for call in delta.get("tool_calls", ()):
                message.setdefault("tool_calls", []).append({key: call[key] for key in ("id", "type", "function")})
        choice = {"index": 0, "message": message, "logprobs": _logprobs(deltas), "finish_reason": summary.finish_reason}
        body = {"object": "chat.completion", "choices": [choice], "usage": summary.usage}
        return self._head | body | {"maskwire": report(self._prepared, summary)}

    def _chunk(self, delta: Delta, finish_reason: str | None = None) -> dict[str, Any]:
        own = {name: value for name, value in delta.items() if name != "logprobs"}
        choice = {"index": 0, "delta": own, "logprobs": _logprobs([delta]), "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}


def fingerprint(prepared: PreparedRequest) -> str | None:
    """Returns NAME@VERSION, if the answer is under one of the device's schemas."""
    origin = prepared.answer.origin if prepared.answer and not prepared.must_call else None
    return f"{origin.name}@{origin.version}" if origin else None


def report(prepared: PreparedRequest, summary: ReplySummary) -> dict[str, Any]:
    """Returns the reply's `maskwire` object."""
    has_warnings = prepared.answer or prepared.tools or prepared.warnings
    heard = {"transcript": prepared.speech.transcript.text} if prepared.speech else {}
    return _outcome(summary) | heard | ({"warnings": list(prepared.warnings)} if has_warnings else {})


def _logprobs(deltas: Sequence[Delta]) -> dict[str, Any] | None:
    parts = [delta["logprobs"] for delta in deltas if "logprobs" in delta]
    return {"content": [entry for part in parts for entry in part], "refusal": None} if parts else None


def _outcome(summary: ReplySummary) -> dict[str, Any]:
    if summary.document:
        return _reported_fields(summary.document)
    if summary.calls:
        calls = [
            _reported_fields(result) | {"status": status, "tool_call": call} for status, result, call in summary.calls
        ]
        statuses = {each.status for each in summary.calls}
        return {"status": next(each for each in _CALL_STATUSES if each in statuses), "calls": calls}
    return {"status": "unconstrained"}


def _reported_fields(result: Result) -> dict[str, Any]:
    fields = result.as_dict()
    return {name: fields[name] for name in (*_REPORTED, "transcript", "words") if name in fields}
