#include "compiler/graph/op.h"

#include <string.h>

static const OpInfo OP_TABLE[] = {
#define X(name, spelling, arity, cost) {spelling, arity, cost},
    OPS(X)
#undef X
};

const OpInfo *op_info(Op op) {
    return &OP_TABLE[op];
}

bool op_parse(Bytes name, Op *op) {
    for (size_t i = 0; i < COUNT_OF(OP_TABLE); i++) {
        if (strlen(OP_TABLE[i].name) == name.size &&
            memcmp(OP_TABLE[i].name, name.data, name.size) == 0) {
            *op = (Op)i;
            return true;
        }
    }
    return false;
}

bool op_is_comparison(Op op) {
    return op >= OP_EQUAL && op <= OP_LESS_EQUAL;
}

bool op_is_exact(Op op) {
    return op >= OP_ADD && op <= OP_SQRT;
}
