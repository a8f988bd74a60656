// Records: how they are listed, checked and stored, and that each decision keeps the results.
// tests/random draws combinations of them.
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "compiler/graph/scalar.h"
#include "compiler/import/import.h"
#include "compiler/schedule/alternatives.h"
#include "compiler/variant.h"
#include "runner/cpu/processor.h"
#include "runner/program.h"
#include "tests/random.h"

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
    "func.func @main(%a: tensor<37x72xf32>, %b: tensor<72x44xf32>) -> tensor<37x44xf32> {\n"
    "  %y = stablehlo.dot %a, %b : (tensor<37x72xf32>, tensor<72x44xf32>) -> "
    "tensor<37x44xf32>\n"
    "  return %y : tensor<37x44xf32>\n}";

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

static const char SCATTER[] =
    "!t = tensor<9x14x24xf32>\n"
    "!u = tensor<9x14x20xf32>\n"
    "func.func @main(%x: !t, %at: tensor<9x1xi32>, %u: !u) -> !t {\n"
    "  %y = \"stablehlo.scatter\"(%x, %at, %u) ({\n"
    "  ^bb0(%a: tensor<f32>, %b: tensor<f32>):\n"
    "    %s = stablehlo.add %a, %b : tensor<f32>\n"
    "    stablehlo.return %s : tensor<f32>\n"
    "  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1, 2],\n"
    "      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}\n"
    "    : (!t, tensor<9x1xi32>, !u) -> !t\n"
    "  return %y : !t\n}";

static const char POOL[] =
    "!t = tensor<11x13x20xf32>\n"
    "func.func @main(%x: !t) -> !t {\n"
    "  %zero = stablehlo.constant dense<0.0> : tensor<f32>\n"
    "  %y = \"stablehlo.reduce_window\"(%x, %zero) ({\n"
    "  ^bb0(%a: tensor<f32>, %b: tensor<f32>):\n"
    "    %s = stablehlo.add %a, %b : tensor<f32>\n"
    "    stablehlo.return %s : tensor<f32>\n"
    "  }) {window_dimensions = array<i64: 3, 3, 1>,\n"
    "      padding = dense<[[1, 1], [1, 1], [0, 0]]> : tensor<3x2xi64>} : (!t, tensor<f32>) -> !t\n"
    "  return %y : !t\n}";

// Its scores lie so far apart that every weight is 0 or 1. Query N sees the keys up to N + `past`.
#define ATTENTION(queries, keys, past)                                                     \
    "!q = tensor<" queries "x12xf32>\n!k = tensor<" keys "x12xf32>\n!r = tensor<" queries  \
    "xf32>\n"                                                                              \
    "!s = tensor<" queries "x" keys "xf32>\n!i = tensor<" queries "x" keys "xi32>\n"       \
    "!b = tensor<" queries "x" keys "xi1>\n"                                               \
    "func.func @main(%q: !q, %k: !k, %v: !k) -> !q {\n"                                    \
    "  %zero = stablehlo.constant dense<0.0> : tensor<f32>\n"                              \
    "  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>\n"                      \
    "  %masked = stablehlo.constant dense<0xFF800000> : !s\n"                              \
    "  %scale = stablehlo.constant dense<200.0> : !s\n"                                    \
    "  %past = stablehlo.constant dense<" past "> : !i\n"                                  \
    "  %query = stablehlo.iota dim = 0 : !i\n  %key = stablehlo.iota dim = 1 : !i\n"       \
    "  %last = stablehlo.add %query, %past : !i\n"                                         \
    "  %seen = stablehlo.compare LE, %key, %last : (!i, !i) -> !b\n"                       \
    "  %p = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (!q, !k) -> !s\n" \
    "  %scaled = stablehlo.multiply %p, %scale : !s\n"                                     \
    "  %s = stablehlo.select %seen, %scaled, %masked : !b, !s\n"                           \
    "  %m = stablehlo.reduce(%s init: %least) applies stablehlo.maximum\n"                 \
    "      across dimensions = [1] : (!s, tensor<f32>) -> !r\n"                            \
    "  %most = stablehlo.broadcast_in_dim %m, dims = [0] : (!r) -> !s\n"                   \
    "  %lowered = stablehlo.subtract %s, %most : !s\n"                                     \
    "  %e = stablehlo.exponential %lowered : !s\n"                                         \
    "  %t = stablehlo.reduce(%e init: %zero) applies stablehlo.add\n"                      \
    "      across dimensions = [1] : (!s, tensor<f32>) -> !r\n"                            \
    "  %total = stablehlo.broadcast_in_dim %t, dims = [0] : (!r) -> !s\n"                  \
    "  %w = stablehlo.divide %e, %total : !s\n"                                            \
    "  %y = stablehlo.dot %w, %v : (!s, !k) -> !q\n"                                       \
    "  return %y : !q\n}"
static const char PREFILL[] = ATTENTION("70", "200", "100");
static const char DECODE[] = ATTENTION("5", "600", "550");

