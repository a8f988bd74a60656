#include "compiler/plan/storage.h"

#include <assert.h>

#include "base/integer.h"

// Time counts executables, and the starts and ends of blocks.
typedef struct {
    int start, end;
} Span;

typedef struct {
    Graph *graph;
    StoragePlan plan;
    int *defined;     // by tensor id
    int *last_use;    // by tensor id
    LIST(Span) spans; // in the order in which nodes start
    LIST(Span) open_loops;
    int now;
    int next_node;
    int rare_blocks; // that are open
} Assigner;

static void time_block(Assigner *assigner, const Block *block) {
    FOR_EACH (node, block->nodes) {
        int number = assigner->spans.count;
        assigner->now += !(*node)->joined;
        PUSH(assigner->graph->arena, &assigner->spans, (Span){assigner->now, 0});
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner) {
                assigner->now++;
                time_block(assigner, *inner);
                assigner->now++;
            }
        }
        assigner->now += (*node)->blocks.count > 0;
        assigner->spans.items[number].end = assigner->now;
    }
}

// What a loop takes from outside is needed again in its next trip.
static void note_uses(Assigner *assigner, const TensorList *tensors, int time) {
    FOR_EACH (tensor, *tensors) {
        int id = (*tensor)->id;
        assigner->last_use[id] = (int)larger(assigner->last_use[id], time);
        FOR_EACH (loop, assigner->open_loops) {
            if (assigner->defined[id] < loop->start) {
                assigner->last_use[id] = (int)larger(assigner->last_use[id], loop->end);
            }
        }
    }
}

static void note_definitions(Assigner *assigner, const TensorList *tensors, int time) {
    FOR_EACH (tensor, *tensors) {
        assigner->defined[(*tensor)->id] = time;
        assigner->last_use[(*tensor)->id] = time;
    }
}

static void find_uses(Assigner *assigner, const Block *block) {
    FOR_EACH (each, block->nodes) {
        Node *node = *each;
        assert(assigner->spans.items);
        Span span = assigner->spans.items[assigner->next_node++];
        TensorList inputs = node_inputs(assigner->graph, node);
        note_uses(assigner, &inputs, span.start);
        if (node->kind == NODE_WHILE) {
            PUSH(assigner->graph->arena, &assigner->open_loops, span);
        }
        FOR_EACH (inner, node->blocks) {
            if (*inner) {
                note_definitions(assigner, &(*inner)->parameters, span.start);
                find_uses(assigner, *inner);
                note_uses(assigner, &(*inner)->yields, span.end - 1);
            }
        }
        if (node->kind == NODE_WHILE && node->blocks.items[0]) {
            // The condition must leave what is carried as it is.
            note_uses(assigner, &node->blocks.items[0]->parameters, span.end);
        }
        assigner->open_loops.count -= node->kind == NODE_WHILE;
        note_definitions(assigner, &node->results, span.end);
    }
}

Storage *storage_resolve(Storage *storage) {
    while (storage && storage->merged) {
        storage = storage->merged;
    }
    return storage;
}

Storage *storage_of(const StoragePlan *plan, const Tensor *tensor) {
    return storage_resolve(plan->of_tensor.items[tensor->id]);
}

bool storage_is_late(Storage *storage) {
    return storage->of_case &&
           (storage->sized_by_case || storage_resolve(storage)->kind == PLAN_BUFFER_RESULT);
}

bool storage_needs_memory(const Storage *storage) {
    for (; storage->merged; storage = storage->merged) {
        if (!storage->merged_by_case || !storage_is_late(storage->merged)) {
            return false;
        }
    }
    return true;
}

Tensor *storage_stand_in(Graph *graph, StoragePlan *plan, Storage *storage) {
    storage = storage_resolve(storage);
    if (!storage->stand_in) {
        const Expr *count = expr_divide(graph->pool, storage->bytes,
                                        expr_size(graph->pool, element_info(storage->type)->bytes));
        storage->stand_in = graph_tensor(graph, storage->type, shape_of(graph, 1, &count));
        while (plan->of_tensor.count <= storage->stand_in->id) {
            PUSH(graph->arena, &plan->of_tensor, storage);
        }
    }
    return storage->stand_in;
}

