#include "runner/vulkan/recording.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/integer.h"

#define RECORDING "recording commands"

enum { TRACKED_RANGES = 256 }; // a barrier is cheaper than searching more of them

// What one side of a barrier stands for.
typedef struct {
    VkPipelineStageFlags stages;
    VkAccessFlags writes, reads;
} Scope;

static const Scope KERNELS = {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                              VK_ACCESS_SHADER_READ_BIT};
static const Scope KERNELS_AND_COPIES = {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT |
                                             VK_PIPELINE_STAGE_TRANSFER_BIT,
                                         VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                                         VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT};
static const Scope HOST = {VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_WRITE_BIT,
                           VK_ACCESS_HOST_READ_BIT};

// Commands of one phase do not depend on each other, and each joins the earliest phase that it can.
typedef struct {
    const Command *command;
    int phase;
} Entry;

typedef LIST(Entry) Entries;

typedef struct {
    const Range *range;
    int phase;
} Touch;

typedef struct {
    const Driver *driver;
    Recording *recording;
    const Pipeline *bound;
    uint32_t timestamps; // written so far
} Recorder;

static size_t push_bytes(const Command *command) {
    return command->push_count * sizeof(int32_t);
}

static size_t padding_bytes(const Command *command) {
    return push_bytes(command) % sizeof(int64_t);
}

void run_append(Buffer *run, Command command, const Range *ranges, const int32_t *push_constants) {
    int32_t padding = 0;
    buffer_append(run, &command, sizeof command);
    buffer_append(run, ranges, command.range_count * sizeof *ranges);
    buffer_append(run, push_constants, push_bytes(&command));
    buffer_append(run, &padding, padding_bytes(&command));
}

static const Range *ranges_of(const Command *command) {
    return (const Range *)(command + 1);
}

static const int32_t *push_constants_of(const Command *command) {
    return (const int32_t *)(ranges_of(command) + command->range_count);
}

// The first command, or the one after `command`; NULL past the last.
static const Command *next_command(const Recording *recording, const Command *command) {
    const uint8_t *next = recording->run.data;
    if (command) {
        next = (const uint8_t *)push_constants_of(command) + push_bytes(command) +
               padding_bytes(command);
    }
    return next < recording->run.data + recording->run.size ? (const Command *)next : NULL;
}

static void record_barrier(Recorder *recorder, Scope before, Scope after) {
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = before.writes,
                               .dstAccessMask = after.writes | after.reads};
    recorder->driver->CmdPipelineBarrier(recorder->recording->commands, before.stages, after.stages,
                                         0, 1, &barrier, 0, NULL, 0, NULL);
}

static bool conflict(const Range *a, const Range *b) {
    return (a->written || b->written) && a->buffer == b->buffer &&
           a->offset < b->offset + b->length && b->offset < a->offset + a->length;
}

static int compare_entries(const void *a, const void *b) {
    const Entry *left = a;
    const Entry *right = b;
    if (left->phase != right->phase) {
        return left->phase - right->phase;
    }
    return (left->command > right->command) - (left->command < right->command);
}

// A command follows all whose ranges are too far back to be searched. One that is timed runs alone.
static Entries sort_into_phases(const Recording *recording, Arena *arena) {
    Entries entries = {0};
    LIST(Touch) touches = {0};
    int forgotten = 0;
    int earliest = 0;
    int phases = 0;
    for (const Command *command = NULL; (command = next_command(recording, command));) {
        for (; forgotten < touches.count - TRACKED_RANGES; forgotten++) {
            earliest = (int)larger(earliest, touches.items[forgotten].phase + 1);
        }
        int phase = command->seconds ? phases : earliest;
        const Range *ranges = ranges_of(command);
        for (int i = forgotten; i < touches.count; i++) {
            for (uint32_t j = 0; j < command->range_count && touches.items[i].phase >= phase; j++) {
                phase = conflict(touches.items[i].range, &ranges[j]) ? touches.items[i].phase + 1
                                                                     : phase;
            }
        }
        for (uint32_t j = 0; j < command->range_count; j++) {
            PUSH(arena, &touches, (Touch){&ranges[j], phase});
        }
        PUSH(arena, &entries, (Entry){command, phase});
        phases = (int)larger(phases, phase + 1);
        earliest = command->seconds ? phases : earliest;
    }
    if (entries.items) {
        qsort(entries.items, (size_t)entries.count, sizeof(Entry), compare_entries);
    }
    return entries;
}

