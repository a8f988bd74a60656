"""The parts in which the model grows."""

import http.client
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np

from bench.commands.trial import Trial, time_libraries, time_upkeep
from bench.folder import WEIGHTS, Tensor, input_flags, load_arrays, model_words
from bench.processes import Machine, start_registry
from bench.synthetic import Network


def time_building(trial: Trial, folder: Path, retrained: Path) -> None:
    admin, model = trial.farm.admin, model_words(folder)
    trial.command("check FILE", admin, "check", *model)
    trial.command("dump", admin, "dump", *model, trial.target)
    trial.command("dump --after=schedule", admin, "dump", *model, trial.target, "--after=schedule")
    trial.once("submit, first", trial.submit, folder, "net", "--tag=prod")
    trial.command("submit, unchanged", admin, "submit", *model, "--name=same", trial.target)
    trial.once("submit, retrained", trial.submit, retrained, "retrained")
    trial.command("rebuild", admin, "rebuild", "same")
    trial.command("show", admin, "show", "net")
    trial.command("diff", admin, "diff", "net", "retrained")
    trial.command("query", admin, "query", "SELECT count(*), count(miss) FROM executables")
    trial.command("devices REF", admin, "devices", "net")


def time_running(trial: Trial, folder: Path, device: Machine) -> None:
    inputs = input_flags(folder)
    results = [folder / f"result{i}.npy" for i in range(len(inputs))]
    files = [*inputs, *(f"--output=@{path}" for path in results)]
    expected = [f"--expected_output=@{path}" for path in results]
    bundle = trial.site.folder / "net.zip"
    trial.first_command("pull, first", "pull", "net")
    device.run("pull", "net")
    trial.command("pull, again", device, "pull", "net")
    trial.command("pull -o", device, "pull", "net", "-o", bundle)
    trial.command("run REF", device, "run", "net", *files)
    trial.command("run REF, printing", device, "run", "net", *inputs)
    trial.command("run REF, checking", device, "run", "net", *inputs, *expected)
    np.savez(archive := folder / "inputs.npz", *load_arrays(folder, "input"))
    trial.command(
        "run REF, from .npz", device, "run", "net", f"--input=@{archive}", *files[len(inputs) :]
    )
    trial.command("verify --local", device, "verify", "--local")
    trial.command("bench", device, "bench", "net", *inputs, "--calls=3", "--profile")
    trial.command("run BUNDLE", device, "run", bundle, *files)
    trial.command("check BUNDLE", device, "check", bundle)
    other = trial.site.machine()
    other.run("trust", trial.farm.ask("/v1/farm")["key"])
    trial.once("pull BUNDLE", other.run, "pull", bundle)
    trial.once("run FILE, first", other.run, "run", *model_words(folder), *files)
    trial.command("run FILE, cached", other, "run", *model_words(folder), *files)
    trial.start_runner()
    trial.command("test", trial.farm.admin, "test", "net", *inputs, *expected, "--calls=1")
    drift = "--baseline=net:prod", "--max-drift=1%", "--calls=1"
    trial.command("test --max-drift", trial.farm.admin, "test", "net", *inputs, *drift)


def time_submit_flags(trial: Trial, folder: Path) -> None:
    samples = [flag.replace("--input", "--sample") for flag in input_flags(folder)]
    trial.once("submit --sample", trial.submit, folder, "sampled", *samples)
    carried = folder / "carried.bin"
    carried.write_bytes(os.urandom((folder / WEIGHTS).stat().st_size))
    trial.once("submit --file", trial.submit, folder, "carrying", f"--file={carried}")
    trial.once("submit --quantize=int8", trial.submit, folder, "quantized", "--quantize=int8")


def time_registry(trial: Trial) -> None:
    admin, address = trial.farm.admin, f"oci://{start_registry(trial.site)}/net:prod"
    trial.once("push, first", admin.run, "push", "net:prod", address)
    trial.command("push, again", admin, "push", "net:prod", address)
    device = trial.site.machine()
    device.run("trust", trial.farm.ask("/v1/farm")["key"])
    trial.once("pull oci://, first", device.run, "pull", address)
    trial.command("pull oci://, again", device, "pull", address)
    trial.once("push, retrained", admin.run, "push", "retrained", address)


def requests_of(inputs: list[Tensor]) -> dict[str, tuple[bytes, dict[str, int]]]:
    """The body and the headers, for each encoding of the Open Inference Protocol."""
    ports = [{"name": f"x{i}", "datatype": "FP32", "shape": x.shape} for i, x in enumerate(inputs)]
    pairs = [*zip(ports, inputs, strict=True)]
    listed = [port | {"data": x.ravel().tolist()} for port, x in pairs]
    sized = [port | {"parameters": {"binary_data_size": x.nbytes}} for port, x in pairs]
    head = json.dumps({"inputs": sized, "parameters": {"binary_data_output": True}}).encode()
    body = head + b"".join(x.tobytes() for x in inputs)
    return {
        "binary": (body, {"Inference-Header-Content-Length": len(head)}),
        "JSON": (json.dumps({"inputs": listed}).encode(), {}),
    }


def time_hosting(trial: Trial, folder: Path, device: Machine) -> None:
    hosts: list[subprocess.Popen[str]] = []
    links: list[http.client.HTTPConnection] = []

    def is_answered(method: str, route: str, body: bytes, headers: dict[str, int]) -> bool:
        links[0].request(method, f"/v2/models/net/{route}", body, headers)
        reply = links[0].getresponse()
        reply.read()
        return reply.status == http.HTTPStatus.OK

    def start() -> None:
        hosts.append(host := device.start("host", "net:prod", "--listen=127.0.0.1:0"))
        assert host.stdout
        links.append(http.client.HTTPConnection(host.stdout.readline().split("/")[-1].strip()))
        while not is_answered("GET", "ready", b"", {}):
            time.sleep(0.001)

    def infer(body: bytes, headers: dict[str, int]) -> None:
        if not is_answered("POST", "infer", body, headers):
            raise RuntimeError("croft host refused a request")

    trial.once("host, until ready", start)
    for encoding, request in requests_of(load_arrays(folder, "input")).items():
        for _ in range(1 + trial.rounds):
            trial.once(f"host, a request in {encoding}", infer, *request)
    links[0].close()
    hosts[0].terminate()
    hosts[0].wait()


def time_tuning(trial: Trial, folder: Path) -> None:
    """On the runner that time_running started."""
    admin = trial.farm.admin
    trial.once("tune --seconds=1", admin.run, "tune", "net", *input_flags(folder), "--seconds=1")
    trial.command("winners", admin, "winners", "--json")


def grow_model(trial: Trial, network: Network) -> None:
    folder = network.write(trial.site.new_folder())
    device = trial.farm.machine()
    time_building(trial, folder, network.write(trial.site.new_folder(), seed=1))
    time_running(trial, folder, device)
    time_libraries(trial, device, folder, network.write_onnx(folder, trial.site.new_folder()))
    time_hosting(trial, folder, device)
    time_registry(trial)
    trial.once("pull, retrained", device.run, "pull", "retrained")
    trial.once("gc --local", device.run, "gc", "--local", "--max-size=0")
    time_tuning(trial, folder)
    time_upkeep(trial)
    time_submit_flags(trial, folder)
