"""Routes for rollouts, rollbacks and pins."""

from typing import Annotated

from litestar.params import FromPath, JSONBody, QueryParameter

from maskwire.resources import rollouts as bodies
from maskwire.resources.common import Page
from registry import rollouts
from registry.api.routing import Actor, After, Db, Filter, Limit, Session, for_operators, for_readers

Major = Annotated[int | None, QueryParameter(ge=1, lt=10**9)]


@for_operators.post("/schemas/{name:str}/rollouts", errors=[404, 409, 413])
async def start_rollout(
    db: Db, actor: Actor, name: FromPath[str], data: JSONBody[bodies.RolloutRequest]
) -> bodies.RolloutInfo:
    """Start to roll a version out. It goes in stages, or with `all` to every matching device at once."""
    async with db.write() as session:
        return await rollouts.describe(session, await rollouts.start(session, actor, name, data))


@for_readers.post("/schemas/{name:str}/rollouts/preview", status_code=200, errors=[404, 409, 413])
async def preview_rollout(
    session: Session, name: FromPath[str], data: JSONBody[bodies.RolloutRequest]
) -> bodies.Preview:
    """Show which devices each stage of a rollout would reach. Nothing is started."""
    return await rollouts.preview(session, name, data)


@for_readers.get("/schemas/{name:str}/rollouts/latest", errors=[404])
async def read_latest_rollout(session: Session, name: FromPath[str], major: Major = None) -> bodies.RolloutInfo:
    """Read the newest rollout of a schema, or of one of its major versions."""
    return await rollouts.describe_latest(session, name, major)


@for_readers.get("/rollouts", errors=[404])
async def list_rollouts(
    session: Session, after: After = 0, limit: Limit = 100, name: Filter = "", status: Filter = ""
) -> Page[bodies.RolloutSummary]:
    """List the rollouts, newest first."""
    return await rollouts.list_all(session, after, limit, name, status)


@for_readers.get("/rollouts/{rollout:int}", errors=[404])
async def read_rollout(session: Session, rollout: FromPath[int]) -> bodies.RolloutInfo:
    """Read a rollout, with its stages, gates and decisions."""
    return await rollouts.describe(session, rollout)


@for_readers.get("/rollouts/{rollout:int}/devices", errors=[404])
async def list_rollout_devices(
    session: Session, rollout: FromPath[int], after: After = 0, limit: Limit = 100, status: Filter = ""
) -> Page[bodies.RecordInfo]:
    """List the devices that a rollout was sent to, with what each ran before and what it answered."""
    return await rollouts.list_devices(session, rollout, after, limit, status)


@for_readers.get("/rollouts/{rollout:int}/series", errors=[404])
async def read_series(session: Session, rollout: FromPath[int]) -> list[bodies.SampleInfo]:
    """Read a rollout's progress and its gates' figures over time."""
    return await rollouts.list_samples(session, rollout)


@for_operators.post("/rollouts/{rollout:int}/actions", status_code=200, errors=[404, 409, 413])
async def act_on_rollout(
    db: Db, actor: Actor, rollout: FromPath[int], data: JSONBody[bodies.ActionRequest]
) -> bodies.RolloutInfo:
    """Pause, resume, promote, finish or abort a rollout."""
    async with db.write() as session:
        await rollouts.apply_action(session, actor, rollout, data)
        return await rollouts.describe(session, rollout)


@for_operators.post("/schemas/{name:str}/rollbacks", errors=[404, 409, 413])
async def roll_back(
    db: Db, actor: Actor, name: FromPath[str], data: JSONBody[bodies.RollbackRequest]
) -> bodies.RolloutInfo:
    """Return devices to an earlier version. The answer is the newest rollout that was undone."""
    async with db.write() as session:
        return await rollouts.roll_back(session, actor, name, data)


@for_readers.post("/schemas/{name:str}/rollbacks/preview", status_code=200, errors=[404, 409, 413])
async def preview_rollback(
    session: Session, name: FromPath[str], data: JSONBody[bodies.RollbackRequest]
) -> bodies.RollbackPreview:
    """Show which versions a rollback would send devices to. Nothing is changed."""
    return await rollouts.preview_rollback(session, name, data)


@for_readers.get("/schemas/{name:str}/pins", errors=[404])
async def list_pins(session: Session, name: FromPath[str]) -> list[bodies.PinInfo]:
    """List the pins that hold devices on versions of a schema."""
    return await rollouts.list_pins(session, name)


@for_operators.post("/schemas/{name:str}/pins", errors=[404, 409, 413])
async def add_pin(db: Db, actor: Actor, name: FromPath[str], data: JSONBody[bodies.PinRequest]) -> bodies.PinInfo:
    """Hold one device, or the devices with certain labels, on a version."""
    async with db.write() as session:
        return await rollouts.pin(session, actor, name, data)


@for_operators.delete("/schemas/{name:str}/pins/{pin:int}", status_code=200, errors=[404])
async def remove_pin(db: Db, actor: Actor, name: FromPath[str], pin: FromPath[int]) -> bodies.PinInfo:
    """Remove a pin, so that its devices follow the rollouts again."""
    async with db.write() as session:
        return await rollouts.unpin(session, actor, name, pin)
