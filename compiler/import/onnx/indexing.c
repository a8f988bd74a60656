#include "compiler/import/onnx/indexing.h"

#include <assert.h>

#include "compiler/import/decompose/bounds.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/shorthand.h"

// An index that may count from the end, as one from the start.
static const Expr *from_start_in_type(ExprPool *pool, const Expr *index, const Expr *size) {
    return SELECT(BELOW(index, 0), ADD(index, CONVERT(index->type, size)), index);
}

// The same as a position.
static const Expr *from_start(ExprPool *pool, const Expr *index, const Expr *size) {
    return from_start_in_type(pool, CONVERT(ELEMENT_INDEX, index), size);
}

// The same for a read. A check fails the call if the index is outside, so one from data may be cut
// to 32 bits and clamped, which leaves the read no guard.
static const Expr *read_position(const Call *call, const Expr *element, const Expr *size) {
    ExprPool *pool = call->pool;
    const Expr *index = build_computed_index(call->builder, element);
    if (!(index->uses & USES_TENSOR) || size->max > INT32_MAX) {
        return from_start(pool, index, size);
    }
    index = from_start_in_type(pool, CONVERT(ELEMENT_I32, element), size);
    return MAXIMUM(MINIMUM(CONVERT(ELEMENT_INDEX, index), expr_plus(pool, size, -1)), SIZE(0));
}

void indexing_check(const Call *call, Shape domain, const Expr *index, const Expr *size,
                    bool may_count_from_end) {
    ExprPool *pool = call->pool;
    build_bounds_check(call->builder, domain, index,
                       (Bounds){may_count_from_end ? NEGATE(size) : SIZE(0), size,
                                "index {0} is outside an axis of {1} elements", size});
}

static void check_indices(const Call *call, Tensor *indices, const Expr *size) {
    indexing_check(call, indices->shape, own_element(call, indices), size, true);
}

// The last axis of `indices` has an entry for each of `sizes`.
static void check_index_vectors(const Call *call, Tensor *indices, Shape sizes) {
    int outer = indices->shape.rank - 1;
    Shape domain = shape_part(indices->shape, 0, outer);
    for (int i = 0; i < sizes.rank; i++) {
        const Expr **at = build_indices(call->builder, domain);
        at[outer] = expr_size(call->pool, i);
        indexing_check(call, domain, build_read(call->builder, indices, at), sizes.dims[i], true);
    }
}

// Along the other axes, an index stands for the element at its own position.
static void check_element_indices(const Call *call, Tensor *indices, Shape data, int axis) {
    ExprPool *pool = call->pool;
    for (int i = 0; i < data.rank; i++) {
        const Expr *sizes[] = {indices->shape.dims[i], data.dims[i], SIZE(i)};
        if (i != axis) {
            build_check(call->builder, LESS_EQUAL(sizes[0], sizes[1]),
                        "along axis {2}, indices has size {0}, but data has only size {1}",
                        (ExprList){sizes, 3});
        }
    }
    check_indices(call, indices, data.dims[axis]);
}

Tensor *indexing_take(const Call *call, const OnnxValue *table, Tensor *indices, int axis) {
    ExprPool *pool = call->pool;
    Shape shape = table->tensor->shape;
    int count = indices->shape.rank;
    Shape domain = shape_join(call, shape_join(call, shape_part(shape, 0, axis), indices->shape),
                              shape_part(shape, axis + 1, shape.rank));
    const Expr **at = build_indices(call->builder, domain);
    const Expr *index = expr_is(shape_count(pool, indices->shape), 1)
                            ? build_known_size(call->builder, indices, 0)
                            : NULL;
    const Expr *position[MAX_RANK];
    for (int i = 0; i < shape.rank; i++) {
        position[i] = i < axis ? at[i] : at[i + count - (i > axis)];
    }
    assert(axis >= 0 && axis < shape.rank);
    position[axis] = index ? from_start(pool, index, shape.dims[axis])
                           : read_position(call, build_read(call->builder, indices, at + axis),
                                           shape.dims[axis]);
    return graph_map(call->graph, domain,
                     table->quantized || table->packed_bits
                         ? read_through(call, table->tensor, position)
                         : build_read(call->builder, table->tensor, position));
}

