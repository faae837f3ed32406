"""Builds the messages for a request. Function calls are a JSON list, which needs no support from the template."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from device_agent.generation.prompt import Prompt, describe_fields
from device_agent.server.preparation import OutputGrammar, PreparedRequest
from device_agent.server.request import ChatRequest
from maskwire.jsontools import jsontext

START_OF_CALLS, END_OF_CALLS = '[{"name":', "}]"

_CALLING = "Answer a request by calling its functions, in a JSON list. Make only the calls that it asks for."
_OPTIONAL = "If no function is needed, answer without one."
# Small models call every function that they are shown, in order, unless they have just seen a choice made.
_SONG = "play_song: Play a song\n- title (string)"
_ITEM = "add_item: Add to the shopping list\n- item (string)\n- count (integer)"
_TAXI = "book_taxi: Book a taxi\n- to (string)"
_EXAMPLES: tuple[tuple[tuple[str, ...], str, list[tuple[str, str]]], ...] = (
    ((_SONG, _TAXI, _ITEM), "Put 6 eggs on my list.", [("add_item", '{"item": "eggs", "count": 6}')]),
    ((_TAXI, _SONG), "Good morning!", []),
    (
        (_ITEM, _SONG, _TAXI),
        "Get me a cab to the airport and play Yesterday.",
        [("book_taxi", '{"to": "the airport"}'), ("play_song", '{"title": "Yesterday"}')],
    ),
    ((_TAXI, _SONG, _ITEM), "I want to hear Blue Moon.", [("play_song", '{"title": "Blue Moon"}')]),
)
_SMALL_TALK = "Good morning! How can I help?"


def call_opening(name: str, *, first: bool) -> str:
    """Returns the text of a call up to its arguments."""
    return ("[" if first else "}, ") + f'{{"name": {jsontext.dumps(name)}, "arguments":'


class RequestText(NamedTuple):
    """A text to fill a registered schema from, and what the request's system messages say."""

    text: str
    instructions: str


def request_text(prepared: PreparedRequest) -> RequestText | None:
    """Returns the text if the request is one user message to a registered schema. Otherwise it is a conversation."""
    messages = prepared.request.messages
    spoken = [message for message in messages if message.role not in ("system", "developer")]
    if not (prepared.answer and prepared.answer.origin) or prepared.tools or [each.role for each in spoken] != ["user"]:
        return None
    return RequestText(spoken[0].text, "\n\n".join(each.text for each in messages if each is not spoken[0]))


def prompt_of(prepared: PreparedRequest) -> Prompt:
    """Returns what the user said, as `generate` would have been given it."""
    if source := request_text(prepared):
        return source.text
    return [{"role": message.role, "content": message.text} for message in prepared.request.messages]


def messages_for(prepared: PreparedRequest) -> list[dict[str, str]]:
    """Returns the messages for the model, with a description of the request's schema and tools."""
    messages, answer = list(_plain_messages(prepared.request)), None if prepared.must_call else prepared.answer
    if answer and (source := request_text(prepared)):
        return prepared.model.messages(answer.grammar, *source)
    guidance = [answer.description] if answer else []
    if prepared.tools:
        guidance.insert(0, _CALLING if prepared.must_call else f"{_CALLING} {_OPTIONAL}")
        # The functions open the first request, so that they stay in the cache as the conversation grows.
        first = next((n for n, message in enumerate(messages) if message["role"] != "system"), len(messages))
        text = messages.pop(first)["content"] if messages[first:] and messages[first]["role"] == "user" else ""
        messages[first:first] = [
            *_examples(prepared),
            {"role": "user", "content": _request(_functions(prepared.tools), text)},
        ]
    return prepared.model.messages(answer.grammar if answer else None, messages, "\n\n".join(filter(None, guidance)))


def _examples(prepared: PreparedRequest) -> Iterator[dict[str, str]]:
    for functions, request, calls in _EXAMPLES:
        if len(calls) == 1 or (prepared.several_calls if calls else not (prepared.must_call or prepared.answer)):
            yield {"role": "user", "content": _request("\n".join(functions), request)}
            yield {"role": "assistant", "content": _listed(calls) if calls else _SMALL_TALK}


def _request(functions: str, text: str) -> str:
    return f"Functions:\n{functions}\n\nRequest: {text}"


def _functions(tools: Mapping[str, OutputGrammar]) -> str:
    lines = []
    for name, tool in tools.items():
        lines += [f"{name}: {tool.description}" if tool.description else name, describe_fields(tool.grammar)]
    return "\n".join(filter(None, lines))


def _listed(calls: Sequence[tuple[str, str]]) -> str:
    return "".join(call_opening(name, first=not n) + text for n, (name, text) in enumerate(calls)) + END_OF_CALLS


def _plain_messages(request: ChatRequest) -> Iterator[dict[str, str]]:
    called: dict[str | None, str] = {}
    for message in request.messages:
        text = message.text
        if calls := message.tool_calls:
            called |= {call.id: call.function.name for call in calls}
            listed = _listed([(call.function.name, call.function.arguments) for call in calls])
            text = f"{text}\n{listed}".lstrip()
        if message.role == "tool":
            yield {"role": "user", "content": f"Result of {called.get(message.tool_call_id, 'the call')}: {text}"}
        else:
            yield {"role": "system" if message.role == "developer" else message.role, "content": text}
