"""Whether croft gives transformers' greedy text in f32, from a folder and from GGUF files of it.

It needs torch, transformers, and `croft` on the PATH. It fails if any token differs.
"""

import argparse
import json
import pathlib
import subprocess
import sys

import torch
import transformers

QUESTIONS = [
    "What is the capital of France, and what is it known for?",
    "Write a Python function that tests whether a number is prime.",
    "Explain gravity to a child.",
    "Écris un court poème sur la mer.",
]


def peer_answers(folder: str, new_tokens: int) -> list[tuple[list[int], list[int]]]:
    """Each question's prompt and its answer, as tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    answers = []
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        whole = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=new_tokens)
        answers.append((prompt, whole[0, len(prompt) :].tolist()))
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("files", nargs="*")
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    answers = peer_answers(arguments.folder, arguments.new_tokens)
    flags = [f"--new-tokens={arguments.new_tokens}", f"--device={arguments.device}"]
    flags += [f"--tokens={','.join(map(str, prompt))}" for prompt, _ in answers]
    expected = [answer for _, answer in answers]
    differs = False
    for path in map(pathlib.Path, [arguments.folder, *arguments.files]):
        command = ["croft", "generate", str(path.resolve()), "--temperature=0", "--json", *flags]
        found = json.loads(subprocess.check_output(command))["sequences"]
        same = [own for own, theirs in zip(found, expected, strict=True) if own == theirs]
        tokens = sum(map(len, same))
        print(f"{path.name}: {len(same)} of {len(expected)} answers are the same, {tokens} tokens")
        differs |= found != expected
    sys.exit(differs)


if __name__ == "__main__":
    main()
