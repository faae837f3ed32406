/* A depth-first walk of a token trie beside the automaton, which sets the bit of every token that survives.
 *
 * The pack has three tries: all tokens by their bytes; tokens as read from outside a string; and tokens that close a
 * string, by what follows the quote. The last two merge runs of whitespace, and list at each opening quote the tokens
 * that stay inside. So a walk visits tens of nodes where the first trie would take thousands.
 */

typedef struct {
    run *r;
    const level *top;      /* the state whose mask this is */
    uint32_t *words;
    uint32_t least, most;  /* the range of entries' extra byte to take: leading whitespace, or characters before the quote */
    const uint32_t *only;  /* if set, the exit entries to take */
    uint64_t worst;        /* with a budget, a bound on the distance after any token set */
    exit_list *list;       /* if set, it gets the nodes taken */
    int preset;            /* the mask began as this trie's preset base */
    int has_blanks;        /* it began with the vocabulary's short runs of whitespace */
    uint32_t unheld;       /* if not 0, the depth of an object or array that lacks the text of a string closed in bulk */
    int bytes_only;        /* its completion depends on that text, so only its cost is known */
    uint32_t member;       /* if not 0, the walk is for a list that is kept for the value of any member at this depth */
    uint64_t worst_past_member;
} walker;

static inline uint32_t room_of(const lexer_node *x, const level *l) { return x->max - l->characters; }

static inline const item *free_item(const run *r, const level *l, uint32_t room) {
    for (uint32_t i = 0; i < l->size; i++) {
        const lexer_node *x = lexer_of(r->g, l, item_at(r, l, i));
        if (x && x->flags & LEXER_FREE && room_of(x, l) >= room) return item_at(r, l, i);
    }
    return NULL;
}

/* An item that takes every short text. One that is near needs room for another character, to differ. */
static inline const item *bulk_item(const run *r, const level *l) { return free_item(r, l, BULK_CHARACTERS + l->near); }

static inline void note_cost(walker *w, uint64_t cost) {
    if (cost > w->worst) w->worst = cost;
}

/* The most bytes that finish a character: in its canonical spelling, or as a loose surrogate pair. The latter is also
 * enough to finish a character and add one that makes a free string differ from those held. */
enum { CANONICAL_REST = 4, LOOSE_REST = 11 };

/* Bounds the bytes to the end of a lexeme after any token that stays inside it. A pattern's `worst` has a whole character. */
static inline uint64_t staying_cost(const lexer_node *x, const level *l, uint32_t rest) {
    if (l->text && (l->phase != IN_KEY || !(x->flags & LEXER_FREE))) rest = LOOSE_REST;
    return rest + !(x->flags & LEXER_FREE) + 1 + (uint64_t)x->worst + (x->min > l->characters ? (uint64_t)(x->min - l->characters) * x->widest : 0);
}

/* A bound on the cost of any state of an ordinary object that needs no look at its keys, or else FAR. */
static inline uint64_t rough_cost(const run *r, const level *l) {
    const item *it = item_at(r, l, 0);
    const object_node *o = node_at(r->g, it->node);
    if (!in_object(l) || o->min || o->fresh_keys || l->pending || r->g->has_registers) return FAR;
    if (o->class_count > 1 || (o->class_count && !can_always_differ(node_at(r->g, classes_of(o)->lexer), l))) return FAR;
    return (uint64_t)it->tail + it->owed_cost + it->owed * separator(r->g) + r->g->dearest_member + 2 * LOOSE_REST;
}

/* The same for a number, true, false or null. Its characters are bytes, so its lexer has the cost. */
static inline uint64_t bare_cost(const run *r, const level *l) {
    const item *it = item_at(r, l, 0);
    return l->text || r->g->has_registers ? FAR : it->tail + lexer_cost(node_at(r->g, it->node), it->state, l->characters);
}

static inline void note_state(walker *w, const level *l) {
    if (!w->r->costing || w->worst > w->r->limit) return;
    uint64_t rough = l->phase == IN_BARE ? bare_cost(w->r, l) : w->member ? FAR : rough_cost(w->r, l);
    note_cost(w, rough <= w->r->limit ? rough : w->bytes_only ? cheapest_way(w->r, l).cost : tokens_needed(w->r, l));
}

