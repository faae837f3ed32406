"""The part of `maskwire train` that runs in a registry: it starts a job, follows it, and prints its report."""

import time
from collections.abc import Sequence

from maskwire.client import Client, RegistryError
from maskwire.labels.examples import Example
from maskwire.resources.training import TrainingInfo, UnlabelledText
from maskwire_cli.render.adapters import describe_adapter
from maskwire_cli.render.output import print_result, print_warnings, printable, progress

POLL_SECONDS = 0.5
PROGRESS_SECONDS = 5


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
    """Waits until the job ends. It prints each new stage at once, and a stage's progress every few seconds."""
    shown, stage, next_report = None, None, 0.0
    try:
        while not job.has_ended:
            line = job.warning or _describe_progress(job)
            if line != shown and ((job.state, job.stage) != stage or time.monotonic() >= next_report):
                shown, stage, next_report = line, (job.state, job.stage), time.monotonic() + PROGRESS_SECONDS
                progress(printable(line))
            time.sleep(POLL_SECONDS)
            job = client.training(job.name, job.id)
    except (KeyboardInterrupt, RegistryError):
        progress(printable(f"Job {job.id} goes on: run 'maskwire train {job.name}' with --status or --cancel."))
        raise
    return job


def print_job(job: TrainingInfo, as_json: bool) -> None:
    """Prints a job's state and report, and raises if it has failed."""
    print_warnings([*job.notes, *filter(None, [job.warning])])
    if job.published:
        lines = [f"Published {job.name} {job.published}"]
    else:
        lines = [f"Job {job.id}, for {job.name} {job.version}: {_describe_progress(job)}"]
    lines += [describe_adapter(job.adapter)] if job.adapter else []
    if job.state == "succeeded":
        lines.append(f"No device has it until you run: maskwire rollout start {job.name} {job.published}")
    print_result(as_json, job, "\n  ".join(map(printable, lines)))
    if job.error:
        raise RegistryError(job.error)


def _describe_progress(job: TrainingInfo) -> str:
    if job.state == "running" and job.stage:
        return f"{job.stage}: {job.done:,} of {job.total:,}" if job.total else job.stage
    return "waiting for a trainer" if job.state == "queued" else job.state
