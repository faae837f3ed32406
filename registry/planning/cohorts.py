"""Chooses which devices a rollout stage reaches. No I/O.

Each device has a *position* in a rollout: a hash of the schema, the version and the device's id. A cohort is every
position below a cutoff. So each cohort contains the one before, and a device that enrols later joins automatically. The
cutoff is chosen from the devices that exist, so 1% of 500 is at most 5 devices, not 5 on average.
"""

import bisect
import hashlib
from collections.abc import Iterable, Sequence
from fractions import Fraction
from operator import attrgetter, itemgetter
from typing import NamedTuple

from msgspec import Struct, field

POSITIONS = 2**48
BY_POSITION = itemgetter(0)


class Cohort(Struct, frozen=True):
    """The devices with a position below `cutoff`, plus `extra_devices`, which are added so that the gates have data."""

    shadow: bool = False
    cutoff: int = 0
    extra_devices: tuple[str, ...] = field(default=(), name="scouts")

    def includes(self, device: str, position: int) -> bool:
        return position < self.cutoff or device in self.extra_devices

    def split(self, ranked: Sequence["AudienceMember"]) -> tuple[list["AudienceMember"], list["AudienceMember"]]:
        """Returns the members that are inside, and those that are not. `ranked` is in the order of position."""
        count = bisect.bisect_left(ranked, self.cutoff, key=BY_POSITION)
        inside, outside = list(ranked[:count]), list(ranked[count:])
        if extra := set(self.extra_devices):
            inside += [member for member in outside if member.device in extra]
            outside = [member for member in outside if member.device not in extra]
        return inside, outside


class AudienceMember(NamedTuple):
    """A device that a rollout can reach. `used` is as in `DeviceProfile.use_of`."""

    position: int
    device: str
    online: bool
    used: int = 0


def position(name: str, version: str, device: str) -> int:
    """Returns a device's position in the rollout of one version."""
    return int.from_bytes(hashlib.sha256(f"{name}@{version}/{device}".encode()).digest()[:6])


def members(name: str, version: str, devices: Iterable[str], online: bool, used: int) -> list[AudienceMember]:
    return [AudienceMember(position(name, version, device), device, online, used) for device in devices]


def widen(audience: Sequence[AudienceMember], share: float, before: Cohort) -> Cohort:
    """Widens `before` to `share` percent of the audience, rounded down, but to at least one device.

    If a device outside is more useful to the gates than all those inside, it is added. It takes the last free place.
    """
    if share >= 100:
        return Cohort(before.shadow, POSITIONS)
    fraction, ranked = Fraction(str(share)) / 100, sorted(audience, key=BY_POSITION)
    inside, outside = before.split(ranked)
    room = max(0, max(1, int(len(ranked) * fraction)) - len(inside))
    added, extra_devices = outside[:room], before.extra_devices

    best, best_inside = _most_useful(outside), _most_useful([*inside, *added])
    if best and (best_inside is None or best_inside.used < best.used):
        added, extra_devices = added[:-1], (*extra_devices, best.device)
    # A single device can have a high position. A cutoff there would let in most of the devices that enrol later.
    if len(added) == 1 and not inside and added[0].position >= POSITIONS * fraction:
        added, extra_devices = [], (*extra_devices, added[0].device)
    return Cohort(before.shadow, max(before.cutoff, added[-1].position + 1 if added else 0), extra_devices)


def with_second_device(ranked: Sequence[AudienceMember], cohort: Cohort) -> Cohort:
    """Adds a device that uses the schema, unless two inside count as much. Offline ones count, so it adds no more."""
    inside, outside = cohort.split(ranked)
    if not (best := _most_useful(outside)) or not best.used or sum(each.used >= best.used for each in inside) > 1:
        return cohort
    return Cohort(cohort.shadow, cohort.cutoff, (*cohort.extra_devices, best.device))


def _most_useful(members: Iterable[AudienceMember]) -> AudienceMember | None:
    """Returns the online device that can give the gates the most data."""
    return max(filter(attrgetter("online"), members), key=attrgetter("used"), default=None)
