"""What runs on a device: sync, the store, and generation with llama.cpp."""

import importlib
from typing import TYPE_CHECKING, Any

from device_agent.errors import GenerationError, InvalidDocument, ModelError, PromptTooLong, UnknownSchema
from device_agent.store import Store, StoreError

if TYPE_CHECKING:
    from device_agent.generator import Generator
    from device_agent.model import Model, Result

__all__ = [
    "GenerationError",
    "Generator",
    "InvalidDocument",
    "Model",
    "ModelError",
    "PromptTooLong",
    "Result",
    "Store",
    "StoreError",
    "UnknownSchema",
]

# Imported on first use, so that the agent syncs without llama.cpp.
_MODULES = {"Generator": "generator", "Model": "model", "Result": "model"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