/* A bound on the distance after any token that leaves the item in its lexeme, with at most `rest` bytes of a character
 * to come. It is in bytes while those are within the limit. */
static uint64_t staying_bound(run *r, const level *l, const item *it, uint32_t rest, int bytes_only) {
    const lexer_node *x = lexer_of(r->g, l, it);
    const object_node *o = node_at(r->g, it->node);
    uint64_t inside = staying_cost(x, l, rest) + (l->phase == IN_KEY ? o->slack : 0), bytes = inside + it->tail, tokens;
    if (!(x->flags & LEXER_FREE) && (l->text || it->low < it->high)) bytes += item_way(r, l, it).cost;
    else if (l->phase == IN_KEY) bytes += separator(r->g) + (uint64_t)cost_of(r->g, slot_value(o, it->slot)) + object_rest(r->g, o, it, l->count + 1, it->slot);
    if (bytes <= r->limit || bytes_only) return bytes;
    if (l->phase == IN_RAW || !is_roomy(r->g, l->depth) || (l->text && needs_fresh_text(r, holder_of(r, l)))) return FAR;
    if ((tokens = bound_by_member(r, l, bytes)) <= r->limit || l->size > 1) return tokens;
    uint8_t *mark = r->free;
    tokens = bound_through(r, inside, close_alone(r, l, it));
    r->free = mark;
    return tokens;
}

static inline void note_staying(walker *w, const level *l, const item *it, uint32_t rest) {
    if (w->r->costing && w->worst <= w->r->limit) note_cost(w, staying_bound(w->r, l, it, rest, w->bytes_only));
}

static inline uint16_t *nodes_of(const run *r, const exit_list *list) { return ((mw_matcher *)r->block)->listed + list->first; }

static inline void list_node(walker *w, uint32_t node, uint32_t flag) {
    uint32_t number = w->r->g->vocabulary->node_count - node;
    if (w->list->count < w->list->room && number < EXIT_DEFERRED) nodes_of(w->r, w->list)[w->list->count++] = (uint16_t)(number | flag);
    else w->list->count = EXITS_UNKNOWN;
}

static int take_some_entries(walker *w, uint32_t node) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    const uint32_t *entries = v->entries, *only = w->only;
    uint32_t *words = w->words, at = first_entry(v, node), end = first_entry(v, node + 1), last = w->most << 24 | TOKEN_OF(NONE);
    if (w->list) list_node(w, node, 0);
    if (w->preset && has_flag(v, node, PRESET)) {
        for (; at < end && EXTRA_OF(entries[at]) < w->least; at++) clear_bit(words, TOKEN_OF(entries[at]));
        return 1;
    }
    if (w->has_blanks && node == v->blank_node) at = v->blank_end;
    else while (at < end && EXTRA_OF(entries[at]) < w->least) at++;
    if (at >= end || entries[at] > last) return w->has_blanks;
    if (only) {
        for (; at < end; at += 32 - (at - v->exit_first) % 32) {
            uint32_t bits = only[(at - v->exit_first) / 32] >> (at - v->exit_first) % 32;
            for (bits &= end - at < 32 ? ~(NONE << (end - at)) : NONE; bits && entries[at + lowest_bit(bits)] <= last; bits &= bits - 1)
                set_bit(words, TOKEN_OF(entries[at + lowest_bit(bits)]));
        }
    } else {
        for (; at + 4 <= end && entries[at + 3] <= last; at += 4)
            for (int i = 0; i < 4; i++) set_bit(words, TOKEN_OF(entries[at + i]));
        for (; at < end && entries[at] <= last; at++) set_bit(words, TOKEN_OF(entries[at]));
    }
    return 1;
}

/* Returns whether the mask may have a token of the node. Most nodes have one token, and then need no loop. */
static inline int take_entries(walker *w, uint32_t node) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    uint32_t at = first_entry(v, node), count = first_entry(v, node + 1) - at;
    if ((count - 1) | w->least | (w->list != NULL) | (w->only != NULL)) return take_some_entries(w, node);
    uint32_t entry = v->entries[at], is_taken = EXTRA_OF(entry) <= w->most;
    w->words[TOKEN_OF(entry) / 32] |= is_taken << entry % 32;
    return (int)is_taken;
}

