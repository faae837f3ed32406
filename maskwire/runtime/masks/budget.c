/* Removes from a mask the tokens after which the document could not be finished: for want of budget, of stack, or of
 * tokens that spell the rest. All three are one test, whether the shortest completion runs within the limit, and it is
 * skipped while a cheap bound shows that it would pass. */

static void unmark_literals(const mw_vocabulary *v, uint32_t *words, const literals_node *n, uint32_t low, uint32_t high, uint32_t at, uint32_t node) {
    for (uint32_t entry = first_entry(v, node); entry < first_entry(v, node + 1); entry++) clear_bit(words, TOKEN_OF(v->entries[entry]));
    while (low < high) {
        int byte = literal_byte(n, low, at);
        uint32_t end = literals_above(n, low + 1, high, at, byte), child = byte < 0 ? NONE : find_child(v, node, (uint8_t)byte);
        if (child != NONE) unmark_literals(v, words, n, low, end, at + 1, child);
        low = end;
    }
}

static void unmark(walker *w, uint32_t token) { clear_bit(w->words, token); }

/* Unmarks the tokens that go towards a text that is held, or one that the completion of `plain` would add. */
static void unmark_held(run *r, const level *l, const level *plain, uint32_t *words) {
    walker w = {.r = r, .top = l, .words = words};
    uint8_t *mark = r->free;
    uint32_t depth = holder_of(r, l)->depth;
    follow_held(&w, 0, holder_of(r, l)->held, l, ANY_NODE, unmark);
    for (completion c = begin_completion(r, plain); needs_fresh_text(r, holder_of(r, l)) && next_completion_byte(r, &c) >= 0 && c.l->depth >= depth;) {
        if (c.l->depth != depth || (c.l->phase != OBJECT_NEXT && c.l->phase != ARRAY_NEXT) || needs_fresh_text(r, c.l)) continue;
        follow_held(&w, 0, c.l->held, l, ANY_NODE, unmark);
        break;
    }
    r->free = mark;
}

/* Sorts out the tokens that stay inside the string and leave every literal behind, which is nearly all of them: marks
 * them in `alike`, and returns the level without its literals. NULL if it has nothing else. */
static const level *without_literals(run *r, const level *l, uint32_t *alike) {
    const mw_vocabulary *v = r->g->vocabulary;
    if (!in_text(l) || l->pending || takes_detours(v)) return NULL;
    copy_mask(v, alike, base_mask(v, BASE_WHOLE));
    level *plain = begin_level(r, l);
    for (uint32_t i = 0; i < l->size; i++) {
        item *it = draft(r, plain, item_at(r, l, i));
        const lexer_node *x = lexer_of(r->g, l, it);
        if (it->low < it->high) unmark_literals(v, alike, literals_of(r->g, l, it), it->low, it->high, l->bytes, 0);
        if (!x) continue;
        it->low = it->high = 0, plain->size++;
    }
    plain->text = plain->near = 0;
    if (!end_level(r, plain)) return NULL;
    if (l->text) unmark_held(r, l, plain, alike);
    return plain;
}

typedef struct {
    run *r;
    const level *plain;
    uint32_t *words, *judged;
    int narrowed;
} sieve;

static inline void remove_unless_within(sieve *s, uint32_t word, uint32_t bits, uint32_t tokens) {
    if (within(s->r, tokens) || !(s->words[word] & bits)) return;
    s->words[word] &= ~bits;
    s->narrowed |= tokens != NONE;
}

/* In a free string only a token's length matters, and only until the string is long enough. */
static void judge_by_length(sieve *s, const lexer_node *x) {
    const mw_vocabulary *v = s->r->g->vocabulary;
    uint32_t characters = s->plain->characters, missing = x->min > characters ? x->min - characters : 1;
    for (uint32_t length = 1; length <= min32(missing, LONGEST_BASE); length++) {
        const uint32_t *shorter = base_mask(v, length - 1), *these = base_mask(v, length == missing ? BASE_STRING : length);
        level *after = (level *)copy_level(s->r, s->plain, s->plain->phase, 0);
        after->characters += length;
        uint32_t tokens = tokens_needed(s->r, after);
        s->r->free = (uint8_t *)after;
        for (uint32_t i = 0; !within(s->r, tokens) && i < v->mask_words; i++) remove_unless_within(s, i, s->judged[i] & these[i] & ~shorter[i], tokens);
    }
    for (uint32_t i = 0; missing > LONGEST_BASE && i < v->long_count; i++) clear_bit(s->judged, v->long_tokens[2 * i]);
}

