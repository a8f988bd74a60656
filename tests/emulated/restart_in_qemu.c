// Preloaded by scripts/croft-aarch64. A runner starts croft again for each test, and Linux can
// start an Arm program here only through qemu.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The worker is this machine's own, and cannot load this.
__attribute__((constructor)) static void leave_children_alone(void) {
    unsetenv("LD_PRELOAD");
}

int execv(const char *path, char *const argv[]) {
    return execve(strcmp(path, "/proc/self/exe") == 0 ? SCRIPT : path, argv, environ);
}
