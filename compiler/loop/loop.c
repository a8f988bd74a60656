#include "compiler/loop/loop.h"

#include <assert.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/backend.h"

Kernel *loop_kernel(Arena *arena, const Target *target) {
    Kernel *kernel = NEW(arena, Kernel);
    kernel->arena = arena;
    kernel->target = *target;
    kernel->has = backend_of(target)->instructions(target);
    kernel->open_blocks[0] = &kernel->body;
    kernel->shared_capacity = 1024;
    kernel->shared = NEW_ARRAY(arena, Instruction *, kernel->shared_capacity);
    return kernel;
}

Memory *loop_memory(Kernel *kernel, MemoryKind kind, ElementType type) {
    Memory *memory = NEW(kernel->arena, Memory);
    *memory = (Memory){.kind = kind, .number = kernel->memories.count, .type = type, .segments = 1};
    memory->written = kind == MEMORY_LOCAL;
    PUSH(kernel->arena, &kernel->memories, memory);
    return memory;
}

const Memory *loop_memory_as(Kernel *kernel, const Memory *memory, ElementType type) {
    Memory *alias = arena_copy(kernel->arena, memory, sizeof *memory);
    alias->type = type;
    return alias;
}

static void append(LoopBlock *block, Instruction *instruction) {
    *(block->last ? &block->last->next : &block->first) = instruction;
    block->last = instruction;
}

static Value create(Kernel *kernel, Instruction model, int depth) {
    Instruction *instruction = arena_copy(kernel->arena, &model, sizeof model);
    instruction->id = kernel->instructions.count;
    instruction->depth = depth;
    instruction->block = kernel->open_blocks[depth];
    PUSH(kernel->arena, &kernel->instructions, instruction);
    return instruction;
}

static Value add_in_order(Kernel *kernel, Instruction model) {
    Value value = create(kernel, model, kernel->depth);
    append(kernel->open_blocks[kernel->depth], value);
    return value;
}

static bool is_same(const Instruction *a, const Instruction *b) {
    return a->kind == b->kind && a->op == b->op && a->type == b->type && a->lanes == b->lanes &&
           a->immediate == b->immediate && a->operands[0] == b->operands[0] &&
           a->operands[1] == b->operands[1] && a->operands[2] == b->operands[2] &&
           (!a->picks || memcmp(a->picks, b->picks, (size_t)a->lanes * sizeof(int)) == 0);
}

static Instruction **find_slot(const Kernel *kernel, const Instruction *model) {
    uint64_t words[] = {(model->kind * 256U) + model->op,
                        (model->type * 256U) + (unsigned)model->lanes,
                        (uint64_t)model->immediate,
                        0,
                        0,
                        0};
    for (int i = 0; i < 3; i++) {
        words[3 + i] = model->operands[i] ? (uint64_t)model->operands[i]->id : 0;
    }
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        hash = (hash ^ words[i]) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 32;
    }
    uint64_t mask = (uint64_t)kernel->shared_capacity - 1;
    while (kernel->shared[hash & mask] && !is_same(kernel->shared[hash & mask], model)) {
        hash++;
    }
    return &kernel->shared[hash & mask];
}

static void grow_shared(Kernel *kernel) {
    Instruction **old = kernel->shared;
    int old_capacity = kernel->shared_capacity;
    kernel->shared_capacity *= 4;
    kernel->shared = NEW_ARRAY(kernel->arena, Instruction *, kernel->shared_capacity);
    for (int i = 0; i < old_capacity; i++) {
        if (old[i]) {
            *find_slot(kernel, old[i]) = old[i];
        }
    }
}

static int outermost_depth(const Kernel *kernel, const Instruction *model) {
    int depth = 0;
    for (int i = 0; i < 3 && model->operands[i]; i++) {
        depth = (int)larger(depth, model->operands[i]->depth);
    }
    for (int open = kernel->depth; model->operands[0] && open > depth; open--) {
        if (kernel->open_controls[open]->kind == LOOP_IF) {
            return open;
        }
    }
    return depth;
}

// A loop joins its block only when it closes, so what is lifted out of it lands before it.
static Value add_pure(Kernel *kernel, Instruction model) {
    while (2 * kernel->instructions.count > kernel->shared_capacity) {
        grow_shared(kernel);
    }
    Instruction **slot = find_slot(kernel, &model);
    Value known = *slot;
    if (known && known->depth <= kernel->depth &&
        kernel->open_blocks[known->depth] == known->block) {
        return known;
    }
    *slot = create(kernel, model, outermost_depth(kernel, &model));
    append(kernel->open_blocks[(*slot)->depth], *slot);
    return *slot;
}

