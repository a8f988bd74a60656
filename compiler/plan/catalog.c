#include "compiler/plan/catalog.h"

#include <inttypes.h>

#include "base/integer.h"
#include "compiler/backend.h"
#include "compiler/gpu/schedule/attention.h"
#include "compiler/graph/fold.h"

static const char *kind_name(const Executable *executable, const Node *stage) {
    const Expr *factors[2];
    if (executable->repeat.turns) {
        return "loop";
    }
    if (executable->graph->body.nodes.count > 1) {
        return attention_has_form(executable) ? "attention" : "rows";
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

static void append_sizes(Buffer *name, Shape shape) {
    for (int i = 0; i < shape.rank; i++) {
        buffer_format(name, "%s", i ? "x" : "_");
        if (expr_is_constant(shape.dims[i])) {
            buffer_format(name, "%" PRId64, shape.dims[i]->value);
        } else {
            buffer_format(name, "n");
        }
    }
}

static const char *name_of(Arena *arena, const Executable *executable) {
    const Node *heaviest = executable->graph->body.nodes.items[0];
    FOR_EACH (stage, executable->graph->body.nodes) {
        heaviest = node_estimate(*stage) > node_estimate(heaviest) ? *stage : heaviest;
    }
    SCOPED(Buffer) name = {0};
    buffer_format(&name, "%s", kind_name(executable, heaviest));
    append_sizes(&name, heaviest->domain);
    append_sizes(&name, heaviest->steps);
    return arena_copy(arena, name.data, name.size);
}

static void add_stage_figures(const Executable *executable, Node *stage, PlanExecutable *figures) {
    const Expr *factors[2];
    ExprList parts = node_parts(executable->graph, stage);
    figures->cost += expr_cost(&parts) + (stage->tile.rows ? 100 : 10);
    figures->flops += node_estimate(stage) * (fold_factors(stage, factors) ? 2 : 1);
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
    bool is_static = !executable->repeat.turns;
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

Status catalog_find(Catalog *catalog, const Outline *outline, int line, int *number, Error *error) {
    Arena *arena = catalog->graph->arena;
    Digest digest = digest_of(outline->text);
    for (*number = 0; *number < catalog->entries.count; ++*number) {
        if (digest_equal(&catalog->plan->executables.items[*number].digest, &digest)) {
            return STATUS_OK;
        }
    }
    // From the text, so that the launch sees just what the schedule will see.
    CatalogEntry entry = {.text = outline->text};
    TRY(executable_parse(arena, outline->text, &entry.executable, error));
    entry.launch = pipeline_of(catalog->target)->launch(&entry.executable, catalog->target);
    PlanExecutable described = describe(catalog->graph, &entry.executable, outline);
    described.digest = digest;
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

Launch catalog_launch(const Catalog *catalog, int number, const Outline *outline) {
    const CatalogEntry *entry = &catalog->entries.items[number];
    Importer importer = {catalog->graph->pool, &outline->scalars};
    importer.rewriter = expr_rewriter(entry->executable.graph->pool, import_size, &importer);
    Launch launch = {.tiles = expr_rewrite(&importer.rewriter, entry->launch.tiles)};
    launch.scratch_bytes = entry->launch.scratch_bytes
                               ? expr_rewrite(&importer.rewriter, entry->launch.scratch_bytes)
                               : expr_size(importer.pool, 0);
    return launch;
}
