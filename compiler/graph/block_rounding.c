#include "compiler/graph/block_rounding.h"

#include <float.h>
#include <math.h>

// The first of the values whose magnitude is largest.
static float peak_of(const float *values, int64_t count) {
    float peak = values[0];
    for (int64_t i = 1; i < count; i++) {
        peak = fabsf(values[i]) > fabsf(peak) ? values[i] : peak;
    }
    return peak;
}

static float inverse_of(float scale) {
    return fabsf(scale) < FLT_MIN ? 0 : 1 / scale;
}

// The integer from 0 to `most` that is nearest to x.
static int nearest(float x, int most) {
    x = x > 0 ? x : 0;
    return (int)((x < (float)most ? x : (float)most) + 0.5F);
}

float round_to_int8(const float *values, int64_t count, int8_t *codes) {
    float scale = fabsf(peak_of(values, count)) / INT8_MAX;
    float inverse = inverse_of(scale);
    for (int64_t i = 0; i < count; i++) {
        // As roundf, with no call: a double holds the sum exactly.
        double x = values[i] * inverse;
        codes[i] = (int8_t)(x + copysign(0.5, x));
    }
    return scale;
}

void round_q8_0(const float *values, BlockNumbers *block) {
    block->scale = round_to_int8(values, 32, block->codes);
}

// The peak takes the code that has no opposite, -8.
void round_q4_0(const float *values, BlockNumbers *block) {
    block->scale = peak_of(values, 32) / -8;
    float inverse = inverse_of(block->scale);
    for (int i = 0; i < 32; i++) {
        int code = (int)((values[i] * inverse) + 8.5F);
        block->codes[i] = (int8_t)(code < 15 ? code : 15);
    }
}

enum { GROUP = 32, GROUPS = 8, TOP_CODE = 15, TOP_FACTOR = 63, REFITS = 3 };

// A group's values are code * scale - minimum, and neither number is negative.
typedef struct {
    float scale, minimum;
} Grid;

static void round_to_grid(const float *values, Grid grid, int8_t *codes) {
    float inverse = inverse_of(grid.scale);
    for (int i = 0; i < GROUP; i++) {
        codes[i] = (int8_t)nearest((values[i] + grid.minimum) * inverse, TOP_CODE);
    }
}

// Starts from the values' range, and then alternates between rounding and a least-squares fit.
static Grid fit_grid(const float *values) {
    float low = 0;
    float high = values[0];
    double sum = 0;
    for (int i = 0; i < GROUP; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
        sum += values[i];
    }
    Grid grid = {(high - low) / TOP_CODE, -low};
    for (int refit = 0; refit < REFITS; refit++) {
        int8_t codes[GROUP];
        round_to_grid(values, grid, codes);
        int code_sum = 0;
        int squares = 0;
        double products = 0;
        for (int i = 0; i < GROUP; i++) {
            code_sum += codes[i];
            squares += codes[i] * codes[i];
            products += (double)values[i] * codes[i];
        }
        int spread = (GROUP * squares) - (code_sum * code_sum);
        if (spread == 0) {
            break;
        }
        double scale = ((GROUP * products) - (code_sum * sum)) / spread;
        double minimum = ((scale * code_sum) - sum) / GROUP;
        grid = minimum < 0 ? (Grid){(float)(products / squares), 0}
                           : (Grid){(float)scale, (float)minimum};
    }
    return grid;
}

static float as_f16(float x) {
    return (float)element_to_double(ELEMENT_F16, element_from_double(ELEMENT_F16, x));
}

void round_q4_k(const float *values, BlockNumbers *block) {
    Grid grids[GROUPS];
    Grid top = {0};
    for (size_t i = 0; i < GROUPS; i++) {
        grids[i] = fit_grid(values + (i * GROUP));
        top = (Grid){fmaxf(top.scale, grids[i].scale), fmaxf(top.minimum, grids[i].minimum)};
    }
    block->scale = as_f16(top.scale / TOP_FACTOR);
    block->minimum = as_f16(top.minimum / TOP_FACTOR);
    for (size_t i = 0; i < GROUPS; i++) {
        block->scales[i] = (int8_t)nearest(grids[i].scale * inverse_of(block->scale), TOP_FACTOR);
        block->minimums[i] =
            (int8_t)nearest(grids[i].minimum * inverse_of(block->minimum), TOP_FACTOR);
        Grid stored = {block->scale * (float)block->scales[i],
                       block->minimum * (float)block->minimums[i]};
        round_to_grid(values + (i * GROUP), stored, block->codes + (i * GROUP));
    }
}
