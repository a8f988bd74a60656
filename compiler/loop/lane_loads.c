#include "compiler/loop/lane_loads.h"

#include "base/integer.h"

enum {
    VECTOR_BYTES = 16,
    WORD_BYTES = 4,
    LINE_BYTES = 64,
    LEAST_UNROLLED_SUMS = 8,
    MOST_DOUBLED_SUMS = 18, // so small a tile would spend a tenth of its time on counting
    MOST_TERMS = 12,
};

// A sum of multiples of values that are not sums themselves.
typedef struct {
    int64_t constant;
    int count; // beyond MOST_TERMS if they do not fit
    struct {
        Value value;
        int64_t factor;
    } terms[MOST_TERMS];
} Address;

// A load of a factor, in one copy of a loop's body.
typedef struct LaneLoad {
    Value load;
    int copy;
    Address address;
    struct LaneLoad *first; // of those that make a vector with it; NULL if it stays alone
    int lane;
    Value vector; // of the first
} LaneLoad;

typedef LIST(LaneLoad) LaneLoads;

// What is known of the old instructions, by id.
typedef struct {
    Kernel *kernel;
    Value *copies;
    bool *is_factor; // a load that a multiplication repeats in every lane
} Copier;

static int bytes_of(Value value) {
    return value->lanes * element_info(value->type)->bytes;
}

static bool is_apply(Value value, Op op) {
    return value->kind == LOOP_APPLY && value->op == op;
}

static void mark_factor(Copier *copier, Value factor) {
    while (factor->kind == LOOP_SPLAT || is_apply(factor, OP_BITCAST)) {
        factor = factor->operands[0];
    }
    copier->is_factor[factor->id] = factor->kind == LOOP_LOAD && factor->operands[0]->lanes == 1 &&
                                    (!factor->operands[1] || factor->operands[1]->lanes == 1) &&
                                    bytes_of(factor) >= WORD_BYTES &&
                                    bytes_of(factor) < VECTOR_BYTES;
}

static void mark_factors(Copier *copier, Value user) {
    Value left = user->operands[0];
    if (user->kind == LOOP_DOT && user->instruction->holder == MATRIX_IN_PAIRS) {
        left = left->operands[0]; // see pairs_of_rows
        mark_factor(copier, left->operands[0]);
        mark_factor(copier, left->operands[1]);
    } else if (user->kind == LOOP_DOT) {
        mark_factor(copier, left);
    }
    for (int i = 0; is_apply(user, OP_MULTIPLY_ADD) && i < 2; i++) {
        if (user->operands[i]->kind == LOOP_SPLAT) {
            mark_factor(copier, user->operands[i]);
        }
    }
}

// --- Addresses ---

static void add_terms(Address *address, Value value, int64_t factor) {
    Value a = value->operands[0];
    Value b = value->operands[1];
    if (address->count > MOST_TERMS) {
        return;
    }
    if (value->kind == LOOP_CONSTANT) {
        address->constant += (int64_t)((uint64_t)factor * (uint64_t)value->immediate);
    } else if (is_apply(value, OP_ADD) || is_apply(value, OP_SUBTRACT)) {
        add_terms(address, a, factor);
        add_terms(address, b, value->op == OP_ADD ? factor : -factor);
    } else if (is_apply(value, OP_MULTIPLY) && b->kind == LOOP_CONSTANT &&
               !__builtin_mul_overflow(factor, b->immediate, &(int32_t){0})) {
        add_terms(address, a, factor * b->immediate);
    } else if (address->count++ < MOST_TERMS) {
        address->terms[address->count - 1].value = value;
        address->terms[address->count - 1].factor = factor;
    }
}

static int64_t factor_of(const Address *address, Value value) {
    int64_t factor = 0;
    for (int i = 0; i < address->count; i++) {
        factor += address->terms[i].value == value ? address->terms[i].factor : 0;
    }
    return factor;
}

static bool is_inside(Value value, Value loop) {
    return value && value->depth >= loop->depth;
}

// Whether `b` reads what lies `elements` after `a`, under the same mask.
static bool follows(const LaneLoad *a, const LaneLoad *b, Value loop, int64_t elements) {
    Value mask = a->load->operands[1];
    bool same = a->load->memory == b->load->memory && a->load->lanes == b->load->lanes &&
                mask == b->load->operands[1] && (a->copy == b->copy || !is_inside(mask, loop)) &&
                b->address.constant - a->address.constant == elements;
    for (int i = 0; same && i < a->address.count + b->address.count; i++) {
        Value value = i < a->address.count ? a->address.terms[i].value
                                           : b->address.terms[i - a->address.count].value;
        same = factor_of(&a->address, value) == factor_of(&b->address, value) &&
               (a->copy == b->copy || value == loop || !is_inside(value, loop));
    }
    return same;
}

