#include "terminal/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/stopwatch.h"
#include "terminal/output.h"
#include "terminal/streams.h"

Progress progress_begin(void) {
    return (Progress){.on_terminal = isatty(STDERR_FILENO)};
}

void progress_show(Progress *progress, const char *doing, int64_t done, int64_t total,
                   bool of_bytes) {
    static const char FULL[] = "##############################";
    const int width = sizeof FULL - 1;
    double now = stopwatch_seconds();
    if (!progress->on_terminal || total <= 0 || now - progress->shown_at < 0.1) {
        return;
    }
    progress->shown = true;
    progress->shown_at = now;
    int filled = (int)(width * (double)done / (double)total);
    terminal_clear_line();
    fprintf(stderr, "%-9s [%-*.*s] ", doing, width, filled, FULL);
    if (of_bytes) {
        fprintf(stderr, "%s of %s", size_text(done).text, size_text(total).text);
    } else {
        fprintf(stderr, "%" PRId64 " of %" PRId64, done, total);
    }
}

void Progress_release(Progress *progress) {
    if (progress->shown) {
        terminal_clear_line();
    }
    progress->shown = false;
}
