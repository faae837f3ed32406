/* The runtime as an abi3 extension. A call on one matcher keeps the GIL: it takes microseconds, and the GIL is what
 * guards the matcher. A call on a batch releases it, and marks its matchers as busy. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "runtime/maskwire.c"
#include "runtime/survey.c"

static PyObject *FormatError, *TokenRejected, *BudgetError, *PackType, *AutomatonType, *MatcherType;

static void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* ---- Pack and Automaton: validated views, which keep their bytes alive ---- */

typedef struct { PyObject_HEAD Py_buffer data; mw_vocabulary v; } Pack;
/* With a `quota_ns`, its matchers time their tokens. They count those over it in `counter`, or else in `overruns`. */
typedef struct Automaton { PyObject_HEAD Py_buffer data; PyObject *pack; mw_grammar g; uint64_t quota_ns, overruns; struct Automaton *counter; } Automaton;

static PyObject *opened(PyObject *self, const char *problem) {
    if (!problem) return self;
    Py_DECREF(self);
    PyErr_SetString(FormatError, problem);
    return NULL;
}

static PyObject *pack_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Pack *self = (Pack *)PyType_GenericAlloc(type, 0);
    if (!self || !PyArg_ParseTuple(args, "y*", &self->data)) return Py_XDECREF((PyObject *)self), NULL;
    return opened((PyObject *)self, mw_vocabulary_open(&self->v, self->data.buf, (size_t)self->data.len));
}

static void pack_free(Pack *self) {
    PyBuffer_Release(&self->data);
    free_object((PyObject *)self);
}

static PyObject *automaton_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Automaton *self = (Automaton *)PyType_GenericAlloc(type, 0);
    PyObject *pack;
    if (!self || !PyArg_ParseTuple(args, "O!y*", PackType, &pack, &self->data)) return Py_XDECREF((PyObject *)self), NULL;
    self->pack = Py_NewRef(pack);
    return opened((PyObject *)self, mw_grammar_open(&self->g, &((Pack *)pack)->v, self->data.buf, (size_t)self->data.len));
}

static void automaton_free(Automaton *self) {
    PyBuffer_Release(&self->data);
    Py_XDECREF(self->pack), Py_XDECREF((PyObject *)self->counter);
    free_object((PyObject *)self);
}

static PyObject *automaton_matcher_size(Automaton *self, void *Py_UNUSED(closure)) { return PyLong_FromUnsignedLong(self->g.matcher_size); }

static inline uint64_t *overruns_of(Automaton *self) { return &(self->counter ? self->counter : self)->overruns; }

/* Takes the quota, or the automaton whose quota and count this one shares. */
static PyObject *automaton_meter(Automaton *self, PyObject *given) {
    if (!PyObject_TypeCheck(given, (PyTypeObject *)AutomatonType)) {
        unsigned long long quota_ns = PyLong_AsUnsignedLongLong(given);
        if (PyErr_Occurred()) return NULL;
        self->quota_ns = quota_ns;
    } else if (!self->counter && ((Automaton *)given)->quota_ns) {
        Automaton *other = (Automaton *)given, *counter = other->counter ? other->counter : other;
        if (counter != self) self->quota_ns = other->quota_ns, self->counter = (Automaton *)Py_NewRef((PyObject *)counter);
    }
    Py_RETURN_NONE;
}

static PyObject *automaton_take_overruns(Automaton *self, PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromUnsignedLongLong(__atomic_exchange_n(overruns_of(self), 0, __ATOMIC_RELAXED));
}

