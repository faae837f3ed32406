"""Runs the API, the gateway, a worker and a broker in one process for `maskwire dev`, with all state in one folder."""

import asyncio
import contextlib
import fcntl
import logging
import os
import secrets
import shlex
import shutil
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from compiler_worker.jobs.worker import Worker
from compiler_worker.sandbox.runner import SandboxLimits
from maskwire.protocol.signing import SigningKey
from maskwire.protocol.transport import BrokerSettings
from maskwire.resources.devices import MAX_TOKEN_SECONDS, MAX_TOKEN_USES, EnrolmentTokenRequest
from maskwire.system import serving
from maskwire.system.files import ignore_in_git, write_atomically
from maskwire_cli.dev.broker import embedded_broker
from maskwire_cli.dev.trainer.runner import can_train, create_trainer
from maskwire_cli.scorer.model_worker import serving_model
from registry import app
from registry.auth import audit, tokens
from registry.auth.tokens import Role
from registry.db.database import Database
from registry.errors import SetupError, UnauthenticatedError
from registry.fleet import enrolment
from registry.gateway.handlers import Gateway
from registry.gateway.service import GatewayService
from registry.models.storage import EMBEDDED_FOLDER
from registry.pki import keys
from registry.settings import ServerSettings, settings

HOST = "127.0.0.1"
DEFAULT_MQTT_PORT = 8471
HEARTBEAT_SECONDS = 5
TRAINING_FOLDER = "registry.training"
_FILES = (
    "dev.json",
    "env",
    "registry.db",
    "registry.db-journal",
    "registry.db-shm",
    "registry.db-wal",
    EMBEDDED_FOLDER,
    TRAINING_FOLDER,
)

log = logging.getLogger(__name__)


class _SavedState(msgspec.Struct):
    """The contents of dev.json: the ports and tokens, so that clients and devices still work after a restart."""

    format: int = 1
    port: int | None = None
    mqtt_port: int | None = None
    tokens: dict[str, str] = msgspec.field(default_factory=dict)


async def run_dev(
    directory: Path,
    port: int | None,
    mqtt_port: int | None,
    stop: asyncio.Event,
    on_ready: Callable[[str, str], object],
    model: Path | None = None,
) -> None:
    """Run the stack until `stop` is set. `on_ready` gets the URLs of the API and of the broker.

    With a `model`, the worker also scores versions and answers the playground. With the extra `train`, a
    trainer runs too.
    """
    heartbeat = ServerSettings.heartbeat_seconds.get(HEARTBEAT_SECONDS)
    limits = SandboxLimits(settings.job_seconds, settings.job_megabytes)
    async with contextlib.AsyncExitStack() as stack:
        existed = directory.exists()
        if existed:
            stack.enter_context(_lock_folder(directory))
        saved = _load_state(directory / "dev.json")
        http = stack.enter_context(_bind(port, saved.port, ServerSettings.port.default, "the API (--port)"))
        mqtt = stack.enter_context(_bind(mqtt_port, saved.mqtt_port, DEFAULT_MQTT_PORT, "the broker (--mqtt-port)"))
        if not existed:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(_lock_folder(directory))

        url, broker_url = f"http://{HOST}:{http.getsockname()[1]}", f"mqtt://{HOST}:{mqtt.getsockname()[1]}"
        if saved.mqtt_port not in (None, mqtt.getsockname()[1]):
            log.warning("the broker's address has changed: run existing devices with --mqtt-url %s", broker_url)
        saved.port, saved.mqtt_port = http.getsockname()[1], mqtt.getsockname()[1]

        database = await stack.enter_async_context(Database(directory / "registry.db"))
        await database.migrate()
        gateway = await _open_gateway(database, directory / "keys", heartbeat)
        for role in (Role.ADMIN, Role.ENROLL):
            saved.tokens[role] = await _ensure_token(database, role, saved.tokens.get(role, ""))
        write_atomically(directory / "dev.json", msgspec.json.encode(saved), private=True)
        await stack.enter_async_context(embedded_broker(mqtt))
        model = model or settings.worker_model
        await stack.enter_async_context(serving_model(database, model, limits))
        trainer = create_trainer(database, directory / TRAINING_FOLDER, model) if can_train() else None
        if trainer:
            await trainer.start()

        starting = {"api", "gateway", "worker"}

        def ready(service: str) -> None:
            starting.discard(service)
            if not starting:
                _write_env(directory / "env", url, saved.tokens)
                on_ready(url, broker_url)

        # These two read settings. They are created first, so that a mistake is not raised inside an ExceptionGroup.
        api = app.create_app(database, broker_url)
        gateway_service = GatewayService(gateway, BrokerSettings(broker_url), lambda: ready("gateway"))
        async with asyncio.TaskGroup() as services:
            services.create_task(serving.serve(api, http, stop, lambda: ready("api")))
            services.create_task(gateway_service.run(stop))
            services.create_task(Worker(database, limits).run(stop, lambda: ready("worker")))
            if trainer:
                services.create_task(trainer.run(stop))


