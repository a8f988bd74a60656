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
    CHECK(mlir_check_region(op, "its body", region, arguments, states));
    for (int i = 0; i < states.count; i++) {
        const Type *state = states.items[i];
        REQUIRE(state->kind == TYPE_TENSOR &&
                    mlir_shapes_agree(state->dims, initial.items[i]->dims) &&
                    is_promotable(initial.items[i]->element, state->element),
                "its body accumulates in %s, which does not match the initial value's type %s",
                type_text(op, state), type_text(op, initial.items[i]));
        REQUIRE(is_promotable(inputs.items[i]->element, state->element) &&
                    is_subsequence(state->dims, most),
                "its body accumulates in %s, which does not match the input's type %s",
                type_text(op, state), type_text(op, inputs.items[i]));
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
