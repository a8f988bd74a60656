"""`croft host` as a real process, and a plain client of it."""

import contextlib
import http.client
import json
import tempfile

import numpy as np

LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"float32": "FP32", "int64": "INT64", "bool": "BOOL"}
DTYPES = {datatype: name for name, datatype in DATATYPES.items()}


def encode(arrays):
    """The body and the headers of a request in binary, which asks for the same."""
    inputs = [
        {
            "name": name,
            "datatype": DATATYPES[array.dtype.name],
            "shape": array.shape,
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in arrays.items()
    ]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    return text + b"".join(array.tobytes() for array in arrays.values()), {LENGTH: len(text)}


def receive(link):
    """The status and the JSON of a response, with its binary outputs under "arrays"."""
    reply = link.getresponse()
    body = reply.read()
    offset = int(reply.headers.get(LENGTH, len(body)))
    answer = json.loads(body[:offset])
    if LENGTH in reply.headers:
        answer["arrays"] = []
        for output in answer["outputs"]:
            end = offset + output["parameters"]["binary_data_size"]
            array = np.frombuffer(body[offset:end], DTYPES[output["datatype"]])
            answer["arrays"].append(array.reshape(output["shape"]))
            offset = end
        assert offset == len(body)
    return reply.status, answer


class Host:
    """As a context, it must stop cleanly at the end, which is also a check of leaks."""

    def __init__(self, machine, *words, listen="127.0.0.1:0"):
        with tempfile.NamedTemporaryFile(dir=machine.site.folder, delete=False) as log:
            self.log_path = machine.site.folder / log.name
            self.process = machine.start("host", *words, f"--listen={listen}", stderr=log)
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), self.log()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.process.kill()
        elif self.process.poll() is None:
            self.process.terminate()
        assert self.process.wait(60) == 0 or failure, self.log()

    def log(self):
        return self.log_path.read_text()

    def send(self, method, path, body=None, headers=None):
        link = http.client.HTTPConnection("127.0.0.1", self.port, 60)
        body = json.dumps(body) if isinstance(body, dict) else body
        link.request(method, path, body, headers or {})
        return link

    def call(self, *request):
        with contextlib.closing(self.send(*request)) as link:
            return receive(link)

    def begin(self, model, **arrays):
        return self.send("POST", f"/v2/models/{model}/infer", *encode(arrays))

    def infer(self, model, **arrays):
        with contextlib.closing(self.begin(model, **arrays)) as link:
            return receive(link)

    def metric(self, name, model, labels=""):
        with contextlib.closing(self.send("GET", "/metrics")) as link:
            lines = link.getresponse().read().decode().splitlines()
        values = dict(line.split() for line in lines if not line.startswith("#"))
        return float(values[f'croft_host_{name}{{model="{model}"{labels}}}'])

    def count(self, model, outcome):
        return self.metric("requests_total", model, f',outcome="{outcome}"')
