"""Rows whose input is a recording or an image: a path, which is relative to the file of rows, or an object."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from device_agent.media.audio import Audio
from device_agent.media.images import Image
from maskwire.tables.field_names import AUDIO_FIELDS, IMAGE_FIELDS, find_name


@dataclass(frozen=True)
class RowMedia:
    """A row's recording or image. A file is read only when its row is reached."""

    kind: type[Audio] | type[Image]
    source: Path | Audio | Image

    def open(self) -> Audio | Image:
        return self.kind.open(self.source) if isinstance(self.source, Path) else self.source

    @cached_property
    def digest(self) -> bytes:
        """A hash of the file, so that a resumed run sees that it has been replaced, or has appeared."""
        if not (isinstance(self.source, Path) and os.path.isfile(self.source) and os.access(self.source, os.R_OK)):  # noqa: PTH113
            return b""
        with self.source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()


def media_of(value: object, field: str | None, folder: Path) -> RowMedia | None:
    """Returns what the value of a row's `field` stands for, unless that is a text."""
    if isinstance(value, Audio | Image):
        return RowMedia(type(value), value)
    kinds: dict[type[Audio] | type[Image], tuple[str, ...]] = {Audio: AUDIO_FIELDS, Image: IMAGE_FIELDS}
    kind = next((kind for kind, names in kinds.items() if field and find_name([field], names)), None)
    if not (kind and isinstance(value, str | Path) and (name := str(value).strip())):
        return None
    return RowMedia(kind, folder / name.replace("\\", "/"))  # a list that was made on Windows has backslashes