static PyObject *automaton_survey(Automaton *self, PyObject *args) {
    const mw_grammar *g = &self->g;
    unsigned int lexer, state;
    if (!PyArg_ParseTuple(args, "II", &lexer, &state)) return NULL;
    if (!(is_kind(g, lexer, N_STRING) || is_kind(g, lexer, N_RAW)) || state >= ((const lexer_node *)node_at(g, lexer))->state_count)
        return PyErr_Format(PyExc_ValueError, "node %u has no lexer state %u", lexer, state);
    Py_ssize_t mask = g->vocabulary->mask_words, exits = (g->vocabulary->exit_count + 31) / 32;
    uint32_t *words = calloc((size_t)(2 * mask + exits) + ((const lexer_node *)node_at(g, lexer))->state_count / 32 + 1, 4);
    if (!words) return PyErr_NoMemory();
    survey s = survey_state(g, lexer, state, words, words + mask, words + 2 * mask, words + 2 * mask + exits);
    PyObject *result = Py_BuildValue("y#y#IIIII", words, 4 * mask, words + 2 * mask, 4 * exits, s.least_left, s.most_left,
                                     s.reach, s.visited, s.states);
    free(words);
    return result;
}

static PyObject *automaton_survey_literals(Automaton *self, PyObject *args) {
    unsigned int node;
    if (!PyArg_ParseTuple(args, "I", &node)) return NULL;
    if (!is_kind(&self->g, node, N_LITERALS)) return PyErr_Format(PyExc_ValueError, "node %u has no literals", node);
    literal_survey s = survey_literals(self->g.vocabulary, node_at(&self->g, node));
    return Py_BuildValue("KK", (unsigned long long)s.tokens, (unsigned long long)s.literals);
}

#include "_native_source.c"

/* ---- Matcher. Rolling back replays the tokens, from a snapshot that the previous rollback left, or with a copy mask
 * from the start. ---- */

enum { SNAPSHOT_LAG = 32 };

typedef struct {
    PyObject_HEAD
    Automaton *automaton;
    mw_matcher *m, *snapshot;
    uint32_t *tokens;
    size_t count, capacity, snapshot_at, narrowed_at;
    uint32_t budget;
    int is_busy;
    uint64_t spent_ns; /* on the next token, so far */
    /* Only with a copy mask: its source, its exempt pointers, and (token number, pointer, span) for each value. */
    mw_copy *copy;
    PyObject *source, *exempt, *values;
} Matcher;

static int is_busy(const Matcher *self) {
    if (self->is_busy) PyErr_SetString(PyExc_RuntimeError, "another thread is using this matcher in a batch");
    return self->is_busy;
}

