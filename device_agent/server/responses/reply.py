"""Formats a reply as a response, or as the events that build one."""

import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple

from device_agent.server.answering import ReplySummary
from device_agent.server.calling import Delta
from device_agent.server.errors import OpenAIError
from device_agent.server.preparation import PreparedRequest
from device_agent.server.reply import fingerprint, report

Event = dict[str, Any]

# A response repeats these parameters of its request.
_REPEATED: dict[str, Any] = {
    **dict.fromkeys(("instructions", "max_output_tokens", "previous_response_id", "reasoning")),
    "metadata": {},
    "parallel_tool_calls": True,
    "temperature": 0.0,
    "top_p": 1.0,
    "truncation": "disabled",
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}


class _PartKind(NamedTuple):
    item: str
    type: str
    member: str  # the one that holds its text


_PARTS = {
    "reasoning_content": _PartKind("reasoning", "reasoning_text", "text"),
    "content": _PartKind("message", "output_text", "text"),
    "refusal": _PartKind("message", "refusal", "refusal"),
}


class ResponseBuilder:
    """Turns deltas into output items. One item is open at a time, and it is the last."""

    def __init__(self, prepared: PreparedRequest, parameters: Mapping[str, Any]) -> None:
        self._prepared, self._numbers = prepared, count()
        self._output: list[dict[str, Any]] = []
        self._open: _PartKind | None = None
        self._is_started = False
        self._head = {name: parameters.get(name, default) for name, default in _REPEATED.items()} | {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": prepared.model.name,
            "system_fingerprint": fingerprint(prepared),
            "store": False,
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }

    def chunks(self, delta: Delta) -> Iterator[Event]:
        if not self._is_started:
            self._is_started = True
            for name in ("created", "in_progress"):
                yield self._event(name, response=self._response("in_progress"))
        for name, kind in _PARTS.items():
            logprobs = delta.get("logprobs", []) if name == "content" else []
            if delta.get(name) or logprobs:
                yield from self._text(kind, delta.get(name, ""), logprobs)
        for call in delta.get("tool_calls", ()):
            yield from self._call(call)

    def last_chunks(self, summary: ReplySummary) -> Iterator[Event]:
        status = "incomplete" if summary.finish_reason == "length" else "completed"
        if all(item["type"] == "reasoning" for item in self._output):
            yield from self._text(_PARTS["content"], "", [])
        yield from self._close(status)
        usage = summary.usage
        ending = {
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "usage": {
                "input_tokens": usage["prompt_tokens"],
                "input_tokens_details": usage["prompt_tokens_details"] | {"cache_write_tokens": 0},
                "output_tokens": usage["completion_tokens"],
                "output_tokens_details": usage["completion_tokens_details"],
                "total_tokens": usage["total_tokens"],
            },
            "maskwire": report(self._prepared, summary),
        }
        yield self._event(status, response=self._response(status) | ending)

    def failure(self, error: OpenAIError) -> Iterator[Event]:
        """Ends a stream. The openai SDK raises for the member `error`, and other clients read `response.failed`."""
        failed = self._response("failed") | {"error": {"code": "server_error", "message": str(error)}}
        yield self._event("failed", response=failed) | error.body()

    def whole(self, deltas: Iterable[Delta], summary: ReplySummary) -> dict[str, Any]:
        events = [*(event for delta in deltas for event in self.chunks(delta)), *self.last_chunks(summary)]
        return dict(events[-1]["response"])

    def _text(self, kind: _PartKind, text: str, logprobs: list[Any]) -> Iterator[Event]:
        is_text = kind.type == "output_text"
        if kind != self._open:
            own: dict[str, Any] = {"role": "assistant"} if kind.item == "message" else {"summary": []}
            yield from self._begin(
                {"id": _new_id("msg" if "role" in own else "rs"), "type": kind.item, **own, "content": []}
            )
            part: dict[str, Any] = {"type": kind.type, kind.member: ""}
            part |= {"annotations": [], "logprobs": []} if is_text else {}
            self._output[-1]["content"].append(part)
            self._open = kind
            yield self._part_event("content_part.added", part=deepcopy(part))
        part = self._output[-1]["content"][0]
        part[kind.member] += text
        if is_text:
            part["logprobs"] += logprobs
        yield self._part_event(f"{kind.type}.delta", delta=text, **({"logprobs": logprobs} if is_text else {}))

    def _call(self, call: Mapping[str, Any]) -> Iterator[Event]:
        function = call["function"]
        if "id" in call:
            named = {"call_id": call["id"], "name": function["name"], "arguments": ""}
            yield from self._begin({"id": _new_id("fc"), "type": "function_call", **named})
        self._output[-1]["arguments"] += function["arguments"]
        yield self._item_event("function_call_arguments.delta", delta=function["arguments"])

    def _begin(self, item: dict[str, Any]) -> Iterator[Event]:
        yield from self._close("completed")
        self._output.append(item | {"status": "in_progress"})
        yield self._event("output_item.added", output_index=len(self._output) - 1, item=deepcopy(self._output[-1]))

    def _close(self, status: str) -> Iterator[Event]:
        if not self._output:
            return
        item, kind, self._open = self._output[-1], self._open, None
        if kind:
            part = item["content"][0]
            yield self._part_event(
                f"{kind.type}.done", **{name: part[name] for name in (kind.member, "logprobs") if name in part}
            )
            yield self._part_event("content_part.done", part=part)
        else:
            yield self._item_event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        item["status"] = status if kind else "completed"  # a call is sent only when it is whole
        yield self._event("output_item.done", output_index=len(self._output) - 1, item=item)

    def _response(self, status: str) -> dict[str, Any]:
        return self._head | {"status": status, "output": deepcopy(self._output)}

    def _event(self, event: str, /, **members: Any) -> Event:
        return {"type": f"response.{event}", "sequence_number": next(self._numbers), **members}

    def _item_event(self, event: str, /, **members: Any) -> Event:
        return self._event(event, item_id=self._output[-1]["id"], output_index=len(self._output) - 1, **members)

    def _part_event(self, event: str, /, **members: Any) -> Event:
        return self._item_event(event, content_index=0, **members)


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
