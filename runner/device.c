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
    return FAIL(error, STATUS_USAGE, "unknown device '%s': `croft devices` lists them", name);
}

void OpenDevice_release(OpenDevice *device) {
    if (*device) {
        (*device)->methods->close(*device);
    }
    *device = NULL;
}
