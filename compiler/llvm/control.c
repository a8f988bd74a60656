// The kernel's function, its loops and branches, and the phi nodes that stand for its variables.
#include <string.h>

#include "artifacts/kernel_abi.h"
#include "compiler/llvm/emitter.h"

enum {
    PARAMETER_BINDINGS,
    PARAMETER_SCALARS,
    PARAMETER_FIRST_TILE,
    PARAMETER_END_TILE,
    PARAMETER_SCRATCH,
    PARAMETER_COUNT,
};

// A variable from outside a loop or branch that is set inside it.
typedef struct {
    LLVMValueRef *current;
    LLVMValueRef before;
    LLVMValueRef inside; // a loop's phi node, or the value at the end of a branch's first way
} Carried;

typedef LIST(Carried) CarriedList;

static void emit_block(Emitter *emitter, LoopBlock block);

static LLVMBasicBlockRef new_block_after(const Emitter *emitter, LLVMBasicBlockRef previous) {
    LLVMBasicBlockRef block =
        LLVMAppendBasicBlockInContext(emitter->context, emitter->function, "");
    LLVMMoveBasicBlockAfter(block, previous);
    return block;
}

LLVMBasicBlockRef emit_branch(Emitter *emitter, LLVMValueRef condition, LLVMBasicBlockRef *other) {
    LLVMBasicBlockRef taken = new_block_after(emitter, LLVMGetInsertBlock(emitter->builder));
    LLVMBasicBlockRef join = new_block_after(emitter, taken);
    if (other) {
        *other = new_block_after(emitter, taken);
    }
    LLVMBuildCondBr(emitter->builder, condition, taken, other ? *other : join);
    LLVMPositionBuilderAtEnd(emitter->builder, taken);
    return join;
}

LLVMBasicBlockRef emit_jump(Emitter *emitter, LLVMBasicBlockRef target) {
    LLVMBuildBr(emitter->builder, target);
    return LLVMGetInsertBlock(emitter->builder);
}

static LLVMValueRef start_phi(Emitter *emitter, LLVMValueRef value, LLVMBasicBlockRef from) {
    LLVMValueRef phi = LLVMBuildPhi(emitter->builder, LLVMTypeOf(value), "");
    LLVMAddIncoming(phi, &value, &from, 1);
    return phi;
}

LLVMValueRef emit_phi(Emitter *emitter, LLVMValueRef a, LLVMBasicBlockRef from_a, LLVMValueRef b,
                      LLVMBasicBlockRef from_b) {
    LLVMValueRef phi = start_phi(emitter, a, from_a);
    LLVMAddIncoming(phi, &b, &from_b, 1);
    return phi;
}

static void list_set_variables(Emitter *emitter, LoopBlock block, CarriedList *list) {
    for (Value instruction = block.first; instruction; instruction = instruction->next) {
        list_set_variables(emitter, instruction->body, list);
        list_set_variables(emitter, instruction->otherwise, list);
        if (instruction->kind != LOOP_SET) {
            continue;
        }
        // A variable that is declared inside has no value yet.
        int id = instruction->operands[0]->id;
        if (emitter->values[id] && emitter->marks[id] != emitter->mark) {
            emitter->marks[id] = emitter->mark;
            PUSH(emitter->kernel->arena, list,
                 (Carried){&emitter->values[id], emitter->values[id]});
        }
    }
}

static CarriedList carried_variables(Emitter *emitter, Value owner) {
    CarriedList list = {0};
    emitter->mark++;
    list_set_variables(emitter, owner->body, &list);
    list_set_variables(emitter, owner->otherwise, &list);
    return list;
}

static void emit_if(Emitter *emitter, Value branch) {
    CarriedList carried = carried_variables(emitter, branch);
    LLVMBasicBlockRef other = NULL;
    LLVMBasicBlockRef join = emit_branch(emitter, emit_operand(emitter, branch, 0), &other);
    emit_block(emitter, branch->body);
    LLVMBasicBlockRef first_end = emit_jump(emitter, join);
    FOR_EACH (variable, carried) {
        variable->inside = *variable->current;
        *variable->current = variable->before;
    }
    LLVMPositionBuilderAtEnd(emitter->builder, other);
    emit_block(emitter, branch->otherwise);
    LLVMBasicBlockRef second_end = emit_jump(emitter, join);
    LLVMPositionBuilderAtEnd(emitter->builder, join);
    FOR_EACH (variable, carried) {
        *variable->current =
            emit_phi(emitter, variable->inside, first_end, *variable->current, second_end);
    }
}

