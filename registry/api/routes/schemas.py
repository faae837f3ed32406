"""Routes for schemas and their versions, and for the jobs that publish, check and build them."""

import asyncio
import codecs
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from litestar import Request
from litestar.params import FromPath, JSONBody, PathParameter, QueryParameter

from maskwire.jsontools import jsontext
from maskwire.resources import schemas as bodies
from maskwire.resources.common import JobInfo, Page
from maskwire.resources.origin import SchemaOrigin
from maskwire.versioning.adapters import AdaptersChange
from maskwire.versioning.examples import ExamplesChange
from maskwire.versioning.submission import SubmittedSchema, refuse_oversized
from registry import jobs
from registry.api.etags import check_if_match
from registry.api.routing import Actor, After, Db, Filter, Limit, Session, for_authors, for_readers
from registry.db import revisions
from registry.schemas import examples, lifecycle, publishing, versions
from registry.schemas.version_cache import VersionCache

WithDeleted = Annotated[bool, QueryParameter(description="Whether to include deleted ones.")]
_SCHEMA = "/schemas/{name:str}"
_VERSION = "/schemas/{name:str}/versions/{version:str}"


@for_readers.get("/schemas")
async def list_schemas(
    session: Session, after: After = 0, limit: Limit = 100, search: Filter = "", deleted: WithDeleted = False
) -> Page[bodies.SchemaInfo]:
    """List the schemas. `search` looks in their names, titles, descriptions and fields."""
    return await versions.list_schemas(session, after, limit, search, deleted)


@for_readers.get(_SCHEMA, errors=[404])
async def read_schema(session: Session, name: FromPath[str]) -> bodies.SchemaInfo:
    """Read a schema's compatibility mode and its latest version."""
    return await versions.describe_schema(session, name)


@for_authors.patch(_SCHEMA, errors=[404, 412, 413])
async def update_schema(
    db: Db, request: Request[Any, Any, Any], actor: Actor, name: FromPath[str], data: JSONBody[bodies.SchemaUpdate]
) -> bodies.SchemaInfo:
    """Set a schema's compatibility mode."""
    async with db.write() as session:
        await revisions.lock(session)
        check_if_match(request, await versions.describe_schema(session, name))
        await lifecycle.set_mode(session, actor, name, data.mode)
        return await versions.describe_schema(session, name)


@for_authors.delete(_SCHEMA, status_code=200, errors=[404, 409, 412])
async def delete_schema(
    db: Db, request: Request[Any, Any, Any], actor: Actor, name: FromPath[str]
) -> bodies.DeletedVersions:
    """Delete every version of a schema."""
    async with db.write() as session:
        await revisions.lock(session)
        check_if_match(request, await versions.describe_schema(session, name))
        return bodies.DeletedVersions(name, [row.version for row in await lifecycle.delete(session, actor, name, None)])


@for_readers.get(f"{_SCHEMA}/versions", errors=[404])
async def list_versions(
    session: Session, name: FromPath[str], after: After = 0, limit: Limit = 100, deleted: WithDeleted = False
) -> Page[bodies.VersionInfo]:
    """List a schema's versions, with their builds and the number of devices that run each."""
    return await versions.list_versions(session, name, after, limit, deleted)


@for_readers.get(_VERSION, errors=[404])
async def read_version(
    request: Request[Any, Any, Any], name: FromPath[str], version: FromPath[str], deleted: WithDeleted = False
) -> bodies.VersionDetail:
    """Read one version, with its schema. The version may be `latest`."""
    cache: VersionCache = request.app.state.version_cache
    return await cache.describe(name, version, deleted=deleted)


@for_readers.get(f"{_VERSION}/origin", errors=[404])
async def read_origin(
    session: Session, name: FromPath[str], version: FromPath[str], deleted: WithDeleted = False
) -> SchemaOrigin:
    """Read the source code that a version was converted from."""
    return await versions.read_origin(session, name, version, deleted)


@for_readers.get(f"{_VERSION}/examples", errors=[404])
async def read_examples(session: Session, name: FromPath[str], version: FromPath[str]) -> bodies.VersionExamples:
    """Read a version's examples."""
    data = await examples.read_bytes(session, (await versions.find(session, name, version)).id)
    return bodies.VersionExamples([msgspec.Raw(line) for line in data.splitlines()])


