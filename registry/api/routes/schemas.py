"""Schemas and their versions."""

from litestar import get, post
from litestar.params import FromPath, JSONBody

from maskwire.resources.core import JobInfo, Page
from maskwire.resources.schemas import MAX_SCHEMA_BYTES, PublishRequest, SchemaInfo, VersionDetail, VersionInfo
from registry import jobs, versions
from registry.api.routing import After, Db, Limit, errors, v1
from registry.tokens import Role


@get("/schemas", summary="List schemas", responses=errors())
async def list_schemas(db: Db, after: After = 0, limit: Limit = 100) -> Page[SchemaInfo]:
    async with db.read() as session:
        return await versions.list_schemas(session, after, limit)


@get("/schemas/{name:str}/versions", summary="List a schema's versions and their builds", responses=errors(404))
async def list_versions(db: Db, name: FromPath[str], after: After = 0, limit: Limit = 100) -> Page[VersionInfo]:
    async with db.read() as session:
        return await versions.list_versions(session, name, after, limit)


@get("/schemas/{name:str}/versions/{version:str}", summary="Read a version, or `latest`", responses=errors(404))
async def read_version(db: Db, name: FromPath[str], version: FromPath[str]) -> VersionDetail:
    async with db.read() as session:
        return await versions.describe(session, name, version)


@post(
    "/schemas/{name:str}/versions",
    summary="Publish; the version exists once the job succeeds",
    status_code=202,
    request_max_body_size=MAX_SCHEMA_BYTES,
    responses=errors(409, 413),
)
async def publish(db: Db, name: FromPath[str], data: JSONBody[PublishRequest]) -> JobInfo:
    async with db.write() as session:
        job = await versions.request_publish(session, name, data.schema, data.version)
        return await jobs.describe(session, job.id)


ROUTES = [v1(Role.READER, list_schemas, list_versions, read_version), v1(Role.AUTHOR, publish)]