/* Whether the rest of the string, at its longest and byte by byte, still leaves room for all that follows it. */
static int staying_is_safe(run *r, const level *l) {
    for (uint32_t i = 0; i < l->size; i++)
        if (staying_bound(r, l, item_at(r, l, i), CANONICAL_REST, 0) > r->limit) return 0;
    return is_roomy(r->g, l->depth);
}

static inline int has_lexer(const run *r, const level *l) {
    for (uint32_t i = 0; in_text(l) && i < l->size; i++)
        if (lexer_of(r->g, l, item_at(r, l, i))) return 1;
    return 0;
}

/* Inside a string, most tokens of the vocabulary may be in the mask. This judges them in bulk where it can. */
static void judge_staying(sieve *s, const level *l) {
    run *r = s->r;
    const mw_vocabulary *v = r->g->vocabulary;
    scanner scan;
    if ((s->plain = has_lexer(r, l) && has_more_than(v, s->words, NULL, v->size / CROWDED_SHARE) ? without_literals(r, l, s->judged) : NULL)) {
        if (!r->has_doubtful && !(l->text && needs_fresh_text(r, holder_of(r, l))) && staying_is_safe(r, s->plain)) {
            if (l->phase == IN_STRING && l->size == 1 && !l->near) copy_mask(v, s->judged, base_mask(v, BASE_STRING));
        } else if (!begin_scan(&scan, r, s->plain)) {
            copy_mask(v, s->judged, NULL);
        } else if (scan.lanes == 1 && scan.lexers[0]->flags & LEXER_FREE) {
            judge_by_length(s, scan.lexers[0]);
        } else {
            s->narrowed |= scan_tokens(&scan, r, s->plain, s->words, s->judged);
        }
    } else if (l->phase == IN_STRING && l->pending == AFTER_BACKSLASH && !l->near && l->size == 1 && free_item(r, l, 0) &&
               is_roomy(r->g, l->depth) && staying_bound(r, l, item_at(r, l, 0), LOOSE_REST, 0) <= r->limit) {
        copy_mask(v, s->judged, base_mask(v, BASE_ESCAPED));
    } else {
        copy_mask(v, s->judged, NULL);
    }
}

/* Passes over whole runs of words that have no token to try, which a compiler can do with vectors. */
static inline uint32_t next_unjudged(const uint32_t *words, const uint32_t *judged, uint32_t at, uint32_t count) {
    for (; at % 32 == 0 && at + 32 <= count; at += 32) {
        uint32_t any = 0;
        for (size_t i = 0; i < 32; i++) any |= (words + at)[i] & ~(judged + at)[i];
        if (any) break;
    }
    return at;
}

/* Returns whether the budget, rather than the stack or the vocabulary, removed a token. */
static int remove_unfinishable(run *r, const level *l, uint32_t *words) {
    const mw_vocabulary *v = r->g->vocabulary;
    sieve s = {r, NULL, words, scratch_mask(r, 1), 0};
    uint8_t *mark = r->free;
    judge_staying(&s, l);
    for (uint32_t i = 0; (i = next_unjudged(words, s.judged, i, v->mask_words)) < v->mask_words; i++) {
        for (uint32_t bits = words[i] & ~s.judged[i]; bits; bits &= bits - 1) {
            r->free = mark;
            const level *after = step_token(r, l, 32 * i + lowest_bit(bits));
            remove_unless_within(&s, i, 1u << lowest_bit(bits), after ? tokens_needed(r, after) : NONE);
        }
    }
    r->free = mark;
    return s.narrowed;
}
