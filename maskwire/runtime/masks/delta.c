/* Encodes a mask as one of the pack's bases and the words that differ from it, for a GPU that holds the bases.
 *
 * The walks set tokens in trie order, some of them twice, and a bitmap is the cheapest way to sort them. So the mask is
 * built where its flips will lie, and compacted in place. The choice of base changes only the size of the result.
 */

enum { BASE_EMPTY = 0, GROUP_WORDS = 32, SAMPLED_WORDS = 16 };

static inline uint32_t delta_header(const mw_vocabulary *v) { return 1 + 2 * ((v->mask_words + GROUP_WORDS - 1) / GROUP_WORDS); }

/* The base that the schema's mask begins from. */
static uint32_t starting_base(run *r, const level *l) {
    if (!in_text(l)) return is_before_free_string(r, l) ? BASE_BEFORE_STRING : BASE_EMPTY;
    if (l->pending) return l->pending == AFTER_BACKSLASH ? BASE_ESCAPED : BASE_EMPTY;
    uint32_t characters = 0;
    for (uint32_t i = 0; i < l->size; i++) {
        const item *it = item_at(r, l, i);
        const lexer_node *x = stored_lexer(r->g, l, it);
        if (!x) continue;
        const mask_node *m = x->flags & LEXER_FREE ? NULL : node_at(r->g, x->states[it->state].mask);
        if (!m && room_of(x, l) >= r->g->vocabulary->longest_token) return BASE_IN_STRING;
        if (!m || m->base != FROM_NOTHING) characters = max32(characters, min32(room_of(x, l), m ? m->cap : NONE));
    }
    return min32(characters, BASE_STRING);
}

/* A pattern, the budget or the copy mask may have removed most of the base. */
static int is_nearer_to_empty(const mw_vocabulary *v, const uint32_t *words, const uint32_t *base) {
    int votes = 0;
    for (uint32_t i = 0; i < v->mask_words; i += v->mask_words / SAMPLED_WORDS + 1) votes += !words[i] - (words[i] == base[i]);
    return votes > 0;
}

/* The table lets a compiler use vector instructions that cannot shift each lane by its own count. */
static inline uint32_t changed_words(const uint32_t *words, const uint32_t *base, uint32_t count) {
#define FOUR_BITS(first) 1u << (first), 2u << (first), 4u << (first), 8u << (first)
    static const uint32_t bits[GROUP_WORDS] = {FOUR_BITS(0), FOUR_BITS(4), FOUR_BITS(8), FOUR_BITS(12), FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};
#undef FOUR_BITS
    uint32_t changed = 0;
    for (size_t i = 0; i < count; i++) changed |= bits[i] & -(uint32_t)(words[i] != base[i]);
    return changed;
}

/* Writes the first word of each whole group, and returns how many mask words those cover. */
#if defined(X86_VECTORS)
__attribute__((target("avx2"))) static uint32_t compare_groups_avx2(const uint32_t *words, const uint32_t *base, uint32_t count, uint32_t *group) {
    uint32_t at = 0;
    for (; count - at >= GROUP_WORDS; at += GROUP_WORDS, group += 2) {
        const __m256i *left = (const __m256i *)(words + at), *right = (const __m256i *)(base + at);
        uint32_t same = 0;
        for (int part = 0; part < 4; part++) {
            __m256i equal = _mm256_cmpeq_epi32(_mm256_loadu_si256(left + part), _mm256_loadu_si256(right + part));
            same |= (uint32_t)_mm256_movemask_ps(_mm256_castsi256_ps(equal)) << 8 * part;
        }
        *group = ~same;
    }
    return at;
}
#define compare_groups(...) (has_avx2() ? compare_groups_avx2(__VA_ARGS__) : 0)
#else
#define compare_groups(...) 0
#endif

/* The mask lies just after the delta's header. Returns the number of words in the delta. */
static uint32_t encode_delta(run *r, const level *l, uint32_t *delta) {
    const mw_vocabulary *v = r->g->vocabulary;
    uint32_t used = delta_header(v), number = starting_base(r, l), *group = delta + 1;
    const uint32_t *words = delta + used;
    delta[0] = is_nearer_to_empty(v, words, base_mask(v, number)) ? BASE_EMPTY : number;
    const uint32_t *base = base_mask(v, delta[0]);
    uint32_t count = v->mask_words, compared = compare_groups(words, base, count, group);
    for (uint32_t at = 0; at < count; at += GROUP_WORDS, group += 2) {
        if (at >= compared) group[0] = changed_words(words + at, base + at, min32(count - at, GROUP_WORDS));
        group[1] = used;
        for (uint32_t bits = group[0]; bits; bits &= bits - 1) delta[used++] = words[at + lowest_bit(bits)] ^ base[at + lowest_bit(bits)];
    }
    return used;
}
