"""The real API, gateway, job handlers and devices in one process, stepped by hand so that a test sets the order.

Only three things differ from production: messages cross a list and not a broker, tasks run without a child process,
and a build is verified on fewer samples.
"""

import asyncio
import contextlib
import functools
import itertools
import threading
from pathlib import Path

import httpx
import msgspec
from sqlalchemy import func, select

from compiler_worker import build
from compiler_worker.jobs.worker import run_job
from compiler_worker.sandbox import runner
from compiler_worker.sandbox.runner import SandboxLimits
from compiler_worker.verification import verify
from device_agent.store.records import STORE_FORMAT, StoredCredentials
from device_agent.store.writer import StoreWriter
from device_agent.sync import renewal
from device_agent.sync.device import DeviceSync
from device_agent.sync.enrolment import DeviceOptions, enrol
from maskwire import MaskwireError, SchemaError
from maskwire.client import Client
from maskwire.protocol.definitions import parse_topic, topic
from maskwire.protocol.signing import SigningKey
from maskwire.resources.devices import EnrolmentTokenRequest
from maskwire.system import serving
from maskwire.tasks import TaskError
from maskwire.tokenizers.gguf import read_gguf
from registry import app
from registry.auth import tokens
from registry.db.database import Database
from registry.db.tables.jobs import Job
from registry.fleet import enrolment
from registry.gateway.handlers import Gateway
from registry.pki import keys

# Tasks are pure, and tests build the same few schemas again and again.
_RESULTS = {}
_MIGRATED = {}


async def run_task_here(limits, function, task):
    key = function, msgspec.msgpack.encode(task)
    try:
        if key not in _RESULTS:
            _RESULTS[key] = function(task)
        return _RESULTS[key]
    except SchemaError as error:
        raise TaskError(error.reason, error.pointer) from error
    except MaskwireError as error:
        raise TaskError(str(error)) from error


async def open_database(location):
    """Returns a migrated database. A new SQLite file starts as a copy of the first one, which is faster."""
    if isinstance(location, Path) and not location.exists():
        if not _MIGRATED:
            async with Database(location) as first:
                await first.migrate()
            _MIGRATED["bytes"] = location.read_bytes()
        location.write_bytes(_MIGRATED["bytes"])
    database = Database(location)
    await database.migrate()
    return database


class RigDevice:
    def __init__(self, rig, store):
        self.store, self.online, self.id = store, True, store.identity().device
        self._rig = rig
        self.restart()

    def restart(self):
        self.core = DeviceSync(self.store, self._send)

    def renew(self):
        """What the agent does when its credentials are due."""
        self._rig.call(self._rig.gateway.sign_due())
        answer = renewal.fetch_credentials(self.core.identity, self.core.key, self.core.credentials, None)
        credentials = StoredCredentials(STORE_FORMAT, answer.admission, answer.broker_authority)
        self.core.take_credentials(credentials, answer.keys, answer.broker)

    def _send(self, channel, message):
        if self.online:
            self._rig.upstream.append((topic(self.id, channel), message))

    @property
    def versions(self):
        return {name: schema.version for name, schema in self.store.snapshot().schemas.items()}

    def active(self, name):
        return self.store.manifest().schemas[name].active


