// The pure instructions.
#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/llvm/architecture.h"

static LLVMTypeRef element_type(const Emitter *emitter, ElementType type) {
    if (type == ELEMENT_F16) {
        return LLVMHalfTypeInContext(emitter->context);
    }
    if (type == ELEMENT_F32) {
        return LLVMFloatTypeInContext(emitter->context);
    }
    if (type == ELEMENT_F64) {
        return LLVMDoubleTypeInContext(emitter->context);
    }
    return LLVMIntTypeInContext(emitter->context, (unsigned)element_info(type)->bits);
}

LLVMTypeRef emit_type(const Emitter *emitter, ElementType type, int lanes) {
    LLVMTypeRef element = element_type(emitter, type);
    return lanes == 1 ? element : LLVMVectorType(element, (unsigned)lanes);
}

LLVMValueRef emit_integer(const Emitter *emitter, ElementType type, int64_t value) {
    int bits = element_info(type)->bits;
    return LLVMConstInt(LLVMIntTypeInContext(emitter->context, (unsigned)bits),
                        (uint64_t)value & (UINT64_MAX >> (64 - bits)), false);
}

LLVMValueRef emit_operand(const Emitter *emitter, Value instruction, int number) {
    Value operand = instruction->operands[number];
    return operand ? emitter->values[operand->id] : NULL;
}

LLVMValueRef emit_intrinsic(Emitter *emitter, const char *name, LLVMTypeRef *types, int type_count,
                            LLVMValueRef *arguments, int argument_count) {
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    LLVMValueRef callee =
        LLVMGetIntrinsicDeclaration(emitter->module, id, types, (size_t)type_count);
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(callee), callee, arguments,
                          (unsigned)argument_count, "");
}

// --- Lanes ---

static LLVMValueRef as_vector(Emitter *emitter, LLVMValueRef value) {
    if (LLVMGetTypeKind(LLVMTypeOf(value)) == LLVMVectorTypeKind) {
        return value;
    }
    LLVMValueRef empty = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(value), 1));
    return LLVMBuildInsertElement(emitter->builder, empty, value,
                                  emit_integer(emitter, ELEMENT_I32, 0), "");
}

LLVMValueRef emit_splat(Emitter *emitter, LLVMValueRef value, int lanes) {
    if (lanes == 1 || LLVMGetTypeKind(LLVMTypeOf(value)) == LLVMVectorTypeKind) {
        return value;
    }
    LLVMValueRef empty = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(value), (unsigned)lanes));
    LLVMValueRef first = LLVMBuildInsertElement(emitter->builder, empty, value,
                                                emit_integer(emitter, ELEMENT_I32, 0), "");
    return LLVMBuildShuffleVector(emitter->builder, first, empty,
                                  LLVMConstNull(emit_type(emitter, ELEMENT_I32, lanes)), "");
}

static LLVMValueRef scalar_constant(const Emitter *emitter, ElementType type, Scalar bits) {
    return LLVMConstBitCast(emit_integer(emitter, type, (int64_t)bits),
                            element_type(emitter, type));
}

LLVMValueRef emit_constant(Emitter *emitter, Value instruction) {
    return emit_splat(emitter,
                      scalar_constant(emitter, instruction->type, (Scalar)instruction->immediate),
                      instruction->lanes);
}

LLVMValueRef emit_ramp(Emitter *emitter, Value instruction) {
    LLVMValueRef *lanes = NEW_ARRAY(emitter->kernel->arena, LLVMValueRef, instruction->lanes);
    for (int i = 0; i < instruction->lanes; i++) {
        Scalar number = (Scalar)i;
        number = scalar_apply(OP_CONVERT, instruction->type, ELEMENT_I32, &number);
        lanes[i] = scalar_constant(emitter, instruction->type, number);
    }
    return instruction->lanes == 1 ? lanes[0]
                                   : LLVMConstVector(lanes, (unsigned)instruction->lanes);
}

