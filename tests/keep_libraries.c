// Linked into whatever can open Vulkan, under the sanitizers only. A driver that is unloaded takes
// its globals with it, and the leak check would then report what they point to.
#include <dlfcn.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's name is reserved.
int dlclose(void *library) {
    (void)library;
    return 0;
}
