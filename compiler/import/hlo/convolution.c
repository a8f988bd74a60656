// convolution and dynamic_conv.
#include "compiler/import/decompose/contraction.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/hlo/hlo.h"
#include "compiler/import/mlir/parser.h"

static const WindowNames WINDOW_NAMES = {"window_strides", "lhs_dilation", "rhs_dilation"};

// The input, the kernel and the output. The letters and fields are in the order of Layout.
static const struct {
    const char *name;
    const char *letters[2];
    const char *fields[3];
} LAYOUTS[] = {
    {"the input's layout",
     {"b", "f"},
     {"input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"}},
    {"the kernel's layout",
     {"o", "i"},
     {"kernel_output_feature_dimension", "kernel_input_feature_dimension",
      "kernel_spatial_dimensions"}},
    {"the output's layout",
     {"b", "f"},
     {"output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"}},
};

// `[b, 0, 1, f]`.
static void parse_layout(Parser *parser, Attribute *numbers, int which) {
    const char *const *letters = LAYOUTS[which].letters;
    const char *start = parser_here(parser);
    Integers labels = {0}; // a spatial dimension's number, or -1 and -2 for the letters
    parser_expect(parser, "[");
    while (parser_more(parser, labels.count, "]") && labels.count <= MAX_RANK) {
        int64_t label = -1;
        if (!parser_accept(parser, letters[0])) {
            label = parser_accept(parser, letters[1]) ? -2 : parse_integer(parser);
        }
        PUSH(parser->arena, &labels, label);
    }
    Attribute *spatial = attribute_create(parser, ATTRIBUTE_LIST);
    for (int label = -2; label < 0 || label < labels.count - 2; label++) {
        Attribute *axis = attribute_of_integer(parser, integers_find(labels, label));
        if (axis->integer < 0) {
            parser_fail_at(parser, STATUS_INVALID, start,
                           "%s must have %s, %s and each number from 0 once", LAYOUTS[which].name,
                           letters[0], letters[1]);
        } else if (label < 0) {
            parser_add_entry(parser, &numbers->entries, LAYOUTS[which].fields[-1 - label], axis);
        } else {
            attribute_append(parser, spatial, axis);
        }
    }
    parser_add_entry(parser, &numbers->entries, LAYOUTS[which].fields[2], spatial);
}

bool hlo_parse_convolution_layouts(Parser *parser, Attribute *attribute) {
    if (parser_accept(parser, "raw")) {
        return false;
    }
    parse_layout(parser, attribute, 0);
    parser_expect(parser, "x");
    parse_layout(parser, attribute, 1);
    parser_expect(parser, "->");
    parse_layout(parser, attribute, 2);
    return true;
}

// From `[[low, high], ...]` to one list.
static Attribute *flatten_pairs(Parser *parser, const char *start, const Attribute *pairs) {
    Attribute *flat = attribute_create(parser, ATTRIBUTE_LIST);
    bool paired = pairs->kind == ATTRIBUTE_LIST;
    FOR_EACH (pair, pairs->entries) {
        paired &= pair->value->entries.count == 2;
        FOR_EACH (amount, pair->value->entries) {
            attribute_append(parser, flat, amount->value);
        }
    }
    if (!paired) {
        parser_fail_at(parser, STATUS_INVALID, start, "pad must be a list of pairs");
    }
    return flat;
}

static void parse_layouts_and_window(Parser *parser, Operation *op) {
    static const char KEYS[] = "pad stride lhs_dilate rhs_dilate reverse";
    static const char *const ATTRIBUTES[] = {"padding", "window_strides", "lhs_dilation",
                                             "rhs_dilation", "window_reversal"};
    Attribute *numbers = attribute_create(parser, ATTRIBUTE_DICTIONARY);
    hlo_parse_convolution_layouts(parser, numbers);
    parser_add_entry(parser, &op->attributes, "dimension_numbers", numbers);
    static const char *const OPENING[] = {",", "window", "=", "{"};
    for (size_t i = 0; i < COUNT_OF(OPENING); i++) {
        parser_expect(parser, OPENING[i]);
    }
    for (int count = 0; parser_more(parser, count, "}"); count++) {
        const char *start = parser_here(parser);
        int key = mlir_word_number(KEYS, parse_word(parser));
        if (key < 0) {
            parser_fail_at(parser, STATUS_INVALID, start, "expected one of: %s", KEYS);
            return;
        }
        parser_expect(parser, "=");
        Attribute *value = parse_bare_attribute(parser);
        parser_add_entry(parser, &op->attributes, ATTRIBUTES[key],
                         key == 0 ? flatten_pairs(parser, start, value) : value);
    }
}

static Layout layout_of(const Operation *op, int which) {
    const char *paths[3];
    for (int i = 0; i < 3; i++) {
        paths[i] =
            arena_format(op->module->arena, "dimension_numbers.%s", LAYOUTS[which].fields[i]);
    }
    return (Layout){mlir_integer_or(op, paths[0], 0), mlir_integer_or(op, paths[1], 0),
                    mlir_integers_or(op, paths[2], 0, 0)};
}

static Convolution convolution_of(const Operation *op) {
    mlir_attribute(op, "dimension_numbers", ATTRIBUTE_DICTIONARY);
    Convolution convolution = {layout_of(op, 0), layout_of(op, 1), layout_of(op, 2)};
    convolution.reversed =
        mlir_integers_or(op, "window_reversal", convolution.input.spatial.count, 0);
    convolution.feature_groups = mlir_integer(op, "feature_group_count");
    convolution.batch_groups = mlir_integer(op, "batch_group_count");
    return convolution;
}

