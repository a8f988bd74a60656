"""Each model of models/ gives ONNX Runtime's results.

They run on the CPU, or on the devices that CROFT_TEST_DEVICES lists.
"""

import os

import cases
import numpy as np
import pytest


@pytest.mark.parametrize("device", os.environ.get("CROFT_TEST_DEVICES", "cpu").split())
@pytest.mark.parametrize("case", cases.all_cases(), ids=lambda case: case.title)
def test_results_agree(croft, tmp_path, case, device):
    model = case.model()
    session = cases.onnx_runtime(model)
    path = case.save(tmp_path)
    tolerance = float(case.settings.get("tolerance", 1e-4))
    for feed in case.feeds(model):
        expected = session.run(None, feed)
        results = croft.run(path, feed, f"--device={device}", results=len(expected))
        for port, result, wanted in zip(model.graph.output, results, expected, strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), port.name
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, tolerance, tolerance, err_msg=port.name)
            else:
                np.testing.assert_array_equal(result, wanted, err_msg=port.name)
