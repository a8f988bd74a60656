#include "compiler/import/dumped.h"

#include <string.h>

#include "base/integer.h"
#include "compiler/graph/executable.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/sizes.h"

// The stages are rebuilt in the executable's own graph, with reads in place of loads.
typedef struct {
    Builder builder;
    Executable executable;
    Tensor **contents;    // by the id of a binding or local: what it holds so far
    const Expr **scalars; // by number
    const Expr *row;      // of the stage in hand
    Rewriter rewriter;
} Rebuilder;

bool dumped_is_executable(Bytes file) {
    return bytes_start_with(file, "executable ");
}

static Tensor *add_input(Graph *graph, ElementType type, const char *name, int rank,
                         int64_t length) {
    const Expr *size = length == DYNAMIC_SIZE ? graph_symbol(graph, 0, MAX_DYNAMIC_SIZE)
                                              : expr_size(graph->pool, length);
    return graph_add_input(graph, name, type, (Shape){rank, &size});
}

// A binding is an input if a stage uses it before any has written it. Where no scalar or guard has
// a say, it is as long as what is read of it. Returns 0 if it is no input.
static int64_t input_length(Graph *graph, const Block *stages, const Tensor *binding) {
    int64_t length = 0;
    FOR_EACH (stage, stages->nodes) {
        ExprList parts = node_parts(graph, *stage);
        FOR_EACH (part, parts) {
            if ((*part)->op != OP_LOAD || (*part)->tensor != binding) {
                continue;
            }
            const Expr *address = (*part)->operands[0];
            if (!expr_is((*part)->operands[1], 1) || (address->uses & USES_SYMBOL) ||
                address->max >= MAX_DYNAMIC_SIZE) {
                return DYNAMIC_SIZE;
            }
            length = larger(length, address->max + 1);
        }
        if (tensor_list_find(&(*stage)->results, binding) >= 0) {
            return (*stage)->kind == NODE_SCATTER ? DYNAMIC_SIZE : length;
        }
    }
    return length;
}

static const Expr *rebuild(Rebuilder *rebuilder, const Expr *expr) {
    return expr_rewrite(&rebuilder->rewriter, expr);
}

// A local holds one row, and here all rows.
static const Expr *address_in(Rebuilder *rebuilder, const Tensor *tensor, const Expr *address) {
    ExprPool *pool = rebuilder->builder.pool;
    address = rebuild(rebuilder, address);
    if (tensor_list_find(&rebuilder->executable.locals, tensor) < 0) {
        return address;
    }
    return ADD(address, MULTIPLY(rebuilder->row, rebuild(rebuilder, tensor->shape.dims[0])));
}

static const Expr *scalar_value(const Rebuilder *rebuilder, const Expr *symbol) {
    ExprPool *pool = rebuilder->builder.pool;
    return MINIMUM(MAXIMUM(rebuilder->scalars[symbol->value], expr_size(pool, symbol->min)),
                   expr_size(pool, symbol->max));
}

static const Expr *rebuild_leaf(void *context, const Expr *expr) {
    Rebuilder *rebuilder = context;
    ExprPool *pool = rebuilder->builder.pool;
    if (expr->op == OP_SYMBOL) {
        return scalar_value(rebuilder, expr);
    }
    if (expr->op != OP_LOAD) {
        return NULL;
    }
    const Expr *zero = expr_constant(pool, expr->type, 0);
    Tensor *contents = rebuilder->contents[expr->tensor->id];
    const Expr *address = address_in(rebuilder, expr->tensor, expr->operands[0]);
    const Expr *guard = rebuild(rebuilder, expr->operands[1]);
    return contents ? SELECT(guard, expr_read(pool, contents, &address), zero) : zero;
}

static Shape rebuild_shape(Rebuilder *rebuilder, Shape shape) {
    shape = shape_of(rebuilder->builder.graph, shape.rank, shape.dims);
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = rebuild(rebuilder, shape.dims[i]);
    }
    return shape;
}

