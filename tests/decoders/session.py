"""Calls a model of families.py as a conversation would."""

import families
import numpy as np
from families import RECORDED, TOKENS

CAPACITY = 80


class Session:
    """Calls a model, and keeps its caches. They start as NaN, which nothing may read."""

    def __init__(self, croft, path, config, *flags, cache_type=np.float32):
        self.croft, self.path, self.config, self.flags = croft, path, config, flags
        shape = (1, config["num_key_value_heads"], CAPACITY, families.head_size(config))
        self.caches = [np.full(shape, np.nan, cache_type)] * (2 * families.LAYERS)

    def feed(self, tokens, starts, kept):
        tokens = np.array(tokens)
        feed = {
            "input_ids": tokens,
            "position_ids": np.array(starts)[:, None] + np.arange(tokens.shape[1]),
            "logits_to_keep": np.array(kept, np.int64),
        }
        if "long_factor" in families.rope_of(self.config):
            is_long = len(TOKENS) > self.config[families.FIRST_CONTEXT]
            feed["long_context"] = np.full(len(tokens), is_long)
        for i, cache in enumerate(self.caches):
            name = f"past_key_values.{i // 2}.{('key', 'value')[i % 2]}"
            feed[name] = np.repeat(cache[:1], len(tokens), 0)
        return feed

    def __call__(self, tokens, starts, kept):
        feed, count = self.feed(tokens, starts, kept), 1 + len(self.caches)
        logits, *self.caches = self.croft.run(self.path, feed, *self.flags, results=count)
        return logits


def recorded_logits(session):
    """A prompt, then two sequences that go back to different prefixes of it, then one token."""
    wrong = (TOKENS[:10] + 1) % families.VOCABULARY
    found = dict(
        zip([0, 5, 59], session([[*TOKENS[:60], *wrong]], [0], [[0, 5, 59]])[0], strict=True)
    )
    both = session([TOKENS[60:64], TOKENS[30:34]], [60, 30], [[0, 3], [0, 3]])
    found |= zip([60, 63, 30, 33], both.reshape(4, -1), strict=True)
    found[64] = session([TOKENS[64:]], [64], [[0]])[0, 0]
    return np.stack([found[position] for position in RECORDED])


def relative_error(session, name):
    """From transformers' logits. It is the median, since rounding may change a token's experts."""
    expected = np.load(families.LOGITS)[name]
    errors = np.linalg.norm(recorded_logits(session) - expected, axis=1)
    return np.median(errors / np.linalg.norm(expected, axis=1))
