/* One document. Once it is finished, the shadow candidate runs over its tokens, as in device_agent/telemetry/shadow.py. */

enum { MAX_ATTEMPTS = 8, QUOTA_TOKEN_NS = 2000000 };

/* `counts` join the store's when the document is complete. */
typedef struct {
    char version[VERSION_SIZE];
    blob *artifact;
    mw_matcher *matcher;
    uint32_t *mask;
    uint64_t counts[COUNTERS];
} pass;

/* With no candidate, the shadow has no version. One that cannot be loaded has a version and no matcher. */
struct mw_generation {
    mw_store *store;
    char name[NAME_SIZE];
    pass active, shadow;
    uint64_t began_ms;
    uint64_t spent_ns; /* on the next token, so far */
    uint32_t *tokens; /* kept only for a candidate */
    size_t capacity;
    /* Only with a copy mask. `index` is the source's memory. */
    mw_source source;
    void *index;
    mw_copy *copy;
    mw_span *spans;
    size_t span_count, span_capacity;
};

static void close_pass(pass *p) {
    if (p->artifact) p->artifact->users--;
    free(p->matcher), free(p->mask);
    p->artifact = NULL, p->matcher = NULL, p->mask = NULL;
}

static int open_pass(mw_generation *g, pass *p, span installed, blob *pack, uint32_t max_tokens, mw_error *error) {
    if (!copy_word(member(installed, "version"), "0123456789.", p->version, VERSION_SIZE))
        return p->version[0] = 0, fail_as_damaged(g->store, "manifest.json", error), 0;
    if (!(p->artifact = find_blob(g->store, member(installed, "artifact"), pack, g->name, error))) return 0;
    const mw_grammar *grammar = &p->artifact->grammar;
    p->artifact->users++;
    if ((p->matcher = allocate(grammar->matcher_size, error)) &&
        (p->mask = allocate(pack->vocabulary.mask_words * sizeof *p->mask, error))) {
        int fits = mw_start(grammar, p->matcher, max_tokens);
        uint32_t needed = mw_distance(grammar, p->matcher);
        if (needed == MW_UNREACHABLE)
            fail(error, MW_ERROR_NOT_GRANTED, "every document of %s %s is sensitive, and this API gives no grant", g->name, p->version);
        else if (fits) return 1;
        else fail(error, MW_ERROR_ARGUMENT, "max_tokens=%lu is too small: %s %s needs %lu", (unsigned long)max_tokens, g->name,
                  p->version, (unsigned long)needed);
    }
    return close_pass(p), 0;
}

/* A candidate that this code cannot run would stop the application once it is active, so it counts as a dead end. */
static void open_shadow(mw_generation *g, span installed, blob *pack) {
    mw_error error;
    if (!begins_with(installed, '{') || open_pass(g, &g->shadow, installed, pack, MW_NO_BUDGET, &error)) return;
    if (error.code == MW_ERROR_SYSTEM) g->shadow.version[0] = 0;
    else g->shadow.counts[SHADOW_DEAD_ENDS] = 1;
}

static int open_passes(mw_generation *g, span manifest, uint32_t max_tokens, mw_error *error) {
    mw_store *store = g->store;
    span entry = member(member(manifest, "schemas"), g->name), vocabulary = unquoted(member(manifest, "vocabulary"));
    char delivered[DIGEST_SIZE];
    read_delivered(manifest, delivered);
    if (strcmp(delivered, store->delivered) || (vocabulary.start && !is_exactly(vocabulary, store->vocabulary)))
        return fail(error, MW_ERROR_MODEL_CHANGED, "the device in %s has changed its model", store->directory), 0;
    if (!entry.start) return fail(error, MW_ERROR_NO_SCHEMA, "the device in %s has no schema '%s'", store->directory, g->name), 0;
    blob *pack = find_blob(store, member(manifest, "pack"), NULL, "the vocabulary pack", error);
    if (!pack || !open_pass(g, &g->active, member(entry, "active"), pack, max_tokens, error)) return 0;
    open_shadow(g, member(entry, "shadow"), pack);
    find_tally(store, g->name, g->active.version, 1);
    return 1;
}

/* The agent may swap, and remove the old files, just after the manifest was read. So a new manifest gets a new try. */
static int follow_manifest(mw_generation *g, uint32_t max_tokens, mw_error *error) {
    char *tried = NULL;
    int is_open = 0, is_new = 1;
    for (int attempt = 0; !is_open && is_new && attempt < MAX_ATTEMPTS; attempt++) {
        span manifest;
        char *text = read_record(g->store, "manifest.json", &manifest, error);
        if ((is_new = text && !(tried && !strcmp(text, tried)))) {
            drop_blobs_outside(g->store, text);
            is_open = open_passes(g, manifest, max_tokens, error);
        }
        free(tried);
        tried = text;
    }
    free(tried);
    return is_open;
}

