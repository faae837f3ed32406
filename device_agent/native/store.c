/* The handle, its errors, and the store's JSON files. */

enum { MAX_PATH_BYTES = 4096, MAX_RECORD_BYTES = 64 << 20, DIGEST_SIZE = 65, VERSION_SIZE = 32, NAME_SIZE = 513 };

static const char HEX[] = "0123456789abcdef";

struct mw_store {
    int folder;
    char directory[MAX_PATH_BYTES], model[MAX_PATH_BYTES], vocabulary[DIGEST_SIZE];
    char delivered[DIGEST_SIZE]; /* the hash of the model, if it came from the registry */
    pthread_mutex_t lock; /* over all that follows */
    struct blob *blobs;
    struct tally *tallies;
    uint64_t next_flush_ms;
    unsigned long batches;
};

static void *fail(mw_error *error, mw_error_code code, const char *format, ...) {
    va_list arguments;
    if (!error) return NULL;
    error->code = code;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return NULL;
}

static void *fail_on_file(const mw_store *store, const char *verb, const char *file, mw_error *error) {
    return fail(error, MW_ERROR_SYSTEM, "cannot %s %s/%s: %s", verb, store->directory, file, strerror(errno));
}

static void *fail_as_damaged(const mw_store *store, const char *file, mw_error *error) {
    return fail(error, MW_ERROR_STORE, "%s/%s is damaged; the agent repairs it", store->directory, file);
}

static void *allocate(size_t size, mw_error *error) {
    void *memory = calloc(1, size);
    return memory ? memory : fail(error, MW_ERROR_SYSTEM, "there is no memory for %zu bytes", size);
}

/* Returns a descriptor, or -1. */
static int open_file(const mw_store *store, const char *file, size_t *size, mw_error *error) {
    struct stat status;
    int descriptor = openat(store->folder, file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor >= 0 && !fstat(descriptor, &status)) return *size = (size_t)status.st_size, descriptor;
    fail_on_file(store, "read", file, error);
    if (descriptor >= 0) close(descriptor);
    return -1;
}

/* Returns the text, for the caller to free. The agent replaces a file whole, so it does not change while it is read. */
static char *read_record(const mw_store *store, const char *file, span *record, mw_error *error) {
    size_t size = 0, done = 0;
    int descriptor = open_file(store, file, &size, error);
    if (descriptor < 0) return NULL;
    char *text = size > MAX_RECORD_BYTES ? fail_as_damaged(store, file, error) : allocate(size + 1, error);
    for (ssize_t count; text && done < size; done += count > 0 ? (size_t)count : 0) {
        if (!(count = read(descriptor, text + done, size - done))) break;
        if (count < 0 && errno != EINTR) fail_on_file(store, "read", file, error), free(text), text = NULL;
    }
    close(descriptor);
    if (!text) return NULL;
    *record = next_value(text, text + done);
    span format = member(*record, "format");
    if (is_exactly(format, "1")) return text;
    if (format.start) fail(error, MW_ERROR_STORE, "%s/%s has a store format that this code does not read", store->directory, file);
    else fail_as_damaged(store, file, error);
    free(text);
    return NULL;
}

static void read_delivered(span manifest, char *sha256) {
    if (!copy_word(member(member(member(manifest, "models"), "language"), "sha256"), HEX, sha256, DIGEST_SIZE)) sha256[0] = 0;
}

/* The manifest names the model once a vocabulary pack has arrived, and lags behind the identity while it changes. */
static int read_model(mw_store *store, mw_error *error) {
    static const char *const FILES[] = {"manifest.json", "device.json"};
    for (int i = 0; i < 2; i++) {
        span record;
        char *text = read_record(store, FILES[i], &record, error);
        if (!text) return 0;
        int found = copy_word(member(record, "vocabulary"), HEX, store->vocabulary, DIGEST_SIZE);
        if (!copy_text(member(record, "model"), store->model, MAX_PATH_BYTES)) store->model[0] = 0;
        read_delivered(record, store->delivered);
        /* The folder may have been moved since the manifest's path was written. */
        if (store->delivered[0]) snprintf(store->model, MAX_PATH_BYTES, "%.4000s/delivered/%s.gguf", store->directory, store->delivered);
        free(text);
        if (found) return 1;
    }
    return fail_as_damaged(store, FILES[1], error), 0;
}

mw_store *mw_store_open(const char *directory, mw_error *error) {
    mw_store *store = allocate(sizeof *store, error);
    if (!store) return NULL;
    snprintf(store->directory, MAX_PATH_BYTES, "%s", directory);
    store->folder = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->folder < 0 || faccessat(store->folder, "device.json", F_OK, 0)) {
        if (errno != ENOENT && errno != ENOTDIR) fail_on_file(store, "read", "device.json", error);
        else fail(error, MW_ERROR_STORE, "%s is not an enrolled device: run 'maskwire agent enroll' first", directory);
    } else if (read_model(store, error)) {
        if (!(errno = pthread_mutex_init(&store->lock, NULL))) return store;
        fail_on_file(store, "lock", "", error);
    }
    if (store->folder >= 0) close(store->folder);
    free(store);
    return NULL;
}

const char *mw_store_model(const mw_store *store) { return store->model[0] ? store->model : NULL; }