/* Reads the clock only for a grammar with a quota. It is CPU time, so that a busy device counts no false overruns. */
static inline uint64_t now_ns(const Matcher *self) {
    struct timespec now = {0, 0};
    if (self->automaton->quota_ns) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* A token's masks and its advance add up, and it counts once. */
static inline void charge(Matcher *self, uint64_t since) {
    if (!since) return;
    uint64_t quota = self->automaton->quota_ns, before = self->spent_ns;
    if ((self->spent_ns += now_ns(self) - since) > quota && before <= quota) __atomic_fetch_add(overruns_of(self->automaton), 1, __ATOMIC_RELAXED);
}

static void matcher_free(Matcher *self) {
    free(self->m), free(self->snapshot), free(self->tokens), free(self->copy);
    Py_XDECREF(self->source), Py_XDECREF(self->exempt), Py_XDECREF(self->values);
    Py_XDECREF((PyObject *)self->automaton);
    free_object((PyObject *)self);
}

static int reserve(Matcher *self, size_t capacity) {
    uint32_t *tokens = realloc(self->tokens, 4 * capacity);
    if (!tokens) return PyErr_NoMemory(), 0;
    self->tokens = tokens, self->capacity = capacity;
    return 1;
}

static Matcher *matcher_allocate(PyTypeObject *type, Automaton *automaton, uint32_t budget, size_t capacity) {
    Matcher *self = (Matcher *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->automaton = (Automaton *)Py_NewRef((PyObject *)automaton);
    self->budget = budget, self->narrowed_at = SIZE_MAX;
    if ((self->m = malloc(automaton->g.matcher_size)) && reserve(self, capacity)) return self;
    Py_DECREF(self);
    return (Matcher *)PyErr_NoMemory();
}

/* Takes over `values`, which is NULL after an error. */
static int allocate_copy(Matcher *self, PyObject *source, PyObject *exempt, PyObject *values) {
    self->source = Py_NewRef(source), self->exempt = Py_NewRef(exempt), self->values = values;
    if (!values) return 0;
    self->copy = malloc(mw_copy_size(&self->automaton->g, &((Source *)source)->s, (size_t)PyBytes_Size(exempt)));
    return self->copy ? 1 : (PyErr_NoMemory(), 0);
}

static int start_copy(Matcher *self) {
    const mw_source *source = &((Source *)self->source)->s;
    const char *problem = mw_copy_start(self->copy, &self->automaton->g, source, PyBytes_AsString(self->exempt), (size_t)PyBytes_Size(self->exempt));
    if (problem) PyErr_Format(PyExc_ValueError, "cannot copy from a text: %s", problem);
    return !problem;
}

static PyObject *matcher_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Automaton *automaton;
    unsigned int budget;
    PyObject *source = NULL, *exempt;
    if (!PyArg_ParseTuple(args, "O!I|(O!S)", AutomatonType, &automaton, &budget, SourceType, &source, &exempt)) return NULL;
    Matcher *self = matcher_allocate(type, automaton, budget, 64);
    if (self && source && !(allocate_copy(self, source, exempt, PyList_New(0)) && start_copy(self))) Py_CLEAR(self);
    if (!self || mw_start(&automaton->g, self->m, budget)) return (PyObject *)self;
    uint32_t needed = mw_distance(&automaton->g, self->m);
    Py_DECREF(self);
    if (needed == MW_UNREACHABLE) return PyErr_Format(FormatError, "this vocabulary cannot spell the artifact's shortest document");
    PyObject *error = PyObject_CallFunction(BudgetError, "II", budget, needed);
    if (error) PyErr_SetObject(BudgetError, error), Py_DECREF(error);
    return NULL;
}

static PyObject *matcher_copy(Matcher *self, PyObject *Py_UNUSED(nothing)) {
    if (is_busy(self)) return NULL;
    Matcher *copy = matcher_allocate(Py_TYPE((PyObject *)self), self->automaton, self->budget, self->count + 64);
    if (!copy) return NULL;
    if (self->copy && !allocate_copy(copy, self->source, self->exempt, PySequence_List(self->values))) return Py_DECREF(copy), NULL;
    if (self->copy) memcpy(copy->copy, self->copy, mw_copy_state_size(self->copy));
    memcpy(copy->m, self->m, mw_state_size(self->m));
    if (self->m->has_memo) {
        run from = run_of(&self->automaton->g, self->m), to = run_of(&self->automaton->g, copy->m);
        memcpy(kept_item(&to), kept_item(&from), cache_size(from.g));
    }
    memcpy(copy->tokens, self->tokens, 4 * self->count);
    copy->count = self->count, copy->narrowed_at = self->narrowed_at;
    return (PyObject *)copy;
}

/* A method's one argument, given by position or by name. */
#define ARGUMENTS PyObject *const *args, Py_ssize_t count, PyObject *names
#define ONE_ARGUMENT(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS

static inline PyObject *argument(ARGUMENTS, const char *name) {
    if (names ? !count && PyTuple_Size(names) == 1 && !PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, 0), name) : count == 1)
        return args[0];
    return PyErr_Format(PyExc_TypeError, "this method takes one argument, %s", name);
}

/* What a buffer must hold. */
typedef struct { const char *codes, *name, *kind; int flags; } contents;
static const contents MASK = {"iIlL", "words", "32-bit integers", PyBUF_WRITABLE}, READ_MASK = {"iIlL", "words", "32-bit integers", 0};
static const contents LOGITS = {"f", "logits", "float32", PyBUF_WRITABLE}, READ_LOGITS = {"f", "logits", "float32", 0};

