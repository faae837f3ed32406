"""Relays a device's question to an OpenAI-compatible endpoint. The device, not the registry, checks the answer."""

import logging
from typing import Any

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.matching.token_map import map_attachment_name
from maskwire.resources.uplink import Completion, CompletionRequest
from registry import jobs
from registry.auth import audit
from registry.db.database import Database
from registry.db.tables.fleet import Attachment, Device, StoredVocabulary
from registry.errors import ConflictError, UpstreamError
from registry.settings import settings
from registry.uplink import policy
from registry.uplink.endpoints import Endpoints

_INSTRUCTION = (
    "You fill in one JSON value from a text. Answer with that value alone, in JSON, and valid under its JSON Schema. "
    "Copy facts exactly. Where the text gives a wish instead of a value, choose a sensible one. "
    "Never invent a name, a code or a number that identifies something."
)
# With one example, a small model repeats its answer whatever the text says.
_EXAMPLES = (
    ("/volume", '{"description":"percent","type":"integer","minimum":0,"maximum":100}', "Play it quietly.", "25"),
    ("/city", '{"type":["string","null"]}', "Ship it to Lisbon.", '"Lisbon"'),
    ("/minutes", '{"type":"integer","minimum":1}', "Bake it for 45 minutes.", "45"),
)

log = logging.getLogger(__name__)


async def complete(database: Database, endpoints: Endpoints, device: Device, request: CompletionRequest) -> Completion:
    """Check the privacy settings and the quotas, ask the cloud, and return its answer."""
    if settings.cloud_url is None:
        raise ConflictError("this registry has no cloud endpoint: its operator has not set MASKWIRE_CLOUD_URL")
    outline = policy.compact_json(request.outline, "outline")
    # Committed first, so that nothing leaves without its audit entry.
    async with database.write() as session:
        await _authorize(session, device, request)
        vocabulary = await _request_map(session, device)
    choice = await endpoints.chat(_body(request, outline, with_tokens=vocabulary is not None), request.timeout)
    # A draft that was cut short is still useful. A value is not: the "2" of "24" would look complete.
    is_draft = not request.pointer and any(bracket in (choice.message.content or "") for bracket in "{[")
    if not is_draft and choice.finish_reason in ("length", "content_filter"):
        raise UpstreamError(f"the cloud endpoint cut its answer short ({choice.finish_reason})")
    if vocabulary and choice.token_ids:
        return Completion(choice.message.content or None, choice.token_ids, vocabulary)
    if not choice.message.content:
        raise UpstreamError("the cloud endpoint's answer is empty")
    return Completion(choice.message.content)


async def _authorize(session: AsyncSession, device: Device, request: CompletionRequest) -> None:
    await policy.require_allowed(session, device, request.name, request.version, "cloud_completion")
    per_device, per_fleet = "cloud completions a minute for one device", "cloud completions a day for the whole fleet"
    await policy.spend_quota(session, f"cloud:{device.id}", policy.MINUTE, settings.cloud_per_minute, per_device)
    await policy.spend_quota(session, "cloud", policy.DAY, settings.cloud_per_day, per_fleet)
    # The pointer is left out, because it may hold a key that the model wrote.
    details = {"version": request.version, "model": settings.cloud_model, "characters": len(request.text)}
    audit.record(session, policy.actor(device), "cloud.complete", request.name, **details)


def _body(request: CompletionRequest, outline: str, *, with_tokens: bool) -> dict[str, Any]:
    messages = [{"role": "system", "content": _INSTRUCTION}]
    for *question, answer in _EXAMPLES:
        messages += [{"role": "user", "content": _question(*question)}, {"role": "assistant", "content": answer}]
    messages.append({"role": "user", "content": _question(request.pointer, outline, request.text)})
    return {"messages": messages, "temperature": 0, "max_tokens": 1024, "return_token_ids": with_tokens or None}


def _question(pointer: str, outline: str, text: str) -> str:
    place = pointer or "the whole document"
    return f"Schema of {place}: {outline}\nText: {text}\nWhat is the best value for {place}?"


async def _request_map(session: AsyncSession, device: Device) -> str | None:
    """Return the fingerprint of the cloud's vocabulary, if it is known. Queue a job if the token map is missing.

    The map then goes to every device that has this device's vocabulary.
    """
    if (remote_name := settings.cloud_vocabulary) is None:
        return None
    named = select(StoredVocabulary).where(
        (StoredVocabulary.fingerprint == remote_name) | (StoredVocabulary.name == remote_name)
    )
    if len(found := (await session.scalars(named)).all()) != 1:
        log.warning("MASKWIRE_CLOUD_VOCABULARY matches %d vocabularies, not one, so text is requested", len(found))
        return None
    remote = found[0]
    local = await session.scalar(select(StoredVocabulary).where(StoredVocabulary.fingerprint == device.vocabulary))
    if local and local.id != remote.id:
        built = await session.get(Attachment, (local.id, map_attachment_name(remote.fingerprint)))
        # Once an hour, so that a job that fails is tried again, and one that waits is not piled on.
        if not built and await policy.add_usage(session, f"token_map:{local.id}:{remote.id}", policy.HOUR) == 1:
            await jobs.submit(session, [jobs.TokenMapJob(local.id, remote.id)])
    return remote.fingerprint
