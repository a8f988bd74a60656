// Lists a module in the syntax of spirv-as, with enumerants as raw words.
#include <string.h>

#include "compiler/spirv/module.h"
#include "compiler/spirv/spirv.h"

enum { HEADER_WORDS = 5 };

typedef struct {
    uint32_t op;
    const char *name;
    // One letter an operand, and the last repeats: R the result, i another id, n a number, e an
    // enumerant, s a string.
    const char *operands;
} Syntax;

#define OP(name, operands) {SpvOp##name, #name, operands}
#define PURE(name) OP(name, "iRi")

// clang-format off
static const Syntax SYNTAXES[] = {
    OP(Capability, "e"), OP(Extension, "s"),
    OP(ExtInstImport, "Rs"), OP(MemoryModel, "e"), OP(EntryPoint, "eisi"),
    OP(ExecutionMode, "ie"), OP(Decorate, "ie"), OP(MemberDecorate, "ine"),
    OP(TypeVoid, "R"), OP(TypeBool, "R"), OP(TypeInt, "Rn"), OP(TypeFloat, "Rne"),
    OP(TypeVector, "Rin"), OP(TypeArray, "Ri"), OP(TypeRuntimeArray, "Ri"), OP(TypeStruct, "Ri"),
    OP(TypePointer, "Rei"), OP(TypeFunction, "Ri"),
    OP(ConstantTrue, "iR"), OP(ConstantFalse, "iR"), OP(Constant, "iRe"), OP(Variable, "iRe"),
    OP(Function, "iRei"), OP(FunctionEnd, "i"), OP(Return, "i"), OP(Label, "R"), OP(Branch, "i"),
    OP(BranchConditional, "i"), OP(SelectionMerge, "ie"), OP(LoopMerge, "iie"), PURE(Phi),
    PURE(AccessChain), OP(Load, "iRie"), OP(Store, "iie"), PURE(AtomicAnd), PURE(AtomicOr),
    OP(ControlBarrier, "i"), OP(ExtInst, "iRini"), OP(CompositeExtract, "iRin"),
    PURE(CompositeConstruct), PURE(Select), PURE(Bitcast),
    PURE(ConvertFToU), PURE(ConvertFToS), PURE(ConvertSToF), PURE(ConvertUToF), PURE(FConvert),
    PURE(SNegate), PURE(IAdd), PURE(ISub), PURE(IMul), PURE(UMulExtended), PURE(UDiv), PURE(SDiv),
    PURE(UMod), PURE(FNegate), PURE(FAdd), PURE(FSub), PURE(FMul), PURE(FDiv),
    PURE(LogicalEqual), PURE(LogicalNotEqual), PURE(LogicalOr), PURE(LogicalAnd), PURE(LogicalNot),
    PURE(IEqual), PURE(INotEqual), PURE(ULessThan), PURE(SLessThan), PURE(ULessThanEqual),
    PURE(SLessThanEqual), PURE(FOrdEqual), PURE(FUnordNotEqual), PURE(FOrdLessThan),
    PURE(FOrdGreaterThan), PURE(FOrdLessThanEqual),
    PURE(ShiftRightLogical), PURE(ShiftRightArithmetic), PURE(ShiftLeftLogical), PURE(BitwiseOr),
    PURE(BitwiseXor), PURE(BitwiseAnd), PURE(Not), PURE(BitCount), PURE(UConvert),
    PURE(GroupNonUniformShuffleXor), OP(SDot, "iRiie"),
    {OP_TYPE_MATRIX, "TypeCooperativeMatrixKHR", "Ri"},
    {OP_MATRIX_LOAD, "CooperativeMatrixLoadKHR", "iRiiie"},
    {OP_MATRIX_STORE, "CooperativeMatrixStoreKHR", "iiiie"},
    {OP_MATRIX_MULTIPLY_ADD, "CooperativeMatrixMulAddKHR", "iRiiie"},
};
// clang-format on

static uint32_t word_at(Bytes module, size_t position) {
    uint32_t word = 0;
    memcpy(&word, module.data + (position * sizeof word), sizeof word);
    return word;
}

static const Syntax *syntax_of(uint32_t op) {
    for (size_t i = 0; i < COUNT_OF(SYNTAXES); i++) {
        if (SYNTAXES[i].op == op) {
            return &SYNTAXES[i];
        }
    }
    return NULL;
}

static void print_instruction(Bytes module, size_t first, size_t end, Buffer *text) {
    const Syntax *syntax = syntax_of(word_at(module, first) & SpvOpCodeMask);
    const char *letter = syntax ? syntax->operands : "e";
    const char *result = strchr(letter, 'R');
    if (result) {
        buffer_format(text, "%%%u = ", word_at(module, first + 1 + (size_t)(result - letter)));
    }
    if (syntax) {
        buffer_format(text, "Op%s", syntax->name);
    } else {
        buffer_format(text, "!%u", word_at(module, first));
    }
    for (size_t i = first + 1; i < end; i++) {
        if (*letter == 's') {
            const char *string = (const char *)module.data + (i * sizeof(uint32_t));
            buffer_format(text, " \"%s\"", string);
            i += strlen(string) / sizeof(uint32_t);
        } else if (*letter == 'e') {
            buffer_format(text, " !%#x", word_at(module, i));
        } else if (*letter != 'R') {
            buffer_format(text, " %s%u", *letter == 'i' ? "%" : "", word_at(module, i));
        }
        letter += letter[1] != '\0';
    }
    buffer_format(text, "\n");
}

void spirv_print(Bytes module, Buffer *text) {
    size_t words = module.size / sizeof(uint32_t);
    for (size_t first = HEADER_WORDS; first < words;) {
        size_t end = first + (word_at(module, first) >> SpvWordCountShift);
        print_instruction(module, first, end, text);
        first = end;
    }
}
