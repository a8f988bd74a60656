// A SPIR-V module under construction: its sections, types and constants, and the code of its one
// function.
//
// Pure operations are first built as terms, which emit nothing and so may be nested in any order.
// module_place then emits a term, and whatever it needs that is not placed yet.
#pragma once

#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/spirv.h>

#include "base/arena.h"
#include "base/buffer.h"

typedef uint32_t Id;

// Every integer is held in unsigned 32-bit words; the operations say what is signed.
typedef enum {
    TYPE_BOOL,
    TYPE_WORD,
    TYPE_WORD2,
    TYPE_WORD3,
    TYPE_WORD4,
    TYPE_WORD_PAIR, // a structure, which the extended multiplication gives
    // These only pass through, on their way to memory or another type.
    TYPE_BYTE,
    TYPE_SHORT,
    TYPE_F16,
    TYPE_F16_PAIR,
    // Only of matrices.
    TYPE_SIGNED_BYTE,
    TYPE_SIGNED_WORD,

    TYPE_F32,
    TYPE_F64,
} Type;

enum { TYPE_COUNT = TYPE_F64 + 1 };

// These are newer than Debian 12's headers.
enum {
    CAPABILITY_BF16 = 5116,
    CAPABILITY_BF16_MATRIX = 5118,
    CAPABILITY_MATRIX = 6022,
    OP_TYPE_MATRIX = 4456,
    OP_MATRIX_LOAD = 4457,
    OP_MATRIX_STORE = 4458,
    OP_MATRIX_MULTIPLY_ADD = 4459,
};

// In the order that the format wants.
typedef enum {
    SECTION_ENTRY,
    SECTION_DECORATIONS,
    SECTION_GLOBALS,
    SECTION_VARIABLES, // the start of the function
    SECTION_CODE,
} Section;

enum { SECTION_COUNT = SECTION_CODE + 1, TERM_OPERANDS = 4 };

typedef struct Term Term;
struct Term {
    SpvOp op;
    Type type;
    uint64_t literal; // a constant's bits, a component's number, a GLSLstd450 or a packed format
    Term *operands[TERM_OPERANDS];
    Id id; // 0 until it is placed
};

typedef struct {
    Arena *arena;
    LIST(uint32_t) sections[SECTION_COUNT];
    Id bound;
    Id library; // GLSL.std.450
    Id label;   // of the open block
    Id types[TYPE_COUNT];
    Id bf16; // only of matrices
    LIST(uint32_t) capabilities;
    struct Declared *declared; // a hash table of constants and pointer types
    int declared_count, declared_capacity;
} Module;

Module module_start(Arena *arena);
// Appends the header and the sections.
// The module is SPIR-V 1.3, or with `oldest` 1.0 and one extension.
void module_finish(Module *module, bool oldest, Buffer *code);

Id module_id(Module *module);
// Declares a capability, and the extension that brings it.
void module_require(Module *module, uint32_t capability);
bool module_has(const Module *module, uint32_t capability);
void module_write(Module *module, Section section, uint32_t op, const uint32_t *words,
                  size_t count);
#define WRITE(module, section, op, ...)                                      \
    module_write((module), (section), (op), (const uint32_t[]){__VA_ARGS__}, \
                 sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))

Id module_type(Module *module, Type type);
Id module_pointer(Module *module, SpvStorageClass storage, Id pointee);
Id module_variable(Module *module, SpvStorageClass storage, Id type);
Id module_word(Module *module, uint32_t bits);
// The result's id. It is valid in the open block and those that it dominates.
Id module_place(Module *module, Term *term);
// Loads through a pointer, here and now.
Term *module_load(Module *module, Type type, Id pointer);

// Opens a block; the last one must have ended in a branch.
void module_label(Module *module, Id label);
// Opens a block that runs if `condition` holds, and returns the label for module_end_if.
Id module_if(Module *module, Term *condition);
void module_end_if(Module *module, Id merge);

// term.c
Term *term_placed(Module *module, Type type, Id id);
Term *term_constant(Module *module, Type type, uint64_t bits);
Term *term_word(Module *module, uint32_t bits);
Term *term_real(Module *module, Type type, double value);
Term *term_unary(Module *module, SpvOp op, Type type, Term *a);
// The result has the type of `a`.
Term *term_binary(Module *module, SpvOp op, Term *a, Term *b);
// The same with a constant word as the second operand.
Term *term_with(Module *module, SpvOp op, Term *a, uint32_t b);
Term *term_compare(Module *module, SpvOp op, Term *a, Term *b);
Term *term_select(Module *module, Term *condition, Term *a, Term *b);
// A NULL condition always holds.
Term *term_and(Module *module, Term *a, Term *b);
// Unused operands are NULL.
Term *term_library(Module *module, enum GLSLstd450 function, Term *a, Term *b, Term *c);
// The sum of the products of two words' signed bytes.
Term *term_dot(Module *module, Term *a, Term *b);
// The word of two f16.
Term *term_pair(Module *module, Term *low, Term *high);
Term *term_component(Module *module, Term *composite, int number);
// Of 1 to 4 words; one word stays as it is.
Term *term_vector(Module *module, Term *const *words, int count);
Type type_of_words(int count);
