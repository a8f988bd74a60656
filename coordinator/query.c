// SQLite's authorizer is not told of the columns in a USING clause, so it cannot keep a table
// secret. The index is attached under a name that nobody can guess, and each of its tables is
// hidden behind a temporary view. The authorizer only has to keep that name from being read.
#include "coordinator/query.h"

#include <math.h>
#include <sqlite3.h>
#include <string.h>
#include <strings.h>

#include "artifacts/database.h"
#include "base/random.h"
#include "base/stopwatch.h"
#include "schema/schema.h"

#define PLACEHOLDER "farm."
#define HIDDEN " is not one of the views"

enum {
    VALUE_LIMIT_BYTES = 64 << 10,
    STEPS_BETWEEN_LOOKS = 100,
    // What a value costs beside its text, as JSON's punctuation.
    CELL_BYTES = 16,
    // SQLite looks at the clock only between rows, so the work of one row has a limit too. A call
    // of a function costs 1, but one of trim, ltrim or rtrim can take a second.
    CALL_BUDGET = 1000,
    TRIM_COST = 50,
};

typedef struct {
    sqlite3 *handle;
    sqlite3_stmt *statement;
    const char *prefix;
    double seconds, deadline;
    size_t result_bytes;
    int call_cost;
} Session;

static void Session_release(Session *session) {
    sqlite3_finalize(session->statement);
    sqlite3_close(session->handle);
}

static int is_late(void *session) {
    return stopwatch_seconds() > ((Session *)session)->deadline;
}

static bool starts_with(const char *text, const char *start) {
    return text && strncasecmp(text, start, strlen(start)) == 0;
}

static int authorize(void *context, int action, const char *first, const char *second,
                     const char *schema, const char *view) {
    (void)schema;
    (void)view;
    Session *session = context;
    if (action == SQLITE_FUNCTION) {
        session->call_cost += strcasestr(second, "trim") ? TRIM_COST : 1;
    }
    bool allowed =
        action == SQLITE_SELECT || action == SQLITE_RECURSIVE ||
        (action == SQLITE_READ && !starts_with(first, "sqlite_") &&
         !starts_with(first, "pragma_")) ||
        // These two kinds take pointers and paths.
        (action == SQLITE_FUNCTION && !starts_with(second, "fts") && !starts_with(second, "load_"));
    return allowed && session->call_cost <= CALL_BUDGET && !is_late(session) ? SQLITE_OK
                                                                             : SQLITE_DENY;
}

static int hide_table(void *script, int count, char **names, char **columns) {
    (void)count;
    (void)columns;
    buffer_format(script, "CREATE TEMP VIEW IF NOT EXISTS %s AS SELECT * FROM \"%s" HIDDEN "\";",
                  names[0], names[0]);
    return 0;
}

static bool run_text(Session *session, const char *sql) {
    return sql && sqlite3_exec(session->handle, sql, NULL, NULL, NULL) == SQLITE_OK;
}

static bool make_views(Session *session, const char *path) {
    SCOPED(Arena) arena = {0};
    const char *schema = arena_format(&arena, "s%s", random_text().text);
    char *attach = sqlite3_mprintf("ATTACH %Q AS %s", path, schema);
    bool attached = run_text(session, attach);
    sqlite3_free(attach);
    SCOPED(Buffer) script = {0};
    const char *rest = VIEWS_TEXT;
    for (const char *found = NULL; (found = strstr(rest, PLACEHOLDER));
         rest = found + strlen(PLACEHOLDER)) {
        buffer_format(&script, "%.*s%s.", (int)(found - rest), rest, schema);
    }
    buffer_format(&script, "%s", rest);
    const char *tables = arena_format(
        &arena,
        "SELECT name FROM %s.sqlite_schema WHERE type != 'index' AND name NOT LIKE 'sqlite%%'",
        schema);
    return attached &&
           sqlite3_exec(session->handle, tables, hide_table, &script, NULL) == SQLITE_OK &&
           !script.failed && run_text(session, buffer_text(&script));
}

// The rows that a prefix leaves of the views in which `name` is not a model's.
static const struct {
    const char *view, *condition;
} LIMITS[] = {
    {"runners", "prefix IS NULL OR covers(team, prefix) OR covers(prefix, team)"},
    {"timings", "0"},
};