static Value add_leaf(Kernel *kernel, LoopOp kind, ElementType type, int lanes, int64_t immediate) {
    return add_pure(
        kernel, (Instruction){.kind = kind, .type = type, .lanes = lanes, .immediate = immediate});
}

Value loop_constant(Kernel *kernel, ElementType type, Scalar bits) {
    return add_leaf(kernel, LOOP_CONSTANT, type, 1, (int64_t)scalar_wrap(type, bits));
}

Value loop_integer(Kernel *kernel, ElementType type, int64_t value) {
    return element_is_float(type) ? loop_float(kernel, type, (double)value)
                                  : loop_constant(kernel, type, (Scalar)value);
}

Value loop_float(Kernel *kernel, ElementType type, double value) {
    return loop_constant(kernel, type, element_from_double(type, value));
}

Value loop_index(Kernel *kernel, int64_t value) {
    return loop_constant(kernel, ELEMENT_INDEX, (Scalar)value);
}

Value loop_scalar(Kernel *kernel, int number) {
    kernel->scalar_count = (int)larger(kernel->scalar_count, number + 1);
    return add_leaf(kernel, LOOP_SCALAR, ELEMENT_INDEX, 1, number);
}

Value loop_builtin(Kernel *kernel, Builtin builtin) {
    return add_leaf(kernel, LOOP_BUILTIN, ELEMENT_INDEX, 1, builtin);
}

// Only where the machine's operation and the graph's are the same.
static bool can_fold(const Instruction *model) {
    Op op = model->op;
    for (int i = 0; i < 3 && model->operands[i]; i++) {
        if (model->operands[i]->kind != LOOP_CONSTANT) {
            return false;
        }
    }
    return op != OP_DIVIDE && op != OP_REMAINDER && op != OP_MAXIMUM && op != OP_MINIMUM &&
           op != OP_MULTIPLY_ADD && (model->type != ELEMENT_INDEX || op <= OP_MULTIPLY);
}

Value loop_apply(Kernel *kernel, Op op, ElementType type, Value a, Value b, Value c) {
    Instruction model = {.kind = LOOP_APPLY, .op = op, .type = type, .operands = {a, b, c}};
    Scalar bits[3] = {0};
    assert(a && (op != OP_SELECT || (b && c)));
    for (int i = 0; i < 3 && model.operands[i]; i++) {
        model.lanes = (int)larger(model.lanes, model.operands[i]->lanes);
        bits[i] = (Scalar)model.operands[i]->immediate;
    }
    if ((op == OP_CONVERT || op == OP_BITCAST) && a->type == type) {
        return a;
    }
    if (can_fold(&model)) {
        Value folded = loop_constant(kernel, type, scalar_apply(op, type, a->type, bits));
        return loop_splat(kernel, folded, model.lanes);
    }
    if (op == OP_SELECT && a->kind == LOOP_CONSTANT) {
        return loop_splat(kernel, a->immediate ? b : c, model.lanes);
    }
    for (int i = 0; i < 3 && model.operands[i]; i++) {
        model.operands[i] = loop_splat(kernel, model.operands[i], model.lanes);
    }
    return add_pure(kernel, model);
}

Value loop_unary(Kernel *kernel, Op op, Value a) {
    return loop_apply(kernel, op, a->type, a, NULL, NULL);
}

Value loop_binary(Kernel *kernel, Op op, Value a, Value b) {
    return loop_apply(kernel, op, op_is_comparison(op) ? ELEMENT_I1 : a->type, a, b, NULL);
}

Value loop_select(Kernel *kernel, Value condition, Value a, Value b) {
    return loop_apply(kernel, OP_SELECT, a->type, condition, a, b);
}

Value loop_convert(Kernel *kernel, ElementType type, Value a) {
    return loop_apply(kernel, OP_CONVERT, type, a, NULL, NULL);
}

Value loop_narrow_exactly(Kernel *kernel, ElementType type, Value a) {
    if (a->kind == LOOP_CONSTANT) {
        return loop_convert(kernel, type, a);
    }
    return add_pure(kernel, (Instruction){.kind = LOOP_APPLY,
                                          .op = OP_CONVERT,
                                          .type = type,
                                          .lanes = a->lanes,
                                          .operands = {a},
                                          .immediate = LOOP_EXACT});
}

