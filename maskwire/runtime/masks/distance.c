/* The distance to the end.
 *
 * Every state has a cheapest next byte, which lowers its cost. Following those bytes gives the shortest completion.
 * As the byte depends on the state alone, the completion after part of it is the rest of it. The distance is the
 * fewest tokens that spell the completion (a shortest path over the token trie), so the first of them always lowers it.
 */

/* The compiler keeps a shortest value within 4 MiB. With no budget to stop them, the completions of one call together
 * get twice that, so that no file can make a call run on. */
enum { MAX_COMPLETION = 1 << 24, MAX_EFFORT = 1 << 23 };

/* Whether every byte has a token, and the stack has room for any completion. */
static inline int is_roomy(const mw_grammar *g, uint32_t depth) { return g->vocabulary->dense && depth < g->soft_depth; }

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
        return way_of(object_next_member(r, node, it, l), '"');
    case OBJECT_COLON:
    case OBJECT_VALUE:
        best = value_way(g, slot_value(node, it->slot), it);
        best.cost += object_rest(g, node, it, l->count, NONE);
        return l->phase == OBJECT_COLON ? way_of(best.cost + separator(g), ':') : best;
    case OBJECT_NEXT: return way_of(object_rest(g, node, it, l->count, NONE), object_can_close(node, it, l->count) ? '}' : ',');
    case ARRAY_OPEN: return array_can_close(node, it, 0) ? way_of(1, ']') : array_next_item(r, node, it, l);
    case ARRAY_VALUE: return array_next_item(r, node, it, l);
    case ARRAY_NEXT: return way_of(array_rest(g, node, it, l->count, NONE), array_can_close(node, it, l->count) ? ']' : ',');
    case IN_KEY: return key_way(r, node, it, l);
    default:
        if (kind_of(g, it->node) == N_ORDERED) return ordered_item_way(g, it, l->characters);
        if (l->near && it->marks) return fresh_scalar_way(r, l, it, 0);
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

/* ---- The completions of a matcher's states soon merge. So the search notes what was left to do at places along its
 * way, and later searches stop where they meet one: a step costs the same however much is left to write.
 *
 * A place is wherever the cost passes a multiple of PLACE_BYTES. One half of the memo takes each search's first places.
 * The other takes places spread over a long search, where the many short ones cannot evict them. */

enum { PLACE_BYTES = 8, FIRST_PLACES = 8, SPREAD_PLACES = 256, OVERSHOOT = 1024 };

/* Whether the item's completion does not depend on how many characters it has read. */
static inline int is_indifferent(const mw_grammar *g, const level *l, const item *it) {
    const lexer_node *x = lexer_of(g, l, it);
    return !x || (l->characters >= x->min && !l->near && (x->flags & LEXER_FREE || l->characters + 2ull * x->worst + 1 < x->max));
}

static inline int in_object(const level *l) { return (l->phase >= OBJECT_OPEN && l->phase <= OBJECT_NEXT) || l->phase == IN_KEY; }
static inline int in_array(const level *l) { return l->phase >= ARRAY_OPEN && l->phase <= ARRAY_NEXT; }

/* Whether the distance counts the rest of an object or array in bytes, once the value being written has ended. It does
 * where more texts that differ are needed, so that it does not depend on which ones are held. */
static inline int rest_is_in_bytes(const run *r, const level *l) {
    const item *it = item_at(r, l, 0);
    const object_node *o = node_at(r->g, it->node);
    const array_node *a = node_at(r->g, it->node);
    if (!is_roomy(r->g, l->depth) || (l->size > 1 && (l->phase != IN_KEY || item_at(r, l, l->size - 1u)->node != it->node))) return 0;
    if (!in_array(l)) return in_object(l) && o->class_count && l->count < o->min && !witnesses_owed(o, it);
    if (a->unique != EACH_TEXT_ONCE || l->count >= a->min || edges_begin(a, it) == edges_end(a, it)) return 0;
    const choice_node *c = node_at(r->g, array_edges(a)[edges_begin(a, it)].value);
    return a->min > 8 || c->count != 1 || kind_of(r->g, c->alternatives[0]) != N_LITERALS; /* a few of an enum are cheap */
}