typedef struct {
    const char *prefix;
    Buffer script;
} Limiting;

// The OFFSET keeps SQLite from running a user's condition on a row before this one has hidden it:
// an error from that condition would tell of the row.
static int limit_view(void *context, int count, char **values, char **columns) {
    (void)count;
    (void)columns;
    Limiting *limiting = context;
    const char *name = values[0];
    const char *condition = "covers(team, name)";
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
        condition = strcmp(name, LIMITS[i].view) == 0 ? LIMITS[i].condition : condition;
    }
    // A prefix holds no quotes.
    buffer_format(&limiting->script,
                  "DROP VIEW temp.%s; CREATE TEMP VIEW %s AS SELECT whole.* FROM (%s) AS whole, "
                  "(SELECT '%s' AS team) WHERE %s LIMIT -1 OFFSET 0;",
                  name, name, strstr(values[1], " AS") + strlen(" AS"), limiting->prefix,
                  condition);
    return 0;
}

static bool limit_views(Session *session) {
    Limiting limiting = {session->prefix};
    bool done =
        database_define_covers(session->handle) &&
        sqlite3_exec(session->handle,
                     "SELECT name, sql FROM sqlite_temp_schema WHERE NOT instr(sql, '" HIDDEN "')",
                     limit_view, &limiting, NULL) == SQLITE_OK &&
        !limiting.script.failed && run_text(session, buffer_text(&limiting.script));
    Buffer_release(&limiting.script);
    return done;
}

static Status open_session(Session *session, const char *path, Error *error) {
    int flags = SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX;
    bool ready = sqlite3_open_v2(":memory:", &session->handle, flags, NULL) == SQLITE_OK &&
                 sqlite3_busy_timeout(session->handle, 1000 * QUERY_LIMIT_SECONDS) == SQLITE_OK &&
                 // A large sort then goes to disk, and takes little memory.
                 run_text(session, "PRAGMA temp_store = FILE") && make_views(session, path) &&
                 (!session->prefix[0] || limit_views(session)) &&
                 // Their first use declares them, which the authorizer would refuse.
                 run_text(session, "SELECT 1 FROM json_each('1'), json_tree('1');"
                                   "PRAGMA query_only = ON");
    if (!ready) {
        return FAIL(error, STATUS_FAILED, "cannot open the farm's database for a query: %s",
                    sqlite3_errstr(sqlite3_errcode(session->handle)));
    }
    sqlite3_drop_modules(session->handle, (const char *[]){"json_each", "json_tree", NULL});
    // A mistyped "column" is then an error, and not a text.
    sqlite3_db_config(session->handle, SQLITE_DBCONFIG_DQS_DML, 0, NULL);
    sqlite3_limit(session->handle, SQLITE_LIMIT_LENGTH, VALUE_LIMIT_BYTES);
    sqlite3_limit(session->handle, SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 256);
    sqlite3_limit(session->handle, SQLITE_LIMIT_VDBE_OP, 100000);
    session->deadline = stopwatch_seconds() + session->seconds;
    sqlite3_progress_handler(session->handle, STEPS_BETWEEN_LOOKS, is_late, session);
    sqlite3_set_authorizer(session->handle, authorize, session);
    return STATUS_OK;
}

static Status refuse_writing(Error *error) {
    return FAIL(
        error, STATUS_INVALID,
        "a query must be one SELECT statement, over the views that `croft query --help` lists");
}

static Status explain_failure(Session *session, Error *error) {
    int code = sqlite3_errcode(session->handle);
    const char *message = sqlite3_errmsg(session->handle);
    if (is_late(session)) {
        return FAIL(error, STATUS_INVALID, "the query was stopped after %g seconds",
                    session->seconds);
    }
    if (session->call_cost > CALL_BUDGET) {
        return FAIL(error, STATUS_INVALID, "the query has too many function calls");
    }
    if (code == SQLITE_AUTH || starts_with(message, "cannot modify")) {
        return refuse_writing(error);
    }
    if (code == SQLITE_TOOBIG) {
        return FAIL(error, STATUS_INVALID,
                    "a value in the query is longer than the limit of %d bytes", VALUE_LIMIT_BYTES);
    }
    if (starts_with(message, "no such table: ")) {
        return FAIL(error, STATUS_INVALID, "%s%s: `croft query --help` lists them",
                    message + strlen("no such table: "), strstr(message, HIDDEN) ? "" : HIDDEN);
    }
    return FAIL(error, STATUS_INVALID, "the query failed: %s", message);
}

