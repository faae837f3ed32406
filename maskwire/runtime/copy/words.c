/* The words of a text, where spans begin and end.
 *
 * A run of letters and digits is one word. Every other character is a word by itself: punctuation, symbols, and the
 * characters of scripts that put no space between words. Marks, and the parts of an emoji or a flag, stay with the
 * character before them. White space is in no word.
 */

static uint32_t word_class(uint32_t code) {
    uint32_t at = 0;
    for (uint32_t count = sizeof WORD_CLASSES / sizeof *WORD_CLASSES; count > 1; count -= count / 2)
        at += WORD_CLASSES[at + count / 2] >> 4 <= code ? count / 2 : 0;
    return WORD_CLASSES[at] & 15;
}

/* `word` is the class of the current word, or W_SPACE between words, as at the start of a text. */
typedef struct { uint32_t word, joined; } word_reader;
enum { ENDS_WORD = 1, BEGINS_WORD = 2 };

/* Takes the next character, and says what happens just before it. After the last character, give it a space. */
static int read_word_character(word_reader *w, uint32_t code) {
    uint32_t kind = word_class(code), before = w->word, joined = w->joined;
    w->joined = kind == W_JOINER;
    if (kind == W_MARK || kind == W_JOINER) return w->word = before == W_FLAG ? W_SINGLE : before, 0;
    if (kind == W_FLAG && before == W_FLAG) return w->word = W_SINGLE, 0;
    w->word = kind;
    if (kind == W_LETTER ? before == W_LETTER : kind == W_SINGLE && before != W_SPACE && joined) return 0;
    return (before != W_SPACE ? ENDS_WORD : 0) | (kind != W_SPACE ? BEGINS_WORD : 0);
}
