"""Decodes one piece of speech greedily, with the hints' bonus added to the likeliest tokens."""

import math
import re
from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from device_agent.speech.hints import SpeechHints
from device_agent.speech.sounds import sounds_of
from device_agent.speech.whisper import TIME_STEP, WhisperEngine

CANDIDATES = 24
TOKENS_A_SECOND = 14  # nobody says more, so a model that writes more is repeating itself
MIN_UNHEARD = 0.8  # seconds of speech after the last timestamp, for the model to be asked for more

CLEAR = 0.5  # a word with this probability can lose only to a very like one, which then gets no confidence from that
WORD_BONUS = (0.0, 6.0, 9.0)  # for a whole word of the hints: anywhere, and after the same word as there
OVERRULED = 0.2  # the most confidence in a token that the hints put in the place of a denial or a number
TRUST = 0.6  # the part of a bonus that counts for a confidence, so that hints cannot make a wrong word look sure

_DECISIVE = re.compile(r"no|not|never|don|dont|without|except|but|all|un|off|on|\d+|(?:BU|BIE|MEI)_.*")
_SMALL_WORD = re.compile(rb" (?:[Aa]n?|I|me|of|the)")
_MAX_RIVAL_TOKENS = 8
_REACH = 9.0  # logits below the best token, within which a bonus can still matter
_LANGUAGE_BONUS = 4.0  # two seconds of an accent are easily taken for a rare language
_SIMPLIFIED = "这是简体。"  # without a sample, Whisper picks traditional characters about half the time
_NOT_SPOKEN = tuple(each.encode() for each in '([{<*#♪（【"')  # they open notes such as "(music)"


class HeardToken(NamedTuple):
    """`score` is the model's own log probability. `start` has the chance of each timestamp just before this token."""

    data: bytes
    confidence: float
    score: float
    start: NDArray[np.float32]


class HeardPiece(NamedTuple):
    """`until` is the time, in seconds, up to which the tokens cover the speech."""

    tokens: list[HeardToken]
    until: float
    language: str

    @property
    def least_confidence(self) -> float:
        """Leaves out words such as "a", which are seldom clear and seldom matter."""
        return min((each.confidence for each in self.tokens if not _SMALL_WORD.fullmatch(each.data)), default=0.0)


class _OpenWord(NamedTuple):
    """The word that is being written: the place of its first token, and the scores of all tokens there."""

    at: int
    scores: NDArray[np.float32]


class _Choice(NamedTuple):
    """A longer token, such as "without", supports "with" only if the word goes on. `if_last` holds if it does not."""

    token: int
    confidence: float
    if_last: float


def detect_language(engine: WhisperEngine, hints: SpeechHints | None = None) -> str:
    """Returns the language of what the engine has heard. It leans to English and Chinese, and to that of the hints."""
    if not engine.languages:
        return "en"
    logits = engine.logits_after([engine.start])
    bonus = {"en": _LANGUAGE_BONUS, "zh": _LANGUAGE_BONUS * (2 if hints and hints.is_chinese else 1)}
    return max(engine.languages, key=lambda name: logits[engine.languages[name]] + bonus.get(name, 0.0))


class PieceDecoder:
    """Writes down what the engine has heard. `between` is called before each step, and may raise to give up."""

    def __init__(
        self, engine: WhisperEngine, language: str, hints: SpeechHints | None, between: Callable[[], None]
    ) -> None:
        self._engine, self._hints, self._between, self._language = engine, hints, between, language
        style = [engine.previous, *engine.tokenize(_SIMPLIFIED)] if language == "zh" else []
        self._tokens, self._heard = [*style, *engine.opening(language), engine.first_time], list[HeardToken]()
        self._word: _OpenWord | None = None

    def decode(self, speech_end: float) -> HeardPiece:
        """`speech_end` is the time, in seconds, at which the speech ends."""
        engine, tokens, until, if_last = self._engine, self._tokens, 0.0, 1.0
        limit = min(engine.sizes.text_context - _MAX_RIVAL_TOKENS - 2, len(tokens) + 8 + TOKENS_A_SECOND * speech_end)
        while len(tokens) < limit:
            scores = self._scores(tokens)
            times = np.exp(scores[engine.first_time :]) + 1e-30
            ending = max(scores[engine.end], math.log(times.sum()))
            is_text = tokens[-1] >= engine.first_time or ending < scores[: engine.end].max()
            choice = _choose(engine, scores, self._text(), self._hints) if is_text else _Choice(engine.end, 1.0, 1.0)
            piece = engine.pieces[choice.token]
            if not piece[:1].isalnum():  # the word before has ended
                if self._heard:
                    self._heard[-1] = self._heard[-1]._replace(confidence=min(self._heard[-1].confidence, if_last))
                if_last = 1.0
                if self._second_look():
                    continue
            if is_text:
                if self._hints and piece[:1] == b" " and piece[1:].isalpha():
                    self._word = _OpenWord(len(tokens), scores)
                self._heard.append(HeardToken(piece, choice.confidence, scores[choice.token], times / times.sum()))
                tokens.append(choice.token)
                if_last = choice.if_last
                continue
            step = min(max(int(times.argmax()), round(until / TIME_STEP) + 1), len(times) - 1)
            if (until := step * TIME_STEP) > speech_end - MIN_UNHEARD:
                return HeardPiece(self._heard, speech_end, self._language)
            tokens.append(engine.first_time + step)
            if (following := int(self._scores(tokens).argmax())) < tokens[-1]:
                return HeardPiece(self._heard, until, self._language)
            tokens.append(following)
        return HeardPiece([each._replace(confidence=0.0) for each in self._heard], speech_end, self._language)

    def _scores(self, tokens: list[int]) -> NDArray[np.float32]:
        """Returns the logarithm of each next token's probability."""
        self._between()
        logits = self._engine.logits_after(tokens)
        shifted = logits - logits.max()
        return np.asarray(shifted - np.log(np.exp(shifted).sum()))

    def _text(self) -> bytes:
        return b"".join(each.data for each in self._heard)

    def _second_look(self) -> bool:
        """Scores the hints' words whole against an unclear word that has just ended. Returns whether one replaced it.

        A rare word, such as "mocha", loses at its first token, and the model then spells some other word.
        """
        word, self._word = self._word, None
        if not (word and self._hints):
            return False
        own = self._heard[word.at - len(self._tokens) :]
        is_clear = (best := sum(each.score for each in own)) > math.log(CLEAR)
        spelled, winner = b"".join(each.data for each in own), None
        before = self._text().removesuffix(spelled).decode(errors="ignore")
        odds = []
        for rival, run in self._hints.rivals(before, spelled.decode(errors="replace").strip(), is_clear):
            for form in dict.fromkeys([rival, rival.capitalize()]):
                tokens, bonus = self._engine.tokenize(f" {form}")[:_MAX_RIVAL_TOKENS], WORD_BONUS[run]
                score = float(word.scores[tokens[0]]) + bonus
                for at in range(1, len(tokens)):
                    if score > best:
                        score += float(self._scores([*self._tokens[: word.at], *tokens[:at]])[tokens[at]])
                if score > best:
                    best, winner = score, tokens
                    odds.append((rival, math.exp(score - (1 if is_clear else 1 - TRUST) * bonus)))
        if not winner:
            return False
        # The 1 stands for all the words that the model would have written with no hints.
        confidence = sum(each for rival, each in odds if rival == odds[-1][0]) / (1 + sum(each for _, each in odds))
        new = [HeardToken(self._engine.pieces[token], 1.0, 0.0, own[0].start) for token in winner]
        self._tokens[word.at :], self._heard[-len(own) :] = winner, [new[0]._replace(confidence=confidence), *new[1:]]
        return True


