// The operator If.
#include <string.h>

#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/sequence.h"
#include "compiler/import/onnx/shorthand.h"

typedef struct {
    Block *block;
    OnnxValueList outputs;
    TensorList tensors; // all that are in the outputs
    const char *fault;  // NULL, or why it cannot run with the shapes that it gets
} Branch;

// Number 0 is the one for false.
static OnnxValueList translate_branch(const Call *call, int number) {
    return importer_subgraph(call, call_graph(call, number ? "then_branch" : "else_branch"),
                             (OnnxValueList){0});
}

// Translates it into a block of its own. An invalid branch has a fault, if `may_fail`.
static Branch open_branch(const Call *call, int number, bool may_fail) {
    OnnxImporter *importer = call->importer;
    jmp_buf *const outer = importer->stop;
    const int depth = importer->depth;
    const int iterations = importer->iterations.count;
    Block *const block = build_enter_block(call->builder, (TensorList){0});
    jmp_buf stop;
    importer->stop = &stop;
    // NOLINTNEXTLINE(cert-err52-cpp): all that a translation holds is in the arena.
    if (!setjmp(stop)) {
        OnnxValueList outputs = translate_branch(call, number);
        importer->stop = outer;
        return (Branch){block, outputs};
    }
    importer->stop = outer;
    if (!may_fail || importer->cases.question || importer->error->status != STATUS_INVALID) {
        longjmp(*outer, 1);
    }
    importer->depth = depth;
    importer->iterations.count = iterations;
    call->builder->contradiction = NULL;
    call->graph->location = (Location){call->node->number};
    const char *message = importer->error->message;
    return (Branch){block, .fault = arena_copy(call->arena, message, strcspn(message, "\n"))};
}

static void list_tensors(const Call *call, Branch *branch) {
    FOR_EACH (each, branch->outputs) {
        const Sequence *sequence = (*each)->sequence ? sequence_inspect((*each)->sequence) : NULL;
        Tensor *first = sequence ? sequence->stack : (*each)->tensor;
        if (first) {
            PUSH(call->arena, &branch->tensors, first);
        }
        tensors_append(call->builder, &branch->tensors,
                       sequence ? sequence->items : (TensorList){0});
    }
}

static bool values_match(const OnnxValue *a, const OnnxValue *b) {
    if (a->sequence && b->sequence) {
        return !a->sequence->stack == !b->sequence->stack &&
               a->sequence->items.count == b->sequence->items.count;
    }
    return !a->sequence && !b->sequence && !a->tensor == !b->tensor;
}

// Sequences of different lengths become stacks, whose length may be dynamic.
static void stack_output(const Call *call, Branch *branches, int output, int symbols) {
    Tensor *stacks[2];
    for (int side = 0; side < 2; side++) {
        call->graph->block = branches[side].block;
        stacks[side] =
            sequence_stack(call, sequence_inspect(branches[side].outputs.items[output]->sequence));
    }
    for (int side = 0; side < 2; side++) {
        const Tensor *other = stacks[1 - side];
        if (!stacks[side] && other) {
            Shape shape = shape_of(call->graph, other->shape.rank, other->shape.dims);
            for (int i = 0; i < shape.rank; i++) {
                bool kept = i > 0 && size_is_over(call->pool, shape.dims[i], symbols);
                shape.dims[i] = kept ? shape.dims[i] : expr_size(call->pool, 0);
            }
            call->graph->block = branches[side].block;
            stacks[side] = build_zeros(call->builder, other->type, shape);
        }
        branches[side].outputs.items[output] = sequence_value(call, (Sequence){stacks[side]});
    }
}

static bool names_has(const Names *names, const char *name) {
    return *name && names_find(names, bytes_of_text(name));
}

static bool reads_any(const Onnx__Node *node, const Names *names);

static bool graph_reads_any(const Onnx__Graph *graph, const Names *names) {
    bool reads = false;
    FOR_EACH_FIELD(node, graph, nodes) {
        reads = reads || reads_any(*node, names);
    }
    FOR_EACH_FIELD(output, graph, outputs) {
        reads = reads || names_has(names, (*output)->name);
    }
    return reads;
}

