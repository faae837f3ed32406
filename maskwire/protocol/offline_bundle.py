"""The files of an offline bundle: a folder that replaces the network, on a USB stick or in a factory image.

Nothing in it is trusted. Reports and states are signed as they are on the broker, and blobs are named by their hash.
"""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import MAX_ENVELOPE_BYTES, one_line
from maskwire.protocol.messages import Blob, DesiredModel, ProtocolError, WireRecord
from maskwire.protocol.signing import Envelope
from maskwire.system.files import open_atomically, write_atomically

REPORT_SUFFIX = ".report"
STATE_SUFFIX = ".state"
MAX_BUNDLE_FILE_BYTES = MAX_ENVELOPE_BYTES
_PIECE_BYTES = 1024 * 1024

_Record = TypeVar("_Record", bound=WireRecord)


class BundleError(MaskwireError):
    """A file in an offline bundle is unreadable, damaged or too new."""


class BundledReport(WireRecord, frozen=True):
    """The file `<device>.report`. A device from a factory image adds its enrolment request until it gets an answer."""

    format: int
    report: Envelope
    enrolment: Envelope | None = None


class BundledState(WireRecord, frozen=True):
    """The file `<device>.state`, with what the broker and the API would have told the device."""

    format: int
    state: Envelope
    broker: str
    admission: Envelope | None = None
    broker_authority: str | None = None


BUNDLE_FORMAT = 1


def read_bundle_file(path: Path, kind: type[_Record]) -> _Record:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BUNDLE_FILE_BYTES + 1)
        if len(data) > MAX_BUNDLE_FILE_BYTES:
            raise BundleError(f"{path} is over the limit of {MAX_BUNDLE_FILE_BYTES:,} bytes")
        if (found := msgspec.json.decode(data, type=_Versioned).format) != BUNDLE_FORMAT:
            raise BundleError(f"{path} has format {found}, but this Maskwire reads {BUNDLE_FORMAT}: upgrade Maskwire")
        return msgspec.json.decode(data, type=kind)
    except OSError as error:
        raise BundleError(f"{path} cannot be read: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BundleError(one_line(f"{path} is damaged: {error}")) from error


def write_bundle_file(path: Path, parcel: WireRecord) -> None:
    write_atomically(path, msgspec.json.encode(parcel))


class _Versioned(WireRecord, frozen=True):
    format: int


class BlobFolder:
    """The `blobs` folder of a bundle, in which each file is named by its SHA-256."""

    def __init__(self, parent: Path) -> None:
        self._folder = parent / "blobs"

    def read(self, blob: Blob) -> bytes:
        """Read at most one byte more than the blob should have. The caller must check the hash."""
        path = self._folder / blob.sha256
        try:
            with path.open("rb") as file:
                return file.read(blob.size + 1)
        except OSError as error:
            raise ProtocolError("blob_missing", f"{path} cannot be read: {error.strerror}") from error

    def has(self, blob: Blob) -> bool:
        try:
            return Blob.of(self.read(blob)) == blob
        except ProtocolError:
            return False

    def add(self, blob: Blob, data: bytes) -> None:
        if Blob.of(data) != blob:
            raise BundleError(f"the data received for blob {blob.sha256[:12]} does not match its hash")
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / blob.sha256, data)

    def path(self, model: DesiredModel) -> Path:
        return self._folder / model.sha256

    def size_of(self, model: DesiredModel) -> int:
        try:
            return self.path(model).stat().st_size
        except OSError:
            return 0

    def stream(self, model: DesiredModel, offset: int) -> Iterator[bytes]:
        """Yields a model's bytes from `offset` on. The caller must check the hash."""
        try:
            with self.path(model).open("rb") as file:
                file.seek(offset)
                yield from iter(lambda: file.read(_PIECE_BYTES), b"")
        except OSError as error:
            raise BundleError(f"{self.path(model)} cannot be read: {error.strerror}") from error

    def has_model(self, model: DesiredModel) -> bool:
        try:
            with self.path(model).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == model.sha256
        except OSError:
            return False

    def add_model(self, model: DesiredModel, pieces: Iterable[bytes]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256()
        with open_atomically(self.path(model)) as file:
            for piece in pieces:
                digest.update(piece)
                if file.tell() + len(piece) > model.size:
                    break
                file.write(piece)
            if digest.hexdigest() != model.sha256:
                raise BundleError(f"the data received for the model {model.name} does not match its hash")
