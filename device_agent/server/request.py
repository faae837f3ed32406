"""A chat completion request, as OpenAI and vLLM define it.

A parameter that only tunes or labels a request is ignored if it is unknown. One that would constrain the answer, or
change its shape, is refused: ignoring it would pass unconstrained text for constrained.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from device_agent.server.errors import OpenAIError
from maskwire.jsontools import jsontext
from maskwire.tables.cell_text import read_given_time
from maskwire.tables.lines import InputError

MAX_MESSAGES = 4096
MAX_TOOLS = 128
MAX_TOP_LOGPROBS = 20

_UNSUPPORTED = {
    **dict.fromkeys(("functions", "function_call"), "use tools and tool_choice"),
    **dict.fromkeys(("guided_grammar", "grammar", "structural_tag", "json_schema"), "use response_format"),
    **dict.fromkeys(("audio", "web_search_options", "continue_final_message"), "leave it out"),
}
_EFFORT = {"none": 0, "minimal": 32, "low": 128, "medium": 512, "high": 2048, "xhigh": 4096, "max": 8192}

_Count = Annotated[int, Meta(ge=1, le=2**31)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Stop = Annotated[str, Meta(max_length=256)]
_Schema = dict[str, Any] | bool
_Pattern = Annotated[str, Meta(max_length=256)]
_Body = TypeVar("_Body", bound=Struct)


class InputAudio(Struct):
    data: str  # base64; the file's own header says its format


class ImageUrl(Struct):
    url: str


class ContentPart(Struct):
    type: Literal["text", "refusal", "input_audio", "image_url"]
    text: str = ""  # a recording gets its transcript
    untrusted: bool = False
    input_audio: InputAudio | None = None
    image_url: ImageUrl | str | None = None

    @property
    def is_media(self) -> bool:
        return self.type in ("input_audio", "image_url")

    @property
    def media_size(self) -> int:
        url = self.image_url.url if isinstance(self.image_url, ImageUrl) else self.image_url
        return len(self.input_audio.data if self.input_audio else url or "") * self.is_media


class CalledFunction(Struct):
    name: str
    arguments: str = "{}"


class ToolCall(Struct):
    function: CalledFunction
    id: str | None = None


class RequestMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ContentPart] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    untrusted: bool = False

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


class NamedSchema(Struct):
    name: str = ""
    description: str | None = None
    schema: _Schema | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    schema: _Schema | None = None  # where llama.cpp's server takes it


class FunctionDefinition(Struct):
    """A function that the model may call. `parameters` is a JSON Schema."""

    name: Annotated[str, Meta(pattern=r"^[\w.:-]{1,128}\Z")]
    description: str | None = None
    parameters: dict[str, Any] | None = None
    settings: Any = msgspec.field(name="x-maskwire", default=None)  # read only to be refused


class Tool(Struct):
    type: Literal["function"]
    function: FunctionDefinition
    settings: Any = msgspec.field(name="x-maskwire", default=None)


class AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: Annotated[list[Tool], Meta(min_length=1)]


class NamedToolChoice(Struct, tag_field="type", tag="function"):
    """A `tool_choice` that requires a call to one function."""

    function: FunctionDefinition


class AllowedToolsChoice(Struct, tag_field="type", tag="allowed_tools"):
    """A `tool_choice` that allows only some of the tools."""

    allowed_tools: AllowedTools


class StructuredOutputs(Struct, forbid_unknown_fields=True):
    json: dict[str, Any] | bool | str | None = None
    regex: str | None = None
    choice: list[str] | None = None
    json_object: bool | None = None
    whitespace_pattern: _Pattern | None = None
    # These ask for what is done anyway.
    disable_fallback: bool | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class MaskwireOptions(Struct, forbid_unknown_fields=True):
    """The `maskwire` object of a request, which is this server's own extension."""

    cloud_text: str | None = None
    share: bool = False
    share_text: bool = False
    grant: list[str] = []
    bind: dict[str, Any] = {}  # `Grammar.bind` checks each list, and names it in an error
    # Functions whose calls need no confirmation. Pydantic AI takes a structured answer as a call to this one.
    harmless: tuple[str, ...] = ("final_result",)
    reasoning_tokens: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    language: Annotated[str, Meta(max_length=20)] | None = None  # of the recordings
    reference_time: Annotated[str, Meta(max_length=100)] | None = None

    def read_reference_time(self) -> datetime | None:
        try:
            return None if self.reference_time is None else read_given_time(self.reference_time)
        except InputError as error:
            raise OpenAIError(f"maskwire.reference_time: {error}", "maskwire.reference_time") from None


