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


class Runner(Library):
    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder, settings)
        os.environ["XLA_FLAGS"] = "--xla_cpu_max_isa=AVX2" if settings.avx2 else ""
        jax.config.update("jax_enable_x64", True)
        client = backend.get_backend("cpu")
        device = client.devices()[0]
        options = backend.get_compile_options(num_replicas=1, num_partitions=1)
        text = model_path(folder).read_text()
        start = time.perf_counter()
        self.executable = client.compile_and_load(text, [device], options)
        self.facts["compile_seconds"] = time.perf_counter() - start
        arrays = [*load_weights(folder).values(), *load_arrays(folder, "input")]
        # Each array is let go once it is placed, so that none counts twice in the peak.
        self.arguments = [
            jax.device_put(arrays.pop(0), device).block_until_ready() for _ in range(len(arrays))
        ]

    def call(self) -> Any:
        return [result.block_until_ready() for result in self.executable.execute(self.arguments)]

    def results(self) -> Sequence[Tensor]:
        return [np.asarray(result) for result in self.call()]
