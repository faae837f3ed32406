/* The mask of a state, the budget aside: a base, its flips, and a short walk for the tokens that depend on the stack. */

static inline int token_survives(run *r, const level *l, uint32_t token) {
    uint8_t *mark = r->free;
    int survives = step_token(r, l, token) != NULL;
    r->free = mark;
    return survives;
}

/* words = from & (the string tokens of at most `characters`); with no `from`, those tokens. */
static inline void cut_to_length(const mw_vocabulary *v, uint32_t *words, const uint32_t *from, uint32_t characters) {
    const uint32_t *base = base_mask(v, min32(characters, BASE_STRING));
    if (from) vectors()->intersect(words, from, base, v->mask_words);
    else copy_mask(v, words, base);
    if (characters > LONGEST_BASE)
        for (uint32_t i = 0; i < v->long_count && v->long_tokens[2 * i + 1] > characters; i++) clear_bit(words, v->long_tokens[2 * i]);
}

static inline void add_mask(const mw_vocabulary *v, uint32_t *words, const uint32_t *more) {
    for (uint32_t i = 0, count = v->mask_words; i < count; i++) words[i] |= more[i];
}

static inline const level *lone_item(run *r, const level *l, const item *it) {
    level *lone = begin_level(r, l);
    draft(r, lone, it), lone->size = 1;
    return end_level(r, lone);
}

enum { CROWDED_SHARE = 128, DOUBTFUL_SHARE = 64 };

/* Whether the mask has more than `most` tokens that are not in `except`, which may be NULL. */
static int has_more_than(const mw_vocabulary *v, const uint32_t *words, const uint32_t *except, uint32_t most) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < v->mask_words && count <= most; i++)
        for (uint32_t bits = except ? words[i] & ~except[i] : words[i]; bits; bits &= bits - 1) count++;
    return count > most;
}

/* Writes the tokens that leave one item inside its lexeme. */
static void staying_tokens(run *r, const level *l, const item *it, const lexer_node *x, uint32_t *words, int preset) {
    const mw_vocabulary *v = r->g->vocabulary;
    uint32_t room = room_of(x, l);
    if (x->flags & LEXER_FREE) {
        if (preset) copy_mask(v, words, base_mask(v, BASE_IN_STRING));
        else cut_to_length(v, words, NULL, room);
        uint32_t spaced = preset && r->g->fixed_whitespace ? find_child(v, v->exit_root, '\n') : NONE;
        if (spaced != NONE)
            for (uint32_t at = first_entry(v, spaced), end = first_entry(v, spaced + 1); at < end; at++) clear_bit(words, TOKEN_OF(v->entries[at]));
        for (uint32_t i = 0; l->phase == IN_STRING && !l->text && i < v->loose_count; i++)
            if (v->loose_tokens[2 * i + 1] <= room) set_bit(words, v->loose_tokens[2 * i]);
        return;
    }
    const mask_node *m = node_at(r->g, x->states[it->state].mask);
    if (m->base == FROM_NOTHING) copy_mask(v, words, NULL);
    else if (m->base == FROM_PACK) cut_to_length(v, words, NULL, m->cap);
    else if (m->cap != NONE) cut_to_length(v, words, ((const bits_node *)node_at(r->g, m->base))->words, m->cap);
    else copy_mask(v, words, ((const bits_node *)node_at(r->g, m->base))->words);
    for (uint32_t i = 0, count = m->flip_count; i < count; i++) words[m->flips[i] / 32] ^= 1u << m->flips[i] % 32;
    if (room >= m->reach) return;

    /* Near maxLength, a token must leave room for the characters that the pattern still needs. */
    cut_to_length(v, words, words, room > m->least_left ? room - m->least_left : 0);
    if (m->least_left == m->most_left) return;
    const uint32_t *safe = base_mask(v, room > m->most_left ? min32(room - m->most_left, LONGEST_BASE) : 0);
    if (!takes_detours(v) && ((const mw_matcher *)r->block)->budget &&
        (has_more_than(v, words, safe, v->size / DOUBTFUL_SHARE) || (r->costing && staying_bound(r, l, it, CANONICAL_REST, 0) > r->limit))) {
        r->has_doubtful = 1; /* a scan is quicker, or the budget needs one anyway */
        return;
    }
    uint8_t *mark = r->free;
    const level *lone = lone_item(r, l, it);
    uint8_t *above = r->free;
    uint32_t first_bytes[8] = {0};
    for (uint32_t byte = 0; byte < 256; byte++, r->free = above)
        if (step_text(r, lone, (uint8_t)byte)) set_bit(first_bytes, byte);
    for (uint32_t i = 0; i < v->mask_words; i++) {
        for (uint32_t bits = words[i] & ~safe[i]; bits; bits &= bits - 1) {
            uint32_t token = 32 * i + lowest_bit(bits), at = v->token_offsets[token];
            if ((uint64_t)v->token_offsets[token + 1] - at + m->most_left <= room) continue;
            if (at == v->token_offsets[token + 1] || !has_bit(first_bytes, v->token_bytes[at]) || !token_survives(r, lone, token)) clear_bit(words, token);
        }
    }
    r->free = mark;
}

