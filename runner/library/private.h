// What the `croft` program asks of libcroft beyond croft.h, since it has a compiler, an embedded
// farm and flags for debugging. It calls the models that these open through croft.h. None is
// exported.
#pragma once

#include "runner/cache/opening.h"
#include "runner/library/croft.h"

// A device for one thread, on which pulls and initializers run too.
Status library_open_device(const CroftOptions *options, bool guard_pages, CroftDevice **device,
                           Error *error);
// It lasts until the device is lost or closed.
Device *library_device(CroftDevice *device);

// As croft_model_open, on such a device and with the caller's farm. `forced` may be NULL, and must
// outlive the model.
Status library_open_build(CroftDevice *device, const char *source, const char *function,
                          const Target *forced, const FarmAccess *farm, CroftModel **model,
                          Error *error);
// A model of no build, called `name`. All that `parts` points to must outlive it.
Status library_open_compiled(CroftDevice *device, const char *name, const Target *target,
                             const ProgramParts *parts, CroftModel **model, Error *error);
// Gives a model of no build a file, which must outlive it. They come in order of name.
void library_add_file(CroftModel *model, CroftFile file);
// Gives such a model, on a GPU, its SAMPLER_FUNCTION. All that `parts` points to must outlive it.
void library_set_sampler(CroftModel *model, const ProgramParts *parts);

// How many calls the device runs at once.
int library_stream_count(const CroftDevice *device);
// It lasts as long as the model.
const Plan *library_plan(const CroftModel *model);

// Unless it is NULL, `trace` hears each step of later calls as a line of text.
void library_trace(CroftModel *model, void (*trace)(void *context, const char *line),
                   void *context);
