/* The loops of portable.c with vectors. dispatch.c includes this once for each instruction set, which defines:
 *
 *   NAMED(name), TARGET   the suffix and the attribute of its functions
 *   WIDTH                 the floats in a vector
 *   PICK(bits, a, b)      a's lanes where the low WIDTH bits are set, and b's elsewhere
 *   ABOVE(x, y, a)        a's lanes where x > y, and zero elsewhere
 *   HIGHER, LOWER(a, b)   lane by lane; b if a is a NaN
 *   MULTIPLY_ADD(a, b, c), HIGHEST_LANE(a) and SUM_OF_LANES(a)
 */

#define FLOATS NAMED(floats)
#define LANE_WORDS NAMED(lane_words)
#define LANE_INTS NAMED(lane_ints)
typedef float FLOATS __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));
typedef uint32_t LANE_WORDS __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));
typedef int32_t LANE_INTS __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));
#define SPREAD(value) ((value) - (FLOATS){0})
#define WORDS_AT(at) (*(LANE_WORDS *)(at))
#define FLOATS_AT(at) (*(FLOATS *)(at))

/* A store that crosses a cache line costs two. So the first and the last vector overlap the aligned ones between. */
#define STORE_ALL(words, count, VALUE)                                                                          \
    do {                                                                                                        \
        size_t at = 0;                                                                                          \
        WORDS_AT(words) = VALUE(at);                                                                            \
        for (at = -(uintptr_t)(words) / 4 % WIDTH; at + 4 * WIDTH <= (count); at += 4 * WIDTH) {                \
            LANE_WORDS a = VALUE(at), b = VALUE(at + WIDTH), c = VALUE(at + 2 * WIDTH), d = VALUE(at + 3 * WIDTH); \
            WORDS_AT((words) + at) = a, WORDS_AT((words) + at + WIDTH) = b;                                     \
            WORDS_AT((words) + at + 2 * WIDTH) = c, WORDS_AT((words) + at + 3 * WIDTH) = d;                     \
            __asm__(""); /* or the compiler turns the loop back into a call */                                  \
        }                                                                                                       \
        for (; at + WIDTH <= (count); at += WIDTH) {                                                            \
            WORDS_AT((words) + at) = VALUE(at);                                                                 \
            __asm__("");                                                                                        \
        }                                                                                                       \
        WORDS_AT((words) + (count) - WIDTH) = VALUE((count) - WIDTH);                                           \
    } while (0)
#define ZEROS(at) (LANE_WORDS){0}
#define COPIED(at) WORDS_AT(from + (at))
#define COMMON(at) (WORDS_AT(left + (at)) & WORDS_AT(right + (at)))

TARGET static void NAMED(copy)(uint32_t *words, const uint32_t *from, size_t count) {
    if (count < WIDTH) copy_portable(words, from, count);
    else if (from) STORE_ALL(words, count, COPIED);
    else STORE_ALL(words, count, ZEROS);
}

TARGET static void NAMED(intersect)(uint32_t *words, const uint32_t *left, const uint32_t *right, size_t count) {
    if (count < WIDTH) intersect_portable(words, left, right, count);
    else STORE_ALL(words, count, COMMON);
}

TARGET static void NAMED(apply)(const uint32_t *words, size_t count, float *logits) {
    const FLOATS forbidden = SPREAD(float_of(MINUS_INFINITY_BITS));
    for (size_t i = 0; i < count; i++, logits += 32) {
        uint32_t word = words[i];
        if (!word) for (int at = 0; at < 32; at += WIDTH) FLOATS_AT(logits + at) = forbidden;
        else if (word != NONE) for (int at = 0; at < 32; at += WIDTH) FLOATS_AT(logits + at) = PICK(word >> at, FLOATS_AT(logits + at), forbidden);
    }
}

TARGET static float NAMED(top)(const uint32_t *words, size_t count, const float *logits) {
    const FLOATS least = SPREAD(float_of(MINUS_INFINITY_BITS)), most = SPREAD(float_of(PLUS_INFINITY_BITS));
    FLOATS even = least, odd = least;
    for (size_t i = 0; i < count; i++, logits += 32) {
        for (int at = 0; at < 32; at += 2 * WIDTH) {
            even = HIGHER(even, PICK(words[i] >> at, LOWER(FLOATS_AT(logits + at), most), least));
            odd = HIGHER(odd, PICK(words[i] >> (at + WIDTH), LOWER(FLOATS_AT(logits + at + WIDTH), most), least));
        }
    }
    return HIGHEST_LANE(HIGHER(even, odd));
}

TARGET static float NAMED(mass)(const uint32_t *words, size_t count, const float *logits, weighing w) {
    const FLOATS zero = SPREAD(0.0f);
    FLOATS mass = zero;
    for (size_t i = 0; i < count; i++, logits += 32) {
        for (int at = 0; words[i] && at < 32; at += WIDTH) {
            FLOATS logit = FLOATS_AT(logits + at), power = (logit - w.top) * w.scale;
            LANE_WORDS whole = (LANE_WORDS)(power + ROUNDER) - bits_of(ROUNDER);
            FLOATS fraction = power - __builtin_convertvector((LANE_INTS)whole, FLOATS);
#define HORNER(a, b, c) MULTIPLY_ADD(SPREAD(a), b, SPREAD(c))
            FLOATS weight = (FLOATS)((LANE_WORDS)POWER_SERIES(HORNER, fraction) + (whole << 23));
#undef HORNER
            mass += PICK(words[i] >> at, ABOVE(logit, SPREAD(w.floor), ABOVE(power, SPREAD(LEAST_POWER), weight)), zero);
        }
    }
    return SUM_OF_LANES(mass);
}

static const vector_code NAMED(code) = {NAMED(copy), NAMED(intersect), NAMED(apply), NAMED(top), NAMED(mass)};

#undef FLOATS
#undef LANE_WORDS
#undef LANE_INTS
#undef SPREAD
#undef WORDS_AT
#undef FLOATS_AT
#undef STORE_ALL
#undef ZEROS
#undef COPIED
#undef COMMON
#undef NAMED
#undef TARGET
#undef WIDTH
#undef PICK
#undef ABOVE
#undef HIGHER
#undef LOWER
#undef MULTIPLY_ADD
#undef HIGHEST_LANE
#undef SUM_OF_LANES
