"""Answers a prompt with the model that export.py submitted. Its cache grows in place.

It needs tokenizers before version 1, and no JAX. docs/libraries.md has the commands.
"""

import argparse
import sys
import time
from collections.abc import Iterator

import croft
import numpy as np
from tokenizers import Tokenizer

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"


def generate(model: croft.Model, tokens: list[int]) -> Iterator[int]:
    """The likeliest next token, again and again."""
    cache = [np.zeros([size or 1 for size in port.shape], port.dtype) for port in model.inputs[1:]]
    while True:
        logits, *cache = model.run([tokens, *cache], donate=range(1, len(model.inputs)))
        tokens = [int(logits.argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--name", default="smollm", help="a reference, or a bundle")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_pretrained(options.tokenizer)
    model = croft.load(options.name, options.device)
    answer: list[int] = []
    shown = ""
    times: list[float] = []
    for token in generate(model, tokenizer.encode(CHAT.format(options.prompt)).ids):
        times.append(time.perf_counter())
        answer.append(token)
        # A token may end in the middle of a character.
        text = tokenizer.decode(answer, skip_special_tokens=True).rstrip("\ufffd")
        print(text[len(shown) :], end="", flush=True)
        shown = text
        if token == tokenizer.token_to_id(END) or len(times) >= options.tokens:
            break
    print()
    if len(times) > 1:
        print(f"{1 / np.median(np.diff(times)):.1f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
