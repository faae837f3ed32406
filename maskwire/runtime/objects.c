/* Objects: which keys may come next, and the cheapest way to the closing brace.
 *
 * While a key is written, one item stands for the declared names and one for each class of undeclared keys. A class
 * follows the declared names too, to refuse them. A witness class is one that must be met once. Where validity depends
 * on undeclared keys differing (a witness, or minProperties), their hashes are kept. An object with room for the hashes
 * of all its members keeps them all, so that no key repeats.
 */

#define DECLARED NONE
enum { SEARCH_STEPS = 1 << 16, SEARCH_DEPTH = 1024 };

static inline uint32_t hash_byte(uint32_t hash, uint8_t byte) { return (hash ^ byte) * 16777619u + 0x9E3779B9u; }
static inline uint32_t hashes_held(const item *it) { return it->marks >> MAX_WITNESSES; }
static inline const literals_node *names_of(const mw_grammar *g, const object_node *o) { return node_at(g, o->names); }

/* Still unwritten, and not skipped. */
static inline int key_is_ahead(const object_node *o, const item *it, uint32_t key) {
    return key < o->ordered ? key >= it->position : !has_bit(it->extra, key - o->ordered);
}

static uint32_t members_owed(const object_node *o, const item *it) {
    uint32_t owed = 0;
    for (uint32_t i = 0; i < o->required_count; i++) owed += (uint32_t)key_is_ahead(o, it, required_of(o)[i]);
    for (uint32_t c = 0; c < o->class_count; c++) owed += (classes_of(o)[c].witness & ~it->marks) != 0;
    return owed;
}

/* The first required key among the ordered ones ahead, or `ordered`. */
static inline uint32_t next_required(const object_node *o, const item *it) {
    return it->position < o->ordered ? it->position + o->keys[it->position].to_required : o->ordered;
}

static inline int object_can_close(const object_node *o, const item *it, uint32_t count) {
    if (count < o->min || next_required(o, it) < o->ordered) return 0;
    return (o->ordered == o->usable && !o->hash_count) || !members_owed(o, it);
}

/* The keys that leave the object able to end within its counts. */
typedef struct { uint32_t end; int unordered, optional; } window;

static inline window window_of(const object_node *o, const item *it, uint32_t count) {
    uint32_t required = next_required(o, it);
    window w = {min32(required + 1, o->ordered), required >= o->ordered, 1};
    if (o->max != NONE) w.optional = (uint64_t)count + members_owed(o, it) < o->max;
    if (count + 1 < o->min) {
        uint64_t supply = count;
        for (uint32_t key = o->ordered; key < o->usable; key++) supply += (uint32_t)key_is_ahead(o, it, key);
        for (uint32_t c = 0; c < o->class_count; c++)
            supply += classes_of(o)[c].witness ? (classes_of(o)[c].witness & ~it->marks) != 0 : o->min;
        if (supply < o->min) {
            uint32_t lacking = o->min - (uint32_t)supply;
            w.unordered = 0;
            w.end = lacking > o->ordered ? 0 : min32(w.end, o->ordered - lacking + 1);
        }
    }
    return w;
}

static inline int key_allowed(const object_node *o, const item *it, window w, uint32_t key) {
    if (key >= o->usable || !(key < o->ordered ? key < w.end : w.unordered)) return 0;
    return key_is_ahead(o, it, key) && (w.optional || o->keys[key].required);
}

static inline int class_allowed(const object_class *c, const item *it, window w) {
    return w.unordered && (c->witness ? !(c->witness & it->marks) : w.optional);
}

static inline int any_name_allowed(const object_node *o, const item *it, window w, uint32_t low, uint32_t high) {
    for (const uint32_t *keys = keys_by_name(o); low < high; low++)
        if (key_allowed(o, it, w, keys[low])) return 1;
    return 0;
}

static inline int any_key_allowed(const object_node *o, const item *it, window w) {
    for (uint32_t key = it->position; key < o->usable; key++)
        if (key_allowed(o, it, w, key)) return 1;
    return 0;
}

static inline int object_can_continue(const object_node *o, const item *it, uint32_t count) {
    window w = window_of(o, it, count);
    for (uint32_t c = 0; c < o->class_count; c++)
        if (class_allowed(classes_of(o) + c, it, w)) return 1;
    return any_key_allowed(o, it, w);
}

/* A slot is a key, or `usable` plus a class. */
static inline const object_class *slot_class(const object_node *o, uint32_t slot) { return classes_of(o) + (slot - o->usable); }

static inline uint32_t slot_value(const object_node *o, uint32_t slot) {
    return slot < o->usable ? o->keys[slot].value : slot_class(o, slot)->value;
}

static inline int hash_is_held(const object_node *o, const item *it, uint32_t hash) {
    for (uint32_t i = 0; i < hashes_held(it); i++)
        if (it->extra[seen_words(o) + i] == hash) return 1;
    return 0;
}

/* Records that the key which `l` was writing is `slot`. */
static inline void take_slot(const object_node *o, item *it, const level *l, uint32_t slot) {
    it->slot = slot, it->state = it->low = it->high = 0;
    it->position = slot < o->ordered ? slot + 1 : o->ordered;
    if (slot >= o->usable) {
        uint32_t witness = slot_class(o, slot)->witness;
        it->marks |= witness;
        if ((witness || l->count < o->min || o->max <= o->hash_count) && hashes_held(it) < o->hash_count) {
            it->extra[seen_words(o) + hashes_held(it)] = l->hash;
            it->marks += 1u << MAX_WITNESSES;
        }
    } else if (slot >= o->ordered) {
        set_bit(it->extra, slot - o->ordered);
    }
}

