"""Calls the outside services that an operator may configure: a cloud model, a transcription service and a webhook.

Only environment variables configure them. So no secret is in the database, and no API token can aim the registry at
another address.
"""

import asyncio
import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, TypeVar

import httpx
import msgspec

from maskwire.resources.uplink import MAX_ANSWER_TOKENS, WordTimes
from maskwire.system.network import is_loopback
from registry.errors import UpstreamError
from registry.settings import settings

MAX_ANSWER_BYTES = 1024 * 1024
MAX_CONNECTIONS = 100

_Answer = TypeVar("_Answer")

log = logging.getLogger(__name__)


class _Message(msgspec.Struct):
    content: str | None = None


class ChatChoice(msgspec.Struct):
    """One answer of the cloud model."""

    message: _Message = msgspec.field(default_factory=_Message)
    finish_reason: str | None = None
    token_ids: Annotated[list[int], msgspec.Meta(max_length=MAX_ANSWER_TOKENS)] | None = None


class _Reply(msgspec.Struct):
    choices: Annotated[list[ChatChoice], msgspec.Meta(min_length=1)]


class Endpoints:
    """The HTTP client for those services. Creating it checks the uplink's settings, so a mistake stops the start."""

    def __init__(self) -> None:
        if settings.cloud_url:
            settings.check("cloud_")
        if settings.transcription_url:
            settings.check("transcription_")
        if settings.rules_url:
            settings.check("rules_")
        settings.check("results_")
        settings.check("review_")

    async def chat(self, request: Mapping[str, Any], timeout: float) -> ChatChoice:
        """Ask the cloud model. The operator's options go over `request`, and a member that is None is left out."""
        base = settings.cloud_url
        assert base is not None
        url = base.copy_with(path=base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
        headers = {"Authorization": f"Bearer {settings.cloud_api_key}"} if settings.cloud_api_key else {}
        members = {"model": settings.cloud_model, **request, **settings.cloud_options}
        body = msgspec.json.encode({name: value for name, value in members.items() if value is not None})
        return (await self.post("the cloud endpoint", url, headers, body, _Reply, timeout)).choices[0]

    async def transcribe(self, flac: bytes, language: str | None, timeout: float) -> WordTimes:
        """Ask the transcription service for the words of a recording, with their times."""
        base, path = settings.transcription_url, "/audio/transcriptions"
        assert base is not None
        url = base.copy_with(path=base.path.rstrip("/").removesuffix(path) + path)
        fields = {"model": settings.transcription_model, "response_format": "verbose_json"}
        fields |= {"timestamp_granularities[]": "word"} | ({"language": language} if language else {})
        form = httpx.Request("POST", url, data=fields, files={"file": ("audio.flac", flac, "audio/flac")})
        headers = {"Content-Type": form.headers["Content-Type"]}
        headers |= {"Authorization": f"Bearer {key}"} if (key := settings.transcription_api_key) else {}
        return await self.post("the transcription service", url, headers, form.read(), WordTimes, timeout)

    async def post(
        self, service: str, url: httpx.URL, headers: Mapping[str, str], body: bytes, kind: type[_Answer], timeout: float
    ) -> _Answer:
        """POST `body`, and decode the answer as `kind`. No error quotes the answer or the URL, which may be private."""
        try:
            async with asyncio.timeout(timeout), self._http.stream("POST", url, headers=headers, content=body) as reply:
                if not reply.is_success:
                    raise _failed(service, f"answered {reply.status_code}")
                if reply.headers.get("Content-Encoding", "identity") != "identity":
                    raise _failed(service, "compressed its answer, although Accept-Encoding forbids that")
                data = bytearray()
                async for chunk in reply.aiter_raw():
                    data += chunk
                    if len(data) > MAX_ANSWER_BYTES:
                        raise _failed(service, f"sent more than the limit of {MAX_ANSWER_BYTES:,} bytes")
            return msgspec.json.decode(data, type=kind)
        except TimeoutError:
            raise _failed(service, f"did not answer within {timeout:g} s") from None
        except httpx.HTTPError as error:
            raise _failed(service, f"cannot be reached ({type(error).__name__})") from None
        except msgspec.ValidationError as error:
            raise _failed(service, f"answered in the wrong form: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise _failed(service, "did not answer in JSON") from None

    async def close(self) -> None:
        if "_http" in vars(self):
            await self._http.aclose()

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        urls = filter(None, (settings.cloud_url, settings.transcription_url, settings.rules_url))
        return httpx.AsyncClient(
            headers={"Content-Type": "application/json", "Accept-Encoding": "identity"},
            timeout=None,
            limits=httpx.Limits(max_connections=MAX_CONNECTIONS),
            # A proxy named in the environment cannot reach this machine's loopback.
            mounts={f"all://{url.netloc.decode()}": None for url in urls if is_loopback(url.host)},
        )


def _failed(service: str, what: str) -> UpstreamError:
    log.warning("%s %s", service, what)
    return UpstreamError(f"{service} {what}")
