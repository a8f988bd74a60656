// The dicts of a ZipMap, which in Python would take as long as a small forest does.
#include "native.h"

#include <string.h>

// A copy of a dict has room for its keys, and need not hash them again.
static PyObject *dict_of_row(PyObject *columns, const float *row, Py_ssize_t width) {
    PyObject *dict = PyDict_Copy(columns);
    PyObject *key = NULL;
    PyObject *number = NULL;
    for (Py_ssize_t next = 0; dict && PyDict_Next(columns, &next, &key, &number);) {
        Py_ssize_t column = PyLong_AsSsize_t(number);
        PyObject *score = column >= 0 && column < width
                              ? PyFloat_FromDouble(row[column])
                              : PyErr_Format(PyExc_ValueError, "the key %R has no column", key);
        if (!score || PyDict_SetItem(dict, key, score) != 0) {
            Py_CLEAR(dict);
        }
        Py_XDECREF(score);
    }
    return dict;
}

static PyObject *list_of_rows(PyObject *columns, const Py_buffer *view) {
    if (view->ndim != 2 || strcmp(view->format, "f") != 0) {
        return PyErr_Format(PyExc_ValueError, "scores must be a matrix of float32");
    }
    const float *scores = view->buf;
    Py_ssize_t width = view->shape[1];
    PyObject *rows = PyList_New(view->shape[0]);
    for (Py_ssize_t i = 0; rows && i < view->shape[0]; i++) {
        PyObject *dict = dict_of_row(columns, scores + (i * width), width);
        if (!dict || PyList_SetItem(rows, i, dict) != 0) {
            Py_CLEAR(rows);
        }
    }
    return rows;
}

static PyObject *zip_rows(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *columns = NULL;
    PyObject *scores = NULL;
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyDict_Type, &columns, &scores) ||
        PyObject_GetBuffer(scores, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
        return NULL;
    }
    PyObject *rows = list_of_rows(columns, &view);
    PyBuffer_Release(&view);
    return rows;
}

int native_add_labels(PyObject *module) {
    static PyMethodDef functions[] = {{"zip_rows", zip_rows, METH_VARARGS}, {0}};
    return PyModule_AddFunctions(module, functions);
}
