"""The child process in which the agent tries a model before the swap. It prints the vocabulary's fingerprint.

Its arguments are the model's path and the agent's process id.
"""

import contextlib
import sys
from pathlib import Path

import numpy as np

from device_agent.errors import ModelError
from maskwire.errors import MaskwireError
from maskwire.system import subprocesses

CONTEXT = 1024


def try_model(path: Path) -> str:
    """Loads the model, and has it read one message. The GPU and the memory are left to the model that is running."""
    from device_agent.generation.model import Model

    with Model(path, context=CONTEXT, threads=1, gpu_layers=0, repack=False) as model:
        tokens = model.chat.tokens([{"role": "user", "content": "Hello"}], thinking=False)
        logits = model.engine.logits_after(tokens[-model.engine.context :])
        if not np.isfinite(logits.max()):
            raise ModelError("its weights give logits that are not numbers")
        return model.fingerprint


if __name__ == "__main__":
    subprocesses.exit_with(int(sys.argv[2]))
    # If memory runs out, Linux should end this process, and not the application.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        sys.stdout.write(try_model(Path(sys.argv[1])))
    except MaskwireError as error:
        sys.exit(str(error))
