// Compares compiled code with the reference device on random graphs.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/integer.h"
#include "compiler/backend.h"
#include "compiler/import/import.h"
#include "compiler/reference/reference.h"
#include "compiler/variant.h"
#include "runner/program.h"
#include "tests/emulated/remote_device.h"
#include "tests/random/case_folder.h"
#include "tests/random/donation.h"
#include "tests/random/draw.h"
#include "tests/random/generator.h"

static const char USAGE[] =
    "usage: test_random [--draw] [FIRST_SEED COUNT [TARGET...]]\n"
    "       test_random --print SEED\n"
    "       test_random --save FIRST_SEED COUNT FOLDER\n"
    "Runs each graph on each target, with a guard page after every buffer on the CPU. For a wrong\n"
    "result it names the first pass after which the reference device gives one too.\n"
    "With --draw, each executable gets a schedule drawn among its alternatives.\n";

enum { CALLS = 4, STATIC_CALLS = 2 };

// The arguments of one call, and what the reference device makes of them.
typedef struct {
    ReferenceTensor *arguments;
    ReferenceTensor *inputs; // the arguments that are not weights
    int input_count;
    ReferenceTensor *results;
} Call;

typedef struct {
    Generator generator;
    Model model;
    Arena arena;
    Call calls[CALLS];
    Draw draw; // if its arena is not NULL
} Trial;

static void free_results(const Trial *trial, ReferenceTensor *results) {
    for (int i = 0; results && i < trial->generator.results.count; i++) {
        free(results[i].data);
    }
}

static void Trial_release(Trial *trial) {
    for (int i = 0; i < CALLS; i++) {
        free_results(trial, trial->calls[i].results);
    }
    Model_release(&trial->model);
    Generator_release(&trial->generator);
    Arena_release(&trial->arena);
}

static Scalar random_element(Generator *generator, const Term *argument) {
    ElementType type = argument->type.element;
    uint64_t bits = random_bits(&generator->random);
    if (argument->fill == FILL_ANY || (argument->fill == FILL_INDICES && bits % 10 == 0)) {
        return scalar_wrap(type, (uint64_t)((int64_t)bits >> below(generator, 64)));
    }
    int64_t bound = (int64_t)argument->bound;
    Scalar value =
        (Scalar)(argument->fill == FILL_INDICES ? below(generator, bound + 1)
                                                : below(generator, (2 * bound) + 1) - bound);
    return type == ELEMENT_I1 ? bits & 1 : scalar_apply(OP_CONVERT, type, ELEMENT_I64, &value);
}

static ReferenceTensor random_tensor(Trial *trial, const Term *argument, int64_t dynamic_size) {
    ReferenceTensor tensor = {argument->type};
    int64_t count = 1;
    for (int i = 0; i < tensor.type.rank; i++) {
        tensor.type.dims[i] =
            tensor.type.dims[i] == DYNAMIC_SIZE ? dynamic_size : tensor.type.dims[i];
        count *= tensor.type.dims[i];
    }
    tensor.data = arena_allocate(&trial->arena, (size_t)count + 1, sizeof(Scalar));
    for (int64_t i = 0; i < count; i++) {
        scalar_store(tensor.type.element, tensor.data, i,
                     random_element(&trial->generator, argument));
    }
    return tensor;
}

// A weight's name is the number of its argument.
static const ReferenceTensor *weight_called(const Trial *trial, const char *name) {
    return &trial->calls[0].arguments[strtol(name, NULL, 10)];
}

static Status find_weight(void *trial, const char *name, int64_t bytes, const void **data,
                          Error *error) {
    (void)bytes;
    (void)error;
    *data = weight_called(trial, name)->data;
    return STATUS_OK;
}

static Status import_graph(Trial *trial, Graph **graph, Error *error) {
    TRY(model_import(&trial->model, "main", &trial->arena, graph, error));
    for (int i = 0; i < trial->generator.arguments.count; i++) {
        if (trial->generator.arguments.items[i].is_weight) {
            graph_bind_weight(*graph, i, arena_format(&trial->arena, "%d", i));
        }
    }
    return STATUS_OK;
}

static Status run_reference(Trial *trial, Graph *graph, const Call *call, ReferenceTensor **results,
                            Error *error) {
    *results = NEW_ARRAY(&trial->arena, ReferenceTensor, graph->results.count);
    return reference_run(graph,
                         &(ReferenceCall){call->inputs, call->input_count, find_weight, trial},
                         *results, error);
}

