#include "compiler/reference/tape.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

enum { BATCH = 128 };

// --- Expressions ---

typedef struct {
    const Tape *tape;
    const TapeCall *call;
    Scalar *slots;
    long double *sums; // for each fold and lane
    int width;         // of a slot
    int lanes;         // in this batch
} Batch;

static Scalar *slot_values(const Batch *batch, int number) {
    return batch->slots + ((size_t)number * (size_t)batch->width);
}

static Scalar slot_value(const Batch *batch, Slot slot, int lane) {
    return slot_values(batch, slot.number)[lane & slot.mask];
}

static float as_f32(Scalar bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static Scalar f32_bits(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// Gives each lane's row-major address, or -1 outside the tensor. A single position is an address.
static void locate(const Batch *batch, const TensorView *view, const Slot *position, int rank,
                   int lanes, int64_t *addresses) {
    int64_t shared = 0;
    uint64_t stride = 1;
    memset(addresses, 0, (size_t)lanes * sizeof *addresses);
    bool inside[BATCH];
    memset(inside, true, sizeof inside);
    for (int dim = rank - 1; dim >= 0; dim--) {
        const Scalar *values = slot_values(batch, position[dim].number);
        uint64_t extent = (uint64_t)(rank == 1 ? view->count : view->dims[dim]);
        if (position[dim].mask == 0) {
            shared =
                values[0] < extent && shared >= 0 ? shared + (int64_t)(values[0] * stride) : -1;
        }
        for (int lane = 0; lane < (lanes & position[dim].mask); lane++) {
            inside[lane] &= values[lane] < extent;
            addresses[lane] = (int64_t)((uint64_t)addresses[lane] + (values[lane] * stride));
        }
        stride *= extent;
    }
    for (int lane = 0; lane < lanes; lane++) {
        addresses[lane] = inside[lane] && shared >= 0 ? addresses[lane] + shared : -1;
    }
}

static void apply_guard(const Batch *batch, Slot guard, int lanes, int64_t *addresses) {
    for (int lane = 0; lane < lanes; lane++) {
        addresses[lane] = slot_value(batch, guard, lane) ? addresses[lane] : -1;
    }
}

static void gather(ElementType type, const void *data, const int64_t *addresses, int lanes,
                   Scalar *values) {
    for (int lane = 0; lane < lanes; lane++) {
        if (addresses[lane] < 0) {
            values[lane] = 0;
        } else if (type == ELEMENT_F32) {
            // A weight lies where its file has it, which need not be aligned.
            uint32_t bits = 0;
            memcpy(&bits, (const uint8_t *)data + (addresses[lane] * sizeof bits), sizeof bits);
            values[lane] = bits;
        } else {
            values[lane] = scalar_load(type, data, addresses[lane]);
        }
    }
}

static void run_read(const Batch *batch, const Entry *entry, int lanes, Scalar *values) {
    const Expr *expr = entry->expr;
    const TensorView *view = &batch->call->inputs[entry->input];
    int64_t addresses[BATCH];
    locate(batch, view, entry->operands, expr->op == OP_LOAD ? 1 : expr->count, lanes, addresses);
    if (expr->op == OP_LOAD) {
        apply_guard(batch, entry->operands[1], lanes, addresses);
    }
    gather(expr->type, view->data, addresses, lanes, values);
}

// The few operations that contractions spend their time in. They agree with scalar_apply.
static bool run_common(const Batch *batch, const Entry *entry, int lanes, Scalar *values) {
    const Expr *expr = entry->expr;
    if ((expr->op != OP_ADD && expr->op != OP_MULTIPLY) ||
        (expr->type != ELEMENT_INDEX && expr->type != ELEMENT_F32)) {
        return false;
    }
    const Scalar *left = slot_values(batch, entry->operands[0].number);
    const Scalar *right = slot_values(batch, entry->operands[1].number);
    int left_mask = entry->operands[0].mask;
    int right_mask = entry->operands[1].mask;
    bool adds = expr->op == OP_ADD;
    bool is_index = expr->type == ELEMENT_INDEX;
    for (int lane = 0; lane < lanes; lane++) {
        Scalar a = left[lane & left_mask];
        Scalar b = right[lane & right_mask];
        if (is_index) {
            values[lane] = adds ? a + b : a * b;
        } else {
            values[lane] = f32_bits(adds ? as_f32(a) + as_f32(b) : as_f32(a) * as_f32(b));
        }
    }
    return true;
}

static void run_entry(const Batch *batch, const Entry *entry) {
    const Expr *expr = entry->expr;
    Scalar *values = slot_values(batch, entry->result.number);
    int lanes = entry->result.mask ? batch->lanes : 1;
    if (expr->op == OP_CONSTANT || expr->op == OP_SYMBOL) {
        values[0] =
            (Scalar)(expr->op == OP_SYMBOL ? batch->call->symbols[expr->value] : expr->value);
    } else if (expr->op == OP_READ || expr->op == OP_LOAD) {
        run_read(batch, entry, lanes, values);
    } else if (!run_common(batch, entry, lanes, values)) {
        for (int lane = 0; lane < lanes; lane++) {
            Scalar operands[3] = {0};
            for (int i = 0; i < expr->count; i++) {
                operands[i] = slot_value(batch, entry->operands[i], lane);
            }
            values[lane] = scalar_apply(expr->op, expr->type, expr->operands[0]->type, operands);
        }
    }
}

static void run_section(const Batch *batch, const Section *section) {
    FOR_EACH (entry, section->entries) {
        run_entry(batch, entry);
    }
}

static void copy_slot(const Batch *batch, Slot from, int to) {
    Scalar *values = slot_values(batch, to);
    for (int lane = 0; lane < batch->lanes; lane++) {
        values[lane] = slot_value(batch, from, lane);
    }
}

// --- Nodes ---

static void advance(const TensorView *shape, int64_t position[MAX_LOOPS]) {
    assert(shape->rank <= MAX_LOOPS);
    for (int dim = shape->rank; dim > 0 && ++position[dim - 1] == shape->dims[dim - 1]; dim--) {
        position[dim - 1] = 0;
    }
}

static void for_each_step(const Batch *batch, void (*take_step)(const Batch *)) {
    const TensorView *steps = &batch->call->steps;
    int64_t position[MAX_LOOPS] = {0};
    for (int64_t step = 0; step < steps->count; step++) {
        for (int dim = 0; dim < steps->rank; dim++) {
            *slot_values(batch, batch->tape->steps + dim) = (Scalar)position[dim];
        }
        take_step(batch);
        advance(steps, position);
    }
}

// Such a fold is carried with more bits than its type has, so that a long one stays accurate.
static bool is_float_sum(const Tape *tape, int fold) {
    const Expr *next = tape->node->folds.items[fold].next;
    return tape->independent && next->op == OP_ADD && element_is_float(next->type);
}

static void add_to_sum(const Batch *batch, int fold, Slot item) {
    ElementType type = batch->tape->node->folds.items[fold].next->type;
    long double *sums = batch->sums + ((size_t)fold * BATCH);
    for (int lane = 0; lane < batch->lanes; lane++) {
        Scalar bits = slot_value(batch, item, lane);
        sums[lane] += type == ELEMENT_F32 ? as_f32(bits) : element_to_double(type, bits);
    }
}

static void fold_step(const Batch *batch) {
    const Tape *tape = batch->tape;
    int count = tape->node->folds.count;
    int sums = 0;
    run_section(batch, &tape->fold_items);
    for (int i = 0; i < tape->fold_items.roots.count; i++) {
        if (is_float_sum(tape, i)) {
            add_to_sum(batch, i, tape->fold_items.roots.items[i]);
            sums++;
        } else {
            copy_slot(batch, tape->fold_items.roots.items[i], tape->items + i);
        }
    }
    if (sums == count) {
        return;
    }
    run_section(batch, &tape->nexts);
    for (int i = 0; i < count; i++) {
        copy_slot(batch, tape->nexts.roots.items[i], tape->spare + i);
    }
    for (int i = 0; i < count; i++) {
        copy_slot(batch, (Slot){tape->spare + i, -1}, tape->states + i);
    }
}

static void run_folds(const Batch *batch) {
    const Tape *tape = batch->tape;
    int count = tape->node->folds.count;
    for (int i = 0; i < count; i++) {
        copy_slot(batch, tape->initials.roots.items[i], tape->states + i);
        if (is_float_sum(tape, i)) {
            for (int lane = 0; lane < batch->lanes; lane++) {
                batch->sums[(i * BATCH) + lane] = -0.0L;
            }
            add_to_sum(batch, i, tape->initials.roots.items[i]);
        }
    }
    for_each_step(batch, fold_step);
    for (int i = 0; i < count; i++) {
        Scalar *states = slot_values(batch, tape->states + i);
        for (int lane = 0; is_float_sum(tape, i) && lane < batch->lanes; lane++) {
            states[lane] = element_from_double(tape->node->folds.items[i].next->type,
                                               (double)batch->sums[(i * BATCH) + lane]);
        }
    }
}

static void find_places(const Batch *batch, int64_t *addresses) {
    const SlotList *places = &batch->tape->places.roots;
    run_section(batch, &batch->tape->places);
    locate(batch, &batch->call->results[0], places->items + 1, places->count - 1, batch->lanes,
           addresses);
    apply_guard(batch, places->items[0], batch->lanes, addresses);
}

static void store_values(const Batch *batch, const int64_t *addresses) {
    const Tape *tape = batch->tape;
    run_section(batch, &tape->values);
    for (int i = 0; i < tape->values.roots.count; i++) {
        ElementType type = tape->node->results.items[i]->type;
        for (int lane = 0; lane < batch->lanes; lane++) {
            if (addresses[lane] >= 0) {
                scalar_store(type, batch->call->results[i].data, addresses[lane],
                             slot_value(batch, tape->values.roots.items[i], lane));
            }
        }
    }
}

static void scatter_step(const Batch *batch) {
    const Tape *tape = batch->tape;
    int64_t addresses[BATCH];
    find_places(batch, addresses);
    for (int i = 0; i < tape->node->results.count; i++) {
        gather(tape->node->results.items[i]->type, batch->call->results[i].data, addresses,
               batch->lanes, slot_values(batch, tape->states + i));
    }
    store_values(batch, addresses);
}

static void compute_batch(const Batch *batch, int64_t first) {
    const Node *node = batch->tape->node;
    int64_t addresses[BATCH];
    if (node->folds.count > 0) {
        run_folds(batch);
    }
    if (node->position.count > 0) {
        find_places(batch, addresses);
    } else {
        for (int lane = 0; lane < batch->lanes; lane++) {
            addresses[lane] = first + lane;
        }
    }
    store_values(batch, addresses);
}

static void run_batches(Batch *batch) {
    const Tape *tape = batch->tape;
    const TensorView *domain = &batch->call->domain;
    int64_t position[MAX_LOOPS] = {0};
    for (int64_t first = 0; first < domain->count; first += batch->lanes) {
        batch->lanes = (int)smaller(BATCH, domain->count - first);
        for (int lane = 0; lane < batch->lanes; lane++) {
            for (int dim = 0; dim < domain->rank; dim++) {
                slot_values(batch, tape->indices + dim)[lane] = (Scalar)position[dim];
            }
            advance(domain, position);
        }
        run_section(batch, &tape->initials);
        if (tape->node->kind == NODE_SCATTER) {
            for_each_step(batch, scatter_step);
        } else {
            compute_batch(batch, first);
        }
    }
}

Status tape_run(const Tape *tape, const TapeCall *call, Error *error) {
    if (call->domain.count == 0 || tape->node->results.count == 0) {
        return STATUS_OK;
    }
    Batch batch = {tape, call, .width = (int)smaller(BATCH, call->domain.count)};
    batch.slots = calloc((size_t)tape->slot_count * (size_t)batch.width, sizeof(Scalar));
    batch.sums = malloc(((size_t)tape->node->folds.count + 1) * BATCH * sizeof(long double));
    bool allocated = batch.slots && batch.sums;
    if (allocated) {
        run_batches(&batch);
    }
    free(batch.slots);
    free(batch.sums);
    return allocated ? STATUS_OK : FAIL(error, STATUS_EXHAUSTED, "out of memory");
}
