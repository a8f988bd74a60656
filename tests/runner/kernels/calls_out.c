// Breaks the kernel ABI by calling a library function.
#include <stdlib.h>

// NOLINTNEXTLINE(misc-use-internal-linkage): the loader finds it by name.
void kernel(void) {
    abort();
}
