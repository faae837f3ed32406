/* Replays walks through an export, and writes every mask. Compiles as C99 and as C++.
 * Input, in 32-bit words, for each walk: schema, budget, count, the size of a text to copy from or UINT32_MAX, that
 * text, tokens. schemas.h has X(name) for each schema.
 */
#include <stdio.h>

#include "maskwire_data.h"

static union {
#define X(name) mw_block_##name name;
#include "schemas.h"
#undef X
} block;

static const char *(*const OPEN[])(mw_grammar *, const mw_vocabulary *) = {
#define X(name) mw_data_open_##name,
#include "schemas.h"
};

static uint32_t mask[MW_MASK_WORDS];
static float logits[MW_VOCABULARY_SIZE];
static char text[1024];
static uint64_t source_memory[4096], copy_memory[1 << 14];
static mw_span spans[1024];

int main(void) {
    mw_matcher *matcher = (mw_matcher *)&block;
    mw_vocabulary vocabulary;
    mw_grammar grammar;
    mw_source source;
    uint32_t walk[4], token;
    if (mw_data_open(&vocabulary)) return 1;
    while (fread(walk, 4, 4, stdin) == 4) {
        if (OPEN[walk[0]](&grammar, &vocabulary) || !mw_start(&grammar, matcher, walk[1])) return 2;
        mw_copy *copy = walk[3] == UINT32_MAX ? NULL : (mw_copy *)copy_memory;
        size_t span_count = 0;
        if (copy && (fread(text, 1, (walk[3] + 3) / 4 * 4, stdin) < walk[3] ||
                     mw_source_open(&source, text, walk[3], source_memory, sizeof source_memory) ||
                     mw_copy_size(&grammar, &source, 5) > sizeof copy_memory || mw_copy_start(copy, &grammar, &source, "/*/1", 5)))
            return 4;
        for (uint32_t step = 0; step < walk[2] && fread(&token, 4, 1, stdin); step++) {
            if (copy) mw_copy_fill_mask(copy, matcher, mask);
            else mw_fill_mask(&grammar, matcher, mask);
            fwrite(mask, sizeof mask, 1, stdout);
            if (step == walk[2] / 2) {
                for (uint32_t i = 0; i < MW_VOCABULARY_SIZE; i++) logits[i] = (float)i;
                if (copy) mw_copy_apply(copy, matcher, logits, MW_VOCABULARY_SIZE);
                else mw_apply(&grammar, matcher, logits, MW_VOCABULARY_SIZE);
                fwrite(logits, sizeof logits, 1, stdout);
            }
            size_t size;
            const uint8_t *bytes = mw_data_token(&vocabulary, token, &size);
            fwrite(bytes, 1, size, stdout);
            if (!(copy ? mw_copy_advance(copy, matcher, token) : mw_advance(&grammar, matcher, token))) return 3;
            for (uint32_t i = 0; copy && mw_copy_span(copy, i); i++) spans[span_count++] = *mw_copy_span(copy, i);
        }
        for (const mw_span *span = spans; span < spans + span_count; span++) {
            fwrite(span->pointer, 1, span->pointer_size, stdout);
            putchar('=');
            fwrite(text + span->start_byte, 1, span->end_byte - span->start_byte, stdout);
            putchar(';');
        }
    }
    return 0;
}
