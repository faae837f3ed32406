/* Counts by schema and version, and the batches that carry them to the agent: see device_agent/store/spool.py. */

enum { MAX_TALLIES = 256, MAX_SPOOL_FILES = 1000, FLUSH_MS = 5000, BUCKETS = 11 };
enum {
    CALLS, ERRORS, GENERATIONS, TOKENS, BUDGET_CLOSED, MASK_OVERRUNS, LATENCY_MS, QUALITY_SCORES, QUALITY_SUM,
    SHADOW_DOCUMENTS, SHADOW_STEPS, SHADOW_DIFFERING_STEPS, SHADOW_DIVERGED, SHADOW_INVALID, SHADOW_DEAD_ENDS,
    FIRST_BUCKET, COUNTERS = FIRST_BUCKET + BUCKETS
};

static const char *const COUNTER_NAMES[FIRST_BUCKET] = {
    "calls", "errors", "generations", "tokens", "budget_closed", "mask_overruns", "latency_ms", "quality_scores", "quality_sum",
    "shadow_documents", "shadow_steps", "shadow_differing_steps", "shadow_diverged", "shadow_invalid", "shadow_dead_ends",
};
static const unsigned BUCKET_MS[BUCKETS - 1] = {50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000, 60000};

/* The most recently used comes first. Names and versions are the manifest's own, so they need no escapes. */
typedef struct tally {
    struct tally *next;
    char name[NAME_SIZE], version[VERSION_SIZE];
    uint64_t counts[COUNTERS];
} tally;

static uint64_t nanoseconds(clockid_t clock) {
    struct timespec now = {0, 0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static uint64_t now_ms(void) { return nanoseconds(CLOCK_MONOTONIC) / 1000000u; }

/* Past the limit, a new one takes the place of the oldest. */
static tally *find_tally(mw_store *store, const char *name, const char *version, int may_add) {
    tally **link = &store->tallies, *t;
    int count = 1;
    for (; (t = *link) && (strcmp(t->name, name) || strcmp(t->version, version)); link = &t->next, count++) {
        if (count < MAX_TALLIES || !may_add) continue;
        *link = NULL, free(t), t = NULL;
        break;
    }
    if (t) {
        *link = t->next;
    } else {
        if (!may_add || !(t = allocate(sizeof *t, NULL))) return NULL;
        strcpy(t->name, name), strcpy(t->version, version);
    }
    t->next = store->tallies;
    return store->tallies = t;
}

static int is_empty(const tally *t) {
    static const uint64_t ZEROS[COUNTERS] = {0};
    return !memcmp(t->counts, ZEROS, sizeof ZEROS);
}

static void print_batch(FILE *file, const tally *t, const char *model) {
    fputs("{\"format\":1,\"usage\":[", file);
    for (const char *between = ""; t; t = t->next) {
        if (is_empty(t)) continue;
        fprintf(file, "%s{\"schema\":\"%s\",\"version\":\"%s\",\"counters\":{", between, t->name, t->version);
        between = "";
        for (int i = 0; i < COUNTERS; i++) {
            if (!t->counts[i]) continue;
            if (i < FIRST_BUCKET) fprintf(file, "%s\"%s\"", between, COUNTER_NAMES[i]);
            else if (i < COUNTERS - 1) fprintf(file, "%s\"latency_ms_le_%u\"", between, BUCKET_MS[i - FIRST_BUCKET]);
            else fprintf(file, "%s\"latency_ms_le_inf\"", between);
            fprintf(file, ":%llu", (unsigned long long)t->counts[i]);
            between = ",";
        }
        if (model[0]) fprintf(file, "},\"model\":\"%s\"}", model);
        else fputs("}}", file);
    }
    fputs("]}", file);
}

/* Not synced, so that no generation waits for the disk: the agent drops a batch that a power cut has spoilt. */
static int write_batch(mw_store *store, int spool) {
    char temporary[96], name[96];
    unsigned long long now = nanoseconds(CLOCK_REALTIME);
    snprintf(name, sizeof name, "%llx-%lx-%lx.json", now, (unsigned long)getpid(), ++store->batches);
    snprintf(temporary, sizeof temporary, "%.80s.tmp", name);
    int descriptor = openat(spool, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), is_whole = 0;
    if (descriptor < 0) return 0;
    FILE *file = fdopen(descriptor, "w");
    if (file) print_batch(file, store->tallies, store->delivered), is_whole = !ferror(file);
    if (!(file ? fclose(file) : close(descriptor)) && is_whole && !renameat(spool, temporary, spool, name)) return 1;
    int cause = errno;
    unlinkat(spool, temporary, 0);
    return errno = cause, 0;
}

static int flush_counters(mw_store *store, mw_error *error) {
    tally *t = store->tallies;
    while (t && is_empty(t)) t = t->next;
    if (!t) return 1;
    store->next_flush_ms = now_ms() + FLUSH_MS;
    mkdirat(store->folder, "spool", 0777);
    int spool = openat(store->folder, "spool", O_RDONLY | O_DIRECTORY | O_CLOEXEC), files = 0, written = 0;
    DIR *listing = spool < 0 ? NULL : fdopendir(spool);
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        files += strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..");
    if (files >= MAX_SPOOL_FILES) fail(error, MW_ERROR_SYSTEM, "%s/spool is full: is the agent running?", store->directory);
    else if (!listing || !(written = write_batch(store, spool))) fail_on_file(store, "write in", "spool", error);
    if (listing) closedir(listing);
    else if (spool >= 0) close(spool);
    for (; written && t; t = t->next) memset(t->counts, 0, sizeof t->counts);
    return written;
}

static void flush_if_due(mw_store *store) {
    if (now_ms() >= store->next_flush_ms) flush_counters(store, NULL);
}

int mw_store_flush(mw_store *store, mw_error *error) {
    pthread_mutex_lock(&store->lock);
    int written = flush_counters(store, error);
    pthread_mutex_unlock(&store->lock);
    return written;
}

int mw_store_score(mw_store *store, const char *name, const char *version, double score, mw_error *error) {
    if (!(score >= 0 && score <= 1)) return fail(error, MW_ERROR_ARGUMENT, "the score %g is not from 0 to 1", score), 0;
    pthread_mutex_lock(&store->lock);
    tally *t = find_tally(store, name, version, 0);
    if (t) t->counts[QUALITY_SCORES]++, t->counts[QUALITY_SUM] += (uint64_t)(score * 1000 + 0.5), flush_if_due(store);
    else fail(error, MW_ERROR_ARGUMENT, "this store has not generated with %s %s", name, version);
    pthread_mutex_unlock(&store->lock);
    return t != NULL;
}

void mw_store_close(mw_store *store) {
    if (!store) return;
    flush_counters(store, NULL);
    for (tally *t; (t = store->tallies); free(t)) store->tallies = t->next;
    drop_blobs_outside(store, "");
    pthread_mutex_destroy(&store->lock);
    close(store->folder);
    free(store);
}
