/* Picks a token under a mask, and never writes to the logits.
 *
 * One pass takes them in blocks that stay in the first cache. It keeps the best so far, and sums of weights relative
 * to it. A draw then walks the blocks again, up to its token. For top_p, a drawn token that is outside the nucleus
 * becomes the limit of the next draw, which leaves the others their proportions and needs no sorting.
 */

enum { BLOCK_WORDS = 16, BLOCK_LOGITS = 32 * BLOCK_WORDS };
#define LOG2_E 1.4426950408889634
#define LEAST_LOGIT (-1e30f)

typedef struct {
    const vector_code *code;
    const uint32_t *words; /* NULL allows every token */
    const float *logits;
    size_t word_count, count;
    uint32_t every[BLOCK_WORDS], last_words[BLOCK_WORDS];
    float last_logits[BLOCK_LOGITS];
} logit_row;

typedef struct { const uint32_t *words; const float *logits; size_t first; } logit_block;

/* A block that passes the end of the logits or of the mask is a padded copy, which lasts until the next such block. */
static inline logit_block block_at(logit_row *row, size_t first) {
    logit_block b = {row->every, row->logits + first, first};
    if (row->words && first / 32 + BLOCK_WORDS <= row->word_count) {
        b.words = row->words + first / 32;
    } else if (row->words) {
        for (size_t i = 0; i < BLOCK_WORDS; i++) row->last_words[i] = first / 32 + i < row->word_count ? row->words[first / 32 + i] : 0;
        b.words = row->last_words;
    }
    if (row->count - first < BLOCK_LOGITS) {
        for (size_t i = row->count - first; i < BLOCK_LOGITS; i++) forbid(row->last_logits + i);
        b.logits = memcpy(row->last_logits, b.logits, 4 * (row->count - first));
    }
    return b;
}

static inline int is_finite(float value) { return (bits_of(value) & PLUS_INFINITY_BITS) != PLUS_INFINITY_BITS; }

/* For a value of at least 1. */
static double natural_log(double value) {
    double halvings = 0, sum = 0;
    for (; value > 1.5; value /= 2) halvings++;
    double ratio = (value - 1) / (value + 1), power = 2 * ratio;
    for (int term = 1; term < 16; term += 2, power *= ratio * ratio) sum += power / term;
    return sum + halvings / LOG2_E;
}

/* The weight of the logits so far, relative to the highest. */
typedef struct { weighing w; double mass; } tally;

static inline tally begin_tally(double temperature) {
    double scale = LOG2_E / temperature;
    tally t = {{float_of(MINUS_INFINITY_BITS), scale < 1e30 ? (float)scale : 1e30f, float_of(MINUS_INFINITY_BITS)}, 0};
    return t;
}

static inline void add_block(tally *t, const vector_code *code, const uint32_t *words, const float *logits, float top) {
    if (top > t->w.top) {
        float before = t->w.top;
        t->w.top = top, t->mass *= weight_of(before, t->w);
    }
    if (is_finite(top) && is_finite(t->w.top)) t->mass += code->mass(words, BLOCK_WORDS, logits, t->w);
}

static inline double log_of_tally(const tally *t) { return is_finite(t->w.top) ? t->w.top + natural_log(t->mass) : t->w.top; }

/* The highest logit, the first block that has it, and the highest of any other block. */
typedef struct { float top, second; size_t first; } leader;

static inline void challenge(leader *l, float top, size_t first) {
    if (top > l->top) l->second = l->top, l->top = top, l->first = first;
    else if (top > l->second) l->second = top;
}

/* Returns the leader's token, and completes `second`. */
static uint32_t find_leader(logit_row *row, leader *l, int is_masked) {
    logit_block b = block_at(row, l->first);
    uint32_t words[BLOCK_WORDS], at = 0;
    memcpy(words, is_masked ? b.words : row->every, sizeof words);
    while (at + 1 < BLOCK_LOGITS && !(ranked(b.logits[at]) == l->top && has_bit(words, at))) at++;
    clear_bit(words, at);
    float second = row->code->top(words, BLOCK_WORDS, b.logits);
    if (second > l->second) l->second = second;
    return (uint32_t)(l->first + at);
}

/* Tokens rank by logit, and equal ones by id. This is the weighing of those before `limit`, for the token `token`. */
static inline weighing before_limit(const logit_row *row, weighing w, uint32_t limit, size_t token) {
    if (limit == NONE) return w;
    float logit = row->logits[limit];
    w.floor = token >= limit ? logit : logit == 0 ? -1e-37f : float_of(bits_of(logit) + (logit > 0 ? NONE : 1));
    return w;
}

