// The requests of `croft host`. An input is a body, with a line break in place of the end of its
// JSON if binary tensors follow. One that is taken is answered with its own inputs, and that
// response must be a request with the same tensors.
#include <stdio.h>

#include "hosting/protocol/inflation.h"
#include "hosting/protocol/response.h"
#include "tests/fuzz/support/fuzz.h"

static const InterfacePort PORTS[] = {
    {"a", {ELEMENT_F32, 2, {DYNAMIC_SIZE, DYNAMIC_SIZE}}},
    {"b", {ELEMENT_I64, 1, {DYNAMIC_SIZE}}},
    {"c", {ELEMENT_I1}},
    {"d", {ELEMENT_F16, 3, {DYNAMIC_SIZE, 2, 1}}},
};

static bool same_tensor(const HostTensor *a, const HostTensor *b) {
    ElementType type = a->type.element;
    bool same = tensor_type_equal(&a->type, &b->type);
    for (int64_t i = 0; same && i < host_tensor_count(a); i++) {
        uint64_t bits = host_tensor_part(a, i);
        same = bits == host_tensor_part(b, i) ||
               (element_is_float(type) && __builtin_isnan(element_to_double(type, bits)));
    }
    return same;
}

static void check_echo(const Interface *interface, const InferenceRequest *request) {
    Error error;
    SCOPED(Buffer) body = {0};
    size_t json_bytes = 0;
    fuzz_require(inference_response_encode(interface, request, request->inputs.items, &body,
                                           &json_bytes, &error) == STATUS_OK);
    bool is_whole = request->outputs.count == interface->outputs.count;
    FOR_EACH (output, request->outputs) {
        is_whole &= !output->classes;
    }
    if (!is_whole) {
        return;
    }
    static const char KEY[] = "\"outputs\":[{";
    static const char OTHER_KEY[] = " \"inputs\":[{";
    memcpy(memmem(body.data, body.size, KEY, strlen(KEY)), OTHER_KEY, sizeof OTHER_KEY - 1);
    char length[24];
    snprintf(length, sizeof length, "%zu", json_bytes);
    SCOPED(InferenceRequest) again = {0};
    fuzz_require(inference_request_parse(interface, buffer_bytes(&body), json_bytes ? length : NULL,
                                         &again, &error) == STATUS_OK);
    for (int i = 0; i < again.inputs.count; i++) {
        fuzz_require(same_tensor(&request->inputs.items[i].tensor, &again.inputs.items[i].tensor));
    }
}

static Status make_room(void *used_bytes, int64_t bytes, Error *error) {
    *(int64_t *)used_bytes += bytes;
    return *(int64_t *)used_bytes <= 1 << 20 ? STATUS_OK : FAIL(error, STATUS_TOO_LARGE, "no room");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    InterfacePorts ports = {(InterfacePort *)PORTS, COUNT_OF(PORTS)};
    Interface interface = {"model", "1", ports, ports};
    Error error;
    SCOPED(Buffer) plain = {0};
    Bytes body = {data, size};
    if (size > 0 && data[0] == 'x' &&
        body_inflate("deflate", body, make_room, &(int64_t){0}, &plain, &error) == STATUS_OK) {
        body = buffer_bytes(&plain);
    }
    const uint8_t *end = body.size ? memchr(body.data, '\n', body.size) : NULL;
    char length[24];
    snprintf(length, sizeof length, "%td", end ? end + 1 - body.data : 0);
    SCOPED(InferenceRequest) request = {0};
    if (inference_request_parse(&interface, body, end ? length : NULL, &request, &error) ==
        STATUS_OK) {
        check_echo(&interface, &request);
    }
    return 0;
}
