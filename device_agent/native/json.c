/* Finds members in JSON text that Maskwire wrote, in place. It is not a validating parser: it only stays in bounds.
 * A library for this would be the one dependency of every application. */

/* A missing value has no `start`. */
typedef struct { const char *start, *end; } span;

static const span MISSING = {NULL, NULL};

static int is_one_of(char c, const char *set) { return c && strchr(set, c); }

static const char *past(const char *at, const char *end, const char *set) {
    while (at < end && is_one_of(*at, set)) at++;
    return at;
}

/* The value that comes next, past any white space and separator. */
static span next_value(const char *at, const char *end) {
    span value;
    size_t depth = 0;
    value.start = at = past(at, end, " \t\r\n,:");
    do {
        if (at == end) return MISSING;
        if (*at == '"') {
            for (at++; at < end && *at != '"'; at++) at += *at == '\\' && at + 1 < end;
            if (at++ == end) return MISSING;
        } else if (*at == '{' || *at == '[') {
            depth++, at++;
        } else if (*at == '}' || *at == ']') {
            if (!depth) return MISSING;
            depth--, at++;
        } else {
            do at++;
            while (at < end && !is_one_of(*at, " \t\r\n,:\"{}[]"));
        }
    } while (depth);
    value.end = at;
    return value;
}

static int begins_with(span value, char c) { return value.start && *value.start == c; }

static int is_exactly(span value, const char *text) {
    return value.start && (size_t)(value.end - value.start) == strlen(text) && !memcmp(value.start, text, strlen(text));
}

/* What is between a string's quotes, with any escapes as they are. */
static span unquoted(span value) {
    if (!begins_with(value, '"')) return MISSING;
    value.start++, value.end--;
    return value;
}

static span member(span object, const char *name) {
    if (!begins_with(object, '{')) return MISSING;
    for (const char *at = object.start + 1;;) {
        span key = next_value(at, object.end), value = key.start ? next_value(key.end, object.end) : MISSING;
        if (!value.start || is_exactly(unquoted(key), name)) return value;
        at = value.end;
    }
}

/* Copies a string that has only characters of `set`, and fits. */
static int copy_word(span value, const char *set, char *word, size_t capacity) {
    span text = unquoted(value);
    if (!text.start || text.start == text.end || (size_t)(text.end - text.start) >= capacity) return 0;
    if (past(text.start, text.end, set) != text.end) return 0;
    memcpy(word, text.start, (size_t)(text.end - text.start));
    word[text.end - text.start] = 0;
    return 1;
}

/* Copies a string that has no control character, and fits. Maskwire escapes nothing else but '"' and '\'. */
static int copy_text(span value, char *text, size_t capacity) {
    span raw = unquoted(value);
    size_t size = 0;
    if (!raw.start) return 0;
    for (const char *at = raw.start; at < raw.end; text[size++] = *at++)
        if (size + 1 == capacity || (*at == '\\' && !is_one_of(*++at, "\"\\/"))) return 0;
    text[size] = 0;
    return 1;
}