static bool is_multiple(Value value, int64_t unit) {
    if (value->kind == LOOP_CONSTANT) {
        return value->immediate % unit == 0;
    }
    if (is_apply(value, OP_MULTIPLY)) {
        return is_multiple(value->operands[1], unit) || is_multiple(value->operands[0], unit);
    }
    int first = is_apply(value, OP_SELECT);
    bool keeps = first || is_apply(value, OP_ADD) || is_apply(value, OP_SUBTRACT) ||
                 is_apply(value, OP_MINIMUM) || is_apply(value, OP_MAXIMUM);
    return keeps && is_multiple(value->operands[first + 1], unit) &&
           is_multiple(value->operands[first], unit);
}

// --- Loops ---

// Bindings that are written may be the same memory.
static bool may_change(LoopBlock block, const Memory *memory) {
    for (Value each = block.first; each && memory->written; each = each->next) {
        if ((each->kind == LOOP_STORE && each->memory->kind == memory->kind) ||
            may_change(each->body, memory) || may_change(each->otherwise, memory)) {
            return true;
        }
    }
    return false;
}

static LaneLoads list_loads(const Copier *copier, Value loop, int copies) {
    LaneLoads loads = {0};
    for (int copy = 0; copy < copies; copy++) {
        for (Value each = loop->body.first; each; each = each->next) {
            if (!copier->is_factor[each->id] || each->operands[0]->type != ELEMENT_INDEX ||
                may_change(loop->body, each->memory)) {
                continue;
            }
            LaneLoad found = {each, copy};
            add_terms(&found.address, each->operands[0], 1);
            if (found.address.count <= MOST_TERMS) {
                found.address.constant += copy * factor_of(&found.address, loop);
                PUSH(copier->kernel->arena, &loads, found);
            }
        }
    }
    return loads;
}

// Returns whether any loads make a vector.
static bool join_loads(LaneLoads loads, Value loop) {
    bool any = false;
    FOR_EACH (first, loads) {
        LaneLoad *members[VECTOR_BYTES / WORD_BYTES] = {first};
        int wanted = first->first ? 0 : VECTOR_BYTES / bytes_of(first->load);
        int count = 1;
        for (LaneLoad *each = first + 1; count < wanted && each < loads.items + loads.count;
             each++) {
            if (!each->first && follows(first, each, loop, (int64_t)count * first->load->lanes)) {
                members[count++] = each;
            }
        }
        for (int i = 0; count == wanted && i < count; i++) {
            members[i]->first = first;
            members[i]->lane = i;
            any = true;
        }
    }
    return any;
}

// A tile's loop does nothing but add one product to each of many sums. Any other is left rolled.
static int count_copies(const Copier *copier, Value loop) {
    int sums = 0;
    int products = 0;
    int dots = 0;
    int least_bytes = VECTOR_BYTES;
    for (Value each = loop->body.first; each; each = each->next) {
        if (each->kind == LOOP_STORE || each->kind >= LOOP_FOR) {
            return 1;
        }
        sums += each->kind == LOOP_SET;
        // A dot that needs no feature is several instructions, and gains too little for its code.
        dots += each->kind == LOOP_DOT && each->instruction->features;
        products += is_apply(each, OP_MULTIPLY_ADD);
        least_bytes =
            copier->is_factor[each->id] ? (int)smaller(least_bytes, bytes_of(each)) : least_bytes;
    }
    Value stride = loop->operands[2];
    int copies = VECTOR_BYTES / least_bytes;
    if (sums < LEAST_UNROLLED_SUMS || products + dots != sums || stride->kind != LOOP_CONSTANT ||
        stride->immediate != 1 || !join_loads(list_loads(copier, loop, copies), loop)) {
        return 1;
    }
    bool doubles = !dots && sums <= MOST_DOUBLED_SUMS &&
                   is_multiple(loop->operands[0], 2L * copies) &&
                   is_multiple(loop->operands[1], 2L * copies);
    return doubles ? 2 * copies : copies;
}

static Instruction with_new_operands(const Copier *copier, Value old) {
    Instruction model = *old;
    for (int i = 0; i < 3; i++) {
        model.operands[i] = old->operands[i] ? copier->copies[old->operands[i]->id] : NULL;
    }
    return model;
}

static Value take_lane(const Copier *copier, const LaneLoad *each) {
    Kernel *kernel = copier->kernel;
    int bytes = bytes_of(each->load);
    if (each->lane == 0) {
        Instruction whole = with_new_operands(copier, each->load);
        whole.lanes *= VECTOR_BYTES / bytes;
        each->first->vector = loop_repeat(kernel, whole);
    }
    Value vector = each->first->vector;
    if (each->load->lanes == 1) {
        return loop_shuffle(kernel, vector, NULL, &each->lane, 1);
    }
    vector = loop_regroup(kernel, bytes == WORD_BYTES ? ELEMENT_I32 : ELEMENT_I64, vector);
    return loop_regroup(kernel, each->load->type,
                        loop_shuffle(kernel, vector, NULL, &each->lane, 1));
}

