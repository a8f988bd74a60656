// Masks and biases. One that follows from positions is worked out with each score, or looked up by
// the distance from query to key. So it takes no memory for each pair of them.
#include "compiler/passes/attention.h"

enum {
    MOST_EXPANSIONS = 64,
    CHEAP_COST = 12, // for each score: a table would save little
    MOST_COST = 40,
};

// Two sets of counters. What depends on both has an element for each query and key.
typedef struct {
    uint32_t queries; // indices
    uint32_t key_indices, key_steps;
    int first_table; // tensors from this id on are tables, and stay
} Pairs;

static bool is_pairwise(const Expr *expr, Pairs pairs) {
    return (expr->indices & pairs.queries) &&
           ((expr->indices & pairs.key_indices) || (expr->steps & pairs.key_steps));
}

static ExprList parts_of(ExprPool *pool, const Expr *expr) {
    ExprList parts = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    return parts;
}

static int pairwise_cost(ExprPool *pool, const Expr *expr, Pairs pairs) {
    ExprList parts = parts_of(pool, expr);
    int cost = 0;
    FOR_EACH (part, parts) {
        bool gathers = false;
        for (int i = 0; (*part)->tensor && i < (*part)->count; i++) {
            const Expr *position = (*part)->operands[i];
            gathers |= (position->uses & USES_TENSOR) && is_pairwise(position, pairs);
        }
        cost += gathers ? MOST_COST : 0;
        cost += is_pairwise(*part, pairs) ? expr_cost(&(ExprList){part, 1}) : 0;
    }
    return cost;
}

typedef const Expr *Expansion(Graph *graph, const Expr *read, Pairs pairs);

// Replaces the pairwise reads of maps, and those in what replaces them, until none is left.
static const Expr *expand(Graph *graph, const Expr *expr, Pairs pairs, Expansion *expansion) {
    for (int round = 0; round < MOST_EXPANSIONS; round++) {
        ExprList parts = parts_of(graph->pool, expr);
        const Expr *value = NULL;
        for (int i = parts.count - 1; i >= 0 && !value; i--) {
            const Expr *read = parts.items[i];
            bool expands =
                read->tensor && read->tensor->id < pairs.first_table && is_pairwise(read, pairs);
            value = expands ? expansion(graph, read, pairs) : NULL;
            expr = value ? expr_replace(graph->pool, expr, read, value) : expr;
        }
        if (!value) {
            break;
        }
    }
    return expr;
}

// What a read stands for, if it is of a scatter that only assigns to a corner of its operand, as
// `mask[..., :length] = x` does. Otherwise NULL.
static const Expr *read_through_assignment(ExprPool *pool, const Expr *read) {
    const Node *node = read->tensor->node;
    if (!node || node->kind != NODE_SCATTER || node->results.count != 1) {
        return NULL;
    }
    const Expr *counters[2][MAX_LOOPS] = {0};
    const Expr *is_inside = expr_boolean(pool, true);
    int found = 0;
    for (int i = 0; i < read->count; i++) {
        const Expr *at = node->position.items[i];
        const Expr *extent = expr_size(pool, 1);
        if ((at->op == OP_INDEX || at->op == OP_STEP) && !counters[at->op == OP_STEP][at->value]) {
            counters[at->op == OP_STEP][at->value] = read->operands[i];
            extent = at->operands[0];
            found++;
        } else if (!expr_is(at, 0)) {
            return NULL;
        }
        if (extent != read->tensor->shape.dims[i]) {
            is_inside = expr_and(pool, is_inside, expr_less(pool, read->operands[i], extent));
        }
    }
    if (found != node->domain.rank + node->steps.rank) {
        return NULL;
    }
    const Expr *old = expr_read(pool, node->operands.items[0], read->operands);
    Bindings moved = {counters[0], counters[1], &old};
    if (node->guard) {
        is_inside = expr_and(pool, is_inside, expr_substitute(pool, node->guard, moved));
    }
    return expr_select(pool, is_inside, expr_substitute(pool, node->values.items[0], moved), old);
}

static const Expr *expand_map(Graph *graph, const Expr *read, Pairs pairs) {
    (void)pairs;
    const Expr *value = attention_read_through(graph->pool, read);
    return value ? value : read_through_assignment(graph->pool, read);
}

// If a costly map depends on two of its dimensions only through their difference, as T5's bias
// does, adds a table over that distance, and returns the read of it. Otherwise NULL.
static const Expr *tabulate(Graph *graph, const Expr *read, int query, int key, int first_table) {
    ExprPool *pool = graph->pool;
    Shape shape = read->tensor->shape;
    Pairs own = {1U << query, 1U << key, .first_table = first_table};
    const Expr *value = expand(graph, read_in_place(pool, read->tensor), own, expand_map);
    const Expr **moved = shape_counters(pool, OP_INDEX, shape);
    moved[query] = expr_plus(pool, moved[query], 1);
    moved[key] = expr_plus(pool, moved[key], 1);
    if (pairwise_cost(pool, value, own) <= CHEAP_COST ||
        expr_substitute(pool, value, (Bindings){moved}) != value) {
        return NULL;
    }
    const Expr *position[MAX_LOOPS];
    const Expr *dims[MAX_LOOPS];
    int rank = 0;
    for (int i = 0; i < shape.rank; i++) {
        if (i != query && i != key) {
            position[rank] = read->operands[i];
            dims[rank] = shape.dims[i];
            moved[i] = expr_counter(pool, OP_INDEX, rank++, shape.dims[i]);
        }
    }
    const Expr *zero = expr_size(pool, 0);
    const Expr *last_key = expr_plus(pool, shape.dims[key], -1);
    dims[rank] = expr_maximum(pool, expr_add(pool, shape.dims[query], last_key), zero);
    position[rank] =
        expr_add(pool, expr_subtract(pool, read->operands[query], read->operands[key]), last_key);
    const Expr *distance =
        expr_subtract(pool, expr_counter(pool, OP_INDEX, rank, dims[rank]), last_key);
    moved[query] = expr_maximum(pool, distance, zero);
    moved[key] = expr_subtract(pool, moved[query], distance);
    Tensor *table = graph_map(graph, shape_of(graph, rank + 1, dims),
                              expr_substitute(pool, value, (Bindings){moved}));
    return expr_read(pool, table, position);
}

static const Expr *expand_or_tabulate(Graph *graph, const Expr *read, Pairs pairs) {
    const Expr *value = expand_map(graph, read, pairs);
    const Expr *lookup = NULL;
    for (int key = 0; value && key < read->count; key++) {
        for (int query = 0; !lookup && query < read->count; query++) {
            const Expr *const *at = read->operands;
            if (query != key && (at[query]->indices & pairs.queries) &&
                (at[key]->steps & pairs.key_steps)) {
                lookup = tabulate(graph, read, query, key, pairs.first_table);
            }
        }
    }
    return lookup ? lookup : value;
}

void attention_inline_masks(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    Attention *attention = &node->attention;
    uint32_t queries = attention->query->indices & ~attention->key->indices;
    Pairs pairs = {queries, 0, 1U << ATTENTION_KEYS, graph->tensor_count};
    ExprList parts = parts_of(pool, attention->score);
    FOR_EACH (read, parts) {
        const Expr *value =
            (*read)->tensor ? expand(graph, *read, pairs, expand_or_tabulate) : *read;
        if (value != *read && pairwise_cost(pool, value, pairs) <= MOST_COST) {
            attention->score = expr_replace(pool, attention->score, *read, value);
        }
    }
}
