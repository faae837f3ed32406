"""What was learned from one set of examples on one model, and its cache on disk."""

import contextlib
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from device_agent.fields.learning.tagger import OptionHead, SpanHead, Tagger
from device_agent.fields.learning.word_features import WordScale
from maskwire.system.files import open_atomically

MAX_CACHED = 64  # files in one folder


@dataclass(frozen=True)
class Learned:
    """Without examples, this holds the built-in weights and no tagger. `threshold` is None if it was not fitted."""

    weights: dict[str, float] = field(default_factory=dict)
    threshold: float | None = None
    tagger: Tagger | None = None

    def save(self, path: Path) -> None:
        """Writes the cache file, and removes the oldest ones. A folder that cannot be written only costs time later."""
        assert self.tagger, "only what took long to learn is cached"
        spans, options, scale = self.tagger.span_heads, self.tagger.option_heads, self.tagger.scale
        header = [self.weights, self.threshold, [each.paths for each in spans], [(h.path, h.options) for h in options]]
        arrays = [np.array(json.dumps(header)), scale.mean, scale.spread, self.tagger.centre]
        arrays += [array for each in spans for array in (each.weights, each.transitions)]
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open_atomically(path, private=True) as file:
                np.savez(file, *arrays, *(each.weights for each in options))
            for old in sorted(path.parent.glob("*.npz"), key=lambda each: -each.stat().st_mtime)[MAX_CACHED:]:
                old.unlink()

    @classmethod
    def load(cls, path: Path) -> "Learned | None":
        """Reads a cache file. Returns None if it is missing or damaged, so that it is made again."""
        try:
            with path.open("rb") as file, np.load(file) as stored:
                arrays: Any = iter([stored[name] for name in stored.files])
            weights, threshold, spans, options = json.loads(str(next(arrays)))
            scale, centre = WordScale(next(arrays), next(arrays)), next(arrays)
            span_heads = [SpanHead(list(map(tuple, paths)), next(arrays), next(arrays)) for paths in spans]
            option_heads = [OptionHead(tuple(at), names, next(arrays)) for at, names in options]
        except (OSError, ValueError, EOFError, StopIteration, NotImplementedError, zipfile.BadZipFile):
            return None
        return cls(weights, threshold, Tagger(scale, centre, span_heads, option_heads))
