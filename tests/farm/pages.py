"""Reads the examples out of the manual, and runs them."""

import re
import subprocess

from harness import BUILD, ROOT


def blocks(page, *languages):
    """The page's fenced blocks in those languages; one may be "". A page is a path, less .md."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / f"{page}.md").read_text(), re.M | re.S)
    return [text for stated, text in found if stated in languages]


def shell(machine, script, folder, status=0):
    """What the script prints. It stops at the first command that fails."""
    environment = {**machine.environment, "PATH": f"{BUILD}:{machine.environment['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == status, (script, done.stderr)
    return done.stderr if status else done.stdout


def check_transcripts(machine, page, folder, setup=""):
    """Each `$ command` of the page must print the lines that follow it."""
    text = "".join(block for block in blocks(page, "") if block.startswith("$ "))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)
    assert steps, page
    for command, shown in steps:
        printed = shell(machine, f"{setup}\n{command} 2>&1", folder)
        assert printed == shown, f"{command} prints:\n{printed}"
