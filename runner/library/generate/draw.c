#include "runner/library/generate/draw.h"

#include <math.h>
#include <stdlib.h>

#include "artifacts/generation.h"
#include "base/integer.h"

enum {
    LANES = 4,
    BLOCK_VECTORS = 16,
    BLOCK_TOKENS = LANES * BLOCK_VECTORS,
    BUCKETS_PER_UNIT = 32,
    BUCKETS = (SAMPLER_MAX_DISTANCE * BUCKETS_PER_UNIT) + 1,
};

typedef float Floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t Mask __attribute__((vector_size(LANES * sizeof(float))));

typedef struct {
    float greatest; // of its logits
    float weight;   // of its tokens within some distance
} Block;

typedef struct {
    float distance;
    float weight;
} Candidate;

struct Draw {
    float *logits; // padded to whole blocks
    Block *blocks;
    int64_t block_count;
    Candidate *candidates, *boundary;
    float greatest, temperature;
};

Draw *draw_create(Arena *arena, int64_t vocabulary) {
    int64_t padded = round_up(vocabulary, BLOCK_TOKENS);
    Draw *draw = NEW_ARRAY(arena, Draw, 1);
    draw->logits = NEW_ARRAY(arena, float, padded);
    draw->block_count = padded / BLOCK_TOKENS;
    draw->blocks = NEW_ARRAY(arena, Block, draw->block_count);
    draw->candidates = NEW_ARRAY(arena, Candidate, padded);
    draw->boundary = NEW_ARRAY(arena, Candidate, padded);
    for (int64_t i = vocabulary; i < padded; i++) {
        draw->logits[i] = -INFINITY;
    }
    return draw;
}

float *draw_logits(Draw *draw) {
    return draw->logits;
}

static Floats choose(Mask mask, Floats yes, Floats no) {
    return (Floats)(((Mask)yes & mask) | ((Mask)no & ~mask));
}

static const Floats *vectors_of(const Draw *draw, int64_t block) {
    return (const Floats *)draw->logits + (block * BLOCK_VECTORS);
}

// Returns the first block that holds the greatest logit, or -1.
static int64_t find_greatest(Draw *draw) {
    int64_t best = -1;
    Mask is_nan = {0};
    draw->greatest = -INFINITY;
    for (int64_t block = 0; block < draw->block_count; block++) {
        const Floats *logits = vectors_of(draw, block);
        Floats most = logits[0];
        for (int i = 0; i < BLOCK_VECTORS; i++) {
            most = choose(logits[i] > most, logits[i], most);
            is_nan |= ~(logits[i] <= INFINITY);
        }
        float greatest = most[0];
        for (int lane = 1; lane < LANES; lane++) {
            greatest = most[lane] > greatest ? most[lane] : greatest;
        }
        draw->blocks[block].greatest = greatest;
        if (greatest > draw->greatest) {
            draw->greatest = greatest;
            best = block;
        }
    }
    return is_nan[0] | is_nan[1] | is_nan[2] | is_nan[3] || isinf(draw->greatest) ? -1 : best;
}

static float distance_of(const Draw *draw, float logit) {
    return (draw->greatest - logit) / draw->temperature;
}

// exp(-distance), as a power of 2 times a series, or 0 past `limit`.
static Floats weights_of(const Draw *draw, Floats logits, float limit) {
    const float rounder = 0x1.8p23F + 127; // leaves a float's biased exponent in the low bits
    Floats distance = (draw->greatest - logits) / draw->temperature;
    Floats rounded = rounder - (distance * (float)M_LOG2E);
    Floats x = ((rounder - rounded) * (float)M_LN2) - distance;
    Floats square = x * x;
    Floats high = ((1.0F / 24) + (x * (1.0F / 120))) + (square * (1.0F / 720));
    Floats series = (1 + x) + (square * ((0.5F + (x * (1.0F / 6))) + (square * high)));
    Floats power = (Floats)(((Mask)rounded & 0xFF) << 23);
    return (Floats)((Mask)(series * power) & (distance <= limit));
}

// Returns their total.
static double weigh_blocks(const Draw *draw, float limit) {
    double total = 0;
    for (int64_t block = 0; block < draw->block_count; block++) {
        Floats sum = {0};
        if (distance_of(draw, draw->blocks[block].greatest) <= limit) {
            for (int i = 0; i < BLOCK_VECTORS; i++) {
                sum += weights_of(draw, vectors_of(draw, block)[i], limit);
            }
        }
        total += draw->blocks[block].weight = (sum[0] + sum[1]) + (sum[2] + sum[3]);
    }
    return total;
}

