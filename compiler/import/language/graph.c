#include "compiler/import/language/graph.h"

#include "compiler/import/decompose/bounds.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/language/layers.h"
#include "compiler/import/language/network.h"

static const char *const CACHE_NAMES[] = {"key", "value"};

typedef struct {
    Tensor *tokens, *positions, *kept;
    Tensor *is_long; // NULL unless long sequences have rotary frequencies of their own
    const Expr *capacity;
    Tensor **caches; // the keys and the values of each layer
} Inputs;

static Inputs add_inputs(Assembly *assembly) {
    Graph *graph = assembly->builder.graph;
    const Decoder *decoder = assembly->decoder;
    const Expr *sizes[4];
    Inputs inputs = {0};
    sizes[0] = graph_symbol(graph, 0, MAX_DYNAMIC_SIZE);
    sizes[1] = graph_symbol(graph, 0, MAX_DYNAMIC_SIZE);
    inputs.tokens = graph_add_input(graph, "input_ids", ELEMENT_I64, (Shape){2, sizes});
    inputs.positions = graph_add_input(graph, "position_ids", ELEMENT_I64, (Shape){2, sizes});
    sizes[1] = graph_symbol(graph, 0, MAX_DYNAMIC_SIZE);
    inputs.kept = graph_add_input(graph, "logits_to_keep", ELEMENT_I64, (Shape){2, sizes});
    if (assembly_has(assembly, rotary_weight_name(ROTARY_LONG))) {
        inputs.is_long = graph_add_input(graph, "long_context", ELEMENT_I1, (Shape){1, sizes});
    }
    sizes[1] = expr_size(graph->pool, decoder->kv_heads);
    sizes[2] = inputs.capacity = graph_symbol(graph, 0, MAX_DYNAMIC_SIZE);
    sizes[3] = expr_size(graph->pool, decoder->head_size);
    inputs.caches = NEW_ARRAY(graph->arena, Tensor *, 2 * decoder->windows.count);
    for (int i = 0; i < 2 * decoder->windows.count; i++) {
        const char *name =
            arena_format(graph->arena, "past_key_values.%d.%s", i / 2, CACHE_NAMES[i % 2]);
        inputs.caches[i] = graph_add_input(
            graph, name, decoder->half_cache ? ELEMENT_F16 : ELEMENT_F32, (Shape){4, sizes});
    }
    return inputs;
}

static void check_range(Builder *builder, Tensor *input, const Expr *end, const char *message) {
    build_bounds_check(builder, input->shape, build_element(builder, input),
                       (Bounds){expr_size(builder->pool, 0), end, message, end});
}

// A sequence whose positions are wrong gets a start past the cache. So a call that fails writes
// nothing of it, and a GPU need not wait for the checks.
static Tensor *find_starts(Builder *builder, Tensor *positions, const Expr *capacity) {
    ExprPool *pool = builder->pool;
    Shape sequences = shape_part(positions->shape, 0, 1);
    Shape times = shape_part(positions->shape, 1, 2);
    check_range(builder, positions, capacity,
                "position_ids holds {0}, which is outside a KV cache of {1} positions");
    const Expr *at[] = {build_indices(builder, sequences)[0], build_steps(builder, times)[0]};
    const Expr *own = build_read(builder, positions, at);
    const Expr *start = build_read(builder, positions, (const Expr *[]){at[0], expr_size(pool, 0)});
    const Expr *outside = expr_convert(pool, ELEMENT_I64, capacity);
    const Expr *follows = EQUAL(own, ADD(start, expr_convert(pool, ELEMENT_I64, at[1])));
    follows = AND(follows, ABOVE(own, -1));
    follows = AND(follows, LESS(own, outside));
    const Expr *item = expr_convert(pool, ELEMENT_I32, SELECT(follows, start, outside));
    Tensor *starts =
        graph_reduce(builder->graph, sequences, times, OP_MAXIMUM, CONSTANT(item, 0), item);
    const Expr *reach =
        ADD(expr_convert(pool, ELEMENT_INDEX, build_element(builder, starts)), times.dims[0]);
    build_data_check(builder, sequences, LESS_EQUAL(reach, capacity),
                     "each row of position_ids must count up by 1");
    return starts;
}

// The position in a table that an input holds at the indices of its own shape.
static const Expr *index_in(Builder *builder, Tensor *input) {
    return expr_convert(builder->pool, ELEMENT_INDEX, build_element(builder, input));
}

static Tensor *embed(Assembly *assembly, const Weight *table, Tensor *tokens) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    const Decoder *decoder = assembly->decoder;
    check_range(builder, tokens, expr_size(pool, table->type.dims[0]),
                "input_ids holds {0}, which is outside a vocabulary of {1} tokens");
    Shape domain = build_shape_plus(builder, tokens->shape, expr_size(pool, decoder->width));
    const Expr *place[2];
    place[0] = index_in(builder, tokens);
    place[1] = build_indices(builder, domain)[2];
    const Expr *x = weight_element(assembly, table, place);
    return graph_map(builder->graph, domain,
                     decoder->family->scales_embedding ? TIMES(x, sqrt((double)decoder->width))
                                                       : x);
}

static Tensor *keep_tokens(Builder *builder, Tensor *hidden, Tensor *kept) {
    Shape domain = build_shape_plus(builder, kept->shape, hidden->shape.dims[2]);
    const Expr **at = build_indices(builder, domain);
    at[1] = index_in(builder, kept);
    return build_view(builder, hidden, domain, at);
}

