/* The distance to the end.
 *
 * Every state has a cheapest next byte, which lowers its cost. Following those bytes gives the shortest completion.
 * As the byte depends on the state alone, the completion after part of it is the rest of it. The distance is the
 * fewest tokens that spell the completion (a shortest path over the token trie), so the first of them always lowers it.
 */

enum { MAX_COMPLETION = 1 << 24 };

static way item_way(const run *r, const level *l, const item *it) {
    const mw_grammar *g = r->g;
    const void *node = node_at(g, it->node);
    const choice_node *value = node;
    way best = {FAR, 0};
    switch (l->phase) {
    case ROOT_VALUE: return way_of(value->cost, (uint8_t)value->first_byte);
    case ROOT_DONE: return way_of(0, 0);
    case OBJECT_OPEN:
    case OBJECT_COMMA:
        if (l->phase == OBJECT_OPEN && object_can_close(node, it, 0)) return way_of(1, '}');
        return way_of(object_next_member(g, node, it, l->count), '"');
    case OBJECT_COLON:
    case OBJECT_VALUE:
        value = node_at(g, slot_value(node, it->slot));
        best = way_of(value->cost + object_rest(g, node, it, l->count, NONE), (uint8_t)value->first_byte);
        return l->phase == OBJECT_COLON ? way_of(best.cost + separator(g), ':') : best;
    case OBJECT_NEXT: return way_of(object_rest(g, node, it, l->count, NONE), object_can_close(node, it, l->count) ? '}' : ',');
    case ARRAY_OPEN: return array_can_close(node, it, 0) ? way_of(1, ']') : array_next_item(g, node, it, 0);
    case ARRAY_VALUE: return array_next_item(g, node, it, l->count);
    case ARRAY_NEXT: return way_of(array_rest(g, node, it, l->count, NONE), array_can_close(node, it, l->count) ? ']' : ',');
    case IN_KEY: return key_way(g, node, it, l);
    default:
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

/* The fewest tokens for the completion, or for its first character alone. Past `limit`, it returns limit + 1.
 * A token that begins inside a character may not reach past it, so that the two parts add up. */
static uint32_t count_tokens(run *r, completion *c, uint32_t limit, int one_character) {
    const mw_vocabulary *v = r->g->vocabulary;
    spelling *open = spellings_of(r);
    uint32_t count = 0, best = 0;
    while (!one_character || c->l->pending) {
        if (best != NONE) {
            spelling fresh = {0, best + 1, c->l->pending != 0};
            open[count++] = fresh;
        }
        int byte = next_completion_byte(r, c);
        if (byte < 0) return byte == COMPLETED ? best : NONE;
        uint32_t kept = 0, least = NONE;
        best = NONE;
        for (uint32_t i = 0; i < count; i++) {
            spelling s = open[i];
            if ((s.node = find_child(v, s.node, (uint8_t)byte)) == NONE) continue;
            if (ends_token(v, s.node)) best = min32(best, s.tokens);
            least = min32(least, s.tokens);
            if (!s.split || c->l->pending) open[kept++] = s;
        }
        count = kept;
        if (least > limit) return least == NONE ? NONE : limit + 1;
    }
    return best;
}