class ChatRequest(Struct):
    """The body of a request to /v1/chat/completions."""

    messages: Annotated[list[RequestMessage], Meta(min_length=1, max_length=MAX_MESSAGES)]
    model: str = ""
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] = 0.0
    top_p: Annotated[float, Meta(ge=0, le=1)] = 1.0
    seed: int | None = None
    presence_penalty: _Penalty = 0.0
    frequency_penalty: _Penalty = 0.0
    logit_bias: dict[Annotated[str, Meta(pattern=r"^[0-9]{1,9}\Z")], Annotated[float, Meta(ge=-100, le=100)]] = {}
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=16)] = []
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] = "none"
    response_format: ResponseFormat | None = None
    tools: Annotated[list[Tool], Meta(max_length=MAX_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | NamedToolChoice | AllowedToolsChoice = "auto"
    parallel_tool_calls: bool = True
    guided_json: dict[str, Any] | bool | str | None = None
    guided_regex: str | None = None
    guided_choice: list[str] | None = None
    guided_whitespace_pattern: _Pattern | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)] = 0
    structured_outputs: StructuredOutputs = msgspec.field(default_factory=StructuredOutputs)
    maskwire: MaskwireOptions = msgspec.field(default_factory=MaskwireOptions)

    @property
    def media_size(self) -> int:
        """How many characters of the body are recordings and images."""
        lists = (each.content for each in self.messages if isinstance(each.content, list))
        return sum(part.media_size for parts in lists for part in parts)

    @property
    def stops(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop))

    @property
    def reasoning_tokens(self) -> int:
        given = self.maskwire.reasoning_tokens
        return _EFFORT[self.reasoning_effort] if given is None else given


def parse_request(body: bytes) -> ChatRequest:
    """Parses and validates a request's body, or raises OpenAIError."""
    return chat_request(read_fields(body, {}))


def read_fields(body: bytes, unsupported: Mapping[str, str]) -> dict[str, Any]:
    """Returns the parameters that are set. `unsupported` has advice for more of those that must be refused."""
    try:
        fields = jsontext.loads(body)  # which keeps a schema's key order and exact numbers
    except jsontext.JSONTextError as error:
        raise OpenAIError(f"the request's body cannot be read: {error}", code="invalid_json") from None
    if not isinstance(fields, dict):
        raise OpenAIError("the request's body must be a JSON object", code="invalid_json")
    for name, advice in {**_UNSUPPORTED, **unsupported}.items():
        if fields.get(name):
            raise OpenAIError(f"{name} is not supported: {advice}", name, "unsupported_parameter")
    return dict(_without_nulls(fields))


def chat_request(fields: dict[str, Any]) -> ChatRequest:
    """Validates the parameters of a chat request."""
    fields = _without_nulls(fields)
    if fields.get("n", 1) != 1:
        raise OpenAIError("n must be 1: a request gets one answer", "n", "unsupported_parameter")
    if "structured_outputs" in fields:
        fields["structured_outputs"] = _without_nulls(fields["structured_outputs"])
    request = convert(fields, ChatRequest)
    for index, tool in enumerate(request.tools):
        if tool.settings is not None or tool.function.settings is not None:
            raise OpenAIError(
                "x-maskwire has no effect here: put it inside the function's parameters", f"tools[{index}]"
            )
    return request


def convert(fields: dict[str, Any], kind: type[_Body]) -> _Body:
    """Converts parameters to `kind`, or raises an OpenAIError that names the one at fault."""
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        reason, _, place = str(error).rpartition(" - at `") if " - at `" in str(error) else (str(error), "", "")
        missing = re.match(r"Object missing required field `(\w+)`", reason)
        param = ".".join(filter(None, [place.rpartition("$")[2].strip(".`"), missing[1] if missing else ""]))
        raise OpenAIError(f"{param}: {reason[:300]}", param) from None


def _without_nulls(fields: Any) -> Any:
    """Clients send null for a parameter that is not set."""
    return {name: value for name, value in fields.items() if value is not None} if isinstance(fields, dict) else fields
