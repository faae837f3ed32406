"""Routes that carry users' content: cloud completions, recordings, rule checks and uploaded results."""

from typing import Annotated, Any

from litestar.datastructures import State
from litestar.params import JSONBody, QueryParameter

from maskwire.resources import uplink as bodies
from maskwire.resources.common import Page
from registry.api.device_guard import Caller, for_devices
from registry.api.routing import Actor, After, Db, Limit, for_admins, for_operators
from registry.uplink import cloud_relay, results, rules_webhook, transcription_relay

Name = Annotated[str | None, QueryParameter(description="Only the results of this schema.")]
DeviceId = Annotated[str | None, QueryParameter(description="Only the results of this device.")]
Through = Annotated[int, QueryParameter(ge=0, le=2**53, description="The highest id to delete.")]
_FROM_DEVICE: dict[str, Any] = {"status_code": 200, "request_max_body_size": bodies.MAX_UPLINK_BYTES}
_WITH_AUDIO: dict[str, Any] = _FROM_DEVICE | {"request_max_body_size": bodies.MAX_RECORDING_REQUEST_BYTES}


@for_devices.post("/uplink/completions", errors=[404, 409, 413, 429, 502], **_FROM_DEVICE)
async def complete_in_cloud(
    db: Db, state: State, caller: Caller, data: JSONBody[bodies.CompletionRequest]
) -> bodies.Completion:
    """Ask the cloud model for a field or a draft. The version's privacy settings must allow it."""
    return await cloud_relay.complete(db, state.endpoints, caller, data)


@for_devices.post("/uplink/word-times", errors=[404, 409, 413, 429, 502], **_WITH_AUDIO)
async def ask_for_word_times(
    db: Db, state: State, caller: Caller, data: JSONBody[bodies.WordTimesRequest]
) -> bodies.WordTimes:
    """Ask the transcription service for the word times of a recording. The version must set `send_audio`."""
    return await transcription_relay.word_times(db, state.endpoints, caller, data)


@for_devices.post("/uplink/checks", errors=[404, 409, 413, 429, 502], **_FROM_DEVICE)
async def check_by_webhook(
    db: Db, state: State, caller: Caller, data: JSONBody[bodies.RuleCheckRequest]
) -> bodies.RuleCheckResult:
    """Ask the rules webhook to check a document. The version's privacy settings must allow it."""
    return await rules_webhook.check(db, state.endpoints, caller, data)


@for_devices.post("/uplink/results", errors=[404, 413, 429], **_FROM_DEVICE)
async def upload_results(db: Db, caller: Caller, data: JSONBody[bodies.UploadRequest]) -> bodies.UploadReceipt:
    """Upload finished results. The privacy settings of each result's version must allow it."""
    async with db.write() as session:
        return await results.store(session, caller, data.uploads)


@for_operators.get("/results")
async def list_results(
    db: Db, actor: Actor, name: Name = None, device: DeviceId = None, after: After = 0, limit: Limit = 100
) -> Page[bodies.ResultInfo]:
    """List the uploaded results, oldest first. Each read is recorded in the audit log."""
    async with db.write() as session:
        return await results.list_all(session, actor, name, device, after, limit)


@for_admins.delete("/results", status_code=200)
async def delete_results(
    db: Db, actor: Actor, through: Through, name: Name = None, device: DeviceId = None
) -> bodies.DeletedResults:
    """Delete the uploaded results whose ids are at most `through`."""
    async with db.write() as session:
        return bodies.DeletedResults(await results.delete_through(session, actor, name, device, through))
