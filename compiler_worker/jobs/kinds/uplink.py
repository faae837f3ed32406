"""Building the token map between a device's vocabulary and the cloud's."""

from compiler_worker.jobs import sandbox
from compiler_worker.jobs.kinds import Kind
from compiler_worker.jobs.sandbox import Caps, TaskFailed
from compiler_worker.jobs.tasks.uplink import Mapped, MapTokens
from maskwire.formats import PACK_FORMAT
from maskwire.protocol import MAX_BLOB_BYTES
from maskwire.token_map import attachment_name
from registry import jobs
from registry.database import Database
from registry.fleet import attachments
from registry.schemas import vocabularies
from registry.uplink.token_maps import TokenMapOrder


async def _build(database: Database, job_id: int, order: TokenMapOrder, caps: Caps) -> None:
    async with database.read() as session:
        local = await vocabularies.read_pack(session, order.local_id, PACK_FORMAT)
        remote = await vocabularies.read_pack(session, order.remote_id, PACK_FORMAT)
    if local is None or remote is None:
        raise TaskFailed(f"a vocabulary has no pack in format {PACK_FORMAT}: add it again")
    mapped = await sandbox.run_task(MapTokens(local, remote), Mapped, caps)
    if len(mapped.data) > MAX_BLOB_BYTES:
        raise TaskFailed(f"the token map takes {len(mapped.data):,} bytes; a device accepts at most {MAX_BLOB_BYTES:,}")
    async with database.write() as session:
        if await jobs.is_open(session, job_id):
            name = attachment_name(mapped.remote_fingerprint)
            await attachments.attach(session, order.local_id, name, mapped.data, mapped.compressed)
            await jobs.succeed(session, job_id)


KINDS = [Kind(TokenMapOrder, _build)]
