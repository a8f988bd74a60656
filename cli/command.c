#include "cli/command.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const FlagInfo FLAGS[FLAG_COUNT] = {
#define X(flag, ...) {__VA_ARGS__},
    FLAG_ROWS(X)
#undef X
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

// What llama.cpp, vLLM and OpenAI's API call some of croft's flags.
static const struct {
    const char *spelling;
    Flag flag;
} FOREIGN_FLAGS[] = {
    {"-p", FLAG_PROMPT},
    {"--system-prompt", FLAG_SYSTEM},
    {"-n", FLAG_NEW_TOKENS},
    {"--n-predict", FLAG_NEW_TOKENS},
    {"--max-tokens", FLAG_NEW_TOKENS},
    {"--temp", FLAG_TEMPERATURE},
    {"--repeat-penalty", FLAG_REPETITION_PENALTY},
    {"-c", FLAG_CONTEXT},
    {"--ctx-size", FLAG_CONTEXT},
    {"--max-model-len", FLAG_CONTEXT},
    {"--host", FLAG_CHAT_LISTEN},
    {"--port", FLAG_CHAT_LISTEN},
};

static Status refuse_flag(const Command *command, const char *spelling, size_t length,
                          Error *error) {
    for (size_t i = 0; i < COUNT_OF(FOREIGN_FLAGS); i++) {
        const char *foreign = FOREIGN_FLAGS[i].spelling;
        Flag flag = FOREIGN_FLAGS[i].flag;
        if (command_takes(command, flag) && length == strlen(foreign) &&
            memcmp(spelling, foreign, length) == 0) {
            return FAIL(error, STATUS_USAGE, "%s has no flag %s: use --%s=%s", command->name,
                        foreign, FLAGS[flag].name, FLAGS[flag].value);
        }
    }
    return FAIL(error, STATUS_USAGE, "%s has no flag %.*s", command->name, (int)length, spelling);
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
    return refuse_flag(command, spelling, length, error);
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
    bool is_optional = info->value && info->value[0] == '[';
    // Before the operand, the word after such a flag is that operand.
    if (info->value && !value && *next < count && strncmp(words[*next], "--", 2) != 0 &&
        (!is_optional || invocation->operands.count > 0)) {
        value = words[(*next)++];
    }
    if (info->value && (value ? !value[0] : !is_optional)) {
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
    if (invocation->operands.count > seen && !strstr(command->operands, "...")) {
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
            buffer_format(&units, "%s%s",
                          units.size > 0 ? ", " : ". It may end in a unit: ", FLAG_UNITS[i].unit);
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

Status flag_real(const Invocation *invocation, Flag flag, float *value, Error *error) {
    const char *text = flag_text(invocation, flag, NULL);
    char *end = NULL;
    *value = text ? strtof(text, &end) : *value;
    return !text || (end != text && !*end && isfinite(*value))
               ? STATUS_OK
               : FAIL(error, STATUS_USAGE, "--%s takes a number, not \"%s\"", flag_info(flag)->name,
                      text);
}

Status flag_read_percent(Flag flag, const char *text, double most, double *percent, Error *error) {
    char *end = NULL;
    *percent = strtod(text, &end);
    return end != text && !end[*end == '%'] && *percent >= 0 && *percent <= most
               ? STATUS_OK
               : FAIL(error, STATUS_USAGE, "--%s takes a percentage from 0 to %g, not \"%s\"",
                      flag_info(flag)->name, most, text);
}

Status flag_labels(const Invocation *invocation, json_t *labels, Error *error) {
    FOR_EACH (label, invocation->flags[FLAG_LABEL]) {
        size_t length = strcspn(*label, "=");
        if (length == 0 || !(*label)[length]) {
            return FAIL(error, STATUS_USAGE, "--label takes KEY=VALUE, not \"%s\"", *label);
        }
        if (json_object_getn(labels, *label, length)) {
            return FAIL(error, STATUS_USAGE, "label \"%.*s\" is given twice", (int)length, *label);
        }
        if (json_object_setn_new(labels, *label, length, json_string(*label + length + 1)) != 0) {
            return FAIL(error, STATUS_USAGE, "a label is not UTF-8");
        }
    }
    return STATUS_OK;
}

CallTexts flag_call_texts(const Invocation *invocation) {
    return (CallTexts){invocation->flags[FLAG_INPUT], invocation->flags[FLAG_OUTPUT],
                       invocation->flags[FLAG_EXPECTED_OUTPUT],
                       flag_text(invocation, FLAG_TOLERANCE, NULL),
                       flag_given(invocation, FLAG_WEIGHTS)};
}

Status as_usage(Status status, Error *error) {
    return status == STATUS_OK ? STATUS_OK : (error->status = STATUS_USAGE);
}
