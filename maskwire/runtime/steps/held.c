/* The texts that an open object or array holds, so that no undeclared key and no item under uniqueItems repeats.
 *
 * A level names a chain of sorted lists. A step adds a list of one text, and `settle` merges the chain, so a lookup is
 * a binary search or two. A text is *near* while it could still become one that is held. Only then does it cost
 * anything: each byte must leave a way to a fresh text, which a search along the held texts finds.
 */

/* A text is held from its opening quote, if it has one, and ends with a zero byte, which JSON text never contains. Two
 * texts must differ within KEPT_BYTES. Once the open values hold HELD_BYTES, they take only the texts that they need. */
enum { SEARCH_STEPS = 1 << 16, SEARCH_DEPTH = 1024 };

static inline held_list *list_at(const run *r, uint32_t offset) { return (held_list *)(r->block + offset); }
static inline size_t list_size(const held_list *list) { return (sizeof *list + list->size + 7) & ~(size_t)7; }
static inline uint32_t offset_of(const run *r, const void *at) { return (uint32_t)((const uint8_t *)at - r->block); }
static inline uint32_t text_length(const level *l) { return l->phase == IN_BARE ? l->characters : l->bytes + 1; }
static inline const level *holder_of(const run *r, const level *l) { return l->phase == IN_KEY ? l : parent_of(r, l); }

static inline uint32_t held_length(const uint8_t *text) {
    uint32_t length = 0;
    while (text[length]) length++;
    return length;
}

static inline uint32_t common_length(const uint8_t *held, const uint8_t *text, uint32_t length) {
    uint32_t same = 0;
    while (same < length && held[same] && held[same] == text[same]) same++;
    return same;
}

/* The offset of the first text in the list that does not sort before these bytes. */
static uint32_t first_not_below(const held_list *list, const uint8_t *text, uint32_t length) {
    uint32_t low = 0, high = list->size;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        while (middle > low && list->texts[middle - 1]) middle--;
        uint32_t same = common_length(list->texts + middle, text, length);
        if (same == length || list->texts[middle + same] > text[same]) high = middle;
        else low = middle + same + held_length(list->texts + middle + same) + 1;
    }
    return low;
}

/* Whether a held text begins with these bytes, or with `whole` is these bytes. */
static int holds(const run *r, uint32_t chain, const uint8_t *text, uint32_t length, int whole) {
    for (; chain; chain = list_at(r, chain)->previous) {
        const held_list *list = list_at(r, chain);
        uint32_t at = first_not_below(list, text, length);
        if (at < list->size && common_length(list->texts + at, text, length) == length && !(whole && list->texts[at + length])) return 1;
    }
    return 0;
}

/* 1.50 is 1.5, and 2.0 is 2. The compiler leaves such numbers no other second spelling. */
static inline uint32_t without_trailing_zeros(const uint8_t *text, uint32_t length) {
    uint32_t point = 0;
    if (text[0] == '"') return length;
    while (point < length && text[point] != '.') point++;
    while (length > point && (text[length - 1] == '0' || length == point + 1)) length--;
    return length;
}

static inline int is_held(const run *r, uint32_t chain, const uint8_t *text, uint32_t length) {
    return holds(r, chain, text, without_trailing_zeros(text, min32(length, KEPT_BYTES)), 1);
}

static inline int is_near(const run *r, uint32_t chain, const uint8_t *text, uint32_t length) {
    return holds(r, chain, text, min32(length, KEPT_BYTES), 0) || (text[0] != '"' && is_held(r, chain, text, length));
}

static inline int text_is_held(const run *r, const level *l) {
    return l->near && is_held(r, holder_of(r, l)->held, r->block + l->text, text_length(l));
}

static inline uint32_t texts_held(const run *r, const level *l) { return l->held ? list_at(r, l->held)->count : 0; }

