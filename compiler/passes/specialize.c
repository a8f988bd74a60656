#include "compiler/passes/specialize.h"

#include <assert.h>

#include "base/integer.h"
#include "compiler/backend.h"
#include "compiler/graph/fold.h"
#include "compiler/passes/choices.h"
#include "compiler/passes/copy.h"

enum {
    LEAST_WEIGHTS = 1 << 14, // with fewer, a call costs little whatever its kernels
    MOST_ROW_SYMBOLS = 2,    // a batch and a length
};

// A number of rows that is a constant times dynamic sizes, outermost first.
typedef struct {
    const Expr *count; // NULL if there is none such
    int64_t multiple;
    const Expr *symbols[MOST_ROW_SYMBOLS];
    int symbol_count;
    int64_t weights; // that are multiplied by these rows
} Rows;

// What the products of some nodes are made of.
typedef struct {
    LIST(Rows) rows;
    int64_t weights; // whatever their rows
} Census;

// Whether the symbol is the size of an input, or stands for a choice among those. A size that a
// stride has divided is that of an image, and is seldom small.
static bool is_input_size(Graph *graph, const Expr *symbol) {
    const Expr *spelled_out = graph_abbreviated(graph, symbol);
    ExprList parts = {0};
    expr_list_parts(graph->pool, &spelled_out, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_DIVIDE) {
            return false;
        }
    }
    FOR_EACH (port, graph->arguments) {
        for (int i = 0; i < port->tensor->shape.rank; i++) {
            if (port->tensor->shape.dims[i] == symbol) {
                return true;
            }
        }
    }
    return spelled_out;
}

static bool add_factors(Graph *graph, Rows *rows, const Expr *size) {
    if (size->op == OP_MULTIPLY) {
        return add_factors(graph, rows, size->operands[0]) &&
               add_factors(graph, rows, size->operands[1]);
    }
    if (expr_is_constant(size)) {
        return !__builtin_mul_overflow(rows->multiple, size->value, &rows->multiple) &&
               rows->multiple > 0;
    }
    if (size->op != OP_SYMBOL || size->min < 0 || rows->symbol_count == MOST_ROW_SYMBOLS ||
        !is_input_size(graph, size)) {
        return false;
    }
    rows->symbols[rows->symbol_count++] = size;
    return true;
}

// Whether some position moves with both a point and a step, as in a convolution.
static bool slides(ExprPool *pool, const Expr *factor) {
    ExprList parts = {0};
    expr_list_parts(pool, &factor, 1, &parts);
    FOR_EACH (part, parts) {
        for (int i = 0; (*part)->op == OP_READ && i < (*part)->count; i++) {
            if ((*part)->operands[i]->indices && (*part)->operands[i]->steps) {
                return true;
            }
        }
    }
    return false;
}

// The rows of a product of dynamic size whose other factor is static. Other nodes have no weights.
static Rows rows_of(Graph *graph, const Node *node) {
    ExprPool *pool = graph->pool;
    const Expr *factors[2];
    for (int side = 0; side < 2 && node->kind == NODE_COMPUTE && fold_factors(node, factors);
         side++) {
        const Expr *weights = shape_count(pool, node->steps);
        Rows rows = {expr_size(pool, 1), 1};
        bool is_plain = !slides(pool, factors[1 - side]);
        for (int i = 0; i < node->domain.rank; i++) {
            if (factors[side]->indices >> i & 1) {
                weights = expr_multiply(pool, weights, node->domain.dims[i]);
            } else {
                rows.count = expr_multiply(pool, rows.count, node->domain.dims[i]);
                is_plain = is_plain && add_factors(graph, &rows, node->domain.dims[i]);
            }
        }
        if (expr_is_constant(weights) && !expr_is_constant(rows.count)) {
            rows.count = is_plain ? rows.count : NULL;
            rows.weights = smaller(weights->value, INDEX_LIMIT);
            return rows;
        }
    }
    return (Rows){0};
}

