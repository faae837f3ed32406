"""Adds, finds, describes and removes models. Schemas and models share one set of names, so a name means one thing."""

from collections.abc import Sequence

from sqlalchemy import exists, func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import LANGUAGE, MEDIA_ROLES, PROJECTOR, role_title
from maskwire.resources.common import Page
from maskwire.resources.vocabularies import MAX_MODELS, RegisteredModel, check_model_name
from registry.auth import audit
from registry.db import revisions
from registry.db.count_cache import DeviceCountCache
from registry.db.database import RECENT_COUNTS, fetch_page
from registry.db.tables.base import now
from registry.db.tables.fleet import IN_PROGRESS, IS_IN_EFFECT, Deployment, Device, Rollout, RolloutState
from registry.db.tables.models import StoredModel, subject_of
from registry.db.tables.schemas import Schema
from registry.db.team_rows import acting_for, acting_team
from registry.errors import ConflictError, InvalidRequestError, NotFoundError
from registry.models.storage import ModelStorage
from registry.models.uploads import ReceivedModel
from registry.planning import decisions

IS_LIVE = StoredModel.deleted_at.is_(None)
# The hash of the language model that a device last reported.
RUNNING_MODEL = Device.labels["model"].as_string()


async def lookup(session: AsyncSession, name: str) -> StoredModel | None:
    """Returns the model's row, even if it was removed, or None."""
    return await session.scalar(select(StoredModel).where(StoredModel.name == name))


async def find(session: AsyncSession, name: str) -> StoredModel:
    if (model := await lookup(session, check_model_name(name))) is None:
        raise NotFoundError(f"there is no model named {name!r}: add it with 'maskwire model add'")
    if model.deleted_at:
        raise NotFoundError(f"the model {name} was removed on {model.deleted_at:%F}")
    return model


async def list_live(session: AsyncSession) -> Sequence[StoredModel]:
    """Returns the language models that are not removed, oldest first."""
    query = select(StoredModel).where(IS_LIVE, StoredModel.role == LANGUAGE)
    return (await session.scalars(query.order_by(StoredModel.id))).all()


async def most_used(session: AsyncSession, base: str | None) -> StoredModel | None:
    """Returns the file of a base model, or of any, that most devices run. Among equals, it is the first added."""
    counts = await device_counts(session)
    models = [each for each in await list_live(session) if each.base and base in (None, each.base)]
    return max(models, key=lambda each: counts.get(each.sha256, 0), default=None)


async def _base_of(session: AsyncSession, language_model: str) -> str | None:
    if (model := await find(session, language_model)).role != LANGUAGE:
        raise InvalidRequestError(f"{model.name} is a {role_title(model.role)}: --for needs a language model")
    return model.base


async def check_can_add(
    session: AsyncSession, name: str, sha256: str, language_model: str | None = None
) -> StoredModel | None:
    """Raises ConflictError unless the name is free, or already means this file. Returns its row, if it has one."""
    model = await lookup(session, check_model_name(name))
    if model and model.sha256 != sha256:
        verb = "meant" if model.deleted_at else "means"
        raise ConflictError(f"the name {name} {verb} another file ({model.sha256[:12]}): give this one a new name")
    base = await _base_of(session, language_model) if language_model else None
    if base and model and model.role == PROJECTOR and model.base != base:
        raise ConflictError(f"{name} was added for another model than {language_model}: give this one a new name")
    if await session.scalar(select(exists().where(Schema.name == name))):
        raise ConflictError(f"{name} is a schema's name: give the model another")
    live = (await session.scalars(select(func.count(StoredModel.id)).where(IS_LIVE))).one()
    if (model is None or model.deleted_at) and live >= MAX_MODELS:
        raise ConflictError(f"there are {MAX_MODELS:,} models, which is the limit: remove one first")
    return model


