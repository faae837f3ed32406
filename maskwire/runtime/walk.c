/* A depth-first walk of a token trie beside the automaton, which sets the bit of every token that survives.
 *
 * The pack has three tries: all tokens by their bytes; tokens as read from outside a string; and tokens that close a
 * string, by what follows the quote. The last two merge runs of whitespace, and list at each opening quote the tokens
 * that stay inside. So a walk visits tens of nodes where the first trie would take thousands.
 */

typedef struct {
    run *r;
    uint32_t *words;
    uint32_t least, most;  /* the range of entries' extra byte to take: leading whitespace, or characters before the quote */
    const uint32_t *only;  /* if set, the exit entries to take */
    uint64_t worst;        /* with a budget, a bound on the cost after any token set */
} walker;

static inline uint32_t room_of(const lexer_node *x, const level *l) { return x->max - l->characters; }

static inline const item *free_item(const run *r, const level *l, uint32_t room) {
    for (uint32_t i = 0; i < l->size; i++) {
        const lexer_node *x = lexer_of(r->g, l, item_at(r, l, i));
        if (x && x->flags & LEXER_FREE && room_of(x, l) >= room) return item_at(r, l, i);
    }
    return NULL;
}

static inline void note_cost(walker *w, uint64_t cost) {
    if (cost > w->worst) w->worst = cost;
}

/* Bounds the bytes to the end of a lexeme after any token that stays inside it. Finishing a surrogate pair takes 11. */
static inline uint64_t staying_cost(const lexer_node *x, const level *l) {
    return 11 + 1 + x->worst + (x->min > l->characters ? (uint64_t)(x->min - l->characters) * x->widest : 0);
}

static inline void note_staying(walker *w, const level *l, const item *it) {
    if (!w->r->costing) return;
    uint64_t slack = l->phase == IN_KEY ? ((const object_node *)node_at(w->r->g, it->node))->slack : 0;
    note_cost(w, item_way(w->r, l, it).cost + it->tail + staying_cost(lexer_of(w->r->g, l, it), l) + slack);
}

static inline int take_entries(walker *w, uint32_t node) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    const uint32_t *entries = v->entries, *only = w->only;
    uint32_t *words = w->words, at = first_entry(v, node), end = first_entry(v, node + 1), last = w->most << 24 | TOKEN_OF(NONE);
    while (at < end && EXTRA_OF(entries[at]) < w->least) at++;
    while (at < end && entries[end - 1] > last) end--;
    if (at >= end) return 0;
    if (only) {
        for (; at < end; at++) words[TOKEN_OF(entries[at]) / 32] |= (uint32_t)has_bit(only, at - v->exit_first) << entries[at] % 32;
    } else {
        for (; at < end; at++) set_bit(words, TOKEN_OF(entries[at]));
    }
    return 1;
}

static inline void take(walker *w, uint32_t node, const level *l) {
    if (take_entries(w, node) && w->r->costing) note_cost(w, cheapest_way(w->r, l).cost);
}

static inline void set_bytes(uint32_t bytes[8], uint32_t low, uint32_t high) {
    for (uint32_t word = low / 32; word <= high / 32; word++)
        bytes[word] |= (word == low / 32 ? NONE << low % 32 : NONE) & (word == high / 32 ? NONE >> (31 - high % 32) : NONE);
}

/* A superset of the bytes that may come next in a text level. */
static void next_bytes(const run *r, const level *l, uint32_t bytes[8]) {
    memset(bytes, 0, 32);
    for (uint32_t i = 0; i < l->size; i++) {
        const item *it = item_at(r, l, i);
        const lexer_node *x = lexer_of(r->g, l, it);
        if (!x) {
            const literals_node *n = literals_of(r->g, l, it);
            for (uint32_t at = it->low; at < it->high;) {
                int byte = literal_byte(n, at, l->bytes);
                if (byte >= 0) set_bit(bytes, (uint32_t)byte);
                at = literals_above(n, at + 1, it->high, l->bytes, byte);
            }
        } else if (l->pending) {
            set_bytes(bytes, in_utf8(l) ? 0x80 : '"', in_utf8(l) ? 0xBF : 'u');
        } else {
            set_bit(bytes, '"');
            for (edge_cursor c = open_edges(x, it->state, l); next_edge(&c);) {
                if (c.low <= '"') set_bit(bytes, '\\');
                if (c.low < 0x80) set_bytes(bytes, c.low, min32(c.high, 0x7F));
                if (c.high < 0x80) continue;
                set_bytes(bytes, 0xC2, 0xF4);
                break;
            }
        }
    }
}

enum { B_SPACE = 1, B_QUOTE = 2, B_OPEN = 4, B_BARE = 8, B_MORE = 16, B_COMMA = 32, B_COLON = 64, B_CLOSE = 128 };
#define B_VALUE (B_SPACE | B_QUOTE | B_OPEN | B_BARE)
#define B_START (B_BARE | B_MORE)

