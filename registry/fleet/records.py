"""Keeps each rollout's record of a device: what it ran before, what it was sent, and what it answered. No I/O.

A record is added when a rollout first decides a device's desired state. It is *open* while the rollout still does, or
while the device may still run what it was sent. It closes when the device has confirmed a later state.
"""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from maskwire.protocol.messages import Problem
from registry.db.tables.models import role_of
from registry.db.tables.rollouts import RecordAnswer

# Problems of a whole device that do not keep it from loading a version.
HARMLESS_PROBLEMS = (
    "attachment",
    "broker",
    "changing_model",
    "credentials",
    "model_damaged",
    "model_unreadable",
    "plain_http",
)
# A model's download that broke off, and that the device will continue.
INTERRUPTED = "download"
# The errors with a model that say nothing about that model.
_DEVICE_FAULTS = (INTERRUPTED, "lacking", "no_space", "storage")


class DeploymentRow(Struct):
    """The desired and the reported version of one schema on one device. See the table `Deployment`."""

    desired_version: str | None = None
    desired_sha256: str | None = None
    desired_shadow: str | None = None
    version: str | None = None
    sha256: str | None = None
    shadow: str | None = None
    arrival: str | None = None
    transferred: int | None = None
    failed: bool = False
    rollout_id: int | None = None
    loaded_rollout_id: int | None = None
    shadow_rollout_id: int | None = None
    desired_shadow_version: str | None = None
    withdrawn: bool = False

    def note_if_loaded(self) -> None:
        if (self.version, self.sha256) == (self.desired_version, self.desired_sha256):
            self.loaded_rollout_id = self.rollout_id if self.version else None

    def sent(self) -> dict[int, tuple[str, str, bool]]:
        """Returns what each rollout now sends: the version, the artifact, and whether it is only a shadow."""
        sent = {}
        if self.rollout_id and self.desired_version and self.desired_sha256:
            sent[self.rollout_id] = (self.desired_version, self.desired_sha256, False)
        if self.shadow_rollout_id and self.desired_shadow_version and self.desired_shadow:
            sent[self.shadow_rollout_id] = (self.desired_shadow_version, self.desired_shadow, True)
        return sent


class RecordRow(Struct):
    """One rollout's record of one device. See the table `RolloutRecord`."""

    subject: str
    version: str
    sha256: str
    shadow: bool
    previous: str | None
    sent_at: datetime
    answer: str = RecordAnswer.PENDING
    error: str | None = None
    device_fault: bool = False
    arrival: str | None = None
    transferred: int | None = None
    answered_at: datetime | None = None
    closed_at: datetime | None = None
    left_for: str | None = None


def update(
    records: dict[int, RecordRow],
    deployments: dict[str, DeploymentRow],
    problems: Sequence[Problem],
    *,
    is_confirmed: bool,
    at: datetime,
) -> None:
    """Brings a device's records, by rollout id, up to date. `is_confirmed` means that it has its newest state."""
    sending = set[int]()
    for name, row in deployments.items():
        for rollout, sent in row.sent().items():
            sending.add(rollout)
            old = records.get(rollout)
            if old is None or old.shadow != sent[2]:
                records[rollout] = RecordRow(name, *sent, row.version, at)
            elif old.sha256 != sent[1]:
                records[rollout] = RecordRow(name, *sent, old.previous, old.sent_at)
            else:
                old.closed_at = old.left_for = None

    for rollout, record in records.items():
        row = deployments.get(record.subject) or DeploymentRow()
        if record.shadow:
            is_loaded, is_kept = row.shadow == record.sha256, row.desired_shadow == record.sha256
        else:
            is_loaded = (row.version, row.sha256) == (record.version, record.sha256)
            is_kept = (row.desired_version, row.desired_sha256) == (record.version, record.sha256)
        is_left = rollout not in sending and is_confirmed
        # If another rollout or a pin now sends the same version, the answer is to that one.
        if not (is_left and is_kept):
            problem = _problem_with(record, row, problems, is_sent=rollout in sending, is_loaded=is_loaded)
            _answer(record, row, problem, is_loaded=is_loaded, at=at)
        if is_left and (is_kept or not is_loaded):
            record.closed_at, record.left_for = at, row.version


def _problem_with(
    record: RecordRow, row: DeploymentRow, problems: Sequence[Problem], *, is_sent: bool, is_loaded: bool
) -> Problem | None:
    """Returns the reported problem that concerns this record, if there is one."""
    if is_loaded:
        return None
    own = next((each for each in problems if each.schema == record.subject), None)
    if role_of(record.subject):
        return own if is_sent and row.arrival else None
    if not is_sent:
        # An agent names the version that failed, so a failure that arrives after the rollback still finds its record.
        return own if own and f"{record.subject} {record.version}:" in own.detail else None
    whole_device = (each for each in problems if each.schema is None and each.code not in HARMLESS_PROBLEMS)
    return (own or next(whole_device, None)) if row.failed else None


def _answer(record: RecordRow, row: DeploymentRow, problem: Problem | None, *, is_loaded: bool, at: datetime) -> None:
    is_model = role_of(record.subject) is not None
    if is_model and record.answer == RecordAnswer.PENDING and row.desired_sha256 == record.sha256:
        record.arrival, record.transferred = row.arrival, row.transferred
        record.error, record.device_fault = (problem.detail, True) if problem else (None, False)
    if problem and not (is_model and problem.code == INTERRUPTED):
        if (record.answer, record.error) != (RecordAnswer.FAILED, problem.detail):
            record.answer, record.error, record.answered_at = RecordAnswer.FAILED, problem.detail, at
            record.device_fault = problem.code in _DEVICE_FAULTS if is_model else problem.schema is None
    elif is_loaded and record.answer != RecordAnswer.APPLIED:
        record.answer, record.error, record.device_fault, record.answered_at = RecordAnswer.APPLIED, None, False, at
        if not record.shadow:
            had_it = record.previous == record.version and record.sent_at == at
            record.arrival, record.transferred = ("held", 0) if had_it else (row.arrival, row.transferred)
