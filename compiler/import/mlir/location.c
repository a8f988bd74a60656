#include "compiler/import/mlir/location.h"

#include <inttypes.h>

#include "compiler/import/mlir/parser.h"

// Aliases may refer to each other in a circle.
enum { MAX_ALIASES_FOLLOWED = 64 };

// A parser whose faults go nowhere: a location that cannot be read is no reason to refuse a model.
static Parser quiet_parser(Module *module, const char *at) {
    Parser parser = parser_start(module);
    parser.at = at;
    parser.quiet = true;
    return parser;
}

static const char *find_origin(Module *module, const char *location, int *aliases_left) {
    Parser parser = quiet_parser(module, location);
    for (int depth = 1; depth > 0 && parser_peek(&parser);) {
        char next = parser_peek(&parser);
        if (next == '"') {
            const char *file = parse_string(&parser);
            if (parser_accept(&parser, ":")) {
                int64_t line = parse_integer(&parser);
                int64_t column = parser_accept(&parser, ":") ? parse_integer(&parser) : 0;
                return arena_format(module->arena, "%s:%" PRId64 ":%" PRId64, file, line, column);
            }
        } else if (parser_accept(&parser, "#")) {
            const char *alias = names_find(&module->locations, parse_suffix(&parser));
            const char *origin =
                alias && (*aliases_left)-- > 0 ? find_origin(module, alias, aliases_left) : NULL;
            if (origin) {
                return origin;
            }
        } else {
            depth += (next == '(') - (next == ')');
            parser.at++;
        }
    }
    return NULL;
}

const char *mlir_location_origin(Module *module, const char *location) {
    int aliases_left = MAX_ALIASES_FOLLOWED;
    return location ? find_origin(module, location, &aliases_left) : NULL;
}

const char *mlir_location_name(Module *module, const char *location) {
    for (int followed = 0; location && followed < MAX_ALIASES_FOLLOWED; followed++) {
        Parser parser = quiet_parser(module, location);
        if (parser_peek(&parser) == '"') {
            const char *name = parse_string(&parser);
            return parser_peek(&parser) == ':' ? NULL : name;
        }
        if (!parser_accept(&parser, "#")) {
            break;
        }
        location = names_find(&module->locations, parse_suffix(&parser));
    }
    return NULL;
}
