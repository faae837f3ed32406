"""`maskwire dev`."""

import shlex
from pathlib import Path

import click

from maskwire_cli.commands._shared.services import require_server_extra, run_until_signalled
from maskwire_cli.render import output

_PORT = click.IntRange(0, 65_535)


@click.command("dev")
@click.option("--dir", "directory", required=True, type=click.Path(path_type=Path), help="The folder for all state.")
@click.option("--port", type=_PORT, help="The API's port; 0 for any. Default: the last one used, or 8470.")
@click.option("--mqtt-port", type=_PORT, help="The broker's port; 0 for any. Default: the last one used, or 8471.")
@click.option("--model", type=click.Path(path_type=Path), help="The fleet's GGUF, for scores and the playground.")
@output.json_option
def command(directory: Path, port: int | None, mqtt_port: int | None, model: Path | None, as_json: bool) -> None:
    """Run the registry, a worker and a broker in one process, on loopback.

    Once it is ready it writes DIR/env, with the variables that the other commands read.
    """
    require_server_extra("dev")
    from maskwire_cli.dev.stack import run_dev

    def announce(url: str, broker: str) -> None:
        env = directory.absolute() / "env"
        hint = f"In another shell: set -a; . {shlex.quote(str(env))}; set +a"
        ui = f"The admin UI is at {url}/ui; sign in with the MASKWIRE_TOKEN in {env}"
        text = f"The registry is ready at {url}, and the broker at {broker}.\n{ui}\n{hint}"
        output.print_result(as_json, {"url": url, "ui": f"{url}/ui", "broker": broker, "env": str(env)}, text)

    run_until_signalled(lambda stop: run_dev(directory, port, mqtt_port, stop, announce, model))