static bool reads_any(const Onnx__Node *node, const Names *names) {
    bool reads = false;
    FOR_EACH_FIELD(input, node, inputs) {
        reads = reads || names_has(names, *input);
    }
    FOR_EACH_FIELD(attribute, node, attributes) {
        reads = reads || ((*attribute)->graph && graph_reads_any((*attribute)->graph, names));
    }
    return reads;
}

static void add_outputs(const Call *call, const Onnx__Node *node, Names *names) {
    FOR_EACH_FIELD(output, node, outputs) {
        names_set(call->arena, names, bytes_of_text(*output), node);
    }
}

// Empties the body that the If is in. Translates the nodes that do not depend on the If, and
// returns the others, with the outputs that they make. Later Ifs are among those, so that they can
// do the same.
static Body take_dependents(const Call *call) {
    Body *body = call->scope->body;
    Body dependents = {0};
    Names made = {0};
    importer_spend(call, body->nodes.count + body->outputs.count);
    add_outputs(call, call->node, &made);
    FOR_EACH (node, body->nodes) {
        if (strcmp((*node)->op, "If") == 0 || reads_any(*node, &made)) {
            add_outputs(call, *node, &made);
            PUSH(call->arena, &dependents.nodes, *node);
        } else {
            importer_node(call, body->scope, *node);
        }
    }
    FOR_EACH (name, body->outputs) {
        if (names_has(&made, *name)) {
            PUSH(call->arena, &dependents.outputs, *name);
        }
    }
    body->nodes.count = 0;
    call->graph->location = (Location){call->node->number};
    return dependents;
}

static OnnxValueList translate_dependents(const Call *call, Body dependents, OnnxValueList given) {
    const Scope *outer = call->scope;
    Scope scope = {.outer = outer, .function = outer->function, .caller = outer->caller};
    for (int i = 0; i < given.count && (size_t)i < call->node->n_outputs; i++) {
        importer_define(call, &scope, call->node->outputs[i], given.items[i]);
    }
    dependents.scope = &scope;
    OnnxValueList outputs = importer_body(call, dependents);
    FOR_EACH (output, outputs) {
        call_require(call, *output, "an output of the function is an input that its caller omits");
    }
    return outputs;
}

// Each branch goes on with `dependents`, unless that is NULL.
static void open_branches(const Call *call, const Body *dependents, Branch *branches) {
    Block *outer = call->graph->block;
    int symbols = call->graph->symbol_count;
    for (int side = 0; side < 2; side++) {
        branches[side] = open_branch(call, side, !dependents && (side == 0 || !branches[0].fault));
        if (dependents) {
            branches[side].outputs =
                translate_dependents(call, *dependents, branches[side].outputs);
        }
    }
    call->graph->block = outer;
    if (branches[0].fault || branches[1].fault) {
        return;
    }
    call_require(call, branches[0].outputs.count == branches[1].outputs.count,
                 "then_branch has %d outputs, but else_branch has %d", branches[1].outputs.count,
                 branches[0].outputs.count);
    for (int i = 0; i < branches[0].outputs.count; i++) {
        const OnnxValue *no = branches[0].outputs.items[i];
        const OnnxValue *yes = branches[1].outputs.items[i];
        if (no->sequence && yes->sequence &&
            (no->sequence->joined || yes->sequence->joined || !values_match(no, yes))) {
            stack_output(call, branches, i, symbols);
        }
    }
    call->graph->block = outer;
    list_tensors(call, &branches[0]);
    list_tensors(call, &branches[1]);
}

