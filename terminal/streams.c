#include "terminal/streams.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

enum { BLOCK_BYTES = 8192, ESCAPE_BYTES = sizeof "\\u001b" - 1 };

typedef struct {
    int descriptor;
    char lead; // the last byte of the last write, if the next byte decides what it is
} Guard;

static bool write_all(int descriptor, const char *bytes, size_t size) {
    while (size > 0) {
        ssize_t written = write(descriptor, bytes, size);
        if (written < 0 && errno != EINTR) {
            return false;
        }
        bytes += written < 0 ? 0 : written;
        size -= written < 0 ? 0 : (size_t)written;
    }
    return true;
}

// Returns how many bytes it spelled at `to`.
static size_t spell(Guard *guard, char byte, char *to) {
    size_t size = 0;
    bool is_control = byte != '\n' && byte != '\t' && text_control_bytes((char[]){byte, 0}) == 1;
    if (guard->lead && text_control_bytes((char[]){guard->lead, byte, 0})) {
        is_control = true;
    } else if (guard->lead) {
        to[size++] = guard->lead;
    }
    guard->lead = byte == '\xc2' ? byte : '\0';
    if (is_control) {
        size += (size_t)snprintf(to + size, ESCAPE_BYTES + 1, "\\u%04x", (unsigned char)byte);
    } else if (!guard->lead) {
        to[size++] = byte;
    }
    return size;
}

static ssize_t write_guarded(void *cookie, const char *bytes, size_t size) {
    Guard *guard = cookie;
    char block[BLOCK_BYTES + ESCAPE_BYTES + 2];
    for (size_t done = 0; done < size;) {
        size_t filled = 0;
        for (; done < size && filled < BLOCK_BYTES; done++) {
            filled += spell(guard, bytes[done], block + filled);
        }
        if (!write_all(guard->descriptor, block, filled)) {
            return 0;
        }
    }
    return (ssize_t)size;
}

static FILE *guard_stream(FILE *stream, Guard *guard, int buffering) {
    FILE *guarded = fopencookie(guard, "w", (cookie_io_functions_t){.write = write_guarded});
    if (guarded) {
        setvbuf(guarded, NULL, buffering, BUFSIZ);
    }
    return guarded ? guarded : stream;
}

void terminal_guard_streams(void) {
    // The streams last until the process ends.
    static Guard output = {STDOUT_FILENO};
    static Guard errors = {STDERR_FILENO};
    stdout = guard_stream(stdout, &output, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF);
    stderr = guard_stream(stderr, &errors, _IONBF);
}

void terminal_clear_line(void) {
    static const char CLEAR_LINE[] = "\r\033[K";
    write_all(STDERR_FILENO, CLEAR_LINE, strlen(CLEAR_LINE));
}
