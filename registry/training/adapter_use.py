"""Says which devices use an adapter, and which use the examples."""

from collections import Counter

import msgspec
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import ADAPTER, EXAMPLES, adapter_kind
from maskwire.protocol.messages import Report
from maskwire.resources.schemas import VersionInfo
from registry.db.tables.fleet import Deployment, Device
from registry.fleet.profiles import DeviceProfile


async def count_devices(session: AsyncSession, version: VersionInfo) -> Counter[str | None]:
    """Counts the version's devices by the base of the adapter that they use. None counts the others, if it has any."""
    counts, bases = Counter[str | None](), {adapter_kind(each.base): each.base for each in version.adapters}
    stored = func.coalesce(Device.profile, Device.enrolment)
    query = select(stored, func.count()).join(Deployment, Deployment.device_number == Device.number).group_by(stored)
    runs_it = Deployment.name == version.name, Deployment.version == version.version
    for profile, count in await session.execute(query.where(*runs_it)) if bases else ():
        kinds = msgspec.json.decode(profile, type=DeviceProfile).formats.files
        counts[next((bases[kind] for kind in kinds if kind in bases), None)] += count
    return counts


def describe_use(report: Report | None) -> dict[str, str]:
    """Returns "adapter" or "examples" for each of a device's schemas that has either."""
    files = {name: applied.files for name, applied in report.schemas.items()} if report else {}
    uses = {name: "examples" for name, kinds in files.items() if EXAMPLES in kinds}
    return uses | {name: "adapter" for name, kinds in files.items() if any(kind.startswith(ADAPTER) for kind in kinds)}
