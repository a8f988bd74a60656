#include "runner/vulkan/pipeline.h"

#include <spirv/unified1/spirv.h>
#include <string.h>

#include "base/arena.h"
#include "base/digest.h"
#include "base/integer.h"

enum {
    HEADER_WORDS = 5,
    // A cache that has grown past this starts afresh, since drivers never drop an entry.
    CACHE_LIMIT_BYTES = 32 << 20,
};

#define OPCODE(op, words) (((uint32_t)(words) << SpvWordCountShift) | (op))

static size_t cache_bytes(const Driver *driver, const PipelineCache *cache) {
    size_t bytes = 0;
    VkResult result = driver->GetPipelineCacheData(driver->device, cache->cache, &bytes, NULL);
    return result == VK_SUCCESS ? bytes : 0;
}

// The file is a digest and then the driver's data, which drivers trust blindly.
static Bytes checked_data(Bytes file) {
    if (file.size <= DIGEST_BYTES || file.size > CACHE_LIMIT_BYTES) {
        return (Bytes){0};
    }
    Bytes data = {file.data + DIGEST_BYTES, file.size - DIGEST_BYTES};
    Digest digest = digest_of(data);
    return memcmp(digest.bytes, file.data, DIGEST_BYTES) == 0 ? data : (Bytes){0};
}

Status pipeline_cache_open(const Driver *driver, const char *folder, PipelineCache *cache,
                           Error *error) {
    SCOPED(Buffer) file = {0};
    Bytes data = {0};
    if (folder) {
        Digest maker = digest_of((Bytes){driver->properties.pipelineCacheUUID, VK_UUID_SIZE});
        TRY(path_format(&cache->path, error, "%s/%.16s.pipelines", folder,
                        digest_text(&maker).text));
        if (file_read(cache->path.text, &file, error) == STATUS_OK) {
            data = checked_data(buffer_bytes(&file));
        }
    }
    VkPipelineCacheCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                      .initialDataSize = data.size, .pInitialData = data.data};
    TRY(driver_check(driver->CreatePipelineCache(driver->device, &info, NULL, &cache->cache),
                     "opening the pipeline cache", error));
    cache->loaded_bytes = cache_bytes(driver, cache);
    return STATUS_OK;
}

static void save_cache(const Driver *driver, const PipelineCache *cache) {
    size_t bytes = cache_bytes(driver, cache);
    SCOPED(Buffer) file = {0};
    uint8_t *start =
        bytes > cache->loaded_bytes ? buffer_extend(&file, DIGEST_BYTES + bytes) : NULL;
    if (!start || driver->GetPipelineCacheData(driver->device, cache->cache, &bytes,
                                               start + DIGEST_BYTES) != VK_SUCCESS) {
        return;
    }
    Digest digest = digest_of((Bytes){start + DIGEST_BYTES, bytes});
    memcpy(start, digest.bytes, DIGEST_BYTES);
    Error ignored;
    if (file_make_folders(path_parent(cache->path.text).text, &ignored) == STATUS_OK) {
        file_replace(cache->path.text, (Bytes){start, DIGEST_BYTES + bytes}, 0600, &ignored);
    }
}

void pipeline_cache_close(const Driver *driver, PipelineCache *cache) {
    if (cache->cache && cache->path.text[0]) {
        save_cache(driver, cache);
    }
    driver->DestroyPipelineCache(driver->device, cache->cache, NULL);
    *cache = (PipelineCache){0};
}

// What the device must know of a module.
typedef struct {
    int64_t binding_count;
    double invocations;   // of a workgroup
    int64_t instructions; // of its functions
    bool has_subgroups;
    bool has_f16; // and the device offers exact conversions
} Needs;

static void add_capability(SpvCapability capability, Buffer *code) {
    uint32_t words[] = {OPCODE(SpvOpCapability, 2), capability};
    buffer_append(code, words, sizeof words);
}

static void add_mode(uint32_t entry, SpvExecutionMode mode, uint32_t bits, Buffer *code) {
    uint32_t words[] = {OPCODE(SpvOpExecutionMode, 4), entry, mode, bits};
    buffer_append(code, words, sizeof words);
}

// Vulkan 1.1 lets a driver assume that floats are finite and that zero has no sign. Variants cannot
// demand the extension that forbids this, so it is added here wherever the device has it.
static void ask_for_float_controls(const Needs *needs, Buffer *code) {
    static const char name[24] = "SPV_KHR_float_controls";
    add_capability(SpvCapabilitySignedZeroInfNanPreserve, code);
    if (needs->has_f16) {
        add_capability(SpvCapabilityDenormPreserve, code);
    }
    uint32_t word = OPCODE(SpvOpExtension, 1 + (sizeof name / sizeof(uint32_t)));
    buffer_append(code, &word, sizeof word);
    buffer_append(code, name, sizeof name);
}

static void set_float_modes(const Driver *driver, const Needs *needs, uint32_t entry,
                            Buffer *code) {
    for (uint32_t bits = needs->has_f16 ? 16 : 32; bits <= (driver->preserves_f64 ? 64U : 32U);
         bits *= 2) {
        add_mode(entry, SpvExecutionModeSignedZeroInfNanPreserve, bits, code);
    }
    for (uint32_t bits = 16; needs->has_f16 && bits <= (driver->ties_f64_to_f16 ? 64U : 16U);
         bits *= 4) {
        add_mode(entry, SpvExecutionModeDenormPreserve, bits, code);
    }
}

