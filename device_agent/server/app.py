"""The server's routes and access checks."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from litestar import Litestar, Request, Response, get, post
from litestar.connection import ASGIConnection
from litestar.datastructures import UploadFile
from litestar.exceptions import InternalServerException
from litestar.exceptions.http_exceptions import RequestEntityTooLarge
from litestar.response import Stream

from device_agent.errors import Cancelled, CorrectionError
from device_agent.generation.generator import Generator
from device_agent.results import Rule
from device_agent.server.calling import Delta
from device_agent.server.content.media import in_thread
from device_agent.server.content.transcriptions import transcription
from device_agent.server.errors import OpenAIError, as_openai_error
from device_agent.server.inline import InlineGrammars
from device_agent.server.preparation import BoundLists, PreparedRequest, prepare
from device_agent.server.queueing import QueuedRequest, RequestQueue
from device_agent.server.reply import ReplyBuilder
from device_agent.server.request import ChatRequest, MaskwireOptions, parse_request
from device_agent.server.responses.reply import ResponseBuilder
from device_agent.server.responses.request import parse_responses_request, with_own_param
from device_agent.store.reader import StoreReader
from device_agent.telemetry import metrics
from maskwire import MaskwireError
from maskwire.jsontools import jsontext
from maskwire.protocol.definitions import InvalidNameError, check_name, check_version
from maskwire.system.network import is_loopback

MAX_BODY_BYTES = 4 << 20
MAX_MEDIA_BODY_BYTES = 32 << 20  # with recordings or an image
MAX_TRANSCRIPTIONS = 8  # running and waiting
BODY_SECONDS = 30

_Request = Request[Any, Any, Any]
_Builder = ReplyBuilder | ResponseBuilder


class _Score(msgspec.Struct, forbid_unknown_fields=True):
    """The body of POST /v1/scores. `system_fingerprint` comes from the answer, and is NAME@VERSION."""

    system_fingerprint: str
    score: Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Correction(msgspec.Struct, forbid_unknown_fields=True):
    """The body of POST /v1/corrections. `model` is a schema's name, or an answer's `system_fingerprint`."""

    model: str
    text: str
    document: msgspec.Raw
    maskwire: MaskwireOptions = msgspec.field(default_factory=MaskwireOptions)


def create_app(
    generator: Generator,
    inline: InlineGrammars,
    queue: RequestQueue,
    rules: Mapping[str, Sequence[Rule]],
    api_key: str | None,
    lists: BoundLists | None = None,
) -> Litestar:
    """Builds the Litestar application. Without `api_key`, it answers only requests for a loopback host."""
    watchers: set[asyncio.Task[None]] = set()
    transcriptions = asyncio.Semaphore(MAX_TRANSCRIPTIONS)
    store = StoreReader(generator.store.directory)

    @post("/v1/chat/completions")
    async def complete(request: _Request) -> Response[Any]:
        return await run(request, parse_request(await _chat_body(request)), ReplyBuilder)

    @post("/v1/responses")
    async def respond(request: _Request) -> Response[Any]:
        try:
            chat, parameters = parse_responses_request(await _chat_body(request))
            return await run(request, chat, partial(ResponseBuilder, parameters=parameters))
        except MaskwireError as error:
            raise with_own_param(as_openai_error(error)) from None

    async def run(
        request: _Request, chat: ChatRequest, builder: Callable[[PreparedRequest], _Builder]
    ) -> Response[Any]:
        if len(await request.body()) - chat.media_size > MAX_BODY_BYTES:
            raise _too_large(MAX_BODY_BYTES)
        queued = queue.admit(partial(prepare, chat, generator, inline, rules, lists or {}))
        watchers.add(watcher := asyncio.create_task(_cancel_on_disconnect(request, queued)))
        watcher.add_done_callback(watchers.discard)
        deltas = queued.deltas()
        first = await anext(deltas)  # until now, a failure can still have its own status
        reply = builder(queued.prepared)
        if chat.stream:
            events = _events(reply, first, deltas, queued)
            headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
            return Stream(events, status_code=200, media_type="text/event-stream", headers=headers)
        return _json(reply.whole([delta async for delta in deltas], queued.summary))

    @post("/v1/audio/transcriptions", status_code=200)
    async def transcribe(request: _Request) -> Response[bytes]:
        if not api_key and "origin" in request.headers:  # a web page may post a form anywhere without asking
            raise OpenAIError("without an API key, a web page cannot ask for a transcription", None, "bad_origin", 403)
        if transcriptions.locked():
            raise OpenAIError(
                f"{MAX_TRANSCRIPTIONS} transcriptions are under way; try again later", None, "queue_full", 429
            )
        async with transcriptions:
            await _body(request, MAX_MEDIA_BODY_BYTES, "multipart/form-data")
            form = await request.form()
            if not isinstance(file := form.get("file"), UploadFile):
                raise OpenAIError("file: send the recording as a file", "file")
            values = {name: [each for each in form.getall(name) if isinstance(each, str)] for name in form}
            work = asyncio.create_task(in_thread(partial(transcription, generator, await file.read(), values)))
            watchers.add(watcher := asyncio.create_task(_cancel_on_disconnect(request, work)))
            watcher.add_done_callback(watchers.discard)
            await asyncio.wait([work])
            if work.cancelled():
                raise Cancelled("the request was cancelled")
        return Response(work.result().body.encode(), media_type=work.result().media_type)

    @get("/v1/models", sync_to_thread=True)
    def list_models() -> Response[bytes]:
        return _json({"object": "list", "data": _models(generator)})

    @get("/v1/models/{name:str}", sync_to_thread=True)
    def get_model(request: _Request) -> Response[bytes]:
        name = request.path_params["name"]
        for model in _models(generator):
            if model["id"] == name:
                return _json(model)
        raise OpenAIError(f"there is no model or schema named {name!r:.140}", "model", "model_not_found", 404)

    @get("/metrics", sync_to_thread=True)
    def read_metrics() -> Response[bytes]:
        return Response(metrics.render(store), headers={"Content-Type": metrics.MEDIA_TYPE})

    @post("/v1/scores", status_code=204)
    async def add_score(request: _Request) -> None:
        try:
            given = msgspec.json.decode(await _body(request), type=_Score)
            name, _, version = given.system_fingerprint.partition("@")
            check_name(name), check_version(version)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InvalidNameError) as error:
            raise OpenAIError(f"send an answer's system_fingerprint, and a score from 0 to 1: {error}") from None
        if name not in store.snapshot().schemas:
            raise OpenAIError(f"this device has no schema {name!r}", "system_fingerprint", "model_not_found", 404)
        generator.score_version(name, version, given.score)

    @post("/v1/corrections")
    async def add_correction(request: _Request) -> Response[bytes]:
        try:
            given = msgspec.json.decode(await _body(request), type=_Correction)
            name, document = given.model.partition("@")[0], jsontext.loads(bytes(given.document))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, jsontext.JSONTextError) as error:
            raise OpenAIError(f"send a schema's name as model, a text and its right document: {error}") from None
        if name not in store.snapshot().schemas:
            raise OpenAIError(f"this device has no schema {name!r:.140}", "model", "model_not_found", 404)
        time, share_text = given.maskwire.read_reference_time(), given.maskwire.share_text
        try:
            correct = partial(generator.correct, name, given.text, document, reference_time=time, share_text=share_text)
            return _json(asdict(await asyncio.to_thread(correct)))
        except CorrectionError as error:
            raise OpenAIError(str(error), "document") from None

    async def guard(connection: ASGIConnection[Any, Any, Any, Any], _handler: object) -> None:
        _check_access(connection.headers, api_key)

    return Litestar(
        [complete, respond, transcribe, list_models, get_model, read_metrics, add_score, add_correction],
        guards=[guard],
        exception_handlers={Exception: _error_response},
        on_shutdown=[queue.close],
        request_max_body_size=MAX_MEDIA_BODY_BYTES,
        openapi_config=None,
        logging_config=None,
    )


def _check_access(headers: Mapping[str, str], api_key: str | None) -> None:
    if api_key:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), api_key.encode()):
            raise OpenAIError("the API key is missing or wrong", None, "invalid_api_key", 401)
        return
    # A web page can reach a loopback port under a name of its own.
    try:
        host = urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        host = ""
    if not is_loopback(host):
        raise OpenAIError("without an API key, the Host must be localhost or a loopback address", None, "bad_host", 403)


async def _body(request: _Request, limit: int = MAX_BODY_BYTES, media_type: str = "application/json") -> bytes:
    # A web page may post other types than JSON anywhere without asking.
    if request.content_type[0].lower() != media_type:
        raise OpenAIError(f"the Content-Type must be {media_type}", None, "unsupported_media_type", 415)
    try:
        async with asyncio.timeout(BODY_SECONDS):
            body = await request.body()
    except TimeoutError:
        raise OpenAIError(f"the request's body took more than {BODY_SECONDS} s", None, "timeout", 408) from None
    except RequestEntityTooLarge:
        raise _too_large(limit) from None
    except InternalServerException:  # Litestar's word for a client that left in the middle of its body
        raise OpenAIError("the request's body was cut short", None, "invalid_json") from None
    if len(body) > limit:
        raise _too_large(limit)
    return body


async def _chat_body(request: _Request) -> bytes:
    """Refuses a large body that has no recording or image before it is parsed, because parsing takes long."""
    body = await _body(request, MAX_MEDIA_BODY_BYTES)
    if len(body) > MAX_BODY_BYTES and b"input_audio" not in body and b"image_url" not in body:
        raise _too_large(MAX_BODY_BYTES)
    return body


def _too_large(limit: int) -> OpenAIError:
    reason = f"the request's body is larger than the limit of {limit >> 20} MiB"
    reason += "" if limit == MAX_BODY_BYTES else f"; apart from recordings and images, it is {MAX_BODY_BYTES >> 20} MiB"
    return OpenAIError(reason, None, "request_too_large", 413)


async def _cancel_on_disconnect(request: _Request, queued: QueuedRequest | asyncio.Task[Any]) -> None:
    """Cancels the request when the client leaves. A complete response also ends in a disconnect."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    queued.cancel()


