/* The Maskwire runtime: token masks from an artifact and a vocabulary pack, both read in place.
 *
 * Freestanding C99. It never allocates, and needs only memcpy, memmove, memset and memcmp.
 * Compile maskwire.c alone; it includes the other sources. docs/reference/formats.md describes the files.
 */
#ifndef MASKWIRE_H
#define MASKWIRE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MW_NO_BUDGET UINT32_MAX
#define MW_NO_TOKEN UINT32_MAX
#define MW_UNREACHABLE UINT32_MAX

enum { MW_INDEXED_NODES = 33, MW_ROLES = 10, MW_BLANK_WORDS = 512 };

/* The fields of these two structures belong to the runtime. Both point into the caller's bytes. */
typedef struct {
    const uint8_t *fingerprint, *token_bytes, *labels;
    const uint32_t *token_offsets, *ends, *nodes, *entries, *bases, *long_tokens, *loose_tokens, *odd_tokens;
    uint32_t size, mask_words, longest_token, most_opens, dense, filler;
    uint32_t end_count, long_count, loose_count, odd_count;
    uint32_t shape_root, exit_root, exit_first, exit_count, node_count;
    uint32_t blank_node, blank_end, blank_count, blank_words[MW_BLANK_WORDS][2];
    uint32_t children_by_role[2][MW_INDEXED_NODES][MW_ROLES];
} mw_vocabulary;

typedef struct {
    const mw_vocabulary *vocabulary;
    const uint32_t *index, *words, *exempt;
    uint32_t exempt_words, node_count, root, fixed_whitespace, max_items, item_size, soft_depth, max_depth, checksum;
    uint32_t has_registers, has_wide_objects, skips_ahead, longest_fresh_text, dearest_member, matcher_size;
} mw_grammar;

/* One block of grammar->matcher_size bytes, aligned to 8, with no pointers in it. */
typedef struct mw_matcher mw_matcher;

/* Both check every byte that will be read later, and return NULL or what is wrong. `data` is aligned to 4. */
const char *mw_vocabulary_open(mw_vocabulary *vocabulary, const void *data, size_t size);
const char *mw_grammar_open(mw_grammar *grammar, const mw_vocabulary *vocabulary, const void *data, size_t size);

/* Returns 0 if no document fits in `max_tokens` text tokens; mw_distance then gives the number needed. */
int mw_start(const mw_grammar *grammar, mw_matcher *matcher, uint32_t max_tokens);

/* Copying this many leading bytes into another block copies the matcher. The rest is scratch space and a cache of
 * distances, whose entries are checked before use. */
size_t mw_state_size(const mw_matcher *matcher);

/* `words` has vocabulary->mask_words words; token t is bit t % 32 of word t / 32. */
void mw_fill_mask(const mw_grammar *grammar, mw_matcher *matcher, uint32_t *words);

/* Sets the logits of forbidden tokens, and all past the vocabulary, to minus infinity. count >= vocabulary->size. */
void mw_apply(const mw_grammar *grammar, mw_matcher *matcher, float *logits, size_t count);

/* The same mask as a *delta*: one of the pack's base masks, and the tokens to flip in it. Word 0 is the number of the
 * base. Then each group of 32 mask words has two words: a bit for each mask word that differs from the base, and the
 * index in `delta` from which those words' flips follow each other. A mask word is the base's word XOR its flips.
 * `delta` has room for mw_delta_capacity words, and all of them may be overwritten. Returns the number that count. */
uint32_t mw_delta_capacity(const mw_vocabulary *vocabulary);
uint32_t mw_fill_delta(const mw_grammar *grammar, mw_matcher *matcher, uint32_t *delta);

/* Returns 0, and stays where it was, if the mask forbids the token. */
int mw_advance(const mw_grammar *grammar, mw_matcher *matcher, uint32_t token);

/* Takes a token and writes the next mask. Returns 0, and changes nothing, if the mask forbids the token. */
int mw_advance_and_fill(const mw_grammar *grammar, mw_matcher *matcher, uint32_t token, uint32_t *words);

typedef struct {
    double temperature; /* 0 picks the best allowed token, and of equals the lowest id */
    double top_p;       /* 1 draws from all allowed tokens */
    double draw;        /* a fresh random number, at least 0 and below 1 */
    int probabilities;  /* whether to fill the last four fields of the result */
} mw_sampling;

