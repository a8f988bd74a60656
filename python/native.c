// croft._native: libcroft as Python objects, for the package alone. It knows arrays only by the
// buffer protocol. croft/_native.pyi has the types.
#include "native.h"

static const char DEVICE[] = "croft device";
static const char MODEL[] = "croft model";

PyObject *native_raise(const CroftError *error) {
    PyObject *errors = PyImport_ImportModule("croft.errors");
    PyObject *made = errors ? PyObject_CallMethod(errors, "error_of", "iN", (int)error->status,
                                                  PyUnicode_DecodeFSDefault(error->message))
                            : NULL;
    if (made) {
        PyErr_SetObject((PyObject *)Py_TYPE(made), made);
    }
    Py_XDECREF(made);
    Py_XDECREF(errors);
    return NULL;
}

// These two serve "O&".
static int unwrap_device(PyObject *capsule, CroftDevice **device) {
    *device = PyCapsule_GetPointer(capsule, DEVICE);
    return *device != NULL;
}

int native_unwrap_model(PyObject *capsule, CroftModel **model) {
    *model = PyCapsule_GetPointer(capsule, MODEL);
    return *model != NULL;
}

// ---- Buffers

static void buffer_destroy(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    croft_buffer_release(((BufferObject *)self)->buffer);
    PyObject_Free(self);
    Py_DECREF(type);
}

// It is writable, for a result that only an array will hold.
static int buffer_export(PyObject *self, Py_buffer *view, int flags) {
    const CroftBuffer *buffer = ((BufferObject *)self)->buffer;
    if (!croft_buffer_data(buffer)) {
        view->obj = NULL;
        PyErr_SetString(PyExc_BufferError,
                        "this buffer is in GPU memory, which the CPU cannot read directly");
        return -1;
    }
    return PyBuffer_FillInfo(view, self, (void *)croft_buffer_data(buffer),
                             (Py_ssize_t)croft_buffer_bytes(buffer), 0, flags);
}

PyObject *native_wrap_buffer(PyObject *module, CroftBuffer *buffer) {
    BufferObject *object =
        PyObject_New(BufferObject, ((State *)PyModule_GetState(module))->buffer_type);
    if (!object) {
        croft_buffer_release(buffer);
        return NULL;
    }
    object->buffer = buffer;
    return &object->base;
}

static PyObject *create_buffer(PyObject *module, PyObject *arguments) {
    CroftDevice *device = NULL;
    PyObject *array = NULL;
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "O&O", unwrap_device, &device, &array) ||
        PyObject_GetBuffer(array, &view, PyBUF_ND) != 0) {
        return NULL;
    }
    CroftBuffer *buffer = NULL;
    CroftError error;
    PyThreadState *thread = native_start_call();
    CroftStatus status = croft_buffer_create(device, view.buf, (size_t)view.len, &buffer, &error);
    native_end_call(thread);
    PyBuffer_Release(&view);
    return status == CROFT_OK ? native_wrap_buffer(module, buffer) : native_raise(&error);
}

bool native_read_into(const CroftBuffer *buffer, PyObject *array) {
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_CONTIG) != 0) {
        return false;
    }
    CroftError error;
    PyThreadState *thread = native_start_call();
    CroftStatus status = croft_buffer_read(buffer, view.buf, (size_t)view.len, &error);
    native_end_call(thread);
    PyBuffer_Release(&view);
    if (status != CROFT_OK) {
        native_raise(&error);
    }
    return status == CROFT_OK;
}

static PyObject *read_buffer(PyObject *module, PyObject *arguments) {
    BufferObject *object = NULL;
    PyObject *array = NULL;
    return PyArg_ParseTuple(arguments, "O!O", ((State *)PyModule_GetState(module))->buffer_type,
                            &object, &array) &&
                   native_read_into(object->buffer, array)
               ? Py_NewRef(Py_None)
               : NULL;
}

