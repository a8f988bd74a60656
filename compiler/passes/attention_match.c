// Finds attention in plain ops, from its second contraction back to its first. Every expression
// here is over the indices of the second contraction, and the steps of NODE_ATTENTION.
#include <float.h>
#include <math.h>

#include "compiler/graph/fold.h"
#include "compiler/passes/attention.h"

// Of maps between two parts of the pattern.
enum { MOST_MAPS = 16 };

typedef struct {
    const AttentionFinder *finder;
    ExprPool *pool;
    const Expr *key;
    LIST(Node *) visited; // the nodes that the match has looked into
    // NULL, or a condition outside of which the weights are set to zero after the softmax.
    const Expr *kept;
    const Expr *score;
    bool has_floor; // the maximum starts from the lowest finite number, and not from -infinity
} Matcher;

const Expr *attention_read_through(ExprPool *pool, const Expr *read) {
    const Node *node = read->op == OP_READ ? read->tensor->node : NULL;
    if (!node || node->kind != NODE_COMPUTE || node->folds.count) {
        return NULL;
    }
    const Expr *value = node->values.items[tensor_list_find(&node->results, read->tensor)];
    return expr_substitute(pool, value, (Bindings){read->operands});
}

static void visit(Matcher *matcher, Node *node) {
    FOR_EACH (known, matcher->visited) {
        if (*known == node) {
            return;
        }
    }
    PUSH(matcher->finder->graph->arena, &matcher->visited, node);
}

static bool is_narrow_float(ElementType type) {
    return element_is_float(type) && type != ELEMENT_F64;
}

static bool is_number(const Expr *expr, double number) {
    return expr_is_constant(expr) && element_is_float(expr->type) &&
           element_to_double(expr->type, (uint64_t)expr->value) == number;
}

static bool converts_float(const Expr *expr) {
    return expr->op == OP_CONVERT && is_narrow_float(expr->type) &&
           is_narrow_float(expr->operands[0]->type);
}

// The operation behind any maps and roundings.
static const Expr *peel(Matcher *matcher, const Expr *expr) {
    for (int maps = 0; maps < MOST_MAPS; maps++) {
        while (converts_float(expr)) {
            expr = expr->operands[0];
        }
        const Expr *value = attention_read_through(matcher->pool, expr);
        if (!value) {
            break;
        }
        visit(matcher, expr->tensor->node);
        expr = value;
    }
    return expr;
}

// If `expr` is something where a condition holds and `number` elsewhere, returns that something.
static const Expr *selected(Matcher *matcher, const Expr *expr, double number,
                            const Expr **condition) {
    for (int side = 1; expr->op == OP_SELECT && side <= 2; side++) {
        if (is_number(peel(matcher, expr->operands[3 - side]), number)) {
            const Expr *test = peel(matcher, expr->operands[0]);
            bool negated = side == 2;
            for (; test->op == OP_NOT; negated = !negated) {
                test = peel(matcher, test->operands[0]);
            }
            *condition = negated ? expr_unary(matcher->pool, OP_NOT, test) : test;
            return expr->operands[side];
        }
    }
    return NULL;
}

// As peel, and past the selects that put `number` in place of the keys that are not kept.
static const Expr *peel_kept(Matcher *matcher, const Expr *expr, double number) {
    const Expr *condition = NULL;
    expr = peel(matcher, expr);
    const Expr *inner = selected(matcher, expr, number, &condition);
    return inner && condition == matcher->kept ? peel_kept(matcher, inner, number) : expr;
}

static bool is_same_size(const Matcher *matcher, const Expr *a, const Expr *b) {
    FOR_EACH (equality, matcher->finder->equalities) {
        const Expr *const *sides = (*equality)->operands;
        if ((sides[0] == a && sides[1] == b) || (sides[0] == b && sides[1] == a)) {
            return true;
        }
    }
    return a == b;
}

