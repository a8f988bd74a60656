"""XLA as JAX drives it, on the exported module. It starts a thread for each CPU it may use."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend

from bench.engines import Library, Settings
from bench.folder import Tensor, load_arrays, load_weights, model_path


def timed_compile(text: str) -> tuple[Any, float]:
    client = backend.get_backend("cpu")
    options = backend.get_compile_options(num_replicas=1, num_partitions=1)
    start = time.perf_counter()
    executable = client.compile_and_load(text, client.devices()[:1], options)
    return executable, time.perf_counter() - start


class Runner(Library):
    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder, settings)
        os.environ["XLA_FLAGS"] = "--xla_cpu_max_isa=AVX2" if settings.avx2 else ""
        jax.config.update("jax_enable_x64", True)
        self.executable, self.facts["compile_seconds"] = timed_compile(
            model_path(folder).read_text()
        )
        device = jax.devices("cpu")[0]
        arrays = [*load_weights(folder).values(), *load_arrays(folder, "input")]
        # Each array is let go once it is placed, so that none counts twice in the peak.
        self.arguments = [
            jax.device_put(arrays.pop(0), device).block_until_ready() for _ in range(len(arrays))
        ]

    def call(self) -> Any:
        return [result.block_until_ready() for result in self.executable.execute(self.arguments)]

    def results(self) -> Sequence[Tensor]:
        return [np.asarray(result) for result in self.call()]
