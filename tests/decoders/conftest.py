import pathlib
import sys

sys.path.append(str(pathlib.Path(__file__).parents[1] / "onnx"))

from croft_command import croft, home  # noqa: F401
