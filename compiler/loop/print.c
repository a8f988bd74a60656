// The loop IR as text, for people.
#include <inttypes.h>

#include "compiler/loop/loop.h"

static const char *const NAMES[] = {
    [LOOP_CONSTANT] = "constant",
    [LOOP_SCALAR] = "scalar",
    [LOOP_BUILTIN] = "builtin",
    [LOOP_APPLY] = "apply",
    [LOOP_SPLAT] = "splat",
    [LOOP_RAMP] = "ramp",
    [LOOP_SHUFFLE] = "shuffle",
    [LOOP_LOAD] = "load",
    [LOOP_STORE] = "store",
    [LOOP_PREFETCH] = "prefetch",
    [LOOP_VARIABLE] = "variable",
    [LOOP_GET] = "get",
    [LOOP_SET] = "set",
    [LOOP_FOR] = "for",
    [LOOP_IF] = "if",
    [LOOP_CONTINUE] = "continue_if",
    [LOOP_BARRIER] = "barrier",
    [LOOP_DOT] = "dot",
    [LOOP_LOOK_UP] = "look_up",
    [LOOP_SWAP] = "swap",
    [LOOP_MATRIX_LOAD] = "matrix_load",
    [LOOP_MATRIX_SUMS] = "matrix_sums",
    [LOOP_MATRIX_MULTIPLY] = "matrix_multiply",
    [LOOP_MATRIX_UPDATE] = "matrix_update",
    [LOOP_MATRIX_STORE] = "matrix_store",
};

static void print_operand(const Instruction *value, Buffer *text) {
    if (value->kind != LOOP_CONSTANT) {
        buffer_format(text, " %%%d", value->id);
    } else if (element_is_float(value->type)) {
        buffer_format(text, " %.9g", element_to_double(value->type, (uint64_t)value->immediate));
    } else {
        buffer_format(text, " %" PRId64, value->immediate);
    }
}

static void print_instruction(const Instruction *instruction, Buffer *text) {
    LoopOp kind = instruction->kind;
    if (kind <= LOOP_LOAD || kind == LOOP_VARIABLE || kind == LOOP_GET || kind == LOOP_FOR ||
        kind == LOOP_MATRIX_LOAD || kind == LOOP_MATRIX_SUMS) {
        buffer_format(text, "%%%d: %s", instruction->id, element_info(instruction->type)->name);
        if (instruction->lanes > 1) {
            buffer_format(text, "x%d", instruction->lanes);
        }
        buffer_format(text, " = ");
    }
    buffer_format(text, "%s", kind == LOOP_APPLY ? op_info(instruction->op)->name : NAMES[kind]);
    if (kind == LOOP_MATRIX_UPDATE) {
        buffer_format(text, " %s", op_info(instruction->op)->name);
    }
    if (kind == LOOP_BARRIER && instruction->immediate == LOOP_IN_SUBGROUP) {
        buffer_format(text, " in subgroup");
    }
    if (instruction->memory) {
        buffer_format(text, " memory%d", instruction->memory->number);
    }
    if (kind == LOOP_SCALAR || kind == LOOP_BUILTIN || kind == LOOP_SWAP) {
        buffer_format(text, " %" PRId64, instruction->immediate);
    }
    for (int i = 0; i < 3; i++) {
        if (instruction->operands[i]) {
            print_operand(instruction->operands[i], text);
        }
    }
    for (int i = 0; instruction->picks && i < instruction->lanes; i++) {
        buffer_format(text, "%s%d", i ? "," : " picks ", instruction->picks[i]);
    }
    buffer_format(text, "\n");
}

static void print_block(const LoopBlock *block, int indent, Buffer *text) {
    for (const Instruction *each = block->first; each; each = each->next) {
        if (each->kind == LOOP_CONSTANT) {
            continue;
        }
        buffer_format(text, "%*s", indent, "");
        print_instruction(each, text);
        print_block(&each->body, indent + 2, text);
        if (each->otherwise.first) {
            buffer_format(text, "%*selse\n", indent, "");
            print_block(&each->otherwise, indent + 2, text);
        }
    }
}

void loop_print(const Kernel *kernel, Buffer *text) {
    FOR_EACH (memory, kernel->memories) {
        buffer_format(text, "memory%d: %s %s%s\n", (*memory)->number,
                      element_info((*memory)->type)->name,
                      (*memory)->kind == MEMORY_LOCAL ? "local" : "binding",
                      (*memory)->written ? ", written" : "");
    }
    print_block(&kernel->body, 0, text);
}
