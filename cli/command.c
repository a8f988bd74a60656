#include "cli/command.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/message.h"

static const FlagInfo FLAGS[FLAG_COUNT] = {
    [FLAG_NAME] = {"name", "NAME", "what to call it"},
    [FLAG_WEIGHTS] = {"weights", "FILE", "a safetensors file, or a sharded checkpoint's index"},
    [FLAG_DIM] = {"dim", "NAME=SIZE", "fix a dynamic axis of an ONNX model's inputs"},
    [FLAG_REPLICAS] = {"replicas", "N", "how many replicas; default: as many as the model names"},
    [FLAG_FUNCTION] = {"function", "NAME", "default: main, or the only public function"},
    [FLAG_INPUT] = {"input", "VALUE", "4xf32=1,2,3,4 or @a.npy, with NAME= to pick an input"},
    [FLAG_OUTPUT] = {"output", "@FILE", "write the next result to this file"},
    [FLAG_EXPECTED_OUTPUT] = {"expected_output", "VALUE", "fail unless the next result is this"},
    [FLAG_TOLERANCE] = {"tolerance", "RELATIVE", "for expected floats (default for f32: 1e-4)"},
    [FLAG_INFEED] = {"infeed", "@FILE", "the next item of the infeed, or several stacked"},
    [FLAG_OUTFEED] = {"outfeed", "@FILE", "write the outfeed's next item here, or all stacked"},
    [FLAG_DEVICE] = {"device", "DEVICE", "cpu (default), vulkan, vulkan:N or reference"},
    [FLAG_TARGET] = {"target", "TARGET",
                     "x86-64-v2, x86-64-v3, x86-64-v4 or vulkan, +FEATURE...; or from-source"},
    [FLAG_BUNDLE] = {"output", "BUNDLE.zip", "or -o: write a bundle, for machines with no network"},
    [FLAG_WATCH] = {"watch", NULL, "keep running, and pull whenever the reference moves"},
    [FLAG_INTERVAL] = {"interval", "SECONDS", "how often --watch asks the farm (default: 2)"},
    [FLAG_THREADS] = {"threads", "N", "default: one for each core"},
    [FLAG_TRACE] = {"trace", NULL, "print each step as it runs"},
    [FLAG_GUARD_PAGES] = {"guard-pages", NULL, "crash if a CPU kernel runs past a buffer's end"},
    [FLAG_CALLS] = {"calls", "N", "time this many calls (default: a second's worth)"},
    [FLAG_MAP_WEIGHTS] = {"map-weights", NULL, "leave weights in their files, as run does"},
    [FLAG_RESIDENT] = {"resident", NULL, "time with inputs and results staying on the device"},
    [FLAG_PROFILE] = {"profile", NULL, "show the time of each executable"},
    [FLAG_TAG] = {"tag", "TAG", "move this tag to the build once it is ready"},
    [FLAG_LABEL] = {"label", "KEY=VALUE", "a label of the build"},
    [FLAG_DETACH] = {"detach", NULL, "do not wait for the farm to compile"},
    [FLAG_ON] = {"on", "LABEL", "only on runners with this label, and fail if there is none"},
    [FLAG_WITHOUT] = {"without", "RUNNER", "leave out this runner's kind, as when it is offline"},
    [FLAG_BASELINE] = {"baseline", "REF", "time this build too (default: the one on --promote)"},
    [FLAG_MAX_SLOWDOWN] = {"max-slowdown", "PERCENT",
                           "fail if slower than the baseline by, say, 10%"},
    [FLAG_PROMOTE] = {"promote", "TAG", "move this tag to the build if every runner passes"},
    [FLAG_RUNNER_LABEL] = {"label", "LABEL", "a word by which `croft test --on` finds it"},
    [FLAG_CACHE_SIZE] = {"cache-size", "BYTES", "keep this much of tested builds (default: 10G)"},
    [FLAG_AFTER] = {"after", "PASS", "the pass or stage to print, or all"},
    [FLAG_TO] = {"to", "FOLDER", "write files there, not to standard output"},
    [FLAG_SINCE] = {"since", "DATE", "not before 2030-01-31 or 2030-01-31T12:00:00, in UTC"},
    [FLAG_DIGEST] = {"digest", "DIGEST",
                     "only builds that hold this executable, variant or weight"},
    [FLAG_LIMIT] = {"limit", "N", "the most rows to list (default: 100, or all with --json)"},
    [FLAG_IF_AT] = {"if-at", "BUILD", "only if the tag is on this build now; 0 if it is new"},
    [FLAG_LISTEN] = {"listen", "ADDRESS:PORT", "default: 127.0.0.1:7420; port 0 picks one"},
    [FLAG_WORKERS] = {"workers", "N", "jobs to compile at once here (default: one for each core)"},
    [FLAG_BLOBS] = {"blobs", "s3://BUCKET/PREFIX", "keep new weights there; see AWS_ENDPOINT_URL"},
    [FLAG_CERTIFICATE] = {"certificate", "FILE", "serve HTTPS with this PEM certificate chain"},
    [FLAG_PRIVATE_KEY] = {"private-key", "FILE", "the certificate's PEM key"},
    [FLAG_LEASE_SECONDS] = {"lease-seconds", "N", "a silent worker keeps its job this long (10)"},
    [FLAG_WORKER_WAIT] = {"worker-wait", "SECONDS",
                          "a build with no worker fails after this (600)"},
    [FLAG_JOBS] = {"jobs", "N", "jobs to run at once (default: one for each core)"},
    [FLAG_EXIT_WHEN_IDLE] = {"exit-when-idle", "SECONDS", "leave after this long with no job"},
    [FLAG_JOB_SECONDS] = {"job-seconds", "N", "fail a job that takes longer (default: 600)"},
    [FLAG_JOB_MEMORY] = {"job-memory", "BYTES", "fail a job that needs more (default: 8G)"},
    [FLAG_SCOPE] = {"scope", "SCOPE", "read, submit, work, run or admin"},
    [FLAG_EXPIRES] = {"expires", "SECONDS", "its life, as 3600 or 90d (default: until revoked)"},
    [FLAG_MAX_SIZE] = {"max-size", "BYTES", "also drop the oldest builds until this fits, as 20G"},
    [FLAG_KEEP] = {"keep", "N", "keep each model's newest N builds (default: 10)"},
    [FLAG_KEEP_DAYS] = {"keep-days", "N", "keep what is younger than this (default: 30)"},
    [FLAG_DRY_RUN] = {"dry-run", NULL, "say what would go, and remove nothing"},
    [FLAG_REBUILD] = {"rebuild", NULL, "also compile a sample again, and compare the bytes"},
    [FLAG_LOCAL] = {"local", NULL, "work on CROFT_HOME, even if CROFT_FARM is set"},
    [FLAG_FARM] = {"farm", "URL", "the coordinator (default: $CROFT_FARM, or else embedded)"},
    [FLAG_JSON] = {"json", NULL, "print one JSON value on standard output"},
    [FLAG_HELP] = {"help", NULL, "print this"},
};

