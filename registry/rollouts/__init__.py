"""Starts, advances, describes and rolls back rollouts, and manages pins.

A schema's rollouts form a stack, and so do those of a role's models: see `subjects`.

The rollouts that are not aborted or rolled back are *in effect*. A device runs the newest
one in effect that reaches it, so a rollback only has to change a rollout's state. Each rollout has a *record* of every
device that it was sent to. `progress` reads those, and all counts, gates and pages come from them.

To add a gate, add its limit to `Gates` in `maskwire/resources/rollouts.py`, and its check to `gates.evaluate`. The UI's
labels are in `rollout.html` and `rollout_form.html`. A new counter goes in `maskwire/protocol/counters.py`.
"""

from registry.rollouts.actions import apply_action
from registry.rollouts.failures import failures_by_version
from registry.rollouts.pins import list_pins, pin, unpin
from registry.rollouts.rollback import audiences_by_version, current_rollouts, preview_rollback, roll_back, stack_key
from registry.rollouts.starting import preview, score_model, start
from registry.rollouts.views import describe, describe_latest, list_all, list_devices, list_samples

__all__ = [
    "apply_action",
    "audiences_by_version",
    "current_rollouts",
    "describe",
    "describe_latest",
    "failures_by_version",
    "list_all",
    "list_devices",
    "list_pins",
    "list_samples",
    "pin",
    "preview",
    "preview_rollback",
    "roll_back",
    "score_model",
    "stack_key",
    "start",
    "unpin",
]
