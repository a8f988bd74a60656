#include <string.h>

#include "tests/runner/support.h"

TEST(a_plan_survives_encoding) {
    Error error;
    SCOPED(Arena) arena = {0};
    Plan plan = sample_plan_with_state(&arena);
    plan_add_register(&arena, &plan, INT64_MIN);
    SCOPED(Buffer) bytes = {0};
    plan_encode(&plan, &bytes);
    Plan decoded;
    ASSERT_OK(plan_decode(&arena, buffer_bytes(&bytes), &decoded, &error));
    memset(bytes.data, 0, bytes.size);
    SCOPED(Buffer) before = {0};
    SCOPED(Buffer) after = {0};
    plan_print(&plan, &before);
    plan_print(&decoded, &after);
    assert_string_equal(buffer_text(&before), buffer_text(&after));
    assert_non_null(strstr(buffer_text(&after),
                           "dispatch e0 scale tiles=r0 scratch=4 b0[0 +r1] b4[0 +r1]! (1)"));
    assert_non_null(strstr(buffer_text(&after), "state s0 b0 -> b4, grows along axis 0, spare r"));
    assert_true(decoded.states.items[0].awaits_checks);
    assert_memory_equal(decoded.buffers.items[plan.buffers.count - 1].data, "abc", 3);
    assert_true(decoded.registers.items[plan.registers.count - 1] == INT64_MIN);
}

TEST(a_plan_that_is_cut_short_or_newer_is_refused) {
    Error error;
    SCOPED(Arena) arena = {0};
    Plan plan = sample_plan(&arena);
    SCOPED(Buffer) bytes = {0};
    plan_encode(&plan, &bytes);
    for (size_t size = 0; size < bytes.size; size++) {
        ASSERT_FAILS(plan_decode(&arena, (Bytes){bytes.data, size}, &plan, &error), "plan");
    }
    bytes.data[8] = 2 * 60; // the version, in zigzag form
    ASSERT_FAILS(plan_decode(&arena, buffer_bytes(&bytes), &plan, &error),
                 "format version 60, and croft");
    assert_non_null(strstr(error.message, "runs version"));
}

TEST(older_formats_lack_the_last_lists) {
    Error error;
    SCOPED(Arena) arena = {0};
    Plan plan = sample_plan(&arena);
    SCOPED(Buffer) bytes = {0};
    plan_encode(&plan, &bytes);
    for (uint8_t version = 3; version >= 2; version--) {
        bytes.data[8] = 2 * version;
        ASSERT_FAILS(plan_decode(&arena, buffer_bytes(&bytes), &plan, &error), "malformed");
        bytes.size--;
        ASSERT_OK(plan_decode(&arena, buffer_bytes(&bytes), &plan, &error));
    }
}

#define ASSERT_REFUSED(change, words)                    \
    do {                                                 \
        Plan plan = sample_plan_with_state(&arena);      \
        change;                                          \
        ASSERT_FAILS(plan_verify(&plan, &error), words); \
    } while (0)

TEST(the_verifier_refuses_each_kind_of_fault) {
    Error error;
    SCOPED(Arena) arena = {0};
    ASSERT_REFUSED(plan.steps.items[0].c = 99, "step 0: there is no register 99");
    ASSERT_REFUSED(plan.steps.items[1].scalars.items[1] = -1, "no register -1");
    ASSERT_REFUSED(plan.steps.items[4].number = SAMPLE_WEIGHT, "only work and result");
    ASSERT_REFUSED(plan.steps.items[5].number = 1, "no executable 1");
    ASSERT_REFUSED(plan.steps.items[5].views.items[0].written = true, "read-only");
    ASSERT_REFUSED(plan.steps.items[6].views.items[1] = (PlanView){SAMPLE_INPUT}, "read-only");
    ASSERT_REFUSED(plan.steps.items[6].views.count = 1, "number of views");
    ASSERT_REFUSED(plan.steps.items[0] = ((PlanStep){PLAN_JUMP, .number = 8}), "no step 8");
    ASSERT_REFUSED(plan.results.items[1].buffer = SAMPLE_SCALED, "result 1: its buffer is shared");
    ASSERT_REFUSED(plan.initializers.count = 1, "nothing fills");
    ASSERT_REFUSED(plan.initializers.items[1] = plan.initializers.items[0], "not its own");
    ASSERT_REFUSED(plan.initializers.items[0].views.items[0].buffer = SAMPLE_INPUT, "no contents");
    ASSERT_REFUSED(plan.steps.items[3].number = 1, "step 3: there is no state 1");
    ASSERT_REFUSED(plan.states.items[0].input = 1, "state 0: there is no input 1");
    ASSERT_REFUSED(plan.states.items[0].result = -1, "no result -1");
    ASSERT_REFUSED(plan.states.items[0].axis = 1, "no axis 1");
    ASSERT_REFUSED(plan.states.items[0].input_spare = 99, "no register 99");
    ASSERT_REFUSED(plan.states.items[0].result_spare = 99, "no register 99");
    ASSERT_REFUSED(plan.results.items[0].type.element = ELEMENT_I8, "another element or rank");
    ASSERT_REFUSED(PUSH(&arena, &plan.states, ((PlanState){.result = 1})), "in an earlier state");
    ASSERT_REFUSED(PUSH(&arena, &plan.row_axes, 0), "not one for each port");
    int32_t axes[] = {0, PLAN_NO_AXIS, 5};
    ASSERT_REFUSED(plan.row_axes = ((__typeof__(plan.row_axes)){axes, 3}),
                   "rows 2: there is no axis");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_survives_encoding),
        cmocka_unit_test(a_plan_that_is_cut_short_or_newer_is_refused),
        cmocka_unit_test(older_formats_lack_the_last_lists),
        cmocka_unit_test(the_verifier_refuses_each_kind_of_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
