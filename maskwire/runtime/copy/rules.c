/* Which of the schema's tokens the copy mask allows. A token is run byte by byte, and then the state after it is judged.
 *
 * - A free string that is not exempt must be a span, and must stay able to end as one within the budget.
 * - An optional key or item is refused if its value would have to be a string that no span satisfies.
 * - Where such a string is required, it is *released*: only the schema's mask applies, and it is reported as not found.
 *
 * The budget or the vocabulary can still leave a state with nothing but white space. Then the second rule is dropped
 * for one token, and if that is not enough, any string that the token opens is released. Outside a copied string that
 * leaves the schema's mask, and inside one it leaves the lookahead's path, so there is never a dead end.
 */

enum { NOT_COPIED, COPIED, RELEASED };
enum { ALL_RULES, ANY_MEMBER, RELEASING };
enum { KNOWN_FIELDS = 64 };

/* With `or_literal`, the string may also be a value of an enum, which need not be a span. */
typedef struct { uint32_t mode, or_literal; occurrences found; json_pointer pointer; } copy_place;

/* After it come a bit for each byte that a value has used, the caller's patterns, and the scratch space. */
struct mw_copy {
    const mw_grammar *grammar;
    const mw_source *source;
    uint32_t exempt_size, span_count;
    struct { uint64_t key; uint32_t size; } known[KNOWN_FIELDS]; /* results of span_for_field */
    copy_place place;
};

static inline uint32_t *used_bits(const mw_copy *c) { return (uint32_t *)(c + 1); }
static inline uint8_t *patterns_of(const mw_copy *c) { return (uint8_t *)used_bits(c) + bitmap_size(c->source); }
static inline size_t padded(size_t size) { return (size + 4) & ~(size_t)3; } /* with at least one zero byte */
static inline mw_span *spans_of(const mw_copy *c) { return (mw_span *)(patterns_of(c) + padded(c->exempt_size)); }
static inline uint32_t most_spans(const mw_grammar *g) { return g->vocabulary->longest_token / 3 + 1; }

typedef struct { span_search s; mw_copy *copy; int rules, records; } referee;

static inline void copy_place_to(copy_place *to, const copy_place *from) { memcpy(to, from, offsetof(copy_place, pointer.bytes) + from->pointer.size); }

static inline uint32_t count_literals(const run *r, const level *l) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < l->size; i++) count += !lexer_of(r->g, l, item_at(r, l, i));
    return count;
}

/* What the string that `l` has just opened must be. */
enum { ANYTHING, A_SPAN, A_SPAN_OR_LITERAL };

static int demand_on(const referee *f, const level *l, const json_pointer *p) {
    const uint8_t *patterns = patterns_of(f->copy);
    uint32_t rule = schema_rule(f->s.r.g, p), literals = rule == COPY_LITERALS ? 0 : count_literals(&f->s.r, l);
    if (rule == COPY_NOTHING || literals == l->size) return ANYTHING;
    for (uint32_t at = 0; at < f->copy->exempt_size; at += held_length(patterns + at) + 1)
        if (is_covered(p, patterns + at)) return ANYTHING;
    return literals ? A_SPAN_OR_LITERAL : A_SPAN;
}

/* The size of some span that satisfies the string that `l` has just opened, whatever the tokens, or NONE. */
static uint32_t span_for_field(referee *f, const level *l) {
    const run *r = &f->s.r;
    uint64_t key = l->near ? list_at(r, parent_of(r, l)->held)->hash : 0;
    for (uint32_t i = 0; i < l->size; i++) key = mix(key, (uint64_t)item_at(r, l, i)->node << 32 | item_at(r, l, i)->marks << 1 | 1);
    uint32_t slot = (uint32_t)(key >> 32) % KNOWN_FIELDS;
    if (f->copy->known[slot].key != (key |= 1))
        f->copy->known[slot].key = key, f->copy->known[slot].size = find_span(&f->s, l, all_words(f->s.source), 0);
    return f->copy->known[slot].size;
}

/* For the value that comes next: 0 if it need not be a span; otherwise as span_for_field. */
static uint32_t span_for_value(referee *f, const level *l, json_pointer *p) {
    run *r = &f->s.r;
    uint8_t *mark = r->free;
    const level *inside = NULL;
    for (const char *first = "n{[tf-0123456789\""; !inside && *first; first++) r->free = mark, inside = enter_value(r, l, (uint8_t)*first);
    point_at_value(p, l);
    int needs_span = inside && inside->phase == IN_STRING && demand_on(f, inside, p) == A_SPAN;
    uint32_t size = needs_span ? span_for_field(f, inside) : 0;
    r->free = mark;
    return size;
}

