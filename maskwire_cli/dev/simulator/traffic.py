"""Makes up the usage counters of simulated devices, which run no model.

Each device has a speed of its own, and draws its errors, flags, nulls and scores at random. For shadow mode, documents
are random walks through the active version's masks, and the candidate really runs over them. The walks are shared.
"""

import random
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np

from compiler_worker.verification.sampling import DocumentSampler
from device_agent.store.records import Manifest, ManifestEntry
from device_agent.telemetry.shadow import shadow_counters
from maskwire import Grammar
from maskwire.protocol.counters import QUALITY_PARTS, latency_counter
from maskwire.protocol.definitions import LANGUAGE
from maskwire.protocol.messages import Blob, Usage
from maskwire_cli.dev.simulator.faults import MODEL

WALKS = 24
_MAX_TRIES = 4 * WALKS
FIELDS = 5
TOKENS_PER_VALUE = 12


class Traffic:
    """The usage of a device that generates `rate` documents a second under each schema."""

    def __init__(self, rate: float, open_with_pack: Callable[[Blob, Blob], Grammar]) -> None:
        self.rate, self._open = rate, open_with_pack
        self._random = np.random.default_rng()
        self._shadowed: dict[tuple[Blob, Blob], list[dict[str, int]]] = {}

    def pick_latency(self) -> float:
        """Return a new device's usual time for a document, in milliseconds."""
        return float(self._random.lognormal(np.log(600), 0.5))

    def usage(
        self, manifest: Manifest, documents: int, latency: float, faults: Collection[tuple[str, str, str]]
    ) -> tuple[Usage, ...]:
        """Return the counters for that many calls under each schema. `faults` has (name, version, kind) tuples."""
        found, model = [], manifest.models.get(LANGUAGE)
        subjects, sha256 = [[each.name, MODEL] for each in manifest.models.values()], model.sha256 if model else None
        for name, entry in manifest.schemas.items() if documents else ():
            kinds = {kind for *which, kind in faults if which in ([name, entry.active.version], *subjects)}
            found.append(Usage(name, entry.active.version, self._counters(documents, latency, kinds), model=sha256))
            if entry.shadow and manifest.pack and (walks := self._walks(manifest.pack, entry)):
                rounds, rest = divmod(documents, len(walks))
                drawn, total = set(random.sample(range(len(walks)), rest)), Counter[str]()
                for number, walk in enumerate(walks):
                    total.update({counter: count * (rounds + (number in drawn)) for counter, count in walk.items()})
                found.append(Usage(name, entry.shadow.version, dict(+total), model=sha256))
        return tuple(found)

    def _counters(self, calls: int, latency: float, faults: Collection[str]) -> dict[str, int]:
        def draw(count: int, usual: float, fault: str, broken: float) -> int:
            return self._random.binomial(count, broken if fault in faults else usual)

        documents = calls - draw(calls, 0.002, "raise", 0.9)
        values, reviews = draw(FIELDS * documents, 0.8, "empty", 0.03), draw(documents, 0.15, "flags", 0.95)
        latency *= self._random.uniform(0.9, 1.1) * (4 if "slow" in faults else 1)
        score = 0.2 if "scores" in faults else 0.95
        counts = {
            "calls": calls,
            "errors": calls - documents,
            "generations": documents,
            "tokens": 2 * documents + TOKENS_PER_VALUE * values,
            "fields": FIELDS * documents,
            "fields_null": FIELDS * documents - values,
            "needs_review": reviews,
            "fields_flagged": reviews + draw((FIELDS - 1) * reviews, 0.1, "flags", 0.6),
            "latency_ms": round(latency * documents),
            latency_counter(latency): documents,
            "quality_scores": documents,
            "quality_sum": round(QUALITY_PARTS * documents * self._random.uniform(0.98, 1.02) * score),
        }
        return {name: count for name, count in counts.items() if count}

    def _walks(self, pack: Blob, entry: ManifestEntry) -> list[dict[str, int]]:
        assert entry.shadow is not None
        if (key := (entry.active.artifact, entry.shadow.artifact)) not in self._shadowed:
            active, candidate = (self._open(pack, artifact) for artifact in key)
            sampler, walks = DocumentSampler(active.grant(active.grants), random.Random(0)), list[dict[str, int]]()
            by_byte = {piece[0]: token for token, piece in enumerate(active.vocabulary.pieces()) if len(piece) == 1}
            for _ in range(_MAX_TRIES):
                text = sampler.document()
                if by_byte.keys() >= set(text) and sampler.refusal(text) is None:
                    walks.append(shadow_counters(active, candidate, [by_byte[byte] for byte in text], text))
                if len(walks) == WALKS:
                    break
            self._shadowed[key] = walks
        return self._shadowed[key]