static bool phase_has_copies(const Entries *entries, const Entry *first) {
    const Entry *end = entries->items + entries->count;
    for (const Entry *entry = first; entry < end && entry->phase == first->phase; entry++) {
        if (!entry->command->pipeline) {
            return true;
        }
    }
    return false;
}

static Status bind_ranges(const Recorder *recorder, const Command *command, Error *error) {
    const Driver *driver = recorder->driver;
    const Pipeline *pipeline = command->pipeline;
    VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                        .descriptorPool = recorder->recording->descriptors,
                                        .descriptorSetCount = 1,
                                        .pSetLayouts = &pipeline->bindings};
    VkDescriptorSet set = VK_NULL_HANDLE;
    TRY(driver_check(driver->AllocateDescriptorSets(driver->device, &info, &set), RECORDING,
                     error));
    for (uint32_t i = 0; i < command->range_count; i++) {
        const Range *range = &ranges_of(command)[i];
        VkDescriptorBufferInfo buffer = {range->buffer, (VkDeviceSize)range->offset,
                                         (VkDeviceSize)range->length};
        VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                      .dstSet = set,
                                      .dstBinding = i,
                                      .descriptorCount = 1,
                                      .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                      .pBufferInfo = &buffer};
        driver->UpdateDescriptorSets(driver->device, 1, &write, 0, NULL);
    }
    driver->CmdBindDescriptorSets(recorder->recording->commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                                  pipeline->layout, 0, 1, &set, 0, NULL);
    return STATUS_OK;
}

static Status record_dispatch(Recorder *recorder, const Command *command, Error *error) {
    const Driver *driver = recorder->driver;
    VkCommandBuffer commands = recorder->recording->commands;
    const Pipeline *pipeline = command->pipeline;
    if (recorder->bound != pipeline) {
        recorder->bound = pipeline;
        driver->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->pipeline);
    }
    TRY(bind_ranges(recorder, command, error));
    const int32_t *push_constants = push_constants_of(command);
    driver->CmdPushConstants(commands, pipeline->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                             (uint32_t)push_bytes(command), push_constants);
    if (command->first_row) {
        driver->CmdDispatchBase(commands, 0, command->first_row, 0, command->width, command->rows,
                                1);
    } else {
        driver->CmdDispatch(commands, command->width, command->rows, 1);
    }
    return STATUS_OK;
}

static void record_copy(const Recorder *recorder, const Command *command) {
    const Range *ranges = ranges_of(command);
    VkBufferCopy region = {(VkDeviceSize)ranges[0].offset, (VkDeviceSize)ranges[1].offset,
                           (VkDeviceSize)ranges[0].length};
    recorder->driver->CmdCopyBuffer(recorder->recording->commands, ranges[0].buffer,
                                    ranges[1].buffer, 1, &region);
}

static void record_timestamp(Recorder *recorder, const Command *command) {
    if (command->seconds) {
        recorder->driver->CmdWriteTimestamp(
            recorder->recording->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
            recorder->recording->timestamps, recorder->timestamps++);
    }
}

