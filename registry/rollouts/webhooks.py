"""Sends each rollout decision to the operator's webhook, as a signed POST.

The table of decisions is the outbox. A gateway leases a decision, sends it, and then marks it as sent. So each is
delivered at least once, and one rollout's decisions arrive in order.
"""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

import httpx
import msgspec
from sqlalchemy import func, select, update

from maskwire.system.backoff import backoff_seconds
from maskwire.system.network import is_loopback
from registry.db.database import DATABASE_ERRORS, Database
from registry.db.tables.base import now
from registry.db.tables.rollouts import RolloutDecision
from registry.planning.targets import milliseconds
from registry.process import metrics
from registry.process.webhook_signing import webhook_headers
from registry.rollouts import views
from registry.settings import settings

POLL_SECONDS = 1.0
ANSWER_SECONDS = 10.0
LEASE = timedelta(seconds=3 * ANSWER_SECONDS)
MAX_RETRY_SECONDS = 600
GIVE_UP_AFTER = timedelta(hours=24)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RolloutWebhook:
    """Where rollout decisions are posted, and the key that signs them."""

    url: httpx.URL = field(repr=False)
    key: bytes = field(repr=False)

    @classmethod
    def from_environment(cls) -> Self | None:
        return cls(url, settings.rollout_webhook_secret) if (url := settings.rollout_webhook_url) else None


class WebhookSender:
    """Sends the decisions that are due, and retries those that fail."""

    def __init__(self, database: Database, webhook: RolloutWebhook) -> None:
        self._database, self._webhook = database, webhook

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            try:
                if await self.send_next():
                    continue
            except DATABASE_ERRORS:
                pass  # The rollout controller in this process logs the error.
            except Exception:
                log.exception("a webhook could not be sent")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), POLL_SECONDS)

    async def send_next(self) -> bool:
        """Send the next decision that is due, and return whether there was one."""
        if (leased := await self._lease()) is None:
            return False
        decision, body = leased
        problem = await self._post(f"decision-{decision.id}-{milliseconds(decision.at)}", body)
        metrics.WEBHOOKS.labels("failed" if problem else "delivered").inc()
        retry_at = None
        if problem:
            retry_at = now() + timedelta(seconds=backoff_seconds(1, MAX_RETRY_SECONDS, decision.attempts))
            log.warning("the webhook for decision %s %s; it is tried again for a day", decision.id, problem)
        async with self._database.write() as session:
            await session.execute(
                update(RolloutDecision).where(RolloutDecision.id == decision.id).values(announce_at=retry_at)
            )
        return True

    async def _lease(self) -> tuple[RolloutDecision, bytes] | None:
        waiting = (RolloutDecision.announce_at.is_not(None), RolloutDecision.at > now() - GIVE_UP_AFTER)
        firsts = select(func.min(RolloutDecision.id)).where(*waiting).group_by(RolloutDecision.rollout_id)
        due = (
            select(RolloutDecision)
            .where(RolloutDecision.id.in_(firsts), RolloutDecision.announce_at <= now())
            .order_by(RolloutDecision.id)
        )
        async with self._database.write() as session:
            decision = await session.scalar(due.limit(1).with_for_update(skip_locked=True))
            if decision is None:
                return None
            decision.announce_at, decision.attempts = now() + LEASE, decision.attempts + 1
            rollout, name = await views.find(session, decision.rollout_id)
        data = {
            "rollout": rollout.id,
            "name": rollout.user_name(name),
            "version": rollout.release,
            "state": decision.state,
        }
        data |= {"stage": decision.stage, "actor": decision.actor, "reason": decision.reason}
        return decision, msgspec.json.encode(
            {"type": f"rollout.{decision.kind}", "timestamp": decision.at, "data": data}
        )

    async def _post(self, message_id: str, body: bytes) -> str | None:
        """Return what went wrong, or None. It never names the URL, which may hold a secret, or reads the answer."""
        url, headers = self._webhook.url, webhook_headers(self._webhook.key, message_id, body)
        # A proxy named in the environment cannot reach this machine's loopback.
        direct = httpx.AsyncHTTPTransport() if is_loopback(url.host) else None
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                httpx.AsyncClient(timeout=None, transport=direct) as client,
                client.stream("POST", url, content=body, headers=headers) as response,
            ):
                return None if response.is_success else f"was answered with {response.status_code}"
        except TimeoutError:
            return f"had no answer in {ANSWER_SECONDS:g} s"
        except httpx.HTTPError as error:
            return f"could not be sent ({type(error).__name__})"
