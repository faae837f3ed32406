"""Declares every MASKWIRE_* variable of the server, with its type, default, limits and meaning.

`settings.port` reads MASKWIRE_PORT, and so on. A variable is read and checked only when it is used, so each process
needs only its own. An empty variable counts as unset. A wrong or missing one raises SetupError.
"""

import base64
import ipaddress
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, get_args, overload

import httpx
import msgspec

from maskwire.protocol.definitions import DEFAULT_HEARTBEAT_SECONDS, InvalidNameError
from maskwire.protocol.transport import parse_broker_url
from maskwire.resources.access import Grant, RoleName, check_team
from maskwire.system.network import is_loopback, plain_http_problem
from registry.errors import SetupError

_Value = TypeVar("_Value")
_Default = TypeVar("_Default")
_REQUIRED: Any = object()
_MAX_DAYS = 36_500


class Variable(Generic[_Value]):
    """One environment variable. `parse` raises ValueError with words that follow the variable's name."""

    def __init__(self, parse: Callable[[str], _Value], default: _Value, meaning: str) -> None:
        self._parse, self.default, self.meaning = parse, default, meaning

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.name = f"MASKWIRE_{attribute.upper()}"

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> _Value: ...
    def __get__(self, instance: object, owner: type) -> Self | _Value:
        return self if instance is None else self.get(self.default)

    def get(self, default: _Default) -> _Value | _Default:
        """Read the variable with another default, as in `ServerSettings.job_seconds.get(20)`."""
        if text := os.environ.get(self.name):
            try:
                return self._parse(text)
            except ValueError as error:
                raise SetupError(f"{self.name} {error}") from None
        if default is _REQUIRED:
            raise SetupError(f"{self.name} is not set: it should be {self.meaning}")
        return default


def _required(parse: Callable[[str], _Value], meaning: str) -> Variable[_Value]:
    return Variable(parse, _REQUIRED, meaning)


def _optional(parse: Callable[[str], _Value], meaning: str) -> Variable[_Value | None]:
    return Variable(parse, None, meaning)


def _number(default: int, lowest: int, highest: int, meaning: str) -> Variable[int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 16 and lowest <= int(text) <= highest):
            raise ValueError(f"must be a whole number from {lowest} to {highest}, not {text!r}")
        return int(text)

    return Variable(parse, default, meaning)


def _one_of(*allowed: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in allowed:
            raise ValueError(f"must be one of {', '.join(allowed)}, not {text.lower()!r}")
        return text.lower()

    return parse


def _postgres_url(text: str) -> str:
    scheme, _, rest = text.partition("://")
    if scheme not in ("postgresql", "postgres", "postgresql+asyncpg"):
        raise ValueError("must start with postgresql://; SQLite is for 'maskwire dev' only")
    return f"postgresql://{rest}"


def _broker_url(text: str) -> str:
    host, _, tls = parse_broker_url(text)
    if settings.mqtt_tls == "required" and not (tls or is_loopback(host)):
        raise ValueError(
            f"is {text}, and MQTT without TLS is for development on one machine: write mqtts://, or set "
            "MASKWIRE_MQTT_TLS=optional if the network itself encrypts"
        )
    return text


def _http_url(text: str, *, allow_login: bool = False) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) not in range(65_536):
        raise ValueError("must be an http:// or https:// URL")
    if url.userinfo and not allow_login:
        raise ValueError("must have no user name or password")
    if problem := plain_http_problem(url.scheme, url.host):
        raise ValueError(problem)
    return url


def _storage_location(text: str) -> Path | str:
    if re.fullmatch(r"s3://[^/\s@:?#]+(/[^\s?#]*)?", text := text.strip()):
        return text
    if "://" in text:
        raise ValueError("must be a folder, or s3://BUCKET/PREFIX with its endpoint in AWS_ENDPOINT_URL")
    return Path(text)


def _networks(text: str) -> list[str]:
    try:
        return [str(ipaddress.ip_network(name)) for name in text.replace(",", " ").split()]
    except ValueError as error:
        raise ValueError(f"takes addresses and networks, as in 10.0.0.0/8: {error}") from None


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise ValueError("must list at least one name; put commas between names")
    return names


def _header_value(text: str) -> str:
    if not ((text := text.strip()).isascii() and text.isprintable()):
        raise ValueError("must be printable ASCII, because it is sent in an HTTP header")
    return text


def _cloud_options(text: str) -> dict[str, Any]:
    try:
        options = msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise ValueError(f"must be a JSON object: {error}") from None
    if fixed := options.keys() & {"model", "messages", "stream"}:
        raise ValueError(f"cannot set {min(fixed)!r}")
    return options


