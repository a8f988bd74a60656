"""What sampling, text and the server add to `croft generate`, for a build that has a tokenizer.

It uses this machine's CROFT_HOME, and needs the `openai` package and `croft` on the PATH.
"""

import argparse
import concurrent.futures
import json
import subprocess
import time
from collections.abc import Callable, Iterable

import openai

QUESTIONS = [f"Write a very long story about {number} robots." for number in range(2, 10)]
DRAWING = ["--temperature=0.8", "--top-p=0.95", "--seed=0"]


def moments_of(pieces: Iterable[object]) -> list[float]:
    return [time.perf_counter() for _ in pieces]


def generate_ms(reference: str, tokens: int, sequences: int, *flags: str) -> float:
    # About as long as the prompts that a template makes of the questions.
    prompts = [f"--tokens={','.join([str(100 + n)] * 40)}" for n in range(sequences)]
    command = ["croft", "generate", reference, f"--new-tokens={tokens}", "--no-stop", "--json"]
    report = json.loads(subprocess.check_output([*command, *prompts, *flags]))
    return 1e3 * sequences / float(report["new_tokens_per_second"])


def printing(*words: str) -> list[float]:
    """The seconds after its start at which a command prints."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(["croft", *words], 0, stdout=subprocess.PIPE, stderr=quiet) as process:
        assert (output := process.stdout)
        moments = moments_of(iter(lambda: output.read(1 << 16), b""))
    if process.returncode:
        raise RuntimeError(f"croft {words[0]} failed")
    return [moment - start for moment in moments]


def server_ms(client: openai.OpenAI, tokens: int, clients: int) -> float:
    """From when all have their first token, until the first has its last."""

    def ask(question: str) -> list[float]:
        messages = [{"role": "user", "content": question}]
        asked = {"model": "", "max_tokens": tokens, "temperature": 0, "stream": True}
        return moments_of(client.chat.completions.create(messages=messages, **asked))

    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        streams = list(pool.map(ask, QUESTIONS[:clients]))
    start, end = max(s[0] for s in streams), min(s[-1] for s in streams)
    return 1e3 * (end - start) * clients / sum(start < m <= end for s in streams for m in s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference")
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    reference, tokens = options.reference, int(options.new_tokens)
    chat = ["chat", reference, f"--prompt={QUESTIONS[0]}", "--temperature=0"]
    one = ["generate", reference, f"--tokens={','.join(['100'] * 40)}", "--new-tokens=1"]

    def chat_ms() -> float:
        moments = printing(*chat, f"--new-tokens={tokens}")
        return 1e3 * (moments[-1] - moments[0]) / (tokens - 1)

    server = subprocess.Popen(["croft", "chat", reference, "--listen=0"], stdout=subprocess.PIPE)
    try:
        assert server.stdout
        url = server.stdout.readline().split()[-1].decode()
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
        measures: dict[str, Callable[[], float]] = {
            "start to first token, `generate`": lambda: 1e3 * printing(*one)[0],
            "start to first token, `chat`": lambda: 1e3 * printing(*chat, "--new-tokens=1")[0],
            "a token, `generate`": lambda: generate_ms(reference, tokens, 1),
            "a token, `generate` with top-p": lambda: generate_ms(reference, tokens, 1, *DRAWING),
            "a token, `chat`": chat_ms,
            "a token, the server": lambda: server_ms(client, tokens, 1),
            "a step of 8, `generate`": lambda: generate_ms(reference, tokens, 8),
            "a step of 8, with top-p": lambda: generate_ms(reference, tokens, 8, *DRAWING),
            "a step of 8, the server": lambda: server_ms(client, tokens, 8),
        }
        rounds = [[measure() for measure in measures.values()] for _ in range(options.rounds)]
    finally:
        server.terminate()
        server.wait()
    print("| measure | ms |\n|---|---:|")
    for name, *times in zip(measures, *rounds, strict=True):
        print(f"| {name} | {min(times):.3g} |")


if __name__ == "__main__":
    main()
