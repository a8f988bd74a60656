#include "compiler/import/decompose/experts.h"

#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/softmax.h"

// A group is so many tokens of one expert. Each expert's last group is padded, which pays once an
// expert is chosen this often on average.
enum { GROUP_TOKENS = 8, FEWEST_SORTED_CHOICES = 3 };

// At each point of `domain`, the sum of an integer or a condition over `steps`, as an i32.
static Tensor *add_up(Builder *builder, Shape domain, Shape steps, const Expr *item) {
    item = expr_convert(builder->pool, ELEMENT_I32, item);
    return graph_reduce(builder->graph, domain, steps, OP_ADD,
                        expr_integer(builder->pool, ELEMENT_I32, 0), item);
}

static const Expr *read_index(Builder *builder, Tensor *integers, const Expr *const *position) {
    return expr_convert(builder->pool, ELEMENT_INDEX, build_read(builder, integers, position));
}

Tensor *build_expert_choice(Builder *builder, Tensor *scores, int64_t count) {
    ExprPool *pool = builder->pool;
    Shape all = shape_part(scores->shape, 2, 3);
    const Expr **at = build_indices(builder, scores->shape);
    const Expr *other[] = {at[0], at[1], build_steps(builder, all)[0]};
    const Expr *own = build_read(builder, scores, at);
    const Expr *rival = build_read(builder, scores, other);
    const Expr *is_tied = EQUAL(own, rival);
    is_tied = AND(is_tied, LESS(other[2], at[2]));
    const Expr *zero = expr_integer(pool, ELEMENT_I32, 0);
    Tensor *ranks = add_up(builder, scores->shape, all, OR(LESS(own, rival), is_tied));
    Shape chosen = build_shape_with(builder, scores->shape, 2, expr_size(pool, count));
    const Expr *rank = expr_convert(pool, ELEMENT_I32, build_indices(builder, chosen)[2]);
    const Expr *has_rank = EQUAL(build_read(builder, ranks, other), rank);
    return graph_reduce(builder->graph, chosen, all, OP_MAXIMUM, zero,
                        SELECT(has_rank, expr_convert(pool, ELEMENT_I32, other[2]), zero));
}

Tensor *build_chosen_scores(Builder *builder, Tensor *scores, Tensor *experts) {
    const Expr **at = build_indices(builder, experts->shape);
    at[2] = read_index(builder, experts, at);
    return build_view(builder, scores, experts->shape, at);
}

Tensor *build_expert_shares(Builder *builder, Tensor *scores, Tensor *experts, bool among_chosen) {
    Tensor *all =
        among_chosen ? scores : build_softmax(builder, scores, INTEGER_LIST(2), SOFTMAX_DIVIDES);
    Tensor *chosen = build_chosen_scores(builder, all, experts);
    return among_chosen ? build_softmax(builder, chosen, INTEGER_LIST(2), SOFTMAX_DIVIDES) : chosen;
}

// For each expert, the end of its groups, which follow those of the experts before it.
static Tensor *find_group_ends(Builder *builder, Tensor *choices, Shape all) {
    ExprPool *pool = builder->pool;
    const Expr *expert = build_indices(builder, all)[0];
    const Expr *choice = build_read(builder, choices, build_steps(builder, choices->shape));
    Tensor *counts = add_up(builder, all, choices->shape,
                            EQUAL(choice, expr_convert(pool, ELEMENT_I32, expert)));
    const Expr **other = build_steps(builder, all);
    const Expr *groups = PLUS(build_read(builder, counts, other), GROUP_TOKENS - 1);
    groups = WITH(DIVIDE, groups, GROUP_TOKENS);
    return add_up(builder, all, all,
                  SELECT(LESS_EQUAL(other[0], expert), groups, CONSTANT(groups, 0)));
}

// For each choice, its place among the tokens of all groups. An expert's fill them from the end.
static Tensor *find_places(Builder *builder, Tensor *choices, Tensor *ends) {
    ExprPool *pool = builder->pool;
    const Expr **own = build_indices(builder, choices->shape);
    const Expr **other = build_steps(builder, choices->shape);
    const Expr *choice = build_read(builder, choices, own);
    const Expr *is_same = EQUAL(choice, build_read(builder, choices, other));
    Tensor *later =
        add_up(builder, choices->shape, choices->shape, AND(is_same, LESS_EQUAL(own[0], other[0])));
    const Expr *expert = expr_convert(pool, ELEMENT_INDEX, choice);
    const Expr *end = TIMES(build_read(builder, ends, &expert), GROUP_TOKENS);
    return graph_map(builder->graph, choices->shape, SUBTRACT(end, build_element(builder, later)));
}

// The input of each place. Padding takes that of the first token.
static Tensor *gather_groups(Builder *builder, Tensor *hidden, Tensor *places, const Expr *groups,
                             int64_t chosen) {
    ExprPool *pool = builder->pool;
    const Expr *count = expr_times(pool, groups, GROUP_TOKENS);
    const Expr **at = build_indices(builder, places->shape);
    Tensor *tokens =
        graph_map(builder->graph, places->shape,
                  expr_convert(pool, ELEMENT_I32, DIVIDE(at[0], expr_size(pool, chosen))));
    Tensor *none = build_zeros(builder, ELEMENT_I32, shape_of(builder->graph, 1, &count));
    at[0] = read_index(builder, places, at);
    tokens = build_place(builder, none, tokens, at);

    const Expr *sizes[] = {groups, expr_size(pool, GROUP_TOKENS), hidden->shape.dims[2]};
    Shape domain = shape_of(builder->graph, 3, sizes);
    at = build_indices(builder, domain);
    const Expr *place = ADD(expr_times(pool, at[0], GROUP_TOKENS), at[1]);
    at[1] = read_index(builder, tokens, &place);
    sizes[1] = shape_count(pool, shape_part(hidden->shape, 0, 2));
    Tensor *rows = build_reshape(builder, hidden, shape_of(builder->graph, 2, sizes + 1));
    return build_view(builder, rows, domain, at + 1);
}

