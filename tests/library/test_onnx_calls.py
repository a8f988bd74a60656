"""What differs from call to call of an ONNX model: its draws, its results' ranks, its failures."""

import croft
import numpy as np
import pytest
from harness import TARGET
from test_examples import save_onnx

pytestmark = pytest.mark.usefixtures("own_process")
DEVICES = ["cpu", "vulkan"]


def submit(machine, folder, name, graph):
    save_onnx(folder / "model.onnx", graph)
    machine.run("submit", folder / "model.onnx", f"--name={name}", TARGET, "--target=vulkan")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("attribute", ["", "<seed = 5.0>"])
def test_each_call_draws_anew_and_a_seed_repeats_the_calls(machine, tmp_path, device, attribute):
    submit(
        machine, tmp_path, "noise", f"(float[8] x) => (y) {{ y = RandomUniformLike{attribute}(x) }}"
    )
    x = np.zeros(8, np.float32)
    model = croft.load("noise", device)
    assert not np.any(model(x) == model(x))
    model.seed(7)
    seeded = [model(x), model(x)]
    assert not np.any(seeded[0] == seeded[1])
    other = croft.load("noise", seed=7)
    np.testing.assert_array_equal([other(x), other(x)], seeded)
    machine.run("run", "noise", "--input=8xf32", "--seed=7", f"--output=@{tmp_path}/y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), seeded[0])


def test_runners_draw_from_the_seed_of_their_test(farm, tmp_path):
    submit(farm.admin, tmp_path, "noise", "(float[8] x) => (y) { y = RandomUniformLike(x) }")
    farm.runner("a")
    for seed in ("0", "4"):
        output = f"--output=@{tmp_path}/{seed}.npy"
        farm.admin.run("run", "noise", "--input=8xf32", f"--seed={seed}", output)
    test = ["test", "noise", "--input=8xf32", "--calls=3"]
    farm.admin.run(*test, f"--expected_output=@{tmp_path}/0.npy")
    farm.admin.run(*test, f"--expected_output=@{tmp_path}/4.npy", "--seed=4")
    assert farm.admin.attempt(*test, f"--expected_output=@{tmp_path}/4.npy").returncode == 1


@pytest.mark.parametrize("device", DEVICES)
def test_a_result_has_the_rank_of_its_call(machine, tmp_path, device):
    submit(machine, tmp_path, "squeeze", "(float[n, 3] x) => (y) { y = Squeeze(x) }")
    model = croft.load("squeeze", device)
    assert model.results[0].shape == (None, None)
    for rows in (1, 2, 1, 0):
        x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
        np.testing.assert_array_equal(model(x), x.squeeze(), strict=True)
        [placed] = model.run([x], out={0: np.zeros(8, np.float32)})
        np.testing.assert_array_equal(placed, x.squeeze(), strict=True)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_goes_on_after_a_wrong_index(machine, tmp_path, device):
    submit(machine, tmp_path, "pick", "(float[4] x, int64[2] i) => (y) { y = Gather(x, i) }")
    model, x = croft.load("pick", device), np.arange(4, dtype=np.float32)
    for keep in ((), (0,)):
        with pytest.raises(croft.InvalidError, match="index 4 is outside an axis of 4"):
            model.run([x, np.array([0, 4])], keep=keep)
        np.testing.assert_array_equal(model(x, np.array([3, -3])), [3, 1])
