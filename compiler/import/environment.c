#include "compiler/import/environment.h"

#include "base/integer.h"
#include "compiler/import/mlir/parser.h"

// MLIR's defaults, which are the least that Vulkan allows.
enum { DEFAULT_SHARED_BYTES = 16384, DEFAULT_INVOCATIONS = 128 };

typedef struct {
    int64_t minor_version;
    bool shader, f64, storage_class;
    int64_t shared_bytes, invocations, width;
} Environment;

static int64_t parse_limit(Parser *parser) {
    parser_expect(parser, "=");
    parser_accept(parser, "dense");
    parser_accept(parser, "<");
    parser_accept(parser, "[");
    return parse_integer(parser);
}

// Takes the next word or character. The attribute's syntax has changed often, and its words have
// not.
static void read_word(Parser *parser, Environment *environment) {
    if (parser_accept(parser, "max_compute_shared_memory_size")) {
        environment->shared_bytes = parse_limit(parser);
    } else if (parser_accept(parser, "max_compute_workgroup_invocations")) {
        environment->invocations = parse_limit(parser);
    } else if (parser_accept(parser, "max_compute_workgroup_size")) {
        environment->width = parse_limit(parser);
    } else if ((parser_peek(parser) | ' ') >= 'a' && (parser_peek(parser) | ' ') <= 'z') {
        const char *word = parse_word(parser);
        int version = mlir_word_number("v1.0 v1.1 v1.2", word);
        environment->minor_version = version >= 0 ? version : environment->minor_version;
        environment->shader |= mlir_word_number("Shader", word) == 0;
        environment->f64 |= mlir_word_number("Float64", word) == 0;
        environment->storage_class |=
            mlir_word_number("SPV_KHR_storage_buffer_storage_class", word) == 0;
    } else if (parser->at < parser->end) {
        parser->at++;
    }
}

// Leaves the parser with just the attribute's bracket. Comments and strings do not count.
static bool find_environment(Parser *parser) {
    while (parser_here(parser) < parser->end) {
        if (parser_accept(parser, "#spirv.target_env") ||
            parser_accept(parser, "#spv.target_env")) {
            const char *start = parser->at;
            parser_skip_brackets(parser);
            parser->end = parser->at;
            parser->at = start;
            return !parser->failed;
        }
        if (*parser->at == '"') {
            parse_raw_string(parser);
        } else {
            parser->at++;
        }
    }
    return false;
}

Status model_environment(const Model *model, Target *target, Error *error) {
    Parser parser = model->module ? parser_start(model->module) : (Parser){0};
    parser.quiet = true;
    if (!model->module || !find_environment(&parser)) {
        return FAIL(error, STATUS_INVALID,
                    "the model has no spirv.target_env attribute to take a target from: name one "
                    "with --target");
    }
    Environment environment = {3, .shared_bytes = DEFAULT_SHARED_BYTES, DEFAULT_INVOCATIONS,
                               DEFAULT_INVOCATIONS};
    while (parser_here(&parser) < parser.end) {
        read_word(&parser, &environment);
    }
    TRY(target_parse("vulkan", target, error));
    target->shared_bytes = smaller(environment.shared_bytes, INT32_MAX);
    target->invocations = smaller(smaller(environment.invocations, environment.width), INT32_MAX);
    if (parser.failed || target->shared_bytes < 0 || target->invocations < 1) {
        return FAIL(error, STATUS_INVALID,
                    "a limit in the model's spirv.target_env is not a positive number");
    }
    bool old = environment.minor_version < 3;
    if (!environment.shader || (old && !environment.storage_class)) {
        return FAIL(error, STATUS_UNSUPPORTED, "unsupported spirv.target_env: it lacks %s",
                    environment.shader ? "SPV_KHR_storage_buffer_storage_class"
                                       : "the capability Shader");
    }
    target->features = (UINT64_C(1) << (environment.f64 ? FEATURE_F64 : FEATURE_NO_F64)) |
                       ((uint64_t)old << FEATURE_SPIRV_1_0);
    return STATUS_OK;
}
