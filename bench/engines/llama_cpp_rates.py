"""Times llama.cpp on a GGUF file, through its C interface, and prints the figures as JSON.

usage: python -m bench.engines.llama_cpp_rates FILE THREADS FLASH_ATTENTION
"""

import ctypes
import json
import os
import sys
import time
from typing import Any

import llama_cpp as llama

from bench.engines import peak_resident_bytes
from bench.text_lengths import LONG_PROMPT, NEW_TOKENS, PROMPT, SEQUENCES, SHORT_PROMPT


class Context:
    def __init__(self, model: Any, room: int, sequences: int, shares_cache: bool) -> None:
        settings = llama.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = int(sys.argv[2])
        settings.flash_attn_type = int(sys.argv[3])
        settings.n_ctx, settings.n_seq_max, settings.kv_unified = room, sequences, shares_cache
        self.context = llama.llama_init_from_model(model, settings)
        self.memory = llama.llama_get_memory(self.context)
        self.batch = llama.llama_batch_init(PROMPT, 0, 1)

    def decode(self, first: int, length: int, sequences: int = 1) -> float:
        """Returns its seconds. Each sequence gets logits for its last position."""
        self.batch.n_tokens = length * sequences
        for i in range(length * sequences):
            sequence, place = divmod(i, length)
            self.batch.token[i], self.batch.pos[i] = 100 + i + first, first + place
            self.batch.n_seq_id[i], self.batch.seq_id[i][0] = 1, sequence
            self.batch.logits[i] = place == length - 1
        start = time.perf_counter()
        if llama.llama_decode(self.context, self.batch):
            raise RuntimeError("llama_decode failed")
        llama.llama_synchronize(self.context)
        return time.perf_counter() - start

    def next_tokens_per_second(self, past: int, sequences: int = 1) -> float:
        self.decode(past, 1, sequences)
        seconds = sum(self.decode(past + step, 1, sequences) for step in range(1, NEW_TOKENS))
        return (NEW_TOKENS - 1) * sequences / seconds

    def prompt_state(self) -> Any:
        llama.llama_memory_seq_rm(self.memory, 0, PROMPT, -1)
        state = (ctypes.c_uint8 * llama.llama_state_seq_get_size(self.context, 0))()
        llama.llama_state_seq_get_data(self.context, state, len(state), 0)
        return state

    def repeat_prompt(self, state: Any) -> None:
        """Fills the cache with copies, which takes less time than a long prompt would."""
        for first in range(0, LONG_PROMPT, PROMPT):
            if not llama.llama_state_seq_set_data(self.context, state, len(state), 1):
                raise RuntimeError("llama.cpp cannot restore its cache")
            llama.llama_memory_seq_add(self.memory, 1, -1, -1, first)
            llama.llama_memory_seq_cp(self.memory, 1, 0, -1, -1)
            llama.llama_memory_seq_rm(self.memory, 1, -1, -1)


def main() -> None:
    idle_bytes = peak_resident_bytes(os.getpid())
    start = time.perf_counter()
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(
        sys.argv[1].encode(), llama.llama_model_default_params()
    )
    short = Context(model, PROMPT + NEW_TOKENS, 2, shares_cache=True)
    short.decode(0, SHORT_PROMPT)
    figures = {"first_token": time.perf_counter() - start}
    llama.llama_memory_clear(short.memory, False)
    figures["prompt"] = PROMPT / short.decode(0, PROMPT)
    figures["next"] = short.next_tokens_per_second(PROMPT)
    figures["memory"] = peak_resident_bytes(os.getpid()) - idle_bytes

    long = Context(model, LONG_PROMPT + NEW_TOKENS, 2, shares_cache=True)
    long.repeat_prompt(short.prompt_state())
    figures["late"] = long.next_tokens_per_second(LONG_PROMPT)
    several = Context(model, SEQUENCES * (SHORT_PROMPT + NEW_TOKENS), SEQUENCES, shares_cache=False)
    several.decode(0, SHORT_PROMPT, SEQUENCES)
    figures["together"] = several.next_tokens_per_second(SHORT_PROMPT, SEQUENCES)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
