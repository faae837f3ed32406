"""A conversation with calls and results, in which every piece of text is either trusted or not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class TextPart(NamedTuple):
    """A piece of a message. Untrusted text, such as a web page or a tool's result, may hold planted orders."""

    text: str
    is_trusted: bool = True
    is_added: bool = False  # by `follow_ups`, and not by the client


class PastCall(NamedTuple):
    """A call that the assistant made earlier."""

    name: str
    arguments: Mapping[str, Any]
    id: str | None = None


@dataclass(frozen=True)
class ConversationMessage:
    """A message from "system", "user", "assistant" or "tool"."""

    role: str
    parts: Sequence[TextPart] = ()
    calls: Sequence[PastCall] = ()
    call_id: str | None = None  # of the call that a tool's message answers

    @classmethod
    def of(cls, role: str, text: str) -> "ConversationMessage":
        return cls(role, [TextPart(text, role != "tool")])

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts)

    @property
    def trusted_text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.is_trusted)

    @property
    def is_trusted(self) -> bool:
        return all(part.is_trusted for part in self.parts)


Conversation = Sequence[ConversationMessage]


def own_words(conversation: Conversation) -> list[str]:
    """Returns what the user said, without the parts that are marked as untrusted."""
    return [message.trusted_text for message in conversation if message.role == "user"]


def calls_since_user(conversation: Conversation) -> list[PastCall]:
    """Returns the calls that were already made for the user's latest words."""
    spoke = [at for at, message in enumerate(conversation) if message.role == "user" and message.trusted_text]
    return [call for message in conversation[max(spoke, default=0) :] for call in message.calls]
