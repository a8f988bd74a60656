#include "submit/tag_warning.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"

static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};

// A handler takes no argument, and cannot format.
static char warning_text[1024];

static void warn_and_end(int signal_number) {
    ssize_t written = write(STDERR_FILENO, warning_text, strlen(warning_text));
    (void)written;
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

void tag_warning_arm(TagWarning *warning, const char *name, TextList tags) {
    SCOPED(Buffer) list = {0};
    for (int i = 0; i < tags.count; i++) {
        buffer_format(&list, "%s%s:%s", i ? ", " : "", name, tags.items[i]);
    }
    snprintf(warning_text, sizeof warning_text,
             "\ncroft: interrupted, so %.900s will not be moved\n", buffer_text(&list));
    for (size_t i = 0; i < COUNT_OF(SIGNALS); i++) {
        // One that nohup or a shell has the process ignore stays ignored.
        if (signal(SIGNALS[i], warn_and_end) == SIG_IGN) {
            signal(SIGNALS[i], SIG_IGN);
        } else {
            warning->armed_signals |= 1 << i;
        }
    }
}

void TagWarning_release(TagWarning *warning) {
    for (size_t i = 0; i < COUNT_OF(SIGNALS); i++) {
        if (warning->armed_signals & (1 << i)) {
            signal(SIGNALS[i], SIG_DFL);
        }
    }
    warning->armed_signals = 0;
}
