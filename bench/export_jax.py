"""Exports a JAX program as StableHLO, with seeded weights and the results that XLA gives."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from safetensors.numpy import save_file

from bench.folder import WEIGHTS, save_arrays
from bench.nets.layers import Array, Program


def symbolic_module(
    program: Program, function: Any, params: dict[str, Array], inputs: Sequence[Array]
) -> str:
    shape = jax.export.symbolic_shape(program.symbolic_shape, constraints=program.constraints)
    types = [jax.ShapeDtypeStruct(shape, array.dtype) for array in inputs]
    return str(jax.export.export(function)(params, *types).mlir_module())


def module_text(program: Program, params: Mapping[str, Any]) -> str:
    function = jax.jit(program.apply, keep_unused=True)
    return str(function.lower(params, *program.inputs()).as_text(debug_info=True))


def export(program: Program, folder: Path) -> None:
    inputs = program.inputs()
    params: dict[str, Array] = {}
    with jax.enable_x64(program.wide_types):
        jax.eval_shape(functools.partial(program.apply, params), *inputs)
        function = jax.jit(program.apply, keep_unused=True)
        lowered = function.lower(params, *inputs)
        if program.symbolic_shape:
            text = symbolic_module(program, function, params, inputs)
        else:
            text = lowered.as_text(debug_info=True)
        results = jax.tree.leaves(lowered.compile()(params, *inputs))
    (folder / "model.mlir").write_text(text)
    if params:
        save_file(params, folder / WEIGHTS)
    save_arrays(folder, "input", inputs)
    save_arrays(folder, "expected", results)
