/* Removes from a mask the tokens after which the document could not be finished: for want of budget, of stack, or of
 * tokens that spell the rest. All three are one test, whether the shortest completion runs within the limit, and it is
 * skipped while a cheap bound shows that it would pass. */

typedef struct { run *r; const uint8_t *committed; uint32_t limit; int remembers; } judge;

static inline uint64_t mix(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i += 8) {
        uint64_t word;
        memcpy(&word, (const uint8_t *)data + i, 8);
        hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
        hash ^= hash >> 29;
    }
    return hash;
}

/* Whether the item reads any text at all, with the same completion whatever that text is. */
static inline int is_indifferent(const mw_grammar *g, const level *l, const item *it) {
    const lexer_node *x = lexer_of(g, l, it);
    return x && x->flags & LEXER_FREE && l->characters >= x->min;
}

/* Equal for states that differ only in what no completion depends on. */
static uint64_t state_key(const judge *j, const level *l) {
    const run *r = j->r;
    uint64_t hash = 1;
    for (; (const uint8_t *)l >= j->committed; l = parent_of(r, l)) {
        level head = *l;
        int indifferent = in_text(l), literal = 0;
        for (uint32_t i = 0; i < l->size; i++) {
            indifferent = indifferent && is_indifferent(r->g, l, item_at(r, l, i));
            literal |= item_at(r, l, i)->low < item_at(r, l, i)->high;
        }
        head.parent = 0, head.loose = 0;
        if (indifferent) head.characters = 0;
        if (!literal) head.bytes = 0;
        if (!r->g->fixed_whitespace) head.whitespace = 0;
        hash = mix(mix(hash, &head, sizeof head), l + 1, level_size(r, l) - sizeof head);
        if (!l->depth) return hash | 1;
    }
    uint64_t offset = (uint64_t)((const uint8_t *)l - r->block);
    return mix(hash, &offset, 8) | 1;
}

static inline int is_roomy(const mw_grammar *g, uint32_t depth) { return g->vocabulary->dense && depth < g->soft_depth; }

/* A number of tokens that is within the limit exactly if the distance is; NONE if there is no way to the end. */
static uint32_t tokens_needed(const judge *j, const level *l) {
    run *r = j->r;
    if (is_roomy(r->g, l->depth)) {
        uint64_t bytes = j->limit == MW_NO_BUDGET ? 0 : cheapest_way(r, l).cost;
        if (bytes <= j->limit) return (uint32_t)bytes;
    }
    uint32_t limit = min32(j->limit, NONE - 2);
    completion c = begin_completion(r, l);
    uint32_t first = count_tokens(r, &c, limit, 1), rest;
    if (first > limit) return first;
    if (j->remembers) {
        uint64_t key = state_key(j, c.l);
        memo_entry *memo = memo_of(r) + (key >> 32) % MEMO_SIZE;
        if (memo->key != key) memo->key = key, memo->tokens = count_tokens(r, &c, limit, 0);
        rest = memo->tokens;
    } else {
        rest = count_tokens(r, &c, limit, 0);
    }
    return rest == NONE ? NONE : first + rest;
}

static inline int within(const judge *j, uint32_t tokens) { return tokens != NONE && tokens <= j->limit; }

static void unmark_literals(const mw_vocabulary *v, uint32_t *words, const literals_node *n, uint32_t low, uint32_t high, uint32_t at, uint32_t node) {
    for (uint32_t entry = first_entry(v, node); entry < first_entry(v, node + 1); entry++) clear_bit(words, TOKEN_OF(v->entries[entry]));
    while (low < high) {
        int byte = literal_byte(n, low, at);
        uint32_t end = literals_above(n, low + 1, high, at, byte), child = byte < 0 ? NONE : find_child(v, node, (uint8_t)byte);
        if (child != NONE) unmark_literals(v, words, n, low, end, at + 1, child);
        low = end;
    }
}

/* In a free string, nearly all tokens lead to the same completion. Marks them in `alike`, and returns that state. */
static const level *alike_tokens(run *r, const level *l, uint32_t *alike) {
    const mw_vocabulary *v = r->g->vocabulary;
    const lexer_node *shared = NULL;
    if (!in_text(l) || l->pending) return NULL;
    memcpy(alike, base_mask(v, BASE_WHOLE), 4 * (size_t)v->mask_words);
    level *after = begin_level(r, l);
    for (uint32_t i = 0; i < l->size; i++) {
        item *it = draft(r, after, item_at(r, l, i));
        const lexer_node *x = lexer_of(r->g, l, it);
        if (it->low < it->high) unmark_literals(v, alike, literals_of(r->g, l, it), it->low, it->high, l->bytes, 0);
        if (!x) continue;
        if (!is_indifferent(r->g, l, it) || (shared && x != shared)) return NULL;
        if (l->phase == IN_KEY && ((const object_node *)node_at(r->g, it->node))->hash_count) return NULL;
        shared = x, it->low = it->high = 0, after->size++;
    }
    return end_level(r, after);
}

/* Returns whether the budget, rather than the stack or the vocabulary, removed a token. */
static int remove_unfinishable(run *r, const level *l, uint32_t *words, uint32_t limit) {
    const mw_vocabulary *v = r->g->vocabulary;
    judge j = {r, r->free, limit, 1};
    uint8_t *mark = r->free;
    uint32_t *alike = scratch_mask(r, 1);
    int narrowed = 0;
    memset(memo_of(r), 0, sizeof(memo_entry) * MEMO_SIZE);
    const level *typical = alike_tokens(r, l, alike);
    uint32_t typical_tokens = typical ? tokens_needed(&j, typical) : 0;
    for (uint32_t i = 0; i < v->mask_words; i++) {
        uint32_t same = typical ? words[i] & alike[i] : 0;
        for (uint32_t bits = words[i] & ~same; bits; bits &= bits - 1) {
            r->free = mark;
            const level *after = step_token(r, l, 32 * i + lowest_bit(bits));
            uint32_t tokens = after ? tokens_needed(&j, after) : NONE;
            if (!within(&j, tokens)) words[i] &= ~(1u << lowest_bit(bits)), narrowed |= tokens != NONE;
        }
        if (same && !within(&j, typical_tokens)) words[i] &= ~same, narrowed |= typical_tokens != NONE;
    }
    r->free = mark;
    return narrowed;
}
