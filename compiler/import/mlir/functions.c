// Modules, functions and calls: MLIR's builtin and func dialects.
#include <string.h>

#include "compiler/import/mlir/importer.h"
#include "compiler/import/mlir/location.h"
#include "compiler/import/mlir/parser.h"

static void parse_name_and_attributes(Parser *parser, Operation *op) {
    if (parser_peek(parser) == '@') {
        parser_add_entry(parser, &op->attributes, "sym_name",
                         attribute_of_text(parser, ATTRIBUTE_STRING, parse_symbol(parser)));
    }
    if (parser_accept(parser, "attributes")) {
        parse_dictionary(parser, &op->attributes);
    }
}

static void parse_module(Parser *parser, Operation *op) {
    parse_name_and_attributes(parser, op);
    parse_region(parser, op, (ArgumentList){0});
}

// Reads up to `)`. With no `arguments`, or in a declaration, there are only types and attributes.
static Attribute *parse_signature_list(Parser *parser, TypeList *types, ArgumentList *arguments) {
    Attribute *dictionaries = attribute_create(parser, ATTRIBUTE_LIST);
    while (parser_more(parser, types->count, ")")) {
        Attribute *dictionary = attribute_create(parser, ATTRIBUTE_DICTIONARY);
        if (arguments && parser_peek(parser) == '%') {
            Argument argument = parse_argument(parser, &dictionary->entries);
            PUSH(parser->arena, arguments, argument);
            PUSH(parser->arena, types, argument.value->type);
        } else {
            PUSH(parser->arena, types, parse_type(parser));
            parse_dictionary(parser, &dictionary->entries);
        }
        attribute_append(parser, dictionaries, dictionary);
    }
    return dictionaries;
}

static void parse_function(Parser *parser, Operation *op) {
    if (parser_peek(parser) != '@') {
        parser_add_entry(parser, &op->attributes, "sym_visibility",
                         attribute_of_text(parser, ATTRIBUTE_STRING, parse_word(parser)));
    }
    parse_name_and_attributes(parser, op);
    Type *type = NEW(parser->arena, Type);
    type->kind = TYPE_FUNCTION;
    ArgumentList arguments = {0};
    parser_expect(parser, "(");
    parser_add_entry(parser, &op->attributes, "arg_attrs",
                     parse_signature_list(parser, &type->members, &arguments));
    if (parser_accept(parser, "->")) {
        if (parser_accept(parser, "(")) {
            parser_add_entry(parser, &op->attributes, "res_attrs",
                             parse_signature_list(parser, &type->results, NULL));
        } else {
            type->results = parse_result_types(parser);
        }
    }
    Attribute *type_attribute = attribute_create(parser, ATTRIBUTE_TYPE);
    type_attribute->type = type;
    parser_add_entry(parser, &op->attributes, "function_type", type_attribute);
    parse_name_and_attributes(parser, op);
    if (parser_peek(parser) == '{' || arguments.count) {
        parse_region(parser, op, arguments);
    } else {
        PUSH(parser->arena, &op->regions, NEW(parser->arena, Region));
    }
}

static bool verify_function(const Operation *op) {
    Arena *arena = op->module->arena;
    const Type *type = mlir_function_type(op);
    const Region *body = op->regions.items[0];
    if (!body->operations.count) {
        REQUIRE(!mlir_function_is_public(op), "a public function must have a body");
        return true;
    }
    TypeList arguments = mlir_value_types(arena, body->arguments);
    REQUIRE(mlir_type_lists_agree(arguments, type->members),
            "its body takes %s, but its signature declares %s", mlir_types_text(arena, arguments),
            mlir_types_text(arena, type->members));
    TypeList returned = mlir_value_types(arena, mlir_region_yields(body));
    return mlir_type_lists_agree(returned, type->results) ||
           mlir_invalid(body->operations.items[body->operations.count - 1],
                        "it returns %s, and the function is declared to return %s",
                        mlir_types_text(arena, returned), mlir_types_text(arena, type->results));
}

static bool verify_call(const Operation *op) {
    return mlir_verify_call(op, "callee");
}

static TensorList translate_call(Importer *importer, const Operation *op) {
    return importer_call(importer, op, mlir_attribute(op, "callee", ATTRIBUTE_SYMBOL)->text,
                         importer_all_operands(importer, op));
}

const OpDefinition MLIR_BUILTIN_OPS[] = {
    {"module", 0, 0, 1, "*", .parse = parse_module, .traits = TRAIT_MODULE},
    {0},
};