/* Only a few tokens can end inside a loose escape. Where those might not fit, it tries them. */
static inline void note_staying_tokens(walker *w, const level *l, const item *it, const lexer_node *x) {
    run *r = w->r;
    const mw_vocabulary *v = r->g->vocabulary;
    if (!r->costing || w->worst > r->limit) return;
    uint64_t bound = staying_bound(r, l, it, CANONICAL_REST, 0);
    if (x->flags & LEXER_FREE && l->phase == IN_STRING && !l->text) {
        if (bound + LOOSE_REST - CANONICAL_REST <= r->limit) bound += LOOSE_REST - CANONICAL_REST;
        else for (uint32_t i = 0; i < v->loose_count && bound <= r->limit; i++) retry(w, v->loose_tokens[2 * i]);
    }
    note_cost(w, bound);
}

static inline uint32_t least_before_quote(const run *r, const level *l, const item *it, const lexer_node *x) {
    uint32_t low = it->low, high = it->high;
    if (x->min > l->characters) return x->min - l->characters;
    if ((l->phase == IN_KEY || it->marks) && text_is_held(r, l)) return 1;
    return low < high && literals_step(literals_of(r->g, l, it), &low, &high, l->bytes, '"');
}

/* Whether the item takes every token that stays inside, and nearly all that close it and add at most whitespace. */
static inline int is_wide_open(const run *r, const level *l, const lexer_node *x) {
    return x->flags & LEXER_FREE && room_of(x, l) >= r->g->vocabulary->longest_token && l->characters + 1ull >= x->min && l->depth > (l->phase == IN_STRING);
}

/* Sets the tokens that take one item through its closing quote. */
static void leaving_tokens(walker *w, const level *l, const item *it, const lexer_node *x, exit_list *list, int preset) {
    run *r = w->r;
    const uint32_t *only = NULL;
    if (!(x->flags & LEXER_FREE)) {
        uint32_t exits = ((const mask_node *)node_at(r->g, x->states[it->state].mask))->exits;
        if (exits == NONE) return;
        only = ((const bits_node *)node_at(r->g, exits))->words;
    }
    uint8_t *mark = r->free;
    int known = list && list->count != EXITS_UNKNOWN && list->worst <= r->limit;
    const level *after = known ? NULL : close_alone(r, l, it);
    if (known || after) walk_exits(w, after, l, least_before_quote(r, l, it, x), room_of(x, l), only, list, preset);
    r->free = mark;
}

/* The item's lexer, if the pack or the artifact holds its mask. */
static inline const lexer_node *stored_lexer(const mw_grammar *g, const level *l, const item *it) {
    const lexer_node *x = lexer_of(g, l, it);
    if (!x || x->flags & LEXER_FREE) return x;
    return x->states[it->state].mask == NONE ? NULL : x;
}

static inline int ends_literal(const run *r, const level *l) {
    for (uint32_t i = 0; i < l->size; i++) {
        const item *it = item_at(r, l, i);
        uint32_t low = it->low, high = it->high;
        if (low < high && literals_step(literals_of(r->g, l, it), &low, &high, l->bytes, '"')) return 1;
    }
    return 0;
}

