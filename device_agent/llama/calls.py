"""Knows the calls that are using a model, so that closing it waits for those and for no later ones."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from device_agent.errors import GenerationError


class AheadCancel(threading.Event):
    """The `cancel` of work that nobody has asked for yet. It follows the caller's, and closing the model sets it."""

    def __init__(self, callers: threading.Event | None) -> None:
        super().__init__()
        self._callers = callers

    def is_set(self) -> bool:
        return super().is_set() or bool(self._callers and self._callers.is_set())


class RunningCalls:
    """A call may take several lanes in turn, or none while it hears a recording."""

    def __init__(self) -> None:
        self._changed, self._is_closed = threading.Condition(), False
        self._cancels: dict[int, threading.Event | None] = {}  # by thread

    @property
    def is_inside(self) -> bool:
        """Whether this thread is in a call."""
        return threading.get_ident() in self._cancels

    @contextmanager
    def enter(self, cancel: threading.Event | None) -> Iterator[None]:
        """Begins a call, unless this thread is in one."""
        if self.is_inside:
            yield
            return
        try:
            with self._changed:
                if self._is_closed:
                    raise GenerationError("the model is closed")
                self._cancels[threading.get_ident()] = cancel
            yield
        finally:
            with self._changed:
                self._cancels.pop(threading.get_ident(), None)
                self._changed.notify_all()

    def close(self) -> None:
        """Refuses new calls, and waits for the running ones."""
        with self._changed:
            self._is_closed = True
            for cancel in self._cancels.values():
                if isinstance(cancel, AheadCancel):
                    cancel.set()
            self._changed.wait_for(lambda: not self._cancels)
