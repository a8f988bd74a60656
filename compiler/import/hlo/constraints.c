#include "base/integer.h"
#include "compiler/import/hlo/hlo.h"

// Far beyond any size, and far from overflow.
#define SIZE_CEILING (MAX_ELEMENTS * 1024)

const AttributeDefinition HLO_ATTRIBUTES[] = {
    {"gather", "offset_dims collapsed_slice_dims operand_batching_dims "
               "start_indices_batching_dims start_index_map index_vector_dim"},
    {"scatter", "update_window_dims inserted_window_dims input_batching_dims "
                "scatter_indices_batching_dims scatter_dims_to_operand_dims index_vector_dim"},
    {"dot", "lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions "
            "rhs_contracting_dimensions"},
    {"dot_algorithm", "lhs_precision_type rhs_precision_type accumulation_type lhs_component_count "
                      "rhs_component_count num_primitive_operations allow_imprecise_accumulation"},
    {"conv",
     "input_batch_dimension input_feature_dimension input_spatial_dimensions "
     "kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions "
     "output_batch_dimension output_feature_dimension output_spatial_dimensions",
     hlo_parse_convolution_layouts},
    {"result_accuracy", "atol rtol ulps mode"},
    {0},
};

const char *hlo_text(const Operation *op, const Type *type) {
    return mlir_type_text(op->module->arena, type);
}

const Type *hlo_element(const Operation *op, ElementType stored) {
    return mlir_scalar_type(op->module->arena, stored);
}

int64_t hlo_add_sizes(int64_t a, int64_t b) {
    return a == DYNAMIC_SIZE || b == DYNAMIC_SIZE ? DYNAMIC_SIZE : smaller(a + b, SIZE_CEILING);
}

int64_t hlo_multiply_sizes(int64_t a, int64_t b) {
    if (a == DYNAMIC_SIZE || b == DYNAMIC_SIZE) {
        return DYNAMIC_SIZE;
    }
    return b && a > SIZE_CEILING / b ? SIZE_CEILING : a * b;
}

int64_t hlo_padded_size(int64_t count, int64_t spacing, int64_t margins, bool *negative) {
    if (count == DYNAMIC_SIZE) {
        return DYNAMIC_SIZE;
    }
    int64_t size = (count ? hlo_multiply_sizes(count - 1, spacing) + 1 : 0) + margins;
    *negative |= size < 0;
    return larger(size, 0);
}

bool hlo_check_kind(const Operation *op, int operand, unsigned kinds) {
    static const struct {
        unsigned kinds;
        const char *name;
    } NAMES[] = {{BOOLEANS, "i1"},
                 {INTEGERS, "integers"},
                 {FLOATS, "floats"},
                 {COMPLEXES, "complex numbers"}};
    const Type *type = hlo_operand(op, operand);
    if (type->kind == TYPE_TENSOR && (kinds & (1U << type->element->number))) {
        return true;
    }
    SCOPED(Buffer) allowed = {0};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (kinds & NAMES[i].kinds) {
            buffer_format(&allowed, "%s%s", allowed.size ? " or " : "", NAMES[i].name);
        }
    }
    return mlir_invalid(op, "operand %d is %s, and must be a tensor of %s", operand,
                        hlo_text(op, type), buffer_text(&allowed));
}

bool hlo_check_result_type(const Operation *op, int result, const Type *type) {
    REQUIRE(mlir_types_agree(hlo_result(op, result), type), "result %d is %s, and must be %s",
            result, hlo_text(op, hlo_result(op, result)), hlo_text(op, type));
    return true;
}

bool hlo_check_result(const Operation *op, int result, Integers dims, const Type *element) {
    return hlo_check_result_type(op, result, mlir_tensor_type(op->module->arena, dims, element));
}

bool hlo_check_same_shape(const Operation *op, int first, int count, Integers *dims) {
    *dims = integers_join(op->module->arena, hlo_operand(op, first)->dims, (Integers){0});
    for (int i = first + 1; i < first + count; i++) {
        const Type *type = hlo_operand(op, i);
        REQUIRE(mlir_shapes_agree(*dims, type->dims),
                "operand %d is %s and operand %d is %s, and they must have one shape", first,
                hlo_text(op, hlo_operand(op, first)), i, hlo_text(op, type));
        for (int axis = 0; axis < dims->count; axis++) {
            dims->items[axis] = larger(dims->items[axis], type->dims.items[axis]);
        }
    }
    return true;
}

bool hlo_check_same_element(const Operation *op, int a, int b) {
    REQUIRE(mlir_types_equal(hlo_operand(op, a)->element, hlo_operand(op, b)->element),
            "operand %d holds %s and operand %d holds %s, and they must hold one type", a,
            hlo_operand(op, a)->element->name, b, hlo_operand(op, b)->element->name);
    return true;
}

bool hlo_check_scalar(const Operation *op, int operand, unsigned kinds) {
    CHECK(hlo_check_kind(op, operand, kinds));
    REQUIRE(hlo_operand(op, operand)->dims.count == 0, "operand %d is %s, and must have rank 0",
            operand, hlo_text(op, hlo_operand(op, operand)));
    return true;
}