static inline int get_buffer(PyObject *source, Py_buffer *view, const contents *c, int layout) {
    if (!source) return 0;
    if (PyObject_GetBuffer(source, view, c->flags | PyBUF_FORMAT | layout) < 0) {
        PyErr_Format(PyExc_TypeError, "%s must be a %scontiguous buffer of %s", c->name, c->flags ? "writable, " : "", c->kind);
        return 0;
    }
    const char *code = view->format ? view->format : "B", *known = c->codes;
    code += *code == '<' || *code == '=' || *code == '@';
    while (*known && *known != *code) known++;
    if (view->itemsize == 4 && *known && !code[1] && (uintptr_t)view->buf % 4 == 0) return 1;
    PyErr_Format(PyExc_TypeError, "%s must be an aligned buffer of %s, not of format '%s'", c->name, c->kind, view->format ? view->format : "B");
    PyBuffer_Release(view);
    return 0;
}

static inline int get_row(PyObject *source, Py_buffer *view, const contents *c, uint32_t needed) {
    if (!get_buffer(source, view, c, PyBUF_C_CONTIGUOUS)) return 0;
    int rows = 0;
    for (int i = 0; i < view->ndim - 1; i++) rows |= view->shape[i] != 1;
    if (rows) PyErr_Format(PyExc_ValueError, "%s must be a single row", c->name);
    else if (view->len / 4 < (Py_ssize_t)needed)
        PyErr_Format(PyExc_ValueError, "%s has %zd entries, and this vocabulary needs %u", c->name, view->len / 4, needed);
    else return 1;
    PyBuffer_Release(view);
    return 0;
}

static inline const mw_vocabulary *vocabulary_of(const Matcher *self) { return self->automaton->g.vocabulary; }

/* Getting a buffer can run Python code, and so another thread. */
static inline int get_own_row(const Matcher *self, PyObject *source, Py_buffer *view, const contents *c, uint32_t needed) {
    if (!get_row(source, view, c, needed)) return 0;
    return is_busy(self) ? (PyBuffer_Release(view), 0) : 1;
}

static inline void fill_row(Matcher *self, void *words, size_t count) {
    size_t used = vocabulary_of(self)->mask_words;
    uint64_t since = now_ns(self);
    if (self->copy) mw_copy_fill_mask(self->copy, self->m, words);
    else mw_fill_mask(&self->automaton->g, self->m, words);
    charge(self, since);
    if (count > used) memset((uint32_t *)words + used, 0, 4 * (count - used));
}

static void apply_row(Matcher *self, void *logits, size_t count) {
    uint64_t since = now_ns(self);
    if (self->copy) mw_copy_apply(self->copy, self->m, logits, count);
    else mw_apply(&self->automaton->g, self->m, logits, count);
    charge(self, since);
}

static PyObject *matcher_fill_mask(Matcher *self, ARGUMENTS) {
    Py_buffer view;
    if (!get_own_row(self, argument(args, count, names, "words"), &view, &MASK, vocabulary_of(self)->mask_words)) return NULL;
    fill_row(self, view.buf, (size_t)view.len / 4);
    PyBuffer_Release(&view);
    Py_RETURN_NONE;
}

static PyObject *matcher_apply(Matcher *self, ARGUMENTS) {
    Py_buffer view;
    if (!get_own_row(self, argument(args, count, names, "logits"), &view, &LOGITS, vocabulary_of(self)->size)) return NULL;
    apply_row(self, view.buf, (size_t)view.len / 4);
    PyBuffer_Release(&view);
    Py_RETURN_NONE;
}

static int is_valid_sampling(const mw_sampling *how) {
    if (how->temperature >= 0 && how->temperature < HUGE_VAL && how->top_p >= 0 && how->top_p <= 1 && how->draw >= 0 && how->draw < 1) return 1;
    PyErr_SetString(PyExc_ValueError, "temperature must be finite and not negative, top_p from 0 to 1, and draw from 0 to below 1");
    return 0;
}

