#include "compiler/spirv/facts.h"

#include "base/integer.h"

enum { ALL_BITS = 32 };

static Facts facts_of_both(Facts a, Facts b) {
    return (Facts){(int)smaller(a.zero_bits, b.zero_bits), a.natural && b.natural};
}

static Facts facts_of_apply(const Instruction *apply, const Facts *known) {
    Facts operands[3] = {0};
    for (int i = 0; i < 3 && apply->operands[i]; i++) {
        operands[i] = known[apply->operands[i]->id];
    }
    Facts both = facts_of_both(operands[0], operands[1]);
    Op op = apply->op;
    if (op == OP_ADD || op == OP_MINIMUM || op == OP_REMAINDER) {
        return both;
    }
    if (op == OP_SUBTRACT) {
        return (Facts){both.zero_bits, false};
    }
    if (op == OP_MAXIMUM) {
        return (Facts){both.zero_bits, operands[0].natural || operands[1].natural};
    }
    if (op == OP_MULTIPLY) {
        int zero_bits = operands[0].zero_bits + operands[1].zero_bits;
        return (Facts){(int)smaller(zero_bits, ALL_BITS), both.natural};
    }
    if (op == OP_SELECT) {
        return facts_of_both(operands[1], operands[2]);
    }
    return (Facts){0, op == OP_DIVIDE && both.natural};
}

static Facts facts_of(const Instruction *instruction, const Facts *known) {
    LoopOp kind = instruction->kind;
    if (kind == LOOP_CONSTANT) {
        uint32_t bits = (uint32_t)instruction->immediate;
        return (Facts){bits ? __builtin_ctz(bits) : ALL_BITS, instruction->immediate >= 0};
    }
    if (kind == LOOP_APPLY) {
        return facts_of_apply(instruction, known);
    }
    if (kind == LOOP_SPLAT) {
        return known[instruction->operands[0]->id];
    }
    if (kind == LOOP_FOR) {
        Facts stride = {known[instruction->operands[2]->id].zero_bits, true};
        return facts_of_both(known[instruction->operands[0]->id], stride);
    }
    return (Facts){0, kind == LOOP_BUILTIN || kind == LOOP_RAMP};
}

static void study_block(const LoopBlock *block, Facts *known) {
    for (const Instruction *each = block->first; each; each = each->next) {
        if (each->type == ELEMENT_INDEX) {
            known[each->id] = facts_of(each, known);
        }
        study_block(&each->body, known);
        study_block(&each->otherwise, known);
    }
}

const Facts *facts_of_kernel(const Kernel *kernel) {
    Facts *known = NEW_ARRAY(kernel->arena, Facts, kernel->instructions.count);
    study_block(&kernel->body, known);
    return known;
}

int64_t facts_trips(const Instruction *loop) {
    for (int i = 0; i < 3; i++) {
        if (loop->operands[i]->kind != LOOP_CONSTANT) {
            return -1;
        }
    }
    int64_t span = loop->operands[1]->immediate - loop->operands[0]->immediate;
    return ceil_divide(larger(span, 0), loop->operands[2]->immediate);
}
