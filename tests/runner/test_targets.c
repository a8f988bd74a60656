#include <string.h>

#include "runner/cpu/probe.h"
#include "runner/cpu/processor.h"
#include "tests/runner/support.h"

static Target parsed(const char *text) {
    Error error;
    Target target;
    ASSERT_OK(target_parse(text, &target, &error));
    return target;
}

static void assert_spelled(Target target, const char *text) {
    assert_string_equal(target_text(&target).text, text);
}

TEST(a_target_has_one_spelling) {
    assert_spelled(parsed("x86-64-v4+avxvnni+avx512bf16"), "x86-64-v4+avx512bf16+avxvnni");
    assert_spelled(parsed("vulkan+bindings=12+f64+invocations=256"), "vulkan+f64+bindings=12");
}

TEST(a_bad_target_is_refused_with_the_choices) {
    static const char *const CASES[][2] = {
        {"x86-64-v5", "x86-64-v2, x86-64-v3"},
        {"x86-64-v3+avx512bf16", "this target takes +avxvnni"},
        {"x86-64-v4+f64", "'+f64'"},
        {"vulkan+", "'+'"},
        {"vulkan+bindings=", "+bindings=N"},
        {"vulkan+bindings=1x", "'+bindings=1x'"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        Target target;
        ASSERT_FAILS(target_parse(CASES[i][0], &target, &error), CASES[i][1]);
    }
}

TEST(a_device_is_told_all_that_it_lacks) {
    Target small = parsed("vulkan+int64");
    Target large = parsed("vulkan+f64+bindings=9");
    TargetText missing;
    assert_false(target_fits(&large, &small, &missing));
    assert_string_equal(missing.text, "f64, bindings=9 (it has 8)");
    Target both = target_union(&small, &large);
    assert_spelled(both, "vulkan+f64+int64+bindings=9");
    assert_true(target_fits(&large, &both, &missing));
    Target old = parsed("x86-64-v3");
    Target recent = parsed("x86-64-v4");
    assert_true(target_fits(&old, &recent, NULL));
    assert_false(target_fits(&old, &both, NULL));
    assert_false(target_fits(&recent, &old, &missing));
    assert_non_null(strstr(missing.text, "AVX-512"));
}

#ifdef __x86_64__
#include <cpuid.h>

TEST(the_probe_agrees_with_the_c_compiler) {
    Processor processor = processor_probe();
    Target target = processor_target(&processor);
    assert_int_equal(target.level >= 3, __builtin_cpu_supports("avx2") != 0);
    assert_int_equal(target.level >= 4, __builtin_cpu_supports("avx512bw") != 0);
    assert_int_equal(target_has(&target, FEATURE_AVX512VNNI),
                     __builtin_cpu_supports("avx512vnni") != 0);
    assert_int_equal(target_has(&target, FEATURE_AVX512BF16),
                     __builtin_cpu_supports("avx512bf16") != 0);
}

TEST(registers_that_the_system_does_not_save_are_not_used) {
    Processor processor;
    memset(&processor, 0xFF, sizeof processor);
    assert_int_equal(processor_target(&processor).level, 4);
    processor.words[CPUID_SAVED_STATE] = 7;
    assert_spelled(processor_target(&processor), "x86-64-v3+avxvnni");
    processor.words[CPUID_SAVED_STATE] = 3;
    assert_spelled(processor_target(&processor), "x86-64-v2");
    processor.words[CPUID_1_ECX] &= ~(uint32_t)bit_POPCNT;
    assert_spelled(processor_target(&processor), "x86-64");
}
#endif

TEST(little_cores_get_no_thread_unless_they_are_all_there_is) {
    static const char *const CAPACITIES[] = {"414\n", "414\n", "1024\n", "870\n", "1024\n"};
    static const struct {
        unsigned allowed;
        int fast, fastest;
    } CASES[] = {{0x1F, 3, 2}, {0x03, 2, 0}, {0x09, 1, 3}, {0x60, 2, 5}};
    SCOPED(Folder) root = folder_create();
    SCOPED(Arena) arena = {0};
    for (size_t i = 0; i < COUNT_OF(CAPACITIES); i++) {
        folder_put(&root, arena_format(&arena, "cpu%zu/cpu_capacity", i),
                   bytes_of_text(CAPACITIES[i]));
    }
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        CpuSet allowed = {0};
        memcpy(&allowed, &CASES[i].allowed, sizeof CASES[i].allowed);
        int fastest = -1;
        assert_int_equal(probe_fast_cpus(&allowed, root.path.text, &fastest), CASES[i].fast);
        assert_int_equal(fastest, CASES[i].fastest);
    }
}

TEST(the_tightest_quota_of_either_kind_of_cgroup_counts) {
    SCOPED(Folder) root = folder_create();
    folder_put(&root, "cpu.max", bytes_of_text("max 100000\n"));
    folder_put(&root, "a/cpu.max", bytes_of_text("250000 100000\n"));
    folder_put(&root, "a/b/cpu.max", bytes_of_text("800000 100000\n"));
    folder_put(&root, "cpu/cpu.cfs_quota_us", bytes_of_text("200000\n"));
    folder_put(&root, "cpu/cpu.cfs_period_us", bytes_of_text("100000\n"));
    static const struct {
        const char *membership;
        int quota;
    } CASES[] = {
        {"0::/a/b\n", 3},
        {"0::/\n", INT_MAX},
        {"3:cpuset:/\n", INT_MAX},
        {"4:cpu,cpuacct:/docker/hidden\n0::/\n", 2},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Path membership = folder_put(&root, "self", bytes_of_text(CASES[i].membership));
        assert_int_equal(probe_cpu_quota(membership.text, root.path.text), CASES[i].quota);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_target_has_one_spelling),
        cmocka_unit_test(a_bad_target_is_refused_with_the_choices),
        cmocka_unit_test(a_device_is_told_all_that_it_lacks),
#ifdef __x86_64__
        cmocka_unit_test(the_probe_agrees_with_the_c_compiler),
        cmocka_unit_test(registers_that_the_system_does_not_save_are_not_used),
#endif
        cmocka_unit_test(little_cores_get_no_thread_unless_they_are_all_there_is),
        cmocka_unit_test(the_tightest_quota_of_either_kind_of_cgroup_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
