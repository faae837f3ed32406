/* The state of a string's lexers after every token that stays inside it, in one pass over the token trie.
 *
 * Near the end of a budget most of the vocabulary may have to be judged, and few states are reached. So the scan takes
 * its steps from a byte table that it fills as it goes, and reads each level of the trie in order, with no branch for
 * its shape. A *row* is a state of each different lexer (a *lane*), with the progress of an unfinished character.
 */

enum { DEAD_ROW, UNKNOWN_ROW, FIRST_ROW, UNSEEN_ROW = 0xFF };

typedef struct {
    scan_tables *t;
    const lexer_node *lexers[LANES];
    uint32_t lanes, rows, *words, *judged;
} scanner;

static inline void set_verdicts(scan_tables *t, uint32_t row, uint8_t verdict) {
    for (uint32_t characters = 0; characters < SCANNED_CHARACTERS; characters++) t->verdicts[characters][row] = verdict;
}

/* A token that ends inside a character is not judged here, so its verdict does nothing. */
static uint8_t row_for(scanner *s, const scan_row *wanted) {
    uint32_t row = FIRST_ROW, alive = 0;
    for (uint32_t lane = 0; lane < s->lanes; lane++) alive |= wanted->states[lane] != NONE;
    if (!alive) return DEAD_ROW;
    while (row < s->rows && memcmp(s->t->rows + row, wanted, sizeof *wanted)) row++;
    if (row == UNSEEN_ROW) return UNKNOWN_ROW;
    if (row == s->rows) {
        s->t->rows[s->rows++] = *wanted;
        memset(s->t->next[row], UNSEEN_ROW, sizeof s->t->next[row]);
        set_verdicts(s->t, row, wanted->pending || wanted->bytes_to_skip ? FITS : 0);
    }
    return (uint8_t)row;
}

/* Whether every character that `l` may become leads to the same state, which it then stores. Where the lane is alone,
 * characters that it refuses do not count, as the mask has no token with one. */
static int has_one_target(const lexer_node *x, uint32_t *state, const level *l, int is_alone) {
    uint32_t target = NONE, covered = 0;
    edge_cursor c = open_edges(x, *state, l);
    while (next_edge(&c)) {
        if (target != NONE && c.target != target) return 0;
        target = c.target, covered += c.high - c.low + 1;
    }
    if (target != NONE && !is_alone && covered != c.to - c.from + 1) return 0;
    return *state = target, 1;
}

static uint8_t scan_step(scanner *s, uint32_t row, uint8_t byte) {
    scan_row next = s->t->rows[row];
    level l = unbegun(IN_RAW);
    if (next.bytes_to_skip) return next.bytes_to_skip--, row_for(s, &next);
    if (byte == '\\' && !next.pending) return UNKNOWN_ROW;
    l.pending = (uint8_t)next.pending, l.code = next.code;
    int32_t code = read_byte(&l, byte);
    if (code == INVALID) return DEAD_ROW;
    scan_row decided = next;
    int is_decided = 1;
    for (uint32_t lane = 0; lane < s->lanes; lane++) {
        uint32_t *state = decided.states + lane;
        if (*state != NONE && code >= 0) *state = lexer_follow(s->lexers[lane], *state, (uint32_t)code);
        else if (*state != NONE) is_decided &= has_one_target(s->lexers[lane], state, &l, s->lanes == 1);
    }
    next.pending = l.pending, next.code = l.code;
    decided.pending = decided.code = 0, decided.bytes_to_skip = l.pending % 4u;
    return row_for(s, is_decided ? &decided : &next);
}

/* The lane of an item, which is added if it is new. LANES if there are too many. */
static uint32_t lane_of(scanner *s, const lexer_node *x, uint32_t state) {
    uint32_t lane = 0, *start = s->t->rows[FIRST_ROW].states;
    while (lane < s->lanes && (s->lexers[lane] != x || start[lane] != state)) lane++;
    if (lane == s->lanes && lane < LANES) s->lexers[s->lanes++] = x, start[lane] = state;
    return lane;
}

/* Forgets all rows but the first. */
static int restart_rows(scanner *s) {
    scan_row start = s->t->rows[FIRST_ROW];
    return s->rows = FIRST_ROW, row_for(s, &start) == FIRST_ROW;
}

