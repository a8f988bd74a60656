// Softmax and the norms are chains of small nodes over the same rows. As one executable, a row is
// finished while it is in cache, and what lies between the stages never reaches a buffer.
#include <assert.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/backend.h"
#include "compiler/graph/executable.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"

enum {
    MAX_STAGES = 12,
    // With fewer rows than this, a group is made only if all of it is small.
    ENOUGH_ROWS = 8,
    SMALL_GROUP_POINTS = 32768,
    MIN_ROW_POINTS = 8,
    LONE_ROW_POINTS = 1 << 17,
    NEARBY_ELEMENTS = 16, // that one vector may hold
    // A contraction joins if its right factor stays in cache while batches of rows pass by it.
    CACHED_FACTOR_BYTES = 400 << 10,
    TYPICAL_BATCH = 32,
    LONE_WINDOW_BYTES = 1 << 20,
};

typedef struct {
    Graph *graph;
    const Target *target;
    const Node **last_users; // by tensor id; NULL if a port or a yield has it
} Grouper;

typedef struct {
    Node *nodes[MAX_STAGES];  // as they stand in the graph
    Node *stages[MAX_STAGES]; // the same, with the row as dimension 0
    int count;
    Shape rows; // where contractions make the row two dimensions
} Group;

// A copy of the node whose first dimension is the row, or NULL if its dimensions do not allow that.
static Node *with_rows(Graph *graph, const Node *node, const Expr *rows) {
    ExprPool *pool = graph->pool;
    Node *stage = node_copy(graph, node);
    const Expr *points = expr_size(pool, 1);
    for (int taken = 0; taken <= node->domain.rank; taken++) {
        const Expr *dims[] = {rows, expr_divide(pool, points, rows)};
        if (expr_multiply(pool, rows, dims[1]) == points) {
            reshape_dimensions(graph, stage, OP_INDEX, 0, taken,
                               (Shape){expr_is(dims[1], 1) ? 1 : 2, dims});
            return stage;
        }
        if (taken < node->domain.rank) {
            points = expr_multiply(pool, points, node->domain.dims[taken]);
        }
    }
    return NULL;
}

static bool stays_in_row(ExprPool *pool, const Expr *rows, const Tensor *tensor,
                         const Expr *address) {
    const Expr *row_length = expr_divide(pool, shape_count(pool, tensor->shape), rows);
    const Expr *start = expr_multiply(pool, expr_counter(pool, OP_INDEX, 0, rows), row_length);
    const Expr *offset = expr_subtract(pool, address, start);
    return expr_is(rows, 1) ||
           (!(offset->indices & 1) && expr_is(expr_within(pool, offset, row_length), 1));
}

static bool holds(const Group *group, const Node *node) {
    for (int i = 0; i < group->count; i++) {
        if (group->nodes[i] == node) {
            return true;
        }
    }
    return false;
}

// Rows that lie side by side in memory are better taken together, as lanes.
static bool crosses_rows(ExprPool *pool, const Node *stage, const Expr *rows, const Expr *address) {
    assert(address);
    if (!(address->indices & 1) || (address->indices == 1 && !address->steps)) {
        return false;
    }
    const Expr *row = expr_counter(pool, OP_INDEX, 0, rows);
    const Expr *first = expr_replace(pool, address, row, expr_size(pool, 0));
    const Expr *apart =
        expr_subtract(pool, expr_replace(pool, address, row, expr_size(pool, 1)), first);
    return expr_is_constant(apart) && apart->value > 0 &&
           (apart->value == 1 || (apart->value < NEARBY_ELEMENTS && address->steps &&
                                  shape_estimate(stage->steps) > 2 * apart->value));
}

static bool works_by_rows(Graph *graph, const Group *group, Node *stage, const Expr *rows) {
    // No stage reads what the last one writes.
    if (stage != group->stages[group->count - 1] &&
        !stays_in_row(graph->pool, rows, stage->results.items[0], stage->position.items[0])) {
        return false;
    }
    ExprList parts = node_parts(graph, stage);
    FOR_EACH (part, parts) {
        // Within a row, a choice by row could not be unrolled.
        const Expr *condition = (*part)->op == OP_SELECT ? (*part)->operands[0] : NULL;
        if (condition && condition->op == OP_EQUAL && condition->indices == 1 &&
            !(condition->uses & USES_TENSOR)) {
            return false;
        }
        const Tensor *tensor = (*part)->tensor;
        if (tensor &&
            ((!stage->tile.rows && crosses_rows(graph->pool, stage, rows, (*part)->operands[0])) ||
             (holds(group, tensor->node) &&
              !stays_in_row(graph->pool, rows, tensor, (*part)->operands[0])))) {
            return false;
        }
    }
    return true;
}

