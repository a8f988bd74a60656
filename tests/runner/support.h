// What the runner's tests share: assertions on errors, a scratch folder, and a small plan.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "artifacts/plan.h"
#include "base/file.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

// Both need an Error called `error`.
#define ASSERT_OK(call) check_outcome((call), &error, NULL, __FILE__, __LINE__)
#define ASSERT_FAILS(call, words) check_outcome((call), &error, (words), __FILE__, __LINE__)

void check_outcome(Status status, const Error *error, const char *words, const char *file,
                   int line);

// A new folder, which is removed with all that it holds.
typedef struct {
    Path path;
} Folder;

Folder folder_create(void);
Path folder_path(const Folder *folder, const char *name);
// Writes a file, and the folders above it.
Path folder_put(const Folder *folder, const char *name, Bytes contents);
void Folder_release(Folder *folder);

// An object from kernels/.
Bytes read_kernel(Arena *arena, const char *name);

Register plan_add_register(Arena *arena, Plan *plan, int64_t value);

enum {
    SAMPLE_INPUT,
    SAMPLE_WEIGHT,
    SAMPLE_TEMPORARY,
    SAMPLE_DERIVED,
    SAMPLE_SCALED,
    SAMPLE_COPIED
};

// Takes x: ?xi32 and the weight w: 4xi32, and gives 3x and 35w, where 5w and then 35w are derived.
// It asserts that x is shorter than 1,000,000. Its one executable is the kernel "scale".
Plan sample_plan(Arena *arena);
// The same, with x and 3x as a state. Its step 3 is the PLAN_REUSE that makes that result.
Plan sample_plan_with_state(Arena *arena);
