"""Finds the constraints that a request puts on its answer and its tools' arguments. Nothing is compiled here."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from device_agent.server.errors import OpenAIError
from device_agent.server.request import AllowedToolsChoice, ChatRequest, FunctionDefinition, NamedToolChoice
from maskwire import SchemaError
from maskwire.inspection.null_keywords import without_null_keywords
from maskwire.inspection.other_documents import require_json_schema
from maskwire.jsontools import jsontext
from maskwire.settings import SETTINGS_KEY

MAX_INLINE_BYTES = 1 << 20

InlineKind = Literal["schema", "regex", "choice"]


class InlineSource(NamedTuple):
    """A schema, regex or list of choices that came with a request. `text` is JSON."""

    kind: InlineKind
    text: str


class OutputConstraint(NamedTuple):
    """A constraint, and the request parameter that gave it."""

    param: str
    target: InlineSource | str  # or a registered schema's name
    note: str = ""  # what the client said about it, for the prompt


class ToolConstraints(NamedTuple):
    """The functions that the model may call, and whether it must call one or may call several."""

    offered: list[tuple[FunctionDefinition, OutputConstraint]]
    required: bool
    several: bool


# With no declared keys to force, a model that is denied its own whitespace writes odd ones.
ANY_OBJECT = InlineSource("schema", '{"type":"object","x-maskwire":{"whitespace":"bounded"}}')
NO_ARGUMENTS = InlineSource("schema", '{"type":"object","additionalProperties":false}')

_NO_KEYS: dict[str, Any] = {"properties": {}, "required": [], "additionalProperties": False}
_NO_KEYS |= dict.fromkeys(("type", "title", "description", "$schema", SETTINGS_KEY))  # with any value


def answer_constraint(request: ChatRequest, registered: Collection[str]) -> OutputConstraint | None:
    """Returns the constraint on the answer, or None for free text. Conflicting parameters are an error."""
    given: list[OutputConstraint] = []
    if request.model in registered:
        given.append(OutputConstraint("model", request.model))
    if (form := request.response_format) and form.type != "text":
        named = form.json_schema
        if named and named.schema is not None:
            given.append(_inline("response_format", "schema", named.schema, named.description or ""))
        elif form.schema is not None:
            given.append(_inline("response_format", "schema", form.schema))
        elif named and named.name:
            given.append(OutputConstraint("response_format", named.name))
        elif form.type == "json_object":
            given.append(OutputConstraint("response_format", ANY_OBJECT))
        else:
            reason = "json_schema needs a schema, or the name of a registered one"
            raise OpenAIError(reason, "response_format.json_schema")
    outputs = request.structured_outputs
    guided: dict[str, tuple[InlineKind, Any]] = {
        "guided_json": ("schema", request.guided_json),
        "guided_regex": ("regex", request.guided_regex),
        "guided_choice": ("choice", request.guided_choice),
        "structured_outputs.json": ("schema", outputs.json),
        "structured_outputs.regex": ("regex", outputs.regex),
        "structured_outputs.choice": ("choice", outputs.choice),
    }
    given += (_guided(param, kind, value) for param, (kind, value) in guided.items() if value is not None)
    if outputs.json_object:
        given.append(OutputConstraint("structured_outputs.json_object", ANY_OBJECT))
    # Clients often ask for JSON mode beside a schema, or say one thing twice.
    specific = [each for each in given if each.target != ANY_OBJECT]
    if any(isinstance(each.target, str) or each.target.kind == "schema" for each in specific):
        given = specific
    for other in given:
        if other.target != given[0].target:
            raise OpenAIError(f"{given[0].param} and {other.param} both constrain the answer; give one", other.param)
    return given[0] if given else None


def tool_constraints(request: ChatRequest, registered: Collection[str]) -> ToolConstraints | None:
    """Returns the functions that `tool_choice` allows, or None if it allows none."""
    choice, places = request.tool_choice, dict[str, int]()
    for index, tool in enumerate(request.tools):
        if places.setdefault(tool.function.name, index) != index:
            raise OpenAIError(f"two tools are named {tool.function.name!r}", f"tools[{index}].function.name")
    if isinstance(choice, NamedToolChoice):
        names, mode = [choice.function.name], "required"
    elif isinstance(choice, AllowedToolsChoice):
        names, mode = [tool.function.name for tool in choice.allowed_tools.tools], choice.allowed_tools.mode
    else:
        names, mode = list(places), choice
    if unknown := [name for name in names if name not in places]:
        raise OpenAIError(f"tool_choice names {unknown[0]!r}, which is not among the tools", "tool_choice")
    if mode == "required" and not names:
        raise OpenAIError("tool_choice requires a call, but there are no tools", "tool_choice")
    if mode == "none" or not names:
        return None
    functions = {places[name]: request.tools[places[name]].function for name in names}
    offered = [(function, _arguments(index, function, registered)) for index, function in functions.items()]
    several = request.parallel_tool_calls and not isinstance(choice, NamedToolChoice)
    return ToolConstraints(offered, mode == "required", several)


def _arguments(index: int, function: FunctionDefinition, registered: Collection[str]) -> OutputConstraint:
    param, schema = f"tools[{index}].function.parameters", without_null_keywords(function.parameters or {})
    if function.parameters is None and function.name in registered:
        return OutputConstraint(param, function.name)
    if schema.get("type", "object") != "object":
        raise OpenAIError("a function's parameters must be of type object", param)
    # An object that names no keys is open, but for a function it means that there are no arguments.
    if all(name in _NO_KEYS and _NO_KEYS[name] in (None, value) for name, value in schema.items()):
        if SETTINGS_KEY not in schema:
            return OutputConstraint(param, NO_ARGUMENTS)
        schema |= {"type": "object", "additionalProperties": False}
    _require_schema(param, schema)  # before the added type makes any object look like a schema
    if isinstance(settings := schema.get(SETTINGS_KEY, {}), dict):
        schema[SETTINGS_KEY] = {"key_order": "any"} | settings
    return _inline(param, "schema", schema | {"type": "object"})


def _guided(param: str, kind: InlineKind, value: Any) -> OutputConstraint:
    if kind == "schema" and isinstance(value, str):
        if not value.lstrip().startswith("{"):
            return OutputConstraint(param, value)
        try:
            value = jsontext.loads(value)
        except jsontext.JSONTextError as error:
            raise OpenAIError(f"{param}: {error}", param, "invalid_json_schema") from None
    return _inline(param, kind, value)


def _inline(param: str, kind: InlineKind, value: Any, note: str = "") -> OutputConstraint:
    text = jsontext.dumps(without_null_keywords(value) if kind == "schema" else value)
    if len(text.encode()) > MAX_INLINE_BYTES:
        raise OpenAIError(f"{param} is larger than the limit of {MAX_INLINE_BYTES} bytes", param, "invalid_json_schema")
    if kind == "schema":
        _require_schema(param, value)
    return OutputConstraint(param, InlineSource(kind, text), note)


def _require_schema(param: str, document: Any) -> None:
    """Refuses a document such as an OpenAPI file. Read as a schema, it would let any answer pass as valid."""
    try:
        require_json_schema(document)
    except SchemaError as error:
        raise OpenAIError(f"{param}: {error}", param, "invalid_json_schema") from None
