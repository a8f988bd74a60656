// The loop IR: a kernel as structured loops over values with explicit lanes. Schedules build it,
// and the emitters only translate it.
//
// Its types are i1, the integers, f32, f64 and index (as wide as the target's addresses). Memory
// holds i1 as ui8 and 16-bit floats as ui16; arithmetic.h converts.
#pragma once

#include "artifacts/target.h"
#include "base/arena.h"
#include "compiler/graph/scalar.h"
#include "compiler/loop/matrix_instructions.h"

typedef struct Instruction Instruction;
typedef Instruction *Value;

typedef struct {
    Instruction *first, *last;
} LoopBlock;

typedef enum {
    MEMORY_BINDING,
    MEMORY_LOCAL, // one tile's own: a thread's scratch, or a workgroup's shared memory
} MemoryKind;

typedef struct {
    MemoryKind kind;
    int number; // its place in Kernel.memories; the bindings come first, in order
    ElementType type;
    bool written;
    int segments; // of a binding: see executable_segments
    int64_t size; // of a local on a GPU, in elements
    Value offset; // of a local on a CPU, in bytes from the start of scratch; from the top block
} Memory;

typedef enum {
    BUILTIN_FIRST_TILE, // CPU
    BUILTIN_END_TILE,   // CPU; on a GPU, the number of tiles
    BUILTIN_TILE,       // GPU: the workgroup's number
    BUILTIN_INVOCATION, // GPU: the invocation's number in its workgroup
} Builtin;

typedef enum {
    // Pure. The builder shares equal ones, and lifts each out of loops as far as it can, though
    // never out of an if.
    LOOP_CONSTANT, // `immediate` is a Scalar, in every lane
    LOOP_SCALAR,   // the dispatch's scalar number `immediate`
    LOOP_BUILTIN,  // `immediate` is a Builtin
    LOOP_APPLY,    // `op` lane by lane: see loop_apply
    LOOP_SPLAT,    // operands[0] in every lane
    LOOP_RAMP,     // 0, 1, 2 ...
    LOOP_SHUFFLE,  // lane N is lane picks[N] of operands[0] followed by operands[1]
    LOOP_DOT,      // see loop_dot
    LOOP_LOOK_UP,  // CPU: see loop_look_up; the table repeats along operands[0]
    // In order.
    LOOP_SWAP,     // GPU: see loop_swap
    LOOP_LOAD,     // address, mask: see loop_load
    LOOP_STORE,    // address, mask, value
    LOOP_PREFETCH, // address, which may be anywhere; into cache level `immediate`
    LOOP_VARIABLE, // declares a variable of this type, with no value yet
    LOOP_GET,      // variable
    LOOP_SET,      // variable, value
    LOOP_FOR,      // its own value counts from operands[0], while below [1], by [2] > 0
    LOOP_IF,       // operands[0] has one lane; `body`, else `otherwise`
    LOOP_CONTINUE, // CPU: see loop_continue_if
    LOOP_BARRIER,  // GPU: waits for the workgroup, and makes its stores visible within it
    // GPU: the matrices of the kernel's matrix instruction, each held by a whole subgroup.
    LOOP_MATRIX_LOAD,     // address
    LOOP_MATRIX_SUMS,     // declares a variable of zeros
    LOOP_MATRIX_MULTIPLY, // sums, left, right
    LOOP_MATRIX_UPDATE,   // sums, other: see loop_matrix_update
    LOOP_MATRIX_STORE,    // address, sums
} LoopOp;

typedef enum { MATRIX_LEFT, MATRIX_RIGHT, MATRIX_SUMS } MatrixRole;

// How a matrix lies in a local. Its address and its pitch are multiples of 16 bytes, or of a line
// that is shorter. With a pitch of 0, a load repeats one line.
typedef struct {
    MatrixRole role;
    int pitch; // in elements, between rows or, if `by_columns`, between columns
    bool by_columns;
} MatrixLayout;

struct Instruction {
    LoopOp kind;
    Op op;
    ElementType type;
    int lanes;
    int id;    // dense
    int depth; // of the block that holds it; a loop's counter counts as inside the loop
    const LoopBlock *block; // that holds it
    Value operands[3];
    int64_t immediate;
    const int *picks;
    const Memory *memory;
    const MatrixInstruction *instruction;
    MatrixLayout matrix;
    LoopBlock body, otherwise;
    Instruction *next;
};

