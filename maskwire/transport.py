"""One MQTT 3.1.1 connection at QoS 1 that keeps itself up, for the gateway and for devices.

Delivery is best effort by design: a message sent while the link is down is dropped, because both sides say
everything again when they connect.
"""

import logging
import os
import random
import socket
import ssl
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

from paho.mqtt.client import Client, ConnectFlags, DisconnectFlags, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from maskwire.errors import MaskwireError

KEEPALIVE_SECONDS = 30
MAX_RECONNECT_SECONDS = 16
MAX_QUEUED_MESSAGES = 20_000
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}

log = logging.getLogger(__name__)


class BrokerError(MaskwireError):
    """Broker settings that cannot work."""


def parse_broker_url(url: str) -> tuple[str, int, bool]:
    """The host, the port, and whether to use TLS."""
    if "@" in url:
        raise BrokerError("a broker's URL takes no credentials: set MASKWIRE_MQTT_USERNAME and MASKWIRE_MQTT_PASSWORD")
    try:
        parts = urlsplit(url)
        if parts.scheme in _DEFAULT_PORTS and parts.hostname and parts.hostname.encode("idna"):
            return parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme], parts.scheme == "mqtts"
    except ValueError:
        pass
    raise BrokerError(f"{url!r} is not a broker's URL: write mqtt://HOST[:PORT] or mqtts://HOST[:PORT]")


@dataclass(frozen=True)
class BrokerSettings:
    url: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        _, _, tls = parse_broker_url(self.url)
        if not tls and (self.ca_file or self.cert_file or self.key_file):
            raise BrokerError(f"TLS files are set, but {self.url} does not use TLS: write mqtts://")
        if self.key_file and not self.cert_file:
            raise BrokerError("MASKWIRE_MQTT_KEY_FILE is set without MASKWIRE_MQTT_CERT_FILE")
        if self.password and not self.username:
            raise BrokerError("MASKWIRE_MQTT_PASSWORD is set without MASKWIRE_MQTT_USERNAME")

    @classmethod
    def from_environment(cls, url: str) -> Self:
        names = ("username", "password", "ca_file", "cert_file", "key_file")
        return cls(url, **{name: os.environ.get(f"MASKWIRE_MQTT_{name.upper()}") or None for name in names})

    def tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            files = ", ".join(filter(None, (self.ca_file, self.cert_file, self.key_file)))
            raise BrokerError(f"cannot load the broker's TLS files ({files}): {error}") from error
        return context


class Connection:
    """`on_ready` runs each time the subscriptions are in place. Both callbacks run on paho's thread."""

    def __init__(
        self,
        settings: BrokerSettings,
        client_id: str,
        topics: Sequence[str],
        on_ready: Callable[[], object],
        on_message: Callable[[str, bytes], object],
    ) -> None:
        self._url = settings.url
        self._topics = topics
        self._on_ready = on_ready
        self._on_message = on_message
        self._trouble: str | None = None
        self._closing = False

        host, port, tls = parse_broker_url(settings.url)
        client = self._client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv311)
        # Without this, an exception in a callback ends the network thread.
        client.suppress_exceptions = True
        client.max_queued_messages_set(MAX_QUEUED_MESSAGES)
        # paho doubles the delay without jitter; a random first delay keeps a fleet from returning in step.
        jitter = random.uniform(0.5, 1.0)
        client.reconnect_delay_set(jitter, jitter * MAX_RECONNECT_SECONDS)  # type: ignore[arg-type]
        if settings.username:
            client.username_pw_set(settings.username, settings.password)
        if tls:
            client.tls_set_context(settings.tls_context())
        client.on_connect = self._connected
        client.on_connect_fail = self._failed
        client.on_disconnect = self._disconnected
        client.on_subscribe = self._subscribed
        client.on_message = self._received
        client.connect_async(host, port, KEEPALIVE_SECONDS)

    def __enter__(self) -> Self:
        self._client.loop_start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, wait_seconds: float = 0) -> bool:
        """Whether the message was queued; with `wait_seconds`, whether the broker acknowledged it in that time."""
        if not self._client.is_connected():
            return False
        sent = self._client.publish(topic, payload, qos=1, retain=retain)
        if sent.rc != MQTTErrorCode.MQTT_ERR_SUCCESS:
            return False
        if not wait_seconds:
            return True
        try:
            sent.wait_for_publish(wait_seconds)
            return sent.is_published()
        except RuntimeError:
            return False

    def _connected(self, client: Client, _: Any, flags: ConnectFlags, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self._complain(f"it refused the connection: {reason}")
            return
        # Chunks go one request at a time, and Nagle's delay would be paid on each.
        if isinstance(link := client.socket(), socket.socket):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.subscribe([(name, 1) for name in self._topics])

    def _subscribed(self, client: Client, _: Any, mid: int, reasons: list[ReasonCode], properties: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            self._complain(f"it refused a subscription to {', '.join(self._topics)}")
            # Dropping the link makes paho connect, and so subscribe, again.
            if isinstance(link := client.socket(), socket.socket):
                link.shutdown(socket.SHUT_RDWR)
            return
        self._trouble = None
        log.info("connected to the broker at %s", self._url)
        self._on_ready()

    def _received(self, client: Client, _: Any, message: MQTTMessage) -> None:
        self._on_message(message.topic, bytes(message.payload))

    def _failed(self, client: Client, _: Any) -> None:
        # paho calls this from its `except` block and passes no cause.
        self._complain(str(sys.exception() or "it cannot be reached"))

    def _disconnected(self, client: Client, _: Any, flags: DisconnectFlags, reason: ReasonCode, more: Any) -> None:
        if not self._closing and self._trouble is None:
            self._complain("the connection was lost")

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("no link to the broker at %s (%s); trying again", self._url, trouble)
        self._trouble = trouble
