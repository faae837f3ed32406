"""Asks a vLLM server for drafts. It connects only to the URL that it was given: no proxy, and no redirect."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import httpx
import msgspec

from device_agent.errors import GenerationError, PromptTooLong
from maskwire.engines.vllm.naming import OPTIONS_KEY, PREFIX, RequestOptions, stop_reason
from maskwire.system.network import plain_http_problem

MAX_ANSWER_BYTES = 64 << 20
CONNECT_SECONDS = 10
RETRY_SECONDS = (0.5, 2.0, 8.0)

_CANCEL_SECONDS = 0.1
_PASSING = (429, 500, 502, 503, 504)
_TOO_LONG = ("maximum context length", "maximum model length", "greater than max_model_len")
_Body = TypeVar("_Body")


class ServerError(GenerationError):
    """The server cannot be reached, refuses the request, or gives an answer that is not one of the plugin."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class TextRefusedError(ServerError):
    """The server refuses this text, and answers another."""


@dataclass(frozen=True)
class ServerDraft:
    """What the server's model wrote. `pieces` has each token's text and log-probability, from before the masks."""

    text: str
    pieces: list[tuple[str, float]]
    closed_by_budget: bool
    prompt_tokens: int
    tokens: int


class _Piece(msgspec.Struct):
    token: str
    logprob: float


class _Logprobs(msgspec.Struct):
    content: list[_Piece]


class _Message(msgspec.Struct):
    content: str


class _Choice(msgspec.Struct):
    message: _Message
    logprobs: _Logprobs
    stop_reason: int | str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int
    completion_tokens: int


class _Answer(msgspec.Struct):
    choices: tuple[_Choice]
    usage: _Usage


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