// Zeros, as far as the last address that a compute stage writes.
static Tensor *room_for(Builder *builder, ElementType type, Shape domain, const Expr *address,
                        const Expr *guard) {
    ExprPool *pool = builder->pool;
    const Expr *end = SELECT(guard, expr_plus(pool, address, 1), expr_size(pool, 0));
    end = expr_substitute(pool, expr_convert(pool, ELEMENT_I64, end),
                          (Bindings){build_steps(builder, domain)});
    Tensor *length =
        graph_reduce(builder->graph, (Shape){0}, domain, OP_MAXIMUM, CONSTANT(end, 0), end);
    const Expr *size = build_valid_size(builder, build_read_back(builder, length, 0));
    return build_zeros(builder, type, shape_of(builder->graph, 1, &size));
}

static Tensor *store(Rebuilder *rebuilder, const Node *stage, const Tensor *target,
                     Tensor *values) {
    Builder *builder = &rebuilder->builder;
    const Expr *address = address_in(rebuilder, target, stage->position.items[0]);
    const Expr *guard = rebuild(rebuilder, stage->guard);
    Tensor *old = rebuilder->contents[target->id];
    Shape domain = values->shape;
    if (!old && expr_is(guard, 1) &&
        address == shape_address(builder->pool, domain, build_indices(builder, domain))) {
        const Expr *count = shape_count(builder->pool, domain);
        return build_reshape(builder, values, shape_of(builder->graph, 1, &count));
    }
    old = old ? old : room_for(builder, target->type, domain, address, guard);
    Tensor *stored = build_place(builder, old, values, &address);
    stored->node->guard = guard;
    return stored;
}

static void rebuild_stage(Rebuilder *rebuilder, const Node *stage, int row_rank) {
    Builder *builder = &rebuilder->builder;
    rebuilder->rewriter = expr_rewriter(builder->pool, rebuild_leaf, rebuilder);
    Shape domain = rebuild_shape(rebuilder, stage->domain);
    Shape rows = {(int)smaller(row_rank, domain.rank), domain.dims};
    rebuilder->row = shape_address(builder->pool, rows, build_indices(builder, rows));
    Node *node = graph_node(builder->graph, stage->kind);
    node->domain = domain;
    node->steps = rebuild_shape(rebuilder, stage->steps);
    node->ordered = stage->ordered;
    FOR_EACH (fold, stage->folds) {
        Fold copy = {rebuild(rebuilder, fold->initial)};
        copy.item = rebuild(rebuilder, fold->item);
        copy.next = rebuild(rebuilder, fold->next);
        PUSH(builder->arena, &node->folds, copy);
    }
    bool scatters = stage->kind == NODE_SCATTER;
    for (int i = 0; i < stage->results.count; i++) {
        const Tensor *target = stage->results.items[i];
        Tensor *old = rebuilder->contents[target->id];
        PUSH(builder->arena, &node->values, rebuild(rebuilder, stage->values.items[i]));
        node_add_result(builder->graph, node, target->type, scatters ? old->shape : domain);
        if (scatters) {
            PUSH(builder->arena, &node->operands, old);
        }
    }
    if (scatters) {
        PUSH(builder->arena, &node->position, rebuild(rebuilder, stage->position.items[0]));
        node->guard = rebuild(rebuilder, stage->guard);
    }
    for (int i = 0; i < stage->results.count; i++) {
        const Tensor *target = stage->results.items[i];
        Tensor *result = node->results.items[i];
        rebuilder->contents[target->id] =
            scatters ? result : store(rebuilder, stage, target, result);
    }
}

static void add_inputs(Rebuilder *rebuilder, const Block *stages) {
    Graph *graph = rebuilder->builder.graph;
    const Executable *executable = &rebuilder->executable;
    Tensor **scalars = NEW_ARRAY(graph->arena, Tensor *, executable->scalar_count);
    for (int i = 0; i < executable->scalar_count; i++) {
        scalars[i] = add_input(graph, ELEMENT_I64, arena_format(graph->arena, "scalar%d", i), 0, 0);
    }
    FOR_EACH (binding, executable->bindings) {
        int64_t length = input_length(graph, stages, *binding);
        const char *name = arena_format(graph->arena, "binding%d", (*binding)->id);
        rebuilder->contents[(*binding)->id] =
            length ? add_input(graph, (*binding)->type, name, 1, length) : NULL;
    }
    for (int i = 0; i < executable->scalar_count; i++) {
        rebuilder->scalars[i] = build_read_back(&rebuilder->builder, scalars[i], 0);
    }
}

