"""Checks a build against the validator, which shares no code with the compiler."""

from compiler_worker.verification.agreement import VerificationError, verify

__all__ = ["VerificationError", "verify"]
