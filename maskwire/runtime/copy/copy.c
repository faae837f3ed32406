/* The copy mask's public functions. */

static referee referee_of(mw_copy *c, const mw_matcher *m, int rules) {
    pattern_note *notes = (pattern_note *)(spans_of(c) + most_spans(c->grammar));
    referee f = {{run_of(c->grammar, m), c->source, (spelling *)(notes + note_count(c->source)), notes, 0, 0, 0}, c, rules, 0};
    return f;
}

size_t mw_copy_size(const mw_grammar *g, const mw_source *source, size_t exempt_size) {
    size_t scratch = most_spans(g) * sizeof(mw_span) + note_count(source) * sizeof(pattern_note) + (g->vocabulary->longest_token + 3) * sizeof(spelling);
    return sizeof(mw_copy) + bitmap_size(source) + padded(exempt_size) + scratch;
}

size_t mw_copy_state_size(const mw_copy *c) { return (size_t)((uint8_t *)(spans_of(c) + c->span_count) - (const uint8_t *)c); }

const char *mw_copy_start(mw_copy *c, const mw_grammar *g, const mw_source *source, const char *exempt, size_t exempt_size) {
    if (kind_of(g, g->root) == N_RAW) return "the grammar is a regex or a list of choices, which has no JSON strings";
    if (exempt_size > MW_MAX_EXEMPT_BYTES) return "the exempt pointers are longer than the limit of 64 KiB";
    for (size_t at = 0; at < exempt_size; at++)
        if ((!at || !exempt[at - 1]) && exempt[at] && exempt[at] != '/') return "an exempt pointer does not begin with a slash";
    memset(c, 0, sizeof *c + bitmap_size(source) + padded(exempt_size));
    c->grammar = g, c->source = source, c->exempt_size = (uint32_t)exempt_size;
    if (exempt_size) memcpy(patterns_of(c), exempt, exempt_size);
    return NULL;
}

static void clear_token(void *words, uint32_t token) { clear_bit(words, token); }

/* Decides most of the tokens that stay inside a string without trying them, and marks those in `decided`. In a copied
 * string they continue no span, and are removed. In any other they are kept. */
static void decide_staying(referee *f, const level *l, uint32_t *words, uint32_t *decided) {
    const run *r = &f->s.r;
    const mw_vocabulary *v = r->g->vocabulary;
    if (l->pending || !(l->phase == IN_STRING || (l->phase == IN_KEY && l->text))) {
        copy_mask(v, decided, NULL);
        return;
    }
    copy_mask(v, decided, base_mask(v, BASE_STRING));
    if (f->copy->place.mode != COPIED) return;
    visit_continuations(v, f->s.source, f->copy->place.found, 0, clear_token, decided);
    for (uint32_t i = 0; f->copy->place.or_literal && i < l->size; i++) {
        const item *it = item_at(r, l, i);
        if (it->low < it->high) unmark_literals(v, decided, node_at(r->g, it->node), it->low, it->high, l->bytes, 0);
    }
    for (uint32_t i = 0; i < v->mask_words; i++) words[i] &= ~decided[i];
}

/* Writes the mask under these rules. Returns whether it has a token that is more than optional white space. */
static int fill_under(mw_copy *c, mw_matcher *m, int rules, uint32_t *words) {
    const mw_vocabulary *v = c->grammar->vocabulary;
    const level *top = top_of(m);
    referee f = referee_of(c, m, rules);
    uint32_t *decided = scratch_mask(&f.s.r, 1), limit = f.s.r.limit;
    int progress = 0, spaces_count = in_text(top) || owes_space(c->grammar, top);
    mw_fill_mask(c->grammar, m, words);
    decide_staying(&f, top, words, decided);
    for (uint32_t i = 0; i < v->mask_words; i++) {
        progress |= (words[i] & decided[i]) != 0;
        for (uint32_t bits = words[i] & ~decided[i]; bits; bits &= bits - 1) {
            uint32_t token = 32 * i + lowest_bit(bits);
            f.s.over_budget = 0;
            if (copy_allows(&f, top, token)) {
                progress |= spaces_count || !is_blank(v, token);
                continue;
            }
            clear_bit(words, token);
            if (f.s.over_budget && !m->narrowed) f.s.r.limit = MW_NO_BUDGET, m->narrowed = (uint8_t)copy_allows(&f, top, token), f.s.r.limit = limit;
        }
    }
    return progress;
}

/* Returns the strictest rules that leave a way on. */
static int fill_strictest(mw_copy *c, mw_matcher *m, uint32_t *words) {
    int rules = ALL_RULES;
    while (!fill_under(c, m, rules, words) && rules < RELEASING) rules++;
    return rules;
}

void mw_copy_fill_mask(mw_copy *c, mw_matcher *m, uint32_t *words) { fill_strictest(c, m, words); }

uint32_t mw_copy_fill_delta(mw_copy *c, mw_matcher *m, uint32_t *delta) {
    run r = run_of(c->grammar, m);
    fill_strictest(c, m, delta + delta_header(c->grammar->vocabulary));
    return encode_delta(&r, top_of(m), delta);
}

void mw_copy_apply(mw_copy *c, mw_matcher *m, float *logits, size_t count) {
    run r = run_of(c->grammar, m);
    fill_strictest(c, m, scratch_mask(&r, 0));
    apply_mask(vectors(), scratch_mask(&r, 0), c->grammar->vocabulary->size, logits, count);
}

int mw_copy_advance(mw_copy *c, mw_matcher *m, uint32_t token) {
    const mw_vocabulary *v = c->grammar->vocabulary;
    referee f = referee_of(c, m, ALL_RULES);
    run trial = f.s.r;
    if (token >= v->size) return 0;
    if (v->token_offsets[token] == v->token_offsets[token + 1]) return mw_advance(c->grammar, m, token) ? (c->span_count = 0, 1) : 0;
    if (!try_token(&trial, m, text_of(trial.g, m, token))) return 0;
    if (!copy_allows(&f, top_of(m), token)) {
        f.rules = fill_strictest(c, m, scratch_mask(&trial, 0));
        if (!has_bit(scratch_mask(&trial, 0), token)) return 0;
    }
    c->span_count = 0, f.records = 1;
    copy_token(&f, &c->place, top_of(m), token);
    return mw_advance(c->grammar, m, token);
}

const mw_span *mw_copy_span(const mw_copy *c, uint32_t index) { return index < c->span_count ? spans_of(c) + index : NULL; }

uint32_t mw_copy_forced_token(mw_copy *c, mw_matcher *m) {
    uint32_t token = mw_forced_token(c->grammar, m);
    referee f = referee_of(c, m, ALL_RULES);
    return token != MW_NO_TOKEN && copy_allows(&f, top_of(m), token) ? token : MW_NO_TOKEN;
}
