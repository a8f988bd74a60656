#include "compiler/schedule/cpu/rows.h"

#include "base/integer.h"

enum { MIN_BATCH = 6, MAX_BATCH = 48 };

typedef struct {
    const Executable *executable;
    const Machine *machine;
    Rows *rows;
    bool *batched;     // by tensor id: a contraction touches this local, so it holds a whole batch
    const Expr *place; // of the row in its batch
    Rewriter rewriter;
} Planner;

static bool is_local(const Executable *executable, const Tensor *tensor) {
    return tensor->id >= executable->bindings.count;
}

// Returns the bytes that the batched locals need for one row.
static int64_t find_batched_locals(Planner *planner) {
    Graph *graph = planner->executable->graph;
    int64_t bytes = 0;
    FOR_EACH (stage, graph->body.nodes) {
        TensorList touched = node_inputs(graph, *stage);
        FOR_EACH (result, (*stage)->results) {
            PUSH(graph->arena, &touched, *result);
        }
        FOR_EACH (tensor, touched) {
            if ((*stage)->tile.rows && is_local(planner->executable, *tensor)) {
                planner->batched[(*tensor)->id] = true;
                bytes += expr_estimate(tensor_bytes(graph->pool, *tensor));
            }
        }
    }
    return bytes;
}

// The height of register tile that gets through a batch soonest, and the cycles of one step of it.
static int best_tile_rows(const Machine *machine, const Node *stage, int64_t batch,
                          double *cycles) {
    int vectors = stage->tile.columns / machine_lanes(machine, stage);
    int best = 0;
    for (int rows = 1; rows <= smaller(machine_tile_rows(machine, vectors), batch); rows++) {
        double taken = (double)ceil_divide(batch, rows) * machine_tile_cycles(rows, vectors);
        if (!best || taken < *cycles) {
            best = rows;
            *cycles = taken;
        }
    }
    return best;
}

static int64_t choose_batch(const Planner *planner, const Expr *extent, int64_t row_bytes) {
    int64_t most = smaller(MAX_BATCH, planner->machine->cache_bytes / 2 / larger(row_bytes, 1));
    most = smaller(larger(most, MIN_BATCH), extent->max);
    int64_t best = most;
    double least = 0;
    for (int64_t batch = most; batch > most / 2; batch--) {
        double cycles = 0;
        FOR_EACH (stage, planner->executable->graph->body.nodes) {
            double step = 0;
            if ((*stage)->tile.rows) {
                best_tile_rows(planner->machine, *stage, batch, &step);
            }
            cycles += step * (double)node_estimate(*stage) / larger((*stage)->tile.columns, 1);
        }
        cycles *= expr_is_constant(extent) ? (double)ceil_divide(extent->value, batch)
                                           : 1.0 / (double)batch;
        if (batch == most || cycles < least) {
            best = batch;
            least = cycles;
        }
    }
    return best;
}

static const Expr *batched_address(const Planner *planner, const Tensor *tensor,
                                   const Expr *address) {
    ExprPool *pool = planner->executable->graph->pool;
    return planner->batched[tensor->id]
               ? expr_add(pool, address, expr_multiply(pool, planner->place, tensor->shape.dims[0]))
               : address;
}

static const Expr *load_from_batch(void *context, const Expr *expr) {
    Planner *planner = context;
    if (expr->op != OP_LOAD) {
        return NULL;
    }
    const Expr *address = expr_rewrite(&planner->rewriter, expr->operands[0]);
    address = batched_address(planner, expr->tensor, address);
    return expr_load(planner->executable->graph->pool, expr->tensor, address,
                     expr_rewrite(&planner->rewriter, expr->operands[1]));
}

static Node *in_batch(Planner *planner, const Node *original) {
    Graph *graph = planner->executable->graph;
    ExprPool *pool = graph->pool;
    const Rows *rows = planner->rows;
    Node *stage = node_copy(graph, original);
    planner->rewriter = expr_rewriter(pool, load_from_batch, planner);
    node_rewrite(graph, stage, &planner->rewriter);
    stage->position.items[0] =
        batched_address(planner, stage->results.items[0], stage->position.items[0]);
    if (stage->tile.rows) {
        const Expr *columns = stage->domain.dims[2];
        stage->domain = shape_of(graph, 2, (const Expr *[]){rows->count, columns});
        const Expr **counters = shape_counters(pool, OP_INDEX, stage->domain);
        const Expr *indices[] = {rows->outer, expr_add(pool, rows->first, counters[0]),
                                 counters[1]};
        node_substitute(graph, stage, (Bindings){.indices = indices});
        double cycles = 0;
        stage->tile.rows = best_tile_rows(planner->machine, stage, rows->batch, &cycles);
    }
    return stage;
}

static void plan_batches(Planner *planner) {
    const Executable *executable = planner->executable;
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    Rows *rows = planner->rows;
    const Expr *extent = graph->body.nodes.items[0]->domain.dims[1];
    rows->batch = choose_batch(planner, extent, find_batched_locals(planner));
    const Expr *batches = expr_ceil_divide(pool, extent, rows->batch);
    rows->blocks = shape_of(graph, 2, (const Expr *[]){executable->rows, batches});
    int number = executable->scalar_count;
    rows->outer = expr_symbol(pool, number, 0, larger(executable->rows->max - 1, 0));
    rows->first = expr_symbol(pool, number + 1, 0, extent->max);
    rows->count = expr_is_constant(extent) ? expr_size(pool, rows->batch)
                                           : expr_symbol(pool, number + 2, 1, rows->batch);
    planner->place = expr_subtract(pool, expr_counter(pool, OP_INDEX, 1, extent), rows->first);
}