// Gives the results of each token's experts, as `run` would.
static Tensor *run_sorted(Builder *builder, const Experts *networks, Tensor *hidden,
                          Tensor *experts) {
    int64_t expert_count = networks->count;
    ExprPool *pool = builder->pool;
    Shape all = build_shape(builder, INTEGER_LIST(expert_count));
    const Expr *count = shape_count(pool, experts->shape);
    Tensor *choices = build_reshape(builder, experts, shape_of(builder->graph, 1, &count));
    Tensor *ends = find_group_ends(builder, choices, all);
    Tensor *places = find_places(builder, choices, ends);
    const Expr *padded = expr_plus(pool, count, expert_count * (GROUP_TOKENS - 1));
    const Expr *most = DIVIDE(padded, expr_size(pool, GROUP_TOKENS));
    Shape groups = shape_of(builder->graph, 1, &most);
    const Expr *group = expr_convert(pool, ELEMENT_I32, build_indices(builder, groups)[0]);
    Tensor *owners =
        add_up(builder, groups, all,
               LESS_EQUAL(build_read(builder, ends, build_steps(builder, all)), group));
    Tensor *inputs = gather_groups(builder, hidden, places, most, experts->shape.dims[2]->value);
    Tensor *results = networks->run(networks->context, inputs, owners);

    const Expr *sizes[] = {expr_times(pool, most, GROUP_TOKENS), hidden->shape.dims[2]};
    results = build_reshape(builder, results, shape_of(builder->graph, 2, sizes));
    Shape domain = build_shape_plus(builder, experts->shape, sizes[1]);
    const Expr **at = build_indices(builder, domain);
    at[2] = read_index(builder, build_reshape(builder, places, experts->shape), at);
    return build_view(builder, results, domain, at + 2);
}

static Tensor *mix(Builder *builder, Tensor *results, Tensor *shares) {
    ExprPool *pool = builder->pool;
    Shape domain = build_shape_without(builder, results->shape, 2);
    Shape steps = shape_part(shares->shape, 2, 3);
    const Expr **at = build_indices(builder, domain);
    const Expr *place[] = {at[0], at[1], build_steps(builder, steps)[0], at[2]};
    const Expr *result = build_read(builder, results, place);
    const Expr *share = build_read(builder, shares, place);
    return graph_reduce(builder->graph, domain, steps, OP_ADD, CONSTANT(result, 0),
                        MULTIPLY(share, result));
}

Tensor *build_mixture(Builder *builder, const Experts *networks, Tensor *hidden, Tensor *experts,
                      Tensor *shares) {
    ExprPool *pool = builder->pool;
    Block *outer = builder->graph->block;
    int symbols = builder->graph->symbol_count;
    Block *blocks[2];
    for (int is_sorted = 0; is_sorted < 2; is_sorted++) {
        blocks[is_sorted] = build_enter_block(builder, (TensorList){0});
        Tensor *results = is_sorted ? run_sorted(builder, networks, hidden, experts)
                                    : networks->run(networks->context, hidden, experts);
        blocks[is_sorted]->yields = tensors_of(builder, mix(builder, results, shares));
    }
    builder->graph->block = outer;
    const Expr *enough = expr_size(pool, FEWEST_SORTED_CHOICES * networks->count);
    const Expr *sorts = LESS_EQUAL(enough, shape_count(pool, experts->shape));
    return build_choice(builder, sorts, blocks, symbols)->results.items[0];
}

ExpertProduct build_expert_product_begin(Builder *builder, Tensor *inputs, Tensor *experts,
                                         int64_t expert_count, int64_t outputs) {
    ExprPool *pool = builder->pool;
    int last = inputs->shape.rank - 1;
    ExpertProduct product = {.steps = shape_part(inputs->shape, last, last + 1)};
    Shape rows =
        experts && experts->shape.rank > last ? experts->shape : shape_part(inputs->shape, 0, last);
    product.domain = build_shape_plus(builder, rows, expr_size(pool, outputs));
    if (experts) {
        // With its range stated, no read of a weight needs a guard, and back ends see that it picks
        // one.
        const Expr *expert = expr_convert(pool, ELEMENT_INDEX, build_element(builder, experts));
        expert = MAXIMUM(expert, expr_size(pool, 0));
        product.place[0] = MINIMUM(expert, expr_size(pool, expert_count - 1));
    }
    const Expr **at = build_indices(builder, product.domain);
    product.place[1] = at[rows.rank];
    product.place[2] = build_steps(builder, product.steps)[0];
    product.input =
        build_read(builder, inputs, build_position_with(builder, last, at, last, product.place[2]));
    return product;
}

Tensor *build_expert_product_end(Builder *builder, const ExpertProduct *product, const Expr *weight,
                                 const Expr *bias) {
    ExprPool *pool = builder->pool;
    Tensor *sums = graph_reduce(builder->graph, product->domain, product->steps, OP_ADD,
                                CONSTANT(weight, 0), MULTIPLY(product->input, weight));
    return bias
               ? graph_map(builder->graph, product->domain, ADD(build_element(builder, sums), bias))
               : sums;
}