// The fold whose final state a read gives, perhaps rounded, if it runs over all the keys. Its
// expressions are for that read, and `next` is over state 0 and item 0.
static bool read_fold(Matcher *matcher, const Expr *read, Fold *fold) {
    ExprPool *pool = matcher->pool;
    Node *node = read->op == OP_READ && !read->steps ? read->tensor->node : NULL;
    if (!node || node->kind != NODE_COMPUTE || !node->folds.count ||
        !is_same_size(matcher, shape_count(pool, node->steps), matcher->key->operands[0])) {
        return false;
    }
    const Expr *state = node->values.items[tensor_list_find(&node->results, read->tensor)];
    state = converts_float(state) ? state->operands[0] : state;
    if (state->op != OP_STATE || state->value != 0) {
        return false;
    }
    *fold = node->folds.items[0];
    const Expr *next = converts_float(fold->next) ? fold->next->operands[0] : fold->next;
    if (next->count != 2 || next->op < OP_ADD) {
        return false;
    }
    // An ordered fold, as a maximum with its position is, has its item inside `next`.
    const Expr *own = next->operands[next->operands[1] == state];
    const Expr *other = next->operands[next->operands[1] != state];
    if (own != state || (other->uses & USES_STATE) ||
        (fold->item && (other->op != OP_ITEM || other->value != 0))) {
        return false;
    }
    Bindings moved = {read->operands, shape_position(pool, node->steps, matcher->key)};
    fold->item = expr_substitute(pool, fold->item ? fold->item : other, moved);
    fold->initial = peel(matcher, expr_substitute(pool, fold->initial, moved));
    fold->next = expr_binary(pool, next->op, state, expr_leaf(pool, OP_ITEM, state->type, 0));
    visit(matcher, node);
    return true;
}

// Whether `power` is the exponential of a score less the greatest of its row.
static bool match_power(Matcher *matcher, const Expr *power) {
    const Expr *lowered = power->op == OP_EXP ? peel(matcher, power->operands[0]) : power;
    Fold most;
    if (power->op != OP_EXP || !is_narrow_float(power->type) || lowered->op != OP_SUBTRACT ||
        !read_fold(matcher, peel(matcher, lowered->operands[1]), &most) ||
        most.next->op != OP_MAXIMUM) {
        return false;
    }
    const Expr *score = matcher->score = lowered->operands[0];
    const Expr *bare = peel_kept(matcher, score, -INFINITY);
    matcher->has_floor = is_number(most.initial, -FLT_MAX);
    return (matcher->has_floor || is_number(most.initial, -INFINITY)) &&
           peel_kept(matcher, most.item, -INFINITY) == bare &&
           (!matcher->kept || bare != peel(matcher, score));
}

static const Expr *state_of(const Matcher *matcher, AttentionState state) {
    return expr_leaf(matcher->pool, OP_STATE, ELEMENT_F32, (int)state);
}

// If `power` is the exponential of a row's sink less its greatest score, returns it over the
// states.
static const Expr *match_sink(Matcher *matcher, const Expr *power) {
    ExprPool *pool = matcher->pool;
    power = peel(matcher, power);
    const Expr *lowered = power->op == OP_EXP ? peel(matcher, power->operands[0]) : power;
    Fold most;
    if (power->op != OP_EXP || power->type != ELEMENT_F32 || lowered->op != OP_SUBTRACT ||
        lowered->operands[0]->steps ||
        !read_fold(matcher, peel(matcher, lowered->operands[1]), &most) ||
        most.next->op != OP_MAXIMUM || !is_number(most.initial, -FLT_MAX) ||
        peel(matcher, most.item) != peel(matcher, matcher->score)) {
        return NULL;
    }
    const Expr *sink = expr_convert(pool, ELEMENT_F32, lowered->operands[0]);
    return expr_unary(pool, OP_EXP,
                      expr_subtract(pool, sink, state_of(matcher, ATTENTION_MAXIMUM)));
}

