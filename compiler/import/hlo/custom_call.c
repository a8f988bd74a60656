// custom_call: the targets that stand for something croft can do, and advice for the others.
#include <fnmatch.h>
#include <string.h>

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/decompose/sorting.h"
#include "compiler/import/hlo/hlo.h"

bool hlo_translate_wrapped(Importer *importer, const Operation *op, const char *name,
                           const char *attributes, TensorList *results) {
    const Attribute *fields = mlir_find(op->attributes, attributes);
    Operation inner = *op;
    inner.name = name;
    inner.definition = mlir_find_definition(name);
    inner.attributes = fields ? fields->entries : (EntryList){0};
    if (!inner.definition || !inner.definition->translate || inner.definition->traits ||
        !mlir_is_valid(&inner)) {
        return false;
    }
    *results = inner.definition->translate(importer, &inner);
    return true;
}

static bool verify_assertion(const Operation *op) {
    REQUIRE(op->operands.count > 0 && op->results.count == 0,
            "a shape assertion has a condition, and no result");
    mlir_attribute(op, "error_message", ATTRIBUTE_STRING);
    for (int i = 0; i < op->operands.count; i++) {
        CHECK(mlir_check_scalar(op, i, i ? INTEGERS : BOOLEANS));
    }
    return true;
}

static TensorList translate_assertion(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    ExprList values = LIST_WITH_ROOM(importer->arena, const Expr *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++) {
        PUSH(importer->arena, &values,
             build_size_value(importer->builder, importer_tensor(importer, op, i), 0));
    }
    const Expr *holds = values.items[0];
    holds = holds->type == ELEMENT_I1 ? holds : LESS(expr_size(pool, 0), holds);
    build_check(importer->builder, holds,
                mlir_attribute(op, "error_message", ATTRIBUTE_STRING)->text,
                (ExprList){values.items + 1, values.count - 1});
    return (TensorList){0};
}

// The operands of a dynamic reduce_window that follow its inputs and initial values.
enum { WINDOW_SIZES, WINDOW_STRIDES, BASE_DILATIONS, WINDOW_DILATIONS, PADDING, WINDOW_OPERANDS };

// The body of the one function that the call names, or NULL.
static const Region *called_body(const Operation *op) {
    EntryList called = mlir_attribute(op, "called_computations", ATTRIBUTE_LIST)->entries;
    const char *name = called.count == 1 ? called.items[0].value->text : NULL;
    const Operation *function = name ? mlir_find_function(op->module, name) : NULL;
    return function && function->regions.items[0]->operations.count ? function->regions.items[0]
                                                                    : NULL;
}

static bool verify_reduce_window(const Operation *op) {
    int count = op->results.count;
    REQUIRE(count > 0 && op->operands.count == (2 * count) + WINDOW_OPERANDS,
            "it must have an input and an initial value for each result, and 5 more operands");
    for (int i = 0; i < op->operands.count; i++) {
        CHECK(mlir_check_kind(op, i, i < 2 * count ? ANY_ELEMENT : INTEGERS));
    }
    Integers dims = {0};
    CHECK(mlir_check_same_shape(op, 0, count, &dims));
    for (int i = 0; i < PADDING; i++) {
        CHECK(mlir_check_size_vector(op, (2 * count) + i, dims.count));
    }
    REQUIRE(mlir_element_count(operand_type(op, (2 * count) + PADDING)->dims) ==
                (int64_t)dims.count * 2,
            "the padding must have shape %dx2", dims.count);
    const Region *body = called_body(op);
    REQUIRE(body, "called_computations must name one function");
    CHECK(hlo_check_reduction(op, count, body, (Integers){0}));
    for (int i = 0; i < count; i++) {
        CHECK(mlir_check_result(op, i, integers_repeat(op->module->arena, dims.count, DYNAMIC_SIZE),
                                mlir_region_yields(body).items[i]->type->element));
    }
    return true;
}

static TensorList translate_reduce_window(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    int count = op->results.count;
    ExprList lists[WINDOW_OPERANDS];
    for (int i = 0; i < WINDOW_OPERANDS; i++) {
        lists[i] = build_size_values(builder, importer_tensor(importer, op, (2 * count) + i));
        for (int axis = 0; i != PADDING && axis < lists[i].count; axis++) {
            build_check(builder,
                        LESS(expr_size(pool, i == WINDOW_SIZES ? -1 : 0), lists[i].items[axis]),
                        "a window's size, stride or dilation cannot be {0}",
                        (ExprList){&lists[i].items[axis], 1});
        }
    }
    Window windows[MAX_RANK];
    for (int i = 0; i < lists[WINDOW_SIZES].count; i++) {
        const Expr **margins = lists[PADDING].items + ((ptrdiff_t)i * 2);
        windows[i] = (Window){MAXIMUM(lists[WINDOW_SIZES].items[i], expr_size(pool, 0)),
                              lists[WINDOW_STRIDES].items[i],
                              lists[WINDOW_DILATIONS].items[i],
                              {margins[0], margins[1], lists[BASE_DILATIONS].items[i]}};
    }
    return hlo_reduce_windows(importer, op, count, called_body(op), windows);
}

