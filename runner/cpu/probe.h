// How much of the machine this process may use.
#pragma once

#include <sched.h>
#include <stdint.h>

#define CPU_FOLDER "/sys/devices/system/cpu"

typedef struct {
    cpu_set_t bits[8]; // room for as many CPUs as Linux supports
} CpuSet;

// The fast CPUs in the affinity mask, or the cgroups' quota if that is less.
int probe_threads(void);
// The least CPU quota, rounded up, of the groups that `membership` (as /proc/self/cgroup) names
// under `root` (as /sys/fs/cgroup), and of their parents. INT_MAX if there is none.
int probe_cpu_quota(const char *membership, const char *root);
// The number in a file of one CPU's folder in `root` (as CPU_FOLDER), or 0.
int64_t probe_cpu_number(const char *root, int cpu, const char *name);
// How many of these CPUs have at least half the capacity of the fastest; all of them, if Linux does
// not say. A little core would add less than it costs, since each kernel waits for its last tile.
// Linux itself moves busy threads to the big ones.
int probe_fast_cpus(const CpuSet *allowed, const char *root, int *fastest);