/* Takes the logits; a matcher, a mask or None; and the fields of mw_sampling. */
static PyObject *sample(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *logits, *mask;
    mw_sampling how;
    mw_sample s;
    Py_buffer row, words = {0};
    if (!PyArg_ParseTuple(args, "OOdddp", &logits, &mask, &how.temperature, &how.top_p, &how.draw, &how.probabilities) || !is_valid_sampling(&how)) return NULL;
    if (PyObject_TypeCheck(mask, (PyTypeObject *)MatcherType)) {
        Matcher *self = (Matcher *)mask;
        if (!get_own_row(self, logits, &row, &READ_LOGITS, vocabulary_of(self)->size)) return NULL;
        run r = run_of(&self->automaton->g, self->m);
        fill_row(self, scratch_mask(&r, 0), 0);
        mw_sample_masked(scratch_mask(&r, 0), vocabulary_of(self)->mask_words, row.buf, (size_t)row.len / 4, &how, &s);
    } else {
        if (!get_row(logits, &row, &READ_LOGITS, 0)) return NULL;
        if (mask != Py_None && !get_row(mask, &words, &READ_MASK, 0)) return PyBuffer_Release(&row), NULL;
        mw_sample_masked(words.buf, (size_t)words.len / 4, row.buf, (size_t)row.len / 4, &how, &s);
        PyBuffer_Release(&words);
    }
    PyBuffer_Release(&row);
    if (s.token == MW_NO_TOKEN) Py_RETURN_NONE;
    return Py_BuildValue("IdNddd", s.token, (double)s.margin, PyBool_FromLong(s.overruled), s.log_total, s.logprob, s.legal_logprob);
}

static PyObject *reject(const Matcher *self, PyObject *number, long long token) {
    const mw_vocabulary *v = self->automaton->g.vocabulary;
    if (token < 0 || token >= v->size) return PyErr_Format(TokenRejected, "token %S is outside this vocabulary of %u tokens", number, v->size);
    PyObject *text = PyBytes_FromStringAndSize((const char *)v->token_bytes + v->token_offsets[token], v->token_offsets[token + 1] - v->token_offsets[token]);
    if (text) PyErr_Format(TokenRejected, "token %lld (%R) is not allowed after %zu tokens", token, text, self->count), Py_DECREF(text);
    return NULL;
}

static inline int take_token(Matcher *self, uint32_t token) {
    return self->copy ? mw_copy_advance(self->copy, self->m, token) : mw_advance(&self->automaton->g, self->m, token);
}

static PyObject *keep_values(Matcher *self) {
    const mw_span *span;
    for (uint32_t i = 0; (span = mw_copy_span(self->copy, i)); i++) {
        PyObject *place = span->found ? Py_BuildValue("II", span->start, span->end) : Py_NewRef(Py_None);
        PyObject *value = Py_BuildValue("ny#N", (Py_ssize_t)self->count, span->pointer, (Py_ssize_t)span->pointer_size, place);
        int failed = !value || PyList_Append(self->values, value) < 0;
        Py_XDECREF(value);
        if (failed) return NULL;
    }
    Py_RETURN_NONE;
}

/* A number that is too large becomes -1, which no vocabulary has. */
static inline int get_token(PyObject *number, long long *token) {
    int overflow;
    *token = PyLong_AsLongLongAndOverflow(number, &overflow);
    return *token != -1 || !PyErr_Occurred();
}

static inline int make_room(Matcher *self) { return self->count < self->capacity || reserve(self, 2 * self->capacity); }

/* It needs room for the token, and not the GIL. */
static inline int record_token(Matcher *self, long long token) {
    uint64_t since = now_ns(self);
    if (token < 0 || token >= MAX_TOKENS || !take_token(self, (uint32_t)token)) return 0;
    charge(self, since), self->spent_ns = 0;
    if (self->m->narrowed && self->narrowed_at == SIZE_MAX) self->narrowed_at = self->count;
    self->tokens[self->count++] = (uint32_t)token;
    return 1;
}

