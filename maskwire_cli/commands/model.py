"""`maskwire model`: adds models to the registry, and rolls them out."""

import time
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict

from maskwire.client import DEFAULT_WAIT_SECONDS, Client
from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import LANGUAGE, PROJECTOR, role_title
from maskwire.resources.evaluation import Evaluation
from maskwire.resources.labels import parse_selector
from maskwire.resources.vocabularies import RegisteredModel
from maskwire_cli.commands import rollout as rollouts
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.render import output
from maskwire_cli.render.jobs import PROGRESS_SECONDS, timeout_option, wait_for_job
from maskwire_cli.render.rollouts import describe_preview, describe_title
from maskwire_cli.render.scores import describe_evaluation, wait_for_scores
from maskwire_cli.render.tables import format_table

_score_timeout_option = click.option(
    "--score-timeout",
    type=click.IntRange(min=0),
    default=4 * DEFAULT_WAIT_SECONDS,
    show_default=True,
    help="Seconds to wait for the scores on the labelled cases. Scoring goes on after that.",
)


@click.group("model")
def command() -> None:
    """Add models to the registry, and send them to devices in stages."""


@command.command()
@click.argument("name")
@click.argument("source", metavar="MODEL", type=click.Path())
@click.option("--for", "language_model", metavar="NAME", help="For a projector: the model that it was trained with.")
@timeout_option
@output.json_option
def add(name: str, source: str, language_model: str | None, timeout: int, as_json: bool) -> None:
    """Upload MODEL as NAME. No device gets it yet.

    MODEL is the GGUF file of a language model or of an image projector, or a Whisper speech model: a whisper.cpp file,
    a folder, or a name on the hub such as openai/whisper-base. Every version is built for a language model.
    """
    client, next_report = connect(), time.monotonic() + PROGRESS_SECONDS

    def on_progress(sent: int, size: int) -> None:
        nonlocal next_report
        if time.monotonic() >= next_report:
            next_report = time.monotonic() + PROGRESS_SECONDS
            output.progress(f"uploading: {_size(sent)} of {_size(size)}")

    added = client.add_model(name, _file_of(source), on_progress, language_model=language_model)
    job = wait_for_job(client, added.job, timeout) if added.job else None
    builds, failed = (job.builds, job.builds_failed) if job else (0, 0)
    # A version that no device runs may fail without harm. A rollout checks the others.
    output.print_warnings(each.detail for each in (job.build_errors if job else ()))
    built = f"; {builds - failed} of {builds} versions built" if builds else ""
    text = f"{'Added' if added.created else 'Already known:'} {_summary(added.model)}{built}"
    data = {**asdict(added.model), "created": added.created, "builds": builds, "builds_failed": failed}
    output.print_result(as_json, data, text)


@command.command("list")
@output.json_option
def list_models(as_json: bool) -> None:
    """List the models, with how many devices run each."""
    found = list(connect().models())
    rows = [
        (each.name, _role(each), _kind(each), _size(each.size), each.sha256[:12], f"{each.devices:,}") for each in found
    ]
    empty = "No models. Add one with 'maskwire model add NAME MODEL.gguf'."
    output.print_result(
        as_json, found, format_table(("NAME", "ROLE", "KIND", "SIZE", "SHA-256", "DEVICES"), rows, empty)
    )


@command.command()
@click.argument("name")
@output.json_option
def show(name: str, as_json: bool) -> None:
    """Show the model NAME, and its rollouts."""
    client = connect()
    model = client.model(name)
    lines = [_summary(model), f"SHA-256: {model.sha256}"]
    lines += [f"vocabulary: {model.vocabulary}"] if model.vocabulary else []
    lines += [f"added by {model.added_by} at {model.added_at:%F %T}Z", f"devices that run it: {model.devices:,}"]
    lines += [f"rollout of {describe_title(each)}: {each.state}" for each in client.rollouts(name)]
    output.print_result(as_json, model, "\n  ".join(lines))


@command.command()
@click.argument("name")
@output.json_option
def remove(name: str, as_json: bool) -> None:
    """Remove the model NAME and its file. No rollback can return to it afterwards."""
    removed = connect().remove_model(name)
    output.print_result(as_json, removed, f"Removed {_summary(removed)}")


@command.command()
@click.argument("name")
@rollouts.label_option
@_score_timeout_option
@output.json_option
def score(name: str, labels: tuple[str, ...], score_timeout: int, as_json: bool) -> None:
    """Score the model NAME on each schema's labelled cases, beside the models that the devices run.

    It exits with 1 if a rollout would need a reason.
    """
    if (role := (client := connect()).model(name).role) != LANGUAGE:
        raise MaskwireError(f"{name} is a {role_title(role)}, and only a language model is scored: cases are texts")
    scores = _scores(client, name, parse_selector(labels), score_timeout)
    lines = describe_evaluation(scores, by_field=True) or ["No schema that these devices run has labelled cases."]
    output.print_result(as_json, scores, "\n".join(lines))
    if scores.objection:
        raise MaskwireError(scores.objection)


@command.command()
@click.argument("name")
@rollouts.plan_options
@rollouts.wait_option
@click.option("--preview", is_flag=True, help="Show which devices each stage would reach, and start nothing.")
@_score_timeout_option
def rollout(name: str, wait: bool, preview: bool, score_timeout: int, as_json: bool, **plan: Any) -> None:
    """Roll out the model NAME. A language model is first scored on the labelled cases. No model has a shadow stage.

    Follow and control it with 'maskwire rollout' and 'maskwire rollback', under the model's name.
    """
    client, request = connect(), rollouts.rollout_request(name, **plan)
    client.model(name)
    # A mistake in the options should not wait for the scores.
    found = client.preview_rollout(name, request)
    if preview:
        output.print_result(as_json, found, describe_preview(found))
        return
    if (objection := _scores(client, name, request.labels, score_timeout).objection) and request.reason:
        output.print_warnings([objection])
    rollouts.start_and_show(client, name, request, wait, as_json)


def _file_of(source: str) -> Path:
    if (path := Path(source)).is_file() or path.suffix == ".gguf":
        return path
    from maskwire_cli.hub.speech import speech_model

    return speech_model(source, output.progress)


def _scores(client: Client, name: str, labels: dict[str, list[str]], timeout: int) -> Evaluation:
    client.model_scores(name, labels, start=True)
    return wait_for_scores(lambda: client.model_scores(name, labels), timeout)


def _summary(model: RegisteredModel) -> str:
    role = "" if model.role == LANGUAGE else f"{_role(model)}, "
    return f"{model.name} ({model.sha256[:12]}): {role}{_kind(model)}, {_size(model.size)}"


def _role(model: RegisteredModel) -> str:
    if model.role != PROJECTOR:
        return model.role
    return f"projector for {' or '.join(model.language_models) or 'a removed model'}"


def _kind(model: RegisteredModel) -> str:
    return f"{model.architecture} {model.quantisation}".strip()


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
