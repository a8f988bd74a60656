#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/median.h"
#include "base/stopwatch.h"
#include "cli/run/callable.h"
#include "cli/run/profile.h"

enum { LEAST_CALLS = 3, MOST_CALLS = 1 << 20 };

static const double WARM_UP_SECONDS = 0.1;
static const double MEASURE_SECONDS = 1.0;

typedef LIST(double) Timings;

// Makes `calls` calls or, if that is 0, as many as take about `seconds`.
static Status time_calls(Callable *callable, int64_t calls, double seconds, Timings *timings,
                         Error *error) {
    double total = 0;
    do {
        double start = stopwatch_seconds();
        TRY(callable_call_again(callable, error));
        double taken = stopwatch_seconds() - start;
        total += taken;
        PUSH(callable->invocation->arena, timings, taken);
    } while (timings->count < (calls ? calls : LEAST_CALLS) ||
             (!calls && total < seconds && timings->count < MOST_CALLS));
    return STATUS_OK;
}

static Status take_profile(Callable *callable, int calls, Profile *profile, Error *error) {
    croft_model_profile(callable->library.model, true);
    TRY(time_calls(callable, calls, 0, &(Timings){0}, error));
    *profile = profile_read(callable->invocation->arena, callable->library.model,
                            &callable->file.model, calls);
    return STATUS_OK;
}

// The peak that getrusage gives starts from that of the process which started this one. This is 0
// where there is no /proc.
static int64_t peak_memory_bytes(void) {
    static const char KEY[] = "VmHWM:";
    SCOPED(Buffer) facts = {0};
    Error ignored;
    file_read("/proc/self/status", &facts, &ignored);
    const char *line = strstr(buffer_text(&facts), KEY);
    return line ? strtoll(line + strlen(KEY), NULL, 10) * 1024 : 0;
}

// How long this process's threads have been ready to run with no processor free. It is 0 where the
// kernel does not count that.
static double waited_seconds(void) {
    glob_t found = {0};
    double nanoseconds = 0;
    glob("/proc/self/task/*/schedstat", GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        SCOPED(Buffer) facts = {0};
        Error ignored;
        file_read(found.gl_pathv[i], &facts, &ignored);
        const char *second = strchr(buffer_text(&facts), ' ');
        nanoseconds += second ? strtod(second, NULL) : 0;
    }
    globfree(&found);
    return nanoseconds / 1e9;
}

typedef struct {
    int64_t memory_bytes;
    double waiting_threads; // on average, while it timed
} Usage;

static Status report(const Callable *callable, const Timings *timings, Usage usage,
                     const Profile *profile, Error *error) {
    double *seconds = timings->items;
    int count = timings->count;
    double median_ms = 1e3 * sort_for_median(seconds, count);
    const Device *device = callable->choice.request.device;
    int threads = device ? device->threads : 1;
    const Generation *generation = &callable->generation;
    if (callable->invocation->json) {
        json_t *figures =
            json_pack("{s:f, s:f, s:f, s:i, s:s, s:i, s:I, s:f, s:o*}", "median_ms", median_ms,
                      "min_ms", seconds[0] * 1e3, "max_ms", seconds[count - 1] * 1e3, "calls",
                      count, "target", callable->target, "threads", threads, "memory_bytes",
                      (json_int_t)usage.memory_bytes, "waiting_threads", usage.waiting_threads,
                      "profile", profile ? profile_json(profile) : NULL);
        double total_seconds = 0;
        for (int i = 0; i < count; i++) {
            total_seconds += seconds[i];
        }
        json_object_set_new(figures, "mean_ms", json_real(total_seconds * 1e3 / count));
        if (generation->generator) {
            json_object_update_new(figures, generation_rates(generation));
        }
        return print_json(figures, error);
    }
    printf("median %.4g ms, min %.4g ms, max %.4g ms; %d calls; %s", median_ms, seconds[0] * 1e3,
           seconds[count - 1] * 1e3, count, callable->target);
    if (threads) {
        printf("; %d thread%s", threads, threads == 1 ? "" : "s");
    }
    putchar('\n');
    if (generation->generator) {
        generation_print_rates(generation, stdout);
    }
    if (profile) {
        profile_print(profile);
    }
    return STATUS_OK;
}

static Status command_bench(const Invocation *invocation, Error *error) {
    int64_t calls = 0;
    TRY(flag_integer(invocation, FLAG_CALLS, 1, MOST_CALLS, &calls, error));
    TRY(generation_check_flags(invocation, error));
    SCOPED(Callable) callable = {.copies_weights = !flag_given(invocation, FLAG_MAP_WEIGHTS)};
    TRY(callable_open(&callable, invocation, error));
    double start = stopwatch_seconds();
    TRY(callable_call_first(&callable, error));
    if (flag_given(invocation, FLAG_RESIDENT)) {
        TRY(callable_keep_on_device(&callable, error));
        start = stopwatch_seconds();
    }
    while (stopwatch_seconds() - start < WARM_UP_SECONDS) {
        TRY(callable_call_again(&callable, error));
    }
    // Before the timings, which take memory themselves.
    Usage usage = {peak_memory_bytes()};
    double waited = waited_seconds();
    start = stopwatch_seconds();
    Timings timings = {0};
    generation_start_timing(&callable.generation);
    TRY(time_calls(&callable, calls, MEASURE_SECONDS, &timings, error));
    generation_stop_timing(&callable.generation);
    // Timing each dispatch takes time itself, so the profile has calls of its own.
    Profile profile = {0};
    bool profiled = flag_given(invocation, FLAG_PROFILE);
    if (profiled) {
        TRY(take_profile(&callable, timings.count, &profile, error));
    }
    usage.waiting_threads = (waited_seconds() - waited) / (stopwatch_seconds() - start);
    TRY(callable_fetch_results(&callable, error));
    TRY(call_values_deliver(&callable.values, callable.results, callable.feeds.own_results, error));
    TRY(feeds_deliver(&callable.feeds, callable.results, &(TextList){0}, error));
    return report(&callable, &timings, usage, profiled ? &profile : NULL, error);
}

static const FlagHelp BENCH_HELP[] = {
    {FLAG_OUTPUT, "write an output to a .npy or raw .bin file; give one for each output, in order"},
    {0},
};

const Command COMMAND_BENCH = {
    .name = "bench",
    .operands = "REF|MODEL",
    .run = command_bench,
    .summary = "Measure a model's latency on this machine.",
    .details = "It warms up, and then prints the median, minimum and maximum time of a call. With "
               "a prompt, each call processes the prompt and generates --new-tokens, and it also "
               "prints tokens per second.",
    .examples = "croft bench model.onnx --input=1x3x224x224xf32 --profile\n"
                "croft bench model.gguf --tokens=1,4093,198 --new-tokens=64",
    .flags = RUN_FLAGS | FLAG_BIT(CALLS) | FLAG_BIT(MAP_WEIGHTS) | FLAG_BIT(RESIDENT) |
             FLAG_BIT(PROFILE) | PROMPT_FLAGS | (SAMPLING_FLAGS & ~RUN_FLAGS),
    .repeats = RUN_LISTS | PROMPT_FLAGS,
    .reworded = BENCH_HELP,
};
