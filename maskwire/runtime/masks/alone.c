/* The walk inside a string that has one alternative, which is nearly every string. It follows the literals or the lexer
 * directly, and writes a level only where a token leaves the string or has more than plain ASCII. One bound then stands
 * for the distances of all the states that it passes; if that is over the limit, the general walk takes over. */

enum { FEW_LITERALS = 64, REMEMBERED_BYTES = 16 };

/* The level just before a literal's closing quote. */
static inline const level *before_quote(run *r, const level *l, const literals_node *n, uint32_t literal) {
    level *copy = (level *)copy_level(r, l, l->phase, 0);
    item *it = item_at(r, copy, 0);
    copy->bytes = literal_length(n, literal) - 1, it->low = literal, it->high = literal + 1;
    return copy;
}

/* From any place in the literals, the completion goes on through one of them. */
static uint64_t literals_bound(run *r, const level *l, const literals_node *n, const uint32_t *literals, uint32_t count) {
    const item *it = item_at(r, l, 0);
    const object_node *o = node_at(r->g, it->node);
    uint64_t worst = 0;
    for (uint32_t i = 0; i < count && worst <= r->limit; i++) {
        uint32_t key = l->phase == IN_KEY ? keys_by_name(o)[literals[i]] : 0, left = literal_length(n, literals[i]) - l->bytes;
        uint64_t bound = it->tail + (l->phase == IN_KEY ? object_rest(r->g, o, it, l->count + 1, key) + o->keys[key].cost - 1 - l->bytes : left), tokens;
        if (bound > r->limit && (tokens = bound_by_member(r, l, bound)) <= r->limit) bound = tokens;
        if (bound > r->limit && is_roomy(r->g, l->depth)) {
            uint8_t *mark = r->free;
            bound = bound_through(r, left, step_text(r, before_quote(r, l, n, literals[i]), '"'));
            r->free = mark;
        }
        if (bound > worst) worst = bound;
    }
    return worst;
}

/* Returns the number of literals that may come, or NONE if they are too many. */
static inline uint32_t list_literals(const run *r, const level *l, uint32_t literals[FEW_LITERALS]) {
    const item *it = item_at(r, l, 0);
    const object_node *o = node_at(r->g, it->node);
    uint32_t count = 0;
    if (l->phase != IN_KEY) {
        if (it->high - it->low > FEW_LITERALS) return NONE;
        for (uint32_t literal = it->low; literal < it->high; literal++) literals[count++] = literal;
        return count;
    }
    window w = window_of(o, it, l->count);
    name_cursor c = open_names(r->g, o, it, w);
    if (c.end - c.at > FEW_LITERALS) return NONE;
    if (!c.name_of_key && o->ordered == o->usable && w.optional) { /* the usual case, with no branch for each name */
        uint32_t span = w.end > it->position ? w.end - it->position : 0;
        for (const uint32_t *keys = keys_by_name(o); c.at < c.end; c.at++) literals[count] = c.at, count += keys[c.at] - it->position < span;
        return count;
    }
    for (uint32_t name; (name = next_allowed_name(&c, o, it, w)) != NONE;) literals[count++] = name;
    return count;
}

/* Notes that the last token of a node of the first trie is `length` bytes of a literal. */
static inline void see_token(const run *r, uint32_t node, const uint8_t *text, uint32_t length) {
    const mw_vocabulary *v = r->g->vocabulary;
    uint32_t token = TOKEN_OF(v->entries[first_entry(v, node + 1) - 1]);
    ((mw_matcher *)r->block)->seen[token % SEEN_TOKENS] = (seen_token){length << 24 | token, (uint32_t)(text - (const uint8_t *)r->g->words)};
}

static int walk_literals(walker *w, uint32_t root, const level *l) {
    run *r = w->r;
    const mw_vocabulary *v = r->g->vocabulary;
    const literals_node *n = literals_of(r->g, l, item_at(r, l, 0));
    uint32_t literals[FEW_LITERALS], count = list_literals(r, l, literals);
    if (count == NONE) return 0;
    for (uint32_t i = 0; i < count; i++)
        if (literal_length(n, literals[i]) <= l->bytes) return 0; /* only in a file whose literals are out of order */
    if (r->costing && w->worst <= r->limit) {
        uint64_t bound = w->member ? FAR : rough_cost(r, l);
        if (bound > r->limit && (bound = literals_bound(r, l, n, literals, count)) > r->limit) return 0;
        note_cost(w, bound);
    }
    /* A literal goes on from the node where it parts from the one before. */
    uint32_t path[REMEMBERED_BYTES + 1], depth = 0;
    const uint8_t *last = NULL;
    path[0] = root;
    for (uint32_t i = 0; i < count; i++) {
        const uint8_t *text = literal_text(n, literals[i]) + l->bytes;
        uint32_t quote = literal_length(n, literals[i]) - l->bytes - 1, at = 0;
        while (at < depth && at < quote && text[at] == last[at]) at++;
        uint32_t node = path[at], child;
        for (last = text, depth = at; at < quote && (node = find_child(v, node, text[at])) != NONE;) {
            if (++at <= REMEMBERED_BYTES) path[depth = at] = node;
            if (!ends_token(v, node)) continue;
            take_entries(w, node);
            if (!root && at <= EXTRA_OF(NONE)) see_token(r, node, text, at);
        }
        if (at < quote || (child = find_child(v, node, '"')) == NONE) continue;
        uint8_t *mark = r->free;
        follow_text(w, node, child, before_quote(r, l, n, literals[i]), ANY_NODE);
        r->free = mark;
    }
    return 1;
}

