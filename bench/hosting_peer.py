"""ONNX Runtime behind FastAPI, with no more of the Open Inference Protocol than hosting.py uses."""

import json
import os

import fastapi
import numpy as np
import onnxruntime

LENGTH = "Inference-Header-Content-Length"

onnxruntime.disable_telemetry_events()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ["PEER_THREADS"])
session = onnxruntime.InferenceSession(os.environ["PEER_MODEL"], options)
NAMES = [port.name for port in session.get_outputs()]


async def infer(request: fastapi.Request) -> fastapi.Response:
    body = await request.body()
    offset = int(request.headers[LENGTH])
    feed = {}
    for given in json.loads(body[:offset])["inputs"]:
        end = offset + given["parameters"]["binary_data_size"]
        feed[given["name"]] = np.frombuffer(body[offset:end], np.int64).reshape(given["shape"])
        offset = end
    results = session.run(None, feed)
    outputs = [
        {
            "name": name,
            "datatype": "FP32",
            "shape": result.shape,
            "parameters": {"binary_data_size": result.nbytes},
        }
        for name, result in zip(NAMES, results, strict=True)
    ]
    text = json.dumps({"model_name": "model", "outputs": outputs}).encode()
    content = b"".join([text, *(result.tobytes() for result in results)])
    return fastapi.Response(content, headers={LENGTH: str(len(text))})


app = fastapi.FastAPI()
app.post("/v2/models/model/infer")(infer)
