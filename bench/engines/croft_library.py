"""libcroft from a C program, on the build that is ready in the settings' home."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.engines import BUILD, Engine, croft_environment
from bench.folder import Tensor, array_paths


class Runner(Engine):
    def results(self) -> Sequence[Tensor] | None:
        """The command's are libcroft's, and are checked there."""
        return None

    def median_ms(self) -> float:
        program = Path(self.settings.croft).with_name("bench-call")
        words = [str(program), BUILD, str(self.settings.turn_seconds)]
        for path in array_paths(self.folder, "input"):
            words += [str(path), "x".join(map(str, np.load(path, mmap_mode="r").shape))]
        return float(subprocess.check_output(words, env=croft_environment(self.settings.home)))
