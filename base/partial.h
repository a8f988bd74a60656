// A hidden folder in which a command writes a large result, before it moves that into place. The
// folder goes when it is released, and when a signal ends the process. After SIGKILL or a power
// cut, the next one that is made beside it removes it.
#pragma once

#include "base/file.h"

// Start it as {0}. A process has one at a time. It takes the signals that would end the process, so
// it is not for libraries.
typedef struct {
    Path folder;
    Path result; // where to write the file or the folder
    FileLock lock;
} Partial;

// `path` is where the result will go.
Status partial_begin(const char *path, Partial *partial, Error *error);
// Moves the result there. It then survives a power cut.
Status partial_publish(const Partial *partial, const char *path, Error *error);
void Partial_release(Partial *partial);
