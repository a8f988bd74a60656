// Matrix products: dot_general, and the older dot and einsum.
#include <string.h>

#include "base/integer.h"
#include "compiler/import/decompose/contraction.h"
#include "compiler/import/hlo/hlo.h"
#include "compiler/import/mlir/parser.h"

// As build_contraction takes them.
typedef struct {
    Integers operands[2];
    Integers result;
} Labels;

enum { DOT_GENERAL, DOT, EINSUM };

static bool pair_dimensions(const Operation *op, const char *what, const Integers *axes,
                            Labels *labels) {
    REQUIRE(axes[0].count == axes[1].count,
            "it has %d %s dimensions on the left, and %d on the right", axes[0].count, what,
            axes[1].count);
    for (int i = 0; i < axes[0].count; i++) {
        labels->operands[1].items[axes[1].items[i]] = axes[0].items[i];
    }
    return true;
}

// The left operand's dimensions are labelled by their numbers, and the right's follow.
static bool label_dimensions(const Operation *op, const Integers *batch, const Integers *summed,
                             Labels *labels) {
    Arena *arena = op->module->arena;
    labels->result = integers_copy(arena, batch[0]);
    for (int side = 0; side < 2; side++) {
        int rank = operand_type(op, side)->dims.count;
        Integers paired = integers_join(arena, batch[side], summed[side]);
        CHECK(mlir_check_axes(op, side ? "the right side" : "the left side", paired, rank));
        labels->operands[side] = integers_repeat(arena, rank, 0);
        for (int i = 0; i < rank; i++) {
            labels->operands[side].items[i] = (side * MAX_RANK) + i;
            if (integers_find(paired, i) < 0) {
                PUSH(arena, &labels->result, (side * MAX_RANK) + i);
            }
        }
    }
    return pair_dimensions(op, "batching", batch, labels) &&
           pair_dimensions(op, "contracting", summed, labels);
}

static bool label_letters(const Operation *op, Labels *labels) {
    const char *at = mlir_attribute(op, "einsum_config", ATTRIBUTE_STRING)->text;
    static const char *const ENDS[] = {",", "->", ""};
    for (int i = 0; i < 3; i++) {
        Integers *list = i < 2 ? &labels->operands[i] : &labels->result;
        for (; (*at | 0x20) >= 'a' && (*at | 0x20) <= 'z'; at++) {
            PUSH(op->module->arena, list, (unsigned char)*at);
        }
        REQUIRE(strncmp(at, ENDS[i], strlen(ENDS[i]) + (i == 2)) == 0,
                "its config must be letters, in the form \"ab,bc->ac\"");
        at += strlen(ENDS[i]);
        CHECK(i == 2 || mlir_check_length(op, "an operand's letters", *list,
                                          operand_type(op, i)->dims.count));
    }
    return true;
}

static bool labels_of(const Operation *op, Labels *labels) {
    if (op->definition->variant == EINSUM) {
        return label_letters(op, labels);
    }
    if (op->definition->variant == DOT) {
        int64_t ranks[] = {operand_type(op, 0)->dims.count, operand_type(op, 1)->dims.count};
        REQUIRE(smaller(ranks[0], ranks[1]) >= 1 && larger(ranks[0], ranks[1]) <= 2,
                "its operands must be vectors or matrices");
        int64_t summed[] = {ranks[0] - 1, 0};
        return label_dimensions(op, (Integers[2]){0}, (Integers[]){{summed, 1}, {summed + 1, 1}},
                                labels);
    }
    mlir_attribute(op, "dot_dimension_numbers", ATTRIBUTE_DICTIONARY);
    Integers batch[] = {
        mlir_integers_or(op, "dot_dimension_numbers.lhs_batching_dimensions", 0, 0),
        mlir_integers_or(op, "dot_dimension_numbers.rhs_batching_dimensions", 0, 0)};
    Integers summed[] = {
        mlir_integers_or(op, "dot_dimension_numbers.lhs_contracting_dimensions", 0, 0),
        mlir_integers_or(op, "dot_dimension_numbers.rhs_contracting_dimensions", 0, 0)};
    return label_dimensions(op, batch, summed, labels);
}

static void parse_algorithm(Parser *parser, Operation *op) {
    Attribute *algorithm = attribute_create(parser, ATTRIBUTE_DICTIONARY);
    parser_expect(parser, "<");
    parse_fields(parser, mlir_find_attribute_definition("stablehlo.dot_algorithm"), algorithm);
    parser_add_entry(parser, &op->attributes, "algorithm", algorithm);
}

