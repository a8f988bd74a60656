// Operations that cut a box out of a tensor, or put one into another.
#include "base/integer.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/hlo/hlo.h"
#include "compiler/import/mlir/parser.h"

static const char *const SLICE_LISTS[] = {"start_indices", "limit_indices", "strides"};
static const char *const PAD_LISTS[] = {"edge_padding_low", "edge_padding_high",
                                        "interior_padding"};

// `[start:limit:stride, ...]`, where a stride of 1 is left out.
static void parse_ranges(Parser *parser, Operation *op) {
    Attribute *lists[3];
    for (int i = 0; i < 3; i++) {
        lists[i] = attribute_create(parser, ATTRIBUTE_LIST);
        parser_add_entry(parser, &op->attributes, SLICE_LISTS[i], lists[i]);
    }
    parser_expect(parser, "[");
    while (parser_more(parser, lists[0]->entries.count, "]")) {
        attribute_append(parser, lists[0], attribute_of_integer(parser, parse_integer(parser)));
        parser_expect(parser, ":");
        attribute_append(parser, lists[1], attribute_of_integer(parser, parse_integer(parser)));
        int64_t stride = parser_accept(parser, ":") ? parse_integer(parser) : 1;
        attribute_append(parser, lists[2], attribute_of_integer(parser, stride));
    }
}

static bool read_lists(const Operation *op, const char *const *names, Integers *lists) {
    for (int i = 0; i < 3; i++) {
        lists[i] = mlir_integers(op, names[i]);
        CHECK(mlir_check_length(op, names[i], lists[i], operand_type(op, 0)->dims.count));
    }
    return true;
}

// Three lists with an entry for each dimension: attributes, or else the last three operands.
static void list_values(Importer *importer, const Operation *op, const char *const *names,
                        const Expr **lists[3]) {
    for (int i = 0; i < 3; i++) {
        if (op->operands.count > 3) {
            Tensor *list = importer_tensor(importer, op, op->operands.count - 3 + i);
            lists[i] = build_size_values(importer->builder, list).items;
        } else {
            lists[i] = build_shape(importer->builder, mlir_integers(op, names[i])).dims;
        }
    }
}

static bool check_list_operands(const Operation *op) {
    const Type *operand = operand_type(op, 0);
    int rank = operand->dims.count;
    for (int i = op->operands.count - 3; i < op->operands.count; i++) {
        CHECK(mlir_check_size_vector(op, i, rank));
    }
    return mlir_check_result(op, 0, integers_repeat(op->module->arena, rank, DYNAMIC_SIZE),
                             operand->element);
}

static bool verify_slice(const Operation *op) {
    const Type *operand = operand_type(op, 0);
    Integers lists[3];
    CHECK(read_lists(op, SLICE_LISTS, lists));
    CHECK(mlir_check_at_least(op, "strides", lists[2], 1));
    Integers dims = {0};
    for (int i = 0; i < operand->dims.count; i++) {
        int64_t start = lists[0].items[i];
        int64_t limit = lists[1].items[i];
        int64_t size = operand->dims.items[i];
        REQUIRE(start >= 0 && start <= limit && (limit <= size || size == DYNAMIC_SIZE),
                "%" PRId64 ":%" PRId64 " is not a range within dimension %d of %s", start, limit, i,
                type_text(op, operand));
        PUSH(op->module->arena, &dims, ceil_divide(limit - start, lists[2].items[i]));
    }
    return mlir_check_result(op, 0, dims, operand->element);
}

static Tensor *move_slice(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *tensor = importer_tensor(importer, op, 0);
    const Expr **lists[3];
    list_values(importer, op, SLICE_LISTS, lists);
    const Expr *zero = expr_size(pool, 0);
    Shape shape = shape_of(builder->graph, tensor->shape.rank, tensor->shape.dims);
    for (int i = 0; i < shape.rank; i++) {
        const Expr *values[] = {lists[0][i], lists[1][i], lists[2][i], shape.dims[i]};
        const Expr *length = SUBTRACT(lists[1][i], lists[0][i]);
        build_check(builder,
                    AND(AND(LESS_EQUAL(zero, length), LESS_EQUAL(length, shape.dims[i])),
                        LESS(zero, lists[2][i])),
                    "the slice {0}:{1}:{2} does not fit in a dimension of size {3}",
                    (ExprList){values, 4});
        // JAX writes dynamic_slice this way where its sizes are symbolic, and counts on the clamp.
        const Expr *last_start = SUBTRACT(shape.dims[i], length);
        if (op->operands.count > 1) {
            lists[0][i] = MAXIMUM(MINIMUM(lists[0][i], last_start), zero);
        } else {
            build_check(builder, LESS_EQUAL(lists[0][i], last_start),
                        "the slice {0}:{1}:{2} ends past a dimension of size {3}",
                        (ExprList){values, 4});
        }
        const Expr *rounded = expr_plus(pool, ADD(length, lists[2][i]), -1);
        shape.dims[i] = MAXIMUM(DIVIDE(rounded, lists[2][i]), zero);
    }
    return build_slice(builder, tensor, shape, lists[0], lists[2]);
}

static bool check_padding_value(const Operation *op) {
    return mlir_check_scalar(op, 1, ANY_ELEMENT) && mlir_check_same_element(op, 0, 1);
}

static bool verify_pad(const Operation *op) {
    const Type *operand = operand_type(op, 0);
    Integers lists[3];
    CHECK(check_padding_value(op) && read_lists(op, PAD_LISTS, lists));
    CHECK(mlir_check_at_least(op, "interior_padding", lists[2], 0));
    Integers dims = {0};
    for (int i = 0; i < operand->dims.count; i++) {
        bool negative = false;
        PUSH(op->module->arena, &dims,
             hlo_padded_size(operand->dims.items[i], lists[2].items[i] + 1,
                             lists[0].items[i] + lists[1].items[i], &negative));
        REQUIRE(!negative, "the negative padding of dimension %d is larger than that dimension", i);
    }
    return mlir_check_result(op, 0, dims, operand->element);
}

