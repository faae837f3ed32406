"""`maskwire server`: the production processes, and the keys and tokens that they need."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from maskwire_cli import output
from maskwire_cli.services import require_server_extra, run_until_signalled

if TYPE_CHECKING:
    from registry.database import Database

log = logging.getLogger(__name__)


@click.group()
def server() -> None:
    """Run the production processes, set up by MASKWIRE_* variables."""
    require_server_extra("server")


@contextlib.asynccontextmanager
async def _migrated_database() -> AsyncIterator["Database"]:
    from registry import settings
    from registry.database import Database

    async with Database(settings.database_url()) as database:
        await database.check_migrated()
        yield database


@server.command()
@output.json_option
def migrate(as_json: bool) -> None:
    """Create or upgrade the database's tables."""
    from registry import settings
    from registry.database import Database

    async def run() -> None:
        async with Database(settings.database_url()) as database:
            await database.migrate()

    asyncio.run(run())
    output.result(as_json, {"migrated": True}, "The database is up to date.")


@server.command()
def api() -> None:
    """Serve the REST API."""
    from registry import settings
    from registry.api import app

    async def run(stop: asyncio.Event) -> None:
        (host, port), broker_url = settings.listen_address(), settings.device_broker_url()
        with app.listen(host, port, "the API (MASKWIRE_PORT)") as listener:
            async with _migrated_database() as database:
                application = app.create_app(database, broker_url)
                await app.serve(application, listener, stop, lambda: log.info("the API is ready on %s:%d", host, port))

    run_until_signalled(run)


@server.command()
def gateway() -> None:
    """Sign desired states and talk to devices through the broker."""
    from maskwire.signing import SigningKey
    from registry import keys, settings
    from registry.gateway.core import Gateway
    from registry.gateway.service import GatewayService

    async def run(stop: asyncio.Event) -> None:
        broker, heartbeat = settings.gateway_broker(), settings.heartbeat_seconds()
        key, chain = SigningKey.load(settings.online_key_file()), keys.read_chain(settings.key_list_file())
        async with _migrated_database() as database:
            core = await Gateway.open(database, key, chain, heartbeat)
            await GatewayService(core, broker, lambda: log.info("the gateway is ready")).run(stop)

    run_until_signalled(run)


@server.command()
def worker() -> None:
    """Check, compile and diff schemas."""
    from compiler_worker.jobs.sandbox import Caps
    from compiler_worker.jobs.worker import DEFAULT_SLOTS, Worker
    from registry import settings

    async def run(stop: asyncio.Event) -> None:
        caps, slots = Caps.from_environment(), settings.number("MASKWIRE_WORKER_JOBS", DEFAULT_SLOTS, 1, 256)
        async with _migrated_database() as database:
            await Worker(database, caps, slots).run(stop, lambda: log.info("the worker is ready"))

    run_until_signalled(run)


@server.group("keys")
def keys_group() -> None:
    """The keys that devices trust."""


@keys_group.command("create")
@click.option("--dir", "directory", required=True, type=click.Path(path_type=Path), help="Where to write them.")
@output.json_option
def create_keys(directory: Path, as_json: bool) -> None:
    """Make a root key, an online key and the first key list."""
    from registry import keys

    fingerprint = keys.create(directory)
    root, online, lists = (str(directory / name) for name in (keys.ROOT_KEY, keys.ONLINE_KEY, keys.KEY_LISTS))
    output.result(
        as_json,
        {"root_fingerprint": fingerprint, "root_key": root, "online_key": online, "key_lists": lists},
        f"Root {fingerprint}\n"
        f"  {root}: keep it offline; no process needs it\n"
        f"  {online}: MASKWIRE_ONLINE_KEY_FILE, for the gateway only\n"
        f"  {lists}: MASKWIRE_KEY_LIST_FILE; it is public",
    )


@server.group("token")
def token_group() -> None:
    """The tokens that the API accepts. These commands use the database directly."""


@token_group.command("create")
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(["admin", "enroll"]), help="enroll can only enrol devices.")
@output.json_option
def create_token(name: str, role: str, as_json: bool) -> None:
    """Make a token and print it. Only its hash is stored."""
    from registry import keys, settings, tokens

    async def run() -> str:
        async with _migrated_database() as database, database.write() as session:
            if role == tokens.Role.ENROLL and os.environ.get("MASKWIRE_KEY_LIST_FILE"):
                await keys.install(session, keys.read_chain(settings.key_list_file()))
            return await tokens.create(session, name, tokens.Role(role))

    secret = asyncio.run(run())
    output.result(as_json, {"name": name, "role": role, "token": secret}, secret)


@token_group.command("revoke")
@click.argument("name")
@output.json_option
def revoke_token(name: str, as_json: bool) -> None:
    """Stop accepting a token. Devices that it enrolled stay enrolled."""
    from registry import tokens

    async def run() -> None:
        async with _migrated_database() as database, database.write() as session:
            await tokens.revoke(session, name)

    asyncio.run(run())
    output.result(as_json, {"name": name, "revoked": True}, f"Revoked {name}.")
