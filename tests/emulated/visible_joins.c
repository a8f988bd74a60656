// Preloaded under ThreadSanitizer, which knows pthread_timedjoin_np and not pthread_clockjoin_np.
#include <pthread.h>
#include <time.h>

enum { NANOSECONDS = 1000000000 };

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
int pthread_clockjoin_np(pthread_t thread, void **result, clockid_t clock,
                         const struct timespec *deadline) {
    struct timespec now;
    struct timespec real;
    clock_gettime(clock, &now);
    clock_gettime(CLOCK_REALTIME, &real);
    long long total = ((long long)(real.tv_sec + deadline->tv_sec - now.tv_sec) * NANOSECONDS) +
                      real.tv_nsec + deadline->tv_nsec - now.tv_nsec;
    return pthread_timedjoin_np(thread, result,
                                &(struct timespec){total / NANOSECONDS, total % NANOSECONDS});
}