// LLVM shuffles only vectors of one length.
static LLVMValueRef lengthen(Emitter *emitter, Value value, int lanes) {
    if (value->lanes == 1) {
        LLVMValueRef empty = LLVMGetPoison(emit_type(emitter, value->type, lanes));
        return LLVMBuildInsertElement(emitter->builder, empty, emitter->values[value->id],
                                      emit_integer(emitter, ELEMENT_I32, 0), "");
    }
    LLVMValueRef vector = emitter->values[value->id];
    if (value->lanes == lanes) {
        return vector;
    }
    LLVMValueRef *picks = NEW_ARRAY(emitter->kernel->arena, LLVMValueRef, lanes);
    for (int i = 0; i < lanes; i++) {
        picks[i] = i < value->lanes ? emit_integer(emitter, ELEMENT_I32, i)
                                    : LLVMGetPoison(element_type(emitter, ELEMENT_I32));
    }
    return LLVMBuildShuffleVector(emitter->builder, vector, vector,
                                  LLVMConstVector(picks, (unsigned)lanes), "");
}

LLVMValueRef emit_shuffle(Emitter *emitter, Value instruction) {
    Value a = instruction->operands[0];
    Value b = instruction->operands[1] ? instruction->operands[1] : a;
    if (instruction->lanes == 1) {
        int pick = instruction->picks[0];
        Value source = pick < a->lanes ? a : b;
        return LLVMBuildExtractElement(
            emitter->builder, as_vector(emitter, emitter->values[source->id]),
            emit_integer(emitter, ELEMENT_I32, pick < a->lanes ? pick : pick - a->lanes), "");
    }
    int length =
        a->lanes == 1 && b->lanes == 1 ? instruction->lanes : (int)larger(a->lanes, b->lanes);
    LLVMValueRef *picks = NEW_ARRAY(emitter->kernel->arena, LLVMValueRef, instruction->lanes);
    for (int i = 0; i < instruction->lanes; i++) {
        int pick = instruction->picks[i];
        picks[i] =
            emit_integer(emitter, ELEMENT_I32, pick < a->lanes ? pick : pick - a->lanes + length);
    }
    LLVMValueRef first = lengthen(emitter, a, length);
    LLVMValueRef second = lengthen(emitter, b, length);
    return LLVMBuildShuffleVector(emitter->builder, first, second,
                                  LLVMConstVector(picks, (unsigned)instruction->lanes), "");
}

// --- Operations ---

enum { FOR_UNSIGNED, FOR_SIGNED, FOR_FLOAT, CLASS_COUNT };

static int type_class(ElementType type) {
    if (element_is_float(type)) {
        return FOR_FLOAT;
    }
    return element_is_signed(type) ? FOR_SIGNED : FOR_UNSIGNED;
}

// An operation is an opcode, a comparison or an intrinsic. emit_apply spells out the rest.
static const struct {
    LLVMOpcode opcodes[CLASS_COUNT];
    int predicates[CLASS_COUNT];
    const char *intrinsics[CLASS_COUNT];
} TRANSLATIONS[OP_SQRT + 1] = {
    [OP_ADD] = {{LLVMAdd, LLVMAdd, LLVMFAdd}},
    [OP_SUBTRACT] = {{LLVMSub, LLVMSub, LLVMFSub}},
    [OP_MULTIPLY] = {{LLVMMul, LLVMMul, LLVMFMul}},
    [OP_DIVIDE] = {{LLVMUDiv, LLVMSDiv, LLVMFDiv}},
    [OP_REMAINDER] = {{LLVMURem, LLVMSRem}},
    [OP_AND] = {{LLVMAnd, LLVMAnd}},
    [OP_OR] = {{LLVMOr, LLVMOr}},
    [OP_XOR] = {{LLVMXor, LLVMXor}},
    [OP_SHIFT_LEFT] = {{LLVMShl, LLVMShl}},
    [OP_SHIFT_RIGHT_LOGICAL] = {{LLVMLShr, LLVMLShr}},
    [OP_SHIFT_RIGHT_ARITHMETIC] = {{LLVMAShr, LLVMAShr}},
    [OP_EQUAL] = {.predicates = {LLVMIntEQ, LLVMIntEQ, LLVMRealOEQ}},
    [OP_NOT_EQUAL] = {.predicates = {LLVMIntNE, LLVMIntNE, LLVMRealUNE}},
    [OP_LESS] = {.predicates = {LLVMIntULT, LLVMIntSLT, LLVMRealOLT}},
    [OP_LESS_EQUAL] = {.predicates = {LLVMIntULE, LLVMIntSLE, LLVMRealOLE}},
    [OP_MAXIMUM] = {.intrinsics = {"llvm.umax", "llvm.smax"}},
    [OP_MINIMUM] = {.intrinsics = {"llvm.umin", "llvm.smin"}},
    [OP_ABS] = {.intrinsics = {NULL, "llvm.abs", "llvm.fabs"}},
    [OP_POPULATION_COUNT] = {.intrinsics = {"llvm.ctpop", "llvm.ctpop"}},
    [OP_LEADING_ZEROS] = {.intrinsics = {"llvm.ctlz", "llvm.ctlz"}},
    [OP_MULTIPLY_ADD] = {.intrinsics = {[FOR_FLOAT] = "llvm.fmuladd"}},
    [OP_FLOOR] = {.intrinsics = {[FOR_FLOAT] = "llvm.floor"}},
    [OP_CEIL] = {.intrinsics = {[FOR_FLOAT] = "llvm.ceil"}},
    [OP_ROUND_EVEN] = {.intrinsics = {[FOR_FLOAT] = "llvm.roundeven"}},
    [OP_SQRT] = {.intrinsics = {[FOR_FLOAT] = "llvm.sqrt"}},
};

