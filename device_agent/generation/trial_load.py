"""The child process in which the agent tries a model before the swap.

Its arguments are the agent's process id, the role, the model's path, and for a projector its language model's path. For
a language model, it prints the vocabulary's fingerprint. The GPU and the memory are left to the running models.
"""

import contextlib
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import ModelError
from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import PROJECTOR, SPEECH
from maskwire.system import subprocesses

CONTEXT = 1024
IMAGE_CONTEXT = 4096


def try_model(path: Path) -> str:
    """Loads the model, and has it read one message."""
    from device_agent.generation.model import Model

    with Model(path, context=CONTEXT, threads=1, gpu_layers=0, repack=False) as model:
        tokens = model.chat.tokens([{"role": "user", "content": "Hello"}], thinking=False)
        _check_numbers(model.engine.logits_after(tokens[-model.engine.context :]))
        return model.fingerprint


def try_speech_model(path: Path) -> None:
    """Loads the model, and has it hear a second of silence."""
    from device_agent.media.audio import RATE
    from device_agent.speech.whisper import WhisperEngine

    engine = WhisperEngine(path, threads=1)
    engine.encode(np.zeros(RATE, np.float32), 2 * RATE)
    _check_numbers(engine.logits_after(engine.opening("en")))


def try_projector(path: Path, language_model: Path) -> None:
    """Loads the projector with its model, and shows that a small grey image."""
    from device_agent.generation.model import Model
    from device_agent.llama.multimodal import Projector

    with Model(language_model, context=IMAGE_CONTEXT, threads=1, gpu_layers=0, repack=False) as model:
        *opening, last = model.chat.tokens([{"role": "user", "content": "Hello"}], thinking=False)
        projector = Projector(model.engine, path)
        shown = projector.show([opening, np.full((64, 64, 3), 128, np.uint8)])
        _check_numbers(projector.logits_after([*shown, last]))


def _check_numbers(logits: NDArray[np.float32]) -> None:
    if not np.isfinite(logits.max()):
        raise ModelError("its weights give logits that are not numbers")


if __name__ == "__main__":
    subprocesses.exit_with(int(sys.argv[1]))
    role, paths = sys.argv[2], [Path(each) for each in sys.argv[3:]]
    # If memory runs out, Linux should end this process, and not the application.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        if role == SPEECH:
            try_speech_model(*paths)
        elif role == PROJECTOR:
            try_projector(*paths)
        else:
            sys.stdout.write(try_model(*paths))
    except MaskwireError as error:
        sys.exit(str(error))