static void note_needs(const Driver *driver, const uint32_t *instruction, Needs *needs) {
    if (instruction[0] == OPCODE(SpvOpCapability, 2)) {
        needs->has_subgroups |= instruction[1] == SpvCapabilityGroupNonUniform;
        needs->has_f16 |=
            instruction[1] == SpvCapabilityFloat16 && target_has(&driver->target, FEATURE_F16);
    } else if (instruction[0] == OPCODE(SpvOpDecorate, 4) &&
               instruction[2] == SpvDecorationBinding) {
        needs->binding_count = larger(needs->binding_count, (int64_t)instruction[3] + 1);
    } else if (instruction[0] == OPCODE(SpvOpExecutionMode, 6) &&
               instruction[2] == SpvExecutionModeLocalSize) {
        needs->invocations = (double)instruction[3] * instruction[4] * instruction[5];
    }
    needs->instructions += needs->instructions || instruction[0] == OPCODE(SpvOpFunction, 5);
}

// Copies a module for this device.
static Status adapt_module(const Driver *driver, Bytes module, Buffer *code, Needs *needs,
                           Error *error) {
    SCOPED(Arena) arena = {0};
    const uint32_t *words = arena_copy(&arena, module.data, module.size);
    size_t count = module.size / sizeof *words;
    if (count <= HEADER_WORDS || module.size % sizeof *words || words[0] != SpvMagicNumber) {
        return FAIL(error, STATUS_INVALID, "a variant is not a SPIR-V module");
    }
    if (!driver->preserves_f32) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "unsupported Vulkan driver: it may lose NaN and infinities, since it lacks "
                    "shaderSignedZeroInfNanPreserveFloat32 of VK_KHR_shader_float_controls");
    }
    buffer_append(code, words, HEADER_WORDS * sizeof *words);
    bool must_ask = true;
    for (size_t at = HEADER_WORDS, length = 0; at < count; at += length) {
        const uint32_t *instruction = &words[at];
        uint32_t op = instruction[0] & SpvOpCodeMask;
        length = instruction[0] >> SpvWordCountShift;
        if (length == 0 || length > count - at) {
            return FAIL(error, STATUS_INVALID, "a variant's SPIR-V module is cut short");
        }
        note_needs(driver, instruction, needs);
        if (must_ask && op != SpvOpCapability) {
            ask_for_float_controls(needs, code);
            must_ask = false;
        }
        buffer_append(code, instruction, length * sizeof *words);
        if (op == SpvOpEntryPoint && length > 2) {
            set_float_modes(driver, needs, instruction[2], code);
        }
    }
    if (needs->binding_count > driver->target.bindings) {
        return FAIL(error, STATUS_INVALID, "a variant has more bindings than the device");
    }
    return buffer_status(code, error);
}

static Status create_layout(const Driver *driver, Pipeline *pipeline, Error *error) {
    SCOPED(Arena) arena = {0};
    VkDescriptorSetLayoutBinding *bindings =
        NEW_ARRAY(&arena, VkDescriptorSetLayoutBinding, pipeline->binding_count);
    for (uint32_t i = 0; i < pipeline->binding_count; i++) {
        bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT};
    }
    VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = pipeline->binding_count,
                                           .pBindings = bindings};
    TRY(driver_check(
        driver->CreateDescriptorSetLayout(driver->device, &set, NULL, &pipeline->bindings),
        "loading a kernel", error));
    VkPushConstantRange push = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                (uint32_t)driver->target.push_bytes};
    VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = 1, .pSetLayouts = &pipeline->bindings,
                                         .pushConstantRangeCount = 1, .pPushConstantRanges = &push};
    return driver_check(
        driver->CreatePipelineLayout(driver->device, &layout, NULL, &pipeline->layout),
        "loading a kernel", error);
}

Status pipeline_create(const Driver *driver, const PipelineCache *cache, Bytes module,
                       Pipeline *pipeline, Error *error) {
    SCOPED(Buffer) code = {0};
    Needs needs = {0};
    TRY(adapt_module(driver, module, &code, &needs, error));
    pipeline->binding_count = (uint32_t)needs.binding_count;
    pipeline->cost = cost_of_kernel(needs.invocations, (double)needs.instructions);
    TRY(create_layout(driver, pipeline, error));

    VkShaderModuleCreateInfo shader = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = code.size, .pCode = (const uint32_t *)code.data};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"},
        .layout = pipeline->layout,
    };
    if (needs.has_subgroups) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    }
    TRY(driver_check(driver->CreateShaderModule(driver->device, &shader, NULL, &info.stage.module),
                     "loading a kernel", error));
    VkResult result = driver->CreateComputePipelines(driver->device, cache->cache, 1, &info, NULL,
                                                     &pipeline->pipeline);
    driver->DestroyShaderModule(driver->device, info.stage.module, NULL);
    return driver_check(result, "compiling a kernel", error);
}

void pipeline_destroy(const Driver *driver, Pipeline *pipeline) {
    driver->DestroyPipeline(driver->device, pipeline->pipeline, NULL);
    driver->DestroyPipelineLayout(driver->device, pipeline->layout, NULL);
    driver->DestroyDescriptorSetLayout(driver->device, pipeline->bindings, NULL);
    *pipeline = (Pipeline){0};
}
