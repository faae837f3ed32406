"""Extracts with a vLLM server that runs Maskwire's plugin, and checks each answer as if it came from a stranger.

This is the only code that sends a user's whole text anywhere, and `privacy.py` decides whether it may. The server's
model writes a draft under the schema's mask and the copy mask. `grounding.py` then looks for each value in the text,
and the device's own checks decide whether the draft becomes a document.
"""

from device_agent.remote.client import ServerError, TextRefusedError
from device_agent.remote.generator import RemoteGenerator
from device_agent.remote.privacy import PrivacyError

__all__ = ["PrivacyError", "RemoteGenerator", "ServerError", "TextRefusedError"]
