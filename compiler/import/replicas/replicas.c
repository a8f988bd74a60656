// Each operation is copied once for each replica. A collective becomes one operation on the values
// of all of them, and so does a loop or branch around one, which they then take in step.
#include "compiler/import/replicas/replicas.h"

#include "artifacts/feed.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/sizes.h"

enum { EFFECTS = TRAIT_COLLECTIVE | TRAIT_REPLICA | TRAIT_FEED };

typedef struct {
    int first, count;
} Replicas;

typedef struct {
    Editor editor;
    Feeds feeds;
    int replica_count;
    MlirValue **frame;    // by the id of a value of the function in hand, and then by replica
    Names callee_effects; // a function's name to an `unsigned`
} Expansion;

static const Operation *callee_of(const Operation *op) {
    if (!op->definition || !(op->definition->traits & TRAIT_CALL)) {
        return NULL;
    }
    const char *attribute = mlir_has(op, "decomposition") ? "decomposition" : "callee";
    return mlir_find_function(op->module, mlir_attribute(op, attribute, ATTRIBUTE_SYMBOL)->text);
}

// Which of EFFECTS the operation has, or those within it or that it calls.
static unsigned effects_of(Expansion *expansion, const Operation *op, int depth) {
    unsigned effects = op->definition ? op->definition->traits & EFFECTS : 0;
    FOR_EACH (region, op->regions) {
        FOR_EACH (inner, (*region)->operations) {
            effects |= effects_of(expansion, *inner, depth + 1);
        }
    }
    const Operation *callee = depth < MAX_CALL_DEPTH ? callee_of(op) : NULL;
    if (!callee) {
        return effects;
    }
    Bytes name = bytes_of_text(mlir_attribute(callee, "sym_name", ATTRIBUTE_STRING)->text);
    const unsigned *known = names_find(&expansion->callee_effects, name);
    if (known) {
        return *known;
    }
    unsigned *found = NEW(expansion->editor.arena, unsigned);
    names_set(expansion->editor.arena, &expansion->callee_effects, name, found);
    *found = effects_of(expansion, callee, depth + 1);
    return *found;
}

static MlirValue **copy_of(const Expansion *expansion, const MlirValue *value, int replica) {
    return &expansion
                ->frame[((size_t)value->id * (size_t)expansion->replica_count) + (size_t)replica];
}

// The copies of `values` for each of the replicas in turn.
static MlirValueList gather(Expansion *expansion, MlirValueList values, Replicas replicas) {
    MlirValueList copies = {0};
    for (int replica = replicas.first; replica < replicas.first + replicas.count; replica++) {
        FOR_EACH (value, values) {
            PUSH(expansion->editor.arena, &copies, *copy_of(expansion, *value, replica));
        }
    }
    return copies;
}

static void bind(Expansion *expansion, MlirValueList values, Replicas replicas,
                 MlirValueList copies) {
    for (int i = 0; i < copies.count; i++) {
        *copy_of(expansion, values.items[i % values.count], replicas.first + (i / values.count)) =
            copies.items[i];
    }
}

// New copies of `values`, which `op` defines unless it is NULL.
static MlirValueList define(Expansion *expansion, MlirValueList values, Replicas replicas,
                            const Operation *op) {
    MlirValueList copies = {0};
    for (int i = 0; i < values.count * replicas.count; i++) {
        MlirValue *copy = edit_value(&expansion->editor, values.items[i % values.count]->type);
        copy->op = op;
        copy->name = values.items[i % values.count]->name;
        PUSH(expansion->editor.arena, &copies, copy);
    }
    bind(expansion, values, replicas, copies);
    return copies;
}

static void expand_operation(Expansion *expansion, const Operation *op, Replicas replicas);

// Expands all but the terminator, and returns the copies of what that yields.
static MlirValueList expand_body(Expansion *expansion, const Region *region, Replicas replicas) {
    for (int i = 0; i < region->operations.count - 1; i++) {
        expand_operation(expansion, region->operations.items[i], replicas);
    }
    return region->operations.count ? gather(expansion, mlir_region_yields(region), replicas)
                                    : (MlirValueList){0};
}

