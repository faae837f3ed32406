/* The distance to the end.
 *
 * Every state has a cheapest next byte, which lowers its cost. Following those bytes gives the shortest completion.
 * As the byte depends on the state alone, the completion after part of it is the rest of it. The distance is the
 * fewest tokens that spell the completion (a shortest path over the token trie), so the first of them always lowers it.
 */

/* The compiler keeps a shortest value within 4 MiB. With no budget to stop them, the completions of one call together
 * get twice that, so that no file can make a call run on. */
enum { MAX_COMPLETION = 1 << 24, MAX_EFFORT = 1 << 23 };

static way item_way(const run *r, const level *l, const item *it) {
    const mw_grammar *g = r->g;
    const void *node = node_at(g, it->node);
    way best = {FAR, 0};
    switch (l->phase) {
    case ROOT_VALUE: return value_way(g, it->node, it);
    case ROOT_DONE: return way_of(0, 0);
    case OBJECT_OPEN:
    case OBJECT_COMMA:
        if (l->phase == OBJECT_OPEN && object_can_close(node, it, 0)) return way_of(1, '}');
        return way_of(object_next_member(g, node, it, l->count), '"');
    case OBJECT_COLON:
    case OBJECT_VALUE:
        best = value_way(g, slot_value(node, it->slot), it);
        best.cost += object_rest(g, node, it, l->count, NONE);
        return l->phase == OBJECT_COLON ? way_of(best.cost + separator(g), ':') : best;
    case OBJECT_NEXT: return way_of(object_rest(g, node, it, l->count, NONE), object_can_close(node, it, l->count) ? '}' : ',');
    case ARRAY_OPEN: return array_can_close(node, it, 0) ? way_of(1, ']') : array_next_item(g, node, it, 0);
    case ARRAY_VALUE: return array_next_item(g, node, it, l->count);
    case ARRAY_NEXT: return way_of(array_rest(g, node, it, l->count, NONE), array_can_close(node, it, l->count) ? ']' : ',');
    case IN_KEY: return key_way(g, node, it, l);
    default:
        if (kind_of(g, it->node) == N_ORDERED) return ordered_item_way(g, it, l->characters);
        if (kind_of(g, it->node) == N_LITERALS) {
            for (uint32_t i = it->low; i < it->high; i++)
                offer(&best, literal_length(node, i) - l->bytes, (uint8_t)literal_byte(node, i, l->bytes));
            return best;
        }
        best = lexer_way(g, node, it->state, l);
        return way_of(best.cost + (l->phase == IN_STRING), best.byte);
    }
}

/* In a bare lexeme that may end here, the byte is a quote, which stands for "whatever the parent wants". */
static way cheapest_way(const run *r, const level *l) {
    way best = {FAR, 0};
    for (uint32_t i = 0; i < l->size; i++) {
        way own = item_way(r, l, item_at(r, l, i));
        if (own.cost < FAR) offer(&best, own.cost + item_at(r, l, i)->tail, own.byte);
    }
    return owes_space(r->g, l) ? way_of(best.cost + 1, ' ') : best;
}

typedef struct { const level *l; uint8_t *floor; uint64_t cost; } completion;
enum { COMPLETED = -1, STUCK = -2 };

static completion begin_completion(const run *r, const level *l) {
    completion c = {l, r->free, MAX_COMPLETION};
    return c;
}

static int next_completion_byte(run *r, completion *c) {
    if (is_final(r, c->l)) return COMPLETED;
    way next = cheapest_way(r, c->l);
    if (next.cost >= c->cost) return STUCK;
    c->cost = next.cost;
    if (c->l->phase == IN_BARE && next.byte == '"') {
        if (!(c->l = end_lexeme(r, c->l))) return STUCK;
        next = cheapest_way(r, c->l);
    }
    const level *after = step(r, c->l, next.byte);
    if (!after) return STUCK;
    c->l = settle(r, after, c->floor, 0);
    return next.byte;
}

/* ---- One mask asks for the distances of many states, whose completions soon merge. So the search remembers what was
 * left to do from its start and from the ends of its first few values, and stops where it meets such a place again. */

