// The names of a model's axes and its metadata, from MANIFEST_DECLARED_FILE. A build without that
// file has none.
#include <string.h>

#include "artifacts/message.h"
#include "runner/library/state.h"

static const char *keep_text(CroftModel *model, const json_t *text) {
    const char *value = json_string_value(text);
    return arena_format(&model->build.arena, "%s", value ? value : "");
}

static void read_axes(CroftModel *model, const json_t *by_port, const CroftPort *ports, int count,
                      const char *(*names)[CROFT_MAX_RANK]) {
    for (int i = 0; i < count; i++) {
        const json_t *listed = json_object_get(by_port, ports[i].name);
        for (int axis = 0; axis < ports[i].rank; axis++) {
            names[i][axis] = keep_text(model, json_array_get(listed, (size_t)axis));
        }
    }
}

Status model_read_declared(CroftModel *model, Error *error) {
    const CroftFile *file = croft_model_file(model, MANIFEST_DECLARED_FILE);
    if (!file) {
        return STATUS_OK;
    }
    SCOPED(Json) json = NULL;
    TRY(json_parse((Bytes){file->data, file->bytes}, MANIFEST_DECLARED_FILE, &json, error));
    const CroftSignature *ports = &model->signature;
    const json_t *function = json_object_get(json, ports->function);
    Arena *arena = &model->build.arena;
    Declared *declared = &model->declared;
    declared->axis_names = arena_allocate(arena, (size_t)ports->input_count + ports->result_count,
                                          sizeof *declared->axis_names);
    read_axes(model, json_object_get(function, "inputs"), ports->inputs, ports->input_count,
              declared->axis_names);
    read_axes(model, json_object_get(function, "outputs"), ports->results, ports->result_count,
              declared->axis_names + ports->input_count);
    json_t *metadata = json_object_get(function, "metadata");
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach(metadata, key, value) {
        CroftMetadata entry = {arena_format(arena, "%s", key), keep_text(model, value)};
        PUSH(arena, &declared->metadata, entry);
    }
    return STATUS_OK;
}

// Its place among the inputs and then the results; negative if it is not the model's.
static int number_of(const CroftSignature *signature, const CroftPort *port) {
    for (int i = 0; i < signature->input_count + signature->result_count; i++) {
        int result = i - signature->input_count;
        if (port == (result < 0 ? &signature->inputs[i] : &signature->results[result])) {
            return i;
        }
    }
    return -1;
}

const char *croft_model_axis_name(const CroftModel *model, const CroftPort *port, int axis) {
    int number = model->declared.axis_names ? number_of(&model->signature, port) : -1;
    return number >= 0 && axis >= 0 && axis < port->rank ? model->declared.axis_names[number][axis]
                                                         : "";
}

const char *croft_model_metadata(const CroftModel *model, const char *key) {
    FOR_EACH (entry, model->declared.metadata) {
        if (key && strcmp(entry->key, key) == 0) {
            return entry->value;
        }
    }
    return NULL;
}

const CroftMetadata *croft_model_metadata_at(const CroftModel *model, int number) {
    const Declared *declared = &model->declared;
    return number >= 0 && number < declared->metadata.count ? &declared->metadata.items[number]
                                                            : NULL;
}
