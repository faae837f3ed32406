"""Puts functions, calls and results into the form that the model's template takes.

A template that knows tools gets them as they are. Any other gets a list in plain text, after a few examples.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.generation.prompt import describe_fields
from device_agent.llama.chat_template import PROBE_QUESTION, ChatTemplate, TemplateText
from device_agent.tools.conversation import Conversation, ConversationMessage, PastCall, TextPart
from device_agent.tools.functions import Function
from device_agent.tools.writing.syntax import MARKERS, PROBE_TOOLS, derive_syntax, known_syntax, template_call
from maskwire.jsontools import jsontext

_CALLING = "Answer a request by calling its functions. Make only the calls that it asks for."
_OPTIONAL = "If no function is needed, answer without one."
# Small models call every function that they are shown, in order, unless they have just seen a choice made.
_SONG = "play_song: Play a song\n- title (string)"
_ITEM = "add_item: Add to the shopping list\n- item (string)\n- count (integer)"
_TAXI = "book_taxi: Book a taxi\n- to (string)"
_EXAMPLES: tuple[tuple[tuple[str, ...], str, list[PastCall]], ...] = (
    ((_SONG, _TAXI, _ITEM), "Put 6 eggs on my list.", [PastCall("add_item", {"item": "eggs", "count": 6})]),
    ((_TAXI, _SONG), "Good morning!", []),
    (
        (_ITEM, _SONG, _TAXI),
        "Get me a cab to the airport and play Yesterday.",
        [PastCall("book_taxi", {"to": "the airport"}), PastCall("play_song", {"title": "Yesterday"})],
    ),
    ((_TAXI, _SONG, _ITEM), "I want to hear Blue Moon.", [PastCall("play_song", {"title": "Blue Moon"})]),
)
_SMALL_TALK = "Good morning! How can I help?"


class ToolPrompt(NamedTuple):
    """The `messages` and `tools` of `ChatTemplate.tokens`."""

    messages: list[dict[str, Any]]
    tools: list[Any] | None


class ToolFormat:
    """What one model's template does with tools, found by rendering probes."""

    def __init__(self, chat: ChatTemplate, special_tokens: Mapping[str, int], codec: TokenCodec) -> None:
        self.chat, self.special_tokens = chat, special_tokens
        derived = derive_syntax(chat)
        markers = [each for each in MARKERS if each in special_tokens or len(codec.tokenize(each.encode())) == 1]
        self.syntax, self._renders_calls = derived or known_syntax(markers), derived is not None
        question = {"role": "user", "content": PROBE_QUESTION}
        self._lists_tools = "ProbeTool" in chat.try_render([question], PROBE_TOOLS)
        # Phi-4 takes the tools as a member of the system message.
        system = {"role": "system", "content": "", "tools": "ProbeTool"}
        self._lists_in_system = "ProbeTool" in chat.try_render([system, question])
        call = {"role": "assistant", "content": "", "tool_calls": [template_call(1, "probe_first", {})]}
        result = {"role": "tool", "content": "ProbeResult", "tool_call_id": "call00001", "name": "probe_first"}
        self._renders_results = "ProbeResult" in chat.try_render([question, call, result], PROBE_TOOLS)

    def prompt(
        self, conversation: Conversation, functions: Sequence[Function], guidance: str = "", *, may_decline: bool = True
    ) -> ToolPrompt:
        """Returns the prompt for the assistant's next turn. `guidance` is added to the system message."""
        tools = [function.as_tool() for function in functions]
        messages = self._messages(conversation, guidance)
        if not functions:
            return ToolPrompt(messages, None)
        if self._lists_tools and self.chat.try_render(messages, self.chat.escape(tools)):  # some refuse some schemas
            return ToolPrompt(messages, tools)
        if self._lists_in_system:
            system = messages.pop(0) if messages[0]["role"] == "system" else {"role": "system", "content": ""}
            listed = jsontext.dumps([tool["function"] for tool in tools])
            return ToolPrompt([system | {"tools": listed}, *messages], [])
        guidance = "\n\n".join(filter(None, [f"{_CALLING} {_OPTIONAL}" if may_decline else _CALLING, guidance]))
        return ToolPrompt(self._messages(_in_plain_text(conversation, functions, may_decline), guidance), [])

    def _messages(self, conversation: Conversation, guidance: str) -> list[dict[str, Any]]:
        """Returns a form that every template accepts: instructions first, then user and assistant in turns."""
        instructions = "\n\n".join(
            filter(None, [*(each.text for each in conversation if each.role == "system"), guidance])
        )
        turns: list[dict[str, Any]] = []
        if instructions:
            turns.append({"role": "system" if self.chat.has_system_role else "user", "content": instructions})
        for message in self._turns(conversation):
            if turns and turns[-1]["role"] == message["role"] != "tool" and "tool_calls" not in turns[-1]:
                message["content"] = self._joined(turns.pop()["content"], message["content"])
            turns.append(message)
        first = int(bool(turns) and turns[0]["role"] == "system")
        if not turns[first:] or turns[first]["role"] != "user":  # as when an application opens with a greeting
            turns.insert(first, {"role": "user", "content": ""})
        return turns

    def _turns(self, conversation: Conversation) -> Iterator[dict[str, Any]]:
        made: dict[str | None, dict[str, Any]] = {}
        count = 0
        for message in conversation:
            turn: dict[str, Any] = {"role": message.role, "content": message.text}
            calls = [template_call(count + at, each.name, each.arguments) for at, each in enumerate(message.calls, 1)]
            made |= {each.id: call for each, call in zip(message.calls, calls, strict=True)}
            count += len(calls)
            if calls and self._renders_calls:
                # A template for one call at a time gets a turn for each.
                groups = [calls] if self.syntax.following else [[call] for call in calls]
                yield from (turn | {"tool_calls": group} for group in groups)
            elif calls:
                written = self.syntax.calls([self.chat.escape([each.name, each.arguments]) for each in message.calls])
                yield turn | {"content": self._joined(message.text, TemplateText(written))}
            elif message.role == "tool":
                call = made.get(message.call_id) or template_call(count, "the call", {})
                if self._renders_results:
                    yield turn | {"tool_call_id": call["id"], "name": call["function"]["name"]}
                else:
                    yield {"role": "user", "content": f"Result of {call['function']['name']}: {message.text}"}
            elif message.role != "system":
                yield turn

    def _joined(self, *texts: str) -> TemplateText:
        return TemplateText("\n\n".join(filter(None, self.chat.escape(texts))))


def _in_plain_text(conversation: Conversation, functions: Sequence[Function], may_decline: bool) -> Conversation:
    """The functions open the first request, so that they stay in the cache as the conversation grows."""
    messages, examples = list(conversation), []
    for shown, request, calls in _EXAMPLES:
        if calls or may_decline:
            examples.append(ConversationMessage.of("user", _request("\n".join(shown), request)))
            examples.append(ConversationMessage("assistant", [TextPart(_SMALL_TALK)] * (not calls), calls))
    lines = [line for each in functions for line in (_heading(each), describe_fields(each.grammar)) if line]
    first = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
    asked = messages.pop(first) if messages[first:] and messages[first].role == "user" else ConversationMessage("user")
    messages[first:first] = [*examples, replace(asked, parts=[TextPart(_request("\n".join(lines), asked.text))])]
    return messages


def _heading(function: Function) -> str:
    return f"{function.name}: {function.guidance}" if function.guidance else function.name


def _request(functions: str, text: str) -> str:
    return f"Functions:\n{functions}\n\nRequest: {text}"
