/* The matcher's public functions. */

static inline const level *top_of(const mw_matcher *m) { return (const level *)((const uint8_t *)m + m->top); }
static inline uint32_t after_one_token(const mw_matcher *m) { return m->budget - (m->budget != MW_NO_BUDGET); }

static inline run run_of(const mw_grammar *g, const mw_matcher *m) {
    run r = {g, (uint8_t *)m, (uint8_t *)m + m->used, 1, 0, after_one_token(m), {0}, {0}, 0, 0, 0};
    return r;
}

enum { LONG_DOCUMENT = 2048 };

int mw_start(const mw_grammar *g, mw_matcher *m, uint32_t max_tokens) {
    memset(m, 0, sizeof *m + sizeof(level) + g->item_size);
    m->top = sizeof *m, m->used = (uint32_t)(m->top + sizeof(level) + g->item_size), m->budget = max_tokens;
    m->exits.count = EXITS_UNKNOWN, m->listed_count = m->exits.room = EXITS_KEPT;
    run r = run_of(g, m);
    level *root = (level *)top_of(m);
    root->phase = kind_of(g, g->root) == N_RAW ? IN_RAW : ROOT_VALUE;
    root->size = 1;
    item_at(&r, root, 0)->node = g->root;
    r.limit = max_tokens;
    /* A long document's distance is found now, even if the budget is roomy, so that no later step has to. */
    if (max_tokens != MW_NO_BUDGET && cheapest_way(&r, root).cost > LONG_DOCUMENT) distance_from(&r, root, max_tokens);
    return within(&r, tokens_needed(&r, root));
}

size_t mw_state_size(const mw_matcher *m) { return m->used; }
int mw_narrowed(const mw_matcher *m) { return m->narrowed; }

int mw_is_complete(const mw_grammar *g, const mw_matcher *m) {
    run r = run_of(g, m);
    return is_final(&r, top_of(m));
}

void mw_fill_mask(const mw_grammar *g, mw_matcher *m, uint32_t *words) {
    const mw_vocabulary *v = g->vocabulary;
    const level *top = top_of(m);
    run r = run_of(g, m);
    r.costing = m->budget != MW_NO_BUDGET;
    uint64_t worst = m->ended ? 0 : automaton_mask(&r, top, words);
    r.costing = 1;
    if (m->ended || !m->budget) {
        for (uint32_t i = 0; i < v->mask_words; i++) m->narrowed |= !m->ended && words[i], words[i] = 0;
    } else if (worst > r.limit || r.has_doubtful || !is_roomy(g, top->depth + v->most_opens)) {
        m->narrowed |= (uint8_t)remove_unfinishable(&r, top, words);
    } else {
        m->all_fit = 1;
    }
    if (is_final(&r, top))
        for (uint32_t i = 0; i < v->end_count; i++) set_bit(words, v->ends[i]);
}

uint32_t mw_delta_capacity(const mw_vocabulary *v) { return delta_header(v) + v->mask_words; }

uint32_t mw_fill_delta(const mw_grammar *g, mw_matcher *m, uint32_t *delta) {
    run r = run_of(g, m);
    mw_fill_mask(g, m, delta + delta_header(g->vocabulary));
    return encode_delta(&r, top_of(m), delta);
}

void mw_apply(const mw_grammar *g, mw_matcher *m, float *logits, size_t count) {
    run r = run_of(g, m);
    mw_fill_mask(g, m, scratch_mask(&r, 0));
    apply_mask(vectors(), scratch_mask(&r, 0), g->vocabulary->size, logits, count);
}

void mw_sample_token(const mw_grammar *g, mw_matcher *m, const float *logits, size_t count, const mw_sampling *how, mw_sample *sample) {
    run r = run_of(g, m);
    mw_fill_mask(g, m, scratch_mask(&r, 0));
    mw_sample_masked(scratch_mask(&r, 0), g->vocabulary->mask_words, logits, count, how, sample);
}

typedef struct { const uint8_t *at, *end; } token_text;

static inline token_text text_of(const mw_grammar *g, const mw_matcher *m, uint32_t token) {
    const mw_vocabulary *v = g->vocabulary;
    seen_token seen = m->seen[token % SEEN_TOKENS];
    if (TOKEN_OF(seen.entry) != token || !EXTRA_OF(seen.entry))
        return (token_text){v->token_bytes + v->token_offsets[token], v->token_bytes + v->token_offsets[token + 1]};
    const uint8_t *at = (const uint8_t *)g->words + seen.offset;
    return (token_text){at, at + EXTRA_OF(seen.entry)};
}

