#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/importer.h"

// Whether `capped` is `length`, cut off at 2 or more: a slice of a table of positions.
static bool is_capped(const Expr *capped, const Expr *length) {
    const Expr *const *sides = capped->operands;
    return capped->op == OP_MINIMUM &&
           ((sides[0] == length && sides[1]->min > 1) || (sides[1] == length && sides[0]->min > 1));
}

// The past and the new length of a cache. That sum is the axis that a mask is stretched to.
static bool is_sum_of_lengths(const Expr *size) {
    return size->op == OP_ADD && size->operands[0]->op == OP_SYMBOL &&
           size->operands[1]->op == OP_SYMBOL;
}

// Whether `size` may be 1 where `other` is not. Kernels pay for that, with strides they cannot
// know.
static bool may_stretch(const Call *call, const Expr *size, const Expr *other) {
    ExprPool *pool = call->pool;
    const Expr *is_one = call_decided(call, EQUAL(size, SIZE(1)));
    if (size == other || expr_is_constant(is_one) || size->max == 1) {
        return size != other && !expr_is(is_one, 0);
    }
    if (call->importer->file->message->strict_sizes || is_capped(size, other) ||
        is_capped(other, size)) {
        return false;
    }
    return !is_sum_of_lengths(size) || !call_assume(call, OR(NOT(is_one), EQUAL(size, other)));
}

static const Expr *stretched(ExprPool *pool, const Expr *a, const Expr *b) {
    return SELECT(EQUAL(a, SIZE(1)), b, a);
}

// Whether `size` came from broadcasting `part` with others, in at most `steps` steps.
static bool includes(const Call *call, const Expr *size, const Expr *part, int steps) {
    const Expr *spelled = call_spelled_out(call, size);
    const Expr *const *sides = spelled->operands;
    if (size == part || steps == 0 || spelled->op != OP_SELECT ||
        spelled != stretched(call->pool, sides[2], sides[1])) {
        return size == part;
    }
    return includes(call, sides[1], part, steps - 1) || includes(call, sides[2], part, steps - 1);
}

const Expr *broadcast_sizes(const Call *call, const Expr *a, const Expr *b) {
    enum { FOLLOWED_STEPS = 4 };
    ExprPool *pool = call->pool;
    if (expr_is(a, 1) || includes(call, b, a, FOLLOWED_STEPS)) {
        return b;
    }
    if (expr_is(b, 1) || includes(call, a, b, FOLLOWED_STEPS)) {
        return a;
    }
    bool a_stretches = may_stretch(call, a, b);
    bool b_stretches = may_stretch(call, b, a);
    if (a_stretches && b_stretches) {
        return call_abbreviate(call,
                               a->hash < b->hash ? stretched(pool, a, b) : stretched(pool, b, a));
    }
    if (a_stretches || b_stretches) {
        return a_stretches ? b : a;
    }
    return expr_is_constant(a) && expr_is_constant(b)
               ? a
               : build_matching_size(call->builder, a, b,
                                     "axes of sizes {0} and {1} cannot be broadcast together");
}

Shape broadcast_shapes(const Call *call, Shape a, Shape b) {
    Shape longer = a.rank >= b.rank ? a : b;
    Shape shape = shape_of(call->graph, longer.rank, longer.dims);
    for (int i = 1; i <= a.rank && i <= b.rank; i++) {
        shape.dims[shape.rank - i] = broadcast_sizes(call, a.dims[a.rank - i], b.dims[b.rank - i]);
    }
    return shape;
}

const Expr *broadcast_read_at(const Call *call, Tensor *tensor, Shape domain,
                              const Expr *const *position) {
    ExprPool *pool = call->pool;
    int skipped = domain.rank - tensor->shape.rank;
    call_require(call, skipped >= 0, "a tensor of rank %d cannot be broadcast to rank %d",
                 tensor->shape.rank, domain.rank);
    const Expr *own[MAX_LOOPS];
    for (int i = 0; i < tensor->shape.rank; i++) {
        const Expr *sizes[] = {tensor->shape.dims[i], domain.dims[skipped + i]};
        const Expr *stretches = may_stretch(call, sizes[0], sizes[1]) ? EQUAL(sizes[0], SIZE(1))
                                                                      : expr_boolean(pool, false);
        build_check(call->builder, OR(stretches, EQUAL(sizes[0], sizes[1])),
                    "an axis of size {0} cannot be broadcast to size {1}", (ExprList){sizes, 2});
        own[i] = MULTIPLY(position[skipped + i], SELECT(stretches, SIZE(0), SIZE(1)));
    }
    return build_read(call->builder, tensor, own);
}

const Expr *broadcast_read(const Call *call, Tensor *tensor, Shape domain) {
    return broadcast_read_at(call, tensor, domain, build_indices(call->builder, domain));
}

const Expr *broadcast_read_along(const Call *call, Tensor *vector, Shape domain, int axis) {
    ExprPool *pool = call->pool;
    call_require(call, vector->shape.rank == 1, "an input has rank %d, but must have rank 1",
                 vector->shape.rank);
    build_equal_size(call->builder, vector->shape.dims[0], domain.dims[axis]);
    return WIDEN(READ(call, vector, expr_counter(pool, OP_INDEX, axis, domain.dims[axis])));
}

Tensor *broadcast_to(const Call *call, Tensor *tensor, Shape domain) {
    return shape_equal(tensor->shape, domain)
               ? tensor
               : graph_map(call->graph, domain, broadcast_read(call, tensor, domain));
}

Tensor *broadcast_apply(const Call *call, Op op, Tensor *tensor, Tensor *other) {
    if (!other) {
        return tensor;
    }
    ExprPool *pool = call->pool;
    const Expr *element = CONVERT(tensor->type, broadcast_read(call, other, tensor->shape));
    return graph_map(call->graph, tensor->shape,
                     expr_binary(pool, op, own_element(call, tensor), element));
}
