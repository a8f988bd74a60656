#include "compiler/import/mlir/importer.h"

#include <stdio.h>
#include <string.h>

#include "compiler/import/decompose/inline.h"
#include "compiler/import/mlir/location.h"

// The operations whose regions or callees are being translated, innermost first.
struct Caller {
    const Operation *op;
    const Region *region;
    const Caller *outer;
};

static const char *origin_of(const Importer *importer, const Operation *op) {
    const char *origin = mlir_location_origin(importer->module, op->location);
    for (const Caller *caller = importer->caller; caller && !origin; caller = caller->outer) {
        origin = mlir_location_origin(importer->module, caller->op->location);
    }
    return origin;
}

// Whether this is the first time that the report hears of `subject`.
static bool is_news(Module *module, Bytes subject) {
    if (names_find(&module->refused, subject)) {
        return false;
    }
    Bytes kept = {arena_copy(module->arena, subject.data, subject.size), subject.size};
    names_set(module->arena, &module->refused, kept, module);
    return true;
}

TensorList importer_unsupported(Importer *importer, const Operation *op, const char *format, ...) {
    if (is_news(importer->module, (Bytes){(const uint8_t *)&op->id, sizeof op->id})) {
        char message[ERROR_MESSAGE_BYTES / 4];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
        report_add(&importer->module->report, STATUS_UNSUPPORTED, op->at, origin_of(importer, op),
                   "unsupported %s", message);
    }
    return (TensorList){0};
}

// Reports each type that croft cannot compute with once, where it first appears.
static bool types_are_supported(Importer *importer, const Operation *op, MlirValueList values) {
    bool supported = true;
    FOR_EACH (value, values) {
        const Type *type = mlir_unsupported_part((*value)->type);
        if (mlir_element((*value)->type)->bits == 48 &&
            !(op->definition->traits & (TRAIT_I48 | TRAIT_FUNCTION))) {
            type = mlir_element((*value)->type);
        }
        const char *name = type ? mlir_type_text(importer->arena, type) : NULL;
        if (type && is_news(importer->module, bytes_of_text(name))) {
            importer_unsupported(importer, op,
                                 "type %s: use ranked tensors of i1, integers of 8 to 64 bits, "
                                 "f16, bf16, f32, f64, complex<f32> or complex<f64>",
                                 name);
        }
        supported &= !type;
    }
    return supported;
}

typedef struct {
    ElementType element;
    Integers dims;
} Part;

typedef LIST(Part) PartList;

static void list_parts(Importer *importer, const Type *type, PartList *parts) {
    TypeList tensors = {0};
    mlir_list_tensors(importer->arena, type, &tensors);
    FOR_EACH (tensor, tensors) {
        const Type *element = (*tensor)->element;
        ElementType stored = element->supported ? element->stored : ELEMENT_F32;
        Part part = {element_part(stored), (*tensor)->dims};
        for (int i = 0; i <= (part.element != stored); i++) {
            PUSH(importer->arena, parts, part);
        }
    }
}

static PartList parts_of(Importer *importer, MlirValueList values) {
    PartList parts = {0};
    FOR_EACH (value, values) {
        list_parts(importer, (*value)->type, &parts);
    }
    return parts;
}

int importer_part_count(Importer *importer, const Type *type) {
    if (type->kind == TYPE_TENSOR) {
        return 1 + (type->element->supported && type->element->number == KIND_COMPLEX);
    }
    PartList parts = {0};
    list_parts(importer, type, &parts);
    return parts.count;
}

// Tensors that no node defines: a region's parameters, or stand-ins after a refusal.
static TensorList undefined_tensors(Importer *importer, MlirValueList values) {
    Graph *graph = importer->builder->graph;
    PartList parts = parts_of(importer, values);
    TensorList tensors = LIST_WITH_ROOM(importer->arena, Tensor *, parts.count);
    FOR_EACH (part, parts) {
        Shape shape = build_shape(importer->builder, part->dims);
        for (int i = 0; i < shape.rank; i++) {
            if (part->dims.items[i] == DYNAMIC_SIZE) {
                shape.dims[i] = graph_symbol(graph, 0, MAX_DYNAMIC_SIZE);
            }
        }
        PUSH(importer->arena, &tensors, graph_tensor(graph, part->element, shape));
    }
    return tensors;
}

// Makes the sizes that a type declares static so.
static Tensor *refine(Importer *importer, Tensor *tensor, Integers dims) {
    Shape shape = tensor->shape;
    for (int i = 0; i < dims.count; i++) {
        if (dims.items[i] != DYNAMIC_SIZE && !expr_is(shape.dims[i], dims.items[i])) {
            shape = build_shape_with(importer->builder, shape, i,
                                     expr_size(importer->pool, dims.items[i]));
        }
    }
    return build_conform(importer->builder, tensor, shape);
}

