/* The loops over whole masks and rows of logits, in plain C. They define what the vector code must give: the same bits,
 * except that sums may differ by rounding. Counts are in mask words, and a word goes with 32 logits. */

#define MINUS_INFINITY_BITS 0xFF800000u
#define PLUS_INFINITY_BITS 0x7F800000u

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline void forbid(float *logit) {
    const uint32_t bits = MINUS_INFINITY_BITS;
    memcpy(logit, &bits, sizeof bits);
}

/* A logit above `floor` weighs 2 to the power of (logit - top) * scale, and any other nothing. */
typedef struct { float top, scale, floor; } weighing;

/* Adding ROUNDER leaves the nearest whole number in a float's low bits. The series then covers -0.5 to 0.5. */
#define LEAST_POWER (-120.0f)
#define ROUNDER 12582912.0f
#define POWER_SERIES(STEP, f) STEP(STEP(STEP(STEP(STEP(STEP(1.5403530e-4f, f, 1.3333558e-3f), f, 9.6181291e-3f), f, 5.5504109e-2f), f, 0.24022651f), f, 0.69314718f), f, 1.0f)

static inline float weight_of(float logit, weighing w) {
    float power = (logit - w.top) * w.scale;
    if (!(logit > w.floor && power > LEAST_POWER)) return 0;
    uint32_t whole = bits_of(power + ROUNDER) - bits_of(ROUNDER);
    float fraction = power - (float)(int32_t)whole;
#define HORNER(a, b, c) ((a) * (b) + (c))
    return float_of(bits_of(POWER_SERIES(HORNER, fraction)) + (whole << 23));
#undef HORNER
}

/* A NaN counts as plus infinity, so that it cannot go unnoticed. */
static inline float ranked(float logit) { return logit < float_of(PLUS_INFINITY_BITS) ? logit : float_of(PLUS_INFINITY_BITS); }

typedef struct {
    void (*copy)(uint32_t *words, const uint32_t *from, size_t count); /* with no `from`, it writes zeros */
    void (*intersect)(uint32_t *words, const uint32_t *left, const uint32_t *right, size_t count);
    void (*apply)(const uint32_t *words, size_t count, float *logits);
    float (*top)(const uint32_t *words, size_t count, const float *logits);
    float (*mass)(const uint32_t *words, size_t count, const float *logits, weighing w);
} vector_code;

static void copy_portable(uint32_t *words, const uint32_t *from, size_t count) {
    if (from) memcpy(words, from, 4 * count);
    else memset(words, 0, 4 * count);
}

static void intersect_portable(uint32_t *words, const uint32_t *left, const uint32_t *right, size_t count) {
    for (size_t i = 0; i < count; i++) words[i] = left[i] & right[i];
}

static void apply_portable(const uint32_t *words, size_t count, float *logits) {
    for (size_t i = 0; i < count; i++, logits += 32) {
        if (!words[i]) for (int bit = 0; bit < 32; bit++) forbid(logits + bit);
        else for (uint32_t bits = ~words[i]; bits; bits &= bits - 1) forbid(logits + lowest_bit(bits));
    }
}

static float top_portable(const uint32_t *words, size_t count, const float *logits) {
    float top = float_of(MINUS_INFINITY_BITS);
    for (size_t i = 0; i < count; i++, logits += 32)
        for (uint32_t bits = words[i]; bits; bits &= bits - 1)
            if (ranked(logits[lowest_bit(bits)]) > top) top = ranked(logits[lowest_bit(bits)]);
    return top;
}

static float mass_portable(const uint32_t *words, size_t count, const float *logits, weighing w) {
    double mass = 0;
    for (size_t i = 0; i < count; i++, logits += 32)
        for (uint32_t bits = words[i]; bits; bits &= bits - 1) mass += weight_of(logits[lowest_bit(bits)], w);
    return (float)mass;
}

static const vector_code code_portable = {copy_portable, intersect_portable, apply_portable, top_portable, mass_portable};
