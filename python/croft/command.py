"""The `croft` program, which does what needs a compiler or the embedded farm."""

import json
import os
from collections.abc import Collection, Mapping
from typing import Any

from croft import _native
from croft.errors import Error, InvalidError, NotFoundError, UnreachableError

KINDS: dict[int, type[Error]] = {2: InvalidError, 3: UnreachableError}  # by exit status


def find_program() -> str | None:
    """The one that came with this package, in a wheel or in build/, or else the PATH's."""
    package = os.path.dirname(_native.__file__)
    for folder in [package, os.path.dirname(os.path.dirname(package)), *os.get_exec_path()]:
        path = os.path.join(folder, "croft")
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def run(words: list[str], variables: Mapping[str, str | None], unset: Collection[str] = ()) -> Any:
    """What a command prints as JSON. A variable that is None stays as this process has it."""
    import subprocess  # which a start from the cache does without

    program = find_program()
    if not program:
        raise NotFoundError(f"this needs the program `croft {words[0]}`, which is not on the PATH")
    kept = {name: value for name, value in os.environ.items() if name not in unset}
    given = {name: value for name, value in variables.items() if value is not None}
    done = subprocess.run(
        [program, words[0], "--json", *words[1:]],
        env=kept | given,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        lines = os.fsdecode(done.stderr).strip().splitlines()
        said = [line for line in lines if not line.startswith(("croft: warning: ", "See `croft "))]
        message = "\n".join(said).removeprefix("croft: error: ")
        raise KINDS.get(done.returncode, Error)(
            message or f"croft exited with status {done.returncode}"
        )
    return json.loads(done.stdout)
