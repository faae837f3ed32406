/* One byte. Each function returns the new innermost level, or NULL if no alternative survives. Every alternative that
 * survives can still reach the end of the document. */

static inline int is_whitespace(uint8_t byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }
static inline int follows_separator(const level *l) { return l->phase == OBJECT_COMMA || l->phase == OBJECT_VALUE || l->phase == ARRAY_VALUE; }
static inline int owes_space(const mw_grammar *g, const level *l) { return g->fixed_whitespace && !l->whitespace && follows_separator(l); }

static inline level *begin_phase(run *r, const level *from, uint8_t phase) {
    level *l = begin_level(r, from);
    l->phase = phase, l->whitespace = 0;
    return l;
}

static inline const level *copy_level(run *r, const level *from, uint8_t phase, uint8_t whitespace) {
    level *l = begin_phase(r, from, phase);
    l->whitespace = whitespace;
    for (; l->size < from->size; l->size++) draft(r, l, item_at(r, from, l->size));
    return end_level(r, l);
}

/* The lexer that an item of a text level runs, if any. */
static inline const lexer_node *lexer_of(const mw_grammar *g, const level *l, const item *it) {
    if (l->phase != IN_KEY) return kind_of(g, it->node) == N_LITERALS ? NULL : node_at(g, it->node);
    return it->slot == DECLARED ? NULL : node_at(g, slot_class(node_at(g, it->node), it->slot)->lexer);
}

static inline const literals_node *literals_of(const mw_grammar *g, const level *l, const item *it) {
    return l->phase == IN_KEY ? names_of(g, node_at(g, it->node)) : node_at(g, it->node);
}

/* From inside a scalar that is near, to the end of one that is not held. With `any`, it need not be the shortest. */
static way fresh_scalar_way(const run *r, const level *l, const item *it, int any) {
    const void *node = node_at(r->g, it->node);
    uint32_t held = parent_of(r, l)->held;
    if (kind_of(r->g, it->node) == N_LITERALS) return fresh_literal_way(r, held, node, it->low, it->high, l->bytes, any);
    way best = fresh_way(r, held, l, r->block + l->text, node, it->state, NULL, 0, 0);
    return way_of(best.cost + (l->phase == IN_STRING), best.byte);
}

/* Drops the items of a near lexeme that can only end as a text that is held. */
static void drop_exhausted(const run *r, level *l) {
    uint32_t count = l->size;
    l->size = 0;
    for (uint32_t i = 0; i < count; i++) {
        const item *it = item_at(r, l, i);
        uint64_t cost = can_always_differ(lexer_of(r->g, l, it), l) ? 0
                      : l->phase != IN_KEY ? (it->marks ? fresh_scalar_way(r, l, it, 1).cost : 0)
                      : it->slot != DECLARED ? undeclared_key_way(r, node_at(r->g, it->node), it, l).cost : 0;
        if (cost < FAR) memmove(item_at(r, l, l->size++), it, r->g->item_size);
    }
}

static inline const level *end_text_step(run *r, level *l) {
    if (l->near) drop_exhausted(r, l);
    return end_level(r, l);
}

/* ---- Beginning a value ---- */

static inline void enter_choice(run *r, level *l, const item *parent, uint32_t choice, uint8_t byte, uint64_t tail, int unique) {
    const choice_node *c = node_at(r->g, choice);
    uint32_t earlier = l->size;
    for (uint32_t i = 0; i < c->count; i++) {
        uint32_t node = c->alternatives[i], kind = kind_of(r->g, node), state = 0, twin = 0;
        if (l->phase == IN_STRING ? kind != N_STRING && kind != N_LITERALS
            : l->phase == IN_BARE ? kind != N_BARE && kind != N_ORDERED : kind != (l->phase == OBJECT_OPEN ? N_OBJECT : N_ARRAY))
            continue;
        if (kind == N_BARE && (state = lexer_step(node_at(r->g, node), 0, l, byte)) == NONE) continue;
        while (twin < earlier && item_at(r, l, twin)->node != node) twin++;
        item *it = item_at(r, l, twin < earlier ? twin : l->size);
        if (twin == earlier) {
            *it = (item){node, NONE, 0, 0, 0, state, 0, 0, 0, 0};
            if (kind == N_OBJECT) begin_object(node_at(r->g, node), it);
            if (kind == N_LITERALS) it->high = ((const literals_node *)node_at(r->g, node))->count;
            if (unique && l->phase >= IN_BARE && kind != N_ORDERED) it->marks = l->text = 1;
            if (r->g->item_size > sizeof(item)) memset(it->extra, 0, r->g->item_size - sizeof(item));
            if (r->g->has_registers) lend_registers(r->g, it, parent);
            if (kind == N_ORDERED && !ordered_step(r->g, it, 1, byte)) continue;
            keep(r, l);
        }
        if (tail < it->tail) it->tail = (uint32_t)tail;
    }
}

