"""Each device draws from the chances that the settings leave."""

import croft
import exports
import numpy as np
import pytest
from exports import VOCABULARY
from harness import TARGET

LOGITS = 2 * exports.normal(9, VOCABULARY)
BROKEN = 7  # the logits after this token have a NaN
SETTINGS = [
    {"temperature": 1},
    {"temperature": 2, "top_k": 5},
    {"temperature": 0.7, "top_p": 0.8},
    {"temperature": 1.5, "min_p": 0.2},
    {"temperature": 3, "top_k": 30, "top_p": 0.6, "min_p": 0.5},
]


@pytest.fixture(scope="module")
def generators(farm, load, tmp_path_factory):
    table = np.tile(LOGITS, (VOCABULARY, 1))
    table[BROKEN, 200] = np.nan
    table[:, BROKEN] = -np.inf
    own = {"do_sample": True, "temperature": 0.5, "top_k": 40, "top_p": 0.75}
    folder = exports.genai(tmp_path_factory.mktemp("dice"), table, **own)
    farm.admin.run("submit", folder, "--name=dice", TARGET, "--target=vulkan")
    return {d: croft.Generator(load("dice", d), sequences=64) for d in ("cpu", "vulkan")}


def draw(generator, settings, count, new_tokens):
    """Sequence N has the seed N."""
    plain = {"top_k": 0, "top_p": 0, "stop_tokens": [], "new_tokens": new_tokens}
    new = {generator.add([0], seed=seed, **plain | settings): [] for seed in range(count)}
    while generator.counts.running:
        for token in generator.step():
            new[token.sequence].append(token.token)
    return np.array(list(new.values()))


def chances_of(temperature, top_k=VOCABULARY, top_p=1, min_p=0):
    chances = np.exp(LOGITS.astype(float) / temperature) * (np.arange(VOCABULARY) != BROKEN)
    order = np.argsort(-chances)
    chances[order[top_k:]] = 0
    before = np.cumsum(chances[order]) - chances[order]
    chances[order[before >= top_p * chances.sum()]] = 0
    chances[chances < min_p * chances.max()] = 0
    return chances / chances.sum()


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_draws_follow_the_chances_and_a_seed_repeats_them_on_any_device(generators, settings):
    tokens = draw(generators["cpu"], settings, 64, 100)
    counts = np.bincount(tokens.ravel(), minlength=VOCABULARY)
    expected = chances_of(**settings) * tokens.size
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) <= 4 * np.sqrt(expected) + 2).all()
    np.testing.assert_array_equal(draw(generators["vulkan"], settings, 3, 20), tokens[:3, :20])


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_penalties_count_the_tokens_so_far(generators, device):
    prompt, logits, expected = np.argsort(-LOGITS)[[0, 0, 2]].tolist(), LOGITS.copy(), []
    logits[BROKEN] = -np.inf
    for _ in range(30):
        counts = np.bincount(expected, minlength=VOCABULARY)
        seen = np.isin(np.arange(VOCABULARY), prompt + expected)
        scaled = np.where(seen, np.where(logits > 0, logits / 1.1, logits * 1.1), logits)
        expected.append(np.argmax(scaled - 0.3 * counts - 0.45 * (counts > 0)))
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.3, "presence_penalty": 0.45}
    new = generators[device].generate(
        prompt, temperature=0, new_tokens=30, stop_tokens=[], **penalties
    )
    assert list(new) == expected


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_nan_is_an_error(generators, device, temperature):
    with pytest.raises(croft.Error, match="NaN or infinite at position 1"):
        next(generators[device].generate([0, BROKEN], temperature=temperature))
    assert len(list(generators[device].generate([0], new_tokens=2, stop_tokens=[]))) == 2


def test_the_settings_are_the_models_and_no_seed_means_other_draws(generators):
    generator = generators["cpu"]
    assert generator.sampling == croft.Sampling(0.5, 40, 0.75, stop_tokens=(exports.END,))
    first, second = (list(generator.generate([0], temperature=9, new_tokens=30)) for _ in "12")
    assert first != second
