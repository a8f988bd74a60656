// Softmax and the norms are chains of small nodes over the same rows. As one executable, a row is
// finished while it is in cache, and what lies between the stages never reaches a buffer.
#include "base/integer.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/passes.h"

enum {
    MAX_STAGES = 12,
    // With fewer rows than this, a group is made only if all of it is small.
    ENOUGH_ROWS = 8,
    SMALL_GROUP_POINTS = 32768,
    MIN_ROW_POINTS = 8,
    CPU_LOCAL_BYTES = 256 << 10,
    GPU_LOCAL_BYTES = 8 << 10,
    CPU_BINDINGS = 32,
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
static bool crosses_rows(ExprPool *pool, const Expr *rows, const Expr *address) {
    if (!(address->indices & 1) || (address->indices == 1 && !address->steps)) {
        return false;
    }
    const Expr *stride = polynomial_stride(pool, address, expr_counter(pool, OP_INDEX, 0, rows));
    return stride && expr_is(stride, 1);
}

static bool works_by_rows(Graph *graph, const Group *group, Node *stage, const Expr *rows) {
    if (!stays_in_row(graph->pool, rows, stage->results.items[0], stage->position.items[0])) {
        return false;
    }
    ExprList parts = node_parts(graph, stage);
    FOR_EACH (part, parts) {
        const Tensor *tensor = (*part)->tensor;
        if (tensor && (crosses_rows(graph->pool, rows, (*part)->operands[0]) ||
                       (holds(group, tensor->node) &&
                        !stays_in_row(graph->pool, rows, tensor, (*part)->operands[0])))) {
            return false;
        }
    }
    return true;
}

static bool fits_target(const Grouper *grouper, const Group *group, const Expr *rows) {
    Graph *graph = grouper->graph;
    bool gpu = grouper->target->family == TARGET_VULKAN;
    TensorList bindings = {0};
    int64_t local_bytes = 0;
    for (int i = 0; i < group->count; i++) {
        TensorList inputs = node_inputs(graph, group->nodes[i]);
        FOR_EACH (input, inputs) {
            if (!holds(group, (*input)->node)) {
                tensor_list_include(graph->arena, &bindings, *input);
            }
        }
        FOR_EACH (result, group->nodes[i]->results) {
            const Expr *bytes = expr_divide(graph->pool, tensor_bytes(graph->pool, *result), rows);
            if (!holds(group, grouper->last_users[(*result)->id])) {
                PUSH(graph->arena, &bindings, *result);
            } else if (gpu && !expr_is_constant(bytes)) {
                return false;
            } else {
                // A GPU widens narrow elements in shared memory.
                local_bytes +=
                    expr_estimate(bytes) * ceil_divide(4, element_info((*result)->type)->bytes);
            }
        }
    }
    return local_bytes <= (gpu ? GPU_LOCAL_BYTES : CPU_LOCAL_BYTES) &&
           bindings.count <= (gpu ? grouper->target->bindings : CPU_BINDINGS);
}

static bool is_worthwhile(ExprPool *pool, const Group *group, const Expr *rows) {
    int64_t points = 0;
    int64_t most = 0;
    bool is_static = true;
    for (int i = 0; i < group->count; i++) {
        const Node *node = group->nodes[i];
        points += node_estimate(node);
        most = larger(most, node_estimate(node));
        is_static &= expr_is_constant(shape_count(pool, node->domain)) &&
                     expr_is_constant(shape_count(pool, node->steps));
    }
    int64_t row_count = expr_estimate(rows);
    if (row_count < 1 || (row_count > 1 && most / row_count < MIN_ROW_POINTS)) {
        return false;
    }
    return row_count >= ENOUGH_ROWS || (is_static && points <= SMALL_GROUP_POINTS);
}

static bool try_rows(const Grouper *grouper, Group *group, const Expr *rows) {
    if (!is_worthwhile(grouper->graph->pool, group, rows)) {
        return false;
    }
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

static bool can_be_stage(const Node *node) {
    return node->kind == NODE_COMPUTE && !node->fixed && !node->tile.rows && !node->ordered &&
           node->domain.rank < MAX_LOOPS;
}

static bool try_to_join(const Grouper *grouper, Group *group, Node *node) {
    if (group->count == 0 || group->count == MAX_STAGES || !can_be_stage(node)) {
        return false;
    }
    TensorList inputs = node_inputs(grouper->graph, node);
    bool connected = false;
    FOR_EACH (input, inputs) {
        connected |= holds(group, (*input)->node);
    }
    Group longer = *group;
    longer.nodes[longer.count++] = node;
    bool joins =
        connected &&
        ((group->count > 1 && try_rows(grouper, &longer, group->stages[0]->domain.dims[0])) ||
         try_leading_dimensions(grouper, &longer, node->domain) ||
         try_leading_dimensions(grouper, &longer, group->nodes[0]->domain) ||
         try_rows(grouper, &longer, expr_size(grouper->graph->pool, 1)));
    if (joins) {
        *group = longer;
    }
    return joins;
}

static void close_group(Group *group) {
    for (int i = 0; group->count > 1 && i < group->count; i++) {
        *group->nodes[i] = *group->stages[i];
        group->nodes[i]->joined = i > 0;
    }
    *group = (Group){0};
}

static void group_block(const Grouper *grouper, const Block *block) {
    Group group = {0};
    FOR_EACH (node, block->nodes) {
        if (try_to_join(grouper, &group, *node)) {
            continue;
        }
        close_group(&group);
        if (can_be_stage(*node)) {
            group = (Group){.nodes = {*node}, .count = 1};
        }
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner) {
                group_block(grouper, *inner);
            }
        }
    }
    close_group(&group);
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
