"""`croft host` on loopback, with one client that sends and takes tensors in binary."""

import http.client
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.engines import BUILD, Library, Settings, croft_environment
from bench.folder import Tensor, load_arrays

LENGTH = "Inference-Header-Content-Length"
PATH = f"/v2/models/{BUILD}"


class Runner(Library):
    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder, settings)
        # It ends with this process's group.
        self.server = subprocess.Popen(
            [settings.croft, "host", BUILD, "--listen=127.0.0.1:0"],
            env=croft_environment(settings.home),
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.server.stdout
        self.link = http.client.HTTPConnection(self.server.stdout.readline().split("/")[-1].strip())
        self.link.request("GET", PATH)
        inputs = json.load(self.link.getresponse())["inputs"]
        arrays = load_arrays(folder, "input")
        for port, array in zip(inputs, arrays, strict=True):
            port |= {"shape": array.shape, "parameters": {"binary_data_size": array.nbytes}}
        text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        self.headers = {LENGTH: str(len(text))}
        self.body = b"".join([text, *(array.tobytes() for array in arrays)])

    def call(self) -> Any:
        self.link.request("POST", f"{PATH}/infer", self.body, self.headers)
        reply = self.link.getresponse()
        body = reply.read()
        if reply.status != http.HTTPStatus.OK:
            raise RuntimeError(body.decode())
        return int(reply.headers[LENGTH]), body

    def results(self) -> Sequence[Tensor]:
        start, body = self.call()
        results = []
        for output in json.loads(body[:start])["outputs"]:
            end = start + output["parameters"]["binary_data_size"]
            dtype = output["datatype"].lower().replace("fp", "float")
            results.append(np.frombuffer(body[start:end], dtype).reshape(output["shape"]))
            start = end
        return results
