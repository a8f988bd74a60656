// croft ops: the operations that models may use, as Markdown. It prints docs/ops.md.
#include <string.h>

#include "cli/command.h"
#include "compiler/import/supported.h"

enum { LINE_COLUMNS = 100 };

static void print_supported(Arena *arena, const OpSet *set) {
    size_t column = 0;
    FOR_EACH (op, set->ops) {
        if (op->advice) {
            continue;
        }
        const char *entry = op->since
                                ? arena_format(arena, "`%s` (from opset %d)", op->name, op->since)
                                : arena_format(arena, "`%s`", op->name);
        bool fits = column && column + 1 + strlen(entry) <= LINE_COLUMNS;
        printf("%c%s", fits ? ' ' : '\n', entry);
        column = strlen(entry) + (fits ? column + 1 : 0);
    }
    putchar('\n');
}

// Operations with the same advice share a row.
static void print_refused(const OpSet *set) {
    SCOPED(Json) rows = json_object();
    FOR_EACH (op, set->ops) {
        if (op->advice) {
            const char *names = json_string_value(json_object_get(rows, op->advice));
            json_object_set_new(rows, op->advice,
                                json_sprintf("%s`%s` ", names ? names : "", op->name));
        }
    }
    if (json_object_size(rows)) {
        printf("\n| refused | way round |\n|---|---|\n");
    }
    const char *advice = NULL;
    json_t *names = NULL;
    json_object_foreach(rows, advice, names) {
        printf("| %s| %s |\n", json_string_value(names), advice);
    }
}

static json_t *set_json(const OpSet *set) {
    json_t *ops = json_array();
    FOR_EACH (op, set->ops) {
        json_array_append_new(ops,
                              json_pack("{s:s, s:b, s:s*, s:o*}", "name", op->name, "supported",
                                        !op->advice, "advice", op->advice, "since_opset",
                                        op->since ? json_integer(op->since) : NULL));
    }
    return json_pack("{s:s, s:s, s:o}", "format", set->format, "name", set->name, "ops", ops);
}

static Status command_ops(const Invocation *invocation, Error *error) {
    OpSets sets = supported_op_sets(invocation->arena);
    if (invocation->json) {
        json_t *list = json_array();
        FOR_EACH (set, sets) {
            json_array_append_new(list, set_json(set));
        }
        return print_json(list, error);
    }
    printf(
        "# Supported operations\n\n"
        "`croft ops` prints this page from the importers' tables, and `croft check MODEL` lists "
        "what a\n"
        "model needs beyond it. Limits on types, attributes and shapes are in [onnx.md](onnx.md),\n"
        "[models.md](models.md) and [dialects.md](dialects.md). Besides those listed for it, LHLO "
        "has each\n"
        "operation of MHLO whose number of results is fixed.\n");
    FOR_EACH (set, sets) {
        if (set == sets.items || strcmp(set->format, set[-1].format) != 0) {
            printf("\n## %s\n", set->format);
        }
        printf("\n### %s\n", set->name);
        print_supported(invocation->arena, set);
        print_refused(set);
    }
    return STATUS_OK;
}

const Command COMMAND_OPS = {
    .name = "ops",
    .operands = "",
    .run = command_ops,
    .summary = "List the supported ONNX and MLIR ops.",
    .examples = "croft ops | grep -i gelu",
};
