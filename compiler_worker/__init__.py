"""The compiler: a schema in, an artifact out."""

from compiler_worker.compatibility import Verdict, check_compatibility
from compiler_worker.compiler import Artifact, compile_choice, compile_regex, compile_schema

__all__ = ["Artifact", "Verdict", "check_compatibility", "compile_choice", "compile_regex", "compile_schema"]