static Storage *create(Assigner *assigner, Moves *moves, const Tensor *like, int time) {
    Graph *graph = assigner->graph;
    Storage *storage = NEW(graph->arena, Storage);
    *storage = (Storage){.kind = PLAN_BUFFER_WORK,
                         .type = like->type,
                         .bytes = tensor_bytes(graph->pool, like),
                         .rare = assigner->rare_blocks > 0,
                         .first = time,
                         .last = time};
    PUSH(graph->arena, &assigner->plan.storages, storage);
    PUSH(graph->arena, &moves->created, storage);
    return storage;
}

static void place(Assigner *assigner, const Tensor *tensor, Storage *storage) {
    assigner->plan.of_tensor.items[tensor->id] = storage;
    storage->last = (int)larger(storage->last, assigner->last_use[tensor->id]);
}

static void note_first_copy(Assigner *assigner, Copy copy) {
    assert(copy.from);
    if (copy.from->kind == PLAN_BUFFER_INPUT) {
        PUSH(assigner->graph->arena, &assigner->plan.input_copies, copy);
    }
}

static Storage *create_copy(Assigner *assigner, Moves *moves, const Tensor *tensor, int time) {
    Copy copy = {storage_of(&assigner->plan, tensor), create(assigner, moves, tensor, time)};
    copy.to->source = copy.from;
    PUSH(assigner->graph->arena, &moves->before, copy);
    note_first_copy(assigner, copy);
    return copy.to;
}

static bool is_read_otherwise(Graph *graph, Node *node, int number) {
    const Tensor *operand = node->operands.items[number];
    bool read = false;
    for (int i = 0; i < node->operands.count; i++) {
        read |= i != number && node->operands.items[i] == operand;
    }
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        read |= (*part)->tensor == operand;
    }
    return read;
}

// Storage that starts as an operand and may be overwritten: its own, if this is its last use.
static Storage *take_over(Assigner *assigner, Node *node, int number, Moves *moves, int time) {
    const Tensor *operand = node->operands.items[number];
    Storage *own = storage_of(&assigner->plan, operand);
    if (own->kind == PLAN_BUFFER_WORK && own->last <= time &&
        !is_read_otherwise(assigner->graph, node, number)) {
        return own;
    }
    return create_copy(assigner, moves, operand, time);
}

// Gets each yield into its target: by computing it there if the target is free by then, and else by
// a copy. Storage made after `start` belongs to the block.
static void deliver(Assigner *assigner, const Block *block, bool of_case, Storage *const *targets,
                    Span span, Moves *moves, Copies *copies) {
    Arena *arena = assigner->graph->arena;
    Copies last = {0};
    for (int i = 0; i < block->yields.count; i++) {
        Storage *source = storage_of(&assigner->plan, block->yields.items[i]);
        if (source == targets[i]) {
            continue;
        }
        if (source->kind == PLAN_BUFFER_WORK && source->first > span.start &&
            source->first > targets[i]->last) {
            source->merged = targets[i];
            source->merged_by_case = of_case;
            continue;
        }
        bool overwritten = false;
        for (int j = 0; j < i; j++) {
            overwritten |= targets[j] == source;
        }
        if (overwritten) {
            Storage *spare = create(assigner, moves, block->yields.items[i], span.start);
            spare->last = span.end;
            PUSH(arena, copies, (Copy){source, spare});
            source = spare;
        }
        PUSH(arena, &last, (Copy){source, targets[i]});
        if (of_case) {
            note_first_copy(assigner, (Copy){source, targets[i]});
        }
    }
    FOR_EACH (copy, last) {
        PUSH(arena, copies, *copy);
    }
}

static void assign_block(Assigner *assigner, const Block *block);

static bool is_sized_by(ExprPool *pool, const Node *node, const Expr *bytes) {
    ExprList parts = {0};
    expr_list_parts(pool, &bytes, 1, &parts);
    FOR_EACH (part, parts) {
        FOR_EACH (symbol, node->values) {
            if (*part == *symbol) {
                return true;
            }
        }
    }
    return false;
}

