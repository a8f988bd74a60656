// The operator If.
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
} Branch;

// Number 0 is the one for false.
static OnnxValueList translate_branch(const Call *call, int number) {
    return importer_subgraph(call, call_graph(call, number ? "then_branch" : "else_branch"),
                             (OnnxValueList){0});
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

static void open_branches(const Call *call, Branch *branches) {
    Block *outer = call->graph->block;
    int symbols = call->graph->symbol_count;
    for (int side = 0; side < 2; side++) {
        branches[side] = (Branch){build_enter_block(call->builder, (TensorList){0})};
        branches[side].outputs = translate_branch(call, side);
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
    int symbols = call->graph->symbol_count;
    Branch branches[2];
    open_branches(call, branches);
    if (!branches_match(call, &branches[0], &branches[1])) {
        call->results = translate_branch(call, call_decide(call, asked));
        return;
    }
    for (int side = 0; side < 2; side++) {
        branches[side].block->yields = branches[side].tensors;
    }
    Node *node = build_choice(call->builder, taken,
                              (Block *[]){branches[0].block, branches[1].block}, symbols);
    return_like(call, branches[0].outputs, node->results.items);
}

const Operator ONNX_BRANCH_OPS[] = {
    {"If", "B", translate_if, .attributes = "else_branch:g! then_branch:g!"},
    {0},
};
