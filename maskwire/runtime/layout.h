/* The records of the two file formats, as they lie in the mapping. Every field is a little-endian 32-bit word. */

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Maskwire reads its files in place, so it needs a little-endian target"
#endif

#if __STDC_HOSTED__
#include <string.h>
#else
void *memcpy(void *, const void *, size_t);
void *memmove(void *, const void *, size_t);
void *memset(void *, int, size_t);
int memcmp(const void *, const void *, size_t);
#endif

#define NONE UINT32_MAX

#if defined(__GNUC__)
#define PREFETCH(address) __builtin_prefetch(address)
#else
#define PREFETCH(address) ((void)(address))
#endif

/* ---- Vocabulary pack ---- */

enum {
    PACK_FORMAT = 1,
    MAX_TOKENS = 1 << 24,
    MAX_TOKEN_BYTES = 1024,
    MAX_WHITESPACE = 40,
    SHORT_WHITESPACE = MAX_WHITESPACE - 1,
    /* An opening quote has two more children, labelled with bytes that UTF-8 never has. They take the tokens whose text
     * in that string is canonical and at most BULK_CHARACTERS long: those that then close it, and those that stay in. */
    CLOSED_LABEL = 0xFE,
    STAYING_LABEL = 0xFF,
    BULK_CHARACTERS = 12,
    LONGEST_BASE = 32     /* bases 0 to 32 hold the string tokens of at most that many characters */
};
enum { BASE_STRING = LONGEST_BASE + 1, BASE_WHOLE, BASE_ESCAPED, BASE_BEFORE_STRING, BASE_IN_STRING, BASE_COUNT };

#define TOKEN_OF(entry) ((entry) & 0xFFFFFFu)
#define EXTRA_OF(entry) ((entry) >> 24)
#define QUOTED 0x80000000u /* some token through this node has a quote further on */
#define UNLISTED 0x40000000u /* some token through this node is below neither of its string's two extra children */
#define PRESET 0x20000000u /* its entries are in BASE_BEFORE_STRING, or for the exit trie in BASE_IN_STRING */
#define ANY_NODE 0u

static inline uint32_t first_child(const mw_vocabulary *v, uint32_t node) { return v->nodes[2 * node]; }
static inline uint32_t first_entry(const mw_vocabulary *v, uint32_t node) { return v->nodes[2 * node + 1] & ~(QUOTED | UNLISTED | PRESET); }
static inline int has_flag(const mw_vocabulary *v, uint32_t node, uint32_t flags) { return (v->nodes[2 * node + 1] & flags) != 0; }
static inline int ends_token(const mw_vocabulary *v, uint32_t node) { return first_entry(v, node) < first_entry(v, node + 1); }
static inline const uint32_t *base_mask(const mw_vocabulary *v, uint32_t base) { return v->bases + (size_t)base * v->mask_words; }

static inline uint32_t find_child(const mw_vocabulary *v, uint32_t node, uint8_t byte) {
    uint32_t at = first_child(v, node), count = first_child(v, node + 1) - at;
    if (byte < count && v->labels[at + byte] == byte) return at + byte;
    PREFETCH(v->nodes + 2 * (at + count / 2)); /* so that the child's record and the labels miss the cache together */
#if defined(__GNUC__) && defined(__SSE2__) && !defined(MW_PORTABLE)
    /* A search's last rounds are mispredicted, so 32 labels are compared at once. */
    typedef char sixteen __attribute__((vector_size(16), aligned(1), may_alias));
    if (at + count + 32 <= v->node_count) {
        for (uint32_t half; count > 32; count -= half) half = count / 2, at += v->labels[at + half] <= byte ? half : 0;
        const sixteen *labels = (const sixteen *)(v->labels + at);
        uint32_t low = (uint32_t)__builtin_ia32_pmovmskb128((sixteen)(labels[0] == (char)byte));
        uint32_t high = (uint32_t)__builtin_ia32_pmovmskb128((sixteen)(labels[1] == (char)byte));
        uint32_t found = (uint32_t)__builtin_ctzll(low | high << 16 | 1ull << 32);
        return found < count ? at + found : NONE;
    }
#endif
    while (count > 1) {
        uint32_t half = count / 2;
        at += v->labels[at + half] <= byte ? half : 0;
        count -= half;
    }
    return count && v->labels[at] == byte ? at : NONE;
}

