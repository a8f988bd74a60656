// Loads and stores, with and without masks.
#include <string.h>

#include "base/integer.h"
#include "compiler/llvm/architecture.h"

typedef struct {
    LLVMTypeRef type;     // of the whole value
    LLVMValueRef pointer; // a vector, if each lane has its own
    LLVMValueRef mask;    // NULL if there is none
    LLVMValueRef value;   // NULL in a load
    int lanes;
    int element_bytes;
    bool scattered;
    bool uniform;  // the mask has one lane
    bool constant; // nothing writes the memory while the kernel runs
} Access;

static LLVMValueRef advance(Emitter *emitter, Value access, LLVMValueRef pointer,
                            LLVMValueRef elements) {
    return LLVMBuildGEP2(emitter->builder, emit_type(emitter, access->memory->type, 1), pointer,
                         &elements, 1, "");
}

static LLVMValueRef element_pointer(Emitter *emitter, Value access) {
    return advance(emitter, access, emitter->bases[access->memory->number],
                   emit_operand(emitter, access, 0));
}

static Access describe_access(Emitter *emitter, Value instruction, int lanes) {
    const Memory *memory = instruction->memory;
    Value mask = instruction->operands[1];
    return (Access){
        .type = emit_type(emitter, memory->type, lanes),
        .pointer = element_pointer(emitter, instruction),
        .mask = emit_operand(emitter, instruction, 1),
        .value = emit_operand(emitter, instruction, 2),
        .lanes = lanes,
        .element_bytes = element_info(memory->type)->bytes,
        .scattered = instruction->operands[0]->lanes > 1,
        .uniform = mask && mask->lanes == 1,
        .constant = memory->kind == MEMORY_BINDING && !memory->written,
    };
}

static LLVMValueRef access_whole(Emitter *emitter, const Access *access) {
    LLVMValueRef result = access->value
                              ? LLVMBuildStore(emitter->builder, access->value, access->pointer)
                              : LLVMBuildLoad2(emitter->builder, access->type, access->pointer, "");
    LLVMSetAlignment(result, (unsigned)access->element_bytes);
    if (access->constant && !access->value) {
        const char *name = "invariant.load";
        LLVMMetadataRef empty = LLVMMDNodeInContext2(emitter->context, NULL, 0);
        LLVMSetMetadata(result, LLVMGetMDKindIDInContext(emitter->context, name, strlen(name)),
                        LLVMMetadataAsValue(emitter->context, empty));
    }
    return result;
}

static LLVMValueRef access_by_lanes(Emitter *emitter, const Access *access) {
    LLVMValueRef mask = access->mask ? access->mask : emit_integer(emitter, ELEMENT_I1, 1);
    mask = emit_splat(emitter, mask, access->lanes);
    LLVMTypeRef types[] = {access->type, LLVMTypeOf(access->pointer)};
    LLVMValueRef call = NULL;
    if (access->value) {
        call =
            emit_intrinsic(emitter, access->scattered ? "llvm.masked.scatter" : "llvm.masked.store",
                           types, 2, (LLVMValueRef[]){access->value, access->pointer, mask}, 3);
    } else {
        call = emit_intrinsic(
            emitter, access->scattered ? "llvm.masked.gather" : "llvm.masked.load", types, 2,
            (LLVMValueRef[]){access->pointer, mask, LLVMConstNull(access->type)}, 3);
    }
    LLVMSetInstrParamAlignment(call, access->value ? 2 : 1, (unsigned)access->element_bytes);
    return call;
}

static bool has_instruction(const Emitter *emitter, const Access *access) {
    return emitter->architecture->has_masks(&emitter->kernel->target, access->element_bytes,
                                            access->scattered);
}

static bool must_hide_mask(const Emitter *emitter, const Access *access) {
    bool stores_integers =
        access->value && LLVMGetTypeKind(LLVMGetElementType(access->type)) == LLVMIntegerTypeKind;
    return emitter->architecture->must_hide_mask(
        &emitter->kernel->target, access->lanes * access->element_bytes, stores_integers);
}

