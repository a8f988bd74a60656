#include "compiler/import/onnx/shape.h"

#include "base/integer.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"

static void translate_identity(Call *call) {
    call_return_value(call, call_value(call, 0));
}

static int clamped_axis(int64_t axis, int rank) {
    return (int)larger(smaller(axis < 0 ? axis + rank : axis, rank), 0);
}

static void translate_shape(Call *call) {
    ExprPool *pool = call->pool;
    Shape whole = call_tensor(call, 0)->shape;
    const Onnx__Attribute *start = call_attribute(call, "start");
    const Onnx__Attribute *end = call_attribute(call, "end");
    Shape part = shape_part(whole, start ? clamped_axis(start->integer, whole.rank) : 0,
                            end ? clamped_axis(end->integer, whole.rank) : whole.rank);
    Shape domain = SHAPE(call, SIZE(part.rank));
    const Expr *size = part.rank ? pick_entry(pool, (ExprList){part.dims, part.rank},
                                              build_indices(call->builder, domain)[0])
                                 : SIZE(0);
    call_return_map(call, domain, CONVERT(ELEMENT_I64, size));
}

static void translate_size(Call *call) {
    ExprPool *pool = call->pool;
    call_return_map(call, (Shape){0},
                    CONVERT(ELEMENT_I64, shape_count(pool, call_tensor(call, 0)->shape)));
}

// A 0 copies the input's size. One that is computed from other sizes stays as it is, so that
// kernels know it, and the call fails if a copy would have changed it.
static const Expr *with_zero_copied(const Call *call, const Expr *size, Shape input, int axis) {
    ExprPool *pool = call->pool;
    if (call_integer(call, "allowzero", 0)) {
        return size;
    }
    call_require(
        call, axis < input.rank || !expr_is(size, 0),
        "entry %d of shape is 0, which copies the input's size, but the input has no such axis",
        axis);
    if (axis >= input.rank || size == input.dims[axis]) {
        return size;
    }
    const Expr *is_zero = EQUAL(size, SIZE(0));
    bool read_back = size->min < 0 && call_spelled_out(call, size)->op == OP_SYMBOL;
    if (read_back || size->max == 0 || expr_is_constant(size)) {
        return SELECT(is_zero, input.dims[axis], size);
    }
    build_check(
        call->builder, OR(NOT(is_zero), EQUAL(input.dims[axis], SIZE(0))),
        "a computed entry of shape is 0, which would copy the input's size {0}: set allowzero=1",
        (ExprList){&input.dims[axis], 1});
    return size;
}

// The product of `dims` over that of `divisors`. Equal sizes cancel, so that it holds for 0 too.
static const Expr *quotient_of(const Call *call, Shape dims, Shape divisors) {
    ExprPool *pool = call->pool;
    dims = shape_of(call->graph, dims.rank, dims.dims);
    const Expr *divisor = SIZE(1);
    for (int i = 0; i < divisors.rank; i++) {
        int twin = 0;
        while (twin < dims.rank && dims.dims[twin] != divisors.dims[i]) {
            twin++;
        }
        if (twin < dims.rank) {
            dims.dims[twin] = SIZE(1);
        } else {
            divisor = MULTIPLY(divisor, divisors.dims[i]);
        }
    }
    const Expr *quotient = DIVIDE(shape_count(pool, dims), divisor);
    return quotient->op == OP_DIVIDE && !expr_is_constant(quotient->operands[1])
               ? call_abbreviate(call, quotient)
               : call_simplest_size(call, quotient);
}

static void translate_reshape(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    ExprList sizes = call_sizes(call, 1);
    call_check_rank(call, sizes.count);
    Shape given = {sizes.count, sizes.items};
    Shape shape = shape_of(call->graph, given.rank, given.dims);
    int inferred = -1;
    for (int i = 0; i < shape.rank; i++) {
        call_require(call, inferred < 0 || !expr_is(given.dims[i], -1),
                     "only one entry of shape may be -1");
        inferred = expr_is(given.dims[i], -1) ? i : inferred;
    }
    const Expr *infers[MAX_RANK];
    const Expr *any_infers = expr_boolean(pool, false);
    for (int i = 0; i < shape.rank; i++) {
        bool may_infer = inferred < 0 ? given.dims[i]->op == OP_SYMBOL : i == inferred;
        infers[i] = may_infer ? EQUAL(given.dims[i], SIZE(-1)) : expr_boolean(pool, false);
        build_check(call->builder, NOT(AND(any_infers, infers[i])),
                    "only one entry of shape may be -1", (ExprList){0});
        any_infers = OR(any_infers, infers[i]);
        const Expr *size = with_zero_copied(call, given.dims[i], tensor->shape, i);
        shape.dims[i] = build_valid_size(call->builder, SELECT(infers[i], SIZE(1), size));
    }
    const Expr *rest = NULL;
    for (int i = 0; i < shape.rank; i++) {
        if (!expr_is(infers[i], 0)) {
            rest = rest ? rest : quotient_of(call, tensor->shape, shape);
            shape.dims[i] = SELECT(infers[i], rest, shape.dims[i]);
        }
    }
    call_return(call, build_reshape(call->builder, tensor, shape));
}

