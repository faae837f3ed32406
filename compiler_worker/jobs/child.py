"""The child process. It takes its caps as arguments and one task on standard input, and prints the outcome."""

import contextlib
import os
import resource
import signal
import sys

import msgspec

from compiler_worker.jobs.tasks import Failure, Outcome, Task
from maskwire.errors import MaskwireError, SchemaError

OUT_OF_MEMORY = 3


def main(seconds: int, megabytes: int) -> None:
    # The alarm's default action ends the process, even inside C code and even if the worker has died.
    signal.alarm(seconds)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # macOS refuses this limit, and a tighter one that is already in force cannot be raised.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20, megabytes << 20))
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        answer.write(msgspec.msgpack.encode(_outcome()))
        answer.flush()
    except MemoryError:
        os._exit(OUT_OF_MEMORY)


def _outcome() -> Outcome[object]:
    try:
        return Outcome(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Task).run())
    except SchemaError as error:
        return Outcome(failure=Failure(error.reason, error.pointer))
    except MaskwireError as error:
        return Outcome(failure=Failure(str(error)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
