/* The custom call through which XLA runs compiled kernels on its own buffers: see interop/xla.py.
 *
 * A computation names its kernel by a key, never by an address, so one that was built elsewhere fails cleanly. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "xla/ffi/api/c_api.h"

typedef int (*entry_fn)(const int64_t *sizes, void *const *data, void *work, const void *threads);

typedef struct plan {
    int64_t key;
    entry_fn entry;
    const int64_t *sizes;
    const void *threads;
    size_t workspace;
    const char *fault;
    struct plan *next;
} plan;

typedef struct {
    size_t capacity;
    _Alignas(64) char bytes[];
} block;

enum { BUCKETS = 1024, PAGE = 4096, MAX_SPARE_BYTES = 512 << 20 };

static _Atomic(plan *) plans[BUCKETS];
static _Atomic(block *) spare; /* touching fresh pages can cost as much as the kernel's work */

/* Adds a plan for the life of the process. What it points to must last as long. Gives 0 without memory. */
int tensorad_add_plan(int64_t key, void *entry, void *sizes, void *threads, size_t workspace, void *fault) {
    plan *added = malloc(sizeof *added);
    if (!added) return 0;
    _Atomic(plan *) *bucket = &plans[(uint64_t)key % BUCKETS];
    *added = (plan){key, (entry_fn)entry, sizes, threads, workspace, fault, *bucket};
    while (!atomic_compare_exchange_weak(bucket, &added->next, added)) continue;
    return 1;
}

static const plan *find_plan(const XLA_FFI_Attrs *attributes) {
    if (attributes->size != 1 || attributes->types[0] != XLA_FFI_AttrType_SCALAR) return NULL;
    const int64_t key = *(const int64_t *)((const XLA_FFI_Scalar *)attributes->attrs[0])->value;
    const plan *found = plans[(uint64_t)key % BUCKETS];
    while (found && found->key != key) found = found->next;
    return found;
}

static block *take_block(size_t capacity) {
    block *taken = atomic_exchange(&spare, NULL);
    if (taken && taken->capacity >= capacity) return taken;
    free(taken);
    if (posix_memalign((void **)&taken, PAGE, sizeof *taken + capacity) != 0) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(taken, sizeof *taken + capacity, MADV_HUGEPAGE);
#endif
    taken->capacity = capacity;
    return taken;
}

static void return_block(block *used) { free(used->capacity > MAX_SPARE_BYTES ? used : atomic_exchange(&spare, used)); }

static XLA_FFI_Error *failure(const XLA_FFI_CallFrame *call, XLA_FFI_Error_Code code, const char *message) {
    XLA_FFI_Error_Create_Args arguments = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message, code};
    return call->api->XLA_FFI_Error_Create(&arguments);
}

XLA_FFI_Error *tensorad_handler(XLA_FFI_CallFrame *call) {
    if (call->extension_start && call->extension_start->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)call->extension_start)->metadata;
        metadata->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
        metadata->traits = 0;
        memset(&metadata->state_type_id, 0, sizeof metadata->state_type_id);
        return NULL;
    }
    const plan *kernel = find_plan(&call->attrs);
    if (!kernel) return failure(call, XLA_FFI_Error_Code_NOT_FOUND, "this tensorad kernel was lowered in another process");
    const int64_t inputs = call->args.size, count = inputs + call->rets.size;
    void *data[count];
    for (int64_t i = 0; i < count; i++)
        data[i] = ((XLA_FFI_Buffer *)(i < inputs ? call->args.args[i] : call->rets.rets[i - inputs]))->data;
    block *work = take_block(kernel->workspace);
    if (!work) return failure(call, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, "tensorad cannot allocate a workspace");
    const int status = kernel->entry(kernel->sizes, data, work->bytes, kernel->threads);
    return_block(work);
    return status ? failure(call, XLA_FFI_Error_Code_OUT_OF_RANGE, kernel->fault) : NULL;
}