static void translate_flatten(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    Shape shape = tensor->shape;
    int64_t given = call_integer(call, "axis", 1);
    int axis = given == shape.rank ? shape.rank : call_axis(call, given, shape.rank);
    Shape flat = SHAPE(call, shape_count(call->pool, shape_part(shape, 0, axis)),
                       shape_count(call->pool, shape_part(shape, axis, shape.rank)));
    call_return(call, build_reshape(call->builder, tensor, flat));
}

Tensor *shape_take(const Call *call, Tensor *tensor, int axis, const Expr *index) {
    Shape domain = build_shape_without(call->builder, tensor->shape, axis);
    Shape own = {domain.rank, build_indices(call->builder, domain)};
    return build_view(call->builder, tensor, domain, shape_insert(call, own, axis, index).dims);
}

Tensor *shape_flatten(const Call *call, Tensor *tensor) {
    return build_reshape(call->builder, tensor,
                         SHAPE(call, shape_count(call->pool, tensor->shape)));
}

Tensor *shape_unsqueeze(const Call *call, Tensor *tensor, int axis) {
    Shape domain = shape_insert(call, tensor->shape, axis, expr_size(call->pool, 1));
    return build_view(call->builder, tensor, domain,
                      build_indices_without(call->builder, domain, axis));
}

static void translate_squeeze(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    Integers axes = call_axes(call, call_constants(call, 1, "axes"), tensor->shape.rank);
    for (int i = tensor->shape.rank - 1; i >= 0; i--) {
        const Expr *size = tensor->shape.dims[i];
        if (axes.count ? integers_find(axes, i) >= 0 : call_decide(call, EQUAL(size, SIZE(1)))) {
            build_check(call->builder, EQUAL(size, SIZE(1)),
                        "an axis of size {0} cannot be squeezed", (ExprList){&size, 1});
            tensor = shape_take(call, tensor, i, SIZE(0));
        }
    }
    call_return(call, tensor);
}

static void translate_unsqueeze(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    Integers axes = call_constants(call, 1, "axes");
    int rank = tensor->shape.rank + axes.count;
    call_check_rank(call, rank);
    axes = call_axes(call, axes, rank);
    for (int i = 0; i < rank; i++) {
        tensor = integers_find(axes, i) >= 0 ? shape_unsqueeze(call, tensor, i) : tensor;
    }
    call_return(call, tensor);
}

// It keeps what is known of its quantisation.
static const OnnxValue *transposed(const Call *call, const OnnxValue *value, Integers order) {
    OnnxValue *result = NEW(call->arena, OnnxValue);
    result->tensor = build_transpose(call->builder, value->tensor, order);
    if (value->quantized) {
        Quantized *quantized = arena_copy(call->arena, value->quantized, sizeof *quantized);
        Tensor **parts[] = {&quantized->codes, &quantized->scale, &quantized->zero};
        for (int i = 0; i < (quantized->block ? 3 : 1); i++) {
            *parts[i] = *parts[i] ? build_transpose(call->builder, *parts[i], order) : NULL;
        }
        quantized->axis = integers_find(order, quantized->axis);
        result->quantized = quantized;
        // One expression again, for a product to take in.
        const Expr *view = result->tensor->node->values.items[0];
        result->tensor->node->values.items[0] =
            view->op == OP_READ ? read_through(call, value->tensor, view->operands) : view;
    }
    return result;
}

static Integers moving_order(const Call *call, int rank, int from, int to) {
    Integers order = {0};
    for (int i = 0, other = 0; i < rank; i++) {
        other += other == from;
        PUSH(call->arena, &order, i == to ? from : other++);
    }
    return order;
}

const OnnxValue *shape_transpose_matrices(const Call *call, const OnnxValue *value) {
    int rank = value->tensor->shape.rank;
    return rank < 2 ? value : transposed(call, value, moving_order(call, rank, rank - 1, rank - 2));
}

Tensor *shape_move_axis(const Call *call, Tensor *tensor, int from, int to) {
    return build_transpose(call->builder, tensor, moving_order(call, tensor->shape.rank, from, to));
}

