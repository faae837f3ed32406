"""The entry point: finds a command, and turns errors into one line and an exit status."""

import importlib
import sys

import click

from maskwire.errors import MaskwireError

# A command's module is imported only when it is asked for, so that a device does not load the server.
_COMMANDS = {
    "agent": "agent:agent",
    "audit": "compile:audit_command",
    "compile": "compile:compile_command",
    "demo": "demo:demo",
    "dev": "dev:dev",
    "devices": "devices:devices",
    "generate": "generate:generate",
    "publish": "schemas:publish",
    "rollback": "rollouts:rollback",
    "rollout": "rollouts:rollout",
    "schemas": "schemas:schemas",
    "server": "server:server",
    "vocab": "vocab:vocab",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, attribute = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"maskwire_cli.commands.{module}"), attribute)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="maskwire")
def cli() -> None:
    """Publish JSON Schemas, patch them onto devices, and generate under them."""


def main() -> None:
    try:
        cli(prog_name="maskwire")
    except (MaskwireError, OSError) as error:
        click.echo("error: " + " ".join(str(error).splitlines()), err=True)
        sys.exit(1)
