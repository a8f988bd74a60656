#include "compiler/import/mlir/dialect.h"

#include <string.h>

#include "compiler/import/buffers/buffers.h"
#include "compiler/import/hlo/hlo.h"
#include "compiler/import/linalg/linalg.h"
#include "compiler/import/tosa/tosa.h"

static const OpDefinition *const BUILTIN[] = {MLIR_BUILTIN_OPS, CONVERSION_OPS, NULL};
static const OpDefinition *const FUNC[] = {MLIR_FUNC_OPS, NULL};
static const OpDefinition *const ARITH[] = {ARITH_OPS, NULL};
static const OpDefinition *const MATH[] = {MATH_OPS, NULL};
static const OpDefinition *const COMPLEX[] = {COMPLEX_OPS, NULL};
static const OpDefinition *const AFFINE[] = {AFFINE_OPS, NULL};
static const OpDefinition *const SCF[] = {SCF_OPS, SCF_FORALL_OPS, NULL};
static const OpDefinition *const INDEX[] = {INDEX_OPS, NULL};
static const OpDefinition *const UNDEFINED[] = {UNDEFINED_OPS, NULL};
static const OpDefinition *const CF[] = {CF_OPS, NULL};
static const OpDefinition *const TENSOR[] = {TENSOR_OPS, TENSOR_SHAPE_OPS, LINALG_PACKING_OPS,
                                             NULL};
static const OpDefinition *const LINALG[] = {LINALG_GENERIC_OPS,     LINALG_NAMED_OPS,
                                             LINALG_ELEMENTWISE_OPS, LINALG_PACKING_OPS,
                                             LINALG_SHAPE_OPS,       NULL};
static const OpDefinition *const TORCH_TENSOR[] = {TORCH_TENSOR_OPS, NULL};
static const OpDefinition *const TOSA[] = {TOSA_ELEMENTWISE_OPS, TOSA_WINDOW_OPS, TOSA_MOVEMENT_OPS,
                                           TOSA_CONTROL_OPS, NULL};
static const OpDefinition *const LHLO[] = {LHLO_OPS, NULL};
static const OpDefinition *const MEMREF[] = {MEMREF_OPS, NULL};
static const OpDefinition *const HAL[] = {HAL_OPS, NULL};
static const OpDefinition *const FLOW[] = {FLOW_OPS, NULL};
static const OpDefinition *const SHARDY[] = {SHARDY_OPS, NULL};
static const OpDefinition *const CHLO[] = {CHLO_ELEMENTWISE_OPS, CHLO_SORTING_OPS, HLO_CONSTANT_OPS,
                                           NULL};
// MHLO has the operations of StableHLO and some of CHLO's, under the same names.
static const OpDefinition *const HLO[] = {
    HLO_ELEMENTWISE_OPS, HLO_CONSTANT_OPS,    HLO_SHAPE_OPS,        HLO_SLICE_OPS,
    HLO_DOT_OPS,         HLO_CONVOLUTION_OPS, HLO_REDUCTION_OPS,    HLO_SORTING_OPS,
    HLO_INDEXING_OPS,    HLO_CONTROL_OPS,     HLO_NUMERICAL_OPS,    HLO_NORMALIZING_OPS,
    HLO_COLLECTIVE_OPS,  HLO_CUSTOM_CALL_OPS, CHLO_ELEMENTWISE_OPS, NULL};

static const Dialect DIALECTS[] = {
    {"stablehlo", HLO, HLO_ATTRIBUTES, true},
    {"mhlo", HLO, HLO_ATTRIBUTES},
    {"xla_hlo", HLO, HLO_ATTRIBUTES},
    {"chlo", CHLO},
    {"sdy", SHARDY},
    {"func", FUNC},
    {"builtin", BUILTIN},
    {"arith", ARITH},
    {"math", MATH},
    {"complex", COMPLEX},
    {"affine", AFFINE},
    {"scf", SCF},
    {"cf", CF},
    {"tensor", TENSOR},
    {"index", INDEX},
    {"ub", UNDEFINED},
    {"linalg", LINALG},
    {"tm_tensor", TORCH_TENSOR},
    {"lmhlo", LHLO},
    {"xla_lhlo", LHLO},
    {"memref", MEMREF},
    {"bufferization", MEMREF},
    {"hal", HAL},
    {"flow", FLOW},
    {"iree_tensor_ext", FLOW},
    {"tosa", TOSA, TOSA_ATTRIBUTES},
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
