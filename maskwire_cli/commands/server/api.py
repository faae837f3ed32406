"""`maskwire server api`."""

import click

from maskwire_cli.commands.server._service import Service, run_service


@click.command("api")
def command() -> None:
    """Serve the REST API."""
    from registry.api import app, rates, requests
    from registry.process import serving, settings

    (host, port), broker_url = settings.listen_address(), settings.device_broker_url()
    limits, proxies, drain = rates.Rates.from_environment(), settings.trusted_proxies(), settings.drain_seconds()

    async def work(service: Service) -> None:
        await serving.serve(
            requests.logged(rates.limited(app.create_app(service.database, broker_url), limits)),
            listener,
            service.stop,
            lambda: service.ready(f" on {host}:{port}"),
            proxies=proxies or serving.LOOPBACK,
            drain_seconds=drain,
        )

    with serving.listen(host, port, "the API (MASKWIRE_PORT)") as listener:
        run_service("api", work)
