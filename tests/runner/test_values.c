#include <string.h>

#include "base/npy.h"
#include "base/tolerance.h"
#include "base/value.h"
#include "tests/runner/support.h"

static void assert_prints(const HostTensor *tensor, const char *expected) {
    SCOPED(Buffer) text = {0};
    value_print(tensor, &text);
    assert_string_equal(buffer_text(&text), expected);
}

static void assert_reads_as(const char *text, const char *expected) {
    Error error;
    SCOPED(NamedTensor) value = {0};
    ASSERT_OK(value_parse(text, &value, &error));
    assert_prints(&value.tensor, expected);
}

TEST(values_read_and_print_as_documented) {
    static const char *const CASES[][2] = {
        {"2x3xi32=1,2,3,4,5,6", "2x3xi32=[1 2 3][4 5 6]"},
        {"2x1x2xui8=[[1, 2]],\r\n [[3, 255]]", "2x1x2xui8=[[1 2]][[3 255]]"},
        {"3xf32=1.5", "3xf32=1.5 1.5 1.5"},
        {"2xf64", "2xf64=0 0"},
        {"2x0xf32=", "2x0xf32="},
        {"f32=0.1", "f32=0.1"},
        {"4xf32=-0 NaN -inf 16777217", "4xf32=-0 nan -inf 16777216"},
        {"f32=1.00000005960464477539062500001", "f32=1.0000001"}, // rounded once
        {"2xf64=0.1 5e-324", "2xf64=0.1 4.94065645841247e-324"},
        {"2xf16=65504 0.1", "2xf16=6.55e+04 0.1"},
        {"bf16=3.14159", "bf16=3.14"},
        {"3xi1=true False 1", "3xi1=1 0 1"},
        {"2xi64=-9223372036854775808 +010", "2xi64=-9223372036854775808 10"},
        {"ui64=18446744073709551615", "ui64=18446744073709551615"},
        {"2xcomplex<f32>=(1,-2)", "2xcomplex<f32>=(1,-2) (1,-2)"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_reads_as(CASES[i][0], CASES[i][1]);
        assert_reads_as(CASES[i][1], CASES[i][1]);
    }
}

TEST(a_name_is_told_from_a_type) {
    static const char *const CASES[][2] = {
        {"x=f32=1", "x"}, {"batch['a=b']=2xi8", "batch['a=b']"}, {"i1=i1=1", "i1"}, {"f32=1", ""}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        SCOPED(NamedTensor) value = {0};
        ASSERT_OK(value_parse(CASES[i][0], &value, &error));
        assert_int_equal(value.name.size, strlen(CASES[i][1]));
    }
}

TEST(a_bad_value_is_refused_with_its_cause) {
    static const char *const CASES[][2] = {
        {"4xf32=1,2,3", "needs 4 numbers, but got 3"},
        {"f32=1,5", "needs 1 number, but got 2"},
        {"2x3xf32=[1,2][3,4][5,6]", "brackets hold 2 elements"},
        {"2x3x1xi8=[[[1],[2]],[[3],[4]],[[5],[6]]]", "brackets hold 2 elements"},
        {"i32=1.5", "'1.5' is not a number of type i32"},
        {"i8=128", "out of the range of i8"},
        {"ui64=-1", "out of the range of ui64"},
        {"i1=2", "out of the range of i1"},
        {"f32=1e39", "out of the range of f32"},
        {"f16=65520", "out of the range of f16"},
        {"4xfloat=1", "is not a tensor"},
        {"a.npy", "is not a tensor"},
        {"4294967296x4294967296xf32", "too large"},
        {"@/absent/a.npy", "/absent/a.npy"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        SCOPED(NamedTensor) value = {0};
        ASSERT_FAILS(value_parse(CASES[i][0], &value, &error), CASES[i][1]);
    }
}

TEST(printed_floats_read_back_to_the_same_bits) {
    static const ElementType TYPES[] = {ELEMENT_F16, ELEMENT_BF16, ELEMENT_F32, ELEMENT_F64};
    uint64_t bits = 1;
    for (size_t i = 0; i < 20000; i++) {
        bits = (bits * 6364136223846793005U) + 1442695040888963407U;
        uint64_t mixed = bits ^ (bits >> 32);
        HostTensor tensor = {{TYPES[i % COUNT_OF(TYPES)]}, &mixed};
        Error error;
        SCOPED(Buffer) text = {0};
        SCOPED(NamedTensor) value = {0};
        value_print(&tensor, &text);
        ASSERT_OK(value_parse(buffer_text(&text), &value, &error));
        if (!strstr(buffer_text(&text), "nan")) {
            assert_memory_equal(value.tensor.data, &mixed, host_tensor_bytes(&tensor).size);
        }
    }
}

static Status compare(const char *got_text, const char *expected_text, Error *error) {
    SCOPED(NamedTensor) got = {0};
    SCOPED(NamedTensor) expected = {0};
    TRY(value_parse(got_text, &got, error));
    TRY(value_parse(expected_text, &expected, error));
    return tolerance_check(&got.tensor, &expected.tensor, tolerance_for(&expected.tensor, -1),
                           error);
}

TEST(comparison_allows_rounding_and_nothing_more) {
    Error error;
    ASSERT_OK(compare("4xf32=1.00001 nan inf 1e-7", "4xf32=1 nan inf 0", &error));
    ASSERT_FAILS(compare("2xf32=1 2.01", "2xf32=1 2", &error), "element 1 is 2.01, but 2 was");
    ASSERT_FAILS(compare("f32=nan", "f32=1", &error), "1 of 1");
    ASSERT_FAILS(compare("f32=1e38", "f32=inf", &error), "1 of 1");
    ASSERT_FAILS(compare("3xf32=-1e30 -1e30 5", "3xf32=-1e30 -1e30 1", &error), "1 of 3");
    ASSERT_FAILS(compare("i64=9007199254740993", "i64=9007199254740992", &error), "1 of 1");
    ASSERT_FAILS(compare("complex<f32>=1 2", "complex<f32>=1 3", &error), "(1,2)");
    ASSERT_FAILS(compare("1xf32", "f32", &error), "1xf32");
}

// Reads a .npy file of version 1 with this header and data, and prints it.
static Status read_npy(const char *header, const char *data, size_t bytes, Buffer *text,
                       Error *error) {
    SCOPED(Buffer) file = {0};
    SCOPED(Buffer) storage = {0};
    buffer_append(&file, (uint8_t[]){0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, strlen(header), 0}, 10);
    buffer_append(&file, header, strlen(header));
    buffer_append(&file, data, bytes);
    HostTensor tensor;
    TRY(npy_parse(buffer_bytes(&file), &tensor, &storage, error));
    buffer_clear(text);
    value_print(&tensor, text);
    return STATUS_OK;
}

TEST(npy_files_are_read_in_any_order_of_axes_and_bytes) {
    Error error;
    SCOPED(Buffer) text = {0};
    ASSERT_OK(read_npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3, 2), }\n",
                       "\1\7\3\11\5\13\2\10\4\12\6\14", 12, &text, &error));
    assert_string_equal(buffer_text(&text), "2x3x2xui8=[[1 2][3 4][5 6]][[7 8][9 10][11 12]]");
    ASSERT_OK(read_npy("{\"shape\":(1L,),\"fortran_order\":False,\"descr\":\">c8\"}",
                       "\x3f\x80\0\0\xc0\0\0\0", 8, &text, &error));
    assert_string_equal(buffer_text(&text), "1xcomplex<f32>=(1,-2)");
    ASSERT_OK(read_npy("{'descr': '<V2', 'fortran_order': False, 'shape': ()}", "\xc0\x3f", 2,
                       &text, &error));
    assert_string_equal(buffer_text(&text), "bf16=1.5");
}

