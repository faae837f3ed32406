"""Adds what the recogniser knows to the fields that were found in its transcript: their times, and its doubts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from device_agent.generation.spoken.expectation import Expectation, expectation_for
from device_agent.generation.spoken.leftovers import Leftovers
from device_agent.generation.spoken.named_values import named_values
from device_agent.generation.spoken.small_words import is_light
from device_agent.media.transcript import Transcript, Word, confidence_of
from device_agent.results import MISHEARD, NO_COMMAND, FieldResult
from device_agent.speech.hints import SpeechHints
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar
from maskwire.inspection.field_tree import FieldNode

# The least confidence of a value's weakest word. That of an expected word is already cautious.
MIN_EXPECTED, MIN_OTHER = 0.4, 0.75
MIN_BESIDE = 0.25  # of a command's other words, any of which may be a value that was misheard

Fields = dict[str, FieldResult]


@dataclass(frozen=True)
class Heard:
    """One transcript for one schema."""

    transcript: Transcript
    expectation: Expectation

    @property
    def measures(self) -> dict[str, Any]:
        """The members that a result of speech has."""
        transcript = self.transcript
        return {"transcript": transcript.text, "words": transcript.words, "speech_seconds": transcript.seconds}

    @property
    def objection(self) -> str | None:
        """Why the speech is no command, by its grammar alone."""
        return self.expectation.objection(self.transcript.text)

    def named_values(self, root: FieldNode) -> Fields | None:
        """Returns the fields of a command that only names options. Examples may teach otherwise, so they come first."""
        return None if self.expectation.has_examples else named_values(root, self.transcript.text)

    def amend(self, fields: Mapping[str, FieldResult], *, has_more: bool = False) -> Fields:
        """Returns the fields with their times and flags. With `has_more`, the model writes other values too."""
        transcript, expectation = self.transcript, self.expectation
        amended = with_speech(fields, transcript, expectation.hints, is_command=expectation.is_for_commands)
        why, left = self.objection, Leftovers(transcript.text, fields.values())
        if fields and not has_more and all(each.value is None for each in fields.values()):
            why = why or "the speaker states none of the schema's values"
        if expectation.is_for_commands and (unknown := left.unknown(expectation.known)):
            why = why or f"neither the schema nor an example has {_quoted(unknown)}"
        if why:
            return _as_no_command(amended, why)
        if not (expectation.is_for_commands and (doubt := self._doubt(fields, left))):
            return amended
        return {at: each if each.review else each.flagged("uncertain", doubt) for at, each in amended.items()}

    def _doubt(self, fields: Mapping[str, FieldResult], left: Leftovers) -> str | None:
        """Returns why a document is not all that a command asks for, or is more than that."""
        if unused := left.unused_value(self.expectation.options):
            return f"no field has {unused!r}, so the speaker may want two things, or have changed their mind"
        if left.has_no_ground:
            return "the speaker does not say what to do"
        values, habits = {at: each.value for at, each in fields.items()}, self.expectation.habits
        for at in sorted(habits.always_stated):
            if values.get(at, "") is None:
                return f"every example states {at}, so words may have been lost"
        for at, other, value in sorted(habits.companions):
            if values.get(at) is not None and values.get(other, value) != value:
                return f"the examples state {at} only when {other} is {value!r}"
        return None


@dataclass(frozen=True)
class Speech:
    """A user's spoken message in a conversation, and what the request's schemas and functions expect."""

    transcript: Transcript
    expectation: Expectation

    def heard_for(self, grammar: Grammar, origin: RegisteredSchema | None) -> Heard:
        return Heard(self.transcript, expectation_for(grammar, {}, origin))

    def amend_calls(self, calls: Sequence[Mapping[str, FieldResult]], said: str, *, acts: bool) -> list[Fields]:
        """Returns each call's fields with their times and flags. Their spans count in `said`, which has the transcript.

        The choice of a function rests on the words that no argument has. If one `acts`, all of those must be known.
        """
        whole, offset = FieldResult({}, None, 1.0, False), said.rfind(self.transcript.text)
        left = Leftovers(self.transcript.text, [whole, *(each for call in calls for each in call.values())], offset)
        unknown, results = left.unknown(self.expectation.known) if acts else [], []
        for fields in calls:
            own = with_speech(
                {"": whole, **fields}, self.transcript, self.expectation.hints, is_command=True, offset=offset
            )
            if "" not in fields and not own[""].review:
                del own[""]
            results.append(_as_no_command(own, f"no function accounts for {_quoted(unknown)}") if unknown else own)
        return results


def with_speech(
    fields: Mapping[str, FieldResult], transcript: Transcript, hints: SpeechHints, *, is_command: bool, offset: int = 0
) -> Fields:
    """Multiplies each confidence by the recogniser's. The spans count from `offset` characters before the transcript.

    A field with no words of its own rests on the words that no other field has.
    """
    spans = {at: (each.span[0] - offset, each.span[1] - offset) for at, each in fields.items() if each.span}
    own = {at: transcript.words_in(span) for at, span in spans.items()}
    taken = {word for words in own.values() for word in words}
    loose = [word for word in transcript.words if word not in taken and not is_light(word.text)]
    result = {}
    for pointer, field in fields.items():
        if words := own.get(pointer):
            field = replace(field, times=(words[0].start, words[-1].end))
            unclear = [
                each for each in words if each.confidence < (MIN_EXPECTED if _is_expected(each, hints) else MIN_OTHER)
            ]
            # Even "with" or "a" matters just before a value, because it may have been "without" or "no".
            before = transcript.words[: transcript.words.index(words[0])][-2:]
            before = tuple(each for each in before if each.text != "the")
            unclear += [each for each in (*before, *loose) if is_command and each.confidence < MIN_BESIDE]
        else:
            words = loose if is_command or field.value is not None else []
            least = MIN_EXPECTED if is_command and field.value is not None else MIN_BESIDE
            unclear = [each for each in words if each.confidence < least]
        field = replace(field, confidence=round(field.confidence * confidence_of(words), 4))
        message = f"{_quoted([each.text for each in unclear])} may have been misheard"
        is_new = unclear and (not field.review or field.reason == "uncertain")
        result[pointer] = field.flagged(MISHEARD, message) if is_new else field
    return result


def _is_expected(word: Word, hints: SpeechHints) -> bool:
    """An example's number says nothing about this one."""
    return hints.knows(word.text) and not word.text.replace(".", "").isdigit()


def _as_no_command(fields: Fields, why: str) -> Fields:
    flagged = fields or {"": FieldResult(None, None, 0.0, True)}
    return {at: replace(each, confidence=0.0).flagged(NO_COMMAND, why) for at, each in flagged.items()}


def _quoted(words: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(map(repr, words[:5])))
