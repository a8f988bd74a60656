// Translates instructions and control flow. Each lane of a value becomes scalar code of its own,
// which is how GPUs run it anyway.
#include "compiler/spirv/spirv.h"

#include <string.h>

#include "base/integer.h"
#include "compiler/spirv/demands.h"
#include "compiler/spirv/matrix.h"

typedef struct {
    Module *module;
    const Kernel *kernel;
    const Facts *facts;
    Storage storage;
    Matrices matrices;
    Lane **values; // by instruction id; a variable's terms are pointers
    Id push_constants;
    Term *tile, *invocation;
    int64_t farthest_index; // the largest magnitude of a constant
} Emitter;

static void emit_block(Emitter *emitter, const LoopBlock *block);

static const Lane *lanes_of(const Emitter *emitter, const Instruction *value) {
    return value ? emitter->values[value->id] : NULL;
}

static Lane lane_of(const Emitter *emitter, const Instruction *value, int lane) {
    return emitter->values[value->id][value->lanes > 1 ? lane : 0];
}

static Term *push_constant(Emitter *emitter, int64_t number) {
    Module *module = emitter->module;
    Id type = module_pointer(module, SpvStorageClassPushConstant, module_type(module, TYPE_WORD));
    Id member = module_word(module, (uint32_t)number);
    Id pointer = module_id(module);
    WRITE(module, SECTION_CODE, SpvOpAccessChain, type, pointer, emitter->push_constants, member);
    return module_load(module, TYPE_WORD, pointer);
}

static Term *builtin(Emitter *emitter, Builtin which) {
    switch (which) {
    case BUILTIN_FIRST_TILE:
        return term_word(emitter->module, 0);
    case BUILTIN_END_TILE:
        return push_constant(emitter, 0);
    case BUILTIN_TILE:
        return emitter->tile;
    case BUILTIN_INVOCATION:
        break;
    }
    return emitter->invocation;
}

static Lane apply(const Emitter *emitter, const Instruction *instruction, int lane) {
    ElementType from = instruction->operands[0]->type;
    if (instruction->operands[0]->lanes != instruction->lanes) {
        const Lane *halves = lanes_of(emitter, instruction->operands[0]) + (2 * (ptrdiff_t)lane);
        return (Lane){term_pair(emitter->module, halves[0].low, halves[1].low)};
    }
    Lane operands[3] = {0};
    for (int i = 0; i < 3 && instruction->operands[i]; i++) {
        operands[i] = lane_of(emitter, instruction->operands[i], lane);
    }
    bool divides = instruction->op == OP_DIVIDE || instruction->op == OP_REMAINDER;
    if (divides && emitter->facts[instruction->id].natural) {
        from = ELEMENT_U32; // which divides faster
    }
    return lane_apply(emitter->module, instruction->op, instruction->type, from, operands);
}

static Lane dot(const Emitter *emitter, const Instruction *instruction, int lane) {
    Term *products = term_dot(emitter->module, lane_of(emitter, instruction->operands[0], lane).low,
                              lane_of(emitter, instruction->operands[1], lane).low);
    Term *sum = lane_of(emitter, instruction->operands[2], lane).low;
    return (Lane){term_binary(emitter->module, SpvOpIAdd, products, sum)};
}

static Lane shuffle(const Emitter *emitter, const Instruction *instruction, int lane) {
    int pick = instruction->picks[lane];
    int first_lanes = instruction->operands[0]->lanes;
    return pick < first_lanes ? lane_of(emitter, instruction->operands[0], pick)
                              : lane_of(emitter, instruction->operands[1], pick - first_lanes);
}

static Term *declare_variable(Module *module, Type type) {
    Id variable = module_variable(module, SpvStorageClassFunction, module_type(module, type));
    return term_placed(module, type, variable);
}

static Lane declare_lane(Module *module, ElementType type) {
    Lane variable = {declare_variable(module, lane_type(type))};
    if (lane_is_wide(type)) {
        variable.high = declare_variable(module, TYPE_WORD);
    }
    return variable;
}

static Lane get_lane(Module *module, Lane variable) {
    Lane value = {module_load(module, variable.low->type, variable.low->id)};
    if (variable.high) {
        value.high = module_load(module, TYPE_WORD, variable.high->id);
    }
    return value;
}

static void emit_set(const Emitter *emitter, const Instruction *set) {
    for (int i = 0; i < set->operands[0]->lanes; i++) {
        Lane variable = lane_of(emitter, set->operands[0], i);
        Lane value = lane_of(emitter, set->operands[1], i);
        WRITE(emitter->module, SECTION_CODE, SpvOpStore, variable.low->id, value.low->id);
        if (variable.high) {
            WRITE(emitter->module, SECTION_CODE, SpvOpStore, variable.high->id, value.high->id);
        }
    }
}