/* With the store's lock. */
static void count_error(mw_generation *g) {
    tally *t = g->active.version[0] ? find_tally(g->store, g->name, g->active.version, 1) : NULL;
    if (t) t->counts[CALLS]++, t->counts[ERRORS]++, flush_if_due(g->store);
}

mw_generation *mw_generation_begin(mw_store *store, const char *name, uint32_t max_tokens, mw_error *error) {
    if (strlen(name) >= NAME_SIZE) return fail(error, MW_ERROR_NO_SCHEMA, "no schema has a name of %zu bytes", strlen(name));
    mw_generation *g = allocate(sizeof *g, error);
    if (!g) return NULL;
    g->store = store, g->began_ms = now_ms();
    strcpy(g->name, name);
    pthread_mutex_lock(&store->lock);
    int is_open = follow_manifest(g, max_tokens, error);
    if (!is_open) count_error(g);
    pthread_mutex_unlock(&store->lock);
    if (!is_open) free(g);
    return is_open ? g : NULL;
}

static const mw_grammar *grammar_of(const pass *p) { return &p->artifact->grammar; }

int mw_generation_copy_from(mw_generation *g, const char *text, size_t size, const char *exempt, size_t exempt_size, mw_error *error) {
    const mw_grammar *grammar = grammar_of(&g->active);
    if (g->copy || g->active.counts[TOKENS]) return fail(error, MW_ERROR_ARGUMENT, "give the text to copy from once, before the first token"), 0;
    size_t capacity = mw_source_size(text, size);
    free(g->index);
    if (!(g->index = allocate(capacity, error))) return 0;
    const char *problem = mw_source_open(&g->source, text, size, g->index, capacity);
    if (!problem && !(g->copy = allocate(mw_copy_size(grammar, &g->source, exempt_size), error))) return 0;
    if (!problem && !(problem = mw_copy_start(g->copy, grammar, &g->source, exempt, exempt_size))) return 1;
    free(g->copy), g->copy = NULL;
    return fail(error, MW_ERROR_ARGUMENT, "cannot copy from the text of %zu bytes: %s", size, problem), 0;
}

const mw_span *mw_generation_span(const mw_generation *g, size_t index) { return index < g->span_count ? g->spans + index : NULL; }

/* Makes room first, so that no value is ever written without its span. Each value ends with a quote of the token. */
static int advance_copying(mw_generation *g, uint32_t token, size_t token_size) {
    if (g->span_count + token_size > g->span_capacity) {
        size_t capacity = 2 * g->span_count + token_size;
        mw_span *more = realloc(g->spans, capacity * sizeof *more);
        if (!more) return 0;
        g->spans = more, g->span_capacity = capacity;
    }
    if (!mw_copy_advance(g->copy, g->active.matcher, token)) return 0;
    for (uint32_t i = 0; mw_copy_span(g->copy, i); i++) g->spans[g->span_count++] = *mw_copy_span(g->copy, i);
    return 1;
}

static uint64_t cpu_ns(void) { return nanoseconds(CLOCK_THREAD_CPUTIME_ID); }

/* A token's masks and its advance add up, and it counts once. */
static void charge(mw_generation *g, uint64_t since) {
    int was_within = g->spent_ns <= QUOTA_TOKEN_NS;
    g->active.counts[MASK_OVERRUNS] += (g->spent_ns += cpu_ns() - since) > QUOTA_TOKEN_NS && was_within;
}

static const uint32_t *mask_of(pass *p) { return mw_fill_mask(grammar_of(p), p->matcher, p->mask), p->mask; }

const char *mw_generation_version(const mw_generation *g) { return g->active.version; }
const char *mw_generation_schema(const mw_generation *g) { return g->active.artifact->schema; }
uint32_t mw_generation_vocabulary_size(const mw_generation *g) { return grammar_of(&g->active)->vocabulary->size; }
int mw_generation_is_complete(const mw_generation *g) { return mw_is_complete(grammar_of(&g->active), g->active.matcher); }
int mw_generation_narrowed(const mw_generation *g) { return mw_narrowed(g->active.matcher); }

const uint32_t *mw_generation_mask(mw_generation *g) {
    uint64_t since = cpu_ns();
    if (g->copy) mw_copy_fill_mask(g->copy, g->active.matcher, g->active.mask);
    else mask_of(&g->active);
    return charge(g, since), g->active.mask;
}

uint32_t mw_generation_forced_token(mw_generation *g) {
    return g->copy ? mw_copy_forced_token(g->copy, g->active.matcher) : mw_forced_token(grammar_of(&g->active), g->active.matcher);
}

