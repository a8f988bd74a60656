// From the last node to the first, each is either substituted into the one kernel that reads it, or
// starts a kernel of its own. Decisions come first and substitution last, so time stays linear.
#include <math.h>

#include "base/integer.h"
#include "compiler/backend.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/bytes.h"

enum {
    MAX_KERNEL_COST = 400,
    MAX_KERNEL_DEPTH = 600,
    CHEAP_COST = 6,
    // Padding is checked inside a window's loop while each element is read at most this often.
    MAX_PADDING_READS = 50,
    FEW_REPEATS = 4,
    MANY_REPEATS = 64,
};

// A node that stays, with what has been substituted into it.
typedef struct {
    Node *node;
    const Block *block;
    Node *folding; // the node whose folds it runs, or NULL
    const Expr *folding_site;
    const Node *awaited; // NULL, or a product of integers whose requantisation it has taken in
    TensorList inputs;
    int cost;
    int depth;
} Root;

typedef struct {
    Root *root;       // the one kernel that reads it
    const Expr *site; // the read, over the root's counters
    bool in_steps;
    bool shared; // it has other uses
    bool inlined;
    const Expr *value; // what the read becomes, once that is known
} Use;

typedef struct {
    Graph *graph;
    ExprPool *pool;
    int max_bindings;
    const FusionLimits *limits;
    Use *uses; // by tensor id
    // By tensor id: NULL, or the last product of integers that it follows from, point by point.
    const Node **products;
    LIST(Root *) roots;
    Rewriter rewriter;
} Fuser;

static void mark_shared(Fuser *fuser, const TensorList *tensors) {
    FOR_EACH (tensor, *tensors) {
        fuser->uses[(*tensor)->id].shared = true;
    }
}

static void add_uses(Fuser *fuser, Root *root, const Expr *expr, const Expr *site, bool in_steps) {
    ExprList parts = {0};
    expr_list_parts(fuser->pool, &expr, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op != OP_READ) {
            continue;
        }
        const Expr *read =
            site ? expr_substitute(fuser->pool, *part, (Bindings){.indices = site->operands})
                 : *part;
        Use *use = &fuser->uses[read->tensor->id];
        use->shared |=
            use->root && (use->root != root || use->site != read || use->in_steps != in_steps);
        *use = (Use){root, read, in_steps, use->shared, false};
        tensor_list_include(fuser->graph->arena, &root->inputs, read->tensor);
    }
}

// Records what `node` reads, as part of `root`: at `site`, or as the root itself if that is NULL.
static void absorb(Fuser *fuser, Root *root, Node *node, const Expr *site, bool in_steps) {
    ExprList parts = node_parts(fuser->graph, node);
    root->cost += expr_cost(&parts);
    root->depth += parts.items[parts.count - 1]->depth;
    if (node->folds.count) {
        root->folding = node;
        root->folding_site = site;
    }
    FOR_EACH (fold, node->folds) {
        add_uses(fuser, root, fold->initial, site, true);
        add_uses(fuser, root, fold->item, site, true);
        add_uses(fuser, root, fold->next, site, true);
    }
    in_steps |= node->kind == NODE_SCATTER;
    FOR_EACH (value, node->values) {
        add_uses(fuser, root, *value, site, in_steps);
    }
    FOR_EACH (position, node->position) {
        add_uses(fuser, root, *position, site, in_steps);
    }
    add_uses(fuser, root, node->guard, site, in_steps);
}

// Whether a position becomes linear once dimensions are split.
static bool is_regular(ExprPool *pool, const Expr *position) {
    if (expr_is_size(position) || position->op == OP_INDEX) {
        return true;
    }
    if (position->op == OP_ADD || position->op == OP_MULTIPLY) {
        return is_regular(pool, position->operands[0]) && is_regular(pool, position->operands[1]);
    }
    if (position->op != OP_DIVIDE && position->op != OP_REMAINDER) {
        return false;
    }
    const Expr *counter = position->operands[0];
    const Expr *divisor = position->operands[1];
    if (counter->op == OP_DIVIDE) {
        divisor = expr_multiply(pool, divisor, counter->operands[1]);
        counter = counter->operands[0];
    }
    return counter->op == OP_INDEX &&
           expr_is(expr_remainder(pool, counter->operands[0], divisor), 0);
}

