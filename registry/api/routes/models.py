"""Routes for models and their files. A model's rollouts use the routes of a schema's, under the model's name."""

from http import HTTPStatus
from typing import Annotated, Any

from litestar import Request
from litestar.datastructures import State
from litestar.exceptions import HTTPException, InternalServerException
from litestar.params import FromPath, QueryParameter
from litestar.response import Stream

from maskwire.protocol.definitions import LANGUAGE, MAX_MODEL_BYTES
from maskwire.resources.common import Page
from maskwire.resources.evaluation import Evaluation
from maskwire.resources.labels import parse_selector
from maskwire.resources.vocabularies import AddedModel, RegisteredModel
from registry import jobs, rollouts
from registry.api.device_guard import Caller, for_devices
from registry.api.routing import Actor, After, Db, Limit, Session, for_operators, for_readers
from registry.errors import InvalidRequestError
from registry.models import downloads, entries, uploads
from registry.models.storage import required

Sha256 = Annotated[str, QueryParameter(pattern="^[0-9a-f]{64}$", max_length=64, description="The file's SHA-256.")]
Labels = Annotated[list[str] | None, QueryParameter(max_items=100, description="KEY=VALUE; it can be repeated.")]
Partner = Annotated[
    str | None, QueryParameter(max_length=128, description="For a projector, the model that it is for.")
]
_FILE: dict[str, Any] = {"media_type": "application/octet-stream", "errors": [404, 409, 416]}


@for_readers.get("/models")
async def list_models(session: Session, after: After = 0, limit: Limit = 100) -> Page[RegisteredModel]:
    """List the models that can be rolled out."""
    return await entries.list_all(session, after, limit)


@for_readers.get("/models/{name:str}", errors=[404])
async def read_model(session: Session, name: FromPath[str]) -> RegisteredModel:
    """Read a model's hash, size and vocabulary, and how many devices run it."""
    return await entries.describe(session, await entries.find(session, name))


@for_operators.post("/models/{name:str}/checks", status_code=200, errors=[404, 409])
async def check_model(
    session: Session, state: State, name: FromPath[str], sha256: Sha256, language_model: Partner = None
) -> None:
    """Check that a file could be added under this name, before it is uploaded. Nothing is changed."""
    required(state.model_storage)
    await entries.check_can_add(session, name, sha256, language_model)


@for_operators.put("/models/{name:str}", request_max_body_size=MAX_MODEL_BYTES, errors=[404, 409, 413])
async def add_model(
    db: Db,
    state: State,
    request: Request[Any, Any, Any],
    actor: Actor,
    name: FromPath[str],
    sha256: Sha256,
    language_model: Partner = None,
) -> AddedModel:
    """Add a model. The body is its file, which decides its role. For a language model, a job builds every version."""
    storage = required(state.model_storage)
    async with db.read() as session:
        await entries.check_can_add(session, name, sha256, language_model)
    try:
        file = await uploads.receive(storage, request.stream(), sha256, request.content_length or 0, language_model)
    except InternalServerException:  # how Litestar says that the client has gone
        raise InvalidRequestError("the upload broke off") from None
    async with db.write() as session:
        model, created = await entries.add(session, storage, actor, name, file, language_model)
        builds = jobs.VocabularyJob(name, list(file.tokens), list(file.eos_ids))
        job = await jobs.start(session, builds, actor) if file.role == LANGUAGE else None
        return AddedModel(await entries.describe(session, model), created, job)


@for_operators.delete("/models/{name:str}", status_code=200, errors=[404, 409])
async def remove_model(db: Db, state: State, actor: Actor, name: FromPath[str]) -> RegisteredModel:
    """Remove a model and its file. No device may still run it from a rollout."""
    async with db.write() as session:
        return await entries.remove(session, required(state.model_storage), actor, name)


@for_readers.get("/models/{name:str}/scores", errors=[404])
async def read_model_scores(session: Session, name: FromPath[str], label: Labels = None) -> Evaluation:
    """Read a model's scores on the labelled cases, beside the models that the devices with these labels run."""
    return await rollouts.score_model(session, name, parse_selector(label or ()), queue=False)


@for_operators.post("/models/{name:str}/scores", status_code=200, errors=[404])
async def score_model(db: Db, name: FromPath[str], label: Labels = None) -> Evaluation:
    """Queue the scores that a model's rollout needs, if they are missing or have failed."""
    async with db.write() as session:
        return await rollouts.score_model(session, name, parse_selector(label or ()), queue=True)


@for_operators.get("/model-files/{sha256:str}", **_FILE)
async def read_model_file(db: Db, state: State, request: Request[Any, Any, Any], sha256: FromPath[str]) -> Stream:
    """Download a model's file, or the part of it that the Range header names."""
    async with db.read() as session:
        await downloads.check_visible(session, sha256)
    return await _send(state, request, sha256)


@for_devices.get("/device/models/{sha256:str}", **_FILE)
async def download_model(
    db: Db, state: State, request: Request[Any, Any, Any], caller: Caller, sha256: FromPath[str]
) -> Stream:
    """Download a model that the device's desired state names, or the part of it that the Range header names."""
    async with db.read() as session:
        await downloads.check_offered(session, caller, sha256)
    return await _send(state, request, sha256)


async def _send(state: State, request: Request[Any, Any, Any], sha256: str) -> Stream:
    storage = required(state.model_storage)
    size = await storage.size(sha256)
    asked = downloads.requested_range(request.headers.get("Range", ""), size)
    if not (part := range(size) if asked is None else asked):
        status, headers = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, {"Content-Range": f"bytes */{size}"}
        raise HTTPException(f"the file has only {size:,} bytes", status_code=status, headers=headers)
    # The last header stops nginx from copying the whole file to its own disk for each slow device.
    headers = {"Accept-Ranges": "bytes", "Content-Length": str(len(part)), "ETag": f'"{sha256}"'}
    headers |= {"Cache-Control": "private, no-transform", "X-Accel-Buffering": "no"}
    if asked is not None:
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    status = HTTPStatus.OK if asked is None else HTTPStatus.PARTIAL_CONTENT
    return Stream(storage.read(sha256, part.start, part.stop), status_code=status, headers=headers)
