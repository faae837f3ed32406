"""Waits for the registry's jobs, and describes their builds."""

import time

import click

from maskwire.client import DEFAULT_WAIT_SECONDS, Client, RegistryError
from maskwire.resources.common import JobInfo
from maskwire.resources.vocabularies import BuildInfo
from maskwire_cli.render import output

PROGRESS_SECONDS = 5

timeout_option = click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=DEFAULT_WAIT_SECONDS,
    show_default=True,
    help="Seconds to wait for the registry to finish.",
)


def describe_build(build: BuildInfo) -> str:
    """Returns one line with a build's size and worst case, or with its error."""
    if build.error is not None:
        return f"{build.vocabulary_name}: failed: {build.error}"
    sizes = f"{build.size:,} bytes ({build.compressed_size:,} compressed)"
    sizes += f", at worst {build.worst_case}" if build.worst_case else ""
    return f"{build.vocabulary_name}: {sizes}, {build.states:,} states, checked on {build.samples:,} samples"


def wait_for_job(client: Client, job: JobInfo, timeout: int) -> JobInfo:
    """Waits for a job and its builds, and prints their state every few seconds."""
    next_report = time.monotonic() + PROGRESS_SECONDS

    def on_poll(job: JobInfo) -> None:
        nonlocal next_report
        if time.monotonic() >= next_report:
            next_report = time.monotonic() + PROGRESS_SECONDS
            if job.builds:
                output.progress(f"building: {job.builds - job.builds_unfinished} of {job.builds} done")
            else:
                output.progress(f"job {job.id} is {'waiting for a worker' if job.state == 'queued' else job.state}")

    return client.wait(job, timeout, on_poll)


def raise_for_failed_builds(job: JobInfo) -> None:
    """Raises a RegistryError with the first failure, if any of the job's builds failed."""
    if job.build_errors:
        first = job.build_errors[0]
        place = "" if first.pointer is None else f" (at {first.pointer or 'the root'})"
        others = f"; {job.builds_failed} of {job.builds} builds failed" if job.builds > 1 else ""
        raise RegistryError(f"{first.detail}{place}{others}")
