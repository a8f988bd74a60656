"""The suite `trees`: forests and boosted trees through InferenceSession, beside ONNX Runtime's."""

import argparse
import importlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.report import aligned, number

PEERS = ["ONNX Runtime"]
FEATURES, FITTED_ROWS, ROWS = 30, 5000, 1000
MISSING_SHARE = 0.1
TOLERANCE = 1e-5
WARMING_SECONDS, TIMED_SECONDS = 0.05, 0.1


class Ensemble(NamedTuple):
    library: str
    trees: int
    classes: int = 2


ENSEMBLES = {
    f"{library}_{trees}": Ensemble(library, trees)
    for library in ("forest", "xgboost", "lightgbm")
    for trees in (100, 1000)
} | {
    "forest_100_of_10_classes": Ensemble("forest", 100, 10),
    "xgboost_1000_of_10_classes": Ensemble("xgboost", 1000, 10),
}
PARTS = [*ENSEMBLES]


def fit(ensemble: Ensemble, features: np.ndarray, classes: np.ndarray) -> Any:
    """With each library's defaults, but for a rate at which late trees still have splits."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.ensemble import RandomForestClassifier

    if ensemble.library == "forest":
        forest = RandomForestClassifier(ensemble.trees, random_state=0, n_jobs=-1)
        return skl2onnx.to_onnx(forest.fit(features, classes), features[:1])
    types = [("X", FloatTensorType([None, FEATURES]))]
    rounds = ensemble.trees // (ensemble.classes if ensemble.classes > 2 else 1)
    if ensemble.library == "xgboost":
        boosted = xgboost.XGBClassifier(n_estimators=rounds, learning_rate=0.05)
        return onnxmltools.convert_xgboost(boosted.fit(features, classes), initial_types=types)
    light = lightgbm.LGBMClassifier(n_estimators=rounds, learning_rate=0.05, verbose=-1)
    return onnxmltools.convert_lightgbm(light.fit(features, classes), initial_types=types)


def exported(name: str, folder: Path) -> tuple[Path, np.ndarray]:
    """The model's file, and rows that it was not fitted to."""
    model, rows = folder / f"{name}.onnx", folder / f"{name}.npy"
    if not rows.exists():
        from sklearn.datasets import make_classification

        ensemble = ENSEMBLES[name]
        features, classes = make_classification(
            FITTED_ROWS + ROWS,
            FEATURES,
            n_informative=FEATURES // 2,
            n_classes=ensemble.classes,
            random_state=0,
        )
        features = features.astype(np.float32)
        features[np.random.default_rng(0).random(features.shape) < MISSING_SHARE] = np.nan
        folder.mkdir(parents=True, exist_ok=True)
        fitted = fit(ensemble, features[:FITTED_ROWS], classes[:FITTED_ROWS])
        model.write_bytes(fitted.SerializeToString())
        np.save(rows, features[FITTED_ROWS:])
    return model, np.load(rows)


def open_session(engine: Any, model: Path | bytes, threads: int) -> Any:
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return engine.InferenceSession(model, options)


def answers(session: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels, chances = session.run(None, {"X": rows})
    if isinstance(chances, list):
        chances = np.array([[*row.values()] for row in chances])
    return labels, chances


def check(name: str, ours: Any, theirs: Any, rows: np.ndarray) -> None:
    """With one thread, both add the trees in their order, so that even ties fall alike."""
    (labels, chances), (right_labels, right_chances) = answers(ours, rows), answers(theirs, rows)
    if (labels != right_labels).any() or not np.abs(chances - right_chances).max() <= TOLERANCE:
        raise SystemExit(f"{name}: the answers for {len(rows)} rows are not ONNX Runtime's")


def median_seconds(session: Any, rows: np.ndarray) -> float:
    feed = {"X": rows}
    for seconds in (WARMING_SECONDS, TIMED_SECONDS):
        times: list[float] = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(times) < 3:
            session.run(None, feed)
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def best_seconds(engine: Any, model: Path, batches: list[np.ndarray]) -> np.ndarray:
    """For each batch. One session is open at a time, so that no other's threads spin beside it."""
    times = []
    for threads in {1, len(os.sched_getaffinity(0))}:
        session = open_session(engine, model, threads)
        times.append([median_seconds(session, rows) for rows in batches])
        del session
    return np.asarray(np.min(times, axis=0))


def measure(name: str, engines: list[Any], options: argparse.Namespace) -> list[str]:
    model, rows = exported(name, options.models / "trees")
    batches = [rows, rows[:1]]
    sessions = [open_session(engine, model, 1) for engine in engines]
    for batch in batches:
        check(name, sessions[0], sessions[1], batch)
    del sessions
    rounds = [[best_seconds(e, model, batches) for e in engines] for _ in range(options.rounds)]
    line = [name]
    for (ours, theirs), unit in zip(np.min(rounds, axis=0).T, (1e-3, 1e-6), strict=True):
        line += [number(ours / unit), number(theirs / unit), f"{theirs / ours:.2f}x"]
    print(" ".join(line), file=sys.stderr)
    return line


def markdown(parts: list[str], options: argparse.Namespace) -> str:
    sys.path.insert(0, str(options.croft.parent / "python"))
    os.environ["PATH"] = f"{options.croft.parent}:{os.environ['PATH']}"
    engines = [importlib.import_module(name) for name in ("croft", "onnxruntime")]
    engines[1].disable_telemetry_events()
    titles = ["Time of a call"]
    for batch in (f"{ROWS:,} rows, ms", "one row, µs"):
        titles += [f"croft, {batch}", "ONNX Runtime", "ONNX Runtime / croft"]
    with tempfile.TemporaryDirectory() as home:
        os.environ["CROFT_HOME"] = home
        lines = [measure(name, engines, options) for name in parts]
        del os.environ["CROFT_HOME"]
    return aligned([titles, *lines])
