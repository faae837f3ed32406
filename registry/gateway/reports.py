"""Verifies the messages that devices send, and records their reports. No I/O: the caller holds the device's row."""

from datetime import datetime, timedelta

from maskwire.protocol.definitions import MAX_RESUMED_NUMBER, sha256_hex
from maskwire.protocol.messages import AppliedVersion, FetchRequest, Problem, ProtocolError, Report
from maskwire.protocol.signing import Envelope
from registry.db.tables.models import role_of, subject_of
from registry.fleet import devices
from registry.fleet.batches import DeviceRow
from registry.fleet.profiles import encode_profile
from registry.fleet.records import HARMLESS_PROBLEMS, INTERRUPTED, DeploymentRow
from registry.gateway import copy_detection
from registry.planning.targets import milliseconds

HEARTBEATS_UNTIL_OFFLINE = 3
# Several gateways can handle reports out of order. One that is only this late is dropped, and not counted as refused.
OVERTAKEN_WITHIN = timedelta(seconds=10)
OVERTAKEN_BY_AT_MOST = 8


class _RevokedError(ProtocolError):
    def __init__(self, *, knows_it: bool) -> None:
        super().__init__("revoked", "the device is revoked")
        self.knows_it = knows_it


def record_report(device: DeviceRow, envelope: Envelope, key_list: int, heartbeat_seconds: int, now: datetime) -> bool:
    """Verifies and records a report. Returns whether the device must be sent its desired state again."""
    report = envelope.verify(Report, [device.public_key])
    if report.device != device.id:
        raise ProtocolError("other_device", f"a report from {report.device} came on the topic of {device.id}")
    if device.revoked_at is not None:
        raise _RevokedError(knows_it=report.sequence >= device.sequence)
    offline_after = timedelta(seconds=HEARTBEATS_UNTIL_OFFLINE * heartbeat_seconds)
    copy_detection.record_run(device, report, offline_after, now)
    before = device.stored_report
    stored = before.after(envelope.payload)
    if (stored is before and report.counter == device.counter) or _is_overtaken(device, report, now):
        return False
    if report.counter <= device.counter:
        raise ProtocolError("stale", f"report {report.counter} is out of date: report {device.counter} came first")
    if report.sequence > max(MAX_RESUMED_NUMBER, device.sequence):
        raise ProtocolError("sequence", f"a report names sequence {report.sequence}, which no registry has issued")

    # The first state may have been planned before anything was known of what a factory image holds.
    if device.report is None and report.schemas and report.sequence < device.sequence:
        device.target_digest = None
    device.report, device.later_usage = stored
    device.counter, device.reported_sequence = report.counter, report.sequence
    device.reported_at, device.reported_key_list = now, report.key_list
    device.online_until = now if report.stopping else now + offline_after
    if _is_ahead(device, report):
        device.sequence, device.ahead_since = report.sequence, min(report.issued, milliseconds(now))
        device.state = device.target_digest = None
    if report.vocabulary != device.vocabulary:
        device.vocabulary, device.ahead_since, device.target_digest = report.vocabulary, None, None
    automatic = {"agent": report.agent} | ({"model": report.model} if report.model else {})
    if (labels := devices.editable_labels(device.labels) | automatic) != device.labels:
        device.labels = labels
    device.profile = encode_profile(report)
    _record_schemas(device, report)
    return (report.sequence < device.sequence or report.key_list < key_list) and not report.stopping


def record_refusal(device: DeviceRow, refusal: ProtocolError, now: datetime) -> bool:
    """Counts a refused report. Returns whether the device must be sent its desired state again.

    Old reports from a device that sends nothing else may mean that its store was restored. They are never accepted,
    because they could be replays. Instead, at most one new state tells the device which counter to continue from.
    """
    device.refused = {**device.refused, refusal.code: device.refused.get(refusal.code, 0) + 1}
    if isinstance(refusal, _RevokedError):
        return not refusal.knows_it
    if refusal.code not in ("stale", "sequence") or devices.is_online(device, now):
        return False
    state = devices.current_state(device)
    if state and state.report_counter < device.counter:
        device.target_digest = None
    # It may have lost key lists too.
    device.reported_key_list = 0
    return True


def check_fetch(device: DeviceRow, message: bytes) -> FetchRequest:
    """Verifies a fetch request. A device may fetch only what its current desired state offers."""
    fetch = Envelope.decode(message).verify(FetchRequest, [device.public_key])
    if fetch.device != device.id:
        raise ProtocolError("other_device", f"a fetch from {fetch.device} came on the topic of {device.id}")
    state = None if device.revoked_at else devices.current_state(device)
    offered = [transfer.blob for file in state.files() for transfer in file.transfers] if state else []
    if not any(blob.sha256 == fetch.sha256 and fetch.offset < blob.size for blob in offered):
        raise ProtocolError("not_offered", f"byte {fetch.offset} of blob {fetch.sha256[:12]} was not offered")
    return fetch


def _is_overtaken(device: DeviceRow, report: Report, now: datetime) -> bool:
    recent = device.reported_at is not None and now - device.reported_at < OVERTAKEN_WITHIN
    return recent and devices.is_online(device, now) and 0 < device.counter - report.counter <= OVERTAKEN_BY_AT_MOST


def _is_ahead(device: DeviceRow, report: Report) -> bool:
    """Returns whether the device has a state that this database never issued, as after a database restore."""
    if report.sequence == device.sequence and device.state is not None:
        return report.state != sha256_hex(device.state)
    return report.sequence > device.sequence


def _record_schemas(device: DeviceRow, report: Report) -> None:
    models = {
        subject_of(role): AppliedVersion(each.name, each.sha256, "held", 0) for role, each in report.models.items()
    }
    running = report.schemas | models
    for name in running.keys() - device.deployments.keys():
        device.deployments[name] = DeploymentRow()
    # A schema's problem is about the state that the device had, which may since have been replaced.
    current = report.sequence == device.sequence
    failing = {problem.schema for problem in report.problems if _fails_schema(problem, current)}
    for name, row in list(device.deployments.items()):
        applied = running.get(name)
        if current and (applied.version if applied else None) == row.desired_version:
            row.withdrawn = False
        # Until the device has the newest state, it may still load what an earlier one named.
        if applied is None and row.desired_version is None and (current or not (row.rollout_id or row.withdrawn)):
            del device.deployments[name]
            continue
        row.version, row.sha256 = (applied.version, applied.sha256) if applied else (None, None)
        row.arrival, row.transferred = (applied.arrival, applied.transferred) if applied else (None, None)
        row.shadow = applied.shadow if applied else None
        row.note_if_loaded()
        row.failed = name in failing or None in failing
        if role := role_of(name):
            progress = report.model_progress.get(role)
            progress = progress if progress and progress.sha256 == row.desired_sha256 else None
            row.arrival, row.transferred = (progress.stage, progress.received) if progress else (None, None)
            row.failed = bool(progress and progress.error and progress.error.code != INTERRUPTED)


def _fails_schema(problem: Problem, current: bool) -> bool:
    """Returns whether a problem marks schemas as failed. One of the whole device does, unless sync still works."""
    return current if problem.schema else problem.code not in HARMLESS_PROBLEMS
