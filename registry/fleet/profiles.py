"""A device's *profile*: the few facts in its report that choose a rollout's audience.

A fleet has few distinct profiles, so the database can group devices by them, and no one needs to read every report.
"""

import msgspec
from msgspec import Struct

from maskwire.protocol.messages import Formats, Report


class _UsedSchema(Struct):
    schema: str


class DeviceProfile(Struct):
    """Its fields are named as in a report, so a report or an enrolment request can be read as a profile too."""

    formats: Formats
    accepts: dict[str, str] = {}
    usage: list[_UsedSchema] = []

    def has_used(self, name: str) -> bool:
        return any(each.schema == name for each in self.usage)


def encode_profile(report: Report) -> bytes:
    used = [_UsedSchema(name) for name in sorted({each.schema for each in report.usage})]
    return msgspec.json.encode(DeviceProfile(report.formats, report.accepts, used))