static bool verify_dynamic_pad(const Operation *op) {
    return check_padding_value(op) && check_list_operands(op);
}

static Tensor *move_pad(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Tensor *tensor = importer_tensor(importer, op, 0);
    const Expr **lists[3];
    list_values(importer, op, PAD_LISTS, lists);
    Padding padding[MAX_RANK];
    for (int i = 0; i < tensor->shape.rank; i++) {
        const Expr *interior = build_valid_size(builder, lists[2][i]);
        padding[i] = (Padding){lists[0][i], lists[1][i], expr_plus(importer->pool, interior, 1)};
    }
    return build_pad(builder, tensor, padding,
                     build_read(builder, importer_tensor(importer, op, 1), NULL));
}

static bool verify_concatenate(const Operation *op) {
    REQUIRE(op->operands.count > 0, "it must have an operand");
    const Type *first = operand_type(op, 0);
    int64_t axis = mlir_integer(op, "dimension");
    CHECK(mlir_check_axis(op, "dimension", axis, first->dims.count));
    Integers dims = integers_copy(op->module->arena, first->dims);
    for (int i = 1; i < op->operands.count; i++) {
        Integers other = operand_type(op, i)->dims;
        int64_t before = dims.items[axis];
        dims.items[axis] = DYNAMIC_SIZE;
        REQUIRE(mlir_shapes_agree(dims, other),
                "operand %d is %s, which differs from %s outside dimension %" PRId64, i,
                type_text(op, operand_type(op, i)), type_text(op, first), axis);
        CHECK(mlir_check_same_element(op, 0, i));
        for (int other_axis = 0; other_axis < dims.count; other_axis++) {
            dims.items[other_axis] = larger(dims.items[other_axis], other.items[other_axis]);
        }
        dims.items[axis] = hlo_add_sizes(before, other.items[axis]);
    }
    return mlir_check_result(op, 0, dims, first->element);
}

// The operands from `first` are a start for each dimension, and a slice of `sizes` fits.
static bool check_starts(const Operation *op, int first, Integers sizes) {
    Integers dims = operand_type(op, 0)->dims;
    REQUIRE(sizes.count == dims.count, "the slice has rank %d, and the operand has rank %d",
            sizes.count, dims.count);
    REQUIRE(op->operands.count - first == dims.count,
            "it has %d start indices, and the operand has rank %d", op->operands.count - first,
            dims.count);
    for (int i = 0; i < dims.count; i++) {
        CHECK(mlir_check_scalar(op, first + i, INTEGERS));
        CHECK(mlir_check_same_element(op, first, first + i));
        REQUIRE(dims.items[i] == DYNAMIC_SIZE || sizes.items[i] <= dims.items[i],
                "a slice of size %" PRId64 " does not fit in dimension %d, of size %" PRId64,
                sizes.items[i], i, dims.items[i]);
    }
    return true;
}

static const Expr **starts_from(Importer *importer, const Operation *op, int first) {
    TensorList starts = importer_operands(importer, op, first, op->operands.count - first);
    return build_read_each(importer->builder, starts, NULL).items;
}

static bool verify_dynamic_slice(const Operation *op) {
    REQUIRE(op->operands.count > 0, "it must have an operand");
    Integers sizes = mlir_integers(op, "slice_sizes");
    return mlir_check_at_least(op, "slice_sizes", sizes, 0) && check_starts(op, 1, sizes) &&
           mlir_check_result(op, 0, sizes, operand_type(op, 0)->element);
}

static Tensor *move_dynamic_slice(Importer *importer, const Operation *op) {
    return build_dynamic_slice(importer->builder, importer_tensor(importer, op, 0),
                               starts_from(importer, op, 1),
                               build_shape(importer->builder, mlir_integers(op, "slice_sizes")));
}

static bool verify_update_slice(const Operation *op) {
    REQUIRE(op->operands.count > 1, "it must have an operand and an update");
    return mlir_check_same_element(op, 0, 1) && check_starts(op, 2, operand_type(op, 1)->dims) &&
           mlir_check_result_type(op, 0, operand_type(op, 0));
}

static Tensor *move_update_slice(Importer *importer, const Operation *op) {
    return build_update_slice(importer->builder, importer_tensor(importer, op, 0),
                              importer_tensor(importer, op, 1), starts_from(importer, op, 2));
}

const OpDefinition HLO_SLICE_OPS[] = {
    {"slice", 1, 1, 0, "% * :types", verify_slice, .move = move_slice, .parse = parse_ranges},
    {"real_dynamic_slice", 4, 1, 0, "% :types", check_list_operands, .move = move_slice},
    {"pad", 2, 1, 0,
     "% , low = $edge_padding_low , high = $edge_padding_high , interior = $interior_padding "
     ":types",
     verify_pad, .move = move_pad},
    {"dynamic_pad", 5, 1, 0, "% :types", verify_dynamic_pad, .move = move_pad},
    {"concatenate", ANY_COUNT, 1, 0, "% , dim = $dimension :types", verify_concatenate,
     .move = mlir_move_concatenation, .detail = "dimension"},
    {"dynamic_slice", ANY_COUNT, 1, 0, "% , sizes = $slice_sizes :types", verify_dynamic_slice,
     .move = move_dynamic_slice},
    {"dynamic_update_slice", ANY_COUNT, 1, 0, "% :types", verify_update_slice,
     .move = move_update_slice},
    {0},
};
