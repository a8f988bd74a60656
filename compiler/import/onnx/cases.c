#include "compiler/import/onnx/cases.h"

#include <string.h>

#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/shorthand.h"

// On the way to any one case, so a model has at most 2 to this power.
enum { MAX_DECISIONS = 6 };

// The rest of the main graph, from node `next` on.
typedef struct {
    const Call *model;
    Scope scope;
    size_t next;
    Block *block;
    int kept_nodes; // of the block: those from before node `next`
    Outputs outputs;
    Status status;
    Error error;
} Case;

// A condition with no negation around it, and the value that makes the given one true. Its being
// false is the likelier: an axis that is not 1.
static Decision plain_form(ExprPool *pool, const Expr *condition) {
    bool holds = condition->op != OP_NOT;
    condition = holds ? condition : condition->operands[0];
    if (condition->op == OP_NOT_EQUAL && !element_is_float(condition->operands[0]->type)) {
        return (Decision){EQUAL(condition->operands[0], condition->operands[1]), !holds};
    }
    return (Decision){condition, holds};
}

const Expr *call_decided(const Call *call, const Expr *condition) {
    Decision asked = plain_form(call->pool, condition);
    FOR_EACH (decision, call->importer->cases.decisions) {
        if (decision->condition == asked.condition) {
            return expr_boolean(call->pool, decision->holds == asked.holds);
        }
    }
    return condition;
}

static bool is_from_before_node(const Call *call, const Expr *condition) {
    const Cases *cases = &call->importer->cases;
    ExprList parts = {0};
    expr_list_parts(call->pool, &condition, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->tensor && (*part)->tensor->id >= cases->tensors) {
            return false;
        }
    }
    return size_is_over(call->pool, condition, cases->symbols);
}

static const Expr *over_sizes(const Call *call, const Expr *condition) {
    ExprPool *pool = call->pool;
    return expr_is_size(condition)
               ? condition
               : LESS(SIZE(0),
                      build_read_back(call->builder, build_scalar(call->builder, condition), 0));
}

static bool can_fork(const Call *call, const Expr *condition) {
    return is_from_before_node(call, condition) &&
           call->importer->cases.decisions.count < MAX_DECISIONS;
}

bool call_can_decide(const Call *call, const Expr *condition) {
    return expr_is_size(condition) || can_fork(call, condition);
}

bool call_decide(const Call *call, const Expr *condition) {
    ExprPool *pool = call->pool;
    Cases *cases = &call->importer->cases;
    condition = call_decided(call, condition);
    if (expr_is_constant(condition)) {
        return condition->value;
    }
    Decision asked = plain_form(pool, condition);
    if (can_fork(call, condition)) {
        cases->question = asked.condition;
        longjmp(*call->importer->stop, 1);
    }
    if (!expr_is_size(condition)) {
        call_unsupported(call, "output of a subgraph or function: its rank depends on data");
    }
    const char *message =
        is_from_before_node(call, condition)
            ? arena_format(
                  call->arena,
                  "unsupported input shapes: they change the rank of a tensor, which croft allows "
                  "at only %d nodes of a model. Make the axes static with --dim",
                  MAX_DECISIONS)
            : "unsupported input shapes: they change the rank of a tensor inside a subgraph or "
              "function. Make the axes static with --dim";
    build_check(call->builder, NOT(asked.condition), message, (ExprList){0});
    return !asked.holds;
}

bool call_assume(const Call *call, const Expr *condition) {
    OnnxImporter *importer = call->importer;
    Cases *cases = &importer->cases;
    if (!size_is_over(call->pool, condition, importer->equalities.input_symbols)) {
        return false;
    }
    cases->wants_usual_case = true;
    cases->usual = cases->usual ? expr_and(call->pool, cases->usual, condition) : NULL;
    return cases->usual;
}

