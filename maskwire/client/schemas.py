"""The client's calls for schemas and vocabularies. A call that returns a job has only started it: see `wait`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from maskwire.adapter_file import read_adapter_file
from maskwire.client.connection import RegistryConnection, schema_path
from maskwire.jsontools import jsontext
from maskwire.labels.examples import Example, example_from_json, parse_examples, read_examples
from maskwire.protocol.definitions import check_version
from maskwire.resources import schemas as bodies
from maskwire.resources.checks import Mode
from maskwire.resources.common import JobInfo, Page
from maskwire.resources.origin import SchemaOrigin
from maskwire.resources.vocabularies import MAX_VOCABULARY_BYTES, VocabularyInfo, VocabularyRequest

_Examples = Sequence[Example | dict[str, Any]] | str | Path | None
_Adapter = bytes | str | Path | None
_MAX_PLACE_CHARS = 160


class SchemaCalls(RegistryConnection):
    """Calls that publish, read and delete schemas. Changes need an author's token."""

    def publish(
        self,
        name: str,
        schema: object,
        version: str | None = None,
        reason: str | None = None,
        origin: SchemaOrigin | None = None,
        *,
        base: str | None = None,
        examples: _Examples = None,
        add_examples: _Examples = None,
        adapter: _Adapter = None,
        no_adapters: bool = False,
    ) -> JobInfo:
        """Start to publish. The job's result has `version`. If the schema is refused, `wait` raises PublishRefused.

        `base` is the version that you started from: the schema is refused if someone has published after it.
        The version keeps the examples of the one before. `examples` replaces them, and `add_examples` adds to them.
        Each is a list of `Example`s or of dicts, or the path of a JSON Lines file. Examples reach every device.
        `adapter` is what `maskwire train` wrote, as bytes or a path. `no_adapters` removes the current adapters.
        """
        sent, added = example_bodies(examples), example_bodies(add_examples)
        body = bodies.PublishRequest(
            _raw_json(schema), version, reason, origin, base=base, examples=sent, add_examples=added
        )
        body.adapter, body.no_adapters = _adapter_bytes(adapter), no_adapters
        return self._post(f"{schema_path(name)}/versions", JobInfo, body, limit=bodies.MAX_PUBLISH_BYTES)

    def check(
        self,
        name: str,
        schema: object,
        version: str | None = None,
        *,
        base: str | None = None,
        examples: _Examples = None,
        add_examples: _Examples = None,
        adapter: _Adapter = None,
        no_adapters: bool = False,
        pending: Mapping[str, object] | None = None,
    ) -> JobInfo:
        """Start a dry run of `publish`. The job's result has `check`, even if the schema would be refused.

        `pending` maps references, such as "maskwire:address@1.1.0", to schemas that will be published first.
        """
        sent, added = example_bodies(examples), example_bodies(add_examples)
        body = bodies.DryRunRequest(_raw_json(schema), version, base=base, examples=sent, add_examples=added)
        body.adapter, body.no_adapters = _adapter_bytes(adapter), no_adapters
        body.pending = {uri: _raw_json(each) for uri, each in (pending or {}).items()}
        return self._post(f"{schema_path(name)}/checks", JobInfo, body, limit=bodies.MAX_PUBLISH_BYTES)

    def diff(self, name: str, old: str, new: str = "latest") -> JobInfo:
        """Start to compare two versions. The job's result has `diff`."""
        return self._post(f"{schema_path(name)}/diffs", JobInfo, bodies.DiffRequest(old, new))

    def schemas(self, search: str | None = None, *, deleted: bool = False) -> Iterator[bodies.SchemaInfo]:
        """List the schemas. `search` looks in their names, titles, descriptions and fields."""
        return self._pages("/v1/schemas", Page[bodies.SchemaInfo], search=search, deleted=deleted)

    def schema(self, name: str) -> bodies.SchemaInfo:
        """Read a schema's compatibility mode and its latest version."""
        return self._get(schema_path(name), bodies.SchemaInfo)

    def versions(self, name: str, *, deleted: bool = False) -> Iterator[bodies.VersionInfo]:
        """List a schema's versions, with their builds."""
        return self._pages(f"{schema_path(name)}/versions", Page[bodies.VersionInfo], deleted=deleted)

    def version(self, name: str, version: str = "latest", *, deleted: bool = False) -> bodies.VersionDetail:
        """Read one version, with its schema as raw JSON."""
        return self._get(_version_path(name, version), bodies.VersionDetail, deleted=deleted)

    def origin(self, name: str, version: str = "latest", *, deleted: bool = False) -> SchemaOrigin:
        """Read the source code that a version was converted from."""
        return self._get(f"{_version_path(name, version)}/origin", SchemaOrigin, deleted=deleted)

    def examples(self, name: str, version: str = "latest") -> list[Example]:
        """Read a version's examples."""
        found = self._get(f"{_version_path(name, version)}/examples", bodies.VersionExamples)
        return parse_examples(b"\n".join(found.examples), f"the examples of {name} {version}")

    def set_mode(self, name: str, mode: Mode) -> bodies.SchemaInfo:
        """Set a schema's compatibility mode."""
        return self._call("PATCH", schema_path(name), bodies.SchemaInfo, bodies.SchemaUpdate(mode))

    def deprecate(self, name: str, version: str, deprecation: str | None) -> bodies.VersionDetail:
        """Deprecate a version, with a note that tells users what to do instead. None takes that back."""
        return self._call(
            "PATCH", _version_path(name, version), bodies.VersionDetail, bodies.VersionUpdate(deprecation)
        )

    def delete_version(self, name: str, version: str) -> bodies.DeletedVersions:
        """Delete a version that is no longer in use."""
        return self._call("DELETE", _version_path(name, version), bodies.DeletedVersions)

    def delete_schema(self, name: str) -> bodies.DeletedVersions:
        """Delete every version of a schema."""
        return self._call("DELETE", schema_path(name), bodies.DeletedVersions)

    def add_vocabulary(self, name: str, pieces: Sequence[bytes], eos_ids: Sequence[int]) -> JobInfo:
        """Start a job that adds a vocabulary, and builds every version for it. It needs an operator's token."""
        body = VocabularyRequest(name, list(pieces), list(eos_ids))
        return self._post("/v1/vocabularies", JobInfo, body, limit=MAX_VOCABULARY_BYTES)

    def vocabularies(self) -> Iterator[VocabularyInfo]:
        """List the vocabularies."""
        return self._pages("/v1/vocabularies", Page[VocabularyInfo])


def example_bodies(given: _Examples) -> list[bodies.ExampleBody] | None:
    """Returns examples or cases as a request holds them."""
    if given is None:
        return None
    found = []
    for number, each in enumerate(read_examples(given) if isinstance(given, str | Path) else given, 1):
        example = each if isinstance(each, Example) else example_from_json(each, f"example {number}")
        time = example.reference_time.isoformat() if example.reference_time else None
        place = example.place[-_MAX_PLACE_CHARS:] or None
        found.append(bodies.ExampleBody(example.text, _raw_json(example.document), time, place, example.model_labelled))
    return found


def _adapter_bytes(given: _Adapter) -> bytes | None:
    return read_adapter_file(given) if isinstance(given, str | Path) else given


def _raw_json(schema: object) -> msgspec.Raw:
    return msgspec.Raw(jsontext.dumps(schema).encode())


def _version_path(name: str, version: str) -> str:
    return f"{schema_path(name)}/versions/{version if version == 'latest' else check_version(version)}"
