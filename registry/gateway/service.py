"""Runs the gateway's main loop against a broker, with the rollout controller and the webhook sender beside it."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import Callable

from maskwire.protocol.definitions import Channel
from maskwire.protocol.transport import BrokerSettings, parse_broker_url
from registry.db.database import DATABASE_ERRORS, describe_error
from registry.db.retention import sweep_forever
from registry.errors import SetupError
from registry.gateway import load_sharing
from registry.gateway.handlers import BATCH_DEVICES, Gateway
from registry.process import metrics
from registry.rollouts.webhooks import RolloutWebhook, WebhookSender
from registry.settings import settings

POLL_SECONDS = 0.2
BUSY_POLL_SECONDS = 1.0
RETRY_SECONDS = 1.0
# A transaction costs as much as ten reports, so reports that trickle in are handled no more often than this.
GATHER_SECONDS = 0.05
# Each batch also rewrites the fleet's totals. So when no answers are expected, heartbeats are gathered for longer.
QUIET_GATHER_SECONDS = 0.5
QUIET_AFTER_SECONDS = 5.0
CLEANUP_SECONDS = 60.0
# The rollout tasks are cancelled after this long. That loses nothing, because uncommitted work is done again.
STOP_SECONDS = 2.0
# Sweeps pause while the broker is this far behind.
MAX_UNACKNOWLEDGED = 2000
# Above either limit a message is dropped. The device sends it again with its next heartbeat or retry.
MAX_WAITING_MESSAGES = 50_000
MAX_WAITING_BYTES = 256 * 1024 * 1024

log = logging.getLogger(__name__)


class _Inbox:
    """A bounded queue of the messages that wait to be handled."""

    def __init__(self) -> None:
        self.wake = asyncio.Event()
        self._messages: deque[tuple[str, bytes]] = deque()
        self._size = 0
        self._taken_at = -math.inf

    def __bool__(self) -> bool:
        return bool(self._messages)

    def put(self, name: str, payload: bytes) -> None:
        if len(self._messages) < MAX_WAITING_MESSAGES and self._size + len(payload) <= MAX_WAITING_BYTES:
            self._messages.append((name, payload))
            self._size += len(payload)
            self.wake.set()

    def may_wait(self) -> bool:
        """Returns whether the batch has room, holds no fetch, and follows closely on the one before."""
        is_early = time.monotonic() < self._taken_at + QUIET_GATHER_SECONDS
        return is_early and len(self._messages) < BATCH_DEVICES and not self._has_fetch()

    def _has_fetch(self) -> bool:
        return any(name.endswith(Channel.FETCH) for name, _ in self._messages)

    async def gather(self) -> None:
        """Lets a batch fill up, unless a device is waiting for a chunk."""
        if 0 < len(self._messages) < BATCH_DEVICES and not self._has_fetch():
            await asyncio.sleep(max(0.0, self._taken_at + GATHER_SECONDS - time.monotonic()))

    def take(self) -> list[tuple[str, bytes]]:
        batch = [self._messages.popleft() for _ in range(min(len(self._messages), BATCH_DEVICES))]
        self._size -= sum(len(payload) for _, payload in batch)
        if batch:
            self._taken_at = time.monotonic()
        return batch


class GatewayService:
    """Alternates between a batch of messages and a batch of a sweep over the fleet, so that neither starves."""

    def __init__(self, gateway: Gateway, broker: BrokerSettings, on_ready: Callable[[], object]) -> None:
        if parse_broker_url(broker.url)[2]:
            broker.tls_context()
        self._gateway, self._webhook = gateway, RolloutWebhook.from_environment()
        self._on_ready: Callable[[], object] | None = on_ready
        self._inbox = _Inbox()
        self._plan_after: int | None = None
        self._resend_after: int | None = None
        self._reconnected = self._more_to_sign = False
        self._swept_at = self._cleaned_at = self._sent_at = -math.inf
        self._sent = 0
        settings.check("keep_")  # A wrong value stops the start, and not each sweep.
        self._connection = load_sharing.connect(
            broker, gateway.database.url, gateway.group, self._connected, self._inbox.put
        )
        metrics.BROKER.connection = self._connection

    @property
    def is_connected(self) -> bool:
        return self._connection.is_up

    @property
    def is_stalled(self) -> bool:
        return self._connection.is_stalled

    async def run(self, stop: asyncio.Event) -> None:
        """Runs until `stop` is set. Raises SetupError once the database lists a newer online key than this one's."""
        finished = asyncio.Event()
        tasks = [asyncio.create_task(self._gateway.controller.run(finished))]
        if self._webhook:
            tasks.append(asyncio.create_task(WebhookSender(self._gateway.database, self._webhook).run(finished)))
        try:
            await self._serve(stop)
        finally:
            finished.set()
            for task in (await asyncio.wait(tasks, timeout=STOP_SECONDS))[1]:
                task.cancel()
            await asyncio.wait(tasks)

    async def _serve(self, stop: asyncio.Event) -> None:
        last_error, connecting = None, asyncio.create_task(self._connection.run())
        sweeping = asyncio.create_task(sweep_forever(self._gateway.database))
        try:
            while not stop.is_set():
                if connecting.done():
                    connecting.result()
                try:
                    if last_error:
                        await self._gateway.install()
                    await self._take_turn()
                    last_error = None
                except DATABASE_ERRORS as error:
                    if last_error != (last_error := describe_error(error)):
                        log.warning("the gateway cannot use the database (%s); trying again", last_error)
                    await asyncio.sleep(RETRY_SECONDS)
                except SetupError:
                    raise
                except Exception:
                    log.exception("the gateway dropped a batch of work after an unexpected error")
                    await asyncio.sleep(RETRY_SECONDS)
            await self._connection.drain(RETRY_SECONDS)
        finally:
            connecting.cancel()
            sweeping.cancel()
            await asyncio.wait([connecting, sweeping])

    async def _take_turn(self) -> None:
        if self._plan_after is None and self._resend_after is None:
            await self._inbox.gather()
        self._inbox.wake.clear()
        if not (is_gathering := self._is_quiet() and self._inbox.may_wait()):
            await self._gateway.receive(self._inbox.take(), self._connection)
        if len(self._connection.queue) > MAX_UNACKNOWLEDGED:
            await self._connection.drain(POLL_SECONDS)
            return

        if self._reconnected:
            self._reconnected, self._resend_after = False, 0
        if self._resend_after is not None:
            self._resend_after = await self._gateway.resend_unanswered(self._connection, self._resend_after)

        now, is_busy = time.monotonic(), (self._inbox and not is_gathering) or self._plan_after
        due = now >= self._swept_at + (BUSY_POLL_SECONDS if is_busy else POLL_SECONDS)
        if due or self._plan_after is not None:
            self._plan_after = await self._gateway.plan_stale(self._connection, self._plan_after or 0)
        if due or self._more_to_sign:
            self._more_to_sign = await self._gateway.sign_due()
        if due:
            if self._plan_after is None:
                await self._gateway.finish_rollouts()
            self._swept_at = time.monotonic()
        if now >= self._cleaned_at + CLEANUP_SECONDS:
            self._cleaned_at = now
            await self._gateway.delete_expired()

        if is_gathering and self._inbox and self._plan_after is None and not self._more_to_sign:
            await asyncio.sleep(GATHER_SECONDS)
        elif not (self._inbox or self._more_to_sign) and self._plan_after is None and self._resend_after is None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._swept_at + POLL_SECONDS - time.monotonic()):
                    await self._inbox.wake.wait()

    def _is_quiet(self) -> bool:
        """Returns whether the gateway has sent nothing for a while."""
        if (sent := self._connection.queue.counts["sent"]) != self._sent:
            self._sent, self._sent_at = sent, time.monotonic()
        return time.monotonic() > self._sent_at + QUIET_AFTER_SECONDS

    def _connected(self) -> None:
        self._reconnected = True
        self._inbox.wake.set()
        if self._on_ready:
            self._on_ready()
            self._on_ready = None
