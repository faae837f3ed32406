"""Schemas and their versions."""

from datetime import datetime
from typing import Any

from msgspec import Raw, Struct

from maskwire.resources.fleet import BuildInfo

MAX_SCHEMA_BYTES = 4 * 1024 * 1024


class PublishRequest(Struct, forbid_unknown_fields=True):
    schema: Any
    version: str | None = None


class VersionInfo(Struct):
    id: int
    name: str
    version: str
    ordinal: int
    sha256: str
    created_at: datetime
    warnings: list[str]
    builds: list[BuildInfo]


class VersionDetail(VersionInfo):
    schema: Raw


class SchemaInfo(Struct):
    name: str
    versions: int
    latest: str
    rolled_out: str | None