// Shares `tensors` out among `values`. A translation that gave up returns too few.
static void bind(Importer *importer, MlirValueList values, TensorList tensors) {
    PartList parts = parts_of(importer, values);
    if (tensors.count != parts.count) {
        tensors = undefined_tensors(importer, values);
    }
    TensorList refined = {0};
    for (int i = 0; i < parts.count; i++) {
        PUSH(importer->arena, &refined, refine(importer, tensors.items[i], parts.items[i].dims));
    }
    int first = 0;
    FOR_EACH (value, values) {
        int count = importer_part_count(importer, (*value)->type);
        importer->values[(*value)->id] = tensors_range(refined, first, count);
        first += count;
    }
}

TensorList importer_value(const Importer *importer, const MlirValue *value) {
    return importer->values[value->id];
}

TensorList importer_operands(Importer *importer, const Operation *op, int first, int count) {
    TensorList tensors = LIST_WITH_ROOM(importer->arena, Tensor *, count);
    for (int i = first; i < first + count; i++) {
        tensors_append(importer->builder, &tensors,
                       importer_value(importer, op->operands.items[i]));
    }
    return tensors;
}

TensorList importer_all_operands(Importer *importer, const Operation *op) {
    return importer_operands(importer, op, 0, op->operands.count);
}

Array importer_array(const Importer *importer, const Operation *op, int operand) {
    TensorList parts = importer_value(importer, op->operands.items[operand]);
    return (Array){parts.items[0], parts.count > 1 ? parts.items[1] : NULL};
}

Tensor *importer_tensor(const Importer *importer, const Operation *op, int operand) {
    Array array = importer_array(importer, op, operand);
    return importer->part && array.imaginary ? array.imaginary : array.real;
}

Shape importer_elementwise_domain(Importer *importer, const Operation *op) {
    Shape domain = {0};
    for (int i = 0; i < op->operands.count; i++) {
        Shape shape = importer_tensor(importer, op, i)->shape;
        if (shape.rank) {
            domain = domain.rank ? build_equal_shape(importer->builder, domain, shape) : shape;
        }
    }
    return domain;
}

static TensorList move_parts(Importer *importer, const Operation *op) {
    TensorList parts = {0};
    int count = importer_part_count(importer, op->results.items[0]->type);
    for (importer->part = 0; importer->part < count; importer->part++) {
        Tensor *tensor = op->definition->move(importer, op);
        if (tensor) {
            PUSH(importer->arena, &parts, tensor);
        }
    }
    importer->part = 0;
    return parts;
}

static TensorList translate_operation(Importer *importer, const Operation *op) {
    const OpDefinition *definition = op->definition;
    if (!definition || (!definition->translate && !definition->move)) {
        return importer_unsupported(importer, op, "operation %s: %s", op->name,
                                    definition ? definition->advice
                                               : "`croft ops` lists what croft reads");
    }
    bool supported = types_are_supported(importer, op, op->operands);
    supported &= types_are_supported(importer, op, op->results);
    FOR_EACH (region, op->regions) {
        supported &= types_are_supported(importer, op, (*region)->arguments);
    }
    if (!supported) {
        return (TensorList){0};
    }
    return definition->translate ? definition->translate(importer, op) : move_parts(importer, op);
}

static void translate_body(Importer *importer, const Region *region) {
    Report *report = &importer->module->report;
    Builder *builder = importer->builder;
    for (int i = 0; i < region->operations.count - 1 && !report_stopped(report); i++) {
        const Operation *op = region->operations.items[i];
        if (++importer->operation_count > MAX_OPERATIONS) {
            report_add(report, STATUS_TOO_LARGE, op->at, NULL,
                       "with its calls inlined, the function is past the limit of %d operations",
                       MAX_OPERATIONS);
            return;
        }
        builder->graph->location = op->place;
        bind(importer, op->results, translate_operation(importer, op));
        if (builder->contradiction && report->status == STATUS_OK) {
            mlir_invalid(op, "%s", builder->contradiction);
        }
    }
}

// Refuses a region that is being translated already, or that lies too deep.
static bool may_enter(Importer *importer, const Operation *op, const Region *region) {
    for (const Caller *caller = importer->caller; caller; caller = caller->outer) {
        if (caller->region == region) {
            importer_unsupported(importer, op, "recursion: write it as a loop");
            return false;
        }
    }
    if (!region->operations.count) {
        importer_unsupported(importer, op, "call of a function that has no body: define it");
        return false;
    }
    if (importer->depth == MAX_CALL_DEPTH) {
        report_add(&importer->module->report, STATUS_TOO_LARGE, op->at, NULL,
                   "calls and regions nest more than %d deep, which is the limit", MAX_CALL_DEPTH);
    }
    return !report_stopped(&importer->module->report);
}

