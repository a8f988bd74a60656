// The coordinator's handlers, through its socket, with an admin's token. An input is the start of a
// request, such as "POST /v1/gc", a line break, and the body. The store lasts from input to input.
#include <ftw.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "artifacts/client.h"
#include "coordinator/coordinator.h"
#include "tests/fuzz/support/fuzz.h"

typedef struct {
    char home[32];
    Store store;
    Coordinator *coordinator;
} Farm;

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static void stop_farm(int exit_status, void *context) {
    (void)exit_status;
    Farm *farm = context;
    coordinator_stop(farm->coordinator);
    Store_release(&farm->store);
    nftw(farm->home, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static const Coordinator *the_coordinator(void) {
    static Farm farm = {"/tmp/croft-fuzz-XXXXXX"};
    if (!farm.coordinator) {
        Error error;
        fuzz_require(mkdtemp(farm.home) && store_open(&farm.store, farm.home, &error) == STATUS_OK);
        CoordinatorOptions options = {&farm.store, .lease_seconds = 1};
        fuzz_require(coordinator_start(&options, &farm.coordinator, &error) == STATUS_OK);
        on_exit(stop_farm, &farm);
    }
    return farm.coordinator;
}

static int connect_to(const Coordinator *coordinator) {
    struct sockaddr_un address;
    socklen_t length = private_socket_address(coordinator_private_url(coordinator), &address);
    int link = socket(AF_UNIX, SOCK_STREAM, 0);
    fuzz_require(link >= 0 && connect(link, (struct sockaddr *)&address, length) == 0);
    return link;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *end = memchr(data, '\n', size);
    if (!end) {
        return 0;
    }
    const Coordinator *coordinator = the_coordinator();
    size_t body_bytes = size - (size_t)(end + 1 - data);
    SCOPED(Buffer) request = {0};
    buffer_format(&request,
                  "%.*s HTTP/1.1\r\nHost: a\r\nConnection: close\r\nAuthorization: Bearer %s\r\n"
                  "Content-Length: %zu\r\n\r\n",
                  (int)(end - data), (const char *)data, coordinator_private_token(coordinator),
                  body_bytes);
    buffer_append(&request, end + 1, body_bytes);
    int link = connect_to(coordinator);
    send(link, request.data, request.size, MSG_NOSIGNAL);
    // A long poll ends when its client has hung up.
    shutdown(link, SHUT_WR);
    char reply[4096] = {0};
    // No request may make the coordinator itself fail, as a broken constraint of the store would.
    fuzz_require(read(link, reply, sizeof reply - 1) <= 0 || !strstr(reply, "\"the store "));
    while (read(link, reply, sizeof reply) > 0) {
    }
    close(link);
    return 0;
}
