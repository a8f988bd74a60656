#include "compiler/plan/catalog.h"

#include "base/integer.h"
#include "compiler/graph/attention.h"
#include "compiler/graph/fold.h"

static const char *kind_name(const Executable *executable, const Node *stage) {
    const Expr *factors[2];
    if (executable->controls.count) {
        return "loop";
    }
    if (executable->graph->body.nodes.count > 1) {
        return "rows";
    }
    if (stage->kind == NODE_ATTENTION) {
        return stage->attention.few_queries ? "decode" : "attention";
    }
    if (stage->kind == NODE_SCATTER) {
        return "scatter";
    }
    if (fold_factors(stage, factors)) {
        return "contraction";
    }
    if (stage->folds.count) {
        return "reduce";
    }
    return stage->results.items[0]->padded ? "pack" : "map";
}

static const char *name_of(Arena *arena, const Executable *executable) {
    const Node *heaviest = executable->graph->body.nodes.items[0];
    FOR_EACH (stage, executable->graph->body.nodes) {
        heaviest = node_estimate(*stage) > node_estimate(heaviest) ? *stage : heaviest;
    }
    return node_name(arena, kind_name(executable, heaviest), heaviest);
}

static void add_stage_figures(const Executable *executable, Node *stage, PlanExecutable *figures) {
    const Expr *factors[2];
    ExprList parts = node_parts(executable->graph, stage);
    figures->cost += expr_cost(&parts) + (stage->tile.rows ? 100 : 10);
    int64_t points = node_estimate(stage);
    if (stage->kind == NODE_ATTENTION) {
        // Two products, which masks may cut short.
        int64_t scores = points / larger(expr_estimate(stage->domain.dims[ATTENTION_CHANNELS]), 1);
        figures->cost += 200;
        figures->flops +=
            2 * (points + (scores * expr_estimate(stage->steps.dims[ATTENTION_DEPTH])));
    } else {
        figures->flops += points * (fold_factors(stage, factors) ? 2 : 1);
    }
}

// No more of a tensor is counted than the executable has points to touch it from.
static int64_t touched_bytes(const Outline *outline, int64_t points) {
    int64_t bytes = 0;
    FOR_EACH (tensor, outline->bindings) {
        bytes += smaller(shape_estimate((*tensor)->shape), points) *
                 element_info((*tensor)->type)->bytes;
    }
    return bytes;
}

static PlanExecutable describe(Graph *graph, const Executable *executable, const Outline *outline) {
    PlanExecutable described = {.name = name_of(graph->arena, executable)};
    bool is_static = !executable->controls.count;
    int64_t points = 0;
    FOR_EACH (stage, executable->graph->body.nodes) {
        ExprPool *pool = executable->graph->pool;
        add_stage_figures(executable, *stage, &described);
        points = larger(points, node_estimate(*stage));
        is_static &= expr_is_constant(shape_count(pool, (*stage)->domain)) &&
                     expr_is_constant(shape_count(pool, (*stage)->steps));
    }
    described.flops = is_static ? described.flops : 0;
    described.bytes = is_static ? touched_bytes(outline, points) : 0;
    return described;
}

// The text gains the whole record, unless that is just what the cost model chooses.
static Status apply_record(const Catalog *catalog, const char *record, CatalogEntry *entry,
                           Error *error) {
    Arena *arena = catalog->graph->arena;
    Schedule schedule;
    TRY(schedule_plan(&entry->executable, catalog->target, record, &schedule, error));
    entry->launch = schedule.launch;
    if (!decisions_record(arena, &schedule.decisions, false).count) {
        return STATUS_OK;
    }
    Settings whole = decisions_record(arena, &schedule.decisions, true);
    entry->executable.schedule = settings_text(arena, &whole);
    SCOPED(Buffer) text = {0};
    executable_print(&entry->executable, &text);
    entry->text = buffer_keep(&text, arena);
    return buffer_status(&text, error);
}

