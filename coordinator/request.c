#include "coordinator/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "coordinator/access.h"

const char *request_query(const Request *request, const char *key) {
    return http_query(request->exchange, key);
}

Status request_query_model(const Request *request, const char **name, Error *error) {
    *name = request_query(request, "name");
    return *name ? access_check_name(&request->identity, *name, error) : STATUS_OK;
}

Status request_query_number(const Request *request, const char *key, double least, double most,
                            double *value, Error *error) {
    const char *text = request_query(request, key);
    if (!text) {
        return STATUS_OK;
    }
    char *end = NULL;
    *value = strtod(text, &end);
    return end != text && !*end && *value >= least && *value <= most
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID, "%s must be from %g to %g", key, least, most);
}

Status request_number(const Request *request, int64_t *number, Error *error) {
    char *end = NULL;
    errno = 0;
    *number = strtoll(request->operand, &end, 10);
    return errno == 0 && !*end ? STATUS_OK
                               : FAIL(error, STATUS_INVALID,
                                      "\"%.100s\" in the URL must be an integer", request->operand);
}

Status request_reserve(Request *request, int64_t bytes, Error *error) {
    return http_reserve(request->exchange, bytes, error);
}

void request_free_body(Request *request) {
    Buffer_release(&request->body.wire);
    request->body.attachments.count = 0;
    http_give_back(request->exchange);
}

Status text_check(const char *what, const char *text, size_t limit_bytes, Error *error) {
    if (strlen(text) > limit_bytes) {
        return FAIL(error, STATUS_INVALID, "%s is longer than %zu bytes", what, limit_bytes);
    }
    for (; *text; text++) {
        if (text_control_bytes(text)) {
            return FAIL(error, STATUS_INVALID, "%s contains a control character", what);
        }
    }
    return STATUS_OK;
}

json_t *rows_next_json(Rows *rows) {
    return rows_next(rows) ? json_loads(rows_text(rows, 0), JSON_DECODE_ANY, NULL) : NULL;
}

json_t *rows_json_list(Rows rows) {
    json_t *list = json_array();
    while (rows.statement) {
        json_array_append_new(list, rows_next_json(&rows));
    }
    return list;
}
