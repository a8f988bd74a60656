// pack and unpack, which cut some dimensions of a plain tensor into tiles, and join them again.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/linalg/linalg.h"

enum { PACKS = 0, UNPACKS = 1 };

// The operands are the source, the destination, the padding if there is any, and the tile sizes.
static void parse_packing(Parser *parser, Operation *op) {
    parse_operand(parser, op);
    if (parser_accept(parser, "padding_value")) {
        parser_expect(parser, "(");
        parse_operand(parser, op);
        parser_expect(parser, ":");
        parse_operand_type(parser, op, 1);
        parser_expect(parser, ")");
    }
    static const char *const LISTS[] = {"outer_dims_perm", "inner_dims_pos"};
    for (size_t i = 0; i < COUNT_OF(LISTS); i++) {
        if (parser_accept(parser, LISTS[i])) {
            parser_expect(parser, "=");
            parser_add_entry(parser, &op->attributes, LISTS[i], parse_bare_attribute(parser));
        }
    }
    parser_expect(parser, "inner_tiles");
    parser_expect(parser, "=");
    parse_mixed(parser, op, "static_inner_tiles", "[]");
    parser_expect(parser, "into");
    parse_operand(parser, op);
    for (int i = op->operands.count - 1; i > 1; i--) {
        MlirValue *destination = op->operands.items[i];
        op->operands.items[i] = op->operands.items[i - 1];
        op->operands.items[i - 1] = destination;
    }
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    parse_operand_type(parser, op, 0);
    parser_expect(parser, "->");
    parser_add_result(parser, op, parse_type(parser));
}

typedef struct {
    int plain, packed; // operands
    Integers order;    // the plain dimension that each outer one belongs to
    Integers tiled;    // and each inner one
    Integers tiles;
    int first_tile; // operand
} Packing;

static Packing packing_of(const Operation *op) {
    int plain = op->definition->variant == UNPACKS;
    int dynamic_count = 0;
    Packing packing = {plain, !plain, mlir_integers_or(op, "outer_dims_perm", 0, 0),
                       mlir_integers(op, "inner_dims_pos"),
                       mixed_sizes(op, "static_inner_tiles", &dynamic_count)};
    packing.first_tile = op->operands.count - dynamic_count;
    if (!packing.order.count) {
        packing.order = integers_range(op->module->arena, 0, operand_type(op, plain)->dims.count);
    }
    return packing;
}

static bool verify_packing(const Operation *op) {
    REQUIRE(op->operands.count >= 2, "it must have a source and a destination");
    Packing packing = packing_of(op);
    int rank = operand_type(op, packing.plain)->dims.count;
    bool padded = packing.first_tile == 3 && packing.plain == 0;
    CHECK(linalg_check_tensor(op, operand_type(op, 0), "source") &&
          linalg_check_tensor(op, operand_type(op, 1), "destination") &&
          linalg_check_indices(op, 2 + padded, op->operands.count - packing.first_tile) &&
          (!padded || linalg_check_element(op, operand_type(op, 2), operand_type(op, 0))) &&
          mlir_check_same_element(op, 0, 1) && mlir_check_result_type(op, 0, operand_type(op, 1)) &&
          mlir_check_length(op, "outer_dims_perm", packing.order, rank) &&
          mlir_check_axes(op, "outer_dims_perm", packing.order, rank) &&
          mlir_check_axes(op, "inner_dims_pos", packing.tiled, rank) &&
          mlir_check_length(op, "inner_tiles", packing.tiles, packing.tiled.count));
    REQUIRE(operand_type(op, packing.packed)->dims.count == rank + packing.tiled.count,
            "the packed tensor must have rank %d", rank + packing.tiled.count);
    return true;
}

// The size of a tile along each plain dimension, after checking that the tiles cover the tensor.
static const Expr **tile_sizes(Importer *importer, const Operation *op, const Packing *packing) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Shape plain = importer_tensor(importer, op, packing->plain)->shape;
    Shape packed = importer_tensor(importer, op, packing->packed)->shape;
    int next = packing->first_tile;
    const Expr **stated = mixed_values(importer, op, "static_inner_tiles", &next, linalg_size);
    const Expr **tiles = NEW_ARRAY(importer->arena, const Expr *, plain.rank);
    for (int outer = 0; outer < plain.rank; outer++) {
        int64_t axis = packing->order.items[outer];
        int inner = integers_find(packing->tiled, axis);
        tiles[axis] =
            inner < 0 ? expr_size(pool, 1)
                      : build_equal_size(builder, packed.dims[plain.rank + inner], stated[inner]);
        const Expr *sizes[] = {MULTIPLY(packed.dims[outer], tiles[axis]), plain.dims[axis]};
        bool exact = packing->plain == 0 && packing->first_tile == 2;
        build_check(builder, exact ? EQUAL(sizes[1], sizes[0]) : LESS_EQUAL(sizes[1], sizes[0]),
                    "tiles of {0} elements in all do not fit a dimension of size {1}",
                    (ExprList){sizes, 2});
    }
    return tiles;
}

static Tensor *move_pack(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Packing packing = packing_of(op);
    const Expr **tiles = tile_sizes(importer, op, &packing);
    Tensor *source = importer_tensor(importer, op, 0);
    Shape domain = importer_tensor(importer, op, 1)->shape;
    const Expr **indices = build_indices(builder, domain);
    const Expr *position[MAX_LOOPS];
    const Expr *inside = expr_boolean(pool, true);
    for (int outer = 0; outer < source->shape.rank; outer++) {
        int64_t axis = packing.order.items[outer];
        int inner = integers_find(packing.tiled, axis);
        position[axis] = MULTIPLY(indices[outer], tiles[axis]);
        if (inner >= 0) {
            position[axis] = ADD(position[axis], indices[source->shape.rank + inner]);
        }
        inside = AND(inside, LESS(position[axis], source->shape.dims[axis]));
    }
    const Expr *value = build_read(builder, source, position);
    if (packing.first_tile == 3) {
        value = SELECT(inside, value, build_read(builder, importer_tensor(importer, op, 2), NULL));
    }
    return graph_map(builder->graph, domain, value);
}

static Tensor *move_unpack(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    Packing packing = packing_of(op);
    const Expr **tiles = tile_sizes(importer, op, &packing);
    Shape domain = importer_tensor(importer, op, 1)->shape;
    const Expr **indices = build_indices(importer->builder, domain);
    const Expr *position[MAX_LOOPS];
    for (int outer = 0; outer < domain.rank; outer++) {
        int64_t axis = packing.order.items[outer];
        position[outer] = DIVIDE(indices[axis], tiles[axis]);
    }
    for (int inner = 0; inner < packing.tiled.count; inner++) {
        int64_t axis = packing.tiled.items[inner];
        position[domain.rank + inner] = expr_remainder(pool, indices[axis], tiles[axis]);
    }
    return build_view(importer->builder, importer_tensor(importer, op, 0), domain, position);
}

const OpDefinition LINALG_PACKING_OPS[] = {
    {"pack", ANY_COUNT, 1, 0, "*", verify_packing, .move = move_pack, .parse = parse_packing,
     .traits = TRAIT_SCALARS, .variant = PACKS},
    {"unpack", ANY_COUNT, 1, 0, "*", verify_packing, .move = move_unpack, .parse = parse_packing,
     .traits = TRAIT_SCALARS, .variant = UNPACKS},
    {0},
};