@for_authors.patch(_VERSION, errors=[404, 412, 413])
async def update_version(
    db: Db,
    request: Request[Any, Any, Any],
    actor: Actor,
    name: FromPath[str],
    version: FromPath[str],
    data: JSONBody[bodies.VersionUpdate],
) -> bodies.VersionDetail:
    """Deprecate a version. A null `deprecation` takes that back."""
    async with db.write() as session:
        await revisions.lock(session)
        check_if_match(request, await versions.describe(session, name, version))
        await lifecycle.deprecate(session, actor, name, version, data.deprecation)
        return await versions.describe(session, name, version)


@for_authors.delete(_VERSION, status_code=200, errors=[404, 409, 412])
async def delete_version(
    db: Db, request: Request[Any, Any, Any], actor: Actor, name: FromPath[str], version: FromPath[str]
) -> bodies.DeletedVersions:
    """Delete a version. This is refused while the version is still in use."""
    async with db.write() as session:
        await revisions.lock(session)
        check_if_match(request, await versions.describe(session, name, version))
        return bodies.DeletedVersions(
            name, [row.version for row in await lifecycle.delete(session, actor, name, version)]
        )


async def _check_schema_size(request: Request[Any, Any, Any]) -> None:
    body = (await request.body()).removeprefix(codecs.BOM_UTF8)
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        refuse_oversized(msgspec.json.decode(body, type=dict[str, msgspec.Raw]).get("schema", b""))


_WITH_SCHEMA: dict[str, Any] = {"request_max_body_size": bodies.MAX_PUBLISH_BYTES, "before_request": _check_schema_size}


@for_authors.post(f"{_SCHEMA}/versions", status_code=202, errors=[409, 413], **_WITH_SCHEMA)
async def publish(db: Db, actor: Actor, name: FromPath[str], data: JSONBody[bodies.PublishRequest]) -> JobInfo:
    """Publish a new version. The answer is a job, and the version exists when that job has succeeded."""
    draft = await asyncio.to_thread(SubmittedSchema.of, name, data.schema)
    change = await asyncio.to_thread(ExamplesChange.requested, data)
    adapters = AdaptersChange.requested(data)
    publishing.check_name_and_version(name, data.version, data.base)
    async with db.write() as session:
        # Only the job can tell whether a stated version already has the files that result.
        await publishing.precheck(session, name, draft, None if change or adapters else data.version)
        order = jobs.PublishJob(
            name,
            draft.text,
            data.version,
            reason=data.reason,
            origin=data.origin,
            examples=change,
            adapters=adapters,
            base=data.base,
        )
        return await jobs.start(session, order, actor)


@for_readers.post(f"{_SCHEMA}/checks", status_code=202, errors=[413], **_WITH_SCHEMA)
async def check(db: Db, actor: Actor, name: FromPath[str], data: JSONBody[bodies.DryRunRequest]) -> JobInfo:
    """Find out what publishing a schema would do. The answer is a job, whose result has the report."""
    publishing.check_name_and_version(name, data.version, data.base)
    text = await asyncio.to_thread(jsontext.dumps, data.schema)
    pending = await asyncio.to_thread(lambda: {uri: jsontext.dumps(each) for uri, each in data.pending.items()})
    change = await asyncio.to_thread(ExamplesChange.requested, data)
    adapters = AdaptersChange.requested(data)
    async with db.write() as session:
        await publishing.check_new_name(session, name)
        order = jobs.CheckJob(
            name, text, data.version, examples=change, adapters=adapters, base=data.base, pending=pending
        )
        return await jobs.start(session, order, actor)


@for_readers.post(f"{_SCHEMA}/diffs", status_code=202, errors=[404, 413])
async def diff(db: Db, actor: Actor, name: FromPath[str], data: JSONBody[bodies.DiffRequest]) -> JobInfo:
    """Compare two versions. The answer is a job, whose result has the report."""
    async with db.write() as session:
        old, new = [(await versions.find(session, name, each, deleted=True)).version for each in (data.old, data.new)]
        return await jobs.start(session, jobs.DiffJob(name, old, new), actor)


@for_readers.get("/jobs/{job_id:int}", errors=[404])
async def read_job(session: Session, job_id: Annotated[int, PathParameter(ge=0, le=2**53)]) -> JobInfo:
    """Read a job. Poll until it has failed, or has succeeded with `builds_unfinished` at 0."""
    return await jobs.describe(session, job_id)
