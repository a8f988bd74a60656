"""Lone f32 matrix products. Both operands are inputs, so neither can be packed ahead."""

from bench.nets.layers import Array, Net, Program, floats

# Rows, columns, depth, and for each operand whether it is stored transposed (t) or not (n).
SHAPES = [
    (1024, 1024, 1024, "nn"),
    (1000, 1000, 1000, "nt"),
    (1023, 1025, 1027, "nn"),
    (999, 1001, 997, "tn"),
    (769, 771, 773, "tt"),
    (2049, 2047, 513, "nn"),
    (511, 513, 509, "nt"),
    (257, 255, 253, "nn"),
    (127, 129, 131, "tn"),
    (97, 101, 103, "tt"),
    (61, 67, 71, "nn"),
    (31, 33, 35, "nt"),
    (1, 4099, 4093, "nn"),
    (1, 4099, 4093, "nt"),
    (3001, 1, 2999, "nn"),
    (3001, 1, 2999, "tn"),
    (3, 3001, 1021, "nn"),
    (7, 2053, 2039, "nt"),
    (13, 1543, 769, "nn"),
    (49, 2050, 515, "nt"),
    (197, 771, 3079, "nn"),
    (197, 3079, 771, "nt"),
    (12547, 27, 147, "nn"),
    (3137, 65, 577, "nt"),
    (10007, 5, 301, "nn"),
    (65, 12547, 149, "tn"),
    (2003, 1999, 3, "nn"),
    (1501, 1499, 17, "nt"),
    (19, 23, 50021, "nt"),
    (67, 61, 20011, "tn"),
    (301, 299, 8191, "tt"),
]


def product(rows: int, columns: int, depth: int, layout: str) -> Program:
    left_turned, right_turned = (letter == "t" for letter in layout)

    def function(_: Net, left: Array, right: Array) -> Array:
        return (left.T if left_turned else left) @ (right.T if right_turned else right)

    left_shape = (depth, rows) if left_turned else (rows, depth)
    right_shape = (columns, depth) if right_turned else (depth, columns)
    return Program(function, lambda: [floats(*left_shape), floats(*right_shape, seed=1)])


MATMULS = {"matmul_{}x{}x{}_{}".format(*shape): product(*shape) for shape in SHAPES}
