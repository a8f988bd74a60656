// The memory that all requests share. A small amount is not counted, and no request holds more than
// the whole.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t freed;
    int64_t limit_bytes, reserved_bytes;
} Budget;

#define BUDGET_INITIALIZER(limit_bytes) \
    {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, (limit_bytes)}

// Adds to what one request holds, unless there is still no room at `deadline` on the stopwatch.
bool budget_reserve(Budget *budget, int64_t bytes, double deadline, int64_t *held_bytes);
// Returns whether there was any.
bool budget_give_back(Budget *budget, int64_t *held_bytes);
