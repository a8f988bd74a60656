// A parsed MLIR file: operations of any dialect, with their attributes and regions.
#pragma once

#include "compiler/import/import.h"
#include "compiler/import/mlir/type.h"
#include "compiler/import/names.h"
#include "compiler/import/report.h"

typedef struct AffineMap AffineMap;
typedef struct Attribute Attribute;
typedef struct Operation Operation;
typedef struct OpDefinition OpDefinition;

typedef enum {
    ATTRIBUTE_UNIT,
    ATTRIBUTE_INTEGER, // also true and false
    ATTRIBUTE_FLOAT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_SYMBOL,
    ATTRIBUTE_WORD, // a member of an enumeration
    ATTRIBUTE_TYPE,
    ATTRIBUTE_LIST,
    ATTRIBUTE_DICTIONARY, // also the fields of a dialect's attribute
    ATTRIBUTE_DENSE,
    ATTRIBUTE_MAP,
    ATTRIBUTE_OPAQUE,
} AttributeKind;

typedef struct {
    const char *name; // NULL in a list
    Attribute *value;
} Entry;

typedef LIST(Entry) EntryList;

struct Attribute {
    AttributeKind kind;
    int64_t integer;
    double real;
    const char *text; // a string, symbol or word, or the name of a dense attribute's resource
    const Type *type;
    EntryList entries;
    const AffineMap *map;

    // A dense attribute. It has no data if its element is unsupported or its resource is missing.
    const uint8_t *data;
    bool splat;         // the data is one element
    const char *weight; // the name of a large constant among the model's tensors
    const char *start, *end;
};

typedef struct {
    const Type *type;
    int id;               // dense within its function
    const Operation *op;  // that defines it; NULL for a region's argument
    const char *location; // the text inside its `loc(`, or NULL
    const char *name;     // of a public function's argument
} MlirValue;

typedef LIST(MlirValue *) MlirValueList;

// A region of one block.
typedef struct {
    MlirValueList arguments;
    LIST(Operation *) operations;
    int frame_size; // in a function's body, how many values the function has; otherwise 0
} Region;

struct Operation {
    Module *module;
    const OpDefinition *definition; // NULL in a dialect that croft does not read
    const char *name;
    const char *at; // its name in the text
    Location place;
    const char *location; // the text inside its `loc(`, or NULL
    int id;               // dense within the module
    MlirValueList operands;
    MlirValueList results;
    EntryList attributes;
    LIST(Region *) regions;
    int replica; // that runs it
};

// A stretch of the text that the canonical source leaves out or replaces.
typedef struct {
    const char *start, *end;
    const MlirValue *argument; // it is this value's location
    const Attribute *dense;    // it is this literal
} Cut;

struct Module {
    Arena *arena;
    Report report;
    Region top;
    int operation_count;
    LIST(Operation *) functions;
    Names function_names;
    Names locations;             // an alias to the text inside its `loc(`
    LIST(Cut) cuts;              // in the order of the text
    LIST(Attribute *) constants; // the values of constant operations
    LIST(uint8_t *) allocations; // the data of large literals
    unsigned traits;             // of all its operations together
    bool has_buffers;
    bool partitioned;    // it was exported for several partitions
    int named_replicas;  // how many its attributes call for
    int chosen_replicas; // how many the user asked for, or 0
    Names refused;       // the operations and types that the report lists
    bool verified;
};

// The alias through which a canonical source holds `chosen_replicas`.
#define REPLICAS_ALIAS "#croft_replicas"

// How many replicas run the functions of a verified module.
int mlir_replica_count(const Module *module);
const Attribute *mlir_find(EntryList entries, const char *name);
const Operation *mlir_find_function(const Module *module, const char *name);
// The type of a function that was verified.
const Type *mlir_function_type(const Operation *function);
bool mlir_function_is_public(const Operation *function);
TypeList mlir_value_types(Arena *arena, MlirValueList values);
// What a verified region returns.
MlirValueList mlir_region_yields(const Region *region);

// Reports that an operation is invalid, and returns false.
bool mlir_invalid(const Operation *op, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// In a function that checks `op` and returns bool.
#define REQUIRE(condition, ...)                   \
    do {                                          \
        if (!(condition)) {                       \
            return mlir_invalid(op, __VA_ARGS__); \
        }                                         \
    } while (0)

// These read an attribute of `op`; "outer.inner" names a field of one. If it is missing or of the
// wrong kind, they report that and return a harmless value.
const Attribute *mlir_attribute(const Operation *op, const char *name, AttributeKind kind);
int64_t mlir_integer(const Operation *op, const char *name);
// A list, or a dense attribute in row-major order.
Integers mlir_integers(const Operation *op, const char *name);
// The position of the attribute's word among `words`, which are separated by spaces.
int mlir_choice(const Operation *op, const char *name, const char *words);
// These allow it to be missing, and then give `otherwise`, or `count` copies of it.
bool mlir_has(const Operation *op, const char *name);
int64_t mlir_integer_or(const Operation *op, const char *name, int64_t otherwise);
Integers mlir_integers_or(const Operation *op, const char *name, int count, int64_t otherwise);

// The position of `word` among `words`, which are separated by spaces, or -1.
int mlir_word_number(const char *words, const char *word);
