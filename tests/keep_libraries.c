// Linked into whatever can open Vulkan, under the sanitizers only. A driver that is unloaded takes
// its globals with it, and the leak check would then report what they point to.
#include <dlfcn.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's name is reserved.
int dlclose(void *library) {
    (void)library;
    return 0;
}

// The validation layers leak their record of each submission. A Vulkan object that croft leaks is
// still found, by the layers themselves. The newer lavapipe leaks a listener for each shader.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,misc-use-internal-linkage)
const char *__lsan_default_suppressions(void) {
    return "leak:libVkLayer_khronos_validation.so\nleak:createIntelJITEventListener";
}
