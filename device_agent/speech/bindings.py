"""The C functions of the whisper.cpp that pywhispercpp ships. Its own Python calls give no access to the logits."""

import ctypes
import importlib.util
import logging
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_void_p
from typing import Any

from maskwire.errors import MissingExtraError

if not (_spec := importlib.util.find_spec("_pywhispercpp")):
    raise MissingExtraError("audio input", "speech")


class ContextParameters(ctypes.Structure):
    """The start of `whisper_context_params`. The library fills the rest with its defaults."""

    _fields_ = (("use_gpu", c_bool), ("flash_attn", c_bool), ("_rest", c_void_p * 16))


class RunParameters(ctypes.Structure):
    """The start of `whisper_full_params`."""

    _fields_ = (
        *((name, c_int) for name in ("strategy", "n_threads", "n_max_text_ctx", "offset_ms", "duration_ms")),
        ("_switches", c_bool * 9),
        ("_thresholds", c_float * 2),
        ("max_len", c_int),
        ("split_on_word", c_bool),
        ("max_tokens", c_int),
        ("debug_mode", c_bool),
        ("audio_ctx", c_int),
        ("_rest", c_void_p * 64),
    )


class VoiceParameters(ctypes.Structure):
    """`whisper_vad_context_params`."""

    _fields_ = (("n_threads", c_int), ("use_gpu", c_bool), ("gpu_device", c_int))


_Log = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "context_default_params": (ContextParameters,),
    "init_from_file_with_params": (c_void_p, c_char_p, ContextParameters),
    "free": (None, c_void_p),
    "full_default_params": (RunParameters, c_int),
    "full": (c_int, c_void_p, RunParameters, c_void_p, c_int),
    "encode": (c_int, c_void_p, c_int, c_int),
    "decode": (c_int, c_void_p, c_void_p, c_int, c_int, c_int),
    "get_logits": (POINTER(c_float), c_void_p),
    "lang_str": (c_char_p, c_int),
    "vad_init_from_file_with_params": (c_void_p, c_char_p, VoiceParameters),
    "vad_free": (None, c_void_p),
    "vad_reset_state": (None, c_void_p),
    "vad_detect_speech_no_reset": (c_bool, c_void_p, c_void_p, c_int),
    "vad_probs": (POINTER(c_float), c_void_p),
    "log_set": (None, _Log, c_void_p),
    **{
        f"token_{name}": (c_int, c_void_p)
        for name in ("eot", "sot", "prev", "nosp", "not", "beg", "translate", "transcribe")
    },
}

# A library's handle also finds the functions of those that it links to.
whisper = ctypes.CDLL(_spec.origin)
for _name, (_result, *_arguments) in _SIGNATURES.items():
    _function = getattr(whisper, f"whisper_{_name}")
    _function.restype, _function.argtypes = _result, _arguments

_logger = logging.getLogger("maskwire.whisper")
_callback = _Log(lambda _level, text, _data: _logger.debug("%s", text.decode(errors="replace").strip()))
whisper.whisper_log_set(_callback, None)  # whisper.cpp keeps only a pointer to it
