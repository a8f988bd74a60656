#include "compiler/spirv/module.h"

#include <string.h>

enum { SPIRV_VERSION_1_0 = 0x00010000, SPIRV_VERSION_1_3 = 0x00010300 };

static const struct {
    const char *name;
    uint32_t capability;
    bool in_1_3;
} EXTENSIONS[] = {
    {"SPV_KHR_storage_buffer_storage_class", SpvCapabilityShader, true},
    {"SPV_KHR_16bit_storage", SpvCapabilityStorageBuffer16BitAccess, true},
    {"SPV_KHR_8bit_storage", SpvCapabilityStorageBuffer8BitAccess},
    {"SPV_KHR_integer_dot_product", SpvCapabilityDotProductKHR},
    {"SPV_KHR_vulkan_memory_model", SpvCapabilityVulkanMemoryModel},
    {"SPV_KHR_cooperative_matrix", CAPABILITY_MATRIX},
    {"SPV_KHR_bfloat16", CAPABILITY_BF16},
};

struct Declared {
    uint64_t kind; // the opcode, and a type or storage class
    uint64_t value;
    Id id;
};

Id module_id(Module *module) {
    return module->bound++;
}

Module module_start(Arena *arena) {
    Module module = {.arena = arena, .bound = 1};
    module.library = module_id(&module);
    module_require(&module, SpvCapabilityShader);
    return module;
}

static uint32_t first_word(uint32_t op, size_t operands) {
    return ((uint32_t)(operands + 1) << SpvWordCountShift) | op;
}

void module_write(Module *module, Section section, uint32_t op, const uint32_t *words,
                  size_t count) {
    PUSH(module->arena, &module->sections[section], first_word(op, count));
    for (size_t i = 0; i < count; i++) {
        PUSH(module->arena, &module->sections[section], words[i]);
    }
}

bool module_has(const Module *module, uint32_t capability) {
    FOR_EACH (each, module->capabilities) {
        if (*each == capability) {
            return true;
        }
    }
    return false;
}

void module_require(Module *module, uint32_t capability) {
    if (!module_has(module, capability)) {
        PUSH(module->arena, &module->capabilities, capability);
    }
}

static void append_extension(Buffer *code, const char *name) {
    size_t length = strlen(name);
    uint32_t words[] = {first_word(SpvOpExtension, (length / 4) + 1), 0};
    buffer_append(code, words, sizeof *words);
    buffer_append(code, name, length);
    buffer_append(code, &words[1], 4 - (length % 4));
}

static void append_requirements(const Module *module, bool oldest, Buffer *code) {
    FOR_EACH (capability, module->capabilities) {
        uint32_t words[] = {first_word(SpvOpCapability, 1), *capability};
        buffer_append(code, words, sizeof words);
    }
    for (size_t i = 0; i < COUNT_OF(EXTENSIONS); i++) {
        if (module_has(module, EXTENSIONS[i].capability) && (oldest || !EXTENSIONS[i].in_1_3)) {
            append_extension(code, EXTENSIONS[i].name);
        }
    }
}

void module_finish(Module *module, bool oldest, Buffer *code) {
    uint32_t header[] = {SpvMagicNumber, oldest ? SPIRV_VERSION_1_0 : SPIRV_VERSION_1_3, 0,
                         module->bound, 0};
    buffer_append(code, header, sizeof header);
    append_requirements(module, oldest, code);
    static const char library[16] = "GLSL.std.450";
    uint32_t import[] = {first_word(SpvOpExtInstImport, 1 + (sizeof library / 4)), module->library};
    buffer_append(code, import, sizeof import);
    buffer_append(code, library, sizeof library);
    uint32_t model[] = {first_word(SpvOpMemoryModel, 2), SpvAddressingModelLogical,
                        module_has(module, SpvCapabilityVulkanMemoryModel) ? SpvMemoryModelVulkan
                                                                           : SpvMemoryModelGLSL450};
    buffer_append(code, model, sizeof model);
    for (int i = 0; i < SECTION_COUNT; i++) {
        buffer_append(code, module->sections[i].items,
                      (size_t)module->sections[i].count * sizeof(uint32_t));
    }
}