// Makes the tokens within `limit` the candidates, with weights of 1, and returns their count.
static int64_t gather(const Draw *draw, float limit) {
    int64_t count = 0;
    for (int64_t block = 0; block < draw->block_count; block++) {
        bool is_near = distance_of(draw, draw->blocks[block].greatest) <= limit;
        for (int i = 0; is_near && i < BLOCK_VECTORS; i++) {
            Floats distances = (draw->greatest - vectors_of(draw, block)[i]) / draw->temperature;
            for (int lane = 0; lane < LANES; lane++) {
                draw->candidates[count] = (Candidate){distances[lane], 1};
                count += distances[lane] <= limit;
            }
        }
    }
    return count;
}

static int bucket_of(const Candidate *candidate) {
    return (int)(candidate->distance * BUCKETS_PER_UNIT);
}

static int nearest_first(const void *a, const void *b) {
    float first = ((const Candidate *)a)->distance;
    float second = ((const Candidate *)b)->distance;
    return (first > second) - (first < second);
}

// The least distance within which the candidates' weights reach `goal`, or else `limit`. Only the
// bucket of distances in which they do so is sorted.
static float distance_reaching(const Draw *draw, int64_t count, double goal, float limit) {
    double weights[BUCKETS] = {0};
    for (int64_t i = 0; i < count; i++) {
        weights[bucket_of(&draw->candidates[i])] += draw->candidates[i].weight;
    }
    int bucket = 0;
    for (; bucket < BUCKETS && weights[bucket] < goal; bucket++) {
        goal -= weights[bucket];
    }
    size_t near = 0;
    for (int64_t i = 0; i < count; i++) {
        if (bucket_of(&draw->candidates[i]) == bucket) {
            draw->boundary[near++] = draw->candidates[i];
        }
    }
    qsort(draw->boundary, near, sizeof *draw->boundary, nearest_first);
    size_t last = 0;
    for (; last + 1 < near && draw->boundary[last].weight < goal; last++) {
        goal -= draw->boundary[last].weight;
    }
    return near ? draw->boundary[last].distance : limit;
}

// The k nearest tokens are no further than the nearest ones of k blocks.
static float top_k_distance(const Draw *draw, int32_t top_k) {
    int64_t count = 0;
    for (int64_t block = 0; block < draw->block_count; block++) {
        draw->candidates[count] = (Candidate){distance_of(draw, draw->blocks[block].greatest), 1};
        count += draw->candidates[count].distance <= SAMPLER_MAX_DISTANCE;
    }
    float limit = distance_reaching(draw, count, top_k, SAMPLER_MAX_DISTANCE);
    return distance_reaching(draw, gather(draw, limit), top_k, limit);
}

// No token is kept that is so light that a whole vocabulary of such would be dropped.
static float top_p_distance(const Draw *draw, float top_p, float limit) {
    double total = weigh_blocks(draw, limit);
    double lightest = (1 - top_p) * total / (double)(draw->block_count * BLOCK_TOKENS);
    limit = fminf(limit, fmaxf((float)-log(lightest), 0));
    int64_t count = gather(draw, limit);
    for (int64_t i = 0; i < count; i++) {
        draw->candidates[i].weight = expf(-draw->candidates[i].distance);
    }
    return distance_reaching(draw, count, top_p * total, limit);
}

// Rounding may leave the goal past the last token that has a weight, which is then the one.
static int32_t pick(const Draw *draw, float limit, float uniform) {
    double goal = uniform * weigh_blocks(draw, limit);
    double passed = 0;
    int64_t chosen = 0;
    for (int64_t block = 0; block < draw->block_count && passed < goal; block++) {
        if (draw->blocks[block].weight > 0) {
            goal -= passed;
            passed = draw->blocks[block].weight;
            chosen = block;
        }
    }
    int token = 0;
    for (int i = 0; i < BLOCK_TOKENS && goal > 0; i++) {
        float weight = weights_of(draw, vectors_of(draw, chosen)[i / LANES], limit)[i % LANES];
        token = weight > 0 ? i : token;
        goal -= weight;
    }
    return (int32_t)(chosen * BLOCK_TOKENS) + token;
}

int32_t draw_token(Draw *draw, const DrawSettings *settings) {
    draw->temperature = settings->temperature;
    int64_t token = find_greatest(draw) * BLOCK_TOKENS;
    if (token < 0 || settings->temperature == 0) {
        while (token >= 0 && draw->logits[token] != draw->greatest) {
            token++;
        }
        return (int32_t)token;
    }
    float limit = settings->top_k ? top_k_distance(draw, settings->top_k) : SAMPLER_MAX_DISTANCE;
    limit = settings->top_p > 0 ? top_p_distance(draw, settings->top_p, limit) : limit;
    return pick(draw, fminf(limit, settings->distance), settings->uniform);
}
