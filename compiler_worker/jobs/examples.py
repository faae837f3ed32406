"""The task that checks a new version's examples against its schema, and makes their file."""

from compiler_worker import patches
from maskwire import MaskwireError
from maskwire.labels.examples import dump_examples, parse_examples
from maskwire.tasks import ExamplesFile, ExamplesTask
from maskwire.versioning.examples import next_examples


def make_examples(task: ExamplesTask) -> ExamplesFile:
    try:
        current = parse_examples(task.current, f"the examples of {task.source}")
        examples, warnings = next_examples(*task.schema.load(), current, task.source, task.change)
        data = dump_examples(examples)
    except MaskwireError as error:
        return ExamplesFile(refusal=str(error))
    return ExamplesFile(data, patches.compress(data), len(examples), warnings)