static inline void take(walker *w, uint32_t node, const level *l) {
    if (take_entries(w, node) || w->list) note_state(w, l);
}

/* Decides one token by trying it. */
static void retry(walker *w, uint32_t token) {
    uint8_t *mark = w->r->free;
    const level *after = step_token(w->r, w->top, token);
    if (w->list) w->list->count = EXITS_UNKNOWN;
    if (after) set_bit(w->words, token);
    else clear_bit(w->words, token);
    if (after && w->r->costing && w->worst <= w->r->limit) note_cost(w, tokens_needed(w->r, after));
    w->r->free = mark;
}

static void retry_subtree(walker *w, uint32_t node) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    for (uint32_t low = node, high = node + 1; low < high; low = first_child(v, low), high = first_child(v, high))
        for (uint32_t at = first_entry(v, low); at < first_entry(v, high); at++) retry(w, TOKEN_OF(v->entries[at]));
}

/* Tokens that close a string are taken in bulk, as if it were no literal or declared name. This finds the few that
 * add to the first `from` bytes so as to spell one. */
static void retry_literals(walker *w, const literals_node *n, uint32_t low, uint32_t high, uint32_t from, uint32_t at, uint32_t node) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    while (low < high) {
        int byte = literal_byte(n, low, at);
        uint32_t end = literals_above(n, low + 1, high, at, byte), child = byte < 0 ? NONE : find_child(v, node, (uint8_t)byte);
        if (child != NONE && has_flag(v, child, QUOTED)) {
            if (at + 1 < literal_length(n, low)) retry_literals(w, n, low, end, from, at + 1, child);
            else if (at > from) retry_subtree(w, child);
        }
        low = end;
    }
}

/* Past a comma, what may follow depends on the text that a bulk step left out. Only a few tokens go so far. */
static void retry_past_comma(walker *w, uint32_t node) {
    exit_list *list = w->list;
    if (list) list_node(w, node, EXIT_DEFERRED);
    w->list = NULL;
    retry_subtree(w, node);
    w->list = list;
}

/* Visits the trie nodes of the tokens that add to the text in `l` towards one in the chain, or through its quote. With
 * `flags`, only the nodes that have them. The tokens' further bytes begin below `root`. */
static void follow_held(walker *w, uint32_t root, uint32_t chain, const level *l, uint32_t flags, void (*visit_token)(walker *, uint32_t)) {
    const run *r = w->r;
    const mw_vocabulary *v = r->g->vocabulary;
    const uint8_t *text = r->block + l->text;
    uint32_t length = min32(text_length(l), KEPT_BYTES);
    for (; chain; chain = list_at(r, chain)->previous) {
        const held_list *list = list_at(r, chain);
        const uint8_t *held = list->texts + first_not_below(list, text, length), *last = NULL;
        for (; held < list->texts + list->size && common_length(held, text, length) == length; last = held, held += held_length(held) + 1) {
            uint32_t node = root, at = length, visited = last ? common_length(last, held, KEPT_BYTES) : 0;
            for (; held[at] && (node = find_child(v, node, held[at])) != NONE && (!flags || has_flag(v, node, flags)); at++)
                for (uint32_t entry = first_entry(v, node); !flags && at >= visited && entry < first_entry(v, node + 1); entry++)
                    visit_token(w, TOKEN_OF(v->entries[entry]));
            if (held[at] || node == root || (node = find_child(v, node, '"')) == NONE) continue;
            for (uint32_t low = node, high = node + 1; low < high; low = first_child(v, low), high = first_child(v, high))
                for (uint32_t entry = first_entry(v, low); entry < first_entry(v, high); entry++) visit_token(w, TOKEN_OF(v->entries[entry]));
        }
    }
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

static inline uint32_t roles_taken(const run *r, const level *l) {
    static const uint16_t by_phase[] = {
        [ROOT_VALUE] = B_SPACE | B_VALUE, [ROOT_DONE] = 0,
        [OBJECT_OPEN] = B_SPACE | B_QUOTE | B_END_OBJECT, [OBJECT_COMMA] = B_SPACE | B_QUOTE, [OBJECT_COLON] = B_SPACE | B_COLON,
        [OBJECT_VALUE] = B_SPACE | B_VALUE, [OBJECT_NEXT] = B_SPACE | B_COMMA | B_END_OBJECT,
        [ARRAY_OPEN] = B_SPACE | B_VALUE | B_END_ARRAY, [ARRAY_VALUE] = B_SPACE | B_VALUE, [ARRAY_NEXT] = B_SPACE | B_COMMA | B_END_ARRAY,
        [IN_BARE] = B_MORE | B_SPACE | B_COMMA | B_END_OBJECT | B_END_ARRAY,
    };
    static const uint8_t by_kind[] = {
        [N_OBJECT] = B_OBJECT, [N_ARRAY] = B_ARRAY, [N_LITERALS] = B_QUOTE, [N_STRING] = B_QUOTE, [N_BARE] = B_BARE, [N_ORDERED] = B_BARE,
    };
    if (l->size > 1) return by_phase[l->phase];
    if (l->phase != OBJECT_VALUE) return by_phase[l->phase] & ~(in_object(l) && item_at(r, l, 0)->owed ? (uint32_t)B_END_OBJECT : 0);
    const choice_node *value = node_at(r->g, slot_value(node_at(r->g, item_at(r, l, 0)->node), item_at(r, l, 0)->slot));
    uint32_t roles = B_SPACE;
    for (uint32_t i = 0; i < value->count; i++) roles |= by_kind[kind_of(r->g, value->alternatives[i])];
    return roles;
}

static void walk_text(walker *w, uint32_t node, const level *l, uint32_t flags);
static void walk_structure(walker *w, uint32_t node, const level *l);

/* Takes the tokens below a node, where `l` is the state that the node's bytes lead to. In a string, it follows only
 * the nodes that have one of `flags`, if any are given: the other tokens are set already. */
static inline void walk(walker *w, uint32_t node, const level *l, uint32_t flags) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    if (first_child(v, node) == first_child(v, node + 1)) return;
    if (in_text(l)) walk_text(w, node, l, flags);
    else walk_structure(w, node, l);
}