async def add(
    session: AsyncSession,
    storage: ModelStorage,
    actor: str,
    name: str,
    file: ReceivedModel,
    language_model: str | None = None,
) -> tuple[StoredModel, bool]:
    """Names a file that the storage has. Returns the model, and whether it is new."""
    await revisions.lock(session)
    model = await check_can_add(session, name, file.sha256, language_model)
    # `remove` may have deleted the same file under another name since it was stored. It holds the same lock.
    await storage.size(file.sha256)
    if model and model.deleted_at is None:
        return model, False
    if model is None:
        facts = {key: value for key, value in file._asdict().items() if key not in ("tokens", "eos_ids")}
        facts["base"] = await _base_of(session, language_model) if language_model else file.base
        session.add(model := StoredModel(name=name, **facts))
    model.added_by, model.added_at, model.deleted_at = actor, now(), None
    await session.flush()
    audit.record(session, actor, "model.add", name, sha256=file.sha256, size=file.size)
    return model, True


async def remove(session: AsyncSession, storage: ModelStorage, actor: str, name: str) -> RegisteredModel:
    """Removes a model that no device was sent, or that all have left. No rollback returns to it afterwards."""
    await revisions.advance(session)
    model = await find(session, name)
    in_effect = (await session.scalars(select(Rollout).where(Rollout.model_id == model.id, IS_IN_EFFECT))).all()
    if any(each.state in IN_PROGRESS for each in in_effect):
        raise ConflictError(f"{name} is being rolled out: abort that rollout first")
    needs = (Deployment.name == model.subject) & ((Deployment.version == name) | (Deployment.desired_version == name))
    with acting_for(None):
        devices = (await session.scalars(select(func.count()).where(needs))).one()
        others = select(exists().where(StoredModel.sha256 == model.sha256, StoredModel.id != model.id, IS_LIVE))
        is_shared = await session.scalar(others)
    if devices:
        whom = "1 device runs" if devices == 1 else f"{devices:,} devices run"
        raise ConflictError(f"{whom} {name} or will get it: roll it back, or roll out another model, first")
    for rollout in in_effect:
        await decisions.end_rollout(session, rollout, RolloutState.ROLLED_BACK, audit.SYSTEM, "the model was removed")
    info, model.deleted_at = await describe(session, model), now()
    audit.record(session, actor, "model.remove", name, sha256=model.sha256)
    await session.flush()
    if not is_shared:
        await storage.delete(model.sha256)
    return info


async def list_all(session: AsyncSession, after: int, limit: int) -> Page[RegisteredModel]:
    """Returns a page of models, oldest first."""
    rows, cursor = await fetch_page(session, select(StoredModel).where(IS_LIVE), StoredModel.id, after, limit)
    return Page(await _describe_all(session, rows) if rows else [], cursor)


async def describe(session: AsyncSession, model: StoredModel) -> RegisteredModel:
    return (await _describe_all(session, [model]))[0]


async def device_counts(session: AsyncSession) -> dict[str, int]:
    """Counts devices by the hash of each model that they run. A large fleet's counts may be 30 s old."""
    recent: DeviceCountCache = session.info[RECENT_COUNTS]
    return await (_count(session, "") if acting_team() else recent.get(session, subject_of("any"), _count))


async def _count(session: AsyncSession, key: str) -> dict[str, int]:
    running = select(RUNNING_MODEL.label("sha256")).where(Device.revoked_at.is_(None)).subquery()
    rows = await session.execute(select(running.c.sha256, func.count()).group_by(running.c.sha256))
    media = select(Deployment.sha256, func.count()).join(Device).group_by(Deployment.sha256)
    media = media.where(Deployment.name.in_([subject_of(role) for role in MEDIA_ROLES]), Device.revoked_at.is_(None))
    return {sha256: devices for sha256, devices in (*rows, *await session.execute(media)) if sha256}


async def _describe_all(session: AsyncSession, rows: Sequence[StoredModel]) -> list[RegisteredModel]:
    counts, found = await device_counts(session), []
    language_models = await list_live(session) if any(row.role == PROJECTOR for row in rows) else ()
    for row in rows:
        columns = {name: getattr(row, name) for name in RegisteredModel.__struct_fields__[:-2]}
        names = tuple(each.name for each in language_models if row.role == PROJECTOR and each.base == row.base)
        found.append(RegisteredModel(**columns, devices=counts.get(row.sha256, 0), language_models=names))
    return found
