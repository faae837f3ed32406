"""The time of one decoding step's masks for a batch, from the matchers' states until the GPU has finished."""

from collections.abc import Callable, Iterator
from itertools import cycle, islice
from random import Random
from time import perf_counter_ns
from typing import Any

import numpy as np
import torch
import xgrammar
from torch.profiler import ProfilerActivity, profile

from benchmarks.gpu.documents import ReplayedDocument
from benchmarks.report import Table, duration, size
from maskwire import MaskwireError, Vocabulary
from maskwire._native import fill_deltas
from maskwire.engines.tensors import _copy_whole_masks
from maskwire.gpu import GpuMasker

BATCHES = {1: 3000, 32: 400, 256: 150}  # rows, and steps
REPEATS = 3
Step = Callable[[torch.Tensor, list[Any]], object]


def _states(documents: list[ReplayedDocument], theirs: bool) -> Iterator[Any]:
    """One row's matcher at each step. It is advanced in place."""
    for document in cycle(documents):
        matcher = xgrammar.GrammarMatcher(document.theirs) if theirs else document.ours.matcher()
        for token in document.tokens:
            yield matcher
            matcher.accept_token(token) if theirs else matcher.advance(token)


def replay(documents: list[ReplayedDocument], rows: int, steps: int, theirs: bool = False) -> Iterator[list[Any]]:
    """Each step's matchers. Every row has its own order of documents, and begins at its own place."""
    random = Random(rows)
    orders = [random.sample(documents, len(documents)) for _ in range(rows)]
    states = [islice(_states(order, theirs), random.randrange(len(order[0].tokens)), None) for order in orders]
    return map(list, islice(zip(*states, strict=True), steps))


def _methods(vocabulary: Vocabulary, rows: int) -> dict[tuple[str, str], Step]:
    """Each job and method. Those whose name begins with xgrammar take its matchers."""
    masker = GpuMasker(vocabulary)
    bitmask = xgrammar.allocate_token_bitmask(rows, len(vocabulary)).pin_memory()
    words, on_gpu = list(bitmask.numpy()), bitmask.cuda()
    threads = xgrammar.BatchGrammarMatcher(1 if rows == 1 else "auto")

    def their_kernel(logits: torch.Tensor) -> torch.Tensor:
        xgrammar.apply_token_bitmask_inplace(logits, on_gpu.copy_(bitmask, non_blocking=True))
        return logits

    def theirs(logits: torch.Tensor, matchers: list[Any]) -> torch.Tensor:
        threads.batch_fill_next_token_bitmask(matchers, bitmask)
        return their_kernel(logits)

    def mixed(logits: torch.Tensor, matchers: list[Any]) -> torch.Tensor:
        for matcher, row in zip(matchers, words, strict=True):
            matcher.fill_mask(row)
        return their_kernel(logits)

    def from_host(logits: torch.Tensor, matchers: list[Any]) -> torch.Tensor:
        _copy_whole_masks(logits, matchers, vocabulary)
        return logits

    def argmax(mask: Callable[..., torch.Tensor]) -> Step:
        return lambda *batch: mask(*batch).argmax(1).tolist()

    def sample(mask: Callable[..., torch.Tensor]) -> Step:
        def step(*batch: Any) -> list[int]:  # an exponential race, which is faster than torch.multinomial
            shares = mask(*batch).softmax(1, dtype=torch.float32)
            return shares.div_(torch.empty_like(shares).exponential_()).argmax(1).tolist()

        return step

    peers = {"xgrammar": theirs, "`fill_mask` and xgrammar's kernel": mixed}
    return {
        ("Mask", "`GpuMasker.apply`"): masker.apply,
        **{("Mask", name): mask for name, mask in peers.items()},
        ("Mask", "The logits processor without the kernel"): from_host,
        ("Argmax", "`GpuMasker.sample`"): masker.sample,
        **{("Argmax", name): argmax(mask) for name, mask in peers.items()},
        ("Sample", "`GpuMasker.sample`"): lambda *batch: masker.sample(*batch, temperature=1.0, seed=0),
        **{("Sample", name): sample(mask) for name, mask in peers.items()},
    }


