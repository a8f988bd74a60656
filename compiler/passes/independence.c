// Proves that the rows of a call are independent: that row r of each result is what a call with
// only row r of the inputs would give. A server may then join requests, and split the results.
//
// The graph is read in two ways: for a call of one row, and for one of any greater number. In the
// second, each read of a tensor that has rows must be of the reader's own row, and is restated as a
// read within that row. A node keeps rows apart if both readings then give the same expressions.
// So neither the number of rows nor a row's own number can matter. No input is taken to be empty.
#include "artifacts/plan.h"
#include "compiler/graph/polynomial.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/passes/passes.h"

enum {
    FIRST_OWN_SYMBOL = 1 << 28, // no graph has so many
    MOST_GUESSES = 4,
    SPLIT_COUNTERS = 3,
};

typedef enum {
    SHARED,  // it is the same for every row
    BY_ROWS, // position (outer * rows + row) * inner + i along its axis belongs to `row`
    WORST,   // it comes from a maximum over all rows, and only a check may take it
    MIXED,   // a scalar that may depend on the rows in any way; likewise
} Kind;

typedef struct {
    Kind kind;
    int axis;
    const Expr *outer, *inner; // the extents
} Layout;

// An expression in a call of one row, and in one of many.
typedef struct {
    const Expr *one, *many;
} Readings;

typedef struct {
    Graph *graph;
    ExprPool *pool;
    const Expr *rows;  // a symbol that is at least 2
    Readings *symbols; // by number; {0} for one that stands for itself
    Layout *layouts;   // by tensor id
    const Node *fault;
} Proof;

// One of the two readings of a node, where the counter of its rows is split.
typedef struct {
    const Proof *proof;
    bool many;
    Op op;                // of that counter
    int number;           // likewise
    const Expr *position; // what it becomes; NULL if there is none
    const Expr *row;
    bool takes_worst;
    bool writes; // the node is a scatter
    bool failed;
    Rewriter rewriter;
} Reader;

static const Expr *within_row(Reader *reader, const Layout *layout, const Expr *position) {
    ExprPool *pool = reader->proof->pool;
    const Expr *rows = reader->proof->rows;
    if (expr_is(layout->outer, 1) && reader->row && !reader->writes &&
        !(position->uses & USES_TENSOR)) {
        // What lies outside the row would lie outside the tensor of one row, and may be any value.
        return expr_subtract(pool, position, expr_multiply(pool, reader->row, layout->inner));
    }
    const Expr *run = expr_divide(pool, position, layout->inner);
    const Expr *rest = expr_remainder(pool, position, layout->inner);
    if (expr_is(layout->outer, 1)) {
        reader->failed |= run != reader->row;
        return rest;
    }
    reader->failed |= expr_remainder(pool, run, rows) != reader->row;
    return expr_add(pool, expr_multiply(pool, expr_divide(pool, run, rows), layout->inner), rest);
}

static const Expr *restate_read(Reader *reader, const Expr *read) {
    const Layout *layout = &reader->proof->layouts[read->tensor->id];
    reader->failed |= layout->kind == MIXED || (layout->kind == WORST && !reader->takes_worst);
    if (layout->kind != BY_ROWS || !reader->many) {
        return NULL;
    }
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < read->count; i++) {
        position[i] = expr_rewrite(&reader->rewriter, read->operands[i]);
        position[i] = i == layout->axis ? within_row(reader, layout, position[i]) : position[i];
    }
    return expr_read(reader->proof->pool, read->tensor, position);
}

static const Expr *restate(void *context, const Expr *expr) {
    Reader *reader = context;
    if (expr->op == OP_SYMBOL) {
        Readings meaning = reader->proof->symbols[expr->value];
        return reader->many ? meaning.many : meaning.one;
    }
    if (reader->position && expr->op == reader->op && expr->value == reader->number) {
        return reader->position;
    }
    // Exporters work positions out in i64, which the simplifier cannot see through.
    if (expr->op == OP_CONVERT && expr->type == ELEMENT_INDEX && !(expr->uses & USES_TENSOR)) {
        const Expr *lifted = build_lift_positions(&(Builder){.pool = reader->proof->pool}, expr);
        return lifted == expr ? NULL : expr_rewrite(&reader->rewriter, lifted);
    }
    return expr->op == OP_READ ? restate_read(reader, expr) : NULL;
}

static const Expr *read_with(Reader *reader, const Expr *expr) {
    reader->rewriter = expr_rewriter(reader->proof->pool, restate, reader);
    return expr_rewrite(&reader->rewriter, expr);
}