// How often a site's element is read for the dimensions of `shape` that it does not run along. A
// guess at a dynamic one may be far too small.
static double unseen_repeats(Shape shape, uint32_t seen) {
    double repeats = 1;
    for (int i = 0; i < shape.rank; i++) {
        repeats *= seen >> i & 1 ? 1 : (double)shape.dims[i]->max;
    }
    return repeats;
}

// Whether the root may read one element at a dynamic number of its points, as a tiling does.
static bool may_read_again(ExprPool *pool, const Node *node, const Use *use) {
    const Expr *points = shape_count(pool, use->root->node->domain);
    if (expr_is_constant(points) ||
        polynomial_at_most(pool, points, shape_count(pool, node->domain))) {
        return false;
    }
    for (int i = 0; i < use->site->count; i++) {
        const Expr *position = use->site->operands[i];
        int last = position->indices ? __builtin_ctz(position->indices) : -1;
        const Expr *index =
            last < 0 ? NULL
                     : expr_counter(pool, OP_INDEX, last, use->root->node->domain.dims[last]);
        if (index && !polynomial_stride(pool, position, index)) {
            return true;
        }
    }
    return false;
}

// Whether a product's user deals its columns out in short runs, as a pixel shuffle does.
static bool scatters_columns(const Fuser *fuser, const Node *node, const Use *use) {
    const Expr *factors[2];
    if (!fold_factors(node, factors) || !use->site->count) {
        return false;
    }
    ExprList parts = {0};
    expr_list_parts(fuser->pool, &use->site->operands[use->site->count - 1], 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_REMAINDER &&
            (*part)->indices >> (use->root->node->domain.rank - 1) == 1 &&
            (*part)->operands[1]->max < fuser->limits->least_epilogue_run) {
            return true;
        }
    }
    return false;
}

// A reduction takes its user as an epilogue.
static bool can_take_epilogue(const Fuser *fuser, const Node *node, const Use *use) {
    const Root *root = use->root;
    if (root->folding || root->node->kind != NODE_COMPUTE || use->in_steps ||
        scatters_columns(fuser, node, use) ||
        shape_estimate(root->node->domain) > shape_estimate(node->domain) ||
        unseen_repeats(root->node->domain, use->site->indices) > 1 ||
        may_read_again(fuser->pool, node, use)) {
        return false;
    }
    for (int i = 0; i < use->site->count; i++) {
        if (use->site->depth > 16 || !is_regular(fuser->pool, use->site->operands[i])) {
            return false;
        }
    }
    return true;
}

static bool is_in_place(const Expr *read) {
    for (int i = 0; i < read->count; i++) {
        const Expr *position = read->operands[i];
        if (position->op != OP_INDEX || position->operands[0] != read->tensor->shape.dims[i]) {
            return false;
        }
    }
    return true;
}

bool expr_is_padding(const Expr *value) {
    return value->op == OP_SELECT && !(value->operands[0]->uses & USES_TENSOR) &&
           value->operands[1]->op == OP_READ && !value->operands[2]->indices &&
           !is_in_place(value->operands[1]);
}

// Whether a map picks between two formulas along a last dimension of 2, as a complex result does.
// A schedule works both out at once.
static bool interleaves_parts(const Node *node) {
    const Expr *value = node->values.items[0];
    int last = node->domain.rank - 1;
    return last >= 0 && !node->steps.rank && expr_is(node->domain.dims[last], 2) &&
           value->op == OP_SELECT && !value->operands[0]->uses &&
           value->operands[0]->indices == 1U << last;
}

// Whether each point has a window of its own on the padding, and no other steps. Where points share
// what they read, they are a register tile, in which a test would cost as much as the products.
static bool is_plain_window(const Fuser *fuser, const Node *padding, const Use *use) {
    const Node *reader = use->root->folding ? use->root->folding : use->root->node;
    const Expr *test = expr_substitute(fuser->pool, padding->values.items[0]->operands[0],
                                       (Bindings){use->site->operands});
    const Expr *factors[2];
    return !fold_factors(reader, factors) ||
           (__builtin_popcount(test->steps) == reader->steps.rank &&
            __builtin_popcount(use->site->indices) == use->root->node->domain.rank);
}

