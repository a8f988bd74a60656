#include "compiler/import/weights.h"

#include <string.h>

#include "compiler/import/names.h"

enum { MAX_KEYS_SHOWN = 5 };

typedef struct {
    Arena *arena;
    const WeightOffer *tensors;
    Names by_key;
    Names used_files;
    WeightBindings *bindings;
} Binder;

// The Python parameter that a name starts with.
static Bytes root_of(const char *name) {
    return (Bytes){(const uint8_t *)name, strcspn(name, "[.")};
}

// "params['a'][0].b" as "params.a.0.b".
static const char *dotted_name(Arena *arena, const char *name) {
    char *dotted = NEW_ARRAY(arena, char, strlen(name) + 1);
    char *out = dotted;
    for (const char *at = name; *at;) {
        if (*at != '[') {
            *out++ = *at++;
            continue;
        }
        *out++ = '.';
        bool quoted = at[1] == '\'' || at[1] == '"';
        int closer = quoted ? at[1] : ']';
        for (at += 1 + quoted; *at && *at != closer; at++) {
            at += quoted && at[0] == '\\' && at[1];
            *out++ = *at;
        }
        at += *at == closer;
        at += quoted && *at == ']';
    }
    return dotted;
}

// The key that an argument asks for first: its path without the root, or else the root alone.
static const char *usual_key(Arena *arena, const char *name) {
    const char *dotted = dotted_name(arena, name);
    size_t root = root_of(name).size;
    return dotted[root] ? dotted + root + 1 : dotted;
}

static const WeightOffer *offer_for(const Binder *binder, const char *name) {
    const char *keys[] = {usual_key(binder->arena, name), dotted_name(binder->arena, name), name};
    const WeightOffer *offer = NULL;
    for (size_t i = 0; i < COUNT_OF(keys) && *name && !offer; i++) {
        offer = names_find(&binder->by_key, bytes_of_text(keys[i]));
    }
    return offer;
}

static Status check_type(const Port *argument, const WeightOffer *offer, Error *error) {
    if (offer->foreign_type) {
        return FAIL(error, STATUS_UNSUPPORTED, "%s: the tensor %s has the unsupported type %s",
                    offer->file, offer->key, offer->foreign_type);
    }
    if (tensor_type_bytes(&argument->type) < 0) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "%s: unsupported weight %s for the argument %s, whose type %s is dynamic: "
                    "export it with a static shape",
                    offer->file, offer->key, argument->name,
                    tensor_type_text(&argument->type).text);
    }
    if (!offer->quantized && !tensor_type_equal(&argument->type, &offer->type)) {
        return FAIL(error, STATUS_INVALID, "%s: the tensor %s is %s, but the argument %s is %s",
                    offer->file, offer->key, tensor_type_text(&offer->type).text, argument->name,
                    tensor_type_text(&argument->type).text);
    }
    return STATUS_OK;
}

// A weight that is missing must not turn into an input.
static Status check_roots(const Binder *binder, const Graph *graph, const Names *bound_roots,
                          Error *error) {
    SCOPED(Buffer) keys = {0};
    const Port *first = NULL;
    int count = 0;
    FOR_EACH (argument, graph->arguments) {
        if (argument->tensor->node->kind == NODE_INPUT && *argument->name &&
            names_find(bound_roots, root_of(argument->name))) {
            first = first ? first : argument;
            if (count++ < MAX_KEYS_SHOWN) {
                buffer_format(&keys, "%s%s", keys.size ? ", " : "",
                              usual_key(binder->arena, argument->name));
            }
        }
    }
    if (count == 1) {
        return FAIL(error, STATUS_INVALID, "the weight %s is missing, for the argument %s (%s)",
                    buffer_text(&keys), first->name, tensor_type_text(&first->type).text);
    }
    if (count > 1) {
        return FAIL(error, STATUS_INVALID, "%d weights are missing: %s%s", count,
                    buffer_text(&keys), count > MAX_KEYS_SHOWN ? ", ..." : "");
    }
    return STATUS_OK;
}

static Status bind_graph(Binder *binder, Graph *graph, int number, Error *error) {
    Names takers = {0};
    Names bound_roots = {0};
    for (int i = 0; i < graph->arguments.count; i++) {
        const Port *argument = &graph->arguments.items[i];
        const WeightOffer *offer = offer_for(binder, argument->name);
        if (!offer) {
            continue;
        }
        const Port *rival = names_find(&takers, bytes_of_text(offer->key));
        if (rival) {
            return FAIL(error, STATUS_INVALID,
                        "%s: the tensor %s matches both the arguments %s and %s: give it a full "
                        "name, such as %s",
                        offer->file, offer->key, rival->name, argument->name,
                        dotted_name(binder->arena, rival->name));
        }
        TRY(check_type(argument, offer, error));
        graph_bind_weight(graph, i, offer->key);
        PUSH(binder->arena, binder->bindings,
             (WeightBinding){number, i, (int)(offer - binder->tensors)});
        names_set(binder->arena, &takers, bytes_of_text(offer->key), argument);
        names_set(binder->arena, &bound_roots, root_of(argument->name), argument);
        names_set(binder->arena, &binder->used_files, bytes_of_text(offer->file), offer);
    }
    return check_roots(binder, graph, &bound_roots, error);
}

// An argument to show as an example: one with a path if there is any. NULL if none has a name.
static const char *example_name(Graph *const *graphs, int graph_count) {
    const char *example = NULL;
    for (int i = 0; i < graph_count; i++) {
        FOR_EACH (argument, graphs[i]->arguments) {
            if (argument->name[root_of(argument->name).size]) {
                return argument->name;
            }
            example = example || !*argument->name ? example : argument->name;
        }
    }
    return example;
}

Status weights_bind(Arena *arena, Graph *const *graphs, int graph_count, const WeightOffer *tensors,
                    int tensor_count, WeightBindings *bindings, Error *error) {
    Binder binder = {arena, tensors, .bindings = bindings};
    for (int i = 0; i < tensor_count; i++) {
        names_set(arena, &binder.by_key, bytes_of_text(tensors[i].key), &tensors[i]);
    }
    for (int i = 0; i < graph_count && tensor_count; i++) {
        TRY(bind_graph(&binder, graphs[i], i, error));
    }
    for (int i = 0; i < tensor_count; i++) {
        if (names_find(&binder.used_files, bytes_of_text(tensors[i].file))) {
            continue;
        }
        const char *example = example_name(graphs, graph_count);
        if (!example) {
            return FAIL(error, STATUS_INVALID,
                        "no tensor in %s can be matched, because the model's arguments have no "
                        "names: export "
                        "with debug_info=True",
                        tensors[i].file);
        }
        return FAIL(error, STATUS_INVALID,
                    "no tensor in %s matches an argument of the model: it has keys such as %s, but "
                    "the model asks for keys such as "
                    "%s, for the argument %s",
                    tensors[i].file, tensors[i].key, usual_key(arena, example), example);
    }
    return STATUS_OK;
}