static PyObject *matcher_advance(Matcher *self, ARGUMENTS) {
    PyObject *number = argument(args, count, names, "token");
    long long token;
    if (!number || !get_token(number, &token) || is_busy(self) || !make_room(self)) return NULL;
    if (!record_token(self, token)) return reject(self, number, token);
    return self->copy ? keep_values(self) : Py_NewRef(Py_None);
}

static PyObject *matcher_advance_and_fill(Matcher *self, PyObject *const *args, Py_ssize_t count) {
    long long token;
    Py_buffer view;
    if (count != 2) return PyErr_Format(PyExc_TypeError, "this method takes two arguments, token and words");
    if (!get_token(args[0], &token) || !get_own_row(self, args[1], &view, &MASK, vocabulary_of(self)->mask_words)) return NULL;
    int has_room = make_room(self), taken = has_room && record_token(self, token);
    if (taken) fill_row(self, view.buf, (size_t)view.len / 4);
    PyBuffer_Release(&view);
    if (!taken) return has_room ? reject(self, args[0], token) : NULL;
    return self->copy ? keep_values(self) : Py_NewRef(Py_None);
}

static PyObject *matcher_rollback(Matcher *self, ARGUMENTS) {
    const mw_grammar *g = &self->automaton->g;
    if (count || names) {
        PyObject *given = argument(args, count, names, "count");
        if (!given || ((count = PyNumber_AsSsize_t(given, NULL)) == -1 && PyErr_Occurred())) return NULL;
    } else {
        count = 1;
    }
    if (is_busy(self)) return NULL;
    if (count < 0 || (size_t)count > self->count) return PyErr_Format(PyExc_ValueError, "cannot roll back %zd of %zu tokens", count, self->count);
    self->count -= (size_t)count;
    if (self->snapshot && self->snapshot_at > self->count) free(self->snapshot), self->snapshot = NULL;
    size_t at = self->snapshot ? self->snapshot_at : 0;
    if (self->snapshot) memcpy(self->m, self->snapshot, mw_state_size(self->snapshot));
    else mw_start(g, self->m, self->budget);
    if (self->copy) {
        Py_ssize_t kept = PyList_Size(self->values);
        while (kept && PyLong_AsSize_t(PyTuple_GetItem(PyList_GetItem(self->values, kept - 1), 0)) > self->count) kept--;
        if (!start_copy(self) || PyList_SetSlice(self->values, kept, PY_SSIZE_T_MAX, NULL) < 0) return NULL;
    }
    for (; at < self->count; at++) {
        if (at + SNAPSHOT_LAG == self->count && !self->copy) {
            free(self->snapshot);
            if ((self->snapshot = malloc(mw_state_size(self->m)))) memcpy(self->snapshot, self->m, mw_state_size(self->m));
            self->snapshot_at = at;
        }
        take_token(self, self->tokens[at]);
    }
    if (self->narrowed_at >= self->count) self->narrowed_at = SIZE_MAX;
    self->m->narrowed = self->narrowed_at != SIZE_MAX;
    Py_RETURN_NONE;
}

static PyObject *matcher_completion(Matcher *self, PyObject *Py_UNUSED(nothing)) {
    if (is_busy(self)) return NULL;
    size_t length = mw_completion(&self->automaton->g, self->m, NULL, 0);
    PyObject *text = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length);
    if (text) mw_completion(&self->automaton->g, self->m, (uint8_t *)PyBytes_AsString(text), length);
    return text;
}

static PyObject *matcher_forced_token(Matcher *self, PyObject *Py_UNUSED(nothing)) {
    if (is_busy(self)) return NULL;
    uint32_t token = self->copy ? mw_copy_forced_token(self->copy, self->m) : mw_forced_token(&self->automaton->g, self->m);
    return token == MW_NO_TOKEN ? Py_NewRef(Py_None) : PyLong_FromUnsignedLong(token);
}