// Gives the number of the outline's executable. Only with `any_schedule` may it have a stored one.
static Status find_entry(Catalog *catalog, const Outline *outline, bool any_schedule, int line,
                         int *number, Error *error) {
    Arena *arena = catalog->graph->arena;
    CatalogEntry entry = {digest_of(outline->text), outline->text};
    for (*number = 0; *number < catalog->entries.count; ++*number) {
        const CatalogEntry *known = &catalog->entries.items[*number];
        if (digest_equal(&known->outlined, &entry.outlined) &&
            (any_schedule || !known->executable.schedule)) {
            return STATUS_OK;
        }
    }
    // From the text, so that the launch sees just what the schedule will see.
    TRY(executable_parse(arena, outline->text, &entry.executable, error));
    PlanExecutable described = describe(catalog->graph, &entry.executable, outline);
    const StoredSchedules *stored = any_schedule ? catalog->stored : NULL;
    const char *record = stored ? stored->find(stored->context, outline->text) : NULL;
    if (apply_record(catalog, record, &entry, error) != STATUS_OK) {
        return error_prefix(error, "%s", described.name);
    }
    described.digest = entry.executable.schedule ? digest_of(entry.text) : entry.outlined;
    described.line = line;
    PUSH(arena, &catalog->entries, entry);
    PUSH(arena, &catalog->plan->executables, described);
    return STATUS_OK;
}

typedef struct {
    ExprPool *pool; // the graph's
    const ExprList *scalars;
    Rewriter rewriter;
} Importer;

static const Expr *import_size(void *context, const Expr *size) {
    Importer *importer = context;
    if (size->op == OP_CONSTANT) {
        return expr_constant(importer->pool, size->type, (Scalar)size->value);
    }
    if (size->op == OP_SYMBOL) {
        return importer->scalars->items[size->value];
    }
    const Expr *operands[3];
    for (int i = 0; i < size->count; i++) {
        operands[i] = expr_rewrite(&importer->rewriter, size->operands[i]);
    }
    return expr_apply(importer->pool, size->op, size->type, operands);
}

// An executable's launch in terms of the graph's sizes.
static Launch import_launch(const Catalog *catalog, int number, const Outline *outline) {
    const CatalogEntry *entry = &catalog->entries.items[number];
    Importer importer = {catalog->graph->pool, &outline->scalars};
    importer.rewriter = expr_rewriter(entry->executable.graph->pool, import_size, &importer);
    Launch launch = {.tiles = expr_rewrite(&importer.rewriter, entry->launch.tiles)};
    launch.scratch_bytes = entry->launch.scratch_bytes
                               ? expr_rewrite(&importer.rewriter, entry->launch.scratch_bytes)
                               : expr_size(importer.pool, 0);
    launch.fits = entry->executable.schedule && entry->launch.fits
                      ? expr_rewrite(&importer.rewriter, entry->launch.fits)
                      : expr_boolean(importer.pool, true);
    return launch;
}

static Launch only_if(ExprPool *pool, const Expr *condition, Launch launch) {
    launch.tiles = expr_select(pool, condition, launch.tiles, expr_size(pool, 0));
    launch.trips = expr_select(pool, condition, launch.trips, expr_size(pool, 0));
    return launch;
}

Status catalog_dispatches(Catalog *catalog, const Outline *outline, int line,
                          Dispatches *dispatches, Error *error) {
    Graph *graph = catalog->graph;
    Dispatch dispatch;
    TRY(find_entry(catalog, outline, true, line, &dispatch.number, error));
    dispatch.launch = import_launch(catalog, dispatch.number, outline);
    const Expr *fits = dispatch.launch.fits;
    if (!expr_is(fits, 1)) {
        dispatch.launch = only_if(graph->pool, fits, dispatch.launch);
        PUSH(graph->arena, dispatches, dispatch);
        TRY(find_entry(catalog, outline, false, line, &dispatch.number, error));
        dispatch.launch = only_if(graph->pool, expr_unary(graph->pool, OP_NOT, fits),
                                  import_launch(catalog, dispatch.number, outline));
    }
    PUSH(graph->arena, dispatches, dispatch);
    return STATUS_OK;
}
