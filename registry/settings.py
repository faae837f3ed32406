"""The MASKWIRE_* variables that set up the production processes. Each process reads only those that it needs."""

import os
from pathlib import Path

from maskwire.protocol import DEFAULT_HEARTBEAT_SECONDS
from maskwire.transport import BrokerSettings, parse_broker_url
from registry.errors import SetupError

DEFAULT_PORT = 8470


def database_url() -> str:
    scheme, _, rest = required("MASKWIRE_DATABASE_URL", "postgresql://USER:PASSWORD@HOST/DATABASE").partition("://")
    if scheme not in ("postgresql", "postgres", "postgresql+asyncpg"):
        raise SetupError("MASKWIRE_DATABASE_URL must start with postgresql://; SQLite is for 'maskwire dev' only")
    return f"postgresql://{rest}"


def listen_address() -> tuple[str, int]:
    return os.environ.get("MASKWIRE_HOST") or "127.0.0.1", number("MASKWIRE_PORT", DEFAULT_PORT, 1, 65_535)


def gateway_broker() -> BrokerSettings:
    return BrokerSettings.from_environment(_broker_url())


def device_broker_url() -> str:
    url = os.environ.get("MASKWIRE_DEVICE_MQTT_URL") or _broker_url()
    parse_broker_url(url)
    return url


def key_list_file() -> Path:
    return Path(required("MASKWIRE_KEY_LIST_FILE", "the keys.json that 'maskwire server keys create' wrote"))


def online_key_file() -> Path:
    return Path(required("MASKWIRE_ONLINE_KEY_FILE", "the online.key that 'maskwire server keys create' wrote"))


def heartbeat_seconds(default: int = DEFAULT_HEARTBEAT_SECONDS) -> int:
    return number("MASKWIRE_HEARTBEAT_SECONDS", default, 1, 86_400)


def required(name: str, meaning: str) -> str:
    if not (value := os.environ.get(name)):
        raise SetupError(f"{name} is not set: it should be {meaning}")
    return value


def number(name: str, default: int, lowest: int, highest: int) -> int:
    text = os.environ.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 16 and lowest <= int(text) <= highest):
        raise SetupError(f"{name} must be a whole number from {lowest} to {highest}, not {text!r}")
    return int(text)


def _broker_url() -> str:
    return required("MASKWIRE_MQTT_URL", "the broker, as mqtts://HOST:PORT or mqtt://HOST:PORT")
