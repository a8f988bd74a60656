"""One layer's attention by itself: as JAX spells it, and as two of ONNX's operators."""

import dataclasses
import functools
from pathlib import Path

import jax
import onnx
import onnxruntime

from bench.folder import save_arrays
from bench.nets.layers import Array, Net, Program, floats


@dataclasses.dataclass(frozen=True)
class AttentionCall:
    """It is causal, unless it has one query. Its tensors are batch, time, head and feature."""

    heads: int
    key_heads: int
    queries: int
    keys: int
    depth: int
    operator: str = "Attention"

    def inputs(self) -> list[Array]:
        query = floats(1, self.queries, self.heads, self.depth)
        return [query, *(floats(1, self.keys, self.key_heads, self.depth, seed=n) for n in (1, 2))]

    @property
    def flops(self) -> int:
        """Of the scores that the mask leaves."""
        scores = self.queries * self.keys - self.queries * (self.queries - 1) // 2
        return 4 * self.heads * scores * self.depth


def attend(call: AttentionCall, _: Net, query: Array, key: Array, value: Array) -> Array:
    return jax.nn.dot_product_attention(query, key, value, is_causal=call.queries > 1)


CALLS = {
    "causal_1024": AttentionCall(12, 12, 1024, 1024, 64),
    "causal_4096": AttentionCall(8, 2, 4096, 4096, 128),
    "decode_8192": AttentionCall(32, 32, 1, 8192, 64),
    "decode_grouped_8192": AttentionCall(32, 8, 1, 8192, 128),
}
PROGRAMS = {name: Program(functools.partial(attend, c), c.inputs) for name, c in CALLS.items()}
OPERATORS = {f"onnx_{name}": call for name, call in CALLS.items()} | {
    f"onnx_gqa_{name}": dataclasses.replace(call, operator="GroupQueryAttention")
    for name, call in CALLS.items()
    if call.queries > 1
}


def node_text(call: AttentionCall) -> str:
    if call.operator == "Attention":
        return f"""y = Attention<q_num_heads = {call.heads}, kv_num_heads = {call.key_heads},
            is_causal = {int(call.queries > 1)}>(q, k, v)"""
    return f"""last = Constant<value = int32[1] {{{call.keys - 1}}}>()
        total = Constant<value = int32 {{{call.keys}}}>()
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = {call.heads},
            kv_num_heads = {call.key_heads}>(q, k, v, "", "", last, total)"""


def export(call: AttentionCall, folder: Path) -> None:
    feed = {n: x.reshape(1, x.shape[1], -1) for n, x in zip("qkv", call.inputs(), strict=True)}
    q, k, v = (f"float{list(x.shape)}" for x in feed.values())
    text = f"""<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
        attention ({q} q, {k} k, {v} v) => ({q} y) {{ {node_text(call)} }}"""
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    save_arrays(folder, "input", feed.values())
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    save_arrays(folder, "expected", session.run(None, feed))
