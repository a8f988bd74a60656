// The named operations of linalg: contractions, convolutions and pools. In the generic form each
// also has a region, which says the same as its name.
#include <string.h>

#include "compiler/import/linalg/linalg.h"

// The `detail` of a contraction, convolution or pool has a word for each operand, with a letter for
// the loop that each dimension follows. A digit is a window that slides: 0 is x * stride + u *
// dilation, 1 is the same of y and v, and 2 of z and w. A dash is a scalar zero point.
static const char POSITIONS[] = "xyz";
static const char TAPS[] = "uvw";

typedef struct {
    const Operation *op;
    char loops[MAX_LOOPS + 1];
    Integers strides, dilations;
} Spelling;

static const Affine *loop_named(Spelling *spelling, char letter) {
    size_t number = strcspn(spelling->loops, (char[]){letter, '\0'});
    spelling->loops[number] = letter;
    return affine_leaf(spelling->op->module->arena, AFFINE_ARGUMENT, (int64_t)number);
}

static const Affine *position_named(Spelling *spelling, char letter) {
    Arena *arena = spelling->op->module->arena;
    if (letter > '9') {
        return loop_named(spelling, letter);
    }
    int axis = letter - '0';
    const Affine *start =
        affine_pair(arena, AFFINE_MULTIPLY, loop_named(spelling, POSITIONS[axis]),
                    affine_leaf(arena, AFFINE_CONSTANT, spelling->strides.items[axis]));
    const Affine *tap =
        affine_pair(arena, AFFINE_MULTIPLY, loop_named(spelling, TAPS[axis]),
                    affine_leaf(arena, AFFINE_CONSTANT, spelling->dilations.items[axis]));
    return affine_pair(arena, AFFINE_ADD, start, tap);
}

static int count_characters(const char *text, const char *characters) {
    int count = 0;
    for (; *text; text++) {
        count += strchr(characters, *text) != NULL;
    }
    return count;
}

static Integers window_attribute(const Operation *op, const char *name) {
    return mlir_integers_or(op, name, count_characters(op->definition->detail, "012"), 1);
}

static LoopNest named_nest(const Operation *op) {
    Arena *arena = op->module->arena;
    const char *text = op->definition->detail;
    if (!*text || mlir_has(op, "indexing_maps")) {
        return nest_of_attribute(op);
    }
    Spelling spelling = {op, "", window_attribute(op, "strides"),
                         window_attribute(op, "dilations")};
    LoopNest nest = {0};
    LIST(AffineMap *) maps = {0};
    for (bool more = true; more; more = *text++ == ' ') {
        PUSH(arena, &maps, NEW(arena, AffineMap));
        for (; *text && *text != ' '; text++) {
            if (*text != '-') {
                PUSH(arena, &maps.items[maps.count - 1]->results, position_named(&spelling, *text));
            }
        }
    }
    nest.loop_count = (int)strlen(spelling.loops);
    FOR_EACH (map, maps) {
        (*map)->argument_count = nest.loop_count;
        PUSH(arena, &nest.maps, *map);
    }
    return nest;
}

bool named_reads_signed(const Operation *op) {
    return mlir_has(op, "cast") ? mlir_choice(op, "cast", "cast_signed cast_unsigned") == 0
                                : op->definition->kinds != 1U << KIND_UNSIGNED;
}

bool named_check_convertible(const Operation *op) {
    bool is_complex = result_type(op, 0)->element->number == KIND_COMPLEX;
    FOR_EACH (operand, op->operands) {
        REQUIRE(is_complex || mlir_element((*operand)->type)->number != KIND_COMPLEX,
                "its inputs are complex, so its output must be too");
    }
    named_reads_signed(op);
    return true;
}

static bool verify_named(const Operation *op) {
    const char *text = op->definition->detail;
    int windows = count_characters(text, "012");
    CHECK(nest_check_operands(op, *text ? count_characters(text, " ") : 2));
    static const char *const NAMES[] = {"strides", "dilations"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        Integers values = window_attribute(op, NAMES[i]);
        CHECK(mlir_check_length(op, NAMES[i], values, windows) &&
              mlir_check_at_least(op, NAMES[i], values, 1));
    }
    LoopNest nest = named_nest(op);
    return nest_check(op, &nest) && named_check_convertible(op);
}