static Status record_commands(const Driver *driver, Recording *recording, Error *error) {
    SCOPED(Arena) arena = {0};
    Recorder recorder = {driver, recording};
    if (recording->timestamps) {
        driver->CmdResetQueryPool(recording->commands, recording->timestamps, 0,
                                  recording->timestamp_count);
    }
    Entries entries = sort_into_phases(recording, &arena);
    bool copied = true; // as far as is known of earlier submissions
    FOR_EACH (entry, entries) {
        const Command *command = entry->command;
        if (entry == entries.items || entry[-1].phase != entry->phase) {
            // A barrier among kernels alone costs less.
            bool copies = phase_has_copies(&entries, entry);
            Scope scope = copied || copies ? KERNELS_AND_COPIES : KERNELS;
            record_barrier(&recorder, scope, scope);
            copied = copies;
        }
        record_timestamp(&recorder, command);
        if (command->pipeline) {
            TRY(record_dispatch(&recorder, command, error));
        } else {
            record_copy(&recorder, command);
        }
        record_timestamp(&recorder, command);
    }
    record_barrier(&recorder, KERNELS_AND_COPIES, HOST);
    return STATUS_OK;
}

static Status create_pools(const Driver *driver, Recording *recording, Error *error) {
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
    VkDescriptorPoolCreateInfo descriptors = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                              .poolSizeCount = 1, .pPoolSizes = &size};
    for (const Command *command = NULL; (command = next_command(recording, command));) {
        descriptors.maxSets++;
        size.descriptorCount += command->range_count;
        recording->timestamp_count += command->seconds ? 2 : 0;
    }
    TRY(driver_check(
        driver->CreateDescriptorPool(driver->device, &descriptors, NULL, &recording->descriptors),
        RECORDING, error));
    if (recording->timestamp_count == 0) {
        return STATUS_OK;
    }
    VkQueryPoolCreateInfo queries = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = recording->timestamp_count};
    return driver_check(
        driver->CreateQueryPool(driver->device, &queries, NULL, &recording->timestamps), RECORDING,
        error);
}

Status recording_create(const Driver *driver, VkCommandPool pool, Bytes run, Recording *recording,
                        Error *error) {
    buffer_append(&recording->run, run.data, run.size);
    TRY(buffer_status(&recording->run, error));
    TRY(create_pools(driver, recording, error));
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = pool, .commandBufferCount = 1};
    TRY(driver_check(driver->AllocateCommandBuffers(driver->device, &info, &recording->commands),
                     RECORDING, error));
    VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    TRY(driver_check(driver->BeginCommandBuffer(recording->commands, &begin), RECORDING, error));
    TRY(record_commands(driver, recording, error));
    return driver_check(driver->EndCommandBuffer(recording->commands), RECORDING, error);
}

Status recording_add_times(const Driver *driver, const Recording *recording, Error *error) {
    if (!recording->timestamps) {
        return STATUS_OK;
    }
    SCOPED(Arena) arena = {0};
    uint64_t *ticks = NEW_ARRAY(&arena, uint64_t, recording->timestamp_count);
    VkResult result = driver->GetQueryPoolResults(
        driver->device, recording->timestamps, 0, recording->timestamp_count,
        recording->timestamp_count * sizeof *ticks, ticks, sizeof *ticks,
        VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    TRY(driver_check(result, "reading timestamps", error));
    uint64_t valid = UINT64_MAX >> (64 - driver->timestamp_bits);
    for (const Command *command = NULL; (command = next_command(recording, command));) {
        if (command->seconds) {
            double elapsed = (double)((ticks[1] - ticks[0]) & valid);
            *command->seconds += elapsed * driver->properties.limits.timestampPeriod * 1e-9;
            ticks += 2;
        }
    }
    return STATUS_OK;
}

void recording_destroy(const Driver *driver, VkCommandPool pool, Recording *recording) {
    if (recording->commands) {
        driver->FreeCommandBuffers(driver->device, pool, 1, &recording->commands);
    }
    driver->DestroyDescriptorPool(driver->device, recording->descriptors, NULL);
    driver->DestroyQueryPool(driver->device, recording->timestamps, NULL);
    Buffer_release(&recording->run);
    *recording = (Recording){0};
}
