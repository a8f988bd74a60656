#include "cli/python.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "artifacts/message.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/subprocess.h"

#define ADVICE                                                                 \
    "install croft[text], as `pip install '.[text]'` does in croft's source, " \
    "or set CROFT_PYTHON to a Python that has it"

// Its arguments are croft's folder, in which a build has the package, and the order. The threads
// of numpy's OpenBLAS would spin on the kernels' cores.
static const char START[] =
    "import os, sys\n"
    "sys.path.insert(0, sys.argv[1] + '/python')\n"
    "os.environ.setdefault('OPENBLAS_NUM_THREADS', '1')\n"
    "try:\n"
    "    from croft.text.command import main\n"
    "except ModuleNotFoundError as lack:\n"
    "    sys.exit(f'croft: error: chat and --prompt need the package {lack.name}, '\n"
    "             f\"which {sys.executable} lacks: " ADVICE "\")\n"
    "sys.exit(main(sys.argv[2]))\n";

typedef struct {
    Path folder, beside;
    Buffer order;
    const char *words[8];
} Launch;

static void Launch_release(Launch *launch) {
    Buffer_release(&launch->order);
}

static Status prepare(Launch *launch, const json_t *order, Error *error) {
    Path self = {0};
    if (readlink("/proc/self/exe", self.text, sizeof self.text - 1) < 0) {
        return FAIL(error, STATUS_FAILED, "cannot find croft's own folder, since /proc is missing");
    }
    launch->folder = path_parent(self.text);
    TRY(path_format(&launch->beside, error, "%s/python3", launch->folder.text));
    TRY(order ? json_append(order, &launch->order, error)
              : FAIL(error, STATUS_INVALID, "a text or a path is not UTF-8"));
    const char *usual = file_exists(launch->beside.text) ? launch->beside.text : "python3";
    // With -P, no file of the current folder is taken for a module. Texts are UTF-8 in any locale.
    const char *words[] = {environment_text("CROFT_PYTHON", usual),
                           "-P",
                           "-Xutf8",
                           "-c",
                           START,
                           launch->folder.text,
                           buffer_text(&launch->order)};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        launch->words[i] = words[i];
    }
    return STATUS_OK;
}

static Status refuse_missing(const Launch *launch, Error *error) {
    return FAIL(error, STATUS_NOT_FOUND,
                "chat and --prompt need Python 3.11 or later, but there is no %s: install it, and "
                "then " ADVICE,
                launch->words[0]);
}

Status python_become(const json_t *order, Error *error) {
    SCOPED(Launch) launch = {0};
    TRY(prepare(&launch, order, error));
    fflush(NULL);
    execvp(launch.words[0], (char *const *)launch.words);
    return errno == ENOENT ? refuse_missing(&launch, error)
                           : error_from_errno(error, "cannot start %s", launch.words[0]);
}

Status python_call(const json_t *order, Bytes input, Buffer *output, Error *error) {
    SCOPED(Launch) launch = {0};
    TRY(prepare(&launch, order, error));
    bool succeeded = false;
    Status status = subprocess_run(launch.words, input, output, &succeeded, error);
    TRY(status == STATUS_NOT_FOUND ? refuse_missing(&launch, error) : status);
    return succeeded ? STATUS_OK : FAIL(error, STATUS_FAILED, "Python exited with an error");
}
