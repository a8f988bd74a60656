// Taking a database from one format to the next, with formats made up for the purpose.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "artifacts/database.h"
#include "base/file.h"

#define FIRST "CREATE TABLE audit (id INTEGER PRIMARY KEY, time, who, action, subject)"
#define DOUBLE "INSERT INTO audit (time) SELECT time FROM audit"

typedef struct {
    Status status;
    int64_t version, rows;
} Opened;

// Opens the file in a format, and adds a row.
static Opened open_as(const char *path, const char *const *migrations) {
    DatabasePool *pool = NULL;
    Error error;
    assert_int_equal(database_pool_create(path, &(DatabaseFormat){migrations, 4096}, &pool, &error),
                     STATUS_OK);
    Database *database = NULL;
    Opened opened = {database_borrow(pool, &database, &error)};
    if (opened.status == STATUS_OK) {
        Transaction transaction = transaction_begin(database, TRANSACTION_WRITE);
        EXECUTE(database, QUERY_AUDIT_ADD, 1.0, "who", "action", "subject");
        assert_int_equal(transaction_commit(&transaction, &error), STATUS_OK);
        opened.rows = database_last_row(database);
        opened.version = SELECT_INTEGER(database, QUERY_VERSION);
        BorrowedDatabase_release(&database);
    }
    database_pool_destroy(pool);
    return opened;
}

static void assert_opens(const char *path, const char *const *migrations, int version, int rows) {
    Opened opened = open_as(path, migrations);
    assert_int_equal(opened.status, STATUS_OK);
    assert_int_equal(opened.version, version);
    assert_int_equal(opened.rows, rows);
}

static void migrations_run_once_and_all_or_none(void **state) {
    (void)state;
    static const char *const OLD[] = {FIRST, NULL};
    static const char *const FAULTY[] = {FIRST, DOUBLE, "DROP TABLE missing", NULL};
    static const char *const NEW[] = {FIRST, DOUBLE, DOUBLE, NULL};
    char folder[] = "/tmp/croft-migrations-XXXXXX";
    assert_non_null(mkdtemp(folder));
    Path path;
    Error error;
    assert_int_equal(path_format(&path, &error, "%s/index.db", folder), STATUS_OK);

    assert_opens(path.text, OLD, 1, 1);
    assert_int_not_equal(open_as(path.text, FAULTY).status, STATUS_OK);
    assert_opens(path.text, OLD, 1, 2);
    assert_opens(path.text, NEW, 3, 9);
    assert_int_equal(open_as(path.text, OLD).status, STATUS_UNSUPPORTED);
    assert_opens(path.text, NEW, 3, 10);
    file_remove_tree(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(migrations_run_once_and_all_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