/* The cost from the end of a member, as if `slot` (or NONE) had been taken too. `count` includes it. */
static uint64_t object_rest(const mw_grammar *g, const object_node *o, const item *it, uint32_t count, uint32_t slot) {
    uint64_t cost = 1, members = count, spare = FAR;
    uint32_t position = slot == NONE ? 0 : min32(slot + 1, o->ordered);
    for (uint32_t i = 0; i < o->required_count; i++) {
        uint32_t key = required_of(o)[i];
        if (key != slot && key_is_ahead(o, it, key)) cost += o->keys[key].cost + separator(g), members++;
    }
    for (uint32_t i = 0; i < o->class_count; i++) {
        const object_class *c = classes_of(o) + i;
        if (!c->witness && c->cost < spare) spare = c->cost;
        if (c->witness & ~it->marks && o->usable + i != slot) cost += c->cost + separator(g), members++;
    }
    for (uint32_t i = 0; i < o->filler_count && members < o->min; i++) {
        uint32_t key = fillers_of(o)[i];
        if (o->keys[key].cost > spare) break;
        if (key != slot && key >= position && key_is_ahead(o, it, key)) cost += o->keys[key].cost + separator(g), members++;
    }
    if (members >= o->min) return cost;
    return spare == FAR ? FAR : cost + min32(o->min - (uint32_t)members, 255) * (spare + separator(g));
}

/* The cost from just before a key's opening quote. */
static uint64_t object_next_member(const mw_grammar *g, const object_node *o, const item *it, uint32_t count) {
    if (!object_can_close(o, it, count)) return object_rest(g, o, it, count, NONE) - separator(g);
    uint64_t best = FAR;
    window w = window_of(o, it, count);
    for (uint32_t key = it->position; key < o->usable; key++)
        if (o->keys[key].cost < best && key_allowed(o, it, w, key)) best = o->keys[key].cost;
    for (const object_class *c = classes_of(o); c < classes_of(o) + o->class_count; c++)
        if (c->cost < best && class_allowed(c, it, w)) best = c->cost;
    return best + 1;
}

/* ---- The shortest undeclared key that is neither declared nor held: iterative deepening, guided by the DFA's costs.
 * Every branch that the costs allow ends in success or in a name to avoid, so the work is bounded by those names. */

typedef struct {
    const object_node *o;
    const literals_node *names;
    const lexer_node *x;
    const item *it;
    uint32_t steps;
    uint64_t next_allowance;
} key_search;

static int search_key(key_search *s, const level *at, uint32_t state, uint32_t low, uint32_t high, uint64_t allowance, uint8_t *first) {
    uint32_t done = bytes_spelt(at), from = low, to = high;
    uint8_t text[6], ignored;
    if (!at->pending && s->x->states[state].accepts && !literals_step(s->names, &from, &to, at->bytes, '"') &&
        !hash_is_held(s->o, s->it, at->hash))
        return *first = '"', 1;
    if (at->depth >= SEARCH_DEPTH) return 0;
    for (edge_cursor c = open_edges(s->x, state, at); next_edge(&c);) {
        for (uint32_t code = c.low; code <= c.high && s->steps; code++) {
            if (!may_become(at, code)) continue;
            uint32_t length = spell(code, 0, text);
            uint64_t cost = length - done + (uint64_t)s->x->states[c.target].cost;
            if (cost > allowance) {
                if (cost - allowance < s->next_allowance) s->next_allowance = cost - allowance;
                if (code >= 0x80) break;
                continue;
            }
            level next = *at;
            next.pending = AT_BOUNDARY, next.depth++, from = low, to = high, s->steps--;
            for (uint32_t i = done; i < length; i++) {
                literals_step(s->names, &from, &to, next.bytes++, text[i]);
                next.hash = hash_byte(next.hash, text[i]);
            }
            if (search_key(s, &next, c.target, from, to, allowance - (length - done), &ignored)) return *first = text[done], 1;
        }
    }
    return 0;
}

static way undeclared_key_way(const mw_grammar *g, const object_node *o, const item *it, const level *l) {
    key_search s = {o, names_of(g, o), node_at(g, slot_class(o, it->slot)->lexer), it, SEARCH_STEPS, 0};
    if (it->low == it->high && !hashes_held(it)) return lexer_way(g, s.x, it->state, l);
    level at = *l;
    at.depth = 0;
    for (way found = {0, 0}; s.steps && s.next_allowance < FAR; found.cost += s.next_allowance) {
        s.next_allowance = FAR;
        if (search_key(&s, &at, it->state, it->low, it->high, found.cost, &found.byte)) return found;
        s.steps -= s.steps > 0;
    }
    return way_of(FAR, 0);
}

/* From inside a key to the closing brace. */
static way key_way(const mw_grammar *g, const object_node *o, const item *it, const level *l) {
    way best = {FAR, 0};
    if (it->slot != DECLARED) {
        best = undeclared_key_way(g, o, it, l);
        best.cost += 1 + separator(g) + (uint64_t)cost_of(g, slot_value(o, it->slot)) + object_rest(g, o, it, l->count + 1, it->slot);
        return best;
    }
    window w = window_of(o, it, l->count);
    uint64_t rest = l->count + 1 < o->min ? 0 : object_rest(g, o, it, l->count + 1, NONE);
    for (uint32_t name = it->low; name < it->high; name++) {
        uint32_t key = keys_by_name(o)[name];
        if (!key_allowed(o, it, w, key)) continue;
        uint64_t after = !rest ? object_rest(g, o, it, l->count + 1, key) : o->keys[key].required ? rest - o->keys[key].cost - separator(g) : rest;
        offer(&best, after + o->keys[key].cost - 1 - l->bytes, (uint8_t)literal_byte(names_of(g, o), name, l->bytes));
    }
    return best;
}