static MlirValue **new_frame(const Expansion *expansion, const Region *body) {
    return NEW_ARRAY(expansion->editor.arena, MlirValue *,
                     (size_t)body->frame_size * (size_t)expansion->replica_count);
}

static void inline_call(Expansion *expansion, const Operation *op, const Region *body,
                        Replicas replicas) {
    MlirValueList arguments = gather(expansion, op->operands, replicas);
    MlirValue **outer = expansion->frame;
    expansion->frame = new_frame(expansion, body);
    bind(expansion, body->arguments, replicas, arguments);
    MlirValueList results = expand_body(expansion, body, replicas);
    expansion->frame = outer;
    bind(expansion, op->results, replicas, results);
}

// On separate devices, replicas that go different ways around a collective would wait for ever.
static Tensor *move_agreed(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *first = importer_tensor(importer, op, 0);
    const Expr *same = expr_boolean(pool, true);
    for (int i = 1; i < op->operands.count; i++) {
        const Expr *own = build_read(builder, importer_tensor(importer, op, i), NULL);
        same = AND(same, EQUAL(own, build_read(builder, first, NULL)));
    }
    Tensor *verdict = build_scalar(builder, expr_convert(pool, ELEMENT_I32, same));
    build_check(builder, LESS(expr_size(pool, 0), build_size_value(builder, verdict, 0)),
                "the replicas diverge at a loop or branch that contains a collective",
                (ExprList){0});
    return first;
}

static MlirValueList agree(Expansion *expansion, MlirValueList choices) {
    static const OpDefinition AGREE = {"agree", .move = move_agreed};
    Operation *op = edit_operation(&expansion->editor, &AGREE, choices);
    edit_add_result(&expansion->editor, op, choices.items[0]->type);
    return op->results;
}

static bool is_named(const Operation *op, const char *name) {
    return op->definition == mlir_find_definition(name);
}

static void copy_region(Expansion *expansion, const Operation *op, int number, Operation *copy,
                        Replicas replicas) {
    Editor *editor = &expansion->editor;
    const Region *region = op->regions.items[number];
    Region *outer = edit_open_region(editor, copy);
    editor->region->arguments = define(expansion, region->arguments, replicas, NULL);
    MlirValueList yields = expand_body(expansion, region, replicas);
    if (region->operations.count && editor->module->report.status == STATUS_OK) {
        bool decides = replicas.count > 1 && number == 0 && is_named(op, "stablehlo.while");
        edit_named(editor, "func.return", decides ? agree(expansion, yields) : yields);
    }
    editor->region = outer;
}

static void copy_operation(Expansion *expansion, const Operation *op, Replicas replicas) {
    Editor *editor = &expansion->editor;
    bool collective = op->definition && (op->definition->traits & TRAIT_COLLECTIVE);
    MlirValueList operands = gather(expansion, op->operands, replicas);
    if (replicas.count > 1 && (is_named(op, "stablehlo.case") || is_named(op, "stablehlo.if"))) {
        operands = agree(expansion, operands);
    } else if (replicas.count > 1 && !collective && !is_named(op, "stablehlo.while")) {
        edit_unsupported(editor, "around a collective: use stablehlo.while, if or case");
        return;
    }
    Operation *copy = edit_operation(editor, op->definition, operands);
    copy->attributes = op->attributes;
    copy->replica = replicas.first;
    for (int i = 0; i < op->regions.count; i++) {
        copy_region(expansion, op, i, copy, collective ? (Replicas){replicas.first, 1} : replicas);
    }
    copy->results = define(expansion, op->results, replicas, copy);
}

