"""Reads a device's folder. Any number of processes may read while the agent writes."""

import hashlib
import os
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from device_agent.store import records
from device_agent.store.records import DeviceIdentity, InstalledArtifact, Ledger, Manifest, StoredRecord
from maskwire.errors import FormatError, MaskwireError
from maskwire.labels.examples import Example, parse_examples
from maskwire.protocol.definitions import EXAMPLES, LANGUAGE, PROJECTOR, SPEECH, sha256_hex
from maskwire.protocol.messages import Blob, DesiredModel
from maskwire.protocol.signing import SigningKey
from maskwire.system.files import ignore_in_git

IDENTITY = "device.json"
KEY = "device.key"
BLOBS = "blobs"
DELIVERED = "delivered"  # models from the registry; "models" may be a folder of the user's
SPOOL = "spool"
LEARNED = "learned"  # what applications learned from examples; it may be deleted at any time
FACTORY = "factory"
FILES: dict[type[StoredRecord], str] = {
    DeviceIdentity: IDENTITY,
    Ledger: "ledger.json",
    Manifest: "manifest.json",
    records.SpareCopy: "spare.json",
    records.StoredCredentials: "credentials.json",
    records.FactoryImage: f"{FACTORY}/factory.json",
}
_OTHER_NAMES = ("device.crt", "incoming", "local-only", "lock", "outbox")
_ALL_NAMES = (*FILES.values(), KEY, BLOBS, DELIVERED, SPOOL, LEARNED, FACTORY, *_OTHER_NAMES)
# One wrong bit in a trusted key would cut a device off for good, and nothing else would show it.
_CHECKSUMMED = (Ledger, records.SpareCopy, records.StoredCredentials)
# Flash can rot without the file system noticing.
REHASH_SECONDS = 24 * 3600
_ENROL_FIRST = "run 'maskwire agent enroll' first"

_File = TypeVar("_File", bound=StoredRecord)


class StoreError(MaskwireError):
    """A device's folder is not enrolled, is damaged, or is in use by another agent."""


class DamagedFileError(StoreError):
    """A JSON file of the store is missing or damaged."""


@dataclass(frozen=True)
class ActiveSchema:
    """The version that a device runs. The file at `path` is named by its hash, and never changes."""

    version: str
    path: Path
    sha256: str
    size: int
    settings: dict[str, Any]
    shadow: "ActiveSchema | None" = None
    examples_path: Path | None = None  # of JSON Lines
    adapter_path: Path | None = None  # of a GGUF file, if the version has an adapter for the device's base model

    def examples(self) -> tuple[Example, ...]:
        """Reads the version's examples. Raises FormatError if their file is damaged, or is gone after an update."""
        return StoredExamples(self.examples_path).items if self.examples_path else ()


def read_version_file(path: Path, what: str) -> bytes:
    """Reads a file that is named by its hash. Raises FormatError if it is missing or damaged."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FormatError(f"cannot open the {what} {path}: {error.strerror}") from error
    if sha256_hex(data) != path.name:
        raise FormatError(f"the file of the {what}, {path}, is damaged; the agent fetches it again")
    return data


class StoredExamples:
    """A version's examples. The file is read and verified at once, as the agent may remove it, and parsed when used."""

    def __init__(self, path: Path) -> None:
        """Raises FormatError if the file is missing or damaged."""
        self.sha256, self._data = path.name, read_version_file(path, "examples")

    def __len__(self) -> int:
        return self._data.count(b"\n")

    @cached_property
    def items(self) -> tuple[Example, ...]:
        return tuple(parse_examples(self._data))


@dataclass(frozen=True)
class Snapshot:
    """The store at one instant. Its models, vocabulary, artifacts and attachments belong together."""

    vocabulary_path: Path | None
    schemas: dict[str, ActiveSchema]
    attachments: dict[str, Path] = field(default_factory=dict)
    model_path: Path | None = None
    delivered_model: DesiredModel | None = None  # its name and hash, if the model came from the registry
    speech_model_path: Path | None = None
    projector_path: Path | None = None
    projector_base: str | None = None  # the base fingerprint of the language model that the projector is for


