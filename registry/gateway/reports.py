"""Checks what devices send, and records their reports. No I/O: the caller holds the device's row."""

from datetime import datetime, timedelta

from maskwire.messages import Fetch, Refused, Report
from maskwire.protocol import digest_of
from maskwire.signing import Envelope
from registry import devices
from registry.tables.fleet import Deployment, Device

HEARTBEATS_UNTIL_OFFLINE = 3
# The registry continues above a device's number, so that number must leave room.
_MAX_REPORTED_SEQUENCE = 2**52


def record_report(device: Device, message: bytes, revision: int, heartbeat_seconds: int, now: datetime) -> bool:
    """Whether the device must be sent its desired state again."""
    envelope = Envelope.decode(message)
    report = envelope.verify(Report, [device.public_key])
    if report.device != device.id:
        raise Refused("other_device", f"a report from {report.device} came on the topic of {device.id}")
    if envelope.payload == device.report:
        return False
    if report.counter <= device.counter:
        raise Refused("stale", f"report {report.counter} came after report {device.counter}")
    if report.sequence > _MAX_REPORTED_SEQUENCE:
        raise Refused("malformed", f"a report names sequence {report.sequence}, which no registry has issued")

    device.counter, device.report, device.reported_sequence = report.counter, envelope.payload, report.sequence
    device.reported_at = now
    device.online_until = now + timedelta(
        seconds=0 if report.stopping else HEARTBEATS_UNTIL_OFFLINE * heartbeat_seconds
    )
    if _is_ahead(device, report):
        device.sequence, device.ahead_revision = report.sequence, revision
        device.state = device.target_digest = None
    _record_schemas(device, report)
    return report.sequence < device.sequence and not report.stopping


def record_refusal(device: Device, refusal: Refused, now: datetime) -> bool:
    """Whether the device must be sent its desired state again.

    Old reports from a device that is otherwise silent may mean that its store was restored. They are never believed,
    since they may as well be replays; the device is told where to count from, in one new state at most.
    """
    device.refused = {**device.refused, refusal.code: device.refused.get(refusal.code, 0) + 1}
    if refusal.code != "stale" or devices.is_online(device, now):
        return False
    if (state := devices.current_state(device)) and state.report_counter < device.counter:
        device.target_digest = None
    return True


def check_fetch(device: Device, message: bytes) -> Fetch:
    """A device may fetch only what its current desired state offers."""
    fetch = Envelope.decode(message).verify(Fetch, [device.public_key])
    if fetch.device != device.id:
        raise Refused("other_device", f"a fetch from {fetch.device} came on the topic of {device.id}")
    state = devices.current_state(device)
    if state is None or not any(
        transfer.blob.sha256 == fetch.sha256 and fetch.offset < transfer.blob.size
        for file in state.files()
        for transfer in file.transfers
    ):
        raise Refused("not_offered", f"its desired state offers no blob {fetch.sha256[:12]} with byte {fetch.offset}")
    return fetch


def _is_ahead(device: Device, report: Report) -> bool:
    """The device has accepted a state that this database never issued, so the database was restored."""
    if report.sequence == device.sequence and device.state is not None:
        return report.state != digest_of(device.state)
    return report.sequence > device.sequence


def _record_schemas(device: Device, report: Report) -> None:
    for name in report.schemas.keys() - device.deployments.keys():
        device.deployments[name] = Deployment(name=name)
    # A schema's problem is about the state that the device had, which may since have been replaced.
    current = report.sequence == device.sequence
    troubled = {problem.schema for problem in report.problems if current or problem.schema is None}
    for name, row in list(device.deployments.items()):
        applied = report.schemas.get(name)
        if applied is None and row.desired_version is None:
            del device.deployments[name]
            continue
        row.version, row.sha256 = (applied.version, applied.sha256) if applied else (None, None)
        row.arrival, row.transferred = (applied.arrival, applied.transferred) if applied else (None, None)
        row.failed = name in troubled or None in troubled
