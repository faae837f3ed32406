/* Masks from a device's store, for a native application beside the Maskwire agent. C99 and POSIX; link with -pthread.
 *
 * Each generation takes the version that is active when it begins, and keeps it even if the agent updates the store.
 * It is counted for the agent's report, and so is the shadow candidate's result. No text leaves the process.
 * Threads may share a store; a generation is for one thread at a time.
 */
#ifndef MASKWIRE_STORE_H
#define MASKWIRE_STORE_H

#include "maskwire.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    MW_ERROR_SYSTEM = 1,    /* a file could not be read or written, or memory ran out */
    MW_ERROR_STORE,         /* the folder is not an enrolled device, or a file in it is damaged or of a newer format */
    MW_ERROR_NO_SCHEMA,     /* the device does not have it, or not yet */
    MW_ERROR_MODEL_CHANGED, /* the device has another model now: open the store again, and load its model */
    MW_ERROR_DEFERRED,      /* the version needs a validator or the rules webhook, which this API lacks */
    MW_ERROR_ARGUMENT,      /* a budget that no document fits in, a text that cannot be copied from, or a bad score */
    MW_ERROR_NOT_GRANTED    /* the whole schema is marked as sensitive; this API never allows a sensitive value */
} mw_error_code;

/* A function fills its `error` argument when it returns NULL or 0. The argument may be NULL. */
typedef struct { mw_error_code code; char message[1024]; } mw_error;

typedef struct mw_store mw_store;
typedef struct mw_generation mw_generation;

/* Opens a device's folder. Until it is closed, the store serves only the model that the device has now, and counts
 * for that model. Generations that have begun go on after a swap, and two stores may be open at once. */
mw_store *mw_store_open(const char *directory, mw_error *error);

/* The path of the device's model when the store was opened, or NULL if it was enrolled without one. */
const char *mw_store_model(const mw_store *store);

/* Counts a quality score, from 0 to 1, for a version that this store has generated with. */
int mw_store_score(mw_store *store, const char *name, const char *version, double score, mw_error *error);

/* Writes the counters for the agent. That also happens at most every five seconds while counting; call this when idle.
 * On failure they stay in memory. */
int mw_store_flush(mw_store *store, mw_error *error);

/* Flushes and frees the store. End every generation first. */
void mw_store_close(mw_store *store);

/* Starts a document that will be complete within `max_tokens` text tokens. Pass MW_NO_BUDGET for no limit. */
mw_generation *mw_generation_begin(mw_store *store, const char *name, uint32_t max_tokens, mw_error *error);

/* Adds the copy mask: free strings must be spans of this UTF-8 text. Call it once, before the first token. `exempt` is
 * as in mw_copy_start, and may be NULL if its size is 0. Neither is read after the call. */
int mw_generation_copy_from(mw_generation *generation, const char *text, size_t size, const char *exempt, size_t exempt_size, mw_error *error);

/* The copied values so far, from index 0, and then NULL. Check each one's `found`. They are valid until the next token. */
const mw_span *mw_generation_span(const mw_generation *generation, size_t index);

/* The results of these are valid until the generation ends. The schema is JSON text, for a prompt. */
const char *mw_generation_version(const mw_generation *generation);
const char *mw_generation_schema(const mw_generation *generation);
uint32_t mw_generation_vocabulary_size(const mw_generation *generation);
/* A token's bytes, with no terminator. `*size` is 0 for an end token, and for any other that is never text. */
const uint8_t *mw_generation_token(const mw_generation *generation, uint32_t token, size_t *size);

/* Returns the allowed tokens: token t is bit t % 32 of word t / 32. The words are valid until the next call. */
const uint32_t *mw_generation_mask(mw_generation *generation);

/* Sets forbidden logits to minus infinity. If `count` is below the vocabulary size, forbids all and returns 0. */
int mw_generation_apply(mw_generation *generation, float *logits, size_t count);

/* Adds a token. If the mask forbids it, or memory runs out, returns 0 and changes nothing. Always check the result. */
int mw_generation_advance(mw_generation *generation, uint32_t token);

/* These work like mw_forced_token, mw_is_complete and mw_narrowed. */
uint32_t mw_generation_forced_token(mw_generation *generation);
int mw_generation_is_complete(const mw_generation *generation);
int mw_generation_narrowed(const mw_generation *generation);

/* Frees the generation. If its document is complete, it is first counted, and the candidate is run over it. If not, it
 * counts as an error of its version, as does a failure of mw_generation_begin. */
void mw_generation_end(mw_generation *generation);

/* Frees the generation and counts nothing. Use it when the document is no longer wanted. */
void mw_generation_cancel(mw_generation *generation);

#ifdef __cplusplus
}
#endif
#endif
