/* Validation of both file formats. Whatever passes can be read unchecked: a file that lies about its costs or masks
 * gives wrong masks, but no read or write out of bounds and no endless loop. */

typedef struct { uint8_t magic[8]; uint32_t checksum, format, size, section_count; uint8_t fingerprint[32]; } file_header;
typedef struct { uint8_t tag[4]; uint32_t required, offset, size; } section_entry;
typedef struct { const uint8_t *bytes; const uint32_t *words; uint32_t size, count; } section;

enum { MAX_SECTIONS = 64, CHECKED_FROM = 12, MAX_MATCHER_SIZE = 1 << 28, MAX_EDGES = 1 << 28 };

/* CRC-32 as in zlib, eight bytes at a time. The tables cost less to rebuild than to carry. */
static uint32_t checksum(const uint8_t *data, size_t size) {
    uint32_t table[8][256], crc = 0xFFFFFFFFu;
    for (uint32_t i = 0; i < 256; i++) {
        uint32_t value = i;
        for (int bit = 0; bit < 8; bit++) value = value >> 1 ^ (value & 1 ? 0xEDB88320u : 0);
        table[0][i] = value;
    }
    for (int t = 1; t < 8; t++)
        for (int i = 0; i < 256; i++) table[t][i] = table[t - 1][i] >> 8 ^ table[0][table[t - 1][i] & 255];
    for (; size >= 8; data += 8, size -= 8) {
        uint32_t a, b;
        memcpy(&a, data, 4);
        memcpy(&b, data + 4, 4);
        a ^= crc;
        crc = table[3][b & 255] ^ table[2][b >> 8 & 255] ^ table[1][b >> 16 & 255] ^ table[0][b >> 24] ^
              table[7][a & 255] ^ table[6][a >> 8 & 255] ^ table[5][a >> 16 & 255] ^ table[4][a >> 24];
    }
    while (size--) crc = crc >> 8 ^ table[0][(crc ^ *data++) & 255];
    return ~crc;
}

/* Finds the sections named in `tags`, four letters each. The first `needed` must be there. */
static const char *read_file(const void *data, size_t size, const char *magic, uint32_t format, const char *tags,
                             section *found, uint32_t wanted, uint32_t needed) {
    const uint8_t *bytes = data;
    const file_header *header = data;
    if (!size) return "it is empty";
    if (memcmp(bytes, magic, size < 8 ? size : 8)) return "it is another kind of file";
    if ((uintptr_t)data % 4) return "its bytes are not aligned to 4";
    if (size < sizeof *header) return "it is truncated";
    if (header->format != format) return "its format version is not one that this runtime reads";
    if (size < header->size) return "it is truncated";
    if (size > header->size) return "it has bytes past its end";
    if (header->checksum != checksum(bytes + CHECKED_FROM, size - CHECKED_FROM)) return "its checksum does not match";
    if (header->section_count > MAX_SECTIONS || sizeof *header + header->section_count * sizeof(section_entry) > size)
        return "its section table is damaged";
    memset(found, 0, wanted * sizeof *found);
    for (uint32_t i = 0; i < header->section_count; i++) {
        const section_entry *entry = (const section_entry *)(header + 1) + i;
        uint32_t known = 0;
        if (entry->offset % 4 || (uint64_t)entry->offset + entry->size > size) return "a section lies outside it";
        while (known < wanted && memcmp(tags + 4 * known, entry->tag, 4)) known++;
        if (known == wanted) {
            if (entry->required) return "it has a required section that this runtime does not know";
            continue;
        }
        if (found[known].bytes) return "a section is repeated";
        found[known].bytes = bytes + entry->offset;
        found[known].words = (const uint32_t *)found[known].bytes;
        found[known].size = entry->size;
        found[known].count = entry->size / 4;
    }
    for (uint32_t i = 0; i < needed; i++)
        if (!found[i].bytes) return "a section is missing";
    return NULL;
}