static void text_mask(walker *w, const level *l) {
    run *r = w->r;
    const mw_vocabulary *v = r->g->vocabulary;
    const lexer_node *last = NULL;
    uint32_t last_state = 0, lexers = 0, stored = 0;
    for (uint32_t i = 0; i < l->size; i++) {
        lexers += lexer_of(r->g, l, item_at(r, l, i)) != NULL;
        stored += stored_lexer(r->g, l, item_at(r, l, i)) != NULL;
    }
    if (!stored) {
        copy_mask(v, w->words, NULL);
        walk(w, 0, l, ANY_NODE);
        return;
    }

    for (uint32_t i = 0; i < l->size; i++) {
        const item *it = item_at(r, l, i);
        const lexer_node *x = stored_lexer(r->g, l, it);
        if (!x) continue;
        int preset = !last && is_wide_open(r, l, x);
        if (!last) {
            staying_tokens(r, l, it, x, w->words, preset);
        } else if (x != last || it->state != last_state) {
            staying_tokens(r, l, it, x, scratch_mask(r, 1), 0);
            add_mask(v, w->words, scratch_mask(r, 1));
        }
        last = x, last_state = it->state;
        note_staying_tokens(w, l, it, x);
        leaving_tokens(w, l, it, x, lexers == 1 ? &((mw_matcher *)r->block)->exits : NULL, preset);
    }

    /* A free string has set every token that stays inside a literal; then only those that close one are left. */
    int covered = stored == lexers && free_item(r, l, v->longest_token);
    if (stored < l->size && (!covered || ends_literal(r, l))) {
        level *others = begin_level(r, l);
        for (uint32_t i = 0; i < l->size; i++)
            if (!stored_lexer(r->g, l, item_at(r, l, i))) draft(r, others, item_at(r, l, i)), others->size++;
        end_level(r, others);
        const level *closed = covered ? step_text(r, others, '"') : NULL;
        if (closed) walk_exits(w, closed, NULL, 0, 0, NULL, NULL, 0);
        if (!covered) walk(w, 0, others, ANY_NODE);
    }

    for (uint32_t i = 0; i < v->odd_count; i++) retry(w, v->odd_tokens[i]);
    /* A free string with room for one more character can always be made to differ, so only its quote is in doubt. */
    if (l->near) follow_held(w, 0, holder_of(r, l)->held, l, l->size == 1 && l->bytes < KEPT_BYTES / 4 && v->longest_token <= KEPT_BYTES / 2 && free_item(r, l, v->longest_token + 1) ? QUOTED : ANY_NODE, retry);
    for (uint32_t i = 0; i < l->size; i++) {
        const item *it = item_at(r, l, i);
        int twin = i && item_at(r, l, i - 1)->node == it->node;
        if (it->low < it->high && !twin && (covered || l->phase == IN_KEY))
            retry_literals(w, literals_of(r->g, l, it), it->low, it->high, l->bytes, l->bytes, 0);
    }
}

/* Whether any whitespace may come, and then a string with any short text. */
static inline int is_before_free_string(run *r, const level *l) {
    if (l->phase >= IN_BARE || l->whitespace || r->g->fixed_whitespace) return 0;
    if (l->phase == OBJECT_VALUE && l->size == 1 && l->depth < r->g->max_depth) {
        const choice_node *value = node_at(r->g, slot_value(node_at(r->g, item_at(r, l, 0)->node), item_at(r, l, 0)->slot));
        for (uint32_t i = 0; i < value->count; i++) {
            const lexer_node *x = node_at(r->g, value->alternatives[i]);
            if (x->kind == N_STRING && x->flags & LEXER_FREE && x->max >= BULK_CHARACTERS) return 1;
        }
        return 0;
    }
    if (!(roles_taken(r, l) & B_QUOTE) || (in_object(l) && l->size == 1 && !((const object_node *)node_at(r->g, item_at(r, l, 0)->node))->class_count)) return 0;
    uint8_t *mark = r->free;
    const level *inside = step_structure(r, l, '"');
    r->free = mark;
    return inside && bulk_item(r, inside);
}

static inline int takes_blanks(const run *r, const level *l) {
    if (in_text(l) || l->phase == ROOT_DONE || r->g->fixed_whitespace || l->whitespace > MAX_WHITESPACE - SHORT_WHITESPACE) return 0;
    return l->phase != IN_BARE || (l->depth > 1 && !l->near && lexeme_may_end(r->g, l, item_at(r, l, 0)));
}

static inline void write_blanks(const mw_vocabulary *v, uint32_t *words) {
    const uint32_t (*at)[2] = v->blank_words, (*end)[2] = at + v->blank_count;
    for (; end - at >= 8; at += 8)
        for (int i = 0; i < 8; i++) words[(uint32_t)wide(at[i])] = (uint32_t)(wide(at[i]) >> 32);
    for (; at < end; at++) words[at[0][0]] = at[0][1];
}

/* Returns a bound on the distance after any token of the mask, if the run is costing. */
static uint64_t automaton_mask(run *r, const level *l, uint32_t *words) {
    const mw_vocabulary *v = r->g->vocabulary;
    walker w = {.r = r, .top = l, .words = words, .most = 255};
    uint8_t *mark = r->free;
    const item *it;
    if (in_text(l) && !l->pending) {
        text_mask(&w, l);
    } else if (l->pending == AFTER_BACKSLASH && l->phase == IN_STRING && !l->text && (it = free_item(r, l, v->longest_token))) {
        copy_mask(v, words, base_mask(v, BASE_ESCAPED));
        note_staying(&w, l, it, LOOSE_REST);
        walk(&w, 0, l, QUOTED);
    } else {
        w.preset = is_before_free_string(r, l);
        copy_mask(v, words, w.preset ? base_mask(v, BASE_BEFORE_STRING) : NULL);
        w.has_blanks = !w.preset && takes_blanks(r, l);
        if (w.has_blanks) write_blanks(v, words);
        if (!in_text(l)) w.most = (uint32_t)MAX_WHITESPACE - l->whitespace;
        if (!take_member(&w, v->shape_root, l)) walk(&w, in_text(l) ? 0 : v->shape_root, l, ANY_NODE);
    }
    r->free = mark;
    return w.worst;
}
