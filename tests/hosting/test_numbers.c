// Floats as JSON: whatever is printed reads back as it was.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "artifacts/message.h"
#include "hosting/protocol/numbers.h"

// Through Jansson, which is strict about the grammar, and through a double, as clients read it.
static void check_round_trip(ElementType type, uint64_t bits) {
    if (!isfinite(element_to_double(type, bits))) {
        return;
    }
    SCOPED(Buffer) text = {0};
    numbers_print_element(&(HostTensor){{type}, &bits}, 0, &text);
    SCOPED(Json) json = json_loads(buffer_text(&text), JSON_DECODE_ANY, NULL);
    if (!json_is_real(json) || element_from_double(type, json_real_value(json)) != bits) {
        fail_msg("%s %a is printed as %s", element_info(type)->name, element_to_double(type, bits),
                 buffer_text(&text));
    }
}

static void every_16_bit_float_reads_back(void **state) {
    (void)state;
    for (uint64_t bits = 0; bits <= UINT16_MAX; bits++) {
        check_round_trip(ELEMENT_F16, bits);
        check_round_trip(ELEMENT_BF16, bits);
    }
}

static void f32_reads_back_across_its_range_and_beside_each_power_of_ten(void **state) {
    (void)state;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 9973) {
        check_round_trip(ELEMENT_F32, bits);
    }
    for (int power = -44; power <= 38; power++) {
        for (uint64_t step = 0; step < 7; step++) {
            check_round_trip(ELEMENT_F32,
                             element_from_double(ELEMENT_F32, exp10(power)) + step - 3);
        }
    }
}

static void floats_are_spelled_as_python_reads_them(void **state) {
    (void)state;
    float values[] = {0.5F, -3, 100, 0.001953125F, 1e10F, -0.0F, NAN, -INFINITY, 0x1p-20F};
    SCOPED(Buffer) text = {0};
    numbers_print(&(HostTensor){{ELEMENT_F32, 1, {COUNT_OF(values)}}, values}, &text);
    assert_string_equal(buffer_text(&text),
                        "[0.5,-3.0,100.0,0.001953125,1.0e10,-0.0,NaN,-Infinity,9.53674316e-07]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_16_bit_float_reads_back),
        cmocka_unit_test(f32_reads_back_across_its_range_and_beside_each_power_of_ten),
        cmocka_unit_test(floats_are_spelled_as_python_reads_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