static int all_below(const uint32_t *words, uint32_t count, uint32_t stride, uint32_t bits, uint32_t limit) {
    uint32_t bad = 0;
    for (size_t i = 0; i < count; i++) bad |= (words[i * stride] & bits) >= limit;
    return !bad;
}

static int clean_tail(const mw_vocabulary *v, const uint32_t *mask) {
    return v->size % 32 == 0 || mask[v->mask_words - 1] >> v->size % 32 == 0;
}

/* The three tries lie one after another, each breadth first, with a childless node between them. */
static int valid_trie(const mw_vocabulary *v, uint32_t root, uint32_t end) {
    uint32_t depth = 0, bad = first_child(v, root) != root + 1 || first_child(v, end) != end;
    for (uint32_t node = root; node < end; node++)
        bad |= (first_child(v, node) <= node) | (first_child(v, node) > first_child(v, node + 1)) |
               (first_child(v, node + 1) - first_child(v, node) > 256) | (first_entry(v, node) > first_entry(v, node + 1));
    if (bad) return 0;
    for (uint32_t node = root; node < end; node = first_child(v, node)) depth++;
    return depth <= v->longest_token + 2;
}

/* The nodes next to a trie's root have the most children, and every walk outside a string passes them. */
static void index_children(mw_vocabulary *v, int trie, uint32_t root, uint32_t end) {
    for (uint32_t at = 0; at < MW_INDEXED_NODES; at++)
        for (uint32_t role = 0; role < MW_ROLES; role++)
            v->children_by_role[trie][at][role] = root + at < end ? children_in_roles(v, first_child(v, root + at), first_child(v, root + at + 1), 1u << role) : 0;
}

/* Hundreds of tokens are short runs of whitespace, and most masks outside a string have them all. This lists their words in order. */
static void index_blanks(mw_vocabulary *v) {
    v->blank_node = find_child(v, v->shape_root, '\n'), v->blank_count = v->blank_end = 0;
    if (v->blank_node == NONE) return;
    for (v->blank_end = first_entry(v, v->blank_node); v->blank_end < first_entry(v, v->blank_node + 1); v->blank_end++) {
        uint32_t entry = v->entries[v->blank_end], at = 0;
        while (at < v->blank_count && v->blank_words[at][0] < TOKEN_OF(entry) / 32) at++;
        int is_new = at == v->blank_count || v->blank_words[at][0] != TOKEN_OF(entry) / 32;
        if (EXTRA_OF(entry) > SHORT_WHITESPACE || (is_new && v->blank_count == MW_BLANK_WORDS)) return;
        if (is_new) {
            memmove(v->blank_words + at + 1, v->blank_words + at, sizeof *v->blank_words * (v->blank_count++ - at));
            v->blank_words[at][0] = TOKEN_OF(entry) / 32, v->blank_words[at][1] = 0;
        }
        v->blank_words[at][1] |= 1u << entry % 32;
    }
}