_Static_assert(FLAG_COUNT <= 8 * sizeof(FlagSet), "a FlagSet has a bit for each flag");

static bool has_flag(FlagSet flags, Flag flag) {
    return (flags >> flag) & 1;
}

const FlagInfo *flag_info(Flag flag) {
    return &FLAGS[flag];
}

bool command_takes(const Command *command, Flag flag) {
    return has_flag(command->flags | FLAG_BIT(JSON) | FLAG_BIT(HELP), flag);
}

bool command_repeats(const Command *command, Flag flag) {
    return has_flag(command->repeats, flag);
}

// `spelling` is such as "--name", and `length` long.
static Status find_flag(const Command *command, const char *spelling, size_t length, Flag *found,
                        Error *error) {
    for (Flag flag = 0; (int)flag < FLAG_COUNT; flag++) {
        const char *name = FLAGS[flag].name;
        if (command_takes(command, flag) && length == strlen(name) + 2 && spelling[1] == '-' &&
            memcmp(spelling + 2, name, length - 2) == 0) {
            *found = flag;
            return STATUS_OK;
        }
    }
    return FAIL(error, STATUS_USAGE, "%s has no flag %.*s", command->name, (int)length, spelling);
}

// Reads the flag at words[*next], and moves past it and its value.
static Status parse_flag(Invocation *invocation, int count, char *const *words, int *next,
                         Error *error) {
    const char *word = words[(*next)++];
    word = strcmp(word, "-h") == 0 ? "--help" : word;
    word = strcmp(word, "-o") == 0 ? "--output" : word;
    size_t length = strcspn(word, "=");
    Flag flag = FLAG_HELP;
    TRY(find_flag(invocation->command, word, length, &flag, error));
    const FlagInfo *info = &FLAGS[flag];
    const char *value = word[length] ? word + length + 1 : NULL;
    if (!info->value && value) {
        return FAIL(error, STATUS_USAGE, "--%s takes no value", info->name);
    }
    if (info->value && !value && *next < count && strncmp(words[*next], "--", 2) != 0) {
        value = words[(*next)++];
    }
    if (info->value && (!value || !value[0])) {
        return FAIL(error, STATUS_USAGE, "--%s needs a value: --%s=%s", info->name, info->name,
                    info->value);
    }
    if (info->value && flag_given(invocation, flag) &&
        !has_flag(invocation->command->repeats, flag)) {
        return FAIL(error, STATUS_USAGE, "--%s is given twice", info->name);
    }
    PUSH(invocation->arena, &invocation->flags[flag], value ? value : "");
    return STATUS_OK;
}

