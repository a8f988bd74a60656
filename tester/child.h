// Another use of this very program, as a process that ends when this one does.
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/text_list.h"

// Start it as {0}.
typedef struct {
    pid_t pid; // 0 unless it is running
    int output_pipe;
    const char *messages_path;
    Buffer output;
    int ending; // as wait gives it
} Child;

// `words` follow the program's name. Its standard error goes to the file at `messages_path`.
Status child_start(Child *child, const TextList *words, const char *messages_path, Error *error);
// Collects its standard output for up to `seconds`. Returns whether it has ended.
bool child_wait(Child *child, double seconds);
// Fails as the child did, in its words.
Status child_outcome(const Child *child, Error *error);
// Kills one that is still running.
void Child_release(Child *child);