/* Adds up the weights of the tokens that rank before `limit`, in the order of their ids, until the sum passes `target`.
 * Returns the sum. `*token` becomes the token that passed it, or after a rounding error the last one with a weight. */
static double add_until(logit_row *row, weighing w, uint32_t limit, double target, uint32_t *token) {
    double sum = 0;
    for (size_t first = 0; first < row->count; first += BLOCK_LOGITS) {
        logit_block b = block_at(row, first);
        if (limit - first >= BLOCK_LOGITS) {
            double mass = row->code->mass(b.words, BLOCK_WORDS, b.logits, before_limit(row, w, limit, first));
            if (sum + mass <= target) {
                sum += mass;
                continue;
            }
        }
        for (uint32_t at = 0; at < BLOCK_LOGITS; at++) {
            float weight = has_bit(b.words, at) ? weight_of(b.logits[at], before_limit(row, w, limit, first + at)) : 0;
            if (weight > 0) *token = (uint32_t)(first + at);
            if ((sum += weight) > target) return sum;
        }
    }
    return sum;
}

static uint32_t draw_token(logit_row *row, const tally *t, uint32_t best, const mw_sampling *how) {
    double mass = t->mass, draw = how->draw;
    uint64_t random = (uint64_t)(draw * 9007199254740992.0);
    for (uint32_t limit = NONE;;) {
        uint32_t token = best, ignored;
        add_until(row, t->w, limit, draw * mass, &token);
        if (token == best || how->top_p >= 1) return token;
        mass = add_until(row, t->w, limit = token, 1e300, &ignored);
        if (mass < how->top_p * t->mass) return token;
        random = mix(mix(random, 0x6A09E667F3BCC908u), token);
        draw = (double)(random >> 11) / 9007199254740992.0;
    }
}

static mw_sample sample_row(const vector_code *code, const uint32_t *words, size_t word_count, const float *logits, size_t count, const mw_sampling *how) {
    const float least = float_of(MINUS_INFINITY_BITS);
    logit_row row;
    row.code = code, row.words = words, row.logits = logits, row.word_count = word_count, row.count = count;
    memset(row.every, 0xFF, sizeof row.every);
    leader legal = {least, least, 0}, any = legal;
    tally all = begin_tally(1), allowed = all, tempered = begin_tally(how->temperature > 0 ? how->temperature : 1);
    tempered.w.floor = LEAST_LOGIT;
    for (size_t first = 0; first < count; first += BLOCK_LOGITS) {
        logit_block b = block_at(&row, first);
        uint32_t some = 0, each = NONE;
        for (int i = 0; i < BLOCK_WORDS; i++) some |= b.words[i], each &= b.words[i];
        float top = some ? code->top(b.words, BLOCK_WORDS, b.logits) : least;
        challenge(&legal, top, first);
        if (how->temperature > 0) add_block(&tempered, code, b.words, b.logits, top);
        if (!how->probabilities) continue;
        add_block(&allowed, code, b.words, b.logits, top);
        if (!words) continue;
        if (each != NONE) top = code->top(row.every, BLOCK_WORDS, b.logits);
        challenge(&any, top, first);
        add_block(&all, code, row.every, b.logits, top);
    }
    mw_sample s = {MW_NO_TOKEN, 0, 0, 0, 0, 0};
    if (!is_finite(legal.top)) return s;
    uint32_t best = find_leader(&row, &legal, 1);
    s.token = how->temperature > 0 && how->top_p > 0 ? draw_token(&row, &tempered, best, how) : best;
    s.margin = s.token == best ? legal.top - legal.second : logits[s.token] - legal.top;
    if (!how->probabilities) return s;
    uint32_t favorite = words ? find_leader(&row, &any, 0) : best;
    s.overruled = words && (favorite / 32 >= word_count || !has_bit(words, favorite));
    s.log_total = log_of_tally(words ? &all : &allowed);
    s.logprob = logits[s.token] - s.log_total, s.legal_logprob = log_of_tally(&allowed) - s.log_total;
    return s;
}

void mw_sample_masked(const uint32_t *words, size_t word_count, const float *logits, size_t count, const mw_sampling *how, mw_sample *sample) {
    *sample = sample_row(vectors(), words, word_count, logits, count, how);
}
