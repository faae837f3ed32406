/* A matcher's state: a stack of levels, one per open JSON value.
 *
 * JSON's punctuation alone decides when to push and pop, so every alternative that is still possible stands at the
 * same level in the same phase. A level therefore holds the counters once, and one item per alternative. Items need
 * no link to their parents: when a value ends, a parent item survives if it had asked for an alternative that accepted.
 *
 * Levels are never changed once written. A step writes a new level into the free space above, so a trie walk
 * backtracks by forgetting it, and advancing moves the surviving levels down.
 */

enum {
    ROOT_VALUE, ROOT_DONE,
    OBJECT_OPEN, OBJECT_COMMA, OBJECT_COLON, OBJECT_VALUE, OBJECT_NEXT,
    ARRAY_OPEN, ARRAY_VALUE, ARRAY_NEXT,
    IN_BARE, /* a number, true, false or null */
    IN_KEY, IN_STRING, IN_RAW
};

typedef struct {
    uint32_t parent;     /* its offset in the block */
    uint32_t count;      /* members or items so far */
    uint32_t characters; /* begun in this lexeme */
    uint32_t bytes;      /* of this lexeme */
    uint32_t code;       /* the bits so far of an unfinished character */
    uint32_t held;       /* the offset of the texts that may not come again, or 0 */
    uint32_t text;       /* the offset of this lexeme's bytes, if it is to be held, or 0 */
    uint16_t size, depth;
    uint8_t phase, whitespace;
    uint8_t pending; /* what an unfinished character waits for */
    uint8_t loose;   /* it is an escape that the canonical spelling would not use */
    uint8_t near;    /* the lexeme could still become a text that is held */
    uint8_t unused[3];
} level;

typedef struct {
    uint32_t node;
    uint32_t tail;     /* the cost of the document after this value */
    uint32_t position; /* the next ordered key, or the array's state */
    uint32_t marks;    /* an object's witnesses met; for a scalar, that it must differ from the texts held */
    uint32_t slot;     /* the key or class being written */
    uint32_t state;    /* of a lexer */
    uint32_t low, high; /* the literals that begin with the text so far */
    uint32_t owed, owed_cost; /* the required keys that are still ahead */
    uint32_t extra[];  /* keys or values seen; the registers, if any, end the item */
} item;

/* See held.c. `count` and the hashes cover the previous lists too; `short_hash` has only the texts that a completion
 * could want. */
enum { KEPT_BYTES = 256, HELD_BYTES = 1 << 16 };
typedef struct { uint64_t hash, short_hash; uint32_t previous, size, count, unused; uint8_t texts[]; } held_list;

/* What may follow a string's closing quote stays the same while the string is written. So the nodes of the exit trie
 * that one mask took serve the next. They are numbered from the pack's last. */
enum { EXITS_KEPT = 48, EXITS_UNKNOWN = 0xFFFF, EXIT_DEFERRED = 0x8000 };
typedef struct { uint32_t worst; uint16_t first, room, count, unused; } exit_list; /* its place in `listed` */

/* The same for a member of an object or an item of an array. `key` stands for its value's node and the phase, and is
 * never 0. Most lists are short, and that of a value of any type is long, so they share their space. */
enum { MEMBER_LISTS = 31, MEMBER_NODES = 256, LISTED_NODES = 956 };
typedef struct { uint32_t key; exit_list list; } member_list;

/* A token that a mask found in a literal, with its length in the top byte, and where the artifact has its text. The
 * next token is often one of these, and to look it up in the pack would miss the cache twice. */
enum { SEEN_TOKENS = 32 };
typedef struct { uint32_t entry, offset; } seen_token;

struct mw_matcher {
    uint32_t top, used; /* offsets of the innermost level, and of the first free byte */
    uint32_t budget;
    uint8_t ended, narrowed, has_memo;
    uint8_t all_fit; /* the last mask was this state's, and the budget had no need to check its tokens */
    exit_list exits;
    uint32_t listed_count;
    seen_token seen[SEEN_TOKENS];
    member_list members[MEMBER_LISTS];
    uint16_t listed[LISTED_NODES];
};

enum { MEMO_HALF = 1024, MEMO_SIZE = 2 * MEMO_HALF, KNOWN_LEVELS = 4 };
typedef struct { uint64_t key; uint32_t tokens, is_lower_bound; } memo_entry;
typedef struct { uint32_t node, tokens, split; } spelling;

/* See scan.c. `parents` has an entry for each node of the first trie. */
enum { LANES = 8, SCANNED_CHARACTERS = 128 };
enum { FITS = 1, TOO_FAR, NO_WAY, UNJUDGED };
typedef struct { uint32_t states[LANES], pending, code, bytes_to_skip; } scan_row;
typedef struct { scan_row rows[256]; uint8_t next[256][256], verdicts[SCANNED_CHARACTERS][256]; uint16_t parents[]; } scan_tables;

