"""Detects that several agents run on copies of one device's store. No I/O: the caller holds the device's row.

Each start of an agent is a *run*, with a random id in its reports. Two runs prove a copy only if they overlap in time.
Clocks and the order of arrival cannot show that, but the device's sequence number can. If run A has accepted a state
that was issued after run B first reported, A was alive after B began. If this holds both ways, they overlap. A restart
or a restored store ends one run before the next begins, and a bad connection starts no new run.
"""

from datetime import datetime, timedelta
from itertools import combinations

import msgspec

from maskwire.protocol.messages import Report
from registry.fleet.batches import DeviceRow

MAX_RUNS = 8
# An agent that the broker has disconnected waits up to a minute before it connects again.
MIN_REMEMBERED = timedelta(minutes=3)


class _AgentRun(msgspec.Struct, array_like=True):
    """One run. `began` is the registry's sequence number at its first report, and `reached` is its own latest one.

    The fields that every heartbeat changes come first, beside those of the row, because PostgreSQL logs an update
    from its first changed byte to its last.
    """

    counter: int
    reported_at: datetime
    id: str
    began: int
    reached: int


def record_run(device: DeviceRow, report: Report, offline_after: timedelta, now: datetime) -> None:
    """Updates `device.copied`. Call it for every correctly signed report, as a copy's often have stale counters."""
    if report.run is None:
        device.agent_runs, device.copied = None, False
        return
    oldest = now - max(offline_after, MIN_REMEMBERED)
    known = msgspec.msgpack.decode(device.agent_runs, type=list[_AgentRun]) if device.agent_runs else []
    runs = [each for each in known if each.reported_at > oldest]
    run = next((each for each in runs if each.id == report.run), None)
    if report.stopping:
        runs = [each for each in runs if each is not run]
    elif run is None:
        began = max(device.sequence, report.sequence)
        # When the list is full, the first runs stay, so that many copies cannot all push each other out of it.
        runs = [*runs[: MAX_RUNS - 1], _AgentRun(report.counter, now, report.run, began, report.sequence)]
    elif report.counter > run.counter:
        run.reached, run.counter, run.reported_at = report.sequence, report.counter, now
        # A run has come back after a later one. A new state will show whether both are alive.
        if run is not runs[-1] and device.sequence <= runs[-1].began and not device.copied:
            device.target_digest = None
    device.agent_runs = msgspec.msgpack.encode(runs)
    device.copied = any(a.reached > b.began and b.reached > a.began for a, b in combinations(runs, 2))