static Readings read_size(const Proof *proof, const Expr *size) {
    const Expr *one = read_with(&(Reader){proof}, size);
    return (Readings){one, read_with(&(Reader){proof, .many = true}, size)};
}

static bool same_readings(Readings a, Readings b) {
    return a.one == b.one && a.many == b.many;
}

// Whether the number of rows makes no difference to a size, which may be NULL.
static bool is_steady(const Proof *proof, const Expr *size) {
    Readings readings = read_size(proof, size);
    return readings.one == readings.many;
}

// At most one dimension may grow with the rows, and only in proportion. Its rows are taken to be
// outermost.
static bool find_layout(const Proof *proof, Shape shape, Layout *layout) {
    *layout = (Layout){SHARED};
    for (int i = 0; i < shape.rank; i++) {
        Readings size = read_size(proof, shape.dims[i]);
        if (size.one == size.many) {
            continue;
        }
        if (layout->kind == BY_ROWS ||
            size.many != expr_multiply(proof->pool, size.one, proof->rows)) {
            return false;
        }
        *layout = (Layout){BY_ROWS, i, expr_size(proof->pool, 1), size.one};
    }
    return true;
}

static bool same_layout(const Layout *a, const Layout *b) {
    return a->kind == b->kind && a->axis == b->axis && a->outer == b->outer && a->inner == b->inner;
}

static void split_counter(Reader *reader, const Node *node, const Layout *layout) {
    ExprPool *pool = reader->proof->pool;
    const Expr *rows = reader->many ? reader->proof->rows : expr_size(pool, 1);
    int first = node->domain.rank;
    const Expr *outer = expr_counter(pool, OP_INDEX, first, layout->outer);
    reader->row = expr_counter(pool, OP_INDEX, first + 1, rows);
    const Expr *inner = expr_counter(pool, OP_INDEX, first + 2, layout->inner);
    const Expr *run = expr_add(pool, expr_multiply(pool, outer, rows), reader->row);
    reader->position = expr_add(pool, expr_multiply(pool, run, layout->inner), inner);
    reader->number = layout->axis;
}

// `layout` is that of the node's indices or steps, as `op` says.
static bool readings_agree(const Proof *proof, Node *node, Op op, const Layout *layout,
                           bool takes_worst) {
    Graph *graph = proof->graph;
    ExprSlots slots = {0};
    node_slots(graph, node, &slots);
    // A scatter must write its own row, just as a read must read it.
    const Expr *written = NULL;
    if (node->kind == NODE_SCATTER) {
        written = expr_read(proof->pool, node->operands.items[0], node->position.items);
        PUSH(graph->arena, &slots, &written);
    }
    const Expr **alone = NEW_ARRAY(graph->arena, const Expr *, slots.count);
    for (int many = 0; many < 2; many++) {
        Reader reader = {proof, many, op, .takes_worst = takes_worst, .writes = written};
        if (layout->kind == BY_ROWS) {
            split_counter(&reader, node, layout);
        }
        reader.rewriter = expr_rewriter(proof->pool, restate, &reader);
        for (int i = 0; i < slots.count; i++) {
            const Expr **slot = slots.items[i];
            if (written && layout->kind == BY_ROWS && slot >= node->position.items &&
                slot < node->position.items + node->position.count) {
                continue;
            }
            const Expr *reading = expr_rewrite(&reader.rewriter, *slot);
            if (reader.failed || (many && reading != alone[i])) {
                return false;
            }
            alone[i] = reading;
        }
    }
    return true;
}

// A reshape may have merged other dimensions into that of the rows, on either side of them.
static bool settle_layout(const Proof *proof, Node *node, Op op, Layout *layout) {
    ExprPool *pool = proof->pool;
    if (node->domain.rank + SPLIT_COUNTERS > MAX_LOOPS) {
        return false;
    }
    if (readings_agree(proof, node, op, layout, false)) {
        return true;
    }
    if (layout->kind != BY_ROWS || expr_is(layout->inner, 1)) {
        return false;
    }
    const Expr *whole = layout->inner;
    ExprList inners = {0};
    PUSH(proof->graph->arena, &inners, expr_size(pool, 1));
    TensorList inputs = node_inputs(proof->graph, node);
    FOR_EACH (input, inputs) {
        if (proof->layouts[(*input)->id].kind == BY_ROWS) {
            PUSH(proof->graph->arena, &inners, proof->layouts[(*input)->id].inner);
        }
    }
    FOR_EACH (inner, inners) {
        layout->inner = *inner;
        layout->outer = expr_divide(pool, whole, *inner);
        if (expr_multiply(pool, layout->outer, *inner) == whole &&
            readings_agree(proof, node, op, layout, false)) {
            return true;
        }
    }
    return false;
}

