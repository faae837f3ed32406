"""The two steps of a training job that run in a child. Their imports wait until the child has its environment."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from maskwire.errors import MaskwireError
from maskwire.extraction_tasks import ProgressCallback, TrainingTask
from maskwire.labels.examples import parse_examples

_Step = TypeVar("_Step", bound=Callable[..., object])


class FetchedBase(Struct):
    """A base model's folder. If it is of a kind that can be converted, also a GGUF of it, with its fingerprint."""

    folder: str
    quantised: str | None = None
    fingerprint: str | None = None


def with_variables(step: _Step, variables: Mapping[str, str]) -> _Step:
    os.environ.update(variables)
    return step


def fetch(task: TrainingTask, on_progress: ProgressCallback) -> FetchedBase:
    from device_agent.training import check_trainable
    from maskwire.adapter_file import base_fingerprint
    from maskwire_cli.hub.convert import quantisation_for
    from maskwire_cli.hub.models import fetch_base, quantised_base

    def report(message: str) -> None:
        on_progress("preparing the base model", 0, 0)

    schema, references = task.schema.load()
    check_trainable(schema, parse_examples(task.examples), references)
    folder = fetch_base(task.base, report)
    try:
        quantisation_for(folder)
    except MaskwireError:
        return FetchedBase(str(folder))
    model = quantised_base(task.base, report)
    return FetchedBase(str(folder), str(model), base_fingerprint(model))


def train(given: tuple[TrainingTask, Path, Path, int | None], on_progress: ProgressCallback) -> bytes:
    """Takes the task, the base's folder, the quantised file and the threads. Returns the adapter."""
    from device_agent.training import train_adapter
    from maskwire_cli.hub.models import base_name

    task, base, model, threads = given
    (schema, references), output = task.schema.load(), Path(task.work_dir, "adapter")
    train_adapter(
        schema,
        parse_examples(task.examples),
        base=base,
        base_name=base_name(task.base),
        model=model,
        output=output,
        work_dir=output.parent,
        references=references,
        stopped=task.stopped,
        threads=threads,
        progress=on_progress,
    )
    return output.read_bytes()