Number named_apply(ExprPool *pool, Function function, Number x, Number y, bool is_signed) {
    bool logical = function == FUNCTION_ADD || function == FUNCTION_MULTIPLY;
    return logical ? number_apply(pool, function, x, y)
                   : arith_apply(pool, function, x, y, is_signed);
}

// The variant is the Function that a pool takes its elements in with; otherwise FUNCTION_MULTIPLY.
static TensorList translate_named(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    LoopNest nest = named_nest(op);
    Number *x = nest_arguments(importer, op);
    int output = op->operands.count - 1;
    bool is_signed = named_reads_signed(op);
    for (int i = 0; i < output; i++) {
        x[i] = arith_cast(pool, result_type(op, 0)->element->stored, x[i], is_signed);
    }
    for (int i = 0; i + 2 < output; i++) {
        x[i] = named_apply(pool, FUNCTION_SUBTRACT, x[i], x[i + 2], true);
    }
    Function function = (Function)op->definition->variant;
    if (function == FUNCTION_MULTIPLY) {
        x[0] = named_apply(pool, function, x[0], x[1], true);
        function = FUNCTION_ADD;
    }
    nest_yield(importer, &nest, named_apply(pool, function, x[output], x[0], is_signed));
    return nest_translate(importer, op, &nest);
}

#define NAMED(name, operands, function, elements) \
    {name,                                        \
     ANY_COUNT,                                   \
     1,                                           \
     ANY_COUNT,                                   \
     "*",                                         \
     verify_named,                                \
     translate_named,                             \
     .parse = parse_named_operation,              \
     .traits = TRAIT_SCALARS,                     \
     .variant = FUNCTION_##function,              \
     .kinds = (elements),                         \
     .detail = (operands)}
#define PRODUCT(name, operands) NAMED(name, operands, MULTIPLY, 0)
#define POOL(name, operands, function) NAMED(name, operands, function, 0)
#define UNSIGNED_POOL(name, operands, function) NAMED(name, operands, function, 1U << KIND_UNSIGNED)

