// storage_lay_out: memory is a row of slots, each reused by one storage after another. A slot is as
// large as the largest that it ever holds, which works for symbolic sizes as for static ones.
#include <stdlib.h>

#include "artifacts/kernel_abi.h"
#include "compiler/plan/storage.h"

enum { SMALL_BYTES = 1 << 20, NEARBY_TIMES = 16 };

typedef struct {
    const Expr *bytes;
    int64_t estimate;
    int free_after;
    const Expr *offset;
} Slot;

typedef struct {
    Storage *storage;
    int number; // breaks ties
    int slot;
} Tenant;

static int compare_starts(const void *a, const void *b) {
    const Tenant *left = a;
    const Tenant *right = b;
    int difference = left->storage->first - right->storage->first;
    return difference ? difference : left->number - right->number;
}

// The smallest slot that is large enough, or else the largest; of equals, the one still in cache.
static bool is_better(const Slot *slot, const Slot *best, int64_t wanted) {
    if (slot->estimate == best->estimate) {
        return slot->free_after > best->free_after;
    }
    if (best->estimate < wanted) {
        return slot->estimate > best->estimate;
    }
    return slot->estimate >= wanted && slot->estimate < best->estimate;
}

static int find_slot(const Slot *slots, int count, const Storage *storage) {
    int64_t wanted = expr_estimate(storage->bytes);
    int best = count;
    for (int i = 0; i < count; i++) {
        if (slots[i].free_after < storage->first &&
            (best == count || is_better(&slots[i], &slots[best], wanted))) {
            best = i;
        }
    }
    return best;
}

const Expr *storage_lay_out(Graph *graph, bool overlaps, Storage *const *storages, int count) {
    ExprPool *pool = graph->pool;
    Tenant *tenants = NEW_ARRAY(graph->arena, Tenant, count);
    for (int i = 0; i < count; i++) {
        tenants[i] = (Tenant){storages[i], i, 0};
    }
    qsort(tenants, (size_t)count, sizeof(Tenant), compare_starts);
    Slot *slots = NEW_ARRAY(graph->arena, Slot, count);
    int slot_count = 0;
    for (int i = 0; i < count; i++) {
        const Storage *storage = tenants[i].storage;
        tenants[i].slot = find_slot(slots, slot_count, storage);
        Slot *slot = &slots[tenants[i].slot];
        slot_count += tenants[i].slot == slot_count;
        slot->bytes =
            slot->bytes ? expr_maximum(pool, slot->bytes, storage->bytes) : storage->bytes;
        slot->estimate = expr_estimate(slot->bytes);
        bool lingers = overlaps && expr_estimate(storage->bytes) <= SMALL_BYTES;
        slot->free_after = storage->last + (lingers ? NEARBY_TIMES : 0);
    }
    const Expr *total = expr_size(pool, 0);
    for (int i = 0; i < slot_count; i++) {
        slots[i].offset = total;
        const Expr *units = expr_ceil_divide(pool, slots[i].bytes, KERNEL_ALIGNMENT);
        total = expr_add(pool, total, expr_times(pool, units, KERNEL_ALIGNMENT));
    }
    for (int i = 0; i < count; i++) {
        tenants[i].storage->offset = slots[tenants[i].slot].offset;
    }
    return total;
}
