"""Elementwise ops."""

import numpy as np

from .graph import ANY, APPROXIMATES, EXACT, ROUNDS, TAME, DiscardError, type_code
from .maker import ALL, MS, NUMBERS, SOME, is_half, maker, maybe, rounding


@maker(5)
def curve(g):
    op = g.choice(
        "Exp Log Sqrt Reciprocal Tanh Sigmoid Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh "
        f"Atanh Softplus Softsign Mish HardSwish {MS}Gelu {MS}FastGelu {MS}QuickGelu".split()
    )
    g.op(op, g.pick(SOME if MS in op else range(5), "fd"), kind=APPROXIMATES)


@maker(3)
def activation(g):
    op, names = g.choice(
        [("Elu", "alpha"), ("Celu", "alpha"), ("Selu", "alpha gamma"), ("LeakyRelu", "alpha"),
         ("HardSigmoid", "alpha beta"), ("Swish", "alpha"), ("Gelu", "")]
    )  # fmt: skip
    attributes = {name: maybe(g, g.choice([0.25, 1.5, 2.0])) for name in names.split()}
    if op == "Gelu":
        attributes["approximate"] = maybe(g, g.choice(["tanh", "none"]))
    g.op(op, g.pick(), kind=APPROXIMATES, **attributes)


@maker(3)
def exact_unary(g):
    g.op(g.choice(["Abs", "Neg", "Relu", "Relu", "Identity"]), g.pick(types="fdilb"))


@maker(2)
def jump(g):
    op = g.choice("Floor Ceil Round Sign IsNaN IsInf Shrink ThresholdedRelu".split())
    attributes = {
        "IsInf": {"detect_negative": maybe(g, 0), "detect_positive": maybe(g, 0)},
        "Shrink": {"bias": maybe(g, 1.5), "lambd": maybe(g, 1.0)},
        "ThresholdedRelu": {"alpha": maybe(g, 0.5)},
    }.get(op, {})
    x = g.pick(types="fdi" if op == "Sign" else "fd", exact=is_half(g))
    g.op(op, x, kind=ROUNDS if op == "Shrink" else EXACT, **attributes)


@maker(10)
def arithmetic(g):
    op = g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Div"])
    x = g.pick(types="fd" if op == "Div" else NUMBERS)
    g.op(op, *g.sample([x, g.partner(x)], 2), kind=rounding(x))


@maker(2)
def variadic(g):
    op = g.choice(["Max", "Min", "Sum", "Mean"])
    x = g.pick(types="fdil" if op[0] == "M" and op != "Mean" else "f")
    others = [g.like(g.narrowed(x.shape), x.dtype, ANY) for _ in range(g.randint(0, 2))]
    g.op(op, x, *others, kind=EXACT if op in ("Max", "Min") else ROUNDS)


@maker()
def remainder(g):
    x = g.pick(types="ilbBf", level=TAME, exact=True)
    choices = [1, 2, 3, 7] + ([] if x.dtype.kind == "u" else [-2, -5])
    divisor = g.either(g.numbers.choice(choices, g.narrowed(x.shape)), x.dtype)
    if x.dtype.kind == "f":
        g.op("Mod", x, divisor, fmod=g.flag() if g.opset >= 28 else 1, kind=EXACT)
    elif g.flag():
        g.op("Mod", x, divisor, fmod=g.flag())
    else:
        g.op("Div", x, divisor)


@maker()
def power(g):
    x = g.pick(types="fd")
    exponent = g.choice([2, 2, 3, 0.5, -1, 0, 1, -0.5, 2.5, 4])
    dtype = np.int64 if exponent % 1 == 0 and g.opset > 11 and g.chance(0.3) else x.dtype
    exponent = g.either(exponent, dtype)
    g.op("Pow", x, exponent, kind=ROUNDS, still=[exponent])


@maker(2)
def comparison(g):
    x = g.pick(types=NUMBERS, exact=is_half(g))
    op = g.choice(["Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal"])
    if op == "Equal" and not x.is_exact():
        raise DiscardError
    y = g.partner(x, exact=is_half(g) or op == "Equal" or not x.is_exact())
    condition = g.op(op, x, y)
    if g.flag():
        g.op("Where", condition, x, g.like(g.narrowed(condition.shape), x.dtype, ANY))


@maker()
def logic(g):
    op = g.choice("And Or Xor Not BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitShift".split())
    x = g.pick(types="BI" if op == "BitShift" else "ilB" if "Bit" in op else "?", exact=True)
    if op == "BitShift":
        shifts = g.either(g.numbers.integers(0, 8, g.narrowed(x.shape)), x.dtype)
        g.op(op, x, shifts, direction=g.choice(["LEFT", "RIGHT"]))
    else:
        g.op(op, x, None if "Not" in op else g.partner(x, exact=True))


@maker(2)
def where(g):
    x = g.pick(types="fdilB")
    g.op("Where", g.partner(x, np.bool_), x, g.like(g.narrowed(x.shape), x.dtype, ANY))


@maker(2)
def clip(g):
    x = g.pick(types=NUMBERS)
    if x.dtype.kind == "f" and g.chance(0.3):
        g.op("PRelu", x, g.fresh(g.narrowed(x.shape), x.dtype), kind=ROUNDS)
    else:
        g.op("Clip", x, *(maybe(g, g.either(g.randint(0, top), x.dtype)) for top in (2, 6)))


@maker(3)
def cast(g):
    to = g.choice("ffil?Bb" + ("" if is_half(g) else "d"))
    x = g.pick(types=ALL, level=TAME if to in "il" or is_half(g) else ANY, exact=to not in "fd")
    if to in "Bb" and x.dtype.kind == "f":
        raise DiscardError  # ONNX leaves open what a float outside the type's range gives
    kind = ROUNDS if to == "f" else EXACT
    g.op("Cast", x, to=lambda real: type_code(real if to == "f" else to), kind=kind)