static const level *enter_value(run *r, const level *from, uint8_t byte) {
    const mw_grammar *g = r->g;
    if (from->depth >= g->max_depth) return NULL;
    level *l = (level *)r->free;
    memset(l, 0, sizeof *l);
    l->parent = (uint32_t)((const uint8_t *)from - r->block);
    l->depth = (uint16_t)(from->depth + 1);
    l->phase = byte == '"' ? IN_STRING : byte == '{' ? OBJECT_OPEN : byte == '[' ? ARRAY_OPEN : IN_BARE;
    l->characters = l->phase == IN_BARE;
    for (uint32_t i = 0; i < from->size; i++) {
        const item *it = item_at(r, from, i);
        if (from->phase == ROOT_VALUE) {
            enter_choice(r, l, it, it->node, byte, 0, 0);
        } else if (from->phase == OBJECT_VALUE) {
            const object_node *o = node_at(g, it->node);
            enter_choice(r, l, it, slot_value(o, it->slot), byte, r->costing ? it->tail + object_rest(g, o, it, from->count, NONE) : 0, 0);
        } else {
            const array_node *a = node_at(g, it->node);
            for (uint32_t edge = edges_begin(a, it); edge < edges_end(a, it) && has_room_for_item(r, a, from); edge++) {
                if (!edge_is_open(a, it, edge)) continue;
                uint64_t tail = r->costing ? it->tail + array_rest(g, a, it, from->count + 1, edge) : 0;
                enter_choice(r, l, it, array_edges(a)[edge].value, byte, tail, a->unique == EACH_TEXT_ONCE);
            }
        }
    }
    return end_text_step(r, l->text ? begin_text(r, l, byte) : l);
}

/* ---- Ending a value. `done` holds the items that accepted it. ---- */

/* Adds an item to those that accept. Only its node and its registers are read again. */
static inline void add_accepting(const run *r, level *done, const item *it) {
    item *kept = item_at(r, done, done->size++);
    kept->node = it->node;
    if (r->g->has_registers) copy_registers(r->g, kept, it);
}

static inline const item *accepted_by(const run *r, uint32_t choice, const level *done) {
    const choice_node *c = node_at(r->g, choice);
    for (uint32_t i = 0; i < done->size; i++)
        for (uint32_t k = 0, node = item_at(r, done, i)->node; k < c->count; k++)
            if (c->alternatives[k] == node) return item_at(r, done, i);
    return NULL;
}

/* Drafts a parent's item as it is after the value. */
static inline item *draft_after(const run *r, level *l, const item *parent, const item *value) {
    item *it = draft(r, l, parent);
    it->slot = 0;
    if (r->g->has_registers) return_registers(r->g, it, value);
    return it;
}

/* The new parent level is written above `done`, and then moved into its place. */
static const level *leave_value(run *r, level *done) {
    if (!done->size) return NULL;
    const level *from = parent_of(r, done);
    if (from->phase == ROOT_VALUE) return copy_level(r, from, ROOT_DONE, 0);
    if (from->phase == OBJECT_VALUE && from->size == 1 && !r->g->has_registers) {
        level *only = begin_phase(r, from, OBJECT_NEXT);
        draft(r, only, item_at(r, from, 0))->slot = 0;
        only->size = 1;
        return end_level(r, only);
    }
    end_level(r, done);
    level *l = begin_phase(r, from, from->phase == OBJECT_VALUE ? OBJECT_NEXT : ARRAY_NEXT);
    l->count += l->phase == ARRAY_NEXT;
    if (done->text) l->held = done->held;
    for (uint32_t i = 0; i < from->size; i++) {
        const item *it = item_at(r, from, i), *value;
        if (from->phase == OBJECT_VALUE) {
            if (!(value = accepted_by(r, slot_value(node_at(r->g, it->node), it->slot), done))) continue;
            draft_after(r, l, it, value);
            keep_unique(r, l);
            continue;
        }
        const array_node *a = node_at(r->g, it->node);
        for (uint32_t edge = edges_begin(a, it); edge < edges_end(a, it) && from->count < a->max; edge++) {
            if (!edge_is_open(a, it, edge) || !(value = accepted_by(r, array_edges(a)[edge].value, done))) continue;
            item *next = draft_after(r, l, it, value);
            next->position = array_edges(a)[edge].next;
            if (a->unique == EACH_EDGE_ONCE) set_bit(next->extra, edge);
            keep_unique(r, l);
        }
    }
    memmove(done, l, level_size(r, l));
    r->free = (uint8_t *)done;
    return end_level(r, done);
}

