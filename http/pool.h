// Threads that do tasks in order of arrival. They start only when there is work for them.
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef struct Task Task;

// It lies inside what it works on, which `run` may free.
struct Task {
    void (*run)(Task *task);
    Task *next;
};

enum { POOL_THREAD_LIMIT = 32 };

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t arrived;
    Task *first, *last;
    int waiting_tasks, idle_threads, thread_count;
    bool closing;
    pthread_t threads[POOL_THREAD_LIMIT];
} Pool;

#define POOL_INITIALIZER {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}

// If not even one thread can start, the caller does the task.
void pool_add(Pool *pool, Task *task);
// Waits for all tasks, and ends the threads.
void pool_close(Pool *pool);