const char *mw_vocabulary_open(mw_vocabulary *v, const void *data, size_t size) {
    enum { META, ENDS, OFFSETS, TEXT, NODES, LABELS, ENTRIES, BASES, LONG, LOOSE, ODD, COUNT };
    section s[COUNT];
    const char *problem = read_file(data, size, "MWVOCAB\n", PACK_FORMAT, "METAENDSTOFFTEXTTRIELABLENTRBASELONGLOOSODDS", s, COUNT, COUNT);
    if (problem) return problem;
    if (s[META].count < 7) return "its header is damaged";
    v->fingerprint = ((const file_header *)data)->fingerprint;
    v->size = s[META].words[0];
    v->longest_token = s[META].words[1];
    v->most_opens = s[META].words[2];
    v->dense = s[META].words[3];
    v->filler = s[META].words[4];
    v->shape_root = s[META].words[5];
    v->exit_root = s[META].words[6];
    if (!v->size || v->size > MAX_TOKENS || v->longest_token > MAX_TOKEN_BYTES || v->most_opens > MAX_TOKEN_BYTES ||
        v->filler < 0x20 || v->filler > 0x7E)
        return "its header is damaged";
    v->mask_words = (v->size + 31) / 32;

    v->ends = s[ENDS].words, v->end_count = s[ENDS].count;
    v->token_offsets = s[OFFSETS].words, v->token_bytes = s[TEXT].bytes;
    if (s[OFFSETS].count != v->size + 1 || v->token_offsets[v->size] > s[TEXT].size ||
        !all_below(v->ends, v->end_count, 1, NONE, v->size))
        return "its token list is damaged";
    for (uint32_t t = 0; t < v->size; t++)
        if (v->token_offsets[t] > v->token_offsets[t + 1] || v->token_offsets[t + 1] - v->token_offsets[t] > v->longest_token)
            return "its token list is damaged";

    uint32_t nodes = s[LABELS].size;
    v->nodes = s[NODES].words, v->labels = s[LABELS].bytes, v->entries = s[ENTRIES].words;
    if (s[NODES].count != 2ull * nodes || v->shape_root < 2 || v->exit_root < v->shape_root + 2ull || nodes < v->exit_root + 2ull ||
        !valid_trie(v, 0, v->shape_root - 1) || !valid_trie(v, v->shape_root, v->exit_root - 1) ||
        !valid_trie(v, v->exit_root, nodes - 1) || first_entry(v, v->shape_root - 1) > s[ENTRIES].count ||
        first_entry(v, v->exit_root - 1) > s[ENTRIES].count || first_entry(v, nodes - 1) > s[ENTRIES].count ||
        !all_below(v->entries, s[ENTRIES].count, 1, TOKEN_OF(NONE), v->size))
        return "its token tries are damaged";
    index_children(v, 0, v->shape_root, v->exit_root - 1), index_children(v, 1, v->exit_root, nodes - 1);
    v->node_count = nodes;
    index_blanks(v);
    v->exit_first = first_entry(v, v->exit_root);
    v->exit_count = first_entry(v, nodes - 1) - v->exit_first;

    v->bases = s[BASES].words;
    v->long_tokens = s[LONG].words, v->long_count = s[LONG].count / 2;
    v->loose_tokens = s[LOOSE].words, v->loose_count = s[LOOSE].count / 2;
    v->odd_tokens = s[ODD].words, v->odd_count = s[ODD].count;
    if (s[BASES].count != BASE_COUNT * v->mask_words || !all_below(v->long_tokens, v->long_count, 2, NONE, v->size) ||
        !all_below(v->loose_tokens, v->loose_count, 2, NONE, v->size) || !all_below(v->odd_tokens, v->odd_count, 1, NONE, v->size))
        return "its base masks are damaged";
    for (uint32_t base = 0; base < BASE_COUNT; base++)
        if (!clean_tail(v, base_mask(v, base))) return "its base masks are damaged";
    return NULL;
}

/* ---- Artifact nodes. `size` is the node's length in words; each check first proves that the node's header is there. */

#define WORDS(type) (sizeof(type) / 4)

static int is_kind(const mw_grammar *g, uint32_t node, uint32_t kind) { return node < g->node_count && kind_of(g, node) == kind; }
static uint32_t extra_words(const mw_grammar *g) { return (g->item_size - (uint32_t)sizeof(item)) / 4; }

static int is_bits(const mw_grammar *g, uint32_t node, uint32_t count) {
    return is_kind(g, node, N_BITS) && size_of(g, node) == WORDS(bits_node) + count;
}

static int is_token_set(const mw_grammar *g, uint32_t node) {
    return is_bits(g, node, g->vocabulary->mask_words) && clean_tail(g->vocabulary, ((const bits_node *)node_at(g, node))->words);
}