typedef struct {
    uint32_t token;       /* MW_NO_TOKEN if the best allowed logit is not finite, or one is a NaN */
    float margin;         /* the token's logit minus the best other allowed one */
    int overruled;        /* the mask forbids the token with the highest logit */
    double log_total;     /* the logarithm of the sum of exp(logit), over all logits */
    double logprob;       /* of the token, before the mask and the temperature */
    double legal_logprob; /* the same, of all allowed tokens together */
} mw_sample;

/* Picks an allowed token, without advancing and without changing the logits. count >= vocabulary->size. */
void mw_sample_token(const mw_grammar *grammar, mw_matcher *matcher, const float *logits, size_t count, const mw_sampling *how, mw_sample *sample);

/* The same under any mask, such as a copy mask. Tokens past its words are forbidden; with no `words`, none is. */
void mw_sample_masked(const uint32_t *words, size_t word_count, const float *logits, size_t count, const mw_sampling *how, mw_sample *sample);

int mw_is_complete(const mw_grammar *grammar, const mw_matcher *matcher);

/* Whether the budget has removed a token from any mask so far. */
int mw_narrowed(const mw_matcher *matcher);

/* The fewest tokens that spell the shortest completion, or MW_UNREACHABLE. */
uint32_t mw_distance(const mw_grammar *grammar, mw_matcher *matcher);

/* Writes up to `capacity` bytes of the shortest completion and returns its full length. */
size_t mw_completion(const mw_grammar *grammar, mw_matcher *matcher, uint8_t *text, size_t capacity);

/* The longest token of the text that must come next, or MW_NO_TOKEN if a legal token reaches past that text. */
uint32_t mw_forced_token(const mw_grammar *grammar, mw_matcher *matcher);

/* ---- The copy mask: a matcher's free strings must be spans of a source text. A span is one or more whole words. ---- */

#define MW_MAX_SOURCE_BYTES (1u << 22)
#define MW_MAX_SPAN_BYTES 2048u /* as JSON spells it */
#define MW_MAX_POINTER_BYTES 512u
#define MW_MAX_EXEMPT_BYTES (1u << 16)

/* An index of a text. Its fields belong to the runtime. It never changes, so matchers and threads may share it. */
typedef struct { struct mw_word *words; uint32_t *ends; uint8_t *text; uint32_t size, word_count; } mw_source;

/* The bytes of memory that mw_source_open needs for this text. */
size_t mw_source_size(const char *text, size_t size);

/* Indexes UTF-8 text into `memory`, which is aligned to 4. The text is not read again. Returns NULL or what is wrong. */
const char *mw_source_open(mw_source *source, const char *text, size_t size, void *memory, size_t capacity);

/* One block of mw_copy_size bytes, aligned to 8, that goes with one matcher. It points to the grammar and the source. */
typedef struct mw_copy mw_copy;

/* Where a value came from. If `found` is 0, the value is NOT from the text: the schema needed a string there, and no
 * span satisfied it within the budget. A pointer that is longer than the limit is cut. */
typedef struct {
    uint32_t found;
    uint32_t start, end; /* in code points */
    uint32_t start_byte, end_byte;
    uint32_t pointer_size;
    char pointer[MW_MAX_POINTER_BYTES + 4]; /* the value's JSON Pointer, and a zero byte */
} mw_span;

size_t mw_copy_size(const mw_grammar *grammar, const mw_source *source, size_t exempt_size);

/* Call it with mw_start. Keys, enums and consts are never copied, nor the fields that the schema has as written or
 * converted. `exempt` names more: JSON Pointers, each ended by a zero byte. A pointer covers the values below it, and a
 * step that is one asterisk matches any key or index. Returns NULL or what is wrong. */
const char *mw_copy_start(mw_copy *copy, const mw_grammar *grammar, const mw_source *source, const char *exempt, size_t exempt_size);

/* Copying this many leading bytes into another block copies it. Copy its matcher too. */
size_t mw_copy_state_size(const mw_copy *copy);

/* Use these in place of the functions without "copy" in their names, for every token of the document. */
void mw_copy_fill_mask(mw_copy *copy, mw_matcher *matcher, uint32_t *words);
uint32_t mw_copy_fill_delta(mw_copy *copy, mw_matcher *matcher, uint32_t *delta);
void mw_copy_apply(mw_copy *copy, mw_matcher *matcher, float *logits, size_t count);
int mw_copy_advance(mw_copy *copy, mw_matcher *matcher, uint32_t token);
uint32_t mw_copy_forced_token(mw_copy *copy, mw_matcher *matcher);

/* The values that the last token finished, from index 0, and then NULL. They are valid until the next token. */
const mw_span *mw_copy_span(const mw_copy *copy, uint32_t index);

#ifdef __cplusplus
}
#endif
#endif
