"""croft's InferenceSession, on the build that is ready in the settings' home."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from bench.engines import BUILD, onnx_runtime


class Runner(onnx_runtime.Runner):
    def open_session(self) -> Any:
        sys.path.insert(0, str(Path(self.settings.croft).with_name("python")))
        os.environ["CROFT_HOME"] = self.settings.home
        os.environ.pop("CROFT_FARM", None)
        return importlib.import_module("croft").InferenceSession(BUILD)
