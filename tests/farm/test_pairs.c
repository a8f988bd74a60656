// When tuning takes one schedule to be faster than another.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tester/pairs.h"

static bool wins(const double (*times)[2], int count) {
    Pairs pairs = {0};
    for (int i = 0; i < count; i++) {
        pairs_add(&pairs, times[i][0], times[i][1]);
    }
    return pairs_compare(&pairs).wins;
}

static void a_steady_gain_wins_once_it_has_been_seen_three_times(void **state) {
    (void)state;
    const double times[][2] = {{10, 9.5}, {10.1, 9.5}, {10, 9.6}};
    assert_false(wins(times, 2));
    assert_true(wins(times, 3));
}

static void the_same_gain_loses_in_noise(void **state) {
    (void)state;
    assert_false(
        wins((const double[][2]){{10, 9.5}, {12, 9.5}, {10, 9.9}, {13, 9.4}, {9.6, 9.5}}, 5));
}

static void a_machine_that_slows_down_hides_no_gain(void **state) {
    (void)state;
    assert_true(wins((const double[][2]){{10, 9}, {20, 18}, {15, 13.4}, {30, 27.2}}, 4));
}

static void a_gain_that_the_quietest_timing_lacks_is_none(void **state) {
    (void)state;
    assert_false(wins((const double[][2]){{8, 10}, {20, 10}, {20, 10}, {20, 10}, {20, 10}}, 5));
}

static void a_gain_under_one_percent_is_none(void **state) {
    (void)state;
    assert_false(wins((const double[][2]){{10, 9.95}, {10, 9.95}, {10, 9.95}}, 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_steady_gain_wins_once_it_has_been_seen_three_times),
        cmocka_unit_test(the_same_gain_loses_in_noise),
        cmocka_unit_test(a_machine_that_slows_down_hides_no_gain),
        cmocka_unit_test(a_gain_that_the_quietest_timing_lacks_is_none),
        cmocka_unit_test(a_gain_under_one_percent_is_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
