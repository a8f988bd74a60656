#include "compiler/import/mlir/affine.h"

#include "compiler/import/decompose/formula.h"
#include "compiler/import/mlir/parser.h"

// Evaluation recurses as deep as a sum is long.
enum { MAX_TERMS = 1000 };

typedef struct {
    Parser *parser;
    Names arguments;
    int argument_count;
    int term_count;
} MapParser;

const Affine *affine_leaf(Arena *arena, AffineKind kind, int64_t value) {
    Affine *leaf = NEW(arena, Affine);
    *leaf = (Affine){kind, value};
    return leaf;
}

const Affine *affine_pair(Arena *arena, AffineKind kind, const Affine *left, const Affine *right) {
    Affine *pair = NEW(arena, Affine);
    *pair = (Affine){kind, 0, left, right};
    return pair;
}

static const Affine *negated(Arena *arena, const Affine *term) {
    return affine_pair(arena, AFFINE_MULTIPLY, term, affine_leaf(arena, AFFINE_CONSTANT, -1));
}

static const Affine *parse_sum(MapParser *map);

static const Affine *parse_factor(MapParser *map) {
    Parser *parser = map->parser;
    const char *start = parser_here(parser);
    const Affine *factor = NULL;
    parser_enter(parser);
    if (++map->term_count > MAX_TERMS) {
        parser_fail_at(parser, STATUS_TOO_LARGE, start,
                       "the map has more than %d terms, which is the limit", MAX_TERMS);
    }
    if (parser_accept(parser, "-")) {
        factor = negated(parser->arena, parse_factor(map));
    } else if (parser_accept(parser, "(")) {
        factor = parse_sum(map);
        parser_expect(parser, ")");
    } else if (parser_peek(parser) >= '0' && parser_peek(parser) <= '9') {
        int64_t value = parse_integer(parser);
        factor = value > MAX_ELEMENTS ? NULL : affine_leaf(parser->arena, AFFINE_CONSTANT, value);
    } else {
        factor = names_find(&map->arguments, bytes_of_text(parse_word(parser)));
    }
    parser_leave(parser);
    if (!factor) {
        parser_fail_at(parser, STATUS_INVALID, start,
                       "expected one of the map's arguments, or a number up to 2^44");
    }
    return factor ? factor : affine_leaf(parser->arena, AFFINE_CONSTANT, 0);
}

static bool accept_product_operator(Parser *parser, AffineKind *kind) {
    static const char *const OPERATORS[] = {[AFFINE_MULTIPLY] = "*",
                                            [AFFINE_FLOOR_DIVIDE] = "floordiv",
                                            [AFFINE_CEIL_DIVIDE] = "ceildiv",
                                            [AFFINE_REMAINDER] = "mod"};
    for (size_t i = AFFINE_MULTIPLY; i < COUNT_OF(OPERATORS); i++) {
        if (parser_accept(parser, OPERATORS[i])) {
            *kind = (AffineKind)i;
            return true;
        }
    }
    return false;
}

static const Affine *parse_product(MapParser *map) {
    const Affine *product = parse_factor(map);
    for (AffineKind kind = AFFINE_MULTIPLY; accept_product_operator(map->parser, &kind);) {
        product = affine_pair(map->parser->arena, kind, product, parse_factor(map));
    }
    return product;
}

static const Affine *parse_sum(MapParser *map) {
    Arena *arena = map->parser->arena;
    const Affine *sum = parse_product(map);
    for (;;) {
        if (parser_accept(map->parser, "+")) {
            sum = affine_pair(arena, AFFINE_ADD, sum, parse_product(map));
        } else if (parser_accept(map->parser, "-")) {
            sum = affine_pair(arena, AFFINE_ADD, sum, negated(arena, parse_product(map)));
        } else {
            return sum;
        }
    }
}

static void parse_arguments(MapParser *map, const char *closer) {
    Parser *parser = map->parser;
    for (int count = 0; parser_more(parser, count, closer); count++) {
        names_set(parser->arena, &map->arguments, bytes_of_text(parse_word(parser)),
                  affine_leaf(parser->arena, AFFINE_ARGUMENT, map->argument_count++));
    }
}

Attribute *parse_affine_map(Parser *parser) {
    MapParser reader = {parser};
    parser_expect(parser, "<");
    parser_expect(parser, "(");
    parse_arguments(&reader, ")");
    if (parser_accept(parser, "[")) {
        parse_arguments(&reader, "]");
    }
    parser_expect(parser, "->");
    parser_expect(parser, "(");
    AffineMap *map = NEW(parser->arena, AffineMap);
    map->argument_count = reader.argument_count;
    while (parser_more(parser, map->results.count, ")")) {
        PUSH(parser->arena, &map->results, parse_sum(&reader));
    }
    parser_expect(parser, ">");
    Attribute *attribute = attribute_create(parser, ATTRIBUTE_MAP);
    attribute->map = map;
    return attribute;
}

static const Expr *evaluate(ExprPool *pool, const Affine *term, const Expr *const *arguments) {
    const Expr *left = term->left ? evaluate(pool, term->left, arguments) : NULL;
    const Expr *right = term->right ? evaluate(pool, term->right, arguments) : NULL;
    switch (term->kind) {
    case AFFINE_CONSTANT:
        return expr_size(pool, term->value);
    case AFFINE_ARGUMENT:
        return arguments[term->value];
    case AFFINE_ADD:
        return ADD(left, right);
    case AFFINE_MULTIPLY:
        return MULTIPLY(left, right);
    case AFFINE_FLOOR_DIVIDE:
        return DIVIDE(left, right);
    case AFFINE_CEIL_DIVIDE:
        return DIVIDE(expr_plus(pool, ADD(left, right), -1), right);
    case AFFINE_REMAINDER:
        break;
    }
    return expr_remainder(pool, left, right);
}

const Expr **affine_apply(ExprPool *pool, const AffineMap *map, const Expr *const *arguments) {
    const Expr **results = NEW_ARRAY(expr_pool_arena(pool), const Expr *, map->results.count);
    for (int i = 0; i < map->results.count; i++) {
        results[i] = evaluate(pool, map->results.items[i], arguments);
    }
    return results;
}
