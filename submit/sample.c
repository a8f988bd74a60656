#include "submit/sample.h"

#include "artifacts/sample.h"
#include "submit/attachments.h"
#include "submit/declared.h"
#include "values/call_values.h"

Status model_file_attach_sample(ModelFile *file, const char *function, TextList values,
                                Error *error) {
    const ModelFunction *chosen = NULL;
    TRY(model_file_function(file, function, &chosen, error));
    NamedTypes inputs = {0};
    declared_ports(file->declared, chosen->graph, &file->arena, &inputs, &(NamedTypes){0});
    SCOPED(CallValues) given = {0};
    SCOPED(Buffer) sample = {0};
    CallTexts texts = {values, .inputs_flag = "--sample"};
    if (call_values_read(&given, &file->arena, &texts, &inputs, &(NamedTypes){0}, error) !=
        STATUS_OK) {
        return error_prefix(error, "the sample");
    }
    TRY(sample_encode(chosen->graph->function, given.inputs, inputs.count, &sample, error));
    return model_file_attach(file, SAMPLE_FILE, buffer_keep(&sample, &file->arena), error);
}