/* What a byte can be outside a string. A phase takes only some roles, so most children cost one test. */
enum {
    B_SPACE = 1, B_QUOTE = 2, B_OBJECT = 4, B_ARRAY = 8, B_BARE = 16, B_MORE = 32, B_COMMA = 64, B_COLON = 128,
    B_END_OBJECT = 256, B_END_ARRAY = 512,
    B_VALUE = B_QUOTE | B_OBJECT | B_ARRAY | B_BARE, B_DIGIT = B_BARE | B_MORE
};

static const uint16_t BYTE_ROLE[256] = {
    [' '] = B_SPACE, ['\n'] = B_SPACE, ['\t'] = B_SPACE, ['\r'] = B_SPACE, ['"'] = B_QUOTE, [','] = B_COMMA, [':'] = B_COLON,
    ['{'] = B_OBJECT, ['['] = B_ARRAY, ['}'] = B_END_OBJECT, [']'] = B_END_ARRAY,
    ['0'] = B_DIGIT, ['1'] = B_DIGIT, ['2'] = B_DIGIT, ['3'] = B_DIGIT, ['4'] = B_DIGIT, ['5'] = B_DIGIT, ['6'] = B_DIGIT,
    ['7'] = B_DIGIT, ['8'] = B_DIGIT, ['9'] = B_DIGIT, ['-'] = B_DIGIT, ['t'] = B_BARE, ['f'] = B_BARE, ['n'] = B_BARE,
    ['+'] = B_MORE, ['.'] = B_MORE, ['E'] = B_MORE, ['e'] = B_MORE, ['a'] = B_MORE, ['l'] = B_MORE, ['r'] = B_MORE,
    ['s'] = B_MORE, ['u'] = B_MORE,
};

/* A bit for each of up to 32 children from `first`, if its byte has one of the roles. */
static inline uint32_t children_in_roles(const mw_vocabulary *v, uint32_t first, uint32_t end, uint32_t roles) {
    uint32_t children = 0;
    for (uint32_t at = end - first > 32 ? first + 32 : end; at-- > first;) children = 2 * children + ((BYTE_ROLE[v->labels[at]] & roles) != 0);
    return children;
}

/* ---- Artifact ---- */

enum { ARTIFACT_FORMAT = 1, MAX_ITEMS = 2048, MAX_DEPTH = 1024, MAX_ITEM_WORDS = 4096, MAX_WITNESSES = 16 };
enum { N_CHOICE = 1, N_OBJECT, N_ARRAY, N_LITERALS, N_STRING, N_BARE, N_RAW, N_MASK, N_BITS, N_ORDERED };

/* A cost is an upper bound on the bytes left along the path that the shortest completion takes. */

typedef struct { uint32_t kind, cost, first_byte, count, alternatives[]; } choice_node;

/* Sorted spellings, each with its closing quote: count + 1 byte offsets, then the text. The names of a large object
 * go on with the name of each of its keys. */
typedef struct { uint32_t kind, count, offsets[]; } literals_node;

/* A DFA over code points. States with the same ranges share an edge list, and differ in their targets. */
enum { LEXER_FREE = 1, LEXER_FINITE_TAIL = 2 };
typedef struct { uint32_t edges, edge_count, targets, accepts, fewest, cost, mask; } lexer_state;
typedef struct { uint32_t start, slot; } lexer_edge;
typedef struct { uint32_t kind, flags, min, max, widest, worst, state_count; lexer_state states[]; } lexer_node;

/* The tokens that stay inside a lexeme from one state: a base, cut to `cap` characters, with some tokens flipped. */
enum { FROM_NOTHING = NONE, FROM_PACK = NONE - 1 };
typedef struct { uint32_t kind, base, cap, least_left, most_left, reach, exits, flip_count, flips[]; } mask_node;
typedef struct { uint32_t kind, count, words[]; } bits_node;

