"""The options that give a grant, and that bind a device's own lists to a schema."""

from pathlib import Path

import click

from maskwire import BindingError, MaskwireError
from maskwire.jsontools import jsontext
from maskwire.matching.binding import checked_list
from maskwire.system.text_files import UNREADABLE, EncodingError, open_text


def _read_lists(_context: click.Context, _option: click.Parameter, path: Path | None) -> dict[str, tuple[str, ...]]:
    if path is None:
        return {}
    try:
        with path.open("rb") as file:
            text = open_text(file, path, None, "the file in UTF-8").read().removeprefix("\ufeff")
    except OSError as error:
        raise BindingError(f"cannot read {path}: {error.strerror}") from None
    except EncodingError:
        text = UNREADABLE
    try:
        if UNREADABLE in text:
            raise BindingError("some of it cannot be read; save it as UTF-8")
        if not isinstance(lists := jsontext.loads(text), dict):
            raise BindingError('it must be an object such as {"lamps": ["desk", "hall"]}')
        return {name: checked_list(name, values) for name, values in lists.items()}
    except MaskwireError as error:
        raise BindingError(f"{path}: {error}") from None


grant_option = click.option("--grant", multiple=True, metavar="NAME", help="Allow the sensitive values of this grant.")
bind_option = click.option(
    "--bind",
    type=click.Path(path_type=Path),
    callback=_read_lists,
    metavar="FILE",
    help='This device\'s lists, as JSON: {"lamps": ["desk", "hall"]}.',
)
