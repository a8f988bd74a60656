"""Text from a model never reaches a terminal as control characters."""

import re

from harness import TARGET

NAME = "a\x1b]0;owned\x07\x1b[2J\u009b31m\r\x7fé"
QUOTED = "".join(f"\\{byte:02X}" for byte in NAME.encode())
MODEL = f"""
func.func public @"{QUOTED}"(%x: tensor<4xf32> loc("{QUOTED}"))
    -> (tensor<4xf32> {{jax.result_info = "{QUOTED}"}}) {{
  %0 = stablehlo.abs %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}}
"""


def test_no_command_prints_the_control_characters_of_a_name(site, tmp_path):
    path, broken = tmp_path / "model.mlir", tmp_path / "broken.mlir"
    path.write_text(MODEL)
    broken.write_text(f"func.func @main() {{ {NAME} }}")
    machine = site.machine()
    machine.run("submit", path, "--name=net", TARGET)
    for words in [
        ["check", path],
        ["check", broken],
        ["check", path, "--json"],
        ["dump", path],
        ["show", "net"],
        ["run", "net"],
        ["run", "net", "--input=3xf32"],
        ["run", "net", "--function=other"],
        ["test", "net"],
    ]:
        process = machine.start(*words)
        said = (process.stdout.buffer.read() + process.stderr.buffer.read()).decode()
        assert "owned" in said and not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]", said), (words, said)
    assert machine.json("show", "net")["functions"][0]["inputs"][0]["name"] == NAME
