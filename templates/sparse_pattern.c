/* From pairs of dependent elements to a coloured CSR pattern, and from batched products to its values. Follows reach.c
 * and colour_greedy.c, and a definition of ta_pattern. Functions return 0, or 1 without memory. */

typedef struct { int64_t count, capacity, (*at)[2]; } ta_pairs;
typedef struct { int64_t rows, columns, *start, *next; } ta_csr;

static int64_t *ta_integers(int64_t count) { return calloc((size_t)count + 1, sizeof(int64_t)); }

static void ta_csr_free(ta_csr a) { free(a.start), free(a.next); }

TA_INLINE int ta_pairs_add(ta_pairs *pairs, int64_t target, int64_t source) {
    if (pairs->count == pairs->capacity) {
        void *grown = realloc(pairs->at, (size_t)(pairs->capacity = 2*pairs->capacity + 1024)*sizeof *pairs->at);
        if (!grown) return 1;
        pairs->at = grown;
    }
    pairs->at[pairs->count][0] = target, pairs->at[pairs->count++][1] = source;
    return 0;
}

/* A counting sort by target. Row r is counted at start[r + 2], and then filled through start[r + 1]. */
static int ta_pairs_group(const ta_pairs *pairs, int64_t nodes, ta_csr *out) {
    *out = (ta_csr){nodes, nodes, ta_integers(nodes + 1), ta_integers(pairs->count)};
    if (!out->start || !out->next) return 1;
    for (int64_t p = 0; p < pairs->count; p++) out->start[pairs->at[p][0] + 2]++;
    for (int64_t r = 0; r < nodes; r++) out->start[r + 2] += out->start[r + 1];
    for (int64_t p = 0; p < pairs->count; p++) out->next[out->start[pairs->at[p][0] + 1]++] = pairs->at[p][1];
    return 0;
}

/* The transpose of the rows that have more than `above` entries and at most `most`. Its own rows are sorted. */
static int ta_csr_flip(ta_csr a, int64_t above, int64_t most, ta_csr *out) {
    *out = (ta_csr){a.columns, a.rows, ta_integers(a.columns + 1), ta_integers(a.start[a.rows])};
    if (!out->start || !out->next) return 1;
    for (int filling = 0; filling < 2; filling++) {
        for (int64_t r = 0; r < a.rows; r++) {
            if (a.start[r + 1] - a.start[r] <= above || a.start[r + 1] - a.start[r] > most) continue;
            for (int64_t p = a.start[r]; p < a.start[r + 1]; p++) {
                if (filling) out->next[out->start[a.next[p] + 1]++] = r;
                else out->start[a.next[p] + 2]++;
            }
        }
        for (int64_t c = 0; c < a.columns && !filling; c++) out->start[c + 2] += out->start[c + 1];
    }
    return 0;
}

/* What the `rows` nodes from `first_root` reach among the `columns` from `first_goal`. If that takes more than `steps`,
 * it leaves out->next NULL. */
static int ta_search(ta_csr graph, int64_t first_root, int64_t first_goal, int64_t steps, ta_csr *out) {
    int64_t *root = ta_integers(out->rows), budget[2] = {INT64_MAX, steps}, end = first_goal + out->columns;
    int failed = !root;
    for (int64_t r = 0; r < out->rows && root; r++) root[r] = first_root + r;
    failed = failed || ta_reach(graph.rows, graph.start, graph.next, out->rows, root, first_goal, end, budget, out->start, NULL);
    if (!failed && budget[1] <= steps) {
        failed = !(out->next = ta_integers(out->start[out->rows])) ||
                 ta_reach(graph.rows, graph.start, graph.next, out->rows, root, first_goal, end, budget, out->start, out->next);
    }
    free(root);
    return failed;
}

/* Searches from the rows and from the columns in turn, with growing patience, since either may be far quicker. */
static int ta_close(const ta_pairs *pairs, int64_t nodes, int64_t rows, int64_t columns, ta_csr *out) {
    ta_csr graph = {0}, back = {0}, sorted = {0};
    ta_csr by_row = {rows, columns, ta_integers(rows), NULL}, by_column = {columns, rows, ta_integers(columns), NULL};
    int failed = !by_row.start || !by_column.start || ta_pairs_group(pairs, nodes, &graph) ||
                 ta_csr_flip(graph, 0, INT64_MAX, &back);
    for (int64_t steps = 8*(nodes + pairs->count) + 1; !failed && !by_row.next && !by_column.next; steps *= 4)
        failed = ta_search(graph, 0, rows, steps, &by_row) || (!by_row.next && ta_search(back, rows, 0, steps, &by_column));
    failed = failed || (by_row.next && ta_csr_flip(by_row, 0, INT64_MAX, &sorted)) ||
             ta_csr_flip(by_row.next ? sorted : by_column, 0, INT64_MAX, out);
    ta_csr_free(graph), ta_csr_free(back), ta_csr_free(sorted), ta_csr_free(by_row), ta_csr_free(by_column);
    return failed;
}

