// Operations about other devices. On one device, most of them change nothing.
#include "compiler/import/hlo/hlo.h"

static const char ONE_DEVICE[] = "export the function for one device";
static const char NO_STREAMS[] = "pass the data as an argument or a result";

static bool verify_collective(const Operation *op) {
    REQUIRE(op->operands.count > 0 && op->results.count == op->operands.count,
            "it must have a result for each of one or more operands");
    for (int i = 0; i < op->operands.count; i++) {
        const Type *operand = hlo_operand(op, i);
        const Type *scalar = mlir_tensor_type(op->module->arena, (Integers){0}, operand->element);
        const Type *element = operand->element;
        if (op->regions.count) {
            CHECK(hlo_check_combiner(op, op->regions.items[0], (TypeList){&scalar, 1},
                                     (TypeList){&scalar, 1}, (Integers){0}));
            element = mlir_region_yields(op->regions.items[0]).items[0]->type->element;
        }
        CHECK(hlo_check_result(
            op, i, integers_repeat(op->module->arena, operand->dims.count, DYNAMIC_SIZE), element));
    }
    return true;
}

// Whether the attribute names device 0 alone, or nothing.
static bool names_one_device(const Operation *op, const char *name) {
    const Attribute *attribute = mlir_find(op->attributes, name);
    if (op->module->distributed || (attribute && attribute->kind != ATTRIBUTE_DENSE)) {
        return false;
    }
    Integers devices = mlir_integers_or(op, name, 0, 0);
    FOR_EACH (device, devices) {
        if (*device > 0) {
            return false;
        }
    }
    return true;
}

static TensorList translate_collective(Importer *importer, const Operation *op) {
    bool permutes = mlir_has(op, "source_target_pairs");
    if (!names_one_device(op, permutes ? "source_target_pairs" : "replica_groups")) {
        return importer_unsupported(importer, op, "%s among several devices: %s", op->name,
                                    ONE_DEVICE);
    }
    bool receives = !permutes || mlir_integers(op, "source_target_pairs").count > 0;
    TensorList results = {0};
    for (int i = 0; i < op->operands.count; i++) {
        ElementType type = element_part(hlo_result(op, i)->element->stored);
        TensorList parts = importer_operands(importer, op, i, 1);
        FOR_EACH (part, parts) {
            PUSH(importer->arena, &results,
                 receives ? build_convert(importer->builder, *part, type)
                          : build_zeros(importer->builder, type, (*part)->shape));
        }
    }
    return results;
}

static bool verify_device_number(const Operation *op) {
    return hlo_check_result(op, 0, (Integers){0}, hlo_element(op, ELEMENT_U32));
}

static TensorList translate_device_number(Importer *importer, const Operation *op) {
    if (op->module->distributed) {
        return importer_unsupported(importer, op, "%s among several devices: %s", op->name,
                                    ONE_DEVICE);
    }
    return tensors_of(importer->builder, build_zeros(importer->builder, ELEMENT_U32, (Shape){0}));
}

const OpDefinition HLO_COLLECTIVE_OPS[] = {
    {"all_reduce", ANY_COUNT, ANY_COUNT, 1, NULL, verify_collective, translate_collective},
    {"reduce_scatter", 1, 1, 1, NULL, verify_collective, translate_collective},
    {"all_gather", ANY_COUNT, ANY_COUNT, 0, NULL, verify_collective, translate_collective},
    {"all_to_all", ANY_COUNT, ANY_COUNT, 0, NULL, verify_collective, translate_collective},
    {"collective_broadcast", 1, 1, 0, NULL, verify_collective, translate_collective},
    {"collective_permute", 1, 1, 0, NULL, verify_collective, translate_collective},
    {"cross-replica-sum", 1, 1, 0, NULL, verify_collective, translate_collective},
    {"replica_id", 0, 1, 0, ":types", verify_device_number, translate_device_number},
    {"partition_id", 0, 1, 0, ":types", verify_device_number, translate_device_number},
    {"infeed", 1, ANY_COUNT, 0, .advice = NO_STREAMS, .traits = TRAIT_ANY_TYPES},
    {"outfeed", ANY_COUNT, 1, 0, .advice = NO_STREAMS, .traits = TRAIT_ANY_TYPES},
    {"recv", 1, ANY_COUNT, 0, .advice = NO_STREAMS, .traits = TRAIT_ANY_TYPES},
    {"send", ANY_COUNT, 1, 0, .advice = NO_STREAMS, .traits = TRAIT_ANY_TYPES},
    {0},
};

// Shardy's annotations say where data should live, and never what it is.
const OpDefinition SHARDY_OPS[] = {
    {"mesh", 0, 0, 0, "$sym_name = <> {}", .traits = TRAIT_DECLARATION},
    {"sharding_constraint", 1, 1, 0, "% <> :types", hlo_verify_identity, hlo_translate_identity},
    {"reshard", 1, 1, 0, "% <> :types", hlo_verify_identity, hlo_translate_identity},
    {"propagation_barrier", 1, 1, 0, "% allowed_direction = $allowed_direction :types",
     hlo_verify_identity, hlo_translate_identity},
    {"sharding_group", 1, 0, 0, "% group_id = $group_id {} :operands", NULL,
     hlo_translate_identity},
    {0},
};
