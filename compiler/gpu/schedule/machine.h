// The machine model of a GPU: all that its schedules assume of the hardware, besides the limits
// that its target states. It only makes guesses. What is valid is the same for every row.
#pragma once

#include "artifacts/target.h"
#include "compiler/schedule/chooser.h"

// The loop trips that an invocation may take. Lavapipe stops at 65,535, and the margin covers a
// schedule that knows less of the sizes than a pass does.
enum { GPU_MOST_TRIPS = 60000 };

// Of a GEMM, in cycles of one compute unit.
typedef struct {
    int busy_invocations; // a workgroup of this many takes twice as long alone as among others
    double multiply;      // one multiply-add
    double matrix;        // the same within a matrix
    double read;          // a word, from shared memory into a register
    double matrix_read;   // the same into a matrix
    double fetch;         // a word, from memory into shared memory
    double chunk;         // an invocation's work for each chunk, besides those
    double result;        // one sum's way out
    double barrier;       // when no other workgroup hides it
    double latency;       // of a fetch
    double start;         // of a workgroup
    double dispatch;      // that adds up the parts of a split-K
    double partial;       // one sum of such a part, written and read again
} GpuCosts;

typedef enum { GPU_DISCRETE, GPU_SOFTWARE, GPU_KINDS } GpuKind;

typedef struct {
    GpuKind kind;
    int units;
    int registers, shared_words; // of a unit
    int spare_registers;         // that an invocation of a GEMM needs besides its sums
    int reserved_words;          // of shared memory, for each workgroup
    int invocations;             // that keep the device busy
    int workgroup;               // the most invocations of one that takes no whole row
    int line_elements;           // neighbours that use a whole cache line
    int sector_elements;         // the fewest neighbours that use all that memory sends
    int fold_lanes;              // the most points that an invocation folds at once
    int thread_keys; // the most keys that share an invocation's loads of the queries, in decoding
    int unrolled_multiplies; // the most of a GEMM's inner loop
    bool gemv_along_steps;   // a GEMV reads its weights fastest if they lie along the steps
    GpuCosts costs;
} GpuMachine;

const GpuMachine *gpu_machine_of(const Target *target);
// The model that is to make a schedule's guesses.
const GpuMachine *gpu_machine_choose(const Target *target, Chooser *chooser);