static Status check_operands(const Invocation *invocation, Error *error) {
    const Command *command = invocation->command;
    int seen = 0;
    for (const char *name = command->operands; *name; seen++) {
        int length = (int)strcspn(name, " ");
        if (seen >= invocation->operands.count && name[0] != '[') {
            return FAIL(error, STATUS_USAGE, "%s needs %.*s", command->name, length, name);
        }
        name += length + (name[length] == ' ');
    }
    if (invocation->operands.count > seen) {
        return FAIL(error, STATUS_USAGE, "%s does not expect \"%s\"", command->name,
                    invocation->operands.items[seen]);
    }
    return STATUS_OK;
}

Status invocation_parse(Invocation *invocation, int count, char *const *words, Error *error) {
    bool flags_ended = false;
    for (int next = 0; next < count;) {
        const char *word = words[next];
        if (flags_ended || word[0] != '-' || !word[1]) {
            PUSH(invocation->arena, &invocation->operands, words[next++]);
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
            next++;
        } else {
            TRY(parse_flag(invocation, count, words, &next, error));
        }
    }
    invocation->json = flag_given(invocation, FLAG_JSON);
    return flag_given(invocation, FLAG_HELP) ? STATUS_OK : check_operands(invocation, error);
}

void command_print_help(const Command *command, FILE *stream) {
    fprintf(stream, "usage: croft %s%s%s [FLAG]...\n\n%s\n\n", command->name,
            command->operands[0] ? " " : "", command->operands, command->summary);
    for (Flag flag = 0; (int)flag < FLAG_COUNT; flag++) {
        const FlagInfo *info = &FLAGS[flag];
        if (command_takes(command, flag)) {
            char spelling[64];
            snprintf(spelling, sizeof spelling, "--%s%s%s%s", info->name, info->value ? "=" : "",
                     info->value ? info->value : "", has_flag(command->repeats, flag) ? "..." : "");
            fprintf(stream, "  %-27s %s\n", spelling, info->help);
        }
    }
    fprintf(stream, "\nexample:\n  %s\n", command->example);
}

bool flag_given(const Invocation *invocation, Flag flag) {
    return invocation->flags[flag].count > 0;
}

const char *flag_text(const Invocation *invocation, Flag flag, const char *otherwise) {
    return flag_given(invocation, flag) ? invocation->flags[flag].items[0] : otherwise;
}

// What may follow a number, by the name of the flag's value. Sizes are spelled as in coreutils.
static const struct {
    const char *value, *unit;
    int64_t factor;
} FLAG_UNITS[] = {
    {"BYTES", "K", 1LL << 10},   {"BYTES", "M", 1LL << 20},      {"BYTES", "G", 1LL << 30},
    {"BYTES", "T", 1LL << 40},   {"BYTES", "kB", 1000},          {"BYTES", "MB", 1000000},
    {"BYTES", "GB", 1000000000}, {"BYTES", "TB", 1000000000000}, {"SECONDS", "s", 1},
    {"SECONDS", "m", 60},        {"SECONDS", "h", 3600},         {"SECONDS", "d", 86400},
};

