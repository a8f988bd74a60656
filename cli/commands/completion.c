// croft completion: a shell's script, made from the table of commands. A command of two words,
// such as "token create", is completed one word at a time.
#include <string.h>

#include "artifacts/target.h"
#include "cli/help.h"

typedef struct {
    char text[512];
} Choices;

// The words that a flag takes. With none, its value is completed as a file, as any operand is.
static Choices choices_of(Flag flag) {
    SCOPED(Buffer) words = {0};
    for (int i = 0; flag == FLAG_TARGET && target_base(i); i++) {
        buffer_format(&words, "%s%s", i ? " " : "", target_text(target_base(i)).text);
    }
    buffer_format(&words, "%s%s", flag == FLAG_DEVICE ? "cpu vulkan reference" : "",
                  flag == FLAG_SCOPE ? "read submit work run admin" : "");
    Choices choices;
    snprintf(choices.text, sizeof choices.text, "%s", buffer_text(&words));
    return choices;
}

static int first_word_length(const Command *command) {
    return (int)strcspn(command->name, " ");
}

// NULL if it has one word.
static const char *second_word(const Command *command) {
    const char *space = strchr(command->name, ' ');
    return space ? space + 1 : NULL;
}

// The commands of one first word stand together in the table.
static bool starts_group(int number) {
    const Command *command = command_at(number);
    return number == 0 || strncmp(command_at(number - 1)->name, command->name,
                                  (size_t)first_word_length(command) + 1) != 0;
}

// The text, for use inside single quotes, without the letters in `dropped`.
static void append_quoted(Buffer *script, const char *text, const char *dropped) {
    for (; *text; text++) {
        if (!strchr(dropped, *text)) {
            buffer_format(script, "%s", *text == '\'' ? "'\\''" : (char[]){*text, 0});
        }
    }
}

static void append_bash_words(Buffer *script) {
    buffer_format(script, "    if ((COMP_CWORD == 1)); then\n        words='");
    for (int i = 0; command_at(i); i++) {
        if (starts_group(i)) {
            buffer_format(script, " %.*s", first_word_length(command_at(i)), command_at(i)->name);
        }
    }
    buffer_format(script, "'\n    fi\n");
    for (int i = 0; command_at(i); i++) {
        const Command *command = command_at(i);
        if (second_word(command)) {
            buffer_format(script, "    [[ $COMP_CWORD == 2 && $3 == %.*s ]] && words+=' %s'\n",
                          first_word_length(command), command->name, second_word(command));
        }
    }
}

// Bash makes a word of its own of each "=".
static void write_bash(Buffer *script) {
    buffer_format(script, "_croft() {\n    local words= flag=$3\n"
                          "    [[ $flag == = ]] && flag=${COMP_WORDS[COMP_CWORD - 2]}\n");
    append_bash_words(script);
    buffer_format(script, "    [[ $2 == -* ]] && case \"${COMP_WORDS[*]:1:2} \" in\n");
    for (int i = 0; command_at(i); i++) {
        buffer_format(script, "    '%s '*) words='", command_at(i)->name);
        for (Flag flag = 0; (int)flag < FLAG_COUNT; flag++) {
            if (command_takes(command_at(i), flag)) {
                buffer_format(script, " --%s%s", flag_info(flag)->name,
                              flag_info(flag)->value ? "=" : "");
            }
        }
        buffer_format(script, "' ;;\n");
    }
    buffer_format(script, "    esac\n    case $flag in\n");
    for (Flag flag = 0; (int)flag < FLAG_COUNT; flag++) {
        if (choices_of(flag).text[0]) {
            buffer_format(script, "    --%s) words='%s' ;;\n", flag_info(flag)->name,
                          choices_of(flag).text);
        }
    }
    buffer_format(script,
                  "    esac\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n"
                  "    if [[ ${COMPREPLY[0]-} == *= ]]; then compopt -o nospace; fi\n}\n"
                  "complete -o default -F _croft croft\n");
}