def _choose(engine: WhisperEngine, logits: NDArray[np.float32], text: bytes, hints: SpeechHints | None) -> _Choice:
    """Returns the best token of text, and the share of the tokens that sound the same."""
    scores = logits[: engine.end] - logits[: engine.end].max()
    near = np.flatnonzero(scores > -_REACH)
    ranked = [int(each) for each in near[np.argsort(-scores[near])[:CANDIDATES]]]
    tokens = [each for each in ranked if not engine.pieces[each].strip().startswith(_NOT_SPOKEN)]
    if not tokens:
        return _Choice(ranked[0], 0.0, 0.0)
    pieces, raw = [engine.pieces[each] for each in tokens], np.exp(scores[tokens])
    sounds, is_clear = [_sound(text, piece) for piece in pieces], 1 / np.exp(scores).sum() > CLEAR
    may_win = (not is_clear or each == pieces[0] or _may_replace(each, pieces[0]) for each in pieces)
    bonus = np.array(
        [hints.bonus(text, piece) if hints and may else 0.0 for piece, may in zip(pieces, may_win, strict=True)]
    )
    chances = raw * np.exp(TRUST * bonus)
    best, rest = int((raw * np.exp(bonus)).argmax()), max(0.0, np.exp(scores).sum() - raw.sum())
    if not sounds[best]:  # punctuation is not heard
        return _Choice(tokens[best], 1.0, 1.0)
    own = sounds[best]
    same = sum(compress(chances, (each == own for each in sounds)))
    longer = sum(compress(chances, (each != own and each.startswith(own) and not own.isdigit() for each in sounds)))
    total = rest + sum(compress(chances, (each and not _is_only_a_start(each, own) for each in sounds)))
    is_overruled = sounds[0] != own and _DECISIVE.fullmatch(sounds[0])
    limit = OVERRULED if is_overruled else 1.0
    if_last = min(limit, (same + longer * (not pieces[best].isascii())) / total)
    return _Choice(tokens[best], min(1.0 if sounds[0].startswith(own) else limit, (same + longer) / total), if_last)


def _sound(before: bytes, piece: bytes) -> str:
    """Returns what a token adds to the sound of a text. A part of a character is known only by its bytes."""
    earlier, text = before[-12:].decode(errors="ignore"), (before[-12:] + piece).decode(errors="ignore")
    if piece.isascii():
        return "".join(each.key for each in sounds_of(piece.decode(), digits=piece.startswith(b" ")))
    new = [each for each in sounds_of(text) if each.span[1] > len(earlier)]
    return "".join(each.key + each.tone for each in new) if text != earlier else f"\\{piece.hex()}"


def _may_replace(piece: bytes, clear: bytes) -> bool:
    """Hints may not add a word after a clear stop, or skip a clear word for a small one, which gets little checking."""
    return not piece.startswith(b" ") or (
        any(map(str.isalnum, clear.decode("latin-1"))) and not _SMALL_WORD.fullmatch(piece)
    )


def _is_only_a_start(start: str, sound: str) -> bool:
    """Returns whether a token is no rival, being a part of the same word or phrase. A short one may be a word."""
    is_no_word = len(start) >= 6 or "_" in start or sound == f"{start}d"  # that "d" is seldom heard
    return start != sound and sound.startswith(start) and is_no_word and not start.isdigit()
