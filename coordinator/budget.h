// The memory that all requests share, for their bodies and replies.
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t freed;
    int64_t reserved_bytes;
} Budget;

#define BUDGET_INITIALIZER {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}

// Adds to what one request holds. It waits a while for room, and then fails as STATUS_UNREACHABLE.
// A small amount is not counted, and no request holds more than the whole budget.
Status budget_reserve(Budget *budget, int64_t bytes, int64_t *held_bytes, Error *error);
void budget_give_back(Budget *budget, int64_t *held_bytes);