static int valid_choice(const mw_grammar *g, const choice_node *c, uint32_t size) {
    if (size < WORDS(choice_node) || c->count != size - WORDS(choice_node)) return 0;
    for (uint32_t i = 0; i < c->count; i++) {
        uint32_t kind = c->alternatives[i] < g->node_count ? kind_of(g, c->alternatives[i]) : 0;
        if ((kind < N_OBJECT || kind > N_BARE) && kind != N_ORDERED) return 0;
    }
    return 1;
}

static int valid_literals(const literals_node *n, uint32_t size) {
    if (size < WORDS(literals_node) + 1 || n->count > size - WORDS(literals_node) - 1) return 0;
    for (uint32_t i = 0; i < n->count; i++)
        if (n->offsets[i] >= n->offsets[i + 1]) return 0;
    return n->offsets[n->count] <= 4ull * (size - WORDS(literals_node) - 1 - n->count);
}

/* Text that is not JSON has no closing quote, and no enclosing value to return to. */
static int never_exits(const mw_grammar *g, uint32_t mask) {
    return size_of(g, mask) >= WORDS(mask_node) && ((const mask_node *)node_at(g, mask))->exits == NONE;
}

static int valid_lexer(const mw_grammar *g, const lexer_node *x, uint32_t size, uint64_t *edges_seen) {
    if (size < WORDS(lexer_node) || !x->state_count || WORDS(lexer_node) + (uint64_t)x->state_count * WORDS(lexer_state) > size ||
        x->widest > 6 || (x->kind != N_STRING && x->flags & LEXER_FREE))
        return 0;
    for (const lexer_state *s = x->states; s < x->states + x->state_count; s++) {
        if (!s->edge_count || s->edges + 2ull * s->edge_count > size || s->targets > size) return 0;
        /* States share edge lists, so without a limit this check could take the square of the file's size. */
        if ((*edges_seen += s->edge_count) > MAX_EDGES) return 0;
        if (s->mask != NONE && (x->kind == N_BARE || !is_kind(g, s->mask, N_MASK))) return 0;
        if (s->mask != NONE && x->kind == N_RAW && !never_exits(g, s->mask)) return 0;
        const lexer_edge *edges = edges_of(x, s);
        for (uint32_t i = 0; i < s->edge_count; i++) {
            if (i ? edges[i].start <= edges[i - 1].start || edges[i].start > 0x10FFFF : edges[i].start != 0) return 0;
            if (edges[i].slot != NONE && (edges[i].slot >= size - s->targets || target_of(x, s, edges[i].slot) >= x->state_count))
                return 0;
        }
    }
    return 1;
}

static int valid_mask(const mw_grammar *g, const mask_node *m, uint32_t size) {
    const mw_vocabulary *v = g->vocabulary;
    if (size < WORDS(mask_node) || m->flip_count != size - WORDS(mask_node) || !all_below(m->flips, m->flip_count, 1, NONE, v->size))
        return 0;
    if (m->exits != NONE && !is_bits(g, m->exits, (v->exit_count + 31) / 32)) return 0;
    return m->base == FROM_NOTHING || m->base == FROM_PACK || is_token_set(g, m->base);
}

static int valid_object(const mw_grammar *g, const object_node *o, uint32_t size) {
    if (size < WORDS(object_node) || !is_kind(g, o->names, N_LITERALS) || size_of(g, o->names) < WORDS(literals_node)) return 0;
    uint32_t names = ((const literals_node *)node_at(g, o->names))->count;
    if (size != WORDS(object_node) + 4ull * o->usable + 4ull * o->class_count + o->required_count + o->filler_count + names ||
        o->ordered > o->usable || seen_words(o) > extra_words(g) ||
        !all_below(required_of(o), o->required_count + o->filler_count, 1, NONE, o->usable))
        return 0;
    for (uint32_t k = 0; k < o->usable; k++)
        if (!is_kind(g, o->keys[k].value, N_CHOICE) || o->keys[k].to_required > o->usable) return 0;
    for (const object_class *c = classes_of(o); c < classes_of(o) + o->class_count; c++)
        if (!is_kind(g, c->lexer, N_STRING) || !is_kind(g, c->value, N_CHOICE) || c->witness >> MAX_WITNESSES) return 0;
    return 1;
}