Tensor *indexing_gather(const Call *call, const OnnxValue *table, Tensor *indices, int axis) {
    check_indices(call, indices, table->tensor->shape.dims[axis]);
    return indexing_take(call, table, indices, axis);
}

static int data_axis(const Call *call) {
    return call_axis(call, call_integer(call, "axis", 0), call_tensor(call, 0)->shape.rank);
}

static void translate_gather(Call *call) {
    call_return(call,
                indexing_gather(call, call_value(call, 0), call_tensor(call, 1), data_axis(call)));
}

static void translate_gather_elements(Call *call) {
    Tensor *data = call_tensor(call, 0);
    Tensor *indices = call_ranked(call, 1, data->shape.rank, data->shape.rank);
    int axis = data_axis(call);
    check_element_indices(call, indices, data->shape, axis);
    const Expr **position = build_indices(call->builder, indices->shape);
    position[axis] = read_position(call, own_element(call, indices), data->shape.dims[axis]);
    call_return(call, build_view(call->builder, data, indices->shape, position));
}

// How many axes an index vector addresses, after the first `skipped`.
static int vector_length(const Call *call, const Tensor *data, const Tensor *indices, int skipped) {
    const Expr *length = indices->shape.dims[indices->shape.rank - 1];
    if (!expr_is_constant(length)) {
        call_unsupported(call, "shape of indices: its last axis must be static");
    }
    call_require(call, skipped + length->value <= data->shape.rank,
                 "the last axis of indices has size %lld, but data has only %d axes to index",
                 (long long)length->value, data->shape.rank - skipped);
    return (int)length->value;
}

static void translate_gather_nd(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *data = call_tensor(call, 0);
    Tensor *indices = call_ranked(call, 1, 1, MAX_RANK);
    int outer = indices->shape.rank - 1;
    int batch = (int)call_within(call, "batch_dims", 0, 0, outer);
    int end = batch + vector_length(call, data, indices, batch);
    build_equal_shape(call->builder, shape_part(data->shape, 0, batch),
                      shape_part(indices->shape, 0, batch));
    check_index_vectors(call, indices, shape_part(data->shape, batch, end));
    Shape domain = shape_join(call, shape_part(indices->shape, 0, outer),
                              shape_part(data->shape, end, data->shape.rank));
    const Expr **at = build_indices(call->builder, domain);
    const Expr *position[MAX_RANK];
    for (int i = 0; i < data->shape.rank; i++) {
        if (i < batch) {
            position[i] = at[i];
        } else if (i < end) {
            const Expr **entry =
                build_position_with(call->builder, outer, at, outer, SIZE(i - batch));
            position[i] =
                read_position(call, build_read(call->builder, indices, entry), data->shape.dims[i]);
        } else {
            position[i] = at[outer + i - end];
        }
    }
    call_return(call, build_view(call->builder, data, domain, position));
}

// Updates of one element are taken in order, so the last of them stays.
static void return_scatter(Call *call, Tensor *starts, const SliceMap *map) {
    static const Op OPS[] = {OP_ITEM, OP_ADD, OP_MULTIPLY, OP_MAXIMUM, OP_MINIMUM};
    Builder *builder = call->builder;
    Tensor *data = call_tensor(call, 0);
    Op op = OPS[call_choice(call, "reduction", "none|add|mul|max|min")];
    const Expr *item = expr_leaf(call->pool, OP_ITEM, data->type, 0);
    Combiner combiner =
        op == OP_ITEM ? (Combiner){&item, 1} : build_combiner(builder, op, data->type, 1);
    TensorList results =
        build_scatter(builder, tensors_of(builder, data), starts,
                      tensors_of(builder, call_tensor(call, 2)), map, combiner, false);
    call_return(call, results.items[0]);
}

