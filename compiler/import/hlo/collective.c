// Operations among replicas, and feeds. By the time that a collective is translated, its operands
// and results are those of every replica in turn: see replicas/replicas.h.
#include "base/integer.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/hlo/hlo.h"

static const char ONE_PARTITION[] = "export the function for one partition";
static const char NO_STREAMS[] = "pass the data as an argument or a result, or use a feed";

typedef enum { REDUCE, REDUCE_SCATTER, GATHER, EXCHANGE, BROADCAST, PERMUTE } Collective;

static Collective kind_of(const Operation *op) {
    return (Collective)op->definition->variant;
}

static const char *table_name(const Operation *op) {
    return kind_of(op) == PERMUTE ? "source_target_pairs" : "replica_groups";
}

// NULL if the groups are not given as numbers.
static const Attribute *table_of(const Operation *op) {
    const Attribute *table = mlir_find(op->attributes, table_name(op));
    return table && table->kind == ATTRIBUTE_DENSE ? table : NULL;
}

// Checks the table, and tells the module how many replicas it names. Groups are padded with -1.
static bool verify_table(const Operation *op) {
    const Attribute *table = table_of(op);
    Integers numbers = table ? mlir_integers(op, table_name(op)) : (Integers){0};
    bool pairs = kind_of(op) == PERMUTE;
    REQUIRE(!numbers.count ||
                (table->type->dims.count == 2 && (!pairs || table->type->dims.items[1] == 2)),
            "%s must be a matrix%s", table_name(op), pairs ? " of two columns" : "");
    bool seen[MAX_REPLICAS][2] = {0};
    for (int i = 0; i < numbers.count; i++) {
        int64_t replica = numbers.items[i];
        REQUIRE(replica >= (pairs ? 0 : -1) && replica < MAX_REPLICAS,
                "it names replica %" PRId64 ", and they count from 0 to at most %d", replica,
                MAX_REPLICAS - 1);
        if (replica >= 0) {
            REQUIRE(!seen[replica][pairs && i % 2], "it names replica %" PRId64 " twice", replica);
            seen[replica][pairs && i % 2] = true;
        }
        op->module->named_replicas = (int)larger(op->module->named_replicas, replica + 1);
    }
    return true;
}

// The `detail` names the attribute that has the dimension to split or join along.
static bool verify_dimensions(const Operation *op, int rank) {
    const char *name = op->definition->detail;
    return (!name || mlir_check_axis(op, name, mlir_integer(op, name), rank)) &&
           (kind_of(op) != EXCHANGE ||
            mlir_check_axis(op, "concat_dimension", mlir_integer(op, "concat_dimension"), rank));
}

static bool verify_collective(const Operation *op) {
    REQUIRE(op->operands.count > 0 && op->results.count == op->operands.count,
            "it must have a result for each of one or more operands");
    for (int i = 0; i < op->operands.count; i++) {
        const Type *operand = operand_type(op, i);
        const Type *scalar = mlir_single_type(op->module->arena, operand->element);
        const Type *element = operand->element;
        if (op->regions.count) {
            CHECK(hlo_check_combiner(op, op->regions.items[0], (TypeList){&scalar, 1},
                                     (TypeList){&scalar, 1}, (Integers){0}));
            element = mlir_region_yields(op->regions.items[0]).items[0]->type->element;
        }
        CHECK(mlir_check_result(
                  op, i, integers_repeat(op->module->arena, operand->dims.count, DYNAMIC_SIZE),
                  element) &&
              verify_dimensions(op, operand->dims.count));
    }
    return verify_table(op);
}

// One operand of a collective, for all replicas.
typedef struct {
    Importer *importer;
    const Operation *op;
    int replica_count;
    int operand;
    TensorList *results; // by replica
} Exchange;

static TensorList parts_of(const Exchange *exchange, int64_t replica) {
    int stride = exchange->op->operands.count / exchange->replica_count;
    return importer_operands(exchange->importer, exchange->op,
                             ((int)replica * stride) + exchange->operand, 1);
}

// Empty if the computation was refused.
static TensorList reduce_group(const Exchange *exchange, Integers group) {
    Importer *importer = exchange->importer;
    Builder *builder = importer->builder;
    const Operation *op = exchange->op;
    TensorList total = parts_of(exchange, group.items[0]);
    Combiner combiner = {0};
    if (!op->regions.count) {
        combiner = build_combiner(builder, OP_ADD, total.items[0]->type, total.count);
    } else if (!importer_pairwise(importer, op, op->regions.items[0], false, &combiner)) {
        return (TensorList){0};
    }
    for (int part = 0; part < total.count; part++) {
        total.items[part] = build_convert(builder, total.items[part], combiner.items[part]->type);
    }
    for (int i = 1; i < group.count; i++) {
        TensorList own = parts_of(exchange, group.items[i]);
        Shape shape = build_equal_shape(builder, total.items[0]->shape, own.items[0]->shape);
        const Expr **indices = build_indices(builder, shape);
        ExprList states = build_read_each(builder, total, indices);
        ExprList next =
            build_combine(builder, combiner, states, build_read_each(builder, own, indices));
        for (int part = 0; part < total.count; part++) {
            total.items[part] = graph_map(builder->graph, shape, next.items[part]);
        }
    }
    return total;
}

