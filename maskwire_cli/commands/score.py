"""`maskwire score` shows how right a version's values are on the schema's labelled cases."""

import sys

import click

from maskwire import MaskwireError
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.render.jobs import timeout_option
from maskwire_cli.render.output import json_option, print_result
from maskwire_cli.render.scores import describe_evaluation, wait_for_scores


@click.command("score")
@click.argument("name")
@click.argument("version", default="latest")
@click.option("--against", metavar="VERSION", help="Default: the version before, and those that devices run.")
@timeout_option
@json_option
def command(name: str, version: str, against: str | None, timeout: int, as_json: bool) -> None:
    """Score a version of the schema NAME on its labelled cases, and wait for the result.

    Exits 1 if there is no score.
    """
    client = connect()
    started = client.scores(name, version, against=against, start=True)
    if not started.cases:
        raise MaskwireError(f"{name} has no labelled cases: add some with 'maskwire cases add {name} FILE'")
    evaluation = wait_for_scores(lambda: client.scores(name, started.version or version, against=against), timeout)
    lines = [f"{name} {evaluation.version}", *describe_evaluation(evaluation, by_field=True)]
    print_result(as_json, evaluation, "\n".join(lines))
    sys.exit(0 if {report.state for report in evaluation.scores} == {"ready"} else 1)