// Each scalar must lie in the range that the executable was compiled for.
static void check_scalars(Rebuilder *rebuilder, const Block *stages) {
    ExprPool *pool = rebuilder->builder.pool;
    FOR_EACH (stage, stages->nodes) {
        ExprList parts = node_parts(rebuilder->builder.graph, *stage);
        expr_list_parts(pool, (*stage)->domain.dims, (*stage)->domain.rank, &parts);
        expr_list_parts(pool, (*stage)->steps.dims, (*stage)->steps.rank, &parts);
        FOR_EACH (part, parts) {
            if ((*part)->op == OP_SYMBOL) {
                const Expr *values[] = {rebuilder->scalars[(*part)->value],
                                        expr_size(pool, (*part)->min),
                                        expr_size(pool, (*part)->max)};
                build_check(&rebuilder->builder,
                            AND(LESS_EQUAL(values[1], values[0]), LESS_EQUAL(values[0], values[2])),
                            "a scalar input is {0}, but must be from {1} to {2}",
                            (ExprList){values, 3});
            }
        }
    }
}

static Status verify(Graph *graph, Error *error) {
    if (graph_verify(graph, error) != STATUS_OK) {
        return FAIL(error, STATUS_INVALID,
                    "the executable is malformed: use the file as `croft dump` wrote it");
    }
    return STATUS_OK;
}

// The stages as a graph that has their tensors already, and in which a scatter updates its results.
static Status verify_stages(Executable *executable, Error *error) {
    Builder builder = builder_start(executable->graph);
    Block *stages = &executable->graph->body;
    tensors_append(&builder, &stages->parameters, executable->bindings);
    tensors_append(&builder, &stages->parameters, executable->locals);
    FOR_EACH (each, stages->nodes) {
        Node *stage = *each;
        FOR_EACH (result, stage->results) {
            if (stage->kind == NODE_SCATTER &&
                tensor_list_find(&executable->bindings, *result) < 0) {
                return FAIL(error, STATUS_INVALID,
                            "the executable is malformed: a scatter must write to a binding, not "
                            "to a local");
            }
        }
        stage->operands = stage->kind == NODE_SCATTER ? stage->results : stage->operands;
    }
    return verify(executable->graph, error);
}

Status dumped_import(Bytes text, Arena *arena, Graph **graph, Error *error) {
    Rebuilder rebuilder = {0};
    Executable *executable = &rebuilder.executable;
    TRY(executable_parse(arena, text, executable, error));
    if (executable->controls.count) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "unsupported executable: one that holds a loop cannot be run by itself");
    }
    TRY(verify_stages(executable, error));
    Graph *rebuilt = executable->graph;
    Block stages = rebuilt->body;
    TensorList written = {0};
    FOR_EACH (binding, executable->bindings) {
        if (executable_writes(executable, *binding)) {
            PUSH(arena, &written, *binding);
        }
    }
    rebuilt->body = (Block){0};
    rebuilt->function = "main";
    rebuilt->symbol_count = executable->scalar_count;
    rebuilder.builder = builder_start(rebuilt);
    rebuilder.contents = NEW_ARRAY(arena, Tensor *, rebuilt->tensor_count);
    rebuilder.scalars = NEW_ARRAY(arena, const Expr *, executable->scalar_count);
    add_inputs(&rebuilder, &stages);
    check_scalars(&rebuilder, &stages);
    FOR_EACH (stage, stages.nodes) {
        rebuild_stage(&rebuilder, *stage, stages_row_rank(stages.nodes.items, stages.nodes.count));
    }
    FOR_EACH (binding, written) {
        graph_add_result(rebuilt, arena_format(arena, "binding%d", (*binding)->id),
                         rebuilder.contents[(*binding)->id]);
    }
    *graph = rebuilt;
    return verify(rebuilt, error);
}
