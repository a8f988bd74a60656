// An executable's text is a list of lines, each of words and numbers. A number after `=` or in
// place of an EXPR names an earlier expression, counting from 0.
//
//     executable SCALARS
//     binding TYPE EXPR | local TYPE EXPR | padded     (the last marks the tensor before it)
//     N = OP TYPE VALUE EXPR...       VALUE is a load's tensor
//     N = symbol index VALUE MIN MAX [TYPICAL]
//     rows EXPR | for|while|if|end|let VALUE SYMBOL     (controls stand among the stages)
//     compute|ordered|scatter TILE_ROWS TILE_COLUMNS TILE_BYTES ADDRESS GUARD     (starts a stage)
//     domain EXPR... | steps EXPR... | fold INITIAL NEXT [ITEM] | store TENSOR EXPR
//     half_precision
//     attention FEW_QUERIES QUERY KEY SCORE VALUE FIRST END SPAN     (makes the stage one)
//     schedule RECORD
#include "compiler/graph/executable.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/graph/attention.h"
#include "compiler/graph/intern.h"

static const char *const CONTROL_NAMES[] = {
    [CONTROL_FOR] = "for", [CONTROL_WHILE] = "while", [CONTROL_IF] = "if",
    [CONTROL_END] = "end", [CONTROL_LET] = "let",
};

int stages_row_rank(Node *const *stages, int count) {
    for (int i = 0; count > 1 && i < count; i++) {
        if (stages[i]->tile.rows) {
            return 2;
        }
    }
    return count > 1;
}

bool executable_writes(const Executable *executable, const Tensor *tensor) {
    FOR_EACH (stage, executable->graph->body.nodes) {
        if (tensor_list_find(&(*stage)->results, tensor) >= 0) {
            return true;
        }
    }
    return false;
}

int executable_segments(const Tensor *binding, int64_t binding_bytes) {
    int64_t bytes = binding->shape.dims[0]->value * element_info(binding->type)->bytes;
    return binding_bytes > 0 ? (int)larger(ceil_divide(bytes, binding_bytes), 1) : 1;
}

typedef struct {
    Graph *graph;
    Buffer *text;
    int *numbers; // by id: one more than the expression's number, or 0 before it is printed
    int count;
} Printer;

static int print_expr(Printer *printer, const Expr *expr) {
    if (printer->numbers[expr->id]) {
        return printer->numbers[expr->id] - 1;
    }
    for (int i = 0; i < expr->count; i++) {
        print_expr(printer, expr->operands[i]);
    }
    buffer_format(printer->text, "%d = %s %s %" PRId64, printer->count, op_info(expr->op)->name,
                  element_info(expr->type)->name, expr->tensor ? expr->tensor->id : expr->value);
    for (int i = 0; i < expr->count; i++) {
        buffer_format(printer->text, " %d", printer->numbers[expr->operands[i]->id] - 1);
    }
    if (expr->op == OP_SYMBOL) {
        buffer_format(printer->text, " %" PRId64 " %" PRId64, expr->min, expr->max);
    }
    if (expr->typical) {
        buffer_format(printer->text, " %" PRId64, expr->typical);
    }
    buffer_format(printer->text, "\n");
    printer->numbers[expr->id] = ++printer->count;
    return printer->count - 1;
}

// Prints the expressions, and then a line that refers to them.
static void print_line(Printer *printer, const char *start, const Expr *const *exprs, int count) {
    for (int i = 0; i < count; i++) {
        print_expr(printer, exprs[i]);
    }
    buffer_format(printer->text, "%s", start);
    for (int i = 0; i < count; i++) {
        buffer_format(printer->text, " %d", print_expr(printer, exprs[i]));
    }
    buffer_format(printer->text, "\n");
}

static void print_tensors(Printer *printer, const char *kind, const TensorList *tensors) {
    FOR_EACH (tensor, *tensors) {
        const char *start =
            arena_format(printer->graph->arena, "%s %s", kind, element_info((*tensor)->type)->name);
        print_line(printer, start, (*tensor)->shape.dims, 1);
        buffer_format(printer->text, "%s", (*tensor)->padded ? "padded\n" : "");
    }
}

static void print_stage(Printer *printer, const Node *stage) {
    Arena *arena = printer->graph->arena;
    const char *kind = stage->ordered ? "ordered" : "compute";
    const char *start =
        arena_format(arena, "%s %d %d %d", stage->kind == NODE_SCATTER ? "scatter" : kind,
                     stage->tile.rows, stage->tile.columns, stage->tile.depth);
    print_line(printer, start, (const Expr *[]){stage->position.items[0], stage->guard}, 2);
    print_line(printer, "domain", stage->domain.dims, stage->domain.rank);
    print_line(printer, "steps", stage->steps.dims, stage->steps.rank);
    FOR_EACH (fold, stage->folds) {
        print_line(printer, "fold", (const Expr *[]){fold->initial, fold->next, fold->item},
                   fold->item ? 3 : 2);
    }
    if (stage->half_precision) {
        print_line(printer, "half_precision", NULL, 0);
    }
    if (stage->kind == NODE_ATTENTION) {
        const Attention *terms = &stage->attention;
        print_line(printer, arena_format(arena, "attention %d", terms->few_queries),
                   (const Expr *[]){terms->query, terms->key, terms->score, terms->value,
                                    terms->first, terms->end, terms->span},
                   7);
    }
    for (int i = 0; i < stage->results.count; i++) {
        print_line(printer, arena_format(arena, "store %d", stage->results.items[i]->id),
                   &stage->values.items[i], 1);
    }
}

