/* Mutates packs and artifacts, repairs their checksums, and runs whatever the loaders accept.
 *
 *     fuzz FIRST COUNT PACK ARTIFACT...
 *
 * A case depends on its number alone, which is printed before it runs. Every buffer has its exact size, so that
 * AddressSanitizer sees a step past its end.
 */
#define _XOPEN_SOURCE 700
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "maskwire.h"

/* Word offsets in a file's header and in an entry of its section table. */
enum { CHECKSUM = 2, SIZE = 4, SECTION_COUNT = 5, TABLE = 14, ENTRY_WORDS = 4, OFFSET = 2, LENGTH = 3 };
enum { HANG_SECONDS = 15, MOST_STEPS = 60, LONG_COMPLETION = 1 << 12 };

typedef struct { uint32_t *words; size_t size; } file;

static uint64_t random_state;
static unsigned long refused, accepted, steps, finished;

static uint32_t below(uint64_t limit) {
    uint64_t z = random_state += 0x9E3779B97F4A7C15u;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return (uint32_t)((z ^ z >> 31) % limit);
}

static void require(int condition, const char *claim) {
    if (condition) return;
    fprintf(stderr, "untrue: %s\n", claim);
    exit(1);
}

static file read_whole(const char *path) {
    FILE *stream = fopen(path, "rb");
    require(stream && !fseek(stream, 0, SEEK_END), "the file can be opened");
    file f = {NULL, (size_t)ftell(stream)};
    rewind(stream);
    f.words = malloc(f.size);
    require(fread(f.words, 1, f.size, stream) == f.size, "the file can be read");
    fclose(stream);
    return f;
}

/* ---- Mutation ---- */

static void repair(file f) {
    static uint32_t table[256];
    uint32_t crc = UINT32_MAX;
    for (uint32_t i = 0; !table[255]; i++) {
        uint32_t value = i;
        for (int bit = 0; bit < 8; bit++) value = value >> 1 ^ (value & 1 ? 0xEDB88320u : 0);
        table[i] = value;
    }
    if (f.size < 4 * (SIZE + 1)) return;
    f.words[SIZE] = (uint32_t)f.size;
    for (size_t i = 4 * (CHECKSUM + 1); i < f.size; i++) crc = crc >> 8 ^ table[(crc ^ ((uint8_t *)f.words)[i]) & 255];
    f.words[CHECKSUM] = ~crc;
}

static uint32_t *any_entry(file f) { return f.words + TABLE + ENTRY_WORDS * below(f.words[SECTION_COUNT]); }

static uint32_t *entry_tagged(file f, const char *tag) {
    for (uint32_t i = 0; i < f.words[SECTION_COUNT]; i++)
        if (!memcmp(f.words + TABLE + ENTRY_WORDS * i, tag, 4)) return f.words + TABLE + ENTRY_WORDS * i;
    return NULL;
}

/* A copy in which one section has moved to the very end, where a read past it leaves the buffer. */
static file with_last(file from, const uint32_t *entry) {
    size_t end = (from.size + 63) / 64 * 64;
    file f = {calloc(1, end + entry[LENGTH]), end + entry[LENGTH]};
    memcpy(f.words, from.words, from.size);
    memcpy(f.words + end / 4, from.words + entry[OFFSET] / 4, entry[LENGTH]);
    f.words[entry - from.words + OFFSET] = (uint32_t)end;
    return f;
}

