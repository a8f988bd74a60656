// croft runner: offers one device to a farm, and takes the runs of `croft test` from it.
#include "cli/commands/runner.h"

#include <unistd.h>

#include "cli/device_choice.h"
#include "cli/farm_choice.h"
#include "tester/service.h"

Status runner_describe(const Invocation *invocation, json_t **description, Error *error) {
    SCOPED(DeviceChoice) choice = {0};
    TRY(device_choice_open(&choice, invocation, error));
    const Device *device = choice.request.device;
    if (!device) {
        return FAIL(error, STATUS_USAGE, "a runner needs a CPU or a GPU, not the reference device");
    }
    char host[128] = {0};
    gethostname(host, sizeof host - 1);
    const char *device_name = flag_text(invocation, FLAG_DEVICE, "cpu");
    const char *name = flag_text(invocation, FLAG_NAME,
                                 arena_format(invocation->arena, "%s/%s", host, device_name));
    json_t *labels = json_of_texts(invocation->flags[FLAG_RUNNER_LABEL]);
    *description =
        json_pack("{s:o, s:s, s:o, s:s, s:s, s:i, s:o, s:s}", "name", json_of_text(name), "device",
                  device_name, "hardware", json_of_text(device->hardware), "offers",
                  target_text(&device->target).text, "forced",
                  choice.request.forced ? target_text(choice.request.forced).text : "", "threads",
                  device->threads, "labels", labels, "version", CROFT_VERSION);
    return STATUS_OK;
}

TextList runner_child_flags(const Invocation *invocation) {
    TextList words = device_choice_flags(invocation);
    FOR_EACH (url, invocation->flags[FLAG_FARM]) {
        PUSH(invocation->arena, &words, arena_format(invocation->arena, "--farm=%s", *url));
    }
    return words;
}

static Status command_runner(const Invocation *invocation, Error *error) {
    if (!farm_url(invocation)) {
        return FAIL(error, STATUS_USAGE, "a runner needs a farm: give --farm or set CROFT_FARM");
    }
    RunnerOptions options = {NULL, runner_child_flags(invocation), RUNNER_JOB_SECONDS, INT64_MAX,
                             RUNNER_CACHE_BYTES};
    TRY(flag_integer(invocation, FLAG_JOB_SECONDS, 1, INT32_MAX, &options.job_seconds, error));
    TRY(flag_integer(invocation, FLAG_EXIT_WHEN_IDLE, 0, INT32_MAX, &options.idle_seconds, error));
    TRY(flag_integer(invocation, FLAG_CACHE_SIZE, 0, INT64_MAX, &options.cache_bytes, error));
    SCOPED(Json) description = NULL;
    TRY(runner_describe(invocation, &description, error));
    options.description = description;
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, invocation, error));
    int64_t runs = 0;
    TRY(runner_serve(&connection.address, connection.client, &options, &runs, error));
    return invocation->json
               ? print_json(json_pack("{s:s, s:I}", "runner", text_at(description, "name"), "runs",
                                      (json_int_t)runs),
                            error)
               : STATUS_OK;
}

static const FlagHelp RUNNER_HELP[] = {
    {FLAG_NAME, "the runner's name (default: HOSTNAME/DEVICE)"},
    {FLAG_DEVICE, HELP_OF_REAL_DEVICE},
    {FLAG_FARM, "the farm's URL (default: $CROFT_FARM)"},
    {0},
};

const Command COMMAND_RUNNER = {
    .name = "runner",
    .operands = "",
    .run = command_runner,
    .summary = "Offer this machine to a farm, for `croft test` and `croft tune`.",
    .details = "It keeps running, and only makes outgoing connections. CROFT_TOKEN must have the "
               "scope run.",
    .examples = "croft runner --farm=https://farm.example:7420 --device=vulkan --label=kiosk",
    .flags = FLAG_BIT(NAME) | DEVICE_FLAGS | FLAG_BIT(RUNNER_LABEL) | FLAG_BIT(CACHE_SIZE) |
             FLAG_BIT(EXIT_WHEN_IDLE) | FLAG_BIT(JOB_SECONDS) | FLAG_BIT(FARM),
    .repeats = FLAG_BIT(RUNNER_LABEL),
    .reworded = RUNNER_HELP,
};