static int is_optional_item(const run *r, const level *l) {
    for (uint32_t i = 0; in_array(l) && i < l->size; i++)
        if (array_can_close(node_at(r->g, item_at(r, l, i)->node), item_at(r, l, i), l->count)) return 1;
    return 0;
}

/* `l` has just closed a key. */
static int member_may_come(referee *f, const level *l, json_pointer *p) {
    run *r = &f->s.r;
    for (uint32_t i = 0; i < l->size; i++) {
        const object_node *o = node_at(r->g, item_at(r, l, i)->node);
        if (item_at(r, l, i)->slot >= o->usable || o->keys[item_at(r, l, i)->slot].required) return 1;
    }
    uint8_t *mark = r->free;
    uint32_t size = span_for_value(f, copy_level(r, l, OBJECT_VALUE, 0), p);
    r->free = mark;
    return size != NONE;
}

/* `l` is before the quote, and `inside` after it. Returns 0 if the string may not open. */
static int open_string(referee *f, copy_place *at, const level *l, const level *inside) {
    int demand = demand_on(f, inside, &at->pointer);
    at->found = all_words(f->s.source), at->or_literal = demand == A_SPAN_OR_LITERAL;
    at->mode = demand == ANYTHING ? NOT_COPIED : f->rules == RELEASING ? RELEASED : COPIED;
    if (at->mode != COPIED || at->or_literal || span_for_field(f, inside) != NONE) return 1;
    at->mode = RELEASED;
    return !is_optional_item(&f->s.r, l) && span_for_value(f, l, &at->pointer) == NONE;
}

static int is_unused(const mw_copy *c, uint32_t at, uint32_t length) {
    while (length && !has_bit(used_bits(c), at + length - 1)) length--;
    return !length;
}

/* Of the occurrences that end here, takes the first in the text that overlaps no earlier value, or else the first. */
static void record_span(mw_copy *c, const copy_place *at) {
    const mw_source *s = c->source;
    occurrences o = at->found;
    uint64_t best = UINT64_MAX;
    for (uint32_t i = o.low; at->mode == COPIED && i < o.high; i++) {
        uint64_t rank = (uint64_t)s->words[i].at << 32 | i;
        if (ends_word(s, i, o.length) && rank < best) rank |= (uint64_t)!is_unused(c, s->words[i].at, o.length) << 63, best = rank < best ? rank : best;
    }
    mw_span *span = memset(spans_of(c) + c->span_count++, 0, sizeof *span);
    memcpy(span->pointer, at->pointer.bytes, span->pointer_size = at->pointer.size);
    if (!(span->found = best != UINT64_MAX)) return;
    const struct mw_word *word = s->words + (uint32_t)best;
    extent size = extent_of(s, (uint32_t)best, o.length);
    span->start = word->character, span->end = word->character + size.characters;
    span->start_byte = word->byte, span->end_byte = word->byte + size.bytes;
    for (uint32_t i = 0; i < o.length; i++) set_bit(used_bits(c), word->at + i);
}

/* `l` is before the quote. Returns 0 if the string may not close. */
static int close_string(referee *f, copy_place *at, const level *l) {
    int is_span = 0, is_literal = 0;
    for (uint32_t i = at->found.low; at->mode == COPIED && !is_span && i < at->found.high; i++) is_span = ends_word(f->s.source, i, at->found.length);
    for (uint32_t i = 0; at->or_literal && i < l->size; i++) {
        item it = *item_at(&f->s.r, l, i);
        is_literal |= it.low < it.high && literals_step(node_at(f->s.r.g, it.node), &it.low, &it.high, l->bytes, '"');
    }
    if (at->mode == COPIED && !is_span && !is_literal) return 0;
    if (f->records && (is_span || (at->mode == RELEASED && !is_literal)) && f->copy->span_count < most_spans(f->s.r.g)) record_span(f->copy, at);
    at->mode = NOT_COPIED;
    return 1;
}