/* Most changes are small or borrow a neighbour's value, as those get past the loader. */
static void mutate_word(uint32_t *words, uint32_t count) {
    static const uint32_t edges[] = {31, 32, 33, 127, 255, 256, 1023, 1024, 2048, 4096, 0xFFFF, 0x10000, 0x10FFFF, 0xFFFFFF,
                                     0x1000000, 0x40000000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFD, 0xFFFFFFFE, 0xFFFFFFFF};
    if (!count) return;
    uint32_t *word = words + below(count > 16 && below(2) ? 16 : count), *other = words + below(count), old = *word;
    switch (below(11)) {
    case 0: *word = 0; break;
    case 1: *word = below(12); break;
    case 2: *word = below(64); break;
    case 3: *word += below(2) ? 1 + below(2) : UINT32_MAX - below(2); break;
    case 4: *word ^= 1u << below(32); break;
    case 5: *word = edges[below(sizeof edges / sizeof *edges)]; break;
    case 6: *word = UINT32_MAX; break;
    case 7: *word = *other; break;
    case 8: *word = *other, *other = old; break;
    case 9: ((uint8_t *)word)[below(4)] = (uint8_t)"\"\\{}[],: u0a\xff\x80\xe4"[below(16)]; break;
    default: *word = below(1ull << 32);
    }
}

/* Places come from the sound original, so that one mutation cannot misdirect the next. */
static file mutated(file original) {
    const uint32_t *nodes = entry_tagged(original, "NODE"), *index = entry_tagged(original, "INDX");
    const uint32_t *last = nodes && below(4) ? nodes : any_entry(original);
    file sound = with_last(original, last), f = with_last(original, last);
    for (uint32_t left = 1 + below(1 + below(8)); left; left--) {
        uint32_t choice = below(40);
        if (!choice) {
            mutate_word(f.words, TABLE + ENTRY_WORDS * sound.words[SECTION_COUNT]);
        } else if (nodes && choice > 8) {
            const uint32_t *start = original.words + index[OFFSET] / 4 + below(index[LENGTH] / 4 - 1);
            mutate_word(f.words + entry_tagged(sound, "NODE")[OFFSET] / 4 + start[0], start[1] - start[0]);
        } else {
            const uint32_t *entry = below(nodes ? 2 : 6) ? any_entry(sound) : entry_tagged(sound, "META");
            mutate_word(f.words + entry[OFFSET] / 4, entry[LENGTH] / 4);
        }
    }
    if (!below(20)) {
        uint32_t cut = below(2) ? below(f.size) : below(16);
        f.words[last - original.words + LENGTH] -= cut;
        f.words = realloc(f.words, f.size -= cut);
    }
    free(sound.words);
    repair(f);
    return f;
}

/* ---- Running ---- */

/* The runtime bounds the work of each call, so the limit is on loading, and on each step. */
static void restart_timer(void) {
    const struct itimerval limit = {{0, 0}, {HANG_SECONDS, 0}};
    setitimer(ITIMER_PROF, &limit, NULL);
}

static int allows(const uint32_t *mask, uint32_t token) { return mask[token / 32] >> token % 32 & 1; }

/* The tests' vocabularies begin with the 256 bytes. */
static uint32_t pick(const mw_vocabulary *v, const uint32_t *mask, int towards_end) {
    static const char favourites[] = "\"\"\"\"\",,,,::{{[[}]]01-.etn\\uabx";
    if (towards_end >= 0 && !below(3)) return (uint32_t)towards_end;
    for (int tries = (int)below(12); tries; tries--) {
        uint32_t token = (uint8_t)favourites[below(sizeof favourites - 1)];
        if (token < v->size && allows(mask, token)) return token;
    }
    uint32_t start = below(v->size);
    for (uint32_t i = 0; i < v->size; i++)
        if (allows(mask, (start + i) % v->size)) return (start + i) % v->size;
    return start;
}

/* With a budget, a step costs time in proportion to the completion, in a sound artifact too. A mutated minimum can make
 * that megabytes, which would look like a hang. So such a completion is run to its end once, and the case stops. */
static int is_long(const mw_grammar *g, mw_matcher *m) { return mw_completion(g, m, NULL, 0) > LONG_COMPLETION; }