TensorList importer_region(Importer *importer, const Operation *op, const Region *region,
                           TensorList arguments) {
    if (!may_enter(importer, op, region)) {
        return undefined_tensors(importer, region->operations.count ? mlir_region_yields(region)
                                                                    : (MlirValueList){0});
    }
    Importer outer = *importer;
    Caller caller = {op, region, importer->caller};
    importer->caller = &caller;
    importer->depth++;
    if (region->frame_size) {
        importer->values = NEW_ARRAY(importer->arena, TensorList, region->frame_size);
    }
    bind(importer, region->arguments, arguments);
    translate_body(importer, region);
    const Operation *terminator = region->operations.items[region->operations.count - 1];
    TensorList yields = report_stopped(&importer->module->report)
                            ? undefined_tensors(importer, terminator->operands)
                            : importer_all_operands(importer, terminator);
    outer.operation_count = importer->operation_count;
    *importer = outer;
    importer->builder->graph->location = op->place;
    return yields;
}

TensorList importer_call(Importer *importer, const Operation *op, const char *callee,
                         TensorList arguments) {
    const Operation *function = mlir_find_function(importer->module, callee);
    return importer_region(importer, op, function->regions.items[0], arguments);
}

bool importer_expressions(Importer *importer, const Operation *op, const Region *region,
                          ExprList arguments, ExprList *results) {
    Graph *graph = importer->builder->graph;
    Block *outer = graph->block;
    bool was_scalar = importer->scalar;
    Block block = {undefined_tensors(importer, region->arguments)};
    graph->block = &block;
    importer->scalar = true;
    block.yields = importer_region(importer, op, region, block.parameters);
    importer->scalar = was_scalar;
    graph->block = outer;
    if (block.yields.count && build_inline(importer->builder, &block, arguments, results)) {
        return true;
    }
    // An earlier refusal leaves stand-ins, which cannot be inlined either.
    if (importer->module->report.status == STATUS_OK) {
        importer_unsupported(importer, op,
                             "body of %s: it may hold a few hundred operations on single numbers, "
                             "and no loop, reduction or product of tensors",
                             op->name);
    }
    return false;
}

bool importer_pairwise(Importer *importer, const Operation *op, const Region *region,
                       bool alternating, ExprList *results) {
    ExprList arguments = {0};
    int counts[2] = {0};
    for (int i = 0; i < region->arguments.count; i++) {
        int side = alternating ? i % 2 : i >= region->arguments.count / 2;
        PartList parts = {0};
        list_parts(importer, region->arguments.items[i]->type, &parts);
        FOR_EACH (part, parts) {
            PUSH(importer->arena, &arguments,
                 expr_leaf(importer->pool, side ? OP_ITEM : OP_STATE, part->element,
                           counts[side]++));
        }
    }
    return importer_expressions(importer, op, region, arguments, results);
}

// The text of an attribute of argument or result `number`, or "".
static const char *port_attribute(const Operation *function, const char *list, int number,
                                  const char *name) {
    const Attribute *all = mlir_find(function->attributes, list);
    const Attribute *found = all && number < all->entries.count
                                 ? mlir_find(all->entries.items[number].value->entries, name)
                                 : NULL;
    return found && found->text ? found->text : "";
}

// The dynamic sizes of a function's inputs, in order.
typedef struct {
    Integers same_as; // for each, the first that it must equal; empty if that is not known yet
    ExprList symbols;
} InputSizes;

static TensorList add_input(Importer *importer, const Type *type, const char *name,
                            InputSizes *sizes) {
    Builder *builder = importer->builder;
    Shape shape = build_shape(builder, type->dims);
    for (int i = 0; i < shape.rank; i++) {
        if (type->dims.items[i] == DYNAMIC_SIZE) {
            int own = sizes->symbols.count;
            int64_t first = own < sizes->same_as.count ? sizes->same_as.items[own] : own;
            shape.dims[i] = first < own ? sizes->symbols.items[first]
                                        : graph_symbol(builder->graph, 0, MAX_DYNAMIC_SIZE);
            PUSH(importer->arena, &sizes->symbols, shape.dims[i]);
        }
    }
    bool is_complex = type->element->number == KIND_COMPLEX;
    shape = is_complex ? build_shape_plus(builder, shape, expr_size(importer->pool, 2)) : shape;
    Tensor *tensor = node_add_result(builder->graph, graph_node(builder->graph, NODE_INPUT),
                                     element_part(type->element->stored), shape);
    PUSH(importer->arena, &builder->graph->arguments,
         (Port){arena_format(importer->arena, "%s", name), mlir_plain_type(type), tensor});
    return is_complex ? tensors_of_array(builder, build_split_pairs(builder, tensor))
                      : tensors_of(builder, tensor);
}