/* Rows longer than the cut are coloured as rows, and the others by their columns. This finds a cut that promises few
 * colours: at least the longest short row, and the most long rows that meet in one column. */
static int64_t ta_cut(ta_csr a, int64_t *meeting) {
    int64_t best = 0, fewest = INT64_MAX;
    for (int64_t cut = 0, across = 1; across; cut = cut ? 2*cut : 1) {
        int64_t along = across = 0;
        for (int64_t c = 0; c < a.columns; c++) meeting[c] = 0;
        for (int64_t r = 0; r < a.rows; r++) {
            if (a.start[r + 1] - a.start[r] <= cut) along = ta_imax(along, a.start[r + 1] - a.start[r]);
            else for (int64_t p = a.start[r]; p < a.start[r + 1]; p++) across = ta_imax(across, ++meeting[a.next[p]]);
        }
        if (along + across <= fewest) best = cut, fewest = along + across;
    }
    return best;
}

/* Colours the columns of the short rows, or else the long rows. What has no entry there gets -1. */
static int ta_colour_side(ta_csr a, int64_t cut, int by_rows, int64_t *colour, int64_t *count) {
    ta_csr by_column = {0}, by_row = {0};
    int failed = ta_csr_flip(a, by_rows ? cut : 0, by_rows ? INT64_MAX : cut, &by_column) ||
                 ta_csr_flip(by_column, 0, INT64_MAX, &by_row);
    const ta_csr groups = by_rows ? by_column : by_row, members = by_rows ? by_row : by_column;
    failed = failed || ta_colour_columns(groups.rows, groups.columns, groups.start, groups.next, members.start, members.next, NULL, colour);
    for (int64_t m = 0; m < members.rows && !failed; m++) {
        if (members.start[m] == members.start[m + 1]) colour[m] = -1;
        *count = ta_imax(*count, colour[m] + 1);
    }
    ta_csr_free(by_column), ta_csr_free(by_row);
    return failed;
}

/* The rows are the first nodes, and the columns the next. Even after a failure, the pattern owns what was allocated. */
static int ta_pattern_of(const ta_pairs *pairs, int64_t nodes, int64_t rows, int64_t columns, ta_pattern *pattern) {
    ta_csr a = {0};
    const int failed = ta_close(pairs, nodes, rows, columns, &a);
    *pattern = (ta_pattern){rows, columns, 0, a.start, a.next, {0, 0}, {ta_integers(columns), ta_integers(rows)}};
    if (failed || !pattern->colour[0] || !pattern->colour[1]) return 1;
    pattern->entries = a.start[rows];
    const int64_t cut = ta_cut(a, pattern->colour[0]);
    return ta_colour_side(a, cut, 0, pattern->colour[0], &pattern->colours[0]) ||
           ta_colour_side(a, cut, 1, pattern->colour[1], &pattern->colours[1]);
}

/* The seeds of the TA_BATCH colours from `first`. */
static void ta_seed(const ta_pattern *pattern, int by_rows, int64_t first, ta_real *seeds) {
    for (int64_t m = 0; m < (by_rows ? pattern->rows : pattern->columns); m++)
        for (int lane = 0; lane < TA_BATCH; lane++) seeds[m*TA_BATCH + lane] = pattern->colour[by_rows][m] == first + lane;
}

static void ta_decompress(const ta_pattern *pattern, int by_rows, int64_t first, const ta_real *products, ta_real *data) {
    for (int64_t r = 0; r < pattern->rows; r++) {
        if ((pattern->colour[1][r] >= 0) != by_rows) continue;
        for (int64_t p = pattern->indptr[r]; p < pattern->indptr[r + 1]; p++) {
            const int64_t c = pattern->indices[p], lane = pattern->colour[by_rows][by_rows ? r : c] - first;
            if (0 <= lane && lane < TA_BATCH) data[p] = products[(by_rows ? c : r)*TA_BATCH + lane];
        }
    }
}