static const uint8_t BYTE_ROLE[256] = {
    [' '] = B_SPACE, ['\n'] = B_SPACE, ['\t'] = B_SPACE, ['\r'] = B_SPACE, ['"'] = B_QUOTE, ['{'] = B_OPEN, ['['] = B_OPEN,
    [','] = B_COMMA, [':'] = B_COLON, ['}'] = B_CLOSE, [']'] = B_CLOSE,
    ['0'] = B_START, ['1'] = B_START, ['2'] = B_START, ['3'] = B_START, ['4'] = B_START, ['5'] = B_START, ['6'] = B_START,
    ['7'] = B_START, ['8'] = B_START, ['9'] = B_START, ['-'] = B_START, ['t'] = B_BARE, ['f'] = B_BARE, ['n'] = B_BARE,
    ['+'] = B_MORE, ['.'] = B_MORE, ['E'] = B_MORE, ['e'] = B_MORE, ['a'] = B_MORE, ['l'] = B_MORE, ['r'] = B_MORE,
    ['s'] = B_MORE, ['u'] = B_MORE,
};

static const uint8_t PHASE_TAKES[] = {
    [ROOT_VALUE] = B_VALUE, [ROOT_DONE] = 0,
    [OBJECT_OPEN] = B_SPACE | B_QUOTE | B_CLOSE, [OBJECT_COMMA] = B_SPACE | B_QUOTE, [OBJECT_COLON] = B_SPACE | B_COLON,
    [OBJECT_VALUE] = B_VALUE, [OBJECT_NEXT] = B_SPACE | B_COMMA | B_CLOSE,
    [ARRAY_OPEN] = B_VALUE | B_CLOSE, [ARRAY_VALUE] = B_VALUE, [ARRAY_NEXT] = B_SPACE | B_COMMA | B_CLOSE,
    [IN_BARE] = B_MORE | B_SPACE | B_COMMA | B_CLOSE,
};

static void walk(walker *w, uint32_t node, const level *l, int exact_only);

/* Takes the tokens at and below a node, where `l` is the state that the node's bytes lead to. */
static inline void visit(walker *w, uint32_t node, const level *l, int exact_only) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    take(w, node, l);
    if (first_child(v, node) < first_child(v, node + 1)) walk(w, node, l, exact_only);
}

static void walk_exits(walker *w, const level *after, uint32_t least, uint32_t most, const uint32_t *only) {
    walker exits = {w->r, w->words, least, min32(most, 255), only, w->worst};
    visit(&exits, w->r->g->vocabulary->exit_root, after, 0);
    w->worst = exits.worst;
}

static inline void follow_text(walker *w, uint32_t node, uint32_t child, const level *l, int exact_only) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    if (exact_only && !needs_exact(v, child)) return;
    uint8_t *mark = w->r->free;
    const level *next = step_text(w->r, l, v->labels[child]);
    if (next && !node && !in_text(next)) walk_exits(w, next, 0, 0, NULL);
    else if (next) visit(w, child, next, exact_only && in_text(next));
    w->r->free = mark;
}

/* With `exact_only`, the tokens that stay inside the current string are already set. */
static void walk(walker *w, uint32_t node, const level *l, int exact_only) {
    run *r = w->r;
    const mw_vocabulary *v = r->g->vocabulary;
    uint32_t child = first_child(v, node), end = first_child(v, node + 1);
    if (child == end) return;
    if (!in_text(l)) {
        uint8_t *mark = r->free;
        for (uint8_t takes = PHASE_TAKES[l->phase]; child < end; child++) {
            if (!(BYTE_ROLE[v->labels[child]] & takes)) continue;
            const level *next = step_structure(r, l, v->labels[child]);
            if (next) visit(w, child, next, 0);
            r->free = mark;
        }
        return;
    }
    if (v->labels[end - 1] == BULK_LABEL) {
        const item *it = free_item(r, l, BULK_CHARACTERS);
        end--;
        if (it) {
            exact_only = 1;
            if (take_entries(w, end)) note_staying(w, l, it);
        }
    }
    if (end - child <= 4 || (exact_only && node)) {
        for (; child < end; child++) follow_text(w, node, child, l, exact_only);
        return;
    }
    uint32_t bytes[8], busy = 0;
    next_bytes(r, l, bytes);
    for (int i = 0; i < 8; i++) busy |= bytes[i] & bytes[i] >> 1 & bytes[i] >> 2 & bytes[i] >> 3 & bytes[i] >> 4;
    if (busy) {
        for (; child < end; child++)
            if (has_bit(bytes, v->labels[child])) follow_text(w, node, child, l, exact_only);
        return;
    }
    for (uint32_t word = 0; word < 8; word++)
        for (uint32_t bits = bytes[word]; bits; bits &= bits - 1)
            if ((child = find_child(v, node, (uint8_t)(32 * word + lowest_bit(bits)))) != NONE) follow_text(w, node, child, l, exact_only);
}