/* ---- Punctuation ---- */

static const level *step_close(run *r, const level *from, int is_object) {
    level *l = begin_level(r, from);
    for (uint32_t i = 0; i < from->size; i++) {
        const item *it = item_at(r, from, i);
        const void *node = node_at(r->g, it->node);
        if (is_object ? object_can_close(node, it, from->count) : array_can_close(node, it, from->count))
            add_accepting(r, l, it);
    }
    return leave_value(r, l);
}

static const level *step_comma(run *r, const level *from, int is_object) {
    level *l = begin_phase(r, from, is_object ? OBJECT_COMMA : ARRAY_VALUE);
    for (uint32_t i = 0; i < from->size; i++) {
        const item *it = item_at(r, from, i);
        const void *node = node_at(r->g, it->node);
        if (is_object ? object_can_continue(r, node, it, from) : array_can_continue(r, node, it, from))
            draft(r, l, it), l->size++;
    }
    return end_level(r, l);
}

/* ---- Keys ---- */

static const level *begin_key(run *r, const level *from) {
    level *l = begin_phase(r, from, IN_KEY);
    for (uint32_t i = 0; i < from->size; i++) {
        const item *it = item_at(r, from, i);
        const object_node *o = node_at(r->g, it->node);
        window w = window_of(o, it, from->count);
        for (uint32_t c = 0; c <= o->class_count; c++) {
            if (!(c ? class_allowed(r, o, it, from, w, classes_of(o) + c - 1) : any_key_allowed(o, it, w))) continue;
            item *next = draft(r, l, it);
            next->slot = c ? o->usable + c - 1 : DECLARED;
            next->high = names_of(r->g, o)->count;
            l->text |= c;
            keep(r, l);
        }
    }
    return end_level(r, l->text ? begin_text(r, l, '"') : l);
}

static inline level *begin_colon(run *r, const level *key) {
    level *l = begin_phase(r, key, OBJECT_COLON);
    l->count++;
    l->characters = l->bytes = l->text = l->near = l->loose = 0;
    return l;
}

static const level *end_key(run *r, const level *from) {
    int is_repeated = text_is_held(r, from), is_undeclared = 0;
    uint32_t held = from->text && !is_repeated ? hold_text(r, from) : 0;
    level *l = begin_colon(r, from);
    for (uint32_t i = 0; i < from->size; i++) {
        item *it = draft(r, l, item_at(r, from, i));
        const object_node *o = node_at(r->g, it->node);
        uint32_t slot = it->slot;
        int declared = literals_step(names_of(r->g, o), &it->low, &it->high, from->bytes, '"');
        if (slot == DECLARED) {
            if (!declared || !key_allowed(o, it, window_of(o, it, from->count), slot = keys_by_name(o)[it->low])) continue;
        } else if (declared || !lexer_accepts(node_at(r->g, slot_class(o, slot)->lexer), it->state, from->characters) || is_repeated) {
            continue;
        }
        is_undeclared |= slot >= o->usable;
        take_slot(o, it, slot);
        keep_unique(r, l);
    }
    if (is_undeclared && held) l->held = held;
    return end_level(r, l);
}

static inline int key_item_step(const run *r, item *it, const level *l, uint8_t byte, int32_t code) {
    const object_node *o = node_at(r->g, it->node);
    if (it->low < it->high) literals_step(names_of(r->g, o), &it->low, &it->high, l->bytes - 1, byte);
    if (it->slot == DECLARED) return it->low < it->high && any_name_allowed(r->g, o, it, window_of(o, it, l->count));
    return (it->state = lexer_step(node_at(r->g, slot_class(o, it->slot)->lexer), it->state, l, code)) != NONE;
}

/* ---- Strings and bare lexemes ---- */

