"""Checks that a document accounts for all of a command. "Lock the car" and "no, the bedroom" leave something over."""

from collections.abc import Collection, Mapping, Sequence

from device_agent.fields.slots import overlap
from device_agent.generation.spoken.small_words import is_idle, is_verb
from device_agent.results import FieldResult
from device_agent.speech.sounds import Sound, sounds_of


def stem(key: str) -> str:
    """Makes "lights" equal "light"."""
    return key.removesuffix("s") if len(key) > 3 else key


def stems_of(text: str) -> tuple[str, ...]:
    return tuple(stem(each.key) for each in sounds_of(text, digits=True))


class Leftovers:
    """The words of `text` that are in no field's span."""

    def __init__(self, text: str, fields: Collection[FieldResult], offset: int = 0) -> None:
        spans = [(each.span[0] - offset, each.span[1] - offset) for each in fields if each.span]
        self._text, self._sounds = text, sounds_of(text, digits=True)
        self._free = {each for each in self._sounds if not any(overlap(each.span, span) for span in spans)}
        self._values = {stems_of(each.value.replace("_", " ")) for each in fields if isinstance(each.value, str)}
        self._has_implied = any(each.value is not None and not each.span for each in fields)

    def unknown(self, known: Collection[str]) -> list[str]:
        """Returns the words whose stems are not `known`. One verb may stand for a value that has no span."""
        free = (each for each in self._sounds if each in self._free and not each.key[0].isdigit())
        words = [word for each in free if stem(each.key) not in known and not is_idle(word := self._word(each))]
        verb = next((each for each in words if is_verb(each)), None) if self._has_implied else None
        return [each for each in words if each is not verb]

    def unused_value(self, options: Mapping[str, Sequence[tuple[str, ...]]]) -> str | None:
        """Returns an option or a number that no field took. `options` has their stems, longest first, by the first."""
        stems, at = [stem(each.key) for each in self._sounds], 0
        while at < len(stems):
            found = next((each for each in options.get(stems[at], ()) if tuple(stems[at : at + len(each)]) == each), ())
            run = self._sounds[at : at + max(1, len(found))]
            words = self._text[run[0].span[0] : run[-1].span[1]]
            is_number = stems[at][0].isdigit() and words.lower() != "one"
            if self._free.issuperset(run) and (
                found not in self._values and not is_idle(words) if found else is_number
            ):
                return words
            at += len(run)
        return None

    @property
    def has_no_ground(self) -> bool:
        """Whether a value has no span, and no word is left that could imply it, as with "lock" for "kitchen door"."""
        left = {self._word(each).lower() for each in self._free}
        return self._has_implied and left <= {"a", "an", "the", "please", "请", "的"}

    def _word(self, sound: Sound) -> str:
        return self._text[slice(*sound.span)]
