"""The child process. It takes its caps and its task's class as arguments, and the task on standard input."""

import contextlib
import os
import pkgutil
import resource
import signal
import sys

import msgspec

from compiler_worker.jobs.tasks import Failure, Outcome, Task
from maskwire.errors import MaskwireError, SchemaError

OUT_OF_MEMORY = 3


def main(seconds: int, megabytes: int, task_class: str) -> None:
    kind = pkgutil.resolve_name(task_class)
    # The alarm's default action ends the process, even inside C code and even if the worker has died.
    signal.alarm(seconds)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # macOS refuses this limit, and a tighter one that is already in force cannot be raised.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20, megabytes << 20))
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        answer.write(msgspec.msgpack.encode(_outcome(kind)))
        answer.flush()
    except MemoryError:
        os._exit(OUT_OF_MEMORY)


def _outcome(kind: type[Task[object]]) -> Outcome[object]:
    try:
        return Outcome(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=kind).run())
    except SchemaError as error:
        return Outcome(failure=Failure(error.reason, error.pointer))
    except MaskwireError as error:
        return Outcome(failure=Failure(str(error)))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