/* The state after a text token that the mask allows, or NULL. */
static inline const level *try_token(run *r, const mw_matcher *m, token_text text) {
    if (m->ended || !m->budget) return NULL;
    const level *after = step_bytes(r, top_of(m), text.at, text.end);
    return after && (m->all_fit || within(r, tokens_needed(r, after))) ? after : NULL;
}

int mw_advance(const mw_grammar *g, mw_matcher *m, uint32_t token) {
    const mw_vocabulary *v = g->vocabulary;
    run r = run_of(g, m);
    if (token >= v->size) return 0;
    token_text text = text_of(g, m, token);
    if (text.at == text.end) {
        for (uint32_t i = 0; i < v->end_count; i++)
            if (v->ends[i] == token && is_final(&r, top_of(m))) return m->ended = 1;
        return 0;
    }
    const level *after = try_token(&r, m, text);
    if (!after) return 0;
    m->top = (uint32_t)((const uint8_t *)settle(&r, after, r.block + m->used, 1) - r.block);
    m->used = (uint32_t)(r.free - r.block);
    m->budget = after_one_token(m), m->all_fit = 0;
    for (; m->exits.count != EXITS_UNKNOWN && text.at < text.end; text.at++)
        if (*text.at == '"') m->exits.count = EXITS_UNKNOWN;
    return 1;
}

int mw_advance_and_fill(const mw_grammar *g, mw_matcher *m, uint32_t token, uint32_t *words) {
    return mw_advance(g, m, token) && (mw_fill_mask(g, m, words), 1);
}

uint32_t mw_distance(const mw_grammar *g, mw_matcher *m) {
    run r = run_of(g, m);
    return distance_from(&r, top_of(m), MW_NO_BUDGET);
}

size_t mw_completion(const mw_grammar *g, mw_matcher *m, uint8_t *text, size_t capacity) {
    run r = run_of(g, m);
    completion c = begin_completion(&r, top_of(m));
    size_t length = 0;
    for (int byte; (byte = next_completion_byte(&r, &c)) >= 0; length++)
        if (length < capacity) text[length] = (uint8_t)byte;
    return length;
}

/* The one byte that can follow, or -1. */
static int only_byte(run *r, const level *l) {
    uint8_t *mark = r->free;
    int only = -1, count = 2 * is_final(r, l);
    uint32_t bytes[8];
    if (in_text(l)) next_bytes(r, l, bytes);
    for (uint32_t byte = 0; byte < 256 && count < 2; byte++, r->free = mark)
        if ((in_text(l) ? has_bit(bytes, byte) : (BYTE_ROLE[byte] & roles_taken(r, l)) != 0) && step(r, l, (uint8_t)byte))
            only = (int)byte, count++;
    return count == 1 ? only : -1;
}

static int any_token_below(run *r, const level *l, uint32_t node) {
    const mw_vocabulary *v = r->g->vocabulary;
    uint8_t *mark = r->free;
    for (uint32_t child = first_child(v, node); child < first_child(v, node + 1); child++, r->free = mark) {
        const level *next = step(r, l, v->labels[child]);
        if (next && (ends_token(v, child) || any_token_below(r, next, child))) return 1;
    }
    return 0;
}

uint32_t mw_forced_token(const mw_grammar *g, mw_matcher *m) {
    const mw_vocabulary *v = g->vocabulary;
    run r = run_of(g, m);
    const level *l = top_of(m);
    uint32_t token = MW_NO_TOKEN;
    for (uint32_t node = 0;;) {
        int byte = only_byte(&r, l);
        if (byte < 0 && any_token_below(&r, l, node)) return MW_NO_TOKEN;
        if (byte < 0 || (node = find_child(v, node, (uint8_t)byte)) == NONE) break;
        l = step(&r, l, (uint8_t)byte);
        /* Of tokens with the same bytes, the last is the ordinary piece and the first the byte fallback. */
        if (ends_token(v, node)) token = TOKEN_OF(v->entries[first_entry(v, node + 1) - 1]);
    }
    r = run_of(g, m);
    return token != MW_NO_TOKEN && try_token(&r, m, text_of(g, m, token)) ? token : MW_NO_TOKEN;
}
