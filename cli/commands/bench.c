#include <stdlib.h>
#include <string.h>

#include "base/stopwatch.h"
#include "cli/callable.h"

enum { LEAST_CALLS = 3, MOST_CALLS = 1 << 20 };

static const double WARM_UP_SECONDS = 0.1;
static const double MEASURE_SECONDS = 1.0;

typedef LIST(double) Timings;

// One line of the profile. The figures are for one call of the model.
typedef struct {
    PlanExecutable executable;
    const char *node; // of an ONNX file, where it is first used; or NULL
    double dispatches;
    double seconds;
    double flops; // 0 if the compiler could not count them
    double bytes;
} ProfileRow;

typedef LIST(ProfileRow) Profile;

// Makes `calls` calls or, if that is 0, as many as take about `seconds`.
static Status time_calls(Callable *callable, const ProgramWatch *watch, int64_t calls,
                         double seconds, Timings *timings, Error *error) {
    double total = 0;
    do {
        double start = stopwatch_seconds();
        TRY(callable_call(callable, watch, error));
        double taken = stopwatch_seconds() - start;
        total += taken;
        PUSH(callable->invocation->arena, timings, taken);
    } while (timings->count < (calls ? calls : LEAST_CALLS) ||
             (!calls && total < seconds && timings->count < MOST_CALLS));
    return STATUS_OK;
}