static void emit_for(Emitter *emitter, const Instruction *loop) {
    Module *module = emitter->module;
    Id word = module_type(module, TYPE_WORD);
    Id entry = module->label;
    Id header = module_id(module);
    Id body = module_id(module);
    Id latch = module_id(module);
    Id merge = module_id(module);
    Id next = module_id(module);
    Term *counter = term_placed(module, TYPE_WORD, module_id(module));
    emitter->values[loop->id][0].low = counter;
    Term *first = lane_of(emitter, loop->operands[0], 0).low;
    Term *end = lane_of(emitter, loop->operands[1], 0).low;
    Term *stride = lane_of(emitter, loop->operands[2], 0).low;

    WRITE(module, SECTION_CODE, SpvOpBranch, header);
    module_label(module, header);
    WRITE(module, SECTION_CODE, SpvOpPhi, word, counter->id, first->id, entry, next, latch);
    Id more = module_place(module, term_compare(module, SpvOpSLessThan, counter, end));
    bool unroll = loop->immediate == LOOP_UNROLLED && facts_trips(loop) >= 0;
    WRITE(module, SECTION_CODE, SpvOpLoopMerge, merge, latch,
          unroll ? SpvLoopControlUnrollMask : SpvLoopControlMaskNone);
    WRITE(module, SECTION_CODE, SpvOpBranchConditional, more, body, merge);
    module_label(module, body);
    emit_block(emitter, &loop->body);
    WRITE(module, SECTION_CODE, SpvOpBranch, latch);
    module_label(module, latch);
    WRITE(module, SECTION_CODE, SpvOpIAdd, word, next, counter->id, stride->id);
    WRITE(module, SECTION_CODE, SpvOpBranch, header);
    module_label(module, merge);
}

static void emit_if(Emitter *emitter, const Instruction *branch) {
    Module *module = emitter->module;
    Term *condition = lane_of(emitter, branch->operands[0], 0).low;
    Id body = module_id(module);
    Id merge = module_id(module);
    Id otherwise = branch->otherwise.first ? module_id(module) : merge;
    WRITE(module, SECTION_CODE, SpvOpSelectionMerge, merge, SpvSelectionControlMaskNone);
    WRITE(module, SECTION_CODE, SpvOpBranchConditional, condition->id, body, otherwise);
    module_label(module, body);
    emit_block(emitter, &branch->body);
    if (otherwise != merge) {
        WRITE(module, SECTION_CODE, SpvOpBranch, merge);
        module_label(module, otherwise);
        emit_block(emitter, &branch->otherwise);
    }
    module_end_if(module, merge);
}

static void emit_barrier(const Emitter *emitter, const Instruction *barrier) {
    Module *module = emitter->module;
    uint32_t order = SpvMemorySemanticsAcquireReleaseMask | SpvMemorySemanticsWorkgroupMemoryMask;
    if (emitter->storage.rereads_bindings) {
        order |= SpvMemorySemanticsUniformMemoryMask;
    }
    if (emitter->kernel->matrices) {
        order |= SpvMemorySemanticsMakeAvailableMask | SpvMemorySemanticsMakeVisibleMask;
    }
    Id scope = module_word(module, barrier->immediate == LOOP_IN_SUBGROUP ? SpvScopeSubgroup
                                                                          : SpvScopeWorkgroup);
    Id semantics = module_word(module, order);
    WRITE(module, SECTION_CODE, SpvOpControlBarrier, scope, scope, semantics);
}

// A driver need not shuffle anything but words.
static Term *swap_word(Module *module, Term *word, int64_t bits) {
    module_require(module, SpvCapabilityGroupNonUniformShuffle);
    Id value = module_place(module, word);
    Id scope = module_word(module, SpvScopeSubgroup);
    Id mask = module_word(module, (uint32_t)bits);
    Id type = module_type(module, TYPE_WORD);
    Id result = module_id(module);
    WRITE(module, SECTION_CODE, SpvOpGroupNonUniformShuffleXor, type, result, scope, value, mask);
    return term_placed(module, TYPE_WORD, result);
}

static Lane swap(const Emitter *emitter, const Instruction *instruction, int lane) {
    Module *module = emitter->module;
    Lane words =
        lane_to_words(module, instruction->type, lane_of(emitter, instruction->operands[0], lane));
    words.low = swap_word(module, words.low, instruction->immediate);
    if (words.high) {
        words.high = swap_word(module, words.high, instruction->immediate);
    }
    return lane_from_words(module, instruction->type, words);
}

