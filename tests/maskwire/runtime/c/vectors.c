/* Runs every kind of vector code that the build has and the processor runs, beside the portable code.
 *
 * Prints the name of each kind that agrees, and fails at the first difference. It needs no C library, so that it also
 * runs as WebAssembly, where `check_chosen_code` is the entry.
 */
#include "maskwire.c"

enum { MOST_WORDS = 150, MOST_LOGITS = 32 * MOST_WORDS + 64, MARGIN = 32 };

static uint64_t seed;
static uint32_t next_random(void) { return (uint32_t)((seed = seed * 6364136223846793005u + 1442695040888963407u) >> 32); }

static void random_words(uint32_t *words, size_t count) {
    uint32_t kind = next_random() % 5;
    for (size_t i = 0; i < count; i++) {
        uint32_t own = kind == 4 ? next_random() % 4 : kind;
        words[i] = own == 0 ? 0 : own == 1 ? NONE : own == 2 ? next_random() : (uint32_t)(next_random() % 9 == 0) << next_random() % 32;
    }
}

/* Zeros, infinities, a subnormal, and quiet and signalling NaNs: an allowed logit must keep its very bits. */
static void random_logits(float *logits, size_t count) {
    static const uint32_t odd[] = {0, 0x80000000, MINUS_INFINITY_BITS, 1, 0xFF7FFFFF, PLUS_INFINITY_BITS, 0x7FC00001, 0x7F800001, NONE};
    uint32_t kinds = next_random() % 4 ? 5 : 9, rarity = next_random() % 2 ? 7 : 900, steps = next_random() % 2 ? 16 : 1 << 16;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = next_random() % rarity ? bits_of((float)(next_random() % steps) / (float)steps * 40 - 25) : odd[next_random() % kinds];
        memcpy(logits + i, &bits, 4);
    }
}

static int is_close(double a, double b) { return a == b || (a - b < 1e-4 && b - a < 1e-4); }

/* Returns 0, or the line of the first check that fails. */
static int differs(const vector_code *code) {
    static uint32_t left[MOST_WORDS + MARGIN], right[MOST_WORDS + MARGIN], words[2][MOST_WORDS + 2 * MARGIN];
    static float logits[2][MOST_LOGITS + MARGIN];
    const vector_code *both[2] = {&code_portable, code};
    uint32_t other_draws = 0;
    seed = 0;
    for (uint32_t round = 0; round < 900; round++) {
        /* Vector code may assume no more than a word's alignment, and may write nothing past either end. */
        uint32_t tokens = round < 200 ? round + 1 : 1 + next_random() % (32 * MOST_WORDS), count = (tokens + 31) / 32;
        uint32_t shift = next_random() % MARGIN, width = tokens + (round % 3 ? 0 : next_random() % 64), *mask = left + round % 7;
        random_words(left, MOST_WORDS + MARGIN), random_words(right, MOST_WORDS + MARGIN);
        for (int operation = 0; operation < 4; operation++) {
            for (int side = 0; side < 2; side++) {
                uint32_t *out = words[side] + shift;
                if (operation < 3) memset(words[side], 0xA5, sizeof words[side]);
                if (operation < 2) both[side]->copy(out, operation ? mask : NULL, count);
                else both[side]->intersect(out, operation == 2 ? mask : out, right + operation, count);
            }
            if (memcmp(words[0], words[1], sizeof words[0])) return __LINE__;
        }

        random_logits(logits[0], MOST_LOGITS + MARGIN);
        mw_sampling how = {round % 3 * 0.7, round % 2 ? 1 : 0.6, next_random() / 4294967296.0, 1};
        mw_sample a = sample_row(both[0], round % 5 ? mask : NULL, count, logits[0] + shift, width, &how);
        mw_sample b = sample_row(both[1], round % 5 ? mask : NULL, count, logits[0] + shift, width, &how);
        if (a.token != b.token && (!how.temperature || ++other_draws > 3)) return __LINE__; /* rounding can move a draw */
        if (a.overruled != b.overruled || !is_close(a.log_total, b.log_total) || !is_close(a.legal_logprob, b.legal_logprob)) return __LINE__;
        if (a.token == b.token && (a.margin != b.margin || !is_close(a.logprob, b.logprob))) return __LINE__;

        memcpy(logits[1], logits[0], sizeof logits[0]);
        for (uint32_t token = 0; token < width; token++)
            if (token >= tokens || !has_bit(mask, token)) forbid(logits[0] + shift + token);
        apply_mask(code, mask, tokens, logits[1] + shift, width);
        if (memcmp(logits[0], logits[1], sizeof logits[0])) return __LINE__;
    }
    return 0;
}

int check_chosen_code(void) { return vectors() == &code_portable ? -1 : differs(vectors()); }

#if __STDC_HOSTED__
#include <stdio.h>

static int check(const char *name, const vector_code *code) {
    int line = differs(code);
    if (line) fprintf(stderr, "%s differs at line %d\n", name, line);
    else printf("%s%s\n", name, code == vectors() ? ", chosen" : "");
    return line;
}

int main(void) {
    int failed = check("portable", &code_portable);
#if defined(X86_VECTORS)
    if (has_avx2()) failed |= check("avx2", &code_avx2);
    if (has_avx512()) failed |= check("avx512", &code_avx512);
#elif defined(FOUR_LANES)
    failed |= check("four lanes", &code_four_lanes);
#endif
    return failed != 0;
}
#endif
