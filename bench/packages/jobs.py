"""One job for each package, written as its users would. A process runs one, on one engine."""

import pathlib
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Work = Callable[[], Any]
Start = Callable[[], Work]

SENTENCES = [
    "The harbour was quiet when the first boats came in.",
    "She counted the crates twice, and wrote the number on her hand.",
    "By noon the market had sold every fish but one.",
    "Nobody could say who had left the lantern burning.",
]


def fastembed_job(folder: pathlib.Path) -> Start:
    from fastembed import TextEmbedding

    texts = [" ".join(SENTENCES[(n + k) % 4] for k in range(1 + n % 7)) for n in range(64)]

    def start() -> Work:
        name = "sentence-transformers/all-MiniLM-L6-v2"
        model = TextEmbedding(name, specific_model_path=str(folder / "minilm"))
        return lambda: np.array(list(model.embed(texts)))

    return start


def rapidocr_job(folder: pathlib.Path) -> Start:
    import cv2
    import rapidocr.inference_engine.onnxruntime
    import rapidocr.main

    page = np.full((720, 1280, 3), 255, np.uint8)
    for line, text in enumerate(SENTENCES * 2):
        cv2.putText(page, text, (30, 70 + 80 * line), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)

    def start() -> Work:
        reader = rapidocr.main.RapidOCR(params={"Global.log_level": "error"})

        def read() -> Any:
            found = reader(page)
            return found.txts, found.boxes, np.array(found.scores)

        return read

    return start


def piper_job(folder: pathlib.Path) -> Start:
    from piper import PiperVoice, SynthesisConfig

    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def start() -> Work:
        voice = PiperVoice.load(folder / "voice.onnx")
        text = " ".join(SENTENCES)
        return lambda: np.concatenate([c.audio_float_array for c in voice.synthesize(text, quiet)])

    return start


def silero_job(folder: pathlib.Path) -> Start:
    import silero_vad
    import torch

    speech = torch.from_numpy(np.tile(np.load(folder / "speech.npy"), 4))

    def start() -> Work:
        model = silero_vad.load_silero_vad(onnx=True)
        return lambda: silero_vad.get_speech_timestamps(speech, model)

    return start


def asr_job(folder: pathlib.Path) -> Start:
    import onnx_asr

    speech = np.load(folder / "speech.npy")

    def start() -> Work:
        model = onnx_asr.load_model("whisper", folder / "whisper")
        return lambda: model.recognize(speech)

    return start


# Each imports its package, and returns what loads the model.
JOBS: dict[str, Callable[[pathlib.Path], Start]] = {
    "fastembed": fastembed_job,
    "RapidOCR": rapidocr_job,
    "Piper": piper_job,
    "silero-vad": silero_job,
    "onnx-asr": asr_job,
}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def import_engine(engine: str) -> Any:
    if engine == "croft":
        import croft

        croft.replace_onnxruntime()
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def time_sessions(session_class: Any) -> list[float]:
    """It gets the time of each constructor, since some packages open models only at first use."""
    seconds, construct = [], session_class.__init__

    def timed_construct(*arguments: Any, **keywords: Any) -> None:
        seconds.append(timed(lambda: construct(*arguments, **keywords))[1])

    session_class.__init__ = timed_construct
    return seconds


def main() -> None:
    name, engine, folder, report, seconds = sys.argv[1:]
    module, importing = timed(lambda: import_engine(engine))
    sessions = time_sessions(module.InferenceSession)
    work, loading = timed(JOBS[name](pathlib.Path(folder)))
    answer, first = timed(work)
    later = [timed(work)[1]]
    while sum(later) < float(seconds):
        later.append(timed(work)[1])
    times = {
        "import": importing,
        "start": importing + sum(sessions),
        "first": importing + loading + first,
        "later": float(np.median(later)),
    }
    pathlib.Path(report).write_bytes(pickle.dumps((answer, times)))


if __name__ == "__main__":
    main()
