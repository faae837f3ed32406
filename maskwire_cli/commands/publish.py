"""`maskwire publish`."""

from pathlib import Path

import click

from maskwire.client import Client
from maskwire_cli import output
from maskwire_cli.commands.schemas import facts
from maskwire_cli.reporting import describe_build, raise_for_failed_builds, show, timeout_option, wait_for
from maskwire_cli.schema_files import read_schema


@click.command("publish")
@click.argument("name")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--version", help="The version to give it. Default: the next minor.")
@timeout_option
@output.json_option
def command(name: str, file: Path, version: str | None, timeout: int, as_json: bool) -> None:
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
    show(as_json, {**facts(detail), "created": job.result.created}, "\n  ".join([heading, *lines]))
    raise_for_failed_builds(job)
