// A wall clock that is wrong, for LD_PRELOAD. CLOCK_OFFSET names a symbolic link, whose target is
// the seconds that the clock is ahead.
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    const char *link = getenv("CLOCK_OFFSET");
    char offset[32] = {0};
    if (clock == CLOCK_REALTIME && link && readlink(link, offset, sizeof offset - 1) > 0) {
        now->tv_sec += strtol(offset, NULL, 10);
    }
    return result;
}