/* Whether the distance may depend on the text being written, because an object or array needs another that differs. */
static int needs_fresh_text(const run *r, const level *l) {
    if (rest_is_in_bytes(r, l)) return 0;
    for (uint32_t i = 0; i < l->size; i++) {
        const item *it = item_at(r, l, i);
        const object_node *o = node_at(r->g, it->node);
        const array_node *a = node_at(r->g, it->node);
        if (in_array(l) ? a->unique == EACH_TEXT_ONCE && l->count < a->min
                        : in_object(l) && o->class_count && (l->count < o->min || witnesses_owed(o, it)))
            return 1;
    }
    return 0;
}

/* Leaves out what no completion depends on, so that states with different pasts have the same key. */
static uint64_t mix_level(const run *r, uint64_t hash, const level *l) {
    int indifferent = in_text(l), literal = 0, counted = 0, before_key = l->phase == IN_KEY || l->phase <= OBJECT_COMMA;
    int any_text = l->near, short_texts = (l->held || l->text) && needs_fresh_text(r, l->text ? holder_of(r, l) : l);
    for (uint32_t i = 0; i < l->size; i++) {
        const item *it = item_at(r, l, i);
        const object_node *o = node_at(r->g, it->node);
        indifferent = indifferent && is_indifferent(r->g, l, it);
        literal |= it->low < it->high;
        if (in_array(l)) counted |= l->count < ((const array_node *)o)->min;
        if (in_object(l)) counted |= l->count < o->min || l->count + members_owed(o, it) + 1 >= o->max;
        any_text |= l->phase == ARRAY_VALUE || (l->phase == OBJECT_COMMA && (l->count < o->min || !members_owed(o, it)));
        if (in_object(l) && !before_key && !r->g->has_registers && object_can_close(o, it, l->count))
            hash = mix(mix(mix(hash, it->node), it->tail), it->slot);
        else
            hash = mix_all(hash, it, r->g->item_size);
    }
    hash = mix(hash, (uint64_t)(counted ? l->count : NONE) << 32 | (indifferent ? NONE : l->characters));
    hash = mix(hash, (uint64_t)(literal ? l->bytes : 0) << 32 | l->code);
    hash = mix(hash, (uint32_t)l->phase << 24 | (uint32_t)l->pending << 16 | (uint32_t)(l->pending && l->loose) << 8 | (uint32_t)owes_space(r->g, l));
    if (l->near && l->phase != IN_KEY) hash = mix(hash, list_at(r, parent_of(r, l)->held)->hash);
    if (l->held && (any_text || short_texts)) hash = mix(hash, any_text ? list_at(r, l->held)->hash : list_at(r, l->held)->short_hash);
    if (!l->text || !(l->near || (short_texts && (l->phase == IN_BARE || text_length(l) <= r->g->longest_fresh_text)))) return hash;
    for (uint32_t i = 0; i < min32(text_length(l), KEPT_BYTES); i++) hash = mix(hash, r->block[l->text + i]);
    return hash;
}

static uint64_t state_key(run *r, const level *l) {
    uint32_t offset = offset_of(r, l), slot = l->depth % KNOWN_LEVELS;
    if (r->known_levels[slot] == offset) return r->known_keys[slot];
    uint64_t key = mix_level(r, l->depth ? state_key(r, parent_of(r, l)) : r->g->checksum, l);
    if (offset < ((const mw_matcher *)r->block)->used) r->known_levels[slot] = offset, r->known_keys[slot] = key;
    return key;
}

static inline memo_entry *memo_slot(const run *r, uint64_t key, int spread) { return memo_of(r) + (key >> 32) % MEMO_HALF + (spread ? MEMO_HALF : 0); }