static void append_zsh_flags(Buffer *script, const Command *command) {
    buffer_format(script,
                  "    '%s '*)\n        shift %d words\n        ((CURRENT -= %d))\n"
                  "        _arguments '*:file:_files'",
                  command->name, second_word(command) ? 2 : 1, second_word(command) ? 2 : 1);
    for (Flag flag = 0; (int)flag < FLAG_COUNT; flag++) {
        const FlagInfo *info = flag_info(flag);
        if (!command_takes(command, flag)) {
            continue;
        }
        buffer_format(script, " \\\n            '%s--%s%s[",
                      command_repeats(command, flag) ? "*" : "", info->name,
                      info->value ? "=" : "");
        append_quoted(script, help_of_flag(command, flag), "[]");
        if (choices_of(flag).text[0]) {
            buffer_format(script, "]:value:(%s)'", choices_of(flag).text);
        } else {
            buffer_format(script, "]%s'", info->value ? ":value:_files" : "");
        }
    }
    buffer_format(script, " ;;\n");
}

static void write_zsh(Buffer *script) {
    buffer_format(script, "#compdef croft\n_croft() {\n    local -a commands\n");
    for (int i = 0; command_at(i); i++) {
        const Command *command = command_at(i);
        int length = first_word_length(command);
        if (starts_group(i)) {
            buffer_format(script, "    ((CURRENT == 2)) && commands+=('%.*s:", length,
                          command->name);
            append_quoted(script, second_word(command) ? "" : command->summary, "");
            buffer_format(script, "')\n");
        }
        if (second_word(command)) {
            buffer_format(script,
                          "    [[ $CURRENT == 3 && $words[2] == %.*s ]] && commands+=('%s:", length,
                          command->name, second_word(command));
            append_quoted(script, command->summary, "");
            buffer_format(script, "')\n");
        }
    }
    buffer_format(script, "    if (($#commands)); then\n        _describe command commands\n"
                          "        return\n    fi\n    case \"$words[2] $words[3] \" in\n");
    for (int i = 0; command_at(i); i++) {
        append_zsh_flags(script, command_at(i));
    }
    buffer_format(script,
                  "    esac\n}\n"
                  "if [[ $funcstack[1] == _croft ]]; then _croft; else compdef _croft croft; fi\n");
}

static void write_fish(Buffer *script) {
    buffer_format(
        script, "function __croft_after\n"
                "    string match -q -- $argv[1] (string join ' ' -- (commandline -opc)[2..] '')\n"
                "end\n");
    for (int i = 0; command_at(i); i++) {
        const Command *command = command_at(i);
        int length = first_word_length(command);
        if (second_word(command)) {
            buffer_format(script,
                          "complete -c croft -f -n __fish_use_subcommand -a %.*s\n"
                          "complete -c croft -f -n '__croft_after \"%.*s \"' -a %s -d '",
                          length, command->name, length, command->name, second_word(command));
        } else {
            buffer_format(script, "complete -c croft -f -n __fish_use_subcommand -a %s -d '",
                          command->name);
        }
        append_quoted(script, command->summary, "\\");
        buffer_format(script, "'\n");
        for (Flag flag = 0; (int)flag < FLAG_COUNT; flag++) {
            if (!command_takes(command, flag)) {
                continue;
            }
            buffer_format(script, "complete -c croft -n '__croft_after \"%s *\"' -l %s%s",
                          command->name, flag_info(flag)->name,
                          flag_info(flag)->value ? " -r" : "");
            if (choices_of(flag).text[0]) {
                buffer_format(script, " -f -a '%s'", choices_of(flag).text);
            }
            buffer_format(script, " -d '");
            append_quoted(script, help_of_flag(command, flag), "\\");
            buffer_format(script, "'\n");
        }
    }
}

static Status command_completion(const Invocation *invocation, Error *error) {
    static const struct {
        const char *name;
        void (*write)(Buffer *script);
    } SHELLS[] = {{"bash", write_bash}, {"zsh", write_zsh}, {"fish", write_fish}};
    for (size_t i = 0; i < COUNT_OF(SHELLS); i++) {
        if (strcmp(invocation->operands.items[0], SHELLS[i].name) == 0) {
            SCOPED(Buffer) script = {0};
            SHELLS[i].write(&script);
            return print_document(&script, invocation->json, error);
        }
    }
    return FAIL(error, STATUS_USAGE, "SHELL is bash, zsh or fish, not \"%s\"",
                invocation->operands.items[0]);
}

const Command COMMAND_COMPLETION = {
    .name = "completion",
    .operands = "SHELL",
    .run = command_completion,
    .summary = "Print a tab completion script for bash, zsh or fish.",
    .examples = "croft completion bash > ~/.local/share/bash-completion/completions/croft",
};
