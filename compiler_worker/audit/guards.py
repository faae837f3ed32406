"""The audit of a schema's sensitive marks. It reads the automaton, and trusts nothing that the compiler says of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from compiler_worker.backend.guard_proof import guard_leaks
from compiler_worker.compiler import byte_vocabulary, compile_schema, strict_json
from compiler_worker.errors import errors_at
from compiler_worker.frontend.guards import Guards
from compiler_worker.frontend.keywords import ASSERTIONS
from compiler_worker.frontend.lowering import Lowering
from compiler_worker.limits import time_limit
from compiler_worker.options import options_for
from maskwire import Grammar


@dataclass(frozen=True)
class GuardProof:
    """Whether a grant's values are unreachable without it. If not, `witness` is a document that the masks allow."""

    grant: str
    proved: bool
    witness: str | None = None

    def __str__(self) -> str:
        if self.proved:
            return f"proved: without the grant {self.grant!r}, the automaton has no document that needs it"
        return f"unguarded: without the grant {self.grant!r}, the automaton allows {self.witness}"


def prove_guards(
    schema: Any, references: Mapping[str, Any] | None = None, grammar: Grammar | None = None
) -> list[GuardProof]:
    """Checks each grant of `schema` against the automaton of `grammar`, which by default is compiled from it."""
    schema, references = strict_json(schema), strict_json(dict(references or {}))
    options_for(schema, {})
    with time_limit(), errors_at(""):
        guards = Guards(lowering := Lowering(schema, references, ASSERTIONS))
    if not guards.grants:
        return []
    data = grammar._data if grammar else compile_schema(schema, byte_vocabulary(), references=references).data
    with time_limit(), errors_at(""):
        leaks = dict(guard_leaks(data, lowering, guards))
    return [GuardProof(grant, grant not in leaks, leaks.get(grant)) for grant in guards.grants]
