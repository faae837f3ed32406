/* Objects: which keys may come next, and the cheapest way to the closing brace.
 *
 * While a key is written, one item stands for the declared names and one for each class of undeclared keys. A class
 * follows the declared names too, to refuse them, and the level holds the undeclared keys so far. A witness class is one
 * that must be met once. The cost of a class allows for the keys that can be held while one of its own is still needed.
 */

#define DECLARED NONE
enum { KEYS_BEFORE_WITNESS = 32 };

static inline const literals_node *names_of(const mw_grammar *g, const object_node *o) { return node_at(g, o->names); }

/* Still unwritten, and not skipped. */
static inline int key_is_ahead(const object_node *o, const item *it, uint32_t key) {
    return key < o->ordered ? key >= it->position : !has_bit(it->extra, key - o->ordered);
}

static inline void begin_object(const object_node *o, item *it) {
    it->owed = o->required_count;
    for (uint32_t i = 0; i < o->required_count; i++) it->owed_cost += o->keys[required_of(o)[i]].cost;
}

static inline uint32_t witnesses_owed(const object_node *o, const item *it) {
    uint32_t owed = 0;
    for (uint32_t c = 0; o->fresh_keys && c < o->class_count; c++) owed += (classes_of(o)[c].witness & ~it->marks) != 0;
    return owed;
}

static inline uint64_t members_owed(const object_node *o, const item *it) { return (uint64_t)it->owed + witnesses_owed(o, it); }

/* The first required key among the ordered ones ahead, or `ordered`. */
static inline uint32_t next_required(const object_node *o, const item *it) {
    return it->position < o->ordered ? it->position + o->keys[it->position].to_required : o->ordered;
}

static inline int object_can_close(const object_node *o, const item *it, uint32_t count) {
    return count >= o->min && !members_owed(o, it);
}

/* The keys that leave the object able to end within its counts. */
typedef struct { uint32_t end; uint16_t unordered, optional; } window; /* it fits in one register */

