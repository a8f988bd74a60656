// Builds terms, which emit nothing.
#include <string.h>

#include "base/element.h"
#include "compiler/spirv/module.h"

static Term *new_term(Module *module, Term term) {
    return arena_copy(module->arena, &term, sizeof term);
}

Term *term_placed(Module *module, Type type, Id id) {
    return new_term(module, (Term){.type = type, .id = id});
}

Term *term_constant(Module *module, Type type, uint64_t bits) {
    return new_term(module, (Term){SpvOpConstant, type, bits});
}

Term *term_word(Module *module, uint32_t bits) {
    return term_constant(module, TYPE_WORD, bits);
}

Term *term_real(Module *module, Type type, double value) {
    ElementType element = type == TYPE_F32 ? ELEMENT_F32 : ELEMENT_F64;
    return term_constant(module, type, element_from_double(element, value));
}

Term *term_unary(Module *module, SpvOp op, Type type, Term *a) {
    if (op == SpvOpBitcast && a->type == type) {
        return a;
    }
    if (op == SpvOpBitcast && a->op == SpvOpBitcast && a->operands[0]->type == type) {
        return a->operands[0];
    }
    return new_term(module, (Term){op, type, .operands = {a}});
}

Term *term_binary(Module *module, SpvOp op, Term *a, Term *b) {
    return new_term(module, (Term){op, a->type, .operands = {a, b}});
}

Term *term_with(Module *module, SpvOp op, Term *a, uint32_t b) {
    bool keeps_zero = op == SpvOpIAdd || op == SpvOpISub || op == SpvOpShiftLeftLogical ||
                      op == SpvOpShiftRightLogical || op == SpvOpShiftRightArithmetic;
    return keeps_zero && b == 0 ? a : term_binary(module, op, a, term_word(module, b));
}

Term *term_compare(Module *module, SpvOp op, Term *a, Term *b) {
    return new_term(module, (Term){op, TYPE_BOOL, .operands = {a, b}});
}

Term *term_select(Module *module, Term *condition, Term *a, Term *b) {
    if (!condition) {
        return a;
    }
    return new_term(module, (Term){SpvOpSelect, a->type, .operands = {condition, a, b}});
}

Term *term_and(Module *module, Term *a, Term *b) {
    if (!a || !b) {
        return a ? a : b;
    }
    return term_binary(module, SpvOpLogicalAnd, a, b);
}

Term *term_library(Module *module, enum GLSLstd450 function, Term *a, Term *b, Term *c) {
    return new_term(module, (Term){SpvOpExtInst, a->type, function, {a, b, c}});
}

Term *term_dot(Module *module, Term *a, Term *b) {
    module_require(module, SpvCapabilityDotProductKHR);
    module_require(module, SpvCapabilityDotProductInput4x8BitPackedKHR);
    uint64_t format = SpvPackedVectorFormatPackedVectorFormat4x8BitKHR;
    return new_term(module, (Term){SpvOpSDotKHR, TYPE_WORD, format, {a, b}});
}

Term *term_pair(Module *module, Term *low, Term *high) {
    Term pair = {SpvOpCompositeConstruct, TYPE_F16_PAIR, .operands = {low, high}};
    return term_unary(module, SpvOpBitcast, TYPE_WORD, new_term(module, pair));
}

Term *term_component(Module *module, Term *composite, int number) {
    if (composite->type == TYPE_WORD) {
        return composite;
    }
    if (composite->op == SpvOpCompositeConstruct) {
        return composite->operands[number];
    }
    return new_term(module,
                    (Term){SpvOpCompositeExtract, TYPE_WORD, (uint64_t)number, {composite}});
}

Term *term_vector(Module *module, Term *const *words, int count) {
    if (count == 1) {
        return words[0];
    }
    Term vector = {SpvOpCompositeConstruct, type_of_words(count)};
    memcpy((void *)vector.operands, (const void *)words, (size_t)count * sizeof(Term *));
    return new_term(module, vector);
}
