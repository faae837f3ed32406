"""How a model writes a function call. It is derived by rendering calls with the model's template.

Every syntax is fixed text around names, keys and values, whether it is JSON, Python or XML. A few templates list
tools but do not render calls; their syntax is known from the model's special tokens.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from device_agent.llama.chat_template import PROBE_QUESTION, ChatTemplate, common_start
from maskwire.jsontools import jsontext

_NAME, _OTHER_NAME, _KEYS = "probe_first", "probe_second", ("probe_key_a", "probe_key_b")
_PROPERTIES = {key: {"type": "string", "description": "A value."} for key in _KEYS}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": []}
PROBE_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "ProbeTool", "parameters": _PARAMETERS}}
    for name in (_NAME, _OTHER_NAME)
]


@dataclass(frozen=True, kw_only=True)
class CallSyntax:
    """The text between the parts of a reply that calls functions."""

    first: str  # before the first name
    to_key: str  # from a name to its first key
    to_value: str  # from a key to its value
    to_string: str | None = None  # the same for a string, if strings have no quotes
    to_next_key: str  # from a value to the next key
    close: str  # after a call's last value
    empty: str  # after the name of a call with no arguments
    following: str | None  # from the end of a call to the next name; None if a reply has only one call
    end: str  # after the last call
    quote: str = '"'
    is_python: bool = False  # True, False and None
    is_python_at_top: bool = False  # the same, only for a whole argument
    comma: str = ", "
    quotes_keys: bool = True  # in a nested object

    def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        """Returns a whole call, from its name on."""
        return self.unclosed(name, arguments) + self.closing(name, arguments)

    def calls(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
        """Returns a whole reply."""
        return (
            self.first + (self.following or self.end + self.first).join(self.call(*each) for each in calls) + self.end
        )

    def unclosed(self, name: str, arguments: Mapping[str, Any]) -> str:
        """Returns a call from its name to the end of its last value."""
        text = name
        for index, (key, value) in enumerate(arguments.items()):
            text += self.key(name, key, first=not index)
            if self.to_string is not None and isinstance(value, str):
                text += self.to_string + value
            else:
                text += self.to_value + (repr if self.is_python_at_top and isinstance(value, bool) else self.literal)(
                    value
                )
        return text

    def key(self, name: str, key: str, *, first: bool) -> str:
        """Returns a key, with the text that leads to it."""
        return (self.to_key.replace(_NAME, name) if first else self.to_next_key) + jsontext.dumps(key)[1:-1]

    def closing(self, name: str, arguments: Collection[str]) -> str:
        """Returns the text that ends a call."""
        return (self.close if arguments else self.empty).replace(_NAME, name)

    def literal(self, value: Any) -> str:
        """Spells a value as the template does."""
        if isinstance(value, list):
            return f"[{self.comma.join(map(self.literal, value))}]"
        if isinstance(value, dict):
            colon, key = self.comma.replace(",", ":"), self.literal if self.quotes_keys else str
            return f"{{{self.comma.join(key(name) + colon + self.literal(each) for name, each in value.items())}}}"
        if self.is_python and (value is None or isinstance(value, bool)):
            return repr(value)
        if not isinstance(value, str):
            return jsontext.dumps(value)
        if len(self.quote) > 1:
            return self.quote + value + self.quote
        # The caller has split special tokens' names with a lone surrogate, which must stay one.
        body = "\ud800".join(jsontext.dumps(run)[1:-1] for run in value.split("\ud800"))
        return "'" + body.replace('\\"', '"').replace("'", "\\'") + "'" if self.quote == "'" else f'"{body}"'

    @property
    def string_end(self) -> str:
        """The marker that ends a string with no quotes."""
        shared = common_start(self.to_next_key, self.close)
        return marker[0] if (marker := re.match(r"\s*<[^<>]*>", shared)) else shared


JSON_LIST = CallSyntax(
    first='[{"name": "',
    to_key='", "arguments": {"',
    to_value='": ',
    to_next_key=', "',
    close="}}",
    empty='", "arguments": {}}',
    following=', {"name": "',
    end="]",
)
_TAGGED_JSON = replace(
    JSON_LIST,
    first='<tool_call>\n{"name": "',
    close="}}\n</tool_call>",
    empty='", "arguments": {}}\n</tool_call>',
    following='\n<tool_call>\n{"name": "',
    end="",
)
_PYTHON_LIST = CallSyntax(
    first="<|tool_call_start|>[",
    to_key="(",
    to_value="=",
    to_next_key=", ",
    close=")",
    empty="()",
    following=", ",
    end="]<|tool_call_end|>",
    is_python=True,
)
_BY_MARKER = {
    "<|tool_call_start|>": _PYTHON_LIST,  # LFM2
    "<|/tool_call|>": replace(JSON_LIST, first=f"<|tool_call|>{JSON_LIST.first}", end="]<|/tool_call|>"),  # Phi-4
    "<|tool_call|>": replace(JSON_LIST, first=f"<|tool_call|>{JSON_LIST.first}"),  # Granite 3
    "<tool_call>": _TAGGED_JSON,  # SmolLM3
}


def known_syntax(markers: Collection[str]) -> CallSyntax:
    """Returns the syntax of a model whose template renders no calls. `markers` are the tokens that it has."""
    return next((syntax for marker, syntax in _BY_MARKER.items() if marker in markers), JSON_LIST)


MARKERS = tuple(_BY_MARKER)


def template_call(number: int, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a call as templates take it. Mistral's accept only an id of nine letters and digits."""
    return {"id": f"call{number:05d}", "type": "function", "function": {"name": name, "arguments": arguments}}