static Lane emit_matrix(Emitter *emitter, const Instruction *instruction) {
    Term *operands[3] = {0};
    for (int i = 0; i < 3 && instruction->operands[i]; i++) {
        operands[i] = lane_of(emitter, instruction->operands[i], 0).low;
    }
    return (Lane){matrix_emit(&emitter->matrices, instruction, operands)};
}

static Access access_of(const Emitter *emitter, const Instruction *instruction) {
    return (Access){instruction, lanes_of(emitter, instruction->operands[0]),
                    lanes_of(emitter, instruction->operands[1])};
}

static Lane constant(Emitter *emitter, const Instruction *instruction) {
    if (instruction->type == ELEMENT_INDEX) {
        int64_t value = instruction->immediate;
        emitter->farthest_index = larger(emitter->farthest_index, value < 0 ? -value : value);
    }
    return lane_constant(emitter->module, instruction->type, (Scalar)instruction->immediate);
}

// One lane of a value. An instruction that does not go lane by lane has none.
static Lane emit_lane(Emitter *emitter, const Instruction *instruction, int lane) {
    Module *module = emitter->module;
    ElementType type = instruction->type;
    switch (instruction->kind) {
    case LOOP_CONSTANT:
        return constant(emitter, instruction);
    case LOOP_SCALAR:
        return (Lane){push_constant(emitter, 1 + instruction->immediate)};
    case LOOP_BUILTIN:
        return (Lane){builtin(emitter, (Builtin)instruction->immediate)};
    case LOOP_APPLY:
        return apply(emitter, instruction, lane);
    case LOOP_SPLAT:
        return lane_of(emitter, instruction->operands[0], 0);
    case LOOP_RAMP:
        return lane_constant(
            module, type, element_is_float(type) ? element_from_double(type, lane) : (Scalar)lane);
    case LOOP_SHUFFLE:
        return shuffle(emitter, instruction, lane);
    case LOOP_DOT:
        return dot(emitter, instruction, lane);
    case LOOP_VARIABLE:
        return declare_lane(module, type);
    case LOOP_GET:
        return get_lane(module, lane_of(emitter, instruction->operands[0], lane));
    case LOOP_SWAP:
        return swap(emitter, instruction, lane);
    case LOOP_MATRIX_LOAD:
    case LOOP_MATRIX_SUMS:
    case LOOP_MATRIX_MULTIPLY:
    case LOOP_MATRIX_UPDATE:
    case LOOP_MATRIX_STORE:
        return emit_matrix(emitter, instruction);
    case LOOP_LOAD:
    case LOOP_STORE:
    case LOOP_PREFETCH:
    case LOOP_SET:
    case LOOP_FOR:
    case LOOP_IF:
    case LOOP_CONTINUE:
    case LOOP_BARRIER:
    case LOOP_LOOK_UP:
        break;
    }
    return (Lane){0};
}

static void emit_instruction(Emitter *emitter, const Instruction *instruction) {
    Lane *lanes = NEW_ARRAY(emitter->module->arena, Lane, larger(instruction->lanes, 1));
    emitter->values[instruction->id] = lanes;
    for (int i = 0; i < instruction->lanes; i++) {
        lanes[i] = emit_lane(emitter, instruction, i);
    }
    LoopOp kind = instruction->kind;
    if (kind == LOOP_LOAD) {
        storage_load(&emitter->storage, access_of(emitter, instruction), lanes);
    } else if (kind == LOOP_STORE) {
        storage_store(&emitter->storage, access_of(emitter, instruction),
                      lanes_of(emitter, instruction->operands[2]));
    } else if (kind == LOOP_SET) {
        emit_set(emitter, instruction);
    } else if (kind == LOOP_FOR) {
        emit_for(emitter, instruction);
    } else if (kind == LOOP_IF) {
        emit_if(emitter, instruction);
    } else if (kind == LOOP_BARRIER) {
        emit_barrier(emitter, instruction);
    }
    for (int i = 0; i < instruction->lanes && lanes[i].low; i++) {
        module_place(emitter->module, lanes[i].low);
        if (lanes[i].high) {
            module_place(emitter->module, lanes[i].high);
        }
    }
}

static void emit_block(Emitter *emitter, const LoopBlock *block) {
    for (const Instruction *each = block->first; each; each = each->next) {
        emit_instruction(emitter, each);
    }
}

static Id declare_input(Module *module, Type type, SpvBuiltIn which) {
    Id variable = module_variable(module, SpvStorageClassInput, module_type(module, type));
    WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, variable, SpvDecorationBuiltIn, which);
    return variable;
}

