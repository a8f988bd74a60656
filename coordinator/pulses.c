#include "coordinator/pulses.h"

void pulses_add(Pulses *pulses, const Pulse *pulse) {
    pthread_mutex_lock(&pulses->mutex);
    buffer_append(&pulses->waiting, pulse, sizeof *pulse);
    pthread_mutex_unlock(&pulses->mutex);
}

Status pulses_write(Pulses *pulses, Database *index, Error *error) {
    pthread_mutex_lock(&pulses->mutex);
    // Those that another thread has taken can be read only once its transaction has ended.
    bool is_empty = pulses->waiting.size == 0 && pulses->writers == 0;
    pthread_mutex_unlock(&pulses->mutex);
    if (is_empty) {
        return STATUS_OK;
    }
    // They are taken inside the transaction, so that two writers keep their order.
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    pthread_mutex_lock(&pulses->mutex);
    SCOPED(Buffer) taken = pulses->waiting;
    pulses->waiting = (Buffer){0};
    pulses->writers++;
    pthread_mutex_unlock(&pulses->mutex);
    for (size_t i = 0; i < taken.size / sizeof(Pulse); i++) {
        const Pulse *pulse = (const Pulse *)taken.data + i;
        if (pulse->has_ended) {
            EXECUTE(index, QUERY_PULSE_END, pulse->follow, pulse->heard, pulse->due);
        } else {
            EXECUTE(index, QUERY_PULSE_SET, pulse->follow, pulse->heard, pulse->due, pulse->build,
                    pulse->requests, pulse->failures, pulse->latency_ms, FEWEST_TIMED_REQUESTS);
        }
    }
    Status status = transaction_commit(&transaction, error);
    pthread_mutex_lock(&pulses->mutex);
    pulses->writers--;
    pthread_mutex_unlock(&pulses->mutex);
    return status;
}
