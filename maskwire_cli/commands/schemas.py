"""`maskwire schemas` lists schemas and versions."""

import click
import msgspec

from maskwire.jsontools import jsontext
from maskwire.resources.origin import SchemaOrigin
from maskwire.resources.schemas import SchemaInfo, VersionInfo
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.render.jobs import describe_build
from maskwire_cli.render.output import json_option, print_result, printable, progress
from maskwire_cli.render.tables import format_table


@click.command("schemas")
@click.argument("name", required=False)
@click.argument("version", required=False)
@click.option("--search", metavar="WORDS", help="Search the names, titles, descriptions and fields of schemas.")
@click.option("--deleted", is_flag=True, help="Include deleted schemas and versions.")
@click.option("--origin", is_flag=True, help="Print the source code that the version was converted from.")
@click.option("--examples", is_flag=True, help="Print the version's examples as JSON Lines.")
@json_option
def command(
    name: str | None,
    version: str | None,
    search: str | None,
    deleted: bool,
    origin: bool,
    examples: bool,
    as_json: bool,
) -> None:
    """List the schemas, list the versions of NAME, or print one VERSION (or "latest")."""
    if search is not None and name is not None:
        raise click.UsageError("--search looks through all schemas, so it takes no NAME")
    if (origin or examples) and name is None:
        raise click.UsageError(f"{'--origin' if origin else '--examples'} needs NAME")
    if origin and examples:
        raise click.UsageError("give --origin or --examples, but not both")
    client = connect()
    if name is None:
        found = list(client.schemas(search, deleted=deleted))
        rows = [_row(each) for each in found]
        empty = "No schema matches." if search else "No schemas. Publish one with 'maskwire publish NAME FILE'."
        header = ("NAME", "VERSIONS", "LATEST", "ROLLED OUT", "MODE", "TITLE")
        print_result(as_json, {"schemas": found}, format_table(header, rows, empty))
    elif examples:
        rows_of_json = [jsontext.dumps(each.to_json()) for each in client.examples(name, version or "latest")]
        if not rows_of_json:
            progress(printable(f"{name} {version or 'latest'} has no examples"))
        if as_json:
            print_result(as_json, {"examples": [msgspec.Raw(row) for row in rows_of_json]}, "")
        else:
            click.echo("".join(f"{row}\n" for row in rows_of_json).encode(), nl=False)
    elif origin:
        source = client.origin(name, version or "latest", deleted=deleted)
        print_result(as_json, source, _describe_origin(source))
    elif version is None:
        versions = list(client.versions(name, deleted=deleted))
        print_result(as_json, {"versions": versions}, "\n".join(map(_describe, versions)))
    else:
        detail = client.version(name, version, deleted=deleted)
        if detail.deprecation:
            progress(printable(f"warning: {name} {detail.version} is deprecated: {detail.deprecation}"))
        print_result(as_json, detail, jsontext.dumps(jsontext.loads(bytes(detail.schema)), indent=2))


def _row(schema: SchemaInfo) -> list[object]:
    numbers = schema.latest or "deleted", schema.rolled_out or "-"
    marked = [each + " (deprecated)" * (each in schema.deprecated) for each in numbers]
    return [schema.name, schema.versions, *marked, schema.mode, schema.title or ""]


def _describe(version: VersionInfo) -> str:
    facts = {
        "deleted": version.deleted_at and f"{version.deleted_at:%F %T} UTC",
        "deprecated": version.deprecation,
        "converted from": version.language,
        "reason": version.reason,
        "breaking": version.breaks,
        "refers to": ", ".join(f"{each.name} {each.version}" for each in version.references),
        "examples": version.examples and f"{version.examples:,}",
        "adapters": ", ".join(each.base_name for each in version.adapters),
        "devices": version.devices and f"{version.devices:,}",
    }
    heading = f"{version.version}  {version.created_at:%F %T} UTC  by {version.published_by}"
    lines = [heading, *(f"{label}: {fact}" for label, fact in facts.items() if fact)]
    return "\n  ".join(map(printable, [*lines, *map(describe_build, version.builds)]))


def _describe_origin(origin: SchemaOrigin) -> str:
    lines = [f"{origin.file}:{origin.type} ({origin.language})"]
    for path, text in origin.files.items():
        lines += ["", f"==> {path} <==", *text.expandtabs(4).splitlines()]
    return "\n".join(map(printable, lines))
