#include "runner/cache/packing.h"

#include <string.h>

#include "base/integer.h"

enum { NO_WEIGHT = -1, SEVERAL_WEIGHTS = -2 };

static int32_t join_origins(int32_t a, int32_t b) {
    if (a == NO_WEIGHT || a == b) {
        return b;
    }
    return b == NO_WEIGHT ? a : SEVERAL_WEIGHTS;
}

PackedForms *packing_find_forms(const PulledFunction *function, Arena *arena) {
    const Plan *plan = &function->plan;
    const PlanBuffer *buffers = plan->buffers.items;
    int32_t *origins = NEW_ARRAY(arena, int32_t, plan->buffers.count);
    PackedForms *forms = NEW_ARRAY(arena, PackedForms, plan->buffers.count);
    for (int32_t i = 0; i < plan->buffers.count; i++) {
        origins[i] = buffers[i].kind == PLAN_BUFFER_WEIGHT ? i : NO_WEIGHT;
        forms[i].whole = -1;
    }
    FOR_EACH (step, plan->initializers) {
        int32_t origin = NO_WEIGHT;
        FOR_EACH (view, step->views) {
            origin = view->written ? origin : join_origins(origin, origins[view->buffer]);
        }
        FOR_EACH (view, step->views) {
            origins[view->buffer] = view->written ? origin : origins[view->buffer];
        }
    }
    for (int32_t i = 0; i < plan->buffers.count; i++) {
        int32_t origin = origins[i];
        if (origin >= 0 && origin != i && function->used[i]) {
            forms[origin].bytes += buffers[i].bytes;
            if (forms[origin].whole < 0 && buffers[i].bytes >= buffers[origin].bytes) {
                forms[origin].whole = i;
            }
        }
    }
    return forms;
}

// The bytes that move together. Whatever moves wider elements also moves their words.
static size_t unit_of(const ManifestWeight *weight) {
    TensorType type;
    return tensor_type_parse(bytes_of_text(weight->type), &type)
               ? (size_t)smaller(element_info(type.element)->bytes, sizeof(uint32_t))
               : 1;
}

static inline uint32_t load_unit(const uint8_t *data, size_t index, size_t unit) {
    if (unit == sizeof(uint32_t)) {
        return ((const uint32_t *)data)[index];
    }
    return unit == sizeof(uint16_t) ? ((const uint16_t *)data)[index] : data[index];
}

static inline void store_unit(uint8_t *data, size_t index, size_t unit, uint32_t value) {
    if (unit == sizeof(uint32_t)) {
        ((uint32_t *)data)[index] = value;
    } else if (unit == sizeof(uint16_t)) {
        ((uint16_t *)data)[index] = (uint16_t)value;
    } else {
        data[index] = (uint8_t)value;
    }
}

// It is the same for the elements in any order, and among any number of zeros.
static uint64_t fingerprint(Bytes tensor, size_t unit) {
    uint64_t total = 0;
    for (size_t i = 0; i < tensor.size / unit; i++) {
        uint64_t mixed = load_unit(tensor.data, i, unit) * UINT64_C(0x9E3779B97F4A7C15);
        total += mixed ^ (mixed >> 29);
    }
    return total;
}

bool packing_replaces_codes(const ManifestWeight *weight, PackedForms forms) {
    return unit_of(weight) == 1 && forms.bytes >= weight->bytes;
}

bool packing_holds(const ManifestWeight *weight, Bytes raw, Bytes packed) {
    size_t unit = unit_of(weight);
    return raw.size / unit < UINT32_MAX && fingerprint(raw, unit) == fingerprint(packed, unit);
}

// Positions count from 1, so that padding has none. Each pass packs some of their bits.
typedef struct {
    size_t unit;
    int bits, shift;
    uint32_t mark;       // makes each a normal float, which no device alters as it moves it
    uint32_t *positions; // for each element of the packed form
} Probe;

static Status note_positions(void *context, int32_t buffer, Bytes contents, Error *error) {
    (void)buffer;
    (void)error;
    const Probe *probe = context;
    for (size_t i = 0; i < contents.size / probe->unit; i++) {
        probe->positions[i] |= (load_unit(contents.data, i, probe->unit) & ~probe->mark)
                               << probe->shift;
    }
    return STATUS_OK;
}

// `room` has the size of the weight.
static Status find_positions(Device *device, const PackedWeight *packed, uint8_t *room,
                             Probe *probe, Error *error) {
    SCOPED(Arena) arena = {0};
    // A plan whose calls read only the packed form runs only the initializers that lead to it.
    Plan plan = packed->function->plan;
    PlanStep reader = {.views = {&(PlanView){packed->packed}, 1}};
    plan.steps = (PlanSteps){&reader, 1};
    Bytes *contents = NEW_ARRAY(&arena, Bytes, plan.buffers.count);
    contents[packed->raw] = (Bytes){room, (size_t)packed->weight->bytes};
    ProgramParts parts = {&plan, packed->function->variants, contents};
    size_t count = (size_t)packed->weight->bytes / probe->unit;
    uint32_t mask = (UINT32_C(1) << probe->bits) - 1;
    for (; probe->shift < 32 && count >> probe->shift; probe->shift += probe->bits) {
        for (size_t i = 0; i < count; i++) {
            store_unit(room, i, probe->unit,
                       ((uint32_t)((i + 1) >> probe->shift) & mask) | probe->mark);
        }
        TRY(program_derive(device, &parts, note_positions, probe, error));
    }
    return STATUS_OK;
}

Status packing_undo(Device *device, const PackedWeight *packed, Buffer *raw, Error *error) {
    size_t unit = unit_of(packed->weight);
    size_t packed_count = packed->contents.size / unit;
    size_t raw_count = (size_t)packed->weight->bytes / unit;
    SCOPED(Buffer) positions = {0};
    uint8_t *room = buffer_extend(raw, (size_t)packed->weight->bytes);
    buffer_extend(&positions, packed_count * sizeof(uint32_t));
    TRY(buffer_status(raw, error));
    TRY(buffer_status(&positions, error));
    memset(positions.data, 0, positions.size);
    int width = 8 * (int)unit;
    Probe probe = {unit, unit == 1 ? width : width - 3, 0, unit == 1 ? 0 : 1U << (width - 2),
                   (uint32_t *)positions.data};
    TRY(find_positions(device, packed, room, &probe, error));
    for (size_t i = 0; i < packed_count; i++) {
        size_t index = (size_t)probe.positions[i] - 1;
        if (index < raw_count) {
            store_unit(room, index, unit, load_unit(packed->contents.data, i, unit));
        }
    }
    return STATUS_OK;
}
