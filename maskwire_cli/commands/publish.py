"""`maskwire publish` publishes a file as a new version of a schema."""

from pathlib import Path

import click
import msgspec

from maskwire import MaskwireError
from maskwire.client import PublishRefused
from maskwire.jsontools import jsontext
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.commands._shared.projects import open_project, output_form, project_options
from maskwire_cli.commands._shared.schema_files import base_option, read_schema_file, schema_options
from maskwire_cli.commands._shared.version_examples import adapter_options, examples_options, read_sent_examples
from maskwire_cli.project.names import near_name_warnings
from maskwire_cli.render.checks import describe_check, removal_warnings
from maskwire_cli.render.jobs import describe_build, raise_for_failed_builds, timeout_option, wait_for_job
from maskwire_cli.render.output import json_option, print_result, print_warnings, printable, progress
from maskwire_cli.render.scores import describe_evaluation, score_timeout_option, wait_for_scores
from maskwire_cli.render.training import describe_adapter

SCORE_SECONDS = 60


@click.command("publish")
@click.argument("name", required=False)
@click.argument("file", type=click.Path(), required=False, metavar="[FILE[:TYPE]]")
@click.option("--version", help="Its version number. A new major allows a breaking change. Default: automatic.")
@base_option
@click.option("--reason", help="Why you publish it. This is stored with the version.")
@examples_options
@adapter_options
@project_options
@timeout_option
@score_timeout_option(SCORE_SECONDS)
@schema_options
@json_option
def command(
    name: str | None,
    file: str | None,
    version: str | None,
    base: str | None,
    reason: str | None,
    examples: Path | None,
    add_examples: Path | None,
    no_examples: bool,
    adapter: Path | None,
    no_adapters: bool,
    project: Path | None,
    form: str,
    summary: Path | None,
    timeout: int,
    score_timeout: int,
    encoding: str | None,
    defer: tuple[str, ...],
    as_json: bool,
) -> None:
    """Publish FILE as a version of the schema NAME, and wait for its builds.

    To change only the latest version's examples or adapters, leave out FILE. No device gets a version until a rollout
    starts.
    With no arguments, checks every schema in the project file, maskwire.toml, and publishes them if all pass.
    """
    if name is None:
        _publish_project(project, reason, timeout, score_timeout, output_form(form, as_json), summary)
        return
    if project or summary or form != "text":
        raise click.UsageError("--project, --format and --summary are for a whole project, so give no NAME or FILE")
    if file is None and (defer or not (examples or add_examples or no_examples or adapter or no_adapters)):
        raise click.UsageError("give FILE, unless you change only the examples or the adapters")
    source = read_schema_file(file, encoding, defer, library=True) if file is not None else None
    client = connect()
    if source is not None:
        schema, origin = source.schema, source.origin
    else:
        latest = client.version(name, base or "latest")
        base = base if version else latest.version
        schema = jsontext.loads(bytes(latest.schema))
        origin = client.origin(name, latest.version) if latest.language else None
    sent = read_sent_examples(examples, add_examples, no_examples, schema, client)
    try:
        job = client.publish(
            name, schema, version, reason or None, origin, base=base, adapter=adapter, no_adapters=no_adapters, **sent
        )
        job = wait_for_job(client, job, timeout)
    except PublishRefused as refused:
        if as_json:
            print_result(as_json, refused.report, "")
        for line in describe_check(refused.report, name):
            progress(line)
        raise
    assert job.result is not None and job.result.version is not None and job.result.check is not None
    detail, report = client.version(name, job.result.version, deleted=True), job.result.check
    warnings = [*report.warnings, *(text for build in detail.builds for text in build.warnings)]
    warnings += near_name_warnings(client, name, report)
    if job.result.created and base is None:
        warnings += removal_warnings(report, name)
    if detail.deprecation:
        warnings.append(f"{name} {detail.version} is deprecated: {detail.deprecation}")
    print_warnings(warnings)
    lines = [f"{'Published' if job.result.created else 'Already published as'} {name} {detail.version}"]
    if report.previous:
        lines.append(printable(f"breaking: {detail.breaks}" if detail.breaks else f"{report.step}: {report.reason}"))
    if detail.examples:
        lines.append(f"examples: {detail.examples:,}")
    lines += (line for each in detail.adapters for line in describe_adapter(each))
    lines += map(describe_build, detail.builds)
    if not detail.builds:
        lines.append("no builds yet: add a vocabulary with 'maskwire vocab add'")
    facts = {key: value for key, value in msgspec.structs.asdict(detail).items() if key != "schema"}
    if not as_json:
        click.echo("\n  ".join(lines))
    evaluation = wait_for_scores(lambda: client.scores(name, detail.version), score_timeout)
    if (scores := describe_evaluation(evaluation, by_field=True)) or as_json:
        facts |= {"created": job.result.created, "check": report, "evaluation": evaluation}
        print_result(as_json, facts, "\n".join(scores))
    raise_for_failed_builds(job)


def _publish_project(
    path: Path | None, reason: str | None, timeout: int, score_timeout: int, form: str, summary: Path | None
) -> None:
    from maskwire_cli.project.checking import ProjectCheck
    from maskwire_cli.project.lock import ProjectLock
    from maskwire_cli.project.output import has_errors, print_outcomes
    from maskwire_cli.project.publishing import publish_project

    project = open_project(path, ["reason"])
    check = ProjectCheck(project, ProjectLock.of(project), connect(), timeout)
    outcomes = check.run()
    if has_errors(outcomes):
        failure = "nothing was published, because a schema did not pass"
    elif publish_project(check, outcomes, reason or None, score_timeout):
        failure = "a build failed"
    else:
        failure = "publishing stopped before the end; run it again to publish the rest"
    print_outcomes(outcomes, form, summary)
    if has_errors(outcomes):
        raise MaskwireError(failure)
