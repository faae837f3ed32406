"""`maskwire drift`: shows drift advice, and writes the suggested schema or opens a pull request for it."""

import difflib
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

import click
import msgspec

from maskwire import MaskwireError
from maskwire.client import DEFAULT_WAIT_SECONDS
from maskwire.jsontools import jsontext
from maskwire.jsontools.editing import rewrite_json
from maskwire.resources.rollouts import DriftReport
from maskwire.system.files import write_atomically
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.drift.forges import FORGES
from maskwire_cli.drift.markdown import describe_advice
from maskwire_cli.render import output
from maskwire_cli.render.scores import score_timeout_option


@click.command("drift")
@click.argument("name")
@click.argument("version", required=False)
@click.option(
    "--output", "-o", "file", type=click.Path(dir_okay=False, path_type=Path), help="Write the suggested schema here."
)
@click.option(
    "--pull-request", is_flag=True, help="Commit the change to a branch, and open or update its pull request."
)
@click.option("--file", "source", metavar="FILE", help="The schema's file in git. Default: from maskwire.toml.")
@click.option("--remote", default="origin", show_default=True, help="The git remote to push to.")
@click.option("--target", metavar="BRANCH", help="The branch to merge into. Default: the remote's default branch.")
@click.option("--forge", type=click.Choice(list(FORGES)), help="Default: from the remote's address, or from the CI.")
@click.option("--api-url", metavar="URL", help="The forge's REST API. Default: likewise.")
@click.option("--repository", metavar="OWNER/NAME", help="The repository on the forge. Default: likewise.")
@score_timeout_option(DEFAULT_WAIT_SECONDS)
@output.json_option
def command(
    name: str, version: str | None, file: Path | None, pull_request: bool, as_json: bool, **options: Any
) -> None:
    """Show the fields of the schema NAME that no longer fit, and the change that would help, as Markdown.

    VERSION defaults to the one that most devices run. --pull-request reads GITHUB_TOKEN or GITLAB_TOKEN, and does not
    touch your working tree.
    """
    if pull_request and file:
        raise click.UsageError("--pull-request writes no file here; name the schema's file with --file, not --output")
    given = (key for key in ("source", "target", "forge", "api_url", "repository") if options[key])
    if not pull_request and any(given):
        raise click.UsageError("--file, --target, --forge, --api-url and --repository need --pull-request")
    client = connect()
    report = client.drift(name, version)
    published = jsontext.loads(bytes(client.version(name, report.version).schema))
    suggested = jsontext.loads(bytes(report.schema))
    if pull_request:
        from maskwire_cli.drift.pull_request import PullRequestOptions, propose

        outcome = propose(client, report, published, PullRequestOptions(options.pop("source"), **options))
        said = f"No pull request is opened: {outcome.reason}" if outcome.reason else f"Pull request {outcome.action}"
        lines = [] if report.advice else [_describe(report, published, suggested)]
        lines.append(output.printable(f"{said}: {outcome.url}" if outcome.url else said))
        output.print_result(as_json, msgspec.structs.asdict(report) | {"pull_request": outcome}, "\n".join(lines))
        return
    if file and suggested is None:
        output.progress(f"no change is suggested, so {file} is not written")
    elif file:
        _write(file, published, suggested, f"{name} {report.version}")
        output.progress(f"wrote {file}; 'maskwire check {name} {file}' says whether it needs a new major")
    output.print_result(as_json, report, _describe(report, published, suggested))


def _write(file: Path, published: Any, suggested: Any, title: str) -> None:
    """Writes the suggested schema. It replaces a file only if that holds the published version, so no edit is lost."""
    if file.suffix.lower() != ".json":
        raise MaskwireError(f"the suggested schema is JSON, so name a .json file, not {file}")
    text = jsontext.dumps(suggested, indent=2) + "\n"
    if file.exists():
        data = file.read_bytes().removeprefix(BOM_UTF8)
        try:
            # Compare as text, because the order of keys is part of a schema.
            replaceable = jsontext.dumps(jsontext.loads(data)) in map(jsontext.dumps, (published, suggested))
        except jsontext.JSONTextError:
            replaceable = False
        if not replaceable:
            raise MaskwireError(f"{file} differs from {title} as published, so it is not overwritten: name a new file")
        text = rewrite_json(data.decode(), suggested)
    write_atomically(file.resolve(), text.encode())


def _describe(report: DriftReport, published: Any, suggested: Any) -> str:
    title = f"{report.name} {report.version}"
    if report.missing:
        return f"{title}: there is no advice yet, because {report.missing}"
    if not report.advice:
        return f"{title}: no drift in {report.fields:,} fields over {report.documents:,} documents"
    lines = [f"## Drift in {title}", "", f"From {report.documents:,} documents on devices.", ""]
    lines += describe_advice(report.advice)
    if suggested is not None:
        before, after = (jsontext.dumps(schema, indent=2).split("\n") for schema in (published, suggested))
        lines += ["", "```diff", *difflib.unified_diff(before, after, title, "suggested", lineterm=""), "```"]
    return "\n".join(lines)