/* What the memo says of a place, if that decides whether at most `limit` tokens are left. */
static inline const memo_entry *recall(const run *r, uint64_t key, uint64_t limit) {
    for (int spread = 0; spread < 2; spread++) {
        const memo_entry *known = memo_slot(r, key, spread);
        if (known->key == key && (!known->is_lower_bound || known->tokens > limit)) return known;
    }
    return NULL;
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

/* ---- In a wide object, every key that could come next leaves a different set of keys to write, so the completions do
 * not merge. There the distance counts no token that reaches from one member into the next. That costs about a token
 * for each member, and makes the distance a sum, which is found from the last one by the keys that differ. */

static int skip_what_is_owed(run *r, completion *c, speller *s);

static inline uint64_t key_of_members(const run *r, const object_node *o, const item *it) {
    uint64_t key = mix(~(uint64_t)r->g->checksum, it->node);
    for (uint32_t i = 0; i < seen_words(o); i++) key = mix(key, it->extra[i]);
    return key | 1;
}

/* A copy of the level that has written all its keys but `key`, which may be NONE. */
static const level *owing_only(run *r, const level *l, const object_node *o, uint32_t key) {
    level *copy = (level *)copy_level(r, l, OBJECT_NEXT, 0);
    item *it = item_at(r, copy, 0);
    memset(it->extra, 0xFF, 4 * (size_t)seen_words(o));
    copy->count = 0, it->owed = key != NONE, it->owed_cost = key != NONE ? o->keys[key].cost : 0;
    if (key != NONE) clear_bit(it->extra, key);
    return copy;
}

static uint64_t tokens_for_member(run *r, const level *l, const object_node *o, uint32_t key) {
    uint8_t *mark = r->free;
    const level *start = owing_only(r, l, o, key);
    completion c = begin_completion(r, start);
    speller s = begin_speller(r);
    int cut = 0;
    while (cut != STUCK && !(cut && c.l->depth == l->depth))
        cut = ++r->effort > MAX_EFFORT || spell_next_byte(r, &c, &s) < 0 || c.l->depth < l->depth ? STUCK : skip_what_is_owed(r, &c, &s);
    r->free = mark;
    return cut == STUCK ? FAR : s.best;
}

static uint64_t tokens_for_members(run *r, const level *l, const object_node *o) {
    const item *it = item_at(r, l, 0), *kept = kept_item(r);
    const memo_entry *known = kept->node == it->node ? recall(r, key_of_members(r, o, kept), 0) : NULL;
    uint8_t *mark = r->free;
    uint32_t *was = item_at(r, owing_only(r, l, o, NONE), 0)->extra;
    uint64_t sum = known ? known->tokens : 0;
    if (known) memcpy(was, kept->extra, 4 * (size_t)seen_words(o));
    for (uint32_t i = 0; i < seen_words(o) && sum < NONE; i++) {
        for (uint32_t bits = was[i] ^ it->extra[i]; bits && sum < NONE; bits &= bits - 1) {
            uint32_t key = 32 * i + lowest_bit(bits);
            if (key >= o->usable || !o->keys[key].required) continue;
            uint64_t tokens = tokens_for_member(r, l, o, key);
            sum = has_bit(it->extra, key) ? sum - tokens : sum + tokens;
        }
    }
    r->free = mark;
    memo_entry entry = {key_of_members(r, o, it), (uint32_t)sum, 0};
    if (sum < NONE) *memo_slot(r, entry.key, 1) = entry, memcpy(kept_item(r), it, r->g->item_size);
    return sum;
}

/* Moves the completion ahead to a place that no token reaches across. */
static int skip_to(run *r, completion *c, speller *s, const level *l, uint64_t tokens) {
    if (!l || (tokens += s->best) >= NONE / 2) return STUCK;
    c->l = settle(r, l, c->floor, 0);
    s->count = 0, s->least = s->best = (uint32_t)tokens;
    return 1;
}

/* If a member or an item ends here, counts what can be counted without following it. Returns 1 if there was any such
 * thing, 0 if not, or STUCK. */
static int skip_what_is_owed(run *r, completion *c, speller *s) {
    int skipped = 0;
    if (c->l->phase == IN_BARE && c->l->depth > 1 && cheapest_way(r, c->l).byte == '"' && !(c->l = end_lexeme(r, c->l))) return STUCK;
    while ((c->l->phase == OBJECT_NEXT || c->l->phase == ARRAY_NEXT) && rest_is_in_bytes(r, c->l)) {
        uint64_t bytes = item_way(r, c->l, item_at(r, c->l, 0)).cost;
        level *done = begin_level(r, c->l);
        add_accepting(r, done, item_at(r, c->l, 0));
        if ((skipped = skip_to(r, c, s, leave_value(r, done), bytes)) == STUCK) return STUCK;
    }
    if (c->l->phase != OBJECT_NEXT || c->l->size != 1 || !is_roomy(r->g, c->l->depth) || r->g->has_registers) return skipped;
    const object_node *o = node_at(r->g, item_at(r, c->l, 0)->node);
    if (!is_wide(o)) return skipped;
    uint64_t tokens = item_at(r, c->l, 0)->owed ? tokens_for_members(r, c->l, o) : 0;
    return skip_to(r, c, s, owing_only(r, c->l, o, NONE), tokens);
}

/* The distance, or if that is past `limit` some number that is too. */
static uint32_t tokens_for_rest(run *r, completion *c, uint32_t limit) {
    struct { uint64_t key; uint32_t before, spread; } noted[FIRST_PLACES + SPREAD_PLACES];
    uint32_t places = 0, total = NONE, is_lower_bound = 0;
    uint64_t place = NONE, stride = 0;
    speller s = begin_speller(r);
    mw_matcher *m = (mw_matcher *)r->block;
    if (!m->has_memo) memset(kept_item(r), 0, cache_size(r->g)), m->has_memo = 1;
    for (int byte = 0; byte >= 0;) {
        if (r->g->skips_ahead && skip_what_is_owed(r, c, &s) == STUCK) return NONE;
        if (c->cost / PLACE_BYTES != place) {
            uint64_t key = mix(state_key(r, c->l), s.best - (uint64_t)s.least), last = place;
            for (uint32_t i = 0; i < s.count; i++) key = mix(key, (uint64_t)s.open[i].node << 32 | (s.open[i].tokens - s.least));
            const memo_entry *known = recall(r, key |= 1, limit > s.least ? limit - s.least : 0);
            if (known) {
                total = known->tokens == NONE ? NONE : s.least + known->tokens, is_lower_bound = known->is_lower_bound;
                break;
            }
            place = c->cost / PLACE_BYTES;
            if (places == FIRST_PLACES && !stride) stride = place / SPREAD_PLACES + 1;
            if (!stride || (place / stride != last / stride && places < FIRST_PLACES + SPREAD_PLACES))
                noted[places].key = key, noted[places].before = s.least, noted[places++].spread = stride != 0;
        }
        if (s.least > (uint64_t)limit + OVERSHOOT) {
            total = s.least, is_lower_bound = 1;
            break;
        }
        if (limit == MW_NO_BUDGET && ++r->effort > MAX_EFFORT) return NONE;
        if ((byte = spell_next_byte(r, c, &s)) == COMPLETED) total = s.best;
    }
    while (places--) {
        memo_entry entry = {noted[places].key, total == NONE ? NONE : total - noted[places].before, is_lower_bound};
        *memo_slot(r, entry.key, (int)noted[places].spread) = entry;
    }
    return total;
}

static uint32_t tokens_for_completion(run *r, const level *l, uint32_t limit) {
    uint8_t *mark = r->free;
    completion c = begin_completion(r, l);
    uint32_t first = tokens_for_character(r, &c), rest = first == NONE ? NONE : tokens_for_rest(r, &c, limit);
    r->free = mark;
    return rest == NONE ? NONE : first + rest;
}

/* A small hand-made vocabulary may have "10" and no "0". Where it cannot spell the shortest completion, the way on is
 * the token that lowers the cost most. That too depends on the state alone. */
enum { SMALL_VOCABULARY = 512, MAX_DETOURS = 64 };

static inline int takes_detours(const mw_vocabulary *v) { return !v->dense && v->size <= SMALL_VOCABULARY; }

static uint32_t distance_from(run *r, const level *l, uint32_t limit) {
    const mw_vocabulary *v = r->g->vocabulary;
    uint8_t *floor = r->free;
    uint32_t detours = 0, tokens;
    if (takes_detours(v) && limit != MW_NO_BUDGET) limit = MW_NO_BUDGET - 1; /* stopping early would hide the need for one */
    while ((tokens = tokens_for_completion(r, l, limit)) == NONE && takes_detours(v) && detours < MAX_DETOURS) {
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

static inline int within(const run *r, uint32_t tokens) { return tokens != NONE && tokens <= r->limit; }

/* ---- Bounds that need no search of their own. Where every byte has a token, the distance is at most the bytes up to
 * some state that the completion passes, plus the distance from there. Many states share such a state, and the memo
 * then answers at once. */

static inline const level *after_member(run *r, const level *object) {
    const level *next = copy_level(r, object, OBJECT_NEXT, 0);
    item_at(r, next, 0)->slot = 0;
    return next;
}

/* The distance from the end of the value that a lone object is writing, or FAR if it is not known to be within reach. */
static uint64_t distance_after_member(run *r, const level *object) {
    uint32_t offset = offset_of(r, object);
    if (r->known_member != offset) {
        uint8_t *mark = r->free;
        uint32_t tokens = distance_from(r, after_member(r, object), r->limit);
        r->free = mark;
        if (!within(r, tokens)) return FAR;
        r->known_member = offset < ((const mw_matcher *)r->block)->used ? offset : 0, r->after_member = tokens;
    }
    return r->after_member;
}

/* A bound on the distance of a state in the value of `l`, whose cost is at most `bytes`. */
static uint64_t bound_by_member(run *r, const level *l, uint64_t bytes) {
    if (!is_roomy(r->g, l->depth) || r->g->has_registers) return FAR;
    const level *object = l;
    while (object->depth && (object->size > 1 || (object->phase != OBJECT_VALUE && object->phase != OBJECT_COLON))) object = parent_of(r, object);
    if (!object->depth) return FAR;
    const item *it = item_at(r, object, 0);
    uint64_t tail = it->tail + object_rest(r->g, node_at(r->g, it->node), it, object->count, NONE);
    return bytes < tail || bytes - tail > r->limit ? FAR : bytes - tail + distance_after_member(r, object);
}

/* A number of tokens that is within the run's limit exactly if the distance is, and then at least the distance; NONE if
 * there is no way to the end. Where every byte has a token, the cost is such a number, and much cheaper to find. */
static inline uint32_t tokens_needed(run *r, const level *l) {
    if (is_roomy(r->g, l->depth)) {
        uint64_t bytes = r->limit == MW_NO_BUDGET ? 0 : cheapest_way(r, l).cost;
        if (bytes <= r->limit || (bytes = bound_by_member(r, l, bytes)) <= r->limit) return (uint32_t)bytes;
    }
    return distance_from(r, l, r->limit);
}

/* A bound on the distance of a state from which the completion takes at most `bytes` to reach `l`, or FAR. */
static uint64_t bound_through(run *r, uint64_t bytes, const level *l) {
    uint32_t limit = r->limit;
    if (!l || bytes > limit) return FAR;
    r->limit -= (uint32_t)bytes;
    uint64_t tokens = bytes + tokens_needed(r, l);
    r->limit = limit;
    return tokens <= limit ? tokens : FAR;
}