static void assign_control_flow(Assigner *assigner, Node *node, Moves *moves, Span span) {
    Arena *arena = assigner->graph->arena;
    bool loop = node->kind == NODE_WHILE;
    Storage **targets = NEW_ARRAY(arena, Storage *, node->results.count);
    for (int i = 0; i < node->results.count; i++) {
        targets[i] = loop ? take_over(assigner, node, i, moves, span.start)
                          : create(assigner, moves, node->results.items[i], span.start);
        targets[i]->of_case |= !loop;
        targets[i]->sized_by_case |= is_sized_by(assigner->graph->pool, node, targets[i]->bytes);
    }
    moves->after_blocks = NEW_ARRAY(arena, Copies, node->blocks.count);
    for (int number = 0; number < node->blocks.count; number++) {
        const Block *block = node->blocks.items[number];
        if (!block) {
            continue;
        }
        for (int i = 0; i < block->parameters.count; i++) {
            targets[i]->last = span.start;
            place(assigner, block->parameters.items[i], targets[i]);
        }
        assigner->rare_blocks += block->rare;
        assign_block(assigner, block);
        assigner->rare_blocks -= block->rare;
        if (!loop || number == 1) {
            deliver(assigner, block, !loop, targets, span, moves, &moves->after_blocks[number]);
        }
    }
    for (int i = 0; i < node->results.count; i++) {
        place(assigner, node->results.items[i], targets[i]);
    }
}

static PlanBufferKind kind_of_results(const Node *node) {
    if (node->kind == NODE_WEIGHT) {
        return node->data ? PLAN_BUFFER_CONSTANT : PLAN_BUFFER_WEIGHT;
    }
    if (node->kind == NODE_INPUT) {
        return PLAN_BUFFER_INPUT;
    }
    return node->fixed ? PLAN_BUFFER_DERIVED : PLAN_BUFFER_WORK;
}

static void assign_results(Assigner *assigner, Node *node, Moves *moves, int time,
                           bool has_later_stage) {
    // A stage's results share one address, so either all of them stay local or none does.
    bool local = has_later_stage;
    FOR_EACH (result, node->results) {
        local &= assigner->last_use[(*result)->id] == time;
    }
    for (int i = 0; i < node->results.count; i++) {
        const Tensor *result = node->results.items[i];
        if (node->kind == NODE_SCATTER) {
            place(assigner, result, take_over(assigner, node, i, moves, time));
        } else if (node->kind == NODE_ALIAS) {
            place(assigner, result, storage_of(&assigner->plan, node->operands.items[i]));
        } else if (!local) {
            Storage *storage = create(assigner, moves, result, time);
            storage->kind = kind_of_results(node);
            storage->owner = node;
            storage->source = node->kind == NODE_REUSE
                                  ? storage_of(&assigner->plan, node->operands.items[i])
                                  : NULL;
            place(assigner, result, storage);
        }
    }
}

static void assign_block(Assigner *assigner, const Block *block) {
    for (int i = 0; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        Span span = assigner->spans.items[assigner->next_node];
        Moves *moves = &assigner->plan.of_node[assigner->next_node++];
        if (node->blocks.count) {
            assign_control_flow(assigner, node, moves, span);
        } else {
            assign_results(assigner, node, moves, span.start,
                           i + 1 < block->nodes.count && block->nodes.items[i + 1]->joined);
        }
    }
}

static void assign_ports(Assigner *assigner, int end) {
    Graph *graph = assigner->graph;
    StoragePlan *plan = &assigner->plan;
    plan->of_result = NEW_ARRAY(graph->arena, Storage *, graph->results.count);
    for (int i = 0; i < graph->results.count; i++) {
        const Tensor *tensor = graph->results.items[i].tensor;
        Storage *storage = storage_of(plan, tensor);
        if (storage->kind != PLAN_BUFFER_WORK) {
            storage = create_copy(assigner, &plan->at_end, tensor, end);
        }
        storage->kind = PLAN_BUFFER_RESULT;
        plan->of_result[i] = storage;
    }
}

StoragePlan storage_assign(Graph *graph) {
    Assigner assigner = {
        .graph = graph,
        .plan.of_tensor = {NEW_ARRAY(graph->arena, Storage *, graph->tensor_count),
                           graph->tensor_count, graph->tensor_count},
        .defined = NEW_ARRAY(graph->arena, int, graph->tensor_count),
        .last_use = NEW_ARRAY(graph->arena, int, graph->tensor_count),
    };
    time_block(&assigner, &graph->body);
    find_uses(&assigner, &graph->body);
    int end = assigner.now + 1;
    FOR_EACH (result, graph->results) {
        assigner.last_use[result->tensor->id] = end;
    }
    assigner.plan.of_node = NEW_ARRAY(graph->arena, Moves, assigner.spans.count);
    assigner.next_node = 0;
    assign_block(&assigner, &graph->body);
    assign_ports(&assigner, end);
    return assigner.plan;
}