def protect_folder(directory: Path) -> None:
    """Make git ignore the stack's files."""
    ignore_in_git(directory, _FILES)
    keys.protect_folder(directory / "keys")


@contextlib.contextmanager
def _lock_folder(directory: Path) -> Iterator[None]:
    """Lock the folder. The file `env` exists only while the stack is ready, so a script can wait for it."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another 'maskwire dev' is already running on {directory}") from None
        env = directory / "env"
        if env.exists() and not (env.is_file() and b"MASKWIRE_URL=" in env.read_bytes()):
            raise SetupError(f"{env} exists and is not Maskwire's: choose another --dir")
        env.unlink(missing_ok=True)
        protect_folder(directory)
        try:
            yield
        finally:
            env.unlink(missing_ok=True)
    finally:
        os.close(descriptor)


def _load_state(path: Path) -> _SavedState:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_SavedState)
    except FileNotFoundError:
        return _SavedState()
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SetupError(f"{path} is damaged ({error}); remove it to get new ports and tokens") from error


def _bind(asked: int | None, remembered: int | None, default: int, purpose: str) -> socket.socket:
    """Bind the port that was asked for or used before, or else fail. If there is none, or it is 0, any port will do."""
    if asked or (asked is None and remembered):
        return serving.listen(HOST, asked or remembered or 0, purpose)
    try:
        return serving.listen(HOST, remembered or (default if asked is None else 0), purpose)
    except serving.ListenError:
        return serving.listen(HOST, 0, purpose)


async def _open_gateway(database: Database, folder: Path, heartbeat: int) -> Gateway:
    if not folder.exists():
        draft = folder.with_name(".keys.tmp")
        shutil.rmtree(draft, ignore_errors=True)
        keys.create(draft)
        draft.rename(folder)
    key, chain = SigningKey.load(folder / keys.ONLINE_KEY), keys.read_chain(folder / keys.KEY_LISTS)
    return await Gateway.open(database, key, chain, heartbeat)


async def _ensure_token(database: Database, role: Role, remembered: str) -> str:
    async with database.write() as session:
        try:
            await tokens.authenticate(session, remembered)
        except UnauthenticatedError:
            name = f"dev-{role}-{secrets.token_hex(4)}"
            if role is not Role.ENROLL:
                return await tokens.create(session, name, role)
            request = EnrolmentTokenRequest(name, MAX_TOKEN_USES, MAX_TOKEN_SECONDS)
            return (await enrolment.create_token(session, audit.SYSTEM, request)).token
    return remembered


def _write_env(path: Path, url: str, issued: dict[str, str]) -> None:
    values = {"MASKWIRE_URL": url, "MASKWIRE_TOKEN": issued[Role.ADMIN], "MASKWIRE_ENROLL_TOKEN": issued[Role.ENROLL]}
    write_atomically(
        path, "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items()).encode(), private=True
    )