async def _events(
    reply: _Builder, first: Delta, deltas: AsyncIterator[Delta], queued: QueuedRequest
) -> AsyncIterator[str]:
    yield "".join(map(_event, reply.chunks(first)))
    try:
        async for delta in deltas:
            for chunk in reply.chunks(delta):
                yield _event(chunk)
    except Exception as error:  # the status has gone out, so the stream itself must say it
        yield "".join(map(_event, reply.failure(as_openai_error(error))))
        return
    yield "".join(map(_event, reply.last_chunks(queued.summary)))
    if isinstance(reply, ReplyBuilder):
        yield "data: [DONE]\n\n"


def _event(data: Mapping[str, Any]) -> str:
    # Some clients also end a line at these.
    text = jsontext.dumps(data).translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {text}\n\n"


def _models(generator: Generator) -> list[dict[str, Any]]:
    """Lists the model, and each schema as a model of its own."""
    model, schemas = generator.model(), sorted(generator.store.snapshot().schemas.items())
    entry = {"object": "model", "created": 0, "owned_by": "maskwire"}
    return [{"id": model.name, **entry}, *({"id": name, **entry, "version": each.version} for name, each in schemas)]


def _json(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response[bytes]:
    return Response(jsontext.dumps(body).encode(), status_code=status, media_type="application/json", headers=headers)


def _error_response(_request: _Request, error: Exception) -> Response[bytes]:
    failure = as_openai_error(error)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(failure.status)
    return _json(failure.body(), failure.status, headers)