static bool fits_target(const Grouper *grouper, const Group *group, const Expr *rows) {
    Graph *graph = grouper->graph;
    const Target *target = grouper->target;
    const FusionLimits *limits = &pipeline_of(target)->fusion;
    TensorList bindings = {0};
    int64_t local_bytes = 0;
    for (int i = 0; i < group->count; i++) {
        if (limits->suits_rows && !limits->suits_rows(graph, target, group->nodes[i], rows)) {
            return false;
        }
        TensorList inputs = node_inputs(graph, group->nodes[i]);
        FOR_EACH (input, inputs) {
            if (!holds(group, (*input)->node)) {
                tensor_list_include(graph->arena, &bindings, *input);
            }
        }
        // A stage's results share one address, so either all of them stay local or none does.
        bool local = true;
        FOR_EACH (result, group->nodes[i]->results) {
            local &= holds(group, grouper->last_users[(*result)->id]);
        }
        FOR_EACH (result, group->nodes[i]->results) {
            const Expr *bytes = expr_divide(graph->pool, tensor_bytes(graph->pool, *result), rows);
            if (!local) {
                PUSH(graph->arena, &bindings, *result);
            } else if (limits->static_rows && !expr_is_constant(bytes)) {
                return false;
            } else {
                local_bytes += expr_estimate(bytes);
            }
        }
    }
    return local_bytes <= limits->row_bytes &&
           bindings.count <= (target->bindings ? target->bindings : limits->grouped_bindings);
}

static bool is_worthwhile(ExprPool *pool, const Group *group, const Expr *rows) {
    int64_t points = 0;
    int64_t most = 0;
    bool is_static = true;
    for (int i = 0; i < group->count; i++) {
        const Node *node = group->nodes[i];
        points += node_estimate(node);
        most = larger(most, node_estimate(node));
        // The rows of a bucket are few too, and a call that has more spreads them out.
        const Expr *row = expr_divide(pool, shape_count(pool, node->domain), rows);
        is_static &= expr_is_constant(row) && expr_estimate_is_close(pool, rows) &&
                     expr_is_constant(shape_count(pool, node->steps));
    }
    int64_t row_count = expr_estimate(rows);
    if (row_count < 1 || (row_count > 1 && most / row_count < MIN_ROW_POINTS)) {
        return false;
    }
    // A dynamic batch is often 1, and one thread would then have all of a large row.
    if (!expr_is_constant(rows) && polynomial_divisor(rows) < ENOUGH_ROWS &&
        most / row_count > LONE_ROW_POINTS) {
        return false;
    }
    return row_count >= ENOUGH_ROWS || (is_static && points <= SMALL_GROUP_POINTS);
}

static bool try_rows(const Grouper *grouper, Group *group, const Expr *rows) {
    if (!is_worthwhile(grouper->graph->pool, group, rows)) {
        return false;
    }
    assert(group->count > 0 && group->count <= MAX_STAGES);
    for (int i = group->count - 1; i >= 0; i--) {
        if (!group->stages[i] || group->stages[i]->domain.dims[0] != rows) {
            group->stages[i] = with_rows(grouper->graph, group->nodes[i], rows);
        }
        if (!group->stages[i] || !works_by_rows(grouper->graph, group, group->stages[i], rows)) {
            return false;
        }
    }
    return fits_target(grouper, group, rows);
}

// Tries the leading dimensions of `domain` as the row, the most first.
static bool try_leading_dimensions(const Grouper *grouper, Group *group, Shape domain) {
    for (; domain.rank > 0; domain.rank--) {
        if (try_rows(grouper, group, shape_count(grouper->graph->pool, domain))) {
            return true;
        }
    }
    return false;
}

// A tiled contraction's batch and its rows, each as one size.
static Shape contraction_rows(Graph *graph, const Node *node) {
    int first = tile_first_row(node);
    const Expr *batch = shape_count(graph->pool, (Shape){first, node->domain.dims});
    Shape rows = {node->domain.rank - 1 - first, node->domain.dims + first};
    return shape_of(graph, 2, (const Expr *[]){batch, shape_count(graph->pool, rows)});
}

static bool can_be_stage(Graph *graph, const Node *node) {
    if (node->kind != NODE_COMPUTE || node->fixed || node->ordered ||
        node->domain.rank >= MAX_LOOPS - 1) {
        return false;
    }
    if (!node->tile.rows) {
        // Alone, neighbouring windows share loads. That gains more while the result stays in cache.
        bool is_window = node->steps.rank > 1 && node->domain.rank > 2;
        return !is_window || polynomial_divisor(tensor_bytes(graph->pool, node->results.items[0])) >
                                 LONE_WINDOW_BYTES;
    }
    Shape rows = contraction_rows(graph, node);
    int64_t factor = node_estimate(node) / larger(shape_estimate(rows), 1);
    int64_t batches =
        expr_estimate(rows.dims[0]) * ceil_divide(expr_estimate(rows.dims[1]), TYPICAL_BATCH);
    return factor * element_info(node->folds.items[0].next->type)->bytes <= CACHED_FACTOR_BYTES &&
           batches >= ENOUGH_ROWS && expr_estimate(rows.dims[1]) >= ENOUGH_ROWS;
}