// The largest size, any other, one row, and a size at which a bucket of rows ends or starts.
static int64_t size_of_call(Generator *generator, int number) {
    if (number == 1) {
        return chance(generator, 15) ? 0 : pick_size(generator, generator->dynamic_size);
    }
    if (number == 3) {
        const RowBucket *bucket = (chance(generator, 50) ? CPU_PIPELINE : GPU_PIPELINE).row_buckets;
        while (bucket[1].most_rows && bucket[1].most_rows < generator->dynamic_size &&
               chance(generator, 70)) {
            bucket++;
        }
        return smaller(bucket->most_rows + below(generator, 2), generator->dynamic_size);
    }
    return number == 2 ? 1 : generator->dynamic_size;
}

// A static graph is called twice with the same inputs, and a dynamic one with several sizes.
static Status prepare_trial(Trial *trial, uint64_t seed, Error *error) {
    Generator *generator = &trial->generator;
    generate(generator, seed);
    TRY(model_parse("random.mlir", buffer_bytes(&generator->text), &trial->model, error));
    Graph *graph = NULL;
    TRY(import_graph(trial, &graph, error));
    for (int number = 0; number < (generator->dynamic_size ? CALLS : 1); number++) {
        Call *call = &trial->calls[number];
        int64_t size = size_of_call(generator, number);
        call->arguments = NEW_ARRAY(&trial->arena, ReferenceTensor, generator->arguments.count);
        call->inputs = NEW_ARRAY(&trial->arena, ReferenceTensor, generator->arguments.count);
        for (int i = 0; i < generator->arguments.count; i++) {
            call->arguments[i] = random_tensor(trial, &generator->arguments.items[i], size);
            if (generator->arguments.items[i].is_weight) {
                call->arguments[i] = trial->calls[0].arguments[i];
            }
            call->inputs[call->input_count] = call->arguments[i];
            call->input_count += !generator->arguments.items[i].is_weight;
        }
        TRY(run_reference(trial, graph, call, &call->results, error));
    }
    return STATUS_OK;
}

static const Call *nth_call(const Trial *trial, int number) {
    return &trial->calls[trial->generator.dynamic_size ? number : 0];
}

static Status check_result(const Term *term, const ReferenceTensor *wanted, HostTensor got,
                           Error *error) {
    ElementType type = wanted->type.element;
    if (!tensor_type_equal(&wanted->type, &got.type)) {
        return FAIL(error, STATUS_FAILED, "%%v%d is %s, not %s", term->number,
                    tensor_type_text(&got.type).text, tensor_type_text(&wanted->type).text);
    }
    int64_t count = host_tensor_count(&got);
    for (int64_t i = 0; i < count; i++) {
        Scalar a = scalar_load(type, got.data, i);
        Scalar b = scalar_load(type, wanted->data, i);
        double x = element_is_float(type) ? element_to_double(type, a) : (double)(int64_t)a;
        double y = element_is_float(type) ? element_to_double(type, b) : (double)(int64_t)b;
        if (element_is_float(type) ? !(fabs(x - y) <= term->error) : a != b) {
            return FAIL(error, STATUS_FAILED,
                        "element %" PRId64 " of %%v%d (%s) is %.9g, not %.9g within %.2g", i,
                        term->number, tensor_type_text(&got.type).text, x, y, term->error);
        }
    }
    return STATUS_OK;
}

static Status check_results(const Trial *trial, const Call *call, const HostTensor *results,
                            Error *error) {
    const TermList *terms = &trial->generator.results;
    for (int i = 0; i < terms->count; i++) {
        TRY(check_result(&terms->items[i], &call->results[i], results[i], error));
    }
    return STATUS_OK;
}

// A plan with state is also called with that donated, with too little room and with enough.
static Status check_call(Trial *trial, Device *device, Program *program, const Plan *plan,
                         const Call *call, Error *error) {
    static const int64_t SPARES[] = {1, 333};
    HostTensor *inputs = NEW_ARRAY(&trial->arena, HostTensor, call->input_count);
    HostTensor *results = NEW_ARRAY(&trial->arena, HostTensor, plan->results.count);
    for (int i = 0; i < call->input_count; i++) {
        inputs[i] = (HostTensor){call->inputs[i].type, call->inputs[i].data};
    }
    TRY(program_call(program, inputs, results, NULL, error));
    TRY(check_results(trial, call, results, error));
    for (size_t i = 0; plan->states.count && i < COUNT_OF(SPARES); i++) {
        if (call_donating(&trial->arena, device, program, plan, inputs, SPARES[i], results,
                          error) ||
            check_results(trial, call, results, error)) {
            return error_prefix(error, "with its state donated");
        }
    }
    return STATUS_OK;
}

