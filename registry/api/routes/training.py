"""Routes for the jobs that train adapters."""

from typing import Annotated

from litestar.params import FromPath, JSONBody, PathParameter

from maskwire.resources.common import Page
from maskwire.resources.training import MAX_TRAINING_REQUEST_BYTES, TrainingInfo, TrainingRequest
from registry.api.routing import Actor, After, Db, Limit, Session, for_authors
from registry.training import requests

TrainingId = Annotated[int, PathParameter(ge=0, le=2**53)]
_TRAININGS = "/schemas/{name:str}/trainings"


@for_authors.post(_TRAININGS, status_code=202, errors=[404, 409, 413], request_max_body_size=MAX_TRAINING_REQUEST_BYTES)
async def start_training(db: Db, actor: Actor, name: FromPath[str], data: JSONBody[TrainingRequest]) -> TrainingInfo:
    """Train an adapter on a version's examples and the accepted cases. The result is published as a new version."""
    return await requests.start(db, actor, name, data)


@for_authors.get(_TRAININGS, errors=[404])
async def list_trainings(
    session: Session, name: FromPath[str], after: After = 0, limit: Limit = 100
) -> Page[TrainingInfo]:
    """List a schema's training jobs, newest first."""
    return await requests.list_all(session, name, after, limit)


@for_authors.get(f"{_TRAININGS}/{{training_id:int}}", errors=[404])
async def read_training(session: Session, name: FromPath[str], training_id: TrainingId) -> TrainingInfo:
    """Read a training job. Poll until it has succeeded, has failed or is cancelled."""
    return await requests.describe(session, name, training_id)


@for_authors.post(f"{_TRAININGS}/{{training_id:int}}/cancellation", status_code=200, errors=[404, 409])
async def cancel_training(db: Db, actor: Actor, name: FromPath[str], training_id: TrainingId) -> TrainingInfo:
    """Cancel a training job."""
    async with db.write() as session:
        return await requests.cancel(session, actor, name, training_id)
