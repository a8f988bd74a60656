#include "base/lazy_library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

// A wheel brings its own libraries: see cmake/Packages.cmake.
#ifndef LAZY_LIBRARY_PREFIX
#define LAZY_LIBRARY_PREFIX ""
#endif

static Status find_functions(const LazyLibrary *library, Error *error) {
    char name[NAME_MAX];
    snprintf(name, sizeof name, LAZY_LIBRARY_PREFIX "%s", library->soname);
    void *handle = dlopen(name, RTLD_LAZY);
    if (!handle) {
        return FAIL(error, STATUS_FAILED, "cannot load %s", dlerror());
    }
    for (size_t i = 0; i < library->function_count; i++) {
        const LazyFunction *function = &library->functions[i];
        void *code = dlsym(handle, function->name);
        if (!code) {
            return FAIL(error, STATUS_FAILED, "cannot load %s: it is too old to have %s",
                        library->soname, function->name);
        }
        memcpy(function->pointer, &code, sizeof code);
    }
    return STATUS_OK;
}

Status lazy_library_load(LazyLibrary *library, Error *error) {
    pthread_mutex_lock(&library->mutex);
    Status status = library->loaded ? STATUS_OK : find_functions(library, error);
    library->loaded = status == STATUS_OK;
    pthread_mutex_unlock(&library->mutex);
    return status;
}
