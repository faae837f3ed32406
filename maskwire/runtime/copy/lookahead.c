/* Whether a string can still end as a span.
 *
 * The search runs the schema along the text from each occurrence, and stops at the first word end where the string can
 * close. When it counts tokens, it is a shortest path over the token trie, through states that the schema's own mask
 * allows. So if it succeeds, the first token of its path is in both masks, and it succeeds again after that token.
 * It usually ends with the current word. At worst it takes MW_MAX_SPAN_BYTES steps for each occurrence.
 */

/* A pattern that is not anchored can run on from every word, and those runs soon reach the same states. So a run notes,
 * at each multiple of NOTE_BYTES in the text, that its state `accepts` at `end`, or else not before it. */
enum { NOTE_BYTES = 16 };
typedef struct { uint32_t node, state, end, accepts; } pattern_note;
static inline size_t note_count(const mw_source *s) { return s->size / NOTE_BYTES + 1; }

/* `open` has room for a spelling of each length of token. `over_budget` is set when the budget cuts a path. */
typedef struct { run r; const mw_source *source; spelling *open; pattern_note *notes; int has_notes, counts_tokens, over_budget; } span_search;

/* Whether the document can end from `l` once `tokens` more of the budget are spent. */
static int fits_after(span_search *s, const level *l, uint32_t tokens) {
    uint32_t limit = s->r.limit;
    if (limit != MW_NO_BUDGET) s->r.limit -= min32(tokens, limit);
    s->r.effort = 0;
    int fits = tokens <= limit && within(&s->r, tokens_needed(&s->r, l));
    s->r.limit = limit, s->over_budget |= !fits;
    return fits;
}

/* Whether some token at or below a trie node fits. `l` is the state after the node's bytes. */
static int any_token_fits(span_search *s, const level *l, uint32_t node, uint32_t tokens) {
    const mw_vocabulary *v = s->r.g->vocabulary;
    uint8_t *mark = s->r.free;
    int fits = ends_token(v, node) && fits_after(s, l, tokens);
    for (uint32_t child = first_child(v, node); !fits && child < first_child(v, node + 1); child++, s->r.free = mark) {
        const level *next = step(&s->r, l, v->labels[child]);
        fits = next && any_token_fits(s, next, child, tokens);
    }
    return fits;
}

/* Whether the closing quote can come next, in one of the first `count` open spellings. */
static int can_close(span_search *s, const level *l, uint32_t count) {
    uint8_t *mark = s->r.free;
    const level *after = step_text(&s->r, l, '"');
    int fits = after && !s->counts_tokens;
    while (after && !fits && count--) {
        uint32_t node = find_child(s->r.g->vocabulary, s->open[count].node, '"');
        fits = node != NONE && any_token_fits(s, after, node, s->open[count].tokens);
    }
    s->r.free = mark;
    return fits;
}

/* Extends the open spellings by a byte, and opens another if a token can end there. Returns their number. Up to `safe`
 * tokens are known to fit. */
static uint32_t extend_spellings(span_search *s, const level *after, uint8_t byte, uint32_t count, uint32_t safe) {
    const mw_vocabulary *v = s->r.g->vocabulary;
    uint32_t kept = 0, best = NONE;
    for (uint32_t i = 0; i < count; i++) {
        spelling next = s->open[i];
        if ((next.node = find_child(v, next.node, byte)) == NONE) continue;
        if (ends_token(v, next.node)) best = min32(best, next.tokens);
        s->open[kept++] = next;
    }
    if (best != NONE && (best <= safe || fits_after(s, after, best))) s->open[kept++] = (spelling){0, best + 1, 0};
    return kept;
}

/* So many tokens can stay inside the string, whatever their text, and leave enough for the rest of the document. */
static uint32_t safe_tokens(span_search *s, const level *l) {
    const item *it = item_at(&s->r, l, 0);
    if (l->near || l->size > 1 || !is_roomy(s->r.g, l->depth) || !lexer_of(s->r.g, l, it)) return 0;
    uint64_t rest = staying_bound(&s->r, l, it, LOOSE_REST, 0);
    return rest < s->r.limit ? s->r.limit - (uint32_t)rest : 0;
}

