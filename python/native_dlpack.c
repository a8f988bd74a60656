// numpy does all of DLPack but bf16, which passes through it as 16-bit integers. This changes the
// type in a capsule on its way.
#include "native.h"

// DLPack's DLTensor, as far as its type.
typedef struct {
    void *data;
    int32_t device_type, device_number;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
} TensorStart;

// Its DLManagedTensorVersioned, likewise. The older DLManagedTensor starts with the tensor.
typedef struct {
    uint32_t major, minor;
    void *context;
    void (*deleter)(void *self);
    uint64_t flags;
    TensorStart tensor;
} VersionedStart;

// NULL for a version whose layout is not known.
static TensorStart *tensor_in(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        VersionedStart *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        return managed->major == 1 ? &managed->tensor : NULL;
    }
    return PyCapsule_IsValid(capsule, "dltensor") ? PyCapsule_GetPointer(capsule, "dltensor")
                                                  : NULL;
}

static PyObject *recode_dlpack(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule = NULL;
    unsigned char old_code = 0;
    unsigned char new_code = 0;
    if (!PyArg_ParseTuple(arguments, "Obb", &capsule, &old_code, &new_code)) {
        return NULL;
    }
    TensorStart *tensor = tensor_in(capsule);
    bool changes = tensor && tensor->code == old_code && tensor->bits == 16;
    if (changes) {
        tensor->code = new_code;
    }
    return PyBool_FromLong(changes);
}

int native_add_dlpack(PyObject *module) {
    static PyMethodDef functions[] = {{"recode_dlpack", recode_dlpack, METH_VARARGS}, {0}};
    return PyModule_AddFunctions(module, functions);
}
