// Nothing is sorted. Each cut-off, and the draw itself, is a search for the key at which a sum of
// weights reaches its goal, and each round of a search is one reduction.
#include "compiler/import/sampler.h"

#include "artifacts/generation.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"

// Above every token, and above the bits of every distance that counts. No round goes so far past it
// that a key overflows.
enum { KEY_LIMIT = 0x43000000 };

typedef struct {
    Builder builder;
    Tensor *inputs[SAMPLER_INPUT_COUNT];
    Shape rows;   // the batch
    Shape tokens; // the batch and the vocabulary
} Sampler;

static void add_inputs(Sampler *sampler) {
    Graph *graph = sampler->builder.graph;
    const Expr *sizes[7];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        sizes[i] = graph_symbol(graph, 0, MAX_DYNAMIC_SIZE);
    }
    const Expr *settings[] = {sizes[0], expr_size(graph->pool, SAMPLER_SETTING_COUNT)};
    const Expr *seen[] = {sizes[0], sizes[3]};
    Tensor **inputs = sampler->inputs;
    inputs[SAMPLER_LOGITS] = graph_add_input(graph, "logits", ELEMENT_F32, (Shape){3, sizes});
    inputs[SAMPLER_SETTINGS] =
        graph_add_input(graph, "settings", ELEMENT_F32, (Shape){2, settings});
    inputs[SAMPLER_SEEN] = graph_add_input(graph, "seen", ELEMENT_I32, (Shape){2, seen});
    inputs[SAMPLER_PENALTIES] = graph_add_input(graph, "penalties", ELEMENT_F32, (Shape){2, seen});
    inputs[SAMPLER_TOP_K_STEPS] =
        graph_add_input(graph, "top_k_steps", ELEMENT_I32, (Shape){1, &sizes[4]});
    inputs[SAMPLER_TOP_P_STEPS] =
        graph_add_input(graph, "top_p_steps", ELEMENT_I32, (Shape){1, &sizes[5]});
    inputs[SAMPLER_DRAW_STEPS] =
        graph_add_input(graph, "draw_steps", ELEMENT_I32, (Shape){1, &sizes[6]});
    sampler->rows = shape_of(graph, 1, sizes);
    sampler->tokens = build_shape_plus(&sampler->builder, sampler->rows, sizes[2]);
}

// These three read in the row that the first index names.
static const Expr *of_row(Sampler *sampler, Tensor *tensor) {
    return build_read(&sampler->builder, tensor, build_indices(&sampler->builder, sampler->rows));
}

static const Expr *in_row(Sampler *sampler, Tensor *tensor, const Expr *column) {
    const Expr **at = build_indices(&sampler->builder, sampler->rows);
    at[1] = expr_convert(sampler->builder.pool, ELEMENT_INDEX, column);
    return build_read(&sampler->builder, tensor, at);
}

static const Expr *setting(Sampler *sampler, SamplerSetting which) {
    return in_row(sampler, sampler->inputs[SAMPLER_SETTINGS],
                  expr_size(sampler->builder.pool, which));
}

// The token that a fold over the vocabulary has come to.
static const Expr *each_token(Sampler *sampler) {
    return build_steps(&sampler->builder, shape_part(sampler->tokens, 1, 2))[0];
}

static Tensor *fold_tokens(Sampler *sampler, Shape domain, Op op, double initial,
                           const Expr *item) {
    return graph_reduce(sampler->builder.graph, domain, shape_part(sampler->tokens, 1, 2), op,
                        expr_float(sampler->builder.pool, item->type, initial), item);
}

static const Expr *row_total(Sampler *sampler, Tensor *weights) {
    return of_row(sampler, fold_tokens(sampler, sampler->rows, OP_ADD, 0,
                                       in_row(sampler, weights, each_token(sampler))));
}

