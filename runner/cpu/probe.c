#include "runner/cpu/probe.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/integer.h"

enum { FULL_CAPACITY = 1024 }; // what Linux gives a machine's fastest core

static void append_setting(const char *folder, const char *name, Buffer *text) {
    Error ignored;
    Path path;
    if (path_format(&path, &ignored, "%s/%s", folder, name) == STATUS_OK) {
        file_read(path.text, text, &ignored);
    }
}

// Both versions of cgroups give a quota and then a period; no quota is "max" or -1.
static int64_t quota_of_group(const char *folder, bool unified) {
    SCOPED(Buffer) text = {0};
    append_setting(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", &text);
    if (!unified) {
        append_setting(folder, "cpu.cfs_period_us", &text);
    }
    char *rest = NULL;
    int64_t quota = strtoll(buffer_text(&text), &rest, 10);
    int64_t period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? ceil_divide(quota, period) : INT_MAX;
}

// A line is "ID:CONTROLLERS:PATH", with no controllers in the unified hierarchy.
static int64_t quota_of_line(char *line, const char *root) {
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (!line) {
        return INT_MAX;
    }
    bool unified = !controllers[0];
    bool limits_cpu = unified;
    while (controllers) {
        limits_cpu |= strcmp(strsep(&controllers, ","), "cpu") == 0;
    }
    Error ignored;
    Path folder;
    if (!limits_cpu || path_format(&folder, &ignored, "%s%s%s", root, unified ? "" : "/cpu",
                                   line[0] && line[1] ? line : "") != STATUS_OK) {
        return INT_MAX;
    }
    int64_t least = quota_of_group(folder.text, unified);
    for (char *slash = NULL; (slash = strrchr(folder.text + strlen(root), '/'));) {
        *slash = 0;
        least = smaller(least, quota_of_group(folder.text, unified));
    }
    return least;
}

int probe_cpu_quota(const char *membership, const char *root) {
    Error ignored;
    SCOPED(Buffer) text = {0};
    file_read(membership, &text, &ignored);
    int64_t least = INT_MAX;
    for (char *rest = (char *)text.data; rest;) {
        least = smaller(least, quota_of_line(strsep(&rest, "\n"), root));
    }
    return (int)least;
}

int64_t probe_cpu_number(const char *root, int cpu, const char *name) {
    Error ignored;
    Path folder;
    SCOPED(Buffer) text = {0};
    if (path_format(&folder, &ignored, "%s/cpu%d", root, cpu) == STATUS_OK) {
        append_setting(folder.text, name, &text);
    }
    return strtoll(buffer_text(&text), NULL, 0);
}

int probe_fast_cpus(const CpuSet *allowed, const char *root, int *fastest) {
    int64_t greatest = 0;
    int counts[FULL_CAPACITY + 1] = {0};
    *fastest = -1;
    for (int cpu = 0; cpu < (int)(CHAR_BIT * sizeof *allowed); cpu++) {
        if (!CPU_ISSET_S(cpu, sizeof *allowed, allowed->bits)) {
            continue;
        }
        int64_t capacity = probe_cpu_number(root, cpu, "cpu_capacity");
        if (capacity <= 0 || capacity > FULL_CAPACITY) {
            *fastest = cpu;
            return CPU_COUNT_S(sizeof *allowed, allowed->bits);
        }
        counts[capacity]++;
        *fastest = capacity > greatest ? cpu : *fastest;
        greatest = larger(greatest, capacity);
    }
    int fast = 0;
    for (int64_t capacity = ceil_divide(greatest, 2); capacity <= greatest; capacity++) {
        fast += counts[capacity];
    }
    return fast;
}

int probe_threads(void) {
    CpuSet allowed;
    if (sched_getaffinity(0, sizeof allowed, allowed.bits) != 0) {
        return 1;
    }
    int fastest = 0;
    return (int)smaller(probe_fast_cpus(&allowed, CPU_FOLDER, &fastest),
                        probe_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}
