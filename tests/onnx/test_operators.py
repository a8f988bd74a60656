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


@pytest.mark.parametrize("length", [20, 100])
def test_pytorchs_atan2_gives_a_negative_real_bin_the_phase_pi(croft, tmp_path, length):
    text = f"""(float[1, 400, 1] x) => (y)
    <int64 n = {{{length}}}, int64 r = {{0}}, int64 i = {{1}}, float pi = {{3.14159265}},
     float zero = {{0}}> {{
        s = STFT(x, n, , n) real = Gather<axis = 3>(s, r) imaginary = Gather<axis = 3>(s, i)
        slope = Div(imaginary, real) angle = Atan(slope) up = Add(angle, pi) down = Sub(angle, pi)
        above = Greater(imaginary, zero) turned = Where(above, up, down)
        left = Less(real, zero) y = Where(left, turned, angle) }}"""
    x = np.random.default_rng(1).uniform(-1, 1, (1, 400, 1)).astype(np.float32)
    bins = np.fft.rfft(x.reshape(1, -1, length))
    assert (bins[..., [0, -1]].real < 0).any(axis=1).all()
    [phases] = croft.run(cases.parse(text).save(tmp_path), {"x": x}, results=1)
    np.testing.assert_allclose(phases, np.angle(bins + 0j), atol=1e-3)


def test_the_parts_of_a_real_bin_do_not_cancel_together(croft, tmp_path):
    """That atan2 gives NaN where both are 0, and one NaN spoils a vocoder's whole waveform."""
    text = "(float[1, 9000, 1] x) => (y) <int64 h = {1}, int64 n = {20}> { y = STFT(x, h, , n) }"
    x = np.random.default_rng(0).integers(-9, 10, (1, 9000, 1)).astype(np.float32)
    [y] = croft.run(cases.parse(text).save(tmp_path), {"x": x}, results=1)
    real, imaginary = y[0, :, -1].T
    assert imaginary[real == 0].any()