/* What one call works with. */
typedef struct {
    const mw_grammar *g;
    uint8_t *block;
    uint8_t *free;
    int costing; /* keep items' tails up to date; a mask walk with no budget has no use for them */
    uint32_t effort; /* bytes of completions run so far */
    uint32_t limit;  /* the tokens that may follow the next one */
    uint32_t known_levels[KNOWN_LEVELS]; /* offsets of a few of the matcher's own levels, and their keys in the memo */
    uint64_t known_keys[KNOWN_LEVELS];
    int has_doubtful;   /* the mask so far may have tokens that a pattern's maxLength forbids */
    uint32_t known_member, after_member; /* the offset of one more, an object, and the distance after its member */
} run;

/* The block ends with an item that distance.c keeps, the memo of distances, two masks, the open spellings and the
 * tables of a scan. Only the end of a budget touches those. */
static inline uint64_t fixed_scratch(const mw_vocabulary *v) {
    uint64_t size = 8ull * v->mask_words + sizeof(memo_entry) * MEMO_SIZE + sizeof(spelling) * (v->longest_token + 2ull);
    size += sizeof(scan_tables) + 2ull * v->shape_root;
    return (size + 7) & ~7ull;
}
static inline memo_entry *memo_of(const run *r) {
    return (memo_entry *)(r->block + r->g->matcher_size - fixed_scratch(r->g->vocabulary));
}
static inline item *kept_item(const run *r) { return (item *)((uint8_t *)memo_of(r) - r->g->item_size); }
static inline size_t cache_size(const mw_grammar *g) { return g->item_size + sizeof(memo_entry) * MEMO_SIZE; }
static inline uint32_t *scratch_mask(const run *r, int which) {
    return (uint32_t *)(memo_of(r) + MEMO_SIZE) + (which ? r->g->vocabulary->mask_words : 0);
}
static inline spelling *spellings_of(const run *r) { return (spelling *)(scratch_mask(r, 1) + r->g->vocabulary->mask_words); }
static inline scan_tables *scan_tables_of(const run *r) { return (scan_tables *)(spellings_of(r) + r->g->vocabulary->longest_token + 2); }

static inline item *item_at(const run *r, const level *l, uint32_t i) { return (item *)((uint8_t *)(l + 1) + i * r->g->item_size); }
static inline const level *parent_of(const run *r, const level *l) { return (const level *)(r->block + l->parent); }
static inline size_t level_size(const run *r, const level *l) { return sizeof(level) + l->size * r->g->item_size; }
static inline int in_text(const level *l) { return l->phase >= IN_KEY; }

/* Begins an empty copy of `from` in the free space. */
static inline level *begin_level(run *r, const level *from) {
    level *l = (level *)r->free;
    *l = *from;
    l->size = 0;
    return l;
}

static inline const level *end_level(run *r, const level *l) {
    if (!l->size) return NULL;
    r->free += level_size(r, l);
    return l;
}

/* Copies an item to just past the level's last; `keep` then makes it count. There is always room for that one. */
static inline item *draft(const run *r, level *l, const item *from) {
    item *it = item_at(r, l, l->size);
    *it = *from;
    if (r->g->item_size > sizeof(item)) memcpy(it->extra, from->extra, r->g->item_size - sizeof(item));
    return it;
}

static inline void keep(const run *r, level *l) { l->size += l->size < r->g->max_items; }

/* Items of one node stay next to each other, so a twin is found by looking back. Items that differ only in which key
 * was their witness are twins: the first such key is the one that may not repeat. */
static inline void keep_unique(const run *r, level *l) {
    const item *it = item_at(r, l, l->size);
    for (uint32_t i = l->size; i-- && item_at(r, l, i)->node == it->node;) {
        size_t size = kind_of(r->g, it->node) == N_OBJECT ? sizeof(item) + 4 * seen_words(node_at(r->g, it->node)) : r->g->item_size;
        if (!memcmp(item_at(r, l, i), it, size)) return;
    }
    keep(r, l);
}

/* The cheapest way on: its cost and its first byte. */
#define FAR ((uint64_t)1 << 40)
typedef struct { uint64_t cost; uint8_t byte; } way;

static inline way way_of(uint64_t cost, uint8_t byte) {
    way w = {cost, byte};
    return w;
}
static inline void offer(way *best, uint64_t cost, uint8_t byte) {
    if (cost < best->cost) *best = way_of(cost, byte);
}

/* A comma or colon, with its space if whitespace is fixed. */
static inline uint32_t separator(const mw_grammar *g) { return 1 + g->fixed_whitespace; }
