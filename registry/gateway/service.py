"""Runs the gateway against a broker until told to stop."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable

from maskwire.protocol import MAX_MESSAGE_BYTES, Channel, topic
from maskwire.transport import BrokerSettings, Connection
from registry.database import DATABASE_ERRORS, describe
from registry.gateway.core import BATCH_DEVICES, Gateway

POLL_SECONDS = 0.2
RETRY_SECONDS = 1.0
# Past either limit a message is dropped, and the device's next heartbeat or retry brings it again.
MAX_WAITING_MESSAGES = 50_000
MAX_WAITING_BYTES = 256 * 1024 * 1024

log = logging.getLogger(__name__)


class _Inbox:
    def __init__(self) -> None:
        self.wake = asyncio.Event()
        self._messages: deque[tuple[str, bytes]] = deque()
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._messages)

    def put(self, name: str, payload: bytes) -> None:
        # One byte over the limit is enough for the message to be refused, and counted, as oversized.
        payload = payload[: MAX_MESSAGE_BYTES + 1]
        if len(self._messages) < MAX_WAITING_MESSAGES and self._size + len(payload) <= MAX_WAITING_BYTES:
            self._messages.append((name, payload))
            self._size += len(payload)
            self.wake.set()

    def take(self) -> list[tuple[str, bytes]]:
        batch = [self._messages.popleft() for _ in range(min(len(self._messages), BATCH_DEVICES))]
        self._size -= sum(len(payload) for _, payload in batch)
        return batch


class GatewayService:
    """Takes turns between messages and sweeps over the fleet, a batch of each, so that neither starves the other."""

    def __init__(self, gateway: Gateway, broker: BrokerSettings, on_ready: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()
        self._gateway = gateway
        self._on_ready: Callable[[], object] | None = on_ready
        self._inbox = _Inbox()
        self._plan_after: int | None = None
        self._resend_after: int | None = None
        self._reconnected = False
        self._next_sweep = 0.0
        self._connection = Connection(
            broker,
            f"maskwire-gateway-{secrets.token_hex(6)}",
            [topic("+", Channel.REPORT), topic("+", Channel.FETCH)],
            on_ready=lambda: loop.call_soon_threadsafe(self._connected),
            on_message=lambda name, payload: loop.call_soon_threadsafe(self._inbox.put, name, payload),
        )

    async def run(self, stop: asyncio.Event) -> None:
        trouble = None
        with self._connection:
            while not stop.is_set():
                try:
                    await self._take_turn()
                    trouble = None
                except DATABASE_ERRORS as error:
                    if trouble != (trouble := describe(error)):
                        log.warning("the gateway cannot use the database (%s); trying again", trouble)
                    await asyncio.sleep(RETRY_SECONDS)
                except Exception:
                    log.exception("the gateway dropped a batch of work")
                    await asyncio.sleep(RETRY_SECONDS)

    async def _take_turn(self) -> None:
        self._inbox.wake.clear()
        await self._gateway.receive(self._inbox.take(), self._connection)

        if self._reconnected:
            self._reconnected, self._resend_after = False, 0
        if self._resend_after is not None:
            self._resend_after = await self._gateway.resend_unanswered(self._connection, self._resend_after)

        if self._plan_after is not None or time.monotonic() >= self._next_sweep:
            self._plan_after = await self._gateway.plan_stale(self._connection, self._plan_after or 0)
            if self._plan_after is None:
                await self._gateway.finish_rollouts()
                self._next_sweep = time.monotonic() + POLL_SECONDS

        if not self._inbox and self._plan_after is None and self._resend_after is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._inbox.wake.wait(), POLL_SECONDS)

    def _connected(self) -> None:
        self._reconnected = True
        self._inbox.wake.set()
        if self._on_ready:
            self._on_ready()
            self._on_ready = None