static bool reads_group(Graph *graph, const Group *group, Node *node) {
    TensorList inputs = node_inputs(graph, node);
    FOR_EACH (input, inputs) {
        if (holds(group, (*input)->node)) {
            return true;
        }
    }
    return false;
}

// Contractions leave no choice of rows.
static bool try_with_contractions(const Grouper *grouper, Group *group) {
    for (int i = 0; i < group->count; i++) {
        if (group->nodes[i]->tile.rows) {
            Shape rows = contraction_rows(grouper->graph, group->nodes[i]);
            if (group->rows.rank && !shape_equal(group->rows, rows)) {
                return false;
            }
            group->rows = rows;
        }
    }
    return try_rows(grouper, group, shape_count(grouper->graph->pool, group->rows));
}

static bool try_to_join(const Grouper *grouper, Group *group, Node *node) {
    if (group->count == MAX_STAGES || !can_be_stage(grouper->graph, node)) {
        return false;
    }
    assert(group->count > 0 && group->count < MAX_STAGES);
    Group longer = *group;
    longer.nodes[longer.count++] = node;
    bool joins = false;
    if (stages_row_rank(longer.nodes, longer.count) == 2) {
        joins = try_with_contractions(grouper, &longer);
    } else {
        joins =
            (group->count > 1 && try_rows(grouper, &longer, group->stages[0]->domain.dims[0])) ||
            try_leading_dimensions(grouper, &longer, node->domain) ||
            try_leading_dimensions(grouper, &longer, group->nodes[0]->domain) ||
            try_rows(grouper, &longer, expr_size(grouper->graph->pool, 1));
    }
    if (joins) {
        *group = longer;
    }
    return joins;
}

static void close_group(Graph *graph, Group *group) {
    for (int i = 0; group->count > 1 && i < group->count; i++) {
        Node *node = group->nodes[i];
        if (node->tile.rows) {
            // Never through one dimension, so that the right factor stays free of the rows.
            int first = tile_first_row(node);
            reshape_dimensions(graph, node, OP_INDEX, first, node->domain.rank - 1 - first,
                               (Shape){1, group->rows.dims + 1});
            reshape_dimensions(graph, node, OP_INDEX, 0, first, (Shape){1, group->rows.dims});
        } else {
            *node = *group->stages[i];
            if (group->rows.rank) {
                reshape_dimensions(graph, node, OP_INDEX, 0, 1, group->rows);
            }
        }
        node->joined = i > 0;
    }
    *group = (Group){0};
}

static void group_block(const Grouper *grouper, const Block *block) {
    Graph *graph = grouper->graph;
    Group group = {0};
    for (int i = 0; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        bool connected = reads_group(graph, &group, node);
        if (connected && try_to_join(grouper, &group, node)) {
            continue;
        }
        if (!connected && node->kind == NODE_COMPUTE && node->results.items[0]->padded) {
            // Packing for a contraction that may join: it goes before the group.
            Node **first = block->nodes.items + i - group.count;
            memmove((void *)(first + 1), (void *)first, (size_t)group.count * sizeof(Node *));
            *first = node;
            continue;
        }
        close_group(graph, &group);
        if (can_be_stage(graph, node)) {
            group = (Group){.nodes = {node}, .count = 1};
        }
        FOR_EACH (inner, node->blocks) {
            if (*inner && !node->blocks.items[node->blocks.count - 1]->one_kernel) {
                group_block(grouper, *inner);
            }
        }
    }
    close_group(graph, &group);
}

static bool note_uses(void *context, Node *node) {
    const Grouper *grouper = context;
    TensorList inputs = node_inputs(grouper->graph, node);
    FOR_EACH (input, inputs) {
        grouper->last_users[(*input)->id] = node;
    }
    FOR_EACH (block, node->blocks) {
        for (int i = 0; *block && i < (*block)->yields.count; i++) {
            grouper->last_users[(*block)->yields.items[i]->id] = NULL;
        }
    }
    return true;
}

void pass_group(Graph *graph, const Target *target) {
    Grouper grouper = {graph, target, NEW_ARRAY(graph->arena, const Node *, graph->tensor_count)};
    visit_nodes(graph, note_uses, &grouper);
    FOR_EACH (result, graph->results) {
        grouper.last_users[result->tensor->id] = NULL;
    }
    group_block(&grouper, &graph->body);
}
