#include "http/budget.h"

#include "base/integer.h"
#include "base/stopwatch.h"

enum { UNCOUNTED_BYTES = 64 << 10 };

bool budget_reserve(Budget *budget, int64_t bytes, double deadline, int64_t *held_bytes) {
    bytes = smaller(bytes, budget->limit_bytes - *held_bytes);
    if (bytes <= UNCOUNTED_BYTES) {
        return true;
    }
    struct timespec limit = timespec_of_seconds(deadline);
    pthread_mutex_lock(&budget->mutex);
    bool late = false;
    while (!late && budget->reserved_bytes + bytes > budget->limit_bytes) {
        late = pthread_cond_clockwait(&budget->freed, &budget->mutex, CLOCK_MONOTONIC, &limit);
    }
    budget->reserved_bytes += late ? 0 : bytes;
    *held_bytes += late ? 0 : bytes;
    pthread_mutex_unlock(&budget->mutex);
    return !late;
}

bool budget_give_back(Budget *budget, int64_t *held_bytes) {
    if (*held_bytes == 0) {
        return false;
    }
    pthread_mutex_lock(&budget->mutex);
    budget->reserved_bytes -= *held_bytes;
    pthread_cond_broadcast(&budget->freed);
    pthread_mutex_unlock(&budget->mutex);
    *held_bytes = 0;
    return true;
}
