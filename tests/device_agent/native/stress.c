/* Threads that share a store generate until standard input ends. Prints how many documents they finished.
 * In the test's schemas, version N.0.0 is the one document N. With a second argument, it tries each folder once. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "maskwire_store.h"

static atomic_int is_over, documents;

static int generate(mw_store *store, mw_error *error) {
    mw_generation *generation = mw_generation_begin(store, "n", 8, error);
    if (!generation) return 0;
    uint32_t token = (uint32_t)mw_generation_version(generation)[0];
    int is_right = mw_generation_mask(generation)[token / 32] >> token % 32 & 1 && mw_generation_advance(generation, token);
    mw_generation_end(generation);
    return is_right;
}

static void *keep_generating(void *store) {
    mw_error error = {0, "a version had another one's masks"};
    do {
        if (!generate(store, &error)) fprintf(stderr, "%s\n", error.message), exit(1);
        documents++;
    } while (!is_over);
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t threads[3];
    if (count > 2) {
        while (*++arguments) {
            mw_store *store = mw_store_open(*arguments, NULL);
            printf("%d\n", store && generate(store, NULL));
            mw_store_close(store);
        }
        return 0;
    }
    mw_store *store = mw_store_open(arguments[1], NULL);
    for (int i = 0; i < 3; i++) pthread_create(threads + i, NULL, keep_generating, store);
    puts("started"), fflush(stdout);
    while (getchar() != EOF) continue;
    is_over = 1;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    mw_store_close(store);
    printf("%d\n", documents);
    return 0;
}
