// Makes fork wait for the calls that other threads are in. A child has no thread to end such a
// call, so it would wait forever for its turn on the device.
#include "native.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { POLL_MICROSECONDS = 100 };

// These are global because fork's handlers take no argument.
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER; // a fork holds it, and no call starts
static atomic_int running;

PyThreadState *native_start_call(void) {
    pthread_mutex_lock(&gate);
    running++;
    pthread_mutex_unlock(&gate);
    return PyEval_SaveThread();
}

void native_end_call(PyThreadState *thread) {
    running--; // first, since a thread that waits to fork has the GIL
    PyEval_RestoreThread(thread);
}

static void close_gate(void) {
    pthread_mutex_lock(&gate);
    while (running > 0) {
        usleep(POLL_MICROSECONDS);
    }
}

static void open_gate(void) {
    pthread_mutex_unlock(&gate);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(close_gate, open_gate, open_gate);
}
