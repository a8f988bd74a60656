// A file in memory with no name, which a path of this process reaches. As a child's input or
// output, it keeps either side from waiting for the other to read.
#pragma once

typedef struct {
    int descriptor; // negative if it could not be made, with the cause in errno
    char path[32];
} MemoryFile;

MemoryFile memory_file_create(void);
void MemoryFile_release(const MemoryFile *file);
