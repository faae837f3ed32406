"""What runs on a device: sync, the store, and generation with llama.cpp."""

import importlib
from typing import TYPE_CHECKING, Any

from device_agent.errors import (
    Cancelled,
    CorrectionError,
    GenerationError,
    MediaError,
    ModelError,
    NoModelError,
    PromptTooLong,
    UnknownSchema,
)
from device_agent.store.reader import Store, StoreError

if TYPE_CHECKING:
    from device_agent.extraction.listening import listen
    from device_agent.extraction.run import ExtractedRow, extract
    from device_agent.generation.active_grammars import Pinned
    from device_agent.generation.generator import Generator
    from device_agent.generation.model import Model
    from device_agent.generation.stream import Stream
    from device_agent.generation.transcripts.retiming import correct_times
    from device_agent.generation.transcripts.segmenting import transcribe_segments
    from device_agent.media.audio import Audio
    from device_agent.media.images import Image
    from device_agent.media.transcript import Transcript, Word
    from device_agent.remote import RemoteGenerator
    from device_agent.results import CorrectionReceipt, FieldResult, Result, Step
    from device_agent.speech.hints import SpeechHints
    from device_agent.speech.recogniser import SpeechModel
    from device_agent.uplink.interface import UplinkForbiddenError, UplinkUnavailableError
    from maskwire.tables.lines import InputError
    from maskwire.validator import Violation

__all__ = ["Cancelled", "GenerationError", "ModelError", "PromptTooLong", "Store", "StoreError", "UnknownSchema"]
__all__ += ["FieldResult", "Generator", "Model", "Pinned", "Result", "Step", "Stream", "Violation"]
__all__ += ["CorrectionError", "CorrectionReceipt", "ExtractedRow", "InputError", "extract"]
__all__ += [
    "Audio",
    "Image",
    "MediaError",
    "NoModelError",
    "RemoteGenerator",
    "SpeechHints",
    "SpeechModel",
    "Transcript",
    "Word",
    "listen",
]
__all__ += ["UplinkForbiddenError", "UplinkUnavailableError", "correct_times", "transcribe_segments"]

# Imported on first use, so that the agent syncs without llama.cpp.
_MODULES = {
    "Audio": ".media.audio",
    "Image": ".media.images",
    "SpeechHints": ".speech.hints",
    "SpeechModel": ".speech.recogniser",
    "Transcript": ".media.transcript",
    "Word": ".media.transcript",
    "transcribe_segments": ".generation.transcripts.segmenting",
    "correct_times": ".generation.transcripts.retiming",
    "UplinkForbiddenError": ".uplink.interface",
    "UplinkUnavailableError": ".uplink.interface",
    "listen": ".extraction.listening",
    "RemoteGenerator": ".remote",
    "ExtractedRow": ".extraction.run",
    "InputError": "maskwire.tables.lines",
    "extract": ".extraction.run",
    "Generator": ".generation.generator",
    "Model": ".generation.model",
    "Pinned": ".generation.active_grammars",
    "CorrectionReceipt": ".results",
    "FieldResult": ".results",
    "Result": ".results",
    "Step": ".results",
    "Stream": ".generation.stream",
    "Violation": "maskwire.validator",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
