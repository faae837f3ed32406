"""Results and cases that wait for upload. Applications add a file for each; the agent sends and deletes the oldest.

The agent deletes only what the registry has stored. The rest it sets aside, in a folder for each version: under
`later/` if the registry may yet take it, and otherwise under `refused/`.
"""

import contextlib
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from device_agent.store.reader import StoreReader
from device_agent.uplink.interface import UplinkForbiddenError, UplinkUnavailableError
from device_agent.uplink.local_only import check_may_send
from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import one_line, sha256_hex
from maskwire.resources.uplink import MAX_UPLINK_BYTES, MAX_UPLOAD_BATCH, ReportedCase, Upload, UploadRequest
from maskwire.system.backoff import Backoff, backoff_seconds
from maskwire.system.files import TEMPORARY_SUFFIX, write_atomically

if TYPE_CHECKING:
    from maskwire.client.uplink import UplinkClient

OUTBOX, LATER, REFUSED, REASON, DAMAGED = "outbox", "later", "refused", "reason.txt", ".damaged"
MAX_WAITING = 10_000
MAX_WAITING_BYTES = 64 * 1024 * 1024
MAX_BATCH_BYTES = MAX_UPLINK_BYTES - 1024  # the rest is for the brackets and commas round the uploads
POLL_SECONDS = 1.0
MAX_PAUSE_SECONDS = 300.0
REQUEST_SECONDS = 30.0

_Batch = list[tuple[Path, Upload]]

log = logging.getLogger(__name__)