Status flag_integer(const Invocation *invocation, Flag flag, int64_t least, int64_t most,
                    int64_t *value, Error *error) {
    const char *text = flag_text(invocation, flag, NULL);
    if (!text) {
        return STATUS_OK;
    }
    char *end = NULL;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    bool wrong = errno != 0 || end == text;
    int64_t factor = *end ? 0 : 1;
    SCOPED(Buffer) units = {0};
    for (size_t i = 0; i < COUNT_OF(FLAG_UNITS); i++) {
        if (strcmp(FLAG_UNITS[i].value, FLAGS[flag].value) == 0) {
            buffer_format(&units, "%s%s", units.size > 0 ? ", " : ". Its units are ",
                          FLAG_UNITS[i].unit);
            factor = strcmp(end, FLAG_UNITS[i].unit) == 0 ? FLAG_UNITS[i].factor : factor;
        }
    }
    if (wrong || factor == 0 || __builtin_mul_overflow(number, factor, &number) || number < least ||
        number > most) {
        return FAIL(error, STATUS_USAGE,
                    "--%s takes a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"%s",
                    FLAGS[flag].name, least, most, text, buffer_text(&units));
    }
    *value = number;
    return STATUS_OK;
}

json_t *flag_list(const Invocation *invocation, Flag flag) {
    json_t *list = json_array();
    FOR_EACH (value, invocation->flags[flag]) {
        json_array_append_new(list, json_of_text(*value));
    }
    return list;
}

Status flag_labels(const Invocation *invocation, json_t *labels, Error *error) {
    FOR_EACH (label, invocation->flags[FLAG_LABEL]) {
        size_t length = strcspn(*label, "=");
        if (length == 0 || !(*label)[length]) {
            return FAIL(error, STATUS_USAGE, "--label takes KEY=VALUE, not \"%s\"", *label);
        }
        if (json_object_getn(labels, *label, length)) {
            return FAIL(error, STATUS_USAGE, "the label %.*s is given twice", (int)length, *label);
        }
        if (json_object_setn_new(labels, *label, length, json_string(*label + length + 1)) != 0) {
            return FAIL(error, STATUS_USAGE, "a label is not UTF-8");
        }
    }
    return STATUS_OK;
}

Status as_usage(Status status, Error *error) {
    return status == STATUS_OK ? STATUS_OK : (error->status = STATUS_USAGE);
}

Status print_json(json_t *value, Error *error) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(value);
    if (!text) {
        return FAIL(error, STATUS_FAILED, "the result cannot be written as JSON: is it all UTF-8?");
    }
    puts(text);
    free(text);
    return STATUS_OK;
}

Status print_document(const Invocation *invocation, const Buffer *text, Error *error) {
    TRY(buffer_status(text, error));
    if (invocation->json) {
        return print_json(json_string(buffer_text(text)), error);
    }
    fputs(buffer_text(text), stdout);
    return STATUS_OK;
}

Status flush_output(Error *error) {
    return fflush(stdout) == 0 ? STATUS_OK
                               : error_from_errno(error, "cannot write to standard output");
}

void print_error(const Error *error) {
    size_t length = strlen(error->message);
    bool ends_line = length > 0 && error->message[length - 1] == '\n';
    fprintf(stderr, "%s%s%s", error->located ? "" : "croft: error: ", error->message,
            ends_line ? "" : "\n");
}

SizeText size_text(int64_t bytes) {
    static const char *const UNITS[] = {"B", "kB", "MB", "GB", "TB"};
    double amount = (double)bytes;
    size_t unit = 0;
    while (amount >= 999.5 && unit + 1 < COUNT_OF(UNITS)) {
        amount /= 1000;
        unit++;
    }
    SizeText size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0 && amount < 10, amount, UNITS[unit]);
    return size;
}