static int compare_seconds(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

static int slowest_first(const void *a, const void *b) {
    return compare_seconds(&((const ProfileRow *)b)->seconds, &((const ProfileRow *)a)->seconds);
}

static Status take_profile(Callable *callable, int calls, Profile *profile, Error *error) {
    Arena *arena = callable->invocation->arena;
    int count = callable->plan.executables.count;
    ProgramUsage *usage = NEW_ARRAY(arena, ProgramUsage, count + 1);
    TRY(time_calls(callable, &(ProgramWatch){.usage = usage}, calls, 0, &(Timings){0}, error));
    for (int i = 0; i <= count; i++) {
        ProfileRow row = {.executable.name = "(copies)"};
        if (i < count) {
            row.executable = callable->plan.executables.items[i];
            row.node = model_describe_node(&callable->file.model, arena, row.executable.line);
        }
        row.dispatches = (double)usage[i].count / calls;
        row.seconds = usage[i].seconds / calls;
        row.flops = (double)row.executable.flops * row.dispatches;
        // A view may be far longer than what is read of it, so the compiler's count is preferred.
        row.bytes = row.executable.bytes ? (double)row.executable.bytes * row.dispatches
                                         : (double)usage[i].view_bytes / calls;
        if (usage[i].count) {
            PUSH(arena, profile, row);
        }
    }
    if (profile->items) {
        qsort(profile->items, (size_t)profile->count, sizeof(ProfileRow), slowest_first);
    }
    return STATUS_OK;
}

static double total_seconds(const Profile *profile) {
    double total = 0;
    FOR_EACH (row, *profile) {
        total += row->seconds;
    }
    return total;
}

static double ratio(double amount, double seconds) {
    return seconds > 0 ? amount / seconds : 0;
}

static void print_row(const ProfileRow *row, double total) {
    printf("%9.3f %5.1f%% %6.0f %9.2f ", row->seconds * 1e3, 100 * ratio(row->seconds, total),
           row->dispatches, row->seconds * 1e6 / row->dispatches);
    if (row->flops > 0) {
        printf("%8.1f", ratio(row->flops, row->seconds) / 1e9);
    } else {
        printf("%8s", "-");
    }
    printf(" %7.1f %6d  %s %.8s%s%s\n", ratio(row->bytes, row->seconds) / 1e9, row->executable.line,
           row->executable.name,
           row->executable.line ? digest_text(&row->executable.digest).text : "",
           row->node ? "  " : "", row->node ? row->node : "");
}

static void print_profile(const Profile *profile) {
    double total = total_seconds(profile);
    printf("\n%9s %6s %6s %9s %8s %7s %6s  %s\n", "ms", "share", "count", "us each", "GFLOP/s",
           "GB/s", "line", "executable");
    FOR_EACH (row, *profile) {
        print_row(row, total);
    }
    printf("%9.3f in all\n", total * 1e3);
}

static json_t *profile_json(const Profile *profile) {
    double total = total_seconds(profile);
    json_t *rows = json_array();
    FOR_EACH (row, *profile) {
        json_array_append_new(
            rows,
            json_pack("{s:s, s:s, s:i, s:o*, s:f, s:f, s:f, s:o?, s:f}", "executable",
                      row->executable.name, "digest", digest_text(&row->executable.digest).text,
                      "line", row->executable.line, "node", json_string(row->node), "dispatches",
                      row->dispatches, "ms", row->seconds * 1e3, "share",
                      ratio(row->seconds, total), "gflops_per_second",
                      row->flops > 0 ? json_real(ratio(row->flops, row->seconds) / 1e9) : NULL,
                      "gigabytes_per_second", ratio(row->bytes, row->seconds) / 1e9));
    }
    return rows;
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

static Status report(const Callable *callable, const Timings *timings, int64_t memory_bytes,
                     const Profile *profile, Error *error) {
    double *seconds = timings->items;
    int count = timings->count;
    qsort(seconds, (size_t)count, sizeof *seconds, compare_seconds);
    double median_ms = (seconds[count / 2] + seconds[(count - 1) / 2]) * 1e3 / 2;
    const Device *device = callable->choice.request.device;
    int threads = device ? device->threads : 1;
    if (callable->invocation->json) {
        return print_json(
            json_pack("{s:f, s:f, s:f, s:i, s:s, s:i, s:I, s:o*}", "median_ms", median_ms, "min_ms",
                      seconds[0] * 1e3, "max_ms", seconds[count - 1] * 1e3, "calls", count,
                      "target", callable->target.text, "threads", threads, "memory_bytes",
                      (json_int_t)memory_bytes, "profile", profile ? profile_json(profile) : NULL),
            error);
    }
    printf("median %.4g ms, min %.4g ms, max %.4g ms; %d calls; %s", median_ms, seconds[0] * 1e3,
           seconds[count - 1] * 1e3, count, callable->target.text);
    if (threads) {
        printf("; %d thread%s", threads, threads == 1 ? "" : "s");
    }
    putchar('\n');
    if (profile) {
        print_profile(profile);
    }
    return STATUS_OK;
}

static Status command_bench(const Invocation *invocation, Error *error) {
    int64_t calls = 0;
    TRY(flag_integer(invocation, FLAG_CALLS, 1, MOST_CALLS, &calls, error));
    SCOPED(Callable) callable = {.copies_weights = !flag_given(invocation, FLAG_MAP_WEIGHTS)};
    TRY(callable_open(&callable, invocation, error));
    double start = stopwatch_seconds();
    TRY(callable_call_first(&callable, error));
    if (flag_given(invocation, FLAG_RESIDENT)) {
        TRY(callable_keep_on_device(&callable, error));
        start = stopwatch_seconds();
    }
    while (stopwatch_seconds() - start < WARM_UP_SECONDS) {
        TRY(callable_call(&callable, NULL, error));
    }
    // Before the timings, which take memory themselves.
    int64_t memory_bytes = peak_memory_bytes();
    Timings timings = {0};
    TRY(time_calls(&callable, NULL, calls, MEASURE_SECONDS, &timings, error));
    // Timing each dispatch takes time itself, so the profile has calls of its own.
    Profile profile = {0};
    bool profiled = flag_given(invocation, FLAG_PROFILE);
    if (profiled) {
        TRY(take_profile(&callable, timings.count, &profile, error));
    }
    TRY(callable_fetch_results(&callable, error));
    TRY(call_values_deliver(&callable.values, callable.results, callable.feeds.own_results, error));
    TRY(feeds_deliver(&callable.feeds, callable.results, &(TextList){0}, error));
    return report(&callable, &timings, memory_bytes, profiled ? &profile : NULL, error);
}

const Command COMMAND_BENCH = {
    .name = "bench",
    .operands = "REF|MODEL",
    .run = command_bench,
    .summary = "Time a build, a bundle or a model's file.",
    .example = "croft bench resnet:prod --input=1x224x224x3xf32 --profile",
    .flags = RUN_FLAGS | FLAG_BIT(CALLS) | FLAG_BIT(MAP_WEIGHTS) | FLAG_BIT(RESIDENT) |
             FLAG_BIT(PROFILE),
    .repeats = RUN_LISTS,
};
