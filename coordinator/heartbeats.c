#include "coordinator/heartbeats.h"

void heartbeats_add(Heartbeats *heartbeats, const Heartbeat *heartbeat) {
    pthread_mutex_lock(&heartbeats->mutex);
    buffer_append(&heartbeats->waiting, heartbeat, sizeof *heartbeat);
    pthread_mutex_unlock(&heartbeats->mutex);
}

Status heartbeats_write(Heartbeats *heartbeats, Database *index, Error *error) {
    pthread_mutex_lock(&heartbeats->mutex);
    // Those that another thread has taken can be read only once its transaction has ended.
    bool is_empty = heartbeats->waiting.size == 0 && heartbeats->writers == 0;
    pthread_mutex_unlock(&heartbeats->mutex);
    if (is_empty) {
        return STATUS_OK;
    }
    // They are taken inside the transaction, so that two writers keep their order.
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    pthread_mutex_lock(&heartbeats->mutex);
    SCOPED(Buffer) taken = heartbeats->waiting;
    heartbeats->waiting = (Buffer){0};
    heartbeats->writers++;
    pthread_mutex_unlock(&heartbeats->mutex);
    for (size_t i = 0; i < taken.size / sizeof(Heartbeat); i++) {
        const Heartbeat *heartbeat = (const Heartbeat *)taken.data + i;
        if (heartbeat->has_ended) {
            EXECUTE(index, QUERY_HEARTBEAT_END, heartbeat->follow, heartbeat->heard,
                    heartbeat->due);
        } else {
            EXECUTE(index, QUERY_HEARTBEAT_SET, heartbeat->follow, heartbeat->heard, heartbeat->due,
                    heartbeat->build, heartbeat->requests, heartbeat->failures,
                    heartbeat->latency_ms, FEWEST_TIMED_REQUESTS);
        }
    }
    Status status = transaction_commit(&transaction, error);
    pthread_mutex_lock(&heartbeats->mutex);
    heartbeats->writers--;
    pthread_mutex_unlock(&heartbeats->mutex);
    return status;
}