/* The first node from `child` to `end` whose label is at least `byte`, or `end`. */
static inline uint32_t first_child_from(const mw_vocabulary *v, uint32_t child, uint32_t end, uint32_t byte) {
    if (child == end || v->labels[end - 1] < byte) return end;
    for (uint32_t count = end - child, half; count > 1; count -= half) half = count / 2, child += v->labels[child + half - 1] < byte ? half : 0;
    return child;
}

/* `more` plain characters have taken the lexer of `l` to `state`. Children and edges are both sorted. States
 * share their edges and words stay among the letters, so the search begins at the parent's `edge` if it can. */
static void walk_lexer(walker *w, uint32_t node, uint32_t end, const level *l, const lexer_node *x, uint32_t state, uint32_t more, uint32_t edge) {
    run *r = w->r;
    const mw_vocabulary *v = r->g->vocabulary;
    const lexer_state *s = x->states + state;
    const lexer_edge *edges = edges_of(x, s);
    uint8_t *entry = r->free;
    level *here = NULL;
    if (edge >= s->edge_count) edge = 0;
    for (uint32_t child = first_child(v, node); child < end; child++) {
        uint8_t byte = v->labels[child];
        if (edges[edge].start > byte) edge = edge_holding(edges, edge, byte);
        while (edge + 1 < s->edge_count && edges[edge + 1].start <= min32(byte, 0x80)) edge++;
        uint32_t target = target_of(x, s, edges[edge].slot);
        if (target == NONE && (l->phase == IN_RAW || (byte != '"' && byte != '\\'))) {
            uint32_t next = edge + 1 < s->edge_count ? min32(edges[edge + 1].start, 0x80) : 0x100;
            if (l->phase != IN_RAW && byte < '\\') next = min32(next, byte < '"' ? '"' : '\\');
            if (next > byte) {
                child = first_child_from(v, child + 1, end, next) - 1;
                continue;
            }
        }
        if (byte < 0x80 && (l->phase == IN_RAW || !is_escaped(byte))) {
            if (!can_end_in_time(x, target, l->characters + more + 1)) continue;
            if (ends_token(v, child)) take_entries(w, child);
            if (l->text && text_length(l) + more < KEPT_BYTES) r->block[l->text + text_length(l) + more] = byte;
            if (first_child(v, child) < first_child(v, child + 1)) walk_lexer(w, child, first_child(v, child + 1), l, x, target, more + 1, edge);
        } else if (byte == '"' ? s->accepts != 0 : byte >= 0x20) {
            if (!here) {
                here = (level *)copy_level(r, l, l->phase, 0);
                here->characters += more, here->bytes += more, item_at(r, here, 0)->state = state;
            }
            follow_text(w, node, child, here, ANY_NODE);
        }
    }
    r->free = entry;
}

/* Takes the tokens below the node's children up to `end`. Returns 0 if it leaves them to the general walk. */
static int walk_alone(walker *w, uint32_t node, uint32_t end, const level *l) {
    run *r = w->r;
    const item *it = item_at(r, l, 0);
    const lexer_node *x = lexer_of(r->g, l, it);
    if (w->bytes_only) return 0;
    if (!x) return !l->text && walk_literals(w, node, l);
    if (it->low < it->high || x->flags & LEXER_FREE) return 0;
    if (r->costing && w->worst <= r->limit) {
        uint64_t bound = staying_bound(r, l, it, 0, 0);
        if (bound > r->limit && node >= r->g->vocabulary->shape_root) return 0;
        note_cost(w, bound); /* the first trie's tokens may be so many that the budget's own check is quicker */
    }
    walk_lexer(w, node, end, l, x, it->state, 0, 0);
    return 1;
}
