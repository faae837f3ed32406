"""What was learned from one set of examples on one model, as bytes for an adapter or for the cache on disk."""

import contextlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from device_agent.fields.learning.example_set import ExampleSummary
from device_agent.fields.learning.named_options import NamedOptions
from device_agent.fields.learning.semantic_guard import SemanticGuard
from device_agent.fields.learning.tagger import OptionHead, SpanHead, Tagger
from device_agent.fields.learning.word_features import WordScale
from maskwire.labels.examples import dump_examples, parse_examples
from maskwire.system.files import open_atomically

MAX_CACHED = 64  # files in one folder

# zipfile raises NotImplementedError for a damaged method of compression.
_DAMAGED = (
    OSError,
    ValueError,
    TypeError,
    KeyError,
    EOFError,
    StopIteration,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Learned:
    """Without examples, this holds the built-in weights and no tagger.

    `guesses` has the confidence of each held-out value, and whether it was right. It gives the threshold for any
    precision. Only an adapter has the rest. `tuned` is the tagger for the states that its LoRA gives.
    """

    weights: dict[str, float] = field(default_factory=dict)
    guesses: Sequence[tuple[float, bool]] = ()
    tagger: Tagger | None = None
    tuned: Tagger | None = None
    summary: ExampleSummary | None = None
    guard: SemanticGuard | None = None

    def to_bytes(self) -> bytes:
        """Returns an .npz file. Its first array is JSON that says what the others are."""
        taggers, file = list(filter(None, [self.tagger, self.tuned])), io.BytesIO()
        header: dict[str, Any] = {"weights": self.weights, "guesses": self.guesses, "taggers": [], "named": []}
        header["has_guard"], arrays = bool(self.guard), [self.guard.weights] if self.guard else []
        for each in taggers:
            options = [(head.path, head.options) for head in each.option_heads]
            header["taggers"].append([[head.paths for head in each.span_heads], options])
            header["named"].append([head.named for head in each.option_heads])
            arrays += [each.scale.mean, each.scale.spread, each.centre]
            arrays += [array for head in each.span_heads for array in (head.weights, head.transitions)]
            arrays += [head.weights for head in each.option_heads]
        if self.summary:
            size, counts, shared, shown = self.summary
            header["summary"] = [size, list(counts.items()), list(map(list, shared)), dump_examples(shown).decode()]
        np.savez_compressed(file, np.array(json.dumps(header)), *arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Learned | None":
        """Reads what `to_bytes` wrote. Returns None if it is damaged."""
        try:
            with np.load(io.BytesIO(data)) as stored:
                arrays = iter([stored[name] for name in stored.files])
            header, summary = json.loads(str(next(arrays))), None
            guard = SemanticGuard(next(arrays)) if header["has_guard"] else None
            named = iter(header.get("named", ()))
            plain, tuned, *_ = [*[_tagger(arrays, next(named, []), *each) for each in header["taggers"]], None]
            if "summary" in header:
                size, counts, shared, shown = header["summary"]
                pairs = [frozenset(map(tuple, pair)) for pair in shared]
                summary = ExampleSummary(size, {tuple(path): n for path, n in counts}, pairs, parse_examples(shown))
            return cls(header["weights"], list(map(tuple, header["guesses"])), plain, tuned, summary, guard)
        except _DAMAGED:
            return None

    def save(self, path: Path) -> None:
        """Writes the cache file, and removes the oldest ones. A folder that cannot be written only costs time later."""
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open_atomically(path, private=True) as file:
                file.write(self.to_bytes())
            for old in sorted(path.parent.glob("*.npz"), key=lambda each: -each.stat().st_mtime)[MAX_CACHED:]:
                old.unlink()

    @classmethod
    def load(cls, path: Path) -> "Learned | None":
        """Reads a cache file. Returns None if it is missing or damaged, so that it is made again."""
        try:
            return cls.from_bytes(path.read_bytes())
        except OSError:
            return None


def _tagger(arrays: Iterator[Any], named: list[Any], spans: list[Any], options: list[Any]) -> Tagger:
    scale, centre = WordScale(next(arrays), next(arrays)), next(arrays)
    span_heads = [SpanHead(list(map(tuple, paths)), next(arrays), next(arrays)) for paths in spans]
    option_heads = [
        OptionHead(tuple(path), names, next(arrays), NamedOptions(*stored))
        for (path, names), stored in zip(options, named or [()] * len(options), strict=True)
    ]
    return Tagger(scale, centre, span_heads, option_heads)
