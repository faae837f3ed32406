/* Removes from a mask the tokens after which the document could not be finished: for want of budget, of stack, or of
 * tokens that spell the rest. All three are one test, whether the shortest completion runs within the limit, and it is
 * skipped while a cheap bound shows that it would pass. */

typedef struct { run *r; const uint8_t *committed; /* set if it may use the memo */ uint32_t limit; } judge;

static inline int is_roomy(const mw_grammar *g, uint32_t depth) { return g->vocabulary->dense && depth < g->soft_depth; }

/* A number of tokens that is within the limit exactly if the distance is; NONE if there is no way to the end. */
static uint32_t tokens_needed(const judge *j, const level *l) {
    run *r = j->r;
    if (is_roomy(r->g, l->depth)) {
        uint64_t bytes = j->limit == MW_NO_BUDGET ? 0 : cheapest_way(r, l).cost;
        if (bytes <= j->limit) return (uint32_t)bytes;
    }
    return distance_from(r, l, j->limit, j->committed);
}

/* The same, for the many tokens of one mask that lead to the same few states. */
static uint32_t tokens_needed_again(const judge *j, const level *l) {
    if (takes_detours(j->r->g->vocabulary)) return tokens_needed(j, l);
    uint64_t key = state_key(j->r, l, j->committed) | 1;
    memo_entry *known = memo_of(j->r) + (key >> 32) % MEMO_SIZE;
    if (known->key == key) return known->tokens;
    uint32_t tokens = tokens_needed(j, l);
    known->key = key, known->tokens = tokens;
    return tokens;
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

/* Sorts out the tokens that stay inside the string and leave every literal behind, which is nearly all of them: marks
 * them in `alike`, and returns the level without its literals. NULL if the items do not treat them alike. */
static const level *without_literals(run *r, const level *l, uint32_t *alike) {
    const mw_vocabulary *v = r->g->vocabulary;
    const lexer_node *shared = NULL;
    if (!in_text(l) || l->pending || takes_detours(v)) return NULL;
    memcpy(alike, base_mask(v, BASE_WHOLE), 4 * (size_t)v->mask_words);
    level *plain = begin_level(r, l);
    for (uint32_t i = 0; i < l->size; i++) {
        item *it = draft(r, plain, item_at(r, l, i));
        const lexer_node *x = lexer_of(r->g, l, it);
        if (it->low < it->high) unmark_literals(v, alike, literals_of(r->g, l, it), it->low, it->high, l->bytes, 0);
        if (!x) continue;
        if (shared && (x != shared || it->state != item_at(r, plain, 0)->state)) return NULL;
        if (l->phase == IN_KEY && ((const object_node *)node_at(r->g, it->node))->hash_count) return NULL;
        shared = x, it->low = it->high = 0, plain->size++;
    }
    return end_level(r, plain);
}

typedef struct {
    judge j;
    const level *plain;
    uint32_t *words, *judged;
    int narrowed;
} sieve;

static inline void remove_unless_within(sieve *s, uint32_t word, uint32_t bits, uint32_t tokens) {
    if (within(&s->j, tokens) || !(s->words[word] & bits)) return;
    s->words[word] &= ~bits;
    s->narrowed |= tokens != NONE;
}

/* Whether the rest of one string, at its longest and byte by byte, still leaves room for all that follows it. */
static int staying_is_safe(const judge *j, const level *l, const lexer_node *x) {
    run *r = j->r;
    if (l->phase == IN_RAW || l->size > 1 || !is_roomy(r->g, l->depth)) return 0;
    uint8_t *mark = r->free;
    const level *after = close_alone(r, l, item_at(r, l, 0));
    uint64_t tokens = after ? tokens_needed(j, after) + staying_cost(x, l) : FAR;
    r->free = mark;
    return tokens <= j->limit;
}

enum { RECENT_SIZE = 256 };
typedef struct { uint32_t state, characters, tokens; } recent_state;

/* Judges the tokens that stay inside a pattern by walking the trie, as so many share each state of its lexer. */
static void judge_pattern(sieve *s, recent_state *recent, uint32_t node, const level *from, const lexer_node *x, uint32_t state) {
    run *r = s->j.r;
    const mw_vocabulary *v = r->g->vocabulary;
    for (uint32_t child = first_child(v, node), end = first_child(v, node + 1); child < end; child++) {
        level l = *from;
        int32_t code = read_byte(&l, v->labels[child]);
        uint32_t next = code == INVALID || code == CLOSING_QUOTE ? NONE : lexer_step(x, state, &l, code);
        if (next == NONE) continue;
        for (uint32_t at = first_entry(v, child); !l.pending && at < first_entry(v, child + 1); at++) {
            uint32_t token = TOKEN_OF(v->entries[at]);
            if (!has_bit(s->judged, token)) continue;
            recent_state *known = recent + (next * 17 + l.characters) % RECENT_SIZE;
            if (known->state != next || known->characters != l.characters) {
                uint8_t *mark = r->free;
                level *after = begin_level(r, &l);
                for (; after->size < s->plain->size; after->size++) draft(r, after, item_at(r, s->plain, after->size))->state = next;
                known->state = next, known->characters = l.characters, known->tokens = tokens_needed(&s->j, end_level(r, after));
                r->free = mark;
            }
            remove_unless_within(s, token / 32, 1u << token % 32, known->tokens);
        }
        judge_pattern(s, recent, child, &l, x, next);
    }
}

/* Inside a string, most tokens of the vocabulary may be in the mask. This judges them in bulk where it can. */
static void judge_staying(sieve *s, const level *l) {
    run *r = s->j.r;
    const mw_vocabulary *v = r->g->vocabulary;
    const size_t mask_size = 4 * (size_t)v->mask_words;
    const item *it;
    if ((s->plain = without_literals(r, l, s->judged))) {
        const lexer_node *x = lexer_of(r->g, l, it = item_at(r, s->plain, 0));
        if (staying_is_safe(&s->j, s->plain, x)) {
            if (l->phase == IN_STRING && l->size == 1) memcpy(s->judged, base_mask(v, BASE_STRING), mask_size);
        } else if (is_indifferent(r->g, l, it)) {
            uint32_t tokens = tokens_needed(&s->j, s->plain);
            for (uint32_t i = 0; !within(&s->j, tokens) && i < v->mask_words; i++) remove_unless_within(s, i, s->judged[i], tokens);
        } else {
            recent_state recent[RECENT_SIZE];
            judge_pattern(s, memset(recent, 0xFF, sizeof recent), 0, s->plain, x, it->state);
        }
    } else if (l->phase == IN_STRING && l->pending == AFTER_BACKSLASH && (it = free_item(r, l, 0)) && staying_is_safe(&s->j, l, lexer_of(r->g, l, it))) {
        memcpy(s->judged, base_mask(v, BASE_ESCAPED), mask_size);
    } else {
        memset(s->judged, 0, mask_size);
    }
}

/* Returns whether the budget, rather than the stack or the vocabulary, removed a token. */
static int remove_unfinishable(run *r, const level *l, uint32_t *words, uint32_t limit) {
    const mw_vocabulary *v = r->g->vocabulary;
    sieve s = {{r, r->free, limit}, NULL, words, scratch_mask(r, 1), 0};
    uint8_t *mark = r->free;
    memset(memo_of(r), 0, sizeof(memo_entry) * MEMO_SIZE);
    judge_staying(&s, l);
    for (uint32_t i = 0; i < v->mask_words; i++) {
        for (uint32_t bits = words[i] & ~s.judged[i]; bits; bits &= bits - 1) {
            r->free = mark;
            const level *after = step_token(r, l, 32 * i + lowest_bit(bits));
            remove_unless_within(&s, i, 1u << lowest_bit(bits), after ? tokens_needed_again(&s.j, after) : NONE);
        }
    }
    r->free = mark;
    return s.narrowed;
}
