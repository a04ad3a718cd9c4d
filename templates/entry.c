
/* What Python calls. */

size_t tensorad_bytes(const int64_t *sizes, const ta_threads *threads) { return ta_bytes(sizes, threads->workers); }

int tensorad_run(const int64_t *sizes, void *const *data, void *work, const ta_threads *threads) {
    return ta_run(sizes, data, work, threads);
}
