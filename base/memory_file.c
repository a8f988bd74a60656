#include "base/memory_file.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

MemoryFile memory_file_create(void) {
    MemoryFile file = {memfd_create("croft", MFD_CLOEXEC)};
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
    return file;
}

void MemoryFile_release(const MemoryFile *file) {
    if (file->descriptor >= 0) {
        close(file->descriptor);
    }
}
