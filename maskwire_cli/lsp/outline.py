"""Finds where each key and value is in a JSON or YAML text. A half-typed text gives what can be read of it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from compiler_worker.sources.reading import without_comments
from maskwire.inspection.other_documents import CONSTRAINTS
from maskwire.jsontools.jsontext import MAX_DEPTH
from maskwire.jsontools.lexer import scan, string_value
from maskwire.jsontools.pointers import ancestors, join_pointer
from maskwire.settings import SETTINGS_KEY

TextSpan = tuple[int, int]

TYPES = {"object", "array", "string", "integer", "number", "boolean", "null"}
_WRAPPED_TYPE = re.compile(
    r"(?:/(?:\d+|tools|functions|function|response_format))*"
    r"/(?:parameters|input_schema|inputSchema|json_schema/schema|text/format/schema)/type"
)
_DESCRIPTIONS = {"$comment", "$defs", "$id", "default", "definitions", "description", "examples", "title"}


@dataclass
class OutlineNode:
    """A member or an item. `scalar` is the text of a value that is no container. A key may have no `value` yet."""

    pointer: str
    name: str = ""
    key: TextSpan | None = None
    value: TextSpan | None = None
    scalar: str | None = None
    is_object: bool = False
    children: list["OutlineNode"] = field(default_factory=list)

    @property
    def span(self) -> TextSpan:
        return (self.key or self.value or (0, 0))[0], (self.value or self.key or (0, 0))[1]


class Outline:
    """The `nodes` of a text, by JSON Pointer."""

    def __init__(self, text: str, is_json: bool) -> None:
        self.nodes: dict[str, OutlineNode] = {}
        self._open: list[OutlineNode] = []
        self._member: OutlineNode | None = None  # whose key has been read, and whose value has not
        with suppress(YAMLError, OverflowError):
            (self._read_json if is_json else self._read_yaml)(text)
        while self._open:
            self._close(len(text))

    def nearest(self, pointer: str) -> OutlineNode | None:
        """Returns the node at a pointer, or else the innermost one around it."""
        return next((self.nodes[each] for each in ancestors(pointer) if each in self.nodes), None)

    def at(self, offset: int) -> OutlineNode | None:
        """Returns the innermost node at an offset."""
        node = self.nodes.get("")
        while node and (inner := [each for each in node.children if each.span[0] <= offset < each.span[1]]):
            node = inner[-1]
        return node

    def token_at(self, offset: int) -> tuple[OutlineNode, TextSpan] | None:
        """Returns the key, the scalar or the opening bracket at an offset, with its node."""
        if (node := self.at(offset)) is None:
            return None
        value = node.value if node.scalar is not None or not node.value else (node.value[0], node.value[0] + 1)
        return next(((node, span) for span in (node.key, value) if span and span[0] <= offset < span[1]), None)

    def scalar(self, pointer: str) -> str | None:
        return self.nodes[pointer].scalar if pointer in self.nodes else None

    def wrapped_schemas(self) -> list[str]:
        """Returns the pointers of the schemas in a tool, in a list of tools, or in a request."""
        types = (each.pointer for each in self.nodes.values() if each.scalar == "object")
        return [each.removesuffix("/type") for each in types if _WRAPPED_TYPE.fullmatch(each)]

    def looks_like_a_schema(self) -> bool:
        """Tells a schema from configuration and data, which often have a `type` or `properties` too."""
        root = self.nodes.get("")
        names = {each.name for each in root.children} if root and root.is_object else set()
        if (draft := self.scalar("/$schema")) is not None:
            return "json-schema.org/" in draft
        if SETTINGS_KEY in names or self.wrapped_schemas():
            return not names & {"openapi", "swagger", "asyncapi"}
        if (kind := self.scalar("/type")) is not None and kind not in TYPES:
            return False
        if "object" in (kind, self.scalar("/type/0")) and "properties" in names:
            return True
        has_types = any(
            (node.name == "type" and node.scalar in TYPES) or node.name in ("$ref", "enum", "const")
            for node in self.nodes.values()
        )
        return (
            has_types
            and bool(names)
            and all(name in CONSTRAINTS | _DESCRIPTIONS or name.startswith("x-") for name in names)
        )

    def _read_json(self, text: str) -> None:
        for found in scan(without_comments(text)):
            piece = found[0]
            if piece in "{[":
                self._add(found.span(), None, is_object=piece == "{")
            elif piece in "}]":
                self._close(found.end())
            elif piece == ",":
                self._member = None
            elif piece != ":":
                with suppress(ValueError):
                    piece = string_value(piece.encode()) if piece.startswith('"') else piece
                self._add(found.span(), piece)

    def _read_yaml(self, text: str) -> None:
        for event in YAML(typ="safe", pure=True).parse(text):
            span = event.start_mark.index, event.end_mark.index
            if isinstance(event, events.CollectionStartEvent):
                self._add(span, None, is_object=isinstance(event, events.MappingStartEvent))
            elif isinstance(event, events.CollectionEndEvent):
                self._close(span[1])
            elif isinstance(event, events.NodeEvent):
                self._add(span, getattr(event, "value", ""))

    def _add(self, span: TextSpan, scalar: str | None, is_object: bool = False) -> None:
        """Adds a key, a scalar, or the start of a container. Raises OverflowError where the outline must end."""
        parent = self._open[-1] if self._open else None
        if len(self._open) > MAX_DEPTH or (parent is None and self.nodes):
            raise OverflowError
        node, self._member = self._member, None
        if node is None:
            name = "" if parent is None else scalar or "" if parent.is_object else str(len(parent.children))
            node = OutlineNode(join_pointer(parent.pointer, name) if parent else "", name)
            self.nodes[node.pointer] = node
            if parent:
                parent.children.append(node)
            if parent and parent.is_object and scalar is not None:
                node.key, self._member = span, node
                return
        node.value, node.scalar, node.is_object = span, scalar, is_object
        if scalar is None:
            self._open.append(node)

    def _close(self, end: int) -> None:
        self._member = None
        if self._open and (node := self._open.pop()).value:
            node.value = node.value[0], end