// An integer with one bit for each lane.
static LLVMValueRef mask_bits(Emitter *emitter, LLVMValueRef mask, int lanes) {
    LLVMTypeRef type = LLVMIntTypeInContext(emitter->context, (unsigned)lanes);
    return LLVMBuildBitCast(emitter->builder, mask, type, "");
}

static LLVMValueRef hide_mask(Emitter *emitter, LLVMValueRef mask, int lanes) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef word = emit_type(emitter, ELEMENT_U64, 1);
    LLVMValueRef exact = mask_bits(emitter, mask, lanes);
    LLVMTypeRef signature = LLVMFunctionType(word, &word, 1, false);
    const char *same_register = "=r,0";
    LLVMValueRef nothing = LLVMGetInlineAsm(signature, "", 0, same_register, strlen(same_register),
                                            false, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef bits = LLVMBuildZExt(builder, exact, word, "");
    bits = LLVMBuildCall2(builder, signature, nothing, &bits, 1, "");
    return LLVMBuildBitCast(builder, LLVMBuildTrunc(builder, bits, LLVMTypeOf(exact), ""),
                            LLVMTypeOf(mask), "");
}

// Most masks have every lane set, so test for that before going lane by lane.
static LLVMValueRef access_consecutive(Emitter *emitter, const Access *access) {
    if (has_instruction(emitter, access)) {
        Access hidden = *access;
        if (must_hide_mask(emitter, access)) {
            hidden.mask = hide_mask(emitter, access->mask, access->lanes);
        }
        return access_by_lanes(emitter, &hidden);
    }
    LLVMValueRef set = mask_bits(emitter, access->mask, access->lanes);
    LLVMValueRef full =
        LLVMBuildICmp(emitter->builder, LLVMIntEQ, set, LLVMConstAllOnes(LLVMTypeOf(set)), "");
    LLVMBasicBlockRef other = NULL;
    LLVMBasicBlockRef join = emit_branch(emitter, full, &other);
    LLVMValueRef whole = access_whole(emitter, access);
    LLVMBasicBlockRef whole_end = emit_jump(emitter, join);
    LLVMPositionBuilderAtEnd(emitter->builder, other);
    LLVMValueRef partial = access_by_lanes(emitter, access);
    emit_jump(emitter, join);
    LLVMPositionBuilderAtEnd(emitter->builder, join);
    return access->value ? NULL : emit_phi(emitter, whole, whole_end, partial, other);
}

// Loads whose addresses differ by a constant share one choice between memory and zeros, if they
// lie in one window of this size.
enum { WINDOW_BYTES = 2048 };

static LLVMValueRef zeros(Emitter *emitter) {
    if (!emitter->zeros) {
        int64_t bytes = 0;
        FOR_EACH (instruction, emitter->kernel->instructions) {
            if ((*instruction)->kind == LOOP_LOAD) {
                bytes = larger(bytes, (int64_t)(*instruction)->lanes *
                                          element_info((*instruction)->type)->bytes);
            }
        }
        LLVMTypeRef type =
            LLVMArrayType2(emit_type(emitter, ELEMENT_U8, 1), (uint64_t)(WINDOW_BYTES + bytes));
        emitter->zeros = LLVMAddGlobal(emitter->module, type, "zeros");
        LLVMSetInitializer(emitter->zeros, LLVMConstNull(type));
        LLVMSetGlobalConstant(emitter->zeros, true);
        LLVMSetLinkage(emitter->zeros, LLVMPrivateLinkage);
        LLVMSetAlignment(emitter->zeros, 64);
    }
    return emitter->zeros;
}

