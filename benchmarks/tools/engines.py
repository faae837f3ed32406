"""Answers a chat request in this process: as the server does, or with the model's own template and no masks."""

import json
import re
import threading
from pathlib import Path
from typing import Any

from benchmarks.tools.bfcl import Call
from compiler_worker import compile_schema
from compiler_worker.inline import DEFAULTS
from device_agent import Cancelled, Model
from device_agent.generation.decoding.sampling import TokenSampler
from device_agent.server.answering import answer
from device_agent.server.constraints import InlineSource, tool_constraints
from device_agent.server.preparation import PreparedRequest
from device_agent.server.prompts import call_request, prompt_for, tool_format_of
from device_agent.server.request import parse_request
from device_agent.tools.functions import Function
from device_agent.tools.planner import CallPlanner
from device_agent.tools.writing.scoring import ReplyScorer
from maskwire import Grammar, Vocabulary
from maskwire.jsontools import jsontext

MAX_TOKENS = 512
MAX_TEXT_TOKENS = 12  # a reply that is still text after this many tokens counts as no call

_CALL = re.compile(r'\{\s*"name"')


class ToolEngines:
    """Both engines on one model. They share the prompt, so the second finds it in the cache."""

    def __init__(self, path: Path) -> None:
        self._model, self._vocabulary = Model(path, threads=1), Vocabulary.from_gguf(path)
        self._grammars: dict[InlineSource, Grammar] = {}

    def prepare(self, messages: list[Any], tools: list[Any]) -> PreparedRequest:
        request = parse_request(json.dumps({"messages": messages, "tools": tools}).encode())
        constraints, functions = tool_constraints(request, ()), {}
        for function, constraint in constraints.offered if constraints else ():
            source = constraint.target
            assert isinstance(source, InlineSource)
            if source not in self._grammars:
                artifact = compile_schema(jsontext.loads(source.text), self._vocabulary, **DEFAULTS)
                self._grammars[source] = Grammar.from_bytes(artifact.data, self._vocabulary)
            functions[function.name] = Function(function.name, function.description or "", self._grammars[source])
        return PreparedRequest(request, self._model, None, functions, must_call=False, several_calls=True)

    def maskwire(self, prepared: PreparedRequest) -> tuple[list[Call], str]:
        """Returns the calls that a client would run, and the reply's status."""
        deltas: list[dict[str, Any]] = []
        cancel = threading.Event()

        def emit(delta: dict[str, Any]) -> None:
            deltas.append(delta)
            if sum("content" in each for each in deltas) >= MAX_TEXT_TOKENS:
                cancel.set()

        try:
            statuses = {each.status for each in answer(prepared, emit, cancel).calls}
        except Cancelled:
            statuses = set()
        calls = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
        return [(each["name"], json.loads(each["arguments"])) for each in calls], min(statuses, default="text")

    def drafts(self, prepared: PreparedRequest) -> list[tuple[str, dict[str, float]]]:
        """Returns the function and the evidence of each call that is scored against "no call"."""
        request, found = call_request(prepared), []

        def decline(function: Function, evidence: dict[str, float]) -> bool:
            found.append((function.name, evidence))
            return False

        messages, tools = prompt_for(prepared, request)
        with self._model.turn(messages, TokenSampler(), 1, {"max_tokens": MAX_TOKENS}, tools) as turn:
            CallPlanner(request, tool_format_of(self._model), ReplyScorer(turn, self._model.chat), decline).plan()
        return found

    def unmasked(self, prepared: PreparedRequest) -> list[Call]:
        """Decodes greedily, and reads the calls of a JSON syntax. One that is not JSON is a wrong call."""
        messages, tools = prompt_for(prepared, call_request(prepared))
        codec, tokens, text = self._model.codec, list[int](), ""
        with self._model.turn(messages, TokenSampler(), 1, {"max_tokens": MAX_TOKENS}, tools) as turn:
            while len(tokens) < (turn.tokens_left if "{" in text else MAX_TEXT_TOKENS):
                if (token := int(turn.logits(tokens).argmax())) in codec.eos_ids:
                    break
                tokens.append(token)
                text = b"".join(map(codec.bytes_of, tokens)).decode(errors="replace")
        calls, at = [], 0
        while start := _CALL.search(text, at):
            try:
                call, at = json.JSONDecoder().raw_decode(text, start.start())
            except json.JSONDecodeError:
                return [*calls, ("", {})]
            calls.append((call["name"], call.get("arguments", call.get("parameters", {}))))
        return calls
