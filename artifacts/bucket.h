// Objects in S3, named by URLs such as s3://BUCKET/KEY. Any thread may use a Buckets.
#pragma once

#include "base/buffer.h"

enum { BUCKET_URL_LIMIT_BYTES = 512 };

// Connections to the service that AWS_ENDPOINT_URL and AWS_REGION name, as AWS_ACCESS_KEY_ID.
typedef struct Buckets Buckets;

// Connects to nothing yet.
Status buckets_create(Buckets **buckets, Error *error);
void buckets_destroy(Buckets *buckets);

// STATUS_USAGE unless it is s3://BUCKET or s3://BUCKET/PREFIX, in letters that need no escapes.
Status bucket_check_url(const char *url, Error *error);

// A URL under the prefix that starts with `name`, and has never been used.
const char *bucket_new_url(Arena *arena, const char *prefix, const char *name);

// An HTTP URL by which anyone may get the object, from `now` until `seconds` later. It holds no
// secret that serves for anything else. It lives in `arena`.
Status bucket_sign_url(Arena *arena, const char *url, double now, int seconds,
                       const char **signed_url, Error *error);

typedef struct {
    enum { BUCKET_GET, BUCKET_PUT, BUCKET_DELETE } method;
    const char *url;
    Bytes sent;            // for a put
    Buffer *received;      // a get appends to it
    int64_t offset, bytes; // that a get wants; all of the object if `bytes` is 0
} BucketRequest;

// Makes the requests side by side, and fails as the first of them that does. STATUS_NOT_FOUND means
// that the bucket is there and the key is not. STATUS_UNREACHABLE is worth another try.
Status buckets_perform(Buckets *buckets, const BucketRequest *requests, int count, Error *error);
// Writes, reads and deletes an object under the prefix.
Status buckets_probe(Buckets *buckets, const char *prefix, Error *error);
