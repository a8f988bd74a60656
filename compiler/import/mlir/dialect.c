#include "compiler/import/mlir/dialect.h"

#include <string.h>

#include "compiler/import/buffers/buffers.h"
#include "compiler/import/hlo/hlo.h"
#include "compiler/import/linalg/linalg.h"
#include "compiler/import/mlir/common.h"
#include "compiler/import/supported.h"
#include "compiler/import/tosa/tosa.h"

#define TABLES(...) ((const OpDefinition *const[]){__VA_ARGS__, NULL})

// MHLO has the operations of StableHLO and some of CHLO's, under the same names.
static const OpDefinition *const HLO[] = {
    HLO_ELEMENTWISE_OPS, MLIR_CONSTANT_OPS,   HLO_SHAPE_OPS,        HLO_SLICE_OPS,
    HLO_DOT_OPS,         HLO_CONVOLUTION_OPS, HLO_REDUCTION_OPS,    HLO_SORTING_OPS,
    HLO_INDEXING_OPS,    HLO_CONTROL_OPS,     HLO_NUMERICAL_OPS,    HLO_NORMALIZING_OPS,
    HLO_COLLECTIVE_OPS,  HLO_CUSTOM_CALL_OPS, CHLO_ELEMENTWISE_OPS, NULL};

// Rows that start with the same table stand together, and are names for one dialect.
static const Dialect DIALECTS[] = {
    {"stablehlo", HLO, HLO_ATTRIBUTES, true},
    {"mhlo", HLO, HLO_ATTRIBUTES},
    {"xla_hlo", HLO, HLO_ATTRIBUTES},
    {"chlo", TABLES(CHLO_ELEMENTWISE_OPS, CHLO_SORTING_OPS, MLIR_CONSTANT_OPS)},
    {"sdy", TABLES(SHARDY_OPS)},
    {"tosa", TABLES(TOSA_ELEMENTWISE_OPS, TOSA_WINDOW_OPS, TOSA_MOVEMENT_OPS, TOSA_CONTROL_OPS),
     TOSA_ATTRIBUTES},
    {"linalg", TABLES(LINALG_GENERIC_OPS, LINALG_NAMED_OPS, LINALG_ELEMENTWISE_OPS,
                      LINALG_PACKING_OPS, LINALG_SHAPE_OPS)},
    {"tensor", TABLES(TENSOR_OPS, TENSOR_SHAPE_OPS, LINALG_PACKING_OPS)},
    {"tm_tensor", TABLES(TORCH_TENSOR_OPS)},
    {"arith", TABLES(ARITH_OPS)},
    {"math", TABLES(MATH_OPS)},
    {"complex", TABLES(COMPLEX_OPS)},
    {"index", TABLES(INDEX_OPS)},
    {"affine", TABLES(AFFINE_OPS)},
    {"scf", TABLES(SCF_OPS, SCF_FORALL_OPS)},
    {"cf", TABLES(CF_OPS)},
    {"ub", TABLES(UNDEFINED_OPS)},
    {"func", TABLES(MLIR_FUNC_OPS)},
    {"builtin", TABLES(MLIR_BUILTIN_OPS, CONVERSION_OPS)},
    {"lmhlo", TABLES(LHLO_OPS)},
    {"xla_lhlo", TABLES(LHLO_OPS)},
    {"memref", TABLES(MEMREF_OPS)},
    {"bufferization", TABLES(MEMREF_OPS)},
    {"hal", TABLES(HAL_OPS)},
    {"flow", TABLES(FLOW_OPS)},
    {"iree_tensor_ext", TABLES(FLOW_OPS)},
};

const Dialect *mlir_find_dialect(const char *name) {
    size_t length = strcspn(name, ".");
    for (size_t i = 0; i < COUNT_OF(DIALECTS); i++) {
        if (strlen(DIALECTS[i].prefix) == length && memcmp(DIALECTS[i].prefix, name, length) == 0) {
            return &DIALECTS[i];
        }
    }
    return NULL;
}

const OpDefinition *mlir_find_definition(const char *name) {
    const Dialect *dialect = mlir_find_dialect(name);
    const char *dot = strchr(name, '.');
    if (!dialect || !dot) {
        return NULL;
    }
    for (const OpDefinition *const *table = dialect->tables; *table; table++) {
        for (const OpDefinition *row = *table; row->name; row++) {
            if (strcmp(row->name, dot + 1) == 0) {
                return row;
            }
        }
    }
    return NULL;
}

const AttributeDefinition *mlir_find_attribute_definition(const char *name) {
    const Dialect *dialect = mlir_find_dialect(name);
    const char *dot = strchr(name, '.');
    if (!dialect || !dialect->attributes || !dot) {
        return NULL;
    }
    for (const AttributeDefinition *row = dialect->attributes; row->name; row++) {
        if (strcmp(row->name, dot + 1) == 0) {
            return row;
        }
    }
    return NULL;
}

static void list_table(Arena *arena, OpSets *sets, const char *set, const OpDefinition *table) {
    for (const OpDefinition *row = table; row->name; row++) {
        // A feed is refused only where replicas_expand does not reach it.
        const char *advice = row->traits & TRAIT_FEED ? NULL : row->advice;
        op_sets_add(arena, sets, "MLIR", set, (KnownOp){row->name, advice});
    }
}

void mlir_list_operations(Arena *arena, OpSets *sets) {
    for (size_t i = 0; i < COUNT_OF(DIALECTS); i++) {
        const OpDefinition *const *tables = DIALECTS[i].tables;
        const char *names = DIALECTS[i].prefix;
        while (i + 1 < COUNT_OF(DIALECTS) && DIALECTS[i + 1].tables[0] == tables[0]) {
            names = arena_format(arena, "%s, %s", names, DIALECTS[++i].prefix);
        }
        for (const OpDefinition *const *table = tables; *table; table++) {
            list_table(arena, sets, names, *table);
        }
        if (tables == HLO) {
            list_table(arena, sets, "targets of custom_call", HLO_CUSTOM_CALL_TARGETS);
        }
    }
}