// Whether a prefetch in this copy of a loop's body fetches more than those before it.
static bool reaches_new_line(Value prefetch, Value loop, int copy) {
    Address address = {0};
    add_terms(&address, prefetch->operands[0], 1);
    bool is_known = address.count <= MOST_TERMS;
    for (int i = 0; is_known && i < address.count; i++) {
        is_known = address.terms[i].value == loop || !is_inside(address.terms[i].value, loop);
    }
    if (copy == 0 || !is_known) {
        return true;
    }
    int64_t step_bytes = factor_of(&address, loop) * element_info(prefetch->memory->type)->bytes;
    return copy % larger(LINE_BYTES / larger(step_bytes, 1), 1) == 0;
}

static void copy_instruction(Copier *copier, Value old);

static void copy_block(Copier *copier, LoopBlock block) {
    for (Value old = block.first; old; old = old->next) {
        copy_instruction(copier, old);
    }
}

static void copy_trips(Copier *copier, Value loop, Value first, Value end, int copies) {
    Kernel *kernel = copier->kernel;
    LaneLoads loads = list_loads(copier, loop, copies);
    join_loads(loads, loop);
    Value stride = copies > 1 ? loop_index(kernel, copies) : copier->copies[loop->operands[2]->id];
    Value counter = loop_for(kernel, first, end, stride);
    int next = 0;
    for (int copy = 0; copy < copies; copy++) {
        copier->copies[loop->id] =
            copy ? loop_binary(kernel, OP_ADD, counter, loop_index(kernel, copy)) : counter;
        for (Value old = loop->body.first; old; old = old->next) {
            const LaneLoad *listed =
                next < loads.count && loads.items[next].load == old ? &loads.items[next++] : NULL;
            if (listed && listed->first) {
                copier->copies[old->id] = take_lane(copier, listed);
            } else if (old->kind != LOOP_PREFETCH || reaches_new_line(old, loop, copy)) {
                copy_instruction(copier, old);
            }
        }
    }
    loop_end(kernel);
}

static void copy_loop(Copier *copier, Value loop) {
    Kernel *kernel = copier->kernel;
    Value first = copier->copies[loop->operands[0]->id];
    Value end = copier->copies[loop->operands[1]->id];
    int copies = count_copies(copier, loop);
    if (copies > 1 && !(is_multiple(first, copies) && is_multiple(end, copies))) {
        Value trips = loop_binary(kernel, OP_SUBTRACT, end, first);
        trips = loop_binary(kernel, OP_MAXIMUM, trips, loop_index(kernel, 0));
        trips = loop_binary(kernel, OP_AND, trips, loop_index(kernel, -copies));
        Value rest = loop_binary(kernel, OP_ADD, first, trips);
        if (trips->kind != LOOP_CONSTANT || trips->immediate > 0) {
            copy_trips(copier, loop, first, rest, copies);
        }
        first = rest;
        copies = 1;
    }
    copy_trips(copier, loop, first, end, copies);
}

// The shuffle that took a half of a vector, or NULL if `value` is no such half.
static Value taken_half(Value value) {
    bool is_half = value->type == ELEMENT_I64 && value->lanes == 1;
    while (is_apply(value, OP_BITCAST)) {
        value = value->operands[0];
    }
    return is_half && value->kind == LOOP_SHUFFLE && value->type == ELEMENT_I64 &&
                   value->operands[0] == value->operands[1] && value->operands[0]->lanes == 2
               ? value
               : NULL;
}

// A pair of halves is one shuffle of their vectors.
static Value repeat(Kernel *kernel, Instruction model) {
    bool is_pair = model.kind == LOOP_SHUFFLE && model.lanes == 2 && model.picks[0] == 0 &&
                   model.picks[1] == 1;
    Value first = is_pair ? taken_half(model.operands[0]) : NULL;
    Value second = first ? taken_half(model.operands[1]) : NULL;
    if (!second) {
        return loop_repeat(kernel, model);
    }
    // The upper halves go first, so that the lower ones can be joined in place.
    loop_shuffle(kernel, first->operands[0], second->operands[0], (int[]){1, 3}, 2);
    return loop_shuffle(kernel, first->operands[0], second->operands[0],
                        (int[]){first->picks[0], 2 + second->picks[0]}, 2);
}

static void copy_instruction(Copier *copier, Value old) {
    Kernel *kernel = copier->kernel;
    if (old->kind == LOOP_FOR) {
        copy_loop(copier, old);
    } else if (old->kind == LOOP_IF) {
        loop_if(kernel, copier->copies[old->operands[0]->id]);
        copy_block(copier, old->body);
        loop_else(kernel);
        copy_block(copier, old->otherwise);
        loop_end(kernel);
    } else {
        copier->copies[old->id] = repeat(kernel, with_new_operands(copier, old));
    }
}

void loop_load_lanes(Kernel *kernel) {
    Copier copier = {kernel, NEW_ARRAY(kernel->arena, Value, kernel->instructions.count),
                     NEW_ARRAY(kernel->arena, bool, kernel->instructions.count)};
    FOR_EACH (instruction, kernel->instructions) {
        mark_factors(&copier, *instruction);
    }
    copy_block(&copier, loop_restart(kernel));
    FOR_EACH (memory, kernel->memories) {
        (*memory)->offset = (*memory)->offset ? copier.copies[(*memory)->offset->id] : NULL;
    }
}
