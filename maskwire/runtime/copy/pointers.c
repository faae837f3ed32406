/* The JSON Pointer of the value being written, and whether the schema or the caller exempts it from copying. */

/* Bytes past the limit are dropped. Only a separator is a slash, so the steps before the cut stay right. */
typedef struct { uint32_t size; uint8_t bytes[MW_MAX_POINTER_BYTES]; } json_pointer;

static inline void add_byte(json_pointer *p, uint8_t byte) {
    if (p->size < MW_MAX_POINTER_BYTES) p->bytes[p->size++] = byte;
}

/* Begins the step to a member or an item of the container at this depth. */
static void begin_step(json_pointer *p, uint32_t depth) {
    for (uint32_t at = 0; at < p->size; at++)
        if (p->bytes[at] == '/' && !--depth) p->size = at;
    add_byte(p, '/');
}

static void add_index(json_pointer *p, uint32_t index) {
    if (index > 9) add_index(p, index / 10);
    add_byte(p, (uint8_t)('0' + index % 10));
}

/* Points at the next item of the array in `l`. Under a key, the pointer is complete already. */
static inline void point_at_value(json_pointer *p, const level *l) {
    if (in_array(l)) begin_step(p, l->depth), add_index(p, l->count);
}

/* `decoder` is the key's level before the byte. */
static void add_key_byte(json_pointer *p, level decoder, uint8_t byte) {
    uint8_t spelling[6];
    int32_t code = read_byte(&decoder, byte);
    if (code == '~' || code == '/') add_byte(p, '~'), code = code == '~' ? '0' : '1';
    for (uint32_t i = 0, length = code < 0 ? 0 : spell((uint32_t)code, 1, spelling); i < length; i++) add_byte(p, spelling[i]);
}

/* The size of the step whose slash is at `at`, with that slash. */
static inline uint32_t step_size(const json_pointer *p, uint32_t at) {
    uint32_t end = at + 1;
    while (end < p->size && p->bytes[end] != '/') end++;
    return end - at;
}

/* The artifact's EXMT section is an automaton over steps: the first state, then edges. The first edge that matches is
 * taken, and one of size 0 matches any step. The lowest two bits of a state are its rule, which also holds for a step
 * that has no edge. COPY_LITERALS is for a field whose literals do not come from an enum, or are to be copied anyway. */
enum { COPY_FREE, COPY_NOTHING, COPY_LITERALS, RULE_BITS = 3 };
typedef struct { uint32_t from, to, size; uint8_t step[]; } exempt_edge;

static uint32_t follow_step(const mw_grammar *g, uint32_t state, const uint8_t *step_bytes, uint32_t size) {
    for (uint64_t at = 1; at + WORDS(exempt_edge) <= g->exempt_words;) {
        const exempt_edge *edge = (const exempt_edge *)(g->exempt + at);
        if ((at += WORDS(exempt_edge) + (edge->size + 3ull) / 4) > g->exempt_words) break;
        if (edge->from == state && (!edge->size || (edge->size == size && !memcmp(edge->step, step_bytes, size)))) return edge->to;
    }
    return state & RULE_BITS;
}

static uint32_t schema_rule(const mw_grammar *g, const json_pointer *p) {
    uint32_t state = g->exempt_words ? g->exempt[0] : 0;
    for (uint32_t at = 0; at < p->size && state > RULE_BITS; at += step_size(p, at)) state = follow_step(g, state, p->bytes + at, step_size(p, at));
    return state & RULE_BITS;
}

/* Whether the pointer is the pattern, or is below it. In the pattern, a step that is an asterisk matches any. */
static int is_covered(const json_pointer *p, const uint8_t *pattern) {
    uint32_t at = 0;
    while (*pattern) {
        if (at == p->size || p->bytes[at] != *pattern) return 0;
        if (*pattern == '/' && pattern[1] == '*' && (!pattern[2] || pattern[2] == '/')) at += step_size(p, at), pattern += 2;
        else at++, pattern++;
    }
    return at == p->size || p->bytes[at] == '/';
}
