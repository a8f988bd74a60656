// loop_verify: holds a kernel to the rules of loop.h.
#include <assert.h>

#include "compiler/loop/loop.h"

static int bits_in(const Instruction *value) {
    return value->lanes * element_info(value->type)->bits;
}

static const char *check_apply(const Instruction *instruction) {
    Op op = instruction->op;
    if (!op_is_exact(op) && op != OP_FAST_EXP) { // which a GPU has
        return "it is no machine operation";
    }
    for (int i = 0; i < op_info(op)->arity; i++) {
        const Instruction *operand = instruction->operands[i];
        if (!operand || (op == OP_BITCAST ? bits_in(operand) != bits_in(instruction)
                                          : operand->lanes != instruction->lanes)) {
            return "an operand is missing, or has other lanes";
        }
        ElementType wanted = op == OP_SELECT && i == 0 ? ELEMENT_I1 : instruction->type;
        if (op == OP_CONVERT || op == OP_BITCAST || op_is_comparison(op)) {
            wanted = instruction->operands[0]->type;
        }
        if (operand->type != wanted) {
            return "an operand has the wrong type";
        }
    }
    return NULL;
}

static const char *check_access(const Instruction *access) {
    const Instruction *address = access->operands[0];
    const Instruction *mask = access->operands[1];
    assert(address && (access->kind == LOOP_LOAD || access->operands[2]));
    if ((address->type != ELEMENT_INDEX && address->type != ELEMENT_I32) ||
        (address->lanes != 1 && address->lanes != access->lanes)) {
        return "its address is malformed";
    }
    if (mask && (mask->type != ELEMENT_I1 || (mask->lanes != 1 && mask->lanes != access->lanes))) {
        return "its mask is malformed";
    }
    if (access->kind == LOOP_STORE &&
        (!access->memory->written || access->operands[2]->type != access->memory->type)) {
        return "its memory cannot take the value";
    }
    return NULL;
}

static const char *check(const Instruction *instruction, const bool *in_scope) {
    for (int i = 0; i < 3; i++) {
        if (instruction->operands[i] && !in_scope[instruction->operands[i]->id]) {
            return "an operand is out of scope";
        }
    }
    const Instruction *first = instruction->operands[0];
    const Instruction *second = instruction->operands[1];
    if (instruction->kind == LOOP_APPLY) {
        return check_apply(instruction);
    }
    if (instruction->kind == LOOP_LOAD || instruction->kind == LOOP_STORE) {
        return check_access(instruction);
    }
    if (instruction->kind == LOOP_SET && (!second || second->type != instruction->type)) {
        return "its variable has another type";
    }
    if (instruction->kind == LOOP_IF &&
        (!first || first->lanes != 1 || first->type != ELEMENT_I1)) {
        return "its condition is malformed";
    }
    return NULL;
}

static Status verify_block(const LoopBlock *block, bool *in_scope, Error *error) {
    for (const Instruction *each = block->first; each; each = each->next) {
        const char *fault = check(each, in_scope);
        if (fault) {
            return FAIL(error, STATUS_FAILED, "internal error in loop instruction %%%d: %s",
                        each->id, fault);
        }
        in_scope[each->id] = true;
        TRY(verify_block(&each->body, in_scope, error));
        TRY(verify_block(&each->otherwise, in_scope, error));
        in_scope[each->id] = each->kind != LOOP_FOR;
    }
    for (const Instruction *each = block->first; each; each = each->next) {
        in_scope[each->id] = false;
    }
    return STATUS_OK;
}

Status loop_verify(const Kernel *kernel, Error *error) {
    if (kernel->depth != 0) {
        return FAIL(error, STATUS_FAILED, "internal error: a loop was left open");
    }
    bool *in_scope = NEW_ARRAY(kernel->arena, bool, kernel->instructions.count);
    return verify_block(&kernel->body, in_scope, error);
}
