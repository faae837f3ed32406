"""Finds what is valid in a schema but likely to go wrong in the field."""

from compiler_worker.audit.rules import Finding, audit

__all__ = ["Finding", "audit"]
