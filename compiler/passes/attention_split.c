// Decoding has too few queries to keep a device busy. So its keys are split, as in split-K: each
// split gives the states of its own softmax, and a second node combines those.
#include <float.h>

#include "base/integer.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/attention.h"

enum { MOST_SPLITS = 64 };

typedef struct {
    Graph *graph;
    const Target *target;
    const AttentionSplitting *splitting;
} Splitter;

// Makes the dimensions in `mask` one, of this number, and returns its extent. With `by_size`, long
// ones vary slowest, so that the heads which share keys lie together and the tokens stay in order.
static const Expr *gather(ExprPool *pool, Shape old, uint32_t mask, bool by_size, int number,
                          const Expr **indices) {
    const Expr *dims[MAX_LOOPS];
    int origins[MAX_LOOPS];
    Shape gathered = {0, dims};
    for (int i = 0; i < old.rank; i++) {
        if (!(mask >> i & 1)) {
            continue;
        }
        int place = gathered.rank++;
        for (; by_size && place > 0 && dims[place - 1]->max < old.dims[i]->max; place--) {
            dims[place] = dims[place - 1];
            origins[place] = origins[place - 1];
        }
        dims[place] = old.dims[i];
        origins[place] = i;
    }
    const Expr *extent = shape_count(pool, gathered);
    const Expr **position =
        shape_position(pool, gathered, expr_counter(pool, OP_INDEX, number, extent));
    for (int i = 0; i < gathered.rank; i++) {
        indices[origins[i]] = position[i];
    }
    return extent;
}

static void gather_dimensions(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    split_dimensions(graph, node, OP_INDEX);
    const Attention *attention = &node->attention;
    uint32_t scored = attention->query->indices | attention->key->indices |
                      attention->score->indices | attention->first->indices |
                      attention->end->indices;
    uint32_t batch = scored & (attention->key->indices | attention->value->indices);
    const uint32_t masks[] = {batch, scored & ~batch, ~scored};
    const Expr *indices[MAX_LOOPS];
    const Expr *dims[COUNT_OF(masks)];
    for (AttentionDimension i = ATTENTION_BATCH; i <= ATTENTION_CHANNELS; i++) {
        dims[i] = gather(pool, node->domain, masks[i], i == ATTENTION_QUERIES, (int)i, indices);
    }
    replace_dimensions(graph, node, OP_INDEX, shape_of(graph, COUNT_OF(dims), dims), indices);
}

static const Expr *whole_units(ExprPool *pool, const Expr *keys) {
    return expr_times(pool, expr_ceil_divide(pool, keys, ATTENTION_SPLIT_KEYS),
                      ATTENTION_SPLIT_KEYS);
}

// The most keys of one split, or NULL if there is no limit.
static const Expr *most_keys(const Splitter *splitter, const Node *node) {
    ExprPool *pool = splitter->graph->pool;
    int64_t elements = splitter->splitting->most_key_elements;
    const Expr *depth = expr_maximum(pool, node->steps.dims[ATTENTION_DEPTH],
                                     expr_size(pool, ATTENTION_LEAST_DEPTH));
    const Expr *keys = expr_divide(pool, expr_size(pool, elements), depth);
    return elements ? whole_units(pool, expr_maximum(pool, keys, expr_size(pool, 1))) : NULL;
}

// The keys of one split, if there are to be at most about `splits`.
static const Expr *split_length(const Splitter *splitter, const Node *node, int64_t splits) {
    ExprPool *pool = splitter->graph->pool;
    const Expr *share = expr_ceil_divide(pool, node->steps.dims[ATTENTION_KEYS], splits);
    const Expr *length = expr_maximum(pool, whole_units(pool, share),
                                      expr_size(pool, splitter->splitting->least_keys));
    const Expr *most = most_keys(splitter, node);
    return most ? expr_minimum(pool, length, most) : length;
}

