/* The part of the extension for batches of matchers, which runs with the GIL released. */

enum { NO_TOKEN_GIVEN, TOKEN_GIVEN, TOKEN_TAKEN };
typedef struct { Matcher *matcher; long long token; int progress; } batch_row;
typedef struct { PyObject *matchers; batch_row *rows; Py_ssize_t count, claimed; } batch;

static inline int begin_batch(batch *b, PyObject *matchers) {
    *b = (batch){PySequence_Tuple(matchers), NULL, 0, 0};
    if (!b->matchers) return 0;
    b->count = PyTuple_Size(b->matchers);
    if (!(b->rows = calloc((size_t)b->count + 1, sizeof *b->rows))) return PyErr_NoMemory(), 0;
    for (Py_ssize_t row = 0; row < b->count; row++) {
        PyObject *each = PyTuple_GetItem(b->matchers, row);
        if (each == Py_None) continue;
        if (!PyObject_TypeCheck(each, (PyTypeObject *)MatcherType)) return PyErr_Format(PyExc_TypeError, "row %zd has %R, not a matcher", row, Py_TYPE(each)), 0;
        b->rows[row].matcher = (Matcher *)each;
    }
    return 1;
}

/* A matcher may serve several rows only if none of them advances it. */
static int claim_matchers(batch *b, int advances) {
    for (Py_ssize_t row = 0; row < b->count; row++)
        if (b->rows[row].matcher && is_busy(b->rows[row].matcher)) return 0;
    for (; b->claimed < b->count; b->claimed++) {
        Matcher *each = b->rows[b->claimed].matcher;
        if (!each) continue;
        if (each->is_busy && advances) return PyErr_Format(PyExc_ValueError, "the matcher of row %zd is also in an earlier row", b->claimed), 0;
        if (!make_room(each)) return 0;
        each->is_busy = 1;
    }
    return 1;
}

static void end_batch(batch *b) {
    for (Py_ssize_t row = 0; row < b->claimed; row++)
        if (b->rows[row].matcher) b->rows[row].matcher->is_busy = 0;
    free(b->rows);
    Py_XDECREF(b->matchers);
}

static int read_tokens(batch *b, PyObject *given) {
    PyObject *tokens = PySequence_Tuple(given);
    int is_read = tokens && PyTuple_Size(tokens) == b->count;
    if (tokens && !is_read) PyErr_Format(PyExc_ValueError, "there are %zd tokens for %zd matchers", PyTuple_Size(tokens), b->count);
    for (Py_ssize_t row = 0; is_read && row < b->count; row++) {
        PyObject *token = PyTuple_GetItem(tokens, row);
        if (token != Py_None && b->rows[row].matcher) is_read = get_token(token, &b->rows[row].token), b->rows[row].progress = TOKEN_GIVEN;
    }
    Py_XDECREF(tokens);
    return is_read;
}

/* The rows may lie apart, as in a slice of a wider array, and there may be more of them than matchers. */
static int has_rows(const batch *b, const Py_buffer *view, const contents *c) {
    if (view->ndim != 2 || (view->shape[1] > 1 && view->strides[1] != 4) || view->strides[0] % 4 || (view->shape[0] > 1 && view->strides[0] < 4 * view->shape[1]))
        return PyErr_Format(PyExc_ValueError, "%s must have two dimensions, and each row must be contiguous", c->name), 0;
    if (view->shape[0] < b->count) return PyErr_Format(PyExc_ValueError, "%s has %zd rows for %zd matchers", c->name, view->shape[0], b->count), 0;
    for (Py_ssize_t row = 0; row < b->count; row++) {
        const Matcher *each = b->rows[row].matcher;
        uint32_t needed = !each ? 0 : c == &LOGITS ? vocabulary_of(each)->size : vocabulary_of(each)->mask_words;
        if (view->shape[1] < (Py_ssize_t)needed)
            return PyErr_Format(PyExc_ValueError, "a row of %s has %zd entries, and the vocabulary of row %zd needs %u", c->name, view->shape[1], row, needed), 0;
    }
    return 1;
}

static void step_rows(batch *b, const Py_buffer *view, int applies) {
    size_t width = (size_t)view->shape[1];
    for (Py_ssize_t at = 0; at < b->count; at++) {
        batch_row *row = b->rows + at;
        void *entries = (char *)view->buf + at * view->strides[0];
        if (row->progress == TOKEN_GIVEN && record_token(row->matcher, row->token)) row->progress = TOKEN_TAKEN;
        if (row->progress == TOKEN_GIVEN) continue;
        if (row->matcher) (applies ? apply_row : fill_row)(row->matcher, entries, width);
        else if (!applies) memset(entries, 0xFF, 4 * width);
    }
}