static inline void visit(walker *w, uint32_t node, const level *l, uint32_t flags) {
    if (ends_token(w->r->g->vocabulary, node)) take(w, node, l);
    walk(w, node, l, flags);
}

/* A number, true, false or null with one lexer, which can then judge a byte without a new level. */
typedef struct { const lexer_node *x; uint32_t state, characters, roles; uint64_t tail; } lone_bare;

static inline lone_bare lone_bare_of(const run *r, const level *l, uint32_t takes) {
    const mw_grammar *g = r->g;
    const item *it = item_at(r, l, 0);
    lone_bare bare = {NULL, 0, 1, 0, 0};
    if (l->size > 1 || l->text || g->has_registers) return bare;
    if (l->phase == IN_BARE) return (lone_bare){node_at(g, it->node), it->state, l->characters + 1, B_MORE, it->tail};
    if (l->phase != OBJECT_VALUE || !(takes & B_BARE) || l->depth >= g->max_depth || owes_space(g, l)) return bare;
    const object_node *o = node_at(g, it->node);
    const choice_node *value = node_at(g, slot_value(o, it->slot));
    for (uint32_t i = 0; i < value->count; i++)
        if (kind_of(g, value->alternatives[i]) == N_BARE) bare.roles = bare.x ? 0 : B_BARE, bare.x = node_at(g, value->alternatives[i]);
    bare.tail = r->costing ? it->tail + object_rest(g, o, it, l->count, NONE) : 0;
    return bare;
}

/* Returns whether that settles the child: the lexer refuses its byte, or no token goes on and the budget is roomy. */
static inline int takes_bare_child(walker *w, const lone_bare *bare, uint32_t child) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    uint32_t state = lexer_follow(bare->x, bare->state, v->labels[child]);
    if (!can_end_in_time(bare->x, state, bare->characters)) return 1;
    uint64_t bytes = w->r->costing ? lexer_cost(bare->x, state, bare->characters) + bare->tail : 0;
    if (first_child(v, child) < first_child(v, child + 1) || bytes > w->r->limit) return 0;
    return take_entries(w, child), note_cost(w, bytes), 1;
}

static inline uint32_t children_taken(const mw_vocabulary *v, uint32_t node, uint32_t first, uint32_t end, uint32_t roles) {
    uint32_t trie = node >= v->exit_root, at = node - (trie ? v->exit_root : v->shape_root), children = 0;
    if (at >= MW_INDEXED_NODES || first != first_child(v, node)) return children_in_roles(v, first, end, roles);
    for (; roles; roles &= roles - 1) children |= v->children_by_role[trie][at][lowest_bit(roles)];
    return children;
}

