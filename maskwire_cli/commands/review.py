"""`maskwire review` judges the cases that devices report, and publishes the accepted ones as examples."""

from itertools import islice
from typing import get_args

import click

from maskwire.jsontools import jsontext
from maskwire.labels.examples import stated
from maskwire.resources.uplink import CaseState, CaseVerdict, ReviewCaseInfo
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.render.jobs import raise_for_failed_builds, timeout_option, wait_for_job
from maskwire_cli.render.output import json_option, print_result, print_warnings, printable, progress

_ID = click.IntRange(0, 2**53)
_ids_argument = click.argument("case_ids", metavar="ID...", type=_ID, nargs=-1, required=True)


@click.group("review")
def command() -> None:
    """Review the flagged, corrected and stopped cases that devices have reported."""


@command.command("list")
@click.argument("name")
@click.option("--state", type=click.Choice(get_args(CaseState)), default="waiting", help="Default: waiting.")
@click.option("--limit", type=click.IntRange(min=1), help="Print only this many. Default: all.")
@json_option
def list_cases(name: str, state: CaseState, limit: int | None, as_json: bool) -> None:
    """Print the cases of the schema NAME, least certain first."""
    client = connect()
    cases, counts = list(islice(client.reported_cases(name, state), limit)), client.review_summary(name).counts
    lines = [*map(_describe, cases), ", ".join(f"{count:,} {each}" for each, count in counts.items())]
    print_result(as_json, {"cases": cases, "counts": counts}, "\n".join(lines))


@command.command()
@click.argument("name")
@_ids_argument
@click.option("--document", metavar="JSON", help="Mend the case: this whole document takes the place of its own.")
@json_option
def accept(name: str, case_ids: tuple[int, ...], document: str | None, as_json: bool) -> None:
    """Accept cases as examples for the next version."""
    if document is not None and len(case_ids) > 1:
        raise click.UsageError("--document mends one case, so give one ID")
    try:
        mended = None if document is None else jsontext.loads(document)
    except jsontext.JSONTextError as error:
        raise click.BadParameter(str(error), param_hint="--document") from None
    if document is not None and mended is None:
        raise click.BadParameter("write {} if the text states nothing", param_hint="--document")
    _judge(name, case_ids, "accept", as_json, mended)
    progress(f"To make them examples, which reach every device, run: maskwire review publish {name}")


@command.command()
@click.argument("name")
@_ids_argument
@json_option
def confirm(name: str, case_ids: tuple[int, ...], as_json: bool) -> None:
    """Confirm that the guard should stop texts like these. Training then learns from them."""
    _judge(name, case_ids, "confirm", as_json)


@command.command()
@click.argument("name")
@_ids_argument
@json_option
def reject(name: str, case_ids: tuple[int, ...], as_json: bool) -> None:
    """Reject cases, so that nothing learns from them."""
    _judge(name, case_ids, "reject", as_json)


@command.command()
@click.argument("name")
@_ids_argument
@json_option
def reopen(name: str, case_ids: tuple[int, ...], as_json: bool) -> None:
    """Take back a verdict, so that the cases wait again."""
    _judge(name, case_ids, "reopen", as_json)


@command.command()
@click.argument("name")
@click.argument("case_id", metavar="[ID]", type=_ID, required=False)
@click.option("--device", metavar="ID", help="Delete all the cases of this device.")
@json_option
def delete(name: str, case_id: int | None, device: str | None, as_json: bool) -> None:
    """Delete a case for good. It stays out of later versions and training, even if a device sends it again."""
    if (case_id is None) == (device is None):
        raise click.UsageError("give either the ID of a case or --device")
    done = connect().delete_reported_cases(name, case_id, device=device)
    lines = [f"Cases deleted, with their copies: {done.deleted:,}"]
    if done.still_in:
        lines.append(
            f"A published version never changes, so {', '.join(done.still_in)} still has the text as an example."
        )
        lines.append(f"Run 'maskwire review publish {name}', roll the new version out, and then delete the old ones.")
    print_result(as_json, done, "\n".join(lines))


@command.command()
@click.argument("name")
@timeout_option
@json_option
def publish(name: str, timeout: int, as_json: bool) -> None:
    """Publish the latest version again, with the accepted cases as examples and without the deleted ones.

    Examples reach every device that runs the version. No device gets it until a rollout starts.
    """
    client = connect()
    job = wait_for_job(client, client.publish_reviewed(name), timeout)
    assert job.result is not None and job.result.version is not None and job.result.check is not None
    version, count = job.result.version, client.version(name, job.result.version).examples
    print_warnings(job.result.check.warnings)
    lines = [
        f"{'Published' if job.result.created else 'Already published as'} {name} {version}",
        f"examples: {count:,}",
    ]
    lines.append(f"next: maskwire score {name}, then maskwire rollout start {name} {version}")
    print_result(as_json, {"version": version, "created": job.result.created, "examples": count}, "\n  ".join(lines))
    raise_for_failed_builds(job)


def _judge(name: str, case_ids: tuple[int, ...], verdict: CaseVerdict, as_json: bool, document: object = None) -> None:
    """Prints each verdict at once, because a later case may be refused."""
    client, cases = connect(), []
    for case_id in case_ids:
        cases.append(case := client.judge_case(name, case_id, verdict, document))
        click.echo(f"Case {case.id}: {case.state}", err=as_json)
    if as_json:
        print_result(as_json, {"cases": cases}, "")


def _describe(case: ReviewCaseInfo) -> str:
    document = jsontext.dumps(stated(jsontext.loads(bytes(case.document))) or {})
    flags = ", ".join(
        f"{pointer or 'the document'} ({each.reason})" for pointer, each in case.fields.items() if each.reason
    )
    # A correction that came without the model's result has no confidence.
    sure = "" if case.kind == "corrected" and not case.confidence else f"  {case.confidence:.0%} sure"
    lines = [f"{case.id}  {case.kind}{sure}  {case.version}", case.text, document]
    is_open = bool(flags) and case.state not in ("accepted", "published")
    return "\n    ".join(map(printable, [*lines, *[f"flagged: {flags}"] * is_open]))
