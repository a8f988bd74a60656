// What the files of croft._native share. It keeps to the stable ABI of Python 3.11.
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <croft.h>

// Returns NULL.
PyObject *native_raise(const CroftError *error);
// It serves "O&".
int native_unwrap_model(PyObject *capsule, CroftModel **model);
// Adds the functions for generators to the module.
int native_add_generators(PyObject *module);
