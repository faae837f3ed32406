"""The tasks that make files for devices: vocabulary packs, artifacts, patches and token maps."""

from compiler_worker import patches
from compiler_worker.build import build_artifact
from compiler_worker.compiler import compile_schema
from maskwire import TokenMap, Vocabulary
from maskwire.jsontools import jsontext
from maskwire.matching.file_format import with_optional_section
from maskwire.protocol.definitions import MAX_BLOB_BYTES
from maskwire.tasks import (
    BuildTask,
    BuiltArtifact,
    BuiltFile,
    PackTask,
    PatchTask,
    QuotaTask,
    QuotaVerdict,
    TaskError,
    TokenMapTask,
)


def make_pack(task: PackTask) -> BuiltFile:
    vocabulary = Vocabulary.from_tokens(task.tokens, eos_ids=task.eos_ids)
    return BuiltFile(*_both_forms("vocabulary pack", bytes(vocabulary.data)), vocabulary.fingerprint)


def make_artifact(task: BuildTask) -> BuiltArtifact:
    """Runs a build job: compiles a schema for one vocabulary, and verifies the artifact."""
    (schema, references), vocabulary = task.schema.load(), Vocabulary.from_bytes(task.pack)
    build = build_artifact(schema, vocabulary, references, has_quota=task.has_quota)
    data = bytes(build.artifact.data)
    if task.files:
        # An artifact's hash then stands for all that a device runs, also where two versions differ only in examples.
        data = with_optional_section(data, "FILE", jsontext.dumps(dict(sorted(task.files.items()))).encode())
    forms = _both_forms("artifact", data)
    made = build.artifact
    return BuiltArtifact(*forms, vocabulary.fingerprint, made.states, build.samples, made.warnings, made.worst_case)


def check_quota(task: QuotaTask) -> QuotaVerdict:
    schema, references = task.schema.load()
    artifact = compile_schema(schema, Vocabulary.from_bytes(task.pack), references=references)
    if refusal := artifact.over_quota:
        return QuotaVerdict(artifact.worst_case, refusal.reason, refusal.pointer)
    return QuotaVerdict(artifact.worst_case)


def make_patch(task: PatchTask) -> bytes | None:
    return patches.make_patch(task.base, task.target, task.compressed_size)


def make_token_map(task: TokenMapTask) -> BuiltFile:
    table = TokenMap.build(Vocabulary.from_bytes(task.local_pack), Vocabulary.from_bytes(task.remote_pack))
    return BuiltFile(*_both_forms("token map", bytes(table.data)), table.remote_fingerprint)


def _both_forms(what: str, data: bytes) -> tuple[bytes, bytes]:
    compressed = patches.compress(data)
    if (size := max(len(data), len(compressed))) > MAX_BLOB_BYTES:
        raise TaskError(f"the {what} takes {size:,} bytes; a device accepts at most {MAX_BLOB_BYTES:,}")
    return data, compressed
