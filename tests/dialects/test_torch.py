"""torch-mlir's tm_tensor operations, against numpy."""

import numpy as np
import pytest
from dialect_programs import Program, element_of, type_of
from numpy import float32 as f32
from numpy import int32 as i32


class Torch(Program):
    def group(self, keyword, operands):
        pairs = [self.input(operand) for operand in operands]
        names, types = (", ".join(pair[i] for pair in pairs) for i in (0, 1))
        return f"{keyword}({names} : {types})" if operands else ""

    def op(self, head, inputs, outputs, expected, body=None, compared=1):
        """The body is one operation on %a0 and %b0, which are elements of the first operand."""
        region = ""
        if body:
            kinds = [element_of(operand) for operand in [*inputs, *outputs][:compared]]
            arguments = ", ".join(f"%a{i}: {kind}, %b{i}: {kind}" for i, kind in enumerate(kinds))
            result = "i1" if "cmp" in body else kinds[0]
            region = f"{{ ^bb0({arguments}): %y = {body} %a0, %b0 : {kinds[0]}"
            region += f" tm_tensor.yield %y : {result} }}"
        name = f"%t{len(self.lines)}"
        self.lines.append(
            f"{name}:{len(outputs)} = tm_tensor.{head} {self.group('ins', inputs)} "
            f"{self.group('outs', outputs)} {region} -> {', '.join(map(type_of, outputs))}"
        )
        for number, wanted in enumerate(expected):
            self.results.append(f"{name}#{number}")
            self.expected[f"{len(self.results)} {head}"] = wanted


def test_operations_give_what_pytorch_means_by_them(croft, device):
    p = Torch()
    x = p.floats(3, 40)
    sums = x.cumsum(1)
    p.op("scan dimension(1) inclusive(true)", [x], [x, x[:, 0]], [sums, sums[:, -1]], "arith.addf")

    tied = x.round()
    places = np.broadcast_to(np.arange(40, dtype=i32), x.shape)
    order = i32(np.argsort(-tied, 1, kind="stable"))
    ranked = np.take_along_axis(tied, order, 1)
    p.op("sort dimension(1)", [], [tied, places], [ranked, order], "arith.cmpf oge,", compared=2)
    blank = [np.full((3, 4), -np.inf, f32), np.zeros((3, 4), i32)]
    p.op("topk dimension(1)", [tied], blank, [ranked[:, :4], order[:, :4]], "arith.cmpf ogt,")

    updates, rows, expected = p.floats(3, 1, 40), i32([[2], [0], [2]]), x.copy()
    for update, (row,) in zip(updates, rows, strict=True):
        expected[row] = update[0] - expected[row]
    head = "scatter {dimension_map = array<i64: 0>} unique_indices(false)"
    p.op(head, [updates, rows], [x], [expected], "arith.subf")

    q, k, v, bias = p.floats(2, 3, 4), p.floats(2, 5, 4), p.floats(2, 5, 6), p.floats(2, 3, 5)
    allowed = bias > bias.min(2, keepdims=True)
    for mask, added in (([], 0), ([bias], bias), ([allowed], np.where(allowed, 0, -np.inf))):
        powers = np.exp(q @ k.swapaxes(1, 2) / 2 + added)
        mixed = f32(powers / powers.sum(2, keepdims=True) @ v)
        p.op("attention", [q, k, v, *mask], [0 * mixed], [mixed])
    p.check(croft, device)


def test_a_scan_that_may_not_be_reordered_is_refused(croft):
    p = Torch()
    x = p.floats(5)
    p.op("scan dimension(0) inclusive(true)", [x], [x, x[0]], [x], "arith.subf")
    with pytest.raises(AssertionError, match="unsupported scan: use an inclusive sum"):
        p.check(croft, "reference")
