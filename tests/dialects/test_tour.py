"""A model's own target, its schedules, and executables that were dumped."""

import json
import pathlib
import re
import subprocess

import numpy as np
from dialect_programs import Program

SIMPLE_MUL = pathlib.Path(__file__).parents[2] / "examples/simple_mul/model.mlir"
ENVIRONMENT = """
module attributes {spirv.target_env = #spirv.target_env<
    #spirv.vce<v1.0, [Shader], [SPV_KHR_storage_buffer_storage_class]>,
    #spirv.resource_limits<max_compute_shared_memory_size = 1024,
                           max_compute_workgroup_size = [32, 32, 32]>>} {
  func.func @main(%a: tensor<1x40x300xf32>, %b: tensor<1x300x50xf32>) -> tensor<1x40x1xf32> {
    %c = "tosa.matmul"(%a, %b) : (tensor<1x40x300xf32>, tensor<1x300x50xf32>) -> tensor<1x40x50xf32>
    %d = "tosa.reduce_max"(%c) {axis = 2} : (tensor<1x40x50xf32>) -> tensor<1x40x1xf32>
    return %d : tensor<1x40x1xf32>
  }
}"""


def test_spirv_stays_inside_the_environment_of_its_source(croft):
    path = croft.write(ENVIRONMENT)
    croft("dump", path, "--target=from-source", f"--to={croft.folder}")
    modules = list(croft.folder.glob("*.spv"))
    assert modules
    for module in modules:
        subprocess.run(["spirv-val", "--target-env", "vulkan1.0", module], check=True)
        text = subprocess.check_output(["spirv-dis", module], text=True)
        assert int(text.partition("LocalSize ")[2].split()[0]) <= 32
    a, b = Program().floats(1, 40, 300), Program().floats(1, 300, 50)
    expected = (a @ b).max(2, keepdims=True)
    croft.expect(path, "vulkan", [a, b], [expected], "--target=from-source")


def test_a_capability_that_the_environment_lacks_is_named(croft):
    doubles = ENVIRONMENT.replace("f32", "f64")
    flags = ["--target=from-source", "--after=spirv"]
    assert "Float64" in croft("dump", croft.write(doubles), *flags, status=1).stderr
    croft("dump", croft.write(doubles.replace("[Shader]", "[Shader, Float64]")), *flags)


def test_each_executable_has_a_schedule_and_alternatives(croft):
    path = croft.write(ENVIRONMENT)
    for target in "x86-64-v3", "vulkan":
        texts = [
            json.loads(
                croft("dump", path, f"--target={target}", f"--after={stage}", "--json").stdout
            )
            for stage in ("executables", "schedule")
        ]
        assert [name.replace(".txt", ".schedule") for name in texts[0]] == list(texts[1])
        for text in texts[1].values():
            assert re.fullmatch(r"schedule kind=\w+( \S+=\S+)*\n(alternative( \S+=\S+)+\n)+", text)


def dump(croft, model):
    croft("dump", croft.write(model), f"--to={croft.folder}", "--after=executables")
    (executable,) = croft.folder.glob("e*.txt")
    return executable


def test_a_dumped_executable_runs_alone(croft, device):
    executable = dump(croft, SIMPLE_MUL.read_text())
    done = croft("run", executable, f"--device={device}", "--input=4xf32=12", "--input=4xf32=2")
    assert done.stdout == "result[0]: 4xf32=24 24 24 24\n"


def test_a_dumped_executable_takes_its_scalars_and_keeps_its_stages(croft, device):
    executable = dump(
        croft,
        """!t = tensor<?x50xf32>
        func.func @main(%x: !t) -> !t {
          %y = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
          return %y : !t }""",
    )
    x = Program().floats(3, 50)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    croft.expect(executable, device, [np.int64(3), x.ravel()], [expected.ravel()])
