/* Vertex orders, and star and acyclic colouring. Follows colour_greedy.c. Functions return 0, or 1 without memory. */

/* Orders. Each vertex lists some groups, and its neighbours are their members. */

enum { LARGEST_FIRST, SMALLEST_LAST, INCIDENCE_DEGREE };

typedef struct {
    const int64_t *group_start, *group, *member_start, *member;
    int64_t *seen, visits, *found;
} graph;

/* Puts the distinct neighbours of v into `found`, and gives their number. */
static int64_t neighbours(graph *g, int64_t v) {
    int64_t count = 0, visit = g->seen[v] = ++g->visits;
    for (int64_t p = g->group_start[v]; p < g->group_start[v + 1]; p++)
        for (int64_t q = g->member_start[g->group[p]]; q < g->member_start[g->group[p] + 1]; q++)
            if (g->seen[g->member[q]] != visit) g->seen[g->found[count++] = g->member[q]] = visit;
    return count;
}

/* The vertices that are not yet placed, in one doubly linked list for each degree. */
typedef struct { int64_t *degree, *head, *next, *previous; } buckets;

static void insert(buckets *b, int64_t v, int64_t degree) {
    b->degree[v] = degree, b->previous[v] = -1, b->next[v] = b->head[degree];
    if (b->next[v] >= 0) b->previous[b->next[v]] = v;
    b->head[degree] = v;
}

static int64_t extract(buckets *b, int64_t v) {
    int64_t degree = b->degree[v];
    *(b->previous[v] < 0 ? &b->head[degree] : &b->next[b->previous[v]]) = b->next[v];
    if (b->next[v] >= 0) b->previous[b->next[v]] = b->previous[v];
    b->degree[v] = -1;
    return degree;
}

int order_vertices(int rule, int64_t n, const int64_t *group_start, const int64_t *group, const int64_t *member_start,
                   const int64_t *member, int64_t *order) {
    int64_t *memory = calloc(6 * (size_t)n + 1, sizeof *memory);
    if (!memory) return 1;
    graph g = {group_start, group, member_start, member, memory, 0, memory + n};
    buckets b = {memory + 2 * n, memory + 3 * n, memory + 4 * n, memory + 5 * n};
    for (int64_t v = 0; v < n; v++) b.head[v] = -1;
    for (int64_t v = n - 1; v >= 0; v--) insert(&b, v, rule == INCIDENCE_DEGREE ? 0 : neighbours(&g, v));

    int64_t search = rule == SMALLEST_LAST ? 1 : -1, degree = rule == SMALLEST_LAST ? 0 : n - 1;
    for (int64_t placed = 0; placed < n; placed++) {
        while (b.head[degree] < 0) degree += search;
        int64_t v = order[rule == SMALLEST_LAST ? n - 1 - placed : placed] = b.head[degree];
        extract(&b, v);
        if (rule == LARGEST_FIRST) continue;
        for (int64_t k = neighbours(&g, v) - 1; k >= 0; k--)
            if (b.degree[g.found[k]] >= 0) insert(&b, g.found[k], extract(&b, g.found[k]) - search);
        if (degree - search >= 0 && degree - search < n) degree -= search;
    }
    free(memory);
    return 0;
}

/* Star and acyclic colouring. Each coloured vertex keeps one fan for each colour among its neighbours. Looking at a
 * neighbour's fans, and not at its neighbours, keeps a vertex of high degree cheap. */

typedef struct {
    int64_t colour;
    int64_t link; /* star: the fan at the far end of the first edge. acyclic: the parent in a union-find of trees */
    int64_t mark; /* star: the number of edges. acyclic: the last turn that met this tree */
} fan;

typedef struct { const int64_t *start; int64_t *count; fan *all; } fans;