/* A multiple of `unit` from `low` to `high`, all in millionths, and not below a register; if `strict`, above it. */
enum { DECIMALS = 6, MILLION = 1000000, MAX_ORDERED_LENGTH = 48, REGISTER_BYTES = 16 };
#define MAX_ORDERED UINT64_C(4000000000000000000)
typedef struct { uint32_t kind, slot, strict, plain, unit, low[2], high[2]; } ordered_node;
static inline uint64_t wide(const uint32_t halves[2]) { return (uint64_t)halves[1] << 32 | halves[0]; }

/* Keys below `ordered` come in that order, the others up to `usable` in any order after them, the rest never. */
typedef struct { uint32_t value, cost, required, to_required; } object_key;
typedef struct { uint32_t lexer, value, cost, witness; } object_class;
typedef struct {
    uint32_t kind, names, usable, ordered, min, max, required_count, filler_count, class_count, fresh_keys, slack;
    object_key keys[]; /* then classes, required keys, optional keys by cost, and the key of each name */
} object_node;

enum { EACH_EDGE_ONCE = 1, EACH_TEXT_ONCE };
typedef struct { uint32_t first_edge, accepts, cost; } array_state;
typedef struct { uint32_t value, next; } array_edge;
typedef struct {
    uint32_t kind, min, max, prefix, fill, unique, state_count;
    array_state states[]; /* one more than state_count, then the edges */
} array_node;

static inline const void *node_at(const mw_grammar *g, uint32_t node) { return g->words + g->index[node]; }
static inline uint32_t kind_of(const mw_grammar *g, uint32_t node) { return g->words[g->index[node]]; }
static inline uint32_t size_of(const mw_grammar *g, uint32_t node) { return g->index[node + 1] - g->index[node]; }
static inline uint32_t cost_of(const mw_grammar *g, uint32_t choice) { return ((const choice_node *)node_at(g, choice))->cost; }

static inline const object_class *classes_of(const object_node *o) { return (const object_class *)(o->keys + o->usable); }
static inline const uint32_t *required_of(const object_node *o) { return (const uint32_t *)(classes_of(o) + o->class_count); }
static inline const uint32_t *fillers_of(const object_node *o) { return required_of(o) + o->required_count; }
static inline const uint32_t *keys_by_name(const object_node *o) { return fillers_of(o) + o->filler_count; }
static inline uint32_t seen_words(const object_node *o) { return (o->usable - o->ordered + 31) / 32; }

/* An object with many required keys in any order. See distance.c. */
static inline int is_wide(const object_node *o) { return o->required_count > 24 && !o->ordered && !o->min && !o->fresh_keys; }

static inline const array_edge *array_edges(const array_node *a) { return (const array_edge *)(a->states + a->state_count + 1); }

static inline const lexer_edge *edges_of(const lexer_node *x, const lexer_state *s) {
    return (const lexer_edge *)((const uint32_t *)x + s->edges);
}
static inline uint32_t target_of(const lexer_node *x, const lexer_state *s, uint32_t slot) {
    return slot == NONE ? NONE : ((const uint32_t *)x)[s->targets + slot];
}

static inline int has_bit(const uint32_t *words, uint32_t bit) { return words[bit / 32] >> bit % 32 & 1; }
static inline void set_bit(uint32_t *words, uint32_t bit) { words[bit / 32] |= 1u << bit % 32; }
static inline void clear_bit(uint32_t *words, uint32_t bit) { words[bit / 32] &= ~(1u << bit % 32); }
static inline uint32_t min32(uint32_t a, uint32_t b) { return a < b ? a : b; }
static inline uint32_t max32(uint32_t a, uint32_t b) { return a > b ? a : b; }

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 29;
}

static inline uint64_t mix_all(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i += 8) {
        uint64_t word;
        memcpy(&word, (const uint8_t *)data + i, 8);
        hash = mix(hash, word);
    }
    return hash;
}

static inline uint32_t lowest_bit(uint32_t word) {
#if defined(__GNUC__)
    return (uint32_t)__builtin_ctz(word);
#else
    uint32_t bit = 0;
    while (!(word >> bit & 1)) bit++;
    return bit;
#endif
}