static void count_rows(Graph *graph, Rows rows, Census *census) {
    census->weights = smaller(census->weights + rows.weights, INDEX_LIMIT);
    FOR_EACH (known, census->rows) {
        if (known->count == rows.count) {
            known->weights = smaller(known->weights + rows.weights, INDEX_LIMIT);
            return;
        }
    }
    if (rows.count) {
        PUSH(graph->arena, &census->rows, rows);
    }
}

static bool is_often_run(const Block *block) {
    return block && !block->rare && !block->unusual;
}

static void take_census(Graph *graph, const Node *node, Census *census) {
    count_rows(graph, rows_of(graph, node), census);
    FOR_EACH (block, node->blocks) {
        for (int i = 0; is_often_run(*block) && i < (*block)->nodes.count; i++) {
            take_census(graph, (*block)->nodes.items[i], census);
        }
    }
}

// `sizes` stand for the symbols of the rows. NULL if the nodes cannot run with them.
static Block *copy_with(Graph *graph, const Block *source, const Rows *rows, const Expr **sizes) {
    Substitutions substitutions = {0};
    const Expr *count = expr_size(graph->pool, rows->multiple);
    for (int i = 0; i < rows->symbol_count; i++) {
        PUSH(graph->arena, &substitutions, (Substitution){rows->symbols[i], sizes[i]});
        count = expr_multiply(graph->pool, count, sizes[i]);
    }
    Block *copy = copy_block(graph, source, substitutions);
    if (copy) {
        copy->rows = count;
    }
    return copy;
}

// For the calls that no bucket takes, of which an enclosing copy's typical sizes tell nothing.
static Block *copy_for_any(Graph *graph, const Block *source, const Rows *rows) {
    const Expr *sizes[MOST_ROW_SYMBOLS];
    for (int i = 0; i < rows->symbol_count; i++) {
        const Expr *symbol = rows->symbols[i];
        sizes[i] =
            symbol->typical ? graph_abbreviate(graph, symbol, symbol->min, symbol->max, 0) : symbol;
    }
    return copy_with(graph, source, rows, sizes);
}

// The rows are typically all along the last symbol. The plan sizes its memory for every copy in
// every call, so the sizes are 1 in the calls for which `taken` is false.
static Block *copy_for_bucket(Graph *graph, const Block *source, const Rows *rows, RowBucket bucket,
                              const Expr *taken) {
    assert(rows->symbol_count <= MOST_ROW_SYMBOLS);
    const Expr *one = expr_size(graph->pool, 1);
    const Expr *sizes[MOST_ROW_SYMBOLS];
    for (int i = 0; i < rows->symbol_count; i++) {
        const Expr *symbol = rows->symbols[i];
        int64_t most = smaller(bucket.most_rows / rows->multiple, symbol->max);
        int64_t typical = i + 1 < rows->symbol_count ? 1 : bucket.typical_rows / rows->multiple;
        sizes[i] = most <= 1 ? one
                             : graph_abbreviate(graph, expr_select(graph->pool, taken, symbol, one),
                                                1, most, typical);
    }
    return copy_with(graph, source, rows, sizes);
}

static bool bucket_applies(RowBucket bucket, const Rows *rows) {
    return rows->multiple <= bucket.typical_rows && rows->count->min <= bucket.most_rows;
}

// The copy for the calls that no other takes. Within a copy for a bucket, those are few rows too.
static Block *copy_for_rest(Graph *graph, const RowBucket *buckets, const Block *source,
                            const Rows *rows) {
    for (; buckets->most_rows && rows->count->min > 0; buckets++) {
        if (bucket_applies(*buckets, rows) && buckets->most_rows >= rows->count->max) {
            return copy_for_bucket(graph, source, rows, *buckets, expr_boolean(graph->pool, true));
        }
    }
    return copy_for_any(graph, source, rows);
}