static void expand_operation(Expansion *expansion, const Operation *op, Replicas replicas) {
    const Operation *outer = expansion->editor.origin;
    if (edit_enter(&expansion->editor, op)) {
        unsigned effects = effects_of(expansion, op, 0);
        const Operation *callee = effects ? callee_of(op) : NULL;
        if (callee) {
            inline_call(expansion, op, callee->regions.items[0], replicas);
        } else if (replicas.count > 1 && !(effects & TRAIT_COLLECTIVE)) {
            for (int i = 0; i < replicas.count; i++) {
                expand_operation(expansion, op, (Replicas){replicas.first + i, 1});
            }
        } else if (effects && op->definition && (op->definition->traits & TRAIT_FEED)) {
            MlirValueList operands = gather(expansion, op->operands, replicas);
            bind(expansion, op->results, replicas,
                 feeds_expand(&expansion->feeds, op, operands, replicas.first));
        } else if ((effects & TRAIT_COLLECTIVE) && replicas.count < expansion->replica_count) {
            edit_unsupported(&expansion->editor,
                             "within a collective's own computation: move it out");
        } else {
            copy_operation(expansion, op, replicas);
        }
    }
    edit_leave(&expansion->editor, outer);
}

// The attributes of each argument or result, for each replica.
static Attribute *repeat_list(Expansion *expansion, const Operation *function, const char *name,
                              int length) {
    Arena *arena = expansion->editor.arena;
    const Attribute *own = mlir_find(function->attributes, name);
    Attribute *list = NEW(arena, Attribute);
    list->kind = ATTRIBUTE_LIST;
    for (int i = 0; i < length * expansion->replica_count; i++) {
        bool given = own && own->entries.count == length;
        PUSH(arena, &list->entries,
             given ? own->entries.items[i % length] : (Entry){NULL, NEW(arena, Attribute)});
    }
    return list;
}

static void name_result(Arena *arena, Attribute *list, const char *name) {
    Attribute *attributes = NEW_ARRAY(arena, Attribute, 2);
    attributes[1] = (Attribute){ATTRIBUTE_STRING, .text = name};
    PUSH(arena, &attributes[0].entries, (Entry){"jax.result_info", &attributes[1]});
    PUSH(arena, &list->entries, (Entry){NULL, &attributes[0]});
}

static void add_port_attributes(Expansion *expansion, const Operation *function,
                                Operation *expanded) {
    Arena *arena = expansion->editor.arena;
    const Type *type = mlir_function_type(function);
    Attribute *results = repeat_list(expansion, function, "res_attrs", type->results.count);
    FOR_EACH (queue, expansion->feeds.queues) {
        if (queue->outward) {
            name_result(arena, results, FEED_OUT);
            name_result(arena, results, FEED_OUT_COUNT);
        }
    }
    PUSH(arena, &expanded->attributes, (Entry){"res_attrs", results});
    PUSH(arena, &expanded->attributes,
         (Entry){"arg_attrs", repeat_list(expansion, function, "arg_attrs", type->members.count)});
}

const Operation *replicas_expand(const Operation *function) {
    Module *module = function->module;
    Replicas all = {0, mlir_replica_count(module)};
    if (all.count == 1 && !(module->traits & TRAIT_FEED)) {
        return function;
    }
    const Region *body = function->regions.items[0];
    Expansion expansion = {edit_start(function), {&expansion.editor}, all.count};
    expansion.frame = new_frame(&expansion, body);
    expansion.editor.body->arguments = define(&expansion, body->arguments, all, NULL);
    MlirValueList results = expand_body(&expansion, body, all);
    if (module->report.status != STATUS_OK) {
        return function;
    }
    feeds_finish(&expansion.feeds, &results);
    edit_finish(&expansion.editor, results);
    Operation *expanded = NEW(module->arena, Operation);
    *expanded = edit_function(&expansion.editor, function);
    // The declared sizes may be more exact than those of the values that are returned.
    TypeList declared = mlir_function_type(function)->results;
    for (int i = 0; i < declared.count * all.count; i++) {
        mlir_function_type(expanded)->results.items[i] = declared.items[i % declared.count];
    }
    add_port_attributes(&expansion, function, expanded);
    return expanded;
}
