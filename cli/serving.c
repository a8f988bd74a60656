#include "cli/serving.h"

#include <malloc.h>
#include <sys/resource.h>

static Status read_pem(const Invocation *invocation, Flag flag, const char **text, Error *error) {
    SCOPED(Buffer) contents = {0};
    TRY(file_read(flag_text(invocation, flag, ""), &contents, error));
    *text = arena_copy(invocation->arena, buffer_text(&contents), contents.size);
    return STATUS_OK;
}

Status serving_read_certificate(const Invocation *invocation, const char **certificate,
                                const char **private_key, Error *error) {
    if (flag_given(invocation, FLAG_CERTIFICATE) != flag_given(invocation, FLAG_PRIVATE_KEY)) {
        return FAIL(error, STATUS_USAGE, "--certificate and --private-key go together");
    }
    if (flag_given(invocation, FLAG_CERTIFICATE)) {
        TRY(read_pem(invocation, FLAG_CERTIFICATE, certificate, error));
        TRY(read_pem(invocation, FLAG_PRIVATE_KEY, private_key, error));
    }
    return STATUS_OK;
}

void serving_prepare_process(const sigset_t *awaited) {
    pthread_sigmask(SIG_BLOCK, awaited, NULL);
    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    // Each of malloc's arenas keeps the chunks that were freed into it.
    mallopt(M_ARENA_MAX, 1);
    // The next large body uses the last one's pages, and does not fault in new ones.
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

Status serving_announce(const Invocation *invocation, const char *url, Error *error) {
    if (invocation->json) {
        TRY(print_json(json_pack("{s:s}", "url", url), error));
    } else {
        printf("listening on %s\n", url);
    }
    fflush(stdout);
    return STATUS_OK;
}