const OpDefinition LINALG_NAMED_OPS[] = {
    PRODUCT("contract", ""),
    PRODUCT("dot", "k k -"),
    PRODUCT("matvec", "mk k m"),
    PRODUCT("vecmat", "k kn n"),
    PRODUCT("matmul", "mk kn mn"),
    PRODUCT("matmul_transpose_a", "km kn mn"),
    PRODUCT("matmul_transpose_b", "mk nk mn"),
    PRODUCT("quantized_matmul", "mk kn - - mn"),
    PRODUCT("mmt4d", "mkab nkcb mnac"),
    PRODUCT("batch_matvec", "bmk bk bm"),
    PRODUCT("batch_vecmat", "bk bkn bn"),
    PRODUCT("batch_matmul", "bmk bkn bmn"),
    PRODUCT("batch_matmul_transpose_a", "bkm bkn bmn"),
    PRODUCT("batch_matmul_transpose_b", "bmk bnk bmn"),
    PRODUCT("quantized_batch_matmul", "bmk bkn - - bmn"),
    PRODUCT("batch_reduce_matmul", "bmk bkn mn"),
    PRODUCT("batch_mmt4d", "gmkab gnkcb gmnac"),
    PRODUCT("conv_1d", "0 u x"),
    PRODUCT("conv_2d", "01 uv xy"),
    PRODUCT("conv_3d", "012 uvw xyz"),
    PRODUCT("conv_1d_ncw_fcw", "nc0 fcu nfx"),
    PRODUCT("conv_1d_nwc_wcf", "n0c ucf nxf"),
    PRODUCT("conv_2d_nchw_fchw", "nc01 fcuv nfxy"),
    PRODUCT("conv_2d_nchw_fchw_q", "nc01 fcuv - - nfxy"),
    PRODUCT("conv_2d_ngchw_fgchw", "ngc01 fgcuv ngfxy"),
    PRODUCT("conv_2d_ngchw_gfchw", "ngc01 gfcuv ngfxy"),
    PRODUCT("conv_2d_ngchw_gfchw_q", "ngc01 gfcuv - - ngfxy"),
    PRODUCT("conv_2d_nhwc_fhwc", "n01c fuvc nxyf"),
    PRODUCT("conv_2d_nhwc_fhwc_q", "n01c fuvc - - nxyf"),
    PRODUCT("conv_2d_nhwc_hwcf", "n01c uvcf nxyf"),
    PRODUCT("conv_2d_nhwc_hwcf_q", "n01c uvcf - - nxyf"),
    PRODUCT("conv_2d_nhwgc_gfhwc", "n01gc gfuvc nxygf"),
    PRODUCT("conv_2d_nhwgc_gfhwc_q", "n01gc gfuvc - - nxygf"),
    PRODUCT("conv_3d_ncdhw_fcdhw", "nc012 fcuvw nfxyz"),
    PRODUCT("conv_3d_ndhwc_dhwcf", "n012c uvwcf nxyzf"),
    PRODUCT("conv_3d_ndhwc_dhwcf_q", "n012c uvwcf - - nxyzf"),
    PRODUCT("depthwise_conv_1d_ncw_cw", "nc0 cu ncx"),
    PRODUCT("depthwise_conv_1d_nwc_wc", "n0c uc nxc"),
    PRODUCT("depthwise_conv_1d_nwc_wcm", "n0c ucm nxcm"),
    PRODUCT("depthwise_conv_2d_nchw_chw", "nc01 cuv ncxy"),
    PRODUCT("depthwise_conv_2d_nhwc_hwc", "n01c uvc nxyc"),
    PRODUCT("depthwise_conv_2d_nhwc_hwc_q", "n01c uvc - - nxyc"),
    PRODUCT("depthwise_conv_2d_nhwc_hwcm", "n01c uvcm nxycm"),
    PRODUCT("depthwise_conv_2d_nhwc_hwcm_q", "n01c uvcm - - nxycm"),
    PRODUCT("depthwise_conv_3d_ncdhw_cdhw", "nc012 cuvw ncxyz"),
    PRODUCT("depthwise_conv_3d_ndhwc_dhwc", "n012c uvwc nxyzc"),
    PRODUCT("depthwise_conv_3d_ndhwc_dhwcm", "n012c uvwcm nxyzcm"),
    POOL("pooling_ncw_max", "nc0 u ncx", MAXIMUM),
    POOL("pooling_ncw_sum", "nc0 u ncx", ADD),
    POOL("pooling_nwc_max", "n0c u nxc", MAXIMUM),
    POOL("pooling_nwc_min", "n0c u nxc", MINIMUM),
    POOL("pooling_nwc_sum", "n0c u nxc", ADD),
    POOL("pooling_nchw_max", "nc01 uv ncxy", MAXIMUM),
    POOL("pooling_nchw_sum", "nc01 uv ncxy", ADD),
    POOL("pooling_nhwc_max", "n01c uv nxyc", MAXIMUM),
    POOL("pooling_nhwc_min", "n01c uv nxyc", MINIMUM),
    POOL("pooling_nhwc_sum", "n01c uv nxyc", ADD),
    POOL("pooling_ndhwc_max", "n012c uvw nxyzc", MAXIMUM),
    POOL("pooling_ndhwc_min", "n012c uvw nxyzc", MINIMUM),
    POOL("pooling_ndhwc_sum", "n012c uvw nxyzc", ADD),
    UNSIGNED_POOL("pooling_nwc_max_unsigned", "n0c u nxc", MAXIMUM),
    UNSIGNED_POOL("pooling_nwc_min_unsigned", "n0c u nxc", MINIMUM),
    UNSIGNED_POOL("pooling_nhwc_max_unsigned", "n01c uv nxyc", MAXIMUM),
    UNSIGNED_POOL("pooling_nhwc_min_unsigned", "n01c uv nxyc", MINIMUM),
    {0},
};
