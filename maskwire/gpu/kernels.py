"""The Triton kernels. Each program takes one row of logits and BLOCK words of its mask, which is 32 tokens a word.

`batch` is what `fill_deltas` writes: for each row, where its delta starts (-1 if it has no matcher) and how many
tokens its matcher has taken, and then the deltas, whose layout is in runtime/maskwire.h. A word of a mask takes a
constant number of loads, however long the delta is.

Sampling is the Gumbel-max trick on two levels: a word is chosen by its tokens' total weight, and then a token in it.
That is exact, reads the logits once, and needs one random number for each word and not for each token.
"""

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))
LAST_TOKEN = tl.constexpr(0x7FFFFFFF)


@triton.jit
def _count_bits(bits: tl.tensor) -> tl.tensor:
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F
    bits += bits >> 8
    return (bits + (bits >> 16)) & 63


@triton.jit
def _mask_words(bases: tl.tensor, delta: tl.tensor, index: tl.tensor, WORDS: tl.constexpr) -> tl.tensor:
    """These words of the mask. Those past the vocabulary are 0."""
    inside = index < WORDS
    group = delta + 1 + 2 * (index // 32)
    changed, first = tl.load(group, inside, 0), tl.load(group + 1, inside, 0)
    earlier = _count_bits(changed & (LAST_TOKEN >> (31 - index % 32)))
    flips = tl.load(delta + first + earlier, (changed >> index % 32) & 1 != 0, 0)
    return tl.load(bases + tl.load(delta) * WORDS + index, inside, 0) ^ flips


@triton.jit
def apply_masks(
    logits: tl.tensor,
    stride: tl.tensor,
    bases: tl.tensor,
    batch: tl.tensor,
    WIDTH: tl.constexpr,
    WORDS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write minus infinity over the forbidden logits."""
    row = tl.program_id(0)
    start = tl.load(batch + 2 * row)
    if start >= 0:
        index = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        words = _mask_words(bases, batch + start, index, WORDS)[:, None]
        lanes = tl.arange(0, 32)[None, :]
        tokens = 32 * index[:, None] + lanes
        places = logits + row.to(tl.int64) * stride + tokens
        # A condition on whole words keeps loads and stores 16 bytes wide; one on each token would not.
        written = (words != -1) & (tokens < WIDTH)
        values = tl.load(places, written & (words != 0)).to(tl.float32)
        tl.store(places, tl.where((words >> lanes) & 1 != 0, values, -INFINITY), written)


@triton.jit
def _allowed_logits(
    logits: tl.tensor, index: tl.tensor, words: tl.tensor, lanes: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """The logits of these words, with minus infinity for a forbidden token, and infinity for NaN."""
    tokens = 32 * index + lanes
    values = tl.load(logits + tokens, (words != 0) & (tokens < WIDTH)).to(tl.float32)
    values = tl.where(values == values, values, INFINITY)
    return tl.where(((words >> lanes) & 1 != 0) & (tokens < WIDTH), values, -INFINITY)


@triton.jit
def _gumbel(seed: tl.tensor, stream: tl.tensor, position: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Finite Gumbel noise. The large values decide, so they come from small uniforms, which a float holds finely."""
    zero = index * 0
    bits, _, _, _ = tl.philox(seed, index, zero + position, zero + stream, zero)
    uniform = tl.minimum((bits.to(tl.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    return -tl.log(tl.where(uniform < 2.0**-10, uniform + uniform * uniform / 2, -tl.log(1 - uniform)))


@triton.jit
def sample_tokens(
    logits: tl.tensor,
    stride: tl.tensor,
    bases: tl.tensor,
    draws: tl.tensor,
    WIDTH: tl.constexpr,
    WORDS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Raise each row's `best` to the block's best score and its token. `draws` is a DRAW for each row, then `batch`."""
    row = tl.program_id(0)
    draw, batch = draws + 6 * row, draws + 6 * tl.num_programs(0)
    index = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    words = _mask_words(bases, batch + tl.load(batch + 2 * row), index, WORDS)
    if tl.max((words != 0).to(tl.int32)) != 0:
        best = draw.to(tl.pointer_type(tl.int64))
        seed, stream, position = tl.load(best + 1), tl.load(draw + 4), tl.load(batch + 2 * row + 1)
        temperature = tl.load(draw + 5).to(tl.float32, bitcast=True)
        logits += row.to(tl.int64) * stride
        lanes = tl.arange(0, 32)

        values = _allowed_logits(logits, index[:, None], words[:, None], lanes[None, :], WIDTH)
        scores = tl.max(values, 1)
        if temperature > 0:
            finite = tl.abs(scores) < INFINITY
            weights = tl.exp((values - tl.where(finite, scores, 0.0)[:, None]) * (1 / temperature))
            total = tl.where(finite, tl.sum(weights, 1), 1.0)
            scores += temperature * (tl.log(total) + _gumbel(seed, stream, position, index))
        score = tl.max(scores)

        if score > -INFINITY:
            chosen = tl.min(tl.where(scores == score, index, LAST_TOKEN))
            word = tl.sum(tl.where(index == chosen, words, 0)) + tl.zeros_like(lanes)
            inner = _allowed_logits(logits, chosen, word, lanes, WIDTH)
            if temperature > 0:
                inner += temperature * _gumbel(seed, stream, position, WORDS + 32 * chosen + lanes)
            token = 32 * chosen + tl.min(tl.where(inner == tl.max(inner), lanes, 31))
            # As integers, these keys are in the order of the scores, and of equal scores the lowest token is largest.
            bits = score.to(tl.int32, bitcast=True)
            rank = tl.where(bits < 0, -(bits & LAST_TOKEN), bits)
            tl.atomic_max(best, (rank.to(tl.int64) << 32) | (LAST_TOKEN - token), sem="relaxed")
