"""Vocabularies, grammars and matchers: the Python interface to the C runtime, and the files that it reads."""

from importlib.util import find_spec
from pathlib import Path

if find_spec("maskwire._native") is None:
    raise ImportError(
        f"Python found Maskwire's sources in {Path(__file__).parents[2]}, where its C extension is not built. "
        "Run 'pip install -e .' there, or run your program from another folder."
    )
