/* Replays walks through an export, and writes every mask. Compiles as C99 and as C++.
 * Input, in 32-bit words, for each walk: schema, budget, count, tokens. schemas.h has X(name) for each schema.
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

int main(void) {
    mw_matcher *matcher = (mw_matcher *)&block;
    mw_vocabulary vocabulary;
    mw_grammar grammar;
    uint32_t walk[3], token;
    if (mw_data_open(&vocabulary)) return 1;
    while (fread(walk, 4, 3, stdin) == 3) {
        if (OPEN[walk[0]](&grammar, &vocabulary) || !mw_start(&grammar, matcher, walk[1])) return 2;
        for (uint32_t step = 0; step < walk[2] && fread(&token, 4, 1, stdin); step++) {
            mw_fill_mask(&grammar, matcher, mask);
            fwrite(mask, sizeof mask, 1, stdout);
            if (step == walk[2] / 2) {
                for (uint32_t i = 0; i < MW_VOCABULARY_SIZE; i++) logits[i] = (float)i;
                mw_apply(&grammar, matcher, logits, MW_VOCABULARY_SIZE);
                fwrite(logits, sizeof logits, 1, stdout);
            }
            size_t size;
            const uint8_t *bytes = mw_data_token(&vocabulary, token, &size);
            fwrite(bytes, 1, size, stdout);
            if (!mw_advance(&grammar, matcher, token)) return 3;
        }
    }
    return 0;
}
