// gather and scatter, whose dimension numbers are the same things under different names.
#include "compiler/import/decompose/indexing.h"

#include "compiler/import/decompose/sizes.h"
#include "compiler/import/hlo/hlo.h"

// The attribute, and its fields in the order of SliceMap.
typedef struct {
    const char *attribute;
    const char *window, *collapsed, *batch, *index_batch, *starts;
} MapNames;

static const MapNames GATHER_NAMES = {"dimension_numbers",           "offset_dims",
                                      "collapsed_slice_dims",        "operand_batching_dims",
                                      "start_indices_batching_dims", "start_index_map"};
static const MapNames SCATTER_NAMES = {
    "scatter_dimension_numbers",     "update_window_dims",
    "inserted_window_dims",          "input_batching_dims",
    "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"};

static const char *field_path(const Operation *op, const MapNames *names, const char *field) {
    return arena_format(op->module->arena, "%s.%s", names->attribute, field);
}

static SliceMap map_of(const Operation *op, const MapNames *names) {
    mlir_attribute(op, names->attribute, ATTRIBUTE_DICTIONARY);
    SliceMap map = {.vector_axis =
                        mlir_integer_or(op, field_path(op, names, "index_vector_dim"), 0)};
    map.window_axes = mlir_integers_or(op, field_path(op, names, names->window), 0, 0);
    map.collapsed_axes = mlir_integers_or(op, field_path(op, names, names->collapsed), 0, 0);
    map.batch_axes = mlir_integers_or(op, field_path(op, names, names->batch), 0, 0);
    map.index_batch_axes = mlir_integers_or(op, field_path(op, names, names->index_batch), 0, 0);
    map.start_axes = mlir_integers_or(op, field_path(op, names, names->starts), 0, 0);
    return map;
}

static bool check_sorted_axes(const Operation *op, const char *name, Integers axes, int rank) {
    for (int i = 1; i < axes.count; i++) {
        REQUIRE(axes.items[i - 1] <= axes.items[i], "%s must be sorted", name);
    }
    return mlir_check_axes(op, name, axes, rank);
}

static bool check_batches(const Operation *op, const MapNames *names, const SliceMap *map,
                          Integers operand, Integers indices) {
    CHECK(check_sorted_axes(op, names->batch, map->batch_axes, operand.count));
    CHECK(mlir_check_axes(op, names->index_batch, map->index_batch_axes, indices.count));
    CHECK(mlir_check_length(op, names->index_batch, map->index_batch_axes, map->batch_axes.count));
    for (int i = 0; i < map->batch_axes.count; i++) {
        int64_t axis = map->batch_axes.items[i];
        int64_t partner = map->index_batch_axes.items[i];
        REQUIRE(integers_find(map->collapsed_axes, axis) < 0 &&
                    integers_find(map->start_axes, axis) < 0,
                "dimension %" PRId64 " is in %s, so it cannot be in %s or %s", axis, names->batch,
                names->collapsed, names->starts);
        REQUIRE(partner != map->vector_axis, "%s cannot hold index_vector_dim", names->index_batch);
        REQUIRE(mlir_sizes_agree(operand.items[axis], indices.items[partner]),
                "it pairs a batch of %" PRId64 " in the operand with one of %" PRId64
                " in the indices",
                operand.items[axis], indices.items[partner]);
    }
    return true;
}

// Checks the map against operand 0 and the indices, and gives the shape of the tensor of slices
// with DYNAMIC_SIZE in its windows.
static bool check_map(const Operation *op, const MapNames *names, const SliceMap *map,
                      int indices_operand, Integers *slices) {
    Integers operand = operand_type(op, 0)->dims;
    Integers indices = operand_type(op, indices_operand)->dims;
    CHECK(mlir_check_kind(op, indices_operand, INTEGERS));
    REQUIRE(map->vector_axis >= 0 && map->vector_axis <= indices.count,
            "index_vector_dim is %" PRId64 ", and the indices have rank %d", map->vector_axis,
            indices.count);
    bool has_vector = map->vector_axis < indices.count;
    int64_t entries = has_vector ? indices.items[map->vector_axis] : 1;
    REQUIRE(mlir_sizes_agree(entries, map->start_axes.count),
            "the length of %s is %d, and that of an index vector is %" PRId64, names->starts,
            map->start_axes.count, entries);
    REQUIRE(map->window_axes.count + map->collapsed_axes.count + map->batch_axes.count ==
                operand.count,
            "%s, %s and %s must together have an entry for each of the operand's %d dimensions",
            names->window, names->collapsed, names->batch, operand.count);
    int rank = map->window_axes.count + indices.count - has_vector;
    CHECK(check_sorted_axes(op, names->window, map->window_axes, rank));
    CHECK(check_sorted_axes(op, names->collapsed, map->collapsed_axes, operand.count));
    CHECK(mlir_check_axes(op, names->starts, map->start_axes, operand.count));
    CHECK(check_batches(op, names, map, operand, indices));
    int64_t next = 0;
    for (int i = 0; i < rank; i++) {
        next += next == map->vector_axis;
        bool in_window = integers_find(map->window_axes, i) >= 0;
        PUSH(op->module->arena, slices, in_window ? DYNAMIC_SIZE : indices.items[next++]);
    }
    return true;
}

