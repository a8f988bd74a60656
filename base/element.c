#include "base/element.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const ElementInfo ELEMENTS[ELEMENT_TYPE_COUNT] = {
    [ELEMENT_I1] = {"i1", KIND_BOOLEAN, 1, 1, "b1", "BOOL"},
    [ELEMENT_I8] = {"i8", KIND_SIGNED, 8, 1, "i1", "I8"},
    [ELEMENT_I16] = {"i16", KIND_SIGNED, 16, 2, "i2", "I16"},
    [ELEMENT_I32] = {"i32", KIND_SIGNED, 32, 4, "i4", "I32"},
    [ELEMENT_I64] = {"i64", KIND_SIGNED, 64, 8, "i8", "I64"},
    [ELEMENT_U8] = {"ui8", KIND_UNSIGNED, 8, 1, "u1", "U8"},
    [ELEMENT_U16] = {"ui16", KIND_UNSIGNED, 16, 2, "u2", "U16"},
    [ELEMENT_U32] = {"ui32", KIND_UNSIGNED, 32, 4, "u4", "U32"},
    [ELEMENT_U64] = {"ui64", KIND_UNSIGNED, 64, 8, "u8", "U64"},
    [ELEMENT_F16] = {"f16", KIND_FLOAT, 16, 2, "f2", "F16"},
    [ELEMENT_BF16] = {"bf16", KIND_FLOAT, 16, 2, "V2", "BF16"},
    [ELEMENT_F32] = {"f32", KIND_FLOAT, 32, 4, "f4", "F32"},
    [ELEMENT_F64] = {"f64", KIND_FLOAT, 64, 8, "f8", "F64"},
    [ELEMENT_C64] = {"complex<f32>", KIND_COMPLEX, 64, 8, "c8", "C64"},
    [ELEMENT_C128] = {"complex<f64>", KIND_COMPLEX, 128, 16, "c16", NULL},
    [ELEMENT_INDEX] = {"index", KIND_SIGNED, 64, 8, NULL, NULL},
};

const ElementInfo *element_info(ElementType type) {
    return &ELEMENTS[type];
}

bool element_parse(Bytes name, ElementType *type) {
    for (int i = 0; i < ELEMENT_TYPE_COUNT; i++) {
        if (strlen(ELEMENTS[i].name) == name.size &&
            memcmp(ELEMENTS[i].name, name.data, name.size) == 0) {
            *type = (ElementType)i;
            return true;
        }
    }
    return false;
}

bool element_is_float(ElementType type) {
    return ELEMENTS[type].kind == KIND_FLOAT;
}

bool element_is_signed(ElementType type) {
    return ELEMENTS[type].kind == KIND_SIGNED;
}

static int half_fraction_bits(ElementType type) {
    return type == ELEMENT_F16 ? 10 : 7;
}

static double half_to_double(int fraction_bits, uint64_t bits) {
    int top = (1 << (15 - fraction_bits)) - 1;
    int exponent = (int)(bits >> fraction_bits) & top;
    int fraction = (int)bits & ((1 << fraction_bits) - 1);
    double size = fraction ? NAN : INFINITY;
    if (exponent == 0) {
        size = ldexp(fraction, 1 - (top / 2) - fraction_bits);
    } else if (exponent < top) {
        size = ldexp(fraction + (1 << fraction_bits), exponent - (top / 2) - fraction_bits);
    }
    return bits & 0x8000 ? -size : size;
}

static uint64_t half_from_double(int fraction_bits, double value) {
    int top = (1 << (15 - fraction_bits)) - 1;
    uint64_t sign = signbit(value) ? 0x8000 : 0;
    uint64_t infinity = (uint64_t)top << fraction_bits;
    if (!isfinite(value)) {
        return sign | infinity | (isnan(value) ? 1U << (fraction_bits - 1) : 0);
    }
    int least = 1 - (top / 2);
    int exponent = value == 0 || ilogb(value) < least ? least : ilogb(value);
    // The leading bit of the rounded significand carries into the exponent field.
    uint64_t significand = (uint64_t)rint(ldexp(fabs(value), fraction_bits - exponent));
    uint64_t bits = ((uint64_t)(exponent - least) << fraction_bits) + significand;
    return sign | (bits < infinity ? bits : infinity);
}

double element_to_double(ElementType type, uint64_t bits) {
    if (type == ELEMENT_F64) {
        double value = 0;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (type == ELEMENT_F32) {
        float value = 0;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    return half_to_double(half_fraction_bits(type), bits);
}

uint64_t element_from_double(ElementType type, double value) {
    uint64_t bits = 0;
    if (type == ELEMENT_F64) {
        memcpy(&bits, &value, sizeof value);
    } else if (type == ELEMENT_F32) {
        float rounded = (float)value;
        memcpy(&bits, &rounded, sizeof rounded);
    } else {
        bits = half_from_double(half_fraction_bits(type), value);
    }
    return bits;
}

TensorTypeText tensor_type_text(const TensorType *type) {
    TensorTypeText result = {0};
    size_t length = 0;
    for (int i = 0; i < type->rank; i++) {
        char *end = result.text + length;
        size_t left = sizeof result.text - length;
        length += (size_t)(type->dims[i] < 0 ? snprintf(end, left, "?x")
                                             : snprintf(end, left, "%" PRId64 "x", type->dims[i]));
    }
    snprintf(result.text + length, sizeof result.text - length, "%s", ELEMENTS[type->element].name);
    return result;
}

bool tensor_type_parse(Bytes text, TensorType *type) {
    *type = (TensorType){0};
    size_t start = 0;
    int64_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] >= '0' && text.data[i] <= '9' && i - start < 18) {
            size = (size * 10) + (text.data[i] - '0');
        } else if (text.data[i] == 'x' && i > start && type->rank < MAX_RANK) {
            type->dims[type->rank++] = size;
            size = 0;
            start = i + 1;
        } else {
            break;
        }
    }
    return element_parse((Bytes){text.data + start, text.size - start}, &type->element) &&
           type->element != ELEMENT_INDEX;
}

bool tensor_type_equal(const TensorType *a, const TensorType *b) {
    return a->element == b->element && a->rank == b->rank &&
           memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t)) == 0;
}

int64_t tensor_type_bytes(const TensorType *type) {
    int64_t bytes = ELEMENTS[type->element].bytes;
    for (int i = 0; i < type->rank; i++) {
        if (type->dims[i] < 0 || __builtin_mul_overflow(bytes, type->dims[i], &bytes)) {
            return -1;
        }
    }
    return bytes;
}