enum { PLACES_NOTED = 12, OVERSHOOT = 1024 };

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 29;
}

static inline uint64_t mix_all(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i += 8) {
        uint64_t word;
        memcpy(&word, (const uint8_t *)data + i, 8);
        hash = mix(hash, word);
    }
    return hash;
}

/* Whether the item reads any text at all, with the same completion whatever that text is. */
static inline int is_indifferent(const mw_grammar *g, const level *l, const item *it) {
    const lexer_node *x = lexer_of(g, l, it);
    return x && x->flags & LEXER_FREE && l->characters >= x->min;
}

/* Whether the key so far may be one that a completion has to avoid, or would otherwise have used. */
static inline int key_hash_matters(const mw_grammar *g, const level *l, const item *it) {
    const object_node *o = node_at(g, it->node);
    for (const object_class *c = classes_of(o); c < classes_of(o) + o->class_count; c++)
        if ((uint64_t)l->bytes + 2 + separator(g) + cost_of(g, c->value) <= c->cost) return 1;
    return l->pending || hash_is_held(o, it, l->hash);
}

static uint64_t mix_level(const run *r, uint64_t hash, const level *l) {
    const item *first = item_at(r, l, 0);
    const object_node *o = node_at(r->g, first->node);
    if (l->phase == OBJECT_NEXT && l->size == 1 && l->count >= o->min && !o->hash_count && !r->g->has_registers) {
        hash = mix(mix(mix(hash, first->node), first->tail), next_required(o, first));
        for (uint32_t i = 0; o->ordered < o->usable && i < o->required_count; i++)
            hash = mix(hash, (uint64_t)key_is_ahead(o, first, required_of(o)[i]));
        return hash;
    }
    level head = *l;
    int indifferent = in_text(l), literal = 0, hashed = 0;
    for (uint32_t i = 0; i < l->size; i++) {
        indifferent = indifferent && is_indifferent(r->g, l, item_at(r, l, i));
        hashed |= l->phase == IN_KEY && key_hash_matters(r->g, l, item_at(r, l, i));
        literal |= item_at(r, l, i)->low < item_at(r, l, i)->high;
    }
    head.parent = 0, head.loose = 0;
    if (indifferent) head.characters = NONE;
    if (!literal) head.bytes = 0;
    if (l->phase == IN_KEY && indifferent && !literal && !hashed) head.hash = NONE;
    if (!r->g->fixed_whitespace) head.whitespace = 0;
    return mix_all(mix_all(hash, &head, sizeof head), l + 1, level_size(r, l) - sizeof head);
}

/* Equal for states that differ only in what no completion depends on. Levels below `committed` go by their place. */
static uint64_t state_key(const run *r, const level *l, const uint8_t *committed) {
    uint64_t hash = 1;
    for (; (const uint8_t *)l >= committed; l = parent_of(r, l)) {
        hash = mix_level(r, hash, l);
        if (!l->depth) return hash;
    }
    return mix(hash, (uint64_t)((const uint8_t *)l - r->block));
}

/* The search so far: the spellings whose last token is unfinished, and the best of those that end here. */
typedef struct { spelling *open; uint32_t count, best, least; } speller;

static inline speller begin_speller(const run *r) {
    speller s = {spellings_of(r), 0, 0, 0};
    return s;
}

/* Returns the byte, COMPLETED or STUCK. A token that begins inside a character may not reach past it, so that the
 * rest of a character and what follows it can be counted apart. */
static int spell_next_byte(run *r, completion *c, speller *s) {
    const mw_vocabulary *v = r->g->vocabulary;
    spelling fresh = {0, s->best + 1, c->l->pending != 0};
    int byte = next_completion_byte(r, c);
    if (byte < 0) return byte;
    uint32_t count = s->count;
    if (s->best != NONE) s->open[count++] = fresh;
    s->count = 0, s->best = s->least = NONE;
    for (uint32_t i = 0; i < count; i++) {
        spelling next = s->open[i];
        if ((next.node = find_child(v, next.node, (uint8_t)byte)) == NONE) continue;
        if (ends_token(v, next.node)) s->best = min32(s->best, next.tokens);
        s->least = min32(s->least, next.tokens);
        if (!next.split || c->l->pending) s->open[s->count++] = next;
    }
    return s->least == NONE ? STUCK : byte;
}

