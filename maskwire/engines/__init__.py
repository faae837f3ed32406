"""Adapters for inference engines. Each engine's module imports that engine, so none of them is imported here.

An adapter only masks its engine's logits. `DocumentCheck` then reads the tokens again, so whatever the engine did with
the mask, no text is returned unless it is a whole and valid document.
"""

from maskwire.engines.checking import Completion, InvalidDocumentError
from maskwire.engines.engine import Engine

__all__ = ["Completion", "Engine", "InvalidDocumentError"]
