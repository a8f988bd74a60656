#include "runner/device.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    bool numbered;
    Status (*open)(int number, const DeviceOptions *options, Device **device, Error *error);
} KINDS[] = {
    {"cpu", false, cpu_device_open},
    {"vulkan", true, vulkan_device_open},
};

// Reads ":N".
static bool parse_number(const char *suffix, int *number) {
    size_t digits = suffix[0] == ':' ? strspn(suffix + 1, "0123456789") : 0;
    if (digits == 0 || digits > 6 || suffix[1 + digits]) {
        return false;
    }
    *number = (int)strtol(suffix + 1, NULL, 10);
    return true;
}

Status device_open(const char *name, const DeviceOptions *options, Device **device, Error *error) {
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        size_t length = strlen(KINDS[i].name);
        int number = 0;
        if (strncmp(name, KINDS[i].name, length) == 0 &&
            (!name[length] || (KINDS[i].numbered && parse_number(name + length, &number)))) {
            return KINDS[i].open(number, options, device, error);
        }
    }
    return FAIL(
        error, STATUS_USAGE,
        "unknown device '%s': use cpu, or vulkan or vulkan:N for a GPU. `croft devices` lists them",
        name);
}

void OpenDevice_release(OpenDevice *device) {
    if (*device && (*device)->sharers-- == 0) {
        (*device)->methods->close(*device);
    }
    *device = NULL;
}

OpenDevice device_share(Device *device) {
    device->sharers++;
    return device;
}

static bool fits(const Target *demands, const Device *device) {
    return target_fits(demands, &device->target, NULL);
}

Status device_open_fitting(const Target *demands, Device *at_hand, Device **device, Error *error) {
    if (at_hand && fits(demands, at_hand)) {
        *device = device_share(at_hand);
        return STATUS_OK;
    }
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        bool may_fit = strcmp(KINDS[i].name, target_device_kind(demands)) == 0;
        for (int number = 0; may_fit && (!number || KINDS[i].numbered); number++) {
            SCOPED(OpenDevice) opened = NULL;
            TRY(KINDS[i].open(number, &(DeviceOptions){0}, &opened, error));
            if (fits(demands, opened)) {
                *device = device_share(opened);
                return STATUS_OK;
            }
        }
    }
    return FAIL(error, STATUS_NOT_FOUND, "no device of this machine runs %s",
                target_text(demands).text);
}

Status device_renew(const char *name, const DeviceOptions *options, Device **device, Error *error) {
    Device *lost = *device;
    if (!lost->lost) {
        return STATUS_OK;
    }
    SCOPED(OpenDevice) opened = NULL;
    if (device_open(name, options, &opened, error) != STATUS_OK) {
        return error_prefix(error, "%s was lost, and is not back", lost->hardware);
    }
    // When a GPU has gone, its number is that of the next best.
    if (strcmp(opened->hardware, lost->hardware) != 0) {
        return FAIL(error, STATUS_NOT_FOUND, "%s was lost, and is not back: %s is now %s",
                    lost->hardware, name, opened->hardware);
    }
    *device = opened;
    opened = lost;
    return STATUS_OK;
}

void LoadingKernel_release(const LoadingKernel *loading) {
    if (loading->kernel) {
        loading->device->methods->unload(loading->device, loading->kernel);
    }
}
