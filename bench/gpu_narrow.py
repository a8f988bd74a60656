"""The suite `gpu`: f16 models beside PyTorch, a Llama beside llama.cpp, and transfers."""

import argparse
import dataclasses
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.folder import input_flags, load_arrays, model_path, relative_error, save_arrays
from bench.report import aligned, number

CALLS = 50
ERROR_MARGIN = 1.1  # croft may be this much further from f32 than PyTorch's f16 is
PROMPT_TOKENS, NEW_TOKENS = 2048, 128
TRANSFER_BYTES = 256 << 20

LLAMA = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
WHISPER_BASE = {"d_model": 512, "encoder_layers": 6, "encoder_ffn_dim": 2048}
WHISPER_BASE |= {"encoder_attention_heads": 8, "decoder_attention_heads": 8}
EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}


@dataclasses.dataclass(frozen=True)
class Net:
    """A model of transformers with random weights. An input of rank 2 is tokens."""

    family: str
    shape: tuple[int, ...]
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    part: str = ""


IMAGE = (3, 224, 224)
NETS = {
    "bert_batch1": Net("Bert", (1, 128)),
    "bert_batch32": Net("Bert", (32, 128)),
    "vit_batch32": Net("ViT", (32, *IMAGE)),
    "resnet50_batch1": Net("ResNet", (1, *IMAGE)),
    "resnet50_batch32": Net("ResNet", (32, *IMAGE)),
    "efficientnet_batch32": Net("EfficientNet", (32, *IMAGE), EFFICIENTNET_B0),
    "whisper_encoder": Net("Whisper", (1, 80, 3000), WHISPER_BASE, "encoder"),
    "llama_4_layers": Net("Llama", (1, PROMPT_TOKENS), LLAMA | {"num_hidden_layers": 4}),
}
LLAMAS = {"llama_f16": "F16", "llama_q4_0": "Q4_0"}
PARTS = [*NETS, *LLAMAS, "transfers"]


def build(net: Net) -> tuple[Any, Any]:
    """The model in f32, with weights that f16 holds exactly, and an input."""
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, inner: Any) -> None:
            super().__init__()
            self.inner = inner

        def forward(self, x: Any) -> Any:
            return self.inner(x)[0]

    torch.manual_seed(0)
    config = getattr(transformers, f"{net.family}Config")(use_cache=False, **net.settings)
    model = FirstOutput(getattr(transformers, f"{net.family}Model")(config).get_submodule(net.part))
    x = (
        torch.randint(1000, net.shape)
        if len(net.shape) == 2
        else torch.randn(net.shape).half().float()
    )
    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for norm in norms:  # with no statistics of their own, they would let activations vanish
        norm.reset_parameters()
        norm.momentum = None
    if norms:
        with torch.no_grad():
            model.train()(x[:4])
    return model.eval().half().float().requires_grad_(False), x


def halved(x: Any) -> Any:
    return x.half() if x.is_floating_point() else x


def export_net(net: Net, folder: Path) -> None:
    """In f16, with the batch and a text's length left dynamic. It expects the results of f32."""
    import torch

    model, x = build(net)
    save_arrays(folder, "expected", [model(x)])
    save_arrays(folder, "input", [halved(x)])
    free = torch.export.Dim.AUTO
    torch.onnx.export(
        model.half(),
        (halved(torch.cat([x[:1], x[:1]])),),  # the exporter fixes any size of 1
        folder / "model.onnx",
        dynamo=True,
        dynamic_shapes=({0: free, 1: free} if x.dim() == 2 else {0: free},),
        external_data=True,
        verbose=False,
    )


