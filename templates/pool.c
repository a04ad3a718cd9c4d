/* The threads that run kernels' chunks under Python: one pool for the process.
 *
 * The caller is worker 0. It opens a region, works through the chunks itself, closes the region, and waits only for
 * the workers that came in meanwhile: a thread that is asleep, or has no core, costs nothing but its help. Each worker
 * has a contiguous share of the chunks, the same on every call, so its data stay in its cache. It takes that share
 * from the front, and then what is left of the others' from the back. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

typedef void (*ta_chunk_fn)(const void *context, int64_t chunk, int worker);
typedef struct {
    int workers;
    void (*run)(int64_t chunks, ta_chunk_fn fn, const void *context);
} ta_threads;

/* How long to spin before sleeping: for the rest of a region, and then for the next one. The second bridges
 * back-to-back regions and calls, and is all that a BLAS or another pool that wants the core next has to wait. */
enum { SPIN_NANOSECONDS = 50000, IDLE_NANOSECONDS = 10000 };
enum { MAX_WORKERS = 256, MAX_STEERED_WORKERS = 8, STACK_BYTES = 8 << 20, LINE = 128 };

/* Workers take the caller's rounding and denormal modes, so that bits do not depend on who ran a chunk. */
#if defined(__x86_64__)
typedef unsigned float_mode;
static void get_float_mode(float_mode *mode) { *mode = __builtin_ia32_stmxcsr(); }
static void set_float_mode(const float_mode *mode) { __builtin_ia32_ldmxcsr(*mode); }
static void relax(void) { __builtin_ia32_pause(); }
#else
#include <fenv.h>
typedef fenv_t float_mode;
static void get_float_mode(float_mode *mode) { fegetenv(mode); }
static void set_float_mode(const float_mode *mode) { fesetenv(mode); }
static void relax(void) { atomic_signal_fence(memory_order_seq_cst); }
#endif

typedef struct {
    _Alignas(LINE) _Atomic int64_t unclaimed; /* a chunk is claimed here, and then taken from either end */
    _Atomic int64_t back;
    int64_t front;
    _Alignas(LINE) atomic_bool asleep;
    pthread_mutex_t mutex;
    pthread_cond_t alarm;
} worker;

/* The door is one word: the region's number, its team's size, whether it is open, and how many workers are inside. */
enum { INSIDE = 0xffff, OPEN = 1 << 16, TEAM_SHIFT = 17, TEAM_MASK = 0x7fff, REGION_SHIFT = 32 };

static ta_threads threads;
static struct {
    _Alignas(LINE) atomic_bool busy;
    bool started;
    int avoided_core;
    int created;
    pthread_t handles[MAX_WORKERS];
    _Alignas(LINE) _Atomic uint64_t door;
    ta_chunk_fn fn;
    const void *context;
    float_mode mode;
    worker workers[MAX_WORKERS];
} pool;

static int team_size(uint64_t door) { return (int)(door >> TEAM_SHIFT & TEAM_MASK); }

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#if defined(__linux__)
/* When another pool's threads spin on the other cores, Linux wakes ours on the caller's, where they are no help. So
 * workers may use any of the caller's cores but the one that it is on, and that one too while it sleeps. In a large
 * pool, one misplaced worker costs less than these system calls. */
static void keep_workers_off_this_core(bool off) {
    int core = off ? sched_getcpu() : -1;
    cpu_set_t cores;
    if (core == pool.avoided_core || threads.workers > MAX_STEERED_WORKERS) return;
    pool.avoided_core = core;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) < 2) return;
    if (core >= 0) CPU_CLR(core, &cores);
    for (int number = 1; number <= pool.created; number++)
        pthread_setaffinity_np(pool.handles[number], sizeof cores, &cores);
}
#else
static void keep_workers_off_this_core(bool off) { (void)off; }
#endif

/* Whether a worker that last saw `seen` has a new region to join; for the caller, whether all have left. */
static bool may_proceed(int number, uint64_t seen) {
    uint64_t door = pool.door;
    if (number == 0) return (door & INSIDE) == 0;
    return door >> REGION_SHIFT != seen >> REGION_SHIFT && number < team_size(door);
}

static void await(int number, uint64_t seen) {
    if (may_proceed(number, seen)) return;
    for (int64_t now = nanoseconds(), deadline = now + SPIN_NANOSECONDS; now < deadline; now = nanoseconds()) {
        if (!(pool.door & (OPEN | INSIDE)) && deadline > now + IDLE_NANOSECONDS) deadline = now + IDLE_NANOSECONDS;
        for (int turn = 0; turn < 16; turn++) {
            if (may_proceed(number, seen)) return;
            relax();
        }
    }
    if (number == 0) keep_workers_off_this_core(false);
    worker *self = &pool.workers[number];
    pthread_mutex_lock(&self->mutex);
    /* `wake` lowers the flag, so a thread that is slow to rise is signalled once, not once a region. */
    for (self->asleep = true; !may_proceed(number, seen); self->asleep = true)
        pthread_cond_wait(&self->alarm, &self->mutex);
    self->asleep = false;
    pthread_mutex_unlock(&self->mutex);
}

static void wake(int number) {
    worker *sleeper = &pool.workers[number];
    if (!sleeper->asleep || !atomic_exchange(&sleeper->asleep, false)) return;
    pthread_mutex_lock(&sleeper->mutex); /* once we hold this, it is in pthread_cond_wait or needs no signal */
    pthread_mutex_unlock(&sleeper->mutex);
    pthread_cond_signal(&sleeper->alarm);
}

