#include <string.h>
#include <sys/resource.h>

#include "runner/program.h"
#include "tests/runner/support.h"

static const int32_t WEIGHT[] = {1, 2, 3, -4};
static const int32_t DERIVED[] = {35, 70, 105, -140};

// The sample plan with its parts, which a test may change before it opens the program.
typedef struct {
    Arena arena;
    Plan plan;
    Bytes variant;
    Bytes contents[SAMPLE_COPIED + 3];
    ProgramParts parts;
    Device *device;
    Program *program;
    HostTensor results[2];
} Sample;

static void sample_prepare(Sample *sample, DeviceOptions options) {
    Error error;
    sample->plan = sample_plan(&sample->arena);
    sample->variant = read_kernel(&sample->arena, "scale");
    sample->contents[SAMPLE_WEIGHT] = (Bytes){(const uint8_t *)WEIGHT, sizeof WEIGHT};
    sample->parts = (ProgramParts){&sample->plan, &sample->variant, sample->contents};
    ASSERT_OK(device_open("cpu", &options, &sample->device, &error));
}

static Status sample_call(Sample *sample, const int32_t *x, int64_t count,
                          const ProgramWatch *watch, Error *error) {
    if (!sample->program) {
        TRY(plan_verify(&sample->plan, error));
        TRY(program_open(sample->device, &sample->parts, &sample->program, error));
    }
    HostTensor input = {{ELEMENT_I32, 1, {count}}, x};
    return program_call(sample->program, &input, sample->results, watch, error);
}

static void Sample_release(Sample *sample) {
    OpenProgram_release(&sample->program);
    OpenDevice_release(&sample->device);
    Arena_release(&sample->arena);
}

TEST(one_program_serves_every_size_with_any_options) {
    static const DeviceOptions OPTIONS[] = {{1}, {3}, {2, .guard_pages = true}};
    static const int64_t COUNTS[] = {0, 5, 300007, 1, 0, 70000};
    for (size_t option = 0; option < COUNT_OF(OPTIONS); option++) {
        SCOPED(Sample) sample = {0};
        sample_prepare(&sample, OPTIONS[option]);
        int32_t *x = NEW_ARRAY(&sample.arena, int32_t, 300007);
        int32_t *tripled = NEW_ARRAY(&sample.arena, int32_t, 300007);
        for (int32_t call = 0; call < (int32_t)COUNT_OF(COUNTS); call++) {
            for (int32_t i = 0; i < COUNTS[call]; i++) {
                x[i] = i - call;
                tripled[i] = 3 * x[i];
            }
            Error error;
            ASSERT_OK(sample_call(&sample, x, COUNTS[call], NULL, &error));
            assert_int_equal(sample.results[0].type.dims[0], COUNTS[call]);
            assert_memory_equal(sample.results[0].data, tripled, (size_t)COUNTS[call] * 4);
            assert_memory_equal(sample.results[1].data, DERIVED, sizeof DERIVED);
        }
    }
}

TEST(calls_in_the_steady_state_touch_no_new_pages) {
    Error error;
    SCOPED(Sample) sample = {0};
    sample_prepare(&sample, (DeviceOptions){1});
    int32_t *x = NEW_ARRAY(&sample.arena, int32_t, 200000);
    struct rusage before;
    struct rusage after;
    ASSERT_OK(sample_call(&sample, x, 200000, NULL, &error));
    // AddressSanitizer moves stack frames through a region of its own, which this warms.
    for (int call = 0; call < 20000; call++) {
        ASSERT_OK(sample_call(&sample, x, 1, NULL, &error));
    }
    getrusage(RUSAGE_SELF, &before);
    for (int call = 0; call < 200; call++) {
        ASSERT_OK(sample_call(&sample, x, 200000 - call, NULL, &error));
    }
    getrusage(RUSAGE_SELF, &after);
    assert_in_range(after.ru_minflt - before.ru_minflt, 0, 50);
}