// Shard `number` of `count` equal ones, along the operation's dimension.
static Tensor *shard_of(const Exchange *exchange, Tensor *tensor, int number, int count) {
    Builder *builder = exchange->importer->builder;
    ExprPool *pool = builder->pool;
    int axis = (int)mlir_integer(exchange->op, exchange->op->definition->detail);
    const Expr *sizes[] = {tensor->shape.dims[axis], expr_size(pool, count)};
    const Expr *size = DIVIDE(sizes[0], sizes[1]);
    build_check(builder, EQUAL(MULTIPLY(size, sizes[1]), sizes[0]),
                "a dimension of size {0} cannot be shared among {1} replicas",
                (ExprList){sizes, 2});
    Shape shape = build_shape_with(builder, tensor->shape, axis, size);
    const Expr **position = build_indices(builder, shape);
    position[axis] = ADD(position[axis], expr_times(pool, size, number));
    return build_view(builder, tensor, shape, position);
}

// Joins one part of each member's operand, or for all_to_all its shard for member `number`.
static Tensor *join_group(const Exchange *exchange, Integers group, int part, int number) {
    const Operation *op = exchange->op;
    bool splits = kind_of(op) == EXCHANGE;
    TensorList shards = {0};
    FOR_EACH (member, group) {
        Tensor *tensor = parts_of(exchange, *member).items[part];
        PUSH(exchange->importer->arena, &shards,
             splits ? shard_of(exchange, tensor, number, group.count) : tensor);
    }
    return build_concatenate(exchange->importer->builder, shards,
                             (int)mlir_integer(op, splits ? "concat_dimension" : "all_gather_dim"));
}

static void run_group(const Exchange *exchange, Integers group) {
    Collective kind = kind_of(exchange->op);
    bool reduces = kind == REDUCE || kind == REDUCE_SCATTER;
    TensorList shared =
        reduces ? reduce_group(exchange, group) : parts_of(exchange, group.items[0]);
    for (int part = 0; kind == GATHER && part < shared.count; part++) {
        shared.items[part] = join_group(exchange, group, part, 0);
    }
    for (int i = kind == PERMUTE; i < group.count; i++) {
        TensorList own = {0};
        for (int part = 0; part < shared.count; part++) {
            Tensor *tensor =
                kind == EXCHANGE ? join_group(exchange, group, part, i) : shared.items[part];
            PUSH(exchange->importer->arena, &own,
                 kind == REDUCE_SCATTER ? shard_of(exchange, tensor, i, group.count) : tensor);
        }
        exchange->results[group.items[i]] = own;
    }
}

typedef LIST(Integers) Groups;

// With no groups, all replicas are one. A permutation's groups are its pairs.
static bool find_groups(const Operation *op, int replica_count, Groups *groups) {
    Arena *arena = op->module->arena;
    Integers numbers = table_of(op) ? mlir_integers(op, table_name(op)) : (Integers){0};
    int64_t width = numbers.count ? table_of(op)->type->dims.items[1] : replica_count;
    bool everyone = !numbers.count && kind_of(op) != PERMUTE;
    for (int i = 0; everyone && i < replica_count; i++) {
        PUSH(arena, &numbers, i);
    }
    int named = 0;
    for (int i = 0; i < numbers.count; i++) {
        if (i % width == 0) {
            PUSH(arena, groups, (Integers){0});
        }
        REQUIRE(numbers.items[i] < replica_count, "it names replica %" PRId64 ", and there are %d",
                numbers.items[i], replica_count);
        if (numbers.items[i] >= 0) {
            PUSH(arena, &groups->items[groups->count - 1], numbers.items[i]);
            named++;
        }
    }
    REQUIRE(named == replica_count || kind_of(op) == PERMUTE || kind_of(op) == BROADCAST,
            "its groups hold %d replicas, and there are %d", named, replica_count);
    return true;
}

// A replica that nothing is sent to gets zeros.
static void run_groups(const Exchange *exchange, Groups groups) {
    Builder *builder = exchange->importer->builder;
    for (int replica = 0; replica < exchange->replica_count; replica++) {
        exchange->results[replica] = parts_of(exchange, replica);
        FOR_EACH (part, exchange->results[replica]) {
            *part = build_zeros(builder, (*part)->type, (*part)->shape);
        }
    }
    FOR_EACH (group, groups) {
        if (group->count) {
            run_group(exchange, *group);
        }
    }
}

