#include "compiler/spirv/matrix.h"

enum { LAYOUT_ROWS, LAYOUT_COLUMNS };
enum { ENCODING_BF16 };
enum { ALL_SIGNED = 0xF }; // both factors, the sums and the result

static Id component_type(Module *module, ElementType type) {
    if (type == ELEMENT_I8) {
        return module_type(module, TYPE_SIGNED_BYTE);
    }
    if (type == ELEMENT_I32) {
        return module_type(module, TYPE_SIGNED_WORD);
    }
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
    const MatrixInstruction *shape = matrices->storage->kernel->matrices;
    Id *known = type == ELEMENT_I32 ? &matrices->integer_sums : &matrices->types[role];
    if (!*known) {
        Id component = component_type(module, type);
        Id scope = module_word(module, SpvScopeSubgroup);
        Id rows = module_word(module, role == MATRIX_RIGHT ? shape->depth : shape->rows);
        Id columns = module_word(module, role == MATRIX_LEFT ? shape->depth : shape->columns);
        Id use = module_word(module, role);
        *known = module_id(module);
        WRITE(module, SECTION_GLOBALS, OP_TYPE_MATRIX, *known, component, scope, rows, columns,
              use);
    }
    return *known;
}

static Id declare_sums(Matrices *matrices, ElementType element) {
    Module *module = matrices->storage->module;
    Id type = matrix_type(matrices, MATRIX_SUMS, element);
    Id variable = module_variable(module, SpvStorageClassFunction, type);
    Type component = element == ELEMENT_I32 ? TYPE_SIGNED_WORD : TYPE_F32;
    Id zero = module_place(module, term_constant(module, component, 0));
    Id zeros = module_id(module);
    WRITE(module, SECTION_CODE, SpvOpCompositeConstruct, type, zeros, zero);
    WRITE(module, SECTION_CODE, SpvOpStore, variable, zeros);
    return variable;
}

// What an operand holds now, whether it is a variable or was loaded.
static Id get(Matrices *matrices, const Instruction *operand, const Term *term) {
    if (operand->kind != LOOP_MATRIX_SUMS) {
        return term->id;
    }
    Module *module = matrices->storage->module;
    Id type = matrix_type(matrices, MATRIX_SUMS, operand->type);
    Id sums = module_id(module);
    WRITE(module, SECTION_CODE, SpvOpLoad, type, sums, term->id);
    return sums;
}

static Id multiply(Matrices *matrices, const Instruction *sums, Term *const operands[3]) {
    Module *module = matrices->storage->module;
    Id before = get(matrices, sums, operands[0]);
    Id type = matrix_type(matrices, MATRIX_SUMS, sums->type);
    uint32_t words[] = {type,   module_id(module), operands[1]->id, operands[2]->id,
                        before, ALL_SIGNED};
    module_write(module, SECTION_CODE, OP_MATRIX_MULTIPLY_ADD, words,
                 COUNT_OF(words) - element_is_float(sums->type));
    WRITE(module, SECTION_CODE, SpvOpStore, operands[0]->id, words[1]);
    return words[1];
}

static Id update(Matrices *matrices, const Instruction *change, Term *const operands[3]) {
    Module *module = matrices->storage->module;
    Id type = matrix_type(matrices, MATRIX_SUMS, ELEMENT_F32);
    Id other = get(matrices, change->operands[1], operands[1]);
    Id after = module_id(module);
    if (change->op == OP_CONVERT) {
        WRITE(module, SECTION_CODE, SpvOpConvertSToF, type, after, other);
    } else {
        Id before = get(matrices, change->operands[0], operands[0]);
        WRITE(module, SECTION_CODE, change->op == OP_ADD ? SpvOpFAdd : SpvOpFMul, type, after,
              before, other);
    }
    WRITE(module, SECTION_CODE, SpvOpStore, operands[0]->id, after);
    return after;
}

static Id transfer(Matrices *matrices, const Instruction *access, Term *const operands[3]) {
    Module *module = matrices->storage->module;
    int item_bytes = 0;
    Id pointer = storage_point_at_item(matrices->storage, access->memory, operands[0], &item_bytes);
    Id layout = module_word(module, access->matrix.by_columns ? LAYOUT_COLUMNS : LAYOUT_ROWS);
    int pitch_bytes = access->matrix.pitch * element_info(access->memory->type)->bytes;
    Id stride = module_word(module, (uint32_t)(pitch_bytes / item_bytes));
    uint32_t order = SpvMemoryAccessNonPrivatePointerMask;
    if (access->kind == LOOP_MATRIX_STORE) {
        Id sums = get(matrices, access->operands[1], operands[1]);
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
        id = declare_sums(matrices, instruction->type);
    } else if (instruction->kind == LOOP_MATRIX_MULTIPLY) {
        id = multiply(matrices, instruction->operands[0], operands);
    } else if (instruction->kind == LOOP_MATRIX_UPDATE) {
        id = update(matrices, instruction, operands);
    } else {
        id = transfer(matrices, instruction, operands);
    }
    return term_placed(matrices->storage->module, TYPE_F32, id);
}
