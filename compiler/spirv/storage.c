#include "compiler/spirv/storage.h"

#include "base/integer.h"

enum { WORD_BYTES = 4 };

// One binding of the descriptor set, or a local. A binding has a variable for each width of access;
// locals cannot overlap, so each has one, of its widest access.
typedef struct {
    Id variables[TYPE_COUNT];
} Segment;

typedef struct Region {
    int first_binding;
    int widest; // access, in words
    bool loaded;
    Segment *segments;
} Region;

// A run of elements inside one segment, which one instruction reaches.
typedef struct {
    const Memory *memory;
    int segment;
    Term *element; // the first, counted from the start of the segment
    Term *mask;    // NULL: always
    int words;
} Run;

static int element_bytes(const Memory *memory) {
    return element_info(memory->type)->bytes;
}

static int segment_count(const Memory *memory) {
    return memory->kind == MEMORY_BINDING ? (int)larger(memory->segments, 1) : 1;
}

static int lanes_of(const Instruction *access) {
    return access->kind == LOOP_STORE ? access->operands[2]->lanes : access->lanes;
}

// In words. A matrix is loaded from the start of an array's item, so no item outgrows its lines.
static int widest_access(const Kernel *kernel, const Memory *memory) {
    const MatrixInstruction *matrices = kernel->matrices;
    if (!matrices || memory->kind != MEMORY_LOCAL) {
        return WIDEST_ACCESS;
    }
    return (int)smaller(matrices->depth * element_info(matrices->left)->bytes / WORD_BYTES,
                        WIDEST_ACCESS);
}

// How many lanes of an access go together, as whole and aligned words.
static int run_lanes(const Storage *storage, const Instruction *access) {
    const Instruction *address = access->operands[0];
    const Instruction *mask = access->operands[1];
    if (address->lanes > 1 || (mask && mask->lanes > 1)) {
        return 1;
    }
    int bytes = element_bytes(access->memory);
    int bits = (int)smaller(storage->facts[address->id].zero_bits,
                            __builtin_ctz((unsigned)lanes_of(access)));
    int lanes = (int)smaller(1 << bits,
                             widest_access(storage->kernel, access->memory) * WORD_BYTES / bytes);
    return lanes * bytes < WORD_BYTES ? 1 : lanes;
}

static int run_words(const Storage *storage, const Instruction *access) {
    int bytes = run_lanes(storage, access) * element_bytes(access->memory);
    return (int)ceil_divide(bytes, WORD_BYTES);
}

static void survey_block(Storage *storage, const LoopBlock *block) {
    for (const Instruction *each = block->first; each; each = each->next) {
        if (each->kind == LOOP_LOAD || each->kind == LOOP_STORE) {
            Region *region = &storage->regions[each->memory->number];
            region->widest = (int)larger(region->widest, run_words(storage, each));
            region->loaded |= each->kind == LOOP_LOAD;
        } else if (each->memory) {
            storage->regions[each->memory->number].widest =
                widest_access(storage->kernel, each->memory);
        }
        survey_block(storage, &each->body);
        survey_block(storage, &each->otherwise);
    }
}

static int64_t local_length(const Memory *memory, int words) {
    return larger(ceil_divide(memory->size * element_bytes(memory), (int64_t)words * WORD_BYTES),
                  1);
}

Storage storage_start(Module *module, const Kernel *kernel, const Facts *facts) {
    Storage storage = {module, kernel, facts};
    storage.regions = NEW_ARRAY(module->arena, Region, kernel->memories.count);
    survey_block(&storage, &kernel->body);
    FOR_EACH (item, kernel->memories) {
        const Memory *memory = *item;
        Region *region = &storage.regions[memory->number];
        region->segments = NEW_ARRAY(module->arena, Segment, segment_count(memory));
        region->first_binding = (int)storage.bindings;
        if (memory->kind == MEMORY_BINDING) {
            storage.bindings += segment_count(memory);
            storage.rereads_bindings |= memory->written && region->loaded;
        } else if (region->widest > 0) {
            int64_t words = local_length(memory, region->widest) * region->widest;
            storage.shared_bytes += round_up(words, WIDEST_ACCESS) * WORD_BYTES;
        }
    }
    return storage;
}