Value loop_exact_extreme(Kernel *kernel, Op op, Value a, Value b) {
    Instruction model = {LOOP_APPLY, op, a->type, (int)larger(a->lanes, b->lanes)};
    model.operands[0] = loop_splat(kernel, a, model.lanes);
    model.operands[1] = loop_splat(kernel, b, model.lanes);
    model.immediate = LOOP_EXACT;
    return add_pure(kernel, model);
}

Value loop_bitcast(Kernel *kernel, ElementType type, Value a) {
    return loop_apply(kernel, OP_BITCAST, type, a, NULL, NULL);
}

Value loop_splat(Kernel *kernel, Value value, int lanes) {
    if (value->lanes == lanes) {
        return value;
    }
    if (value->kind == LOOP_CONSTANT) {
        return add_leaf(kernel, LOOP_CONSTANT, value->type, lanes, value->immediate);
    }
    return add_pure(
        kernel, (Instruction){
                    .kind = LOOP_SPLAT, .type = value->type, .lanes = lanes, .operands = {value}});
}

Value loop_ramp(Kernel *kernel, ElementType type, int lanes) {
    return add_leaf(kernel, lanes == 1 ? LOOP_CONSTANT : LOOP_RAMP, type, lanes, 0);
}

Value loop_shuffle(Kernel *kernel, Value a, Value b, const int *picks, int lanes) {
    return add_pure(kernel,
                    (Instruction){
                        .kind = LOOP_SHUFFLE,
                        .type = a->type,
                        .lanes = lanes,
                        .operands = {a, b ? b : a},
                        .picks = arena_copy(kernel->arena, picks, (size_t)lanes * sizeof(int)),
                    });
}

Value loop_look_up(Kernel *kernel, const uint8_t table[LOOK_UP_BYTES], Value numbers) {
    Scalar halves[2];
    memcpy(halves, table, sizeof halves);
    int count = numbers->lanes / (int)sizeof(Scalar);
    int *picks = NEW_ARRAY(kernel->arena, int, count);
    for (int i = 0; i < count; i++) {
        picks[i] = i % 2;
    }
    Value low = loop_constant(kernel, ELEMENT_I64, halves[0]);
    Value tables =
        loop_shuffle(kernel, low, loop_constant(kernel, ELEMENT_I64, halves[1]), picks, count);
    tables = loop_regroup(kernel, numbers->type, tables);
    return add_pure(kernel, (Instruction){.kind = LOOP_LOOK_UP,
                                          .type = numbers->type,
                                          .lanes = numbers->lanes,
                                          .operands = {tables, numbers}});
}

Value loop_dot(Kernel *kernel, const MatrixInstruction *instruction, Value left, Value right,
               Value sums) {
    return add_pure(kernel, (Instruction){.kind = LOOP_DOT,
                                          .type = instruction->sum,
                                          .lanes = sums->lanes,
                                          .operands = {left, right, sums},
                                          .instruction = instruction});
}

Value loop_regroup(Kernel *kernel, ElementType type, Value a) {
    int lanes = a->lanes * element_info(a->type)->bits / element_info(type)->bits;
    return add_pure(
        kernel,
        (Instruction){
            .kind = LOOP_APPLY, .op = OP_BITCAST, .type = type, .lanes = lanes, .operands = {a}});
}

static Value effective_mask(Value mask) {
    return mask && mask->kind == LOOP_CONSTANT && mask->immediate ? NULL : mask;
}

static Value add_load(Kernel *kernel, const Memory *memory, Value address, Value mask, int lanes,
                      int64_t immediate) {
    return add_in_order(kernel, (Instruction){.kind = LOOP_LOAD,
                                              .type = memory->type,
                                              .lanes = lanes,
                                              .operands = {address, effective_mask(mask)},
                                              .immediate = immediate,
                                              .memory = memory});
}

Value loop_load(Kernel *kernel, const Memory *memory, Value address, Value mask, int lanes) {
    return add_load(kernel, memory, address, mask, lanes, 0);
}

Value loop_load_anywhere(Kernel *kernel, const Memory *memory, Value address, Value mask,
                         int lanes) {
    return add_load(kernel, memory, address, mask, lanes, LOOP_ANYWHERE);
}

