#include "runner/vulkan/copier.h"

#include <spirv/unified1/spirv.h>

#define INSTRUCTION(op, ...)                                                                    \
    ((sizeof(uint32_t[]){0, __VA_ARGS__} / sizeof(uint32_t)) << SpvWordCountShift) | SpvOp##op, \
        __VA_ARGS__
#define BARE(op) (1U << SpvWordCountShift) | SpvOp##op

enum { SPIRV_1_3 = 0x10300, NAME_MAIN = 0x6e69616d };

// The module's ids.
enum {
    // Types.
    VOID = 1,
    SIGNATURE,
    BOOL,
    WORD,
    WORD3,
    WORDS,
    BUFFER,
    SCALARS,
    TO_WORD3,
    TO_BUFFER,
    TO_STORED,
    TO_SCALARS,
    TO_SCALAR,
    // Constants and variables.
    ZERO,
    ONE,
    TILE_WORDS,
    INVOCATION,
    GRID,
    SOURCE,
    DESTINATION,
    PUSHED,
    // The function.
    MAIN,
    ENTRY,
    COPY,
    END,
    POSITION,
    COLUMN,
    ROW,
    GRID_SIZES,
    WIDTH,
    TILES_ABOVE,
    WORDS_ABOVE,
    INDEX,
    COUNT_PLACE,
    COUNT,
    IS_INSIDE,
    FROM,
    TO,
    VALUE,
    ID_BOUND,
};

static const uint32_t MODULE[] = {
    SpvMagicNumber,
    SPIRV_1_3,
    0,
    ID_BOUND,
    0,
    INSTRUCTION(Capability, SpvCapabilityShader),
    INSTRUCTION(MemoryModel, SpvAddressingModelLogical, SpvMemoryModelGLSL450),
    INSTRUCTION(EntryPoint, SpvExecutionModelGLCompute, MAIN, NAME_MAIN, 0, INVOCATION, GRID),
    INSTRUCTION(ExecutionMode, MAIN, SpvExecutionModeLocalSize, COPIER_TILE_WORDS, 1, 1),
    INSTRUCTION(Decorate, INVOCATION, SpvDecorationBuiltIn, SpvBuiltInGlobalInvocationId),
    INSTRUCTION(Decorate, GRID, SpvDecorationBuiltIn, SpvBuiltInNumWorkgroups),
    INSTRUCTION(Decorate, WORDS, SpvDecorationArrayStride, 4),
    INSTRUCTION(Decorate, BUFFER, SpvDecorationBlock),
    INSTRUCTION(MemberDecorate, BUFFER, 0, SpvDecorationOffset, 0),
    INSTRUCTION(Decorate, SCALARS, SpvDecorationBlock),
    INSTRUCTION(MemberDecorate, SCALARS, 0, SpvDecorationOffset, 0),
    INSTRUCTION(MemberDecorate, SCALARS, 1, SpvDecorationOffset, 4),
    INSTRUCTION(Decorate, SOURCE, SpvDecorationDescriptorSet, 0),
    INSTRUCTION(Decorate, SOURCE, SpvDecorationBinding, 0),
    INSTRUCTION(Decorate, SOURCE, SpvDecorationNonWritable),
    INSTRUCTION(Decorate, DESTINATION, SpvDecorationDescriptorSet, 0),
    INSTRUCTION(Decorate, DESTINATION, SpvDecorationBinding, 1),

    INSTRUCTION(TypeVoid, VOID),
    INSTRUCTION(TypeFunction, SIGNATURE, VOID),
    INSTRUCTION(TypeBool, BOOL),
    INSTRUCTION(TypeInt, WORD, 32, 0),
    INSTRUCTION(TypeVector, WORD3, WORD, 3),
    INSTRUCTION(TypeRuntimeArray, WORDS, WORD),
    INSTRUCTION(TypeStruct, BUFFER, WORDS),
    INSTRUCTION(TypeStruct, SCALARS, WORD, WORD),
    INSTRUCTION(TypePointer, TO_WORD3, SpvStorageClassInput, WORD3),
    INSTRUCTION(TypePointer, TO_BUFFER, SpvStorageClassStorageBuffer, BUFFER),
    INSTRUCTION(TypePointer, TO_STORED, SpvStorageClassStorageBuffer, WORD),
    INSTRUCTION(TypePointer, TO_SCALARS, SpvStorageClassPushConstant, SCALARS),
    INSTRUCTION(TypePointer, TO_SCALAR, SpvStorageClassPushConstant, WORD),
    INSTRUCTION(Constant, WORD, ZERO, 0),
    INSTRUCTION(Constant, WORD, ONE, 1),
    INSTRUCTION(Constant, WORD, TILE_WORDS, COPIER_TILE_WORDS),
    INSTRUCTION(Variable, TO_WORD3, INVOCATION, SpvStorageClassInput),
    INSTRUCTION(Variable, TO_WORD3, GRID, SpvStorageClassInput),
    INSTRUCTION(Variable, TO_BUFFER, SOURCE, SpvStorageClassStorageBuffer),
    INSTRUCTION(Variable, TO_BUFFER, DESTINATION, SpvStorageClassStorageBuffer),
    INSTRUCTION(Variable, TO_SCALARS, PUSHED, SpvStorageClassPushConstant),

    INSTRUCTION(Function, VOID, MAIN, SpvFunctionControlMaskNone, SIGNATURE),
    INSTRUCTION(Label, ENTRY),
    INSTRUCTION(Load, WORD3, POSITION, INVOCATION),
    INSTRUCTION(CompositeExtract, WORD, COLUMN, POSITION, 0),
    INSTRUCTION(CompositeExtract, WORD, ROW, POSITION, 1),
    INSTRUCTION(Load, WORD3, GRID_SIZES, GRID),
    INSTRUCTION(CompositeExtract, WORD, WIDTH, GRID_SIZES, 0),
    INSTRUCTION(IMul, WORD, TILES_ABOVE, ROW, WIDTH),
    INSTRUCTION(IMul, WORD, WORDS_ABOVE, TILES_ABOVE, TILE_WORDS),
    INSTRUCTION(IAdd, WORD, INDEX, WORDS_ABOVE, COLUMN),
    INSTRUCTION(AccessChain, TO_SCALAR, COUNT_PLACE, PUSHED, ONE),
    INSTRUCTION(Load, WORD, COUNT, COUNT_PLACE),
    INSTRUCTION(ULessThan, BOOL, IS_INSIDE, INDEX, COUNT),
    INSTRUCTION(SelectionMerge, END, SpvSelectionControlMaskNone),
    INSTRUCTION(BranchConditional, IS_INSIDE, COPY, END),
    INSTRUCTION(Label, COPY),
    INSTRUCTION(AccessChain, TO_STORED, FROM, SOURCE, ZERO, INDEX),
    INSTRUCTION(AccessChain, TO_STORED, TO, DESTINATION, ZERO, INDEX),
    INSTRUCTION(Load, WORD, VALUE, FROM),
    INSTRUCTION(Store, TO, VALUE),
    INSTRUCTION(Branch, END),
    INSTRUCTION(Label, END),
    BARE(Return),
    BARE(FunctionEnd),
};

Bytes copier_module(void) {
    return (Bytes){(const uint8_t *)MODULE, sizeof MODULE};
}