static Status check_target(Trial *trial, const Target *target, Device *device, Error *error) {
    Graph *graph = NULL;
    Shard shard = {0};
    TRY(import_graph(trial, &graph, error));
    if (trial->draw.arena) {
        Graph *twin = NULL;
        TRY(import_graph(trial, &twin, error));
        TRY(draw_passes(&trial->draw, twin, graph, error));
    }
    StoredSchedules drawn = draw_schedules(&trial->draw);
    TRY(compiler_shard(graph, target, trial->draw.arena ? &drawn : NULL, NULL, &shard, error));
    TRY(plan_verify(&shard.plan, error));
    Bytes *variants = NEW_ARRAY(&trial->arena, Bytes, shard.plan.executables.count);
    for (int i = 0; i < shard.plan.executables.count; i++) {
        SCOPED(Buffer) code = {0};
        Target demands;
        TRY(compiler_variant(shard.executables[i], target, NULL, &code, &demands, error));
        variants[i] = (Bytes){arena_copy(&trial->arena, code.data, code.size), code.size};
    }
    Bytes *contents = NEW_ARRAY(&trial->arena, Bytes, shard.plan.buffers.count);
    for (int i = 0; i < shard.plan.buffers.count; i++) {
        const PlanBuffer *buffer = &shard.plan.buffers.items[i];
        if (buffer->kind == PLAN_BUFFER_WEIGHT) {
            contents[i] = (Bytes){weight_called(trial, buffer->name)->data, (size_t)buffer->bytes};
        }
    }
    SCOPED(OpenProgram) program = NULL;
    TRY(program_open(device, &(ProgramParts){&shard.plan, variants, contents}, &program, error));
    for (int i = 0; i < (trial->generator.dynamic_size ? CALLS : STATIC_CALLS); i++) {
        TRY(check_call(trial, device, program, &shard.plan, nth_call(trial, i), error));
    }
    return STATUS_OK;
}

typedef struct {
    Trial *trial;
    Graph *graph;
    bool found;
} Bisection;

static Status check_graph(Trial *trial, Graph *graph, const Call *call, Error *error) {
    ReferenceTensor *results = NULL;
    Status status = run_reference(trial, graph, call, &results, error);
    for (int i = 0; status == STATUS_OK && i < graph->results.count; i++) {
        status = check_result(&trial->generator.results.items[i], &call->results[i],
                              (HostTensor){results[i].type, results[i].data}, error);
    }
    free_results(trial, results);
    return status;
}

// A listener's `wants`, which is asked after each pass.
static bool check_pass(void *context, const char *name) {
    Bisection *bisection = context;
    Error error = {0};
    for (int i = 0; i < CALLS && !bisection->found && strcmp(name, "plan") != 0; i++) {
        if (check_graph(bisection->trial, bisection->graph, nth_call(bisection->trial, i),
                        &error)) {
            printf("    after the pass '%s': %s\n", name, error.message);
            bisection->found = true;
        }
    }
    return false;
}

static void blame_pass(Trial *trial, const Target *target) {
    Bisection bisection = {trial};
    Shard shard = {0};
    Error error = {0};
    if (import_graph(trial, &bisection.graph, &error) == STATUS_OK) {
        compiler_shard(bisection.graph, target, NULL, &(Listener){check_pass, NULL, &bisection},
                       &shard, &error);
    }
}

static bool passes(uint64_t seed, const Target *target, Device *device, bool draws) {
    SCOPED(Trial) trial = {0};
    trial.draw = (Draw){draws ? &trial.arena : NULL, target, {seed}};
    Error error = {0};
    bool prepared = prepare_trial(&trial, seed, &error) == STATUS_OK;
    if (prepared && check_target(&trial, target, device, &error) == STATUS_OK) {
        return true;
    }
    printf("seed %" PRIu64 " on %s: %s\n", seed, prepared ? target_text(target).text : "reference",
           error.message);
    for (int i = 0; i < trial.draw.records.count; i++) {
        printf("    schedule %d: %s\n", i, trial.draw.records.items[i]);
    }
    if (prepared) {
        blame_pass(&trial, target);
    }
    return false;
}