static PyObject *matcher_text(Matcher *self, PyObject *Py_UNUSED(nothing)) {
    if (is_busy(self)) return NULL;
    const mw_vocabulary *v = self->automaton->g.vocabulary;
    size_t length = 0;
    for (size_t i = 0; i < self->count; i++) length += v->token_offsets[self->tokens[i] + 1] - v->token_offsets[self->tokens[i]];
    PyObject *text = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length);
    char *at = text ? PyBytes_AsString(text) : NULL;
    for (size_t i = 0; at && i < self->count; i++, at += length) {
        length = v->token_offsets[self->tokens[i] + 1] - v->token_offsets[self->tokens[i]];
        memcpy(at, v->token_bytes + v->token_offsets[self->tokens[i]], length);
    }
    return text;
}

static PyObject *matcher_is_complete(Matcher *self, void *Py_UNUSED(closure)) { return is_busy(self) ? NULL : PyBool_FromLong(mw_is_complete(&self->automaton->g, self->m)); }
static PyObject *matcher_narrowed(Matcher *self, void *Py_UNUSED(closure)) { return is_busy(self) ? NULL : PyBool_FromLong(mw_narrowed(self->m)); }
static PyObject *matcher_distance(Matcher *self, void *Py_UNUSED(closure)) { return is_busy(self) ? NULL : PyLong_FromUnsignedLong(mw_distance(&self->automaton->g, self->m)); }

static PyObject *matcher_values(Matcher *self, PyObject *Py_UNUSED(nothing)) { return self->copy ? PySequence_List(self->values) : PyList_New(0); }

/* The nodes of the alternatives that are alive in the innermost value. */
static PyObject *matcher_nodes(Matcher *self, PyObject *Py_UNUSED(nothing)) {
    if (is_busy(self)) return NULL;
    run r = run_of(&self->automaton->g, self->m);
    const level *top = top_of(self->m);
    PyObject *nodes = PyList_New(top->size);
    for (uint32_t i = 0; nodes && i < top->size; i++) {
        PyObject *node = PyLong_FromUnsignedLong(item_at(&r, top, i)->node);
        if (node) PyList_SetItem(nodes, i, node);
        else Py_CLEAR(nodes);
    }
    return nodes;
}

