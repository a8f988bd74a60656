// libcroft's generators, for croft/generation.py alone, which lets one thread use each at a time.
#include "native.h"

static const char GENERATOR[] = "croft generator";

static int unwrap_generator(PyObject *capsule, CroftGenerator **generator) {
    *generator = PyCapsule_GetPointer(capsule, GENERATOR);
    return *generator != NULL;
}

static void close_generator(PyObject *capsule) {
    croft_generator_close(PyCapsule_GetPointer(capsule, GENERATOR));
}

static PyObject *open_generator(PyObject *module, PyObject *arguments) {
    (void)module;
    CroftModel *model = NULL;
    CroftGeneratorOptions options = {0};
    if (!PyArg_ParseTuple(arguments, "O&ill", native_unwrap_model, &model, &options.sequences,
                          &options.context, &options.chunk_tokens)) {
        return NULL;
    }
    CroftGenerator *generator = NULL;
    CroftError error;
    PyThreadState *thread = native_start_call();
    CroftStatus status = croft_generator_open(model, &options, &generator, &error);
    native_end_call(thread);
    if (status != CROFT_OK) {
        return native_raise(&error);
    }
    const CroftGeneratorFacts *facts = croft_generator_facts(generator);
    const CroftSampling *own = &facts->sampling;
    return Py_BuildValue("Nll(fifff)y#", PyCapsule_New(generator, GENERATOR, close_generator),
                         facts->context, facts->vocabulary, own->temperature, own->top_k,
                         own->top_p, own->min_p, own->repetition_penalty,
                         own->stop_count ? (const char *)own->stop_tokens : "",
                         (Py_ssize_t)own->stop_count * (Py_ssize_t)sizeof(int32_t));
}

static PyObject *add_sequence(PyObject *module, PyObject *arguments) {
    (void)module;
    CroftGenerator *generator = NULL;
    CroftSampling sampling = {0};
    int has_seed = 0;
    Py_buffer prompt;
    Py_buffer stops;
    Py_buffer logits;
    if (!PyArg_ParseTuple(arguments, "O&y*(fifffff)pkly*w*", unwrap_generator, &generator, &prompt,
                          &sampling.temperature, &sampling.top_k, &sampling.top_p, &sampling.min_p,
                          &sampling.repetition_penalty, &sampling.presence_penalty,
                          &sampling.frequency_penalty, &has_seed, &sampling.seed,
                          &sampling.new_tokens, &stops, &logits)) {
        return NULL;
    }
    sampling.has_seed = has_seed;
    sampling.stop_tokens = stops.buf;
    sampling.stop_count = (int)((size_t)stops.len / sizeof(int32_t));
    bool has_room =
        logits.len / (Py_ssize_t)sizeof(float) >= croft_generator_facts(generator)->vocabulary;
    CroftRequest request = {prompt.buf, prompt.len / (Py_ssize_t)sizeof(int32_t), &sampling,
                            has_room ? logits.buf : NULL};
    int64_t sequence = 0;
    CroftError error;
    CroftStatus status = croft_generator_add(generator, &request, &sequence, &error);
    PyBuffer_Release(&prompt);
    PyBuffer_Release(&stops);
    PyBuffer_Release(&logits);
    return status == CROFT_OK ? PyLong_FromLongLong(sequence) : native_raise(&error);
}

static PyObject *step(PyObject *module, PyObject *capsule) {
    (void)module;
    CroftGenerator *generator = NULL;
    if (!unwrap_generator(capsule, &generator)) {
        return NULL;
    }
    const CroftToken *tokens = NULL;
    int count = 0;
    CroftError error;
    PyThreadState *thread = native_start_call();
    CroftStatus status = croft_generator_step(generator, &tokens, &count, &error);
    native_end_call(thread);
    PyObject *list = status == CROFT_OK ? PyList_New(count) : native_raise(&error);
    for (int i = 0; list && i < count; i++) {
        PyObject *token =
            Py_BuildValue("lii", tokens[i].sequence, tokens[i].token, (int)tokens[i].ending);
        if (!token || PyList_SetItem(list, i, token) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *remove_sequence(PyObject *module, PyObject *arguments) {
    (void)module;
    CroftGenerator *generator = NULL;
    int64_t sequence = 0;
    if (!PyArg_ParseTuple(arguments, "O&l", unwrap_generator, &generator, &sequence)) {
        return NULL;
    }
    croft_generator_remove(generator, sequence);
    return Py_NewRef(Py_None);
}

static PyObject *generator_counts(PyObject *module, PyObject *capsule) {
    (void)module;
    CroftGenerator *generator = NULL;
    if (!unwrap_generator(capsule, &generator)) {
        return NULL;
    }
    const CroftGeneratorFacts *facts = croft_generator_facts(generator);
    return Py_BuildValue("lllldd", facts->running, facts->reused_tokens, facts->prompt_tokens,
                         facts->step_tokens, facts->prompt_seconds, facts->step_seconds);
}

int native_add_generators(PyObject *module) {
    static PyMethodDef functions[] = {
        {"open_generator", open_generator, METH_VARARGS},
        {"add_sequence", add_sequence, METH_VARARGS},
        {"step", step, METH_O},
        {"remove_sequence", remove_sequence, METH_VARARGS},
        {"generator_counts", generator_counts, METH_O},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