static LLVMValueRef compare(Emitter *emitter, Op op, int class, LLVMValueRef a, LLVMValueRef b) {
    int predicate = TRANSLATIONS[op].predicates[class];
    return class == FOR_FLOAT
               ? LLVMBuildFCmp(emitter->builder, (LLVMRealPredicate)predicate, a, b, "")
               : LLVMBuildICmp(emitter->builder, (LLVMIntPredicate)predicate, a, b, "");
}

static LLVMValueRef convert(Emitter *emitter, Value instruction, LLVMValueRef value) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = emit_type(emitter, instruction->type, instruction->lanes);
    int from = type_class(instruction->operands[0]->type);
    int to = type_class(instruction->type);
    if (instruction->type == ELEMENT_I1) {
        return compare(emitter, OP_NOT_EQUAL, from, value, LLVMConstNull(LLVMTypeOf(value)));
    }
    if (from == FOR_FLOAT && to == FOR_FLOAT) {
        return LLVMBuildFPCast(builder, value, type, "");
    }
    if (from == FOR_FLOAT && emitter->kernel->has.saturates) {
        const char *name = to == FOR_SIGNED ? "llvm.fptosi.sat" : "llvm.fptoui.sat";
        return emit_intrinsic(emitter, name, (LLVMTypeRef[]){type, LLVMTypeOf(value)}, 2, &value,
                              1);
    }
    if (from == FOR_FLOAT) {
        LLVMOpcode opcode = to == FOR_SIGNED ? LLVMFPToSI : LLVMFPToUI;
        return LLVMBuildFreeze(builder, LLVMBuildCast(builder, opcode, value, type, ""), "");
    }
    if (to == FOR_FLOAT) {
        return LLVMBuildCast(builder, from == FOR_SIGNED ? LLVMSIToFP : LLVMUIToFP, value, type,
                             "");
    }
    return LLVMBuildIntCast2(builder, value, type, from == FOR_SIGNED, "");
}

// What is "any value" in the loop IR is poison in LLVM, until it is frozen.
static bool may_be_poison(Value instruction) {
    if (instruction->op < OP_SHIFT_LEFT || instruction->op > OP_SHIFT_RIGHT_ARITHMETIC) {
        return false;
    }
    Value amount = instruction->operands[1];
    amount = amount->kind == LOOP_SPLAT ? amount->operands[0] : amount;
    return amount->kind != LOOP_CONSTANT ||
           (uint64_t)amount->immediate >= (uint64_t)element_info(amount->type)->bits;
}

// The two meanings differ only where the first operand is a NaN or a zero.
static bool is_exact_extreme(Value instruction) {
    Value first = instruction->operands[0];
    return instruction->immediate == LOOP_EXACT ||
           (first->kind == LOOP_CONSTANT &&
            fabs(element_to_double(first->type, (Scalar)first->immediate)) > 0);
}