// A copy of the node with `splits` times its batch, whose values are its states.
static Node *partial_node(Graph *graph, const Node *node, const Expr *splits, const Expr *length) {
    ExprPool *pool = graph->pool;
    Node *partial = node_copy(graph, node);
    partial->results.count = partial->values.count = partial->position.count = 0;
    partial->guard = expr_boolean(pool, true);
    const Expr *batch = node->domain.dims[ATTENTION_BATCH];
    Shape domain = shape_of(graph, node->domain.rank, node->domain.dims);
    domain.dims[ATTENTION_BATCH] = expr_multiply(pool, splits, batch);
    const Expr **indices = shape_counters(pool, OP_INDEX, domain);
    const Expr *address = shape_address(pool, domain, indices);
    const Expr *start =
        expr_multiply(pool, expr_divide(pool, indices[ATTENTION_BATCH], batch), length);
    indices[ATTENTION_BATCH] = expr_remainder(pool, indices[ATTENTION_BATCH], batch);
    replace_dimensions(graph, partial, OP_INDEX, domain, indices);
    PUSH(graph->arena, &partial->position, address);
    partial->attention.span = length;
    partial->attention.first = expr_maximum(pool, partial->attention.first, start);
    partial->attention.end =
        expr_minimum(pool, partial->attention.end, expr_add(pool, start, length));
    for (AttentionState state = ATTENTION_SUM; state <= ATTENTION_MAXIMUM; state++) {
        node_add_value(graph, partial, expr_leaf(pool, OP_STATE, ELEMENT_F32, (int)state));
    }
    return partial;
}

// Makes the node one that folds the states of the splits.
static void combine_splits(Graph *graph, Node *node, const Node *partial, const Expr *splits) {
    ExprPool *pool = graph->pool;
    node->kind = NODE_COMPUTE;
    node->attention = (Attention){0};
    node->steps = shape_of(graph, 1, &splits);
    const Expr *point =
        shape_address(pool, node->domain, shape_counters(pool, OP_INDEX, node->domain));
    const Expr *start = expr_multiply(pool, expr_counter(pool, OP_STEP, 0, splits),
                                      shape_count(pool, node->domain));
    const Expr *maxima[] = {expr_leaf(pool, OP_STATE, ELEMENT_F32, ATTENTION_MAXIMUM),
                            expr_leaf(pool, OP_ITEM, ELEMENT_F32, ATTENTION_MAXIMUM)};
    const Expr *maximum = expr_binary(pool, OP_FAST_MAX, maxima[0], maxima[1]);
    for (AttentionState state = ATTENTION_SUM; state <= ATTENTION_MAXIMUM; state++) {
        const Expr *terms[2];
        for (int i = 0; i < 2; i++) {
            const Expr *scale =
                expr_unary(pool, OP_FAST_EXP, expr_subtract(pool, maxima[i], maximum));
            terms[i] = expr_multiply(
                pool, expr_leaf(pool, i ? OP_ITEM : OP_STATE, ELEMENT_F32, (int)state), scale);
        }
        bool is_maximum = state == ATTENTION_MAXIMUM;
        Fold fold = {expr_float(pool, ELEMENT_F32, is_maximum ? -FLT_MAX : 0)};
        fold.item = expr_load(pool, partial->results.items[state], expr_add(pool, start, point),
                              partial->guard);
        fold.next = is_maximum ? maximum : expr_add(pool, terms[0], terms[1]);
        PUSH(graph->arena, &node->folds, fold);
    }
    normalize_dimensions(graph, node);
}

// Adds the node for the splits, unless one is enough or the target cannot bind its results.
static void split(const Splitter *splitter, Node *node, int64_t wanted) {
    Graph *graph = splitter->graph;
    ExprPool *pool = graph->pool;
    const Expr *keys = node->steps.dims[ATTENTION_KEYS];
    const Expr *length = split_length(splitter, node, wanted);
    if (keys->max <= length->min) {
        return;
    }
    const Expr *splits =
        expr_divide(pool, expr_plus(pool, expr_add(pool, keys, length), -1), length);
    Node *partial = partial_node(graph, node, splits, length);
    if (!attention_fits(graph, splitter->target, partial)) {
        Node *unbounded = node_copy(graph, node);
        unbounded->attention.first = expr_size(pool, 0);
        unbounded->attention.end = keys;
        partial = partial_node(graph, unbounded, splits, length);
    }
    if (attention_fits(graph, splitter->target, partial)) {
        PUSH(graph->arena, &graph->block->nodes, partial);
        combine_splits(graph, node, partial, splits);
    }
}

// How many splits would give enough tiles. Sizes that are not known are taken to give those.
static int64_t wanted_splits(const Splitter *splitter, const Node *node) {
    ExprPool *pool = splitter->graph->pool;
    const AttentionSplitting *splitting = splitter->splitting;
    const Expr *tiles = expr_multiply(
        pool, node->domain.dims[ATTENTION_BATCH],
        expr_ceil_divide(pool, node->domain.dims[ATTENTION_QUERIES], splitting->tile_queries));
    return tiles->max < splitting->enough_tiles
               ? ceil_divide(4 * splitting->enough_tiles, larger(tiles->max, 1))
               : 1;
}