/* What lies past the member differs from one to the next, so the list only says where to walk on. */
static void walk_past_member(walker *w, uint32_t node, const level *next) {
    walker past = *w;
    list_node(w, node, EXIT_DEFERRED);
    past.member = 0, past.list = NULL, past.worst = w->worst_past_member;
    walk_structure(&past, node, next);
    w->worst_past_member = past.worst;
}

static void walk_structure(walker *w, uint32_t node, const level *l) {
    run *r = w->r;
    const mw_vocabulary *v = r->g->vocabulary;
    uint8_t *entry = r->free;
    const level *between = l->phase == IN_BARE ? end_lexeme(r, l) : l;
    uint8_t *mark = r->free;
    uint32_t inside = l->phase == IN_BARE ? B_MORE : 0, takes = between ? roles_taken(r, between) : 0;
    if (r->g->fixed_whitespace) takes = between && owes_space(r->g, between) ? B_SPACE : takes & ~(uint32_t)B_SPACE;
    if (w->member && between && between->depth <= w->member && (between->phase == OBJECT_NEXT || between->phase == ARRAY_NEXT)) walk_past_member(w, node, between), takes = 0;
    const lone_bare bare = lone_bare_of(r, l, takes);
    for (uint32_t first = first_child(v, node), end = first_child(v, node + 1); first < end; first += 32) {
        for (uint32_t children = children_taken(v, node, first, end, takes | inside); children; children &= children - 1) {
            uint32_t child = first + lowest_bit(children);
            uint8_t byte = v->labels[child];
            uint32_t role = BYTE_ROLE[byte];
            if (role & bare.roles && takes_bare_child(w, &bare, child)) continue;
            /* Past a comma, a value that holds texts depends on them, and on the room that the values around it leave. */
            if (role == B_COMMA && w->member && (between->held || w->unheld)) w->list->count = EXITS_UNKNOWN;
            if (role == B_COMMA && w->unheld && between->depth >= w->unheld) {
                retry_past_comma(w, child);
                continue;
            }
            /* The entries' extra byte bounds the first run of whitespace, and the pack the others. */
            const level *next = role & inside ? step_bare(r, l, byte)
                              : role == B_SPACE && !r->g->fixed_whitespace ? between : step_structure(r, between, byte);
            if (next) visit(w, child, next, ANY_NODE);
            r->free = mark;
        }
    }
    r->free = entry;
}

/* Notes that the walk goes on past the closing quote of `l`, for many texts at once. */
static inline void close_in_bulk(walker *w, const level *l) {
    if (!l->text) return;
    const level *holder = holder_of(w->r, l);
    if (!w->unheld || holder->depth < w->unheld) w->unheld = holder->depth;
    w->bytes_only |= w->r->costing && needs_fresh_text(w->r, holder);
}

/* Below a deferred node, it walks on from `next`, or with none, tries each token. */
static inline void take_listed(walker *w, const exit_list *list, const level *next) {
    for (const uint16_t *at = nodes_of(w->r, list), *end = at + list->count; at < end; at++) {
        uint32_t node = w->r->g->vocabulary->node_count - *at % EXIT_DEFERRED;
        if (*at < EXIT_DEFERRED) take_entries(w, node);
        else if (next) walk_structure(w, node, next);
        else retry_subtree(w, node);
    }
}

/* The value that a lone object or array takes next, and the cost of the document after it. */
typedef struct { uint32_t value, edge; uint64_t tail; } next_value;

static inline int find_next_value(const run *r, const level *l, next_value *next) {
    const item *it = item_at(r, l, 0);
    const void *node = node_at(r->g, it->node);
    if (l->phase != ARRAY_VALUE) {
        *next = (next_value){slot_value(node, it->slot), NONE, r->costing ? it->tail + object_rest(r->g, node, it, l->count, NONE) : 0};
        return 1;
    }
    const array_node *a = node;
    uint32_t edge = edges_begin(a, it);
    if (a->unique || edge + 1 != edges_end(a, it)) return 0;
    *next = (next_value){array_edges(a)[edge].value, edge, r->costing ? it->tail + array_rest(r->g, a, it, l->count + 1, edge) : 0};
    return 1;
}

