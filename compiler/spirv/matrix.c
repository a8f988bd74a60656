#include "compiler/spirv/matrix.h"

enum { LAYOUT_ROWS, LAYOUT_COLUMNS };
enum { ENCODING_BF16 };

static Id component_type(Module *module, ElementType type) {
    if (type != ELEMENT_BF16) {
        return module_type(module, type == ELEMENT_F16 ? TYPE_F16 : TYPE_F32);
    }
    if (!module->bf16) {
        module->bf16 = module_id(module);
        module_require(module, CAPABILITY_BF16);
        module_require(module, CAPABILITY_BF16_MATRIX);
        WRITE(module, SECTION_GLOBALS, SpvOpTypeFloat, module->bf16, 16, ENCODING_BF16);
    }
    return module->bf16;
}

static Id matrix_type(Matrices *matrices, MatrixRole role, ElementType type) {
    Module *module = matrices->storage->module;
    if (!matrices->types[role]) {
        Id component = component_type(module, type);
        Id scope = module_word(module, SpvScopeSubgroup);
        Id size = module_word(module, (uint32_t)matrices->storage->kernel->target.matrix);
        Id use = module_word(module, role);
        matrices->types[role] = module_id(module);
        WRITE(module, SECTION_GLOBALS, OP_TYPE_MATRIX, matrices->types[role], component, scope,
              size, size, use);
    }
    return matrices->types[role];
}

static Id sums_type(Matrices *matrices) {
    return matrix_type(matrices, MATRIX_SUMS, ELEMENT_F32);
}

static Id declare_sums(Matrices *matrices) {
    Module *module = matrices->storage->module;
    Id type = sums_type(matrices);
    Id variable = module_variable(module, SpvStorageClassFunction, type);
    Id zero = module_place(module, term_real(module, TYPE_F32, 0));
    Id zeros = module_id(module);
    WRITE(module, SECTION_CODE, SpvOpCompositeConstruct, type, zeros, zero);
    WRITE(module, SECTION_CODE, SpvOpStore, variable, zeros);
    return variable;
}

static Id get_sums(Matrices *matrices, const Term *variable) {
    Module *module = matrices->storage->module;
    Id type = sums_type(matrices);
    Id sums = module_id(module);
    WRITE(module, SECTION_CODE, SpvOpLoad, type, sums, variable->id);
    return sums;
}

static Id multiply(Matrices *matrices, Term *const operands[3]) {
    Module *module = matrices->storage->module;
    Id before = get_sums(matrices, operands[0]);
    Id after = module_id(module);
    WRITE(module, SECTION_CODE, OP_MATRIX_MULTIPLY_ADD, matrices->types[MATRIX_SUMS], after,
          operands[1]->id, operands[2]->id, before);
    WRITE(module, SECTION_CODE, SpvOpStore, operands[0]->id, after);
    return after;
}

static Id transfer(Matrices *matrices, const Instruction *access, Term *const operands[3]) {
    Module *module = matrices->storage->module;
    Id pointer = storage_point_at_quad(matrices->storage, access->memory, operands[0]);
    Id layout = module_word(module, access->matrix.by_columns ? LAYOUT_COLUMNS : LAYOUT_ROWS);
    int pitch_bytes = access->matrix.pitch * element_info(access->memory->type)->bytes;
    Id stride = module_word(module, (uint32_t)pitch_bytes / (4 * WIDEST_ACCESS));
    uint32_t order = SpvMemoryAccessNonPrivatePointerMask;
    if (access->kind == LOOP_MATRIX_STORE) {
        Id sums = get_sums(matrices, operands[1]);
        WRITE(module, SECTION_CODE, OP_MATRIX_STORE, pointer, sums, layout, stride, order);
        return sums;
    }
    Id type = matrix_type(matrices, access->matrix.role, access->type);
    Id matrix = module_id(module);
    WRITE(module, SECTION_CODE, OP_MATRIX_LOAD, type, matrix, pointer, layout, stride, order);
    return matrix;
}

Term *matrix_emit(Matrices *matrices, const Instruction *instruction, Term *const operands[3]) {
    Id id = 0;
    if (instruction->kind == LOOP_MATRIX_SUMS) {
        id = declare_sums(matrices);
    } else if (instruction->kind == LOOP_MATRIX_MULTIPLY) {
        id = multiply(matrices, operands);
    } else {
        id = transfer(matrices, instruction, operands);
    }
    return term_placed(matrices->storage->module, TYPE_F32, id);
}