static bool check_fits(const Operation *op, int64_t size, int64_t axis) {
    int64_t extent = operand_type(op, 0)->dims.items[axis];
    REQUIRE(extent == DYNAMIC_SIZE || size <= extent,
            "a slice of size %" PRId64 " does not fit in dimension %" PRId64 ", of size %" PRId64,
            size, axis, extent);
    return true;
}

static bool verify_gather(const Operation *op) {
    const Type *operand = operand_type(op, 0);
    int rank = operand->dims.count;
    SliceMap map = map_of(op, &GATHER_NAMES);
    Integers dims = {0};
    CHECK(check_map(op, &GATHER_NAMES, &map, 1, &dims));
    if (op->operands.count > 2) {
        return mlir_check_size_vector(op, 2, rank) &&
               mlir_check_result(op, 0, dims, operand->element);
    }
    Integers sizes = mlir_integers(op, "slice_sizes");
    CHECK(mlir_check_length(op, "slice_sizes", sizes, rank));
    CHECK(mlir_check_at_least(op, "slice_sizes", sizes, 0));
    Integers sliced = slice_map_sliced_axes(op->module->arena, &map, rank);
    for (int axis = 0; axis < rank; axis++) {
        int window = integers_find(sliced, axis);
        CHECK(check_fits(op, sizes.items[axis], axis));
        REQUIRE(window >= 0 || sizes.items[axis] <= 1,
                "dimension %d is collapsed or batched, so its slice size cannot be above 1", axis);
        if (window >= 0) {
            dims.items[map.window_axes.items[window]] = sizes.items[axis];
        }
    }
    return mlir_check_result(op, 0, dims, operand->element);
}

static Tensor *move_gather(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    SliceMap map = map_of(op, &GATHER_NAMES);
    Shape sizes = op->operands.count > 2
                      ? build_shape_value(builder, importer_tensor(importer, op, 2))
                      : build_shape(builder, mlir_integers(op, "slice_sizes"));
    return build_gather(builder, importer_tensor(importer, op, 0), importer_tensor(importer, op, 1),
                        &map, sizes);
}

static bool verify_scatter(const Operation *op) {
    Arena *arena = op->module->arena;
    int count = op->results.count;
    REQUIRE(count > 0 && op->operands.count == (2 * count) + 1,
            "it must have indices, and an input, an update and a result for each of one or more "
            "tensors");
    Integers dims = {0};
    Integers updates = {0};
    Integers wanted = {0};
    SliceMap map = map_of(op, &SCATTER_NAMES);
    CHECK(mlir_check_same_shape(op, 0, count, &dims));
    CHECK(mlir_check_same_shape(op, count + 1, count, &updates));
    CHECK(check_map(op, &SCATTER_NAMES, &map, count, &wanted));
    const Type *update = operand_type(op, count + 1);
    REQUIRE(mlir_shapes_agree(updates, wanted), "the updates are %s, but the indices imply %s",
            type_text(op, update), type_text(op, mlir_tensor_type(arena, wanted, update->element)));
    Integers sliced = slice_map_sliced_axes(arena, &map, dims.count);
    for (int i = 0; i < sliced.count; i++) {
        CHECK(check_fits(op, updates.items[map.window_axes.items[i]], sliced.items[i]));
    }
    TypeList scalars = {0};
    for (int i = 0; i < count; i++) {
        CHECK(mlir_check_same_element(op, i, count + 1 + i));
        PUSH(arena, &scalars, mlir_single_type(arena, operand_type(op, i)->element));
    }
    const Region *body = op->regions.items[0];
    CHECK(hlo_check_combiner(op, body, scalars, scalars, (Integers){0}));
    for (int i = 0; i < count; i++) {
        CHECK(mlir_check_result(op, i, dims, mlir_region_yields(body).items[i]->type->element));
    }
    return true;
}

static TensorList translate_scatter(Importer *importer, const Operation *op) {
    int count = op->results.count;
    SliceMap map = map_of(op, &SCATTER_NAMES);
    Combiner combiner = {0};
    if (!importer_pairwise(importer, op, op->regions.items[0], false, &combiner)) {
        return (TensorList){0};
    }
    return build_scatter(importer->builder, importer_operands(importer, op, 0, count),
                         importer_tensor(importer, op, count),
                         importer_operands(importer, op, count + 1, count), &map, combiner,
                         mlir_integer_or(op, "unique_indices", 0));
}

const OpDefinition HLO_INDEXING_OPS[] = {
    {"gather", 2, 1, 0, NULL, verify_gather, .move = move_gather},
    {"dynamic_gather", 3, 1, 0, NULL, verify_gather, .move = move_gather},
    {"scatter", ANY_COUNT, ANY_COUNT, 1, NULL, verify_scatter, translate_scatter},
    {"torch_index_select", 2, 1, 0, .advice = "use stablehlo.gather"},
    {0},
};