static window counted_window(const object_node *o, const item *it, uint32_t count, window w) {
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

static inline window window_of(const object_node *o, const item *it, uint32_t count) {
    uint32_t required = next_required(o, it);
    window w = {min32(required + 1, o->ordered), required >= o->ordered, 1};
    return o->max == NONE && count + 1 >= o->min ? w : counted_window(o, it, count, w);
}

static inline int key_allowed(const object_node *o, const item *it, window w, uint32_t key) {
    if (key >= o->usable || !(key < o->ordered ? key < w.end : w.unordered)) return 0;
    return key_is_ahead(o, it, key) && (w.optional || o->keys[key].required);
}

static inline int has_room_for_class(const run *r, const object_node *o, const item *it, const level *l, window w, const object_class *c) {
    if (!w.unordered || (c->witness ? (c->witness & it->marks) != 0 : !w.optional)) return 0;
    return !l->held || c->witness || l->count < min32(o->min, o->fresh_keys) ||
           (has_room_for_text(r, l) && !(texts_held(r, l) >= KEYS_BEFORE_WITNESS && witnesses_owed(o, it)));
}

/* The cost of a member of the class, from just before its key; FAR if none may come here. */
static inline uint64_t class_cost(const run *r, const object_node *o, const item *it, const level *l, window w, const object_class *c) {
    if (!has_room_for_class(r, o, it, l, w, c)) return FAR;
    if (!l->held) return c->cost;
    const literals_node *names = names_of(r->g, o);
    level start = unbegun(IN_KEY);
    way key = fresh_way(r, l->held, &start, (const uint8_t *)"\"", node_at(r->g, c->lexer), 0, names, 0, names->count);
    return key.cost + 2 + separator(r->g) + cost_of(r->g, c->value);
}

static inline int class_allowed(const run *r, const object_node *o, const item *it, const level *l, window w, const object_class *c) {
    return can_always_differ(node_at(r->g, c->lexer), l) ? has_room_for_class(r, o, it, l, w, c) : class_cost(r, o, it, l, w, c) < FAR;
}

/* The names in [low, high) that may be allowed. Where the window has fewer keys than that, it goes through those. */
typedef struct { const uint32_t *name_of_key; uint32_t at, end; } name_cursor;

static inline name_cursor open_names(const mw_grammar *g, const object_node *o, const item *it, window w) {
    const literals_node *names = names_of(g, o);
    uint32_t end = w.unordered ? o->usable : w.end, text_end = 3 + names->count + (names->offsets[names->count] + 3) / 4;
    name_cursor by_name = {NULL, it->low, it->high}, by_key = {(const uint32_t *)names + text_end, it->position, end};
    return end - it->position < it->high - it->low && size_of(g, o->names) - text_end == o->usable ? by_key : by_name;
}

static inline uint32_t next_allowed_name(name_cursor *c, const object_node *o, const item *it, window w) {
    while (c->at < c->end) {
        uint32_t name = c->name_of_key ? c->name_of_key[c->at++] : c->at++;
        if (it->low <= name && name < it->high && key_allowed(o, it, w, keys_by_name(o)[name])) return name;
    }
    return NONE;
}

static inline int any_name_allowed(const mw_grammar *g, const object_node *o, const item *it, window w) {
    if (it->high - it->low == 1) return key_allowed(o, it, w, keys_by_name(o)[it->low]);
    name_cursor c = open_names(g, o, it, w);
    return next_allowed_name(&c, o, it, w) != NONE;
}

static inline int any_key_allowed(const object_node *o, const item *it, window w) {
    for (uint32_t key = it->position; key < o->usable; key++)
        if (key_allowed(o, it, w, key)) return 1;
    return 0;
}

static inline int object_can_continue(const run *r, const object_node *o, const item *it, const level *l) {
    window w = window_of(o, it, l->count);
    if (any_key_allowed(o, it, w)) return 1;
    for (uint32_t c = 0; c < o->class_count; c++)
        if (class_allowed(r, o, it, l, w, classes_of(o) + c)) return 1;
    return 0;
}

/* A slot is a key, or `usable` plus a class. */
static inline const object_class *slot_class(const object_node *o, uint32_t slot) { return classes_of(o) + (slot - o->usable); }

static inline uint32_t slot_value(const object_node *o, uint32_t slot) {
    return slot < o->usable ? o->keys[slot].value : slot_class(o, slot)->value;
}

static inline void take_slot(const object_node *o, item *it, uint32_t slot) {
    it->slot = slot, it->state = it->low = it->high = 0;
    it->position = slot < o->ordered ? slot + 1 : o->ordered;
    if (slot >= o->usable) it->marks |= slot_class(o, slot)->witness;
    else if (o->keys[slot].required) it->owed--, it->owed_cost -= o->keys[slot].cost;
    if (slot >= o->ordered && slot < o->usable) set_bit(it->extra, slot - o->ordered);
}

/* The cost from the end of a member, as if `slot` (or NONE) had been taken too. `count` includes it. */
static uint64_t object_rest(const mw_grammar *g, const object_node *o, const item *it, uint32_t count, uint32_t slot) {
    uint32_t is_owed = slot < o->usable && o->keys[slot].required, owed = it->owed - is_owed;
    uint32_t position = slot == NONE ? 0 : min32(slot + 1, o->ordered), owed_cost = it->owed_cost - (is_owed ? o->keys[slot].cost : 0);
    uint64_t cost = 1 + owed_cost + (uint64_t)owed * separator(g), members = (uint64_t)count + owed, spare = FAR;
    if (!o->min && !o->fresh_keys) return cost;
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
static uint64_t object_next_member(const run *r, const object_node *o, const item *it, const level *l) {
    if (!object_can_close(o, it, l->count)) return object_rest(r->g, o, it, l->count, NONE) - separator(r->g);
    uint64_t best = FAR, cost;
    window w = window_of(o, it, l->count);
    for (uint32_t key = it->position; key < o->usable; key++)
        if (o->keys[key].cost < best && key_allowed(o, it, w, key)) best = o->keys[key].cost;
    for (const object_class *c = classes_of(o); c < classes_of(o) + o->class_count; c++)
        if ((cost = class_cost(r, o, it, l, w, c)) < best) best = cost;
    return best + 1;
}

static inline way undeclared_key_way(const run *r, const object_node *o, const item *it, const level *l) {
    const lexer_node *x = node_at(r->g, slot_class(o, it->slot)->lexer);
    if (it->low == it->high && !l->near) return lexer_way(r->g, x, it->state, l);
    return fresh_way(r, l->held, l, r->block + l->text, x, it->state, names_of(r->g, o), it->low, it->high);
}

/* From inside a key to the closing brace. */
static way key_way(const run *r, const object_node *o, const item *it, const level *l) {
    const mw_grammar *g = r->g;
    way best = {FAR, 0};
    if (it->slot != DECLARED) {
        best = undeclared_key_way(r, o, it, l);
        best.cost += 1 + separator(g) + (uint64_t)cost_of(g, slot_value(o, it->slot)) + object_rest(g, o, it, l->count + 1, it->slot);
        return best;
    }
    window w = window_of(o, it, l->count);
    uint64_t rest = l->count + 1 < o->min ? 0 : object_rest(g, o, it, l->count + 1, NONE);
    name_cursor c = open_names(g, o, it, w);
    for (uint32_t name; (name = next_allowed_name(&c, o, it, w)) != NONE;) {
        uint32_t key = keys_by_name(o)[name];
        uint64_t after = !rest ? object_rest(g, o, it, l->count + 1, key) : o->keys[key].required ? rest - o->keys[key].cost - separator(g) : rest;
        offer(&best, after + o->keys[key].cost - 1 - l->bytes, (uint8_t)literal_byte(names_of(g, o), name, l->bytes));
        if (rest && o->keys[key].required) break; /* it adds nothing to what is owed, so no key is cheaper */
    }
    return best;
}
