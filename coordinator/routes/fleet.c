// The routes that list devices, and forget one.
#include <string.h>

#include "artifacts/answer.h"
#include "coordinator/request.h"

enum { PAGE_ROWS = 4000, SHOWN_DEVICES = 100, SHOWN_ROLLOUTS = 20 };

// `name` is NULL for all models.
static Status begin_listing(Request *request, const char **name, Error *error) {
    TRY(request_query_model(request, name, error));
    // On a full disk, the list is only a little behind.
    Error ignored;
    heartbeats_write(&request->coordinator->heartbeats, request->index, &ignored);
    return STATUS_OK;
}

// A page ends between two devices. SQLite has written each row as JSON, so none is parsed here.
static Status handle_fleet(Request *request, Error *error) {
    const char *name = NULL;
    TRY(begin_listing(request, &name, error));
    const char *from = request_query(request, "from");
    SCOPED(Rows)
    rows =
        SELECT(request->index, QUERY_FLEET_ROWS, name, request->identity.prefix, from ? from : "");
    Buffer *text = &request->raw;
    request->raw_type = "application/json";
    buffer_format(text, "{\"devices\":[");
    const char *last = NULL;
    SCOPED(Json) next = json_null();
    for (int count = 1; rows_next(&rows); count++) {
        if (last && strcmp(last, rows_text(&rows, 1)) != 0) {
            next = json_of_text(rows_text(&rows, 1));
            break;
        }
        buffer_format(text, "%s%s", count > 1 ? "," : "", rows_text(&rows, 0));
        last = count == PAGE_ROWS ? arena_format(&request->arena, "%s", rows_text(&rows, 1)) : last;
    }
    buffer_format(text, "],\"next\":");
    TRY(json_append(next, text, error));
    buffer_format(text, "}");
    return STATUS_OK;
}

static json_t *list_worst_devices(const Request *request, const char *name, const char *search) {
    const char *prefix = request->identity.prefix;
    json_t *list = json_array();
    SCOPED(Rows)
    devices =
        SELECT(request->index, QUERY_FLEET_WORST_DEVICES, name, prefix, search, SHOWN_DEVICES);
    while (rows_next(&devices)) {
        const char *device = rows_text(&devices, 0);
        SCOPED(Rows) rows = SELECT(request->index, QUERY_FLEET_ROWS, name, prefix, device);
        while (rows_next(&rows) && strcmp(rows_text(&rows, 1), device) == 0) {
            json_array_append_new(list, json_loads(rows_text(&rows, 0), 0, NULL));
        }
    }
    return list;
}

static Status handle_fleet_summary(Request *request, Error *error) {
    const char *name = NULL;
    TRY(begin_listing(request, &name, error));
    const char *search = request_query(request, "search");
    const char *prefix = request->identity.prefix;
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_READ);
    request->reply.json = json_pack(
        "{s:o, s:o, s:o, s:o, s:o}", "models",
        rows_json_list(SELECT(index, QUERY_OVERVIEW_MODELS, prefix)), "groups",
        rows_json_list(SELECT(index, QUERY_FLEET_GROUPS, name, prefix)), "stages",
        rows_json_list(SELECT(index, QUERY_STAGE_LIST, name, prefix)), "rollouts",
        rows_json_list(SELECT(index, QUERY_ROLLOUT_LIST, 0, name, NO_TEXT, prefix, SHOWN_ROLLOUTS)),
        "devices", list_worst_devices(request, name, search ? search : ""));
    return STATUS_OK;
}

static Status handle_forget_device(Request *request, Error *error) {
    const char *device = NULL;
    TRY(json_read(request->body.json, "the request", error, "{s:s}", "device", &device));
    TRY(text_check("a device's name", device, DEVICE_NAME_LIMIT_BYTES + sizeof(DigestText), error));
    if (request->identity.tags[0]) {
        // A device that is forgotten no longer holds back the moves of any tag.
        return FAIL(error, STATUS_FORBIDDEN,
                    "the token %s is limited to certain tags, so it may not forget a device",
                    request->identity.name);
    }
    Database *index = request->index;
    const char *prefix = request->identity.prefix;
    // So that none is left over for a new row with the same id.
    TRY(heartbeats_write(&request->coordinator->heartbeats, index, error));
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    EXECUTE(index, QUERY_FORGET_HEARTBEATS, device, prefix);
    if (!EXECUTE(index, QUERY_FORGET_FOLLOWS, device, prefix)) {
        return FAIL(error, STATUS_NOT_FOUND, "the farm knows no device called %s", device);
    }
    EXECUTE(index, QUERY_FORGET_DEVICE, device);
    EXECUTE(index, QUERY_AUDIT_ADD, request->now, request->identity.name, "forget device", device);
    request->reply.json = json_pack("{s:s}", "device", device);
    return transaction_commit(&transaction, error);
}

const Route FLEET_ROUTES[] = {
    {"GET", "/v1/fleet", handle_fleet, SCOPE_READ, .filters = true},
    {"GET", "/v1/fleet/summary", handle_fleet_summary, SCOPE_READ, .filters = true},
    {"POST", "/v1/fleet/forget", handle_forget_device, SCOPE_SUBMIT, SMALL_BODY, .filters = true},
    {0},
};