static Tensor *penalized_logits(Sampler *sampler) {
    Builder *builder = &sampler->builder;
    ExprPool *pool = builder->pool;
    Tensor *logits = sampler->inputs[SAMPLER_LOGITS];
    Tensor *seen = sampler->inputs[SAMPLER_SEEN];
    const Expr **at = build_indices(builder, sampler->tokens);
    const Expr *position[] = {at[0], expr_plus(pool, logits->shape.dims[1], -1), at[1]};
    Tensor *last = build_view(builder, logits, sampler->tokens, position);
    position[2] = expr_convert(pool, ELEMENT_INDEX, build_element(builder, seen));
    const Expr *logit = build_read(builder, logits, position);
    const Expr *factor = setting(sampler, SAMPLER_REPETITION_PENALTY);
    const Expr *is_positive = ABOVE(logit, 0);
    const Expr *divided = DIVIDE(logit, factor);
    const Expr *scaled = SELECT(is_positive, divided, MULTIPLY(logit, factor));
    Tensor *changed =
        graph_map(builder->graph, seen->shape,
                  SUBTRACT(scaled, build_element(builder, sampler->inputs[SAMPLER_PENALTIES])));
    return build_place(builder, last, changed, (const Expr *[]){at[0], position[2]});
}

// For each row, the greatest key below which the weights add up to less than the goal. Each round
// tries SAMPLER_BRANCHES keys that lie one of `steps` apart.
static const Expr *search(Sampler *sampler, Tensor *keys, Tensor *weights, const Expr *goal,
                          Tensor *steps) {
    Builder *builder = &sampler->builder;
    ExprPool *pool = builder->pool;
    Tensor *goals = graph_map(builder->graph, sampler->rows, goal);
    Tensor *start = build_zeros(builder, ELEMENT_I32, sampler->rows);
    OpenLoop loop = build_loop_begin(builder, steps->shape.dims[0], tensors_of(builder, start));
    const Expr *found = of_row(sampler, loop.carried.items[0]);
    const Expr *step = build_read(builder, steps, &loop.counter);
    Shape tries = build_shape_plus(builder, sampler->rows, expr_size(pool, SAMPLER_BRANCHES));
    const Expr *branch = expr_convert(pool, ELEMENT_I32, build_indices(builder, tries)[1]);
    const Expr *tried = ADD(found, MULTIPLY(branch, step));
    const Expr *counts = LESS(in_row(sampler, keys, each_token(sampler)), tried);
    const Expr *weight = in_row(sampler, weights, each_token(sampler));
    Tensor *sums =
        fold_tokens(sampler, tries, OP_ADD, 0, SELECT(counts, weight, CONSTANT(weight, 0)));

    Shape branches = shape_part(tries, 1, 2);
    const Expr *sum = in_row(sampler, sums, build_steps(builder, branches)[0]);
    const Expr *is_short = expr_convert(pool, ELEMENT_I32, LESS(sum, of_row(sampler, goals)));
    Tensor *passed = graph_reduce(builder->graph, sampler->rows, branches, OP_ADD,
                                  CONSTANT(is_short, -1), is_short);
    const Expr *further = ADD(found, MULTIPLY(of_row(sampler, passed), step));
    Tensor *next = graph_map(builder->graph, sampler->rows, WITH(MINIMUM, further, KEY_LIMIT));
    return of_row(sampler, build_loop_end(builder, &loop, tensors_of(builder, next)).items[0]);
}

// The weights, with zeros for the tokens whose keys are past `last`, in the rows where `cut` is
// set.
static Tensor *keep_up_to(Sampler *sampler, Tensor *weights, Tensor *keys, const Expr *last,
                          SamplerSetting cut) {
    Builder *builder = &sampler->builder;
    ExprPool *pool = builder->pool;
    const Expr *weight = build_element(builder, weights);
    const Expr *is_past = LESS(last, build_element(builder, keys));
    const Expr *dropped = AND(is_past, ABOVE(setting(sampler, cut), 0));
    return graph_map(builder->graph, sampler->tokens, SELECT(dropped, CONSTANT(weight, 0), weight));
}

