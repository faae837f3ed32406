"""Shares one KV cache among lanes, and packs what they ask for into batches.

A job names whole sequences, so whatever was evicted is simply decoded again. Only the oldest lane may evict. So it
always moves on, and two lanes that do not fit together take turns by the document and not by the token. What no lane
needs is removed at once, because every cell slows attention.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from device_agent.errors import ModelError, PromptTooLong
from device_agent.llama.bindings import llama
from device_agent.llama.branches import BATCH, Tokens
from device_agent.llama.cache.token_tree import TokenNode, TokenTree

SEQUENCES = 64  # llama.cpp keeps a row of logits for each, so this is also the most rows of one batch
MAX_SET_ASIDE = 256 << 20  # bytes of the prefixes that are not in the KV cache

_FULL_BATCH = 64  # a larger batch is no faster for each token, so no further lane joins it
_SEQUENCES_TO_JOIN = 20
_STEP, _HEADROOM = 32, 256  # a lane may add more tokens than a step only if that leaves the older ones room to grow


@dataclass(eq=False)
class DecodeJob:
    """Asks for the logits after each continuation of `prompt`. Those in `keep` stay in the cache as well."""

    prompt: Sequence[int]
    continuations: Sequence[Tokens]
    keep: Sequence[Tokens] = ()
    rows: dict[Tokens, NDArray[np.float32]] = field(default_factory=dict)
    error: Exception | None = None
    is_suspect: bool = False  # it was in a batch that failed, so it gets batches of its own
    owner: int = field(default_factory=threading.get_ident)

    @property
    def missing(self) -> list[Tokens]:
        return [each for each in dict.fromkeys(self.continuations) if each not in self.rows]


@dataclass
class _Claim:
    nodes: list[TokenNode] = field(default_factory=list)  # the first is the end of the prompt
    has_joined: bool = False


_Wanted = list[tuple[DecodeJob, Tokens, TokenNode]]


class SharedCache:
    """For models whose cache can be cut back and shared: those with plain attention in every layer."""

    def __init__(self, state: llama.llama_context_p, size: int) -> None:
        self._tree = TokenTree(state, size)
        self._claims: dict[int, _Claim] = {}  # by lane, the oldest first
        self._last: list[TokenNode] = []  # the prompt of the lane that ended last, until the next one starts
        self._prefixes: dict[Tokens, TokenNode] = {}  # set aside when they leave the tree
        self._set_aside = LRUCache[Tokens, bytes](MAX_SET_ASIDE, len)

    def cached(self, tokens: Sequence[int]) -> int:
        """Returns how many of `tokens` are in the cache."""
        return self._tree.root.follow(tokens).depth

    def leave(self, owner: int) -> None:
        if (claim := self._claims.pop(owner, None)) and claim.nodes:
            self._last = claim.nodes[:1]

    def step(self, jobs: list[DecodeJob]) -> None:
        """Decodes one batch, and gives each job its rows or its error."""
        try:
            for job in jobs:
                self._claim(job.owner, self._needed_by(job))
            self._prune()
            ages = list(self._claims)
            first, *others = sorted(jobs, key=lambda job: ages.index(job.owner))
            wanted: _Wanted = []
            served = [first] if self._add(first, wanted, is_oldest=True) else []
            if not first.is_suspect:
                served += [job for job in others if not job.is_suspect and self._add(job, wanted, is_oldest=False)]
            if served:
                self._decode(served, wanted)
        except BaseException:  # an interrupt may have come between llama.cpp's change and the tree's
            self._clear()
            raise

    def restore(self, prefix: Tokens, data: bytes | None = None) -> bool:
        """Brings back a prefix from `data`, or from where it was set aside. Returns whether the cache now has it."""
        node: TokenNode | None = self._tree.root.follow(prefix)
        if node and node.depth < len(prefix):
            if not (data := data or self._set_aside.get(prefix)):
                return False
            try:
                self._claim(owner := threading.get_ident(), [node])
                self._prune()
                node = self._tree.load(prefix, data)
            except BaseException:
                self._clear()
                raise
            self._claims[owner].nodes += [node] if node else []
            self._claims[owner].nodes.reverse()
        if node:
            self._prefixes[prefix] = node
        return node is not None

    def saved(self, prefix: Tokens) -> bytes:
        """Returns the keys and values of a prefix for which `restore` has just returned True."""
        return self._tree.save(self._prefixes[prefix])

    def _claim(self, owner: int, nodes: list[TokenNode]) -> None:
        if owner not in self._claims:
            self._claims[owner], self._last = _Claim(), []
        self._claims[owner].nodes = nodes

    def _needed_by(self, job: DecodeJob) -> list[TokenNode]:
        """The last token of a sequence is decoded again for its logits, so the cache need not keep it."""
        missing, start = job.missing, self._tree.root.follow(job.prompt[:-1])
        rest = tuple(job.prompt[start.depth :])
        kept = (start.follow(rest + each) for each in job.keep if each not in missing)
        end = start if () in missing else start.follow(rest)
        return [end, *kept, *(start.follow((rest + each)[:-1]) for each in missing if () not in missing)]

    def _prune(self) -> None:
        live: set[TokenNode] = set()
        for held in (*self._last, *(node for claim in self._claims.values() for node in claim.nodes)):
            for node in held.upwards():
                if node in live:
                    break
                live.add(node)
        for prefix in [each for each, node in self._prefixes.items() if node not in live]:
            node = self._prefixes.pop(prefix)
            if prefix not in self._set_aside and len(data := self._tree.save(node)) <= MAX_SET_ASIDE:
                self._set_aside[prefix] = data
        self._tree.keep_only(live)

    def _add(self, job: DecodeJob, wanted: _Wanted, *, is_oldest: bool) -> bool:
        """Puts as much of `job` into the batch as fits. Returns whether that is anything."""
        tree, claim, before = self._tree, self._claims[job.owner], (len(self._tree.added), len(wanted))
        is_full = len(tree.added) >= _FULL_BATCH or tree.free_sequences < _SEQUENCES_TO_JOIN
        if is_full and not (is_oldest or claim.has_joined):
            return False
        start = tree.root.follow(job.prompt[:-1])
        for continuation in job.missing[: SEQUENCES - len(wanted)]:
            path = (*job.prompt[start.depth :], *continuation)
            node = start.follow(path[:-1])
            new = path[node.depth - start.depth :]
            if (same := node.children.get(new[0])) in tree.added:
                wanted.append((job, continuation, same))
                continue
            if is_oldest and not tree.added and not self._make_room(claim, node, len(new)):
                job.error = PromptTooLong("the prompt leaves no room for a value: use a larger context")
                break
            headroom = _HEADROOM if len(new) > _STEP and not is_oldest else 0
            if len(new) + headroom > tree.free_cells or not tree.can_extend(node) or len(tree.added) == BATCH:
                break
            last = tree.add(node, new[: BATCH - len(tree.added)])
            claim.nodes.append(last)
            claim.nodes[0], claim.has_joined = start.follow(job.prompt[start.depth :]), True
            if last.depth == node.depth + len(new):
                wanted.append((job, continuation, last))
        return (len(tree.added), len(wanted)) != before

    def _make_room(self, own: _Claim, node: TokenNode, cells: int) -> bool:
        def evictions() -> Iterator[None]:
            self._last = []
            yield
            for kept in (1, 0):
                for claim in (each for each in reversed(self._claims.values()) if each is not own):
                    del claim.nodes[kept:]
                    yield
            own.nodes.append(node)
            while len(own.nodes) > 2:
                del own.nodes[1]
                yield
            own.nodes[0] = node
            yield

        steps = evictions()
        while cells > self._tree.free_cells or not self._tree.can_extend(node):
            if next(steps, False) is False:
                return False
            own.nodes.append(node)
            self._prune()
            own.nodes.pop()
        return True

    def _decode(self, served: list[DecodeJob], wanted: _Wanted) -> None:
        try:
            rows = self._tree.decode([node for _, _, node in wanted])
        except ModelError as error:
            self._clear()
            for job in served:
                job.is_suspect, job.error = True, error if len(served) == 1 else None
            return
        for (job, continuation, _), row in zip(wanted, rows, strict=True):
            job.rows[continuation] = row

    def _clear(self) -> None:
        self._tree.clear()
        self._last, self._prefixes = [], {}
        for claim in self._claims.values():
            claim.nodes = []
