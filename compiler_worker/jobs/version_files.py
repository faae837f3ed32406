"""The task that checks a new version's examples and adapters against its schema, and makes their files."""

from compiler_worker import patches
from maskwire import MaskwireError
from maskwire.labels.examples import dump_examples, parse_examples
from maskwire.protocol.definitions import EXAMPLES
from maskwire.tasks import FilesTask, PreparedFile, PreparedFiles
from maskwire.versioning.adapters import next_adapters
from maskwire.versioning.examples import next_examples


def make_files(task: FilesTask) -> PreparedFiles:
    before, (schema, references) = task.current.get(EXAMPLES, b""), task.schema.load()
    try:
        current = parse_examples(before, f"the examples of {task.source}")
        examples, warnings = next_examples(schema, references, current, task.source, task.examples)
        data = dump_examples(examples)
        kept = [each for kind, each in task.current.items() if kind != EXAMPLES]
        is_same = data == before and not task.pruned
        adapters, notes = next_adapters(schema, references, kept, task.source, task.adapters, is_same)
    except MaskwireError as error:
        return PreparedFiles(refusal=str(error))
    files = {EXAMPLES: PreparedFile(data, patches.compress(data), len(examples))} if data else {}
    for kind, (adapter, details) in adapters.items():
        files[kind] = PreparedFile(adapter, patches.compress(adapter), details=details)
    if adapters and not examples:
        notes.append("this version has no examples, so a device with another base model has nothing to learn from")
    return PreparedFiles(files, warnings + notes)
