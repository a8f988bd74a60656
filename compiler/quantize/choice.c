// A weight is quantised if products multiply by it along the same axes, and nothing else uses it
// but look-ups, as in a tied embedding. Any other use, such as a step of training, needs its
// values.
// A large embedding is quantised even with no product.
#include "compiler/import/names.h"
#include "compiler/passes/passes.h"
#include "compiler/quantize/product.h"
#include "compiler/quantize/quantize.h"

// A shorter row would save little beside its scale.
enum { SHORTEST_ROW = 16, SHORTEST_BLOCK = 32 };

// A smaller table may hold positions, such as the sines of a rotary embedding, and saves little.
enum { FEWEST_TABLE_ROWS = 8192, SHORTEST_TABLE_ROW = 384 };

typedef struct {
    const char *name;
    TensorType type;
    uint32_t summed; // the axes of a row, which products sum along; 0 if there is no product
    bool looked_up;
    bool needed; // as it is
} Usage;

typedef struct {
    Arena *arena;
    Graph *graph;
    Names by_name;
    LIST(Usage *) usages;
} Chooser;

void quantize_prepare(Graph *graph) {
    pass_simplify(graph, NULL);
    pass_loops(graph, NULL); // a loop may carry its weights
}

// NULL if the tensor is no weight that a build supplies.
static Usage *usage_of(Chooser *chooser, const Tensor *tensor) {
    const Node *node = tensor->node;
    if (!node || node->kind != NODE_WEIGHT || node->data) {
        return NULL;
    }
    Usage *usage = (Usage *)names_find(&chooser->by_name, bytes_of_text(node->name));
    TensorType type = weight_type(tensor);
    if (!usage) {
        usage = NEW(chooser->arena, Usage);
        *usage = (Usage){node->name, type};
        names_set(chooser->arena, &chooser->by_name, bytes_of_text(node->name), usage);
        PUSH(chooser->arena, &chooser->usages, usage);
    }
    usage->needed |= !tensor_type_equal(&type, &usage->type);
    return usage;
}

// A map that converts a weight stands for the weight, and is judged by its own readers.
static void note_need(Chooser *chooser, Tensor *tensor) {
    ExprPool *pool = chooser->graph->pool;
    const Expr *read = weight_read_behind(pool, read_in_place(pool, tensor));
    if (read) {
        usage_of(chooser, read->tensor)->needed = true;
    }
}

static void note_needs(Chooser *chooser, TensorList tensors) {
    FOR_EACH (tensor, tensors) {
        note_need(chooser, *tensor);
    }
}

static void note_product(Chooser *chooser, const Expr *read) {
    Usage *usage = usage_of(chooser, read->tensor);
    uint32_t summed = stepped_axes(read);
    for (int i = 0; i < read->count; i++) {
        usage->needed |= read->operands[i]->steps && read->operands[i]->indices;
    }
    usage->needed |= usage->summed && usage->summed != summed;
    usage->summed = summed;
}

static bool is_look_up(const Expr *read) {
    bool found = false;
    for (int i = 0; i < read->count; i++) {
        found |= read->operands[i]->uses & (USES_TENSOR | USES_SYMBOL);
    }
    return found;
}

static bool note_uses(void *context, Node *node) {
    Chooser *chooser = context;
    ExprPool *pool = chooser->graph->pool;
    note_needs(chooser, node->operands);
    FOR_EACH (block, node->blocks) {
        note_needs(chooser, *block ? (*block)->yields : (TensorList){0});
    }
    if (node->kind == NODE_COMPUTE && node->results.count == 1 &&
        weight_read_behind(pool, read_in_place(pool, node->results.items[0]))) {
        return true;
    }
    WeightProduct product;
    bool multiplies = weight_product_find(pool, node, &product);
    if (multiplies) {
        note_product(chooser, product.weights);
    }
    ExprList parts = node_parts(chooser->graph, node);
    FOR_EACH (part, parts) {
        const Expr *read = (*part)->op == OP_READ ? weight_read_behind(pool, *part) : NULL;
        if (read && !(multiplies && read == product.weights)) {
            Usage *usage = usage_of(chooser, read->tensor);
            usage->needed |= !is_look_up(read);
            usage->looked_up |= read->count == 2 && read->operands[0]->uses & USES_TENSOR;
        }
    }
    return true;
}

// Blocks lie along one axis if they can, such as a convolution's channels.
static QuantizedWeight lay_out(Arena *arena, const Usage *usage, const BlockFormat *format) {
    QuantizedWeight weight = {usage->name, format->name};
    int last = -1;
    for (int axis = 0; format->block && axis < usage->type.rank; axis++) {
        bool suits = usage->summed >> axis & 1 && usage->type.dims[axis] % SHORTEST_BLOCK == 0;
        last = suits ? axis : last;
    }
    for (int axis = 0; axis < usage->type.rank; axis++) {
        if (usage->summed >> axis & 1 && axis != last) {
            PUSH(arena, &weight.row_axes, axis);
        }
    }
    if (last >= 0) {
        PUSH(arena, &weight.row_axes, last);
    }
    return weight;
}

Quantization quantize_choose(Arena *arena, Graph *const *graphs, int graph_count,
                             const BlockFormat *format) {
    Chooser chooser = {arena};
    for (int i = 0; i < graph_count; i++) {
        chooser.graph = graphs[i];
        visit_nodes(graphs[i], note_uses, &chooser);
        FOR_EACH (result, graphs[i]->results) {
            note_need(&chooser, result->tensor);
        }
    }
    Quantization chosen = {format->name};
    FOR_EACH (usage, chooser.usages) {
        const int64_t *dims = (*usage)->type.dims;
        if (!(*usage)->summed && (*usage)->looked_up && dims[0] >= FEWEST_TABLE_ROWS &&
            dims[1] >= SHORTEST_TABLE_ROW) {
            (*usage)->summed = 1 << 1;
        }
        const BlockFormat *tried = (*usage)->summed && !(*usage)->needed ? format : NULL;
        for (; tried; tried = tried->fallback ? block_format_named(tried->fallback) : NULL) {
            QuantizedWeight weight = lay_out(arena, *usage, tried);
            WeightRows rows;
            if (quantize_rows(&weight, &(*usage)->type, &rows) && rows.length >= SHORTEST_ROW) {
                PUSH(arena, &chosen.weights, weight);
                break;
            }
        }
    }
    return chosen;
}