static int has_room_for_text(const run *r, const level *l) {
    uint32_t total = 0;
    if (!l->held) return 1;
    for (; l->depth; l = parent_of(r, l))
        for (uint32_t chain = l->held; chain; chain = list_at(r, chain)->previous) total += list_at(r, chain)->size;
    return total < HELD_BYTES;
}

/* Moves a level that is being written up, to put the buffer for its text below it. */
static level *begin_text(run *r, level *l, uint8_t first) {
    uint8_t *buffer = r->free;
    l = memmove(r->free += KEPT_BYTES, l, level_size(r, l));
    l->text = offset_of(r, buffer), buffer[0] = first;
    uint32_t chain = holder_of(r, l)->held;
    l->near = chain && is_near(r, chain, buffer, 1);
    return l;
}

/* Levels of one lexeme share its buffer. That is safe, because each writes only past the end of the one it came from. */
static inline void extend_text(const run *r, level *l, uint8_t byte) {
    uint32_t length = text_length(l);
    if (length > KEPT_BYTES) return;
    r->block[l->text + length - 1] = byte;
    if (l->near) l->near = (uint8_t)is_near(r, holder_of(r, l)->held, r->block + l->text, length);
}

/* Returns the chain with the level's text added. */
static uint32_t hold_text(run *r, const level *l) {
    const uint8_t *text = r->block + l->text;
    held_list *list = (held_list *)r->free;
    uint32_t previous = holder_of(r, l)->held, length = without_trailing_zeros(text, min32(text_length(l), KEPT_BYTES));
    memset(list->texts + (length & ~7u), 0, 8);
    uint64_t hash = mix_all(1, memcpy(list->texts, text, length), length);
    list->previous = previous, list->size = length + 1, list->count = 1, list->hash = hash;
    list->short_hash = length <= r->g->longest_fresh_text ? hash : 0;
    const held_list *before = list_at(r, previous);
    if (previous) list->count += before->count, list->hash += before->hash, list->short_hash += before->short_hash;
    r->free += list_size(list);
    return offset_of(r, list);
}

/* The part of `settle` that moves a chain. A list of one text is merged into the one before, if that may grow. */
static uint32_t settle_held(run *r, uint32_t chain, const uint8_t *floor, int onto_parent) {
    held_list *list = list_at(r, chain), *into;
    if (!chain || (uint8_t *)list < floor) {
        if (chain && onto_parent) r->free = (uint8_t *)list + list_size(list);
        return chain;
    }
    uint32_t previous = settle_held(r, list->previous, floor, onto_parent);
    if (previous && (onto_parent || r->block + previous >= floor)) {
        held_list added = *list;
        uint8_t text[KEPT_BYTES + 1];
        into = list_at(r, previous);
        uint32_t at = first_not_below(into, memcpy(text, list->texts, added.size), added.size - 1);
        memmove(into->texts + at + added.size, into->texts + at, into->size - at);
        memcpy(into->texts + at, text, added.size);
        into->size += added.size, into->count = added.count, into->hash = added.hash, into->short_hash = added.short_hash;
    } else {
        into = r->free == (uint8_t *)list ? list : memmove(r->free, list, list_size(list));
        into->previous = previous;
    }
    r->free = (uint8_t *)into + list_size(into);
    return offset_of(r, into);
}

/* ---- The shortest way to a text that is neither held nor a declared name: branch and bound, in the order in which
 * lexer_way breaks ties. It descends only where the text is still the start of one to avoid, so those bound its work. */

typedef struct {
    const run *r;
    const lexer_node *x;
    const literals_node *names;
    uint32_t held, steps;
    uint8_t text[KEPT_BYTES];
} search;

