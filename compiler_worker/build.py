"""What the worker runs for a publish and for a build."""

from dataclasses import dataclass
from typing import Any

from compiler_worker.compiler import Artifact, byte_vocabulary, compile_schema
from compiler_worker.verification import verify
from maskwire import Grammar, Vocabulary

# Raise it whenever the same input would give other bytes.
COMPILER_REVISION = 1


@dataclass(frozen=True)
class Build:
    artifact: Artifact
    samples: int


def check_schema(schema: Any) -> tuple[str, ...]:
    """The schema's warnings, or the SchemaError that no vocabulary would avoid."""
    return compile_schema(schema, byte_vocabulary()).warnings


def build_artifact(schema: Any, vocabulary: Vocabulary) -> Build:
    artifact = compile_schema(schema, vocabulary)
    return Build(artifact, verify(Grammar.from_bytes(artifact.data, vocabulary)))