/* Follows text[at..end). The string may close at each of `ends`, or with no `ends`, only at the end.
 * Returns the size of the string where it first can, or NONE. */
static uint32_t follow_to_close(span_search *s, const level *l, const uint8_t *text, uint32_t at, uint32_t end, const uint32_t *ends) {
    uint8_t *floor = s->r.free;
    uint32_t count = 1, size = NONE, safe = 0, long_way = at + 16;
    s->open[0] = (spelling){0, 1, 0};
    for (; count; at++) {
        if ((ends ? l->bytes && has_bit(ends, at) : at == end) && can_close(s, l, count)) size = l->bytes;
        if (size != NONE || at >= end || !(l = step_text(&s->r, l, text[at])) || l->phase != IN_STRING) break;
        l = settle(&s->r, l, floor, 0);
        if (!s->counts_tokens) continue;
        if (at == long_way) safe = safe_tokens(s, l);
        count = extend_spellings(s, l, text[at], count, safe);
    }
    s->r.free = floor;
    return size;
}

/* Whether the level's one pattern, lengths aside, accepts at a word's end from `from` to `end`. */
static int pattern_accepts(span_search *s, const level *l, uint32_t from, uint32_t end) {
    const mw_source *source = s->source;
    const item *it = item_at(&s->r, l, 0);
    const lexer_node *x = node_at(s->r.g, it->node);
    level decoder = *l;
    uint32_t at = from, state = it->state, far = min32(end + MW_MAX_SPAN_BYTES, source->size);
    pattern_note result = {0, 0, NONE, 0};
    for (; state != NONE; at++) {
        if (at % NOTE_BYTES == 0) {
            if (!s->has_notes) memset(s->notes, 0xFF, note_count(source) * sizeof *s->notes), s->has_notes = 1;
            pattern_note *note = s->notes + at / NOTE_BYTES;
            if (note->node == it->node && note->state == state && (note->accepts || note->end > end)) {
                result = *note;
                break;
            }
            note->node = it->node, note->state = state;
        }
        if ((result.accepts = x->states[state].accepts && has_bit(source->ends, at)) || at == far) {
            result.end = at + !result.accepts;
            break;
        }
        int32_t code = read_byte(&decoder, source->text[at]);
        if (code >= 0 && (state = lexer_follow(x, state, (uint32_t)code)) == NONE) break;
    }
    for (uint32_t i = (from + NOTE_BYTES - 1) / NOTE_BYTES; i <= at / NOTE_BYTES; i++) s->notes[i].end = result.end, s->notes[i].accepts = result.accepts;
    return result.accepts && result.end <= end;
}

/* The size of some span that the schema accepts, or NONE. With `counts_tokens`, it can also be written in time. */
static uint32_t find_span(span_search *s, const level *l, occurrences o, int counts_tokens) {
    const lexer_node *x = l->size == 1 ? lexer_of(s->r.g, l, item_at(&s->r, l, 0)) : NULL;
    uint32_t size = NONE;
    s->counts_tokens = counts_tokens;
    for (; size == NONE && o.low < o.high; o.low++) {
        const struct mw_word *word = s->source->words + o.low;
        uint32_t from = word->at + o.length, end = word->at + word->longest;
        if (from > end || (x && !(x->flags & LEXER_FREE) && !pattern_accepts(s, l, from, end))) continue;
        size = follow_to_close(s, l, s->source->text, from, end, s->source->ends);
    }
    return size;
}

/* Whether a literal, which need not be a span, can be written in time. */
static int can_end_as_literal(span_search *s, const level *l) {
    s->counts_tokens = 1;
    for (uint32_t i = 0; i < l->size; i++) {
        const item *it = item_at(&s->r, l, i);
        const literals_node *n = node_at(s->r.g, it->node);
        for (uint32_t k = it->low; k < it->high; k++)
            if (follow_to_close(s, l, literal_text(n, k), l->bytes, literal_length(n, k) - 1, NULL) != NONE) return 1;
    }
    return 0;
}