// The weighted mean of the values, if `total` is the sum of `power` over the keys, and perhaps of a
// sink's. Otherwise NULL.
static const Expr *match_quotient(Matcher *matcher, const Expr *power, const Expr *total) {
    ExprPool *pool = matcher->pool;
    const Expr *divisor = state_of(matcher, ATTENTION_TOTAL);
    total = peel(matcher, total);
    const Expr *sink = total->op == OP_ADD ? total->operands[1] : NULL;
    total = sink ? peel(matcher, total->operands[0]) : total;
    bool is_bounded = total->op == OP_MAXIMUM && is_number(total->operands[1], 1);
    if (is_bounded) {
        total = peel(matcher, total->operands[0]);
        divisor = expr_maximum(pool, divisor, expr_float(pool, ELEMENT_F32, 1));
    }
    power = peel(matcher, power);
    Fold sum;
    if (!read_fold(matcher, total, &sum) || sum.next->op != OP_ADD || !is_number(sum.initial, 0) ||
        peel_kept(matcher, sum.item, 0) != power || !match_power(matcher, power) ||
        (is_bounded && !matcher->has_floor)) {
        return NULL;
    }
    if (sink) {
        sink = matcher->has_floor ? match_sink(matcher, sink) : NULL;
        if (!sink) {
            return NULL;
        }
        divisor = expr_add(pool, divisor, sink);
    }
    return expr_divide(pool, state_of(matcher, ATTENTION_SUM), divisor);
}

// Which of a row's scores are -infinity. For one score, it is one of the first two.
typedef enum { MASKED_NONE, MASKED_ALL, MASKED_SOME } Masked;

// What an expression is in such a row, if nothing else decides that. Otherwise NULL.
static const Expr *value_if(Matcher *matcher, const Expr *expr, Masked masked, int depth) {
    ExprPool *pool = matcher->pool;
    expr = expr_is_constant(expr) ? expr : peel(matcher, expr);
    if (expr_is_constant(expr) || depth > MOST_MAPS) {
        return expr_is_constant(expr) ? expr : NULL;
    }
    if ((expr->op == OP_EQUAL || expr->op == OP_NOT_EQUAL) &&
        is_number(expr->operands[1], -INFINITY) &&
        peel(matcher, expr->operands[0]) == peel(matcher, matcher->score)) {
        return expr_boolean(pool, (masked == MASKED_ALL) == (expr->op == OP_EQUAL));
    }
    Fold fold;
    if (read_fold(matcher, expr, &fold)) {
        Op op = fold.next->op;
        bool repeats = op == OP_AND || op == OP_OR || op == OP_MAXIMUM || op == OP_MINIMUM;
        const Expr *state = repeats && expr_is_constant(fold.initial) ? fold.initial : NULL;
        for (Masked one = MASKED_NONE; state && one <= MASKED_ALL; one++) {
            const Expr *item = value_if(matcher, fold.item, one, depth + 1);
            bool occurs = masked == one || masked == MASKED_SOME;
            state = item && occurs ? expr_binary(pool, op, state, item) : state;
            state = item ? state : NULL;
        }
        return state;
    }
    const Expr *operands[3];
    for (int i = 0; i < expr->count; i++) {
        bool is_plain = expr->op >= OP_ADD && !element_is_float(expr->operands[i]->type);
        operands[i] = is_plain ? value_if(matcher, expr->operands[i], masked, depth + 1) : NULL;
        if (!operands[i]) {
            return NULL;
        }
    }
    return expr->op >= OP_ADD ? expr_apply(pool, expr->op, expr->type, operands) : NULL;
}

// Whether the condition is that some score is not -infinity, as in PyTorch's safe softmax.
static bool means_any_unmasked(Matcher *matcher, const Expr *condition) {
    for (Masked masked = MASKED_NONE; masked <= MASKED_SOME; masked++) {
        const Expr *value = value_if(matcher, condition, masked, 0);
        if (!value || !expr_is(value, masked != MASKED_ALL)) {
            return false;
        }
    }
    return true;
}

static const Expr *match_weights(Matcher *matcher, const Expr *weight, int depth);

