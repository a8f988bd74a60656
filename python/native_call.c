// Calls of a model from Python.
#include "native.h"

#include <string.h>

// A result of a dynamic size is copied to numpy's own memory up to this, which is the sooner way.
enum { COPIED_BYTES = 4096 };

// The inputs, and then the results.
typedef struct {
    Py_ssize_t count;
    CroftTensor *tensors;
    Py_buffer *views;
    bool *donated;
} Operands;

static void Operands_release(const Operands *operands) {
    for (Py_ssize_t i = 0; operands->views && i < operands->count; i++) {
        PyBuffer_Release(&operands->views[i]);
    }
    PyMem_Free(operands->tensors);
    PyMem_Free(operands->views);
    PyMem_Free(operands->donated);
}

// A rank that is too large is kept, for libcroft to refuse.
static bool take_array(PyObject *array, int flags, Py_buffer *view, CroftTensor *tensor) {
    if (PyObject_GetBuffer(array, view, flags) != 0) {
        return false;
    }
    tensor->rank = view->ndim;
    for (int i = 0; i < view->ndim && i < CROFT_MAX_RANK; i++) {
        tensor->dims[i] = view->shape[i];
    }
    tensor->data = view->buf;
    tensor->bytes = (size_t)view->len;
    return true;
}

static bool make_operands(const CroftSignature *signature, Operands *operands) {
    operands->count = signature->input_count + signature->result_count;
    operands->tensors = PyMem_Calloc((size_t)operands->count, sizeof(CroftTensor));
    operands->views = PyMem_Calloc((size_t)operands->count, sizeof(Py_buffer));
    operands->donated = PyMem_Calloc((size_t)operands->count, sizeof(bool));
    if (!operands->tensors || !operands->views || !operands->donated) {
        PyErr_NoMemory();
        return false;
    }
    return true;
}

static bool take_operands(const State *state, const CroftSignature *signature, PyObject *list,
                          Operands *operands) {
    if (PyList_Size(list) != signature->input_count + signature->result_count) {
        PyErr_SetString(PyExc_TypeError, "a call takes a list of each input and result");
        return false;
    }
    bool taken = make_operands(signature, operands);
    for (Py_ssize_t i = 0; taken && i < operands->count; i++) {
        PyObject *item = PyList_GetItem(list, i);
        CroftTensor *tensor = &operands->tensors[i];
        if (i >= signature->input_count) {
            taken = item == Py_None || take_array(item, PyBUF_CONTIG, &operands->views[i], tensor);
            continue;
        }
        tensor->element = signature->inputs[i].element;
        taken = PyTuple_Check(item) ? native_take_resident(state, item, tensor)
                                    : take_array(item, PyBUF_ND, &operands->views[i], tensor);
    }
    return taken;
}

static bool take_donated(PyObject *numbers, int input_count, bool *donated) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(numbers); i++) {
        long number = PyLong_AsLong(PyTuple_GetItem(numbers, i));
        if (number < 0 || number >= input_count) {
            PyErr_SetString(PyExc_TypeError, "a call donates inputs by their numbers");
            return false;
        }
        donated[number] = true;
    }
    return true;
}

