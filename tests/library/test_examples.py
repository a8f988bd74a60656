"""The examples of docs/libraries.md and docs/onnx.md. Those that need JAX are in test_jax.py."""

import shutil

import croft
import onnx
import pages
import pytest
from harness import BUILD, ROOT

pytestmark = pytest.mark.usefixtures("own_process")

C_PROGRAM = """#include <croft.h>
#include <stdio.h>
int main(void) {
    float image[] = {1, 1, 1, 0, 0, 1, 0, 1, 0, 0, 1, 0, 0, 1, 0}, chance = 0;
    int digit = 0;
    EXAMPLE
    printf("%d", digit);
    croft_model_close(model);
    croft_device_close(device);
}"""


@pytest.fixture
def digits(tmp_path, monkeypatch):
    """The names that the page's first example leaves, once it has run."""
    shutil.copytree(ROOT / "examples/digits", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(pages.blocks("docs/libraries", "python")[0], names)
    return names


def test_the_python_examples_read_a_seven_and_follow_a_tag(machine, digits):
    assert digits["digit"] == 7
    following = pages.blocks("docs/libraries", "python")[-1]
    first = digits["model"]
    exec(following, digits)
    assert digits["model"] is first
    croft.submit(ROOT / "examples/simple_mul/model.mlir", name="digits", tags=["prod"], force=True)
    croft.load("digits:prod")
    exec(following, digits)
    assert len(digits["model"].inputs) == 2
    machine.run("rollback", "digits:prod")  # the other tests share this home


def test_the_c_example_reads_a_seven(machine, digits, tmp_path):
    example = pages.blocks("docs/libraries", "c")[0]
    (tmp_path / "main.c").write_text(C_PROGRAM.replace("EXAMPLE", example))
    flags = f"-I'{ROOT}/runner/library' -L'{BUILD}' -Wl,-rpath,'{BUILD}' -lcroft"
    script = f"LD_PRELOAD= cc -Wall -Werror main.c {flags} && ./a.out"
    assert pages.shell(machine, script, tmp_path) == "7"


def save_onnx(path, graph):
    opsets = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>'
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(f"{opsets} g {graph}"), path)


def test_the_onnx_page_shows_what_check_prints(machine, tmp_path):
    save_onnx(
        tmp_path / "model.onnx",
        """(int64[batch, length] input_ids) => (float[batch, length] states) {
            states = Cast<to = 1>(input_ids)
        }""",
    )
    pages.check_transcripts(machine, "docs/onnx", tmp_path)


def test_the_onnx_page_shows_how_ops_are_refused(machine, tmp_path):
    save_onnx(
        tmp_path / "model.onnx",
        """(float[2] x) => (float[2] y) {
            [words] y = com.microsoft.Tokenizer(x)
            ["/split"] a = StringSplit(x)
            b = StringSplit(x)
            c = StringSplit(x)
        }""",
    )
    message = pages.shell(machine, "croft check model.onnx", tmp_path, status=1)
    assert message in pages.blocks("docs/onnx", "")
