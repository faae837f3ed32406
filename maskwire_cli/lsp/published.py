"""Reads what the registry has published, and keeps it, so that typing never waits for the network for long."""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from msgspec.structs import replace

from maskwire.client import Client, RegistryError
from maskwire.errors import MaskwireError, SchemaError
from maskwire.jsontools import jsontext
from maskwire.resources.schemas import SchemaReference
from maskwire.system.threads import in_daemon_thread
from maskwire.versioning.history import PastVersion, VersionHistory
from maskwire.versioning.submission import SchemaText
from maskwire_cli.lsp.analysis import PublishedSchema
from maskwire_cli.project.file import ProjectEntry
from maskwire_cli.project.lock import ProjectLock
from maskwire_cli.project.references import ReferencedVersion, fetch_version, with_references

REFRESH_SECONDS = 30
WAIT_SECONDS = 2

_Value = TypeVar("_Value")


@dataclass
class _Answer:
    value: Any = None
    problem: str | None = "the registry has not answered yet"
    asked_at: float = -REFRESH_SECONDS
    request: asyncio.Task[None] | None = None
    is_awaited: bool = False


class RegistryCache:
    """Each method returns the last known value, and why the registry cannot be read now, if it cannot.

    An old answer is renewed in the background. `on_change` is called when a new answer differs from one given out.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._answers: dict[Hashable, _Answer] = {}
        self._versions: dict[tuple[str, str, str], SchemaText] = {}

    def expire(self) -> None:
        """Makes the next use of each answer renew it."""
        for answer in self._answers.values():
            answer.asked_at = -REFRESH_SECONDS

    async def schema(self, entry: ProjectEntry, lock: ProjectLock) -> tuple[PublishedSchema | None, str | None]:
        """Returns a schema's history, with the versions that a check compares it with."""
        return await self._get((entry.name, entry.version, lock.base(entry)), lambda: self._read_schema(entry, lock))

    async def version(self, pin: SchemaReference) -> tuple[ReferencedVersion | None, str | None]:
        """Returns a version that a schema refers to."""
        return await self._get(pin, lambda: fetch_version(self._client, pin))

    @cached_property
    def _client(self) -> Client:
        return Client.from_environment()

    async def _get(self, key: Hashable, read: Callable[[], _Value]) -> tuple[_Value | None, str | None]:
        answer = self._answers.setdefault(key, _Answer())
        if time.monotonic() - answer.asked_at >= REFRESH_SECONDS and (not answer.request or answer.request.done()):
            is_first = answer.request is None
            answer.asked_at, answer.request = time.monotonic(), asyncio.create_task(self._renew(answer, read))
            answer.is_awaited = is_first
        if answer.is_awaited and answer.request:
            try:
                await asyncio.wait([answer.request], timeout=WAIT_SECONDS)
            finally:
                answer.is_awaited = False
        return answer.value, answer.problem

    async def _renew(self, answer: _Answer, read: Callable[[], object]) -> None:
        before = answer.value, answer.problem
        try:
            answer.value, answer.problem = await in_daemon_thread(read), None
        except MaskwireError as error:
            answer.problem = str(error)
        if before != (answer.value, answer.problem) and not answer.is_awaited:
            self._on_change()

    def _read_schema(self, entry: ProjectEntry, lock: ProjectLock) -> PublishedSchema | None:
        try:
            info, versions = self._client.schema(entry.name), list(self._client.versions(entry.name, deleted=True))
        except RegistryError as error:
            if error.status == 404:
                return None
            raise
        past = {
            each.version: PastVersion(each.version, each.sha256, bool(each.deleted_at), each.devices)
            for each in versions
        }
        history, stated = VersionHistory(entry.name, info.mode, list(past.values())), lock.stated(entry, list(past))
        history = replace(history, base=base if (base := lock.base(entry)) in past else None)
        texts = {number: self._read_version(entry.name, past[number]) for number in history.needed(stated)}
        has_origin = any(each.language and each.version == info.latest for each in versions)
        return PublishedSchema(history, texts, stated, self._client.origin(entry.name).type if has_origin else None)

    def _read_version(self, name: str, past: PastVersion) -> SchemaText:
        def find(pin: SchemaReference) -> ReferencedVersion:
            if found := fetch_version(self._client, pin):
                return found
            raise SchemaError(f"this token cannot read {pin.name} {pin.version}")

        if (key := (name, past.version, past.sha256)) not in self._versions:
            text = find(SchemaReference("", name, past.version)).text
            self._versions[key] = with_references(jsontext.loads(text), find)
        return self._versions[key]