static bool is_true(LLVMValueRef condition) {
    return LLVMIsAConstantInt(condition) && !LLVMIsNull(condition);
}

// Runs the body at least once, with the test at the bottom.
static void emit_trips(Emitter *emitter, Value loop, CarriedList carried) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMBasicBlockRef top = new_block_after(emitter, LLVMGetInsertBlock(builder));
    LLVMBasicBlockRef before = emit_jump(emitter, top);
    LLVMPositionBuilderAtEnd(builder, top);
    LLVMValueRef counter = start_phi(emitter, emit_operand(emitter, loop, 0), before);
    emitter->values[loop->id] = counter;
    FOR_EACH (variable, carried) {
        variable->inside = start_phi(emitter, variable->before, before);
        *variable->current = variable->inside;
    }
    emit_block(emitter, loop->body);

    LLVMValueRef next = LLVMBuildNSWAdd(builder, counter, emit_operand(emitter, loop, 2), "");
    LLVMValueRef again =
        LLVMBuildICmp(builder, LLVMIntSLT, next, emit_operand(emitter, loop, 1), "");
    if (loop->body.last && loop->body.last->kind == LOOP_CONTINUE) {
        again = LLVMBuildAnd(builder, again, emit_operand(emitter, loop->body.last, 0), "");
    }
    LLVMBasicBlockRef bottom = LLVMGetInsertBlock(builder);
    LLVMBasicBlockRef after = new_block_after(emitter, bottom);
    LLVMBuildCondBr(builder, again, top, after);
    LLVMAddIncoming(counter, &next, &bottom, 1);
    FOR_EACH (variable, carried) {
        LLVMAddIncoming(variable->inside, variable->current, &bottom, 1);
    }
    LLVMPositionBuilderAtEnd(builder, after);
}

static bool runs_once(Value loop) {
    Value *bounds = loop->operands;
    return bounds[0]->kind == LOOP_CONSTANT && bounds[1]->kind == LOOP_CONSTANT &&
           bounds[2]->kind == LOOP_CONSTANT && bounds[0]->immediate < bounds[1]->immediate &&
           bounds[0]->immediate + bounds[2]->immediate >= bounds[1]->immediate;
}

static void emit_for(Emitter *emitter, Value loop) {
    LLVMValueRef first = emit_operand(emitter, loop, 0);
    if (runs_once(loop)) {
        emitter->values[loop->id] = first;
        emit_block(emitter, loop->body);
        return;
    }
    CarriedList carried = carried_variables(emitter, loop);
    LLVMValueRef runs =
        LLVMBuildICmp(emitter->builder, LLVMIntSLT, first, emit_operand(emitter, loop, 1), "");
    if (is_true(runs)) {
        emit_trips(emitter, loop, carried);
        return;
    }
    LLVMBasicBlockRef before = LLVMGetInsertBlock(emitter->builder);
    LLVMBasicBlockRef join = emit_branch(emitter, runs, NULL);
    emit_trips(emitter, loop, carried);
    LLVMBasicBlockRef after = emit_jump(emitter, join);
    LLVMPositionBuilderAtEnd(emitter->builder, join);
    FOR_EACH (variable, carried) {
        *variable->current = emit_phi(emitter, variable->before, before, *variable->current, after);
    }
}

static LLVMValueRef load_argument(Emitter *emitter, int parameter, LLVMTypeRef type,
                                  int64_t number) {
    LLVMValueRef position = emit_integer(emitter, ELEMENT_INDEX, number);
    LLVMValueRef array = LLVMGetParam(emitter->function, (unsigned)parameter);
    return LLVMBuildLoad2(emitter->builder, type,
                          LLVMBuildGEP2(emitter->builder, type, array, &position, 1, ""), "");
}

