// How a structured operation is written and checked, and the maps that say where it reads.
#include "compiler/import/linalg/linalg.h"

static TypeList parse_operand_group(Parser *parser, Operation *op, const char *keyword) {
    int first = op->operands.count;
    if (parser_accept(parser, keyword)) {
        parser_expect(parser, "(");
        parse_operands(parser, op);
        for (int i = first; i < op->operands.count; i++) {
            parser_expect(parser, i == first ? ":" : ",");
            parse_operand_type(parser, op, i);
        }
        parser_expect(parser, ")");
    }
    TypeList types = {0};
    for (int i = first; i < op->operands.count; i++) {
        PUSH(parser->arena, &types, operand_type(op, i));
    }
    return types;
}

static void parse_leading_attributes(Parser *parser, Operation *op) {
    static const char *const KEYWORDS[] = {"kind", "indexing_maps"};
    if (parser_accept(parser, "<")) {
        parse_dictionary(parser, &op->attributes);
        parser_expect(parser, ">");
    }
    parse_dictionary(parser, &op->attributes);
    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++) {
        if (parser_accept(parser, KEYWORDS[i])) {
            parser_expect(parser, "=");
            parser_add_entry(parser, &op->attributes, KEYWORDS[i], parse_attribute(parser));
        }
    }
    parse_dictionary(parser, &op->attributes);
}

TypeList parse_structured_operands(Parser *parser, Operation *op) {
    parse_leading_attributes(parser, op);
    parse_operand_group(parser, op, "ins");
    TypeList outputs = parse_operand_group(parser, op, "outs");
    if (parser_accept(parser, "attrs")) {
        parser_expect(parser, "=");
        parse_dictionary(parser, &op->attributes);
    }
    return outputs;
}

void parse_named_operation(Parser *parser, Operation *op) {
    parse_structured_operands(parser, op);
    parse_dictionary(parser, &op->attributes);
    parse_arrow_results(parser, op);
}

int nest_input_count(const Operation *op) {
    return op->operands.count - op->results.count;
}

bool nest_check_operands(const Operation *op, int input_count) {
    REQUIRE(op->results.count > 0 && nest_input_count(op) >= 0,
            "it must have a result for each of one or more outputs");
    REQUIRE(input_count == ANY_COUNT || input_count == nest_input_count(op),
            "it has %d inputs, and must have %d", nest_input_count(op), input_count);
    for (int i = 0; i < op->results.count; i++) {
        const Type *output = operand_type(op, nest_input_count(op) + i);
        CHECK(linalg_check_tensor(op, output, "output") && mlir_check_result_type(op, i, output));
    }
    return true;
}

bool nest_check(const Operation *op, const LoopNest *nest) {
    REQUIRE(nest->maps.count == op->operands.count, "it has %d operands and %d indexing maps",
            op->operands.count, nest->maps.count);
    REQUIRE(nest->loop_count <= MAX_LOOPS, "it has more than %d loops, which is the limit",
            MAX_LOOPS);
    int64_t extents[MAX_LOOPS];
    bool known[MAX_LOOPS] = {0};
    for (int i = 0; i < nest->maps.count; i++) {
        const AffineMap *map = nest->maps.items[i];
        Integers dims = operand_type(op, i)->dims;
        REQUIRE(map->argument_count == nest->loop_count && map->results.count == dims.count,
                "operand %d is %s, so its map must go from %d loops to %d positions", i,
                type_text(op, operand_type(op, i)), nest->loop_count, dims.count);
        for (int axis = 0; axis < dims.count; axis++) {
            if (map->results.items[axis]->kind != AFFINE_ARGUMENT) {
                continue;
            }
            int64_t loop = map->results.items[axis]->value;
            REQUIRE(!known[loop] || mlir_sizes_agree(extents[loop], dims.items[axis]),
                    "dimension %d of operand %d has size %" PRId64 ", but must have %" PRId64, axis,
                    i, dims.items[axis], extents[loop]);
            if (!known[loop] || dims.items[axis] != DYNAMIC_SIZE) {
                extents[loop] = dims.items[axis];
            }
            known[loop] = true;
        }
    }
    for (int loop = 0; loop < nest->loop_count; loop++) {
        REQUIRE(known[loop], "no operand gives the extent of loop %d", loop);
    }
    return true;
}

const AffineMap *nest_projection(Arena *arena, int loop_count, Integers loops) {
    AffineMap *map = NEW(arena, AffineMap);
    map->argument_count = loop_count;
    FOR_EACH (loop, loops) {
        PUSH(arena, &map->results, affine_leaf(arena, AFFINE_ARGUMENT, *loop));
    }
    return map;
}

LoopNest nest_elementwise(const Operation *op) {
    Arena *arena = op->module->arena;
    LoopNest nest = {result_type(op, 0)->dims.count};
    FOR_EACH (operand, op->operands) {
        int rank = (*operand)->type->dims.count ? nest.loop_count : 0;
        PUSH(arena, &nest.maps,
             nest_projection(arena, nest.loop_count, integers_range(arena, 0, rank)));
    }
    return nest;
}

LoopNest nest_of_attribute(const Operation *op) {
    LoopNest nest = {0};
    EntryList entries = mlir_attribute(op, "indexing_maps", ATTRIBUTE_LIST)->entries;
    FOR_EACH (entry, entries) {
        if (entry->value->kind == ATTRIBUTE_MAP) {
            nest.loop_count = entry->value->map->argument_count;
            PUSH(op->module->arena, &nest.maps, entry->value->map);
        }
    }
    return nest;
}
