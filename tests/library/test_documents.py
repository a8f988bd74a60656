"""The man page and the completion scripts, in the programs that read them."""

import os
import pty
import re
import select
import subprocess

import pytest

CASES = [
    ("pul", "pull"),
    ("tok", "token"),
    ("token rev", "token revoke"),
    ("pull net --wat", "pull net --watch"),
    ("token create --sco", "token create --scope"),
    ("run net --device=vul", "run net --device=vulkan"),
    ("run net --device refe", "run net --device reference"),
    ("run net --wat", "run net --wat"),
    ("check my_mo", "check my_model.mlir"),
    ("check a --weights=my_mo", "check a --weights=my_model.mlir"),
]
SHELLS = {
    "bash": (["bash", "--norc", "-i"], "source ./script"),
    "zsh": (["zsh", "-f", "-i"], "autoload compinit; compinit -Du; source ./script"),
}


def test_the_man_page_has_every_command_and_flag(machine):
    environment = {**os.environ, "MANWIDTH": "200", "LC_ALL": "C.UTF-8"}
    shown = subprocess.run(
        ["man", "--warnings", "-l", "-"],
        input=machine.run("manual"),
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert shown.stderr == ""
    for command in re.findall(r"^  (\w+(?: [a-z]+)?) +[A-Z]", machine.run("--help"), re.M):
        section = re.search(rf"^   croft {command}\b(.*?)^ {{0,3}}\S", shown.stdout, re.M | re.S)[1]
        flags = set(re.findall(r"^  (--\S+)", machine.run(*command.split(), "--help"), re.M))
        assert flags - {"--json", "--help"} <= set(section.split()), command


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my_model.mlir").touch()
    return tmp_path


@pytest.mark.parametrize("shell", SHELLS)
def test_a_tab_completes_commands_flags_values_and_files(machine, folder, shell):
    command, loading = SHELLS[shell]
    (folder / "script").write_text(machine.run("completion", shell))
    main, terminal = pty.openpty()
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TERM": "vt100"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    process = subprocess.Popen(
        ["setsid", "--ctty", "--wait", *command], cwd=folder, env=environment, **streams
    )

    def enter(line):
        os.write(main, line.encode() + b"\n")
        shown = b""
        while not (found := re.search(rb"<<(.*)>>", shown)):
            assert select.select([main], [], [], 30)[0], shown
            shown += os.read(main, 4096)
        return found[1].decode().rstrip("=")

    try:
        enter(f"{loading}; croft() {{ printf '<%s%s%s>\\n' '<' \"$*\" '>'; }}; croft")
        for typed, completed in CASES:
            assert enter(f"croft {typed}\t") == completed
    finally:
        os.close(main)
        os.close(terminal)
        process.wait(30)


def test_fish_offers_the_same(machine, folder):
    (folder / "script").write_text(machine.run("completion", "fish"))
    asking = "".join(f"; echo (complete -C 'croft {typed}')[1]" for typed, _ in CASES)
    command = ["fish", "--no-config", "-c", "source ./script" + asking]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    offers = subprocess.check_output(command, cwd=folder, env=environment, text=True).splitlines()
    for offer, (typed, completed) in zip(offers, CASES, strict=True):
        assert offer.partition("\t")[0] == ("" if typed == completed else completed.split()[-1])