static int64_t fan_of(fans *f, int64_t v, int64_t colour) {
    int64_t p = f->start[v], end = p + f->count[v];
    while (p < end && f->all[p].colour != colour) p++;
    if (p == end) f->count[v]++, f->all[p] = (fan){colour, p, 0};
    return p;
}

static int64_t root(fan *all, int64_t p) {
    while (all[p].link != p) p = all[p].link = all[all[p].link].link;
    return p;
}

/* `start` and `adjacent` are a symmetric pattern without its diagonal. */
int colour_symmetric(int acyclic, int64_t n, const int64_t *start, const int64_t *adjacent, const int64_t *order,
                     int64_t *colour) {
    int64_t *memory = calloc(4 * (size_t)n + 1, sizeof *memory);
    fans f = {start, memory, calloc((size_t)start[n] + 1, sizeof(fan))};
    if (!memory || !f.all) return free(memory), free(f.all), 1;
    /* By colour, the last turn in which it was ruled out, seen next door, and seen there twice. */
    int64_t *forbidden = memory + n, *once = memory + 2 * n, *twice = memory + 3 * n;
    for (int64_t v = 0; v < n; v++) colour[v] = -1;

    for (int64_t turn = 1; turn <= n; turn++) {
        int64_t v = order[turn - 1], chosen = 0;
        for (int64_t p = start[v]; p < start[v + 1]; p++) {
            int64_t c = colour[adjacent[p]];
            if (c >= 0) forbidden[c] = (once[c] == turn ? twice : once)[c] = turn;
        }
        for (int64_t p = start[v]; p < start[v + 1]; p++) {
            int64_t w = adjacent[p];
            if (colour[w] < 0) continue;
            int is_twin = twice[colour[w]] == turn;
            if (acyclic && !is_twin) continue;
            for (int64_t q = start[w]; q < start[w] + f.count[w]; q++) {
                if (acyclic) { /* two neighbours in one two-coloured tree would close a cycle */
                    fan *tree = &f.all[root(f.all, q)];
                    if (tree->mark == turn) forbidden[f.all[q].colour] = turn;
                    tree->mark = turn;
                } else if (is_twin || f.all[f.all[q].link].mark > 1) { /* a star would get a second hub */
                    forbidden[f.all[q].colour] = turn;
                }
            }
        }
        while (forbidden[chosen] == turn) chosen++;
        colour[v] = chosen;
        for (int64_t p = start[v]; p < start[v + 1]; p++) {
            int64_t w = adjacent[p];
            if (colour[w] < 0) continue;
            int64_t near = fan_of(&f, v, colour[w]), far = fan_of(&f, w, chosen);
            if (acyclic) {
                near = root(f.all, near), far = root(f.all, far);
                f.all[near].link = far;
            } else {
                if (!f.all[near].mark++) f.all[near].link = far;
                if (!f.all[far].mark++) f.all[far].link = near;
            }
        }
    }
    free(memory), free(f.all);
    return 0;
}

/* Orders the unknowns of a system in which unknown k stands in the equations first[k] and second[k], and which is a
 * forest. Unknown order[t] is the last one left in equation pivot[t] once the earlier ones are known. */
int peel_forest(int64_t unknowns, int64_t equations, const int64_t *first, const int64_t *second, int64_t *order,
                int64_t *pivot) {
    int64_t *left = calloc(2 * (size_t)equations + 1, sizeof *left), solved = 0;
    if (!left) return 1;
    int64_t *sum = left + equations; /* of the numbers of the unknowns that are left */
    for (int64_t k = 0; k < unknowns; k++) left[first[k]]++, left[second[k]]++, sum[first[k]] += k, sum[second[k]] += k;
    for (int64_t leaf = 0; leaf < equations; leaf++)
        for (int64_t e = leaf; left[e] == 1;) {
            int64_t k = order[solved] = sum[e];
            pivot[solved++] = e, left[e] = 0;
            e = first[k] + second[k] - e;
            left[e]--, sum[e] -= k;
        }
    free(left);
    return 0;
}
