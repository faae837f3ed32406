"""Connects one device to its broker, and renews its credentials. Many agents may share an event loop."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from device_agent.store.interface import DeviceStorage
from device_agent.store.reader import KEY
from device_agent.store.records import STORE_FORMAT, StoredCredentials
from device_agent.sync import factory, renewal
from device_agent.sync.device import DeviceSync
from device_agent.sync.enrolment import DeviceOptions
from device_agent.sync.identity_updates import apply_options, watch_model
from device_agent.sync.model_delivery import ModelDelivery
from device_agent.sync.models.sources import ModelSource, StoredModels
from device_agent.uplink.outbox import upload_in_background
from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import Channel, topic
from maskwire.protocol.messages import Admission
from maskwire.protocol.multipart import is_part
from maskwire.protocol.transport import BrokerConnection, BrokerError, BrokerSettings, parse_broker_url
from maskwire.system.network import plain_http_problem
from maskwire.system.threads import in_daemon_thread

BROKER_VARIABLES = "MASKWIRE_DEVICE_MQTT"
LAST_REPORT_SECONDS = 5.0
# The date may jump and the link may drop, so the wait for new credentials is worked out again this often.
RECHECK_SECONDS = 60.0

log = logging.getLogger(__name__)


async def run_agent(directory: Path, options: DeviceOptions, broker_url: str | None, stop: asyncio.Event) -> None:
    """Syncs until `stop` is set. The device saves `options`, and keeps them for later runs."""
    with factory.open_store(directory) as store, upload_in_background(directory):
        token = factory.factory_token(directory)
        agent = Agent(store, StoredModels(store.models), broker_url, token, store.directory / KEY)
        await apply_options(agent.device, options)
        registry = urlsplit(agent.device.identity.registry)
        if problem := plain_http_problem(registry.scheme, registry.hostname or ""):
            remedy = "The device cannot renew its certificate or upload until 'agent run --url' gives it a new URL"
            agent.device.set_problem("plain_http", f"the registry's URL {problem}. {remedy}")
        log.info("device %s is running", agent.device.identity.device)
        await agent.run(stop, watch_model(agent.device), agent.delivery.watch())


class Agent:
    """Runs a `DeviceSync` over MQTT. With a factory image's `token`, the device enrols itself.

    With `key_file`, it fetches credentials in a child process. Without, it uses a thread, which suits the simulator.
    """

    def __init__(
        self,
        store: DeviceStorage,
        models: ModelSource,
        broker_url: str | None = None,
        token: str | None = None,
        key_file: Path | None = None,
    ) -> None:
        self.device = DeviceSync(store, self._send, model_roles=models.roles)
        self.delivery = ModelDelivery(self.device, models, self._advance)
        self._store, self._broker_url, self._token, self._key_file = store, broker_url, token, key_file
        self._topics = {channel: topic(self.device.identity.device, channel) for channel in Channel}
        self._channels = {self._topics[channel]: channel for channel in (Channel.STATE, Channel.CHUNK)}
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._recheck = asyncio.Event()
        self.connection = BrokerConnection(
            self._settings,
            self.device.identity.device,
            list(self._channels),
            on_ready=self._on_ready,
            on_message=self._on_message,
            on_rejected=self._recheck.set,
            on_stall=self._on_stall,
        )
        # Settings that can never work end the agent here, and not in a log of retries.
        if url := broker_url or self.device.identity.broker:
            given = BrokerSettings.from_environment(url, BROKER_VARIABLES)
            if given.ca_file or given.cert_file:
                given.tls_context()

    async def run(self, stop: asyncio.Event, *beside: Coroutine[Any, Any, None]) -> None:
        """Runs until `stop` is set. An internal error is raised, so that a supervisor restarts the agent from disk."""
        endless = (self._keep_credentials(), self.connection.run(), self.delivery.run(), *beside)
        helpers: list[asyncio.Future[Any]] = [asyncio.create_task(each) for each in (stop.wait(), *endless)]
        self._advance()
        try:
            done, _ = await asyncio.wait([self._ended, *helpers], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            self._ended.cancel()
            if self.connection.is_up:
                self.device.send_report(stopping=True)
                await self.connection.drain(LAST_REPORT_SECONDS)
        finally:
            self._ended.cancel()
            for helper in helpers:
                helper.cancel()
            await asyncio.wait(helpers)

    def _admission(self) -> Admission | None:
        return self.device.credentials.admission.unverified(Admission) if self.device.credentials else None

    def _settings(self) -> BrokerSettings:
        """Returns the broker's settings. The environment overrides the admission, for a broker that others run."""
        if not (url := self._broker_url or self.device.identity.broker):
            raise BrokerError("the device has not enrolled yet, so it does not know the broker's address")
        settings, admission = BrokerSettings.from_environment(url, BROKER_VARIABLES), self._admission()
        if parse_broker_url(url)[2] and admission and self.device.credentials:
            if admission.certificate and not settings.cert_file:
                certificate, key = self._store.client_files(admission.certificate)
                settings = dataclasses.replace(settings, cert_file=certificate, key_file=key)
            if not settings.ca_file:
                settings = dataclasses.replace(settings, ca_text=self.device.credentials.broker_authority)
        return settings

    async def _keep_credentials(self) -> None:
        schedule = renewal.RenewalSchedule()
        while True:
            self._recheck.clear()
            schedule.record_connection(self.connection.is_up, self._loop.time())
            info = self._admission(), self.device.anchor.number, self.connection.is_rejected
            # A request may fail after the link that it was to mend has come back, and no other would follow for weeks.
            if self.connection.is_up and not renewal.is_due(*info, date=time.time()):
                self.device.set_problem("credentials", None)
            if wait := schedule.wait(*info, date=time.time(), now=self._loop.time()):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(wait, RECHECK_SECONDS)):
                        await self._recheck.wait()
                continue
            await self._renew()
            schedule.record_request(self._loop.time())
            self._advance()

    async def _renew(self) -> None:
        device, before = self.device, self.device.credentials
        try:
            if self._key_file:
                answer = await renewal.fetch_in_subprocess(device.identity, self._key_file, before, self._token)
            else:
                arguments = device.identity, device.key, before, self._token
                answer = await in_daemon_thread(renewal.fetch_credentials, *arguments)
            parse_broker_url(answer.broker)
            if answer.admission is not None:
                credentials = StoredCredentials(STORE_FORMAT, answer.admission, answer.broker_authority)
                device.take_credentials(credentials, answer.keys, answer.broker)
            device.set_problem("credentials", self._unsigned_broker_problem(answer.broker))
        except (MaskwireError, OSError) as error:
            device.set_problem("credentials", f"the device cannot get new credentials: {error}")
        if device.credentials != before:
            log.info("the device has new credentials")
            self.connection.hurry()

    def _unsigned_broker_problem(self, named: str) -> str | None:
        """Explains why the device stays at its old broker, when the registry names a new one without a signature."""
        if self._broker_url or self.connection.is_up or self.device.identity.broker in (None, named):
            return None
        return (
            f"the API names the broker {named}, but no gateway has signed that address: "
            "set MASKWIRE_DEVICE_MQTT_URL for the gateways"
        )

    def _send(self, channel: Channel, message: bytes) -> None:
        # Only the newest report or fetch is worth sending again, but a report in parts needs them all.
        self.connection.publish(self._topics[channel], message, replace=not is_part(message))

    def _on_ready(self) -> None:
        self.device.set_problem("credentials", None)
        self.device.connected()
        self.delivery.retry_now()
        self._advance()

    def _on_stall(self) -> None:
        detail = "the broker acknowledges no messages, so the registry does not hear this device"
        self.device.set_problem("broker", detail if self.connection.is_stalled else None)
        self._advance()

    def _on_message(self, name: str, payload: bytes) -> None:
        if channel := self._channels.get(name):
            self._advance((channel, payload))

    def _advance(self, message: tuple[Channel, bytes] | None = None) -> None:
        if self._timer:
            self._timer.cancel()
        if self._ended.done():
            return
        try:
            anchor = self.device.anchor
            if message:
                self.device.receive(*message)
            self._timer = self._loop.call_at(self.device.advance(self._loop.time()), self._advance)
            if self.device.anchor is not anchor:
                self._recheck.set()
            self.delivery.notice_job()
        except Exception as error:
            self._ended.set_exception(error)
