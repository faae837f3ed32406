"""A schema that an author wants to publish, and the checks on it that need no compiler and no database."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec

from maskwire.errors import SchemaError
from maskwire.jsontools import jsontext
from maskwire.protocol.definitions import MAX_SETTINGS_BYTES, sha256_hex
from maskwire.resources.schemas import MAX_SCHEMA_BYTES, SchemaReference
from maskwire.versioning import inspection, linking

MAX_REFERENCES = 256


class SchemaText(msgspec.Struct, frozen=True):
    """A schema's text, with the text of every version that it refers to, directly or not, by URI."""

    text: str
    references: dict[str, str] = {}

    def load(self) -> tuple[Any, dict[str, Any]]:
        """Returns the parsed schema, and its parsed references by URI."""
        schema = jsontext.loads(self.text)
        return schema, linking.linked(schema, {uri: jsontext.loads(text) for uri, text in self.references.items()})


class SubmittedSchema(msgspec.Struct, frozen=True):
    """A schema to publish. `sha256` is its identity. `pins` has each direct reference, with its JSON Pointer."""

    text: str
    sha256: str
    settings: dict[str, Any]
    pins: list[tuple[SchemaReference, str]]
    title: str | None
    words: str

    @classmethod
    def of(cls, name: str, schema: object, aliases: Sequence[SchemaReference] = ()) -> Self:
        """Checks and describes a schema. `aliases` map other URIs to versions, as Confluent's references do."""
        if not isinstance(schema, dict | bool):
            raise SchemaError("a schema must be an object or a boolean")
        text = jsontext.dumps(schema)
        _check_size(len(text.encode()))
        pins = inspection.pins(schema)
        others = sorted({*aliases} - {*pins}, key=msgspec.structs.astuple)
        if len(pins) + len(others) > MAX_REFERENCES:
            raise SchemaError(f"the schema refers to more than the limit of {MAX_REFERENCES} versions")
        # The text pins its own references, so only the aliases add to the identity.
        identity = b"\n".join([text.encode(), *map(msgspec.json.encode, others)])
        return cls(
            text,
            sha256_hex(identity),
            _settings_of(schema),
            [*pins.items(), *((alias, "") for alias in others)],
            inspection.title(schema),
            inspection.words(name, schema),
        )

    def without_pins_to(self, pending: Mapping[str, str]) -> Self:
        """Replaces each pin of a version that is not published yet by that version's own pins.

        `pending` has the texts of those versions, by URI. What remains is what the registry must look up.
        """
        if len(pending) > MAX_REFERENCES:
            raise SchemaError(f"the schema refers to more than the limit of {MAX_REFERENCES} versions")
        pins, unread = list(self.pins), dict(pending)
        for pin, pointer in pins:
            if pin.uri in unread:
                pins += ((each, pointer) for each, _ in self.of(pin.name, jsontext.loads(unread.pop(pin.uri))).pins)
        if unread:
            raise SchemaError(f"{next(iter(unread))!r:.200} is given as pending, but the schema does not refer to it")
        return msgspec.structs.replace(self, pins=[(pin, pointer) for pin, pointer in pins if pin.uri not in pending])


def refuse_oversized(sent: bytes | msgspec.Raw) -> None:
    """Refuses JSON that is too large, before the slow step of parsing it. An escape counts as one byte."""
    if len(sent) > MAX_SCHEMA_BYTES:
        # Invalid JSON is left to the parser, which reports the place of the fault.
        with suppress(msgspec.DecodeError, RecursionError):
            compact = msgspec.json.format(bytes(sent), indent=-1)
            _check_size(len(compact) - 5 * compact.count(rb"\u") - compact.count(rb"\/"))


def _check_size(size: int) -> None:
    if size > MAX_SCHEMA_BYTES:
        raise SchemaError(f"the schema is over the limit of {MAX_SCHEMA_BYTES:,} bytes, without its whitespace")


def _settings_of(schema: object) -> dict[str, Any]:
    """Returns the schema's `x-maskwire` object. Its size is limited, because every desired state carries it."""
    settings = schema.get("x-maskwire", {}) if isinstance(schema, dict) else {}
    if isinstance(settings, dict):  # the instructions may be long, and devices read them from the artifact
        settings = {name: value for name, value in settings.items() if name != "instructions"}
    text = jsontext.dumps(settings).encode()
    if len(text) > MAX_SETTINGS_BYTES:
        raise SchemaError(f"x-maskwire takes {len(text)} bytes; the limit is {MAX_SETTINGS_BYTES}", "/x-maskwire")
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise SchemaError(f"x-maskwire must be an object of settings: {error}", "/x-maskwire") from error
