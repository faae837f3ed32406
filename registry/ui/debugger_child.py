"""The debugger's child process: it reads a `DebuggerInput`, and writes a `DebuggerResult` and then examples.

The examples come last because they validate hundreds of documents. The result is useful even if they run out of time.
"""

import dataclasses
import os
import sys

import msgspec

from maskwire import Grammar, MaskwireError, Vocabulary
from maskwire.debugger import Explanation, Graph, examples, explain, state_graph
from maskwire.system import subprocesses

SHOWN_STEPS = 200
REFUSED = 3


class DebuggerInput(msgspec.Struct):
    """A text to explain, with the artifact and the vocabulary pack to match it against."""

    artifact: bytes
    pack: bytes
    text: str


class DebuggerResult(msgspec.Struct):
    """The explanation has only its last SHOWN_STEPS steps, but `visited` has the nodes of all steps."""

    explanation: Explanation
    earlier_steps: int
    visited: set[int]
    graph: Graph


def main(seconds: int, megabytes: int) -> None:
    os.nice(5)
    subprocesses.limit_this_process(megabytes, seconds)
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=DebuggerInput)
    grammar = Grammar.from_bytes(request.artifact, Vocabulary.from_bytes(request.pack))
    grammar = grammar.grant(grammar.grants) if grammar.is_locked else grammar
    found = explain(grammar, request.text)
    steps = [step for step in found.path if step.text not in (",", ":")]
    visited = {node for step in steps for node in step.nodes}
    found = dataclasses.replace(found, path=steps[-SHOWN_STEPS:])
    _write(DebuggerResult(found, len(steps) - len(found.path), visited, state_graph(grammar)))
    _write(examples(grammar))


def _write(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]), int(sys.argv[2]))
    except MaskwireError as error:
        print(error, file=sys.stderr)
        sys.exit(REFUSED)
