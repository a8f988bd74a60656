// croft dump: prints what each stage of the compiler makes of a model. It uses no farm or cache.
#include <string.h>

#include "cli/model_choice.h"
#include "compiler/backend.h"
#include "compiler/compiler.h"
#include "compiler/schedule/alternatives.h"
#include "embedded/worker_process.h"
#include "runner/cpu/processor.h"

static const char ALL[] = "all";
static const char EXECUTABLES[] = "executables";
static const char SCHEDULE[] = "schedule";
static const char VARIANT[] = "variant";

// The stages that each executable goes through on every target.
static const Listing COMMON_STAGES[] = {
    {EXECUTABLES, "txt"}, {SCHEDULE, "schedule"}, {"loop", "loop"}};

typedef struct {
    const Invocation *invocation;
    Target target;
    const char *stage;
    const char *folder; // NULL for standard output
    json_t *texts;      // by the names of their files, for --json
    Error failure;
} Dump;

// Up to one with no name.
static const Listing *kernel_stage(const Dump *dump, size_t number) {
    return number < COUNT_OF(COMMON_STAGES)
               ? &COMMON_STAGES[number]
               : &backend_listings(&dump->target)[number - COUNT_OF(COMMON_STAGES)];
}

static const char *ending_of(const Dump *dump, const char *stage) {
    size_t i = 0;
    while (kernel_stage(dump, i)->stage && strcmp(stage, kernel_stage(dump, i)->stage) != 0) {
        i++;
    }
    return kernel_stage(dump, i)->ending;
}

static int pass_number(const Dump *dump, const char *name) {
    for (int number = 0; compiler_pass_name(&dump->target, number); number++) {
        if (strcmp(name, compiler_pass_name(&dump->target, number)) == 0) {
            return number;
        }
    }
    return -1;
}

static Status check_stage(const Dump *dump, Error *error) {
    if (strcmp(dump->stage, VARIANT) == 0 && !dump->folder) {
        return FAIL(error, STATUS_USAGE,
                    "--after=variant writes binary files, so it needs --to=FOLDER");
    }
    if (strcmp(dump->stage, ALL) == 0 || pass_number(dump, dump->stage) >= 0 ||
        ending_of(dump, dump->stage)) {
        return STATUS_OK;
    }
    SCOPED(Buffer) names = {0};
    for (int number = 0; compiler_pass_name(&dump->target, number); number++) {
        buffer_format(&names, "%s, ", compiler_pass_name(&dump->target, number));
    }
    for (size_t i = 0; kernel_stage(dump, i)->stage; i++) {
        buffer_format(&names, "%s, ", kernel_stage(dump, i)->stage);
    }
    return FAIL(error, STATUS_USAGE, "for %s, --after takes %sor all",
                target_text(&dump->target).text, buffer_text(&names));
}

static void emit(Dump *dump, const char *file_name, Bytes text) {
    Error *error = &dump->failure;
    if (dump->folder) {
        const char *path = arena_format(dump->invocation->arena, "%s/%s", dump->folder, file_name);
        if (error->status == STATUS_OK && file_write(path, &text, 1, error) == STATUS_OK) {
            json_object_set_new(dump->texts, file_name, json_of_text(path));
        }
    } else if (dump->invocation->json) {
        json_object_set_new(
            dump->texts, file_name,
            json_of_text(arena_copy(dump->invocation->arena, text.data, text.size)));
    } else {
        printf("// ---- %s\n", file_name);
        fwrite(text.data, 1, text.size, stdout);
        // What was printed is wanted most when the next pass crashes.
        fflush(stdout);
    }
}

static bool wants(void *context, const char *name) {
    const Dump *dump = context;
    return strcmp(dump->stage, ALL) == 0 || strcmp(dump->stage, name) == 0;
}

static void receive_pass(void *context, const char *name, Bytes text) {
    Dump *dump = context;
    emit(dump, arena_format(dump->invocation->arena, "%02d-%s.txt", pass_number(dump, name), name),
         text);
}

static void emit_kernel_stage(Dump *dump, const Shard *shard, int number, const char *stage,
                              Bytes text) {
    const char *ending = ending_of(dump, stage);
    if (ending && (dump->folder || strcmp(stage, VARIANT) != 0)) {
        emit(dump,
             arena_format(dump->invocation->arena, "e%03d-%s.%s", number,
                          shard->plan.executables.items[number].name, ending),
             text);
    }
}

