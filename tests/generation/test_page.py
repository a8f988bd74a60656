"""The examples of docs/language.md, on a model that always says the same."""

import exports
from exports import END, SAYING
from harness import BUILD, TARGET
from pages import blocks, shell
from test_server import serving


def test_the_commands_and_the_python_of_the_page(farm, folders, tmp_path, monkeypatch, capsys):
    (tmp_path / "chat_template.jinja").write_text(exports.TEMPLATE)
    (tmp_path / "labels.txt").touch()
    lines = "".join(blocks("docs/language", "sh")).splitlines()
    script = "\n".join(line for line in lines if line.startswith("croft") and "listen" not in line)
    script = script.replace("model.gguf", f"{folders['parrot']} {TARGET}")
    runner = farm.runner("a")
    assert "Hello é😀" in shell(farm.admin, f"exec </dev/null\n{script}", tmp_path)
    runner.terminate()
    runner.wait()
    for name in "CROFT_HOME", "CROFT_FARM", "CROFT_TOKEN":
        monkeypatch.setenv(name, farm.admin.environment[name])
    with serving(farm, "m:prod") as client:
        for code in blocks("docs/language", "python"):
            exec(code.replace("http://127.0.0.1:8000/v1", str(client.base_url)), {})
    printed = capsys.readouterr().out
    assert printed.startswith(2 * f"Hello{SAYING}") and f"{END}]\n" in printed
    assert printed.count(" limit\n") == 2


def test_the_example_in_c(farm, folders):
    machine = farm.machine(ASAN_OPTIONS="detect_leaks=1")
    machine.program = BUILD / "tests/example_tokens"
    expected = farm.admin.json("generate", "genai", "--tokens=1,2", "--new-tokens=32")["tokens"]
    assert list(map(int, machine.run("genai", 1, 2).split())) == expected
    assert "the prompt has token id 999" in machine.attempt("genai", 999).stderr