// Returns the instruction's value, or NULL if it has none.
static LLVMValueRef emit_instruction(Emitter *emitter, Value instruction) {
    switch (instruction->kind) {
    case LOOP_CONSTANT:
        return emit_constant(emitter, instruction);
    case LOOP_SCALAR:
        return load_argument(emitter, PARAMETER_SCALARS, emit_type(emitter, ELEMENT_INDEX, 1),
                             instruction->immediate);
    case LOOP_BUILTIN:
        return LLVMGetParam(emitter->function, instruction->immediate == BUILTIN_FIRST_TILE
                                                   ? PARAMETER_FIRST_TILE
                                                   : PARAMETER_END_TILE);
    case LOOP_APPLY:
        return emit_apply(emitter, instruction);
    case LOOP_SPLAT:
        return emit_splat(emitter, emit_operand(emitter, instruction, 0), instruction->lanes);
    case LOOP_RAMP:
        return emit_ramp(emitter, instruction);
    case LOOP_SHUFFLE:
        return emit_shuffle(emitter, instruction);
    case LOOP_DOT:
        return emit_dot(emitter, instruction);
    case LOOP_LOOK_UP:
        return emit_look_up(emitter, instruction);
    case LOOP_LOAD:
        return emit_load(emitter, instruction);
    case LOOP_STORE:
        emit_store(emitter, instruction);
        break;
    case LOOP_PREFETCH:
        emit_prefetch(emitter, instruction);
        break;
    case LOOP_VARIABLE:
        return LLVMGetUndef(emit_type(emitter, instruction->type, instruction->lanes));
    case LOOP_GET:
        return emit_operand(emitter, instruction, 0);
    case LOOP_SET:
        emitter->values[instruction->operands[0]->id] = emit_splat(
            emitter, emit_operand(emitter, instruction, 1), instruction->operands[0]->lanes);
        break;
    case LOOP_FOR:
        emit_for(emitter, instruction);
        break;
    case LOOP_IF:
        emit_if(emitter, instruction);
        break;
    case LOOP_CONTINUE:
    case LOOP_BARRIER:
    case LOOP_SWAP:
    case LOOP_MATRIX_LOAD:
    case LOOP_MATRIX_SUMS:
    case LOOP_MATRIX_MULTIPLY:
    case LOOP_MATRIX_UPDATE:
    case LOOP_MATRIX_STORE:
        break;
    }
    return NULL;
}

static void place_locals(Emitter *emitter, Value offset) {
    FOR_EACH (memory, emitter->kernel->memories) {
        if ((*memory)->kind == MEMORY_LOCAL && (*memory)->offset == offset) {
            emitter->bases[(*memory)->number] =
                LLVMBuildGEP2(emitter->builder, emit_type(emitter, ELEMENT_U8, 1),
                              LLVMGetParam(emitter->function, PARAMETER_SCRATCH),
                              &emitter->values[offset->id], 1, "");
        }
    }
}

static void emit_block(Emitter *emitter, LoopBlock block) {
    for (Value instruction = block.first; instruction; instruction = instruction->next) {
        emitter->values[instruction->id] = emit_instruction(emitter, instruction);
        if (instruction->depth == 0 && instruction->type == ELEMENT_INDEX) {
            place_locals(emitter, instruction);
        }
    }
}

static void add_attribute(const Emitter *emitter, LLVMAttributeIndex place, const char *name) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddAttributeAtIndex(emitter->function, place,
                            LLVMCreateEnumAttribute(emitter->context, kind, 0));
}

static void start_function(Emitter *emitter) {
    LLVMTypeRef pointer = LLVMPointerTypeInContext(emitter->context, 0);
    LLVMTypeRef index = emit_type(emitter, ELEMENT_INDEX, 1);
    LLVMTypeRef parameters[PARAMETER_COUNT] = {pointer, pointer, index, index, pointer};
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(emitter->context), parameters,
                                        PARAMETER_COUNT, false);
    emitter->function = LLVMAddFunction(emitter->module, KERNEL_SYMBOL, type);
    LLVMSetAlignment(emitter->function, 64);
    add_attribute(emitter, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, "nounwind");
    add_attribute(emitter, PARAMETER_SCRATCH + 1, "noalias");
    LLVMPositionBuilderAtEnd(
        emitter->builder, LLVMAppendBasicBlockInContext(emitter->context, emitter->function, ""));
    FOR_EACH (memory, emitter->kernel->memories) {
        int number = (*memory)->number;
        if ((*memory)->kind == MEMORY_BINDING) {
            emitter->bases[number] = load_argument(emitter, PARAMETER_BINDINGS, pointer, number);
        }
    }
}

void emit_kernel(const Kernel *kernel, const Architecture *architecture, LLVMModuleRef module) {
    LLVMContextRef context = LLVMGetModuleContext(module);
    Emitter emitter = {kernel, architecture, context, module, LLVMCreateBuilderInContext(context)};
    emitter.values = NEW_ARRAY(kernel->arena, LLVMValueRef, kernel->instructions.count);
    emitter.marks = NEW_ARRAY(kernel->arena, int, kernel->instructions.count);
    emitter.bases = NEW_ARRAY(kernel->arena, LLVMValueRef, kernel->memories.count);
    start_function(&emitter);
    emit_block(&emitter, kernel->body);
    LLVMBuildRetVoid(emitter.builder);
    LLVMDisposeBuilder(emitter.builder);
}
