#include "compiler/plan/outline.h"

#include "base/integer.h"
#include "compiler/graph/polynomial.h"

// A slice's start counts in these units where it can, so that a GPU knows its alignment.
enum { START_UNIT = 16 };

// A tensor that the stages touch.
typedef struct {
    Tensor *tensor;
    Tensor *outlined;                        // in the executable
    int64_t lowest, highest, least_constant; // over its addresses
    // Added to its addresses before they move into the executable, and after.
    const Expr *shift_before, *shift_after;
} Operand;

typedef struct {
    Graph *graph;
    const Target *target;
    Outline outline;
    LIST(Operand) operands;
    ExprList symbols; // the executable's, one for each scalar
    bool folds;       // in some stage
    Executable executable;
    Rewriter rewriter;
} Outliner;

static Operand *operand_of(Outliner *outliner, Tensor *tensor) {
    FOR_EACH (operand, outliner->operands) {
        if (operand->tensor == tensor) {
            return operand;
        }
    }
    PUSH(outliner->graph->arena, &outliner->operands,
         (Operand){tensor, .lowest = INT64_MAX, .highest = INT64_MIN, .least_constant = INT64_MAX});
    return &outliner->operands.items[outliner->operands.count - 1];
}

static void note_access(Outliner *outliner, Tensor *tensor, const Expr *address) {
    Operand *operand = operand_of(outliner, tensor);
    operand->lowest = smaller(operand->lowest, address->min);
    operand->highest = larger(operand->highest, address->max);
    operand->least_constant = smaller(operand->least_constant, polynomial_constant(address));
}

static void note_loads(Outliner *outliner, ExprList parts) {
    FOR_EACH (part, parts) {
        if ((*part)->tensor) {
            note_access(outliner, (*part)->tensor, (*part)->operands[0]);
        }
    }
}

static void find_operands(Outliner *outliner, Node *stage) {
    note_loads(outliner, node_parts(outliner->graph, stage));
    FOR_EACH (result, stage->results) {
        note_access(outliner, *result, stage->position.items[0]);
    }
}

// Only a symbol's sign and width are kept, so that its exact range makes no new executable. The
// folds of a bucket of sizes are scheduled for that bucket, while its maps serve all buckets.
static const Expr *add_scalar(Outliner *outliner, const Expr *size, int64_t min, int64_t max) {
    int64_t widest = max <= INT32_MAX && min >= INT32_MIN ? INT32_MAX : INT64_MAX;
    int64_t typical = outliner->folds ? size->typical : 0;
    min = min < 0 ? -widest - 1 : smaller(min, size->typical == typical);
    const Expr *symbol =
        expr_typical_symbol(outliner->executable.graph->pool, outliner->symbols.count, min,
                            typical ? max : widest, typical);
    PUSH(outliner->graph->arena, &outliner->outline.scalars, size);
    PUSH(outliner->graph->arena, &outliner->symbols, symbol);
    return symbol;
}

static const Expr *move(Outliner *outliner, const Expr *expr) {
    return expr_rewrite(&outliner->rewriter, expr);
}

static const Expr *move_address(Outliner *outliner, const Operand *operand, const Expr *address) {
    if (operand->shift_before) {
        address = expr_add(outliner->graph->pool, address, operand->shift_before);
    }
    address = move(outliner, address);
    return operand->shift_after
               ? expr_add(outliner->executable.graph->pool, address, operand->shift_after)
               : address;
}

static const Expr *move_symbol(Outliner *outliner, const Expr *symbol) {
    for (int i = 0; i < outliner->symbols.count; i++) {
        if (outliner->outline.scalars.items[i] == symbol) {
            return outliner->symbols.items[i];
        }
    }
    return add_scalar(outliner, symbol, symbol->min, symbol->max);
}

// Builds the same expression in the executable's own pool.
static const Expr *move_rule(void *context, const Expr *expr) {
    Outliner *outliner = context;
    ExprPool *pool = outliner->executable.graph->pool;
    if (expr->op == OP_CONSTANT) {
        return expr_constant(pool, expr->type, (Scalar)expr->value);
    }
    if (expr->op == OP_SYMBOL) {
        return move_symbol(outliner, expr);
    }
    if (expr->op == OP_LOAD) {
        const Operand *operand = operand_of(outliner, expr->tensor);
        const Expr *address = move_address(outliner, operand, expr->operands[0]);
        return expr_load(pool, operand->outlined, address, move(outliner, expr->operands[1]));
    }
    if (expr->count == 0) {
        return expr_leaf(pool, expr->op, expr->type, (int)expr->value);
    }
    const Expr *operands[3] = {0};
    for (int i = 0; i < expr->count; i++) {
        operands[i] = move(outliner, expr->operands[i]);
    }
    return expr->op < OP_ADD ? expr_counter(pool, expr->op, (int)expr->value, operands[0])
                             : expr_apply(pool, expr->op, expr->type, operands);
}

static Shape move_shape(Outliner *outliner, Shape shape) {
    Shape moved = shape_of(outliner->executable.graph, shape.rank, shape.dims);
    for (int i = 0; i < shape.rank; i++) {
        moved.dims[i] = move(outliner, shape.dims[i]);
    }
    return moved;
}