def _exact_url(text: str, *, ending: str = "") -> str:
    """Check a URL, and return it as it was written, because a provider compares it letter by letter."""
    _http_url(text)
    if not text.strip().endswith(ending):
        raise ValueError(f"must end with {ending}")
    return text.strip()


def _group_grants(text: str) -> dict[str, list[Grant]]:
    def grant(written: str) -> Grant:
        team, colon, role = written.rpartition(":")
        if role not in get_args(RoleName):
            raise ValueError(
                f"has {written!r}: write ROLE or TEAM:ROLE, with a role from {', '.join(get_args(RoleName))}"
            )
        return Grant(role, check_team(team) if colon else None)

    try:
        groups = msgspec.json.decode(text, type=dict[str, str | list[str]])
        return {group: list(map(grant, [each] if isinstance(each, str) else each)) for group, each in groups.items()}
    except (msgspec.DecodeError, InvalidNameError) as error:
        raise ValueError(f'must be a JSON object such as {{"GROUP": "TEAM:ROLE"}}: {error}') from None


def _webhook_key(text: str, *, min_bytes: int, allow_text: bool = False) -> bytes:
    """Decode base64, which may follow "whsec_". With `allow_text`, a secret without that prefix is the key itself."""
    text = text.strip()
    is_base64 = text.startswith("whsec_") or not allow_text
    try:
        key = base64.b64decode(text.removeprefix("whsec_"), validate=True) if is_base64 else os.fsencode(text)
    except ValueError:
        key = b""
    if len(key) < min_bytes:
        size = f"{min_bytes} random bytes in base64" if is_base64 else f"{min_bytes} bytes"
        raise ValueError(f"must have at least {size}: write whsec_ and then the output of 'openssl rand -base64 32'")
    return key


