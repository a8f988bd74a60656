"""The commands of a wheel. Its programs lie in the package, where they find the wheel's libraries.

This is not in the package, so that a command does not wait for numpy to be imported.
"""

import os
import signal
import sys


def become(name: str) -> None:
    # Python ignores these, and a program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("CROFT_PYTHON", sys.executable)
    os.execv(f"{os.path.dirname(__file__)}/croft/{name}", [name, *sys.argv[1:]])


def croft() -> None:
    become("croft")


def worker() -> None:
    become("croft-worker")