// Adds a case whose blocks are copies of `source`, and which defines its yields and its sizes.
// False if the source can never run.
static bool add_case(Graph *graph, const RowBucket *buckets, const Block *source,
                     const Rows *rows) {
    ExprPool *pool = graph->pool;
    Block *rest = copy_for_rest(graph, buckets, source, rows);
    if (!rest) {
        return false;
    }
    Node *node = graph_node(graph, NODE_CASE);
    PUSH(graph->arena, &node->blocks, rest);
    node->size = expr_size(pool, 0);
    const Expr *below = expr_size(pool, 0);
    for (; buckets->most_rows && buckets->most_rows < rows->count->max; buckets++) {
        const Expr *most = expr_size(pool, buckets->most_rows);
        const Expr *above = expr_less(pool, below, rows->count);
        const Expr *taken =
            expr_and(pool, above, expr_binary(pool, OP_LESS_EQUAL, rows->count, most));
        Block *copy = bucket_applies(*buckets, rows)
                          ? copy_for_bucket(graph, source, rows, *buckets, taken)
                          : NULL;
        if (copy) {
            node->size = expr_select(pool, taken, expr_size(pool, node->blocks.count), node->size);
            PUSH(graph->arena, &node->blocks, copy);
            below = most;
        }
    }
    node->values = source->sizes;
    node->results = source->yields;
    FOR_EACH (result, node->results) {
        (*result)->node = node;
    }
    graph->specialized = true;
    return true;
}

// Whether a bucket takes these rows in some calls, and not in all.
static bool has_choice(const RowBucket *buckets, const Rows *rows) {
    for (; rows->count && rows->weights >= LEAST_WEIGHTS && buckets->most_rows; buckets++) {
        if (bucket_applies(*buckets, rows) && buckets->most_rows < rows->count->max) {
            return true;
        }
    }
    return false;
}

// What the nodes that are to be copied define.
typedef struct {
    Graph *graph;
    Block source;
    bool *tensors, *symbols; // by id and by number
} Region;

// Moves the inputs, the weights and the work on weights alone to the graph's current block, so
// that the copies share them.
static void take_out_shared(Region *region, Block *block) {
    Graph *graph = region->graph;
    Block old = *block;
    block->nodes = (__typeof__(block->nodes)){0};
    FOR_EACH (each, old.nodes) {
        Node *node = *each;
        if (node->fixed || node->kind == NODE_WEIGHT || node->kind == NODE_INPUT) {
            PUSH(graph->arena, &graph->block->nodes, node);
            continue;
        }
        PUSH(graph->arena, &block->nodes, node);
        FOR_EACH (result, node->results) {
            region->tensors[(*result)->id] = true;
        }
        if (node->symbol && node->symbol->op == OP_SYMBOL) {
            region->symbols[node->symbol->value] = true;
        }
        for (int i = 0; node->kind == NODE_CASE && i < node->values.count; i++) {
            region->symbols[node->values.items[i]->value] = true;
        }
        FOR_EACH (inner, node->blocks) {
            if (*inner) {
                take_out_shared(region, *inner);
            }
        }
    }
}

static void hand_out_sizes(Region *region, const Expr *const *sizes, int count) {
    ExprList parts = {0};
    expr_list_parts(region->graph->pool, sizes, count, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_SYMBOL && region->symbols[(*part)->value]) {
            region->symbols[(*part)->value] = false;
            PUSH(region->graph->arena, &region->source.sizes, *part);
        }
    }
}

static void hand_out(Region *region, Tensor *tensor) {
    if (region->tensors[tensor->id]) {
        tensor_list_include(region->graph->arena, &region->source.yields, tensor);
        hand_out_sizes(region, tensor->shape.dims, tensor->shape.rank);
    }
}

