// Breaks the kernel ABI by calling a library function.
#include <stdlib.h>

void kernel(void) {
    abort();
}
