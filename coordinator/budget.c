#include "coordinator/budget.h"

#include "base/integer.h"
#include "base/stopwatch.h"

enum { BUDGET_BYTES = 96 << 20, UNCOUNTED_BYTES = 64 << 10, WAIT_SECONDS = 10 };

Status budget_reserve(Budget *budget, int64_t bytes, int64_t *held_bytes, Error *error) {
    bytes = smaller(bytes, BUDGET_BYTES - *held_bytes);
    if (bytes <= UNCOUNTED_BYTES) {
        return STATUS_OK;
    }
    struct timespec deadline = timespec_of_seconds(stopwatch_seconds() + WAIT_SECONDS);
    pthread_mutex_lock(&budget->mutex);
    bool late = false;
    while (!late && budget->reserved_bytes + bytes > BUDGET_BYTES) {
        late = pthread_cond_clockwait(&budget->freed, &budget->mutex, CLOCK_MONOTONIC, &deadline);
    }
    budget->reserved_bytes += late ? 0 : bytes;
    *held_bytes += late ? 0 : bytes;
    pthread_mutex_unlock(&budget->mutex);
    return late ? FAIL(error, STATUS_UNREACHABLE, "the farm is busy: try again") : STATUS_OK;
}

void budget_give_back(Budget *budget, int64_t *held_bytes) {
    if (*held_bytes > 0) {
        pthread_mutex_lock(&budget->mutex);
        budget->reserved_bytes -= *held_bytes;
        pthread_cond_broadcast(&budget->freed);
        pthread_mutex_unlock(&budget->mutex);
    }
    *held_bytes = 0;
}