static Id block_type(Storage *storage, Type type, int bytes) {
    Module *module = storage->module;
    if (!storage->block_types[type]) {
        Id item = module_type(module, type);
        Id array = module_id(module);
        Id block = module_id(module);
        WRITE(module, SECTION_GLOBALS, SpvOpTypeRuntimeArray, array, item);
        WRITE(module, SECTION_GLOBALS, SpvOpTypeStruct, block, array);
        WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, array, SpvDecorationArrayStride, bytes);
        WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, block, SpvDecorationBlock);
        WRITE(module, SECTION_DECORATIONS, SpvOpMemberDecorate, block, 0, SpvDecorationOffset, 0);
        storage->block_types[type] = block;
    }
    return storage->block_types[type];
}

static Id declare_binding(Storage *storage, Run run, Type type, int bytes) {
    Module *module = storage->module;
    const Region *region = &storage->regions[run.memory->number];
    Id variable =
        module_variable(module, SpvStorageClassStorageBuffer, block_type(storage, type, bytes));
    WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, variable, SpvDecorationDescriptorSet, 0);
    WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, variable, SpvDecorationBinding,
          region->first_binding + run.segment);
    if (!run.memory->written) {
        WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, variable, SpvDecorationNonWritable);
    } else if (region->loaded) {
        // Vulkan's memory model bans it, and no kernel with matrices reads what another wrote.
        if (!storage->kernel->matrices) {
            WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, variable, SpvDecorationCoherent);
        }
        WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, variable, SpvDecorationAliased);
    }
    return variable;
}

static Id declare_local(Module *module, const Memory *memory, int words) {
    Id item = module_type(module, type_of_words(words));
    Id length = module_word(module, (uint32_t)local_length(memory, words));
    Id array = module_id(module);
    WRITE(module, SECTION_GLOBALS, SpvOpTypeArray, array, item, length);
    return module_variable(module, SpvStorageClassWorkgroup, array);
}

// The words in each item of the array that holds a run.
static int item_words(const Storage *storage, Run run) {
    return run.memory->kind == MEMORY_LOCAL ? storage->regions[run.memory->number].widest
                                            : run.words;
}

// Points at a whole run or, where the array's items are wider, at its word number `word`.
static Id point_at(Storage *storage, Run run, int word) {
    Module *module = storage->module;
    bool local = run.memory->kind == MEMORY_LOCAL;
    int words = item_words(storage, run);
    Id *variable =
        &storage->regions[run.memory->number].segments[run.segment].variables[type_of_words(words)];
    if (!*variable) {
        *variable =
            local
                ? declare_local(module, storage->kernel->memories.items[run.memory->number], words)
                : declare_binding(storage, run, type_of_words(words), words * WORD_BYTES);
    }
    uint32_t size_bits = (uint32_t)__builtin_ctz((unsigned)element_bytes(run.memory));
    uint32_t item_bits = (uint32_t)__builtin_ctz((unsigned)words * WORD_BYTES);
    Term *item = term_with(module, SpvOpShiftRightLogical, run.element, item_bits - size_bits);

    uint32_t chain[5] = {0, 0, *variable};
    size_t count = 3;
    if (!local) {
        chain[count++] = module_word(module, 0);
    }
    chain[count++] = module_place(module, item);
    Type pointee = type_of_words(words);
    if (words > run.words) {
        Term *byte = term_with(module, SpvOpShiftLeftLogical, run.element, size_bits);
        Term *first = term_with(module, SpvOpShiftRightLogical, byte, 2);
        Term *inside = term_with(module, SpvOpBitwiseAnd, first, (uint32_t)words - 1);
        chain[count++] = module_place(module, term_with(module, SpvOpIAdd, inside, (uint32_t)word));
        pointee = TYPE_WORD;
    }
    chain[0] =
        module_pointer(module, local ? SpvStorageClassWorkgroup : SpvStorageClassStorageBuffer,
                       module_type(module, pointee));
    chain[1] = module_id(module);
    module_write(module, SECTION_CODE, SpvOpAccessChain, chain, count);
    return chain[1];
}

Id storage_point_at_item(Storage *storage, const Memory *memory, Term *element, int *item_bytes) {
    int words = storage->regions[memory->number].widest;
    *item_bytes = words * WORD_BYTES;
    return point_at(storage, (Run){memory, .element = element, .words = words}, 0);
}

// Matrices come with Vulkan's memory model, where barriers order only the accesses that ask for it.
static bool is_marked_shared(const Storage *storage, Run run) {
    return storage->kernel->matrices && run.memory->kind == MEMORY_LOCAL;
}

