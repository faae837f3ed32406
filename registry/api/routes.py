"""The routes under /v1. Each is a few lines; the rules live in the module that it calls."""

from typing import Annotated, Any

from litestar import Request, Router, get, post
from litestar.datastructures import State
from litestar.di import NamedDependency
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody, PathParameter, QueryParameter

from maskwire.resources import (
    MAX_PAGE_ITEMS,
    MAX_SCHEMA_BYTES,
    MAX_VOCABULARY_BYTES,
    DeviceInfo,
    Enrolment,
    ErrorBody,
    JobInfo,
    Page,
    PublishRequest,
    RollbackRequest,
    RolloutInfo,
    RolloutRequest,
    SchemaInfo,
    VersionDetail,
    VersionInfo,
    VocabularyInfo,
    VocabularyRequest,
)
from maskwire.signing import Envelope
from registry import devices, jobs, rollouts, versions, vocabularies
from registry.api.access import requires
from registry.api.errors import MEDIA_TYPE
from registry.database import Database
from registry.errors import Invalid
from registry.tokens import Role

Db = NamedDependency[Database]
After = Annotated[int, QueryParameter(ge=0, le=2**53, description="The `next` of the page before.")]
Limit = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_ITEMS)]


def _errors(*statuses: int) -> dict[int, ResponseSpec]:
    spec = ResponseSpec(ErrorBody, media_type=MEDIA_TYPE, description="Refused", generate_examples=False)
    return dict.fromkeys((400, 401, 403, 503, *statuses), spec)


@get("/schemas", summary="List schemas", responses=_errors())
async def list_schemas(db: Db, after: After = 0, limit: Limit = 100) -> Page[SchemaInfo]:
    async with db.read() as session:
        return await versions.list_schemas(session, after, limit)


@get("/schemas/{name:str}/versions", summary="List a schema's versions and their builds", responses=_errors(404))
async def list_versions(db: Db, name: FromPath[str], after: After = 0, limit: Limit = 100) -> Page[VersionInfo]:
    async with db.read() as session:
        return await versions.list_versions(session, name, after, limit)


@get("/schemas/{name:str}/versions/{version:str}", summary="Read a version, or `latest`", responses=_errors(404))
async def read_version(db: Db, name: FromPath[str], version: FromPath[str]) -> VersionDetail:
    async with db.read() as session:
        return await versions.describe(session, name, version)


@post(
    "/schemas/{name:str}/versions",
    summary="Publish; the version exists once the job succeeds",
    status_code=202,
    request_max_body_size=MAX_SCHEMA_BYTES,
    responses=_errors(409, 413),
)
async def publish(db: Db, name: FromPath[str], data: JSONBody[PublishRequest]) -> JobInfo:
    async with db.write() as session:
        job = await versions.request_publish(session, name, data.schema, data.version)
        return await jobs.describe(session, job.id)


@get("/jobs/{job_id:int}", summary="Read a job", responses=_errors(404))
async def read_job(db: Db, job_id: Annotated[int, PathParameter(ge=0, le=2**53)]) -> JobInfo:
    async with db.read() as session:
        return await jobs.describe(session, job_id)


@get("/vocabularies", summary="List vocabularies", responses=_errors())
async def list_vocabularies(db: Db, after: After = 0, limit: Limit = 100) -> Page[VocabularyInfo]:
    async with db.read() as session:
        return await vocabularies.list_all(session, after, limit)


@post(
    "/vocabularies",
    summary="Add a vocabulary, and build every version for it",
    status_code=202,
    request_max_body_size=MAX_VOCABULARY_BYTES,
    responses=_errors(413),
)
async def add_vocabulary(db: Db, data: JSONBody[VocabularyRequest]) -> JobInfo:
    async with db.write() as session:
        [job] = await jobs.submit(session, [jobs.VocabularyOrder(data.name, data.tokens, data.eos_ids)])
        return await jobs.describe(session, job.id)


@post("/schemas/{name:str}/rollouts", summary="Roll a version out", responses=_errors(404, 409, 413))
async def start_rollout(db: Db, name: FromPath[str], data: JSONBody[RolloutRequest]) -> RolloutInfo:
    if not data.all:
        raise Invalid('this registry has no staged rollouts: send "all": true to update every device at once')
    async with db.write() as session:
        await rollouts.start_for_all(session, name, data.version)
        return await rollouts.describe_latest(session, name)


@get("/schemas/{name:str}/rollouts/latest", summary="Read the newest rollout", responses=_errors(404))
async def read_rollout(db: Db, name: FromPath[str]) -> RolloutInfo:
    async with db.read() as session:
        return await rollouts.describe_latest(session, name)


@post("/schemas/{name:str}/rollbacks", summary="Return to an earlier version", responses=_errors(404, 409, 413))
async def roll_back(db: Db, name: FromPath[str], data: JSONBody[RollbackRequest]) -> RolloutInfo:
    async with db.write() as session:
        await rollouts.roll_back(session, name, data.to)
        return await rollouts.describe_latest(session, name)


@get("/devices", summary="List devices", responses=_errors())
async def list_devices(db: Db, after: After = 0, limit: Limit = 100) -> Page[DeviceInfo]:
    async with db.read() as session:
        return await devices.list_all(session, after, limit)


@post("/enrolments", summary="Enrol a device, with an enrolment token", responses=_errors(413))
async def enrol(db: Db, request: Request[Any, Any, Any], state: State, data: JSONBody[Envelope]) -> Enrolment:
    async with db.write() as session:
        return await devices.enrol(session, data, request.auth, state.broker_url)


def routers() -> list[Router]:
    admin = [list_schemas, list_versions, read_version, publish, read_job, list_vocabularies, add_vocabulary]
    admin += [start_rollout, read_rollout, roll_back, list_devices]
    return [
        Router("/v1", route_handlers=handlers, guards=[requires(role)], security=[{"token": []}])
        for role, handlers in ((Role.ADMIN, admin), (Role.ENROLL, [enrol]))
    ]
