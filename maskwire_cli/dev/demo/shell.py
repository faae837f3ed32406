"""Runs `maskwire` commands in a temporary folder, as a user would type them, and ends every process that it started."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from maskwire.errors import MaskwireError
from maskwire.system import subprocesses

TIMEOUT_SECONDS = 300
STOP_SECONDS = 15
NEEDS_REVIEW = 3  # an exit status of `generate`, which is a result and not a failure
REGISTRY = ("dev", "--dir", "registry", "--port", "0", "--mqtt-port", "0")


class DemoError(MaskwireError):
    """A step of the demo failed."""


class Shell:
    """Runs commands in `folder`. The `cleanup` stack stops them, in reverse order."""

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.folder = folder
        # The user's own settings must not point the demo at a real registry, nor a proxy come between its parts.
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("MASKWIRE_")}
        self.environment |= {"PYTHONUTF8": "1", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        self._cleanup = cleanup
        self._services: dict[Path, subprocess.Popen[bytes]] = {}

    def run(self, *arguments: str) -> str:
        """Run a command, and return its output followed by its warnings."""
        process = self._spawn(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            output, errors = (data.decode(errors="replace") for data in process.communicate(timeout=TIMEOUT_SECONDS))
        except subprocess.TimeoutExpired:
            self._fail(f"'{command_line(arguments)}' did not end within {TIMEOUT_SECONDS} s")
        if process.returncode == NEEDS_REVIEW and arguments[0] == "generate":
            return (output + errors).rstrip()
        if process.returncode:
            self._fail(f"'{command_line(arguments)}' failed: {_last_line(errors)}")
        return "\n".join([*output.splitlines(), *(line for line in errors.splitlines() if line.startswith("warning"))])

    def start(self, *arguments: str) -> None:
        log = self.folder / f"{arguments[0]}.{len(self._services)}.log"
        with log.open("wb") as file:
            self._services[log] = self._spawn(arguments, stdout=file, stderr=file)

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            self._check_services()
            if time.monotonic() > deadline:
                self._fail(f"gave up waiting for {what} after {TIMEOUT_SECONDS} s")
            time.sleep(0.05)

    def start_registry(self) -> None:
        """Start `maskwire dev`, and pass its variables to later commands."""
        self.start(*REGISTRY)
        env = self.folder / "registry" / "env"
        self.wait_until(env.exists, "the registry")
        for assignment in shlex.split(env.read_text()):
            name, _, value = assignment.partition("=")
            self.environment[name] = value

    def idle(self) -> None:
        """Wait for Ctrl-C. Raise if a background command ends first."""
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                self._check_services()
                time.sleep(0.5)

    def _spawn(self, arguments: tuple[str, ...], **streams: Any) -> subprocess.Popen[bytes]:
        # In a session of its own a child misses Ctrl-C, and is stopped in order: the device before the registry.
        process = subprocess.Popen(
            subprocesses.python("maskwire_cli.dev.demo.child", str(os.getpid()), "maskwire_cli", *arguments),
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            **streams,
        )
        self._cleanup.callback(_stop, process)
        return process

    def _check_services(self) -> None:
        for log, process in self._services.items():
            if process.poll() is not None:
                command = log.name.partition(".")[0]
                raise DemoError(f"'maskwire {command}' ended: {_last_line(log.read_text(errors='replace'))}")

    def _fail(self, reason: str) -> NoReturn:
        self._check_services()  # a service that has died is the likelier cause
        raise DemoError(reason) from None


@contextlib.contextmanager
def open_shell() -> Iterator[Shell]:
    """Gives the demo a shell in a temporary folder, and cleans up when the block ends."""
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="maskwire-demo-"))
        yield Shell(Path(folder), cleanup)


def command_line(arguments: tuple[str, ...]) -> str:
    """Returns the `maskwire` command as a user would type it."""
    return shlex.join(["maskwire", *arguments])


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _last_line(text: str) -> str:
    return subprocesses.last_line(text).removeprefix("error: ") or "it gave no reason"
