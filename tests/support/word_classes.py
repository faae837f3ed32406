"""The Unicode properties behind words. To renew the runtime's table, run from the repository's root:

python -m tests.support.word_classes > maskwire/runtime/copy/word_classes.c
"""

import sys
import textwrap

import regex

SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Yi", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
UNSPACED = r"\p{Ideographic}\u3000-\u31ff\uff70" + "".join(rf"\p{{Script={script}}}" for script in SCRIPTS)
# In the order of the runtime's enum. The first class that matches is taken.
CLASSES = {
    "SPACE": r"[\p{White_Space}\p{Bidi_Control}\u200b\ufeff]",
    "JOINER": r"[\u200d\u1039\u17d2]",
    "MARK": r"[\p{M}\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=V}\p{GCB=T}\xad\u2060]",
    "FLAG": r"\p{Regional_Indicator}",
    "LETTER": f"(?![{UNSPACED}])" + r"[\p{L}\p{Nd}\p{GCB=Prepend}]",
    "SINGLE": r"[\p{Assigned}\p{Extended_Pictographic}]",
}
_ANY = regex.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in CLASSES.items()))


def class_of(character):
    """The name of a character's class, or None if Unicode has not assigned it."""
    match = _ANY.match(character)
    return match and match.lastgroup


def table():
    entries, last = [], None
    for code in range(sys.maxunicode + 1):
        if (name := class_of(chr(code)) or last) != last:
            entries.append(f"0x{code << 4 | list(CLASSES).index(name):X},")
            last = name
    return (
        "/* Written by tests/support/word_classes.py from the Unicode Character Database. Each entry begins a range:\n"
        " * its first code point, then a hex digit for its class. Unassigned code points join the range before. */\n"
        f"enum {{ {', '.join('W_' + name for name in CLASSES)} }};\n"
        "static const uint32_t WORD_CLASSES[] = {\n"
        + textwrap.fill(" ".join(entries), 120, initial_indent="    ", subsequent_indent="    ")
        + "\n};"
    )


if __name__ == "__main__":
    print(table())
