#include "tests/emulated/remote_device.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/emulated/remote_protocol.h"

typedef struct {
    Device device;
    FILE *requests, *replies;
    pid_t server;
} RemoteDevice;

typedef struct {
    DeviceBuffer buffer;
    DeviceBuffer *remote;
} RemoteBuffer;

// A kernel that crashes the server ends the test, as it would in one process.
static void receive(RemoteDevice *remote, void *to, size_t bytes) {
    if (to && bytes && fread(to, bytes, 1, remote->replies) != 1) {
        fputs("the device's server has ended\n", stderr);
        abort();
    }
}

// `answer` receives what follows the reply, and `made` may be NULL.
static Status ask(Device *device, RemoteRequest request, Bytes following, void *answer, void **made,
                  Error *error) {
    RemoteDevice *remote = (RemoteDevice *)device;
    request.following_bytes = following.size;
    fwrite(&request, sizeof request, 1, remote->requests);
    if (following.size) {
        fwrite(following.data, 1, following.size, remote->requests);
    }
    fflush(remote->requests);
    RemoteReply reply;
    receive(remote, &reply, sizeof reply);
    receive(remote, reply.status == STATUS_OK ? answer : error, reply.following_bytes);
    if (made) {
        *made = reply.made;
    }
    return reply.status;
}

static DeviceView remote_view(const DeviceView *view) {
    DeviceView remote = *view;
    remote.buffer = ((RemoteBuffer *)view->buffer)->remote;
    return remote;
}

static Status remote_allocate(Device *device, int64_t bytes, DeviceBuffer **buffer, Error *error) {
    void *made = NULL;
    TRY(ask(device, (RemoteRequest){REMOTE_ALLOCATE, {.length = bytes}}, (Bytes){0}, NULL, &made,
            error));
    RemoteBuffer *kept = malloc(sizeof *kept);
    if (!kept) {
        abort();
    }
    *kept = (RemoteBuffer){{bytes}, made};
    *buffer = &kept->buffer;
    return STATUS_OK;
}

static void remote_release(Device *device, DeviceBuffer *buffer) {
    ask(device, (RemoteRequest){REMOTE_RELEASE, remote_view(&(DeviceView){buffer})}, (Bytes){0},
        NULL, NULL, NULL);
    free(buffer);
}

static Status remote_write(Device *device, DeviceBuffer *buffer, Bytes contents, Error *error) {
    return ask(device, (RemoteRequest){REMOTE_WRITE, remote_view(&(DeviceView){buffer})}, contents,
               NULL, NULL, error);
}

static Status remote_import(Device *device, Bytes contents, DeviceBuffer **buffer, Error *error) {
    TRY(remote_allocate(device, (int64_t)contents.size, buffer, error));
    return remote_write(device, *buffer, contents, error);
}

static Status remote_read(Device *device, const DeviceView *view, void *contents, Error *error) {
    return ask(device, (RemoteRequest){REMOTE_READ, remote_view(view)}, (Bytes){0}, contents, NULL,
               error);
}

static Status remote_copy(Device *device, const DeviceView *from, const DeviceView *to,
                          Error *error) {
    DeviceView destination = remote_view(to);
    return ask(device, (RemoteRequest){REMOTE_COPY, remote_view(from)},
               (Bytes){(const uint8_t *)&destination, sizeof destination}, NULL, NULL, error);
}

static Status remote_load(Device *device, Bytes code, DeviceKernel **kernel, Error *error) {
    return ask(device, (RemoteRequest){REMOTE_LOAD}, code, NULL, (void **)kernel, error);
}

static void remote_unload(Device *device, DeviceKernel *kernel) {
    ask(device, (RemoteRequest){REMOTE_UNLOAD, .kernel = kernel}, (Bytes){0}, NULL, NULL, NULL);
}

static Status remote_dispatch(Device *device, const DeviceDispatch *dispatch, Error *error) {
    SCOPED(Buffer) call = {0};
    buffer_append(&call, dispatch, sizeof *dispatch);
    for (int i = 0; i < dispatch->view_count; i++) {
        DeviceView view = remote_view(&dispatch->views[i]);
        buffer_append(&call, &view, sizeof view);
    }
    buffer_append(&call, dispatch->scalars, (size_t)dispatch->scalar_count * sizeof(int64_t));
    return ask(device, (RemoteRequest){REMOTE_DISPATCH}, buffer_bytes(&call), NULL, NULL, error);
}

static Status remote_finish(Device *device, Error *error) {
    (void)device;
    (void)error;
    return STATUS_OK;
}

static void remote_trim(Device *device) {
    (void)device;
}

static void remote_close(Device *device) {
    RemoteDevice *remote = (RemoteDevice *)device;
    fclose(remote->requests);
    fclose(remote->replies);
    waitpid(remote->server, NULL, 0);
    free(remote);
}

static const DeviceMethods METHODS = {
    .allocate = remote_allocate,
    .import = remote_import,
    .release = remote_release,
    .write = remote_write,
    .read = remote_read,
    .load = remote_load,
    .unload = remote_unload,
    .dispatch = remote_dispatch,
    .copy = remote_copy,
    .finish = remote_finish,
    .trim = remote_trim,
    .close = remote_close,
};

Status test_device_open(const Target *target, const DeviceOptions *options, Device **device,
                        Error *error) {
    const char *kind = target_device_kind(target);
    const char *command = getenv("CROFT_TEST_SERVER");
    if (!command || strcmp(kind, "cpu") != 0) {
        return device_open(kind, options, device, error);
    }
    int requests[2];
    int replies[2];
    if (pipe2(requests, O_CLOEXEC) != 0 || pipe2(replies, O_CLOEXEC) != 0) {
        return error_from_errno(error, "cannot start the device's server");
    }
    pid_t server = fork();
    if (server == 0) {
        dup2(requests[0], STDIN_FILENO);
        dup2(replies[1], STDOUT_FILENO);
        // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): it is meant to be a command.
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(1);
    }
    close(requests[0]);
    close(replies[1]);
    RemoteDevice *remote = malloc(sizeof *remote);
    FILE *ends[] = {fdopen(requests[1], "w"), fdopen(replies[0], "r")};
    if (!remote || !ends[0] || !ends[1]) {
        abort();
    }
    *remote = (RemoteDevice){.requests = ends[0], .replies = ends[1], .server = server};
    fwrite(options, sizeof *options, 1, remote->requests);
    fflush(remote->requests);
    receive(remote, &remote->device, sizeof remote->device);
    *device = &remote->device;
    remote->device.methods = &METHODS;
    remote->device.binds_host_memory = false;
    return STATUS_OK;
}