static uint32_t tokens_for_character(run *r, completion *c) {
    speller s = begin_speller(r);
    while (c->l->pending)
        if (spell_next_byte(r, c, &s) < 0) return NONE;
    return s.best;
}

/* The distance, or if that is past `limit` some number that is too. With `committed`, it uses the memo. */
static uint32_t tokens_for_rest(run *r, completion *c, uint32_t limit, const uint8_t *committed) {
    memo_entry noted[PLACES_NOTED];
    uint32_t places = 0, total = NONE;
    speller s = begin_speller(r);
    for (int byte = 0; byte >= 0;) {
        if (committed && (!places || c->l->phase == OBJECT_NEXT || c->l->phase == ARRAY_NEXT)) {
            uint64_t key = mix(state_key(r, c->l, committed), s.best - (uint64_t)s.least);
            for (uint32_t i = 0; i < s.count; i++) key = mix(key, (uint64_t)s.open[i].node << 32 | (s.open[i].tokens - s.least));
            const memo_entry *known = memo_of(r) + (key >> 32) % MEMO_SIZE;
            if (known->key == (key |= 1)) {
                total = known->tokens == NONE ? NONE : s.least + known->tokens;
                break;
            }
            if (places < PLACES_NOTED) noted[places].key = key, noted[places++].tokens = s.least;
        }
        if (s.least > (uint64_t)limit + (committed ? OVERSHOOT : 0)) {
            total = s.least, places = min32(places, 1);
            break;
        }
        if (limit == MW_NO_BUDGET && ++r->effort > MAX_EFFORT) return NONE;
        if ((byte = spell_next_byte(r, c, &s)) == COMPLETED) total = s.best;
    }
    while (places--) {
        memo_entry *entry = memo_of(r) + (noted[places].key >> 32) % MEMO_SIZE;
        entry->key = noted[places].key;
        entry->tokens = total == NONE ? NONE : total - noted[places].tokens;
    }
    return total;
}

static uint32_t tokens_for_completion(run *r, const level *l, uint32_t limit, const uint8_t *committed) {
    uint8_t *mark = r->free;
    completion c = begin_completion(r, l);
    uint32_t first = tokens_for_character(r, &c), rest = first == NONE ? NONE : tokens_for_rest(r, &c, limit, committed);
    r->free = mark;
    return rest == NONE ? NONE : first + rest;
}

/* A small hand-made vocabulary may have "10" and no "0". Where it cannot spell the shortest completion, the way on is
 * the token that lowers the cost most. That too depends on the state alone. */
enum { SMALL_VOCABULARY = 512, MAX_DETOURS = 64 };

static inline int takes_detours(const mw_vocabulary *v) { return !v->dense && v->size <= SMALL_VOCABULARY; }

static uint32_t distance_from(run *r, const level *l, uint32_t limit, const uint8_t *committed) {
    const mw_vocabulary *v = r->g->vocabulary;
    uint8_t *floor = r->free;
    uint32_t detours = 0, tokens;
    if (takes_detours(v) && limit != MW_NO_BUDGET) limit = MW_NO_BUDGET - 1; /* stopping early would hide the need for one */
    while ((tokens = tokens_for_completion(r, l, limit, committed)) == NONE && takes_detours(v) && detours < MAX_DETOURS) {
        uint8_t *mark = r->free;
        uint64_t least = cheapest_way(r, l).cost, cost;
        uint32_t best = NONE;
        for (uint32_t token = 0; token < v->size; token++, r->free = mark) {
            const level *after = step_token(r, l, token);
            if (after && (cost = cheapest_way(r, after).cost) < least) least = cost, best = token;
        }
        if (best == NONE) break;
        l = settle(r, step_token(r, l, best), floor, 0);
        detours++;
    }
    r->free = floor;
    return tokens == NONE ? NONE : detours + tokens;
}