/* Returns 0 if the level has too many different lexers. */
static int begin_scan(scanner *s, const run *r, const level *l) {
    s->t = scan_tables_of(r), s->lanes = 0;
    memset(s->t->rows, 0, sizeof(scan_row) * (FIRST_ROW + 1));
    for (uint32_t row = DEAD_ROW; row < FIRST_ROW; row++) {
        memset(s->t->next[row], (int)row, sizeof s->t->next[row]);
        set_verdicts(s->t, row, row == DEAD_ROW ? FITS : UNJUDGED);
    }
    for (uint32_t i = 0; i < l->size; i++)
        if (lane_of(s, lexer_of(r->g, l, item_at(r, l, i)), item_at(r, l, i)->state) == LANES) return 0;
    return restart_rows(s);
}

/* What the budget says of the tokens that take the level to a row with so many more characters. */
static uint8_t verdict_for(scanner *s, run *r, const level *from, uint32_t row, uint32_t characters) {
    if (characters == SCANNED_CHARACTERS - 1) return UNJUDGED;
    uint8_t *mark = r->free;
    level *l = begin_level(r, from);
    l->characters += characters;
    for (uint32_t i = 0; i < from->size; i++) {
        item *it = draft(r, l, item_at(r, from, i));
        const lexer_node *x = lexer_of(r->g, l, it);
        it->state = s->t->rows[row].states[lane_of(s, x, it->state)];
        l->size += (uint16_t)can_end_in_time(x, it->state, l->characters);
    }
    uint32_t tokens = end_level(r, l) ? tokens_needed(r, l) : NONE;
    r->free = mark;
    return within(r, tokens) ? FITS : tokens == NONE ? NO_WAY : TOO_FAR;
}

/* Whether no text leads out of the row. */
static int is_absorbing(const scanner *s, const scan_row *row) {
    for (uint32_t lane = 0; lane < s->lanes; lane++) {
        level any = unbegun(IN_RAW);
        uint32_t state = row->states[lane], covered = 0;
        if (state == NONE) continue;
        for (edge_cursor c = open_edges(s->lexers[lane], state, &any); next_edge(&c);) covered += c.target == state ? c.high - c.low + 1 : 0;
        if (covered < 0x110000 - 0x800) return 0; /* all but the surrogates */
    }
    return !row->pending;
}

/* Judges all tokens below a node alike. */
static uint32_t judge_subtree(scanner *s, run *r, const level *l, uint32_t node, scan_row row) {
    const mw_vocabulary *v = r->g->vocabulary;
    row.bytes_to_skip = 0;
    uint32_t number = row_for(s, &row), verdict = number < FIRST_ROW ? UNJUDGED : verdict_for(s, r, l, number, 0), removed = 0;
    uint32_t *target = verdict == UNJUDGED ? s->judged : s->words;
    for (uint32_t low = node, high = node + 1; low < high && verdict != FITS; low = first_child(v, low), high = first_child(v, high)) {
        for (uint32_t at = first_entry(v, low), end = first_entry(v, high); at < end; at++) {
            uint32_t token = TOKEN_OF(v->entries[at]), bit = 1u << token % 32 & s->judged[token / 32] & s->words[token / 32];
            target[token / 32] ^= bit, removed |= bit;
        }
    }
    return removed && verdict == TOO_FAR;
}

/* A *place* is a count of characters and a row. A node leaves its place at its first child and at its first entry. One
 * that has none is overwritten by the next, and the gaps stand for the place before them. */
enum { SCANNED_AT_ONCE = 1024 };

/* One level of the trie below a first byte. Its nodes' places, and their children's, take turns at the two ends of the
 * table, so that a scan touches little of it. */
typedef struct { uint32_t low, first_child, parent; uint16_t *own, *children; } trie_level;

static inline uint32_t place_or_last(uint32_t place, uint32_t last) { return last ^ ((last ^ place) & ((place >> 15) - 1)); }

/* Steps to the nodes from `node` to `end`, and writes the places of their entries. */
static inline void scan_nodes(scanner *s, const mw_vocabulary *v, trie_level *at, size_t node, size_t end, int counts, uint16_t *places) {
    uint8_t (*next)[256] = s->t->next;
    const uint8_t *labels = v->labels + end;
    const uint32_t *record = v->nodes + 2 * end, children_from = at->first_child, entries_from = first_entry(v, (uint32_t)node);
    const uint16_t *own = at->own + (end - at->low);
    uint16_t *children = at->children;
    uint32_t parent = at->parent;
    for (ptrdiff_t i = -(ptrdiff_t)(end - node); i; i++) {
        uint32_t byte = labels[i], from = (uint8_t)(parent = place_or_last(own[i], parent)), place = next[from][byte];
        if (place == UNSEEN_ROW) place = next[from][byte] = scan_step(s, from, (uint8_t)byte);
        if (counts) place += min32((parent & 0xFF00) + ((byte & 0xC0) != 0x80) * 256u, (SCANNED_CHARACTERS - 1) << 8);
        children[record[2 * i] - children_from] = places[(record[2 * i + 1] & ~(QUOTED | UNLISTED | PRESET)) - entries_from] = (uint16_t)place;
    }
    at->parent = parent;
}