def export_llama(storage: str, folder: Path) -> None:
    """A GGUF file of random weights, which has no tokenizer."""
    import gguf

    width, hidden = LLAMA["hidden_size"], LLAMA["intermediate_size"]
    heads, key_heads = LLAMA["num_attention_heads"], LLAMA["num_key_value_heads"]
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(LLAMA["vocab_size"])
    writer.add_context_length(4 * PROMPT_TOKENS)
    writer.add_block_count(LLAMA["num_hidden_layers"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    kind = gguf.GGMLQuantizationType[storage]
    generator = np.random.default_rng(0)

    def add(name: str, rows: int = 0, columns: int = width) -> None:
        if not rows:
            writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
            return
        matrix = generator.standard_normal((rows, columns), np.float32) * columns**-0.5
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(matrix, kind), raw_dtype=kind)

    add("token_embd", LLAMA["vocab_size"])
    add("output_norm")
    keys = width // heads * key_heads
    rows = {"attn_norm": 0, "attn_q": width, "attn_k": keys, "attn_v": keys, "attn_output": width}
    for layer in range(LLAMA["num_hidden_layers"]):
        for name, count in (rows | {"ffn_norm": 0, "ffn_gate": hidden, "ffn_up": hidden}).items():
            add(f"blk.{layer}.{name}", count)
        add(f"blk.{layer}.ffn_down", width, hidden)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def exported(part: str, models: Path) -> Path:
    folder = models / f"gpu_{part}"
    if not folder.exists():
        models.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=models) as scratch:
            draft = Path(scratch) / part
            draft.mkdir()
            if part in NETS:
                export_net(NETS[part], draft)
            else:
                export_llama(LLAMAS[part], draft)
            draft.rename(folder)
    return folder


def json_of(*command: Any) -> Any:
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def croft_bench(options: argparse.Namespace, *words: Any) -> Any:
    return json_of(options.croft, "bench", *words, "--device=vulkan", "--json")


def median_ms(call: Callable[[], Any]) -> float:
    import torch

    timings = []
    for _ in range(2 * CALLS):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        timings.append(time.perf_counter() - start)
    return 1e3 * statistics.median(timings[CALLS:])


def time_pytorch(net: Net, expected: Any) -> tuple[float, float]:
    """The best of eager, a CUDA graph and torch.compile, and the error of its f16."""
    import torch

    torch.backends.cudnn.benchmark = True
    model, x = build(net)
    model, x = model.half().cuda(), halved(x).cuda()
    if x.dim() == 4:
        model = model.to(memory_format=torch.channels_last)
        x = x.to(memory_format=torch.channels_last)
    error = relative_error(model(x).float().cpu().numpy(), expected)
    eager = median_ms(lambda: model(x))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x)
    torch.compiler.reset()
    compiled = torch.compile(model, mode="reduce-overhead")
    return min(eager, median_ms(graph.replay), median_ms(lambda: compiled(x))), error


def net_table(parts: list[str], options: argparse.Namespace) -> str:
    import torch

    lines = [["f16, ms", "croft", "PyTorch", "PyTorch / croft", "error", "PyTorch's"]]
    ratios = []
    for part in parts:
        folder = exported(part, options.models)
        (expected,) = load_arrays(folder, "expected")
        with tempfile.TemporaryDirectory() as scratch:
            flags = ["--resident", f"--calls={CALLS}", f"--output=@{scratch}/y.npy"]
            ours = croft_bench(options, model_path(folder), *input_flags(folder), *flags)[
                "median_ms"
            ]
            error = relative_error(np.load(f"{scratch}/y.npy").astype(np.float32), expected)
        lines.append([part, number(ours), "", "", f"{error:.1e}", ""])
        if torch.cuda.is_available():
            theirs, bound = time_pytorch(NETS[part], expected)
            ratios.append(theirs / ours)
            lines[-1][2:] = [number(theirs), f"{ratios[-1]:.2f}x", f"{error:.1e}", f"{bound:.1e}"]
            if not error <= ERROR_MARGIN * bound:
                raise SystemExit(
                    f"{part} is off by {error:.2g} of its norm, and PyTorch by {bound:.2g}"
                )
        print(" ".join(lines[-1]), file=sys.stderr)
    mean = f"{statistics.geometric_mean(ratios):.2f}x" if ratios else "PyTorch has no CUDA device"
    return f"{aligned(lines)}\n\n- PyTorch {torch.__version__} / croft, geometric mean: {mean}."


