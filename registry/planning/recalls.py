"""Finds the devices whose version was taken back, and reads from their records what each one ran before."""

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from registry.db.tables.rollouts import RecordAnswer, RolloutRecord
from registry.planning.catalog import load_release
from registry.planning.targets import Recall, RolloutCatalog, RolloutFacts

# By schema: the version that a device runs, whether it has been told to give that up, and whether it must give up the
# whole schema, because it has left the schema's team.
_Recalled = Mapping[str, tuple[str | None, bool, bool]]


async def load_recalls(
    session: AsyncSession, catalog: RolloutCatalog, devices: Mapping[int, tuple[Mapping[str, str], _Recalled]]
) -> dict[int, dict[str, Recall]]:
    """Returns recalls by device number and schema. `devices` has each one's labels and recalled schemas."""
    if not devices:
        return {}
    names, record = {name for _, recalled in devices.values() for name in recalled}, RolloutRecord
    histories = defaultdict[tuple[int, str], list[RolloutRecord]](list)
    query = select(record).where(record.device_number.in_(devices), record.subject.in_(names), ~record.shadow)
    for row in await session.scalars(query.order_by(record.sent_at.desc(), record.rollout_id.desc())):
        histories[row.device_number, row.subject].append(row)

    recalls, releases = defaultdict[int, dict[str, Recall]](dict), dict[tuple[str, str], RolloutFacts | None]()
    for number, (labels, recalled) in devices.items():
        for name, (running, is_withdrawn, has_left) in recalled.items():
            history = histories[number, name]
            standing = {
                each.version: catalog.in_effect[each.rollout_id]
                for each in reversed(history)
                if not catalog.takes_back(each.rollout_id, labels)
            }
            undone = [each.version for each in history if catalog.takes_back(each.rollout_id, labels)]
            ran = (running, *(each.previous for each in history))
            if has_left:
                undone += [version for version in ran if version and version not in standing]
            earlier = (version for version in ran if version in standing or version not in undone)
            previous = None
            if version := next(filter(None, earlier), None):
                if version not in standing and (name, version) not in releases:
                    releases[name, version] = await load_release(session, name, version)
                previous = standing.get(version) or releases[name, version]
            failed = {
                each.rollout_id for each in history if each.answer == RecordAnswer.FAILED and not each.device_fault
            }
            recalls[number][name] = Recall(undone, previous, failed, is_withdrawn)
    return recalls