static bool repeats_little_work(const Fuser *fuser, const Node *node, const Use *use, int cost) {
    const Root *root = use->root;
    double visits = (double)shape_estimate(root->node->domain);
    if (use->in_steps) {
        visits *= (double)shape_estimate((root->folding ? root->folding : root->node)->steps);
    }
    double repeats = visits / (double)shape_estimate(node->domain);
    repeats =
        fmax(repeats, fmin(unseen_repeats(root->node->domain, use->site->indices), MANY_REPEATS));
    if (interleaves_parts(root->node) && !(use->site->indices >> (root->node->domain.rank - 1))) {
        repeats /= 2;
    }
    if (repeats <= FEW_REPEATS && visits * cost < (double)fuser->limits->free_work) {
        return true;
    }
    if (expr_is_padding(root->node->values.items[0])) {
        return false; // so that the producer keeps its epilogue, and the padding stays a plain copy
    }
    const Expr *factors[2];
    if (node_dequantizes(node)) {
        return !use->in_steps || !fold_factors(root->folding ? root->folding : root->node, factors);
    }
    if (expr_is_padding(node->values.items[0])) {
        // Bytes are copied at a fraction of what testing each of their reads would cost.
        return fuser->limits->pads_tiles || repeats <= FEW_REPEATS ||
               (repeats <= MAX_PADDING_READS && !element_is_byte(node->results.items[0]->type) &&
                is_plain_window(fuser, node, use));
    }
    return repeats <= (cost <= CHEAP_COST && !use->in_steps ? 2 : 1);
}

static int bindings_with(const Fuser *fuser, const Root *root, Node *node) {
    TensorList inputs = node_inputs(fuser->graph, node);
    int count = root->inputs.count - 1 + root->node->results.count;
    FOR_EACH (input, inputs) {
        count += tensor_list_find(&root->inputs, *input) < 0;
    }
    return count;
}

static int most_bindings(const Fuser *fuser, const Root *root) {
    return (int)larger(fuser->max_bindings,
                       root->awaited ? fuser->limits->requantized_bindings : 0);
}

static bool lacks_identity(const Fuser *fuser, const Root *root) {
    return root->folding && !root->folding->ordered &&
           !folds_are_simple(fuser->pool, root->folding);
}

// The product whose sums a map makes bytes of, or NULL.
static const Node *requantized_product(const Fuser *fuser, const Node *node) {
    const Tensor *result = node->results.items[0];
    return element_is_byte(result->type) ? fuser->products[result->id] : NULL;
}

// If a product cannot join the root, its bytes are what it stores, and not its sums.
static bool parts_from_product(const Fuser *fuser, const Node *node, const Use *use) {
    const Node *product = requantized_product(fuser, node);
    return product && ((use->root->awaited && use->root->awaited != product) ||
                       !can_take_epilogue(fuser, node, use));
}

static bool note_product(void *context, Node *node) {
    Fuser *fuser = context;
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || node->results.count != 1) {
        return true;
    }
    const Node **product = &fuser->products[node->results.items[0]->id];
    if (node->folds.count) {
        *product = fold_factors(node, factors) && factors[0]->type == ELEMENT_I32 ? node : NULL;
        return true;
    }
    ExprList parts = node_parts(fuser->graph, node);
    FOR_EACH (part, parts) {
        const Tensor *tensor = (*part)->tensor;
        const Node *behind = tensor ? fuser->products[tensor->id] : NULL;
        if (behind && shape_equal(tensor->shape, node->domain) &&
            (!*product || behind->results.items[0]->id > (*product)->results.items[0]->id)) {
            *product = behind;
        }
    }
    return true;
}

