"""Publishing."""

from compiler_worker.jobs import sandbox
from compiler_worker.jobs.kinds import Kind
from compiler_worker.jobs.sandbox import Caps
from compiler_worker.jobs.tasks import schemas as tasks
from maskwire import jsontext
from maskwire.protocol import digest_of
from maskwire.resources.core import JobResult
from registry import fleet, jobs, versions
from registry.database import Database


async def _publish(database: Database, job_id: int, order: jobs.PublishOrder, caps: Caps) -> None:
    checked = await sandbox.run_task(tasks.Check(order.text), tasks.Checked, caps)
    settings = versions.settings_of(jsontext.loads(order.text))
    # Whatever judges a version against its history belongs inside this loop: losing the race means judging again.
    while True:
        async with database.read() as session:
            history = await versions.read_history(session, order.name)
        version = history.version_for(digest_of(order.text.encode()), order.version)
        is_new = version not in history.versions
        async with database.write() as session:
            if not await jobs.is_open(session, job_id):
                return
            await fleet.lock(session)
            if not is_new or await versions.allocate(session, history, version, order.text, settings, checked.warnings):
                await versions.build_for_all_vocabularies(session, order.name, version, job_id)
                await jobs.succeed(session, job_id, JobResult(created=is_new, version=version))
                return


KINDS = [Kind(jobs.PublishOrder, _publish)]