void loop_store(Kernel *kernel, const Memory *memory, Value address, Value mask, Value value) {
    add_in_order(kernel, (Instruction){.kind = LOOP_STORE,
                                       .type = memory->type,
                                       .lanes = value->lanes,
                                       .operands = {address, effective_mask(mask), value},
                                       .memory = memory});
}

void loop_prefetch(Kernel *kernel, const Memory *memory, Value address, int level) {
    add_in_order(kernel, (Instruction){.kind = LOOP_PREFETCH,
                                       .type = memory->type,
                                       .lanes = 1,
                                       .operands = {address},
                                       .immediate = level,
                                       .memory = memory});
}

Value loop_variable(Kernel *kernel, Value initial) {
    Value variable = add_in_order(
        kernel,
        (Instruction){.kind = LOOP_VARIABLE, .type = initial->type, .lanes = initial->lanes});
    loop_set(kernel, variable, initial);
    return variable;
}

Value loop_get(Kernel *kernel, Value variable) {
    return add_in_order(kernel, (Instruction){.kind = LOOP_GET,
                                              .type = variable->type,
                                              .lanes = variable->lanes,
                                              .operands = {variable}});
}

void loop_set(Kernel *kernel, Value variable, Value value) {
    value = loop_splat(kernel, value, variable->lanes);
    add_in_order(kernel, (Instruction){.kind = LOOP_SET,
                                       .type = variable->type,
                                       .lanes = variable->lanes,
                                       .operands = {variable, value}});
}

void loop_add_product(Kernel *kernel, Value sum, Value a, Value b) {
    Value before = loop_get(kernel, sum);
    loop_set(kernel, sum, loop_apply(kernel, OP_MULTIPLY_ADD, ELEMENT_F32, a, b, before));
}

static Value open_block(Kernel *kernel, Instruction model) {
    Value owner = create(kernel, model, kernel->depth);
    owner->depth = ++kernel->depth;
    kernel->open_blocks[kernel->depth] = &owner->body;
    kernel->open_controls[kernel->depth] = owner;
    return owner;
}

Value loop_for(Kernel *kernel, Value first, Value end, Value stride) {
    return open_block(kernel, (Instruction){.kind = LOOP_FOR,
                                            .type = first->type,
                                            .lanes = 1,
                                            .operands = {first, end, stride}});
}

void loop_if(Kernel *kernel, Value condition) {
    open_block(kernel, (Instruction){.kind = LOOP_IF, .lanes = 1, .operands = {condition}});
}

void loop_else(Kernel *kernel) {
    kernel->open_blocks[kernel->depth] = &kernel->open_controls[kernel->depth]->otherwise;
}

void loop_end(Kernel *kernel) {
    Instruction *owner = kernel->open_controls[kernel->depth--];
    append(kernel->open_blocks[kernel->depth], owner);
}

void loop_continue_if(Kernel *kernel, Value condition) {
    add_in_order(kernel, (Instruction){.kind = LOOP_CONTINUE, .lanes = 1, .operands = {condition}});
}

void loop_barrier(Kernel *kernel) {
    add_in_order(kernel, (Instruction){.kind = LOOP_BARRIER, .lanes = 1});
}

void loop_subgroup_barrier(Kernel *kernel) {
    kernel->has_subgroups = true;
    add_in_order(kernel,
                 (Instruction){.kind = LOOP_BARRIER, .lanes = 1, .immediate = LOOP_IN_SUBGROUP});
}

Value loop_swap(Kernel *kernel, Value value, int bits) {
    kernel->has_subgroups = true;
    return add_in_order(kernel, (Instruction){.kind = LOOP_SWAP,
                                              .type = value->type,
                                              .lanes = value->lanes,
                                              .operands = {value},
                                              .immediate = bits});
}

static Value add_matrix(Kernel *kernel, Instruction model) {
    assert(kernel->matrices);
    kernel->has_subgroups = true;
    model.lanes = 1;
    return add_in_order(kernel, model);
}

Value loop_matrix_load(Kernel *kernel, ElementType type, const Memory *memory, Value address,
                       MatrixLayout layout) {
    return add_matrix(kernel, (Instruction){.kind = LOOP_MATRIX_LOAD,
                                            .type = type,
                                            .operands = {address},
                                            .memory = memory,
                                            .matrix = layout});
}