static LLVMValueRef apply_irregular(Emitter *emitter, Value instruction, int class,
                                    LLVMValueRef *operands) {
    LLVMBuilderRef builder = emitter->builder;
    Op op = instruction->op;
    if (op == OP_SELECT) {
        return LLVMBuildSelect(builder, operands[0], operands[1], operands[2], "");
    }
    if (op == OP_CONVERT) {
        return convert(emitter, instruction, operands[0]);
    }
    if (op == OP_BITCAST) {
        return LLVMBuildBitCast(builder, operands[0],
                                emit_type(emitter, instruction->type, instruction->lanes), "");
    }
    if (op == OP_NOT) {
        return LLVMBuildNot(builder, operands[0], "");
    }
    if (op == OP_NEGATE) {
        return class == FOR_FLOAT ? LLVMBuildFNeg(builder, operands[0], "")
                                  : LLVMBuildNeg(builder, operands[0], "");
    }
    if (op == OP_ABS) { // of an unsigned integer
        return operands[0];
    }
    // A float's maximum or minimum, in the form that becomes one instruction.
    if (emitter->kernel->has.exact_extremes && is_exact_extreme(instruction)) {
        LLVMTypeRef type = LLVMTypeOf(operands[0]);
        const char *name = op == OP_MAXIMUM ? "llvm.maximum" : "llvm.minimum";
        return emit_intrinsic(emitter, name, &type, 1, operands, 2);
    }
    LLVMRealPredicate predicate = op == OP_MAXIMUM ? LLVMRealOGT : LLVMRealOLT;
    LLVMValueRef first_wins = LLVMBuildFCmp(builder, predicate, operands[0], operands[1], "");
    return LLVMBuildSelect(builder, first_wins, operands[0], operands[1], "");
}

LLVMValueRef emit_dot(Emitter *emitter, Value instruction) {
    LLVMBuilderRef builder = emitter->builder;
    int columns = instruction->operands[1]->lanes / instruction->instruction->depth;
    LLVMValueRef right = emit_operand(emitter, instruction, 1);
    LLVMValueRef left = emit_operand(emitter, instruction, 0);
    if (instruction->instruction->holder == MATRIX_IN_LANES) {
        LLVMValueRef word = LLVMBuildBitCast(builder, left, element_type(emitter, ELEMENT_I32), "");
        left = LLVMBuildBitCast(builder, emit_splat(emitter, word, columns), LLVMTypeOf(right), "");
    }
    if (instruction->instruction->left == ELEMENT_BF16) {
        LLVMTypeRef halves = LLVMVectorType(LLVMBFloatTypeInContext(emitter->context),
                                            LLVMGetVectorSize(LLVMTypeOf(right)));
        left = LLVMBuildBitCast(builder, left, halves, "");
        right = LLVMBuildBitCast(builder, right, halves, "");
    }
    return emitter->architecture->dot(emitter, instruction, left, right,
                                      emit_operand(emitter, instruction, 2));
}

LLVMValueRef emit_look_up(Emitter *emitter, Value instruction) {
    LLVMValueRef operands[] = {emit_operand(emitter, instruction, 0),
                               emit_operand(emitter, instruction, 1)};
    return emitter->architecture->look_up(emitter, operands);
}

LLVMValueRef emit_apply(Emitter *emitter, Value instruction) {
    Op op = instruction->op;
    int class = type_class(instruction->operands[0]->type);
    int count = op_info(op)->arity;
    LLVMValueRef operands[3] = {0};
    for (int i = 0; i < count; i++) {
        operands[i] = emit_operand(emitter, instruction, i);
    }
    if (op_is_comparison(op)) {
        return compare(emitter, op, class, operands[0], operands[1]);
    }
    if (TRANSLATIONS[op].opcodes[class]) {
        LLVMValueRef result = LLVMBuildBinOp(emitter->builder, TRANSLATIONS[op].opcodes[class],
                                             operands[0], operands[1], "");
        return may_be_poison(instruction) ? LLVMBuildFreeze(emitter->builder, result, "") : result;
    }
    if (TRANSLATIONS[op].intrinsics[class]) {
        if (op == OP_LEADING_ZEROS || (op == OP_ABS && class == FOR_SIGNED)) {
            operands[count++] = emit_integer(emitter, ELEMENT_I1, 0); // no operand gives poison
        }
        LLVMTypeRef type = LLVMTypeOf(operands[0]);
        return emit_intrinsic(emitter, TRANSLATIONS[op].intrinsics[class], &type, 1, operands,
                              count);
    }
    return apply_irregular(emitter, instruction, class, operands);
}