static void plan_scratch(const Planner *planner, int64_t sum_bytes) {
    const Executable *executable = planner->executable;
    ExprPool *pool = executable->graph->pool;
    Rows *rows = planner->rows;
    rows->local_offsets =
        NEW_ARRAY(executable->graph->arena, const Expr *, executable->locals.count + 1);
    const Expr *offset = expr_size(pool, 0);
    for (int i = 0; i < executable->locals.count; i++) {
        const Tensor *local = executable->locals.items[i];
        const Expr *bytes = expr_times(pool, tensor_bytes(pool, local),
                                       planner->batched[local->id] ? rows->batch : 1);
        rows->local_offsets[i] = offset;
        offset = expr_add(
            pool, offset,
            expr_times(pool, expr_ceil_divide(pool, bytes, CACHE_LINE_BYTES), CACHE_LINE_BYTES));
    }
    rows->local_offsets[executable->locals.count] = offset;
    rows->scratch_bytes = expr_plus(pool, offset, sum_bytes);
}

Rows rows_plan(const Executable *executable, const Machine *machine) {
    Graph *graph = executable->graph;
    Rows rows = {NEW_ARRAY(graph->arena, RowStage, graph->body.nodes.count),
                 shape_of(graph, 1, &executable->rows)};
    Planner planner = {executable, machine, &rows,
                       NEW_ARRAY(graph->arena, bool, graph->tensor_count)};
    if (stages_row_rank(graph->body.nodes.items, graph->body.nodes.count) == 2) {
        plan_batches(&planner);
    }
    int64_t sum_bytes = 0;
    for (int i = 0; i < graph->body.nodes.count; i++) {
        Node *stage = graph->body.nodes.items[i];
        RowStage *plan = &rows.stages[i];
        stage = rows.batch ? in_batch(&planner, stage) : stage;
        if (stage->tile.rows) {
            plan->contraction = contraction_plan(graph, machine, stage, false);
            rows.block_cost +=
                plan->contraction.block_cost * (double)shape_estimate(plan->contraction.blocks);
            sum_bytes = larger(sum_bytes, plan->contraction.scratch_bytes);
        } else {
            plan->nest = nest_plan(graph, machine, stage, rows.blocks.rank);
            rows.block_cost += plan->nest.block_cost * (double)shape_estimate(plan->nest.blocks) *
                               (double)larger(rows.batch, 1);
        }
    }
    plan_scratch(&planner, sum_bytes);
    return rows;
}

// Emits the stages from `number` up to the next contraction, for one row. Returns where it stopped.
static int emit_nests(Lowering *lowering, const Rows *rows, int number, const Expr *const *row) {
    for (;
         number < lowering->executable->graph->body.nodes.count && rows->stages[number].nest.stage;
         number++) {
        const Nest *nest = &rows->stages[number].nest;
        Tiling whole = tiling_whole(nest->blocks);
        nest_emit(lowering, nest, &whole, expr_size(lowering->pool, 0), row);
    }
    return number;
}

static void emit_batch(Lowering *lowering, const Rows *rows, const Expr *const *position) {
    ExprPool *pool = lowering->pool;
    const Executable *executable = lowering->executable;
    const Expr *extent = executable->graph->body.nodes.items[0]->domain.dims[1];
    const Expr *first = expr_times(pool, position[1], rows->batch);
    if (expr_is_constant(extent)) {
        // The last batch steps back over its neighbour, whose results it writes again.
        first = expr_minimum(pool, first, expr_plus(pool, extent, -rows->batch));
    } else {
        const Expr *left = expr_subtract(pool, extent, first);
        lower_define(lowering, rows->count, expr_minimum(pool, left, expr_size(pool, rows->batch)));
    }
    lower_define(lowering, rows->outer, position[0]);
    lower_define(lowering, rows->first, first);
    for (int number = 0; number < executable->graph->body.nodes.count;) {
        const Contraction *contraction = &rows->stages[number].contraction;
        if (contraction->stage) {
            Tiling whole = tiling_whole(contraction->blocks);
            contraction_emit(lowering, contraction, &whole, expr_size(pool, 0),
                             rows->local_offsets[executable->locals.count]);
            number++;
            continue;
        }
        const Expr *row = expr_add(pool, rows->first, lower_for(lowering, rows->count));
        number = emit_nests(lowering, rows, number, (const Expr *[]){rows->outer, row});
        lower_end(lowering);
    }
}

void rows_emit(Lowering *lowering, const Rows *rows, const Expr *const *position) {
    const TensorList *locals = &lowering->executable->locals;
    for (int i = 0; i < locals->count; i++) {
        lowering->kernel->memories.items[locals->items[i]->id]->offset =
            lower_expr(lowering, rows->local_offsets[i]);
    }
    if (rows->batch) {
        emit_batch(lowering, rows, position);
    } else {
        emit_nests(lowering, rows, 0, position);
    }
}
