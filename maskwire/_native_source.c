/* The part of the extension for source texts: their words, their index, and cursors that follow their spans. */

static PyObject *SourceTextError, *SourceType, *CursorType;

/* Appends a new reference, or NULL, to a list. On failure the list is dropped. */
static void append(PyObject **list, PyObject *new_item) {
    if (*list && (!new_item || PyList_Append(*list, new_item) < 0)) Py_CLEAR(*list);
    Py_XDECREF(new_item);
}

static PyObject *word_spans(PyObject *Py_UNUSED(module), PyObject *text) {
    Py_ssize_t length = PyUnicode_GetLength(text), start = 0;
    PyObject *spans = length < 0 ? NULL : PyList_New(0);
    word_reader reader = {W_SPACE, 0};
    for (Py_ssize_t at = 0; spans && at <= length; at++) {
        int events = read_word_character(&reader, at < length ? PyUnicode_ReadChar(text, at) : ' ');
        if (events & ENDS_WORD) append(&spans, Py_BuildValue("nn", start, at));
        if (events & BEGINS_WORD) start = at;
    }
    return spans;
}

typedef struct { PyObject_HEAD void *memory; mw_source s; } Source;

static PyObject *source_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    const char *text, *problem;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &text, &size)) return NULL;
    Source *self = (Source *)PyType_GenericAlloc(type, 0);
    size_t capacity = mw_source_size(text, (size_t)size);
    if (!self || !(self->memory = malloc(capacity))) return Py_XDECREF((PyObject *)self), PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    problem = mw_source_open(&self->s, text, (size_t)size, self->memory, capacity);
    Py_END_ALLOW_THREADS
    if (!problem) return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_Format(SourceTextError, "cannot copy from the text of %zd bytes: %s", size, problem);
}

static void source_free(Source *self) {
    free(self->memory);
    free_object((PyObject *)self);
}

typedef struct { PyObject_HEAD Source *source; Pack *pack; occurrences found; } Cursor;

static PyObject *cursor_at(Source *source, Pack *pack, occurrences found) {
    Cursor *self = (Cursor *)PyType_GenericAlloc((PyTypeObject *)CursorType, 0);
    if (!self) return NULL;
    self->source = (Source *)Py_NewRef((PyObject *)source), self->pack = (Pack *)Py_NewRef((PyObject *)pack), self->found = found;
    return (PyObject *)self;
}

static PyObject *cursor_new(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Source *source;
    Pack *pack;
    return PyArg_ParseTuple(args, "O!O!", SourceType, &source, PackType, &pack) ? cursor_at(source, pack, all_words(&source->s)) : NULL;
}

static void cursor_free(Cursor *self) {
    Py_DECREF(self->source), Py_DECREF(self->pack);
    free_object((PyObject *)self);
}

static PyObject *cursor_copy(Cursor *self, PyObject *Py_UNUSED(nothing)) { return cursor_at(self->source, self->pack, self->found); }

static void append_token(void *list, uint32_t token) { append(list, PyLong_FromUnsignedLong(token)); }

static PyObject *cursor_next_tokens(Cursor *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *tokens = PyList_New(0);
    visit_continuations(&self->pack->v, &self->source->s, self->found, 0, append_token, &tokens);
    return tokens;
}

static PyObject *cursor_advance(Cursor *self, PyObject *number) {
    const mw_vocabulary *v = &self->pack->v;
    occurrences found = self->found;
    Py_ssize_t token = PyNumber_AsSsize_t(number, NULL);
    if (token == -1 && PyErr_Occurred()) return NULL;
    if (token >= 0 && (size_t)token < v->size)
        for (uint32_t at = v->token_offsets[token]; at < v->token_offsets[token + 1]; at++) found = follow_byte(&self->source->s, found, v->token_bytes[at]);
    if (found.low == found.high || found.length == self->found.length) return PyErr_Format(TokenRejected, "token %S continues no span of the text", number);
    self->found = found;
    Py_RETURN_NONE;
}

static PyObject *cursor_spans(Cursor *self, void *Py_UNUSED(closure)) {
    const mw_source *s = &self->source->s;
    occurrences o = self->found;
    PyObject *spans = PyList_New(0);
    uint32_t characters = extent_of(s, o.low, o.length).characters;
    for (uint32_t i = o.low; spans && i < o.high; i++)
        if (ends_word(s, i, o.length)) append(&spans, Py_BuildValue("II", s->words[i].character, s->words[i].character + characters));
    if (spans && PyList_Sort(spans) < 0) Py_CLEAR(spans);
    return spans;
}

static PyMethodDef cursor_methods[] = {
    {"next_tokens", (PyCFunction)cursor_next_tokens, METH_NOARGS, "next_tokens($self, /)\n--\n\nThe tokens that continue some span. None of them closes the string."},
    {"advance", (PyCFunction)cursor_advance, METH_O, "advance($self, token, /)\n--\n\nTake a token, or raise TokenRejected and stay put."},
    {"copy", (PyCFunction)cursor_copy, METH_NOARGS, "copy($self, /)\n--\n\nAn independent cursor at the same place."},
    {NULL, NULL, 0, NULL},
};
static PyGetSetDef cursor_properties[] = {
    {"spans", (getter)cursor_spans, NULL, "Every occurrence that could end here, in characters and in the order of the text.", NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyType_Slot source_slots[] = {{Py_tp_new, source_new}, {Py_tp_dealloc, source_free}, {0, NULL}};
static PyType_Slot cursor_slots[] = {
    {Py_tp_new, cursor_new}, {Py_tp_dealloc, cursor_free}, {Py_tp_methods, cursor_methods}, {Py_tp_getset, cursor_properties}, {0, NULL},
};
static PyType_Spec source_spec = {"maskwire._native.SourceIndex", sizeof(Source), 0, Py_TPFLAGS_DEFAULT, source_slots};
static PyType_Spec cursor_spec = {"maskwire._native.SpanCursor", sizeof(Cursor), 0, Py_TPFLAGS_DEFAULT, cursor_slots};
