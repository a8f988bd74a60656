#include "http/microhttpd.h"

#include "base/lazy_library.h"

Microhttpd microhttpd;

static const LazyFunction FUNCTIONS[] = {
#define X(name) {"MHD_" #name, &microhttpd.name},
    MICROHTTPD_FUNCTIONS(X)
#undef X
};

Status microhttpd_load(Error *error) {
    static LazyLibrary library = LAZY_LIBRARY("libmicrohttpd.so.12", FUNCTIONS);
    return lazy_library_load(&library, error);
}
