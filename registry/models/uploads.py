"""Receives a model's file in constant memory, and checks it before the storage takes it."""

import asyncio
import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple

import gguf

from maskwire.adapter_file import base_fingerprint
from maskwire.errors import MaskwireError
from maskwire.matching.vocabulary import fingerprint_of
from maskwire.model_file import check_pairing, check_size, is_whisper_file, read_whisper_header, role_of_gguf
from maskwire.protocol.definitions import PROJECTOR, SPEECH, one_line
from maskwire.tokenizers.gguf import tokens_from_metadata
from maskwire.tokenizers.gguf_header import GGUFHeader, read_header
from registry.errors import InvalidRequestError, ServiceUnavailableError
from registry.models.storage import ModelStorage, copy_hashed, storage_errors

# An upload that sends nothing for this long is ended. Its file is removed even if the API was killed meanwhile.
STALLED_SECONDS = 300
_PREFIX = ".maskwire-upload-"
_ABANDONED_SECONDS = 6 * 3600


class ReceivedModel(NamedTuple):
    """What a stored file holds. Only a language model has a vocabulary, a base fingerprint and tokens."""

    sha256: str
    size: int
    role: str
    architecture: str
    quantisation: str
    vocabulary: str | None = None
    base: str | None = None
    tokens: Sequence[bytes] = ()
    eos_ids: Sequence[int] = ()


async def receive(
    storage: ModelStorage, body: AsyncIterator[bytes], sha256: str, size: int, language_model: str | None = None
) -> ReceivedModel:
    """Stores the file in `body`, if it is a model with this hash. `size` is the length that the request declares."""
    check_size(size)
    folder = storage.staging_folder()
    with storage_errors():
        _remove_abandoned(folder)
        if (free := shutil.disk_usage(folder).free) < size:
            raise ServiceUnavailableError(f"the registry has {free:,} bytes free for an upload of {size:,}")
        descriptor, name = tempfile.mkstemp(prefix=_PREFIX, dir=folder)
    path = Path(name)
    try:
        with storage_errors(), os.fdopen(descriptor, "wb") as file:
            found = await copy_hashed(_until_stalled(body), file)
            file.flush()
            await asyncio.to_thread(os.fsync, descriptor)
            # A worker may run as another user.
            path.chmod(0o644)
        if found != sha256:
            raise InvalidRequestError(f"the upload has the SHA-256 {found}, not {sha256}: nothing was stored")
        received = await asyncio.to_thread(_inspect, path, sha256, language_model)
        await storage.put(sha256, path)
        return received
    finally:
        path.unlink(missing_ok=True)


async def _until_stalled(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    while True:
        try:
            async with asyncio.timeout(STALLED_SECONDS):
                chunk = await anext(body, None)
        except TimeoutError:
            raise InvalidRequestError(f"the upload sent nothing for {STALLED_SECONDS} s") from None
        if chunk is None:
            return
        yield chunk


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


def _inspect(path: Path, sha256: str, language_model: str | None) -> ReceivedModel:
    try:
        found = (_inspect_whisper if is_whisper_file(path) else _inspect_gguf)(path, sha256)
        check_pairing(found.role, language_model)
    except MaskwireError as error:
        cause = str(error).removeprefix(f"{path}: ").replace(f"model {path}", "model").replace(str(path), "the file")
        raise InvalidRequestError(f"the model was not added: {cause}") from None
    return found


def _inspect_whisper(path: Path, sha256: str) -> ReceivedModel:
    return ReceivedModel(sha256, path.stat().st_size, SPEECH, "whisper", read_whisper_header(path).weights)


def _inspect_gguf(path: Path, sha256: str) -> ReceivedModel:
    header, size = read_header(path), path.stat().st_size
    role = role_of_gguf(header)
    _check_whole(header, size)
    kind = header.metadata.get("clip.projector_type") or header.metadata.get("general.architecture", "")
    found = ReceivedModel(sha256, size, role, one_line(kind)[:64], _quantisation(header))
    if role == PROJECTOR:
        return found
    tokens, ends = tokens_from_metadata(path, header.metadata)
    vocabulary, base = fingerprint_of(tokens, ends), base_fingerprint(path)
    return found._replace(vocabulary=vocabulary, base=base, tokens=tokens, eos_ids=ends)


def _check_whole(header: GGUFHeader, size: int) -> None:
    """Finds a download that broke off. llama.cpp may know a type that the `gguf` package does not."""
    kind, weights, offset = header.last_tensor
    block, block_bytes = gguf.GGML_QUANT_SIZES.get(kind, (8, 1))  # type: ignore[call-overload]
    if size < (needed := offset + weights // block * block_bytes):
        raise MaskwireError(f"the GGUF file is truncated: it has {size:,} of its {needed:,} bytes")


def _quantisation(header: GGUFHeader) -> str:
    kind = header.metadata.get("general.file_type")
    return next((each.name.partition("_")[2] for each in gguf.LlamaFileType if each == kind), "")