bool hlo_check_size_vector(const Operation *op, int operand, int count) {
    CHECK(hlo_check_kind(op, operand, INTEGERS));
    Integers dims = hlo_operand(op, operand)->dims;
    REQUIRE(dims.count == 1 && dims.items[0] == count,
            "operand %d is %s, and must be a vector of length %d", operand,
            hlo_text(op, hlo_operand(op, operand)), count);
    return true;
}

bool hlo_check_length(const Operation *op, const char *name, Integers list, int count) {
    REQUIRE(list.count == count, "the length of %s is %d, and must be %d", name, list.count, count);
    return true;
}

bool hlo_check_at_least(const Operation *op, const char *name, Integers list, int64_t least) {
    FOR_EACH (value, list) {
        REQUIRE(*value >= least, "%s holds %" PRId64 ", and each must be at least %" PRId64, name,
                *value, least);
    }
    return true;
}

bool hlo_check_axis(const Operation *op, const char *name, int64_t axis, int rank) {
    REQUIRE(axis >= 0 && axis < rank,
            "%s names dimension %" PRId64 ", which a tensor of rank %d does not have", name, axis,
            rank);
    return true;
}

bool hlo_check_axes(const Operation *op, const char *name, Integers axes, int rank) {
    for (int i = 0; i < axes.count; i++) {
        CHECK(hlo_check_axis(op, name, axes.items[i], rank));
        REQUIRE(integers_find(axes, axes.items[i]) == i, "%s names dimension %" PRId64 " twice",
                name, axes.items[i]);
    }
    return true;
}

bool hlo_check_region(const Operation *op, const char *name, const Region *region,
                      TypeList arguments, TypeList results) {
    Arena *arena = op->module->arena;
    TypeList taken = mlir_value_types(arena, region->arguments);
    TypeList returned = mlir_value_types(arena, mlir_region_yields(region));
    REQUIRE(mlir_type_lists_agree(taken, arguments), "%s takes %s, and must take %s", name,
            mlir_types_text(arena, taken), mlir_types_text(arena, arguments));
    REQUIRE(mlir_type_lists_agree(returned, results), "%s returns %s, and must return %s", name,
            mlir_types_text(arena, returned), mlir_types_text(arena, results));
    return true;
}

static bool is_promotable(const Type *from, const Type *to) {
    bool whole = from->number != KIND_FLOAT && from->number != KIND_COMPLEX;
    bool to_whole = to->number != KIND_FLOAT && to->number != KIND_COMPLEX;
    return (from->number == to->number || (whole && to_whole)) && from->bits <= to->bits;
}

static bool is_subsequence(Integers part, Integers whole) {
    int matched = 0;
    for (int i = 0; i < whole.count && matched < part.count; i++) {
        matched += mlir_sizes_agree(part.items[matched], whole.items[i]);
    }
    return matched == part.count;
}

bool hlo_check_combiner(const Operation *op, const Region *region, TypeList inputs,
                        TypeList initial, Integers most) {
    Arena *arena = op->module->arena;
    TypeList states = mlir_value_types(arena, mlir_region_yields(region));
    REQUIRE(states.count == inputs.count, "its body returns %d values, and must return %d",
            states.count, inputs.count);
    TypeList arguments = {0};
    for (int i = 0; i < 2 * states.count; i++) {
        PUSH(arena, &arguments, states.items[i % states.count]);
    }
    CHECK(hlo_check_region(op, "its body", region, arguments, states));
    for (int i = 0; i < states.count; i++) {
        const Type *state = states.items[i];
        REQUIRE(state->kind == TYPE_TENSOR &&
                    mlir_shapes_agree(state->dims, initial.items[i]->dims) &&
                    is_promotable(initial.items[i]->element, state->element),
                "its body works on %s, which cannot start from %s", hlo_text(op, state),
                hlo_text(op, initial.items[i]));
        REQUIRE(is_promotable(inputs.items[i]->element, state->element) &&
                    is_subsequence(state->dims, most),
                "its body works on %s, which cannot take the elements of %s", hlo_text(op, state),
                hlo_text(op, inputs.items[i]));
    }
    return true;
}

bool hlo_check_precision(const Operation *op) {
    static const char PRECISIONS[] = "DEFAULT HIGH HIGHEST";
    if (!mlir_has(op, "precision_config")) {
        return true;
    }
    EntryList entries = mlir_attribute(op, "precision_config", ATTRIBUTE_LIST)->entries;
    REQUIRE(entries.count <= 2, "precision_config has %d entries, and there are 2 operands",
            entries.count);
    FOR_EACH (entry, entries) {
        REQUIRE(entry->value->text && mlir_word_number(PRECISIONS, entry->value->text) >= 0,
                "each entry of precision_config must be one of: %s", PRECISIONS);
    }
    return true;
}

bool hlo_verify_identity(const Operation *op) {
    REQUIRE(op->results.count == op->operands.count, "it has %d operands and %d results",
            op->operands.count, op->results.count);
    for (int i = 0; i < op->results.count; i++) {
        CHECK(hlo_check_result_type(op, i, hlo_operand(op, i)));
    }
    return true;
}

TensorList hlo_translate_identity(Importer *importer, const Operation *op) {
    return importer_all_operands(importer, op);
}
