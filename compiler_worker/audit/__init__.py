"""The audit, which finds what is valid in a schema but likely to cause trouble on devices or for consumers."""

from compiler_worker.audit.guards import GuardProof, prove_guards
from compiler_worker.audit.rules import AuditFinding, audit

__all__ = ["AuditFinding", "GuardProof", "audit", "prove_guards"]
