#include "tests/random/donation.h"

#include <string.h>

typedef struct {
    Device *device;
    DeviceBuffer **buffers; // for each input; NULL unless it is state
    int count;
} Resident;

static void Resident_release(const Resident *resident) {
    for (int i = 0; i < resident->count; i++) {
        if (resident->buffers[i]) {
            resident->device->methods->release(resident->device, resident->buffers[i]);
        }
    }
}

static void copy_rows(Pitch pitch, uint8_t *to, int64_t to_pitch, const uint8_t *from,
                      int64_t from_pitch) {
    for (int64_t row = 0; pitch.row_bytes && row < pitch.rows; row++) {
        memcpy(to + (row * to_pitch), from + (row * from_pitch), (size_t)pitch.row_bytes);
    }
}

static Status put(Arena *arena, Device *device, const HostTensor *input, Pitch pitch,
                  DeviceBuffer **buffer, Error *error) {
    size_t bytes = (size_t)pitch_span_bytes(pitch);
    uint8_t *spaced = memset(NEW_ARRAY(arena, uint8_t, bytes + 1), 0xFF, bytes);
    copy_rows(pitch, spaced, pitch.pitch_bytes, input->data, pitch.row_bytes);
    TRY(device->methods->allocate(device, (int64_t)bytes, buffer, error));
    TRY(bytes ? device->methods->write(device, *buffer, (Bytes){spaced, bytes}, error) : STATUS_OK);
    return device->methods->finish(device, error);
}

static Status fetch(Arena *arena, Device *device, const ProgramResult *result, HostTensor *tensor,
                    Error *error) {
    uint8_t *spaced = NEW_ARRAY(arena, uint8_t, result->view.length + 1);
    uint8_t *dense = NEW_ARRAY(arena, uint8_t, result->view.length + 1);
    TRY(result->view.length ? device->methods->read(device, &result->view, spaced, error)
                            : STATUS_OK);
    TRY(device->methods->finish(device, error));
    copy_rows(result->pitch, dense, result->pitch.row_bytes, spaced, result->pitch.pitch_bytes);
    *tensor = (HostTensor){result->type, dense};
    return STATUS_OK;
}

Status call_donating(Arena *arena, Device *device, Program *program, const Plan *plan,
                     const HostTensor *inputs, int64_t spare, HostTensor *results, Error *error) {
    SCOPED(Resident)
    resident = {device, NEW_ARRAY(arena, DeviceBuffer *, plan->inputs.count), plan->inputs.count};
    Donation *donations = NEW_ARRAY(arena, Donation, plan->states.count);
    for (int i = 0; i < plan->states.count; i++) {
        const PlanState *state = &plan->states.items[i];
        const HostTensor *input = &inputs[state->input];
        bool grows = state->axis != PLAN_NO_AXIS;
        donations[i] = (Donation){grows ? spare : 0, .writable = true, .grows = true};
        Pitch pitch = grows ? pitch_of(&input->type, state->axis, spare)
                            : pitch_dense(tensor_type_bytes(&input->type));
        TRY(put(arena, device, input, pitch, &resident.buffers[state->input], error));
    }
    TRY(program_start(program, &(ProgramCall){inputs, resident.buffers, .donations = donations},
                      error));
    TRY(program_finish(program, NULL, error));
    for (int i = 0; i < plan->results.count; i++) {
        ProgramResult result;
        TRY(program_result(program, i, &result, error));
        TRY(fetch(arena, device, &result, &results[i], error));
    }
    return STATUS_OK;
}
