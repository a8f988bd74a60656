// A shared library that is loaded when it is first needed, and called through a table of pointers.
// With the thirty libraries that they need, libcurl and libmicrohttpd take longer to load than a
// small model takes to run, and most processes use neither.
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "base/error.h"

typedef struct {
    const char *name;
    void *pointer; // the address of the function pointer to set
} LazyFunction;

typedef struct {
    const char *soname;
    const LazyFunction *functions;
    size_t function_count;
    pthread_mutex_t mutex;
    bool loaded;
} LazyLibrary;

#define LAZY_LIBRARY(soname, functions) \
    {soname, functions, COUNT_OF(functions), PTHREAD_MUTEX_INITIALIZER}

// Sets every pointer, or else fails and names the library or the function that is missing. Any
// thread may call it, any number of times. The library is never closed.
Status lazy_library_load(LazyLibrary *library, Error *error);