bool native_take_resident(const State *state, PyObject *pair, CroftTensor *tensor) {
    BufferObject *object = NULL;
    PyObject *shape = NULL;
    if (!PyArg_ParseTuple(pair, "O!O!", state->buffer_type, &object, &PyTuple_Type, &shape)) {
        return false;
    }
    tensor->buffer = object->buffer;
    tensor->rank = (int)PyTuple_Size(shape);
    for (int i = 0; i < tensor->rank && i < CROFT_MAX_RANK; i++) {
        tensor->dims[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    }
    return !PyErr_Occurred();
}

static PyObject *truncate_buffer(PyObject *module, PyObject *arguments) {
    PyObject *pair = NULL;
    int element = 0;
    int axis = 0;
    long long length = 0;
    CroftTensor tensor = {0};
    if (!PyArg_ParseTuple(arguments, "O!iiL", &PyTuple_Type, &pair, &element, &axis, &length) ||
        !native_take_resident(PyModule_GetState(module), pair, &tensor)) {
        return NULL;
    }
    tensor.element = (CroftElement)element;
    CroftError error;
    CroftStatus status = croft_tensor_truncate(&tensor, axis, length, &error);
    return status == CROFT_OK ? Py_NewRef(Py_None) : native_raise(&error);
}

// ---- Devices and models

static void close_device(PyObject *capsule) {
    croft_device_close(PyCapsule_GetPointer(capsule, DEVICE));
}

static void close_model(PyObject *capsule) {
    croft_model_close(PyCapsule_GetPointer(capsule, MODEL));
}

static PyObject *open_device(PyObject *module, PyObject *arguments) {
    (void)module;
    CroftOptions options = {0};
    int copies = 0;
    if (!PyArg_ParseTuple(arguments, "sipyzz", &options.device, &options.threads, &copies,
                          &options.home, &options.farm, &options.token)) {
        return NULL;
    }
    options.copy_weights = copies;
    CroftDevice *device = NULL;
    CroftError error;
    PyThreadState *thread = PyEval_SaveThread();
    CroftStatus status = croft_device_open(&options, &device, &error);
    PyEval_RestoreThread(thread);
    return status == CROFT_OK
               ? Py_BuildValue("Nys", PyCapsule_New(device, DEVICE, close_device),
                               croft_device_home(device), croft_device_target(device))
               : native_raise(&error);
}

PyObject *native_shape_of(const int64_t *dims, int rank) {
    PyObject *shape = PyTuple_New(rank);
    for (int i = 0; shape && i < rank; i++) {
        PyObject *size =
            dims[i] == CROFT_DYNAMIC ? Py_NewRef(Py_None) : PyLong_FromLongLong(dims[i]);
        if (!size || PyTuple_SetItem(shape, i, size) != 0) {
            Py_CLEAR(shape);
        }
    }
    return shape;
}

static PyObject *name_axes(const CroftModel *model, const CroftPort *port) {
    PyObject *names = PyTuple_New(port->rank);
    for (int i = 0; names && i < port->rank; i++) {
        const char *text = croft_model_axis_name(model, port, i);
        PyObject *name = *text ? PyUnicode_FromString(text) : Py_NewRef(Py_None);
        if (!name || PyTuple_SetItem(names, i, name) != 0) {
            Py_CLEAR(names);
        }
    }
    return names;
}

static PyObject *describe_ports(const CroftModel *model, const CroftPort *ports, int count) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *port = Py_BuildValue(
            "NiNN", PyUnicode_DecodeFSDefault(ports[i].name), (int)ports[i].element,
            native_shape_of(ports[i].dims, ports[i].rank), name_axes(model, &ports[i]));
        if (!port || PyList_SetItem(list, i, port) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

// Runs Python's signal handlers, and says whether one raised.
static bool handler_raised(void *thread) {
    PyEval_RestoreThread(thread);
    bool raised = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    return raised;
}

static PyObject *open_model(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *source = NULL;
    const char *function = NULL;
    CroftDevice *device = NULL;
    const char *home = NULL;
    int takes_signals = 0;
    if (!PyArg_ParseTuple(arguments, "O&yyzp", unwrap_device, &device, &home, &source, &function,
                          &takes_signals)) {
        return NULL;
    }
    CroftModel *model = NULL;
    CroftError error;
    PyThreadState *thread = PyEval_SaveThread();
    CroftStatus status =
        croft_model_open_in_home(device, *home ? home : NULL, source, function,
                                 takes_signals ? handler_raised : NULL, thread, &model, &error);
    PyEval_RestoreThread(thread);
    if (PyErr_Occurred()) {
        croft_model_close(model);
        return NULL;
    }
    if (status != CROFT_OK) {
        return native_raise(&error);
    }
    const CroftSignature *facts = croft_model_signature(model);
    const CroftError *warning = croft_model_warning(model);
    return Py_BuildValue(
        "NsLssNNN", PyCapsule_New(model, MODEL, close_model), facts->name, (long long)facts->build,
        facts->target, facts->function, describe_ports(model, facts->inputs, facts->input_count),
        describe_ports(model, facts->results, facts->result_count),
        warning ? PyUnicode_DecodeFSDefault(warning->message) : Py_NewRef(Py_None));
}

static PyObject *is_replaced(PyObject *module, PyObject *capsule) {
    (void)module;
    const CroftModel *model = PyCapsule_GetPointer(capsule, MODEL);
    return model ? PyBool_FromLong(croft_model_is_replaced(model)) : NULL;
}

static PyObject *file_names(PyObject *module, PyObject *capsule) {
    (void)module;
    const CroftModel *model = PyCapsule_GetPointer(capsule, MODEL);
    int count = 0;
    while (model && croft_model_file_at(model, count)) {
        count++;
    }
    PyObject *names = model ? PyTuple_New(count) : NULL;
    for (int i = 0; names && i < count; i++) {
        PyObject *name = PyUnicode_FromString(croft_model_file_at(model, i)->name);
        if (!name || PyTuple_SetItem(names, i, name) != 0) {
            Py_CLEAR(names);
        }
    }
    return names;
}

static PyObject *read_file(PyObject *module, PyObject *arguments) {
    (void)module;
    CroftModel *model = NULL;
    const char *name = NULL;
    if (!PyArg_ParseTuple(arguments, "O&s", native_unwrap_model, &model, &name)) {
        return NULL;
    }
    const CroftFile *file = croft_model_file(model, name);
    return file ? PyBytes_FromStringAndSize(file->data, (Py_ssize_t)file->bytes)
                : Py_NewRef(Py_None);
}

static PyObject *seed(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule = NULL;
    unsigned long long number = 0;
    if (!PyArg_ParseTuple(arguments, "OK", &capsule, &number)) {
        return NULL;
    }
    CroftModel *model = PyCapsule_GetPointer(capsule, MODEL);
    if (!model) {
        return NULL;
    }
    croft_model_seed(model, number);
    return Py_NewRef(Py_None);
}

static PyObject *state_result(PyObject *module, PyObject *arguments) {
    (void)module;
    CroftModel *model = NULL;
    int input = 0;
    return PyArg_ParseTuple(arguments, "O&i", native_unwrap_model, &model, &input)
               ? PyLong_FromLong(croft_model_state_result(model, input))
               : NULL;
}

static PyObject *copied_bytes(PyObject *module, PyObject *capsule) {
    (void)module;
    const CroftModel *model = PyCapsule_GetPointer(capsule, MODEL);
    return model ? PyLong_FromUnsignedLongLong(croft_model_copied_bytes(model)) : NULL;
}

// ---- The module

static int set_up(PyObject *module) {
    PyType_Slot slots[] = {{Py_tp_dealloc, buffer_destroy}, {Py_bf_getbuffer, buffer_export}, {0}};
    PyType_Spec buffer = {"croft._native.Buffer", sizeof(BufferObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    State *state = PyModule_GetState(module);
    state->buffer_type = (PyTypeObject *)PyType_FromSpec(&buffer);
    if (!state->buffer_type || PyModule_AddType(module, state->buffer_type) != 0 ||
        native_add_calls(module) != 0 || native_add_generators(module) != 0 ||
        native_add_dlpack(module) != 0 || native_add_labels(module) != 0) {
        return -1;
    }
    return PyModule_AddStringConstant(module, "version", croft_version());
}

static void tear_down(void *module) {
    State *state = PyModule_GetState(module);
    Py_CLEAR(state->buffer_type);
    Py_CLEAR(state->array_type);
    Py_CLEAR(state->dtype_name);
}

// NOLINTNEXTLINE(misc-use-internal-linkage): Python finds it by its name.
PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef functions[] = {
        {"open_device", open_device, METH_VARARGS},
        {"open_model", open_model, METH_VARARGS},
        {"is_replaced", is_replaced, METH_O},
        {"file_names", file_names, METH_O},
        {"read_file", read_file, METH_VARARGS},
        {"seed", seed, METH_VARARGS},
        {"create_buffer", create_buffer, METH_VARARGS},
        {"read_buffer", read_buffer, METH_VARARGS},
        {"truncate_buffer", truncate_buffer, METH_VARARGS},
        {"state_result", state_result, METH_VARARGS},
        {"copied_bytes", copied_bytes, METH_O},
        {0},
    };
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, set_up}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "croft._native", NULL,
                                     sizeof(State),         functions,       slots,
                                     .m_free = tear_down};
    return PyModuleDef_Init(&definition);
}