static Id declare_push_constants(Module *module, int count) {
    uint32_t *members = NEW_ARRAY(module->arena, uint32_t, count + 1);
    Id block = members[0] = module_id(module);
    WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, block, SpvDecorationBlock);
    for (int i = 0; i < count; i++) {
        members[i + 1] = module_type(module, TYPE_WORD);
        WRITE(module, SECTION_DECORATIONS, SpvOpMemberDecorate, block, i, SpvDecorationOffset,
              4 * i);
    }
    module_write(module, SECTION_GLOBALS, SpvOpTypeStruct, members, (size_t)count + 1);
    return module_variable(module, SpvStorageClassPushConstant, block);
}

// Opens the entry point, and finds the tile and the invocation.
static void open_function(Emitter *emitter) {
    Module *module = emitter->module;
    Id group = declare_input(module, TYPE_WORD3, SpvBuiltInWorkgroupId);
    Id groups = declare_input(module, TYPE_WORD3, SpvBuiltInNumWorkgroups);
    // Only this way of counting is sure to keep the members of a subgroup together.
    bool by_subgroup = emitter->kernel->has_subgroups;
    Id invocation = by_subgroup
                        ? declare_input(module, TYPE_WORD, SpvBuiltInSubgroupLocalInvocationId)
                        : declare_input(module, TYPE_WORD3, SpvBuiltInLocalInvocationId);
    Id subgroup = by_subgroup ? declare_input(module, TYPE_WORD, SpvBuiltInSubgroupId) : 0;
    emitter->push_constants = declare_push_constants(module, 1 + emitter->kernel->scalar_count);
    Id nothing = module_id(module);
    Id signature = module_id(module);
    Id function = module_id(module);
    WRITE(module, SECTION_GLOBALS, SpvOpTypeVoid, nothing);
    WRITE(module, SECTION_GLOBALS, SpvOpTypeFunction, signature, nothing);
    uint32_t name = 0;
    memcpy(&name, "main", sizeof name);
    uint32_t entry[] = {
        SpvExecutionModelGLCompute, function, name, 0, group, groups, invocation, subgroup};
    module_write(module, SECTION_ENTRY, SpvOpEntryPoint, entry, COUNT_OF(entry) - !by_subgroup);
    WRITE(module, SECTION_ENTRY, SpvOpExecutionMode, function, SpvExecutionModeLocalSize,
          emitter->kernel->invocations, 1, 1);
    WRITE(module, SECTION_VARIABLES, SpvOpFunction, nothing, function, SpvFunctionControlMaskNone,
          signature);
    module->label = module_id(module);
    WRITE(module, SECTION_VARIABLES, SpvOpLabel, module->label);

    Term *position = module_load(module, TYPE_WORD3, group);
    Term *width = term_component(module, module_load(module, TYPE_WORD3, groups), 0);
    Term *row = term_binary(module, SpvOpIMul, term_component(module, position, 1), width);
    emitter->tile = term_binary(module, SpvOpIAdd, row, term_component(module, position, 0));
    emitter->invocation = term_component(
        module, module_load(module, by_subgroup ? TYPE_WORD : TYPE_WORD3, invocation), 0);
    if (by_subgroup) {
        Term *first = term_with(module, SpvOpIMul, module_load(module, TYPE_WORD, subgroup),
                                (uint32_t)emitter->kernel->target.subgroup);
        emitter->invocation = term_binary(module, SpvOpIAdd, first, emitter->invocation);
    }
    module_place(module, emitter->invocation);
}

static void emit_function(Emitter *emitter) {
    Module *module = emitter->module;
    if (emitter->kernel->has_subgroups) {
        module_require(module, SpvCapabilityGroupNonUniform);
    }
    if (emitter->kernel->matrices) {
        module_require(module, SpvCapabilityVulkanMemoryModel);
        module_require(module, CAPABILITY_MATRIX);
    }
    open_function(emitter);
    Term *tiles = push_constant(emitter, 0);
    Id merge = module_if(module, term_compare(module, SpvOpULessThan, emitter->tile, tiles));
    emit_block(emitter, &emitter->kernel->body);
    module_end_if(module, merge);
    module_write(module, SECTION_CODE, SpvOpReturn, NULL, 0);
    module_write(module, SECTION_CODE, SpvOpFunctionEnd, NULL, 0);
}

Status spirv_emit(const Kernel *kernel, Buffer *code, Target *demands, Error *error) {
    Module module = module_start(kernel->arena);
    Emitter emitter = {&module, kernel, facts_of_kernel(kernel)};
    emitter.storage = storage_start(&module, kernel, emitter.facts);
    emitter.matrices.storage = &emitter.storage;
    emitter.values = NEW_ARRAY(kernel->arena, Lane *, kernel->instructions.count);
    emit_function(&emitter);
    TRY(demands_find(&emitter.storage, emitter.farthest_index, demands, error));
    module_finish(&module, target_has(&kernel->target, FEATURE_SPIRV_1_0), code);
    return buffer_status(code, error);
}
