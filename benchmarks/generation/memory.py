"""Peak memory of a new process that loads the model and writes one document by one method."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.generation.suites import SUITES
from device_agent import Model
from maskwire import Grammar, Vocabulary

CONTEXT = 1024
MAX_TOKENS = 64


def peaks(model: Model, vocabulary: Vocabulary) -> dict[str, int]:
    """As on a device, Maskwire opens a pack and an artifact that were built beforehand."""
    from compiler_worker import compile_schema

    suite, found = SUITES[0], {}
    with tempfile.TemporaryDirectory() as folder:
        vocabulary.save(Path(folder, "pack"))
        for method in ("free", "json", "gbnf", "maskwire", "fixed"):
            data = compile_schema(suite.schema, vocabulary, whitespace="fixed" if method == "fixed" else "bounded").data
            Path(folder, "artifact").write_bytes(data)
            prompt = model.prompt_tokens(Grammar.from_bytes(data, vocabulary), suite.cases[0].text)
            command = [sys.executable, "-m", __name__, method, model.path, folder, json.dumps(prompt)]
            found[method] = int(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    return found


def _peak(method: str, path: str, folder: str, prompt: str) -> int:
    suite = SUITES[0]
    with Model(path, context=CONTEXT, threads=1) as model:
        if method in ("maskwire", "fixed"):
            grammar = Grammar.open(Path(folder, "artifact"), Vocabulary.open(Path(folder, "pack")))
            model.generate(grammar, suite.cases[0].text, max_tokens=MAX_TOKENS)
        else:
            from benchmarks.generation import baselines

            baselines.decode(model, json.loads(prompt), baselines.gbnf_for(method, suite.schema), MAX_TOKENS)
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    print(_peak(*sys.argv[1:]))
