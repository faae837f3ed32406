"""The agent: one device, one broker connection, and a loop."""

import contextlib
import logging
import queue
import threading
import time
from pathlib import Path

from msgspec.structs import replace

from device_agent.device import Device, model_vocabulary
from device_agent.store import Store
from device_agent.writer import Writer
from maskwire.errors import VocabularyError
from maskwire.protocol import MAX_MESSAGE_BYTES, Channel, parse_topic, topic
from maskwire.transport import BrokerSettings, Connection

TICK_SECONDS = 0.5
LAST_REPORT_SECONDS = 5.0
MAX_WAITING_MESSAGES = 16

log = logging.getLogger(__name__)


def run_agent(directory: Path, stop: threading.Event, broker_url: str | None, accepts: dict[str, str]) -> None:
    """Syncs until `stop` is set. `accepts` is added to the device's ranges for good."""
    identity = Store(directory).identity()
    broker = BrokerSettings.from_environment(broker_url or identity.broker)
    with Writer(directory) as store:
        vocabulary = model_vocabulary(store.model_path())
        if accepts:
            store.save(replace(identity, accepts=identity.accepts | accepts))
        _Agent(store, vocabulary, broker).run(stop)


class _Agent:
    def __init__(self, store: Writer, vocabulary: str, broker: BrokerSettings) -> None:
        self._device = Device(store, vocabulary, self._send)
        self._id = self._device.identity.device
        self._connected = threading.Event()
        self._inbox: queue.Queue[tuple[Channel, bytes] | None] = queue.Queue(MAX_WAITING_MESSAGES)
        topics = [topic(self._id, Channel.STATE), topic(self._id, Channel.CHUNK)]
        self._connection = Connection(broker, self._id, topics, self._on_ready, self._on_message)

    def run(self, stop: threading.Event) -> None:
        device = self._device
        with self._connection:
            if device.mismatch:
                self._connected.wait(LAST_REPORT_SECONDS)
                self._take_leave()
                raise VocabularyError(device.mismatch.detail)
            log.info("device %s is running", self._id)
            while not stop.is_set():
                if self._connected.is_set():
                    self._connected.clear()
                    device.connected()
                device.advance(time.monotonic())
                with contextlib.suppress(queue.Empty):
                    if message := self._inbox.get(timeout=TICK_SECONDS):
                        device.receive(*message)
            self._take_leave()

    def _take_leave(self) -> None:
        if report := self._device.report(stopping=True):
            self._connection.publish(topic(self._id, Channel.REPORT), report, wait_seconds=LAST_REPORT_SECONDS)

    def _send(self, channel: Channel, message: bytes) -> None:
        self._connection.publish(topic(self._id, channel), message)

    def _on_ready(self) -> None:
        self._connected.set()
        with contextlib.suppress(queue.Full):
            self._inbox.put_nowait(None)

    def _on_message(self, name: str, payload: bytes) -> None:
        # A dropped message comes again, after the next report or the next request for its chunk.
        if (address := parse_topic(name)) and address[0] == self._id:
            with contextlib.suppress(queue.Full):
                self._inbox.put_nowait((address[1], payload[: MAX_MESSAGE_BYTES + 1]))