/* Damaged files may give wrong answers. Sound ones may not. */
static void run(const mw_vocabulary *v, const mw_grammar *g, int sound) {
    size_t count = v->size + below(2) * below(40), capacity = below(12);
    mw_matcher *m = malloc(g->matcher_size);
    uint32_t *mask = malloc(4 * (size_t)v->mask_words);
    float *logits = calloc(count, sizeof *logits);
    uint8_t *text = malloc(capacity);
    if (!mw_start(g, m, below(3) ? MW_NO_BUDGET : below(40))) {
        if (is_long(g, m)) goto done;
        uint32_t distance = mw_distance(g, m);
        int started = mw_start(g, m, distance == MW_UNREACHABLE ? MW_NO_BUDGET : distance + below(8));
        require(started || !sound, "the distance is a budget that is accepted");
        if (!started) goto done;
    }
    for (uint32_t left = 1 + below(MOST_STEPS); left && !is_long(g, m); left--, steps++) {
        int towards_end = -1;
        restart_timer();
        mw_fill_mask(g, m, mask);
        switch (below(12)) {
        case 0: {
            uint32_t *delta = malloc(4 * (size_t)mw_delta_capacity(g->vocabulary));
            require(mw_fill_delta(g, m, delta) <= mw_delta_capacity(g->vocabulary), "a delta fits");
            free(delta);
            mw_sampling how = {below(2), below(2) ? 1 : 0.5, below(1000) / 1000.0, 1};
            mw_sample own, masked;
            for (size_t i = 0; i < count; i++) logits[i] = (float)below(9);
            mw_sample_token(g, m, logits, count, &how, &own), mw_sample_masked(mask, v->mask_words, logits, count, &how, &masked);
            require(!sound || (own.token == masked.token && own.token < v->size && allows(mask, own.token)), "a sampled token is allowed");
            mw_apply(g, m, logits, count);
            break;
        }
        case 1: require(mw_distance(g, m) != MW_UNREACHABLE || !sound, "the end can be reached"); break;
        case 2: case 3: case 4:
            if (mw_completion(g, m, text, capacity) && capacity) towards_end = text[0];
            break;
        case 5: {
            uint32_t token = mw_forced_token(g, m);
            require(token == MW_NO_TOKEN || (token < v->size && (allows(mask, token) || !sound)), "a forced token is allowed");
            break;
        }
        case 6: {
            require(mw_state_size(m) <= g->matcher_size, "the state lies inside the block");
            mw_matcher *copy = memcpy(malloc(g->matcher_size), m, mw_state_size(m));
            require(mw_narrowed(copy) == mw_narrowed(m), "a copy remembers narrowing");
            free(m);
            m = copy;
            break;
        }
        case 7: require(!mw_advance(g, m, v->size + below(UINT32_MAX - v->size)), "a token out of range is refused"); break;
        }
        uint32_t token = below(20) ? pick(v, mask, towards_end) : below(v->size);
        int is_allowed = token < v->size && allows(mask, token), moved = below(4) ? mw_advance(g, m, token) : mw_advance_and_fill(g, m, token, mask);
        require(!sound || moved == is_allowed, "the mask and advance agree");
        if (mw_is_complete(g, m) && !below(3)) {
            finished++;
            break;
        }
    }
done:
    free(m), free(mask), free(logits), free(text);
}