/* Keeps the copied values, and raises TokenRejected if any row's token was. */
static void report_rows(const batch *b) {
    PyObject *rejected = PyList_New(0), *error = NULL;
    const batch_row *first = NULL;
    for (const batch_row *row = b->rows; rejected && row < b->rows + b->count; row++) {
        if (row->progress == TOKEN_GIVEN) append(&rejected, PyLong_FromSsize_t(row - b->rows)), first = first ? first : row;
        PyObject *kept = row->progress == TOKEN_TAKEN && row->matcher->copy ? keep_values(row->matcher) : Py_NewRef(Py_None);
        if (kept) Py_DECREF(kept);
        else Py_CLEAR(rejected);
    }
    if (rejected && first) {
        const char *text = "token %lld of row %zd is not allowed after %zu tokens";
        error = PyObject_CallFunction(TokenRejected, "N", PyUnicode_FromFormat(text, first->token, (Py_ssize_t)(first - b->rows), first->matcher->count));
    }
    if (error && PyObject_SetAttrString(error, "rows", rejected) == 0) PyErr_SetObject(TokenRejected, error);
    Py_XDECREF(error), Py_XDECREF(rejected);
}

static PyObject *step_batch(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *matchers, *rows, *tokens;
    int applies;
    batch b;
    Py_buffer view;
    if (!PyArg_ParseTuple(args, "OOOp", &matchers, &rows, &tokens, &applies)) return NULL;
    const contents *c = applies ? &LOGITS : &MASK;
    if (begin_batch(&b, matchers) && (tokens == Py_None || read_tokens(&b, tokens)) && get_buffer(rows, &view, c, PyBUF_STRIDES)) {
        if (has_rows(&b, &view, c) && claim_matchers(&b, tokens != Py_None)) {
            Py_BEGIN_ALLOW_THREADS
            step_rows(&b, &view, applies);
            Py_END_ALLOW_THREADS
            report_rows(&b);
        }
        PyBuffer_Release(&view);
    }
    end_batch(&b);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static int has_one_vocabulary(const batch *b, const mw_vocabulary *v) {
    for (Py_ssize_t row = 0; row < b->count; row++) {
        const mw_vocabulary *own = b->rows[row].matcher ? vocabulary_of(b->rows[row].matcher) : v;
        if (own->size != v->size || memcmp(own->fingerprint, v->fingerprint, 32))
            return PyErr_Format(PyExc_ValueError, "the matcher of row %zd is for another vocabulary", row), 0;
    }
    return 1;
}

/* For each row, two words: where its delta starts, or NONE if it has no matcher, and the tokens that it has taken. The
 * deltas follow. Returns the number of words used. */
static uint32_t write_deltas(const batch *b, uint32_t *words) {
    uint32_t used = 2 * (uint32_t)b->count;
    for (Py_ssize_t row = 0; row < b->count; row++) {
        Matcher *each = b->rows[row].matcher;
        words[2 * row] = each ? used : NONE, words[2 * row + 1] = each ? (uint32_t)each->count : NONE;
        if (!each) continue;
        uint64_t since = now_ns(each);
        used += each->copy ? mw_copy_fill_delta(each->copy, each->m, words + used) : mw_fill_delta(&each->automaton->g, each->m, words + used);
        charge(each, since);
    }
    return used;
}

static PyObject *fill_deltas(PyObject *Py_UNUSED(module), PyObject *args) {
    Pack *pack;
    PyObject *matchers, *words;
    batch b;
    Py_buffer view;
    uint32_t used = 0;
    if (!PyArg_ParseTuple(args, "O!OO", PackType, &pack, &matchers, &words)) return NULL;
    if (begin_batch(&b, matchers) && has_one_vocabulary(&b, &pack->v)) {
        uint64_t needed = (uint64_t)b.count * (2 + mw_delta_capacity(&pack->v));
        if (needed > INT32_MAX) {
            PyErr_SetString(PyExc_ValueError, "the batch has too many rows");
        } else if (get_row(words, &view, &MASK, (uint32_t)needed)) {
            if (claim_matchers(&b, 0)) {
                Py_BEGIN_ALLOW_THREADS
                used = write_deltas(&b, view.buf);
                Py_END_ALLOW_THREADS
            }
            PyBuffer_Release(&view);
        }
    }
    end_batch(&b);
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLong(used);
}
