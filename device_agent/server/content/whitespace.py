"""vLLM's `whitespace_pattern`: the whitespace between a document's lexemes must match a regular expression.

Whitespace has no meaning in JSON. So the model writes the layout that it is used to, and that is then replaced.
"""

from itertools import product

from device_agent.server.errors import OpenAIError
from maskwire import MaskwireError
from maskwire.validator.pattern_matching import PatternTimeoutError, matches, time_limit

MAX_GAP = 4  # characters

_WHITESPACE = " \n\t\r"


class Respacer:
    """Rewrites a JSON text piece by piece. A gap is the shortest match, or after `,` and `:` a space if it may be."""

    def __init__(self, pattern: str, param: str) -> None:
        gaps = ("".join(each) for length in range(MAX_GAP + 1) for each in product(_WHITESPACE, repeat=length))
        try:
            with time_limit():
                matches(pattern, "")  # alone, as the group around it could close an unbalanced bracket
                allowed = [gap for gap in gaps if matches(f"^(?:{pattern})$", gap)]
        except (MaskwireError, PatternTimeoutError) as error:
            raise OpenAIError(f"{param}: {error}", param) from None
        if not allowed:
            raise OpenAIError(f"{param} must match some JSON whitespace of at most {MAX_GAP} characters", param)
        self._gap, self._after_separator = allowed[0], " " if " " in allowed else allowed[0]
        self._previous, self._in_string, self._escaped = "", False, False

    def __call__(self, piece: str) -> str:
        written = []
        for character in piece:
            if self._in_string:
                self._in_string = self._escaped or character != '"'
                self._escaped = character == "\\" and not self._escaped
            elif character in _WHITESPACE:
                continue
            else:
                if self._previous and (self._previous in "{[,:" or character in "}],:"):
                    written.append(self._after_separator if self._previous in ",:" else self._gap)
                self._previous, self._in_string = character, character == '"'
            written.append(character)
        return "".join(written)
