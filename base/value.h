// Tensors as users type and read them.
//
//   value    = [NAME "="] ("@" FILE.npy | type ["=" [elements | "@" FILE]])
//   type     = {SIZE "x"} ELEMENT
//   elements = numbers, with commas or spaces between them, and any brackets that fit the shape
//
// One number fills the tensor, and none means zeros. A complex element is two numbers, which may
// stand in parentheses. A file after a type holds the raw elements.
#pragma once

#include "base/file.h"
#include "base/host_tensor.h"

// Start it as {0}. It owns the tensor's data.
typedef struct {
    Bytes name; // points into the text; empty if there is none
    HostTensor tensor;
    MappedFile file;
    Buffer storage;
} NamedTensor;

Status value_parse(const char *text, NamedTensor *value, Error *error);
// One of its numbers, of a type that is not complex. What follows it in `text` cannot continue it.
Status value_parse_number(ElementType type, const char *text, size_t length, uint64_t *bits,
                          Error *error);
// Fills a value that has only its type.
Status value_copy_elements(NamedTensor *value, Bytes elements, Error *error);
void NamedTensor_release(NamedTensor *value);

// Appends "2x3xi32=[1 2 3][4 5 6]", which value_parse reads back exactly.
void value_print(const HostTensor *tensor, Buffer *text);
void value_print_element(const HostTensor *tensor, int64_t index, Buffer *text);
