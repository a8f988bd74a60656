// Branches and loops over regions.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/mlir/common.h"

bool mlir_check_branches(const Operation *op) {
    TypeList results = mlir_value_types(op->module->arena, op->results);
    REQUIRE(op->regions.count > 0, "it must have a branch");
    for (int i = 0; i < op->regions.count; i++) {
        CHECK(mlir_check_region(op, arena_format(op->module->arena, "branch %d", i),
                                op->regions.items[i], (TypeList){0}, results));
    }
    return true;
}

// Within an expression, every branch is computed and one is selected.
static TensorList select_branches(Importer *importer, const Operation *op, Tensor *index,
                                  TensorList arguments) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    int last = op->regions.count - 1;
    TensorList chosen = importer_region(importer, op, op->regions.items[last], arguments);
    for (int branch = 0; branch < last; branch++) {
        TensorList own = importer_region(importer, op, op->regions.items[branch], arguments);
        const Expr *taken = IS(build_read(builder, index, NULL), branch);
        for (int i = 0; i < chosen.count; i++) {
            Shape shape = chosen.items[i]->shape;
            const Expr **position = build_indices(builder, shape);
            chosen.items[i] = graph_map(builder->graph, shape,
                                        SELECT(taken, build_read(builder, own.items[i], position),
                                               build_read(builder, chosen.items[i], position)));
        }
    }
    return chosen;
}

// Whether a branch's result can have the shape of the first branch's, in terms of older symbols.
static bool shapes_can_meet(ExprPool *pool, Shape first, Shape other, int symbol_count) {
    ExprList parts = {0};
    expr_list_parts(pool, first.dims, first.rank, &parts);
    bool possible = true;
    FOR_EACH (part, parts) {
        possible &= (*part)->op != OP_SYMBOL || (*part)->value < symbol_count;
    }
    for (int i = 0; i < first.rank; i++) {
        possible &= !expr_is(EQUAL(first.dims[i], other.dims[i]), 0);
    }
    return possible;
}

static TensorList build_branches(Importer *importer, const Operation *op, const Expr *number,
                                 TensorList arguments) {
    Builder *builder = importer->builder;
    Graph *graph = builder->graph;
    Block *outer = graph->block;
    int symbol_count = graph->symbol_count;
    Node *node = graph_node(graph, NODE_CASE);
    node->size = number;
    bool meet = true;
    FOR_EACH (region, op->regions) {
        Block *block = build_enter_block(builder, (TensorList){0});
        PUSH(importer->arena, &node->blocks, block);
        TensorList yields = importer_region(importer, op, *region, arguments);
        for (int i = 0; i < yields.count; i++) {
            if (node->blocks.count == 1) {
                node_add_result(graph, node, yields.items[i]->type, yields.items[i]->shape);
            }
            Shape shape = node->results.items[i]->shape;
            meet &= shapes_can_meet(importer->pool, shape, yields.items[i]->shape, symbol_count);
            PUSH(importer->arena, &block->yields, build_conform(builder, yields.items[i], shape));
        }
    }
    graph->block = outer;
    if (!meet && importer->module->report.status == STATUS_OK) {
        return importer_unsupported(
            importer, op, "%s whose results' shapes depend on the branch: pad them to one",
            op->name);
    }
    return tensors_range(node->results, 0, node->results.count);
}

TensorList mlir_branches(Importer *importer, const Operation *op, Tensor *index,
                         TensorList arguments) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    if (index->type == ELEMENT_I1) {
        const Expr *second = NOT(build_read(builder, index, NULL));
        index = build_scalar(builder, expr_convert(pool, ELEMENT_I32, second));
    }
    const Expr *number = build_known_value(builder, index, 0);
    if (number && expr_is_constant(number)) {
        bool inside = number->value >= 0 && number->value < op->regions.count;
        const Region *region = op->regions.items[inside ? number->value : op->regions.count - 1];
        return importer_region(importer, op, region, arguments);
    }
    if (importer->scalar) {
        return select_branches(importer, op, index, arguments);
    }
    return build_branches(importer, op, number ? number : build_read_back(builder, index, 0),
                          arguments);
}

TensorList mlir_translate_while(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    TensorList initial = importer_all_operands(importer, op);
    Block *outer = builder->graph->block;
    Block *condition = build_enter_block(builder, initial);
    condition->yields = importer_region(importer, op, op->regions.items[0], condition->parameters);
    FOR_EACH (verdict, condition->yields) {
        *verdict = (*verdict)->shape.rank ? build_reshape(builder, *verdict, (Shape){0}) : *verdict;
    }
    builder->graph->block = outer;
    OpenLoop loop = build_loop_while(builder, condition, initial);
    TensorList yields = importer_region(importer, op, op->regions.items[1], loop.carried);
    return build_loop_end(builder, &loop, yields);
}
