"""The two steps that the registry asks of the compiler: check a schema at publish, and build a verified artifact."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from compiler_worker.audit import audit
from compiler_worker.compiler import Artifact, byte_vocabulary, compile_schema
from compiler_worker.options import options_for
from compiler_worker.verification import verify
from maskwire import Grammar, SchemaError, Vocabulary

# Raise it whenever the same input would give other bytes.
COMPILER_REVISION = 4
_References = Mapping[str, Any] | None


class VerifiedArtifact(NamedTuple):
    """An artifact, with the number of documents on which it agreed with the validator."""

    artifact: Artifact
    samples: int


def check_schema(schema: Any, references: _References = None) -> tuple[str, ...]:
    """Returns the schema's warnings. Raises SchemaError if it cannot be published for any vocabulary."""
    warnings = compile_schema(schema, byte_vocabulary(), references=references).warnings
    if options_for(schema, {}).audit and (findings := audit(schema, references)):
        more = f", and {len(findings) - 1} more that `maskwire audit` lists" * (len(findings) > 1)
        reason = f"the schema asks for a clean audit, but it found {findings[0].rule}: {findings[0].message}{more}"
        raise SchemaError(reason, findings[0].pointer)
    return warnings


def build_artifact(
    schema: Any, vocabulary: Vocabulary, references: _References = None, *, has_quota: bool = True
) -> VerifiedArtifact:
    """Compiles a schema, and compares its masks with the validator. Raises SchemaError or VerificationError.

    A build that is over the schema's quota is refused. Without `has_quota`, it gets a warning instead.
    """
    artifact = compile_schema(schema, vocabulary, references=references)
    if artifact.over_quota and has_quota:
        raise artifact.over_quota
    if artifact.over_quota:
        artifact = replace(artifact, warnings=(*artifact.warnings, str(artifact.over_quota)))
    return VerifiedArtifact(artifact, verify(Grammar.from_bytes(artifact.data, vocabulary)))
