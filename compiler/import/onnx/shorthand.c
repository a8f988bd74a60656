#include "compiler/import/onnx/shorthand.h"

Tensor *size_as_tensor(const Call *call, const Expr *size) {
    return build_scalar(call->builder, expr_convert(call->pool, ELEMENT_I64, size));
}

const Expr *pick_entry(ExprPool *pool, ExprList entries, const Expr *position) {
    const Expr *picked = entries.items[entries.count - 1];
    for (int i = entries.count - 2; i >= 0; i--) {
        picked = SELECT(LESS(position, SIZE(i + 1)), entries.items[i], picked);
    }
    return picked;
}

Shape shape_join(const Call *call, Shape a, Shape b) {
    Shape shape = {a.rank + b.rank, NEW_ARRAY(call->arena, const Expr *, a.rank + b.rank)};
    call_check_rank(call, shape.rank);
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = i < a.rank ? a.dims[i] : b.dims[i - a.rank];
    }
    return shape;
}

Shape shape_insert(const Call *call, Shape shape, int axis, const Expr *size) {
    Shape head = build_shape_plus(call->builder, shape_part(shape, 0, axis), size);
    return shape_join(call, head, shape_part(shape, axis, shape.rank));
}