static TensorList translate_collective(Importer *importer, const Operation *op) {
    if (op->module->partitioned || (mlir_has(op, table_name(op)) && !table_of(op))) {
        return importer_unsupported(importer, op, "%s among several partitions: %s", op->name,
                                    ONE_PARTITION);
    }
    int replica_count = mlir_replica_count(op->module);
    if (op->operands.count % replica_count != 0) {
        return importer_unsupported(importer, op, "%s here: move it into the function's body",
                                    op->name);
    }
    int operand_count = op->operands.count / replica_count;
    Groups groups = {0};
    if (!find_groups(op, replica_count, &groups)) {
        return (TensorList){0};
    }
    TensorList *parts = NEW_ARRAY(importer->arena, TensorList, op->operands.count);
    for (int i = 0; i < operand_count; i++) {
        run_groups(&(Exchange){importer, op, replica_count, i,
                               parts + ((size_t)i * (size_t)replica_count)},
                   groups);
    }
    TensorList results = {0};
    for (int i = 0; i < op->results.count; i++) {
        tensors_append(importer->builder, &results,
                       parts[((i % operand_count) * replica_count) + (i / operand_count)]);
    }
    return results;
}

static bool verify_device_number(const Operation *op) {
    return mlir_check_result(op, 0, (Integers){0}, scalar_type(op, ELEMENT_U32));
}

static TensorList translate_device_number(Importer *importer, const Operation *op) {
    if (op->module->partitioned) {
        return importer_unsupported(importer, op, "%s among several partitions: %s", op->name,
                                    ONE_PARTITION);
    }
    int number = op->definition->traits & TRAIT_REPLICA ? op->replica : 0;
    return tensors_of(
        importer->builder,
        build_scalar(importer->builder, expr_integer(importer->pool, ELEMENT_U32, number)));
}

static bool verify_infeed(const Operation *op) {
    REQUIRE(operand_type(op, 0)->kind == TYPE_TOKEN, "its operand must be a token");
    return true;
}

static bool verify_outfeed(const Operation *op) {
    REQUIRE(op->operands.count > 0 &&
                operand_type(op, op->operands.count - 1)->kind == TYPE_TOKEN &&
                result_type(op, 0)->kind == TYPE_TOKEN,
            "its last operand and its result must be tokens");
    return true;
}

#define COLLECTIVE(name, count, regions, kind, dimension) \
    {name,                                                \
     count,                                               \
     count,                                               \
     regions,                                             \
     NULL,                                                \
     verify_collective,                                   \
     translate_collective,                                \
     .traits = TRAIT_COLLECTIVE,                          \
     .variant = (kind),                                   \
     .detail = (dimension)}

// Feeds are gone before a function is translated, unless they stand where it cannot be expanded.
const OpDefinition HLO_COLLECTIVE_OPS[] = {
    COLLECTIVE("all_reduce", ANY_COUNT, 1, REDUCE, NULL),
    COLLECTIVE("cross-replica-sum", 1, 0, REDUCE, NULL),
    COLLECTIVE("reduce_scatter", 1, 1, REDUCE_SCATTER, "scatter_dimension"),
    COLLECTIVE("all_gather", ANY_COUNT, 0, GATHER, "all_gather_dim"),
    COLLECTIVE("all_to_all", ANY_COUNT, 0, EXCHANGE, "split_dimension"),
    COLLECTIVE("collective_broadcast", 1, 0, BROADCAST, NULL),
    COLLECTIVE("collective_permute", 1, 0, PERMUTE, NULL),
    {"replica_id", 0, 1, 0, ":types", verify_device_number, translate_device_number,
     .traits = TRAIT_REPLICA},
    {"partition_id", 0, 1, 0, ":types", verify_device_number, translate_device_number},
    {"infeed", 1, ANY_COUNT, 0, NULL, verify_infeed, .advice = "move it into the function's body",
     .traits = TRAIT_ANY_TYPES | TRAIT_FEED},
    {"outfeed", ANY_COUNT, 1, 0, NULL, verify_outfeed, .advice = "move it into the function's body",
     .traits = TRAIT_ANY_TYPES | TRAIT_FEED},
    {"recv", 1, ANY_COUNT, 0, .advice = NO_STREAMS, .traits = TRAIT_ANY_TYPES},
    {"send", ANY_COUNT, 1, 0, .advice = NO_STREAMS, .traits = TRAIT_ANY_TYPES},
    {0},
};

// Shardy's annotations say where data should live, and never what it is.
const OpDefinition SHARDY_OPS[] = {
    {"mesh", 0, 0, 0, "$sym_name = <> {}", .traits = TRAIT_DECLARATION},
    {"sharding_constraint", 1, 1, 0, "% <> :types", mlir_verify_identity, mlir_translate_identity},
    {"reshard", 1, 1, 0, "% <> :types", mlir_verify_identity, mlir_translate_identity},
    {"propagation_barrier", 1, 1, 0, "% allowed_direction = $allowed_direction :types",
     mlir_verify_identity, mlir_translate_identity},
    {"sharding_group", 1, 0, 0, "% group_id = $group_id {} :operands", NULL,
     mlir_translate_identity},
    {0},
};
