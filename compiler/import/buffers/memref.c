// The operations on memrefs that come with LHLO.
#include "compiler/import/buffers/lowering.h"

static bool lower_allocation(Lowering *lowering, const Operation *op) {
    Editor *editor = &lowering->editor;
    const Memory *memory = result_type(op, 0)->memory;
    REQUIRE(memory && memory->contents, "its result must be a memref of known rank");
    Operation *empty = edit_named(editor, "tensor.empty",
                                  lowering_read_operands(lowering, op, 0, op->operands.count));
    lowering_allocate(lowering, op->results.items[0],
                      edit_add_result(editor, empty, memory->contents));
    return true;
}

static bool lower_release(Lowering *lowering, const Operation *op) {
    (void)lowering;
    return lowering_check_buffers(op, 0, 1);
}

static void parse_transfer(Parser *parser, Operation *op) {
    parser_accept(parser, "restrict");
    parser_accept(parser, "writable");
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    const Type *type = parse_type(parser);
    if (parser_accept(parser, "to")) {
        type = parse_type(parser);
    }
    if (op->definition->results) {
        parser_add_result(parser, op,
                          type->memory && type->memory->contents ? type->memory->contents : type);
    }
}

static bool lower_load(Lowering *lowering, const Operation *op) {
    CHECK(lowering_check_buffers(op, 0, 1) &&
          mlir_check_result_type(op, 0, lowering_contents(op, 0)));
    *lowering_binding(lowering, op->results.items[0]) =
        (Binding){lowering_read(lowering, op->operands.items[0])};
    return true;
}

static bool lower_store(Lowering *lowering, const Operation *op) {
    CHECK(lowering_check_buffers(op, 1, 1));
    lowering_write(lowering, op->operands.items[1], lowering_read(lowering, op->operands.items[0]));
    return true;
}

// MLIR has moved these between the dialects std, memref and bufferization.
const OpDefinition MEMREF_OPS[] = {
    LOWERED("alloc", ANY_COUNT, 1, 0, "% :result", lower_allocation),
    LOWERED("alloca", ANY_COUNT, 1, 0, "% :result", lower_allocation),
    LOWERED("dealloc", 1, 0, 0, "% {} :operands", lower_release),
    LOWERED("copy", 2, 0, 0, "% *", lhlo_lower_copy, .parse = parse_transfer),
    LOWERED("tensor_load", 1, 1, 0, "% *", lower_load, .parse = parse_transfer),
    LOWERED("to_tensor", 1, 1, 0, "% *", lower_load, .parse = parse_transfer),
    LOWERED("tensor_store", 2, 0, 0, "% *", lower_store, .parse = parse_transfer),
    {0},
};
