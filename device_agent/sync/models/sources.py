"""Gets a model's bytes into the store, from the registry, an offline bundle or the factory image, and tries them."""

import importlib.util
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

from device_agent.store.model_files import NO_SPACE, ModelFiles
from device_agent.store.reader import FACTORY, KEY
from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import LANGUAGE, PROJECTOR, SPEECH, one_line
from maskwire.protocol.messages import DesiredModel, Problem, ProtocolError
from maskwire.protocol.offline_bundle import BlobFolder
from maskwire.protocol.signing import SigningKey
from maskwire.system import subprocesses
from maskwire.system.threads import in_daemon_thread

TRIAL_SECONDS = 600
# Named and not imported: the agent never loads llama.cpp itself.
_TRIAL_MODULE = "device_agent.generation.trial_load"


def installed_roles() -> tuple[str, ...]:
    """Returns the roles whose engines are installed. It imports none of them."""
    if (llama := importlib.util.find_spec("llama_cpp")) is None:
        return ()
    libraries = Path(os.environ.get("MTMD_CPP_LIB") or Path(llama.origin or "").with_name("lib"))
    found = {
        LANGUAGE: True,
        SPEECH: importlib.util.find_spec("_pywhispercpp"),
        PROJECTOR: any(libraries.glob("*mtmd*")),
    }
    return tuple(role for role, is_installed in found.items() if is_installed)


# A model is swapped in only after a trial load, so a device asks only for those that it has an engine for.
MODEL_ROLES = installed_roles()


class ModelSource(Protocol):
    """The slow part of model delivery. A method that fails raises ProtocolError, with the code to report."""

    roles: tuple[str, ...]

    def received(self, model: DesiredModel) -> int: ...

    async def holds(self, model: DesiredModel) -> bool:
        """Returns whether the store has the whole model. It may have to hash the file."""

    async def obtain(self, model: DesiredModel, registry: str) -> None:
        """Gets the rest of the model's bytes, and verifies them all."""

    async def try_loading(self, model: DesiredModel, role: str, beside: str | None) -> None:
        """Loads and runs the model in a child process. A projector is loaded `beside` its language model."""


class NoSpaceError(ProtocolError):
    """The disk lacks `missing` bytes for a model."""

    def __init__(self, folder: Path, missing: int) -> None:
        super().__init__("no_space", f"it needs {missing:,} more free bytes in {folder}")
        self.missing = missing


class StoredModels:
    """Implements `ModelSource` on disk. It reads from the offline `bundle` if there is one, and otherwise downloads."""

    roles = MODEL_ROLES

    def __init__(self, files: ModelFiles, bundle: BlobFolder | None = None) -> None:
        self._files, self._bundle = files, bundle
        self._mismatched: set[str] = set()

    def received(self, model: DesiredModel) -> int:
        return self._files.received(model)

    async def holds(self, model: DesiredModel) -> bool:
        return self._files.is_verified(model) or await in_daemon_thread(self._files.verify, model)

    async def obtain(self, model: DesiredModel, registry: str) -> None:
        try:
            while True:
                await self._fetch(model, registry)
                if await in_daemon_thread(self._files.finish, model):
                    return self._mismatched.discard(model.sha256)
                if model.sha256 in self._mismatched:
                    raise ProtocolError("damaged", f"the bytes that arrived do not have the hash {model.sha256[:12]}")
                # A power cut may have torn the part that an earlier run wrote, which is no fault of the model.
                self._mismatched.add(model.sha256)
        except OSError as error:
            problem = _storage_problem(error)
            raise ProtocolError(problem.code, problem.detail) from error

    async def try_loading(self, model: DesiredModel, role: str, beside: str | None) -> None:
        paths = filter(None, (str(self._files.path(model)), beside))
        command = subprocesses.python(_TRIAL_MODULE, str(os.getpid()), role, *paths)
        child = await subprocesses.run_async(command, b"", TRIAL_SECONDS)
        if child.status < 0:
            reason = f"it crashed, ran out of memory or took over {TRIAL_SECONDS} s (signal {-child.status})"
            raise ProtocolError("unusable", f"its trial load was ended: {reason}")
        if child.status:
            raise ProtocolError("unusable", f"its trial load failed: {subprocesses.last_line(child.stderr)}")
        if role == LANGUAGE and (found := child.stdout.decode().strip()) != model.vocabulary:
            expected = (model.vocabulary or "none")[:12]
            raise ProtocolError("unusable", f"its tokenizer is {found[:12]}, and the registry says {expected}")

    async def _fetch(self, model: DesiredModel, registry: str) -> None:
        files = self._files
        if missing := files.missing_space(model):
            raise NoSpaceError(files.directory, missing)
        factory = BlobFolder(files.directory / FACTORY)
        is_in_image = model.sha256 not in self._mismatched and factory.size_of(model) == model.size
        if bundle := factory if is_in_image else self._bundle:
            problem = await in_daemon_thread(_append, files, model, lambda offset: bundle.stream(model, offset))
        else:
            # In a child process, because the HTTP client would add a fifth to the agent's memory for good.
            try:
                arguments = files.directory, model, registry, os.getpid()
                problem = await subprocesses.call("the download", _download, *arguments)
            except MaskwireError as error:
                problem = Problem("download", str(error))
        if problem:
            raise ProtocolError(problem.code, problem.detail)


def _download(directory: Path, model: DesiredModel, registry: str, agent: int) -> Problem | None:
    from maskwire.client.device_client import DeviceClient

    subprocesses.exit_with(agent)
    route = f"/v1/device/models/{model.sha256}"
    with DeviceClient(registry, SigningKey.load(directory / KEY)) as client:
        return _append(ModelFiles(directory), model, lambda offset: client.download(route, offset))


def _append(files: ModelFiles, model: DesiredModel, read_from: Callable[[int], Iterable[bytes]]) -> Problem | None:
    try:
        files.append(model, read_from)
    except OSError as error:
        return _storage_problem(error)
    except MaskwireError as error:
        return Problem("download", one_line(error))
    if (received := files.received(model)) < model.size:
        return Problem("download", f"the file ended after {received:,} of its {model.size:,} bytes")
    return None


def _storage_problem(error: OSError) -> Problem:
    return Problem("no_space" if error.errno in NO_SPACE else "storage", f"it cannot be written: {error.strerror}")