static bool can_inline(const Fuser *fuser, const Block *block, Node *node) {
    const Use *use = &fuser->uses[node->results.items[0]->id];
    const Root *root = use->root;
    if (node->kind != NODE_COMPUTE || node->results.count != 1 || !root || use->shared ||
        root->block != block || node->fixed != root->node->fixed ||
        parts_from_product(fuser, node, use)) {
        return false;
    }
    ExprList parts = node_parts(fuser->graph, node);
    int cost = expr_cost(&parts);
    if (root->cost + cost > MAX_KERNEL_COST || root->depth + use->site->depth > MAX_KERNEL_DEPTH ||
        use->site->depth > 40 || bindings_with(fuser, root, node) > most_bindings(fuser, root)) {
        return false;
    }
    if (use->in_steps && root->cost + cost > fuser->limits->most_ordered_fold_cost &&
        lacks_identity(fuser, root)) {
        return false;
    }
    return node->folds.count ? can_take_epilogue(fuser, node, use)
                             : repeats_little_work(fuser, node, use, cost);
}

static void decide(Fuser *fuser, const Block *block, Node *node) {
    if (can_inline(fuser, block, node)) {
        Use *use = &fuser->uses[node->results.items[0]->id];
        TensorList *inputs = &use->root->inputs;
        int place = tensor_list_find(inputs, node->results.items[0]);
        inputs->items[place] = inputs->items[--inputs->count];
        use->inlined = true;
        const Node *product = requantized_product(fuser, node);
        use->root->awaited = product ? product : use->root->awaited;
        absorb(fuser, use->root, node, use->site, use->in_steps);
        return;
    }
    Root *root = NEW(fuser->graph->arena, Root);
    *root = (Root){.node = node, .block = block};
    PUSH(fuser->graph->arena, &fuser->roots, root);
    absorb(fuser, root, node, NULL, false);
}

static void decide_block(Fuser *fuser, const Block *block) {
    mark_shared(fuser, &block->yields);
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        Node *node = block->nodes.items[i];
        mark_shared(fuser, &node->operands);
        if (node->kind == NODE_ATTENTION) {
            // It has taken in all that it gains by.
            TensorList inputs = node_inputs(fuser->graph, node);
            mark_shared(fuser, &inputs);
        } else if (node_is_kernel(node)) {
            decide(fuser, block, node);
        }
        FOR_EACH (inner, node->blocks) {
            if (*inner) {
                decide_block(fuser, *inner);
            }
        }
    }
}

static const Expr *substitute_producer(void *context, const Expr *expr) {
    Fuser *fuser = context;
    if (expr->op != OP_READ || !fuser->uses[expr->tensor->id].inlined) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    // The rewriter's own memory would not do: each substitution overwrites it.
    Use *use = &fuser->uses[expr->tensor->id];
    if (!use->value) {
        const Expr *value = expr->tensor->node->values.items[0];
        value = expr_substitute(fuser->pool, value, (Bindings){.indices = expr->operands});
        use->value = expr_rewrite(&fuser->rewriter, value);
    }
    return use->value;
}

static void build(Fuser *fuser, const Root *root) {
    Node *node = root->node;
    if (root->folding_site) {
        Node *moved = node_copy(fuser->graph, root->folding);
        node_substitute(fuser->graph, moved, (Bindings){.indices = root->folding_site->operands});
        node->folds = moved->folds;
        node->steps = moved->steps;
        node->ordered = moved->ordered;
        node->half_precision = moved->half_precision;
        node->location = moved->location;
    }
    fuser->rewriter = expr_rewriter(fuser->pool, substitute_producer, fuser);
    node_rewrite(fuser->graph, node, &fuser->rewriter);
}

void pass_fuse(Graph *graph, const Target *target) {
    mark_fixed_nodes(graph);
    const FusionLimits *limits = &pipeline_of(target)->fusion;
    Fuser fuser = {
        .graph = graph,
        .pool = graph->pool,
        .max_bindings = target->bindings ? (int)target->bindings : limits->fused_bindings,
        .limits = limits,
        .uses = NEW_ARRAY(graph->arena, Use, graph->tensor_count),
        .products = NEW_ARRAY(graph->arena, const Node *, graph->tensor_count),
    };
    visit_nodes(graph, note_product, &fuser);
    FOR_EACH (result, graph->results) {
        fuser.uses[result->tensor->id].shared = true;
    }
    decide_block(&fuser, &graph->body);
    FOR_EACH (root, fuser.roots) {
        build(&fuser, *root);
    }
    remove_dead_nodes(graph);
}