static bool all_have(const Proof *proof, TensorList tensors, const Layout *layout) {
    FOR_EACH (tensor, tensors) {
        if (!same_layout(&proof->layouts[(*tensor)->id], layout)) {
            return false;
        }
    }
    return true;
}

// A check of indices takes the greatest of them, which passes only if that of each row does.
static bool finds_worst(const Proof *proof, Node *node, Layout *steps) {
    if (steps->kind == SHARED) {
        return node->folds.count == 0 && readings_agree(proof, node, OP_STEP, steps, true);
    }
    return node->folds.count == 1 && !node->ordered &&
           node->folds.items[0].next->op == OP_MAXIMUM &&
           settle_layout(proof, node, OP_STEP, steps);
}

static bool prove_kernel(const Proof *proof, Node *node) {
    Layout layout;
    Layout steps;
    if (!find_layout(proof, node->domain, &layout) || !find_layout(proof, node->steps, &steps)) {
        return false;
    }
    if (steps.kind != SHARED || !settle_layout(proof, node, OP_INDEX, &layout)) {
        if (node->kind != NODE_COMPUTE || node->domain.rank > 0) {
            return false;
        }
        layout = (Layout){finds_worst(proof, node, &steps) ? WORST : MIXED};
    }
    if (node->kind == NODE_SCATTER) {
        Layout updated = proof->layouts[node->operands.items[0]->id];
        if (updated.kind != layout.kind || !all_have(proof, node->operands, &updated)) {
            return false;
        }
        layout = updated;
    }
    FOR_EACH (result, node->results) {
        proof->layouts[(*result)->id] = layout;
    }
    return true;
}

// It may fail for many rows where each would pass alone, since a server then calls them apart.
static bool prove_assertion(const Proof *proof, const Node *node) {
    Readings guard = read_size(proof, node->guard);
    if (guard.one == guard.many || expr_is(guard.one, 1)) {
        return true;
    }
    if (node->guard->op != OP_LESS || node->guard->operands[0]->type != ELEMENT_INDEX) {
        return false;
    }
    Readings margin = read_size(
        proof, expr_subtract(proof->pool, node->guard->operands[1], node->guard->operands[0]));
    return polynomial_at_most(proof->pool, margin.many, margin.one);
}

// Whether it is a check, as build_bounds_check makes them, of indices that follow from sizes alone
// and are in range for one row.
static bool passes_alone(const Proof *proof, const Node *check) {
    ExprPool *pool = proof->pool;
    Node *furthest = check->operands.items[0]->node;
    TensorList inputs = furthest ? node_inputs(proof->graph, furthest) : (TensorList){0};
    const Node *search = inputs.count == 1 ? inputs.items[0]->node : NULL;
    if (!search || search->domain.rank > 0 || search->folds.count != 1 ||
        search->values.items[0]->op != OP_STATE || furthest->values.count != 1) {
        return false;
    }
    const Expr *low = check->values.items[0];
    const Expr *found = expr_bitcast(pool, ELEMENT_I64, expr_read(pool, inputs.items[0], NULL));
    const Fold *fold = search->folds.items;
    if (furthest->values.items[0] != expr_add(pool, found, expr_convert(pool, ELEMENT_I64, low)) ||
        fold->next->op != OP_MAXIMUM || !expr_is(fold->initial, 0) || !fold->item ||
        fold->item->op != OP_BITCAST || fold->item->uses & USES_TENSOR) {
        return false;
    }
    const Expr *distance =
        read_size(proof, expr_convert(pool, ELEMENT_INDEX, fold->item->operands[0])).one;
    const Expr *room = read_size(proof, expr_subtract(pool, check->values.items[1], low)).one;
    return polynomial_at_most(pool, expr_size(pool, 0), distance) &&
           polynomial_at_most(pool, expr_plus(pool, distance, 1), room);
}

static bool prove_check(const Proof *proof, const Node *node) {
    return (proof->layouts[node->operands.items[0]->id].kind != MIXED &&
            is_steady(proof, node->values.items[0]) && is_steady(proof, node->values.items[1])) ||
           passes_alone(proof, node);
}

static bool prove_block(Proof *proof, const Block *block);

static void copy_layouts(const Proof *proof, TensorList from, TensorList to) {
    for (int i = 0; i < to.count; i++) {
        proof->layouts[to.items[i]->id] = proof->layouts[from.items[i]->id];
    }
}