static void specialize_whole(Graph *graph, const RowBucket *buckets, Block *block,
                             const Rows *rows) {
    Region region = {graph,
                     {.nodes = block->nodes},
                     NEW_ARRAY(graph->arena, bool, graph->tensor_count),
                     NEW_ARRAY(graph->arena, bool, graph->symbol_count)};
    block->nodes = (__typeof__(block->nodes)){0};
    graph->block = block;
    take_out_shared(&region, &region.source);
    FOR_EACH (yield, block->yields) {
        hand_out(&region, *yield);
    }
    hand_out_sizes(&region, block->sizes.items, block->sizes.count);
    for (int i = 0; block == &graph->body && i < graph->results.count; i++) {
        const Port *port = &graph->results.items[i];
        hand_out(&region, port->tensor);
        hand_out_sizes(&region, &port->rank, 1);
        hand_out_sizes(&region, port->shape.dims, port->shape.rank);
    }
    graph->location = (Location){0};
    if (!add_case(graph, buckets, &region.source, rows)) {
        FOR_EACH (node, region.source.nodes) {
            PUSH(graph->arena, &block->nodes, *node);
        }
    }
    graph->block = &graph->body;
}

// Where one case has most of the weights, each of its blocks is a model of its own.
static bool specialize_block(Graph *graph, const RowBucket *buckets, Block *block) {
    Census census = {0};
    const Node *heaviest = NULL;
    int64_t most = 0;
    FOR_EACH (node, block->nodes) {
        int64_t before = census.weights;
        take_census(graph, *node, &census);
        heaviest = census.weights - before > most ? *node : heaviest;
        most = larger(most, census.weights - before);
    }
    bool changed = false;
    if (heaviest && heaviest->kind == NODE_CASE && 2 * most > census.weights) {
        FOR_EACH (inner, heaviest->blocks) {
            changed |= is_often_run(*inner) && specialize_block(graph, buckets, *inner);
        }
        return changed;
    }
    FOR_EACH (rows, census.rows) {
        if (2 * rows->weights > census.weights && has_choice(buckets, rows)) {
            specialize_whole(graph, buckets, block, rows);
            return true;
        }
    }
    return false;
}

// Each bucket but that of one row may end at half or twice its usual number.
static const RowBucket *choose_buckets(Graph *graph, const Target *target) {
    LIST(RowBucket) buckets = {0};
    int64_t last = 0;
    for (const RowBucket *usual = pipeline_of(target)->row_buckets; usual->most_rows; usual++) {
        RowBucket bucket = *usual;
        if (last && graph->symbol_count) {
            const char *name = arena_format(graph->arena, "bucket_%d", buckets.count);
            int64_t others[] = {usual->most_rows / 2, usual->most_rows * 2};
            bucket.most_rows = pass_choose_among(graph, NULL, name, usual->most_rows, others, 2);
            bucket.typical_rows = usual->typical_rows * bucket.most_rows / usual->most_rows;
        }
        if (bucket.most_rows > last) {
            last = bucket.most_rows;
            PUSH(graph->arena, &buckets, bucket);
        }
    }
    PUSH(graph->arena, &buckets, (RowBucket){0});
    return buckets.items;
}

void pass_specialize(Graph *graph, const Target *target) {
    mark_fixed_nodes(graph);
    if (specialize_block(graph, choose_buckets(graph, target), &graph->body)) {
        pass_simplify(graph, target);
    }
}

// `settled` are the rows that an enclosing block was copied for.
static void specialize_products(Graph *graph, const RowBucket *buckets, Block *block,
                                const Expr *settled) {
    Block old = *block;
    block->nodes = (__typeof__(block->nodes)){0};
    settled = block->rows ? block->rows : settled;
    FOR_EACH (node, old.nodes) {
        FOR_EACH (inner, (*node)->blocks) {
            if (is_often_run(*inner)) {
                specialize_products(graph, buckets, *inner, settled);
            }
        }
        graph->block = block;
        graph->location = (*node)->location;
        Rows rows = rows_of(graph, *node);
        Block alone = {.nodes = {node, 1, 1}, .yields = (*node)->results};
        if (rows.count == settled || !has_choice(buckets, &rows) ||
            !add_case(graph, buckets, &alone, &rows)) {
            PUSH(graph->arena, &block->nodes, *node);
        }
    }
}

void pass_specialize_products(Graph *graph, const Target *target) {
    specialize_products(graph, choose_buckets(graph, target), &graph->body, NULL);
    graph->block = &graph->body;
}
