"""`maskwire publish` and `maskwire schemas`."""

from pathlib import Path

import click
import msgspec

from maskwire import jsontext
from maskwire.client import Client
from maskwire.resources import VersionDetail
from maskwire_cli import output
from maskwire_cli.reporting import describe_build, raise_for_failed_builds, show, table, timeout_option, wait_for
from maskwire_cli.schema_files import read_schema


@click.command()
@click.argument("name")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--version", help="The version to give it. Default: the next minor.")
@timeout_option
@output.json_option
def publish(name: str, file: Path, version: str | None, timeout: int, as_json: bool) -> None:
    """Publish FILE as a version of the schema NAME, and wait for its builds.

    No device gets it until a rollout starts.
    """
    schema = read_schema(file)
    with Client.from_environment() as client:
        job = wait_for(client, client.publish(name, schema, version), timeout)
        assert job.result is not None and job.result.version is not None
        detail = client.version(name, job.result.version)
    for warning in dict.fromkeys([*detail.warnings, *(text for build in detail.builds for text in build.warnings)]):
        output.progress(f"warning: {warning}")
    heading = (
        f"Published {name} {detail.version}" if job.result.created else f"Already published as {name} {detail.version}"
    )
    lines = [describe_build(build) for build in detail.builds] or [
        "no builds yet: add a vocabulary with 'maskwire vocab add'"
    ]
    show(as_json, {**_facts(detail), "created": job.result.created}, "\n  ".join([heading, *lines]))
    raise_for_failed_builds(job)


@click.command()
@click.argument("name", required=False)
@click.argument("version", required=False)
@output.json_option
def schemas(name: str | None, version: str | None, as_json: bool) -> None:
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
            click.echo(jsontext.dumps({**_facts(detail), "schema": schema} if as_json else schema, indent=2))


def _facts(detail: VersionDetail) -> dict[str, object]:
    return {key: msgspec.to_builtins(value) for key, value in msgspec.structs.asdict(detail).items() if key != "schema"}
