#include "compiler/cpu/schedule/pairs.h"

enum { LANES = 4 };

Value pairs_of_rows(Kernel *kernel, Value first, Value second) {
    Value upper = loop_regroup(kernel, ELEMENT_I64, first);
    Value lower = loop_regroup(kernel, ELEMENT_I64, second);
    return loop_regroup(kernel, first->type, loop_shuffle(kernel, upper, lower, (int[]){0, 1}, 2));
}

Value pairs_spread_rows(Kernel *kernel, Value first, Value second) {
    return loop_shuffle(kernel, first, second, (int[]){0, 0, 1, 1}, LANES);
}

Value pairs_spread_columns(Kernel *kernel, Value columns, int half) {
    int first = 2 * half;
    return loop_shuffle(kernel, columns, NULL, (int[]){first, first + 1, first, first + 1}, LANES);
}

Value pairs_of_columns(Kernel *kernel, Value first, Value second, int half) {
    int column = 2 * half;
    int picks[] = {column, LANES + column, column + 1, LANES + column + 1};
    Value earlier = loop_regroup(kernel, ELEMENT_I32, first);
    Value later = loop_regroup(kernel, ELEMENT_I32, second);
    return loop_regroup(kernel, first->type, loop_shuffle(kernel, earlier, later, picks, LANES));
}

void pairs_transpose(Kernel *kernel, const Value *variables, int rows, int vectors) {
    for (int row = 0; row < rows; row += 2) {
        for (int i = row * vectors; i < (row + 1) * vectors; i++) {
            Value upper = loop_get(kernel, variables[i]);
            Value lower = loop_get(kernel, variables[i + vectors]);
            loop_set(kernel, variables[i],
                     loop_shuffle(kernel, upper, lower, (int[]){0, 1, 4, 5}, LANES));
            loop_set(kernel, variables[i + vectors],
                     loop_shuffle(kernel, upper, lower, (int[]){2, 3, 6, 7}, LANES));
        }
    }
}