static const char *const PROGRAMS[] = {SUMS,    DYNAMIC_SUMS, GEMM,    TRANSPOSE, CENTRED_ROWS,
                                       SCATTER, POOL,         PREFILL, DECODE};

// A program, sharded with `record` for one of its executables.
typedef struct {
    Arena arena;
    Model model;
    Target target;
    const char *record;
    int skipped;                                        // executables before the one that gets it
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
    return build->skipped-- == 0 ? build->record : NULL;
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

static void open_program(Build *build, Device *device, Program **program) {
    const Plan *plan = &build->shard.plan;
    Bytes *variants = NEW_ARRAY(&build->arena, Bytes, plan->executables.count);
    for (int i = 0; i < plan->executables.count; i++) {
        variants[i] = variant_of(build, i);
    }
    ProgramParts *parts = NEW(&build->arena, ProgramParts);
    *parts = (ProgramParts){plan, variants, NEW_ARRAY(&build->arena, Bytes, plan->buffers.count)};
    Error error;
    ASSERT_OK(program_open(device, parts, program, &error));
}

// For inputs of small whole numbers, whose sums are exact in any order.
static Bytes result_of(Build *build, Device *device) {
    const Plan *plan = &build->shard.plan;
    HostTensor *inputs = NEW_ARRAY(&build->arena, HostTensor, plan->inputs.count);
    Random random = {0};
    for (int i = 0; i < plan->inputs.count; i++) {
        TensorType *type = &inputs[i].type;
        *type = plan->inputs.items[i].type;
        void *data = NEW_ARRAY(&build->arena, Scalar, host_tensor_count(&inputs[i]));
        for (int64_t j = 0; j < host_tensor_count(&inputs[i]); j++) {
            Scalar value = (Scalar)random_below(&random, 9);
            scalar_store(type->element, data, j,
                         scalar_apply(OP_CONVERT, type->element, ELEMENT_I64, &value));
        }
        inputs[i].data = data;
    }
    SCOPED(OpenProgram) program = NULL;
    open_program(build, device, &program);
    HostTensor result;
    Error error;
    ASSERT_OK(program_call(program, inputs, &result, NULL, &error));
    Bytes bytes = host_tensor_bytes(&result);
    return (Bytes){arena_copy(&build->arena, bytes.data, bytes.size), bytes.size};
}

static void check_each_change(const char *program, const char *target, Device *device) {
    enum { MOST_TRIED = 6 }; // values of one decision
    SCOPED(Build) plain = {0};
    Error error;
    ASSERT_OK(shard(&plain, program, target, NULL, &error));
    Bytes expected = result_of(&plain, device);
    for (int i = 0; i < plain.shard.plan.executables.count; i++) {
        Executable executable = executable_of(&plain, i);
        Schedule schedule;
        ASSERT_OK(schedule_plan(&executable, &plain.target, NULL, &schedule, &error));
        FOR_EACH (decision, schedule.decisions) {
            int stride = 1 + (decision->others.count / MOST_TRIED);
            for (int j = 0; j < decision->others.count; j += stride) {
                const Option *other = &decision->others.items[j];
                SCOPED(Build) changed = {.skipped = i};
                const char *record =
                    arena_format(&plain.arena, "%s=%s", decision->taken.name, other->value);
                ASSERT_OK(shard(&changed, program, target, record, &error));
                if (!same_bytes(result_of(&changed, device), expected)) {
                    fail_msg("executable %d on %s is wrong with %s:\n%s", i, target, record,
                             program);
                }
            }
        }
    }
}

TEST(other_values_of_each_decision_give_the_same_result) {
    static const char *const DEVICES[][2] = {
        {"cpu", PROCESSOR_ELF_MACHINE == EM_AARCH64 ? "aarch64" : "x86-64-v2"},
        {"vulkan", "vulkan"}};
    static const char *const STATIC_PROGRAMS[] = {SUMS,    GEMM, TRANSPOSE, CENTRED_ROWS,
                                                  SCATTER, POOL, PREFILL,   DECODE};
    for (size_t i = 0; i < COUNT_OF(DEVICES); i++) {
        SCOPED(OpenDevice) device = NULL;
        Error error;
        ASSERT_OK(
            device_open(DEVICES[i][0], &(DeviceOptions){2, .guard_pages = true}, &device, &error));
        for (size_t j = 0; j < COUNT_OF(STATIC_PROGRAMS); j++) {
            check_each_change(STATIC_PROGRAMS[j], DEVICES[i][1], device);
        }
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
    assert_non_null(executable_of(&build, 0).schedule);
    SCOPED(OpenDevice) device = NULL;
    SCOPED(OpenProgram) program = NULL;
    ASSERT_OK(device_open("vulkan", &(DeviceOptions){0}, &device, &error));
    open_program(&build, device, &program);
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
        cmocka_unit_test(other_values_of_each_decision_give_the_same_result),
        cmocka_unit_test(a_stored_schedule_leaves_the_sizes_that_it_cannot_run_to_the_guess),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
