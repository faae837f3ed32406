"""Makes up the usage counters of simulated devices, which run no model.

Documents are random walks through the active version's masks, and a shadow candidate really runs over them. The walks
are made once and shared, and each device draws from them at its rate. They have no latency, recovery or budget.
"""

import random
from collections import Counter
from collections.abc import Callable

from compiler_worker.verification.sampling import DocumentSampler
from device_agent.store.records import Manifest, ManifestEntry
from device_agent.telemetry.shadow import shadow_counters
from maskwire import Grammar
from maskwire.protocol.messages import Blob, Usage

WALKS = 24
_MAX_TRIES = 4 * WALKS


class Traffic:
    """The usage of a device that generates `rate` documents a second under each schema."""

    def __init__(self, rate: float, open_with_pack: Callable[[Blob, Blob], Grammar]) -> None:
        self.rate, self._open = rate, open_with_pack
        self._shadowed: dict[tuple[Blob, Blob], list[dict[str, int]]] = {}

    def usage(self, manifest: Manifest, documents: int) -> tuple[Usage, ...]:
        """Return the counters for that many documents under each schema."""
        found = []
        for name, entry in manifest.schemas.items() if documents else ():
            found.append(Usage(name, entry.active.version, {"generations": documents}))
            if entry.shadow and manifest.pack and (walks := self._walks(manifest.pack, entry)):
                rounds, rest = divmod(documents, len(walks))
                drawn, total = set(random.sample(range(len(walks)), rest)), Counter[str]()
                for number, walk in enumerate(walks):
                    total.update({counter: count * (rounds + (number in drawn)) for counter, count in walk.items()})
                found.append(Usage(name, entry.shadow.version, dict(+total)))
        return tuple(found)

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