// As a loop's `immediate`: a GPU's driver should unroll it. Its bounds are constants.
enum { LOOP_UNROLLED = 1 };
// As a load's: see loop_load_anywhere.
enum { LOOP_ANYWHERE = 1 };
// As an operation's: see loop_narrow_exactly and loop_exact_extreme.
enum { LOOP_EXACT = 1 };
// As a barrier's: see loop_subgroup_barrier.
enum { LOOP_IN_SUBGROUP = 1 };

enum { MAX_LOOP_DEPTH = 96 };

// What a target's instructions do. Each back end has a function that says so.
typedef struct {
    int index_bits;
    bool fused_multiply_add; // OP_MULTIPLY_ADD surely rounds once
    bool widens_f16, rounds_to_f16;
    bool rounds_f64;         // OP_ROUND_EVEN is right on f64
    bool cheap_shuffles;     // whole vectors and shuffles beat a gather at a short stride
    bool computes_f16;       // it adds, subtracts, multiplies and divides in f16, and takes roots
    bool saturates;          // a float that does not fit 32 or 64 bits converts as op.h says
    bool exact_extremes;     // see loop_exact_extreme
    bool multiplies_by_lane; // see lane_loads.h
} InstructionSet;

typedef struct {
    Arena *arena;
    Target target;
    InstructionSet has;
    LIST(Memory *) memories;
    int scalar_count;
    int invocations;                   // GPU: the size of a workgroup
    bool has_subgroups;                // GPU: it swaps, or has matrices
    const MatrixInstruction *matrices; // GPU: NULL, or what its cooperative matrices are for
    int64_t farthest_position;         // GPU: the largest magnitude that static positions reach
    LoopBlock body;
    LIST(Instruction *) instructions; // by id

    // The builder's own.
    LoopBlock *open_blocks[MAX_LOOP_DEPTH];
    Instruction *open_controls[MAX_LOOP_DEPTH];
    int depth;
    Instruction **shared;
    int shared_capacity;
} Kernel;

Kernel *loop_kernel(Arena *arena, const Target *target);
Memory *loop_memory(Kernel *kernel, MemoryKind kind, ElementType type);

// GPU: the same memory as elements of another type.
const Memory *loop_memory_as(Kernel *kernel, const Memory *memory, ElementType type);

Value loop_constant(Kernel *kernel, ElementType type, Scalar bits);
Value loop_integer(Kernel *kernel, ElementType type, int64_t value);
Value loop_float(Kernel *kernel, ElementType type, double value);
Value loop_index(Kernel *kernel, int64_t value);
Value loop_scalar(Kernel *kernel, int number);
Value loop_builtin(Kernel *kernel, Builtin builtin);

// One machine operation, from OP_ADD to OP_SQRT, with a result of `type`. Operands with one lane
// are splatted to match the others; unused ones are NULL. It means what op.h says, except that:
// - integer divide and remainder truncate (on index too), and must never see 0, or MIN and -1;
// - there is no remainder of floats, and no arithmetic on i1 (only and, or, xor, not, select,
//   equal, not_equal and convert);
// - float maximum is `a > b ? a : b`, and minimum is `a < b ? a : b`;
// - a shift by the width or more, or a float that does not fit its integer, gives any value;
// - convert between integers and index wraps.
// loop_compute in arithmetic.h gives the full meaning.
Value loop_apply(Kernel *kernel, Op op, ElementType type, Value a, Value b, Value c);
Value loop_unary(Kernel *kernel, Op op, Value a);
Value loop_binary(Kernel *kernel, Op op, Value a, Value b);
Value loop_select(Kernel *kernel, Value condition, Value a, Value b);
Value loop_convert(Kernel *kernel, ElementType type, Value a);
// The same for an integer that is known to fit a narrower type.
Value loop_narrow_exactly(Kernel *kernel, ElementType type, Value a);
// The maximum or minimum of floats as op.h means it, where the target has that.
Value loop_exact_extreme(Kernel *kernel, Op op, Value a, Value b);
Value loop_bitcast(Kernel *kernel, ElementType type, Value a);

// A value that already has `lanes` is returned as it is.
Value loop_splat(Kernel *kernel, Value value, int lanes);
Value loop_ramp(Kernel *kernel, ElementType type, int lanes);
// With one lane, the result is a scalar.
Value loop_shuffle(Kernel *kernel, Value a, Value b, const int *picks, int lanes);
enum { LOOK_UP_BYTES = 16 };
// CPU: the table's entry for each byte of a whole vector. They must be below LOOK_UP_BYTES.
Value loop_look_up(Kernel *kernel, const uint8_t table[LOOK_UP_BYTES], Value numbers);

