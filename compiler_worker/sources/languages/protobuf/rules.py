"""Converts the validation rules of protovalidate and protoc-gen-validate to keywords."""

import math
from typing import Any

import numpy as np

from compiler_worker.sources.languages.lazy_schema import SourceLine
from compiler_worker.sources.languages.patterns import translate_pattern
from maskwire.patterns import escape_pattern

Keywords = dict[str, Any]

_SAME = {
    "gte": "minimum",
    "lte": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "const": "const",
    "in": "enum",
    "min_len": "minLength",
    "max_len": "maxLength",
    "min_items": "minItems",
    "max_items": "maxItems",
    "unique": "uniqueItems",
    "min_pairs": "minProperties",
    "max_pairs": "maxProperties",
}
_FORMATS: dict[str, Keywords] = {
    **{name: {"format": name} for name in ("email", "ipv4", "ipv6", "uuid")},
    "ip": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    "hostname": {"format": "hostname", "pattern": r"[^\d.]\d*$"},  # the last label is not all digits
    # Their parsers also want an escape in a host to be UTF-8.
    "uri": {"format": "uri", "pattern": "^(?![^/]*//[^/?#]*%)"},
    "uri_ref": {"format": "uri-reference", "pattern": "^(?![^/]*//[^/?#]*%)"},
}
# These hold of every value that is generated, or are read elsewhere.
_WITHOUT_KEYWORD = {"finite", "defined_only", "example", "no_sparse", "ignore_empty", "items", "keys", "values"}


def set_fields(message: Any) -> dict[str, Any]:
    """Returns the fields of a Protobuf message that are set, by name."""
    return {field.name: value for field, value in message.ListFields()}


class ValidationRules:
    """The rules of one field, or of a list's items or a map's keys or values."""

    def __init__(self, messages: list[Any], kind: str, place: SourceLine) -> None:
        """`kind` is the name of the rules that suit the value, such as "int32" or "repeated"."""
        self.is_required = False
        self.may_be_zero = False
        self.keywords: list[Keywords] = []
        self._kind = kind
        self._place = place
        self._typed: list[Any] = []
        for message in messages:
            fields = set_fields(message)
            if "ignore" in fields:
                self.may_be_zero = True
                modes = message.DESCRIPTOR.fields_by_name["ignore"].enum_type.values_by_number
                if modes[fields.pop("ignore")].name == "IGNORE_ALWAYS":
                    continue
            for name, value in fields.items():
                self._add(name, value)

    def inner(self, name: str, kind: str) -> list[Keywords]:
        """Returns the keywords for a list's "items", or a map's "keys" or "values"."""
        messages = [getattr(typed, name) for typed in self._typed if typed.HasField(name)]
        return ValidationRules(messages, kind, self._place).keywords

    def _add(self, name: str, value: Any) -> None:
        if name == "required":
            self.is_required |= value
        elif name == "message":
            self.is_required |= getattr(value, "required", False)
        elif name == self._kind:
            self._typed.append(value)
            self._add_typed(set_fields(value))
        elif name.startswith("cel"):
            raise self._place.error("a CEL expression is code, which masks cannot enforce")
        else:
            raise self._place.error(f"the rules for {name} do not apply to a value of type {self._kind}")

    def _add_typed(self, fields: dict[str, Any]) -> None:
        self.is_required |= fields.pop("required", False)
        self.may_be_zero |= fields.get("ignore_empty", False)
        low, high = fields.get("gt", fields.get("gte")), fields.get("lt", fields.get("lte"))
        for name, value in fields.items():
            if name in _WITHOUT_KEYWORD or (value is False and name != "const"):
                continue
            if (self._kind, name, value) in (("string", "min_bytes", 1), ("bytes", "min_len", 1)):
                self.keywords.append({"minLength": 1})  # the one count of bytes that is also one of characters
                continue
            is_opaque = self._kind in ("bytes", "timestamp", "duration", "field_mask")
            if is_opaque or not (keywords := self._rule(name, value)):
                raise self._place.error(f"the rule {self._kind}.{name} cannot be expressed")
            self.keywords.append(keywords)
        if low is not None and high is not None and low > high:
            raise self._place.error("a range whose lower bound is above its upper bound cannot be expressed")

    def _rule(self, name: str, value: Any) -> Keywords | None:
        value = [self._plain(item) for item in value] if name in ("in", "not_in") else self._plain(value)
        if name in _SAME:
            return {_SAME[name]: value}
        match name:
            case "not_in":
                return {"not": {"enum": value}}
            case "len":
                return {"minLength": value, "maxLength": value}
            case "pattern":
                return {"pattern": translate_pattern(value, "re2", self._place)}
            case "prefix" | "suffix" | "contains":
                return {"pattern": "^" * (name == "prefix") + escape_pattern(value) + "$" * (name == "suffix")}
            case "not_contains":
                return {"not": {"pattern": escape_pattern(value)}}
        return _FORMATS.get(name)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            raise self._place.error(f"a rule with {value} cannot be expressed")
        return float(str(np.float32(value))) if isinstance(value, float) and self._kind == "float" else value