const uint8_t *mw_generation_token(const mw_generation *g, uint32_t token, size_t *size) {
    const mw_vocabulary *v = grammar_of(&g->active)->vocabulary;
    *size = token < v->size ? v->token_offsets[token + 1] - v->token_offsets[token] : 0;
    return v->token_bytes + (*size ? v->token_offsets[token] : 0);
}

int mw_generation_apply(mw_generation *g, float *logits, size_t count) {
    if (count < mw_generation_vocabulary_size(g)) {
        while (count) logits[--count] = -INFINITY;
        return 0;
    }
    uint64_t since = cpu_ns();
    if (g->copy) mw_copy_apply(g->copy, g->active.matcher, logits, count);
    else mw_apply(grammar_of(&g->active), g->active.matcher, logits, count);
    return charge(g, since), 1;
}

/* With no memory for it, the document goes without its shadow. */
static void keep_token(mw_generation *g, uint32_t token) {
    size_t count = (size_t)g->active.counts[TOKENS];
    if (!g->shadow.matcher || !g->shadow.version[0]) return;
    if (count == g->capacity) {
        uint32_t *more = realloc(g->tokens, (g->capacity = 2 * count + 16) * sizeof *more);
        if (!more) {
            g->shadow.version[0] = 0;
            return;
        }
        g->tokens = more;
    }
    g->tokens[count] = token;
}

int mw_generation_advance(mw_generation *g, uint32_t token) {
    size_t size;
    uint64_t since = cpu_ns();
    mw_generation_token(g, token, &size);
    if (!(g->copy ? advance_copying(g, token, size) : mw_advance(grammar_of(&g->active), g->active.matcher, token))) return 0;
    charge(g, since), g->spent_ns = 0;
    if (size) keep_token(g, token), g->active.counts[TOKENS]++;
    return 1;
}

/* Starts the active matcher again, with no budget or copy mask, so that the masks differ only where the schemas do. */
static void run_shadow(mw_generation *g) {
    pass *active = &g->active, *shadow = &g->shadow;
    uint64_t *counts = shadow->counts;
    uint32_t words = grammar_of(active)->vocabulary->mask_words, first;
    mw_start(grammar_of(active), active->matcher, MW_NO_BUDGET);
    for (size_t step = 0; !counts[SHADOW_DIVERGED]; step++) {
        counts[SHADOW_STEPS]++;
        counts[SHADOW_DIFFERING_STEPS] += memcmp(mask_of(active), mask_of(shadow), words * sizeof *active->mask) != 0;
        for (first = 0; first < words && !shadow->mask[first];) first++;
        counts[SHADOW_DEAD_ENDS] = first == words;
        if (step == active->counts[TOKENS]) {
            counts[SHADOW_DIVERGED] = !mw_is_complete(grammar_of(shadow), shadow->matcher);
            break;
        }
        mw_advance(grammar_of(active), active->matcher, g->tokens[step]);
        counts[SHADOW_DIVERGED] = !mw_advance(grammar_of(shadow), shadow->matcher, g->tokens[step]);
    }
    /* With no validator, a document that the candidate's masks would not have written has to count as invalid. */
    counts[SHADOW_INVALID] = counts[SHADOW_DIVERGED];
}

static void add_counts(mw_generation *g, const pass *p) {
    tally *t = p->version[0] ? find_tally(g->store, g->name, p->version, 1) : NULL;
    for (int i = 0; t && i < COUNTERS; i++) t->counts[i] += p->counts[i];
}

static void count_document(mw_generation *g) {
    uint64_t *counts = g->active.counts, latency = now_ms() - g->began_ms;
    int bucket = 0;
    while (bucket < BUCKETS - 1 && latency > BUCKET_MS[bucket]) bucket++;
    counts[CALLS] = counts[GENERATIONS] = counts[FIRST_BUCKET + bucket] = 1;
    counts[BUDGET_CLOSED] = mw_generation_narrowed(g) != 0;
    counts[LATENCY_MS] = latency;
    g->shadow.counts[SHADOW_DOCUMENTS] = 1;
    if (g->shadow.matcher && g->shadow.version[0]) run_shadow(g);
}

static void end_generation(mw_generation *g, int is_cancelled) {
    if (!g) return;
    int is_complete = !is_cancelled && mw_generation_is_complete(g);
    if (is_complete) count_document(g);
    pthread_mutex_lock(&g->store->lock);
    if (is_complete) add_counts(g, &g->shadow), add_counts(g, &g->active), flush_if_due(g->store);
    else if (!is_cancelled) count_error(g);
    close_pass(&g->active), close_pass(&g->shadow);
    pthread_mutex_unlock(&g->store->lock);
    free(g->tokens), free(g->index), free(g->copy), free(g->spans), free(g);
}

void mw_generation_end(mw_generation *g) { end_generation(g, 0); }
void mw_generation_cancel(mw_generation *g) { end_generation(g, 1); }