static Tensor *add_residual(Assembly *assembly, Tensor *hidden, Tensor *change, Part output_norm) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    if (assembly->decoder->family->output_norms) {
        change = assembly_norm(assembly, output_norm, change);
    }
    const Expr *old = build_element(builder, hidden);
    return graph_map(builder->graph, hidden->shape, ADD(old, build_element(builder, change)));
}

static Tensor *feed_forward(Assembly *assembly, Tensor *hidden) {
    if (assembly->decoder->family->experts && !assembly_has_part(assembly, PART_DOWN)) {
        return layer_experts(assembly, hidden);
    }
    Network network = network_take(assembly, PART_GATE, (Integers){0});
    return network_run(assembly, &network, &(Activations){hidden}, NULL);
}

// Once the last layer has attended, only the tokens in `kept` matter. It is NULL in the others.
static Tensor *run_layer(Assembly *assembly, Tensor *hidden, Tensor **caches, Tensor *kept) {
    const Decoder *decoder = assembly->decoder;
    Tensor *heads =
        layer_attention(assembly, assembly_norm(assembly, PART_ATTENTION_NORM, hidden), caches);
    if (kept) {
        heads = keep_tokens(&assembly->builder, heads, kept);
        hidden = keep_tokens(&assembly->builder, hidden, kept);
    }
    Projection output =
        assembly_projection(assembly, PART_ATTENTION_OUTPUT,
                            INTEGER_LIST(decoder->width, decoder->heads * decoder->head_size));
    hidden = add_residual(assembly, hidden,
                          assembly_project(assembly, &output, &(Activations){heads}, NULL),
                          PART_ATTENTION_OUTPUT_NORM);
    Part norm = decoder->family->output_norms ? PART_NETWORK_INPUT_NORM : PART_NETWORK_NORM;
    return add_residual(assembly, hidden,
                        feed_forward(assembly, assembly_norm(assembly, norm, hidden)),
                        PART_NETWORK_OUTPUT_NORM);
}

// A model with no matrix for its logits uses its embedding.
static Tensor *find_logits(Assembly *assembly, const Weight *table, Tensor *hidden) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    const Decoder *decoder = assembly->decoder;
    Projection projection =
        assembly_has_part(assembly, PART_LOGITS)
            ? assembly_projection(assembly, PART_LOGITS,
                                  INTEGER_LIST(table->type.dims[0], decoder->width))
            : (Projection){*table, .count = table->type.dims[0]};
    Activations inputs = {assembly_norm(assembly, PART_FINAL_NORM, hidden)};
    Tensor *logits = assembly_project(assembly, &projection, &inputs, NULL);
    if (decoder->logit_cap <= 0) {
        return logits;
    }
    const Expr *x = WITH(DIVIDE, build_element(builder, logits), decoder->logit_cap);
    return graph_map(builder->graph, logits->shape, TIMES(UNARY(TANH, x), decoder->logit_cap));
}

static void assemble(Assembly *assembly) {
    Builder *builder = &assembly->builder;
    Graph *graph = builder->graph;
    Inputs inputs = add_inputs(assembly);
    Tensor **caches = inputs.caches;
    const Expr *length = inputs.tokens->shape.dims[1];
    Weight table = assembly_take(assembly, assembly_name(assembly, PART_EMBEDDING, "weight").text,
                                 INTEGER_LIST(ANY_SIZE, assembly->decoder->width));
    assembly->starts = find_starts(builder, inputs.positions, inputs.capacity);
    check_range(builder, inputs.kept, length,
                "logits_to_keep holds {0}, which is outside the {1} new tokens");
    Tensor *hidden = embed(assembly, &table, inputs.tokens);
    layer_prepare_angles(assembly, length, inputs.is_long);
    int layers = assembly->decoder->windows.count;
    for (int i = 0; i < layers && assembly->error->status == STATUS_OK; i++) {
        assembly->layer = i;
        graph->location = (Location){i + 1};
        hidden = run_layer(assembly, hidden, caches + (ptrdiff_t)2 * i,
                           i + 1 == layers ? inputs.kept : NULL);
    }
    graph->location = (Location){0};
    graph_add_result(graph, "logits", find_logits(assembly, &table, hidden));
    for (int i = 0; i < 2 * layers; i++) {
        const char *name = arena_format(graph->arena, "present.%d.%s", i / 2, CACHE_NAMES[i % 2]);
        graph_add_result(graph, name, caches[i]);
    }
}

Status decoder_import(const Decoder *decoder, Arena *arena, Graph **graph, Error *error) {
    if (decoder->heads % decoder->kv_heads != 0) {
        return FAIL(error, STATUS_INVALID,
                    "its %lld attention heads are not a multiple of its %lld key-value heads",
                    (long long)decoder->heads, (long long)decoder->kv_heads);
    }
    *graph = graph_create(arena, "main");
    error->status = STATUS_OK;
    Assembly assembly = {builder_start(*graph), decoder,
                         .taken = NEW_ARRAY(arena, bool, decoder->weights.count), .error = error};
    FOR_EACH (weight, decoder->weights) {
        names_set(arena, &assembly.weights, bytes_of_text(weight->name), weight);
    }
    assemble(&assembly);
    for (int i = 0; i < decoder->weights.count; i++) {
        if (!assembly.taken[i]) {
            assembly_fail(&assembly, STATUS_UNSUPPORTED,
                          "unsupported tensor %s: a %s model of %d layers has no such weight",
                          decoder->weights.items[i].name,
                          decoder->family->names[ORIGIN_TRANSFORMERS], decoder->windows.count);
        }
    }
    return error->status;
}
