"""Builds the messages for a request."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from device_agent.generation.model import Model
from device_agent.generation.prompt import Prompt, describe_schema
from device_agent.server.preparation import PreparedRequest
from device_agent.server.request import RequestMessage
from device_agent.tools.conversation import ConversationMessage, PastCall, TextPart
from device_agent.tools.follow_ups import spelt_out
from device_agent.tools.planner import CallRequest
from device_agent.tools.writing.prompts import ToolFormat, ToolPrompt
from maskwire.jsontools import jsontext

_formats: WeakKeyDictionary[Model, ToolFormat] = WeakKeyDictionary()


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


def tool_format_of(model: Model) -> ToolFormat:
    """Returns what the model's template does with tools."""
    if model not in _formats:
        _formats[model] = ToolFormat(model.chat, model.special_tokens, model.codec)
    return _formats[model]


def call_request(prepared: PreparedRequest) -> CallRequest:
    """Returns the request's conversation and functions. Its answer's schema is described for the system message."""
    request, answer = prepared.request, None if prepared.must_call else prepared.answer
    conversation, functions = list(map(_message, request.messages)), list(prepared.tools.values())
    return CallRequest(
        spelt_out(conversation, functions) if functions else conversation,
        functions,
        must_call=prepared.must_call,
        several=prepared.several_calls,
        guidance="\n\n".join(filter(None, [answer.description, describe_schema(answer.grammar)])) if answer else "",
        answers_in_json=answer is not None,
        harmless=request.maskwire.harmless,
        reference_time=request.maskwire.read_reference_time(),
    )


def prompt_for(prepared: PreparedRequest, calling: CallRequest) -> ToolPrompt:
    """Returns the messages for the model, with a description of the request's schema and tools."""
    if prepared.answer and (source := request_text(prepared)):
        return ToolPrompt(prepared.model.messages(prepared.answer.grammar, *source), None)
    return calling.prompt(tool_format_of(prepared.model))


def _message(message: RequestMessage) -> ConversationMessage:
    is_untrusted = message.untrusted or message.role == "tool"
    if isinstance(message.content, list):
        parts = [TextPart(part.text, not (is_untrusted or part.untrusted)) for part in message.content]
    else:
        parts = [TextPart(message.text, not is_untrusted)]
    calls = [
        PastCall(each.function.name, _arguments(each.function.arguments), each.id) for each in message.tool_calls or ()
    ]
    role = "system" if message.role == "developer" else message.role
    return ConversationMessage(role, parts, calls if role == "assistant" else [], message.tool_call_id)


def _arguments(text: str) -> dict[str, Any]:
    """Another model may have written these arguments, or a limit may have cut them, so they need not be JSON."""
    try:
        arguments = jsontext.loads(text or "{}", last_key_wins=True)
    except jsontext.JSONTextError:
        arguments = text
    return arguments if isinstance(arguments, dict) else {"arguments": arguments}