void executable_print(const Executable *executable, Buffer *text) {
    Graph *graph = executable->graph;
    Printer printer = {graph, text, NEW_ARRAY(graph->arena, int, graph->pool->marks.count)};
    buffer_format(text, "executable %d\n", executable->scalar_count);
    print_tensors(&printer, "binding", &executable->bindings);
    print_tensors(&printer, "local", &executable->locals);
    print_line(&printer, "rows", &executable->rows, 1);
    int stage = 0;
    FOR_EACH (control, executable->controls) {
        for (; stage < control->stage; stage++) {
            print_stage(&printer, graph->body.nodes.items[stage]);
        }
        print_line(&printer, CONTROL_NAMES[control->kind],
                   (const Expr *[]){control->value, control->symbol}, 2);
    }
    for (; stage < graph->body.nodes.count; stage++) {
        print_stage(&printer, graph->body.nodes.items[stage]);
    }
    if (executable->schedule) {
        buffer_format(text, "schedule %s\n", executable->schedule);
    }
}

typedef struct {
    Executable *executable;
    Graph *graph;
    const char *next; // in a copy of the text that ends with a zero byte
    bool failed;
    ExprList exprs;
    TensorList tensors;
    Node *stage;
} Parser;

static bool at_line_end(Parser *parser) {
    parser->next += strspn(parser->next, " \r");
    return parser->failed || *parser->next == '\n' || !*parser->next;
}

static Bytes parse_word(Parser *parser) {
    parser->failed |= at_line_end(parser);
    Bytes word = {(const uint8_t *)parser->next, strcspn(parser->next, " \r\n")};
    parser->next += word.size;
    return word;
}

static bool is_word(Bytes word, const char *text) {
    return word.size == strlen(text) && memcmp(word.data, text, word.size) == 0;
}

static int64_t parse_number(Parser *parser, int64_t min, int64_t max) {
    Bytes word = parse_word(parser);
    char *end = NULL;
    int64_t number = strtoll((const char *)word.data, &end, 10);
    parser->failed |= end != parser->next || number < min || number > max;
    return parser->failed ? min : number;
}

static ElementType parse_type(Parser *parser) {
    ElementType type = ELEMENT_F32;
    parser->failed |= !element_parse(parse_word(parser), &type);
    return type;
}

static const Expr *parse_reference(Parser *parser) {
    int64_t number = parse_number(parser, 0, parser->exprs.count - 1);
    return parser->failed ? expr_size(parser->graph->pool, 0) : parser->exprs.items[number];
}

static Tensor *parse_tensor_reference(Parser *parser) {
    int64_t number = parse_number(parser, 0, parser->tensors.count - 1);
    return parser->failed ? NULL : parser->tensors.items[number];
}

static Shape parse_references(Parser *parser, int most) {
    const Expr *exprs[MAX_LOOPS];
    int count = 0;
    while (!at_line_end(parser) && count < most) {
        exprs[count++] = parse_reference(parser);
    }
    return shape_of(parser->graph, count, exprs);
}

static void parse_expr(Parser *parser) {
    Expr model = {0};
    parser->failed |= !is_word(parse_word(parser), "=");
    parser->failed |= !op_parse(parse_word(parser), &model.op);
    model.type = parse_type(parser);
    if (model.op == OP_LOAD) {
        model.tensor = parse_tensor_reference(parser);
        parser->failed |= !model.tensor || model.tensor->type != model.type;
    } else if (model.op == OP_SYMBOL) {
        model.value = parse_number(parser, 0, parser->executable->scalar_count - 1);
    } else if (model.op == OP_INDEX || model.op == OP_STEP) {
        model.value = parse_number(parser, 0, MAX_LOOPS - 1);
    } else {
        model.value = parse_number(parser, model.op == OP_CONSTANT ? INT64_MIN : 0, INT64_MAX);
    }
    if (model.op == OP_SYMBOL) {
        model.min = parse_number(parser, INT64_MIN, INT64_MAX);
        model.max = parse_number(parser, model.min, INT64_MAX);
        model.typical = at_line_end(parser) ? 0 : parse_number(parser, 1, INT64_MAX);
    }
    Shape operands = parse_references(parser, 3);
    model.count = operands.rank;
    parser->failed |= model.count != op_info(model.op)->arity || model.op == OP_LANE;
    if (!parser->failed) {
        PUSH(parser->graph->arena, &parser->exprs,
             intern(parser->graph->pool, model, operands.dims));
    }
}

