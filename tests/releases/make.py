"""Has a release store a few small models, and keeps all that it wrote, for test_releases.py.

    CROFT_BUILD=RELEASE/build build/onnx-venv/bin/python tests/releases/make.py

It writes the folder that is named for the release:

    farm.tar.gz    a farm's home, with picture@1, picture@2 (tagged prod) and net@3 (tagged prod)
    device.tar.gz  a device's home, which followed both tags on each of its devices
    picture.zip    a bundle of picture@2
    values.npz     inputs, and the results of ONNX Runtime and numpy for them

Copy the release's croft.h there too.
"""

import pathlib
import sys
import tarfile

import numpy as np
import onnx
import onnxruntime

HERE = pathlib.Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "farm"))

from harness import TARGET, Farm, temporary_site  # noqa: E402
from models import Network  # noqa: E402

PICTURE = """
<ir_version: 9, opset_import: ["": 17]>
picture (float[batch, 16, height, 8] x) => (float[batch, 10] y) {
    filtered = Conv<pads = [1, 1, 1, 1]>(x, filter)
    normal = BatchNormalization(filtered, scale, shift, mean, variance)
    active = Relu(normal)
    pooled = GlobalAveragePool(active)
    flat = Flatten(pooled)
    wide = Gemm(flat, first, bias)
    bent = Tanh(wide)
    y = MatMul(bent, second)
}
"""
SHAPES = {
    "filter": (32, 16, 3, 3),
    **dict.fromkeys(["scale", "shift", "mean", "variance"], (32,)),
    "first": (32, 160),
    "bias": (160,),
    "second": (160, 10),
}


def write_picture(path, retrained):
    """Its weights take few values, so that they compress well. Retraining changes only the last."""
    model = onnx.parser.parse_model(PICTURE)
    for number, (name, shape) in enumerate(SHAPES.items()):
        random = np.random.default_rng([number, retrained and name == "second"])
        values = random.integers(-2, 3, shape) / 8 + (name in ("scale", "variance"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f"), name))
    onnx.save(model, path)


def pull(device, reference):
    for name in "cpu", "vulkan", "reference":
        device.run("pull", reference, f"--device={name}")


def archive(home, path):
    def keep(entry):
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        # A driver's pipelines are its own, and those of another are ignored.
        return None if "/pipelines/" in entry.name else entry

    with tarfile.open(path, "w:gz") as file:
        file.add(home, ".", filter=keep)


def main():
    with temporary_site() as site:
        farm = Farm(site, "--workers=1")
        device = farm.machine()
        folder = HERE / device.run("--version").split()[1]
        folder.mkdir(exist_ok=True)
        flags = [TARGET, "--target=vulkan", "--tag=prod"]
        random = np.random.default_rng(0)
        values = {
            "small": (random.integers(-4, 5, (1, 16, 3, 8)) / 4).astype("f"),
            "large": (random.integers(-4, 5, (3, 16, 9, 8)) / 4).astype("f"),
        }
        for build in 1, 2:
            path = site.folder / "picture.onnx"
            write_picture(path, retrained=build == 2)
            farm.admin.run("submit", path, "--name=picture", *flags)
            pull(device, "picture:prod")
            session = onnxruntime.InferenceSession(path)
            for size in "small", "large":
                [values[f"picture@{build} {size}"]] = session.run(None, {"x": values[size]})
        network = Network(site.folder / "network")
        farm.admin.run("submit", *network.files, "--name=net", *flags)
        pull(device, "net:prod")
        values |= {"row": network.input, "net@3 row": network.expected()}
        device.run("pull", "picture:prod", "-o", folder / "picture.zip")
        farm.stop()
        archive(farm.host.home, folder / "farm.tar.gz")
        archive(device.home, folder / "device.tar.gz")
        np.savez_compressed(folder / "values.npz", **values)


if __name__ == "__main__":
    main()