// The same for weights that are `inner` where a condition holds, and zero elsewhere.
static const Expr *match_cleared(Matcher *matcher, const Expr *inner, const Expr *condition,
                                 int depth) {
    ExprPool *pool = matcher->pool;
    const Expr *zero = expr_float(pool, ELEMENT_F32, 0);
    const Expr *total = state_of(matcher, ATTENTION_TOTAL);
    const Expr *test = condition->op == OP_NOT ? condition->operands[0] : condition;
    bool clears_nan = test->op == (test == condition ? OP_EQUAL : OP_NOT_EQUAL) &&
                      test->operands[0] == test->operands[1] &&
                      peel(matcher, test->operands[0]) == peel(matcher, inner);
    if (!clears_nan && condition->steps) {
        if (matcher->kept) {
            return NULL;
        }
        matcher->kept = condition;
    }
    const Expr *mean = match_weights(matcher, inner, depth + 1);
    if (!mean) {
        return NULL;
    }
    if (clears_nan) {
        condition = expr_less(pool, zero, total);
    } else if (condition->steps || means_any_unmasked(matcher, condition)) {
        condition = expr_binary(pool, OP_NOT_EQUAL, total, zero);
    }
    return expr_select(pool, condition, mean, zero);
}

// The sum of the values with these weights, over the states of NODE_ATTENTION. NULL if the weights
// come from no softmax.
static const Expr *match_weights(Matcher *matcher, const Expr *weight, int depth) {
    ExprPool *pool = matcher->pool;
    weight = peel(matcher, weight);
    if (!weight->steps || !is_narrow_float(weight->type) || depth > MOST_MAPS) {
        return NULL;
    }
    const Expr *condition = NULL;
    const Expr *inner = selected(matcher, weight, 0, &condition);
    if (inner) {
        return match_cleared(matcher, inner, condition, depth);
    }
    if (weight->op == OP_DIVIDE) {
        return match_quotient(matcher, weight->operands[0], weight->operands[1]);
    }
    if (weight->op != OP_MULTIPLY || (weight->operands[0]->steps && weight->operands[1]->steps)) {
        return NULL;
    }
    inner = weight->operands[!weight->operands[0]->steps];
    const Expr *factor = weight->operands[!!weight->operands[0]->steps];
    const Expr *inverse = peel(matcher, factor);
    if (inverse->op == OP_DIVIDE && is_number(inverse->operands[0], 1)) {
        return match_quotient(matcher, inner, inverse->operands[1]);
    }
    const Expr *mean = match_weights(matcher, inner, depth + 1);
    return mean ? expr_multiply(pool, mean, expr_convert(pool, ELEMENT_F32, factor)) : NULL;
}

// Fills in the query, the key and the score, if the read is of their contraction.
static bool take_product(Matcher *matcher, const Expr *score, const Expr *read, Node *node) {
    ExprPool *pool = matcher->pool;
    Node *product = read->tensor->node;
    const Expr *factors[2];
    if (!fold_factors(product, factors) || factors[0]->type != ELEMENT_F32) {
        return false;
    }
    const Expr *steps[] = {matcher->key->operands[0], shape_count(pool, product->steps)};
    node->steps = shape_of(matcher->finder->graph, 2, steps);
    const Expr *depth = expr_counter(pool, OP_STEP, ATTENTION_DEPTH, steps[ATTENTION_DEPTH]);
    Bindings moved = {read->operands, shape_position(pool, product->steps, depth)};
    factors[0] = expr_substitute(pool, factors[0], moved);
    factors[1] = expr_substitute(pool, factors[1], moved);
    bool swaps = factors[0]->steps & matcher->key->steps;
    if (factors[swaps]->steps & matcher->key->steps) {
        return false;
    }
    const Expr *initial = expr_substitute(pool, product->folds.items[0].initial, moved);
    const Expr *dot = expr_leaf(pool, OP_ITEM, ELEMENT_F32, 0);
    dot = expr_is(initial, 0) ? dot : expr_add(pool, initial, dot);
    moved.states = &dot;
    const Expr *value = product->values.items[tensor_list_find(&product->results, read->tensor)];
    score = expr_replace(pool, score, read, expr_substitute(pool, value, moved));
    node->half_precision = product->half_precision;
    node->attention.query = factors[swaps];
    node->attention.key = factors[!swaps];
    node->attention.score = expr_convert(pool, ELEMENT_F32, score);
    visit(matcher, product);
    return true;
}

