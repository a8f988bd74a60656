"""Transformers with random weights, as ONNX files whose batch and lengths are all dynamic."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.folder import Tensor

POSITIONS = 4096
HEAD = 64
BLOCK = 32  # of 4-bit weights, which share a scale


@dataclasses.dataclass(frozen=True)
class Widths:
    model: int
    hidden: int
    layers: int
    vocabulary: int
    heads_per_key: int = 2

    @property
    def heads(self) -> int:
        return self.model // HEAD

    @property
    def key_heads(self) -> int:
        return self.heads // self.heads_per_key


def cache_names(stem: str, widths: Widths) -> list[str]:
    return [f"{stem}.{layer}.{part}" for layer in range(widths.layers) for part in ("key", "value")]


def example(path: Path, widths: Widths, dims: dict[str, int]) -> dict[str, Tensor]:
    """Inputs for any of these models, with the sizes that `dims` gives its axes."""
    generator = np.random.default_rng(0)
    inputs: dict[str, Tensor] = {}
    for port in onnx.load(path, load_external_data=False).graph.input:
        shape = [axis.dim_value or dims[axis.dim_param] for axis in port.type.tensor_type.shape.dim]
        if port.name == "input_ids":
            inputs[port.name] = generator.integers(0, widths.vocabulary, shape)
        elif port.name == "attention_mask":
            inputs[port.name] = np.ones(shape, np.int64)
        elif port.name == "position_ids":
            inputs[port.name] = np.tile(np.arange(dims["past"], dims["total"]), (shape[0], 1))
        else:
            element = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            inputs[port.name] = generator.standard_normal(shape, np.float32).astype(element)
    return inputs


def trace(
    net: Any, path: Path, inputs: dict[str, tuple[Any, dict[int, str]]], results: list[str]
) -> None:
    """With the exporter that Optimum uses. Each input has an example and its axes' names."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net.eval(),
            tuple(value for value, _ in inputs.values()),
            path,
            dynamo=False,
            opset_version=17,
            input_names=list(inputs),
            output_names=results,
            dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
        )


def write_bert(path: Path, widths: Widths) -> None:
    import torch
    from torch import nn

    width = widths.model

    class Layer(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in "qkvo")
            self.up, self.down = nn.Linear(width, widths.hidden), nn.Linear(widths.hidden, width)
            self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

        def forward(self, x: Any, mask: Any) -> Any:
            batch, length, _ = x.shape
            q, k, v = (
                part(x).view(batch, length, widths.heads, HEAD).transpose(1, 2)
                for part in (self.query, self.key, self.value)
            )
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, mask)
            x = self.first_norm(x + self.out(mixed.transpose(1, 2).reshape(batch, length, width)))
            return self.second_norm(x + self.down(nn.functional.gelu(self.up(x))))

    class Bert(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(widths.vocabulary, width)
            self.positions = nn.Embedding(POSITIONS, width)
            self.norm = nn.LayerNorm(width)
            self.layers = nn.ModuleList(Layer() for _ in range(widths.layers))

        def forward(self, tokens: Any, present: Any) -> Any:
            x = self.norm(self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1])))
            mask = (1.0 - present[:, None, None, :].float()) * torch.finfo(torch.float32).min
            for layer in self.layers:
                x = layer(x, mask)
            return x

    torch.manual_seed(0)
    text = torch.ones((2, 3), dtype=torch.int64), {0: "batch", 1: "length"}
    trace(Bert(), path, {"input_ids": text, "attention_mask": text}, ["states"])