static inline int lexeme_may_end(const mw_grammar *g, const level *l, const item *it) {
    if (kind_of(g, it->node) == N_ORDERED) return !ordered_item_way(g, it, l->characters).cost;
    return lexer_accepts(node_at(g, it->node), it->state, l->characters);
}

static const level *end_lexeme(run *r, const level *from) {
    int is_repeated = text_is_held(r, from), is_unique = 0;
    uint32_t held = from->text && !is_repeated ? hold_text(r, from) : 0;
    level *l = begin_level(r, from);
    for (uint32_t i = 0; i < from->size; i++) {
        const item *it = item_at(r, from, i);
        uint32_t low = it->low, high = it->high;
        if (is_repeated && it->marks) continue;
        if (kind_of(r->g, it->node) == N_LITERALS ? literals_step(node_at(r->g, it->node), &low, &high, from->bytes, '"')
                                                  : lexeme_may_end(r->g, from, it))
            add_accepting(r, l, it), is_unique |= it->marks != 0;
    }
    l->held = held, l->text = is_unique && held;
    return leave_value(r, l);
}

/* The state after a closing quote that this item alone accepts, whatever the text, which is therefore not held. */
static inline const level *close_alone(run *r, const level *from, const item *it) {
    level *l = from->phase == IN_KEY ? begin_colon(r, from) : begin_level(r, from);
    item *taken = draft(r, l, it);
    l->size = 1, l->text = 0;
    if (from->phase != IN_KEY) return leave_value(r, l);
    take_slot(node_at(r->g, it->node), taken, it->slot);
    return end_level(r, l);
}

static inline const level *step_text(run *r, const level *from, uint8_t byte) {
    level *l = begin_level(r, from);
    int32_t code = read_byte(l, byte);
    if (code == INVALID) return NULL;
    if (code == CLOSING_QUOTE) return from->phase == IN_KEY ? end_key(r, from) : end_lexeme(r, from);
    l->bytes++;
    if (l->text) extend_text(r, l, byte);
    for (uint32_t i = 0; i < from->size; i++) {
        item *it = draft(r, l, item_at(r, from, i));
        const void *node = node_at(r->g, it->node);
        if (l->phase == IN_KEY) l->size += (uint16_t)key_item_step(r, it, l, byte, code);
        else if (*(const uint32_t *)node == N_LITERALS) l->size += (uint16_t)literals_step(node, &it->low, &it->high, from->bytes, byte);
        else l->size += (it->state = lexer_step(node, it->state, l, code)) != NONE;
    }
    return end_text_step(r, l);
}

static const level *step_bare(run *r, const level *from, uint8_t byte) {
    level *l = begin_level(r, from);
    l->characters++;
    if (l->text) extend_text(r, l, byte);
    for (uint32_t i = 0; i < from->size; i++) {
        item *it = draft(r, l, item_at(r, from, i));
        if (kind_of(r->g, it->node) == N_ORDERED) l->size += (uint16_t)ordered_step(r->g, it, l->characters, byte);
        else l->size += (it->state = lexer_step(node_at(r->g, it->node), it->state, l, byte)) != NONE;
    }
    return end_text_step(r, l);
}

static inline int ends_bare(uint8_t byte) { return byte == ',' || byte == '}' || byte == ']' || is_whitespace(byte); }

static inline const level *step_structure(run *r, const level *l, uint8_t byte) {
    if (l->phase == IN_BARE) {
        if (!ends_bare(byte)) return step_bare(r, l, byte);
        if (!(l = end_lexeme(r, l))) return NULL;
    }
    if (r->g->fixed_whitespace) {
        if (owes_space(r->g, l)) return byte == ' ' ? copy_level(r, l, l->phase, 1) : NULL;
    } else if (is_whitespace(byte)) {
        return l->whitespace < MAX_WHITESPACE && l->phase != ROOT_DONE ? copy_level(r, l, l->phase, (uint8_t)(l->whitespace + 1)) : NULL;
    }
    switch (l->phase) {
    case OBJECT_OPEN: return byte == '"' ? begin_key(r, l) : byte == '}' ? step_close(r, l, 1) : NULL;
    case OBJECT_COMMA: return byte == '"' ? begin_key(r, l) : NULL;
    case OBJECT_COLON: return byte == ':' ? copy_level(r, l, OBJECT_VALUE, 0) : NULL;
    case OBJECT_NEXT: return byte == ',' ? step_comma(r, l, 1) : byte == '}' ? step_close(r, l, 1) : NULL;
    case ARRAY_NEXT: return byte == ',' ? step_comma(r, l, 0) : byte == ']' ? step_close(r, l, 0) : NULL;
    case ARRAY_OPEN: return byte == ']' ? step_close(r, l, 0) : enter_value(r, l, byte);
    case ROOT_DONE: return NULL;
    default: return enter_value(r, l, byte);
    }
}

