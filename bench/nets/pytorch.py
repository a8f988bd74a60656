"""The models that a GPU is measured on, in PyTorch, with the weights of their JAX twins."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Weights = dict[str, Tensor]
Model = Callable[..., list[Tensor]]


def matmul(_: Weights) -> Model:
    return lambda left, right: [left @ right]


def pad_same(x: Tensor, size: int, stride: int, value: float) -> tuple[Tensor, int]:
    """Pads as XLA does. What is the same on both sides is left to the operator."""
    total = max(size - (x.shape[-1] % stride or stride), 0)
    if total % 2 == 0:
        return x, total // 2
    return functional.pad(x, (total // 2, total - total // 2) * 2, value=value), 0


def resnet50(weights: Weights) -> Model:
    folded = {}
    for name in (key.removesuffix(".variance") for key in weights if key.endswith(".variance")):
        scale = weights[f"{name}.scale"] * torch.rsqrt(weights[f"{name}.variance"] + 1e-5)
        kernel = (weights[f"{name}.weight"] * scale).permute(3, 2, 0, 1).contiguous()
        folded[name] = kernel, weights[f"{name}.shift"] - weights[f"{name}.mean"] * scale

    def conv(name: str, x: Tensor, stride: int = 1) -> Tensor:
        kernel, bias = folded[name]
        x, padding = pad_same(x, kernel.shape[-1], stride, 0.0)
        return functional.conv2d(x, kernel, bias, stride, padding)

    def model(image: Tensor) -> list[Tensor]:
        x = conv("stem", image.permute(0, 3, 1, 2).contiguous(), 2).relu_()
        x, padding = pad_same(x, 3, 2, -torch.inf)
        x = functional.max_pool2d(x, 3, 2, padding)
        for stage, blocks in enumerate([3, 4, 6, 3]):
            for block in range(blocks):
                name, stride = f"stage{stage}.{block}", 2 if stage and not block else 1
                y = conv(f"{name}.b", conv(f"{name}.a", x).relu_(), stride).relu_()
                skip = x if block else conv(f"{name}.skip", x, stride)
                x = conv(f"{name}.c", y).add_(skip).relu_()
        return [torch.addmm(weights["head.bias"], x.mean((2, 3)), weights["head.weight"])]

    return model


def gpt2(weights: Weights) -> Model:
    def dense(name: str, x: Tensor) -> Tensor:
        return torch.addmm(weights[f"{name}.bias"], x, weights[f"{name}.weight"])

    def norm(name: str, x: Tensor) -> Tensor:
        scale, shift = weights[f"{name}.scale"], weights[f"{name}.shift"]
        return functional.layer_norm(x, x.shape[-1:], scale, shift)

    def model(tokens: Tensor) -> list[Tensor]:
        length = tokens.shape[1]
        x = functional.embedding(tokens[0], weights["tokens"]) + weights["positions"][:length]
        for name in (f"layer{layer}" for layer in range(12)):
            qkv = dense(f"{name}.attention.qkv", norm(f"{name}.norm1", x))
            q, k, v = qkv.view(1, length, 3, 12, -1).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + dense(f"{name}.attention.out", mixed.transpose(1, 2).reshape(length, -1))
            y = functional.gelu(dense(f"{name}.up", norm(f"{name}.norm2", x)), approximate="tanh")
            x = x + dense(f"{name}.down", y)
        return [functional.linear(norm("norm", x[-1:]), weights["tokens"])]

    return model


def llama_step(weights: Weights) -> Model:
    """It updates the cache in place, as a server would."""

    def norm(name: str, x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], weights[f"{name}.scale"], 1e-5)

    def model(token: Tensor, position: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
        layers, length, groups, size = keys.shape
        angle = position * 10000.0 ** (-torch.arange(size // 2, device=keys.device) / (size // 2))
        cosine, sine = angle.cos().repeat(2), torch.cat([-angle.sin(), angle.sin()])
        place = position.long().view(1)
        mask = torch.where(torch.arange(length, device=keys.device) <= position, 0.0, -1e30)

        def rotate(t: Tensor) -> Tensor:
            return torch.addcmul(t * cosine, t.roll(size // 2, -1), sine)

        x = functional.embedding(token, weights["tokens"])
        for layer in range(layers):
            name = f"layer{layer}"
            y = norm(f"{name}.norm1", x)
            q, k, v = (y @ weights[f"{name}.{part}.weight"] for part in "qkv")
            keys[layer].index_copy_(0, place, rotate(k.view(1, groups, size)))
            values[layer].index_copy_(0, place, v.view(1, groups, size))
            q = rotate(q.view(groups, -1, size))
            scores = torch.baddbmm(mask, q, keys[layer].permute(1, 2, 0), alpha=size**-0.5)
            mixed = scores.softmax(-1) @ values[layer].transpose(0, 1)
            x = torch.addmm(x, mixed.view(1, -1), weights[f"{name}.out.weight"])
            y = norm(f"{name}.norm2", x)
            gate, up = (y @ weights[f"{name}.{part}.weight"] for part in ("gate", "up"))
            x = torch.addmm(x, functional.silu(gate) * up, weights[f"{name}.down.weight"])
        return [functional.linear(norm("norm", x), weights["tokens"]), keys, values]

    return model
