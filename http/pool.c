#include "http/pool.h"

enum { STACK_BYTES = 1 << 20 };

// NULL once the pool has closed. The caller holds the mutex.
static Task *await_task(Pool *pool) {
    pool->idle_threads++;
    while (!pool->first && !pool->closing) {
        pthread_cond_wait(&pool->arrived, &pool->mutex);
    }
    pool->idle_threads--;
    Task *task = pool->first;
    if (task) {
        pool->first = task->next;
        pool->waiting_tasks--;
    }
    return task;
}

static void *work(void *context) {
    Pool *pool = context;
    pthread_mutex_lock(&pool->mutex);
    for (Task *task = await_task(pool); task; task = await_task(pool)) {
        pthread_mutex_unlock(&pool->mutex);
        task->run(task);
        pthread_mutex_lock(&pool->mutex);
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

static void start_thread(Pool *pool) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pool->thread_count +=
        pthread_create(&pool->threads[pool->thread_count], &attributes, work, pool) == 0;
    pthread_attr_destroy(&attributes);
}

void pool_add(Pool *pool, Task *task) {
    pthread_mutex_lock(&pool->mutex);
    if (pool->waiting_tasks >= pool->idle_threads && pool->thread_count < POOL_THREAD_LIMIT) {
        start_thread(pool);
    }
    bool has_threads = pool->thread_count > 0;
    if (has_threads) {
        task->next = NULL;
        *(pool->first ? &pool->last->next : &pool->first) = task;
        pool->last = task;
        pool->waiting_tasks++;
    }
    pthread_mutex_unlock(&pool->mutex);
    if (has_threads) {
        pthread_cond_signal(&pool->arrived);
    } else {
        task->run(task);
    }
}

void pool_close(Pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    pool->closing = true;
    pthread_cond_broadcast(&pool->arrived);
    pthread_mutex_unlock(&pool->mutex);
    for (int i = 0; i < pool->thread_count; i++) {
        pthread_join(pool->threads[i], NULL);
    }
}