// Zero for each token that is not to be drawn. A float that is not negative orders as its bits do.
static Tensor *kept_weights(Sampler *sampler, Tensor *distances) {
    Builder *builder = &sampler->builder;
    ExprPool *pool = builder->pool;
    Graph *graph = builder->graph;
    const Expr *distance = build_element(builder, distances);
    Tensor *keys = graph_map(graph, sampler->tokens, expr_bitcast(pool, ELEMENT_I32, distance));
    Tensor *ones = graph_map(graph, sampler->tokens, CONSTANT(distance, 1));
    Tensor *weights = graph_map(graph, sampler->tokens, UNARY(EXP, NEGATE(distance)));
    const Expr *last = search(sampler, keys, ones, setting(sampler, SAMPLER_TOP_K),
                              sampler->inputs[SAMPLER_TOP_K_STEPS]);
    weights = keep_up_to(sampler, weights, keys, last, SAMPLER_TOP_K);
    const Expr *total = row_total(sampler, weights);
    last = search(sampler, keys, weights, MULTIPLY(total, setting(sampler, SAMPLER_TOP_P)),
                  sampler->inputs[SAMPLER_TOP_P_STEPS]);
    weights = keep_up_to(sampler, weights, keys, last, SAMPLER_TOP_P);
    last = expr_bitcast(pool, ELEMENT_I32, setting(sampler, SAMPLER_DISTANCE));
    return keep_up_to(sampler, weights, keys, last, SAMPLER_TEMPERATURE);
}

// `likeliest` stands in where rounding has taken the draw past the last token that is kept.
static const Expr *draw(Sampler *sampler, Tensor *weights, const Expr *likeliest) {
    Builder *builder = &sampler->builder;
    ExprPool *pool = builder->pool;
    const Expr *own = expr_convert(pool, ELEMENT_I32, build_indices(builder, sampler->tokens)[1]);
    Tensor *keys = graph_map(builder->graph, sampler->tokens, own);
    const Expr *total = row_total(sampler, weights);
    const Expr *token =
        search(sampler, keys, weights, MULTIPLY(total, setting(sampler, SAMPLER_DRAW)),
               sampler->inputs[SAMPLER_DRAW_STEPS]);
    const Expr *valid = LESS(token, expr_convert(pool, ELEMENT_I32, sampler->tokens.dims[1]));
    valid = AND(valid, ABOVE(in_row(sampler, weights, token), 0));
    valid = AND(valid, ABOVE(setting(sampler, SAMPLER_TEMPERATURE), 0));
    return SELECT(valid, token, likeliest);
}

Graph *sampler_graph(Arena *arena) {
    Graph *graph = graph_create(arena, SAMPLER_FUNCTION);
    ExprPool *pool = graph->pool;
    Sampler sampler = {builder_start(graph)};
    add_inputs(&sampler);
    Tensor *logits = penalized_logits(&sampler);
    const Expr *each = in_row(&sampler, logits, each_token(&sampler));
    const Expr *greatest =
        of_row(&sampler, fold_tokens(&sampler, sampler.rows, OP_MAXIMUM, -INFINITY, each));
    const Expr *token = expr_convert(pool, ELEMENT_I32, each_token(&sampler));
    const Expr *is_greatest = EQUAL(each, greatest);
    Tensor *likeliest = fold_tokens(&sampler, sampler.rows, OP_MINIMUM, INT32_MAX,
                                    SELECT(is_greatest, token, CONSTANT(token, INT32_MAX)));
    const Expr *below = SUBTRACT(greatest, build_element(&sampler.builder, logits));
    Tensor *distances = graph_map(graph, sampler.tokens,
                                  ABS(DIVIDE(below, setting(&sampler, SAMPLER_TEMPERATURE))));
    Tensor *weights = kept_weights(&sampler, distances);
    token = draw(&sampler, weights, of_row(&sampler, likeliest));
    const Expr *is_finite = BELOW(ABS(greatest), INFINITY);
    Tensor *tokens = graph_map(graph, sampler.rows, SELECT(is_finite, token, CONSTANT(token, -1)));
    graph_add_result(graph, "tokens", tokens);
    return graph;
}