static bool layouts_match(const Proof *proof, TensorList a, TensorList b) {
    for (int i = 0; i < a.count; i++) {
        if (!same_layout(&proof->layouts[a.items[i]->id], &proof->layouts[b.items[i]->id])) {
            return false;
        }
    }
    return true;
}

static bool prove_loop(Proof *proof, const Node *node) {
    const Block *condition = node->blocks.items[0];
    const Block *body = node->blocks.items[1];
    if (condition) {
        copy_layouts(proof, node->operands, condition->parameters);
        if (!prove_block(proof, condition) ||
            !all_have(proof, condition->yields, &(Layout){SHARED})) {
            return false;
        }
    }
    copy_layouts(proof, node->operands, body->parameters);
    copy_layouts(proof, node->operands, node->results);
    return is_steady(proof, node->size) && prove_block(proof, body) &&
           layouts_match(proof, body->yields, node->operands);
}

// A block's yields may have other shapes than the results, which must not move their rows.
static bool yields_keep_shapes(const Proof *proof, const Node *node, const Block *block) {
    for (int i = 0; i < node->values.count; i++) {
        proof->symbols[node->values.items[i]->value] = read_size(proof, block->sizes.items[i]);
    }
    for (int i = 0; i < node->results.count; i++) {
        Shape yielded = block->yields.items[i]->shape;
        Shape shape = node->results.items[i]->shape;
        const Layout *layout = &proof->layouts[block->yields.items[i]->id];
        int fixed_rank = layout->kind == BY_ROWS ? layout->axis + 1 : 0;
        if (shape.rank < fixed_rank) {
            return false;
        }
        for (int axis = 0; axis < shape.rank; axis++) {
            Readings size = read_size(proof, shape.dims[axis]);
            if (axis < fixed_rank ? !same_readings(size, read_size(proof, yielded.dims[axis]))
                                  : size.one != size.many) {
                return false;
            }
        }
    }
    return true;
}

// A size that a case defines may depend on the rows only if every block makes it the same.
static bool settle_case_size(const Proof *proof, const Node *node, int number) {
    Readings first = read_size(proof, node->blocks.items[0]->sizes.items[number]);
    bool agree = true;
    bool steady = true;
    FOR_EACH (block, node->blocks) {
        Readings size = read_size(proof, (*block)->sizes.items[number]);
        agree &= same_readings(size, first);
        steady &= size.one == size.many;
    }
    proof->symbols[node->values.items[number]->value] = agree ? first : (Readings){0};
    return agree || steady;
}

static bool prove_case(Proof *proof, const Node *node) {
    bool holds = is_steady(proof, node->size);
    TensorList first = node->blocks.items[0]->yields;
    FOR_EACH (block, node->blocks) {
        holds = holds && prove_block(proof, *block) && yields_keep_shapes(proof, node, *block) &&
                layouts_match(proof, (*block)->yields, first);
    }
    for (int i = 0; holds && i < node->values.count; i++) {
        holds = settle_case_size(proof, node, i);
    }
    copy_layouts(proof, first, node->results);
    return holds;
}

static bool prove_node(Proof *proof, Node *node) {
    switch (node->kind) {
    case NODE_INPUT:
    case NODE_WEIGHT:
        return true;
    case NODE_COMPUTE:
    case NODE_SCATTER:
    case NODE_ATTENTION:
        return prove_kernel(proof, node);
    case NODE_WHILE:
        return prove_loop(proof, node);
    case NODE_CASE:
        return prove_case(proof, node);
    case NODE_SIZE:
        return all_have(proof, node->operands, &(Layout){SHARED});
    case NODE_ASSERT:
        return prove_assertion(proof, node);
    case NODE_CHECK:
        return prove_check(proof, node);
    case NODE_ALIAS:
        copy_layouts(proof, node->operands, node->results);
        return true;
    case NODE_SEED: // what a row draws depends on its place
    case NODE_REUSE:
        break;
    }
    return false;
}

static bool prove_block(Proof *proof, const Block *block) {
    FOR_EACH (node, block->nodes) {
        if (!prove_node(proof, *node)) {
            proof->fault = proof->fault ? proof->fault : *node;
            return false;
        }
    }
    return true;
}

static bool is_listed(ExprList list, const Expr *expr) {
    FOR_EACH (item, list) {
        if (*item == expr) {
            return true;
        }
    }
    return false;
}

// Stands for one of the graph's symbols, with the bounds that it has in this proof.
static Readings narrowed(ExprPool *pool, int64_t number, int64_t min, int64_t max) {
    const Expr *symbol = expr_symbol(pool, FIRST_OWN_SYMBOL + 1 + (int)number, min, max);
    return (Readings){symbol, symbol};
}

