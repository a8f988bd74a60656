"""Printing a model's text, and other people's, where a terminal may see it."""

import sys

CONTROLS = {
    code: f"\\u{code:04x}" for code in [*range(32), *range(127, 160)] if chr(code) not in "\n\t"
}


def log(line: str) -> None:
    print(f"croft: {printable(line)}", file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """With the characters that a terminal would obey spelled out."""
    return text.translate(CONTROLS)
