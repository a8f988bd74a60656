// Records: how they are listed, checked and stored. tests/random checks their results.
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "compiler/import/import.h"
#include "compiler/schedule/alternatives.h"
#include "compiler/variant.h"
#include "runner/program.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define ASSERT_OK(call) assert_string_equal((call) == STATUS_OK ? "" : error.message, "")

#define ROW_SUMS(input, result)                                                        \
    "func.func @main(%x: " input ") -> " result " {\n"                                 \
    "  %zero = stablehlo.constant dense<0> : tensor<i32>\n"                            \
    "  %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions " \
    "= [1] : (" input ", tensor<i32>) -> " result "\n  return %y : " result "\n}"

static const char SUMS[] = ROW_SUMS("tensor<300x500xi32>", "tensor<300xi32>");
static const char DYNAMIC_SUMS[] = ROW_SUMS("tensor<?x?xi32>", "tensor<?xi32>");

static const char GEMM[] =
    "func.func @main(%a: tensor<100x256xf32>, %b: tensor<256x96xf32>) -> tensor<100x96xf32> {\n"
    "  %y = stablehlo.dot %a, %b : (tensor<100x256xf32>, tensor<256x96xf32>) -> "
    "tensor<100x96xf32>\n"
    "  return %y : tensor<100x96xf32>\n}";

static const char TRANSPOSE[] =
    "func.func @main(%x: tensor<200x300xf32>) -> tensor<300x200xf32> {\n"
    "  %y = stablehlo.transpose %x, dims = [1, 0] : (tensor<200x300xf32>) -> tensor<300x200xf32>\n"
    "  return %y : tensor<300x200xf32>\n}";

// Subtracts the sums along dimension 1, which are broadcast to the `others`.
#define CENTRE(input, sums, others)                                                       \
    "func.func @main(%x: " input ") -> " input " {\n"                                     \
    "  %zero = stablehlo.constant dense<0.0> : tensor<f32>\n"                             \
    "  %s = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions "    \
    "= [1] : (" input ", tensor<f32>) -> " sums "\n"                                      \
    "  %b = stablehlo.broadcast_in_dim %s, dims = " others " : (" sums ") -> " input "\n" \
    "  %y = stablehlo.subtract %x, %b : " input "\n  return %y : " input "\n}"

static const char CENTRED_ROWS[] = CENTRE("tensor<256x384xf32>", "tensor<256xf32>", "[0]");
static const char LONG_ROWS[] =
    CENTRE("tensor<128x250x2000xf32>", "tensor<128x2000xf32>", "[0, 2]");

static const char *const PROGRAMS[] = {SUMS, DYNAMIC_SUMS, GEMM, TRANSPOSE, CENTRED_ROWS};

// A program, sharded with `record` for the first of its executables.
typedef struct {
    Arena arena;
    Model model;
    Target target;
    const char *record;
    const char *(*find)(void *build, Bytes executable); // NULL, or what gives records instead
    Shard shard;
} Build;

static void Build_release(Build *build) {
    Model_release(&build->model);
    Arena_release(&build->arena);
}

static const char *give_once(void *context, Bytes executable) {
    (void)executable;
    Build *build = context;
    const char *record = build->record;
    build->record = NULL;
    return record;
}

static Status shard(Build *build, const char *program, const char *target, const char *record,
                    Error *error) {
    Graph *graph = NULL;
    build->record = record;
    TRY(target_parse(target, &build->target, error));
    TRY(model_parse("test.mlir", bytes_of_text(program), &build->model, error));
    TRY(model_import(&build->model, "main", &build->arena, &graph, error));
    TRY(compiler_shard(graph, &build->target,
                       &(StoredSchedules){build->find ? build->find : give_once, build}, NULL,
                       &build->shard, error));
    return plan_verify(&build->shard.plan, error);
}

static Executable executable_of(Build *build, int number) {
    Executable executable;
    Error error;
    ASSERT_OK(
        executable_parse(&build->arena, build->shard.executables[number], &executable, &error));
    return executable;
}

static const char *text_of(Build *build, const Decisions *decisions, bool with_guesses) {
    Settings settings = decisions_record(&build->arena, decisions, with_guesses);
    return settings_text(&build->arena, &settings);
}

// The whole record that `record` stands for.
static const char *completed(Build *build, const Executable *executable, const Target *target,
                             const char *record) {
    Schedule schedule;
    Error error;
    ASSERT_OK(schedule_plan(executable, target, record, &schedule, &error));
    return text_of(build, &schedule.decisions, true);
}

