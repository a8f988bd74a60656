// Cuts a weight into rows, and rounds them.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/graph/block_rounding.h"
#include "compiler/quantize/quantize.h"

// Neighbouring rows are gathered together, since they share cache lines where a row is a column.
enum { ROWS_AT_ONCE = 16 };

// The largest magnitudes of a tensor for which scales in f16 neither overflow nor lose most of
// their bits.
static const float LEAST_PEAK = 0x1p-11F, MOST_PEAK = 65504;

Status quantize_format(const char *name, const BlockFormat **format, Error *error) {
    SCOPED(Buffer) names = {0};
    buffer_format(&names, "int8");
    *format = block_format_named(name);
    if (*format && ((*format)->round || *format == block_format_of_integers(8, true))) {
        return STATUS_OK;
    }
    for (int i = 0; block_format_at(i); i++) {
        if (block_format_at(i)->round) {
            buffer_format(&names, ", %s", block_format_at(i)->name);
        }
    }
    return FAIL(error, STATUS_USAGE, "cannot quantize to \"%s\": the formats are %s", name,
                buffer_text(&names));
}

const char *quantize_scales_name(Arena *arena, const char *name) {
    return arena_format(arena, "%s#scales", name);
}

bool quantize_rows(const QuantizedWeight *weight, const TensorType *type, WeightRows *rows) {
    const BlockFormat *format = NULL;
    if (quantize_format(weight->format, &format, &(Error){0}) != STATUS_OK ||
        !element_is_float(type->element) || type->element == ELEMENT_F64 ||
        tensor_type_bytes(type) <= 0) {
        return false;
    }
    *rows = (WeightRows){format, 1, 1, .first_inner = type->rank - weight->row_axes.count};
    uint32_t inner = 0;
    FOR_EACH (axis, weight->row_axes) {
        if (*axis < 0 || *axis >= type->rank || inner >> *axis & 1) {
            return false;
        }
        inner |= 1U << *axis;
        rows->length *= type->dims[*axis];
    }
    for (int axis = 0, place = 0; axis < type->rank; axis++) {
        if (!(inner >> axis & 1)) {
            rows->axes[place++] = axis;
            rows->count *= type->dims[axis];
        }
    }
    for (int i = 0; i < weight->row_axes.count; i++) {
        rows->axes[rows->first_inner + i] = weight->row_axes.items[i];
    }
    rows->stored = (TensorType){ELEMENT_I8, 2, {rows->count, rows->length}};
    if (format->block) {
        rows->stored.element = ELEMENT_U8;
        rows->stored.dims[1] = rows->length / format->block * format->bytes;
    }
    return !format->block || rows->length % format->block == 0;
}

static float value_at(const ModelTensor *tensor, int64_t address) {
    ElementType type = tensor->type.element;
    if (type != ELEMENT_F32) {
        return (float)element_to_double(type, scalar_load(type, tensor->data.data, address));
    }
    float value = 0;
    memcpy(&value, tensor->data.data + (address * sizeof value), sizeof value);
    return value;
}

const char *quantize_obstacle(const ModelTensor *tensor, const BlockFormat *format) {
    int64_t count = (int64_t)tensor->data.size / element_info(tensor->type.element)->bytes;
    float peak = 0;
    for (int64_t i = 0; i < count; i++) {
        float size = fabsf(value_at(tensor, i));
        if (!isfinite(size)) {
            return "it holds NaN or infinity";
        }
        peak = size > peak ? size : peak;
    }
    if (format->block && peak > MOST_PEAK) {
        return "its values are too large for the format's f16 scales";
    }
    return format->block && peak > 0 && peak < LEAST_PEAK
               ? "its values are too small for the format's f16 scales"
               : NULL;
}

// The address of point `number` of those along axes[first] up to axes[end].
static int64_t address_of(const TensorType *type, const int *axes, int first, int end,
                          int64_t number) {
    int64_t address = 0;
    for (int i = end - 1; i >= first; i--) {
        int64_t part = number % type->dims[axes[i]];
        number /= type->dims[axes[i]];
        for (int later = axes[i] + 1; later < type->rank; later++) {
            part *= type->dims[later];
        }
        address += part;
    }
    return address;
}

bool quantize_round(const ModelTensor *tensor, const WeightRows *rows, uint8_t *stored,
                    float *scales) {
    const TensorType *type = &tensor->type;
    const BlockFormat *format = rows->format;
    int64_t length = rows->length;
    int64_t *offsets = calloc((size_t)length, sizeof *offsets);
    float *values = calloc((size_t)(length * smaller(ROWS_AT_ONCE, rows->count)), sizeof *values);
    bool has_memory = offsets && values;
    for (int64_t i = 0; has_memory && i < length; i++) {
        offsets[i] = address_of(type, rows->axes, rows->first_inner, type->rank, i);
    }
    for (int64_t first = 0; has_memory && first < rows->count; first += ROWS_AT_ONCE) {
        int64_t count = smaller(ROWS_AT_ONCE, rows->count - first);
        int64_t starts[ROWS_AT_ONCE];
        for (int64_t row = 0; row < count; row++) {
            starts[row] = address_of(type, rows->axes, 0, rows->first_inner, first + row);
        }
        for (int64_t i = 0; i < length; i++) {
            for (int64_t row = 0; row < count; row++) {
                values[(row * length) + i] = value_at(tensor, starts[row] + offsets[i]);
            }
        }
        for (int64_t row = 0; row < count; row++) {
            uint8_t *bytes = stored + ((first + row) * rows->stored.dims[1]);
            if (format->block) {
                block_format_encode(format, values + (row * length), length, bytes);
            } else {
                scales[first + row] =
                    round_to_int8(values + (row * length), length, (int8_t *)bytes);
            }
        }
    }
    free(offsets);
    free(values);
    return has_memory;
}
