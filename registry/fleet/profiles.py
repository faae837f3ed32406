"""A device's *profile*: the few facts in its report that choose a rollout's audience.

A fleet has few distinct profiles, so the database can group devices by them, and no one needs to read every report.
"""

import msgspec
from msgspec import Struct

from maskwire.protocol.messages import Formats, Report
from registry.db.tables.models import role_of


class _UsedSchema(Struct):
    schema: str
    counts_errors: bool = False


class DeviceProfile(Struct):
    """Its fields are named as in a report, so a report or an enrolment request can be read as a profile too."""

    formats: Formats
    accepts: dict[str, str] = {}
    usage: list[_UsedSchema] = []

    def use_of(self, name: str) -> int:
        """Returns 0 if the device has not used the schema, 1 if it has, and 2 if its application counts errors too.

        Every schema uses a model.
        """
        return max((1 + each.counts_errors for each in self.usage if each.schema == name or role_of(name)), default=0)


def encode_profile(report: Report) -> bytes:
    counting = {each.schema for each in report.usage if "calls" in each.counters}
    used = [_UsedSchema(name, name in counting) for name in sorted({each.schema for each in report.usage})]
    return msgspec.json.encode(DeviceProfile(report.formats, report.accepts, used))
