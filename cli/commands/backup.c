// croft backup: copies the farm in CROFT_HOME.
#include "artifacts/backup.h"

#include "cli/command.h"

static Status command_backup(const Invocation *invocation, Error *error) {
    Path home;
    TRY(path_of_home(&home, error));
    if (!store_exists(home.text)) {
        return FAIL(
            error, STATUS_NOT_FOUND,
            "%s holds no farm: run backup on the coordinator's machine, with its CROFT_HOME",
            home.text);
    }
    SCOPED(Store) store = {.skips_migrations = true};
    TRY(store_open(&store, home.text, error));
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(store.index, &index, error));
    bool has_builds = SELECT_INTEGER(index, QUERY_ANY_BUILD);
    TRY(database_status(index, error));
    BorrowedDatabase_release(&index);
    const char *folder = invocation->operands.items[0];
    TRY(store_back_up(&store, folder, error));
    if (!has_builds) {
        fprintf(
            stderr,
            "croft: warning: the farm in %s has no builds: is that the coordinator's CROFT_HOME?\n",
            home.text);
    }
    if (invocation->json) {
        return print_json(json_pack("{s:o}", "folder", json_of_text(folder)), error);
    }
    printf("backed up %s; to restore, serve with CROFT_HOME=%s\n", home.text, folder);
    return STATUS_OK;
}

const Command COMMAND_BACKUP = {
    .name = "backup",
    .operands = "FOLDER",
    .run = command_backup,
    .summary = "Back up the farm in CROFT_HOME to a folder, even while it is serving.",
    .details = "To restore it, run `croft serve` with CROFT_HOME set to that folder. A farm "
               "that an older croft made is copied as it is, so that croft can still serve it.",
    .examples = "croft backup /backups/2030-01-31",
};