static TensorList add_inputs(Importer *importer, const Operation *function, InputSizes *sizes) {
    MlirValueList arguments = function->regions.items[0]->arguments;
    TensorList tensors = {0};
    for (int i = 0; i < arguments.count; i++) {
        const MlirValue *argument = arguments.items[i];
        TypeList types = {0};
        mlir_list_tensors(importer->arena, argument->type, &types);
        const char *constant = port_attribute(function, "arg_attrs", i, "jax.global_constant");
        // An export for several platforms runs as for the first of them.
        if (strcmp(constant, "_platform_index") == 0 && argument->type->kind == TYPE_TENSOR &&
            !argument->type->dims.count && mlir_is_integer(argument->type->element)) {
            PUSH(importer->arena, &tensors,
                 build_zeros(importer->builder, argument->type->element->stored, (Shape){0}));
            continue;
        }
        FOR_EACH (type, types) {
            const char *name = argument->name && types.count == 1 ? argument->name : "";
            tensors_append(importer->builder, &tensors, add_input(importer, *type, name, sizes));
        }
    }
    return tensors;
}

static void add_results(Importer *importer, const Operation *function, TensorList tensors) {
    TypeList results = mlir_function_type(function)->results;
    int next = 0;
    for (int i = 0; i < results.count; i++) {
        const char *name = port_attribute(function, "res_attrs", i, "jax.result_info");
        TypeList types = {0};
        mlir_list_tensors(importer->arena, results.items[i], &types);
        FOR_EACH (type, types) {
            Tensor *tensor = refine(importer, tensors.items[next++], (*type)->dims);
            if ((*type)->element->number == KIND_COMPLEX) {
                tensor =
                    build_join_pairs(importer->builder, (Array){tensor, tensors.items[next++]});
            }
            PUSH(importer->arena, &importer->builder->graph->results,
                 (Port){arena_format(importer->arena, "%s", types.count == 1 ? name : ""),
                        mlir_plain_type(*type), tensor});
        }
    }
}

static Builder translate_function(Module *module, const Operation *function, Arena *arena,
                                  InputSizes *sizes) {
    const Region *body = function->regions.items[0];
    Graph *graph =
        graph_create(arena, mlir_attribute(function, "sym_name", ATTRIBUTE_STRING)->text);
    graph->location = function->place;
    Builder builder = builder_start(graph);
    Importer importer = {&builder, graph->pool, arena, module, NEW(arena, TensorList)};
    TensorList arguments = types_are_supported(&importer, function, body->arguments)
                               ? add_inputs(&importer, function, sizes)
                               : (TensorList){0};
    TensorList results = importer_region(&importer, function, body, arguments);
    types_are_supported(&importer, function, mlir_region_yields(body));
    if (module->report.status == STATUS_OK) {
        add_results(&importer, function, results);
    }
    return builder;
}

static int64_t first_equal(Integers same_as, int64_t number) {
    while (same_as.items[number] != number) {
        same_as.items[number] = same_as.items[same_as.items[number]];
        number = same_as.items[number];
    }
    return number;
}

// Groups the `count` first symbols by the checks that were made. Empty if none are equal.
static Integers group_symbols(Arena *arena, int count, ExprList equal) {
    Integers same_as = integers_range(arena, 0, count);
    bool any = false;
    for (int i = 0; i < equal.count; i += 2) {
        if (equal.items[i]->value < count && equal.items[i + 1]->value < count) {
            int64_t a = first_equal(same_as, equal.items[i]->value);
            int64_t b = first_equal(same_as, equal.items[i + 1]->value);
            same_as.items[a > b ? a : b] = a > b ? b : a;
            any = true;
        }
    }
    for (int i = 0; i < count; i++) {
        same_as.items[i] = first_equal(same_as, i);
    }
    return any ? same_as : (Integers){0};
}

Graph *mlir_import(Module *module, const Operation *function, Arena *arena) {
    InputSizes sizes = {0};
    Builder builder = translate_function(module, function, arena, &sizes);
    // Sizes that the function needs to be equal become one symbol, in a second translation.
    sizes = (InputSizes){group_symbols(arena, sizes.symbols.count, builder.equal_symbols)};
    if (sizes.same_as.count && module->report.status == STATUS_OK) {
        builder = translate_function(module, function, arena, &sizes);
    }
    return module->report.status == STATUS_OK ? builder.graph : NULL;
}