static PyMethodDef matcher_methods[] = {
    {"fill_mask", ONE_ARGUMENT(matcher_fill_mask), "fill_mask($self, /, words)\n--\n\nWrite the mask: token t is bit t % 32 of word t // 32."},
    {"apply", ONE_ARGUMENT(matcher_apply), "apply($self, /, logits)\n--\n\nSet the float32 logits of forbidden tokens to minus infinity."},
    {"advance", ONE_ARGUMENT(matcher_advance), "advance($self, /, token)\n--\n\nTake a token, or raise TokenRejected and stay put."},
    {"advance_and_fill", (PyCFunction)(void (*)(void))matcher_advance_and_fill, METH_FASTCALL,
     "advance_and_fill($self, token, words, /)\n--\n\nTake a token and write the next mask, or raise TokenRejected and change nothing."},
    {"copy", (PyCFunction)matcher_copy, METH_NOARGS, "copy($self, /)\n--\n\nAn independent matcher at the same place."},
    {"rollback", ONE_ARGUMENT(matcher_rollback), "rollback($self, /, count=1)\n--\n\nTake back the last tokens."},
    {"shortest_completion", (PyCFunction)matcher_completion, METH_NOARGS, "shortest_completion($self, /)\n--\n\nThe bytes that end the document soonest."},
    {"_forced_token", (PyCFunction)matcher_forced_token, METH_NOARGS, NULL},
    {"_nodes", (PyCFunction)matcher_nodes, METH_NOARGS, NULL},
    {"_values", (PyCFunction)matcher_values, METH_NOARGS, NULL},
    {"_text", (PyCFunction)matcher_text, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef matcher_properties[] = {
    {"is_complete", (getter)matcher_is_complete, NULL, "Whether an end token is allowed.", NULL},
    {"narrowed", (getter)matcher_narrowed, NULL, "Whether the budget has removed a token from any mask so far.", NULL},
    {"distance", (getter)matcher_distance, NULL, "The fewest tokens that spell the shortest completion.", NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

/* ---- The module ---- */

static PyObject *lock(PyObject *Py_UNUSED(module), PyObject *source) {
    Py_buffer view;
    if (PyObject_GetBuffer(source, &view, PyBUF_SIMPLE) < 0) return NULL;
    if (mlock(view.buf, (size_t)view.len)) PyErr_SetFromErrno(PyExc_OSError);
    PyBuffer_Release(&view);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

#include "_native_batch.c"

static PyMethodDef automaton_methods[] = {
    {"survey", (PyCFunction)automaton_survey, METH_VARARGS, NULL},
    {"survey_literals", (PyCFunction)automaton_survey_literals, METH_VARARGS, NULL},
    {"meter", (PyCFunction)automaton_meter, METH_O, NULL},
    {"take_overruns", (PyCFunction)automaton_take_overruns, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyGetSetDef automaton_properties[] = {{"matcher_size", (getter)automaton_matcher_size, NULL, NULL, NULL}, {NULL, NULL, NULL, NULL, NULL}};
static PyMethodDef functions[] = {
    {"lock", lock, METH_O, NULL},
    {"sample", sample, METH_VARARGS, NULL},
    {"step_batch", step_batch, METH_VARARGS, NULL},
    {"fill_deltas", fill_deltas, METH_VARARGS, NULL},
    {"word_spans", word_spans, METH_O, "word_spans($module, text, /)\n--\n\nThe start and end of each word, in characters."},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot pack_slots[] = {{Py_tp_new, pack_new}, {Py_tp_dealloc, pack_free}, {0, NULL}};
static PyType_Slot automaton_slots[] = {
    {Py_tp_new, automaton_new}, {Py_tp_dealloc, automaton_free}, {Py_tp_methods, automaton_methods}, {Py_tp_getset, automaton_properties}, {0, NULL},
};
static PyType_Slot matcher_slots[] = {
    {Py_tp_new, matcher_new}, {Py_tp_dealloc, matcher_free}, {Py_tp_methods, matcher_methods}, {Py_tp_getset, matcher_properties}, {0, NULL},
};

static PyType_Spec pack_spec = {"maskwire._native.Pack", sizeof(Pack), 0, Py_TPFLAGS_DEFAULT, pack_slots};
static PyType_Spec automaton_spec = {"maskwire._native.Automaton", sizeof(Automaton), 0, Py_TPFLAGS_DEFAULT, automaton_slots};
static PyType_Spec matcher_spec = {"maskwire._native.Matcher", sizeof(Matcher), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, matcher_slots};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "maskwire._native", NULL, -1, functions, NULL, NULL, NULL, NULL};

static PyObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    return type && PyModule_AddType(module, (PyTypeObject *)type) == 0 ? type : NULL;
}

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *errors = PyImport_ImportModule("maskwire.errors"), *module = errors ? PyModule_Create(&definition) : NULL;
    int ready = module && (FormatError = PyObject_GetAttrString(errors, "FormatError")) &&
                (TokenRejected = PyObject_GetAttrString(errors, "TokenRejected")) &&
                (BudgetError = PyObject_GetAttrString(errors, "BudgetError")) && (PackType = add_type(module, &pack_spec)) &&
                (AutomatonType = add_type(module, &automaton_spec)) && (MatcherType = add_type(module, &matcher_spec)) &&
                (SourceTextError = PyObject_GetAttrString(errors, "SourceTextError")) &&
                (SourceType = add_type(module, &source_spec)) && (CursorType = add_type(module, &cursor_spec));
    Py_XDECREF(errors);
    if (!ready) Py_CLEAR(module);
    return module;
}