TEST(a_refused_call_says_why_and_spoils_nothing) {
    Error error;
    SCOPED(Sample) sample = {0};
    sample_prepare(&sample, (DeviceOptions){0});
    ASSERT_FAILS(sample_call(&sample, WEIGHT, 1000001, NULL, &error),
                 "line 3: 1000001 is not below 1000000 {2}");
    HostTensor wrong = {{ELEMENT_F32, 1, {4}}, WEIGHT};
    ASSERT_FAILS(program_call(sample.program, &wrong, sample.results, NULL, &error),
                 "input 0 (x) must be ?xi32, but is 4xf32");
    ASSERT_OK(sample_call(&sample, WEIGHT, 2, NULL, &error));
    assert_memory_equal(sample.results[0].data, ((int32_t[]){3, 6}), 8);
}

TEST(a_view_outside_its_buffer_stops_the_call) {
    static const int64_t OFFSETS[] = {1, -1, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < COUNT_OF(OFFSETS); i++) {
        Error error;
        SCOPED(Sample) sample = {0};
        sample_prepare(&sample, (DeviceOptions){0});
        sample.plan.steps.items[5].views.items[1].offset =
            plan_add_register(&sample.arena, &sample.plan, OFFSETS[i]);
        ASSERT_FAILS(sample_call(&sample, WEIGHT, 4, NULL, &error), "of buffer 4, which has 16");
    }
}

// The value of a = b OP c, which an assertion that always fails shows.
static Status compute(PlanOp op, int64_t b, int64_t c, Error *error) {
    SCOPED(Sample) sample = {0};
    sample_prepare(&sample, (DeviceOptions){1});
    PlanStep *steps = sample.plan.steps.items;
    steps[0] = (PlanStep){op, steps[1].scalars.items[0]};
    steps[0].b = plan_add_register(&sample.arena, &sample.plan, b);
    steps[0].c = plan_add_register(&sample.arena, &sample.plan, c);
    steps[1].message = "<{0}>";
    return sample_call(&sample, NULL, 0, NULL, error);
}

TEST(arithmetic_rounds_down_and_never_traps) {
    Error error;
    ASSERT_FAILS(compute(PLAN_DIVIDE, -7, 2, &error), "<-4>");
    ASSERT_FAILS(compute(PLAN_MODULO, -7, 3, &error), "<2>");
    ASSERT_FAILS(compute(PLAN_DIVIDE, 7, 0, &error), "<7>");
    ASSERT_FAILS(compute(PLAN_MODULO, INT64_MIN, -1, &error), "<0>");
    ASSERT_FAILS(compute(PLAN_MINIMUM, -7, 2, &error), "<-7>");
    ASSERT_FAILS(compute(PLAN_MAXIMUM, -7, 2, &error), "<2>");
    ASSERT_FAILS(compute(PLAN_EQUAL, 2, 2, &error), "<1>");
    ASSERT_FAILS(compute(PLAN_ADD, INT64_MAX, 1, &error), "64 bits");
    ASSERT_FAILS(compute(PLAN_MULTIPLY, INT64_MAX, 2, &error), "64 bits");
}

static void keep_line(void *context, const char *line) {
    buffer_format(context, "%s\n", line);
}