class ServerSettings:
    """The server's variables. Use the instance `settings`; the class's own attributes are the declarations."""

    # Every process
    database_url = _required(_postgres_url, "postgresql://USER:PASSWORD@HOST/DATABASE")
    database_wait_seconds = _number(0, 0, 86_400, "how long to wait at start for the database and its migration")
    host = Variable(str, "127.0.0.1", "the address to listen on")
    monitor_port = _number(0, 0, 65_535, "the port for probes and metrics, or 0 for none")
    log_format = _optional(_one_of("json", "text"), "the log's form; by default text on a terminal, otherwise json")
    log_level = Variable(_one_of("debug", "info", "warning", "error"), "info", "the lowest level that is logged")

    # The API and the gateway
    mqtt_url = _required(_broker_url, "the broker, as mqtts://HOST:PORT")
    device_mqtt_url = _optional(_broker_url, "the broker as devices reach it")
    mqtt_tls = Variable(_one_of("required", "optional"), "required", "optional to allow mqtt:// beyond loopback")
    http_tls = _optional(str, "optional to allow http:// beyond loopback")  # `plain_http_problem` reads it

    # The API and the worker
    model_storage = _optional(_storage_location, "the folder or the s3://BUCKET/PREFIX that holds model files")

    # The API
    port = _number(8470, 1, 65_535, "the port of the API and the admin UI")
    trusted_proxies = Variable[list[str]](_networks, [], "the networks whose X-Forwarded-* headers are trusted")
    drain_seconds = _number(0, 0, 3600, "how long to go on accepting requests after SIGTERM")
    token_rate = _number(500, 0, 10**6, "requests a second for one token, or 0 for no limit")
    device_rate = _number(50, 0, 10**6, "requests a second for one device, or 0 for no limit")
    address_rate = _number(200, 0, 10**6, "unauthenticated requests a second for one address, or 0 for no limit")
    cloud_url = _optional(_http_url, "the OpenAI-compatible endpoint that devices may ask")
    cloud_api_key = Variable(_header_value, "", "the bearer token for MASKWIRE_CLOUD_URL")
    cloud_options = Variable[dict[str, Any]](_cloud_options, {}, "more fields for each request to the cloud")
    cloud_model = _required(str, "the model to ask for at MASKWIRE_CLOUD_URL")
    cloud_vocabulary = _optional(str, "the name or fingerprint of the cloud model's vocabulary")
    cloud_per_minute = _number(60, 1, 10**6, "cloud completions a minute for one device")
    cloud_per_day = _number(100_000, 1, 10**9, "cloud completions a day for the whole fleet")
    transcription_url = _optional(_http_url, "the OpenAI-compatible service that gives devices word times")
    transcription_api_key = Variable(_header_value, "", "the bearer token for MASKWIRE_TRANSCRIPTION_URL")
    transcription_model = _required(str, "the model to ask for at MASKWIRE_TRANSCRIPTION_URL")
    transcription_mb_per_day = _number(200, 1, 10**6, "megabytes of recordings that one device may send in a day")
    transcription_per_day = _number(10_000, 1, 10**9, "requests for word times a day for the whole fleet")
    rules_url = _optional(_http_url, "the webhook that checks documents against business rules")
    rules_secret = _required(partial(_webhook_key, min_bytes=16, allow_text=True), "the key that signs each call")
    rules_per_minute = _number(600, 1, 10**6, "calls of that webhook a minute for one device")
    results_days = _number(30, 1, _MAX_DAYS, "how long uploaded results are kept")
    review_days = _number(90, 1, _MAX_DAYS, "how long a reported case is kept if it is waiting or was rejected")
    results_mb_per_day = _number(100, 1, 10**6, "megabytes of results that one device may upload in a day")
    oidc_issuer = _optional(_exact_url, "the OpenID Connect provider that signs people in to the admin UI")
    oidc_client_id = _required(str.strip, "the registry's client id at the provider")
    oidc_client_secret = _optional(str.strip, "that client's secret, unless it is a public client")
    oidc_redirect_url = _required(partial(_exact_url, ending="/ui/login/callback"), "https://HOST/ui/login/callback")
    oidc_scopes = Variable(str, "openid email profile", "the scopes to ask the provider for")
    oidc_groups_claim = Variable(str.strip, "groups", "the claim that lists a person's groups")
    oidc_groups = Variable[dict[str, list[Grant]]](
        _group_grants, {}, "the roles that each of the provider's groups has"
    )

    # The gateway. `BrokerSettings.from_environment`, which devices also use, reads the first five.
    mqtt_username = _optional(str, "the gateway's account at the broker")
    mqtt_password = _optional(str, "the password of that account")
    mqtt_ca_file = _optional(Path, "the authority that signed the broker's certificate")
    mqtt_cert_file = _optional(Path, "the gateway's client certificate")
    mqtt_key_file = _optional(Path, "the private key of that certificate")
    device_mqtt_ca_file = _optional(Path, "the broker's authority for devices, if it is not MASKWIRE_MQTT_CA_FILE")
    key_list_file = _required(Path, "the keys.json that 'maskwire server keys create' wrote")
    online_key_file = _required(Path, "the online.key that 'maskwire server keys create' wrote")
    authority_file = _optional(Path, "the authority that signs the devices' client certificates")
    certificate_seconds = _number(90 * 86_400, 1, 10**8, "how long a device's certificate is valid")
    heartbeat_seconds = _number(DEFAULT_HEARTBEAT_SECONDS, 1, 86_400, "the time between a device's heartbeats")
    rollout_webhook_url = _optional(partial(_http_url, allow_login=True), "where each rollout decision is posted")
    rollout_webhook_secret = _required(partial(_webhook_key, min_bytes=24), "at least 24 random bytes in base64")
    keep_telemetry_days = _number(90, 1, _MAX_DAYS, "how long daily counters and an ended rollout's records are kept")
    keep_jobs_days = _number(30, 1, _MAX_DAYS, "how long a finished job is kept")
    keep_blobs_days = _number(7, 1, _MAX_DAYS, "how long an unused blob is kept")

    # The worker
    worker_jobs = _number(2, 1, 256, "how many jobs run at a time")
    job_seconds = _number(300, 1, 86_400, "the time limit of one job")
    job_megabytes = _number(4096, 256, 1 << 20, "the memory limit of one job")
    worker_model = _optional(Path, "the fleet's GGUF file, for scores and the playground")
    worker_model_threads = _number(0, 0, 256, "the threads of that model, or 0 for half the processors")

    # The trainer
    trainer_dir = _required(Path, "a folder of this registry's own, for the checkpoints of training jobs")
    trainer_bases = Variable(_names, ["ibm-granite/granite-4.0-350m"], "the base models that a training job may name")
    trainer_threads = _number(0, 0, 256, "the threads of a training, or 0 for the default")

    def check(self, prefix: str) -> None:
        """Read every variable whose attribute starts with `prefix`, so that a wrong one raises now."""
        for attribute in vars(ServerSettings):
            if attribute.startswith(prefix):
                getattr(self, attribute)

    def broker_url_for_devices(self) -> str:
        """Return the broker's URL that the API gives to devices when they enrol."""
        if url := self.device_mqtt_url:
            return url
        if is_loopback(parse_broker_url(self.mqtt_url)[0]) and not is_loopback(self.host):
            raise SetupError(
                f"the API listens on {self.host}, and would send devices to {self.mqtt_url}, which is each device's "
                "own machine: set MASKWIRE_DEVICE_MQTT_URL to the broker as devices reach it"
            )
        return self.mqtt_url


settings = ServerSettings()
