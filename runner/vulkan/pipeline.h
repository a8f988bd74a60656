// Variants as compute pipelines, and the driver's cache of them on disk.
#pragma once

#include "base/file.h"
#include "runner/vulkan/cost.h"
#include "runner/vulkan/driver.h"

// Start it as {0}.
typedef struct {
    VkDescriptorSetLayout bindings;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    uint32_t binding_count; // views past the last that the module uses are not bound
    Cost cost;
} Pipeline;

// Start it as {0}.
typedef struct {
    VkPipelineCache cache;
    Path path;           // empty if it is not kept
    size_t loaded_bytes; // of the driver's data when the cache was opened
} PipelineCache;

// `folder` may be NULL. A file that is missing or damaged gives an empty cache.
Status pipeline_cache_open(const Driver *driver, const char *folder, PipelineCache *cache,
                           Error *error);
// Saves what was added, if the disk allows.
void pipeline_cache_close(const Driver *driver, PipelineCache *cache);

// Destroy it even after a failure.
Status pipeline_create(const Driver *driver, const PipelineCache *cache, Bytes module,
                       Pipeline *pipeline, Error *error);
void pipeline_destroy(const Driver *driver, Pipeline *pipeline);
