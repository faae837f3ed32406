"""Vocabularies and rollouts."""

from litestar import get, post
from litestar.params import FromPath, JSONBody

from maskwire.resources.core import JobInfo, Page
from maskwire.resources.fleet import (
    MAX_VOCABULARY_BYTES,
    RollbackRequest,
    RolloutInfo,
    RolloutRequest,
    VocabularyInfo,
    VocabularyRequest,
)
from registry import jobs, rollouts, vocabularies
from registry.api.routing import Actor, After, Db, Limit, errors, v1
from registry.errors import Invalid
from registry.tokens import Role


@get("/vocabularies", summary="List vocabularies", responses=errors())
async def list_vocabularies(db: Db, after: After = 0, limit: Limit = 100) -> Page[VocabularyInfo]:
    async with db.read() as session:
        return await vocabularies.list_all(session, after, limit)


@post(
    "/vocabularies",
    summary="Add a vocabulary, and build every version for it",
    status_code=202,
    request_max_body_size=MAX_VOCABULARY_BYTES,
    responses=errors(413),
)
async def add_vocabulary(db: Db, actor: Actor, data: JSONBody[VocabularyRequest]) -> JobInfo:
    async with db.write() as session:
        [job] = await jobs.submit(session, [jobs.VocabularyOrder(data.name, data.tokens, data.eos_ids)], actor=actor)
        return await jobs.describe(session, job.id)


@post("/schemas/{name:str}/rollouts", summary="Roll a version out", responses=errors(404, 409, 413))
async def start_rollout(db: Db, actor: Actor, name: FromPath[str], data: JSONBody[RolloutRequest]) -> RolloutInfo:
    if not data.all:
        raise Invalid('this registry has no staged rollouts: send "all": true to update every device at once')
    async with db.write() as session:
        await rollouts.start_for_all(session, actor, name, data.version)
        return await rollouts.describe_latest(session, name)


@get("/schemas/{name:str}/rollouts/latest", summary="Read the newest rollout", responses=errors(404))
async def read_rollout(db: Db, name: FromPath[str]) -> RolloutInfo:
    async with db.read() as session:
        return await rollouts.describe_latest(session, name)


@post("/schemas/{name:str}/rollbacks", summary="Return to an earlier version", responses=errors(404, 409, 413))
async def roll_back(db: Db, actor: Actor, name: FromPath[str], data: JSONBody[RollbackRequest]) -> RolloutInfo:
    async with db.write() as session:
        await rollouts.roll_back(session, actor, name, data.to)
        return await rollouts.describe_latest(session, name)


ROUTES = [
    v1(Role.READER, list_vocabularies, read_rollout),
    v1(Role.OPERATOR, add_vocabulary, start_rollout, roll_back),
]
