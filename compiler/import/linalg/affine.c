// The operations of the affine dialect that compute indices.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/linalg/linalg.h"

static void parse_affine(Parser *parser, Operation *op) {
    parser_add_entry(parser, &op->attributes, "map", parse_attribute(parser));
    parse_operand_list(parser, op, "()");
    if (parser_peek(parser) == '[') {
        parse_operand_list(parser, op, "[]");
    }
    parse_dictionary(parser, &op->attributes);
    parser_add_result(parser, op, linalg_index_type(parser->arena));
}

static bool verify_affine(const Operation *op) {
    const AffineMap *map = mlir_attribute(op, "map", ATTRIBUTE_MAP)->map;
    REQUIRE(map && (op->definition->variant ? map->results.count > 0 : map->results.count == 1),
            "its map has the wrong number of results");
    return linalg_check_indices(op, 0, map->argument_count) &&
           mlir_check_result_type(op, 0, linalg_index_type(op->module->arena));
}

// The variant is the Op that combines the map's results.
static TensorList translate_affine(Importer *importer, const Operation *op) {
    const AffineMap *map = mlir_attribute(op, "map", ATTRIBUTE_MAP)->map;
    const Expr **arguments = NEW_ARRAY(importer->arena, const Expr *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++) {
        arguments[i] = linalg_position(importer, op, i);
    }
    const Expr **results = affine_apply(importer->pool, map, arguments);
    for (int i = 1; i < map->results.count; i++) {
        results[0] =
            expr_binary(importer->pool, (Op)op->definition->variant, results[0], results[i]);
    }
    return linalg_index_result(importer, op, results[0]);
}

static void parse_delinearize(Parser *parser, Operation *op) {
    parse_mixed(parser, op, "static_basis", "()");
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    TypeList types = parse_types(parser);
    FOR_EACH (type, types) {
        parser_add_result(parser, op, *type);
    }
}

static void parse_linearize(Parser *parser, Operation *op) {
    parser_accept(parser, "disjoint");
    parse_operand_list(parser, op, "[]");
    parser_expect(parser, "by");
    parse_delinearize(parser, op);
}

// The basis may leave out the size of the first dimension, which is never used.
static bool verify_basis(const Operation *op) {
    int dynamic_count = 0;
    int length = mixed_sizes(op, "static_basis", &dynamic_count).count;
    int leading = op->operands.count - dynamic_count;
    int rank = op->definition->variant ? leading : op->results.count;
    REQUIRE(rank > 0 && rank <= MAX_RANK && (length == rank || length == rank - 1) &&
                (op->definition->variant || leading == 1),
            "its basis does not match its positions");
    for (int i = 0; i < op->results.count; i++) {
        CHECK(mlir_check_result_type(op, i, linalg_index_type(op->module->arena)));
    }
    return linalg_check_indices(op, 0, op->operands.count);
}

// The variant is 1 from a position to its address, and 0 the other way.
static TensorList translate_basis(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    int dynamic_count = 0;
    int length = mixed_sizes(op, "static_basis", &dynamic_count).count;
    int leading = op->operands.count - dynamic_count;
    const Expr **basis =
        mixed_values(importer, op, "static_basis", &(int){leading}, linalg_position);
    const Expr *address = linalg_position(importer, op, 0);
    if (op->definition->variant) {
        for (int i = 1; i < leading; i++) {
            address = ADD(MULTIPLY(address, basis[length - leading + i]),
                          linalg_position(importer, op, i));
        }
        return linalg_index_result(importer, op, address);
    }
    int rank = op->results.count;
    TensorList results = {NEW_ARRAY(importer->arena, Tensor *, rank), rank, rank};
    for (int i = rank - 1; i >= 0; i--) {
        const Expr *size = i ? basis[length - rank + i] : NULL;
        results.items[i] =
            linalg_index_result(importer, op, size ? expr_remainder(pool, address, size) : address)
                .items[0];
        address = size ? DIVIDE(address, size) : address;
    }
    return results;
}

#define AFFINE(name, combiner) \
    {name,                     \
     ANY_COUNT,                \
     1,                        \
     0,                        \
     "*",                      \
     verify_affine,            \
     translate_affine,         \
     .parse = parse_affine,    \
     .traits = TRAIT_SCALARS,  \
     .variant = (combiner)}

const OpDefinition AFFINE_OPS[] = {
    AFFINE("apply", 0),
    AFFINE("min", OP_MINIMUM),
    AFFINE("max", OP_MAXIMUM),
    {"delinearize_index", ANY_COUNT, ANY_COUNT, 0, "% into *", verify_basis, translate_basis,
     .parse = parse_delinearize, .traits = TRAIT_SCALARS},
    {"linearize_index", ANY_COUNT, 1, 0, "*", verify_basis, translate_basis,
     .parse = parse_linearize, .traits = TRAIT_SCALARS, .variant = 1},
    {0},
};