static Term *load_words(Storage *storage, Run run, int first, int count) {
    Module *module = storage->module;
    Id pointer = point_at(storage, run, first);
    Id type = module_type(module, type_of_words(count));
    uint32_t words[] = {type, module_id(module), pointer, SpvMemoryAccessNonPrivatePointerMask};
    module_write(module, SECTION_CODE, SpvOpLoad, words, 3 + is_marked_shared(storage, run));
    return term_placed(module, type_of_words(count), words[1]);
}

// The run of an access that starts at `lane`, as far as it lies in `segment`.
static Run run_at(const Storage *storage, Access access, int lane, int segment) {
    Module *module = storage->module;
    const Instruction *instruction = access.instruction;
    Run run = {instruction->memory, segment, .words = run_words(storage, instruction)};
    run.element = instruction->operands[0]->lanes > 1
                      ? access.address[lane].low
                      : term_with(module, SpvOpIAdd, access.address[0].low, (uint32_t)lane);
    if (access.mask) {
        run.mask = access.mask[instruction->operands[1]->lanes > 1 ? lane : 0].low;
    }
    if (segment_count(run.memory) > 1) {
        int64_t length = storage->kernel->target.binding_bytes / element_bytes(run.memory);
        run.element = term_with(module, SpvOpISub, run.element, (uint32_t)(length * segment));
        Term *inside =
            term_compare(module, SpvOpULessThan, run.element, term_word(module, (uint32_t)length));
        run.mask = term_and(module, run.mask, inside);
    }
    return run;
}

// Where an element below a word starts in it, in bits.
static Term *bit_offset(Module *module, Run run) {
    Term *bit = term_with(module, SpvOpIMul, run.element, 8U * (uint32_t)element_bytes(run.memory));
    return term_with(module, SpvOpBitwiseAnd, bit, 31);
}

// Replaces `words` where the mask holds. Elsewhere it reads the start of the segment, which always
// exists: a branch would keep the device from overlapping its loads.
static void load_run(Storage *storage, Run run, Term **words) {
    Module *module = storage->module;
    run.element = term_select(module, run.mask, run.element, term_word(module, 0));
    Term *whole = NULL;
    if (item_words(storage, run) == run.words) {
        whole = load_words(storage, run, 0, run.words);
    }
    for (int i = 0; i < run.words; i++) {
        Term *word = whole ? term_component(module, whole, i) : load_words(storage, run, i, 1);
        words[i] = term_select(module, run.mask, word, words[i]);
    }
}

void storage_load(Storage *storage, Access access, Lane *values) {
    Module *module = storage->module;
    const Memory *memory = access.instruction->memory;
    int bytes = element_bytes(memory);
    int lanes = run_lanes(storage, access.instruction);
    for (int first = 0; first < access.instruction->lanes; first += lanes) {
        Term *zero = term_word(module, 0);
        Term *words[WIDEST_ACCESS + 1] = {zero, zero, zero, zero, zero};
        for (int segment = 0; segment < segment_count(memory); segment++) {
            load_run(storage, run_at(storage, access, first, segment), words);
        }
        if (lanes * bytes < WORD_BYTES) {
            Term *offset = bit_offset(module, run_at(storage, access, first, 0));
            words[0] = term_binary(module, SpvOpShiftRightLogical, words[0], offset);
        }
        for (int i = 0; i < lanes; i++) {
            Term **word = &words[i * bytes / WORD_BYTES];
            uint32_t offset = 8U * (uint32_t)(i * bytes % WORD_BYTES);
            Lane bits = {term_with(module, SpvOpShiftRightLogical, word[0], offset), word[1]};
            values[first + i] = lane_from_words(module, memory->type, bits);
        }
    }
}

static void update_atomically(Storage *storage, Run run, SpvOp op, Id pointer, Term *operand) {
    Module *module = storage->module;
    Id value = module_place(module, operand);
    Id type = module_type(module, TYPE_WORD);
    // Under Vulkan's memory model, the scope of the device would take one more capability.
    SpvScope widest = storage->kernel->matrices ? SpvScopeQueueFamily : SpvScopeDevice;
    Id scope = module_word(module, run.memory->kind == MEMORY_LOCAL ? SpvScopeWorkgroup : widest);
    Id relaxed = module_word(module, SpvMemorySemanticsMaskNone);
    Id result = module_id(module);
    WRITE(module, SECTION_CODE, op, type, result, pointer, scope, relaxed, value);
}

