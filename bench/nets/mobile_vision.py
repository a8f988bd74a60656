"""MobileNetV2 and YOLOv8n in PyTorch, with random weights and their batch norms folded in."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Composed(nn.Module):  # type: ignore[misc]
    """A function of its input and of some layers."""

    def __init__(self, function: Callable[..., Tensor], *layers: Any) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.layers)


def convolution(
    before: int, after: int, size: int = 1, stride: int = 1, groups: int = 1, then: Any = nn.SiLU
) -> Any:
    layer = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(after, momentum=1)
    # With the default scales and shifts, a deep random network amplifies any rounding.
    nn.init.uniform_(norm.weight, 0.2, 0.6)
    nn.init.normal_(norm.bias, 0.3, 0.3)
    return nn.Sequential(layer, norm, then())


def residual(body: Any) -> Any:
    return Composed(lambda x, layer: x + layer(x), body)


def mobilenet_v2() -> Any:
    layers, before = [convolution(3, 32, 3, 2, then=nn.ReLU6)], 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for after, count, first_stride in stages:
        for stride in [first_stride] + [1] * (count - 1):
            wide = before if after == 16 else 6 * before
            block = nn.Sequential(
                *([convolution(before, wide, then=nn.ReLU6)] if wide > before else []),
                convolution(wide, wide, 3, stride, wide, nn.ReLU6),
                convolution(wide, after, then=nn.Identity),
            )
            layers.append(residual(block) if before == after else block)
            before = after
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, convolution(320, 1280, then=nn.ReLU6), *head)


def cross_stage(before: int, after: int, count: int = 1, shortcut: Any = residual) -> Any:
    """YOLOv8's C2f."""

    def forward(x: Tensor, first: Any, last: Any, *blocks: Any) -> Tensor:
        parts = list(first(x).split(half, 1))
        for block in blocks:
            parts.append(block(parts[-1]))
        return last(torch.cat(parts, 1))

    half = after // 2
    blocks = [
        shortcut(nn.Sequential(convolution(half, half, 3), convolution(half, half, 3)))
        for _ in range(count)
    ]
    last = convolution((2 + count) * half, after)
    return Composed(forward, convolution(before, after), last, *blocks)


def pyramid_pool(x: Tensor, first: Any, last: Any) -> Tensor:
    parts = [first(x)]
    for _ in range(3):
        parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
    return last(torch.cat(parts, 1))


def detection_head(channels: int) -> Any:
    """64 numbers for each place's box and 80 for its classes, which a program then decodes."""
    branches = [
        nn.Sequential(convolution(channels, n, 3), convolution(n, n, 3), nn.Conv2d(n, n, 1))
        for n in (64, 80)
    ]
    return Composed(lambda x, *both: torch.cat([each(x) for each in both], 1).flatten(2), *branches)


def yolo_v8n() -> Any:
    def stage(before: int, count: int) -> Any:
        after = 2 * before
        return nn.Sequential(convolution(before, after, 3, 2), cross_stage(after, after, count))

    def forward(x: Tensor, backbone: Any, neck: Any, shrink: Any, heads: Any) -> Tensor:
        scales = []
        for layer in backbone:
            scales.append(x := layer(x))
        for place, layer in zip((1, 0), neck[:2], strict=True):
            larger = functional.interpolate(scales[place + 1], scale_factor=2.0)
            scales[place] = layer(torch.cat([larger, scales[place]], 1))
        for place, layer in zip((1, 2), neck[2:], strict=True):
            smaller = shrink[place - 1](scales[place - 1])
            scales[place] = layer(torch.cat([smaller, scales[place]], 1))
        return torch.cat([head(each) for head, each in zip(heads, scales, strict=True)], 2)

    pool = Composed(pyramid_pool, convolution(256, 128), convolution(512, 256))
    first = nn.Sequential(convolution(3, 16, 3, 2), stage(16, 1), stage(32, 2))
    widths = [(384, 128), (192, 64), (192, 128), (384, 256)]
    groups = [
        [first, stage(64, 2), nn.Sequential(stage(128, 1), pool)],
        [cross_stage(*pair, shortcut=nn.Sequential) for pair in widths],
        [convolution(n, n, 3, 2) for n in (64, 128)],
        [detection_head(n) for n in (64, 128, 256)],
    ]
    return Composed(forward, *map(nn.ModuleList, groups))


NETWORKS = {"mobilenet_v2": mobilenet_v2, "yolo_v8n": yolo_v8n}


def build(name: str, images: Tensor) -> Any:
    """Its norms have the statistics of `images`, so activations are spread as after training."""
    torch.manual_seed(0)
    net = NETWORKS[name]()
    with torch.no_grad():
        net(images)
    return net.eval()
