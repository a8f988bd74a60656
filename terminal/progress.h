// A bar on standard error, if that is a terminal. One thread at a time.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool on_terminal;
    bool shown;
    double shown_at;
} Progress;

Progress progress_begin(void);
// It may be called often: the bar is drawn ten times a second at most.
void progress_show(Progress *progress, const char *doing, int64_t done, int64_t total,
                   bool of_bytes);
// Wipes the bar.
void Progress_release(Progress *progress);