def _times(step: Step, logits: torch.Tensor, batches: Iterator[list[Any]]) -> list[int]:
    times = []
    for matchers in batches:
        fresh = logits + 0  # a kernel, so that the profile's copies are all the step's own
        torch.cuda.synchronize()
        start = perf_counter_ns()
        step(fresh, matchers)
        torch.cuda.synchronize()
        times.append(perf_counter_ns() - start)
    return times


def _gpu_time(step: Step, logits: torch.Tensor, batches: Iterator[list[Any]]) -> float:
    """The mean time of a step's kernels and copies."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        steps = len(_times(step, logits, batches))
    events = [event for event in profiler.key_averages() if "CUDAFunctorOnSelf_add" not in event.key]
    return 1000 * sum(event.self_device_time_total for event in events) / steps


def check(documents: list[ReplayedDocument], vocabulary: Vocabulary) -> tuple[int, float]:
    """Compare the kernels with the CPU's `apply`. Returns the number of masks, and the mean bytes sent for one."""
    masker, rows, sizes = GpuMasker(vocabulary), 32, []
    words = np.empty(rows * 2 * vocabulary.mask_words, np.int32)
    dtypes = cycle([torch.float32, torch.float16, torch.bfloat16])
    for matchers in replay(documents, rows, BATCHES[rows]):
        logits = torch.randn(rows, len(vocabulary) + 128, device="cuda", dtype=next(dtypes))
        expected = logits.float().cpu().numpy()
        for matcher, row in zip(matchers, expected, strict=True):
            matcher.apply(row)
        best, drawn = masker.sample(logits, matchers), masker.sample(logits, matchers, temperature=1.0)
        masker.apply(logits, matchers)
        if not (
            np.array_equal(logits.float().cpu().numpy(), expected)
            and best == expected.argmax(1).tolist()
            and np.isfinite(expected[range(rows), drawn]).all()
        ):
            raise MaskwireError(f"the GPU and the CPU disagree at step {len(sizes)}, in {logits.dtype}")
        sizes.append(4 * fill_deltas(vocabulary._pack, matchers, words) / rows)
    return rows * len(sizes), float(np.mean(sizes))


def step_tables(documents: list[ReplayedDocument], vocabulary: Vocabulary) -> list[Table]:
    masks, sent = check(documents, vocabulary)
    whole: dict[tuple[str, str], list[str]] = {}
    on_gpu: dict[tuple[str, str], list[str]] = {}
    for rows, steps in BATCHES.items():
        logits = 3 * torch.randn(rows, len(vocabulary), device="cuda", dtype=torch.bfloat16)
        for key, step in _methods(vocabulary, rows).items():
            theirs = key[1].startswith("xgrammar")
            times = [_times(step, logits, replay(documents, rows, steps, theirs)) for _ in range(REPEATS)]
            whole.setdefault(key, []).append(" / ".join(map(duration, np.percentile(np.min(times, 0), [50, 99]))))
    # The profiler slows every later launch, so it comes last.
    for rows, steps in BATCHES.items():
        logits = 3 * torch.randn(rows, len(vocabulary), device="cuda", dtype=torch.bfloat16)
        for key, step in _methods(vocabulary, rows).items():
            if not key[1].startswith("`fill_mask`"):
                batches = replay(documents, rows, steps // 3, key[1].startswith("xgrammar"))
                on_gpu.setdefault(key, []).append(duration(_gpu_time(step, logits, batches)))
    header = ["Job", "Method", *(f"Batch of {rows}" for rows in BATCHES)]
    note = (
        f"{len(documents)} schemas. All {masks:,} masks that were checked equal the CPU's. A row sends {size(sent)} on "
        f"average; its bitmask has {size(4 * vocabulary.mask_words)}."
    )
    return [
        Table("steps", header, [[*key, *cells] for key, cells in whole.items()], note),
        Table("gpu-time", header, [[*key, *cells] for key, cells in on_gpu.items()]),
    ]