static uint32_t element_mask(const Memory *memory) {
    return element_bytes(memory) == 1 ? UINT8_MAX : UINT16_MAX;
}

static void store_narrow(Storage *storage, Run run, Type type, Term *bits) {
    Module *module = storage->module;
    Id *variable = &storage->regions[run.memory->number].segments[run.segment].variables[type];
    if (!*variable) {
        *variable = declare_binding(storage, run, type, element_bytes(run.memory));
    }
    Id value = module_place(module, term_unary(module, SpvOpUConvert, type, bits));
    Id element = module_place(module, run.element);
    Id member = module_word(module, 0);
    Id pointee = module_pointer(module, SpvStorageClassStorageBuffer, module_type(module, type));
    Id pointer = module_id(module);
    WRITE(module, SECTION_CODE, SpvOpAccessChain, pointee, pointer, *variable, member, element);
    WRITE(module, SECTION_CODE, SpvOpStore, pointer, value);
}

static void store_part_of_word(Storage *storage, Run run, Term *bits) {
    Module *module = storage->module;
    bool is_byte = element_bytes(run.memory) == 1;
    // Where the binding is loaded too, that is by whole words, which another's store may be in.
    if (run.memory->kind == MEMORY_BINDING && !storage->regions[run.memory->number].loaded &&
        target_has(&storage->kernel->target, is_byte ? FEATURE_STORAGE8 : FEATURE_STORAGE16)) {
        store_narrow(storage, run, is_byte ? TYPE_BYTE : TYPE_SHORT, bits);
        return;
    }
    Id pointer = point_at(storage, run, 0);
    Term *offset = bit_offset(module, run);
    Term *field = term_binary(module, SpvOpShiftLeftLogical,
                              term_word(module, element_mask(run.memory)), offset);
    update_atomically(storage, run, SpvOpAtomicAnd, pointer,
                      term_unary(module, SpvOpNot, TYPE_WORD, field));
    update_atomically(storage, run, SpvOpAtomicOr, pointer,
                      term_binary(module, SpvOpShiftLeftLogical, bits, offset));
}

static void store_words(Storage *storage, Run run, Term *const *words) {
    Module *module = storage->module;
    int together = item_words(storage, run) == run.words ? run.words : 1;
    for (int i = 0; i < run.words; i += together) {
        Id pointer = point_at(storage, run, i);
        Id value = module_place(module, term_vector(module, &words[i], together));
        uint32_t store[] = {pointer, value, SpvMemoryAccessNonPrivatePointerMask};
        module_write(module, SECTION_CODE, SpvOpStore, store, 2 + is_marked_shared(storage, run));
    }
}

static void pack_words(Module *module, const Memory *memory, const Lane *values, int lanes,
                       Term **words) {
    int bytes = element_bytes(memory);
    for (int i = 0; i < lanes; i++) {
        Lane bits = lane_to_words(module, memory->type, values[i]);
        Term **word = &words[i * bytes / WORD_BYTES];
        if (bytes < WORD_BYTES) {
            bits.low = term_with(module, SpvOpBitwiseAnd, bits.low, element_mask(memory));
            bits.low = term_with(module, SpvOpShiftLeftLogical, bits.low,
                                 8U * (uint32_t)(i * bytes % WORD_BYTES));
        }
        word[0] = word[0] ? term_binary(module, SpvOpBitwiseOr, word[0], bits.low) : bits.low;
        word[1] = bits.high;
    }
}

void storage_store(Storage *storage, Access access, const Lane *values) {
    Module *module = storage->module;
    const Memory *memory = access.instruction->memory;
    int lanes = run_lanes(storage, access.instruction);
    for (int first = 0; first < lanes_of(access.instruction); first += lanes) {
        for (int segment = 0; segment < segment_count(memory); segment++) {
            Term *words[WIDEST_ACCESS + 1] = {0};
            pack_words(module, memory, &values[first], lanes, words);
            Run run = run_at(storage, access, first, segment);
            Id merge = run.mask ? module_if(module, run.mask) : 0;
            if (lanes * element_bytes(memory) < WORD_BYTES) {
                store_part_of_word(storage, run, words[0]);
            } else {
                store_words(storage, run, words);
            }
            if (merge) {
                module_end_if(module, merge);
            }
        }
    }
}
