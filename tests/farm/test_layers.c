// The layers of models that are too large to push in a test.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "artifacts/chunk.h"
#include "base/integer.h"
#include "registry/layers.h"

typedef struct {
    Arena arena;
    Manifest manifest;
    Batch all;
    Layers layers;
} Model;

static void Model_release(Model *model) {
    Arena_release(&model->arena);
}

// Its contents follow from its name and its version.
static void add_weight(Model *model, const char *name, int64_t bytes, int version) {
    Arena *arena = &model->arena;
    ManifestWeight weight = {arena_format(arena, "%s", name), "", bytes};
    for (int64_t left = bytes; left > 0; left -= CHUNK_BYTES) {
        Digest digest = digest_of(
            bytes_of_text(arena_format(arena, "%s %d %d", name, weight.chunks.count, version)));
        PUSH(arena, &weight.chunks, digest);
        PUSH(arena, &model->all.blobs,
             (BatchBlob){digest, model->all.blobs.count, smaller(left, CHUNK_BYTES)});
    }
    PUSH(arena, &model->manifest.weights, weight);
}

typedef struct {
    int blocks;
    int64_t matrix_bytes;
    int retrained_bias; // the number of a block, or -1
    bool has_extra;     // one more bias, before all else
} Shape;

static Status plan(Model *model, Shape shape) {
    PUSH(&model->arena, &model->all.blobs, (BatchBlob){0});
    if (shape.has_extra) {
        add_weight(model, "extra", 21000, 0);
    }
    for (int i = 0; i < shape.blocks; i++) {
        add_weight(model, arena_format(&model->arena, "%d.bias", i), 21000,
                   i == shape.retrained_bias);
        add_weight(model, arena_format(&model->arena, "%d.matrix", i), shape.matrix_bytes, 0);
    }
    Error error;
    return layers_plan(&model->arena, &model->manifest, &model->all, &model->layers, &error);
}

// Of the layers that `old` lacks, if it is not NULL.
static int64_t layer_bytes(const Model *model, const Model *old) {
    SCOPED(Arena) arena = {0};
    DigestList keys = {0};
    for (int i = 0; old && i < old->layers.count; i++) {
        PUSH(&arena, &keys, old->layers.items[i].key);
    }
    digest_list_sort(&keys);
    int64_t bytes = 0;
    FOR_EACH (layer, model->layers) {
        for (int i = 0; !digest_list_has(&keys, &layer->key) && i < layer->numbers.count; i++) {
            bytes += model->all.blobs.items[layer->numbers.items[i]].chunk_bytes;
        }
    }
    return bytes;
}

static void a_small_change_moves_little_in_a_model_of_any_size(void **state) {
    (void)state;
    static const Shape SHAPES[] = {{300, 100000}, {500, 280 << 20}, {20000, 1500000}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        int blocks = SHAPES[i].blocks;
        int64_t bytes = SHAPES[i].matrix_bytes;
        SCOPED(Model) first = {0};
        SCOPED(Model) retrained = {0};
        SCOPED(Model) grown = {0};
        assert_int_equal(plan(&first, (Shape){blocks, bytes, -1}), STATUS_OK);
        assert_int_equal(plan(&retrained, (Shape){blocks, bytes, 123}), STATUS_OK);
        assert_int_equal(plan(&grown, (Shape){blocks, bytes, -1, true}), STATUS_OK);
        assert_in_range(first.layers.count, 2, LAYER_LIMIT);
        assert_int_equal(layer_bytes(&first, NULL), blocks * (bytes + 21000));
        assert_in_range(layer_bytes(&retrained, &first), 21000, 4 << 20);
        assert_in_range(layer_bytes(&grown, &first), 21000, 8 << 20);
    }
}

static void gigabytes_of_small_tensors_fit_and_terabytes_are_refused(void **state) {
    (void)state;
    SCOPED(Model) many = {0};
    assert_int_equal(plan(&many, (Shape){40000, 200000, -1}), STATUS_OK);
    SCOPED(Model) huge = {0};
    assert_int_equal(plan(&huge, (Shape){1100, 1 << 30, -1}), STATUS_TOO_LARGE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_change_moves_little_in_a_model_of_any_size),
        cmocka_unit_test(gigabytes_of_small_tensors_fit_and_terabytes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
