/* Reachability in the graph of dependences between elements. */
#include <stdint.h>
#include <stdlib.h>

/* For each root in turn, finds the nodes in [first, end) that it reaches, in no order. Lists them in `found` unless that
 * is NULL, and puts their running count into count[1..]. Stops early, leaving the later counts alone, once `count`
 * passes budget[0] or the number of steps passes budget[1]; then budget[1] is that number. Returns 1 without memory. */
TA_LINKAGE int ta_reach(int64_t nodes, const int64_t *start, const int64_t *next, int64_t roots, const int64_t *root,
                        int64_t first, int64_t end, int64_t *budget, int64_t *count, int64_t *found) {
    int64_t *seen = calloc(2 * (size_t)nodes + 1, sizeof *seen), total = 0, steps = 0;
    if (!seen) return 1;
    int64_t *stack = seen + nodes;
    count[0] = 0;
    for (int64_t r = 1; r <= roots && total <= budget[0] && steps <= budget[1]; r++) {
        int64_t height = 0;
        seen[stack[height++] = root[r - 1]] = r;
        while (height) {
            int64_t node = stack[--height];
            if (first <= node && node < end) {
                if (found) found[total] = node - first;
                total++;
            }
            steps += 1 + start[node + 1] - start[node];
            for (int64_t p = start[node]; p < start[node + 1]; p++)
                if (seen[next[p]] != r) seen[stack[height++] = next[p]] = r;
        }
        count[r] = total;
    }
    budget[1] = steps;
    free(seen);
    return 0;
}
