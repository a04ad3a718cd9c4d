/* Greedy column colouring: columns that share a row get different colours. */
#include <stdint.h>
#include <stdlib.h>

/* No column needs more colours than there are entries in its rows. */
static int64_t ta_colour_bound(int64_t columns, const int64_t *row_start, const int64_t *column_start,
                               const int64_t *row_of) {
    int64_t bound = 0;
    for (int64_t j = 0; j < columns; j++) {
        int64_t rivals = 0;
        for (int64_t p = column_start[j]; p < column_start[j + 1]; p++)
            rivals += row_start[row_of[p] + 1] - row_start[row_of[p]];
        if (rivals > bound) bound = rivals;
    }
    return bound < columns ? bound : columns;
}

/* Gives each column, in `order` (or from the first, if that is NULL), the least colour that its rows lack. Returns 0,
 * or 1 without memory.
 *
 * Scanning a row once for each of its columns is quadratic. So a row with more entries than a set of colours has words
 * keeps such a set, after the number of its leading words that are full. */
TA_LINKAGE int ta_colour_columns(int64_t rows, int64_t columns, const int64_t *row_start, const int64_t *column_of,
                                 const int64_t *column_start, const int64_t *row_of, const int64_t *order,
                                 int64_t *colour) {
    int64_t words = ta_colour_bound(columns, row_start, column_start, row_of) / 64 + 1;
    uint64_t *sets = calloc((size_t)(row_start[rows] + 2 * words), sizeof *sets);
    if (!sets) return 1;
    uint64_t *scanned = sets + row_start[rows], *scanned_for = scanned + words;
    for (int64_t j = 0; j < columns; j++) colour[j] = -1;

    for (int64_t turn = 0; turn < columns; turn++) {
        int64_t j = order ? order[turn] : turn, word = 0;
        uint64_t stamp = (uint64_t)turn + 1, taken;
        for (int64_t p = column_start[j]; p < column_start[j + 1]; p++) {
            int64_t first = row_start[row_of[p]], end = row_start[row_of[p] + 1];
            if (end - first > words) {
                if ((int64_t)sets[first] > word) word = (int64_t)sets[first];
                continue;
            }
            for (int64_t q = first; q < end; q++) {
                int64_t c = colour[column_of[q]];
                if (c < 0) continue;
                if (scanned_for[c / 64] != stamp) scanned_for[c / 64] = stamp, scanned[c / 64] = 0;
                scanned[c / 64] |= (uint64_t)1 << c % 64;
            }
        }
        for (;; word++) {
            taken = scanned_for[word] == stamp ? scanned[word] : 0;
            for (int64_t p = column_start[j]; p < column_start[j + 1] && ~taken; p++) {
                int64_t first = row_start[row_of[p]];
                if (row_start[row_of[p] + 1] - first > words) taken |= sets[first + 1 + word];
            }
            if (~taken) break;
        }
        int bit = 0;
        while (taken >> bit & 1) bit++;
        colour[j] = 64 * word + bit;
        for (int64_t p = column_start[j]; p < column_start[j + 1]; p++) {
            uint64_t *set = sets + row_start[row_of[p]];
            if (row_start[row_of[p] + 1] - row_start[row_of[p]] <= words) continue;
            set[1 + word] |= (uint64_t)1 << bit;
            while (!~set[1 + set[0]]) set[0]++;
        }
    }
    free(sets);
    return 0;
}
