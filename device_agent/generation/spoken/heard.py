"""Adds what the recogniser knows to the fields that were found in its transcript: their times, and its doubts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from device_agent.generation.spoken.expectation import Expectation, expectation_for, is_grammar, is_light
from device_agent.generation.spoken.named_values import named_values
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
        """Why the speech is no command, if the schema is for commands."""
        return self.expectation.objection(self.transcript.text)

    def named_values(self, root: FieldNode) -> Fields | None:
        """Returns the fields of a command that only names options. Examples may teach otherwise, so they come first."""
        return None if self.expectation.has_examples else named_values(root, self.transcript.text)

    def amend(self, fields: Mapping[str, FieldResult], *, has_more: bool = False) -> Fields:
        """Returns the fields with their times and flags. With `has_more`, the model writes other values too."""
        transcript, expectation = self.transcript, self.expectation
        amended = with_speech(fields, transcript, expectation.hints, is_command=expectation.is_for_commands)
        why = self.objection
        if fields and not has_more and all(each.value is None for each in fields.values()):
            why = why or "the speaker states none of the schema's values"
        if why:
            amended = amended or {"": FieldResult(None, None, 0.0, True)}
            return {at: replace(each, confidence=0.0).flagged(NO_COMMAND, why) for at, each in amended.items()}
        stated = [each.span for each in fields.values() if each.span and not each.review]
        if new := expectation.unusual(
            transcript.words, [word for span in stated for word in transcript.words_in(span)]
        ):
            why = f"no example has {_quoted(new)}, so the speaker may want something else"
            return {at: each if each.review else each.flagged("uncertain", why) for at, each in amended.items()}
        for at in expectation.always_stated if expectation.is_for_commands else ():
            if at in amended and amended[at].value is None and not amended[at].review:
                amended[at] = amended[at].flagged("uncertain", "every example states this, so words may have been lost")
        return {at: self._with_its_modifier(each, stated) for at, each in amended.items()}

    def _with_its_modifier(self, field: FieldResult, stated: Sequence[tuple[int, int]]) -> FieldResult:
        """Flags an option after a word that may change it, as "oat" changes "milk"."""
        if field.review or not (field.span and self.expectation.is_for_commands):
            return field
        text, start = self.transcript.text, field.span[0]
        before = self.transcript.words_in((max(0, start - 2), start))[-1:]
        if not before or before[0].span[0] == 0 or text[before[0].span[1] : start] not in (" ", "-"):
            return field
        word, hints = before[0], self.expectation.hints
        is_taken = any(first < word.span[1] <= end for first, end in stated)
        if is_taken or not hints.knows(text[slice(*field.span)]) or hints.knows(word.text) or is_grammar(word.text):
            return field
        return field.flagged("uncertain", f"{word.text!r} comes just before this value, and may change it")


@dataclass(frozen=True)
class Speech:
    """A user's spoken message in a conversation, and the hints with which it was heard."""

    transcript: Transcript
    hints: SpeechHints

    def heard_for(self, grammar: Grammar, origin: RegisteredSchema | None) -> Heard:
        return Heard(self.transcript, expectation_for(grammar, {}, origin))

    def amend_call(self, fields: Mapping[str, FieldResult], said: str) -> Fields:
        """Returns a call's fields with their times and flags. Their spans count in `said`, which has the transcript.

        The choice of the function rests on the words that no argument has.
        """
        whole = FieldResult({}, None, 1.0, False)
        offset = said.rfind(self.transcript.text)
        amended = with_speech({"": whole, **fields}, self.transcript, self.hints, is_command=True, offset=offset)
        if "" not in fields and not amended[""].review:
            del amended[""]
        return amended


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
        is_new = unclear and (not field.review or field.reason == "uncertain")
        result[pointer] = field.flagged(MISHEARD, f"{_quoted(unclear)} may have been misheard") if is_new else field
    return result


def _is_expected(word: Word, hints: SpeechHints) -> bool:
    """An example's number says nothing about this one."""
    return hints.knows(word.text) and not word.text.replace(".", "").isdigit()


def _quoted(words: Sequence[Word]) -> str:
    return ", ".join(dict.fromkeys(repr(each.text) for each in words[:5]))
