/* The two recognisers of a lexeme: a DFA over code points with a length counter, and a sorted list of literals. */

/* ---- Lexers ---- */

static inline uint32_t edge_holding(const lexer_edge *edges, uint32_t count, uint32_t code) {
    uint32_t at = 0;
    while (count > 1) {
        uint32_t half = count / 2;
        at += edges[at + half].start <= code ? half : 0;
        count -= half;
    }
    return at;
}

static inline uint32_t edge_end(const lexer_state *s, const lexer_edge *edges, uint32_t i) {
    return i + 1 < s->edge_count ? edges[i + 1].start - 1 : 0x10FFFF;
}

static inline int can_end_in_time(const lexer_node *x, uint32_t state, uint32_t characters) {
    return state != NONE && (uint64_t)characters + x->states[state].fewest <= x->max;
}

static inline uint32_t lexer_follow(const lexer_node *x, uint32_t state, uint32_t code) {
    const lexer_state *s = x->states + state;
    const lexer_edge *edges = edges_of(x, s);
    return target_of(x, s, edges[edge_holding(edges, s->edge_count, code)].slot);
}

static inline int lexer_accepts(const lexer_node *x, uint32_t state, uint32_t characters) {
    return x->states[state].accepts && characters >= x->min;
}

/* The compiler leaves a minimum to the counter only if every state can end at any length from its fewest up. */
static inline uint64_t lexer_cost(const lexer_node *x, uint32_t state, uint32_t characters) {
    uint32_t missing = x->min > characters ? x->min - characters : 0;
    return x->states[state].fewest >= missing ? x->states[state].cost : (uint64_t)missing * x->widest;
}

/* The code points that the current character may become, edge by edge. */
typedef struct { const lexer_node *x; const lexer_state *s; uint32_t edge, from, to, low, high, target; } edge_cursor;

static inline edge_cursor open_edges(const lexer_node *x, uint32_t state, const level *l) {
    edge_cursor c = {x, x->states + state, 0, 0, 0x10FFFF, 0, 0, 0};
    narrow_range(l, &c.from, &c.to);
    if (c.from) c.edge = edge_holding(edges_of(x, c.s), c.s->edge_count, c.from);
    return c;
}

static inline int next_edge(edge_cursor *c) {
    const lexer_edge *edges = edges_of(c->x, c->s);
    while (c->edge < c->s->edge_count && edges[c->edge].start <= c->to) {
        uint32_t i = c->edge++;
        c->target = target_of(c->x, c->s, edges[i].slot);
        c->low = max32(edges[i].start, c->from), c->high = min32(edge_end(c->s, edges, i), c->to);
        if (c->target != NONE) return 1;
    }
    return 0;
}

/* The fewest characters that must follow the unfinished one, or NONE. */
static uint32_t fewest_after(const lexer_node *x, uint32_t state, const level *l) {
    uint32_t fewest = NONE;
    for (edge_cursor c = open_edges(x, state, l); fewest && next_edge(&c);)
        if (x->states[c.target].fewest < fewest && (in_utf8(l) || finish_character(l, c.low, c.high, 0).cost < FAR))
            fewest = x->states[c.target].fewest;
    return fewest;
}

/* The state after the byte that gave `code` and left the decoder as in `l`, or NONE. */
static inline uint32_t lexer_step(const lexer_node *x, uint32_t state, const level *l, int32_t code) {
    if (x->flags & LEXER_FREE) return l->characters <= x->max && !(l->loose && (l->phase == IN_KEY || l->text)) ? state : NONE;
    if (l->loose) return NONE;
    if (code == UNFINISHED) {
        uint32_t fewest = fewest_after(x, state, l);
        return fewest != NONE && (uint64_t)l->characters + fewest <= x->max ? state : NONE;
    }
    state = lexer_follow(x, state, (uint32_t)code);
    return can_end_in_time(x, state, l->characters) ? state : NONE;
}

/* To the end of the lexeme, its closing quote aside. */
static way lexer_way(const mw_grammar *g, const lexer_node *x, uint32_t state, const level *l) {
    way best = {FAR, 0};
    if (!l->pending && lexer_accepts(x, state, l->characters)) return way_of(0, '"');
    if (l->pending && l->loose) {
        best = finish_loose_escape(l);
        return way_of(best.cost + lexer_cost(x, state, l->characters), best.byte);
    }
    uint32_t characters = l->characters + !l->pending;
    for (edge_cursor c = open_edges(x, state, l); next_edge(&c);) {
        uint64_t rest = lexer_cost(x, c.target, characters);
        if (rest + 1 >= best.cost || !can_end_in_time(x, c.target, characters)) continue;
        way first = finish_character(l, c.low, c.high, g->vocabulary->filler);
        offer(&best, first.cost + rest, first.byte);
    }
    return best;
}

/* ---- Literals. [low, high) are those that agree with the `at` bytes so far. ---- */

static inline uint32_t literal_length(const literals_node *n, uint32_t i) { return n->offsets[i + 1] - n->offsets[i]; }

static inline const uint8_t *literal_text(const literals_node *n, uint32_t i) { return (const uint8_t *)(n->offsets + n->count + 1) + n->offsets[i]; }
static inline int literal_byte(const literals_node *n, uint32_t i, uint32_t at) { return at < literal_length(n, i) ? literal_text(n, i)[at] : -1; }

/* The first literal whose next byte is above `byte`. */
static inline uint32_t literals_above(const literals_node *n, uint32_t low, uint32_t high, uint32_t at, int byte) {
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (literal_byte(n, middle, at) <= byte) low = middle + 1;
        else high = middle;
    }
    return low;
}

static inline int literals_step(const literals_node *n, uint32_t *low, uint32_t *high, uint32_t at, uint8_t byte) {
    if (*high - *low == 1) {
        if (literal_byte(n, *low, at) == byte) return 1;
    } else {
        *low = literals_above(n, *low, *high, at, byte - 1);
        int is_alone = *low + 1 < *high && literal_byte(n, *low + 1, at) > byte; /* as most are, after a byte or two */
        *high = is_alone ? *low + (literal_byte(n, *low, at) == byte) : literals_above(n, *low, *high, at, byte);
        if (*low < *high) return 1;
    }
    *low = *high = 0;
    return 0;
}

/* The same for several bytes. */
static inline void literals_follow(const literals_node *n, uint32_t *low, uint32_t *high, uint32_t at, const uint8_t *text, uint32_t length) {
    uint32_t first = *low, end = *high, done = 0, differ = 0;
    for (; end - first > 1 && done < length; done++) literals_step(n, &first, &end, at + done, text[done]);
    if (first < end && (uint64_t)at + length > literal_length(n, first)) differ = done < length;
    else if (first < end)
        for (const uint8_t *rest = literal_text(n, first) + at; done < length; done++) differ |= rest[done] ^ text[done];
    *low = differ ? 0 : first, *high = differ ? 0 : end;
}