const OpDefinition MLIR_FUNC_OPS[] = {
    {"func", 0, 0, 1, "*", verify_function, .parse = parse_function, .traits = TRAIT_FUNCTION},
    {"call", ANY_COUNT, ANY_COUNT, 0, "$callee ( % ) :types", verify_call, translate_call,
     .traits = TRAIT_ANY_TYPES | TRAIT_CALL},
    {"return", ANY_COUNT, 0, 0, "% :operands", .traits = TRAIT_ANY_TYPES | TRAIT_TERMINATOR},
    {0},
};

static bool add_function(Module *module, Operation *op) {
    const char *name = mlir_attribute(op, "sym_name", ATTRIBUTE_STRING)->text;
    REQUIRE(mlir_function_type(op)->kind == TYPE_FUNCTION && op->regions.count == 1,
            "it must have a function's type, and one region");
    REQUIRE(!mlir_find_function(module, name), "@%s is already defined", name);
    names_set(module->arena, &module->function_names, bytes_of_text(name), op);
    PUSH(module->arena, &module->functions, op);
    return true;
}

static void collect_functions(Module *module, const Region *region) {
    FOR_EACH (each, region->operations) {
        Operation *op = *each;
        unsigned traits = op->definition ? op->definition->traits : 0;
        if (traits & TRAIT_FUNCTION) {
            add_function(module, op);
        } else if ((traits & TRAIT_MODULE) && op->regions.count == 1) {
            int64_t replicas = mlir_integer_or(op, "mhlo.num_replicas", 1);
            if (replicas > MAX_REPLICAS) {
                mlir_invalid(op, "it has more than %d replicas, which is the limit", MAX_REPLICAS);
            } else if (replicas > module->named_replicas) {
                module->named_replicas = (int)replicas;
            }
            module->partitioned |= mlir_integer_or(op, "mhlo.num_partitions", 1) > 1;
            collect_functions(module, op->regions.items[0]);
        } else if (op->results.count || (op->definition && !(traits & TRAIT_DECLARATION))) {
            mlir_invalid(op, "it must be inside a function");
        }
    }
}

// With symbolic shapes, jax.export leaves the names on the function that `main` wraps.
static void take_names_from_callee(Module *module, const Operation *call) {
    const Attribute *callee = mlir_find(call->attributes, "callee");
    if (!callee || !callee->text || !strstr(callee->text, "_wrapped_jax_export_main")) {
        return;
    }
    const Operation *function = mlir_find_function(module, callee->text);
    MlirValueList inner = function ? function->regions.items[0]->arguments : (MlirValueList){0};
    for (int i = 0; i < inner.count && i < call->operands.count; i++) {
        MlirValue *outer = call->operands.items[i];
        if (!outer->op && !outer->name) {
            outer->name = mlir_location_name(module, inner.items[i]->location);
        }
    }
}

static void hide_function(Module *module, const char *name) {
    Operation *function = name ? (Operation *)mlir_find_function(module, name) : NULL;
    if (function && strcmp(name, "main") != 0 &&
        !mlir_find(function->attributes, "sym_visibility")) {
        Attribute *visibility = NEW(module->arena, Attribute);
        *visibility = (Attribute){ATTRIBUTE_STRING, .text = "private"};
        PUSH(module->arena, &function->attributes, ((Entry){"sym_visibility", visibility}));
    }
}

// JAX gives the body of a custom call no visibility, which would make it one of the model's own
// functions.
static void hide_called_computations(Module *module, const Region *region) {
    FOR_EACH (op, region->operations) {
        const Attribute *called = mlir_find((*op)->attributes, "called_computations");
        for (int i = 0; called && i < called->entries.count; i++) {
            hide_function(module, called->entries.items[i].value->text);
        }
        FOR_EACH (inner, (*op)->regions) {
            hide_called_computations(module, *inner);
        }
    }
}

void mlir_index_functions(Module *module) {
    collect_functions(module, &module->top);
    hide_called_computations(module, &module->top);
    FOR_EACH (function, module->functions) {
        const Region *body = (*function)->regions.items[0];
        if (!mlir_function_is_public(*function)) {
            continue;
        }
        FOR_EACH (argument, body->arguments) {
            (*argument)->name = mlir_location_name(module, (*argument)->location);
        }
        FOR_EACH (op, body->operations) {
            take_names_from_callee(module, *op);
        }
    }
}
