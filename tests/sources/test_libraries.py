"""Real libraries and real exporters. They pin versions of their own, and `make test-libraries` installs them."""

import importlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_models import assert_same, floats, onnx_runtime

import tilewright

pytestmark = pytest.mark.slow
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def run_benchmark(package, script, *arguments):
    """Each fails if an answer differs."""
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    subprocess.run([sys.executable, BENCHMARKS / script, *arguments, "--rounds", "1"], check=True)


@pytest.mark.parametrize(
    ("package", "name"),
    [("fastembed", "fastembed"), ("optimum", "sentence_transformers"), ("rapidocr_onnxruntime", "rapidocr")],
)
def test_a_library_gives_the_same_answers(package, name):
    run_benchmark(package, "libraries.py", name)


@pytest.mark.parametrize("name", ["forest", "xgboost", "lightgbm_255_leaves"])
def test_trees_give_the_same_labels(name, tmp_path):
    run_benchmark("onnxmltools", "trees.py", name, "--folder", tmp_path)


def made(name):
    module, _, kind = name.partition(".")
    settings = {"SVC": {"probability": True}, "KBinsDiscretizer": {"encode": "onehot-dense"}}.get(kind, {})
    learner = getattr(importlib.import_module(f"sklearn.{module}"), kind)(**settings)
    return learner.set_params(random_state=0) if "random_state" in learner.get_params() else learner


CLASSIFIERS = [
    "impute.SimpleImputer preprocessing.StandardScaler linear_model.LogisticRegression",
    "preprocessing.Normalizer svm.SVC",
    "preprocessing.MinMaxScaler svm.NuSVC",
    "svm.LinearSVC",
    "feature_selection.SelectKBest naive_bayes.GaussianNB",
    "preprocessing.Binarizer preprocessing.OneHotEncoder linear_model.RidgeClassifier",
    "preprocessing.Binarizer preprocessing.OrdinalEncoder naive_bayes.BernoulliNB",
    "preprocessing.KBinsDiscretizer linear_model.SGDClassifier",
    "decomposition.PCA neural_network.MLPClassifier",
    "neighbors.KNeighborsClassifier",
    "tree.DecisionTreeClassifier",
    "ensemble.GradientBoostingClassifier",
    "ensemble.AdaBoostClassifier",
    "ensemble.BaggingClassifier",
]
REGRESSORS = ["linear_model.Ridge", "svm.SVR", "svm.OneClassSVM", "ensemble.ExtraTreesRegressor"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("steps", "classes"),
    [
        *[(steps, classes) for steps in CLASSIFIERS for classes in ([4, 9], ["b", "a", "c"])],
        *[(steps, [0.5, 1.5, 4.0]) for steps in REGRESSORS],
    ],
)
def test_a_pipeline_gives_the_same_answers(steps, classes):
    skl2onnx, pipeline = pytest.importorskip("skl2onnx"), pytest.importorskip("sklearn.pipeline")
    x, unseen = floats(200, 12), floats(50, 12)
    y = np.array(classes)[x[:, : len(classes)].argmax(1)]
    learner = pipeline.make_pipeline(*map(made, steps.split())) if " " in steps else made(steps)
    model = skl2onnx.to_onnx(learner.fit(x, y), x[:1])
    assert_same(tilewright.InferenceSession(model).run(None, {"X": unseen}), onnx_runtime(model, {"X": unseen}))