static void translate_rest(Case *open) {
    const Call *model = open->model;
    const Onnx__Graph *source = model->importer->file->message->graph;
    for (; open->next < source->n_nodes; open->next++) {
        open->kept_nodes = open->block->nodes.count;
        model->importer->cases.symbols = model->graph->symbol_count;
        model->importer->cases.tensors = model->graph->tensor_count;
        importer_node(model, &open->scope, source->nodes[open->next]);
    }
    model->graph->location = (Location){0};
    OnnxValueList outputs = importer_outputs(model, &open->scope, source);
    for (int i = 0; i < outputs.count; i++) {
        Tensor *tensor = outputs.items[i]->tensor;
        if (!tensor) {
            call_unsupported(
                model,
                "output \"%s\": a model's outputs must be tensors, not sequences or optionals",
                onnx_printable(model->arena, source->outputs[i]->name));
        }
        PUSH(model->arena, &open->outputs.tensors, tensor);
        PUSH(model->arena, &open->outputs.ranks, expr_size(model->pool, tensor->shape.rank));
    }
}

// Returns whether it got to the end. If not, the block is as it was before node `next`.
static bool try_to_translate(Case *open) {
    const Call *model = open->model;
    OnnxImporter *importer = model->importer;
    jmp_buf stop;
    importer->stop = &stop;
    importer->cases.question = NULL;
    importer->iterations.count = importer->depth = 0;
    model->builder->contradiction = NULL;
    model->builder->certain = model->graph->block = open->block;
    // NOLINTNEXTLINE(cert-err52-cpp): all that a translation holds is in the arena.
    if (setjmp(stop)) {
        importer->stop = NULL;
        open->block->nodes.count = open->kept_nodes;
        model->graph->block = open->block;
        return false;
    }
    translate_rest(open);
    importer->stop = NULL;
    return true;
}

static Case *open_case(const Case *outer) {
    Case *open = NEW(outer->model->arena, Case);
    *open = (Case){outer->model, {.outer = &outer->scope}, outer->next};
    open->block = NEW(outer->model->arena, Block);
    return open;
}

static void take_over(Case *open, const Case *only) {
    FOR_EACH (node, only->block->nodes) {
        PUSH(open->model->arena, &open->block->nodes, *node);
    }
    open->outputs = only->outputs;
}

// The calls for which one side is wrong fail with the first line of its error.
static void join(Case *open, const Expr *taken, Case *const sides[2], int symbols) {
    const Call *model = open->model;
    ExprPool *pool = model->pool;
    model->builder->certain = model->graph->block = open->block;
    for (int side = 0; side < 2; side++) {
        if (sides[side]->status != STATUS_OK) {
            const char *message = sides[side]->error.message;
            build_check(model->builder, side ? NOT(taken) : taken,
                        arena_copy(model->arena, message, strcspn(message, "\n")), (ExprList){0});
            take_over(open, sides[1 - side]);
            return;
        }
        sides[side]->block->yields = sides[side]->outputs.tensors;
    }
    Node *choice =
        build_choice(model->builder, taken, (Block *[]){sides[0]->block, sides[1]->block}, symbols);
    tensors_append(model->builder, &open->outputs.tensors, choice->results);
    for (int i = 0; i < sides[0]->outputs.ranks.count && i < sides[1]->outputs.ranks.count; i++) {
        const Expr *ranks[] = {sides[0]->outputs.ranks.items[i], sides[1]->outputs.ranks.items[i]};
        PUSH(model->arena, &open->outputs.ranks,
             build_chosen_size(model->builder, choice, ranks, symbols));
    }
}

static void fail_like(Case *open, const Case *failed) {
    open->status = failed->status;
    open->error = failed->error;
}

// A side may be wrong for the sizes that lead to it. The likelier must not be past croft's limits.
static void join_or_fail(Case *open, const Expr *taken, Case *const sides[2], int likelier,
                         int symbols) {
    Status status = sides[likelier]->status;
    if (status != STATUS_OK &&
        (status != STATUS_INVALID || sides[1 - likelier]->status != STATUS_OK)) {
        fail_like(open, sides[likelier]);
        return;
    }
    for (int i = 0; sides[0]->status == STATUS_OK && sides[1]->status == STATUS_OK &&
                    i < sides[0]->outputs.tensors.count;
         i++) {
        if (sides[0]->outputs.tensors.items[i]->type != sides[1]->outputs.tensors.items[i]->type) {
            open->status =
                FAIL(&open->error, STATUS_INVALID,
                     "the dtype of the model's output %d depends on which branch of an If runs", i);
            return;
        }
    }
    join(open, taken, sides, symbols);
}

static void translate_case(Case *open);

