"""Embeddings, recurrent cells and attention."""

import numpy as np

from .graph import ANY, APPROXIMATES, BLENDS, ROUNDS, TAME
from .maker import MS, WILD, maker, maybe, since


@maker(group="f32")
def embedding(g):
    shape, width = [g.randint(1, 2), g.size(1)], g.size(2)
    rows = [9, 2, shape[1] + 1 - 2 * g.chance(WILD)]
    words, kinds = (
        g.either(g.numbers.integers(0, n + g.chance(WILD), shape), np.int32) for n in rows[:2]
    )
    tables = [g.weight(g.draw([rows[i], width], np.float32, TAME)) for i in (0, 2, 1)]
    mask = maybe(
        g, g.either(np.arange(shape[1]) < g.numbers.integers(0, 9, [shape[0], 1]), np.int32)
    )
    inputs = [words, kinds, *tables, g.fresh([width]), g.fresh([width]), mask]
    g.op(MS + "EmbedLayerNormalization", *inputs, epsilon=1e-3, outputs=2, kind=APPROXIMATES)


@maker(2)
def recurrent(g):
    op, gates = g.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    x, hidden = g.pick(3, level=TAME, least=1), g.randint(1, 5)
    direction = g.choice(["forward", "reverse", "bidirectional"])
    ways, width = 1 + (direction == "bidirectional"), gates * hidden
    weights = [
        g.fresh([ways, width, x.shape[2]]),
        g.either(g.numbers.normal(0, 0.3, [ways, width, hidden]), np.float32),
    ]
    lengths = g.either(g.numbers.integers(0, x.shape[0] + 1 + g.chance(WILD), x.shape[1]), np.int32)
    optional = [g.fresh([ways, 2 * width]), lengths, g.fresh([ways, x.shape[1], hidden])]
    attributes = {"hidden_size": hidden, "direction": direction, "clip": maybe(g, 2.0)}
    if op == "LSTM":
        optional += [g.fresh([ways, x.shape[1], hidden]), g.fresh([ways, 3 * hidden])]
        attributes["input_forget"] = maybe(g, 1)
    if g.chance(0.3):
        names = ["Sigmoid", "Tanh", "Softsign", "HardSigmoid"]
        attributes["activations"] = g.choices(names, k=max(1, gates - 1) * ways)
        count = attributes["activations"].count("HardSigmoid") if gates > 1 else ways
        attributes |= {
            "activation_alpha": [0.3] * count or None,
            "activation_beta": [0.4] * count or None,
        }
    attributes["linear_before_reset"] = g.flag() if op == "GRU" else None
    inputs = [x, *weights, *(maybe(g, value) for value in optional)]
    g.op(op, *inputs, outputs=2 + (op == "LSTM"), kind=BLENDS, **attributes)


@maker(3)
def attention(g):
    since(g, 23)
    batch, shared, length, keys, width = (
        g.randint(1, 2),
        g.randint(1, 2),
        g.size(1),
        g.size(1),
        g.choice([2, 4, 8]),
    )
    heads, before, flat = shared * g.randint(1, 2), g.choice([None, None, 0, 1, 5]), g.flag()
    keys = 1 if length == 1 and before is not None else keys
    parts = [
        g.like([batch, time, count * width] if flat else [batch, count, time, width])
        for count, time in ((heads, length), (shared, keys), (shared, keys))
    ]
    past = [None if before is None else g.fresh([batch, shared, before, width]) for _ in "kv"]
    total = keys + (before or 0)
    shape = g.choice([[], [batch, 1], [1, heads], [batch, heads]]) + [length, total]
    allowed = g.draw(shape, np.bool_, TAME)
    penalties = np.where(allowed, g.draw(shape, np.float32, TAME), g.choice([-np.inf, -1e4]))
    mask = g.choice([None, g.either(allowed), g.either(penalties, np.float32)])
    counts = None
    if before is None and g.opset >= 24 and g.chance(0.3):
        counts = g.either(g.numbers.integers(0, keys + 1 + g.chance(WILD), batch))
    attributes = {"q_num_heads": heads, "kv_num_heads": shared} if flat else {}
    attributes |= {"is_causal": g.flag(), "scale": maybe(g, 0.3), "softcap": maybe(g, 2.0)}
    attributes["invalid"] = counts and counts.array.max() > keys
    outputs = 1 if before is None else g.randint(3, 4)
    attributes["qk_matmul_output_mode"] = g.choice([0, 1, 3]) if outputs == 4 else None
    g.op("Attention", *parts, mask, *past, counts, outputs=outputs, kind=APPROXIMATES, **attributes)