/* Waking costs a system call, so it spreads down a binary tree. */
static void wake_children(int number, int team) {
    for (int child = 2 * number + 1; child <= 2 * number + 2 && child < team; child++) wake(child);
}

static bool claim(worker *owner) { return owner->unclaimed > 0 && atomic_fetch_sub(&owner->unclaimed, 1) > 0; }

static void work(int number, int team) {
    ta_chunk_fn fn = pool.fn;
    const void *context = pool.context;
    worker *self = &pool.workers[number];
    while (claim(self)) fn(context, self->front++, number);
    for (int step = 1; step < team; step++) {
        worker *other = &pool.workers[(number + step) % team];
        while (claim(other)) fn(context, atomic_fetch_sub(&other->back, 1) - 1, number);
    }
}

static void *serve(void *argument) {
    int number = (int)(intptr_t)argument;
    for (uint64_t door = 0;;) {
        await(number, door);
        door = pool.door;
        wake_children(number, team_size(door));
        while (door & OPEN && number < team_size(door)) {
            if (!atomic_compare_exchange_weak(&pool.door, &door, door + 1)) continue;
            set_float_mode(&pool.mode);
            work(number, team_size(door));
            if ((atomic_fetch_sub(&pool.door, 1) & (OPEN | INSIDE)) == 1) wake(0);
            break;
        }
    }
    return NULL;
}

/* A thread that cannot be created is one more that never comes in. Signals stay with the host's own threads. */
static void start_workers(void) {
    for (int number = 0; number < threads.workers; number++) {
        pthread_mutex_init(&pool.workers[number].mutex, NULL);
        pthread_cond_init(&pool.workers[number].alarm, NULL);
    }
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (int number = 1; number < threads.workers; number++) {
        if (pthread_create(&pool.handles[number], &attributes, serve, (void *)(intptr_t)number) != 0) break;
        pool.created = number;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    pool.avoided_core = -1;
    pool.started = true;
}

/* A host whose OpenMP threads spin between its own loops would take the cores from ours, so it may lend them instead. */
typedef struct {
    void (*parallel)(void (*member)(void *), void *argument, unsigned threads, unsigned flags); /* GOMP_parallel */
    int (*number)(void);                                                                        /* omp_get_thread_num */
} lender;

static _Thread_local const lender *borrowed;

/* Until it is called with NULL, this thread's regions run on that runtime's team. */
void tensorad_borrow(const lender *runtime) { borrowed = runtime; }

typedef struct {
    const lender *runtime;
    int team;
    int64_t worked; /* nanoseconds, by the caller */
} loan;

static void serve_on_loan(void *argument) {
    loan *terms = argument;
    const int number = terms->runtime->number();
    if (number >= terms->team) return;
    float_mode own;
    get_float_mode(&own);
    set_float_mode(&pool.mode);
    const int64_t start = nanoseconds();
    work(number, terms->team);
    if (number == 0) terms->worked = nanoseconds() - start;
    set_float_mode(&own);
}

/* OpenMP waits for every thread, even one that has no core. After such a stall the pool, which does not, takes over for
 * so long that stalls cost a small part of the time. Gives whether the region ran. */
static bool run_on_loan(int team) {
    enum { STALL_NANOSECONDS = 1000000, RESPITE = 50 };
    static int64_t resume;
    const int64_t start = nanoseconds();
    if (start < resume) return false;
    loan terms = {borrowed, team, 0};
    borrowed->parallel(serve_on_loan, &terms, 0, 0);
    const int64_t end = nanoseconds(), stall = end - start - terms.worked;
    if (stall > STALL_NANOSECONDS && stall > terms.worked / 2) resume = end + RESPITE * stall;
    return true;
}

static void run_on_workers(int team) {
    if (!pool.started) start_workers();
    keep_workers_off_this_core(true);
    pool.door = ((pool.door >> REGION_SHIFT) + 1) << REGION_SHIFT | (uint64_t)team << TEAM_SHIFT | OPEN;
    wake_children(0, team);
    work(0, team);
    pool.door &= ~(uint64_t)OPEN;
    await(0, 0);
}

static void run(int64_t chunks, ta_chunk_fn fn, const void *context) {
    int team = chunks < threads.workers ? (int)chunks : threads.workers;
    if (team < 2 || atomic_exchange(&pool.busy, true)) { /* another caller has the pool: the cores are in use */
        for (int64_t chunk = 0; chunk < chunks; chunk++) fn(context, chunk, 0);
        return;
    }
    pool.fn = fn;
    pool.context = context;
    get_float_mode(&pool.mode);
    int64_t front = 0;
    for (int number = 0; number < team; number++) {
        worker *owner = &pool.workers[number];
        int64_t share = chunks / team + (number < chunks % team);
        owner->front = front;
        front += share;
        atomic_store_explicit(&owner->back, front, memory_order_relaxed); /* opening the door publishes these */
        atomic_store_explicit(&owner->unclaimed, share, memory_order_relaxed);
    }
    if (!(borrowed && run_on_loan(team))) run_on_workers(team);
    atomic_store_explicit(&pool.busy, false, memory_order_release);
}

/* Only the forking thread lives on in a child. */
static void forget_workers(void) { memset(&pool, 0, sizeof pool); }

/* The pool. The first call settles its size; its threads start with the first region that can use them. */
const ta_threads *tensorad_threads(int workers) {
    if (threads.run == NULL) {
        pthread_atfork(NULL, NULL, forget_workers);
        threads = (ta_threads){workers < MAX_WORKERS ? workers : MAX_WORKERS, run};
    }
    return &threads;
}
