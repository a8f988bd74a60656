"""A generator gives the tokens that one call on the whole sequence gives, with no cache."""

import collections
import random

import croft
import exports
import families
import numpy as np
import onnxruntime
import pytest
from exports import CONTEXT, END, VOCABULARY, tokens_of
from harness import TARGET

DECODERS = [("llama", "cpu"), ("genai", "cpu"), ("genai", "vulkan"), ("optimum", "cpu")]


def whole_logits(model, tokens, is_long=False):
    """After each token. `model` is croft's own decoder, or a session of ONNX Runtime."""
    count = len(tokens)
    places = np.arange(count)[None]
    feed = {"input_ids": [tokens], "position_ids": places, "logits_to_keep": places}
    feed |= {"attention_mask": np.ones_like(places), "long_context": [is_long]}
    if isinstance(model, croft.Model):
        shapes = [(1, p.shape[1], count, p.shape[3]) for p in model.inputs if p.name not in feed]
        given = [feed[port.name] for port in model.inputs if port.name in feed]
        return model(*given, *(np.zeros(shape, np.float32) for shape in shapes))[0][0]
    empty = np.zeros((1, 1, 0, exports.WIDTH), np.float32)
    return model.run(None, {p.name: feed.get(p.name, empty) for p in model.get_inputs()})[0][0]


@pytest.fixture(scope="module")
def oracles(folders, load):
    sessions = {n: onnxruntime.InferenceSession(folders[n] / "model.onnx") for n, _ in DECODERS[2:]}
    return sessions | {"llama": load("llama", function="main")}


def assert_greedy(oracle, prompt, new, **options):
    logits = whole_logits(oracle, [*prompt, *new[:-1]], **options)[len(prompt) - 1 :]
    np.testing.assert_allclose(logits[np.arange(len(new)), new], logits.max(1), atol=1e-4)


def prompt_of(seed, length):
    return np.random.RandomState(seed).randint(VOCABULARY, size=length).tolist()


@pytest.mark.parametrize(("name", "device"), DECODERS)
def test_a_prompt_is_read_in_chunks_and_its_prefix_once(load, oracles, name, device):
    generator = croft.Generator(load(name, device), sequences=1, chunk_tokens=16)
    prompt, logits = prompt_of(0, 40), np.zeros(VOCABULARY, np.float32)
    new = list(generator.generate(prompt, new_tokens=9, stop_tokens=[], logits=logits))
    assert len(new) == 9
    assert_greedy(oracles[name], prompt, new)
    np.testing.assert_allclose(logits, whole_logits(oracles[name], prompt)[-1], atol=1e-4)
    # The next turn, which makes the cache grow, and then an edit of the first.
    for turn, reused in ([*prompt, *new, *prompt_of(1, 30)], 48), ([*prompt[:20], 1, 2], 20):
        before = generator.counts
        assert_greedy(oracles[name], turn, list(generator.generate(turn, new_tokens=5)))
        assert generator.counts.reused_tokens - before.reused_tokens == reused
        assert generator.counts.prompt_tokens - before.prompt_tokens == len(turn) - reused
    assert generator.model.copied_bytes == 0


@pytest.mark.parametrize(("name", "device"), DECODERS)
def test_sequences_join_and_leave_as_they_come(load, oracles, name, device):
    generator = croft.Generator(load(name, device), sequences=4, chunk_tokens=32)
    chance, prompts, new, removed = random.Random(0), {}, collections.defaultdict(list), set()
    widest = 0
    while len(prompts) < 14 or generator.counts.running:
        if len(prompts) < 14 and chance.random() < 0.4:
            start = chance.choice([[], *prompts.values()])[: chance.randrange(60)]
            prompt = start + prompt_of(len(prompts), chance.randrange(1, 40))
            count = 3 + len(prompt) % 17
            prompts[generator.add(prompt, new_tokens=count, stop_tokens=[])] = prompt
        if prompts and chance.random() < 0.05:
            removed.add(sequence := max(prompts))
            generator.remove(sequence)
        tokens = generator.step()
        widest = max(widest, len(tokens))
        for token in tokens:
            assert token.sequence not in removed
            new[token.sequence].append(token.token)
    assert widest == 4 and removed and generator.counts.reused_tokens > 0
    for sequence in prompts.keys() - removed:
        assert len(new[sequence]) == 3 + len(prompts[sequence]) % 17
        assert_greedy(oracles[name], prompts[sequence], new[sequence])


def test_a_longrope_cache_is_made_again_past_the_first_context(farm, load, tmp_path):
    farm.admin.run("submit", exports.llama(tmp_path, "phi3 long"), "--name=phi", TARGET)
    model, prompt = load("phi"), prompt_of(2, 28)
    assert families.CASES["phi3 long"][families.FIRST_CONTEXT] == 32
    new = list(croft.Generator(model).generate(prompt, new_tokens=12))
    assert_greedy(model, prompt, new[:5])
    assert_greedy(model, prompt + new[:5], new[5:], is_long=True)


def test_a_sequence_ends_at_a_stop_token_or_with_an_error_at_a_full_context(load):
    generator = croft.Generator(load("parrot"), context=20)
    said = list(generator.generate([1]))
    assert said[-1] == END and generator.sampling.stop_tokens == (END,)
    assert list(generator.generate([1], stop_tokens=said[2:4])) == said[:3]
    new = []
    with pytest.raises(croft.ContextFullError, match="holds 20 tokens, and the reply had not"):
        new += generator.generate(tokens_of("~~~"))
    assert len(new) == 18
    with pytest.raises(croft.ContextFullError, match="the prompt has 21"):
        generator.add([0] * 21)
    assert list(generator.generate([1])) == said
    with pytest.raises(croft.InvalidError, match=f"at most {CONTEXT} tokens"):
        croft.Generator(generator.model, context=CONTEXT + 1)


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([], {}, "at least one token"),
        ([VOCABULARY], {}, f"token id {VOCABULARY}, but the model's ids are from 0 to"),
        ([2**32], {}, "integer ids"),
        ([0], {"temperature": float("nan")}, "temperature is nan"),
        ([0], {"top_p": 1.5}, "top_p is 1.5, but must be from 0 to 1"),
        ([0], {"top_k": 2**40}, "too large"),
    ],
)
def test_a_wrong_request_is_refused(load, prompt, settings, message):
    generator = croft.Generator(load("parrot"))
    with pytest.raises(croft.InvalidError, match=message):
        generator.add(prompt, **settings)
    assert generator.counts.running == 0


def test_only_the_last_position_has_logits(load):
    for name in "optimum", "genai":
        assert load(name, function="main").results[0].shape[1] is None
    assert load("optimum").results[0].shape[1] == 1
