"""The kernels against the CPU's `apply`, in Triton's interpreter. With TRITON_INTERPRET=0 they run on a GPU."""

import json
import math
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from random import Random

import jsonschema
import numpy as np
import pytest

from compiler_worker import compile_choice, compile_regex
from maskwire import Grammar, MaskwireError, Matcher, TokenRejected, Vocabulary
from tests.support.grammars import BYTES, allowed, awkward_pieces, byte_vocabulary, grammar_of

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import maskwire.transformers  # noqa: E402
from maskwire.engines import tensors  # noqa: E402
from maskwire.gpu import GpuMasker  # noqa: E402

pytestmark = pytest.mark.slow

ON_GPU = not triton.knobs.runtime.interpret
DEVICE = "cuda" if ON_GPU else "cpu"
TEXT = {"type": "string"}
PERSON = {
    "type": "object",
    "properties": {"a": TEXT, "b": TEXT | {"maxLength": 4}, "c": {"type": "integer"}},
    "required": ["a", "b", "c"],
}


@cache
def vocabulary():
    """It spans two of the kernels' blocks, and ends inside a word."""
    return Vocabulary.from_tokens([*BYTES, b"", *awkward_pieces(0, 4300), b"Q", b"Z", b"", b""], eos_ids=[256])


@pytest.fixture(scope="module")
def masker():
    return GpuMasker(vocabulary(), DEVICE)


def choice(*texts, tokens=None):
    tokens = tokens or vocabulary()
    return Grammar.from_bytes(compile_choice(texts, tokens).data, tokens).matcher()


def masked_on_cpu(logits, matchers):
    rows = logits.float().cpu().numpy().copy()
    for row, matcher in zip(rows, matchers, strict=True):
        if matcher is not None:
            matcher.apply(row)
    return torch.from_numpy(rows)


@pytest.mark.parametrize(
    ("dtype", "padding"), [(torch.float32, 0), (torch.float16, 3700), (torch.bfloat16, 47)], ids=str
)
def test_masks_and_argmax_agree_with_the_cpu_on_random_walks(masker, dtype, padding):
    random, tokens, width = Random(padding), vocabulary(), len(vocabulary()) + padding
    person, regex = grammar_of(PERSON, tokens), Grammar.from_bytes(compile_regex(r"[^a]{2,}中", tokens).data, tokens)
    torch.manual_seed(padding)
    for _ in range(300 if ON_GPU else 4):
        rows = [(person, person.matcher(24)), (person, person.matcher(copy_from="ab 中 c")), (regex, regex.matcher())]
        for grammar, matcher in rows:
            for _ in range(random.randrange(24)):
                matcher.advance(random.choice(allowed(grammar, matcher)))
        matchers = [matcher for _, matcher in rows]
        # Rounding makes ties. The logits are a view, so a write outside it shows.
        whole = (torch.randn(5, width + 16) * 3 - random.choice([0, 20])).round().to(DEVICE, dtype)
        logits, expected = whole[:4, :width], whole.float().cpu().clone()
        expected[:4, :width] = masked_on_cpu(logits, [*matchers, None])
        assert masker.sample(logits[:3], matchers) == expected[:3, :width].numpy().argmax(1).tolist()
        masker.apply(logits, [*matchers, None])
        assert torch.equal(whole.float().cpu(), expected)


def test_threads_share_a_masker_and_advance_while_their_streams_are_busy(masker):
    grammar = grammar_of(PERSON, vocabulary())

    def walk(seed):
        random, matchers, expected = Random(seed), [grammar.matcher(24) for _ in range(4)], []
        with torch.cuda.stream(torch.cuda.Stream() if ON_GPU else None):
            on_host = torch.randn(20 if ON_GPU else 2, 4, len(vocabulary()))
            logits = on_host.to(DEVICE, copy=True)
            if ON_GPU:
                masker.apply(logits[0].clone(), matchers)  # compiles the kernel
                torch.cuda._sleep(2_000_000_000)  # the copies of the deltas wait behind this
            for before, step in zip(on_host, logits, strict=True):
                expected.append(masked_on_cpu(before, matchers))
                masker.apply(step, matchers)
                for matcher in matchers:
                    matcher.advance(random.choice(allowed(grammar, matcher)))
            return torch.equal(logits.cpu(), torch.stack(expected))

    threads = 4 if ON_GPU else 1  # the interpreter keeps its state in globals
    with ThreadPoolExecutor(threads) as pool:
        assert all(pool.map(walk, range(threads)))