Value loop_matrix_sums(Kernel *kernel, ElementType type) {
    return add_matrix(kernel, (Instruction){.kind = LOOP_MATRIX_SUMS, .type = type});
}

void loop_matrix_multiply(Kernel *kernel, Value sums, Value left, Value right) {
    add_matrix(kernel,
               (Instruction){.kind = LOOP_MATRIX_MULTIPLY, .operands = {sums, left, right}});
}

void loop_matrix_update(Kernel *kernel, Op op, Value sums, Value other) {
    add_matrix(kernel,
               (Instruction){.kind = LOOP_MATRIX_UPDATE, .op = op, .operands = {sums, other}});
}

void loop_matrix_store(Kernel *kernel, const Memory *memory, Value address, int pitch, Value sums) {
    add_matrix(kernel, (Instruction){.kind = LOOP_MATRIX_STORE,
                                     .operands = {address, sums},
                                     .memory = memory,
                                     .matrix = {MATRIX_SUMS, pitch}});
}

Value loop_mark(const Kernel *kernel) {
    return kernel->open_blocks[kernel->depth]->last;
}

// What remains of a chain. Ids rise along a block.
typedef struct {
    Instruction *next;
    int last_id;
} Chain;

static bool waits(const Instruction *instruction, const Chain *earlier, int count) {
    for (int i = 0; i < 3; i++) {
        const Instruction *operand = instruction->operands[i];
        for (int j = 0; operand && operand->block == instruction->block && j < count; j++) {
            if (earlier[j].next && operand->id >= earlier[j].next->id &&
                operand->id <= earlier[j].last_id) {
                return true;
            }
        }
    }
    return false;
}

void loop_interleave(Kernel *kernel, const Value *marks, int count) {
    LoopBlock *block = kernel->open_blocks[kernel->depth];
    int left = 0;
    for (Value each = marks[0] ? marks[0]->next : block->first; each; each = each->next, left++) {
        if (each->kind > LOOP_LOAD) {
            return;
        }
    }
    Chain *chains = NEW_ARRAY(kernel->arena, Chain, count);
    for (int i = 0; i < count; i++) {
        Value last = i + 1 < count ? marks[i + 1] : block->last;
        if (last != marks[i]) {
            chains[i] = (Chain){marks[i] ? marks[i]->next : block->first, last->id};
        }
    }
    block->last = marks[0];
    for (int turn = 0; left > 0; turn = (turn + 1) % count) {
        Instruction *next = chains[turn].next;
        if (next && !waits(next, chains, turn)) {
            chains[turn].next = next->id == chains[turn].last_id ? NULL : next->next;
            next->next = NULL;
            append(block, next);
            left--;
        }
    }
}

static void sweep(LoopBlock *block, const bool *used) {
    Instruction *instruction = block->first;
    *block = (LoopBlock){0};
    while (instruction) {
        Instruction *next = instruction->next;
        if (used[instruction->id]) {
            instruction->next = NULL;
            append(block, instruction);
            sweep(&instruction->body, used);
            sweep(&instruction->otherwise, used);
        }
        instruction = next;
    }
}

LoopBlock loop_restart(Kernel *kernel) {
    LoopBlock old = kernel->body;
    kernel->body = (LoopBlock){0};
    memset(&kernel->instructions, 0, sizeof kernel->instructions);
    kernel->shared = NEW_ARRAY(kernel->arena, Instruction *, kernel->shared_capacity);
    return old;
}

Value loop_repeat(Kernel *kernel, Instruction model) {
    model.next = NULL;
    return model.kind < LOOP_SWAP ? add_pure(kernel, model) : add_in_order(kernel, model);
}

void loop_finish(Kernel *kernel) {
    bool *used = NEW_ARRAY(kernel->arena, bool, kernel->instructions.count);
    FOR_EACH (memory, kernel->memories) {
        if ((*memory)->offset) {
            used[(*memory)->offset->id] = true;
        }
    }
    // An operand always has a lower id than its user.
    for (int id = kernel->instructions.count - 1; id >= 0; id--) {
        const Instruction *instruction = kernel->instructions.items[id];
        used[id] |= instruction->kind > LOOP_LOAD && instruction->kind != LOOP_GET;
        for (int i = 0; used[id] && i < 3; i++) {
            if (instruction->operands[i]) {
                used[instruction->operands[i]->id] = true;
            }
        }
    }
    sweep(&kernel->body, used);
}
