// What croft knows about each operation: how it is written, checked and translated. A new dialect
// is a table of these and a row in dialect.c.
#pragma once

#include "compiler/import/mlir/module.h"

typedef struct Parser Parser;
typedef struct Importer Importer;

enum { ANY_COUNT = -1 };

enum {
    TRAIT_ANY_TYPES = 1,  // it takes tuples and tokens, and not only tensors
    TRAIT_TERMINATOR = 2, // it ends a region
    TRAIT_CONSTANT = 4,   // its attribute `value` or `values` may become a weight
    TRAIT_FUNCTION = 8,
    TRAIT_MODULE = 16,
    TRAIT_DECLARATION = 32, // it stands in a module, and does not change results
    TRAIT_SCALARS = 64,     // it takes scalars as well as tensors
    TRAIT_I48 = 128,        // it takes TOSA's i48, which is stored as i64
    TRAIT_CALL = 256,       // of the function that its attribute `decomposition` or `callee` names
    TRAIT_BUFFERS = 512,    // its `detail` lowers it: see buffers/lowering.h
    TRAIT_COLLECTIVE = 1024,
    TRAIT_REPLICA = 2048, // its result depends on which replica runs it
    TRAIT_FEED = 4096,
};

struct OpDefinition {
    const char *name; // without the dialect; NULL ends a table
    int operands, results, regions;
    // The custom form, as syntax.c describes it. NULL if there is only the generic one.
    const char *syntax;
    // Runs once the counts above hold and the regions are verified. May be NULL.
    bool (*verify)(const Operation *op);
    // Returns the real tensors of all results, in order.
    TensorList (*translate)(Importer *importer, const Operation *op);
    // Stands in for `translate` where an operation with one result only moves elements about: it
    // runs for the real parts, and again for the imaginary ones.
    Tensor *(*move)(Importer *importer, const Operation *op);
    // With neither of those, it is unsupported, and this is the way round it.
    const char *advice;
    void (*parse)(Parser *parser, Operation *op);
    unsigned traits;
    // For operations that share their functions.
    int variant;
    unsigned kinds;
    const void *detail;
};

// An attribute written `#dialect.name<field = value, ...>`.
typedef struct {
    const char *name;   // NULL ends a table
    const char *fields; // separated by spaces
    // Reads another spelling, if there is one at the cursor. May be NULL.
    bool (*parse)(Parser *parser, Attribute *attribute);
} AttributeDefinition;

typedef struct {
    const char *prefix;
    const OpDefinition *const *tables; // ended by NULL
    const AttributeDefinition *attributes;
    bool complete; // an operation that is not in the tables does not exist
} Dialect;

extern const OpDefinition MLIR_BUILTIN_OPS[];
extern const OpDefinition MLIR_FUNC_OPS[];

// These take a name with its dialect, and return NULL if croft does not know it.
const Dialect *mlir_find_dialect(const char *name);
const OpDefinition *mlir_find_definition(const char *name);
const AttributeDefinition *mlir_find_attribute_definition(const char *name);

// Lists the module's functions, and names the arguments of the public ones.
void mlir_index_functions(Module *module);
// Checks only how many operands, results and regions it has.
bool mlir_verify_counts(const Operation *op);
// Whether an operation is valid, with no report if it is not.
bool mlir_is_valid(const Operation *op);
// Checks every function, and reports the first fault.
void mlir_verify(Module *module);
// That the function which the attribute names exists, and takes and returns the operation's types.
bool mlir_verify_call(const Operation *op, const char *attribute);