// One that does not depend on the rows stays short.
static void read_abbreviations(const Proof *proof) {
    ExprList sizes = proof->graph->abbreviations;
    for (int i = 0; i < sizes.count; i++) {
        Readings size = read_size(proof, sizes.items[i]);
        if (size.one) {
            bool is_long = size.one == size.many && size.one->count > 0;
            proof->symbols[i] =
                is_long ? narrowed(proof->pool, i, size.one->min, size.one->max) : size;
        }
    }
}

static Proof start_proof(Graph *graph, ExprList sizes, ExprList counts) {
    ExprPool *pool = graph->pool;
    int64_t most_rows = INDEX_LIMIT;
    FOR_EACH (count, counts) {
        most_rows = (*count)->max < most_rows ? (*count)->max : most_rows;
    }
    Proof proof = {graph, pool, expr_symbol(pool, FIRST_OWN_SYMBOL, 2, most_rows),
                   NEW_ARRAY(graph->arena, Readings, graph->symbol_count),
                   NEW_ARRAY(graph->arena, Layout, graph->tensor_count)};
    FOR_EACH (each, sizes) {
        const Expr *size = *each;
        if (is_listed(counts, size)) {
            proof.symbols[size->value] = (Readings){expr_size(pool, 1), proof.rows};
        } else if (size->min < 1 && size->max > 0) {
            proof.symbols[size->value] = narrowed(pool, size->value, 1, size->max);
        }
    }
    read_abbreviations(&proof);
    return proof;
}

// `counts` are those of the inputs' `sizes` that are taken to be the number of rows.
static bool try_guess(Graph *graph, ExprList sizes, ExprList counts) {
    Proof proof = start_proof(graph, sizes, counts);
    __typeof__(graph->row_axes) axes = {0};
    FOR_EACH (port, graph->arguments) {
        Layout *layout = &proof.layouts[port->tensor->id];
        if (!find_layout(&proof, port->tensor->shape, layout)) {
            return false;
        }
        if (port->tensor->node->kind == NODE_INPUT) {
            PUSH(graph->arena, &axes, layout->kind == BY_ROWS ? layout->axis : PLAN_NO_AXIS);
        }
    }
    if (!prove_block(&proof, &graph->body)) {
        graph->mixing_line = graph->mixing_line ? graph->mixing_line : proof.fault->location.line;
        return false;
    }
    FOR_EACH (port, graph->results) {
        const Layout *layout = &proof.layouts[port->tensor->id];
        if (port->rank || layout->kind == WORST || layout->kind == MIXED ||
            (layout->kind == BY_ROWS && !expr_is(layout->outer, 1))) {
            return false;
        }
        PUSH(graph->arena, &axes, layout->kind == BY_ROWS ? layout->axis : PLAN_NO_AXIS);
    }
    graph->row_axes = axes;
    graph->mixing_line = 0;
    return true;
}

static bool may_count_rows(const Expr *size) {
    return size->op == OP_SYMBOL && size->min <= 1 && size->max > 1;
}

// Inputs seldom say that their batches are one size, so the first guess takes a size from each.
static ExprList guess_from_each_input(Graph *graph) {
    ExprList counts = {0};
    FOR_EACH (port, graph->arguments) {
        Shape shape = port->tensor->shape;
        const Expr *first = NULL;
        bool has_count = false;
        for (int i = shape.rank - 1; i >= 0; i--) {
            first = may_count_rows(shape.dims[i]) ? shape.dims[i] : first;
            has_count |= is_listed(counts, shape.dims[i]);
        }
        if (first && !has_count) {
            PUSH(graph->arena, &counts, first);
        }
    }
    return counts;
}

void pass_independence(Graph *graph, const Target *target) {
    (void)target;
    ExprList sizes = {0};
    FOR_EACH (port, graph->arguments) {
        for (int i = 0; i < port->tensor->shape.rank; i++) {
            const Expr *size = port->tensor->shape.dims[i];
            if (size->op == OP_SYMBOL && !is_listed(sizes, size)) {
                PUSH(graph->arena, &sizes, size);
            }
        }
    }
    ExprList counts = guess_from_each_input(graph);
    bool proved = counts.count == 0 || try_guess(graph, sizes, counts);
    for (int i = 0; !proved && i < sizes.count && i < MOST_GUESSES; i++) {
        bool was_tried = counts.count == 1 && counts.items[0] == sizes.items[i];
        proved = !was_tried && may_count_rows(sizes.items[i]) &&
                 try_guess(graph, sizes, (ExprList){&sizes.items[i], 1});
    }
}