Type type_of_words(int count) {
    return (Type)(TYPE_WORD + count - 1);
}

Id module_type(Module *module, Type type) {
    if (module->types[type]) {
        return module->types[type];
    }
    Id word = type > TYPE_WORD && type <= TYPE_WORD_PAIR ? module_type(module, TYPE_WORD) : 0;
    Id half = type == TYPE_F16_PAIR ? module_type(module, TYPE_F16) : 0;
    Id id = module_id(module);
    switch (type) {
    case TYPE_BOOL:
        WRITE(module, SECTION_GLOBALS, SpvOpTypeBool, id);
        break;
    case TYPE_WORD:
        WRITE(module, SECTION_GLOBALS, SpvOpTypeInt, id, 32, 0);
        break;
    case TYPE_WORD2:
    case TYPE_WORD3:
    case TYPE_WORD4:
        WRITE(module, SECTION_GLOBALS, SpvOpTypeVector, id, word, type - TYPE_WORD + 1);
        break;
    case TYPE_WORD_PAIR:
        WRITE(module, SECTION_GLOBALS, SpvOpTypeStruct, id, word, word);
        break;
    case TYPE_BYTE:
        module_require(module, SpvCapabilityStorageBuffer8BitAccess);
        WRITE(module, SECTION_GLOBALS, SpvOpTypeInt, id, 8, 0);
        break;
    case TYPE_SHORT:
        module_require(module, SpvCapabilityStorageBuffer16BitAccess);
        WRITE(module, SECTION_GLOBALS, SpvOpTypeInt, id, 16, 0);
        break;
    case TYPE_F16:
        module_require(module, SpvCapabilityFloat16);
        WRITE(module, SECTION_GLOBALS, SpvOpTypeFloat, id, 16);
        break;
    case TYPE_F16_PAIR:
        WRITE(module, SECTION_GLOBALS, SpvOpTypeVector, id, half, 2);
        break;
    case TYPE_SIGNED_BYTE:
        module_require(module, SpvCapabilityInt8);
        WRITE(module, SECTION_GLOBALS, SpvOpTypeInt, id, 8, 1);
        break;
    case TYPE_SIGNED_WORD:
        WRITE(module, SECTION_GLOBALS, SpvOpTypeInt, id, 32, 1);
        break;
    case TYPE_F32:
        WRITE(module, SECTION_GLOBALS, SpvOpTypeFloat, id, 32);
        break;
    case TYPE_F64:
        module_require(module, SpvCapabilityFloat64);
        WRITE(module, SECTION_GLOBALS, SpvOpTypeFloat, id, 64);
        break;
    }
    module->types[type] = id;
    return id;
}

static struct Declared *find_slot(const Module *module, uint64_t kind, uint64_t value) {
    uint64_t hash = (value ^ (value >> 29) ^ (kind << 20)) * 0x9e3779b97f4a7c15U;
    for (uint64_t i = hash >> 32;; i++) {
        struct Declared *slot = &module->declared[i % (uint64_t)module->declared_capacity];
        if (!slot->id || (slot->kind == kind && slot->value == value)) {
            return slot;
        }
    }
}

// Finds the id of a declaration. True if it is new, and the caller must write it.
static bool declare(Module *module, SpvOp op, uint32_t variety, uint64_t value, Id *id) {
    if (2 * module->declared_count >= module->declared_capacity) {
        const struct Declared *old = module->declared;
        int old_capacity = module->declared_capacity;
        module->declared_capacity = (4 * old_capacity) + 127;
        module->declared = NEW_ARRAY(module->arena, struct Declared, module->declared_capacity);
        for (int i = 0; i < old_capacity; i++) {
            if (old[i].id) {
                *find_slot(module, old[i].kind, old[i].value) = old[i];
            }
        }
    }
    uint64_t kind = ((uint64_t)variety << 16) | op;
    struct Declared *slot = find_slot(module, kind, value);
    bool is_new = !slot->id;
    if (is_new) {
        *slot = (struct Declared){kind, value, module_id(module)};
        module->declared_count++;
    }
    *id = slot->id;
    return is_new;
}

