#include "compiler/schedule/cpu/machine.h"

static const Machine MACHINES[] = {
    [2] = {16, 16, false, false, 16 << 10, 128 << 10},
    [3] = {32, 16, false, true, 16 << 10, 256 << 10},
    [4] = {64, 32, true, true, 32 << 10, 512 << 10},
};

const Machine *machine_of(const Target *target) {
    return &MACHINES[target->level];
}

int machine_lanes(const Machine *machine, const Node *node) {
    bool wide = false;
    FOR_EACH (fold, node->folds) {
        wide |= element_info(fold->next->type)->bytes == 8;
    }
    FOR_EACH (result, node->results) {
        wide |= (*result)->type == ELEMENT_F64;
    }
    return machine->vector_bytes / (wide ? 8 : 4);
}
