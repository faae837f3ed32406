"""The part of `maskwire train` that runs in a registry: it starts a job, follows it, and prints its report."""

import time
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import asdict

from maskwire.client import Client, RegistryError
from maskwire.labels.examples import Example
from maskwire.protocol.messages import Blob
from maskwire.resources.schemas import AdapterDetails
from maskwire.resources.training import TrainingInfo, UnlabelledText
from maskwire.system.files import write_atomically
from maskwire_cli.render.output import print_result, print_warnings, printable, progress
from maskwire_cli.render.scores import describe_evaluation, wait_for_scores
from maskwire_cli.render.training import TrainingProgress, describe_adapter

POLL_SECONDS = 0.5


def start_job(client: Client, target: str, base: str | None, write: int, texts: Sequence[Example]) -> TrainingInfo:
    """Starts to train NAME or NAME@VERSION."""
    name, _, version = target.partition("@")
    label = [UnlabelledText(each.text, each.reference_time) for each in texts]
    job = client.train(name, version or "latest", base=base, write_examples=write, label=label)
    progress(printable(f"Job {job.id} trains {name} {job.version} on {job.base}."))
    return job


def newest_job(client: Client, target: str) -> TrainingInfo:
    name = target.partition("@")[0]
    if (job := next(client.trainings(name), None)) is None:
        raise RegistryError(f"{name} has no training job: start one with 'maskwire train {name}'")
    return job


def follow_job(client: Client, job: TrainingInfo) -> TrainingInfo:
    """Waits until the job ends, and prints its progress."""
    show, said = TrainingProgress(), None
    try:
        while not job.has_ended:
            if job.state == "running" and job.stage:
                show(job.stage, job.done, job.total)
            elif said != (said := _describe_state(job)):
                progress(printable(f"Job {job.id} is {said}."))
            time.sleep(POLL_SECONDS)
            job = client.training(job.name, job.id)
    except (KeyboardInterrupt, RegistryError):
        progress(printable(f"Job {job.id} goes on: run 'maskwire train {job.name}' with --status or --cancel."))
        raise
    return job


def print_job(client: Client, job: TrainingInfo, as_json: bool, score_seconds: int) -> None:
    """Prints a job's state and report, and the new version's score on the labelled cases. Raises if it has failed."""
    print_warnings(job.notes)
    title = f"Job {job.id}, for {job.name} {job.version}: {_describe_state(job)}"
    lines = [printable(f"Published {job.name} {job.published}" if job.published else title)]
    lines += describe_adapter(job.adapter) if job.adapter else []
    if not as_json:
        click.echo("\n  ".join(lines))
    published, evaluation, lines = job.published, None, []
    if published:
        evaluation = wait_for_scores(lambda: client.scores(job.name, published, against=job.version), score_seconds)
        advice = f"To compare it with {job.version}, add labelled cases: maskwire cases add {job.name} FILE"
        lines = describe_evaluation(evaluation, by_field=True) if evaluation.cases else [printable(advice)]
        lines.append(printable(f"To send it to devices: maskwire rollout start {job.name} {published}"))
    if lines or as_json:
        print_result(as_json, asdict(job) | {"evaluation": evaluation}, "\n".join(lines))
    if job.error:
        raise RegistryError(job.error)


def save_adapter(client: Client, adapter: AdapterDetails, path: Path) -> None:
    blob = Blob(adapter.sha256, adapter.size)
    if Blob.of(data := client.blob(blob)) != blob:
        raise RegistryError("the adapter was damaged on its way from the registry: try again with --status")
    write_atomically(path, data)
    progress(f"Wrote {path}.")


def _describe_state(job: TrainingInfo) -> str:
    if job.state == "queued":
        return f"waiting, because {job.warning}" if job.warning else "waiting for a trainer"
    return f"{job.stage}, {job.done:,} of {job.total:,}" if job.stage and job.total else job.state
