// The coordinator's handlers, through its socket, with an admin's token. An input is requests with
// "\n--\n" between them. Each is its start, such as "POST /v1/gc", a line break, and the body, in
// which LEASE stands for the last lease that was given. The store lasts from input to input, but
// its queue does not.
#include <openssl/crypto.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "artifacts/client.h"
#include "base/stopwatch.h"
#include "coordinator/coordinator.h"
#include "coordinator/queue.h"
#include "tests/fuzz/support/fuzz.h"

typedef struct {
    char home[32];
    Store store;
    Coordinator *coordinator;
} Farm;

static void stop_farm(int exit_status, void *context) {
    (void)exit_status;
    Farm *farm = context;
    coordinator_stop(farm->coordinator);
    Store_release(&farm->store);
    file_remove_tree(farm->home);
}

static const Farm *the_farm(void) {
    // In memory, where a sync takes no time.
    static Farm farm = {"/dev/shm/croft-fuzz-XXXXXX"};
    if (!farm.coordinator) {
        Error error;
        fuzz_require(mkdtemp(farm.home) && store_open(&farm.store, farm.home, &error) == STATUS_OK);
        CoordinatorOptions options = {&farm.store, .lease_seconds = 1};
        fuzz_require(coordinator_start(&options, &farm.coordinator, &error) == STATUS_OK);
        // OpenSSL must outlast the coordinator's threads, to free what each of them had.
        OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
        on_exit(stop_farm, &farm);
    }
    return &farm;
}

static int connect_to(const Coordinator *coordinator) {
    struct sockaddr_un address;
    socklen_t length = private_socket_address(coordinator_private_url(coordinator), &address);
    int link = socket(AF_UNIX, SOCK_STREAM, 0);
    fuzz_require(link >= 0 && connect(link, (struct sockaddr *)&address, length) == 0);
    return link;
}

// Takes what stands before the mark off `text`, with the mark; or else all of it.
static Bytes take_until(Bytes *text, const char *mark) {
    const uint8_t *found = memmem(text->data, text->size, mark, strlen(mark));
    Bytes taken = {text->data, found ? (size_t)(found - text->data) : text->size};
    size_t skipped = taken.size + (found ? strlen(mark) : 0);
    *text = (Bytes){text->data + skipped, text->size - skipped};
    return taken;
}

static void ask(const Coordinator *coordinator, Bytes text, long long *lease) {
    Bytes start = take_until(&text, "\n");
    Bytes before = take_until(&text, "LEASE");
    SCOPED(Buffer) body = {0};
    buffer_append(&body, before.data, before.size);
    if (text.size > 0) {
        buffer_format(&body, "%lld", *lease);
        buffer_append(&body, text.data, text.size);
    }
    SCOPED(Buffer) request = {0};
    buffer_format(&request,
                  "%.*s HTTP/1.1\r\nHost: a\r\nConnection: close\r\nAuthorization: Bearer %s\r\n"
                  "Content-Length: %zu\r\n\r\n",
                  (int)start.size, (const char *)start.data, coordinator_private_token(coordinator),
                  body.size);
    buffer_append(&request, body.data, body.size);
    int link = connect_to(coordinator);
    send(link, request.data, request.size, MSG_NOSIGNAL);
    // A long poll ends when its client has hung up.
    shutdown(link, SHUT_WR);
    char reply[4096] = {0};
    recv(link, reply, sizeof reply - 1, MSG_WAITALL);
    // No request may make the coordinator itself fail, as a broken constraint of the store would.
    fuzz_require(!strstr(reply, "\"message\":\"the farm's database "));
    const char *given = strstr(reply, "\"lease\":");
    *lease = given ? strtoll(strchr(given, ':') + 1, NULL, 10) : *lease;
    while (read(link, reply, sizeof reply) > 0) {
    }
    close(link);
}

static void empty_queue(const Store *store) {
    Error error;
    SCOPED(BorrowedDatabase) index = NULL;
    fuzz_require(database_borrow(store->index, &index, &error) == STATUS_OK);
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    error_set(&error, STATUS_FAILED, "its input has ended");
    for (int64_t build = 0; (build = SELECT_INTEGER(index, QUERY_BUILDS_IN_FLIGHT));) {
        queue_abort_build(index, build, "cancelled", &error, time_now());
    }
    fuzz_require(transaction_commit(&transaction, &error) == STATUS_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const Farm *farm = the_farm();
    long long lease = 0;
    for (Bytes rest = {data, size}; rest.size > 0;) {
        ask(farm->coordinator, take_until(&rest, "\n--\n"), &lease);
    }
    empty_queue(&farm->store);
    return 0;
}
