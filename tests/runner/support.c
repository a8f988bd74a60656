#include "tests/runner/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check_outcome(Status status, const Error *error, const char *words, const char *file,
                   int line) {
    const char *said = status == STATUS_OK ? "success" : error->message;
    if (words ? status == STATUS_OK || !strstr(said, words) : status != STATUS_OK) {
        print_error("expected \"%s\", got \"%s\"\n", words ? words : "success", said);
        _fail(file, line);
        abort();
    }
}

Folder folder_create(void) {
    Error error;
    Folder folder;
    const char *temporary = getenv("TMPDIR");
    ASSERT_OK(
        path_format(&folder.path, &error, "%s/croft test XXXXXX", temporary ? temporary : "/tmp"));
    assert_non_null(mkdtemp(folder.path.text));
    return folder;
}

Path folder_path(const Folder *folder, const char *name) {
    Error error;
    Path path;
    ASSERT_OK(path_format(&path, &error, "%s/%s", folder->path.text, name));
    return path;
}

Path folder_put(const Folder *folder, const char *name, Bytes contents) {
    Error error;
    Path path = folder_path(folder, name);
    ASSERT_OK(file_make_folders(path_parent(path.text).text, &error));
    ASSERT_OK(file_write(path.text, &contents, 1, &error));
    return path;
}

void Folder_release(Folder *folder) {
    file_remove_tree(folder->path.text);
}

Bytes read_kernel(Arena *arena, const char *name) {
    Error error;
    SCOPED(Buffer) object = {0};
    ASSERT_OK(file_read(arena_format(arena, KERNELS "/%s.o", name), &object, &error));
    return (Bytes){arena_copy(arena, object.data, object.size), object.size};
}

Register plan_add_register(Arena *arena, Plan *plan, int64_t value) {
    PUSH(arena, &plan->registers, value);
    return plan->registers.count - 1;
}

static PlanStep between(Arena *arena, Plan *plan, PlanOp op, int32_t from, int32_t to,
                        Register bytes) {
    PlanStep step = {.op = op};
    Register zero = plan_add_register(arena, plan, 0);
    PUSH(arena, &step.views, (PlanView){from, zero, bytes});
    PUSH(arena, &step.views, (PlanView){to, zero, bytes, true});
    return step;
}

static PlanStep scale(Arena *arena, Plan *plan, int32_t from, int32_t to, Register count,
                      Register bytes, int factor_number) {
    PlanStep step = between(arena, plan, PLAN_DISPATCH, from, to, bytes);
    step.a = count;
    step.b = plan_add_register(arena, plan, 4);
    PUSH(arena, &step.scalars, plan_add_register(arena, plan, factor_number));
    return step;
}

Plan sample_plan(Arena *arena) {
    Plan plan = {.function = "main"};
    PUSH(arena, &plan.buffers, (PlanBuffer){PLAN_BUFFER_INPUT});
    PUSH(arena, &plan.buffers, (PlanBuffer){PLAN_BUFFER_WEIGHT, 16, "w"});
    PUSH(arena, &plan.buffers, (PlanBuffer){PLAN_BUFFER_DERIVED, 16});
    PUSH(arena, &plan.buffers, (PlanBuffer){PLAN_BUFFER_DERIVED, 16});
    PUSH(arena, &plan.buffers, (PlanBuffer){PLAN_BUFFER_RESULT});
    PUSH(arena, &plan.buffers, (PlanBuffer){PLAN_BUFFER_RESULT});
    PUSH(arena, &plan.buffers, (PlanBuffer){PLAN_BUFFER_CONSTANT, 3, NULL, (const uint8_t *)"abc"});
    PUSH(arena, &plan.executables,
         (PlanExecutable){.digest = {{1, 2}}, .name = "scale", .line = 7});
    Register count = plan_add_register(arena, &plan, 0);
    Register bytes = plan_add_register(arena, &plan, 0);
    Register fits = plan_add_register(arena, &plan, 0);
    Register four = plan_add_register(arena, &plan, 4);
    Register sixteen = plan_add_register(arena, &plan, 16);
    Register limit = plan_add_register(arena, &plan, 1000000);
    TensorType dynamic = {ELEMENT_I32, 1, {DYNAMIC_SIZE}};
    PUSH(arena, &plan.inputs, (PlanPort){"x", dynamic, SAMPLE_INPUT, {count}});
    PUSH(arena, &plan.results, (PlanPort){"", dynamic, SAMPLE_SCALED, {count}});
    PUSH(arena, &plan.results, (PlanPort){"", {ELEMENT_I32, 1, {4}}, SAMPLE_COPIED, {four}});
    PUSH(arena, &plan.initializers,
         scale(arena, &plan, SAMPLE_WEIGHT, SAMPLE_TEMPORARY, four, sixteen, 2));
    PUSH(arena, &plan.initializers,
         scale(arena, &plan, SAMPLE_TEMPORARY, SAMPLE_DERIVED, four, sixteen, 3));
    PlanStep check = {PLAN_ASSERT, fits, .line = 3, .message = "{0} is not below {1} {2}"};
    PUSH(arena, &check.scalars, count);
    PUSH(arena, &check.scalars, limit);
    PUSH(arena, &plan.steps, (PlanStep){PLAN_LESS, fits, count, limit});
    PUSH(arena, &plan.steps, check);
    PUSH(arena, &plan.steps, (PlanStep){PLAN_MULTIPLY, bytes, count, four});
    PUSH(arena, &plan.steps, (PlanStep){PLAN_ALLOCATE, bytes, .number = SAMPLE_SCALED});
    PUSH(arena, &plan.steps, (PlanStep){PLAN_ALLOCATE, sixteen, .number = SAMPLE_COPIED});
    PUSH(arena, &plan.steps, scale(arena, &plan, SAMPLE_INPUT, SAMPLE_SCALED, count, bytes, 1));
    PUSH(arena, &plan.steps,
         between(arena, &plan, PLAN_COPY, SAMPLE_DERIVED, SAMPLE_COPIED, sixteen));
    return plan;
}

Plan sample_plan_with_state(Arena *arena) {
    Plan plan = sample_plan(arena);
    PlanState state = {.awaits_checks = true};
    state.input_spare = plan_add_register(arena, &plan, 0);
    state.result_spare = plan_add_register(arena, &plan, 0);
    PUSH(arena, &plan.states, state);
    Register copies = plan_add_register(arena, &plan, 0);
    plan.steps.items[3] = (PlanStep){PLAN_REUSE, copies, plan.inputs.items[0].sizes[0]};
    return plan;
}