static Tensor *add_outlined(Outliner *outliner, Operand *operand, const Expr *size,
                            TensorList *list) {
    Graph *inner = outliner->executable.graph;
    operand->outlined =
        graph_tensor(inner, operand->tensor->type, move_shape(outliner, (Shape){1, &size}));
    operand->outlined->padded = operand->tensor->padded;
    PUSH(inner->arena, list, operand->outlined);
    return operand->outlined;
}

// Where a small part of a tensor is touched, the part's start becomes a scalar.
static void add_binding(Outliner *outliner, Operand *operand, bool may_shift) {
    ExprPool *pool = outliner->graph->pool;
    const Expr *count = shape_count(pool, operand->tensor->shape);
    const Expr *bytes = tensor_bytes(pool, operand->tensor);
    int64_t limit = outliner->target->binding_bytes;
    bool in_segments = limit && expr_is_constant(bytes) && bytes->value > limit;
    add_outlined(outliner, operand, in_segments ? count : expr_size(pool, 0),
                 &outliner->executable.bindings);
    PUSH(outliner->graph->arena, &outliner->outline.bindings, operand->tensor);
    int64_t start = operand->least_constant;
    if (may_shift && expr_is_constant(count) && start >= 0 &&
        operand->highest - operand->lowest < count->value / 2) {
        int64_t unit = start % START_UNIT == 0 ? START_UNIT : 1;
        const Expr *symbol = add_scalar(outliner, expr_size(pool, start / unit), 0, count->value);
        operand->shift_before = expr_size(pool, -start);
        operand->shift_after = expr_times(outliner->executable.graph->pool, symbol, unit);
    }
}

static void add_local(Outliner *outliner, Operand *operand, Shape rows) {
    ExprPool *pool = outliner->graph->pool;
    const Expr *length =
        expr_divide(pool, shape_count(pool, operand->tensor->shape), shape_count(pool, rows));
    const Expr *row = shape_address(pool, rows, shape_counters(pool, OP_INDEX, rows));
    const Expr *start = expr_multiply(pool, row, length);
    operand->shift_before = expr_times(pool, start, -1);
    add_outlined(outliner, operand, length, &outliner->executable.locals);
}

static void add_stage(Outliner *outliner, const Node *stage) {
    Graph *inner = outliner->executable.graph;
    Node *moved = node_copy(inner, stage);
    moved->domain = move_shape(outliner, stage->domain);
    moved->steps = move_shape(outliner, stage->steps);
    moved->position.count = 0;
    node_rewrite(inner, moved, &outliner->rewriter);
    PUSH(inner->arena, &moved->position,
         move_address(outliner, operand_of(outliner, stage->results.items[0]),
                      stage->position.items[0]));
    FOR_EACH (result, moved->results) {
        *result = operand_of(outliner, *result)->outlined;
    }
    PUSH(inner->arena, &inner->body.nodes, moved);
}

Outline outline_stages(Graph *graph, const Target *target, const StoragePlan *storage,
                       Node *const *stages, int count, Controls controls) {
    SCOPED(Arena) arena = {0};
    Outliner outliner = {.graph = graph, .target = target};
    outliner.executable.graph = graph_create(&arena, "");
    for (int i = 0; i < count; i++) {
        find_operands(&outliner, stages[i]);
        outliner.folds |= stages[i]->steps.rank > 0;
    }
    FOR_EACH (control, controls) {
        ExprList parts = {0};
        expr_list_parts(graph->pool, &control->value, 1, &parts);
        note_loads(&outliner, parts);
    }
    outliner.rewriter = expr_rewriter(graph->pool, move_rule, &outliner);
    Shape rows = {controls.count ? 0 : stages_row_rank(stages, count), stages[0]->domain.dims};
    outliner.executable.rows =
        move(&outliner, rows.rank ? rows.dims[0] : expr_size(graph->pool, 1));
    FOR_EACH (operand, outliner.operands) {
        // The results of one stage share one address.
        const Node *writer = operand->tensor->node;
        if (storage_of(storage, operand->tensor)) {
            add_binding(&outliner, operand,
                        !controls.count && (writer != stages[0] || writer->results.count == 1));
        }
    }
    FOR_EACH (operand, outliner.operands) {
        if (!operand->outlined) {
            add_local(&outliner, operand, rows);
        }
    }
    for (int i = 0; i < count; i++) {
        add_stage(&outliner, stages[i]);
    }
    FOR_EACH (control, controls) {
        Control moved = *control;
        moved.value = move(&outliner, control->value);
        moved.symbol = move(&outliner, control->symbol);
        PUSH(&arena, &outliner.executable.controls, moved);
    }
    outliner.executable.scalar_count = outliner.symbols.count;
    SCOPED(Buffer) text = {0};
    executable_print(&outliner.executable, &text);
    outliner.outline.text = (Bytes){arena_copy(graph->arena, text.data, text.size), text.size};
    return outliner.outline;
}
