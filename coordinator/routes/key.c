// Changing the farm's signing key.
#include "coordinator/request.h"

static Status check_lost(const Request *request, Error *error) {
    SCOPED(OwnedSigner) signer = NULL;
    Status status = signing_key_load(request->store, request->index, &signer, NULL, error);
    if (status == STATUS_OK) {
        return FAIL(error, STATUS_CONFLICT,
                    "the farm's signing key is intact, and no device would trust a replacement: "
                    "use `croft key --rotate`, which devices accept automatically");
    }
    return status == STATUS_DAMAGED ? STATUS_OK : status;
}

static Status handle_change_key(Request *request, Error *error) {
    int replace = 0;
    TRY(json_read(request->body.json, "the request", error, "{s:b}", "replace", &replace));
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    const Signer *old = NULL;
    FarmKey key;
    if (EXECUTE(index, QUERY_FARM_CLAIM_KEY_CHANGE, request->key)) {
        TRY(replace ? check_lost(request, error)
                    : coordinator_signer(request->coordinator, index, &old, error));
        EXECUTE(index, QUERY_AUDIT_ADD, request->now, request->identity.name,
                replace ? "replace key" : "rotate key", STORE_SIGNING_KEY);
        TRY(signing_key_change(request->store, &transaction, old, request->now, &key, error));
    } else {
        signing_key_expected(index, &key);
    }
    request->reply.json = json_pack("{s:o}", "key", json_of_digest(&key));
    return STATUS_OK;
}

const Route KEY_ROUTES[] = {
    {"POST", "/v1/key", handle_change_key, SCOPE_ADMIN, SMALL_BODY},
    {0},
};