// One way to run a node, for the calls in which a condition holds and no earlier one does.
typedef struct {
    const Expr *condition;
    int64_t splits; // 0 for none, whatever the number of keys
    // NULL, or the queries as a size that stays small in other calls too, since every call makes
    // room for the states of the splits.
    const Expr *queries;
    bool few_queries, rare;
} Way;

static void take_way(const Splitter *splitter, Node *node, const Way *way) {
    node->attention.few_queries = way->few_queries;
    if (way->queries) {
        Shape domain = shape_of(splitter->graph, node->domain.rank, node->domain.dims);
        domain.dims[ATTENTION_QUERIES] = way->queries;
        replace_dimensions(splitter->graph, node, OP_INDEX, domain,
                           shape_counters(splitter->graph->pool, OP_INDEX, domain));
    }
    if (way->splits) {
        split(splitter, node, way->splits);
    }
}

// Makes the node a case among the ways.
static void choose_at_call(const Splitter *splitter, Node *node, const Way *ways, int count) {
    Graph *graph = splitter->graph;
    Block *outer = graph->block;
    Node choice = {.kind = NODE_CASE, .location = node->location, .results = node->results};
    for (int i = count - 1; i >= 0; i--) {
        const Expr *number = expr_size(graph->pool, i);
        choice.size =
            choice.size ? expr_select(graph->pool, ways[i].condition, number, choice.size) : number;
    }
    for (int i = 0; i < count; i++) {
        Block *block = graph->block = NEW(graph->arena, Block);
        block->rare = ways[i].rare;
        Node *copy = node_copy(graph, node);
        copy->results.count = 0;
        FOR_EACH (result, node->results) {
            PUSH(graph->arena, &block->yields,
                 node_add_result(graph, copy, (*result)->type, (*result)->shape));
        }
        take_way(splitter, copy, &ways[i]);
        PUSH(graph->arena, &block->nodes, copy);
        PUSH(graph->arena, &choice.blocks, block);
    }
    graph->block = outer;
    *node = choice;
}

static bool split_if_attention(void *context, Node *node) {
    const Splitter *splitter = context;
    ExprPool *pool = splitter->graph->pool;
    if (node->kind != NODE_ATTENTION) {
        return true;
    }
    gather_dimensions(splitter->graph, node);
    const Expr *queries = node->domain.dims[ATTENTION_QUERIES];
    const Expr *keys = node->steps.dims[ATTENTION_KEYS];
    // One token has a query for each head that shares its keys.
    int64_t heads = expr_is_constant(queries) ? 1 : polynomial_divisor(queries);
    int64_t few_queries = splitter->splitting->few_queries;
    const Expr *tokens = expr_divide(pool, queries, expr_size(pool, heads));
    const Expr *few = expr_size(pool, larger(few_queries / heads, 1));
    const Expr *most = most_keys(splitter, node);
    int64_t splits = wanted_splits(splitter, node);
    const Expr *always = expr_boolean(pool, true);
    // The rows of a bucket may be a batch of single tokens, for which groups of tokens would be
    // waste.
    bool expects_several = splitter->splitting->groups_tokens && !expr_is_constant(tokens) &&
                           expr_estimate_is_close(pool, tokens) && few->value > 1;
    const Expr *is_one = expr_binary(pool, OP_EQUAL, tokens, expr_size(pool, 1));
    const Way ways[] = {
        {expects_several ? is_one : expr_boolean(pool, false), MOST_SPLITS, expr_size(pool, heads),
         true},
        {expr_binary(pool, OP_LESS_EQUAL, tokens, few), MOST_SPLITS,
         expr_times(pool, expr_minimum(pool, tokens, few), heads), heads <= few_queries},
        {expr_boolean(pool, splits > 1), splits},
        {most ? expr_less(pool, keys, expr_plus(pool, most, 1)) : always},
        {always, 1, .rare = true},
    };
    Way possible[COUNT_OF(ways)];
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(ways) && (!count || possible[count - 1].condition != always);
         i++) {
        possible[count] = ways[i];
        count += !expr_is(ways[i].condition, 0);
    }
    if (count == 1) {
        take_way(splitter, node, possible);
    } else {
        choose_at_call(splitter, node, possible, count);
    }
    return true;
}

void attention_split_keys(Graph *graph, const Target *target, const AttentionSplitting *splitting) {
    visit_nodes(graph, split_if_attention, &(Splitter){graph, target, splitting});
}
