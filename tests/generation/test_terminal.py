"""croft chat, as a person at a terminal uses it."""

import os
import pathlib
import pty
import select
import signal

import exports
from exports import SAYING, tokens_of
from harness import wait_until


class Terminal:
    def __init__(self, machine, *words):
        self.keys, screen = pty.openpty()
        self.process = machine.start(*words, stdin=screen, stdout=screen, stderr=screen)
        os.close(screen)

    def read_to_prompt(self):
        shown = b""
        while not shown.endswith(b"> "):
            assert select.select([self.keys], [], [], 60)[0], shown
            shown += os.read(self.keys, 1)
        return shown.decode()

    def enter(self, text):
        os.write(self.keys, f"{text}\r".encode())
        return self.read_to_prompt()

    def interrupt(self):
        # Python notices a signal at the prompt only if it comes while readline waits for a key.
        status = pathlib.Path(f"/proc/{self.process.pid}/status")
        wait_until(lambda: "(sleeping)" in status.read_text())
        self.process.send_signal(signal.SIGINT)
        return self.read_to_prompt()


def overflow(history):
    """The error for a turn of 300 letters after these."""
    prompt = f"{history}<|start|>user\n{'x' * 300}<|end|><|start|>assistant:"
    return f"holds {exports.CONTEXT} tokens, and the prompt has {len(tokens_of(prompt))}."


def test_only_the_person_ends_a_conversation(farm, folders):
    terminal = Terminal(farm.machine(TERM="xterm"), "chat", "parrot", "--system=Be brief.")
    assert "/clear" in terminal.read_to_prompt()
    assert "Hello é" in terminal.enter("\x1b[200~One\rpaste\x1b[201~")
    assert "Ctrl-D" in terminal.interrupt()
    system = "<|start|>system\nBe brief.<|end|>"
    turn = f"<|start|>user\nOne\npaste<|end|><|start|>assistant\nHello{SAYING}<|end|>"
    for _ in range(2):
        assert overflow(system + turn) in terminal.enter("x" * 300)
    assert "Hello" not in terminal.enter("/clear")
    assert overflow(system) in terminal.enter("x" * 300)
    assert "Hello é" in terminal.enter("Hi")
    os.write(terminal.keys, b"/exit\r")
    assert terminal.process.wait(60) == 0
    os.close(terminal.keys)