class Outbox:
    """The folder of results that wait for upload."""

    def __init__(self, directory: Path) -> None:
        self._store = StoreReader(directory)
        self._folder = self._store.directory / OUTBOX

    def add(self, name: str, version: str, document: str, case: ReportedCase | None = None) -> None:
        """Queues a result. A full outbox refuses it, so that the application knows. An old result is never dropped.

        Results that are set aside take room only from their own version.
        """
        upload = Upload(secrets.token_hex(16), name, version, document, max(0, int(time.time())), case)
        data = msgspec.json.encode(upload)
        if len(data) > MAX_BATCH_BYTES:
            raise UplinkUnavailableError(
                f"the result takes {len(data):,} bytes; the limit for an upload is {MAX_BATCH_BYTES:,}"
            )
        folders = self._folder, self._folder_for(LATER, upload), self._folder_for(REFUSED, upload)
        held = [name for folder in folders for name in _results_in(folder)]
        if len(held) >= MAX_WAITING or sum(map(_size, held)) + len(data) > MAX_WAITING_BYTES:
            raise UplinkUnavailableError(
                f"{self._folder} is full, with {len(held):,} results: is 'maskwire agent run' online?"
            )
        self._folder.mkdir(mode=0o700, exist_ok=True)
        # The size is in the name, so that the limit costs one listing and not a call for each file.
        write_atomically(self._folder / f"{time.time_ns():020}-{upload.key}-{len(data)}.json", data, private=True)

    def waiting(self) -> list[Path]:
        """Returns the files of the results that will be sent, now or later."""
        return [folder / name for folder in (self._folder, *self._folders(LATER)) for name in _results_in(folder)]

    def problems(self) -> list[str]:
        """Returns a sentence for each group of results that is set aside."""
        found = []
        for kind, fate in ((LATER, "will be sent again"), (REFUSED, "cannot be sent")):
            for folder in self._folders(kind):
                if count := len(_results_in(folder)):
                    found.append(f"results that {fate}: {count:,} in {folder} ({_reason_in(folder)})")
        if count := len(list(self._folder.glob(f"*{DAMAGED}"))):
            found.append(f"results that cannot be read: {count:,} in {self._folder}, named *{DAMAGED}")
        return found

    def discard(self) -> int:
        """Deletes all waiting results, and returns their number."""
        waiting = self.waiting()
        for path in [*waiting, *self._folder.glob(f".*{TEMPORARY_SUFFIX}")]:
            path.unlink(missing_ok=True)
        return len(waiting)

    def send_batch(self, *, retry: bool = True) -> bool:
        """Sends the oldest results, and with `retry` some for each version in `later/`. Returns whether any moved."""
        folders = [*(self._folders(LATER) if retry else ()), self._folder]
        if not (batches := [batch for folder in folders for batch in self._batches(folder)]):
            return False
        from maskwire.client.uplink import UplinkClient  # an idle agent does without the HTTP client

        with UplinkClient(self._store.identity().registry, self._store.key(), REQUEST_SECONDS) as client:
            return sum(self._send(client, batch) for batch in batches) > 0

    def _send(self, client: "UplinkClient", batch: _Batch) -> int:
        """Uploads one batch, and returns how many results left their folder."""
        from maskwire.client.connection import RegistryError

        check_may_send(self._store.directory)
        try:
            refused = client.upload(UploadRequest([upload for _, upload in batch])).refused
        except RegistryError as error:
            too_large = error.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE  # for a proxy on the way
            if too_large and (half := len(batch) // 2):
                return self._send(client, batch[:half]) + self._send(client, batch[half:])
            if too_large or error.status == HTTPStatus.NOT_FOUND:
                return self._set_aside(LATER, batch, str(error))
            raise
        for path, upload in batch:
            if upload.key in refused:
                self._set_aside(REFUSED, [(path, upload)], refused[upload.key])
            else:
                path.unlink(missing_ok=True)
        return len(batch)

    def _set_aside(self, kind: str, batch: _Batch, reason: str) -> int:
        first = batch[0][1]
        folder, reason = self._folder_for(kind, first), one_line(f"from {first.name} {first.version}: {reason}")
        folder.mkdir(parents=True, exist_ok=True)
        if reason != _reason_in(folder) or not _results_in(folder):
            log.warning("results could not be uploaded, and are set aside in %s (%s)", folder, reason)
            write_atomically(folder / REASON, reason.encode())
        moving = [path for path, _ in batch if path.parent != folder]
        for path in moving:
            path.rename(folder / path.name)
        return len(moving)

    def _folder_for(self, kind: str, upload: Upload) -> Path:
        return self._folder / kind / sha256_hex(f"{upload.name}@{upload.version}".encode())[:16]

    def _folders(self, kind: str) -> list[Path]:
        return sorted((self._folder / kind).glob("*/"))

    def _batches(self, folder: Path) -> list[_Batch]:
        """Groups the oldest results by version, because one unknown version makes the registry refuse a whole batch."""
        batches: dict[tuple[str, str], _Batch] = {}
        count = size = 0
        for name in _results_in(folder):
            path = folder / name
            try:
                upload = msgspec.json.decode(data := path.read_bytes(), type=Upload)
                if len(data) > MAX_BATCH_BYTES:
                    raise ValueError("it is too large")
            except FileNotFoundError:
                continue
            except (msgspec.DecodeError, ValueError, OSError) as error:
                log.warning("%s cannot be uploaded, and is set aside: %s", path, error)
                path.rename((self._folder / name).with_suffix(DAMAGED))
                continue
            if (count := count + 1) > MAX_UPLOAD_BATCH or (size := size + len(data)) > MAX_BATCH_BYTES:
                break
            batches.setdefault((upload.name, upload.version), []).append((path, upload))
        return list(batches.values())


def _results_in(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name.endswith(".json"))  # noqa: PTH208 (quicker)
    except FileNotFoundError:
        return []


def _reason_in(folder: Path) -> str:
    try:
        return (folder / REASON).read_text("utf-8", "replace")
    except OSError:
        return "the agent's log has the reason"


def _size(name: str) -> int:
    digits = name.removesuffix(".json").rpartition("-")[2]
    return int(digits) if digits.isdecimal() else 0


@contextlib.contextmanager
def upload_in_background(directory: Path) -> Iterator[None]:
    """Uploads in a thread of its own, so that a slow registry never delays sync."""
    stop = threading.Event()
    thread = threading.Thread(target=_send_until, args=(Outbox(directory), stop), name="outbox", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(POLL_SECONDS)  # a batch that is cut off is sent again, and stored once


def _send_until(outbox: Outbox, stop: threading.Event) -> None:
    failures, retries, retry_at = 0, Backoff(POLL_SECONDS, MAX_PAUSE_SECONDS), 0.0
    while not stop.wait(backoff_seconds(POLL_SECONDS, MAX_PAUSE_SECONDS, failures) * random.uniform(0.5, 1)):
        try:
            retry = time.monotonic() >= retry_at
            while not stop.is_set() and outbox.send_batch(retry=retry):
                pass
            if retry:
                if not outbox.waiting():
                    retries.reset()
                retry_at = time.monotonic() + retries.next()
            failures = 0
        except (MaskwireError, OSError) as error:
            if not failures and not isinstance(error, UplinkForbiddenError):
                log.warning("results cannot be uploaded yet, and will be tried again: %s", error)
            failures += 1
