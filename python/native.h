// What the files of croft._native share. It keeps to the stable ABI of Python 3.11.
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <croft.h>

typedef struct {
    PyObject base;
    CroftBuffer *buffer;
} BufferObject;

// Of the module.
typedef struct {
    PyTypeObject *buffer_type;
    PyObject *array_type; // numpy.ndarray
    PyObject *dtype_name; // "dtype"
} State;

// Returns NULL.
PyObject *native_raise(const CroftError *error);
// It serves "O&".
int native_unwrap_model(PyObject *capsule, CroftModel **model);
// Takes over the buffer.
PyObject *native_wrap_buffer(PyObject *module, CroftBuffer *buffer);
// Fills the array from the start of the buffer.
bool native_read_into(const CroftBuffer *buffer, PyObject *array);
// `pair` is a Buffer and its shape.
bool native_take_resident(const State *state, PyObject *pair, CroftTensor *tensor);
PyObject *native_shape_of(const int64_t *dims, int rank);

// Release the GIL and take it back, around a use of a device. What is between them must not need
// the GIL, since a fork waits for it to end.
PyThreadState *native_start_call(void);
void native_end_call(PyThreadState *thread);

// Each adds the functions of its file to the module.
int native_add_calls(PyObject *module);
int native_add_dlpack(PyObject *module);
int native_add_generators(PyObject *module);
int native_add_labels(PyObject *module);