/* The same with a copy mask, on a random text that is sometimes not UTF-8. */
static void run_copying(const mw_vocabulary *v, const mw_grammar *g, int sound) {
    static const char *const pieces[] = {"a", "ab", "x", "0", " ", " ", "\"", "\\", "\n", "\x1f", ",", "}", "\xe4\xb8\xad", "\xcc\x81"};
    static const char exempt[] = "/b/*/a\0/*/0";
    size_t size = 0, exempt_size = below(2) ? 0 : below(sizeof exempt + 1);
    char draft[128];
    for (uint32_t left = below(40); left; left--) size += (size_t)sprintf(draft + size, "%s", below(200) ? pieces[below(14)] : "\xe4");
    char *text = memcpy(malloc(size), draft, size);
    size_t capacity = mw_source_size(text, size);
    void *memory = malloc(capacity);
    mw_source source;
    const char *problem = mw_source_open(&source, text, size, memory, capacity);
    size_t copy_size = problem ? 0 : mw_copy_size(g, &source, exempt_size);
    mw_copy *c = malloc(copy_size);
    mw_matcher *m = malloc(g->matcher_size);
    uint32_t *mask = malloc(4 * (size_t)v->mask_words);
    float *logits = calloc(v->size, sizeof *logits);
    int going = !problem && !mw_copy_start(c, g, &source, exempt, exempt_size) && mw_start(g, m, below(2) ? MW_NO_BUDGET : below(60));
    for (uint32_t left = 1 + below(MOST_STEPS / 2); going && left && !is_long(g, m); left--, steps++) {
        restart_timer();
        mw_copy_fill_mask(c, m, mask);
        uint32_t token = pick(v, mask, -1), forced = below(8) ? MW_NO_TOKEN : mw_copy_forced_token(c, m);
        require(!sound || allows(mask, token), "there is no dead end");
        require(!sound || forced == MW_NO_TOKEN || allows(mask, forced), "a forced token is allowed");
        if (!below(12)) {
            uint32_t *delta = malloc(4 * (size_t)mw_delta_capacity(v));
            require(mw_copy_fill_delta(c, m, delta) <= mw_delta_capacity(v), "a delta fits");
            free(delta);
            mw_copy_apply(c, m, logits, v->size);
        }
        if (!below(12)) {
            mw_copy *twin = memcpy(malloc(copy_size), c, mw_copy_state_size(c));
            free(c);
            c = twin;
        }
        if (!below(20)) token = below(v->size);
        int moved = mw_copy_advance(c, m, token);
        require(!sound || moved == allows(mask, token), "the copy mask and advance agree");
        const mw_span *span;
        for (uint32_t i = 0; (span = mw_copy_span(c, i)); i++)
            require(span->found ? span->start_byte < span->end_byte && span->end_byte <= size : !span->end, "a span lies in the text");
        going = !mw_is_complete(g, m);
    }
    free(text), free(memory), free(c), free(m), free(mask), free(logits);
}

static void run_case(file pack, const mw_vocabulary *sound_vocabulary, file artifact) {
    uint32_t choice = below(40);
    int change_pack = choice >= 30, change_artifact = choice && choice < 32;
    mw_vocabulary v = *sound_vocabulary;
    mw_grammar g;
    if (change_pack) pack = mutated(pack);
    if (change_artifact) artifact = mutated(artifact);
    const char *problem = change_pack ? mw_vocabulary_open(&v, pack.words, pack.size) : NULL;
    if (!problem) problem = mw_grammar_open(&g, &v, artifact.words, artifact.size);
    require(!problem || (choice && *problem), "sound files load, and an error has words");
    require(!problem || !strstr(problem, "checksum"), "the checksum was repaired");
    if (problem) refused++;
    else accepted++, (below(6) ? run : run_copying)(&v, &g, !choice);
    if (change_pack) free(pack.words);
    if (change_artifact) free(artifact.words);
}

int main(int argc, char **argv) {
    require(argc > 4, "the arguments are FIRST COUNT PACK ARTIFACT...");
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    int file_count = argc - 3;
    file *files = malloc((size_t)file_count * sizeof *files);
    mw_vocabulary v;
    for (int i = 0; i < file_count; i++) files[i] = read_whole(argv[3 + i]);
    require(!mw_vocabulary_open(&v, files[0].words, files[0].size), "the pack loads");
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (uint64_t number = first; number < first + count; number++) {
        restart_timer();
        printf("%llu\n", (unsigned long long)number);
        random_state = number;
        run_case(files[0], &v, files[1 + below((uint64_t)file_count - 1)]);
    }
    printf("{\"refused\": %lu, \"accepted\": %lu, \"steps\": %lu, \"finished\": %lu}\n", refused, accepted, steps, finished);
    for (int i = 0; i < file_count; i++) free(files[i].words);
    free(files);
    return 0;
}
