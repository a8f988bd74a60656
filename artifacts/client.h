// A client of the coordinator's HTTP API. One thread at a time uses a client; for parallel
// transfers, open one for each thread.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "artifacts/message.h"
#include "base/digest.h"
#include "base/interruption.h"

// The texts outlive the clients.
typedef struct {
    const char *url;         // may have a path; "unix:NAME" is an abstract socket
    const char *token;       // may be NULL
    const char *authorities; // a PEM file to trust in place of the system's; may be NULL
    bool allow_clear_token;  // send the token over plain HTTP even to another host
    // How long a request is tried again while the farm is unreachable. A client's requests, other
    // than for blobs, are tried only once until the farm has `answered` one.
    double patience_seconds;
    bool answered;
    // A try fails once the farm has sent nothing for this long. With 0, the silence of a pull's
    // requests counts against the patience, and other requests bear a minute of it. A reply may
    // take any time while it makes progress, and that of a GET is resumed where it was cut.
    double answer_seconds;
    Interruption interruption;
} FarmAddress;

// `url` with CROFT_TOKEN, CROFT_CA_FILE, CROFT_INSECURE_HTTP and CROFT_PATIENCE.
FarmAddress farm_address_from_environment(const char *url);

typedef struct Client Client;
typedef Client *OpenClient;

// Sends nothing yet.
Status client_open(const FarmAddress *address, Client **client, Error *error);
void OpenClient_release(OpenClient *client);
// Lowers the patience to this, if it is more.
void client_limit_patience(Client *client, double seconds);
// For parallel downloads, of which a slow link may starve some: `client` takes the patience of
// `first`, which outlives it, and none of those joined counts as silent while another receives.
void client_join(Client *client, Client *first);
const Interruption *client_interruption(const Client *client);

// A farm sends this header if it signs URLs by which chunks come straight from S3.
#define SIGNED_URLS_HEADER "Croft-Signed-Urls"

// Whether a reply has had that header, and none of the joined clients has forgone the offer.
bool client_uses_signed_urls(const Client *client);
void client_forgo_signed_urls(Client *client);

// Every request fails with STATUS_UNREACHABLE if the farm does not answer.

// Appends the signed manifest of a REF, unless that has the digest `unless`. With a nonce, it comes
// in the reply of artifacts/answer.h. Either may be NULL.
Status client_get_manifest(Client *client, const char *reference, const Digest *unless,
                           const Digest *nonce, Buffer *manifest, Error *error);
// The same, for the build that is meant for one device: see Asker.
Status client_get_manifest_for(Client *client, const char *reference, const Digest *unless,
                               const Digest *nonce, const char *asker, Buffer *manifest,
                               Error *error);
// Appends a blob's plain bytes, which it has checked against the digest.
Status client_get_blob(Client *client, const Digest *digest, Buffer *plain, Error *error);
// A GET whose reply is read in parts, which wait for it. Any other request ends it.
Status client_begin_download(Client *client, const char *path, Error *error);
// The part lasts until the client's next call.
Status client_read(Client *client, size_t bytes, Bytes *part, Error *error);
// chunk_unpack, for a blob that counts as downloaded.
Status client_unpack_blob(Client *client, Bytes packed, const Digest *digest, Buffer *plain,
                          Error *error);
// Tells the farm that this machine now has a build. It takes `pull` over.
Status client_report_pull(Client *client, int64_t build, json_t *pull, Error *error);
// The bytes of blobs that it has received, as they were sent.
int64_t client_downloaded_bytes(const Client *client);

// Any route of the API, such as "POST", "/v1/builds". `request` is NULL if there is no body.
Status client_call(Client *client, const char *method, const char *path, const Message *request,
                   Message *reply, Error *error);
// A POST of JSON alone, which it takes over.
Status client_post(Client *client, const char *path, json_t *json, Message *reply, Error *error);
// From now on, a request waits for its reply however long that takes: for the routes whose work
// grows with the store, and that send nothing meanwhile.
void client_disable_timeout(Client *client);
// Appends "?KEY=VALUE" or "&KEY=VALUE" to a path, escaped. It needs no libcurl.
void client_add_query(Buffer *path, const char *key, const char *value);

#define PRIVATE_SCHEME "unix:"

// The address of the abstract socket that a URL of that scheme names. Returns its length.
socklen_t private_socket_address(const char *url, struct sockaddr_un *address);
