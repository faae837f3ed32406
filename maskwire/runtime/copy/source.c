/* A source text, indexed so that its spans can be followed byte by byte.
 *
 * The text is kept as JSON spells it inside a string. The starts of its words are sorted by the text that follows them
 * (a sparse suffix array), so the occurrences of a string are one range, and each byte narrows it by binary search.
 * Sorting takes O(W log W) comparisons of at most MW_MAX_SPAN_BYTES, for W words.
 */

/* `at` is in the escaped text, `character` and `byte` in the caller's. `longest` is the longest span that begins here. */
struct mw_word { uint32_t at, character, byte, longest; };

/* The words in [low, high) are those that the `length` bytes so far follow. */
typedef struct { uint32_t low, high, length; } occurrences;

/* Counts the text's words and escaped bytes, and stores them if the source has its memory. Returns 0 if it is not UTF-8. */
static int read_source(mw_source *s, const uint8_t *text, uint32_t size) {
    word_reader reader = {W_SPACE, 0};
    level decoder = unbegun(IN_RAW);
    s->size = s->word_count = 0;
    for (uint32_t byte = 0, begun = 0; byte <= size; byte++) {
        uint8_t spelling[6];
        int32_t code = read_byte(&decoder, byte < size ? text[byte] : ' ');
        if (code == INVALID) return 0;
        if (code == UNFINISHED) continue;
        int events = read_word_character(&reader, (uint32_t)code);
        uint32_t length = byte < size ? spell((uint32_t)code, 0, spelling) : 0;
        if (s->text) {
            if (events & ENDS_WORD) set_bit(s->ends, s->size);
            if (events & BEGINS_WORD) s->words[s->word_count] = (struct mw_word){s->size, decoder.characters - 1, begun, 0};
            memcpy(s->text + s->size, spelling, length);
        }
        s->word_count += (events & BEGINS_WORD) != 0, s->size += length, begun = byte + 1;
    }
    return 1;
}

/* One bit for each place in the escaped text. */
static inline size_t bitmap_size(const mw_source *s) { return 4 * ((size_t)s->size / 32 + 1); }
static inline size_t source_size(const mw_source *s) { return s->word_count * sizeof *s->words + bitmap_size(s) + s->size + 1; }

static const char *measure_source(mw_source *s, const char *text, size_t size) {
    s->text = NULL;
    if (size > MW_MAX_SOURCE_BYTES) return "it is longer than the limit of 4 MiB";
    return read_source(s, (const uint8_t *)text, (uint32_t)size) ? NULL : "it is not valid UTF-8";
}

/* The escaped text ends with a zero byte, and has no other. */
static inline int sorts_before(const mw_source *s, const struct mw_word *a, const struct mw_word *b) {
    if (s->text[a->at] != s->text[b->at]) return s->text[a->at] < s->text[b->at];
    return memcmp(s->text + a->at, s->text + b->at, min32(s->size + 1 - max32(a->at, b->at), MW_MAX_SPAN_BYTES)) < 0;
}

static void sift_down(mw_source *s, struct mw_word word, uint32_t at, uint32_t count) {
    for (uint32_t child; (child = 2 * at + 1) < count; s->words[at] = s->words[child], at = child) {
        child += child + 1 < count && sorts_before(s, s->words + child, s->words + child + 1);
        if (!sorts_before(s, &word, s->words + child)) break;
    }
    s->words[at] = word;
}

static void heap_sort(mw_source *s) {
    for (uint32_t at = s->word_count / 2; at--;) sift_down(s, s->words[at], at, s->word_count);
    for (uint32_t count = s->word_count; count-- > 1;) {
        struct mw_word last = s->words[count];
        s->words[count] = s->words[0];
        sift_down(s, last, 0, count);
    }
}

size_t mw_source_size(const char *text, size_t size) {
    mw_source s;
    return measure_source(&s, text, size) ? 1 : source_size(&s);
}

const char *mw_source_open(mw_source *s, const char *text, size_t size, void *memory, size_t capacity) {
    const char *problem = measure_source(s, text, size);
    if (problem) return problem;
    if (capacity < source_size(s) || (uintptr_t)memory % 4) return "its memory is too small, or not aligned to 4";
    s->words = memset(memory, 0, source_size(s));
    s->ends = (uint32_t *)(s->words + s->word_count);
    s->text = (uint8_t *)s->ends + bitmap_size(s);
    read_source(s, (const uint8_t *)text, (uint32_t)size);
    for (uint32_t i = 0, seen = 0, end = 0; i < s->word_count; i++) {
        struct mw_word *word = s->words + i;
        for (; seen <= min32(word->at + MW_MAX_SPAN_BYTES, s->size); seen++) end = has_bit(s->ends, seen) ? seen : end;
        word->longest = end > word->at ? end - word->at : 0;
    }
    heap_sort(s);
    return NULL;
}

static inline occurrences all_words(const mw_source *s) { return (occurrences){0, s->word_count, 0}; }
static inline int byte_after(const mw_source *s, uint32_t word, uint32_t length) { return s->text[s->words[word].at + length]; }
static inline int ends_word(const mw_source *s, uint32_t word, uint32_t length) { return length && has_bit(s->ends, s->words[word].at + length); }

/* The first occurrence whose next byte is above `byte`. */
static inline uint32_t occurrences_above(const mw_source *s, occurrences o, int byte) {
    while (o.low < o.high) {
        uint32_t middle = o.low + (o.high - o.low) / 2;
        if (byte_after(s, middle, o.length) <= byte) o.low = middle + 1;
        else o.high = middle;
    }
    return o.low;
}

/* The range is empty if no span goes on with the byte. */
static occurrences follow_byte(const mw_source *s, occurrences o, uint8_t byte) {
    if (o.length >= MW_MAX_SPAN_BYTES) o.high = o.low;
    o.low = occurrences_above(s, o, byte - 1);
    o.high = occurrences_above(s, o, byte);
    o.length++;
    while (o.low < o.high && s->words[o.low].longest < o.length) o.low++;
    return o;
}

/* Visits each token below a trie node whose other bytes continue a span. */
static void visit_continuations(const mw_vocabulary *v, const mw_source *s, occurrences o, uint32_t node, void (*visit_token)(void *, uint32_t), void *context) {
    while (o.low < o.high && o.length < MW_MAX_SPAN_BYTES) {
        occurrences same = o;
        uint8_t byte = (uint8_t)byte_after(s, o.low, o.length);
        uint32_t child = find_child(v, node, byte);
        o.low = same.high = occurrences_above(s, o, byte);
        if (child == NONE) continue;
        same = follow_byte(s, same, byte);
        if (same.low == same.high) continue;
        for (uint32_t at = first_entry(v, child); at < first_entry(v, child + 1); at++) visit_token(context, TOKEN_OF(v->entries[at]));
        visit_continuations(v, s, same, child, visit_token, context);
    }
}

/* The size, in the caller's text, of the first `length` escaped bytes from a word. */
typedef struct { uint32_t characters, bytes; } extent;

static extent extent_of(const mw_source *s, uint32_t word, uint32_t length) {
    level decoder = unbegun(IN_STRING);
    uint32_t bytes = 0;
    for (uint32_t i = 0; i < length; i++) {
        bytes += decoder.pending < AFTER_BACKSLASH;
        read_byte(&decoder, (uint8_t)byte_after(s, word, i));
    }
    return (extent){decoder.characters, bytes};
}
