#include "compiler/graph/attention.h"

#include "base/integer.h"
#include "compiler/graph/polynomial.h"

int attention_group_size(const Expr *queries, int most) {
    int64_t multiple = polynomial_divisor(queries);
    return (int)ceil_divide(multiple, ceil_divide(multiple, most));
}