static void parse_tensor(Parser *parser, TensorList *list) {
    ElementType type = parse_type(parser);
    const Expr *size = parse_reference(parser);
    Tensor *tensor = graph_tensor(parser->graph, type, shape_of(parser->graph, 1, &size));
    PUSH(parser->graph->arena, list, tensor);
    PUSH(parser->graph->arena, &parser->tensors, tensor);
}

static void parse_stage(Parser *parser, NodeKind kind, bool ordered) {
    Node *stage = graph_node(parser->graph, kind);
    stage->ordered = ordered;
    stage->tile.rows = (int)parse_number(parser, 0, 64);
    stage->tile.columns = (int)parse_number(parser, 0, 1024);
    stage->tile.depth = (int)parse_number(parser, 0, 256);
    PUSH(parser->graph->arena, &stage->position, parse_reference(parser));
    stage->guard = parse_reference(parser);
    parser->stage = stage;
}

static void parse_attention(Parser *parser, Node *stage) {
    Attention *terms = &stage->attention;
    stage->kind = NODE_ATTENTION;
    terms->few_queries = parse_number(parser, 0, 1);
    const Expr **slots[] = {&terms->query, &terms->key, &terms->score, &terms->value,
                            &terms->first, &terms->end, &terms->span};
    for (size_t i = 0; i < COUNT_OF(slots); i++) {
        *slots[i] = parse_reference(parser);
    }
    parser->failed |= stage->domain.rank != ATTENTION_CHANNELS + 1 || stage->steps.rank != 2;
}

static void parse_stage_part(Parser *parser, Bytes word, Node *stage) {
    Arena *arena = parser->graph->arena;
    if (is_word(word, "domain")) {
        stage->domain = parse_references(parser, MAX_LOOPS);
    } else if (is_word(word, "half_precision")) {
        stage->half_precision = true;
    } else if (is_word(word, "steps")) {
        stage->steps = parse_references(parser, MAX_LOOPS);
    } else if (is_word(word, "fold")) {
        Fold fold = {.initial = parse_reference(parser)};
        fold.next = parse_reference(parser);
        fold.item = stage->ordered ? NULL : parse_reference(parser);
        PUSH(arena, &stage->folds, fold);
    } else if (is_word(word, "attention")) {
        parse_attention(parser, stage);
    } else if (is_word(word, "store")) {
        PUSH(arena, &stage->results, parse_tensor_reference(parser));
        PUSH(arena, &stage->values, parse_reference(parser));
    } else {
        parser->failed = true;
    }
}

static bool parse_control(Parser *parser, Bytes word) {
    for (size_t kind = 0; kind < COUNT_OF(CONTROL_NAMES); kind++) {
        if (is_word(word, CONTROL_NAMES[kind])) {
            Control control = {(ControlKind)kind, parser->graph->body.nodes.count};
            control.value = parse_reference(parser);
            control.symbol = parse_reference(parser);
            PUSH(parser->graph->arena, &parser->executable->controls, control);
            return true;
        }
    }
    return false;
}

static void parse_line(Parser *parser) {
    Executable *executable = parser->executable;
    Bytes word = parse_word(parser);
    if (parse_control(parser, word)) {
        return;
    }
    if (word.data[0] >= '0' && word.data[0] <= '9') {
        parse_expr(parser);
    } else if (is_word(word, "executable")) {
        parser->failed |= parser->exprs.count > 0;
        executable->scalar_count = (int)parse_number(parser, 0, INT16_MAX);
    } else if (is_word(word, "binding") || is_word(word, "local")) {
        parse_tensor(parser, word.data[0] == 'b' ? &executable->bindings : &executable->locals);
    } else if (is_word(word, "padded") && parser->tensors.count) {
        parser->tensors.items[parser->tensors.count - 1]->padded = true;
    } else if (is_word(word, "rows")) {
        executable->rows = parse_reference(parser);
    } else if (is_word(word, "schedule")) {
        size_t length = strcspn(parser->next, "\n");
        executable->schedule = arena_copy(parser->graph->arena, parser->next, length);
        parser->next += length;
    } else if (is_word(word, "compute") || is_word(word, "ordered") || is_word(word, "scatter")) {
        parse_stage(parser, word.data[0] == 's' ? NODE_SCATTER : NODE_COMPUTE, word.data[0] == 'o');
    } else if (parser->stage) {
        parse_stage_part(parser, word, parser->stage);
    } else {
        parser->failed = true;
    }
}

Status executable_parse(Arena *arena, Bytes text, Executable *executable, Error *error) {
    *executable = (Executable){.graph = graph_create(arena, "")};
    Parser parser = {executable, executable->graph, arena_copy(arena, text.data, text.size)};
    for (int line = 1; *parser.next; line++) {
        parse_line(&parser);
        if (!at_line_end(&parser) || parser.failed) {
            return FAIL(error, STATUS_INVALID, "line %d of the executable is malformed", line);
        }
        parser.next += *parser.next == '\n';
    }
    if (!executable->rows || !parser.stage) {
        return FAIL(error, STATUS_INVALID, "the executable is cut short");
    }
    return STATUS_OK;
}
