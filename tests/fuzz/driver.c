/* Follows a batch of kernels and their table. Runs the calls on standard input, each with buffers of the exact size. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

enum { WORKERS = 3 };

/* Last chunk first, so that nothing can depend on their order. */
static void run_chunks(int64_t chunks, ta_chunk_fn function, const void *context) {
    for (int64_t chunk = chunks; chunk--;) function(context, chunk, (int)(chunk % WORKERS));
}

static int64_t number(void) {
    int64_t value;
    if (fread(&value, sizeof value, 1, stdin) != 1) _Exit(0);
    return value;
}

/* All ones is NaN, and a bad integer or boolean too. */
static void *garbage(size_t bytes) { return memset(malloc(bytes), 0xff, bytes); }

int main(void) {
    const ta_threads threads = {WORKERS, run_chunks};
    for (;;) {
        int64_t kernel = number(), sizes[16], bytes[64];
        void *data[64];
        for (int64_t n = 0, count = number(); n < count; n++) sizes[n] = number();
        const int64_t inputs = number(), all = inputs + number();
        for (int64_t n = 0; n < all; n++) {
            data[n] = garbage((size_t)(bytes[n] = number()));
            if (n < inputs && fread(data[n], 1, (size_t)bytes[n], stdin) != (size_t)bytes[n]) return 1;
        }
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value = {5, 0}}, NULL);
        const size_t needed = kernels[kernel].bytes(sizes, WORKERS);
        void *work = garbage(needed);
        POISON(work, needed);
        const int64_t status = kernels[kernel].run(sizes, data, work, &threads);
        fwrite(&status, sizeof status, 1, stdout);
        for (int64_t n = inputs; n < all; n++) fwrite(data[n], 1, (size_t)bytes[n], stdout);
        fflush(stdout);
        for (int64_t n = 0; n < all; n++) free(data[n]);
        free(work);
    }
}
