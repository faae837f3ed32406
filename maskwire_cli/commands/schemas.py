"""`maskwire schemas`."""

import click
import msgspec

from maskwire import jsontext
from maskwire.client import Client
from maskwire.resources.schemas import VersionDetail
from maskwire_cli import output
from maskwire_cli.reporting import describe_build, show, table


@click.command("schemas")
@click.argument("name", required=False)
@click.argument("version", required=False)
@output.json_option
def command(name: str | None, version: str | None, as_json: bool) -> None:
    """List the schemas, list the versions of NAME, or print one VERSION (or "latest")."""
    with Client.from_environment() as client:
        if name is None:
            found = list(client.schemas())
            rows = [(each.name, each.versions, each.latest, each.rolled_out or "-") for each in found]
            empty = "No schemas. Publish one with 'maskwire publish NAME FILE'."
            show(as_json, {"schemas": found}, table(("NAME", "VERSIONS", "LATEST", "ROLLED OUT"), rows, empty))
        elif version is None:
            versions = list(client.versions(name))
            lines = [
                "\n  ".join([f"{each.version}  {each.created_at:%F %T} UTC", *map(describe_build, each.builds)])
                for each in versions
            ]
            show(as_json, {"versions": versions}, "\n".join(lines))
        else:
            detail = client.version(name, version)
            # `jsontext` keeps the schema's numbers exact, which the usual JSON output would not.
            schema = jsontext.loads(bytes(detail.schema))
            click.echo(jsontext.dumps({**facts(detail), "schema": schema} if as_json else schema, indent=2))


def facts(detail: VersionDetail) -> dict[str, object]:
    return {key: msgspec.to_builtins(value) for key, value in msgspec.structs.asdict(detail).items() if key != "schema"}