def llama_cpp_rates(path: Path) -> list[float]:
    """Of the prompt and of new tokens. Empty unless llama-bench is there and finds a Vulkan GPU."""
    if not shutil.which("llama-bench"):
        return []
    sizes = ["-p", str(PROMPT_TOKENS), "-n", str(NEW_TOKENS), "-ub", f"512,{PROMPT_TOKENS}"]
    rows = json_of("llama-bench", "-m", path, *sizes, "-fa", "0,1", "-o", "json")
    rows = [row for row in rows if "Vulkan" in row["backends"] and row["gpu_info"]]
    return [max(row["avg_ts"] for row in rows if row[key]) for key in ("n_prompt", "n_gen") if rows]


def llama_table(parts: list[str], options: argparse.Namespace) -> str:
    lines = [["Tokens a second", "croft", "llama.cpp", "croft / llama.cpp", "off the CPU's logits"]]
    for part in parts:
        path = exported(part, options.models) / "model.gguf"
        tokens = [
            str(token) for token in np.random.default_rng(0).integers(1000, size=PROMPT_TOKENS)
        ]
        with tempfile.TemporaryDirectory() as scratch:
            for device in ("cpu", "vulkan"):
                flags = [f"--device={device}", f"--logits=@{scratch}/{device}.npy", "--json"]
                json_of(
                    options.croft,
                    "generate",
                    path,
                    f"--tokens={','.join(tokens[:64])}",
                    "--new-tokens=1",
                    *flags,
                )
            error = relative_error(np.load(f"{scratch}/vulkan.npy"), np.load(f"{scratch}/cpu.npy"))
        prompt = croft_bench(options, path, f"--tokens={','.join(tokens)}", "--new-tokens=1")
        step = croft_bench(options, path, "--tokens=1", f"--new-tokens={NEW_TOKENS}")
        ours = [prompt["prompt_tokens_per_second"], step["new_tokens_per_second"]]
        theirs = llama_cpp_rates(path)
        for side, name in enumerate([f"prompt of {PROMPT_TOKENS}", "next token"]):
            peer = (
                [number(theirs[side]), f"{ours[side] / theirs[side]:.2f}x"] if theirs else ["", ""]
            )
            lines.append([f"{part}, {name}", number(ours[side]), *peer, f"{error:.1e}"])
            print(" ".join(lines[-1]), file=sys.stderr)
    return aligned(lines)


def transfer_line(options: argparse.Namespace) -> str:
    shape = f"{TRANSFER_BYTES // 4}xf32"
    kind = f"tensor<{shape}>"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "negate.mlir"
        path.write_text(
            f"func.func @main(%x: {kind}) -> {kind} {{\n"
            f"  %y = stablehlo.negate %x : {kind}\n  return %y : {kind}\n}}\n"
        )
        words = [path, f"--input={shape}=1", f"--expected_output={shape}=-1", "--calls=10"]
        whole, kernel = (
            croft_bench(options, *words, *more)["median_ms"] for more in ([], ["--resident"])
        )
    rate = number(2 * TRANSFER_BYTES / (whole - kernel) / 1e6)
    return f"- An input and a result of {TRANSFER_BYTES >> 20} MiB move at {rate} GB/s."


def markdown(parts: list[str], options: argparse.Namespace) -> str:
    devices = [
        each for each in json_of(options.croft, "devices", "--json") if each["device"] == "vulkan:0"
    ]
    if not devices:
        raise SystemExit("the suite gpu needs a Vulkan device")
    texts = [f"{devices[0]['hardware']}: `{devices[0]['targets'][-1]}`"]
    if nets := [part for part in parts if part in NETS]:
        texts.append(net_table(nets, options))
    if llamas := [part for part in parts if part in LLAMAS]:
        texts.append(llama_table(llamas, options))
    return "\n\n".join(texts + ([transfer_line(options)] if "transfers" in parts else []))