static inline const level *after_item(run *r, const level *array, uint32_t edge) {
    level *next = (level *)copy_level(r, array, ARRAY_NEXT, 0);
    item *it = item_at(r, next, 0);
    next->count++, it->position = array_edges(node_at(r->g, it->node))[edge].next;
    return next;
}

/* Walks for a new list. When their space runs out, all the lists are forgotten. Returns the bound on the distance. */
static uint64_t list_member(const walker *w, uint32_t root, const level *l, uint32_t key, uint64_t tail) {
    run *r = w->r;
    mw_matcher *m = (mw_matcher *)r->block;
    member_list *kept = m->members + key % MEMBER_LISTS;
    uint32_t limit = r->limit;
    if (m->listed_count + MEMBER_NODES > LISTED_NODES) memset(m->members, 0, sizeof m->members), m->listed_count = EXITS_KEPT;
    *kept = (member_list){key, {0, (uint16_t)m->listed_count, MEMBER_NODES, 0, 0}};
    walker own = *w;
    own.list = &kept->list, own.member = l->depth;
    r->limit = max32(limit, MW_NO_BUDGET - 1); /* so that every bound is in bytes */
    visit(&own, root, l, ANY_NODE);
    r->limit = limit, kept->list.worst = own.worst > tail ? (uint32_t)(own.worst - tail) : 0;
    if (own.worst >= MAX_COMPLETION) kept->list.count = EXITS_UNKNOWN;
    if (kept->list.count != EXITS_UNKNOWN) m->listed_count += kept->list.count;
    note_cost(&own, own.worst_past_member);
    return own.worst;
}

/* Up to the end of its value, what may follow a key, a colon or an array's comma depends only on the value's schema.
 * Many have the same one, so the matcher keeps a few such lists, each with its cost less that of the object or array.
 * Returns whether one served. */
static int take_member(walker *w, uint32_t root, const level *l) {
    run *r = w->r;
    const mw_grammar *g = r->g;
    next_value next;
    if (root == g->vocabulary->exit_root ? l->phase != OBJECT_COLON : l->phase != OBJECT_VALUE && l->phase != ARRAY_VALUE) return 0;
    if (l->size > 1 || g->has_registers || !is_roomy(g, l->depth + g->vocabulary->most_opens)) return 0;
    if (!find_next_value(r, l, &next) || next.tail >= MAX_COMPLETION) return 0;
    uint32_t key = 4 * next.value + (l->phase == OBJECT_COLON ? 1 : 2 + (uint32_t)owes_space(g, l));
    const member_list *kept = ((mw_matcher *)r->block)->members + key % MEMBER_LISTS;
    uint64_t bound;
    if (kept->key != key && (bound = list_member(w, root, l, key, next.tail)) <= r->limit) return note_cost(w, bound), 1;
    bound = r->costing ? next.tail + kept->list.worst : 0;
    if (kept->list.count == EXITS_UNKNOWN || (bound > r->limit && (bound = bound_by_member(r, l, bound)) > r->limit)) return 0;
    uint8_t *mark = r->free;
    note_cost(w, bound), take_listed(w, &kept->list, next.edge == NONE ? after_member(r, l) : after_item(r, l, next.edge));
    r->free = mark;
    return 1;
}

/* With no state after the quote, it takes the nodes of the list. `bulk` is the string's level, if its text may go on. */
static inline void walk_exits(walker *w, const level *after, const level *bulk, uint32_t least, uint32_t most, const uint32_t *only, exit_list *list, int preset) {
    walker exits = {.r = w->r, .top = w->top, .words = w->words, .least = least, .most = min32(most, 255), .only = only, .preset = preset};
    if (!after) {
        exits.worst = list->worst;
        take_listed(&exits, list, NULL);
    } else {
        if (bulk) close_in_bulk(&exits, bulk);
        if (exits.bytes_only || !take_member(&exits, w->r->g->vocabulary->exit_root, after)) {
            if ((exits.list = list)) list->count = 0;
            visit(&exits, w->r->g->vocabulary->exit_root, after, ANY_NODE);
            if (list) list->worst = exits.worst < NONE ? (uint32_t)exits.worst : NONE;
        }
    }
    note_cost(w, exits.worst);
}