static int valid_array(const mw_grammar *g, const array_node *a, uint32_t size) {
    if (size < WORDS(array_node) || !a->state_count) return 0;
    uint64_t head = WORDS(array_node) + (a->state_count + 1ull) * WORDS(array_state);
    if (head > size) return 0;
    uint32_t edges = a->states[a->state_count].first_edge;
    if (head + 2ull * edges != size || a->unique > EACH_TEXT_ONCE || (a->unique == EACH_EDGE_ONCE && edges > 32 * extra_words(g))) return 0;
    for (uint32_t i = 0; i < a->state_count; i++)
        if (a->states[i].first_edge > a->states[i + 1].first_edge) return 0;
    for (const array_edge *e = array_edges(a); e < array_edges(a) + edges; e++)
        if (!is_kind(g, e->value, N_CHOICE) || e->next >= a->state_count) return 0;
    return 1;
}

static int valid_ordered(const mw_grammar *g, const ordered_node *n, uint32_t size) {
    return size == WORDS(ordered_node) && 4 * extra_words(g) >= REGISTER_BYTES && n->slot < 2 && n->strict < 2 && n->unit &&
           wide(n->high) <= MAX_ORDERED;
}

static int valid_node(const mw_grammar *g, uint32_t node, uint64_t *edges_seen) {
    const void *at = node_at(g, node);
    uint32_t size = size_of(g, node);
    switch (kind_of(g, node)) {
    case N_CHOICE: return valid_choice(g, at, size);
    case N_OBJECT: return valid_object(g, at, size);
    case N_ARRAY: return valid_array(g, at, size);
    case N_LITERALS: return valid_literals(at, size);
    case N_STRING: case N_BARE: case N_RAW: return valid_lexer(g, at, size, edges_seen);
    case N_MASK: return valid_mask(g, at, size);
    case N_BITS: return size >= WORDS(bits_node);
    case N_ORDERED: return valid_ordered(g, at, size);
    default: return 0;
    }
}

/* The most texts that a value may have to hold when there is no more room for optional ones; 0 if it holds none. */
static uint64_t texts_needed(const mw_grammar *g, uint32_t node) {
    const object_node *o = node_at(g, node);
    const array_node *a = node_at(g, node);
    if (kind_of(g, node) == N_ARRAY) return a->unique == EACH_TEXT_ONCE ? 1ull + a->min : 0;
    if (kind_of(g, node) != N_OBJECT || !o->class_count) return 0;
    uint64_t texts = 1ull + min32(o->min, max32(o->fresh_keys, 1));
    for (uint32_t c = 0; c < o->class_count; c++) texts += classes_of(o)[c].witness != 0;
    return texts;
}

/* A bound on the length, as it is held, of a text that a value needs. */
static uint32_t longest_fresh_text(const mw_grammar *g, uint32_t node) {
    const object_node *o = node_at(g, node);
    const array_node *a = node_at(g, node);
    uint32_t longest = kind_of(g, node) == N_ARRAY && a->unique == EACH_TEXT_ONCE && a->fill ? a->fill - separator(g) : 0;
    for (uint32_t c = 0; kind_of(g, node) == N_OBJECT && (o->min || o->fresh_keys) && c < o->class_count; c++)
        longest = max32(longest, classes_of(o)[c].cost - 1 - separator(g) - cost_of(g, classes_of(o)[c].value));
    return longest;
}

static uint32_t dearest_member(const object_node *o) {
    uint32_t cost = 0;
    for (uint32_t k = 0; k < o->usable; k++) cost = max32(cost, o->keys[k].cost);
    for (uint32_t c = 0; c < o->class_count; c++) cost = max32(cost, classes_of(o)[c].cost);
    return cost;
}

