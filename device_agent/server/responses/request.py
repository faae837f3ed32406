"""Turns a request to /v1/responses into a chat request. The server stores nothing, so the input has the history."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from device_agent.server.errors import OpenAIError
from device_agent.server.request import MAX_MESSAGES, MAX_TOOLS, ChatRequest, chat_request, convert, read_fields

_HISTORY = "this server stores no responses, so send the whole conversation as input"
_UNSUPPORTED = {
    **dict.fromkeys(("previous_response_id", "conversation"), _HISTORY),
    **dict.fromkeys(("background", "prompt"), "leave it out"),
    "response_format": "use text.format",
}
_LOGPROBS = "message.output_text.logprobs"
# The names that a chat request has for this request's parameters.
_PARAMS = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "response_format.json_schema": "text.format",
    "response_format": "text.format",
}


class _Part(Struct):
    type: Literal["input_text", "output_text", "text", "refusal", "input_image", "input_audio"]
    text: str = ""
    image_url: str | None = None
    input_audio: dict[str, Any] | None = None
    refusal: str = ""
    untrusted: bool = False


class _Message(Struct, tag="message"):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]
    untrusted: bool = False


class _Call(Struct, tag="function_call"):
    call_id: str
    name: str
    arguments: str = "{}"


class _CallOutput(Struct, tag="function_call_output"):
    call_id: str
    output: str | list[_Part]


class _Reasoning(Struct, tag="reasoning"):
    pass


class _Text(Struct):
    format: dict[str, Any] | None = None


class _Effort(Struct):
    effort: str | None = None


class _Request(Struct):
    input: Annotated[list[_Message | _Call | _CallOutput | _Reasoning], Meta(min_length=1, max_length=MAX_MESSAGES)]
    instructions: str = ""
    tools: Annotated[list[dict[str, Any]], Meta(max_length=MAX_TOOLS)] = []
    tool_choice: str | dict[str, Any] = "auto"
    text: _Text | None = None
    reasoning: _Effort | None = None
    include: list[str] = []


def parse_responses_request(body: bytes) -> tuple[ChatRequest, dict[str, Any]]:
    """Returns the chat request, and the parameters as they were sent. Raises OpenAIError."""
    fields = read_fields(body, _UNSUPPORTED)
    items = fields.get("input")
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    if isinstance(items, list):
        fields["input"] = [{"type": "message"} | item if isinstance(item, dict) else item for item in items]
    request = convert(fields, _Request)
    chat = fields | {
        "messages": _messages(request),
        "tools": [_tool(tool, f"tools[{index}]") for index, tool in enumerate(request.tools)],
        "tool_choice": _tool_choice(request.tool_choice),
        "max_tokens": fields.get("max_output_tokens"),
        "reasoning_effort": request.reasoning and request.reasoning.effort,
        "logprobs": _LOGPROBS in request.include or bool(fields.get("top_logprobs")),
        "stream_options": None,
    }
    if request.text and (form := request.text.format):
        chat["response_format"] = {"type": form.get("type"), "json_schema": form}
    return chat_request(chat), fields


def with_own_param(error: OpenAIError) -> OpenAIError:
    """Returns the error with the parameter's name in this API."""
    if not (old := error.param):
        return error
    name = next((name for name in _PARAMS if old.startswith(name)), "")
    new = (_PARAMS.get(name, "") + old.removeprefix(name)).replace("].function", "]")
    return OpenAIError(str(error).replace(old, new, 1), new, error.code, error.status)


def _messages(request: _Request) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [{"role": "system", "content": request.instructions}] * bool(request.instructions)
    for item in request.input:
        match item:
            case _Message():
                messages.append({"role": item.role, "content": _content(item.content), "untrusted": item.untrusted})
            case _CallOutput():
                messages.append({"role": "tool", "tool_call_id": item.call_id, "content": _content(item.output)})
            case _Call():
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                call = {"id": item.call_id, "function": {"name": item.name, "arguments": item.arguments}}
                messages[-1].setdefault("tool_calls", []).append(call)
    return messages


def _content(content: str | list[_Part]) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return content
    return [_part(part) | {"untrusted": part.untrusted} for part in content]


def _part(part: _Part) -> dict[str, Any]:
    if part.type == "input_image":
        return {"type": "image_url", "image_url": part.image_url}
    if part.type == "input_audio":
        return {"type": "input_audio", "input_audio": part.input_audio}
    return {"type": "text", "text": part.text or part.refusal}


def _tool(tool: Any, param: str) -> dict[str, Any]:
    if not isinstance(tool, dict) or tool.get("type") != "function":
        raise OpenAIError(f"{param}: only a tool of type function is supported", param, "unsupported_parameter")
    return {"type": "function", "function": tool}


def _tool_choice(choice: str | dict[str, Any]) -> Any:
    if isinstance(choice, str):
        return choice
    if choice.get("type") != "allowed_tools" or not isinstance(tools := choice.get("tools"), list):
        return _tool(choice, "tool_choice")
    allowed = {"mode": choice.get("mode", "auto"), "tools": [_tool(tool, "tool_choice.tools") for tool in tools]}
    return {"type": "allowed_tools", "allowed_tools": allowed}
