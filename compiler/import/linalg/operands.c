// Sizes, positions and types, as linalg and the dialects around it write them.
#include <stdlib.h>

#include "compiler/import/decompose/sizes.h"
#include "compiler/import/linalg/linalg.h"

void parse_mixed(Parser *parser, Operation *op, const char *name, const char *brackets) {
    Attribute *list = attribute_create(parser, ATTRIBUTE_LIST);
    parser_expect(parser, (char[]){brackets[0], '\0'});
    while (parser_more(parser, list->entries.count, brackets + 1)) {
        int64_t value = MIXED_OPERAND;
        if (parser_peek(parser) == '%') {
            parse_operand(parser, op);
        } else {
            value = parse_integer(parser);
        }
        attribute_append(parser, list, attribute_of_integer(parser, value));
    }
    parser_add_entry(parser, &op->attributes, name, list);
}

const Type *linalg_index_type(Arena *arena) {
    Type *index = arena_copy(arena, mlir_scalar_type(arena, ELEMENT_I64), sizeof(Type));
    index->name = "index";
    return index;
}

Integers mixed_sizes(const Operation *op, const char *name, int *operand_count) {
    Integers sizes = {0};
    EntryList entries = mlir_attribute(op, name, ATTRIBUTE_LIST)->entries;
    FOR_EACH (entry, entries) {
        int64_t value = entry->value->integer;
        if (entry->value->kind != ATTRIBUTE_INTEGER ||
            (value != MIXED_OPERAND && llabs(value) > MAX_ELEMENTS)) {
            mlir_invalid(op, "%s must be a list of integers up to 2^44", name);
            value = 0;
        }
        *operand_count += value == MIXED_OPERAND;
        PUSH(op->module->arena, &sizes, value == MIXED_OPERAND ? DYNAMIC_SIZE : value);
    }
    return sizes;
}

bool linalg_check_tensor(const Operation *op, const Type *type, const char *what) {
    REQUIRE(type->kind == TYPE_TENSOR, "its %s is %s, but must be a tensor", what,
            type_text(op, type));
    return true;
}

bool linalg_check_indices(const Operation *op, int first, int count) {
    REQUIRE(op->operands.count == first + count, "it has %d operands, and must have %d",
            op->operands.count, first + count);
    for (int i = first; i < first + count; i++) {
        REQUIRE(mlir_types_equal(operand_type(op, i), linalg_index_type(op->module->arena)),
                "operand %d is %s, but must be an index", i, type_text(op, operand_type(op, i)));
    }
    return true;
}

bool linalg_check_dynamic_sizes(const Operation *op, int first) {
    int count = 0;
    FOR_EACH (size, result_type(op, 0)->dims) {
        count += *size == DYNAMIC_SIZE;
    }
    return linalg_check_indices(op, first, count);
}

bool linalg_check_element(const Operation *op, const Type *scalar, const Type *tensor) {
    REQUIRE(tensor->kind == TYPE_TENSOR && mlir_types_equal(scalar, tensor->element),
            "%s is not the element type of %s", type_text(op, scalar), type_text(op, tensor));
    return true;
}

const Expr *linalg_position(Importer *importer, const Operation *op, int operand) {
    return build_position_value(importer->builder, importer_tensor(importer, op, operand));
}

const Expr *linalg_signed_size(Importer *importer, const Operation *op, int operand) {
    return build_size_value(importer->builder, importer_tensor(importer, op, operand), 0);
}

const Expr *linalg_size(Importer *importer, const Operation *op, int operand) {
    return build_valid_size(importer->builder, linalg_signed_size(importer, op, operand));
}

const Expr **mixed_values(Importer *importer, const Operation *op, const char *name, int *next,
                          IndexReader *read) {
    EntryList entries = mlir_attribute(op, name, ATTRIBUTE_LIST)->entries;
    const Expr **values = NEW_ARRAY(importer->arena, const Expr *, entries.count);
    for (int i = 0; i < entries.count; i++) {
        int64_t value = entries.items[i].value->integer;
        values[i] = value == MIXED_OPERAND ? read(importer, op, (*next)++)
                                           : expr_size(importer->pool, value);
    }
    return values;
}

Shape linalg_result_shape(Importer *importer, const Operation *op, int first) {
    Integers dims = result_type(op, 0)->dims;
    Shape shape = build_shape(importer->builder, dims);
    for (int i = 0; i < dims.count; i++) {
        if (dims.items[i] == DYNAMIC_SIZE) {
            shape.dims[i] = linalg_size(importer, op, first++);
        }
    }
    return shape;
}

TensorList linalg_index_result(Importer *importer, const Operation *op, const Expr *value) {
    value = expr_convert(importer->pool, result_type(op, 0)->stored, value);
    return tensors_of(importer->builder, build_scalar(importer->builder, value));
}