def derive_syntax(chat: ChatTemplate) -> CallSyntax | None:
    """Returns the syntax in which the template renders calls, or None if it renders none that can be followed."""

    def reply(*calls: tuple[str, Mapping[str, Any]]) -> str:
        listed = [template_call(number, *call) for number, call in enumerate(calls, 1)]
        messages: list[dict[str, Any]] = [
            {"role": "user", "content": PROBE_QUESTION},
            {"role": "assistant", "content": "", "tool_calls": listed},
        ]
        return chat.reply_in(chat.try_render(messages, PROBE_TOOLS, prompts=False))

    a, b = _KEYS
    numbers = _between(reply((_NAME, {a: 7101, b: 7202})), _NAME, a, "7101", b, "7202")
    strings = _between(reply((_NAME, {a: "ProbeText"})), a, "ProbeText")
    others = _between(reply((_NAME, {a: [True, 7101], b: {"probe_inner": 1}})), a, "7101", "probe_inner")
    bare = _between(reply((_NAME, {})), _NAME)
    if not (numbers and strings and others and bare):
        return None
    first, to_key, to_value, to_next_key, _, tail = numbers
    pair = _between(reply((_NAME, {a: 7101}), (_OTHER_NAME, {a: 7202})), "7101", _OTHER_NAME)
    close = common_start(pair[1], tail) if pair else tail
    quote = strings[1].removeprefix(to_value)
    is_quoted = bool(quote) and strings[2].startswith(quote)
    comma = re.search(r"[Tt]rue(, ?)$", others[1])
    if not (comma and first + to_key and close):
        return None
    return CallSyntax(
        first=first,
        to_key=to_key,
        to_value=to_value,
        to_string=None if is_quoted else strings[1],
        to_next_key=to_next_key,
        close=close,
        empty=bare[1].removesuffix(tail[len(close) :]),
        following=pair[1][len(close) :] if pair else None,
        end=tail[len(close) :],
        quote=quote if is_quoted else '"',
        is_python=comma[0].startswith("T"),
        is_python_at_top="True" in reply((_NAME, {a: True})),
        comma=comma[1],
        quotes_keys=not others[2].endswith("{"),
    )


def _between(text: str, *marks: str) -> list[str]:
    """Returns the text before, between and after `marks`, or nothing if one of them is missing."""
    parts = []
    for mark in marks:
        before, found, text = text.partition(mark)
        if not found:
            return []
        parts.append(before)
    return [*parts, text]