/* `at` counts the depth of the search. Returns a cost of `bound` if there is no cheaper way. */
static way search_text(search *s, const level *at, uint32_t state, uint32_t low, uint32_t high, uint64_t bound) {
    uint32_t done = bytes_spelt(at), characters = at->characters + !at->pending, from = low, to = high;
    uint32_t filler = s->r->g->vocabulary->filler;
    way best = {bound, 0};
    if (at->near && text_length(at) >= KEPT_BYTES) return best;
    if (!at->pending && lexer_accepts(s->x, state, at->characters) && !(low < high && literals_step(s->names, &from, &to, at->bytes, '"')) &&
        !(at->near && is_held(s->r, s->held, s->text, text_length(at))))
        return way_of(0, '"');
    for (edge_cursor c = open_edges(s->x, state, at); at->depth < SEARCH_DEPTH && next_edge(&c);) {
        uint64_t rest = lexer_cost(s->x, c.target, characters);
        if (!can_end_in_time(s->x, c.target, characters)) continue;
        int filler_first = !at->pending && c.low <= filler && filler <= c.high;
        for (uint32_t i = !filler_first; i <= c.high - c.low + 1 && rest + 1 < best.cost && s->steps; i++) {
            uint8_t spelling[6];
            uint32_t code = i ? c.low + i - 1 : filler, length = spell(code, 0, spelling);
            if (!may_become(at, code) || (i && filler_first && code == filler)) continue;
            uint64_t first = length - done, after = rest;
            if (first + rest >= best.cost) {
                if (code >= 0x80) break;
                continue;
            }
            level next = *at;
            next.pending = AT_BOUNDARY, next.characters = characters, next.depth++, from = low, to = high, s->steps--;
            for (uint32_t k = done; k < length; k++) {
                if (from < to) literals_step(s->names, &from, &to, next.bytes, spelling[k]);
                next.bytes++;
                if (text_length(&next) <= KEPT_BYTES) s->text[text_length(&next) - 1] = spelling[k];
            }
            next.near = at->near && is_near(s->r, s->held, s->text, text_length(&next));
            if (next.near || from < to) after = search_text(s, &next, c.target, from, to, best.cost - first).cost;
            offer(&best, first + (after > rest ? after : rest), spelling[done]);
        }
    }
    return best;
}

/* To the end of the lexeme in `l`, its closing quote aside. `text` is the text so far. */
static way fresh_way(const run *r, uint32_t held, const level *l, const uint8_t *text, const lexer_node *x, uint32_t state,
                     const literals_node *names, uint32_t low, uint32_t high) {
    search s;
    level at = *l;
    s.r = r, s.x = x, s.names = names, s.held = held, s.steps = SEARCH_STEPS, at.depth = 0;
    if (l->near) memcpy(s.text, text, min32(text_length(l), KEPT_BYTES));
    return search_text(&s, &at, state, low, high, FAR);
}

/* Whether a search is sure to find a way. Of the characters that could come next, only a few can lead to a held text. */
static inline int can_always_differ(const lexer_node *x, const level *l) {
    return x && x->kind == N_STRING && x->flags & LEXER_FREE && x->max == NONE && l->bytes < KEPT_BYTES / 2;
}

/* A lexeme that has yet to begin, as the searches take it. */
static inline level unbegun(uint8_t phase) {
    level l;
    memset(&l, 0, sizeof l);
    l.phase = phase, l.near = 1;
    return l;
}

/* To the end of the shortest literal in [low, high) that is not held, with its closing quote. */
static way fresh_literal_way(const run *r, uint32_t held, const literals_node *n, uint32_t low, uint32_t high, uint32_t at, int any) {
    way best = {FAR, 0};
    for (uint32_t i = low; i < high && !(any && best.cost < FAR); i++) {
        uint32_t length = literal_length(n, i);
        uint8_t text[KEPT_BYTES];
        if (length <= at || length - at >= best.cost) continue;
        text[0] = '"';
        memcpy(text + 1, literal_text(n, i), min32(length, KEPT_BYTES) - 1);
        if (!is_held(r, held, text, length)) best = way_of(length - at, literal_text(n, i)[at]);
    }
    return best;
}