// An algorithm sets the least precision that will do, and f32 or f64 arithmetic meets them all.
static bool check_algorithm(const Operation *op) {
    static const char *const TYPES[] = {"algorithm.lhs_precision_type",
                                        "algorithm.rhs_precision_type",
                                        "algorithm.accumulation_type"};
    static const char *const COUNTS[] = {"algorithm.lhs_component_count",
                                         "algorithm.rhs_component_count",
                                         "algorithm.num_primitive_operations"};
    if (!mlir_has(op, "algorithm")) {
        return true;
    }
    for (int i = 0; i < 3; i++) {
        const char *type = mlir_attribute(op, TYPES[i], ATTRIBUTE_WORD)->text;
        REQUIRE(type[0] == 'f' || mlir_word_number("bf16 tf32", type) >= 0,
                "%s is %s, but must be a floating-point type", TYPES[i], type);
        REQUIRE(mlir_integer(op, COUNTS[i]) > 0, "%s must be positive", COUNTS[i]);
    }
    const Attribute *precisions = mlir_find(op->attributes, "precision_config");
    for (int i = 0; precisions && i < precisions->entries.count; i++) {
        REQUIRE(strcmp(precisions->entries.items[i].value->text, "DEFAULT") == 0,
                "with an algorithm, each precision must be DEFAULT");
    }
    return true;
}

static bool verify_dot(const Operation *op) {
    Arena *arena = op->module->arena;
    Labels labels = {0};
    CHECK(labels_of(op, &labels) && hlo_check_precision(op) && check_algorithm(op));
    Integers all = integers_join(arena, labels.operands[0], labels.operands[1]);
    Integers sizes = integers_join(arena, operand_type(op, 0)->dims, operand_type(op, 1)->dims);
    for (int i = 0; i < all.count; i++) {
        int64_t *first = &sizes.items[integers_find(all, all.items[i])];
        REQUIRE(mlir_sizes_agree(*first, sizes.items[i]),
                "shape mismatch: it pairs a dimension of size %" PRId64 " with one of size %" PRId64
                ", in %s and %s",
                *first, sizes.items[i], type_text(op, operand_type(op, 0)),
                type_text(op, operand_type(op, 1)));
        *first = larger(*first, sizes.items[i]);
    }
    Integers dims = {0};
    FOR_EACH (label, labels.result) {
        REQUIRE(integers_find(all, *label) >= 0 &&
                    integers_find(labels.result, *label) == dims.count,
                "each letter of the result must be an operand's, and appear once");
        PUSH(arena, &dims, sizes.items[integers_find(all, *label)]);
    }
    return mlir_check_result(op, 0, dims, result_type(op, 0)->element);
}

static TensorList translate_dot(Importer *importer, const Operation *op) {
    Labels labels = {0};
    labels_of(op, &labels);
    Array lhs = importer_array(importer, op, 0);
    Array rhs = importer_array(importer, op, 1);
    const Attribute *algorithm = mlir_find(op->attributes, "algorithm");
    if (algorithm && strcmp(mlir_find(algorithm->entries, "accumulation_type")->text, "f64") == 0) {
        lhs.real = build_convert(importer->builder, lhs.real, ELEMENT_F64);
    }
    return tensors_of_array(importer->builder,
                            build_contraction(importer->builder, lhs, labels.operands[0], rhs,
                                              labels.operands[1], labels.result,
                                              result_type(op, 0)->element->stored));
}

const OpDefinition HLO_DOT_OPS[] = {
    {"dot_general", 2, 1, 0,
     "% ?( , batching_dims = $dot_dimension_numbers.lhs_batching_dimensions "
     "x $dot_dimension_numbers.rhs_batching_dimensions )? "
     ", contracting_dims = $dot_dimension_numbers.lhs_contracting_dimensions "
     "x $dot_dimension_numbers.rhs_contracting_dimensions "
     "?( , precision = $precision_config )? ?( , algorithm = * )? :types",
     verify_dot, translate_dot, .parse = parse_algorithm, .variant = DOT_GENERAL},
    {"dot", 2, 1, 0, "% ?( , precision = $precision_config )? :types", verify_dot, translate_dot,
     .variant = DOT},
    {"einsum", 2, 1, 0, "% , config = $einsum_config :types", verify_dot, translate_dot,
     .variant = EINSUM},
    {"unary_einsum", 1, 1, 0, "% , config = $einsum_config :types",
     .advice = "use stablehlo.reduce and stablehlo.transpose"},
    {0},
};
