"""Finds the stack of rollouts that a schema's or a model's name means."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.tables.fleet import IS_IN_EFFECT, Rollout
from registry.db.tables.models import StoredModel
from registry.db.tables.schemas import Schema, Version
from registry.errors import InvalidRequestError
from registry.models import entries
from registry.planning.catalog import in_stack
from registry.schemas import versions

# What a rollout sends.
RolloutRelease = Version | StoredModel


class RolloutSubject(NamedTuple):
    """The schema or the model that a user named."""

    row: Schema | StoredModel

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def model(self) -> StoredModel | None:
        return self.row if isinstance(self.row, StoredModel) else None

    @property
    def stack(self) -> str:
        """The name under which its rollouts, records and deployments are kept."""
        return self.model.subject if self.model else self.name

    @property
    def owns(self) -> ColumnElement[bool]:
        """Matches the rollouts of this schema or this model. A model's stack has other models' too."""
        return (Rollout.model_id if self.model else Rollout.schema_id) == self.row.id

    async def find_release(self, session: AsyncSession, version: str) -> RolloutRelease:
        """Returns one of the schema's versions, or any model of the same role."""
        if isinstance(self.row, Schema):
            return await versions.find_version(session, self.row, version)
        if (model := await entries.find(session, version)).role != self.row.role:
            raise InvalidRequestError(f"{version} has the role {model.role}, and {self.name} has {self.row.role}")
        return model

    async def in_effect(self, session: AsyncSession, major: int | None = None) -> list[Rollout]:
        """Returns the stack's rollouts that are not aborted or rolled back, oldest first. None matches every major."""
        query = select(Rollout).where(in_stack(self.stack), IS_IN_EFFECT).order_by(Rollout.id)
        return [each for each in await session.scalars(query) if major in (None, each.major)]

    def check_selector(self, labels: Mapping[str, Sequence[str]]) -> None:
        """A device that left a model's audience by swapping its model would be sent back, again and again."""
        if self.model and "model" in labels:
            raise InvalidRequestError(
                "the label 'model' changes when a device swaps its model: choose by another label"
            )


async def find(session: AsyncSession, name: str, *, deleted: bool = False) -> RolloutSubject:
    """With `deleted`, it also finds a schema with no version left, and a model that was removed."""
    schema = await versions.lookup(session, name)
    if schema is None and (model := await entries.lookup(session, name)):
        return RolloutSubject(model if deleted else await entries.find(session, name))
    return RolloutSubject(await versions.find_schema(session, name, deleted=deleted))


async def subject_of_rollout(session: AsyncSession, rollout: Rollout) -> RolloutSubject:
    return RolloutSubject(rollout.model or await session.get_one(Schema, rollout.schema_id))


def name_of(release: RolloutRelease) -> str:
    """Returns a version's number, or a model's name."""
    return release.name if isinstance(release, StoredModel) else release.version