def test_the_largest_batch_reaches_its_last_row(masker):
    rows, width = (16_384, 151_936) if ON_GPU else (2, 5000)  # 5 GB, whose offsets need more than 31 bits
    matchers, expected = [choice("h"), choice("i")] * (rows // 2), list(b"hi") * (rows // 2)
    logits = torch.randn(rows, width, device=DEVICE, dtype=torch.bfloat16)
    assert masker.sample(logits, matchers, 1.0) == expected
    masker.apply(logits, matchers)
    assert logits.argmax(1).tolist() == expected
    assert sum(int(part.isfinite().sum()) for part in logits.split(1024)) == rows


def test_samples_follow_the_softmax_of_the_allowed_logits(masker):
    # Four light tokens share a word, a heavy one has a word to itself, and the last is in another block.
    shares = {ord("h"): 0.05, ord("i"): 0.05, ord("j"): 0.2, ord("k"): 0.2, ord("Z"): 0.15, len(vocabulary()) - 3: 0.35}
    rows, batches, temperature = (2000, 100, 0.4) if ON_GPU else (100, 1, 0.4)
    logits = torch.full((len(vocabulary()),), 50.0)
    logits[list(shares)] = torch.tensor(list(shares.values())).log() * temperature - 3
    batch, matchers = logits.to(DEVICE).expand(rows, -1), [choice(*"hijkZ")] * rows
    counts = Counter(token for seed in range(batches) for token in masker.sample(batch, matchers, temperature, seed))
    assert set(counts) <= set(shares)
    expected = {token: share * rows * batches for token, share in shares.items()}
    chi_squared = sum((counts[token] - count) ** 2 / count for token, count in expected.items())
    assert chi_squared < 15.1, counts  # p = 0.01, with 5 degrees of freedom


def test_a_seed_gives_the_same_token_in_any_row_and_new_numbers_at_each_position():
    masker, grammar = GpuMasker(byte_vocabulary(), DEVICE), grammar_of(TEXT)
    first, second = grammar.matcher(), grammar.matcher()
    for matcher, text in ((first, b'"a'), (second, b'"aa')):
        for byte in text:
            matcher.advance(byte)
    logits = torch.zeros(4, 257, device=DEVICE)
    tokens = masker.sample(logits, [first, first, second, first], [1, 1, 1, 0], seed=[7, 2**63 + 7, 7, 7])
    assert len(set(tokens[:3])) == 3
    assert tokens[3] == ord(" ")
    assert masker.sample(logits[:2], [second, first], 1.0, seed=[7, 7]) == [tokens[2], tokens[0]]


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("temperature", [0, 1e-30, 1])
def test_a_row_with_no_usable_logit_fails_closed(temperature):
    masker, matchers = GpuMasker(byte_vocabulary(), DEVICE), [choice("a", "b", "0", tokens=byte_vocabulary())] * 2
    logits = torch.full((2, 257), math.nan, device=DEVICE)  # only the allowed tokens count
    logits[:, list(b"ab0")] = -math.inf
    logits[0, ord("b")] = torch.finfo(torch.float32).min
    assert masker.sample(logits[:1], matchers[:1], temperature) == [ord("b")]
    with pytest.raises(TokenRejected, match="row 1, every allowed token has a logit of minus infinity"):
        masker.sample(logits, matchers, temperature)
    for value in (math.nan, math.inf):
        logits[1, list(b"ab0")] = torch.tensor([value, 1, 2], device=DEVICE)
        with pytest.raises(TokenRejected, match="row 1, an allowed token has a logit of NaN or infinity"):
            masker.sample(logits, matchers, temperature)


def test_bad_arguments_are_named_and_change_nothing(masker):
    matchers, width = [choice("a")] * 2, len(vocabulary())
    logits = torch.zeros(2, width, device=DEVICE)
    assert masker.min_width == width - 2
    for message, call in {
        "bfloat16, not torch.float64": lambda: masker.apply(logits.double(), matchers),
        "not ndarray": lambda: masker.apply(np.zeros((2, width), np.float32), matchers),
        "one row for each of 1 matchers": lambda: masker.apply(logits, matchers[:1]),
        f"needs {width - 2}": lambda: masker.apply(logits[:, :-3], matchers),
        "contiguous": lambda: masker.apply(logits.T.contiguous().T, matchers),
        "share memory": lambda: masker.apply(logits[0].expand(2, -1), matchers),
        "are on meta": lambda: masker.apply(logits.to("meta"), matchers),
        "the limit is 16384": lambda: masker.sample(logits[0].expand(20_000, -1), matchers * 10_000),
        "row 1 is for another vocabulary": lambda: masker.apply(logits, [matchers[0], grammar_of(TEXT).matcher()]),
        "row 1 has None": lambda: masker.sample(logits, [matchers[0], None]),
        "temperature is nan": lambda: masker.sample(logits, matchers, [1, math.nan]),
        "temperature is -1": lambda: masker.sample(logits, matchers, -1),
        "seed has 1 values for 2 rows": lambda: masker.sample(logits, matchers, 1, [0]),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not logits.any()
    assert masker.sample(logits[:0], []) == []


def test_the_logits_processor_gives_valid_documents_through_the_kernel(masker, monkeypatch):
    if not ON_GPU:
        monkeypatch.setattr(tensors, "gpu_masker", lambda *_: masker)
    monkeypatch.delattr(tensors, "_copy_whole_masks")
    monkeypatch.setattr(Matcher, "apply_masks", None)
    schema = {"type": "array", "items": TEXT, "maxItems": 1}
    processor = maskwire.transformers.GrammarLogitsProcessor(grammar_of(schema, vocabulary()), max_tokens=4)
    torch.manual_seed(0)
    tokens = torch.zeros(2, 1, dtype=torch.long, device=DEVICE)
    for _ in range(6):
        scores = torch.randn(2, len(vocabulary()), device=DEVICE)
        masked = processor(tokens, scores)
        assert scores.isfinite().all()
        tokens = torch.cat([tokens, masked.argmax(1, keepdim=True)], 1)
    assert masked.isfinite().nonzero().tolist() == [[0, 256], [1, 256]]
    for text in processor.decode(tokens):
        jsonschema.validate(json.loads(text), schema)


def test_without_a_usable_gpu_the_masker_refuses_and_the_processor_warns(monkeypatch, caplog):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(MaskwireError, match="needs a CUDA device"):
        GpuMasker(byte_vocabulary())
    assert tensors.gpu_masker.__wrapped__(byte_vocabulary(), torch.device("cuda")) is None
    assert "the kernel cannot run" in caplog.text


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['torch'] = None; import maskwire.gpu"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stderr.strip().endswith("install maskwire[gpu]")