/* The stack, two copies of it to run completions on, and two new levels for each byte of two tokens. Wide objects run
 * a completion within a completion. */
static uint64_t block_size(const mw_grammar *g, uint64_t texts) {
    uint64_t stacked = (g->has_wide_objects ? 8ull : 3ull) * (g->max_depth + 1), stepped = 4ull * (g->vocabulary->longest_token + 2) + 16;
    uint64_t size = sizeof(mw_matcher) + (stacked + stepped) * (sizeof(level) + (g->max_items + 1ull) * g->item_size);
    if (texts) size += HELD_BYTES + (stacked * texts + stepped) * (sizeof(held_list) + KEPT_BYTES + 8);
    return size + g->item_size + fixed_scratch(g->vocabulary);
}

const char *mw_grammar_open(mw_grammar *g, const mw_vocabulary *v, const void *data, size_t size) {
    enum { META, INDEX, NODES, UNIQUE, EXEMPT, COUNT };
    section s[COUNT];
    const char *problem = read_file(data, size, "MWARTIF\n", ARTIFACT_FORMAT, "METAINDXNODEUNIQEXMT", s, COUNT, UNIQUE);
    if (problem) return problem;
    if (memcmp(((const file_header *)data)->fingerprint, v->fingerprint, 32)) return "it was built for another vocabulary";
    if (s[META].count < 7 || s[INDEX].count < 2) return "its header is damaged";
    const uint32_t *meta = s[META].words;
    if (meta[1] > 1 || !meta[2] || meta[2] > MAX_ITEMS || meta[3] > MAX_ITEM_WORDS || !meta[5] || meta[5] > MAX_DEPTH)
        return "its header is damaged";
    g->vocabulary = v;
    g->root = meta[0];
    g->fixed_whitespace = meta[1];
    g->max_items = meta[2];
    g->item_size = (uint32_t)sizeof(item) + 8 * ((meta[3] + 1) / 2);
    g->soft_depth = meta[4];
    g->max_depth = meta[5];
    g->checksum = ((const file_header *)data)->checksum;
    g->index = s[INDEX].words, g->node_count = s[INDEX].count - 1, g->words = s[NODES].words;
    g->exempt = s[EXEMPT].words, g->exempt_words = s[EXEMPT].count; /* its reader checks the bounds */

    if (g->index[g->node_count] > s[NODES].count) return "its node index is damaged";
    for (uint32_t node = 0; node < g->node_count; node++)
        if (g->index[node] >= g->index[node + 1]) return "its node index is damaged";
    uint64_t edges_seen = 0, texts = 0;
    g->has_registers = g->has_wide_objects = g->longest_fresh_text = g->dearest_member = 0;
    for (uint32_t node = 0; node < g->node_count; node++) {
        if (!valid_node(g, node, &edges_seen))
            return edges_seen > MAX_EDGES ? "its patterns have more than 2^28 transitions" : "a node of its automaton is damaged";
        g->has_registers |= kind_of(g, node) == N_ORDERED;
        g->has_wide_objects |= kind_of(g, node) == N_OBJECT && is_wide(node_at(g, node));
        if (kind_of(g, node) == N_OBJECT) g->dearest_member = max32(g->dearest_member, dearest_member(node_at(g, node)));
        if (texts_needed(g, node) > texts) texts = texts_needed(g, node);
    }
    for (uint32_t node = 0; texts && node < g->node_count; node++) g->longest_fresh_text = max32(g->longest_fresh_text, longest_fresh_text(g, node));
    if (block_size(g, texts) > MAX_MATCHER_SIZE) return "its matcher would need more than 256 MiB";
    g->skips_ahead = g->has_wide_objects || texts > 1;
    g->matcher_size = (uint32_t)block_size(g, texts);
    if (!is_kind(g, g->root, N_CHOICE) && !is_kind(g, g->root, N_RAW)) return "its header is damaged";
    return NULL;
}