// Shared with the child that runs the graphs, so that a crash names its seed and loses no others.
typedef struct {
    uint64_t seed, end;
    bool draws;
    int failures;
} Progress;

static void run_child(const Target *target, Progress *progress) {
    enum { SECONDS_PER_GRAPH = 300 };
    SCOPED(OpenDevice) device = NULL;
    DeviceOptions options = {.threads = 2, .guard_pages = true};
    Error error = {0};
    TargetText missing;
    if (test_device_open(target, &options, &device, &error)) {
        printf("%s\n", error.message);
        progress->failures++;
    } else if (!target_fits(target, &device->target, &missing)) {
        printf("skipped, as this machine lacks %s\n", missing.text);
    } else {
        for (; progress->seed < progress->end; progress->seed++) {
            alarm(SECONDS_PER_GRAPH);
            progress->failures += !passes(progress->seed, target, device, progress->draws);
        }
    }
    progress->seed = progress->end;
}

static int count_failures(const char *name, uint64_t first, uint64_t count, bool draws) {
    Target target;
    Error error = {0};
    if (target_parse(name, &target, &error)) {
        printf("%s\n", error.message);
        return 1;
    }
    Progress *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (progress == MAP_FAILED) {
        return 1;
    }
    for (*progress = (Progress){first, first + count, draws}; progress->seed < progress->end;
         progress->seed++) {
        pid_t child = fork();
        if (child == 0) {
            run_child(&target, progress);
            exit(0);
        }
        int status = 0;
        if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0) {
            printf("seed %" PRIu64 " on %s: ended with wait status %d\n", progress->seed, name,
                   status);
            progress->failures++;
        }
    }
    int failures = progress->failures;
    munmap(progress, sizeof *progress);
    printf("%s: %d of %" PRIu64 " graphs failed\n", name, failures, count);
    return failures;
}

static Status save_graph(uint64_t seed, const char *folder, Error *error) {
    SCOPED(Trial) trial = {0};
    TRY(prepare_trial(&trial, seed, error));
    for (int i = 0; i < CALLS && trial.calls[i].results; i++) {
        TRY(case_folder_write(arena_format(&trial.arena, "%s/seed%" PRIu64 "_%d", folder, seed, i),
                              &trial.generator, trial.calls[i].arguments, trial.calls[i].results,
                              error));
    }
    return STATUS_OK;
}

static int save_graphs(uint64_t first, uint64_t count, const char *folder) {
    for (uint64_t seed = first; seed < first + count; seed++) {
        Error error = {0};
        if (save_graph(seed, folder, &error) != STATUS_OK) {
            printf("seed %" PRIu64 ": %s\n", seed, error.message);
            return 1;
        }
    }
    return 0;
}

int main(int argc, char **argv) {
    static const struct {
        const char *target;
        int brief_count;
    } TARGETS[] = {
        {"x86-64-v2", 30},
        {"x86-64-v3", 30},
        {"x86-64-v4", 40},
        {"x86-64-v3+avxvnni", 15},
        {"x86-64-v4+avx512vnni", 25},
        {"vulkan", 15},
        {"aarch64", 30},
        {"aarch64+dotprod+fp16", 15},
        {"aarch64+dotprod+i8mm+fp16+bf16", 25},
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc == 3 && strcmp(argv[1], "--print") == 0) {
        SCOPED(Generator) generator = {0};
        generate(&generator, strtoull(argv[2], NULL, 10));
        fputs(buffer_text(&generator.text), stdout);
        return 0;
    }
    if (argc == 5 && strcmp(argv[1], "--save") == 0) {
        return save_graphs(strtoull(argv[2], NULL, 10), strtoull(argv[3], NULL, 10), argv[4]);
    }
    bool draws = argc > 1 && strcmp(argv[1], "--draw") == 0;
    argc -= draws;
    argv += draws;
    if (argc == 2) {
        fputs(USAGE, stderr);
        return 2;
    }
    uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    uint64_t count = argc > 1 ? strtoull(argv[2], NULL, 10) : 0;
    int failures = 0;
    for (int i = 3; i < argc; i++) {
        failures += count_failures(argv[i], first, count, draws);
    }
    for (size_t i = 0; argc <= 3 && i < COUNT_OF(TARGETS); i++) {
        failures += argc == 3 ? count_failures(TARGETS[i].target, first, count, draws)
                              : count_failures(TARGETS[i].target, 1000 * i,
                                               (uint64_t)TARGETS[i].brief_count, draws);
    }
    return failures > 0;
}