// `when` is its condition, for equalities. It is NULL if that is not over the inputs' sizes.
static void translate_inner(Case *inner, const Expr *when) {
    ExprList *conditions = &inner->model->importer->equalities.conditions;
    PUSH(inner->model->arena, conditions, when);
    translate_case(inner);
    conditions->count--;
}

static void fork_on(Case *open, const Expr *condition) {
    const Call *model = open->model;
    ExprPool *pool = model->pool;
    const Equalities *equalities = &model->importer->equalities;
    Cases *cases = &model->importer->cases;
    const Expr *outer = equalities->conditions.items[equalities->conditions.count - 1];
    const Expr *taken = over_sizes(model, condition);
    bool learns = outer && size_is_over(pool, taken, equalities->input_symbols);
    int symbols = model->graph->symbol_count;
    Case *sides[2];
    for (int side = 0; side < 2; side++) {
        sides[side] = open_case(open);
        PUSH(model->arena, &cases->decisions, (Decision){condition, side});
        translate_inner(sides[side], learns ? AND(outer, side ? taken : NOT(taken)) : NULL);
        cases->decisions.count--;
    }
    join_or_fail(open, taken, sides, 0, symbols);
}

static void translate_case(Case *open) {
    OnnxImporter *importer = open->model->importer;
    open->kept_nodes = open->block->nodes.count;
    bool ended = try_to_translate(open);
    if (!ended && !importer->cases.question) {
        open->error = *importer->error;
        open->status = open->error.status;
        return;
    }
    equalities_learn(&importer->equalities, open->model->pool, open->block);
    if (!ended) {
        fork_on(open, importer->cases.question);
    }
}

static Status conclude(const Case *whole, Outputs *outputs) {
    *outputs = whole->outputs;
    if (whole->status != STATUS_OK) {
        *whole->model->importer->error = whole->error;
    }
    return whole->status;
}

Status cases_translate(const Call *model, const Scope *scope, Outputs *outputs) {
    Case whole = {model, {.outer = scope}, .block = model->graph->block};
    translate_case(&whole);
    return conclude(&whole, outputs);
}

// Gives the inputs the sizes that they have in the usual case. Returns whether they do in a call.
static const Expr *alias_inputs(Case *usual) {
    const Call *model = usual->model;
    ExprPool *pool = model->pool;
    const Expr *agree = expr_boolean(pool, true);
    model->graph->block = usual->block;
    FOR_EACH (port, model->graph->arguments) {
        Shape given = port->tensor->shape;
        Shape shape = shape_of(model->graph, given.rank, given.dims);
        for (int i = 0; i < shape.rank; i++) {
            shape.dims[i] = equalities_simplest(&model->importer->equalities, given.dims[i]);
            agree = AND(agree, EQUAL(shape.dims[i], given.dims[i]));
        }
        if (!shape_equal(shape, given)) {
            Node *alias = graph_node(model->graph, NODE_ALIAS);
            PUSH(model->arena, &alias->operands, port->tensor);
            Tensor *tensor = node_add_result(model->graph, alias, port->tensor->type, shape);
            importer_define(model, &usual->scope, port->name, call_value_of(model, tensor));
        }
    }
    return agree;
}

Status cases_translate_with_usual(const Call *model, const Scope *scope, const Expr *names_agree,
                                  Outputs *outputs) {
    Cases *cases = &model->importer->cases;
    ExprList *conditions = &model->importer->equalities.conditions;
    Case whole = {model, {.outer = scope}, .block = model->graph->block};
    Case *sides[] = {open_case(&whole), open_case(&whole)};
    int symbols = model->graph->symbol_count;
    translate_inner(sides[0], expr_unary(model->pool, OP_NOT, names_agree));
    PUSH(model->arena, conditions, names_agree);
    cases->usual = alias_inputs(sides[1]);
    translate_case(sides[1]);
    conditions->count--;
    const Expr *taken = cases->usual;
    cases->usual = NULL;
    if (sides[1]->status == STATUS_OK && !expr_is_constant(taken)) {
        sides[0]->block->unusual = true;
        join_or_fail(&whole, taken, sides, 1, symbols);
    } else if (sides[0]->status == STATUS_OK) {
        take_over(&whole, sides[0]);
    } else {
        fail_like(&whole, sides[0]);
    }
    model->graph->block = whole.block;
    return conclude(&whole, outputs);
}