@maker(2)
def fused_attention(g):
    batch, heads, length, width = g.randint(1, 2), g.randint(1, 3), g.size(1), g.choice([2, 4, 8])
    hidden, projects = heads * width, g.flag()
    keys = length if projects or g.flag() else g.size(1)
    ends = g.numbers.integers(1, keys + 1, batch)
    mask = maybe(g, g.either(g.choice([ends, np.arange(keys) < ends[:, None]]), np.int32))
    x, bias = g.like([batch, length, hidden]), g.fresh([3 * hidden])
    scores = maybe(g, g.fresh([g.choice([1, batch]), heads, length, keys]))
    attributes = {
        "num_heads": heads,
        "unidirectional": g.flag(),
        "scale": maybe(g, 0.3),
        "kind": APPROXIMATES,
    }
    if projects:
        weights = g.either(g.numbers.normal(0, 0.3, [hidden, 3 * hidden]), np.float32)
        g.op(MS + "Attention", x, weights, bias, mask, None, scores, **attributes)
    else:
        others = [g.like([batch, keys, hidden]) for _ in "kv"]
        g.op(MS + "MultiHeadAttention", x, *others, maybe(g, bias), mask, scores, **attributes)


@maker()
def grouped_attention(g):
    shared, length, before = g.randint(1, 2), g.randint(1, 5), g.choice([0, 0, 1, 6])
    batch, heads, total = (
        1 if before and length > 1 else g.randint(1, 2),
        shared * g.randint(1, 2),
        before + length,
    )
    parts = [g.like([batch, length, count * 16]) for count in (heads, shared, shared)]
    past = [g.fresh([batch, shared, before, 16]) for _ in "kv"]
    lengths = g.input([total - 1] * batch, np.int32), g.given(total, np.int32)
    rotates = g.flag()
    rows = total + g.choice([0, 3]) - g.chance(WILD)
    tables = [g.weight(g.numbers.uniform(-1, 1, [rows, 8]), np.float32) for _ in "cs" * rotates]
    g.op(
        MS + "GroupQueryAttention", *parts, *past, *lengths, *tables, outputs=3, kind=APPROXIMATES,
        num_heads=heads, kv_num_heads=shared, do_rotary=rotates, rotary_interleaved=g.flag(),
        local_window_size=maybe(g, g.randint(0, 4)), softcap=maybe(g, 2.0),
    )  # fmt: skip


@maker()
def rotary(g):
    batch, heads, length, pairs = g.randint(1, 2), g.randint(1, 3), g.size(1), g.choice([1, 2, 4])
    width, rows = 2 * pairs * g.randint(1, 2), length + g.randint(0, 4)
    x = g.like(g.choice([[batch, heads, length, width], [batch, length, heads * width]]), level=ANY)
    tables = [g.fresh([rows, pairs]) for _ in "cs"]
    positions = g.either(
        g.numbers.integers(-g.chance(WILD), rows + g.chance(WILD), [batch, length])
    )
    attributes = {
        "num_heads": heads,
        "interleaved": g.flag(),
        "rotary_embedding_dim": 2 * pairs,
        "kind": ROUNDS,
    }
    if g.opset >= 23:
        g.op("RotaryEmbedding", x, *tables, positions, **attributes)
    else:
        g.op(MS + "RotaryEmbedding", x, positions, *tables, **attributes)


@maker()
def cache(g):
    since(g, 24)
    x = g.pick([3, 4], least=1)
    shape = x.shape
    shape[-2] = g.randint(1, shape[-2])
    mode = g.choice(["linear", "circular"])
    room = 20 if mode == "circular" else x.shape[-2] - shape[-2] + 1 + g.chance(WILD)
    g.op(
        "TensorScatter",
        x,
        g.like(shape),
        g.either(g.numbers.integers(0, room, shape[0])),
        mode=mode,
    )
