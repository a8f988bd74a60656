import pathlib
import sys

import pytest

sys.path += [str(pathlib.Path(__file__).parents[1] / folder) for folder in ("farm", "onnx")]
from harness import Site  # noqa: E402


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    made = Site(tmp_path_factory.mktemp("site"))
    yield made
    made.close()