static Bytes variant_of(Build *build, int number) {
    SCOPED(Buffer) code = {0};
    Target demands;
    Error error;
    ASSERT_OK(compiler_variant(build->shard.executables[number], &build->target, NULL, &code,
                               &demands, &error));
    return buffer_keep(&code, &build->arena);
}

static bool same_bytes(Bytes a, Bytes b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static void check_alternatives(Build *build, const Executable *executable) {
    Alternatives listed = alternatives_list(executable, &build->target, 24);
    Alternatives fewer = alternatives_list(executable, &build->target, 3);
    assert_int_equal(fewer.count, 3);
    assert_string_equal(text_of(build, &listed.items[0], false), "");
    for (int i = 0; i < listed.count; i++) {
        const char *whole = text_of(build, &listed.items[i], true);
        const char *changes = text_of(build, &listed.items[i], false);
        assert_string_equal(completed(build, executable, &build->target, whole), whole);
        assert_string_equal(completed(build, executable, &build->target, changes), whole);
        for (int j = 0; j < i; j++) {
            assert_string_not_equal(text_of(build, &listed.items[j], true), whole);
        }
        if (i < fewer.count) {
            assert_string_equal(text_of(build, &fewer.items[i], true), whole);
        }
    }
}

TEST(alternatives_start_with_the_guess_and_are_distinct_records_that_read_back) {
    static const char *const TARGETS[] = {"x86-64-v3", "x86-64-v4", "vulkan", "vulkan+software"};
    for (size_t i = 0; i < COUNT_OF(PROGRAMS) * COUNT_OF(TARGETS); i++) {
        SCOPED(Build) build = {0};
        Error error;
        ASSERT_OK(shard(&build, PROGRAMS[i / COUNT_OF(TARGETS)], TARGETS[i % COUNT_OF(TARGETS)],
                        NULL, &error));
        Executable executable = executable_of(&build, 0);
        check_alternatives(&build, &executable);
    }
}

TEST(the_first_alternative_on_any_gpu_is_what_a_software_driver_gets) {
    for (size_t i = 0; i < COUNT_OF(PROGRAMS); i++) {
        SCOPED(Build) build = {0};
        Error error;
        ASSERT_OK(shard(&build, PROGRAMS[i], "vulkan", NULL, &error));
        Executable executable = executable_of(&build, 0);
        Target software = build.target;
        target_add(&software, FEATURE_SOFTWARE);
        Alternatives listed = alternatives_list(&executable, &build.target, 2);
        assert_int_equal(listed.count, 2);
        assert_string_equal(text_of(&build, &listed.items[1], true),
                            completed(&build, &executable, &software, NULL));
    }
}

TEST(a_stored_record_gives_another_digest_and_variant) {
    static const char *const CASES[][2] = {{"x86-64-v3", "task_blocks=25"},
                                           {"vulkan", "workgroup=64"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        SCOPED(Build) plain = {0};
        SCOPED(Build) tuned = {0};
        Error error;
        ASSERT_OK(shard(&plain, SUMS, CASES[i][0], NULL, &error));
        ASSERT_OK(shard(&tuned, SUMS, CASES[i][0], CASES[i][1], &error));
        Digest digest = digest_of(tuned.shard.executables[0]);
        assert_true(digest_equal(&digest, &tuned.shard.plan.executables.items[0].digest));
        assert_false(digest_equal(&digest, &plain.shard.plan.executables.items[0].digest));
        assert_non_null(strstr(executable_of(&tuned, 0).schedule, CASES[i][1]));
        assert_false(same_bytes(variant_of(&plain, 0), variant_of(&tuned, 0)));
    }
}

TEST(a_record_of_the_guesses_shares_the_plain_executable) {
    SCOPED(Build) plain = {0};
    SCOPED(Build) stored = {0};
    Error error;
    ASSERT_OK(shard(&plain, GEMM, "vulkan", NULL, &error));
    Executable executable = executable_of(&plain, 0);
    ASSERT_OK(shard(&stored, GEMM, "vulkan", completed(&plain, &executable, &plain.target, NULL),
                    &error));
    assert_true(same_bytes(plain.shard.executables[0], stored.shard.executables[0]));
}

TEST(a_record_that_does_not_apply_is_refused_with_the_reason) {
    static const char *const CASES[][4] = {
        {SUMS, "x86-64-v3", "lanes=16", "lanes cannot be 16; it can be 8, 4"},
        {SUMS, "x86-64-v3", "task_blocks=0", "task_blocks cannot be 0"},
        {SUMS, "x86-64-v3", "task_blocks=99999999999999999999", "task_blocks cannot be 9999"},
        {SUMS, "x86-64-v3", "kind=gemm", "kind cannot be gemm; it can be nest"},
        {SUMS, "x86-64-v3", "workgroup=64", "it has no workgroup"},
        {SUMS, "x86-64-v3", "vector_axis=i0 spaced_rows=yes", "it has no spaced_rows"},
        {SUMS, "x86-64-v3", "lanes=4 lanes=8", "sets lanes twice"},
        {SUMS, "x86-64-v3", "lanes=4 rows", "setting 2 of the schedule is not NAME=VALUE"},
        {SUMS, "x86-64-v3", "lanes=\033[2J", "setting 1 of the schedule is not NAME=VALUE"},
        {SUMS, "vulkan", "workgroup=1024", "workgroup cannot be 1024"},
        {SUMS, "vulkan", "workgroup=32 reducers=64", "reducers cannot be 64"},
        {LONG_ROWS, "vulkan+binding_bytes=1073741824", "workgroup=32 0.lanes=1 1.lanes=1",
         "longer than a driver allows"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        SCOPED(Build) build = {0};
        Error error = {0};
        Status status = shard(&build, CASES[i][0], CASES[i][1], CASES[i][2], &error);
        assert_string_equal(strstr(error.message, CASES[i][3]) ? CASES[i][3] : error.message,
                            CASES[i][3]);
        assert_int_equal(status, STATUS_INVALID);
    }
}

static void check_row_sums(Build *build, Program *program, int64_t length) {
    enum { ROWS = 100 };
    int32_t *x = NEW_ARRAY(&build->arena, int32_t, ROWS *length);
    int32_t sums[ROWS] = {0};
    for (int64_t i = 0; i < ROWS * length; i++) {
        x[i] = (int32_t)(i % 13);
        sums[i / length] += x[i];
    }
    HostTensor result;
    Error error;
    ASSERT_OK(program_call(program, &(HostTensor){{ELEMENT_I32, 2, {ROWS, length}}, x}, &result,
                           NULL, &error));
    assert_memory_equal(result.data, sums, sizeof sums);
}

static const char *give_one_reducer(void *context, Bytes text) {
    Build *build = context;
    Executable executable;
    Schedule schedule;
    Error error;
    ASSERT_OK(executable_parse(&build->arena, text, &executable, &error));
    bool applies =
        schedule_plan(&executable, &build->target, "reducers=1", &schedule, &error) == STATUS_OK;
    return applies ? "reducers=1" : NULL;
}

// Lavapipe ends a loop after 65,535 trips.
TEST(a_stored_schedule_leaves_the_sizes_that_it_cannot_run_to_the_guess) {
    SCOPED(Build) build = {.find = give_one_reducer};
    Error error;
    ASSERT_OK(shard(&build, DYNAMIC_SUMS, "vulkan", NULL, &error));
    const Plan *plan = &build.shard.plan;
    Bytes *variants = NEW_ARRAY(&build.arena, Bytes, plan->executables.count);
    for (int i = 0; i < plan->executables.count; i++) {
        variants[i] = variant_of(&build, i);
    }
    assert_non_null(executable_of(&build, 0).schedule);
    SCOPED(OpenDevice) device = NULL;
    SCOPED(OpenProgram) program = NULL;
    ASSERT_OK(device_open("vulkan", &(DeviceOptions){0}, &device, &error));
    Bytes *contents = NEW_ARRAY(&build.arena, Bytes, plan->buffers.count);
    ASSERT_OK(program_open(device, &(ProgramParts){plan, variants, contents}, &program, &error));
    check_row_sums(&build, program, 500);
    check_row_sums(&build, program, 70000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(alternatives_start_with_the_guess_and_are_distinct_records_that_read_back),
        cmocka_unit_test(the_first_alternative_on_any_gpu_is_what_a_software_driver_gets),
        cmocka_unit_test(a_stored_record_gives_another_digest_and_variant),
        cmocka_unit_test(a_record_of_the_guesses_shares_the_plain_executable),
        cmocka_unit_test(a_record_that_does_not_apply_is_refused_with_the_reason),
        cmocka_unit_test(a_stored_schedule_leaves_the_sizes_that_it_cannot_run_to_the_guess),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
