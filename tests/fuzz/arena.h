/* Goes between the prelude and the kernels. Under AddressSanitizer, only the parts of the workspace that a kernel asks
   for are open to it, so that one temporary cannot run into the next unseen. */

#ifdef SANITIZED
#include <sanitizer/asan_interface.h>
#define POISON __asan_poison_memory_region

static struct {
    char *start;
    size_t bytes;
} parts[4096];
static int part_count;

TA_OUTLINE void *open_part(ta_arena *arena, double bytes) {
    char *start = ta_take(arena, bytes);
    if (arena->base && bytes > 0) {
        __asan_unpoison_memory_region(parts[part_count].start = start, parts[part_count].bytes = (size_t)bytes);
        part_count = (part_count + 1) % 4096;
    }
    return start;
}

TA_OUTLINE int64_t open_repeats(ta_arena *arena, int64_t count) {
    const int64_t spacing = ta_repeat(arena, count);
    for (int n = 0; n < part_count; n++)
        for (int64_t k = 1; k < count; k++) __asan_unpoison_memory_region(parts[n].start + k*spacing, parts[n].bytes);
    return spacing;
}

#define ta_take open_part
#define ta_repeat open_repeats
#define ta_reuse(arena) (part_count = 0, ta_reuse(arena))
#else
#define POISON(start, bytes)
#endif
