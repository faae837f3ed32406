"""Lets long work notice that its caller has given up."""

from collections.abc import Callable

from device_agent.errors import Cancelled
from device_agent.results import GenerationOptions


def cancellation_check(options: GenerationOptions, check_open: Callable[[], None] | None = None) -> Callable[[], None]:
    """Returns a function that raises once the call's `cancel` is set, or `check_open` finds its stream closed."""

    def check() -> None:
        if check_open:
            check_open()
        if (cancel := options.get("cancel")) and cancel.is_set():
            raise Cancelled("the generation was cancelled")

    return check
