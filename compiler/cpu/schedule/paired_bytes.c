#include "compiler/cpu/schedule/paired_bytes.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/pairs.h"

enum { PAIRED_DEPTH = 8 };

bool is_paired_tile(const Node *stage) {
    return stage->tile.depth == PAIRED_DEPTH && stage->folds.items[0].item->type == ELEMENT_I32;
}

static int count_vectors(const Microtile *microtile) {
    return microtile->plan->stage->tile.columns / microtile->plan->lanes;
}

void paired_transpose(const Microtile *microtile, const Points *points) {
    Kernel *kernel = microtile->lowering->kernel;
    int vectors = count_vectors(microtile);
    Value *sums = NEW_ARRAY(kernel->arena, Value, points->count);
    for (int i = 0; i < points->count; i++) {
        sums[i] = points->items[i].states[0];
    }
    pairs_transpose(kernel, sums, points->count / vectors / 2 * 2, vectors);
}

// The left operands of a row, or of two, for each half of the columns. A last row that has no
// partner is paired with zeros, on either side in turn, so that its sums stay in their order.
static void pair_rows(Kernel *kernel, const Value *rows, bool is_alone, Value *operands) {
    if (!is_alone) {
        operands[0] = operands[1] = pairs_of_rows(kernel, rows[0], rows[1]);
        return;
    }
    Value zeros = loop_splat(kernel, loop_integer(kernel, rows[0]->type, 0), PAIRED_DEPTH);
    operands[0] = pairs_of_rows(kernel, rows[0], zeros);
    operands[1] = pairs_of_rows(kernel, zeros, rows[0]);
}

static Value load_half(const Microtile *microtile, const Point *point, const Expr **steps,
                       int half) {
    Kernel *kernel = microtile->lowering->kernel;
    const Expr *load = contraction_right_load(microtile->plan->stage);
    Value first = microtile_narrow_address(microtile, load, point->indices, steps);
    first = loop_binary(kernel, OP_ADD, first, loop_index(kernel, 2L * PAIRED_DEPTH * half));
    return loop_load(kernel, kernel->memories.items[load->tensor->id], first, NULL,
                     2 * PAIRED_DEPTH);
}

void paired_multiply(const Microtile *microtile, const Points *points, const Expr **steps,
                     const Value *rows) {
    Kernel *kernel = microtile->lowering->kernel;
    int vectors = count_vectors(microtile);
    int height = points->count / vectors;
    Value *lefts = NEW_ARRAY(kernel->arena, Value, height + 1);
    for (int row = 0; row < height; row += 2) {
        pair_rows(kernel, &rows[row], row + 1 == height, &lefts[row]);
    }
    for (int i = 0; i < 2 * vectors; i++) {
        int half = i / vectors;
        Value right = load_half(microtile, &points->items[i % vectors], steps, half);
        const MatrixInstruction *instruction =
            matrix_instruction_in_pairs(&kernel->target, rows[0]->type, right->type);
        for (int row = 0; row < height; row += 2) {
            int own = (int)smaller(row + half, height - 1);
            Value sum = points->items[(own * vectors) + (i % vectors)].states[0];
            Value before = loop_get(kernel, sum);
            loop_set(kernel, sum, loop_dot(kernel, instruction, lefts[row + half], right, before));
        }
    }
}
