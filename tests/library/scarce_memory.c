// Opens and calls a model through libcroft, in a new process for each allocation that this makes,
// and has that allocation fail. Then it does the same with all later ones failing too.
//
//   scarce_memory SOURCE DEVICE INPUT RESULT LIBRARY...
//
// Only what the named libraries allocate counts, since a Vulkan driver does not itself survive
// this. The model takes and gives one f32 matrix of two rows, and the files hold their raw
// elements. Each step must succeed or say that memory ran out, and then succeed when it is tried
// again. An input that is state is also donated. With a farm, each process pulls into a home of its
// own. It prints how many allocations there were.
#include <croft.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// The sanitizers allocate before they are ready to check anything.
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

enum { MOST_ELEMENTS = 1 << 12, NOT_REACHED = 3, MOST_LIBRARIES = 8 };

// A sanitizer takes long over each process, and the leaks are the same in both manners.
#ifdef __SANITIZE_ADDRESS__
enum { MANNERS = 1 };
#else
enum { MANNERS = 2 };
#endif

// The allocators take no context.
static struct {
    atomic_long countdown; // to the allocation that fails; negative for none
    bool lasting;
    atomic_bool failed;
    struct {
        uintptr_t start, end;
    } callers[MOST_LIBRARIES];
    int caller_count;
} scarcity = {-1};

static int note_caller(struct dl_phdr_info *library, size_t size, void *name) {
    (void)size;
    for (int i = 0; strstr(library->dlpi_name, name) && i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X)) {
            uintptr_t start = library->dlpi_addr + segment->p_vaddr;
            scarcity.callers[scarcity.caller_count].start = start;
            scarcity.callers[scarcity.caller_count++].end = start + segment->p_memsz;
            return 1;
        }
    }
    return 0;
}

