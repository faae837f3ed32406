"""Reads the recordings and images in a request's messages. They come as base64, and nothing is ever fetched."""

import asyncio
import base64
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from device_agent.errors import Cancelled, MediaError, NoModelError
from device_agent.generation.model import Model
from device_agent.media.audio import Audio
from device_agent.media.images import Image
from device_agent.media.transcript import Transcript
from device_agent.server.errors import OpenAIError
from device_agent.server.request import ChatRequest, ContentPart

if TYPE_CHECKING:
    from device_agent.speech.hints import SpeechHints

MAX_RECORDINGS = 32  # in one conversation

_Result = TypeVar("_Result")


def media_parts(request: ChatRequest) -> dict[str, ContentPart]:
    """Returns each recording and image by its parameter's name."""
    parts: dict[str, ContentPart] = {}
    for at, message in enumerate(request.messages):
        content = message.content if isinstance(message.content, list) else []
        own = {f"messages[{at}].content[{index}]": part for index, part in enumerate(content) if part.is_media}
        if own and (message.role != "user" or len(own) > 1):
            raise OpenAIError("only a user's message can have a recording or an image, and only one", [*own][-1])
        parts |= own
    if len(parts) > MAX_RECORDINGS:
        raise OpenAIError(f"a conversation may have at most {MAX_RECORDINGS} recordings", "messages")
    return parts


def read_part(part: ContentPart, param: str, model: Model, language: str | None) -> Audio | Image:
    """Decodes a part, and checks that the device can hear or see it."""
    with naming(param):
        if part.type == "image_url" and part.image_url:
            image = Image.from_data_url(part.image_url if isinstance(part.image_url, str) else part.image_url.url)
            model.projector.get()
            return image
        if not (part.type == "input_audio" and part.input_audio):
            raise MediaError(f"a part of the type {part.type} needs the member {part.type}")
        try:
            data = base64.b64decode("".join(part.input_audio.data.rpartition(";base64,")[2].split()), validate=True)
        except ValueError:
            raise MediaError("input_audio.data is not base64") from None
        model.speech.get().check_language(language)
        return Audio.from_bytes(data)


def transcribe_parts(
    request: ChatRequest, model: Model, hints: "SpeechHints", check_cancelled: Callable[[], None]
) -> list[Transcript]:
    """Gives each recording of a conversation its text. Returns the transcripts, the latest last."""
    transcripts, language = [], request.maskwire.language
    for param, part in media_parts(request).items():
        if part.type == "image_url":
            reason = "an image is read into a schema: send it in the only user message, with a schema and no tools"
            raise OpenAIError(f"{param}: {reason}", param, "unsupported_parameter")
        audio = read_part(part, param, model, language)
        assert isinstance(audio, Audio)
        transcripts.append(model.speech.get().transcribe(audio, hints, language, check_cancelled=check_cancelled))
        part.text = transcripts[-1].text
    return transcripts


@contextmanager
def naming(param: str) -> Iterator[None]:
    """Turns a fault in a recording or an image into an error that names its parameter."""
    try:
        yield
    except MediaError as error:
        raise OpenAIError(f"{param}: {error}", param) from None
    except NoModelError as error:
        raise OpenAIError(f"{param}: {error}", param, "unsupported_parameter") from None


async def in_thread(work: Callable[[Callable[[], None]], _Result]) -> _Result:
    """Runs `work` in a thread. It gets a function that raises once this call has been cancelled."""
    is_over = threading.Event()

    def check_cancelled() -> None:
        if is_over.is_set():
            raise Cancelled("the request was cancelled")

    try:
        return await asyncio.to_thread(work, check_cancelled)
    finally:
        is_over.set()