static Status dump_schedule(Dump *dump, const Shard *shard, int number, Error *error) {
    SCOPED(Arena) arena = {0};
    SCOPED(Buffer) text = {0};
    Executable executable;
    TRY(executable_parse(&arena, shard->executables[number], &executable, error));
    TRY(alternatives_print(&executable, &dump->target, &text, error));
    emit_kernel_stage(dump, shard, number, SCHEDULE, buffer_bytes(&text));
    return STATUS_OK;
}

static Status dump_variants(Dump *dump, const Shard *shard, Error *error) {
    SCOPED(Message) request = {0};
    request.json =
        json_pack("{s:s, s:s}", "target", target_text(&dump->target).text, "stage", dump->stage);
    for (int i = 0; i < shard->plan.executables.count; i++) {
        message_attach(&request, shard->executables[i]);
    }
    SCOPED(Message) reply = {0};
    TRY(worker_dump(&request, &reply, error));
    for (int i = 0; i < reply.attachments.count; i++) {
        int number = 0;
        const char *stage = NULL;
        TRY(json_read(json_array_get(json_object_get(reply.json, "parts"), (size_t)i),
                      "the worker's reply", error, "[i, s]", &number, &stage));
        emit_kernel_stage(dump, shard, number, stage, reply.attachments.items[i]);
    }
    const json_t *failure = json_object_get(reply.json, "failure");
    return failure ? json_read_error(failure, error) : STATUS_OK;
}

static Status choose_target(const Invocation *invocation, const ModelFile *file, Target *target,
                            Error *error) {
    if (flag_given(invocation, FLAG_TARGET)) {
        return model_file_target(file, flag_text(invocation, FLAG_TARGET, ""), target, error);
    }
    Processor processor = processor_probe();
    *target = processor_target(&processor);
    return STATUS_OK;
}

static Status command_dump(const Invocation *invocation, Error *error) {
    SCOPED(Json) texts = json_object();
    Dump dump = {invocation, .folder = flag_text(invocation, FLAG_TO, NULL), .texts = texts};
    dump.stage = flag_text(invocation, FLAG_AFTER, dump.folder ? ALL : "plan");
    SCOPED(ModelFile) file = {0};
    TRY(model_choice_open(&file, invocation, error));
    TRY(choose_target(invocation, &file, &dump.target, error));
    TRY(check_stage(&dump, error));
    const ModelFunction *function = NULL;
    TRY(model_file_function(&file, flag_text(invocation, FLAG_FUNCTION, NULL), &function, error));
    TRY(dump.folder ? file_make_folders(dump.folder, error) : STATUS_OK);

    Shard shard;
    TRY(compiler_shard(function->graph, &dump.target, NULL, &(Listener){wants, receive_pass, &dump},
                       &shard, error));
    for (int i = 0; wants(&dump, EXECUTABLES) && i < shard.plan.executables.count; i++) {
        emit_kernel_stage(&dump, &shard, i, EXECUTABLES, shard.executables[i]);
    }
    for (int i = 0; wants(&dump, SCHEDULE) && i < shard.plan.executables.count; i++) {
        TRY(dump_schedule(&dump, &shard, i, error));
    }
    if (pass_number(&dump, dump.stage) < 0 && strcmp(dump.stage, EXECUTABLES) != 0 &&
        strcmp(dump.stage, SCHEDULE) != 0) {
        TRY(dump_variants(&dump, &shard, error));
    }
    *error = dump.failure;
    TRY(error->status);
    return invocation->json ? print_json(json_incref(texts), error) : STATUS_OK;
}

static const FlagHelp DUMP_HELP[] = {
    {FLAG_TARGET,
     "compile for x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or vulkan, with any +FEATURE; or "
     "from-source, for the Vulkan target that an MLIR file declares (default: this CPU)"},
    {0},
};

const Command COMMAND_DUMP = {
    .name = "dump",
    .operands = "MODEL",
    .run = command_dump,
    .summary = "Print the compiler's intermediate code for a model.",
    .examples = "croft dump model.onnx --after=assembly --target=x86-64-v3\n"
                "croft dump model.onnx --to=stages",
    .flags = MODEL_FLAGS | FLAG_BIT(FUNCTION) | FLAG_BIT(TARGET) | FLAG_BIT(AFTER) | FLAG_BIT(TO),
    .repeats = MODEL_LISTS,
    .reworded = DUMP_HELP,
};