UNCHECKED static bool fails(const void *caller) {
    bool counts = false;
    for (int i = 0; i < scarcity.caller_count; i++) {
        counts |= (uintptr_t)caller >= scarcity.callers[i].start &&
                  (uintptr_t)caller < scarcity.callers[i].end;
    }
    if (!counts || !((scarcity.lasting && scarcity.failed) || scarcity.countdown-- == 0)) {
        return false;
    }
    scarcity.failed = true;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
#define ALLOCATOR(name, parameters, arguments)                             \
    UNCHECKED void *name parameters {                                      \
        static void *(*real)parameters;                                    \
        real = real ? real : (void *(*)parameters)dlsym(RTLD_NEXT, #name); \
        return fails(__builtin_return_address(0)) ? NULL : real arguments; \
    }

ALLOCATOR(malloc, (size_t bytes), (bytes))
ALLOCATOR(calloc, (size_t count, size_t bytes), (count, bytes))
ALLOCATOR(realloc, (void *old, size_t bytes), (old, bytes))
ALLOCATOR(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)

typedef struct {
    const char *source;
    CroftOptions options;
    float input[MOST_ELEMENTS], expected[MOST_ELEMENTS];
    size_t input_bytes, expected_bytes;
} Job;

static void require(bool holds, const char *what) {
    if (!holds) {
        scarcity.lasting = false;
        fprintf(stderr, "%s\n", what);
        _exit(1);
    }
}

// Whether to try again, which is then with all the memory that it wants.
static bool ran_out(CroftStatus status, const CroftError *error) {
    if (status == CROFT_OK) {
        return false;
    }
    static bool has_run_out;
    require(status == CROFT_EXHAUSTED && scarcity.failed && !has_run_out, error->message);
    has_run_out = true;
    scarcity.lasting = false;
    return true;
}

static int count_descriptors(void) {
    int count = 0;
    for (int i = 0; i < 64; i++) {
        count += fcntl(i, F_GETFD) >= 0;
    }
    return count;
}

static void check_result(const Job *job, const float *got) {
    for (size_t i = 0; i < job->expected_bytes / sizeof(float); i++) {
        require(fabsf(got[i] - job->expected[i]) < 1e-4F, "the result is wrong");
    }
}

// The call that is tried again needs the buffer that the failed one was given.
static void donate(const Job *job, CroftDevice *device, CroftModel *model, CroftTensor input) {
    CroftError error;
    CroftTensor result = {0};
    float got[MOST_ELEMENTS];
    while (ran_out(croft_buffer_create(device, input.data, input.bytes, &input.buffer, &error),
                   &error)) {
    }
    while (ran_out(croft_model_call_donating(model, &input, &(bool){true}, 1, &result, 1, &error),
                   &error)) {
    }
    require(!croft_buffer_read(result.buffer, got, job->expected_bytes, &error), error.message);
    check_result(job, got);
    croft_buffer_release(input.buffer);
    croft_buffer_release(result.buffer);
}

static void use_model(const Job *job) {
    CroftDevice *device = NULL;
    CroftModel *model = NULL;
    CroftError error;
    CroftTensor input = {CROFT_F32,
                         2,
                         {2, (int64_t)(job->input_bytes / 2 / sizeof(float))},
                         (void *)job->input,
                         job->input_bytes};
    CroftTensor result = {0};
    float got[MOST_ELEMENTS];
    while (ran_out(croft_device_open(&job->options, &device, &error), &error)) {
    }
    while (ran_out(croft_model_open(device, job->source, NULL, &model, &error), &error)) {
    }
    require(!croft_model_is_replaced(model), "the model is said to be replaced");
    while (ran_out(croft_model_call(model, &input, 1, &result, 1, &error), &error)) {
    }
    // A GPU's buffers do not outlive work that fails.
    if (ran_out(croft_buffer_read(result.buffer, got, job->expected_bytes, &error), &error)) {
        CroftTensor again = {.data = got, .bytes = sizeof got};
        require(!croft_model_call(model, &input, 1, &again, 1, &error), error.message);
    }
    check_result(job, got);
    if (croft_model_state_result(model, 0) == 0) {
        donate(job, device, model, input);
    }
    croft_buffer_release(result.buffer);
    croft_model_close(model);
    croft_device_close(device);
}

// Returns the child's status, as waitpid gives it.
static int attempt(Job *job, long number, bool lasting) {
    pid_t child = fork();
    if (child == 0) {
        char home[4096];
        snprintf(home, sizeof home, "%s/%ld-%d", getenv("CROFT_HOME"), number, lasting);
        job->options.home = getenv("CROFT_FARM") ? home : NULL;
        int descriptors = count_descriptors();
        scarcity.lasting = lasting;
        scarcity.countdown = number;
        use_model(job);
        scarcity.lasting = false;
        scarcity.countdown = -1;
        require(job->options.device[0] != 'c' || count_descriptors() == descriptors,
                "a file was left open");
        exit(scarcity.failed ? 0 : NOT_REACHED); // where a sanitizer looks for leaks
    }
    int status = 0;
    waitpid(child, &status, 0);
    return status;
}

static size_t read_elements(const char *path, float *elements) {
    FILE *file = fopen(path, "rb");
    require(file, "cannot open a file of elements");
    size_t bytes = fread(elements, 1, MOST_ELEMENTS * sizeof(float), file);
    fclose(file);
    return bytes;
}

int main(int count, char **words) {
    require(count > 5 && count <= 5 + MOST_LIBRARIES,
            "usage: scarce_memory SOURCE DEVICE INPUT RESULT LIBRARY...");
    static Job job;
    job.source = words[1];
    job.options = (CroftOptions){.device = words[2], .threads = 2};
    job.input_bytes = read_elements(words[3], job.input);
    job.expected_bytes = read_elements(words[4], job.expected);
    use_model(&job); // so that each child finds the libraries loaded
    for (int i = 5; i < count; i++) {
        require(dl_iterate_phdr(note_caller, words[i]), "a library is not loaded");
    }
    long number = 0;
    int failures = 0;
    for (bool reached = true; reached; number++) {
        for (int lasting = 0; lasting < MANNERS; lasting++) {
            int status = attempt(&job, number, lasting);
            reached = !WIFEXITED(status) || WEXITSTATUS(status) != NOT_REACHED;
            if (reached && status != 0) {
                fprintf(stderr, "  that was allocation %ld%s, with the status %#x\n", number,
                        lasting ? " and all later" : "", status);
                failures++;
            }
        }
    }
    printf("%ld\n", number - 1);
    return failures != 0;
}