TEST(a_loop_runs_as_often_as_an_input_says_and_is_traced_and_counted) {
    Error error;
    SCOPED(Sample) sample = {0};
    sample_prepare(&sample, (DeviceOptions){0});
    Plan *plan = &sample.plan;
    Register left = plan_add_register(&sample.arena, plan, 0);
    Register one = plan_add_register(&sample.arena, plan, 1);
    PlanStep dispatch = plan->steps.items[5];
    PlanStep read = {PLAN_READ, left, .number = ELEMENT_I8, .views = dispatch.views};
    read.views.count = 1;
    PUSH(&sample.arena, &plan->steps, read);
    PUSH(&sample.arena, &plan->steps, (PlanStep){PLAN_JUMP_IF_ZERO, left, .number = 12});
    PUSH(&sample.arena, &plan->steps, dispatch);
    PUSH(&sample.arena, &plan->steps, (PlanStep){PLAN_ADD, left, left, one});
    PUSH(&sample.arena, &plan->steps, (PlanStep){PLAN_JUMP, .number = 8});
    SCOPED(Buffer) trace = {0};
    ProgramUsage usage[2] = {0};
    ASSERT_OK(sample_call(&sample, (int32_t[]){-5}, 1, &(ProgramWatch){keep_line, &trace, usage},
                          &error));
    assert_int_equal(usage[0].count, 1 + 5);
    assert_int_equal(usage[1].view_bytes, 2 * sizeof DERIVED);
    assert_non_null(strstr(buffer_text(&trace), "8  jump_if_zero @12 -3\n"));
}

static Status keep_derived(void *context, int32_t buffer, Bytes contents, Error *error) {
    assert_int_equal(buffer, SAMPLE_DERIVED);
    buffer_append(context, contents.data, contents.size);
    return buffer_status(context, error);
}

TEST(a_derived_buffer_that_is_known_needs_no_weight) {
    Error error;
    SCOPED(Buffer) kept = {0};
    SCOPED(Sample) sample = {0};
    sample_prepare(&sample, (DeviceOptions){0});
    buffer_append(&kept, "", 1); // so that what follows is misaligned
    ASSERT_OK(program_derive(sample.device, &sample.parts, keep_derived, &kept, &error));
    assert_int_equal(kept.size, 1 + sizeof DERIVED);
    sample.contents[SAMPLE_WEIGHT] = (Bytes){0};
    ASSERT_FAILS(sample_call(&sample, NULL, 0, NULL, &error), "('w') takes 16 bytes, and has 0");
    sample.contents[SAMPLE_DERIVED] = (Bytes){kept.data + 1, sizeof DERIVED};
    ASSERT_OK(sample_call(&sample, NULL, 0, NULL, &error));
    assert_memory_equal(sample.results[1].data, DERIVED, sizeof DERIVED);
}

static void clear_spent(void *owner, int32_t buffer, Bytes contents) {
    (void)owner;
    (void)buffer;
    memset((void *)contents.data, 0, contents.size);
}

TEST(weights_that_are_spent_or_copied_are_not_read_again) {
    for (int32_t given = SAMPLE_WEIGHT; given <= SAMPLE_DERIVED; given += 2) {
        Error error;
        SCOPED(Sample) sample = {0};
        sample_prepare(&sample, (DeviceOptions){0});
        const int32_t *original = given == SAMPLE_WEIGHT ? WEIGHT : DERIVED;
        uint8_t *copy = arena_copy(&sample.arena, original, sizeof WEIGHT);
        sample.contents[given] = (Bytes){copy, sizeof WEIGHT};
        sample.parts.spent = clear_spent;
        sample.parts.copies_weights = true;
        ASSERT_OK(sample_call(&sample, NULL, 0, NULL, &error));
        assert_int_equal(copy[0], 0);
        assert_memory_equal(sample.results[1].data, DERIVED, sizeof DERIVED);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_program_serves_every_size_with_any_options),
        cmocka_unit_test(calls_in_the_steady_state_touch_no_new_pages),
        cmocka_unit_test(a_refused_call_says_why_and_spoils_nothing),
        cmocka_unit_test(a_view_outside_its_buffer_stops_the_call),
        cmocka_unit_test(arithmetic_rounds_down_and_never_traps),
        cmocka_unit_test(a_loop_runs_as_often_as_an_input_says_and_is_traced_and_counted),
        cmocka_unit_test(a_derived_buffer_that_is_known_needs_no_weight),
        cmocka_unit_test(weights_that_are_spent_or_copied_are_not_read_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
