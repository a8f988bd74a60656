#include "runner/pitch.h"

static const Pitch INVALID = {-1};

Pitch pitch_dense(int64_t bytes) {
    return bytes < 0 ? INVALID : (Pitch){1, bytes, bytes};
}

Pitch pitch_of(const TensorType *type, int axis, int64_t spare) {
    if (axis < 0 || axis >= type->rank || spare < 0 || tensor_type_bytes(type) < 0) {
        return INVALID;
    }
    Pitch pitch = {1};
    TensorType row = *type;
    for (int i = 0; i < axis; i++) {
        pitch.rows *= row.dims[i]; // tensor_type_bytes had no overflow on its way
        row.dims[i] = 1;
    }
    pitch.row_bytes = tensor_type_bytes(&row);
    if (__builtin_add_overflow(row.dims[axis], spare, &row.dims[axis])) {
        return INVALID;
    }
    pitch.pitch_bytes = tensor_type_bytes(&row);
    return pitch.row_bytes < 0 || pitch.pitch_bytes < 0 ? INVALID : pitch;
}

int64_t pitch_span_bytes(Pitch pitch) {
    int64_t bytes = 0;
    return pitch.rows < 0 || __builtin_mul_overflow(pitch.rows, pitch.pitch_bytes, &bytes) ? -1
                                                                                           : bytes;
}

bool pitch_has_gaps(Pitch pitch) {
    return pitch.rows > 1 && pitch.row_bytes > 0 && pitch.pitch_bytes > pitch.row_bytes;
}

int64_t pitch_spare(Pitch pitch, const TensorType *type, int axis) {
    Pitch one = pitch_of(type, axis, 1);
    int64_t position_bytes = one.pitch_bytes - one.row_bytes;
    int64_t spare_bytes = pitch.pitch_bytes - pitch.row_bytes;
    bool fits = one.rows == pitch.rows && one.row_bytes == pitch.row_bytes && position_bytes > 0 &&
                spare_bytes % position_bytes == 0;
    return fits ? spare_bytes / position_bytes : -1;
}