class ServerClient:
    """One server. Threads may share it.

    Requests run in an event loop, where cancelling one closes its connection. The server then stops working on it.
    """

    def __init__(self, server: str, api_key: str | None, connections: int, timeout: float) -> None:
        try:
            url = httpx.URL(server)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
            raise ServerError("the server must be a URL such as https://HOST:8000, with no password and no query")
        if problem := plain_http_problem(url.scheme, url.host):
            raise ServerError(f"the server's URL {problem}")
        if api_key and not (api_key.isascii() and api_key.isprintable() and api_key == api_key.strip()):
            raise ServerError("the server's key must be printable ASCII, with no space at either end")
        self.host, self._name = url.host, f"the server at {url.netloc.decode()}"
        self._new_http = partial(
            httpx.AsyncClient,
            base_url=url.copy_with(path=f"{url.path.rstrip('/').removesuffix('/v1')}/v1"),
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(timeout, connect=CONNECT_SECONDS, pool=None),
            verify=httpx.create_ssl_context(),
            trust_env=False,
        )
        # Each connection has its own client, because the cost of httpx's pool grows with the square of its size.
        self._idle, self._room = list[httpx.AsyncClient](), asyncio.Semaphore(connections)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=_run, args=(self._loop, self._idle), name="maskwire-remote", daemon=True)
        self._thread.start()
        self._sending = threading.Lock()  # so that no request goes to a loop that has stopped
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop)
        self._stop.atexit = False

    @cached_property
    def model_name(self) -> str:
        """The first model that the server lists, which is its base model."""
        for model in self._call("GET", "models", None, _Models, lambda: None, lambda: None).data:
            return model.id
        raise ServerError(f"{self._name} lists no model")

    def draft(
        self,
        name: str,
        version: str,
        messages: Sequence[dict[str, str]],
        text: str,
        sampling: dict[str, Any],
        before_sending: Callable[[], None],
        check_cancelled: Callable[[], None],
    ) -> ServerDraft:
        """Returns a draft whose strings are copied from `text`. Both callbacks may raise, to stop the request."""
        body = {
            "model": self.model_name,
            "messages": messages,
            "structured_outputs": {"grammar": f"{PREFIX}{name}@{version}"},
            "vllm_xargs": {OPTIONS_KEY: msgspec.json.encode(RequestOptions(copy_from=text, draft=True)).decode()},
            "chat_template_kwargs": {"enable_thinking": False},
            "logprobs": True,
            "repetition_penalty": 1.0,  # a model's own default would punish copying
            **sampling,
        }
        answer = self._call("POST", "chat/completions", body, _Answer, before_sending, check_cancelled)
        (choice,), usage = answer.choices, answer.usage
        whole, cut = (stop_reason(name, version, closed_by_budget=each) for each in (False, True))
        if choice.stop_reason not in (whole, cut):
            raise ServerError(f"{self._name} did not confirm that it used {whole}: does it run Maskwire's plugin?")
        pieces = [(each.token, each.logprob) for each in choice.logprobs.content[:-1]]  # the last is the end token
        return ServerDraft(choice.message.content, pieces, choice.stop_reason == cut, usage.prompt_tokens, len(pieces))

    def close(self) -> None:
        with self._sending:
            self._stop()
        self._thread.join()

    def _call(
        self,
        method: str,
        path: str,
        body: Any,
        kind: type[_Body],
        before_sending: Callable[[], None],
        check_cancelled: Callable[[], None],
    ) -> _Body:
        def check() -> None:
            check_cancelled()
            self._check_open()

        for wait in (*RETRY_SECONDS, None):
            check()
            before_sending()
            try:
                status, data = self._exchange(method, path, body, check)
            except httpx.HTTPError as error:
                if wait is None or isinstance(error, httpx.ReadTimeout):
                    raise ServerError(f"{self._name} gave no answer: {str(error) or type(error).__name__}") from None
            else:
                if wait is None or status not in _PASSING:
                    break
            until = time.monotonic() + wait
            while (left := until - time.monotonic()) > 0:
                check()
                time.sleep(min(left, _CANCEL_SECONDS))
        if status != 200:
            raise self._refusal(status, data)
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ServerError(f"{self._name} gave an answer that cannot be read: {error}") from None

    def _check_open(self) -> None:
        if not self._stop.alive:
            raise GenerationError("the generator is closed")

    def _exchange(self, method: str, path: str, body: Any, check: Callable[[], None]) -> tuple[int, bytes]:
        with self._sending:
            self._check_open()
            future = asyncio.run_coroutine_threadsafe(self._send(method, path, body), self._loop)
        try:
            while not futures.wait([future], _CANCEL_SECONDS).done:
                check()
            self._check_open()
            return future.result()
        finally:
            with self._sending:
                if self._stop.alive:
                    future.cancel()

    async def _send(self, method: str, path: str, body: Any) -> tuple[int, bytes]:
        async with self._room:
            http = self._idle.pop() if self._idle else self._new_http()
            try:
                return await self._send_with(http, method, path, body)
            finally:
                self._idle.append(http)

    async def _send_with(self, http: httpx.AsyncClient, method: str, path: str, body: Any) -> tuple[int, bytes]:
        data = bytearray()
        async with http.stream(method, path, json=body) as response:
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > MAX_ANSWER_BYTES:
                    raise ServerError(f"{self._name} gave an answer of more than {MAX_ANSWER_BYTES >> 20} MiB")
        return response.status_code, bytes(data)

    def _refusal(self, status: int, data: bytes) -> GenerationError:
        try:
            error = msgspec.json.decode(data)["error"]
            reason = str(error["message"] if isinstance(error, dict) else error)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, LookupError, TypeError):
            reason = httpx.codes.get_reason_phrase(status)
        reason = "".join(each if each.isprintable() else " " for each in reason[:300])
        if status == 400 and any(words in reason for words in _TOO_LONG):
            return PromptTooLong(f"the text does not fit the context of {self._name}")
        hint = ": does it run Maskwire's plugin?" if status == 400 and "grammar" in reason.lower() else ""
        return ServerError(f"{self._name} answered {status}, {reason.rstrip('. ')}{hint}", status)


def _run(loop: asyncio.AbstractEventLoop, idle: list[httpx.AsyncClient]) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # it cancels the requests that remain
        runner.get_loop().run_forever()
        while idle:
            runner.run(idle.pop().aclose())