/* One byte, for the schema and the copy together. */
static const level *copy_step(referee *f, copy_place *at, const level *l, uint8_t byte) {
    const level *next = step(&f->s.r, l, byte);
    if (!next) return NULL;
    if (l->phase == IN_STRING) {
        if (next->phase != IN_STRING) return close_string(f, at, l) ? next : NULL;
        if (at->mode != COPIED) return next;
        at->found = follow_byte(f->s.source, at->found, byte);
        return at->found.low < at->found.high || (at->or_literal && count_literals(&f->s.r, next)) ? next : NULL;
    }
    if (next->phase == IN_KEY) {
        if (l->phase == IN_KEY) add_key_byte(&at->pointer, *l, byte);
        else begin_step(&at->pointer, l->depth);
    } else if (l->phase == IN_KEY) {
        if (f->rules == ALL_RULES && !member_may_come(f, next, &at->pointer)) return NULL;
    } else if (next->depth > l->depth) {
        point_at_value(&at->pointer, l);
        if (next->phase == IN_STRING && !open_string(f, at, l, next)) return NULL;
    }
    return next;
}

static const level *copy_steps(referee *f, copy_place *at, const level *l, const uint8_t *bytes, uint32_t count) {
    uint8_t *floor = f->s.r.free;
    for (uint32_t i = 0; i < count; i++) {
        if (!(l = copy_step(f, at, l, bytes[i]))) return NULL;
        l = settle(&f->s.r, l, floor, 0);
    }
    return l;
}

/* Whether a key can end as one whose member may come. A key that may be undeclared is judged only when it closes. */
static int key_can_end(referee *f, const copy_place *at, const level *l) {
    run *r = &f->s.r;
    uint8_t *mark = r->free;
    int can_end = l->text != 0;
    for (uint32_t i = 0; !can_end && i < l->size; i++) {
        const item *it = item_at(r, l, i);
        const object_node *o = node_at(r->g, it->node);
        const literals_node *names = names_of(r->g, o);
        window w = window_of(o, it, l->count);
        name_cursor c = open_names(r->g, o, it, w);
        for (uint32_t name; !can_end && (name = next_allowed_name(&c, o, it, w)) != NONE; r->free = mark) {
            copy_place trial;
            copy_place_to(&trial, at);
            uint32_t length = literal_length(names, name), written = min32(l->bytes, length);
            can_end = o->keys[keys_by_name(o)[name]].required || copy_steps(f, &trial, l, literal_text(names, name) + written, length - written);
        }
    }
    return can_end;
}

/* `l` is after a comma. The space and the quote that open the item are counted as a token each. */
static int item_may_come(referee *f, copy_place *at, const level *l) {
    run *r = &f->s.r;
    uint32_t size = is_optional_item(r, l) ? span_for_value(f, l, &at->pointer) : 0, opening = 1 + (uint32_t)owes_space(r->g, l), limit = r->limit;
    if (!size || size == NONE) return !size;
    if (fits_after(&f->s, l, size + opening + 1)) return 1;
    if (limit != MW_NO_BUDGET) r->limit -= min32(opening, limit);
    size = find_span(&f->s, enter_value(r, l, '"'), all_words(f->s.source), 1);
    r->limit = limit;
    return size != NONE;
}

static int is_blank(const mw_vocabulary *v, uint32_t token) {
    uint32_t at = v->token_offsets[token], end = v->token_offsets[token + 1];
    while (at < end && is_whitespace(v->token_bytes[at])) at++;
    return at == end && at > v->token_offsets[token];
}

static inline const level *copy_token(referee *f, copy_place *at, const level *l, uint32_t token) {
    const mw_vocabulary *v = f->s.r.g->vocabulary;
    return copy_steps(f, at, l, v->token_bytes + v->token_offsets[token], v->token_offsets[token + 1] - v->token_offsets[token]);
}

/* Judges a token that the schema's mask allows in `top`. */
static int copy_allows(referee *f, const level *top, uint32_t token) {
    run *r = &f->s.r;
    uint8_t *mark = r->free;
    copy_place at;
    copy_place_to(&at, &f->copy->place);
    const level *l = copy_token(f, &at, top, token);
    if (l && f->rules == ALL_RULES && l->phase == OBJECT_COMMA && !is_blank(r->g->vocabulary, token)) {
        begin_step(&at.pointer, l->depth);
        l = begin_key(r, l);
    }
    int allows = !l ? 0
               : at.mode == COPIED ? find_span(&f->s, l, at.found, 1) != NONE || (at.or_literal && can_end_as_literal(&f->s, l))
               : f->rules != ALL_RULES ? 1
               : l->phase == IN_KEY ? key_can_end(f, &at, l)
               : l->phase != ARRAY_VALUE || item_may_come(f, &at, l);
    r->free = mark;
    return allows;
}
