"""Parses forms and query strings into the API's own request bodies, so that the same limits apply."""

import re
from collections.abc import Mapping
from typing import Self, TypeVar
from urllib.parse import parse_qsl

import msgspec

from maskwire.resources.labels import parse_labels, parse_selector
from registry.errors import InvalidRequestError
from registry.ui.form_errors import in_plain_words

MAX_FIELDS = 1000
MAX_FILTER_CHARS = 256

_Body = TypeVar("_Body")


class FormFields(dict[str, str]):
    """The fields of a form or a query string. A field that was not sent reads as empty."""

    def __missing__(self, name: str) -> str:
        return ""

    @classmethod
    def parse(cls, encoded: bytes) -> Self:
        try:
            pairs = parse_qsl(encoded.decode(), errors="strict", max_num_fields=MAX_FIELDS)
        except ValueError as error:
            raise InvalidRequestError(f"a form must be URL-encoded UTF-8, with at most {MAX_FIELDS} fields") from error
        for name, value in pairs:
            if "\0" in value:
                raise InvalidRequestError(f"the field {name[:40]!r} has a NUL character")
        # Browsers send every line break as CRLF.
        return cls((name, value.replace("\r\n", "\n")) for name, value in pairs)

    def text(self, name: str) -> str | None:
        return self[name].strip() or None

    def filter(self, name: str) -> str:
        if len(self[name]) > MAX_FILTER_CHARS:
            raise InvalidRequestError(f"{name} is longer than the limit of {MAX_FILTER_CHARS} characters")
        return self[name].strip()

    def number(self, name: str) -> int:
        """Returns a field as a whole number, or 0 if it is empty."""
        if not re.fullmatch(r"[0-9]{0,15}", text := self[name].strip()):
            raise InvalidRequestError(f"{name} must be a whole number of up to 15 digits, not {text[:40]!r}")
        return int(text or 0)

    def labels(self, name: str) -> dict[str, str]:
        """Parses the labels that a device is to have."""
        return parse_labels([self[name]])

    def selector(self, name: str) -> dict[str, list[str]]:
        """Parses the labels that choose devices. A key can repeat."""
        return parse_selector([self[name]])


def body(kind: type[_Body], values: Mapping[str, object]) -> _Body:
    """Converts form values to a request body. An error names the field."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(in_plain_words(str(error))) from error
