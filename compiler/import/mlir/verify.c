// The checks that hold for operations of every dialect.
#include "compiler/import/mlir/dialect.h"

static bool verify_operation(const Operation *op);

static bool verify_count(const Operation *op, const char *what, int count, int wanted) {
    REQUIRE(wanted == ANY_COUNT || count == wanted, "the number of %s is %d, but must be %d", what,
            count, wanted);
    return true;
}

bool mlir_verify_counts(const Operation *op) {
    return verify_count(op, "operands", op->operands.count, op->definition->operands) &&
           verify_count(op, "results", op->results.count, op->definition->results) &&
           verify_count(op, "regions", op->regions.count, op->definition->regions);
}

static bool has_trait(const Operation *op, unsigned trait) {
    return op->definition && (op->definition->traits & trait);
}

static bool verify_region(const Operation *parent, const Region *region) {
    if (!region->operations.count) {
        return has_trait(parent, TRAIT_FUNCTION) ||
               mlir_invalid(parent, "a region is empty, and must end with a return");
    }
    for (int i = 0; i < region->operations.count; i++) {
        const Operation *op = region->operations.items[i];
        bool last = i == region->operations.count - 1;
        REQUIRE(!has_trait(op, TRAIT_FUNCTION | TRAIT_MODULE | TRAIT_DECLARATION),
                "it must be at the top level of a module");
        REQUIRE(last || !has_trait(op, TRAIT_TERMINATOR), "it must be the last in its region");
        REQUIRE(!last || has_trait(op, TRAIT_TERMINATOR), "a return must follow it");
        if (!verify_operation(op)) {
            return false;
        }
    }
    return true;
}

// Sets `opaque` if a type is one that no verifier can judge.
static bool verify_value_types(const Operation *op, const char *what, MlirValueList values,
                               bool *opaque) {
    for (int i = 0; i < values.count; i++) {
        const Type *type = values.items[i]->type;
        *opaque |= (type->kind == TYPE_TENSOR ? type->element : type)->kind == TYPE_OPAQUE;
        REQUIRE(type->kind == TYPE_TENSOR || type->kind == TYPE_OPAQUE ||
                    has_trait(op, TRAIT_ANY_TYPES) ||
                    (type->kind == TYPE_SCALAR && has_trait(op, TRAIT_SCALARS)),
                "%s %d is %s, but must be a tensor", what, i,
                mlir_type_text(op->module->arena, type));
    }
    return true;
}

static bool verify_operation(const Operation *op) {
    const OpDefinition *definition = op->definition;
    if (!definition) {
        return true;
    }
    bool opaque = false;
    if (!mlir_verify_counts(op) || !verify_value_types(op, "operand", op->operands, &opaque) ||
        !verify_value_types(op, "result", op->results, &opaque)) {
        return false;
    }
    FOR_EACH (region, op->regions) {
        if (!verify_region(op, *region)) {
            return false;
        }
    }
    // Translation refuses an opaque type by name.
    if (definition->verify && !opaque) {
        definition->verify(op);
    }
    return !report_stopped(&op->module->report);
}

bool mlir_is_valid(const Operation *op) {
    Report *report = &op->module->report;
    Report kept = *report;
    SCOPED(Buffer) discarded = {0};
    *report = (Report){kept.path, kept.text, &discarded};
    bool valid = verify_operation(op);
    *report = kept;
    return valid;
}

void mlir_verify(Module *module) {
    for (int i = 0; i < module->functions.count && !module->verified; i++) {
        if (!verify_operation(module->functions.items[i])) {
            return;
        }
    }
    module->verified = true;
}

bool mlir_verify_call(const Operation *op, const char *attribute) {
    Arena *arena = op->module->arena;
    const char *callee = mlir_attribute(op, attribute, ATTRIBUTE_SYMBOL)->text;
    TypeList arguments = mlir_value_types(arena, op->operands);
    TypeList results = mlir_value_types(arena, op->results);
    const Operation *function = mlir_find_function(op->module, callee);
    REQUIRE(function, "there is no function @%s", callee);
    const Type *type = mlir_function_type(function);
    REQUIRE(mlir_type_lists_agree(type->members, arguments), "@%s takes %s, but is given %s",
            callee, mlir_types_text(arena, type->members), mlir_types_text(arena, arguments));
    REQUIRE(mlir_type_lists_agree(type->results, results), "@%s returns %s, and not %s", callee,
            mlir_types_text(arena, type->results), mlir_types_text(arena, results));
    return true;
}
