"""Spells a text by its sound, so that "12-oz" equals "twelve ounce", and Chinese homophones equal each other."""

import re
from functools import lru_cache
from typing import NamedTuple

from device_agent.conversion.mentions import fold

HAN = "\u3400-\u9fff"

_UNIT = re.compile(rf"(?P<han>[{HAN}]+)|\d+(?:[.,:]\d+)*|[^\W\d_{HAN}]+(?:'[^\W\d_{HAN}]+)*|[%°&]")
_SAID = {"oz": "ounce", "%": "percent", "°": "degrees", "&": "and", "ok": "okay"}


class Sound(NamedTuple):
    """A word or a Chinese character, and its place in the text. Only a character has a `tone`."""

    key: str
    span: tuple[int, int]
    tone: str = ""


def sounds_of(text: str, *, digits: bool = False) -> list[Sound]:
    """Returns the sounds of a text. With `digits`, an English number word is spelled as its digits."""
    sounds = []
    for match in _UNIT.finditer(fold(text)):
        if match["han"]:
            syllables = enumerate(_syllables(match[0]), match.start())
            sounds += [Sound(each[:-1].upper() + "_", (at, at + 1), each[-1]) for at, each in syllables]
        else:
            word = _SAID.get(match[0], match[0].lower().replace("'", ""))
            sounds.append(Sound(_number(word) if digits else word, match.span()))
    return sounds


@lru_cache(4096)
def _syllables(run: str) -> list[str]:
    from pypinyin import Style, lazy_pinyin

    syllables = lazy_pinyin(run, Style.TONE3, errors="ignore", neutral_tone_with_five=True)
    return syllables if len(syllables) == len(run) else [f"{each}5" for each in run]  # a rare character has no reading


@lru_cache(4096)
def _number(word: str) -> str:
    from text_to_num import text2num  # type: ignore[import-untyped]

    try:
        return str(text2num(word, "en"))
    except ValueError:
        return word