Id module_pointer(Module *module, SpvStorageClass storage, Id pointee) {
    Id id = 0;
    if (declare(module, SpvOpTypePointer, storage, pointee, &id)) {
        WRITE(module, SECTION_GLOBALS, SpvOpTypePointer, id, storage, pointee);
    }
    return id;
}

Id module_variable(Module *module, SpvStorageClass storage, Id type) {
    Id pointer = module_pointer(module, storage, type);
    Id variable = module_id(module);
    Section section = storage == SpvStorageClassFunction ? SECTION_VARIABLES : SECTION_GLOBALS;
    WRITE(module, section, SpvOpVariable, pointer, variable, storage);
    return variable;
}

static Id constant(Module *module, Type type, uint64_t bits) {
    Id type_id = module_type(module, type);
    Id id = 0;
    if (!declare(module, SpvOpConstant, type, bits, &id)) {
        return id;
    }
    if (type == TYPE_BOOL) {
        WRITE(module, SECTION_GLOBALS, bits ? SpvOpConstantTrue : SpvOpConstantFalse, type_id, id);
    } else {
        uint32_t words[] = {type_id, id, (uint32_t)bits, (uint32_t)(bits >> 32)};
        module_write(module, SECTION_GLOBALS, SpvOpConstant, words, type == TYPE_F64 ? 4 : 3);
    }
    return id;
}

Id module_word(Module *module, uint32_t bits) {
    return constant(module, TYPE_WORD, bits);
}

// Without NoContraction, drivers reassociate these, and drop them beside a zero or an infinity.
static bool must_be_exact(const Term *term) {
    return term->op == SpvOpFAdd || term->op == SpvOpFSub || term->op == SpvOpFMul ||
           term->op == SpvOpFDiv || term->op == SpvOpFNegate || term->op == SpvOpFConvert ||
           (term->op == SpvOpExtInst && term->literal == GLSLstd450Fma);
}

Id module_place(Module *module, Term *term) {
    if (term->id) {
        return term->id;
    }
    if (term->op == SpvOpConstant) {
        term->id = constant(module, term->type, term->literal);
        return term->id;
    }
    uint32_t words[4 + TERM_OPERANDS] = {module_type(module, term->type)};
    size_t count = 2;
    if (term->op == SpvOpExtInst) {
        words[count++] = module->library;
        words[count++] = (uint32_t)term->literal;
    }
    for (int i = 0; i < TERM_OPERANDS && term->operands[i]; i++) {
        words[count++] = module_place(module, term->operands[i]);
    }
    if (term->op == SpvOpCompositeExtract || term->op == SpvOpSDotKHR) {
        words[count++] = (uint32_t)term->literal;
    }
    term->id = words[1] = module_id(module);
    module_write(module, SECTION_CODE, term->op, words, count);
    if (must_be_exact(term)) {
        WRITE(module, SECTION_DECORATIONS, SpvOpDecorate, term->id, SpvDecorationNoContraction);
    }
    return term->id;
}

Term *module_load(Module *module, Type type, Id pointer) {
    Id type_id = module_type(module, type);
    Id id = module_id(module);
    WRITE(module, SECTION_CODE, SpvOpLoad, type_id, id, pointer);
    return term_placed(module, type, id);
}

void module_label(Module *module, Id label) {
    WRITE(module, SECTION_CODE, SpvOpLabel, label);
    module->label = label;
}

Id module_if(Module *module, Term *condition) {
    Id holds = module_place(module, condition);
    Id body = module_id(module);
    Id merge = module_id(module);
    WRITE(module, SECTION_CODE, SpvOpSelectionMerge, merge, SpvSelectionControlMaskNone);
    WRITE(module, SECTION_CODE, SpvOpBranchConditional, holds, body, merge);
    module_label(module, body);
    return merge;
}

void module_end_if(Module *module, Id merge) {
    WRITE(module, SECTION_CODE, SpvOpBranch, merge);
    module_label(module, merge);
}
