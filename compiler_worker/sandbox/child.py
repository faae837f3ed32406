"""The launcher: a process that imports the compiler once, which is slow, and then forks a new child for each call.

Standard input is a socket. Each call arrives as a line, "SECONDS MEGABYTES MODULE SIZE", and SIZE pickled bytes. The
child answers with the length and the bytes of a `Reply`. Only the child reads a call, so nothing of one call reaches
the next. If a child ends in any other way, the launcher repeats the end of its output and exits with the same status.
"""

import importlib
import os
import pickle
import resource
import select
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

import msgspec

from maskwire.errors import MaskwireError, SchemaError
from maskwire.system.subprocesses import limit_this_process

OUT_OF_MEMORY = 3
IDLE_SECONDS = 90
LENGTH = struct.Struct("<Q")
_TAIL_BYTES = 8000


class Reply(msgspec.Struct):
    """A call's result in MessagePack, or the error that it raised."""

    result: bytes = b""
    error: str | None = None
    pointer: str | None = None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel = socket.socket(fileno=0)
    unbuffered = channel.makefile("rb", buffering=0)
    while select.select([channel], [], [], IDLE_SECONDS)[0] and (line := unbuffered.readline()):
        seconds, megabytes, module, size = line.decode().split()
        importlib.import_module(module)
        read_end, write_end = os.pipe()
        if (child := os.fork()) == 0:
            os.dup2(write_end, 1)
            os.dup2(write_end, 2)
            _run_child(channel, int(size), int(seconds), int(megabytes))
        os.close(write_end)
        tail = b""
        while more := os.read(read_end, _TAIL_BYTES):
            tail = (tail + more)[-_TAIL_BYTES:]
        os.close(read_end)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            os.write(2, tail)
            if status < 0:
                os.kill(os.getpid(), -status)
            sys.exit(status)


def _run_child(channel: socket.socket, size: int, seconds: int, megabytes: int) -> NoReturn:
    try:
        # The alarm's default action ends the process, even inside C code and even if the worker has died.
        signal.alarm(seconds)
        limit_this_process(megabytes)
        reply = msgspec.msgpack.encode(reply_to(pickle.loads(channel.makefile("rb").read(size))))
        message = LENGTH.pack(len(reply)) + reply
        # Once the reply is sent, another call may take the launcher, and this alarm must not end that call.
        signal.alarm(0)
        channel.sendall(message)
        os._exit(0)
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(1)


def reply_to(call: Callable[[], object]) -> Reply:
    """Makes a call, and returns its result or the error that is meant for the user."""
    try:
        return Reply(msgspec.msgpack.encode(call()))
    except SchemaError as error:
        return Reply(error=error.reason, pointer=error.pointer)
    except MaskwireError as error:
        return Reply(error=str(error))


if __name__ == "__main__":
    main()
