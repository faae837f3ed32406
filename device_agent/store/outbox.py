"""Results that wait for upload. Applications add a file for each; the agent sends the oldest, and deletes them."""

import contextlib
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from device_agent.recovery.outside import Forbidden, Unavailable
from device_agent.store.local_only import check_may_send
from device_agent.store.reader import Store
from maskwire.errors import MaskwireError
from maskwire.files import TEMPORARY_SUFFIX, write_atomically
from maskwire.resources.uplink import MAX_UPLINK_BYTES, MAX_UPLOAD_BATCH, Upload, UploadRequest

OUTBOX = "outbox"
MAX_WAITING = 10_000
MAX_WAITING_BYTES = 64 * 1024 * 1024
MAX_BATCH_BYTES = MAX_UPLINK_BYTES - 1024  # the rest is for the brackets and commas round the uploads
POLL_SECONDS = 1.0
MAX_PAUSE_SECONDS = 300.0
REQUEST_SECONDS = 30.0

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, directory: Path) -> None:
        self._store = Store(directory)
        self._folder = self._store.directory / OUTBOX

    def add(self, name: str, version: str, document: str) -> None:
        """A full outbox refuses the new result, so that the application hears of it; an old one is never dropped."""
        upload = Upload(secrets.token_hex(16), name, version, document, max(0, int(time.time())))
        data, waiting = msgspec.json.encode(upload), self.waiting()
        if len(data) > MAX_BATCH_BYTES:
            raise Unavailable(f"the result takes {len(data):,} bytes; the limit for an upload is {MAX_BATCH_BYTES:,}")
        if len(waiting) >= MAX_WAITING or sum(map(_size, waiting)) + len(data) > MAX_WAITING_BYTES:
            raise Unavailable(f"{self._folder} is full, with {len(waiting):,} results: is 'maskwire agent run' online?")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        # The size is in the name, so that the limit costs one listing and not a call for each file.
        write_atomically(self._folder / f"{time.time_ns():020}-{upload.key}-{len(data)}.json", data, private=True)

    def waiting(self) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self._folder) if name.endswith(".json"))  # noqa: PTH208 (quicker)
        except FileNotFoundError:
            return []

    def discard(self) -> int:
        """Deletes all that waits, and returns how many results that was."""
        waiting = self.waiting()
        for path in [*(self._folder / name for name in waiting), *self._folder.glob(f".*{TEMPORARY_SUFFIX}")]:
            path.unlink(missing_ok=True)
        return len(waiting)

    def send_batch(self) -> bool:
        """Sends the oldest results. Returns whether there were any."""
        if not (batch := self._batch()):
            return False
        from maskwire.client.uplink import UplinkCalls  # an idle agent does without the HTTP client

        with UplinkCalls(self._store.identity().registry, self._store.key(), REQUEST_SECONDS) as calls:
            check_may_send(self._store.directory)
            receipt = calls.upload(UploadRequest(list(batch.values())))
        for reason in receipt.refused.values():
            log.warning("the registry refused a result for good, so it is dropped: %s", reason)
        for path in batch:
            path.unlink(missing_ok=True)
        return True

    def _batch(self) -> dict[Path, Upload]:
        batch: dict[Path, Upload] = {}
        size = 0
        for name in self.waiting():
            path = self._folder / name
            try:
                upload = msgspec.json.decode(data := path.read_bytes(), type=Upload)
                if len(data) > MAX_BATCH_BYTES:
                    raise ValueError("it is too large")
            except FileNotFoundError:
                continue
            except (msgspec.DecodeError, ValueError, OSError) as error:
                log.warning("%s cannot be uploaded, and is set aside: %s", path, error)
                path.rename(path.with_suffix(".damaged"))
                continue
            if len(batch) == MAX_UPLOAD_BATCH or (size := size + len(data)) > MAX_BATCH_BYTES:
                break
            batch[path] = upload
        return batch


def _size(name: str) -> int:
    digits = name.removesuffix(".json").rpartition("-")[2]
    return int(digits) if digits.isdecimal() else 0


@contextlib.contextmanager
def sending(directory: Path) -> Iterator[None]:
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
    pause = POLL_SECONDS
    while not stop.wait(pause * random.uniform(0.5, 1)):
        try:
            while not stop.is_set() and outbox.send_batch():
                pass
            pause = POLL_SECONDS
        except (MaskwireError, OSError) as error:
            if pause == POLL_SECONDS and not isinstance(error, Forbidden):
                log.warning("results wait for upload: %s", error)
            pause = min(2 * pause, MAX_PAUSE_SECONDS)
