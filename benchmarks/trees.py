"""Times random forests and boosted trees beside ONNX Runtime, and fails if any label differs.

make bench-trees ARGS='--threads 2'
"""

import argparse
import os
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import tilewright.session

FEATURES, TRAINING_ROWS, TREES = 30, 5000, 100
# The library, the classes, the share of missing values, and the learner's settings.
MODELS = {
    "forest": ("sklearn", 2, 0, {}),
    "forest_10_classes": ("sklearn", 10, 0, {}),
    "forest_depth_8": ("sklearn", 3, 0, {"max_depth": 8}),
    "xgboost": ("xgboost", 2, 0.1, {}),
    "xgboost_depth_10": ("xgboost", 2, 0.1, {"max_depth": 10, "learning_rate": 0.05}),
    "lightgbm": ("lightgbm", 2, 0.1, {}),
    "lightgbm_5_classes": ("lightgbm", 5, 0, {}),
    "lightgbm_255_leaves": ("lightgbm", 2, 0.1, {"num_leaves": 255, "min_child_samples": 5}),
}


def data(rows, classes, missing, seed):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, FEATURES), np.float32)
    signal = x[:, :10].sum(1) + 2 * x[:, 10] * x[:, 11] + random.standard_normal(rows)
    x[random.random(x.shape) < missing] = np.nan
    return x, np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))


def trained(library, classes, missing, settings):
    # ruff: noqa: PLC0415 - a model that is on disk needs none of them
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.ensemble import RandomForestClassifier

    x, y = data(TRAINING_ROWS, classes, missing, seed=0)
    settings = {"n_estimators": TREES, "random_state": 0, "n_jobs": 1} | settings
    types = [("X", FloatTensorType([None, FEATURES]))]
    if library == "sklearn":
        return skl2onnx.to_onnx(RandomForestClassifier(**settings).fit(x, y), x[:1], options={"zipmap": False})
    if library == "xgboost":
        return onnxmltools.convert_xgboost(xgboost.XGBClassifier(**settings).fit(x, y), initial_types=types)
    learner = lightgbm.LGBMClassifier(verbose=-1, **settings).fit(x, y)
    return onnxmltools.convert_lightgbm(learner, initial_types=types, zipmap=False)


def seconds_per_run(sessions, batches, rounds):
    """The least of alternating rounds. Batches differ, so that no branch predictor learns them."""
    best = [float("inf")] * len(sessions)
    for _ in range(rounds):
        for n, session in enumerate(sessions):
            started = time.perf_counter()
            for batch in batches:
                session.run(None, {"X": batch})
            best[n] = min(best[n], (time.perf_counter() - started) / len(batches))
    return best


def opened(engine, path, threads):
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Its idle threads would slow the other down.
    return engine.InferenceSession(str(path), options)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--folder", type=Path, default=Path(".build/trees"), help="Where the trained models are kept.")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| Model | Rows | ONNX Runtime, µs | Tilewright, µs | Speedup | Labels that differ |\n" + "| --- " * 6 + "|")
    wrong = 0
    for name in arguments.models:
        path = arguments.folder / f"{name}.onnx"
        if not path.exists():
            path.write_bytes(trained(*MODELS[name]).SerializeToString())
        sessions = [opened(engine, path, arguments.threads) for engine in (onnxruntime, tilewright.session)]
        x, _ = data(2000, *MODELS[name][1:3], seed=1)
        for batches in (x.reshape(2, 1000, -1), x[:200, None]):
            theirs, ours = (np.concatenate([each.run(None, {"X": b})[0] for b in batches]) for each in sessions)
            differing = int((theirs != ours).sum())
            wrong += differing
            slow, fast = (1e6 * seconds for seconds in seconds_per_run(sessions, batches, arguments.rounds))
            print(f"| {name} | {batches.shape[1]} | {slow:.1f} | {fast:.1f} | {slow / fast:.2f} | {differing} |")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