class Rig:
    """`traffic` records every message that was delivered, as (topic, payload)."""

    def __init__(self, location, folder, monkeypatch):
        monkeypatch.setattr(runner, "run", run_task_here)
        monkeypatch.setattr(build, "verify", functools.partial(verify, samples=200))
        self.folder, self.location = folder, location
        self.upstream, self.downstream, self.traffic, self.devices = [], [], [], {}
        self.now, self._numbers = 0.0, itertools.count()
        self._cleanup = contextlib.ExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.call(self._start())
        self.client = self._cleanup.enter_context(Client(self.url, self.admin_token))
        self.enroller = self._cleanup.enter_context(Client(self.url, self.enrol_token))
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        self.http = self._cleanup.enter_context(httpx.Client(base_url=self.url, headers=headers, trust_env=False))
        return self

    def __exit__(self, *exception):
        self._cleanup.close()
        self.call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        self.database = await open_database(self.location)
        keys.create(self.folder / "keys")
        self.online_key = SigningKey.load(self.folder / "keys" / keys.ONLINE_KEY)
        self.chain = keys.read_chain(self.folder / "keys" / keys.KEY_LISTS)
        self.gateway = await Gateway.open(self.database, self.online_key, self.chain, 60)
        async with self.database.write() as session:
            self.admin_token = await tokens.create(session, "admin", tokens.Role.ADMIN)
            self.enrol_token = (
                await enrolment.create_token(session, "admin", EnrolmentTokenRequest("factory", 1000))
            ).token
        listener, self._stopping = serving.listen("127.0.0.1", 0, "a test"), asyncio.Event()
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.application = app.create_app(self.database, "mqtt://127.0.0.1:1")
        self._serving = asyncio.create_task(serving.serve(self.application, listener, self._stopping, lambda: None))

    async def _stop(self):
        self._stopping.set()
        await self._serving
        await self.database.engine.dispose()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def write(self, action):
        """Runs `action(session)` in one transaction."""

        async def run():
            async with self.database.write() as session:
                return await action(session)

        return self.call(run())

    def rows(self, query):
        return self.write(lambda session: session.execute(query)).all()

    def count(self, table, *conditions):
        return self.rows(select(func.count()).select_from(table).where(*conditions))[0][0]

    def work(self):
        """Runs jobs until none is left. Returns whether there were any."""
        worked = False
        while waiting := self.rows(select(Job.id).where(Job.state == "queued").order_by(Job.id)):
            for (job_id,) in waiting:
                self.call(run_job(self.database, job_id, SandboxLimits()))
            worked = True
        return worked

    def finish(self, job):
        self.work()
        return self.client.wait(job)

    def add_vocabulary(self, model):
        return self.finish(self.client.add_vocabulary(model.stem, *read_gguf(model)))

    def publish_version(self, name, schema, version=None):
        return self.finish(self.client.publish(name, schema, version)).result.version

    def deploy(self, name, schema, version=None):
        self.client.roll_out_to_all(name, self.publish_version(name, schema, version))
        self.settle()

    def add_device(self, model, accepts=None, token=None):
        directory = self.folder / f"device-{next(self._numbers)}"
        enroller = self._cleanup.enter_context(Client(self.url, token)) if token else self.enroller
        enrol(directory, DeviceOptions(model, accepts=accepts or {}), enroller, directory.name)
        device = RigDevice(self, self._cleanup.enter_context(StoreWriter(directory)))
        self.devices[device.id] = device
        return device

    def listed(self, device):
        return next(each for each in self.client.devices() if each.id == device.id)

    def publish(self, topic, payload, *, retain=False):
        """The gateway's outlet."""
        self.downstream.append((topic, payload))

    def step(self, seconds=0.0, *, work=True):
        """One turn for every part. Returns whether anything happened."""
        self.now += seconds
        arrived, self.downstream = self.downstream, []
        for name, payload in arrived:
            device, channel = parse_topic(name)
            if device in self.devices and self.devices[device].online:
                self.traffic.append((name, payload))
                self.devices[device].core.receive(channel, payload)
        for device in self.devices.values():
            device.core.advance(self.now)
        sent, self.upstream = self.upstream, []
        self.traffic += sent
        self.call(self.gateway.receive(sent, self))
        after = 0
        while after is not None:
            after = self.call(self.gateway.plan_stale(self, after))
        self.call(self.gateway.finish_rollouts())
        self.call(self.gateway.controller.tick())
        return (work and self.work()) or bool(arrived or sent or self.downstream)

    def settle(self, seconds=0.0, *, work=True):
        """Lets `seconds` pass for the devices, then steps until all is quiet."""
        self.now += seconds
        for _ in range(200):
            if not self.step(work=work):
                return
        raise AssertionError("the devices and the gateway never stop talking")
