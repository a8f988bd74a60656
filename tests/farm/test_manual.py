"""The commands of the manual, run by bash on small models.

tests/library has the examples that need ONNX, JAX or the libraries.
"""

import re
import shutil
import subprocess

import numpy as np
import pytest
from devices import Puppet
from harness import BUILD, ROOT, finish, make_certificate
from pages import blocks, check_transcripts, shell

PAGES = "ci", "devices", "history", "farm", "fleet", "security", "vulkan"
# These go on until they are stopped: the stream that says that each has started.
SERVICES = {"croft serve": "stdout", "--watch": "stdout", "croft runner": "stderr"}
# What these need is not here, and each must say just that.
REFUSALS = {"croft cancel": "has ended"}


def commands(page):
    """Each with its continuation lines, and without the variables before it or a comment."""
    text = "".join(blocks(f"docs/{page}", "sh", ""))
    found = re.findall(r"^(?:\$ )?(?:\w+=\S+ )*(croft (?:.*\n +)*.*)", text, re.M)
    return [re.sub(r" +#.*", "", command) for command in found]


def start(machine, script, folder):
    environment = {**machine.environment, "PATH": f"{BUILD}:{machine.environment['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(["bash", "-ec", script], cwd=folder, env=environment, **pipes)
    machine.site.processes.append(process)
    return process


def test_the_first_screen_of_the_readme(site):
    [shown] = (block for block in blocks("README", "console") if "croft run" in block)
    script = "\n".join(re.findall(r"^\$ (.*)", shown, re.M))
    assert shell(site.machine(), script, ROOT).count("i32=7") == shown.count("i32=7") == 2


def test_the_page_of_ops_is_what_the_tables_hold(site):
    page = (ROOT / "docs/ops.md").read_text()
    assert site.machine().run("ops") == page, "run `build/croft ops > docs/ops.md`"
    sets = {each["name"]: each["ops"] for each in site.machine().json("ops")}
    assert {"name": "Reshape", "supported": True, "since_opset": 5} in sets["ai.onnx"]
    assert [op["name"] for op in sets["tosa"] if not op["supported"]] == ["custom"]


def test_the_page_of_models_shows_what_check_prints(site):
    check_transcripts(site.machine(), "docs/models", ROOT / "examples/digits")


def test_the_examples_of_other_dialects(site, tmp_path):
    shutil.copytree(ROOT / "examples/dialects", tmp_path, dirs_exist_ok=True)
    [program] = blocks("docs/dialects", "mlir")
    (tmp_path / "accumulate.mlir").write_text(program)
    check_transcripts(site.machine(), "docs/dialects", tmp_path)


def test_the_tour_quotes_what_the_compiler_writes(site, tmp_path):
    machine = site.machine()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    [script] = blocks("docs/tour", "sh")
    shell(machine, script, tmp_path)
    check_transcripts(machine, "docs/tour", tmp_path, setup=script.splitlines()[0])
    files = [*tmp_path.glob("[cg]pu/*"), ROOT / "examples/simple_mul/model.mlir"]
    written = "".join(path.read_text(errors="replace") for path in files)
    for excerpt in blocks("docs/tour", "") + blocks("docs/tour", "mlir"):
        assert excerpt.startswith("$ ") or excerpt in written, excerpt


def test_the_page_of_the_compiler_quotes_what_it_writes(site, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    [script] = blocks("docs/compiler", "sh")
    shell(site.machine(), script, tmp_path)
    written = "".join(path.read_text(errors="replace") for path in tmp_path.glob("[cg]pu/*"))
    for excerpt in blocks("docs/compiler", ""):
        assert excerpt.rstrip() in written, excerpt
    [plan] = tmp_path.glob("gpu/*-plan.txt")
    kinds = re.findall(r"dispatch \w+ ([a-z]+)", plan.read_text())
    assert kinds == [*["contraction"] * 3, "attention", "contraction"]


@pytest.fixture
def folder(network):
    """With the files that the manual names."""
    folder = network.path.parent
    shutil.copy(network.weights_path, folder / "model.safetensors")
    for name in "cat", "image", "x":
        np.save(folder / name, network.input)
    np.save(folder / "scores", network.expected())
    certificate, key = make_certificate(folder)
    certificate.rename(folder / "chain.pem")
    key.rename(folder / "key.pem")
    return folder


def test_the_commands_of_the_pages(farm, site, network, folder):
    for number in 36, 40:  # the manual speaks of builds 37 and 41 to 43
        farm.host.sql(
            "INSERT INTO builds (id, name, state, compiler, owner, created, submitter) "
            "VALUES (?, 'other', 'failed', zeroblob(32), 0, 0, '')",
            number,
        )
        for _ in range(1 if number == 36 else 3):
            farm.admin.submit(network, "--target=vulkan", "--target=x86-64-v3", name="resnet")
    Puppet(farm, "kiosk").poll(reference="resnet:prod")
    farm.runner("cpu")
    stand_ins = {
        "0.0.0.0:7420": "127.0.0.1:0",
        "--blobs=s3://models/croft": "--listen=127.0.0.1:0",  # see test_s3.py
        "DIGEST": farm.admin.json("show", "resnet")["source"],
        "vulkan:1": "vulkan:0",
        "=10%": "=1e9%",
        "croft test": "croft test --calls=1",
        " --calls=5": "",
        "croft bench": "croft bench --calls=1",
        "croft worker": "croft worker --exit-when-idle=0",
        "model.onnx": "model.mlir --weights=model.safetensors",
        "--soak": "--detach --soak",
    }
    for page in PAGES:
        assert commands(page), page
        for printed in commands(page):
            if "rollback" not in printed:
                farm.ask("/v1/models/resnet@37/tag", {"tag": "prod"})
            command = printed
            for old, new in stand_ins.items():
                command = command.replace(old, new)
            machine = site.machine() if "croft serve" in command else farm.admin
            process = start(machine, f"exec {command}", folder)
            if stream := next((SERVICES[key] for key in SERVICES if key in command), None):
                line = getattr(process, stream).readline()
                assert re.search("listening on|is ready|takes tests", line), (printed, line)
                continue
            done = finish(process)
            refusal = REFUSALS.get(" ".join(command.split()[:2]))
            assert refusal in done.stderr if refusal else done.returncode == 0, (
                printed,
                done.stderr,
            )