def write_llama(path: Path, widths: Widths) -> None:
    """In plain ops. It concatenates the cache, and gives logits for every position."""
    import torch
    from torch import nn

    width, repeats = widths.model, widths.heads // widths.key_heads

    def linear(depth: int, columns: int) -> Any:
        return nn.Linear(depth, columns, bias=False)

    def rotate(x: Any, angles: Any) -> Any:
        turned = torch.cat((-x[..., HEAD // 2 :], x[..., : HEAD // 2]), -1)
        return x * angles.cos() + turned * angles.sin()

    def repeat(x: Any) -> Any:
        batch, heads, length, _ = x.shape
        x = x[:, :, None].expand(batch, heads, repeats, length, HEAD)
        return x.reshape(batch, heads * repeats, length, HEAD)

    class Norm(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.scale = nn.Parameter(1 + torch.rand(width))

        def forward(self, x: Any) -> Any:
            return self.scale * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))

    class Layer(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.query, self.out = linear(width, width), linear(width, width)
            self.key, self.value = (linear(width, widths.key_heads * HEAD) for _ in "kv")
            self.gate, self.up = linear(width, widths.hidden), linear(width, widths.hidden)
            self.down = linear(widths.hidden, width)
            self.first_norm, self.second_norm = Norm(), Norm()

        def forward(self, x: Any, mask: Any, angles: Any, keys: Any, values: Any) -> Any:
            batch, length, _ = x.shape
            y = self.first_norm(x)
            q, k, v = (
                part(y).view(batch, length, part.out_features // HEAD, HEAD).transpose(1, 2)
                for part in (self.query, self.key, self.value)
            )
            keys, values = torch.cat((keys, rotate(k, angles)), 2), torch.cat((values, v), 2)
            mixed = nn.functional.scaled_dot_product_attention(
                rotate(q, angles), repeat(keys), repeat(values), mask
            )
            x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
            y = self.second_norm(x)
            return x + self.down(nn.functional.silu(self.gate(y)) * self.up(y)), keys, values

    class Llama(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(widths.vocabulary, width)
            self.layers = nn.ModuleList(Layer() for _ in range(widths.layers))
            self.norm, self.head = Norm(), linear(width, widths.vocabulary)

        def forward(self, tokens: Any, present: Any, positions: Any, *past: Any) -> Any:
            old = past[0].shape[2]
            total = old + tokens.shape[1]
            causal = torch.arange(total) <= torch.arange(old, total)[:, None]
            seen = causal & present[:, None, None, :].bool()
            mask = torch.where(seen, 0.0, torch.finfo(torch.float32).min)
            half = positions[:, None, :, None] * 1e4 ** (-torch.arange(0, HEAD, 2) / HEAD)
            angles = torch.cat((half, half), -1)
            x, cache = self.tokens(tokens), []
            for number, layer in enumerate(self.layers):
                x, *grown = layer(x, mask, angles, *past[2 * number : 2 * number + 2])
                cache += grown
            return self.head(self.norm(x)), *cache

    torch.manual_seed(0)
    text = torch.ones((2, 3), dtype=torch.int64), {0: "batch", 1: "length"}
    mask = torch.ones((2, 8), dtype=torch.int64), {0: "batch", 1: "total"}
    inputs = {"input_ids": text, "attention_mask": mask, "position_ids": text}
    for name in cache_names("past_key_values", widths):
        inputs[name] = torch.zeros((2, widths.key_heads, 5, HEAD)), {0: "batch", 2: "past"}
    trace(Llama(), path, inputs, ["logits", *cache_names("present", widths)])


def write_whisper_step(path: Path, name: str) -> None:
    """Its decoder with both caches, which Optimum exports as decoder_with_past_model.onnx."""
    import torch
    import transformers
    from torch import nn

    decoder = transformers.WhisperModel.from_pretrained(name).decoder
    heads = decoder.config.decoder_attention_heads

    def split(x: Any) -> Any:
        return x.view(x.shape[0], x.shape[1], heads, HEAD).transpose(1, 2)

    def attend(attention: Any, x: Any, keys: Any, values: Any) -> Any:
        mixed = nn.functional.scaled_dot_product_attention(split(attention.q_proj(x)), keys, values)
        return attention.out_proj(mixed.transpose(1, 2).flatten(2))

    class Step(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.decoder = decoder

        def forward(self, tokens: Any, *past: Any) -> Any:
            x = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[past[0].shape[2]]
            cache = []
            for number, layer in enumerate(decoder.layers):
                keys, values, *heard = past[4 * number : 4 * number + 4]
                y = layer.self_attn_layer_norm(x)
                cache.append(torch.cat((keys, split(layer.self_attn.k_proj(y))), 2))
                cache.append(torch.cat((values, split(layer.self_attn.v_proj(y))), 2))
                x = x + attend(layer.self_attn, y, *cache[-2:])
                x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), *heard)
                x = x + layer.fc2(nn.functional.gelu(layer.fc1(layer.final_layer_norm(x))))
            return decoder.layer_norm(x) @ decoder.embed_tokens.weight.T, *cache

    inputs = {"input_ids": (torch.ones((2, 1), dtype=torch.int64), {0: "batch"})}
    results = ["logits"]
    for layer in range(len(decoder.layers)):
        results += [f"present.{layer}.decoder.{part}" for part in ("key", "value")]
        for side, axis in ("decoder", "past"), ("encoder", "frames"):
            for part in "key", "value":
                cache = torch.zeros((2, heads, 5, HEAD)), {0: "batch", 2: axis}
                inputs[f"past_key_values.{layer}.{side}.{part}"] = cache
    trace(Step(), path, inputs, results)


def write_genai_llama(path: Path, widths: Widths, quantized: bool = False) -> None:
    """In the fused ops of ONNX Runtime GenAI's builder. Only the last position gets logits."""
    generator = np.random.default_rng(0)
    width = widths.model
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def weight(array: Any) -> str:
        weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(weights)}"))
        return str(weights[-1].name)

    def node(op: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        fused = op in ("GroupQueryAttention", "MatMulNBits", "SkipSimplifiedLayerNormalization")
        outputs = outputs or [f"t{len(nodes)}"]
        nodes.append(
            helper.make_node(op, inputs, outputs, domain="com.microsoft" * fused, **attributes)
        )
        return outputs[0]

    def linear(x: str, depth: int, columns: int, outputs: list[str] | None = None) -> str:
        if quantized:
            halves = generator.integers(1, 16, (2, columns, depth // BLOCK, BLOCK // 2), np.uint8)
            scales = generator.uniform(0.2, 0.3, columns * depth // BLOCK) * depth**-0.5
            parts = weight(halves[0] | halves[1] << 4), weight(scales.astype(np.float32))
            sizes = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK}
            return node("MatMulNBits", x, *parts, outputs=outputs, accuracy_level=4, **sizes)
        matrix = generator.standard_normal((depth, columns), np.float32) * depth**-0.5
        return node("MatMul", x, weight(matrix), outputs=outputs)

    def add_and_norm(x: str, skip: str) -> tuple[str, str]:
        names = [f"t{len(nodes)}", "", "", f"sum{len(nodes)}"]
        node("SkipSimplifiedLayerNormalization", x, skip, scale, outputs=names, epsilon=1e-5)
        return names[0], names[3]

    def port(name: str, kind: int, shape: list[int | str]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, kind, shape)

    real, integer = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
    angles = np.outer(np.arange(POSITIONS), 1e4 ** (-np.arange(0, HEAD, 2) / HEAD)).astype("f4")
    turns = weight(np.cos(angles)), weight(np.sin(angles))
    one, scale = weight([1]), weight(np.ones(width, np.float32))
    lengths = node("Sub", node("ReduceSum", "attention_mask", one, keepdims=0), one)
    total = node("Gather", node("Shape", "attention_mask"), weight(1))
    counts = [node("Cast", count, to=onnx.TensorProto.INT32) for count in (lengths, total)]
    table = generator.standard_normal((widths.vocabulary, width), np.float32)
    stream = node("Gather", weight(table), "input_ids")
    x = node("SimplifiedLayerNormalization", stream, scale, epsilon=1e-5, axis=-1, stash_type=1)
    past, present = cache_names("past_key_values", widths), cache_names("present", widths)
    for first in range(0, len(past), 2):
        packed = linear(x, width, (widths.heads + 2 * widths.key_heads) * HEAD)
        x = node(
            "GroupQueryAttention",
            *(packed, "", "", *past[first : first + 2], *counts, *turns),
            outputs=[f"attended{first}", *present[first : first + 2]],
            num_heads=widths.heads,
            kv_num_heads=widths.key_heads,
            do_rotary=1,
        )
        x, stream = add_and_norm(linear(x, width, width), stream)
        gate = linear(x, width, widths.hidden)
        x = node("Mul", node("Mul", gate, node("Sigmoid", gate)), linear(x, width, widths.hidden))
        x, stream = add_and_norm(linear(x, widths.hidden, width), stream)
    last = node("Slice", x, weight([-1]), weight([1 << 62]), one)
    linear(last, width, widths.vocabulary, ["logits"])

    inputs = [port("input_ids", integer, ["batch", "length"])]
    inputs += [port("attention_mask", integer, ["batch", "total"])]
    inputs += [port(name, real, ["batch", widths.key_heads, "past", HEAD]) for name in past]
    results = [port("logits", real, ["batch", 1, widths.vocabulary])]
    results += [port(name, real, ["batch", widths.key_heads, "total", HEAD]) for name in present]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "llama", inputs, results, weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    onnx.save(model, path, save_as_external_data=quantized, location=f"{path.name}.data")