// Runs a matrix instruction that works in lanes. `left` has its depth in lanes, and `right` that
// many for each column. Where sums have 16 bits, no two products may add up to more than they hold.
// For one that works in pairs, each operand is a whole vector.
// For one that works in words, each operand is an i32, with as many lanes as the others.
Value loop_dot(Kernel *kernel, const MatrixInstruction *instruction, Value left, Value right,
               Value sums);
// The same bits as lanes of another width, the least significant first. On a GPU it only makes
// words of f16 that were just converted, in which the device rounds as it likes.
Value loop_regroup(Kernel *kernel, ElementType type, Value a);

// Addresses count elements. One with a single lane names `lanes` consecutive elements; otherwise
// each lane has its own, as index or i32. The mask is NULL, or i1 with one lane or `lanes`: where
// it is false no memory is touched, and a load gives zero.
Value loop_load(Kernel *kernel, const Memory *memory, Value address, Value mask, int lanes);
// The same where all lanes of the mask are often false, and the address then far from the memory.
Value loop_load_anywhere(Kernel *kernel, const Memory *memory, Value address, Value mask,
                         int lanes);
void loop_store(Kernel *kernel, const Memory *memory, Value address, Value mask, Value value);
void loop_prefetch(Kernel *kernel, const Memory *memory, Value address, int level);

// A new variable, set to `initial`.
Value loop_variable(Kernel *kernel, Value initial);
Value loop_get(Kernel *kernel, Value variable);
void loop_set(Kernel *kernel, Value variable, Value value);
// Adds a * b to a variable of f32, with a multiply-add.
void loop_add_product(Kernel *kernel, Value sum, Value a, Value b);

// Each opens a block that loop_end closes. Values made inside are not valid after it.
Value loop_for(Kernel *kernel, Value first, Value end, Value stride);
void loop_if(Kernel *kernel, Value condition);
void loop_else(Kernel *kernel);
void loop_end(Kernel *kernel);
// CPU: the last instruction of a loop's body. The loop ends early unless the condition holds.
void loop_continue_if(Kernel *kernel, Value condition);
void loop_barrier(Kernel *kernel);

// All the invocations of a workgroup must reach these together, and their number must be a multiple
// of the target's subgroup. Those whose numbers differ only in the low bits form a subgroup.

// The value of the invocation in this subgroup whose number is this one's xor `bits`.
Value loop_swap(Kernel *kernel, Value value, int bits);
// As loop_barrier, within each subgroup.
void loop_subgroup_barrier(Kernel *kernel);
// These need Kernel.matrices to be set. A factor has that instruction's type, and sums have its
// type or f32. All of a subgroup gives the same address.
Value loop_matrix_load(Kernel *kernel, ElementType type, const Memory *memory, Value address,
                       MatrixLayout layout);
Value loop_matrix_sums(Kernel *kernel, ElementType type);
void loop_matrix_multiply(Kernel *kernel, Value sums, Value left, Value right);
// Element by element, sums of f32 become `sums op other` for OP_ADD and OP_MULTIPLY, and for
// OP_CONVERT the integers of `other`. That is a variable of sums, or was loaded in their role.
void loop_matrix_update(Kernel *kernel, Op op, Value sums, Value other);
void loop_matrix_store(Kernel *kernel, const Memory *memory, Value address, int pitch, Value sums);

// The last instruction of the open block, or NULL.
Value loop_mark(const Kernel *kernel);
// Lets chains of instructions take turns, so that a processor overlaps their latencies. Chain N
// is what the open block gained after marks[N]. Nothing moves if one of them stores or branches.
void loop_interleave(Kernel *kernel, const Value *marks, int count);

// To build a kernel again: this empties it, and returns its old body.
LoopBlock loop_restart(Kernel *kernel);
// Adds an instruction like `model`, which is neither a loop nor a branch.
Value loop_repeat(Kernel *kernel, Instruction model);

// Drops what nothing uses. Call it once, when the kernel is whole.
void loop_finish(Kernel *kernel);
void loop_print(const Kernel *kernel, Buffer *text);
Status loop_verify(const Kernel *kernel, Error *error);
