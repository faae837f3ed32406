/* The runtime as a WebAssembly module: what it needs of a C library, and what a host needs to know of its structures. */

/* A freestanding build would call these even for four bytes. The builtins become loads or bulk-memory instructions. */
#include <stddef.h>
#define memcpy __builtin_memcpy
#define memmove __builtin_memmove
#define memset __builtin_memset
#define memcmp compare_bytes

static int compare_bytes(const void *left, const void *right, size_t size) {
    const unsigned char *a = left, *b = right;
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i]) return a[i] - b[i];
    return 0;
}

#include "maskwire.c"

extern unsigned char __heap_base;

/* The module never allocates. All memory from here on is the host's, and the host grows it. */
void *mw_host_memory(void) { return &__heap_base; }

size_t mw_sizeof_vocabulary(void) { return sizeof(mw_vocabulary); }
size_t mw_sizeof_grammar(void) { return sizeof(mw_grammar); }
size_t mw_sizeof_source(void) { return sizeof(mw_source); }
uint32_t mw_matcher_size(const mw_grammar *g) { return g->matcher_size; }
uint32_t mw_vocabulary_size(const mw_vocabulary *v) { return v->size; }
uint32_t mw_end_token(const mw_vocabulary *v, uint32_t index) { return index < v->end_count ? v->ends[index] : MW_NO_TOKEN; }

/* A token's bytes end where those of the next begin. token <= mw_vocabulary_size. */
const uint8_t *mw_token_bytes(const mw_vocabulary *v, uint32_t token) { return v->token_bytes + v->token_offsets[token]; }