class Store:
    """Tells an application what a device runs. The methods raise StoreError if the folder cannot be read."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).absolute()
        protect_folder(self.directory)

    def model_path(self) -> Path:
        """Returns the path of the model that the active artifacts are compiled for."""
        if not (model := self.snapshot().model_path or self._read(DeviceIdentity).model):
            raise StoreError(f"the device in {self.directory} was enrolled without a model file: pass a model's path")
        return Path(model)

    def snapshot(self) -> Snapshot:
        """Returns what the device runs now. It reads one small file, so you can call it before every generation."""
        manifest = self._read(Manifest)
        delivered, own = manifest.models.get(LANGUAGE), Path(manifest.model) if manifest.model else None
        speech, projector = manifest.models.get(SPEECH), manifest.models.get(PROJECTOR)
        return Snapshot(
            self._path(manifest.pack) if manifest.pack else None,
            {name: self._active(entry.active, entry.shadow) for name, entry in manifest.schemas.items()},
            {name: self._path(blob) for name, blob in manifest.attachments.items()},
            delivered_path(self.directory, delivered) if delivered else own,
            delivered,
            delivered_path(self.directory, speech) if speech else None,
            delivered_path(self.directory, projector) if projector else None,
            projector.base if projector else None,
        )

    def _path(self, blob: Blob) -> Path:
        return self.directory / BLOBS / blob.sha256

    def _active(self, installed: InstalledArtifact, shadow: InstalledArtifact | None = None) -> ActiveSchema:
        blob, candidate = installed.artifact, self._active(shadow) if shadow else None
        examples = self._path(installed.files[EXAMPLES]) if EXAMPLES in installed.files else None
        adapter = self._path(installed.adapter) if installed.adapter else None
        facts = blob.sha256, blob.size, installed.settings
        return ActiveSchema(installed.version, self._path(blob), *facts, candidate, examples, adapter)

    def _read(self, kind: type[_File]) -> _File:
        if not (self.directory / IDENTITY).is_file():
            advice = "run 'maskwire agent run' once" if (self.directory / FACTORY).is_dir() else _ENROL_FIRST
            raise StoreError(f"{self.directory} is not an enrolled device: {advice}")
        return read_record(self.directory, kind)


class StoreReader(Store):
    """Also reads the device's key and the agent's records, which only Maskwire's own code needs."""

    def identity(self) -> DeviceIdentity:
        return self._read(DeviceIdentity)

    def manifest(self) -> Manifest:
        return self._read(Manifest)

    def ledger(self) -> Ledger:
        return self._read(Ledger)

    def key(self) -> SigningKey:
        """Returns the device's private key, which only the store's owner can read."""
        return SigningKey.load(self.directory / KEY)

    def blob_path(self, sha256: str) -> Path:
        return self.directory / BLOBS / sha256

    def damage(self, blob: Blob) -> str | None:
        """Hashes a stored file. Returns what is wrong with it, or None if it is intact."""
        path = self.blob_path(blob.sha256)
        try:
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size != blob.size:
                    return f"{path} has {size} bytes, not {blob.size}"
                if hashlib.file_digest(file, "sha256").hexdigest() != blob.sha256:
                    return f"{path} does not match its hash"
        except OSError as error:
            return f"{path} cannot be read: {error.strerror}"
        return None


def protect_folder(directory: Path) -> None:
    """Makes git ignore the store's files, once the folder holds a device's key or a factory image's token."""
    if any(os.path.lexists(directory / name) for name in (KEY, FILES[records.FactoryImage])):
        ignore_in_git(directory, _ALL_NAMES)


def read_record(directory: Path, kind: type[_File]) -> _File:
    """Reads and checks one JSON file of the store."""
    path = directory / FILES[kind]
    try:
        data = path.read_bytes()
        found = msgspec.json.decode(data, type=StoredRecord).format
        if kind in _CHECKSUMMED and data != _with_checksum(data[: -len(_with_checksum(b""))]):
            raise DamagedFileError(f"{path} is damaged: it fails its checksum")
        if found != records.STORE_FORMAT:
            raise StoreError(
                f"{path} has store format {found}, and this Maskwire reads {records.STORE_FORMAT}: upgrade it"
            )
        return msgspec.json.decode(data, type=kind)
    except OSError as error:
        # A file that this user may not read is whole, and must not be replaced.
        raise (StoreError if isinstance(error, PermissionError) else DamagedFileError)(
            f"{path} cannot be read: {error.strerror}"
        ) from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from error


def encode_record(record: StoredRecord) -> bytes:
    """Returns the bytes of a record's file, with a checksum if its type has one."""
    data = msgspec.json.encode(record)
    return _with_checksum(data[:-1]) if type(record) in _CHECKSUMMED else msgspec.json.format(data) + b"\n"


def _with_checksum(members: bytes) -> bytes:
    """Closes an object with a last member that holds the checksum of all that comes before it."""
    return b'%b,"crc32":"%08x"}\n' % (members, zlib.crc32(members))


def delivered_path(directory: Path, model: DesiredModel) -> Path:
    """Returns the place of a model from the registry, in any role. The file is named by its hash, and never changes."""
    return directory / DELIVERED / f"{model.sha256}.gguf"


def stamp_of(path: Path) -> tuple[int, ...]:
    """Returns a file's metadata, which differs after any write. The result is empty if there is no file."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