/* Returns whether the budget removed any of the entries' tokens. */
static uint32_t judge_entries(scanner *s, run *r, const level *l, const uint32_t *entries, size_t count, const uint16_t *places) {
    uint8_t *verdicts = (uint8_t *)s->t->verdicts;
    uint32_t narrowed = 0, place = 0, *words = s->words, *judged = s->judged;
    for (size_t i = 0; i < count; i++) {
        uint32_t word = TOKEN_OF(entries[i]) / 32, bit = 1u << entries[i] % 32 & judged[word] & words[word];
        uint32_t verdict = verdicts[place = place_or_last(places[i], place)];
        if (verdict - FITS > TOO_FAR - FITS) {
            if (!bit) continue;
            if (!verdict) verdict = verdicts[place] = verdict_for(s, r, l, place & 0xFF, place >> 8);
            if (verdict > TOO_FAR) (verdict == UNJUDGED ? judged : words)[word] ^= bit, verdict = FITS;
        }
        bit &= FITS - verdict; /* all ones if it is too far */
        words[word] ^= bit, narrowed |= bit;
    }
    return narrowed;
}

/* Judges the tokens of one level, in runs of nodes whose entries fit in `places`. */
static uint32_t scan_level(scanner *s, run *r, const level *l, trie_level *at, uint32_t high, int counts) {
    const mw_vocabulary *v = r->g->vocabulary;
    uint16_t places[SCANNED_AT_ONCE + 1];
    uint32_t narrowed = 0;
    for (uint32_t node = at->low, end; node < high; node = end) {
        uint32_t entry = first_entry(v, node);
        for (end = min32(high, node + SCANNED_AT_ONCE); end > node + 1 && first_entry(v, end) - entry > SCANNED_AT_ONCE;) end = node + (end - node) / 2;
        uint32_t count = first_entry(v, end) - entry;
        memset(places, 0xFF, 2 * (size_t)min32(count, SCANNED_AT_ONCE));
        if (counts) scan_nodes(s, v, at, node, end, 1, places);
        else scan_nodes(s, v, at, node, end, 0, places);
        for (uint32_t done = 0; done < count; done += SCANNED_AT_ONCE) /* more than once only for as many equal tokens */
            narrowed |= judge_entries(s, r, l, v->entries + entry + done, min32(count - done, SCANNED_AT_ONCE), places);
    }
    return narrowed;
}

/* Clears from `words` the tokens in `judged` that do not fit, and from `judged` those that it cannot judge. Returns
 * whether the budget removed any. */
static int scan_tokens(scanner *s, run *r, const level *l, uint32_t *words, uint32_t *judged) {
    const mw_vocabulary *v = r->g->vocabulary;
    scan_tables *t = s->t;
    uint32_t counts = 0, narrowed = 0;
    s->words = words, s->judged = judged;
    for (uint32_t lane = 0; lane < s->lanes; lane++) counts |= s->lexers[lane]->max != NONE || s->lexers[lane]->min > l->characters;
    for (uint32_t root = first_child(v, 0); root < first_child(v, 1); root++) {
        if (s->rows > UNSEEN_ROW - 16) restart_rows(s);
        uint32_t first = scan_step(s, FIRST_ROW, v->labels[root]);
        if (first == DEAD_ROW) continue;
        if (first != UNKNOWN_ROW && !counts && is_absorbing(s, t->rows + first)) {
            narrowed |= judge_subtree(s, r, l, root, t->rows[first]);
            continue;
        }
        trie_level at = {0, 0, FIRST_ROW, NULL, t->parents};
        t->parents[0] = FIRST_ROW;
        for (uint32_t low = root, high = root + 1, depth = 0; low < high; low = first_child(v, low), high = first_child(v, high), depth++) {
            size_t width = first_child(v, high) - first_child(v, low);
            at.low = low, at.first_child = first_child(v, low), at.own = at.children;
            at.children = memset(depth % 2 ? t->parents : t->parents + v->shape_root - width - 1, 0xFF, 2 * width);
            narrowed |= scan_level(s, r, l, &at, high, (int)counts);
        }
    }
    return narrowed != 0;
}