// Follows maps back to a contraction that has a point for each score. Returns its node, or NULL.
static const Node *find_product(Matcher *matcher, const Expr *score, const Expr *within,
                                int *budget, Node *node) {
    ExprList parts = {0};
    expr_list_parts(matcher->pool, &within, 1, &parts);
    FOR_EACH (each, parts) {
        const Expr *read = *each;
        Node *producer = read->tensor ? read->tensor->node : NULL;
        if (!producer || producer->kind != NODE_COMPUTE || !read->steps ||
            read->indices != matcher->score->indices || --*budget < 0) {
            continue;
        }
        const Expr *value = attention_read_through(matcher->pool, read);
        if (!value && take_product(matcher, score, read, node)) {
            return producer;
        }
        const Expr *deeper = value ? expr_replace(matcher->pool, score, read, value) : NULL;
        const Node *found = value ? find_product(matcher, deeper, value, budget, node) : NULL;
        if (found) {
            visit(matcher, producer);
            return found;
        }
    }
    return NULL;
}

static bool reads(Graph *graph, Node *node, const Tensor *tensor) {
    TensorList inputs = node_inputs(graph, node);
    return tensor_list_find(&inputs, tensor) >= 0;
}

// Whether all that follows from the first contraction is dead once `fused` stands for `mixing`.
static bool leaves_no_scores(const Matcher *matcher, const Node *product, Node *mixing,
                             Node *fused) {
    Graph *graph = matcher->finder->graph;
    TensorList derived = {0};
    FOR_EACH (result, product->results) {
        PUSH(graph->arena, &derived, *result);
    }
    for (int i = 0; i < derived.count; i++) {
        const Tensor *tensor = derived.items[i];
        int readers = reads(graph, mixing, tensor);
        FOR_EACH (node, matcher->visited) {
            for (int j = 0; j < (*node)->results.count && reads(graph, *node, tensor); j++) {
                tensor_list_include(graph->arena, &derived, (*node)->results.items[j]);
                readers += j == 0;
            }
        }
        if (readers != matcher->finder->readers[tensor->id] || reads(graph, fused, tensor)) {
            return false;
        }
    }
    return true;
}

static Node *match_side(const AttentionFinder *finder, Node *mixing, const Expr *weight,
                        const Expr *value) {
    Graph *graph = finder->graph;
    ExprPool *pool = graph->pool;
    const Expr *keys = shape_count(pool, mixing->steps);
    Matcher matcher = {finder, pool, expr_counter(pool, OP_STEP, ATTENTION_KEYS, keys)};
    Bindings moved = {.steps = shape_position(pool, mixing->steps, matcher.key)};
    const Expr *mean = match_weights(&matcher, expr_substitute(pool, weight, moved), 0);
    if (!mean) {
        return NULL;
    }
    Node *node = NEW(graph->arena, Node);
    *node = (Node){.kind = NODE_ATTENTION, .location = mixing->location, .domain = mixing->domain};
    int budget = 4 * MOST_MAPS;
    const Node *product = find_product(&matcher, matcher.score, matcher.score, &budget, node);
    if (!product) {
        return NULL;
    }
    node->attention.value = expr_substitute(pool, value, moved);
    node->attention.first = expr_size(pool, 0);
    node->attention.end = node->attention.span = keys;
    // A sum over no keys is zero.
    const Expr *sum = expr_select(pool, expr_less(pool, expr_size(pool, 0), keys), mean,
                                  expr_float(pool, ELEMENT_F32, 0));
    const Expr *initial = mixing->folds.items[0].initial;
    sum = expr_is(initial, 0) ? sum : expr_add(pool, initial, sum);
    FOR_EACH (result, mixing->values) {
        PUSH(graph->arena, &node->values,
             expr_substitute(pool, *result, (Bindings){.states = &sum}));
    }
    return leaves_no_scores(&matcher, product, mixing, node) ? node : NULL;
}

Node *attention_match(const AttentionFinder *finder, Node *node) {
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || !fold_factors(node, factors) ||
        factors[0]->type != ELEMENT_F32) {
        return NULL;
    }
    Node *fused = match_side(finder, node, factors[0], factors[1]);
    return fused ? fused : match_side(finder, node, factors[1], factors[0]);
}