static Integers spatial_sizes(const Operation *op, int operand, const Layout *layout) {
    Integers sizes = {0};
    FOR_EACH (axis, layout->spatial) {
        PUSH(op->module->arena, &sizes, operand_type(op, operand)->dims.items[*axis]);
    }
    return sizes;
}

static bool check_layout(const Operation *op, int which, const Layout *layout, int rank) {
    Integers axes = integers_join(op->module->arena, layout->spatial,
                                  INTEGER_LIST(layout->batch, layout->feature));
    return mlir_check_length(op, LAYOUTS[which].name, axes, rank) &&
           mlir_check_axes(op, LAYOUTS[which].name, axes, rank);
}

static bool check_groups(const Operation *op, const Convolution *convolution) {
    int64_t features = convolution->feature_groups;
    int64_t batches = convolution->batch_groups;
    const int64_t *input = operand_type(op, 0)->dims.items;
    const int64_t *kernel = operand_type(op, 1)->dims.items;
    REQUIRE(features > 0 && batches > 0,
            "feature_group_count and batch_group_count must be positive");
    REQUIRE(features == 1 || batches == 1, "feature_group_count or batch_group_count must be 1");
    int64_t batch = input[convolution->input.batch];
    REQUIRE(batch == DYNAMIC_SIZE || batch % batches == 0,
            "a batch of %" PRId64 " does not divide into %" PRId64 " groups", batch, batches);
    int64_t given = input[convolution->input.feature];
    int64_t taken = kernel[convolution->kernel.feature];
    REQUIRE(mlir_sizes_agree(given, hlo_multiply_sizes(taken, features)) &&
                (given == DYNAMIC_SIZE || given % features == 0),
            "the input has %" PRId64 " features, and the kernel takes %" PRId64
            " in each of %" PRId64 " groups",
            given, taken, features);
    int64_t outputs = kernel[convolution->kernel.batch];
    REQUIRE(outputs == DYNAMIC_SIZE || outputs % (features * batches) == 0,
            "%" PRId64 " output features do not divide into %" PRId64 " groups", outputs,
            features * batches);
    return true;
}

static bool check_dynamic_padding(const Operation *op, int count) {
    int64_t dims[] = {count, 2};
    CHECK(mlir_check_kind(op, 2, INTEGERS));
    REQUIRE(mlir_element_count(operand_type(op, 2)->dims) != DYNAMIC_SIZE &&
                mlir_shapes_agree(operand_type(op, 2)->dims, (Integers){dims, 2}),
            "the padding must have shape %dx2", count);
    return true;
}

static bool verify_convolution(const Operation *op) {
    const Type *input = operand_type(op, 0);
    const Type *kernel = operand_type(op, 1);
    int rank = input->dims.count;
    REQUIRE(kernel->dims.count == rank, "the input has rank %d, and the kernel has rank %d", rank,
            kernel->dims.count);
    bool floats = input->element->number == KIND_FLOAT && kernel->element->number == KIND_FLOAT;
    CHECK(floats || mlir_check_same_element(op, 0, 1));
    Convolution convolution = convolution_of(op);
    CHECK(check_layout(op, 0, &convolution.input, rank) &&
          check_layout(op, 1, &convolution.kernel, rank) &&
          check_layout(op, 2, &convolution.output, rank));
    CHECK(check_groups(op, &convolution) && hlo_check_precision(op));
    CHECK(mlir_check_length(op, "window_reversal", convolution.reversed, rank - 2));
    CHECK(op->operands.count == 2 || check_dynamic_padding(op, rank - 2));
    Integers counts = {0};
    CHECK(hlo_check_window(op, spatial_sizes(op, 1, &convolution.kernel), WINDOW_NAMES,
                           spatial_sizes(op, 0, &convolution.input), &counts));
    Integers dims = integers_repeat(op->module->arena, rank, DYNAMIC_SIZE);
    for (int i = 0; i < counts.count && op->operands.count == 2; i++) {
        dims.items[convolution.output.spatial.items[i]] = counts.items[i];
    }
    int64_t batch = input->dims.items[convolution.input.batch];
    dims.items[convolution.output.batch] = batch < 0 ? batch : batch / convolution.batch_groups;
    dims.items[convolution.output.feature] = kernel->dims.items[convolution.kernel.batch];
    return mlir_check_result(op, 0, dims, result_type(op, 0)->element);
}

static TensorList translate_convolution(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Convolution convolution = convolution_of(op);
    WindowAttributes attributes =
        hlo_window_attributes(op, spatial_sizes(op, 1, &convolution.kernel), WINDOW_NAMES);
    convolution.windows = hlo_windows(importer, &attributes);
    if (op->operands.count > 2) {
        ExprList amounts = build_size_values(builder, importer_tensor(importer, op, 2));
        for (int i = 0; i < amounts.count; i += 2) {
            convolution.windows[i / 2].padding.low = amounts.items[i];
            convolution.windows[i / 2].padding.high = amounts.items[i + 1];
        }
    }
    return tensors_of_array(builder,
                            build_convolution(builder, importer_array(importer, op, 0),
                                              importer_array(importer, op, 1), &convolution,
                                              result_type(op, 0)->element->stored));
}

const OpDefinition HLO_CONVOLUTION_OPS[] = {
    {"convolution", 2, 1, 0, "( % ) dim_numbers = * :types", verify_convolution,
     translate_convolution, .parse = parse_layouts_and_window},
    {"dynamic_conv", 3, 1, 0, NULL, verify_convolution, translate_convolution},
    {0},
};