// The pointer of a load with one address and a mask of one lane. It points at zeros if that is off.
static LLVMValueRef guarded_pointer(Emitter *emitter, Value load) {
    Value varying = load->operands[0];
    int64_t constant = 0;
    if (varying->kind == LOOP_APPLY && varying->op == OP_ADD && varying->type == ELEMENT_INDEX &&
        varying->operands[1]->kind == LOOP_CONSTANT) {
        constant = varying->operands[1]->immediate;
        varying = varying->operands[0];
    }
    int64_t within = floor_modulo(constant, WINDOW_BYTES / element_info(load->type)->bytes);
    LLVMValueRef pointer =
        advance(emitter, load, emitter->bases[load->memory->number], emitter->values[varying->id]);
    pointer =
        advance(emitter, load, pointer, emit_integer(emitter, ELEMENT_INDEX, constant - within));
    pointer = LLVMBuildSelect(emitter->builder, emit_operand(emitter, load, 1), pointer,
                              zeros(emitter), "");
    return advance(emitter, load, pointer, emit_integer(emitter, ELEMENT_INDEX, within));
}

// A masked load from a page that is not mapped takes hundreds of cycles, even with no lane set.
static LLVMValueRef mapped_pointer(Emitter *emitter, const Access *access) {
    LLVMValueRef set = mask_bits(emitter, access->mask, access->lanes);
    LLVMValueRef any = LLVMBuildIsNotNull(emitter->builder, set, "");
    return LLVMBuildSelect(emitter->builder, any, access->pointer, zeros(emitter), "");
}

LLVMValueRef emit_load(Emitter *emitter, Value load) {
    Access access = describe_access(emitter, load, load->lanes);
    if (access.uniform && !access.scattered) {
        access.pointer = guarded_pointer(emitter, load);
        access.mask = NULL;
    } else if (access.mask && access.scattered && !has_instruction(emitter, &access)) {
        LLVMValueRef instead = emit_splat(emitter, zeros(emitter), load->operands[0]->lanes);
        access.pointer =
            LLVMBuildSelect(emitter->builder, access.mask, access.pointer, instead, "");
        access.mask = NULL;
    } else if (access.mask && !access.scattered && load->immediate == LOOP_ANYWHERE &&
               has_instruction(emitter, &access)) {
        access.pointer = mapped_pointer(emitter, &access);
    }
    if (access.scattered) {
        return access_by_lanes(emitter, &access);
    }
    return access.mask ? access_consecutive(emitter, &access) : access_whole(emitter, &access);
}

void emit_store(Emitter *emitter, Value store) {
    int lanes = (int)larger(store->operands[0]->lanes, store->operands[2]->lanes);
    Access access = describe_access(emitter, store, lanes);
    access.value = emit_splat(emitter, access.value, lanes);
    if (access.scattered) {
        access_by_lanes(emitter, &access);
    } else if (access.uniform) {
        LLVMBasicBlockRef join = emit_branch(emitter, access.mask, NULL);
        access_whole(emitter, &access);
        emit_jump(emitter, join);
        LLVMPositionBuilderAtEnd(emitter->builder, join);
    } else if (access.mask) {
        access_consecutive(emitter, &access);
    } else {
        access_whole(emitter, &access);
    }
}

void emit_prefetch(Emitter *emitter, Value prefetch) {
    enum { FOR_READING = 0, DATA_CACHE = 1 };
    // Locality 3 is the first cache level.
    int64_t locality = 4 - larger(prefetch->immediate, 1);
    LLVMValueRef arguments[] = {element_pointer(emitter, prefetch),
                                emit_integer(emitter, ELEMENT_I32, FOR_READING),
                                emit_integer(emitter, ELEMENT_I32, locality),
                                emit_integer(emitter, ELEMENT_I32, DATA_CACHE)};
    LLVMTypeRef type = LLVMTypeOf(arguments[0]);
    emit_intrinsic(emitter, "llvm.prefetch", &type, 1, arguments, COUNT_OF(arguments));
}
