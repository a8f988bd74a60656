// croft history and croft audit: lists of what happened, newest first.
#include <inttypes.h>

#include "artifacts/reference.h"
#include "cli/farm_choice.h"

enum { DEFAULT_ROWS = 100, MOST_ROWS = 100000 };

static Status list(const Invocation *invocation, Buffer *path, const char *const *columns,
                   Error *error) {
    if (flag_given(invocation, FLAG_SINCE)) {
        client_add_query(path, "since", flag_text(invocation, FLAG_SINCE, ""));
    }
    // A script gets all unless it asks for less.
    int64_t limit = invocation->json ? MOST_ROWS : DEFAULT_ROWS;
    TRY(flag_integer(invocation, FLAG_LIMIT, 1, MOST_ROWS, &limit, error));
    client_add_query(path, "limit", arena_format(invocation->arena, "%" PRId64, limit));
    TRY(buffer_status(path, error));
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, buffer_text(path), NULL, &reply, error));
    TRY(print_rows(reply.json, columns, invocation->json, error));
    if ((int64_t)json_array_size(reply.json) == limit && !flag_given(invocation, FLAG_LIMIT)) {
        fflush(stdout);
        fprintf(stderr,
                "Showing only the newest %" PRId64 " rows: use --limit or --since for more.\n",
                limit);
    }
    return STATUS_OK;
}

static Status command_history(const Invocation *invocation, Error *error) {
    SCOPED(Buffer) path = {0};
    buffer_format(&path, "/v1/builds");
    FOR_EACH (name, invocation->operands) {
        TRY(as_usage(model_name_check(*name, error), error));
        client_add_query(&path, "name", *name);
    }
    FOR_EACH (digest, invocation->flags[FLAG_DIGEST]) {
        client_add_query(&path, "digest", *digest);
    }
    SCOPED(Json) labels = json_object();
    TRY(flag_labels(invocation, labels, error));
    SCOPED(Buffer) text = {0};
    TRY(json_append(labels, &text, error));
    client_add_query(&path, "labels", buffer_text(&text));
    return list(
        invocation, &path,
        (const char *[]){"build", "name", "state", "created", "submitter", "tags", "labels", NULL},
        error);
}

static Status command_audit(const Invocation *invocation, Error *error) {
    SCOPED(Buffer) path = {0};
    buffer_format(&path, "/v1/audit");
    return list(invocation, &path, (const char *[]){"time", "who", "action", "subject", NULL},
                error);
}

static const FlagHelp HISTORY_HELP[] = {
    {FLAG_LABEL, "only builds with this label"},
    {0},
};

const Command COMMAND_HISTORY = {
    .name = "history",
    .operands = "[NAME]",
    .run = command_history,
    .summary = "List builds, newest first.",
    .details = "Given a model's NAME, it lists only the builds of that model.",
    .examples = "croft history resnet --label=branch=main --since=2030-01-01",
    .flags =
        FLAG_BIT(LABEL) | FLAG_BIT(SINCE) | FLAG_BIT(DIGEST) | FLAG_BIT(LIMIT) | FLAG_BIT(FARM),
    .repeats = FLAG_BIT(LABEL),
    .reworded = HISTORY_HELP,
};

const Command COMMAND_AUDIT = {
    .name = "audit",
    .operands = "",
    .run = command_audit,
    .summary = "List who submitted, tagged or deleted what, newest first.",
    .examples = "croft audit --since=2030-01-01",
    .flags = FLAG_BIT(SINCE) | FLAG_BIT(LIMIT) | FLAG_BIT(FARM),
};
