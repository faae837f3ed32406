"""Relays a device's recording to an OpenAI-compatible transcription service, and returns its word times.

The recording and the words are only ever in memory. The device, not the registry, aligns them to its transcript.
"""

from maskwire.resources.uplink import WordTimes, WordTimesRequest
from registry.auth import audit
from registry.db.database import Database
from registry.db.tables.fleet import Device
from registry.errors import ConflictError, InvalidRequestError
from registry.settings import settings
from registry.uplink import policy
from registry.uplink.endpoints import Endpoints

_FLAC = b"fLaC"


async def word_times(database: Database, endpoints: Endpoints, device: Device, request: WordTimesRequest) -> WordTimes:
    """Check the version's settings and the quotas, ask the service, and return its words."""
    if settings.transcription_url is None:
        raise ConflictError(
            "this registry has no transcription service: its operator has not set MASKWIRE_TRANSCRIPTION_URL"
        )
    if not request.audio.startswith(_FLAC):
        raise InvalidRequestError("audio must be a FLAC file")
    # Committed first, so that nothing leaves without its audit entry.
    async with database.write() as session:
        await policy.require_allowed(session, device, request.name, request.version, "send_audio")
        kilobytes, most = -(-len(request.audio) // 1000), 1000 * settings.transcription_mb_per_day
        per_device, per_fleet = "kB of recordings a day for one device", "transcriptions a day for the whole fleet"
        await policy.spend_quota(session, f"audio:{device.id}", policy.DAY, most, per_device, kilobytes)
        await policy.spend_quota(session, "audio", policy.DAY, settings.transcription_per_day, per_fleet)
        details = {"version": request.version, "model": settings.transcription_model, "bytes": len(request.audio)}
        audit.record(session, policy.actor(device), "cloud.transcribe", request.name, **details)
    return await endpoints.transcribe(request.audio, request.language, request.timeout)