static void translate_scatter_elements(Call *call) {
    ExprPool *pool = call->pool;
    Shape shape = call_tensor(call, 0)->shape;
    Tensor *indices = call_ranked(call, 1, shape.rank, shape.rank);
    call_ranked(call, 2, shape.rank, shape.rank);
    int axis = data_axis(call);
    check_element_indices(call, indices, shape, axis);
    const Expr **at = build_indices(call->builder, indices->shape);
    at[axis] = from_start(pool, own_element(call, indices), shape.dims[axis]);
    SliceMap map = {.vector_axis = shape.rank};
    ExprList entries = {0};
    for (int i = 0; i < shape.rank; i++) {
        bool in_step = i != axis && shape.dims[i] == indices->shape.dims[i];
        PUSH(call->arena, in_step ? &map.batch_axes : &map.start_axes, i);
        if (!in_step) {
            PUSH(call->arena, &entries, CONVERT(indices->type, at[i]));
        }
    }
    map.index_batch_axes = map.batch_axes;
    map.collapsed_axes = map.start_axes;
    Shape domain = build_shape_plus(call->builder, indices->shape, SIZE(entries.count));
    const Expr *entry = pick_entry(pool, entries, build_indices(call->builder, domain)[shape.rank]);
    return_scatter(call, graph_map(call->graph, domain, entry), &map);
}

static void translate_scatter_nd(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *data = call_tensor(call, 0);
    Tensor *indices = call_ranked(call, 1, 1, MAX_RANK);
    int outer = indices->shape.rank - 1;
    int length = vector_length(call, data, indices, 0);
    int rank = outer + data->shape.rank - length;
    Shape updates = call_ranked(call, 2, rank, rank)->shape;
    build_equal_shape(call->builder, shape_part(updates, outer, rank),
                      shape_part(data->shape, length, data->shape.rank));
    check_index_vectors(call, indices, shape_part(data->shape, 0, length));
    if (length > 0) {
        const Expr *size = pick_entry(pool, (ExprList){data->shape.dims, length},
                                      build_indices(call->builder, indices->shape)[outer]);
        indices = graph_map(call->graph, indices->shape,
                            from_start_in_type(pool, own_element(call, indices), size));
    }
    Integers addressed = integers_range(call->arena, 0, length);
    return_scatter(call, indices,
                   &(SliceMap){integers_range(call->arena, outer, rank), addressed,
                               .start_axes = addressed, .vector_axis = outer});
}

static void translate_one_hot(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *indices = call_tensor(call, 0);
    Tensor *values = call_ranked(call, 2, 1, 1);
    build_equal_size(call->builder, values->shape.dims[0], SIZE(2));
    int axis = call_axis(call, call_integer(call, "axis", -1), indices->shape.rank + 1);
    const Expr *depth = build_valid_size(call->builder, call_size(call, 1));
    Shape domain = shape_insert(call, indices->shape, axis, depth);
    Shape at = {domain.rank, build_indices(call->builder, domain)};
    const Expr *index =
        build_read(call->builder, indices, build_shape_without(call->builder, at, axis).dims);
    const Expr *hot = EQUAL(from_start(pool, CONVERT(ELEMENT_I64, index), depth), at.dims[axis]);
    call_return_map(call, domain,
                    SELECT(hot, READ(call, values, SIZE(1)), READ(call, values, SIZE(0))));
}

const Operator ONNX_INDEXING_OPS[] = {
    {"Gather", "Ti", translate_gather, .attributes = "axis:i"},
    {"GatherElements", "Ti", translate_gather_elements, .attributes = "axis:i"},
    {"GatherND", "Ti", translate_gather_nd, .attributes = "batch_dims:i12-"},
    {"OneHot", "nnT", translate_one_hot, .attributes = "axis:i"},
    {"Scatter", "TiT", translate_scatter_elements, .attributes = "axis:i"},
    {"ScatterElements", "TiT", translate_scatter_elements, .attributes = "axis:i reduction:s16-"},
    {"ScatterND", "TiT", translate_scatter_nd, .attributes = "reduction:s16-"},
    {"com.microsoft.GatherND", "Ti", translate_gather_nd},
    {0},
};
