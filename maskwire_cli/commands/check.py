"""`maskwire check` shows what a publish would do, and publishes nothing."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec

from maskwire import MaskwireError, SchemaError
from maskwire.client import DEFAULT_WAIT_SECONDS
from maskwire.protocol.definitions import check_version
from maskwire.resources.checks import DEFAULT_MODE, CheckReport, Mode
from maskwire.versioning.history import FIRST_VERSION
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.commands._shared.projects import open_project, output_form, project_options
from maskwire_cli.commands._shared.schema_files import base_option, read_schema_file, schema_options
from maskwire_cli.commands._shared.version_examples import adapter_options, examples_options, read_sent_examples
from maskwire_cli.project.names import near_name_warnings
from maskwire_cli.render.checks import describe_check, summarise
from maskwire_cli.render.jobs import timeout_option, wait_for_job
from maskwire_cli.render.output import json_option, print_error, print_result, print_warnings, printable
from maskwire_cli.render.scores import describe_evaluation, score_timeout_option, wait_for_scores

REFUSED = 1
COULD_NOT_CHECK = 2


@click.command("check")
@click.argument("arguments", nargs=-1, metavar="[[NAME] FILE[:TYPE]]")
@click.option("--version", help="The version number that you would publish it as.")
@base_option
@click.option("--against", type=click.Path(), help="Compare with this file, and use no registry.")
@click.option("--against-version", metavar="VERSION", help=f"The --against file's version. Default: {FIRST_VERSION}.")
@click.option("--mode", type=click.Choice(Mode, case_sensitive=False), help=f"For --against. Default: {DEFAULT_MODE}.")
@examples_options
@adapter_options
@project_options
@click.option("--offline", is_flag=True, help="Check a project with no registry, and so only for faults.")
@timeout_option
@score_timeout_option(DEFAULT_WAIT_SECONDS)
@schema_options
@json_option
def command(
    arguments: tuple[str, ...],
    version: str | None,
    base: str | None,
    against: str | None,
    against_version: str | None,
    mode: Mode | None,
    examples: Path | None,
    add_examples: Path | None,
    no_examples: bool,
    adapter: Path | None,
    no_adapters: bool,
    project: Path | None,
    form: str,
    summary: Path | None,
    offline: bool,
    timeout: int,
    score_timeout: int,
    encoding: str | None,
    defer: tuple[str, ...],
    as_json: bool,
) -> None:
    """Find out what publishing FILE as the schema NAME would do, and how it scores on the labelled cases.

    Exits 0 if it would be admitted, 1 if it would be refused, and 2 if that could not be checked. With --against, NAME
    may be left out. With no arguments, checks every schema in the project file, maskwire.toml.
    """
    form = output_form(form, as_json)
    if not arguments:
        sys.exit(_check_project(project, offline, timeout, score_timeout, form, summary))
    if project or offline:
        raise click.UsageError("--project and --offline are for a whole project, so give no NAME or FILE")
    if len(arguments) > 2 or (len(arguments) == 1 and against is None):
        raise click.UsageError("give NAME and FILE, or FILE and --against OLD_FILE")
    if against is None and (mode or against_version):
        raise click.UsageError("--mode and --against-version need --against; without it, the registry supplies both")
    if against and (adapter or no_adapters):
        raise click.UsageError("--adapter and --no-adapters need a registry, so leave out --against")
    if against and base:
        raise click.UsageError("--base needs a registry; with --against, give --against-version")
    name, file = arguments[0] if len(arguments) == 2 else "schema", arguments[-1]
    evaluation = None
    with _errors_as_status():
        source = read_schema_file(file, encoding, defer, library=True)
        schema = source.schema
        if against is None:
            client = connect()
            sent = read_sent_examples(examples, add_examples, no_examples, schema, client)
            job = wait_for_job(
                client,
                client.check(name, schema, version, base=base, adapter=adapter, no_adapters=no_adapters, **sent),
                timeout,
            )
            assert job.result is not None and job.result.check is not None
            if (report := job.result.check).admitted:
                evaluation = wait_for_scores(lambda: client.check_scores(name, job.id), score_timeout)
            report.warnings += near_name_warnings(client, name, report)
        else:
            from compiler_worker.jobs.checks import check_against

            old, stated = check_version(against_version or FIRST_VERSION), version and check_version(version)
            old_schema = read_schema_file(against, encoding, defer, library=True).schema
            sent = read_sent_examples(examples, add_examples, no_examples, schema, None)
            given = sent.get("examples") or sent.get("add_examples") or []
            report = check_against(name, schema, stated, against, old_schema, old, mode or DEFAULT_MODE, given)
        if summary or form not in ("text", "json"):
            from maskwire_cli.project.output import print_report

            print_report(name, file, source, report, evaluation, form, summary)
            if form not in ("text", "json"):
                sys.exit(0 if report.admitted else REFUSED)

    print_warnings(report.warnings)
    lines = describe_check(report, name, against)
    lines += [f"Examples: {report.examples:,}"] if report.examples else []
    lines += [f"At worst {report.worst_case}, with the largest vocabulary"] if report.worst_case else []
    lines += describe_evaluation(evaluation, by_field=True)
    facts = msgspec.structs.asdict(report) | {"evaluation": evaluation}
    print_result(as_json, facts, "\n".join([*lines, printable(_conclusion(report))]))
    sys.exit(0 if report.admitted else REFUSED)


def _check_project(path: Path | None, offline: bool, timeout: int, scores: int, form: str, summary: Path | None) -> int:
    from maskwire_cli.project.checking import ProjectCheck
    from maskwire_cli.project.lock import ProjectLock
    from maskwire_cli.project.output import has_errors, print_outcomes
    from maskwire_cli.project.reading import check_offline

    with _errors_as_status():
        project = open_project(path, ["offline"])
        lock = ProjectLock.of(project)
        if offline:
            outcomes = check_offline(project, lock)
        else:
            check = ProjectCheck(project, lock, connect(), timeout)
            outcomes = check.run()
            check.add_scores(scores)
        print_outcomes(outcomes, form, summary)
    return REFUSED if any(each.state == "refused" for each in outcomes) else COULD_NOT_CHECK * has_errors(outcomes)


@contextmanager
def _errors_as_status() -> Iterator[None]:
    try:
        yield
    except (MaskwireError, OSError) as error:
        print_error(error)
        sys.exit(COULD_NOT_CHECK)
    except click.UsageError:
        raise
    except Exception:
        # Python's own status for a crash is 1, which a CI job would take for a verdict.
        traceback.print_exc()
        sys.exit(COULD_NOT_CHECK)


def _conclusion(report: CheckReport) -> str:
    if report.pointer is not None:
        return f"Refused: {SchemaError(report.reason, report.pointer)}"
    if not report.admitted:
        return f"Refused: {summarise(report)}"
    if report.step == "none":
        return f"Unchanged: {report.reason}"
    if report.step == "major" or any(finding.blocking for finding in report.findings):
        return f"Admitted as {report.version}, a breaking change"
    step = f", a {report.step} change" if report.previous else ""
    return f"Admitted as {report.version}{step}: {report.reason}"
