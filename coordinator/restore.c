#include "coordinator/restore.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

// What stays the same for a file as it is written and renamed, and differs for any copy of it.
typedef struct {
    char text[64];
} FileIdentity;

static Status identify(const char *path, FileIdentity *identity, Error *error) {
    struct statx facts;
    if (statx(AT_FDCWD, path, 0, STATX_BTIME | STATX_INO, &facts) != 0) {
        return error_from_errno(error, "cannot open %s", path);
    }
    if (facts.stx_mask & STATX_BTIME) {
        snprintf(identity->text, sizeof identity->text, "born %lld.%09u", facts.stx_btime.tv_sec,
                 facts.stx_btime.tv_nsec);
    } else {
        snprintf(identity->text, sizeof identity->text, "inode %llu", facts.stx_ino);
    }
    return STATUS_OK;
}

typedef enum { STORE_KNOWN, STORE_UNMARKED, STORE_COPIED } Provenance;

// The columns of QUERY_FARM_ORIGIN.
enum { ORIGIN_FILE, ORIGIN_UNSERVED, ORIGIN_LAST_CHANGE };

static Provenance find_provenance(const Coordinator *coordinator, Database *index,
                                  const FileIdentity *identity, double *last_change) {
    const CoordinatorOptions *options = &coordinator->options;
    SCOPED(Rows) origin = SELECT(index, QUERY_FARM_ORIGIN);
    if (!rows_next(&origin)) {
        return STORE_KNOWN;
    }
    *last_change = rows_real(&origin, ORIGIN_LAST_CHANGE);
    const char *file = rows_text(&origin, ORIGIN_FILE);
    // A backup may have been looked into with the embedded farm long before it is served.
    if (options->restored || (options->listen && rows_integer(&origin, ORIGIN_UNSERVED))) {
        return STORE_COPIED;
    }
    if (file) {
        return strcmp(file, identity->text) == 0 ? STORE_KNOWN : STORE_COPIED;
    }
    // A backup of format 1 has no mark, but no coordinator has ever run in its folder.
    return *last_change > 0 && !peers_have_met(options->store->folder.text) ? STORE_COPIED
                                                                            : STORE_UNMARKED;
}

static Status start_epoch(const Coordinator *coordinator, Database *index, double last_change,
                          Buffer *notice, Error *error) {
    enum { CLOCK_SLACK_SECONDS = 60 };
    double now = time_now();
    if (now < last_change - CLOCK_SLACK_SECONDS) {
        return FAIL(error, STATUS_FAILED,
                    "this farm was restored from a copy that is newer than this machine's clock: "
                    "correct the clock, since a restored farm numbers its builds by the time");
    }
    EXECUTE(index, QUERY_FARM_START_EPOCH, now, last_change, !coordinator->options.listen);
    SCOPED(Rows) losses = SELECT(index, QUERY_FARM_LOSSES);
    if (rows_next(&losses)) {
        const char *tokens = rows_text(&losses, 2);
        buffer_format(notice,
                      "this farm was restored to its state at %s. Later builds, tag moves, tokens, "
                      "revocations and key changes are lost, and devices will go back to the "
                      "builds that its tags had then. "
                      "New builds are numbered from %" PRId64
                      ". If you revoked any of these tokens after that time, revoke it again: %s",
                      rows_text(&losses, 0), rows_integer(&losses, 1), tokens ? tokens : "none");
    }
    EXECUTE(index, QUERY_AUDIT_ADD, now, "farm", "restore", buffer_text(notice));
    return buffer_status(notice, error);
}

Status restore_notice(Coordinator *coordinator, Database *index, Error *error) {
    FileIdentity identity;
    TRY(identify(database_pool_path(coordinator->options.store->index), &identity, error));
    double last_change = 0;
    if (find_provenance(coordinator, index, &identity, &last_change) == STORE_KNOWN) {
        return database_status(index, error);
    }
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    SCOPED(Buffer) notice = {0};
    if (find_provenance(coordinator, index, &identity, &last_change) == STORE_COPIED) {
        TRY(start_epoch(coordinator, index, last_change, &notice, error));
    }
    EXECUTE(index, QUERY_FARM_SET_FILE, identity.text);
    TRY(transaction_commit(&transaction, error));
    if (notice.size > 0 && coordinator->options.log) {
        coordinator_log(coordinator, "restored",
                        json_pack("{s:s}", "warning", buffer_text(&notice)));
    } else if (notice.size > 0) {
        fprintf(stderr, "croft: warning: %s\n", buffer_text(&notice));
    }
    return STATUS_OK;
}