static inline const level *step(run *r, const level *l, uint8_t byte) {
    return in_text(l) ? step_text(r, l, byte) : step_structure(r, l, byte);
}

/* Takes a run of plain ASCII at once. What holds of a text at its end held all the way, so it is checked only there. */
static const level *step_plain(run *r, const level *from, const uint8_t *text, uint32_t length) {
    level *l = begin_level(r, from);
    l->characters += length, l->bytes += length, l->loose = 0;
    if (l->text && text_length(from) < KEPT_BYTES) {
        for (uint32_t i = 0, at = text_length(from); i < length && at < KEPT_BYTES; i++) r->block[l->text + at++] = text[i];
        if (l->near) l->near = (uint8_t)is_near(r, holder_of(r, l)->held, r->block + l->text, text_length(l));
    }
    for (uint32_t i = 0; i < from->size; i++) {
        item *it = draft(r, l, item_at(r, from, i));
        const lexer_node *x = lexer_of(r->g, l, it);
        if (it->low < it->high) literals_follow(literals_of(r->g, l, it), &it->low, &it->high, from->bytes, text, length);
        if (!x) {
            const object_node *o = node_at(r->g, it->node);
            l->size += it->low < it->high && (l->phase != IN_KEY || any_name_allowed(r->g, o, it, window_of(o, it, l->count)));
        } else if (x->flags & LEXER_FREE) {
            l->size += (uint64_t)from->characters + length <= x->max;
        } else {
            for (uint32_t at = 0; at < length && it->state != NONE; at++) it->state = lexer_follow(x, it->state, text[at]);
            l->size += (uint16_t)can_end_in_time(x, it->state, l->characters);
        }
    }
    return end_text_step(r, l);
}

static const level *step_bytes(run *r, const level *l, const uint8_t *at, const uint8_t *end) {
    if (at == end) return NULL;
    while (l && at < end) {
        const uint8_t *plain = at;
        if (in_text(l) && !l->pending)
            while (at < end && *at < 0x80 && !is_escaped(*at)) at++;
        l = at > plain ? step_plain(r, l, plain, (uint32_t)(at - plain)) : step(r, l, *at++);
    }
    return l;
}

static inline const level *step_token(run *r, const level *l, uint32_t token) {
    const mw_vocabulary *v = r->g->vocabulary;
    return step_bytes(r, l, v->token_bytes + v->token_offsets[token], v->token_bytes + v->token_offsets[token + 1]);
}

/* Moves the levels of this stack that lie at or above `floor` down, so that they follow one another from `floor`; or,
 * if `onto_parent`, from the end of the innermost level below it. */
static const level *settle(run *r, const level *l, uint8_t *floor, int onto_parent) {
    if ((const uint8_t *)l < floor) {
        r->free = onto_parent ? (uint8_t *)l + level_size(r, l) : floor;
        return l;
    }
    uint32_t parent = 0;
    if (l->depth) parent = (uint32_t)((const uint8_t *)settle(r, parent_of(r, l), floor, onto_parent) - r->block);
    else r->free = onto_parent ? r->block + sizeof(mw_matcher) : floor;
    uint32_t held = settle_held(r, l->held, floor, onto_parent), text = l->text;
    if (text && (onto_parent || r->block + text >= floor)) {
        if (r->free != r->block + text) memmove(r->free, r->block + text, KEPT_BYTES);
        text = offset_of(r, r->free), r->free += KEPT_BYTES;
    }
    level *moved = r->free == (const uint8_t *)l ? (level *)r->free : memmove(r->free, l, level_size(r, l));
    moved->parent = parent, moved->held = held, moved->text = text;
    return end_level(r, moved);
}

static int is_final(const run *r, const level *l) {
    if (l->phase != IN_RAW && !(l->phase == IN_BARE && l->depth == 1)) return l->phase == ROOT_DONE;
    for (uint32_t i = 0; i < l->size && !l->pending; i++)
        if (lexeme_may_end(r->g, l, item_at(r, l, i))) return 1;
    return 0;
}