TEST(a_bad_npy_file_is_refused_with_its_cause) {
    static const char *const CASES[][2] = {
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}", "cut short"},
        {"{'descr': '<f2', 'fortran_order': False, 'shape': ()}", "too long"},
        {"{'descr': '|O', 'fortran_order': False, 'shape': ()}", "'|O'"},
        {"{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}", "structured array"},
        {"{'descr': '<f4', 'shape': ()}", "malformed"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", "malformed"},
        {"{'shape': (1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)}", "more than 16 dimensions"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        SCOPED(Buffer) text = {0};
        ASSERT_FAILS(read_npy(CASES[i][0], "abcd", 4, &text, &error), CASES[i][1]);
    }
}

TEST(files_give_values_raw_or_as_npy) {
    Error error;
    SCOPED(Arena) arena = {0};
    SCOPED(Folder) folder = folder_create();
    Path raw = folder_put(&folder, "a=b.bin", (Bytes){(const uint8_t *)"\0\1\377", 3});
    assert_reads_as(arena_format(&arena, "3xi8=@%s", raw.text), "3xi8=0 1 -1");
    assert_reads_as(arena_format(&arena, "m=3xi1=@%s", raw.text), "3xi1=0 1 1");
    Path npy = folder_path(&folder, "a=f32");
    ASSERT_OK(
        npy_write(npy.text, &(HostTensor){{ELEMENT_I16, 1, {2}}, (int16_t[]){-1, 2}}, &error));
    assert_reads_as(arena_format(&arena, "@%s", npy.text), "2xi16=-1 2");
    SCOPED(NamedTensor) short_one = {0};
    ASSERT_FAILS(value_parse(arena_format(&arena, "f32=@%s", raw.text), &short_one, &error),
                 "3 bytes");
    SCOPED(NamedTensor) typed = {0};
    ASSERT_FAILS(value_parse(arena_format(&arena, "66xi16=@%s", npy.text), &typed, &error),
                 "its own shape");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_read_and_print_as_documented),
        cmocka_unit_test(a_name_is_told_from_a_type),
        cmocka_unit_test(a_bad_value_is_refused_with_its_cause),
        cmocka_unit_test(printed_floats_read_back_to_the_same_bits),
        cmocka_unit_test(comparison_allows_rounding_and_nothing_more),
        cmocka_unit_test(npy_files_are_read_in_any_order_of_axes_and_bytes),
        cmocka_unit_test(a_bad_npy_file_is_refused_with_its_cause),
        cmocka_unit_test(files_give_values_raw_or_as_npy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
