// The operator Einsum.
#include <ctype.h>
#include <string.h>

#include "compiler/import/decompose/contraction.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"

// Einsum's labels are its letters, and the axes of the ellipsis are those just below this.
enum { ELLIPSIS_END = 'A', LABEL_COUNT = 'z' + 1 };

// Reads a term, whose ellipsis stands for `spare` axes.
static Integers parse_term(const Call *call, const char *at, const char *end, int spare) {
    Integers labels = {0};
    for (bool elided = false; at < end; at++) {
        if (!elided && end - at >= 3 && strncmp(at, "...", 3) == 0) {
            labels = integers_join(call->arena, labels,
                                   integers_range(call->arena, ELLIPSIS_END - spare, ELLIPSIS_END));
            elided = true;
            at += 2;
        } else if (*at != ' ') {
            call_require(call, isascii(*at) && isalpha(*at),
                         "the equation may only hold letters, commas, \"...\" and \"->\"");
            PUSH(call->arena, &labels, (unsigned char)*at);
        }
    }
    return labels;
}

typedef struct {
    Integers *terms; // by input
    Integers result;
    int uses[LABEL_COUNT];
    const Expr *sizes[LABEL_COUNT];
} Equation;

static void parse_result(const Call *call, const char *arrow, Equation *equation) {
    int spare = 0;
    while (spare < MAX_RANK && equation->uses[ELLIPSIS_END - spare - 1]) {
        spare++;
    }
    if (arrow) {
        equation->result = parse_term(call, arrow + 2, arrow + strlen(arrow), spare);
    }
    for (int label = 0; !arrow && label < LABEL_COUNT; label++) {
        if (label < ELLIPSIS_END ? equation->uses[label] > 0 : equation->uses[label] == 1) {
            PUSH(call->arena, &equation->result, label);
        }
    }
    for (int i = 0; i < equation->result.count; i++) {
        int64_t label = equation->result.items[i];
        call_require(call, equation->uses[label] && integers_find(equation->result, label) == i,
                     "the equation's output repeats a letter, or has one that no input has");
    }
}

static Equation parse_equation(const Call *call) {
    const char *at = call_text(call, "equation", "");
    const char *arrow = strstr(at, "->");
    const char *end = arrow ? arrow : at + strlen(at);
    Equation equation = {NEW_ARRAY(call->arena, Integers, call->inputs.count)};
    for (int i = 0; i < call->inputs.count; i++) {
        const char *comma = memchr(at, ',', (size_t)(end - at));
        call_require(call, call_tensor(call, i) && (comma != NULL) == (i + 1 < call->inputs.count),
                     "the equation must have a term for each of the %d inputs", call->inputs.count);
        Shape shape = call_tensor(call, i)->shape;
        int letters = parse_term(call, at, comma ? comma : end, 0).count;
        Integers term = parse_term(call, at, comma ? comma : end, shape.rank - letters);
        call_require(call, term.count == shape.rank,
                     "the equation gives input %d %d axes, but it has rank %d", i, term.count,
                     shape.rank);
        for (int axis = 0; axis < shape.rank; axis++) {
            const Expr **size = &equation.sizes[term.items[axis]];
            *size = *size ? broadcast_sizes(call, *size, shape.dims[axis]) : shape.dims[axis];
            equation.uses[term.items[axis]]++;
        }
        equation.terms[i] = term;
        at = comma ? comma + 1 : end;
    }
    parse_result(call, arrow, &equation);
    return equation;
}

// Those of `own` that the result, a later input or `others` has, once each.
static Integers needed_labels(const Call *call, const Equation *equation, Integers own,
                              Integers others) {
    Integers kept = {0};
    FOR_EACH (label, own) {
        bool needed = equation->uses[*label] || integers_find(equation->result, *label) >= 0 ||
                      integers_find(others, *label) >= 0;
        if (needed && integers_find(kept, *label) < 0) {
            PUSH(call->arena, &kept, *label);
        }
    }
    return kept;
}

// Takes the inputs in from left to right, and sums over a label once no later one has it.
static void translate_einsum(Call *call) {
    Equation equation = parse_equation(call);
    ElementType type = element_widened(call_tensor(call, 0)->type);
    Tensor *one = build_scalar(call->builder, expr_integer(call->pool, type, 1));
    Tensor *result = one;
    Integers labels = {0};
    for (int i = 0; i < call->inputs.count; i++) {
        Integers term = equation.terms[i];
        Shape shape = {0};
        FOR_EACH (label, term) {
            shape = build_shape_plus(call->builder, shape, equation.sizes[*label]);
            equation.uses[*label]--;
        }
        Tensor *tensor = broadcast_to(call, call_tensor(call, i), shape);
        // A label that only this input has is summed first, and not for each product.
        Integers shared = needed_labels(call, &equation, term, labels);
        if (shared.count < term.count) {
            tensor = build_contraction(call->builder, (Array){one}, (Integers){0}, (Array){tensor},
                                       term, shared, type)
                         .real;
            term = shared;
        }
        if (i == 0 && call->inputs.count > 1) {
            result = tensor;
            labels = term;
            continue;
        }
        Integers both = integers_join(call->arena, labels, term);
        Integers kept = i + 1 < call->inputs.count
                            ? needed_labels(call, &equation, both, (Integers){0})
                            : equation.result;
        call_check_rank(call, kept.count);
        result = build_contraction(call->builder, (Array){result}, labels, (Array){tensor}, term,
                                   kept, type)
                     .real;
        labels = kept;
    }
    call_return_like_input(call, result);
}

const Operator ONNX_EINSUM_OPS[] = {
    {"Einsum", "N*", translate_einsum, .attributes = "equation:s!"},
    {0},
};