// Whether the outputs differ in nothing but their sizes and elements.
static bool branches_match(const Call *call, const Branch *a, const Branch *b) {
    for (int i = 0; i < a->outputs.count; i++) {
        if (!values_match(a->outputs.items[i], b->outputs.items[i])) {
            return false;
        }
    }
    for (int i = 0; i < a->tensors.count; i++) {
        call_require(call, a->tensors.items[i]->type == b->tensors.items[i]->type,
                     "an output has dtype %s in then_branch, but %s in else_branch",
                     element_info(b->tensors.items[i]->type)->name,
                     element_info(a->tensors.items[i]->type)->name);
        if (a->tensors.items[i]->shape.rank != b->tensors.items[i]->shape.rank) {
            return false;
        }
    }
    return true;
}

static void return_like(Call *call, OnnxValueList like, Tensor *const *tensors) {
    FOR_EACH (each, like) {
        const Sequence *model = (*each)->sequence;
        if (!model) {
            call_return(call, (*each)->tensor ? *tensors++ : NULL);
            continue;
        }
        Sequence sequence = {model->stack ? *tensors++ : NULL};
        while (sequence.items.count < model->items.count) {
            PUSH(call->arena, &sequence.items, *tensors++);
        }
        call_return_value(call, sequence_value(call, sequence));
    }
}

// Returns false, and adds nothing to the graph, if the branches' outputs do not match.
static bool choose(Call *call, const Expr *taken, const Body *dependents) {
    int symbols = call->graph->symbol_count;
    Branch branches[2];
    open_branches(call, dependents, branches);
    // Sizes that suit one branch need not suit the other, as where each is for one sample rate.
    for (int side = 0; side < 2; side++) {
        if (branches[side].fault) {
            const Expr *avoided = side ? expr_unary(call->pool, OP_NOT, taken) : taken;
            build_check(call->builder, avoided, branches[side].fault, (ExprList){0});
            call->results = translate_branch(call, !side);
            return true;
        }
    }
    if (!branches_match(call, &branches[0], &branches[1])) {
        return false;
    }
    for (int side = 0; side < 2; side++) {
        branches[side].block->yields = branches[side].tensors;
    }
    Node *node = build_choice(call->builder, taken,
                              (Block *[]){branches[0].block, branches[1].block}, symbols);
    return_like(call, branches[0].outputs, node->results.items);
    return true;
}

// Ranks that differ may agree again by the end of the subgraph, as where Paddle gives a flag as a
// scalar in one branch and as a vector in the other. So each branch also runs all that depends on
// it, and the choice gives the subgraph's outputs.
static bool choose_with_dependents(Call *call, const Expr *taken) {
    static const OnnxValue UNREAD;
    Scope *scope = call->scope->body->scope;
    Body dependents = take_dependents(call);
    if (!choose(call, taken, &dependents)) {
        return false;
    }
    for (int i = 0; i < dependents.outputs.count; i++) {
        importer_define(call, scope, dependents.outputs.items[i], call->results.items[i]);
    }
    call->results.count = 0;
    FOR_EACH_FIELD(output, call->node, outputs) {
        const OnnxValue *value = names_find(&scope->values, bytes_of_text(*output));
        call_return_value(call, value ? value : &UNREAD);
    }
    return true;
}

// PyTorch asks whether a size is 1 to squeeze it, so the branches may differ in rank.
static void translate_if(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *condition = call_tensor(call, 0);
    const Expr *element = call_scalar(call, 0, NULL);
    const Expr *known = build_known_size(call->builder, condition, 0);
    const Expr *asked = call_decided(call, known ? known : element);
    if (expr_is_constant(asked)) {
        call->results = translate_branch(call, asked->value != 0);
        return;
    }
    const Expr *taken = known ? known : LESS(SIZE(0), build_read_back(call->builder, condition, 0));
    if (choose(call, taken, NULL)) {
        return;
    }
    if (call_can_decide(call, asked) || !call->scope->body ||
        !choose_with_dependents(call, taken)) {
        call->results = translate_branch(call, call_decide(call, asked));
    }
}

const Operator ONNX_BRANCH_OPS[] = {
    {"If", "B", translate_if, .attributes = "else_branch:g! then_branch:g!"},
    {0},
};
