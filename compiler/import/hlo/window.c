// The attributes that convolution, reduce_window and select_and_scatter describe a window with.
#include "compiler/import/hlo/hlo.h"

static Integers ones_unless_given(const Operation *op, const char *name, int count) {
    return name ? mlir_integers_or(op, name, count, 1)
                : integers_repeat(op->module->arena, count, 1);
}

WindowAttributes hlo_window_attributes(const Operation *op, Integers sizes, WindowNames names) {
    return (WindowAttributes){sizes, ones_unless_given(op, names.strides, sizes.count),
                              ones_unless_given(op, names.base_dilations, sizes.count),
                              ones_unless_given(op, names.dilations, sizes.count),
                              mlir_integers_or(op, "padding", 2 * sizes.count, 0)};
}

static bool check_factors(const Operation *op, const char *name, Integers factors, int count) {
    return mlir_check_length(op, name, factors, count) && mlir_check_at_least(op, name, factors, 1);
}

bool hlo_check_window(const Operation *op, Integers sizes, WindowNames names, Integers input,
                      Integers *counts) {
    WindowAttributes window = hlo_window_attributes(op, sizes, names);
    CHECK(check_factors(op, names.strides, window.strides, sizes.count));
    CHECK(check_factors(op, names.base_dilations, window.base_dilations, sizes.count));
    CHECK(check_factors(op, names.dilations, window.dilations, sizes.count));
    const Attribute *padding = mlir_find(op->attributes, "padding");
    bool in_pairs = !padding || padding->kind != ATTRIBUTE_DENSE ||
                    (padding->type->dims.count == 2 && padding->type->dims.items[1] == 2);
    REQUIRE(in_pairs && window.padding.count == 2 * sizes.count,
            "padding must have a pair of amounts for each of %d dimensions", sizes.count);
    *counts = integers_repeat(op->module->arena, sizes.count, DYNAMIC_SIZE);
    for (int i = 0; i < sizes.count; i++) {
        const int64_t *margins = window.padding.items + ((ptrdiff_t)i * 2);
        bool negative = false;
        int64_t padded = hlo_padded_size(input.items[i], window.base_dilations.items[i],
                                         margins[0] + margins[1], &negative);
        int64_t extent = hlo_padded_size(sizes.items[i], window.dilations.items[i], 0, &negative);
        REQUIRE(padded <= MAX_ELEMENTS, "dimension %d is padded past the limit of 2^44", i);
        if (padded != DYNAMIC_SIZE && extent != DYNAMIC_SIZE) {
            counts->items[i] =
                !padded || extent > padded ? 0 : ((padded - extent) / window.strides.items[i]) + 1;
        }
    }
    return true;
}

Window *hlo_windows(Importer *importer, const WindowAttributes *attributes) {
    ExprPool *pool = importer->pool;
    Window *windows = NEW_ARRAY(importer->arena, Window, attributes->sizes.count);
    for (int i = 0; i < attributes->sizes.count; i++) {
        const int64_t *margins = attributes->padding.items + ((ptrdiff_t)i * 2);
        windows[i] = (Window){expr_size(pool, attributes->sizes.items[i]),
                              expr_size(pool, attributes->strides.items[i]),
                              expr_size(pool, attributes->dilations.items[i]),
                              {expr_size(pool, margins[0]), expr_size(pool, margins[1]),
                               expr_size(pool, attributes->base_dilations.items[i])}};
    }
    return windows;
}
