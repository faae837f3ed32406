"""`maskwire server api`, `gateway`, `worker` and `trainer`. Each imports the registry only when it runs."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from maskwire_cli import deploy
from maskwire_cli.commands._shared.services import OWN_PACKAGES, reduce_gc_frequency, run_until_signalled

if TYPE_CHECKING:
    from registry.process.service import RunningService


@click.command("api")
def run_api() -> None:
    """Serve the REST API and the admin UI."""
    from maskwire.system import serving
    from registry import app
    from registry.api import rate_limits, requests
    from registry.monitoring import gauges
    from registry.settings import settings

    host, port, broker_url = settings.host, settings.port, settings.broker_url_for_devices()
    rates, proxies, drain = rate_limits.configured_rates(), settings.trusted_proxies, settings.drain_seconds

    async def main(service: "RunningService") -> None:
        # The fleet's figures are the same in every process, so only the API adds them to its metrics.
        service.probes.render_metrics = partial(gauges.render, service.database)
        limited = rate_limits.with_rate_limits(app.create_app(service.database, broker_url), rates)
        api, on_ready = requests.with_request_log(limited), partial(service.ready, f" on {host}:{port}")
        await serving.serve(api, listener, service.stop, on_ready, proxies=proxies, drain_seconds=drain)

    with serving.listen(host, port, "the API (MASKWIRE_PORT)") as listener:
        _run_service("api", main)


@click.command("gateway")
def run_gateway() -> None:
    """Sign desired states and talk to devices through the broker."""
    from maskwire.protocol.signing import SigningKey
    from maskwire.protocol.transport import BrokerSettings
    from registry.gateway.admissions import AdmissionSettings
    from registry.gateway.handlers import Gateway
    from registry.gateway.service import GatewayService
    from registry.pki import keys
    from registry.settings import settings

    broker, heartbeat = BrokerSettings.from_environment(settings.mqtt_url, "MASKWIRE_MQTT"), settings.heartbeat_seconds
    if broker.key_file:
        deploy.protect_broker_folder(Path(broker.key_file).parent)
    admissions = AdmissionSettings.from_environment()
    key, chain = SigningKey.load(settings.online_key_file), keys.read_chain(settings.key_list_file)

    async def main(service: "RunningService") -> None:
        handlers = await Gateway.open(service.database, key, chain, heartbeat, admissions)
        gateway = GatewayService(handlers, broker, service.ready)
        service.probes.checks["broker"] = lambda: gateway.is_connected
        service.probes.checks["acknowledgements from the broker"] = lambda: not gateway.is_stalled
        await gateway.run(service.stop)

    reduce_gc_frequency()
    _run_service("gateway", main)


@click.command("worker")
def run_worker() -> None:
    """Check, compile and diff schemas. With a model, also score them and answer the playground."""
    from compiler_worker.jobs.worker import Worker
    from compiler_worker.sandbox.runner import SandboxLimits
    from maskwire_cli.scorer.model_worker import serving_model
    from registry.settings import settings

    limits, slots = SandboxLimits(settings.job_seconds, settings.job_megabytes), settings.worker_jobs
    settings.check("worker_model")

    async def main(service: "RunningService") -> None:
        async with serving_model(service.database, settings.worker_model, limits):
            await Worker(service.database, limits, slots).run(service.stop, service.ready)

    _run_service("worker", main)


@click.command("trainer")
def run_trainer() -> None:
    """Train adapters, one at a time, from a queue of their own."""
    from maskwire.errors import MissingExtraError
    from maskwire_cli.dev.trainer.runner import can_train, create_trainer
    from registry.settings import settings

    if not can_train():
        raise MissingExtraError("'maskwire server trainer'", "train")
    settings.check("trainer_")
    settings.trainer_dir.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def main(service: "RunningService") -> None:
        trainer = create_trainer(service.database, settings.trainer_dir, settings.worker_model)
        await trainer.start()
        service.ready()
        await trainer.run(service.stop)

    _run_service("trainer", main)


def _run_service(name: str, main: Callable[["RunningService"], Awaitable[None]]) -> None:
    """Run `main` until a signal. Read settings and keys first, so that a wait for the database hides no mistake."""
    from registry.process import logs, service

    logs.set_up(name, OWN_PACKAGES)
    run_until_signalled(partial(service.run, name, main))
