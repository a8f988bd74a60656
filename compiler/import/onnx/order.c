#include "compiler/import/onnx/order.h"

typedef LIST(const char *) NameList;

typedef enum { MARK_NEW, MARK_OPEN, MARK_PLACED } Mark;

typedef struct {
    Onnx__Node *node;
    NameList uses; // its inputs, and what its subgraphs take from outside
    int next_use;
    Mark mark;
} Entry;

static Status order_graph(Arena *arena, Onnx__Graph *graph, NameList *captured, Error *error);

static Status describe(Arena *arena, Entry *entry, Names *producers, Error *error) {
    Onnx__Node *node = entry->node;
    FOR_EACH_FIELD(input, node, inputs) {
        PUSH(arena, &entry->uses, *input);
    }
    FOR_EACH_FIELD(attribute, node, attributes) {
        if ((*attribute)->graph) {
            TRY(order_graph(arena, (*attribute)->graph, &entry->uses, error));
        }
    }
    FOR_EACH_FIELD(output, node, outputs) {
        if (names_find(producers, bytes_of_text(*output))) {
            return FAIL(error, STATUS_INVALID,
                        "%s: its output \"%s\" is also the output of another node",
                        onnx_describe_node(arena, node), onnx_printable(arena, *output));
        }
        if (**output) {
            names_set(arena, producers, bytes_of_text(*output), entry);
        }
    }
    return STATUS_OK;
}

// Adds the names that no node makes to `undefined`, and leaves the others in `producers`.
static Status order_nodes(Arena *arena, Onnx__Node **nodes, size_t count, Names *producers,
                          NameList *undefined, Error *error) {
    Entry *entries = NEW_ARRAY(arena, Entry, count);
    for (size_t i = 0; i < count; i++) {
        entries[i].node = nodes[i];
        TRY(describe(arena, &entries[i], producers, error));
    }
    Entry **stack = NEW_ARRAY(arena, Entry *, count);
    for (size_t first = 0, placed = 0; first < count; first++) {
        stack[0] = &entries[first];
        for (int top = entries[first].mark == MARK_NEW ? 0 : -1; top >= 0;) {
            Entry *entry = stack[top];
            if (entry->next_use == entry->uses.count) {
                entry->mark = MARK_PLACED;
                nodes[placed++] = entry->node;
                top--;
                continue;
            }
            entry->mark = MARK_OPEN;
            const char *name = entry->uses.items[entry->next_use++];
            Entry *producer = (Entry *)names_find(producers, bytes_of_text(name));
            if (!producer) {
                PUSH(arena, undefined, name);
            } else if (producer->mark == MARK_OPEN) {
                return FAIL(error, STATUS_INVALID,
                            "%s: the graph has a cycle: its input \"%s\" depends on its own output",
                            onnx_describe_node(arena, entry->node), onnx_printable(arena, name));
            } else if (producer->mark == MARK_NEW) {
                stack[++top] = producer;
            }
        }
    }
    return STATUS_OK;
}

// Adds the names that the graph takes from outside to `captured`.
static Status order_graph(Arena *arena, Onnx__Graph *graph, NameList *captured, Error *error) {
    Names own = {0};
    NameList used = {0};
    TRY(order_nodes(arena, graph->nodes, graph->n_nodes, &own, &used, error));
    FOR_EACH_FIELD(output, graph, outputs) {
        PUSH(arena, &used, (*output)->name);
    }
    FOR_EACH_FIELD(input, graph, inputs) {
        names_set(arena, &own, bytes_of_text((*input)->name), graph);
    }
    FOR_EACH_FIELD(tensor, graph, initializers) {
        names_set(arena, &own, bytes_of_text((*tensor)->name), graph);
    }
    FOR_EACH (name, used) {
        if (!names_find(&own, bytes_of_text(*name))) {
            PUSH(arena, captured, *name);
        }
    }
    return STATUS_OK;
}

Status onnx_order_nodes(Arena *arena, Onnx__Model *message, Error *error) {
    NameList undefined = {0};
    FOR_EACH_FIELD(function, message, functions) {
        TRY(order_nodes(arena, (*function)->nodes, (*function)->n_nodes, &(Names){0}, &undefined,
                        error));
    }
    return order_graph(arena, message->graph, &undefined, error);
}
