"""Random ops draw anew in each call, and the same numbers everywhere from one seed."""

import cases
import numpy as np
import pytest

NODES = {
    "uniform": "y = RandomUniformLike(x)",
    "normal": "y = RandomNormalLike(x)",
    "dropout": "r = Constant<value_float = 0.5>() t = Constant<value = bool {1}>() "
    "y = Dropout(x, r, t)",
    "bernoulli": "y = Bernoulli(x)",
    "multinomial": "y = Multinomial<sample_size = 64>(x)",
    "no input": "y = RandomUniform<shape = [64]>()",
}
FEED = {"x": np.full((2, 64), 0.5, np.float32)}


def save(folder, nodes):
    return cases.parse(f"(float[n, 64] x) => (y) {{ {nodes} }}").save(folder)


@pytest.mark.parametrize("title", NODES)
def test_only_a_seed_makes_a_run_repeat(croft, tmp_path, title):
    path = save(tmp_path, NODES[title])
    flags = [[], [], ["--device=reference"], ["--device=reference"], ["--seed=1"], ["--seed=2"]]
    draws = [croft.run(path, FEED, *each)[0] for each in flags]
    assert len({draw.tobytes() for draw in draws}) == len(flags)
    for device in ("cpu", "vulkan", "reference"):
        [again] = croft.run(path, FEED, "--seed=2", f"--device={device}")
        np.testing.assert_allclose(again, draws[-1], 1e-5, 1e-5)


def test_a_seed_in_the_model_repeats_a_run_too(croft, tmp_path):
    path = save(tmp_path, "y = RandomUniformLike<seed = 3.0>(x)")
    first, second, other = (croft.run(path, FEED, *each)[0] for each in ([], [], ["--seed=9"]))
    np.testing.assert_array_equal(first, second)
    assert not np.any(first == other)


def test_neighbouring_seeds_and_nodes_are_independent(croft, tmp_path):
    nodes = "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Concat<axis = 0>(a, b)"
    feed = {"x": np.zeros((400, 64), np.float32)}
    draws = [croft.run(save(tmp_path, nodes), feed, f"--seed={seed}")[0] for seed in range(3)]
    np.testing.assert_allclose(np.cov(np.reshape(draws, (6, -1))), np.eye(6), atol=0.03)


@pytest.mark.parametrize("device", ["cpu", "vulkan", "reference"])
@pytest.mark.parametrize("attribute", ["", ", seed = 1.0"])
def test_a_loop_that_stops_on_a_draw_gives_that_draw(croft, tmp_path, attribute, device):
    nodes = f"""go = Constant<value = bool {{1}}>() most = Constant<value_float = 0.8>()
        y = Loop("", go) <body = turn (int64 i, bool c) => (bool d, float r) {{
            u = RandomUniform<shape = [1]{attribute}>() r = Squeeze(u) d = Less(r, most) }}>"""
    path = save(tmp_path, nodes)
    for _ in range(8):
        [draws] = croft.run(path, FEED, f"--device={device}")
        assert draws[:-1].max(initial=0) < np.float32(0.8) <= draws[-1]