static bool verify_top_k(const Operation *op) {
    REQUIRE(op->operands.count == 2 && op->results.count == 2,
            "it must have an operand and k, and two results");
    return mlir_check_scalar(op, 1, INTEGERS) && hlo_check_top_k(op, DYNAMIC_SIZE);
}

static TensorList translate_top_k(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    const Expr *k = build_size_value(builder, importer_tensor(importer, op, 1), 0);
    return build_top_k(builder, importer_tensor(importer, op, 0), build_valid_size(builder, k),
                       true);
}

static const char FOR_CPU[] =
    "export with jax.export.export(f, platforms=(\"cpu\",)), from a current JAX";
static const char OUTSIDE[] =
    "compute this factorization outside the model, or use solve, inv, det or cholesky";

// The names are shell patterns. The first row that fits counts, and the last fits all.
const OpDefinition HLO_CUSTOM_CALL_TARGETS[] = {
    {"shape_assertion", .verify = verify_assertion, translate_assertion},
    {"stablehlo.dynamic_reduce_window", .verify = verify_reduce_window, translate_reduce_window},
    {"stablehlo.dynamic_top_k", .verify = verify_top_k, translate_top_k},
    {"stablehlo.dynamic_rng_bit_generator", .verify = hlo_verify_bit_generator,
     hlo_translate_bit_generator},
    {"Sharding", .verify = mlir_verify_identity, mlir_translate_identity},
    {"LayoutConstraint", .verify = mlir_verify_identity, mlir_translate_identity},
    {"annotate_device_placement", .verify = mlir_verify_identity, mlir_translate_identity},
    {"xla.sdy.FuncResultSharding", .verify = mlir_verify_identity, mlir_translate_identity},
    {"lapack_?getrf_ffi", .verify = hlo_verify_lu, hlo_translate_lu},
    {"lapack_?potrf_ffi", .verify = hlo_verify_potrf, hlo_translate_potrf},
    {"lapack_?trsm_ffi", .verify = hlo_verify_trsm, hlo_translate_trsm},
    {"LuDecomposition", .verify = hlo_verify_lu, hlo_translate_lu},
    {"lapack_?getrf", .advice = FOR_CPU},
    {"lapack_?potrf", .advice = FOR_CPU},
    {"blas_?trsm*", .advice = FOR_CPU},
    {"cu_lu_pivots_to_permutation", .advice = FOR_CPU},
    {"cusolver_getrf*", .advice = FOR_CPU},
    {"cusolver_potrf*", .advice = FOR_CPU},
    {"lapack_*", .advice = OUTSIDE},
    {"cusolver*", .advice = OUTSIDE},
    {"Qr", .advice = OUTSIDE},
    {"ProductOfElementaryHouseholderReflectors", .advice = OUTSIDE},
    {"Eigh", .advice = OUTSIDE},
    {"xla_*callback*", .advice = "it calls Python: remove jax.debug.print and any callback"},
    {"*ApproxTopK", .advice = "use jax.lax.top_k"},
    {"*approx_top_k", .advice = "use jax.lax.top_k"},
    {"*", .advice = "it calls code outside the model: write that part with JAX's own operations"},
    {0},
};

const char *hlo_call_target(const Operation *op) {
    const Attribute *target = mlir_find(op->attributes, "call_target_name");
    bool symbol = target && target->kind == ATTRIBUTE_SYMBOL;
    return mlir_attribute(op, "call_target_name", symbol ? ATTRIBUTE_SYMBOL : ATTRIBUTE_STRING)
        ->text;
}

static const OpDefinition *find_target(const Operation *op) {
    const OpDefinition *target = HLO_CUSTOM_CALL_TARGETS;
    while (target[1].name && fnmatch(target->name, hlo_call_target(op), 0) != 0) {
        target++;
    }
    return target;
}

static bool verify_custom_call(const Operation *op) {
    const OpDefinition *target = find_target(op);
    return !target->verify || target->verify(op);
}

static TensorList translate_custom_call(Importer *importer, const Operation *op) {
    const OpDefinition *target = find_target(op);
    if (target->translate) {
        return target->translate(importer, op);
    }
    // Older exports carry MHLO's own operations this way.
    TensorList results = {0};
    if (strncmp(hlo_call_target(op), "mhlo.", strlen("mhlo.")) == 0 &&
        hlo_translate_wrapped(importer, op, hlo_call_target(op), "mhlo.attributes", &results)) {
        return results;
    }
    return importer_unsupported(importer, op, "custom call @%s: %s", hlo_call_target(op),
                                target->advice);
}

const OpDefinition HLO_CUSTOM_CALL_OPS[] = {
    {"custom_call", ANY_COUNT, ANY_COUNT, 0, "$call_target_name ( % ) :types", verify_custom_call,
     translate_custom_call, .traits = TRAIT_ANY_TYPES},
    {0},
};
