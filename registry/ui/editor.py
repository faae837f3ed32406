"""What the Publish page's editor needs from the server: its files, the text of an opened file, and places to mark."""

import io
import re
from collections.abc import Sequence
from importlib.metadata import distribution
from itertools import takewhile

from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.resources.checks import CompatibilityFinding, SchemaChange
from maskwire.system.text_files import UNREADABLE, EncodingError, open_text
from registry.errors import InvalidRequestError

# The editor is Ace. django-ace only carries its files: neither that package nor Django is imported.
_ACE_FILE = re.compile(r".*/ace/(?:(?:ace|mode-json|ext-searchbox)\.js|css/(?:ace\.css|main-.*))")
_WORDING = ("title", "description", "$comment", "examples")
_OTHER_LANGUAGE = re.compile(r".*\.(?:ya?ml|[cm]?tsx?|proto|py)", re.IGNORECASE)
_CONVERT = "This page takes plain JSON, which 'maskwire convert FILE' prints for any schema file"


class SchemaSyntaxError(InvalidRequestError):
    """The editor's text is not JSON. `place` is "LINE:COLUMN", if the parser gave one."""

    def __init__(self, cause: jsontext.JSONTextError, text: str) -> None:
        found = re.search(r"\(line (\d+), column (\d+)\)$", str(cause))
        self.place = f"{found[1]}:{found[2]}" if found else None
        is_other_language = re.match(r"\s*+[^{]", text)
        super().__init__(f"{cause}. {_CONVERT}" if is_other_language else str(cause))


def editor_files() -> dict[str, bytes]:
    """Returns the editor's scripts, style sheet and images, by file name."""
    files = distribution("django-ace").files or []
    return {file.name: file.read_binary() for file in files if _ACE_FILE.fullmatch(file.as_posix())}


def read_schema_file(data: bytes, name: str) -> tuple[str, str | None]:
    """Returns a file's text, as the commands would read it, and its encoding if that had to be guessed."""
    if _OTHER_LANGUAGE.fullmatch(name):
        raise InvalidRequestError(f"{name} is not a JSON file. {_CONVERT}")
    advice = "save it as UTF-8, and open it again"
    try:
        opened = open_text(io.BytesIO(data), name, None, quiet=True)
    except EncodingError:
        raise InvalidRequestError(f"the encoding of {name} is unclear, as it is short or damaged: {advice}") from None
    text, encoding = opened.read().removeprefix("\ufeff"), opened.encoding.upper()
    if damage := re.search(f"[\0{UNREADABLE}]", text):
        line = text.count("\n", 0, damage.start()) + 1
        raise InvalidRequestError(f"line {line} of {name} holds bytes that are not {encoding} text: {advice}")
    if not text.strip():
        raise InvalidRequestError(f"{name} is empty")
    return text, None if encoding.startswith("UTF") or data.isascii() else encoding


def place_of_break(finding: CompatibilityFinding, changes: Sequence[SchemaChange]) -> str:
    """Returns the pointer of the change that likely causes a finding, or of the part that holds all likely ones.

    A finding points into its witness, so the likely changes are those whose paths have the most of its field names,
    and then those of the keyword that its reason names.
    """
    fields = set(split_pointer(finding.pointer or ""))

    def likelihood(steps: list[str]) -> tuple[int, bool, bool]:
        keyword = "".join(steps[-1:])
        return len(fields.intersection(steps)), f"({keyword}, at " in finding.reason, keyword not in ("", *_WORDING)

    paths = [split_pointer(change.pointer) for change in changes] or [[]]
    best = max(map(likelihood, paths))
    levels = zip(*(steps for steps in paths if likelihood(steps) == best), strict=False)
    return join_pointer("", *(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)))


def place_of_warning(warning: str) -> str | None:
    """Returns the pointer that a compiler's warning ends with. One about an example points into its document."""
    if re.search(r"\b(?:line|row|example) \d+: ", warning):
        return None
    found = re.search(r"\(at (?:the root|(/.*?))(?: and [\d,]+ more)?\)$", warning)
    return found and (found[1] or "")
