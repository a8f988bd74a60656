#include "cli/run/profile.h"

#include <stdio.h>
#include <stdlib.h>

static int slowest_first(const void *a, const void *b) {
    double first = ((const ProfileRow *)a)->seconds;
    double second = ((const ProfileRow *)b)->seconds;
    return (first < second) - (first > second);
}

Profile profile_read(Arena *arena, CroftModel *model, const Model *source, int calls) {
    Profile profile = {0};
    CroftKernelProfile kernel;
    for (int i = 0; croft_model_read_profile(model, i, &kernel); i++) {
        if (kernel.dispatches > 0) {
            PUSH(arena, &profile,
                 (ProfileRow){kernel, model_describe_node(source, arena, kernel.line),
                              (double)kernel.dispatches / calls, kernel.seconds / calls,
                              kernel.flops / calls, kernel.bytes / calls});
        }
    }
    if (profile.items) {
        qsort(profile.items, (size_t)profile.count, sizeof(ProfileRow), slowest_first);
    }
    return profile;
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
    printf(" %7.1f %6d  %s %.8s%s%s\n", ratio(row->bytes, row->seconds) / 1e9, row->kernel.line,
           row->kernel.name, row->kernel.line ? row->kernel.digest : "", row->node ? "  " : "",
           row->node ? row->node : "");
}

void profile_print(const Profile *profile) {
    double total = total_seconds(profile);
    printf("\n%9s %6s %6s %9s %8s %7s %6s  %s\n", "ms", "share", "count", "us each", "GFLOP/s",
           "GB/s", "line", "executable");
    FOR_EACH (row, *profile) {
        print_row(row, total);
    }
    printf("%9.3f in all\n", total * 1e3);
}

json_t *profile_json(const Profile *profile) {
    double total = total_seconds(profile);
    json_t *rows = json_array();
    FOR_EACH (row, *profile) {
        json_array_append_new(
            rows,
            json_pack("{s:s, s:s, s:i, s:o*, s:f, s:f, s:f, s:o?, s:f}", "executable",
                      row->kernel.name, "digest", row->kernel.digest, "line", row->kernel.line,
                      "node", json_string(row->node), "dispatches", row->dispatches, "ms",
                      row->seconds * 1e3, "share", ratio(row->seconds, total), "gflops_per_second",
                      row->flops > 0 ? json_real(ratio(row->flops, row->seconds) / 1e9) : NULL,
                      "gigabytes_per_second", ratio(row->bytes, row->seconds) / 1e9));
    }
    return rows;
}
