"""The `croft` program, which does what needs a compiler or the embedded farm."""

import json
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping
from typing import Any

from croft.errors import Error, InvalidError, NotFoundError, UnreachableError

KINDS: dict[int, type[Error]] = {2: InvalidError, 3: UnreachableError}  # by exit status


def run(words: list[str], variables: Mapping[str, str | None]) -> Any:
    """What a command prints as JSON. A variable that is None stays as this process has it."""
    # A wheel puts the program beside this Python, which need not be on the PATH.
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    program = shutil.which("croft", path=os.pathsep.join(folders))
    if not program:
        raise NotFoundError(f"this needs the program `croft {words[0]}`, which is not on the PATH")
    given = {name: value for name, value in variables.items() if value is not None}
    done = subprocess.run(
        [program, words[0], "--json", *words[1:]],
        env={**os.environ, **given},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        message = os.fsdecode(done.stderr).strip().removeprefix("croft: error: ")
        raise KINDS.get(done.returncode, Error)(message or f"croft ended with {done.returncode}")
    return json.loads(done.stdout)