static Status prepare(Session *session, const char *sql, Error *error) {
    const char *rest = NULL;
    if (sqlite3_prepare_v2(session->handle, sql, -1, &session->statement, &rest) != SQLITE_OK) {
        return explain_failure(session, error);
    }
    sqlite3_stmt *next = NULL;
    bool more = sqlite3_prepare_v2(session->handle, rest, -1, &next, NULL) != SQLITE_OK || next;
    sqlite3_finalize(next);
    return more || !session->statement || !sqlite3_stmt_readonly(session->statement) ||
                   sqlite3_stmt_isexplain(session->statement)
               ? refuse_writing(error)
               : STATUS_OK;
}

// A name that repeats gets a number, as in "name:1".
static void name_columns(const Session *session, json_t *columns) {
    SCOPED(Arena) arena = {0};
    SCOPED(Json) taken = json_object();
    for (int i = 0; i < sqlite3_column_count(session->statement); i++) {
        const char *given = sqlite3_column_name(session->statement, i);
        json_t *name = json_of_text(given ? given : "");
        const char *stem = arena_format(&arena, "%s", json_string_value(name));
        for (int number = 1; json_object_get(taken, json_string_value(name)); number++) {
            json_string_set(name, arena_format(&arena, "%s:%d", stem, number));
        }
        json_object_set_new(taken, json_string_value(name), json_true());
        json_array_append_new(columns, name);
    }
}

static json_t *read_value(sqlite3_stmt *statement, int column) {
    int type = sqlite3_column_type(statement, column);
    if (type == SQLITE_INTEGER) {
        return json_integer(sqlite3_column_int64(statement, column));
    }
    if (type == SQLITE_FLOAT && isfinite(sqlite3_column_double(statement, column))) {
        return json_real(sqlite3_column_double(statement, column));
    }
    if (type == SQLITE_BLOB) {
        const uint8_t *bytes = sqlite3_column_blob(statement, column);
        SCOPED(Buffer) hex = {0};
        for (int i = 0; i < sqlite3_column_bytes(statement, column); i++) {
            buffer_format(&hex, "%02x", bytes[i]);
        }
        return json_string(buffer_text(&hex));
    }
    const char *text = (const char *)sqlite3_column_text(statement, column);
    return text ? json_of_text(text) : json_null();
}

static Status add_row(Session *session, const json_t *columns, json_t *rows, Error *error) {
    json_t *row = json_object();
    json_array_append_new(rows, row);
    for (size_t i = 0; i < json_array_size(columns); i++) {
        const json_t *name = json_array_get(columns, i);
        json_t *value = read_value(session->statement, (int)i);
        session->result_bytes += CELL_BYTES + json_string_length(name) + json_string_length(value);
        if (json_object_set_new(row, json_string_value(name), value) != 0) {
            return FAIL(error, STATUS_EXHAUSTED, "out of memory");
        }
        if (session->result_bytes > QUERY_LIMIT_BYTES) {
            return FAIL(error, STATUS_TOO_LARGE, "the result is larger than %d MiB: add a LIMIT",
                        QUERY_LIMIT_BYTES >> 20);
        }
    }
    return STATUS_OK;
}

Status query_run(const char *path, const char *prefix, const char *sql, double seconds,
                 json_t **result, Error *error) {
    SCOPED(Session) session = {.prefix = prefix, .seconds = seconds};
    TRY(open_session(&session, path, error));
    TRY(prepare(&session, sql, error));
    json_t *columns = json_array();
    json_t *rows = json_array();
    *result = json_pack("{s:o, s:o}", "columns", columns, "rows", rows);
    name_columns(&session, columns);
    for (;;) {
        int code = sqlite3_step(session.statement);
        if (code != SQLITE_ROW) {
            return code == SQLITE_DONE ? STATUS_OK : explain_failure(&session, error);
        }
        TRY(add_row(&session, columns, rows, error));
    }
}
