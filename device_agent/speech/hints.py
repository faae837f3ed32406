"""What a schema expects to hear: it biases the recogniser, and gives the spelling of what was heard.

A token gets a bonus for the longest run of sounds, up to three, that it continues in the hints. The bonus is bounded,
so that a clear word still wins, or leaves its rival with little confidence: "oat milk" is not a sure "soy milk".
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice

from device_agent.speech.sounds import HAN, Sound, sounds_of

MAX_PHRASES = 5_000
MAX_PHRASE_CHARACTERS = 100
MAX_SENTENCE_CHARACTERS = 100_000  # of all sentences together
MAX_RIVALS = 3
BONUS = (0.0, 1.5, 4.0, 5.0)  # in logits, by the length of the run
SPELLING_BONUS = 1.5  # for the hints' own character among homophones

_SILENT_D = re.compile(r"(?<=[a-z]{2}e)d(?= [^aeiou])")  # "iced tea" sounds like "ice tea"


class SpeechHints:
    """`phrases` are values, such as an enum's options. `sentences` are whole utterances, such as examples' texts."""

    def __init__(self, phrases: Iterable[str] = (), sentences: Iterable[str] = ()) -> None:
        self._runs: set[str] = set()  # each run, and each run with only the start of its last word
        self._words: set[str] = set()
        self._spellings = defaultdict[str, dict[str, str]](dict)  # by the sounds, each phrase with its tones
        self._following = defaultdict[str, set[str]](set)  # the words after each word; after "", the first words
        self._han: set[bytes] = set()  # the UTF-8 of each pair of characters, and of its starts
        for phrase in islice((each for each in phrases if len(each) <= MAX_PHRASE_CHARACTERS), MAX_PHRASES):
            self._add(phrase)
            for said in {phrase, _SILENT_D.sub("", phrase)}:
                if sounds := sounds_of(said, digits=True):
                    self._spellings[_joined(sounds)][phrase] = "".join(each.tone for each in sounds)
        room = MAX_SENTENCE_CHARACTERS
        for sentence in sentences:
            if (room := room - len(sentence)) < 0:
                break
            self._add(sentence)
        self._longest = max(map(len, self._spellings), default=0)
        self.is_chinese = bool(self._han)

    def __bool__(self) -> bool:
        return bool(self._runs)

    def bonus(self, before: bytes, piece: bytes) -> float:
        """Returns the bonus of a token's bytes after the text `before`."""
        tail = before[-60:]
        text, earlier = (tail + piece).decode(errors="ignore"), tail.decode(errors="ignore")
        keys, spelling = [each.key for each in sounds_of(text)], self._spelling_bonus(tail, piece)
        if text == earlier:  # only a part of a character
            return spelling and BONUS[2] + spelling
        if not any(map(str.isalnum, text[len(earlier) :])):  # a bonus for a full stop would cut a sentence short
            return 0.0
        length = next(
            (length for length in (3, 2, 1) if len(keys) >= length and " ".join(keys[-length:]) in self._runs), 0
        )
        # A word that began like a hint must end like one too, or the next word gets nothing.
        is_left = len(keys) > 1 and keys[-2] in self._runs and keys[-2] not in self._words and piece[:1] == b" "
        return 0.0 if is_left else BONUS[length] + spelling

    def rivals(self, before: str, word: str, is_clear: bool) -> list[tuple[str, int]]:
        """Returns the hints' words that may be meant by an unknown `word`, each with its run's length, likest first."""
        *earlier, own = ["", *(each.key for each in sounds_of(f"{before[-40:]} {word}"))]
        if not (word.isascii() and word.isalpha()) or own in self._words:
            return []
        near = self._following.get(earlier[-1], set())
        found = get_close_matches(own, near, MAX_RIVALS, 0.75 if is_clear else 0.35)
        found += [] if is_clear else get_close_matches(own, self._following[""], 2, 0.5)
        return [(each, 1 + (each in near)) for each in dict.fromkeys(found)]

    def knows(self, word: str) -> bool:
        return all(each.key in self._words for each in sounds_of(word))

    def respellings(self, text: str) -> Iterator[tuple[tuple[int, int], str, bool]]:
        """Yields each span that sounds like one phrase, that phrase, and whether its tones are the same too."""
        sounds, first = sounds_of(text, digits=True), 0
        while first < len(sounds):
            found, key = None, ""
            for last in range(first, len(sounds)):
                # "Twenty five" is not 205, and a phrase does not run through a full stop.
                gap = text[sounds[last - 1].span[1] : sounds[last].span[0]] if last > first else ""
                if len(key := _joined(sounds[first : last + 1])) > self._longest or gap.strip(" -"):
                    break
                found = (last, self._spellings[key]) if key in self._spellings else found
            last, spellings = found or (first, {})
            span, tones = (
                (sounds[first].span[0], sounds[last].span[1]),
                "".join(each.tone for each in sounds[first : last + 1]),
            )
            same = [phrase for phrase, own in spellings.items() if own == tones] or list(spellings)
            # One character has too many homophones, and "one" is not always 1.
            if len(same) == 1 and (last > first or not (tones or sounds[first].key.isdigit())):
                yield span, same[0], spellings[same[0]] == tones
            first = last + 1

    def _add(self, text: str) -> None:
        for digits in (False, True):
            keys = [each.key for each in sounds_of(text, digits=digits)]
            self._words.update(keys)
            for earlier, word in zip(["", *keys], keys, strict=False):
                if word.isalpha():
                    self._following[earlier].add(word)
            for last, word in enumerate(keys):
                for run in (" ".join(keys[first : last + 1]) for first in range(max(0, last - 2), last + 1)):
                    if run not in self._runs or word.isalpha():
                        cuts = range(len(word)) if word.isalpha() else (0,)
                        self._runs.update(run[: len(run) - cut] for cut in cuts)
        for run in re.findall(f"[{HAN}]+", text):
            pairs = (run[at : at + 2].encode() for at in range(len(run)))
            self._han.update(pair[:length] for pair in pairs for length in range(3, len(pair) + 1))

    def _spelling_bonus(self, tail: bytes, piece: bytes) -> float:
        """Looks at the last character, which may be unfinished, and the one before it."""
        data = tail + piece
        starts = [at for at, byte in enumerate(data) if byte & 0xC0 != 0x80][-2:]
        return SPELLING_BONUS if self._han and len(starts) == 2 and data[starts[0] :] in self._han else 0.0


def _joined(sounds: list[Sound]) -> str:
    """Joins words with no space, as "bath room" sounds like "bathroom". Numbers stay apart."""
    return "".join(f"<{each.key}>" if each.key[0].isdigit() else each.key for each in sounds)