static void translate_transpose(Call *call) {
    int rank = call_tensor(call, 0)->shape.rank;
    Integers order = call_axes(call, call_constants(call, -1, "perm"), rank);
    call_require(call, order.count == rank || !order.count,
                 "the attribute perm has %d entries, but the input has rank %d", order.count, rank);
    while (order.count < rank) {
        PUSH(call->arena, &order, rank - 1 - order.count);
    }
    call_return_value(call, transposed(call, call_value(call, 0), order));
}

static void translate_expand(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    Shape shape = broadcast_shapes(call, tensor->shape, call_shape(call, 1));
    call_return(call, broadcast_to(call, tensor, shape));
}

static void translate_tile(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    Shape counts = call_shape(call, 1);
    call_require(call, counts.rank == tensor->shape.rank,
                 "repeats has %d entries, but the input has rank %d", counts.rank,
                 tensor->shape.rank);
    call_return(call, build_tile(call->builder, tensor, counts));
}

Tensor *shape_concatenate(const Call *call, TensorList tensors, int64_t axis) {
    // PyTorch lets a vector of no elements stand beside tensors of any rank.
    TensorList kept = {0};
    FOR_EACH (tensor, tensors) {
        Shape shape = (*tensor)->shape;
        if (shape.rank != 1 || !expr_is(shape.dims[0], 0)) {
            PUSH(call->arena, &kept, *tensor);
            call_require(call,
                         shape.rank == kept.items[0]->shape.rank &&
                             (*tensor)->type == kept.items[0]->type,
                         "the tensors to concatenate must all have the same rank and dtype");
        }
    }
    call_require(call, tensors.count, "there are no tensors to concatenate");
    return kept.count ? build_concatenate(call->builder, kept,
                                          call_axis(call, axis, kept.items[0]->shape.rank))
                      : tensors.items[0];
}

static void translate_concat(Call *call) {
    call_return(call,
                shape_concatenate(call, call_all_tensors(call), call_integer(call, "axis", 1)));
}

// The variant says whether the blocks move out into space.
static void translate_blocks(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Tensor *tensor = call_ranked(call, 0, 4, 4);
    const Expr *const *dims = tensor->shape.dims;
    const Expr *block = SIZE(call_positive(call, "blocksize", 0));
    const Expr *area = MULTIPLY(block, block);
    bool channel_first = call_choice(call, "mode", "DCR|CRD");
    Shape split =
        SHAPE(call, dims[0], dims[1], DIVIDE(dims[2], block), block, DIVIDE(dims[3], block), block);
    Integers order =
        channel_first ? INTEGER_LIST(0, 1, 3, 5, 2, 4) : INTEGER_LIST(0, 3, 5, 1, 2, 4);
    Shape result = SHAPE(call, dims[0], MULTIPLY(dims[1], area), split.dims[2], split.dims[4]);
    Integers outward =
        channel_first ? INTEGER_LIST(0, 1, 4, 2, 5, 3) : INTEGER_LIST(0, 3, 4, 1, 5, 2);
    if (call->variant) {
        const Expr *channels = DIVIDE(dims[1], area);
        split = channel_first ? SHAPE(call, dims[0], channels, block, block, dims[2], dims[3])
                              : SHAPE(call, dims[0], block, block, channels, dims[2], dims[3]);
        result = SHAPE(call, dims[0], channels, MULTIPLY(dims[2], block), MULTIPLY(dims[3], block));
    }
    tensor = build_transpose(builder, build_reshape(builder, tensor, split),
                             call->variant ? outward : order);
    call_return(call, build_reshape(builder, tensor, result));
}

const Operator ONNX_SHAPE_OPS[] = {
    {"Concat", "T*", translate_concat, .attributes = "axis:i!"},
    {"DepthToSpace", "T", translate_blocks, true, .attributes = "blocksize:i! mode:s11-"},
    {"Expand", "Ti", translate_expand},
    {"Flatten", "T", translate_flatten, .attributes = "axis:i"},
    {"Identity", "v", translate_identity},
    {"Reshape", "Ti", translate_reshape, .since = 5, .attributes = "allowzero:b14-"},
    {"Shape", "T", translate_shape, .attributes = "end:i15- start:i15-"},
    {"Size", "T", translate_size},
    {"SpaceToDepth", "T", translate_blocks, false, .attributes = "blocksize:i! mode:s28-"},
    {"Squeeze", "T|i", translate_squeeze, .attributes = "axes:I-12"},
    {"Tile", "Ti", translate_tile, .since = 6},
    {"Transpose", "T", translate_transpose, .attributes = "perm:I"},
    {"Unsqueeze", "T|i", translate_unsqueeze, .attributes = "axes:I-12!"},
    {"com.microsoft.ExpandDims", "Ti", translate_unsqueeze},
    {0},
};
