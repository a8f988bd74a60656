// Offers this machine's CPU to remote_device.c, on its standard input and output.
#include <stdlib.h>
#include <string.h>

#include "tests/emulated/remote_protocol.h"

static Status dispatch(Device *device, uint8_t *given, Error *error) {
    DeviceDispatch *call = (DeviceDispatch *)given;
    call->views = (const DeviceView *)(call + 1);
    call->scalars = (const int64_t *)(call->views + call->view_count);
    call->seconds = NULL;
    return device->methods->dispatch(device, call, error);
}

static Status serve(Device *device, const RemoteRequest *request, Buffer *given, void **made,
                    Buffer *answer, Error *error) {
    const DeviceView *view = &request->view;
    switch (request->method) {
    case REMOTE_ALLOCATE:
        return device->methods->allocate(device, view->length, (DeviceBuffer **)made, error);
    case REMOTE_RELEASE:
        device->methods->release(device, view->buffer);
        break;
    case REMOTE_WRITE:
        return device->methods->write(device, view->buffer, buffer_bytes(given), error);
    case REMOTE_READ:
        return device->methods->read(device, view, buffer_extend(answer, (size_t)view->length),
                                     error);
    case REMOTE_COPY:
        return device->methods->copy(device, view, (const DeviceView *)given->data, error);
    case REMOTE_LOAD:
        return device->methods->load(device, buffer_bytes(given), (DeviceKernel **)made, error);
    case REMOTE_UNLOAD:
        device->methods->unload(device, request->kernel);
        break;
    case REMOTE_DISPATCH:
        return dispatch(device, given->data, error);
    }
    return STATUS_OK;
}

int main(void) {
    Device *device = NULL;
    DeviceOptions options;
    Error error;
    if (fread(&options, sizeof options, 1, stdin) != 1 ||
        device_open("cpu", &options, &device, &error) != STATUS_OK) {
        return 1;
    }
    fwrite(device, sizeof *device, 1, stdout);
    fflush(stdout);
    for (RemoteRequest request; fread(&request, sizeof request, 1, stdin) == 1;) {
        SCOPED(Buffer) given = {0};
        SCOPED(Buffer) answer = {0};
        size_t bytes = request.following_bytes;
        buffer_extend(&given, bytes + 1);
        given.size = bytes;
        if (!given.data || fread(given.data, 1, bytes, stdin) != bytes) {
            return 1;
        }
        RemoteReply reply = {0};
        reply.status = serve(device, &request, &given, &reply.made, &answer, &error);
        if (reply.status != STATUS_OK) {
            buffer_clear(&answer);
            buffer_append(&answer, &error, sizeof error);
        }
        reply.following_bytes = answer.size;
        fwrite(&reply, sizeof reply, 1, stdout);
        fwrite(buffer_text(&answer), 1, answer.size, stdout);
        fflush(stdout);
    }
    return 0;
}
