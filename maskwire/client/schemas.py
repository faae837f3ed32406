"""The calls on schemas and their versions."""

from collections.abc import Iterator

import msgspec

from maskwire import jsontext
from maskwire.client.core import Connection, schema_path
from maskwire.protocol import check_version
from maskwire.resources.core import JobInfo, Page
from maskwire.resources.schemas import MAX_SCHEMA_BYTES, PublishRequest, SchemaInfo, VersionDetail, VersionInfo


class SchemaCalls(Connection):
    def publish(self, name: str, schema: object, version: str | None = None) -> JobInfo:
        """Starts a publish; `wait` gives its result."""
        body = PublishRequest(msgspec.Raw(jsontext.dumps(schema).encode()), version)
        return self._call("POST", f"{schema_path(name)}/versions", JobInfo, body, limit=MAX_SCHEMA_BYTES)

    def schemas(self) -> Iterator[SchemaInfo]:
        return self._pages("/v1/schemas", Page[SchemaInfo])

    def versions(self, name: str) -> Iterator[VersionInfo]:
        return self._pages(f"{schema_path(name)}/versions", Page[VersionInfo])

    def version(self, name: str, version: str = "latest") -> VersionDetail:
        which = version if version == "latest" else check_version(version)
        return self._call("GET", f"{schema_path(name)}/versions/{which}", VersionDetail)