// Takes over every result's buffer.
static PyObject *list_results(PyObject *module, const CroftTensor *results, int count) {
    PyObject *list = PyList_New(count);
    for (int i = 0; i < count; i++) {
        const CroftTensor *result = &results[i];
        if (!list) {
            croft_buffer_release(result->buffer);
            continue;
        }
        PyObject *pair = Py_BuildValue(
            "NN", result->buffer ? native_wrap_buffer(module, result->buffer) : Py_NewRef(Py_None),
            native_shape_of(result->dims, result->rank));
        if (!pair || PyList_SetItem(list, i, pair) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static CroftStatus call_unlocked(CroftModel *model, const Operands *operands, CroftError *error) {
    const CroftSignature *signature = croft_model_signature(model);
    PyThreadState *thread = native_start_call();
    CroftStatus status = croft_model_call_donating(
        model, operands->tensors, operands->donated, signature->input_count,
        operands->tensors + signature->input_count, signature->result_count, error);
    native_end_call(thread);
    return status;
}

static PyObject *call(PyObject *module, PyObject *arguments) {
    PyObject *list = NULL;
    CroftModel *model = NULL;
    PyObject *donated = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O!O!", native_unwrap_model, &model, &PyList_Type, &list,
                          &PyTuple_Type, &donated)) {
        return NULL;
    }
    const CroftSignature *signature = croft_model_signature(model);
    __attribute__((cleanup(Operands_release))) Operands operands = {0};
    if (!take_operands(PyModule_GetState(module), signature, list, &operands) ||
        !take_donated(donated, signature->input_count, operands.donated)) {
        return NULL;
    }
    CroftTensor *results = operands.tensors + signature->input_count;
    CroftError error;
    return call_unlocked(model, &operands, &error) == CROFT_OK
               ? list_results(module, results, signature->result_count)
               : native_raise(&error);
}

// ---- The usual call, which runs no Python: small models take less time than that would

// See call_plain in croft/_native.pyi.
enum { LAYOUT_NAMES, LAYOUT_DTYPES, LAYOUT_SHAPES };

// A borrowed reference, or NULL with no exception.
static PyObject *find_input(PyObject *inputs, PyObject *names, int number) {
    if (PyDict_CheckExact(inputs)) {
        return PyDict_GetItem(inputs, PyTuple_GetItem(names, number));
    }
    return PyList_CheckExact(inputs) ? PyList_GetItem(inputs, number)
                                     : PyTuple_GetItem(inputs, number);
}

static bool is_array_of(const State *state, PyObject *value, const PyObject *wanted) {
    PyObject *dtype = value && (PyObject *)Py_TYPE(value) == state->array_type
                          ? PyObject_GetAttr(value, state->dtype_name)
                          : NULL;
    bool is_wanted = dtype == wanted;
    Py_XDECREF(dtype);
    return is_wanted;
}

// False, with no exception, if one needs more than to be passed on.
static bool take_plain_inputs(const State *state, const CroftSignature *signature, PyObject *layout,
                              PyObject *inputs, Operands *operands) {
    PyObject *names = PyTuple_GetItem(layout, LAYOUT_NAMES);
    PyObject *dtypes = PyTuple_GetItem(layout, LAYOUT_DTYPES);
    bool plain =
        (PyDict_CheckExact(inputs) || PyList_CheckExact(inputs) || PyTuple_CheckExact(inputs)) &&
        PyObject_Size(inputs) == signature->input_count;
    for (int i = 0; plain && i < signature->input_count; i++) {
        PyObject *value = find_input(inputs, names, i);
        CroftTensor *tensor = &operands->tensors[i];
        tensor->element = signature->inputs[i].element;
        plain = is_array_of(state, value, PyTuple_GetItem(dtypes, i)) &&
                take_array(value, PyBUF_ND, &operands->views[i], tensor) &&
                (uintptr_t)tensor->data % croft_element_bytes(tensor->element) == 0;
    }
    if (!plain) {
        PyErr_Clear();
    }
    return plain;
}

// A list with an array for each result of a static size, and None for the others.
static PyObject *place_results(const State *state, const CroftSignature *signature,
                               PyObject *layout, Operands *operands) {
    PyObject *dtypes = PyTuple_GetItem(layout, LAYOUT_DTYPES);
    PyObject *shapes = PyTuple_GetItem(layout, LAYOUT_SHAPES);
    PyObject *list = PyList_New(signature->result_count);
    for (int i = 0; list && i < signature->result_count; i++) {
        int number = signature->input_count + i;
        PyObject *shape = PyTuple_GetItem(shapes, i);
        PyObject *array = shape == Py_None
                              ? Py_NewRef(Py_None)
                              : PyObject_CallFunctionObjArgs(state->array_type, shape,
                                                             PyTuple_GetItem(dtypes, number), NULL);
        if (!array || PyList_SetItem(list, i, array) != 0 ||
            (array != Py_None && !take_array(array, PyBUF_CONTIG, &operands->views[number],
                                             &operands->tensors[number]))) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static bool copy_result(const CroftBuffer *buffer, PyObject *array) {
    Py_buffer view;
    if (!croft_buffer_data(buffer)) {
        return native_read_into(buffer, array);
    }
    if (PyObject_GetBuffer(array, &view, PyBUF_CONTIG) != 0) {
        return false;
    }
    memcpy(view.buf, croft_buffer_data(buffer), (size_t)view.len);
    PyBuffer_Release(&view);
    return true;
}

// Takes over the result's buffer.
static PyObject *array_of(PyObject *module, const CroftTensor *result, PyObject *dtype) {
    const State *state = PyModule_GetState(module);
    bool copies =
        croft_buffer_bytes(result->buffer) <= COPIED_BYTES || !croft_buffer_data(result->buffer);
    PyObject *buffer = native_wrap_buffer(module, result->buffer);
    PyObject *shape = buffer ? native_shape_of(result->dims, result->rank) : NULL;
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(state->array_type, shape, dtype,
                                                           copies ? NULL : buffer, NULL)
                            : NULL;
    if (array && copies && !copy_result(result->buffer, array)) {
        Py_CLEAR(array);
    }
    Py_XDECREF(shape);
    Py_XDECREF(buffer);
    return array;
}

// Takes over the list, and every result's buffer.
static PyObject *fill_in_results(PyObject *module, const CroftSignature *signature,
                                 PyObject *layout, const Operands *operands, PyObject *list) {
    PyObject *dtypes = PyTuple_GetItem(layout, LAYOUT_DTYPES);
    for (int i = 0; i < signature->result_count; i++) {
        int number = signature->input_count + i;
        const CroftTensor *result = &operands->tensors[number];
        if (!list || !result->buffer) {
            croft_buffer_release(result->buffer);
            continue;
        }
        PyObject *array = array_of(module, result, PyTuple_GetItem(dtypes, number));
        if (!array || PyList_SetItem(list, i, array) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *call_plain(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    CroftModel *model = NULL;
    if (count != 3 || !native_unwrap_model(arguments[0], &model)) {
        PyErr_SetString(PyExc_TypeError, "call_plain takes a model, its layout and its inputs");
        return NULL;
    }
    PyObject *layout = arguments[1];
    const State *state = PyModule_GetState(module);
    const CroftSignature *signature = croft_model_signature(model);
    __attribute__((cleanup(Operands_release))) Operands operands = {0};
    if (!make_operands(signature, &operands)) {
        return NULL;
    }
    if (!take_plain_inputs(state, signature, layout, arguments[2], &operands)) {
        return Py_NewRef(Py_None);
    }
    PyObject *list = place_results(state, signature, layout, &operands);
    CroftError error;
    if (list && call_unlocked(model, &operands, &error) != CROFT_OK) {
        Py_DECREF(list);
        return native_raise(&error);
    }
    return fill_in_results(module, signature, layout, &operands, list);
}

int native_add_calls(PyObject *module) {
    static PyMethodDef functions[] = {
        {"call", call, METH_VARARGS},
        {"call_plain", (PyCFunction)(void (*)(void))call_plain, METH_FASTCALL},
        {0},
    };
    State *state = PyModule_GetState(module);
    PyObject *numpy = PyImport_ImportModule("numpy");
    state->array_type = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
    Py_XDECREF(numpy);
    state->dtype_name = state->array_type ? PyUnicode_InternFromString("dtype") : NULL;
    return state->dtype_name ? PyModule_AddFunctions(module, functions) : -1;
}
