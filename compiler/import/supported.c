#include "compiler/import/supported.h"

#include <stdlib.h>
#include <string.h>

void op_sets_add(Arena *arena, OpSets *sets, const char *format, const char *set, KnownOp op) {
    int number = 0;
    while (number < sets->count && strcmp(sets->items[number].name, set) != 0) {
        number++;
    }
    if (number == sets->count) {
        PUSH(arena, sets, (OpSet){format, set});
    }
    FOR_EACH (earlier, sets->items[number].ops) {
        if (strcmp(earlier->name, op.name) == 0) {
            return;
        }
    }
    PUSH(arena, &sets->items[number].ops, op);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const KnownOp *)a)->name, ((const KnownOp *)b)->name);
}

OpSets supported_op_sets(Arena *arena) {
    OpSets sets = {0};
    onnx_list_operators(arena, &sets);
    mlir_list_operations(arena, &sets);
    FOR_EACH (set, sets) {
        qsort(set->ops.items, (size_t)set->ops.count, sizeof(KnownOp), compare_names);
    }
    return sets;
}