static inline void follow_text(walker *w, uint32_t node, uint32_t child, const level *l, uint32_t flags) {
    const mw_vocabulary *v = w->r->g->vocabulary;
    if (flags && !has_flag(v, child, flags)) return;
    uint8_t *mark = w->r->free;
    const level *next = step_text(w->r, l, v->labels[child]);
    if (next && !node && !in_text(next)) walk_exits(w, next, NULL, 0, 0, NULL, NULL, 0);
    else if (next) visit(w, child, next, in_text(next) ? flags : ANY_NODE);
    w->r->free = mark;
}

/* To follow more texts than these would take longer than to follow every token that closes a string. */
enum { FEW_HELD = 48 };

/* Whether every short text that is not empty, no literal and not held, leaves this item alone and lets it close. */
static inline int closes_alone(const run *r, const level *l, const item *it) {
    if (lexer_of(r->g, l, it)->min > 1 || (l->near && texts_held(r, holder_of(r, l)) > FEW_HELD)) return 0;
    for (uint32_t i = 0; i < l->size; i++)
        if (item_at(r, l, i) != it && lexer_of(r->g, l, item_at(r, l, i))) return 0;
    return 1;
}

/* At the opening quote of a string that may hold anything. Returns the flags of the nodes that are left to follow. */
static inline uint32_t take_bulk(walker *w, uint32_t node, uint32_t staying, uint32_t closed, const level *l, const item *it) {
    run *r = w->r;
    if (staying != NONE && (take_entries(w, staying) || w->list)) note_staying(w, l, it, CANONICAL_REST);
    if (closed == NONE || !closes_alone(r, l, it)) return QUOTED | UNLISTED;
    uint8_t *mark = r->free;
    const level *after = close_alone(r, l, it);
    uint32_t unheld = w->unheld;
    int bytes_only = w->bytes_only;
    close_in_bulk(w, l);
    if (after) visit(w, closed, after, ANY_NODE);
    w->unheld = unheld, w->bytes_only = bytes_only;
    r->free = mark;
    for (uint32_t i = 0; i < l->size; i++) {
        const item *other = item_at(r, l, i);
        if (other->low < other->high && (l->phase != IN_KEY || other == it))
            retry_literals(w, literals_of(r->g, l, other), other->low, other->high, 0, 0, node);
    }
    if (l->near) follow_held(w, node, holder_of(r, l)->held, l, QUOTED, retry);
    return UNLISTED;
}

static int walk_alone(walker *w, uint32_t node, uint32_t end, const level *l);

static void walk_text(walker *w, uint32_t node, const level *l, uint32_t flags) {
    run *r = w->r;
    const mw_vocabulary *v = r->g->vocabulary;
    uint32_t child = first_child(v, node), end = first_child(v, node + 1);
    if (v->labels[end - 1] >= CLOSED_LABEL) {
        uint32_t staying = v->labels[end - 1] == STAYING_LABEL ? --end : NONE;
        uint32_t closed = child < end && v->labels[end - 1] == CLOSED_LABEL ? --end : NONE;
        const item *it = bulk_item(r, l);
        if (it) flags = take_bulk(w, node, staying, closed, l, it);
    }
    if (l->size == 1 && !flags && !l->near && !l->pending && walk_alone(w, node, end, l)) return;
    if (end - child <= 4 || (flags && node)) {
        for (; child < end; child++) follow_text(w, node, child, l, flags);
        return;
    }
    uint32_t bytes[8], busy = 0;
    next_bytes(r, l, bytes);
    for (int i = 0; i < 8; i++) busy |= bytes[i] & bytes[i] >> 1 & bytes[i] >> 2 & bytes[i] >> 3 & bytes[i] >> 4 & bytes[i] >> 5;
    if (busy) {
        for (; child < end; child++)
            if (has_bit(bytes, v->labels[child])) follow_text(w, node, child, l, flags);
        return;
    }
    for (uint32_t word = 0; word < 8; word++)
        for (uint32_t bits = bytes[word]; bits; bits &= bits - 1)
            if ((child = find_child(v, node, (uint8_t)(32 * word + lowest_bit(bits)))) != NONE) follow_text(w, node, child, l, flags);
}
