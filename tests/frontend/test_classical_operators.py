"""The operators of `ai.onnx.ml`, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import ML, assert_same, build, check, check_node, floats, integers, node_model, run

import tilewright
from tilewright.base.errors import ModelError
from tilewright.cli.run import run as command
from tilewright.inspect.agreement import Criterion

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 2])
MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
X = floats(9, 4)


def forest(prefix, trees, leaves, targets, *, modes=MODES[:1], positive=False, one_target=False):
    """Attributes of random, unbalanced trees over 4 features, whose thresholds are among the inputs' values."""
    random, nodes, weights = np.random.default_rng([trees, leaves]), [], []
    for tree in range(trees):
        children, open_ends = {}, [0]
        for n in range(random.integers(leaves) if tree else leaves - 1):
            parent = open_ends.pop(random.choice([-1, random.integers(len(open_ends))]))
            children[parent] = tuple(random.permutation([2 * n + 1, 2 * n + 2]).tolist())
            open_ends += children[parent]
        for node in range(2 * len(children) + 1):
            mode = str(random.choice(modes)) if node in children else "LEAF"
            test = int(random.integers(4)), float(random.choice(SPECIAL[1:])), int(random.integers(2))
            nodes.append((tree, node, mode, *children.get(node, (0, 0)), *test))
        for node in open_ends:
            for target in [tree % targets] if one_target else range(targets):
                weights.append((tree, node, target, random.random() / trees if positive else random.normal()))
    names = "treeids nodeids modes truenodeids falsenodeids featureids values missing_value_tracks_true"
    names = [f"nodes_{name}" for name in names.split()] + [
        f"{prefix}_{n}" for n in ("treeids", "nodeids", "ids", "weights")
    ]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*weights, strict=True)], strict=True))


def rows(count, dtype=np.float32):
    return np.random.default_rng(count).choice(SPECIAL, (count, 4)).astype(dtype)


def check_ml(op, *operands, **attributes):
    check_node(op, *operands, domain=ML, **attributes)


@pytest.mark.parametrize(("leaves", "count"), [(1, 20), (20, 37), (100, 37), (300, 70), (20, 1)])
def test_every_kind_of_test_takes_special_values_the_right_way(leaves, count):
    attributes = forest("target", 14, leaves, 2, modes=MODES)
    check_ml("TreeEnsembleRegressor", rows(count), n_targets=2, base_values=[1.0, 2.0], **attributes)


def test_one_model_serves_any_number_of_rows():
    model, _ = node_model(
        "TreeEnsembleRegressor", X, domain=ML, symbolic=True, n_targets=1, **forest("target", 3, 9, 1)
    )
    check(model, *[{"x0": rows(count)} for count in (3, 130, 0)])


@pytest.mark.parametrize(("aggregate", "count"), [("AVERAGE", 1), ("MIN", 20), ("MAX", 2)])
def test_trees_of_one_target_each_aggregate(aggregate, count):
    attributes = forest("target", 7, 6, 3, one_target=True)
    check_ml("TreeEnsembleRegressor", rows(count), n_targets=4, aggregate_function=aggregate, **attributes)


@pytest.mark.parametrize("count", [2, 20])
def test_doubles_are_compared_as_doubles(count):
    attributes = forest("target", 5, 9, 1, modes=MODES)
    attributes["nodes_values_as_tensor"] = numpy_helper.from_array(np.float64(attributes.pop("nodes_values")) + 1e-12)
    x = rows(count, np.float64) + 1e-12 * integers(0, 3, count, 4)
    check_ml("TreeEnsembleRegressor", x, n_targets=1, **attributes)


@pytest.mark.parametrize(
    ("labels", "targets", "positive", "options"),
    [
        ([3, 7], 1, True, {}),
        ([3, 7], 1, False, {"post_transform": "LOGISTIC", "base_values": [0.3]}),
        ([3, 7], 1, True, {"post_transform": "LOGISTIC", "base_values": [-0.4]}),
        ([3, 7], 1, False, {}),
        ([5, 1, 9], 3, False, {"post_transform": "SOFTMAX", "base_values": [0.1, 0.2, 0.3]}),
        ([5, 1, 9], 3, True, {"post_transform": "PROBIT"}),
        ([5, 1, 9], 3, False, {"post_transform": "SOFTMAX_ZERO"}),
    ],
)
def test_tree_classifiers(labels, targets, positive, options):
    attributes = forest("class", 6, 7, targets, positive=positive) | options
    check_ml("TreeEnsembleClassifier", rows(7), outputs=2, classlabels_int64s=labels, **attributes)


@pytest.mark.parametrize("count", [7, 30])
def test_trees_of_opset_5_test_membership_and_share_subtrees(count):
    check_ml(
        "TreeEnsemble",
        rows(count),
        n_targets=2,
        tree_roots=[0, 2],
        nodes_modes=numpy_helper.from_array(np.uint8([6, 1, 6])),
        nodes_featureids=[0, 1, 2],
        nodes_splits=numpy_helper.from_array(np.float32([0, 0.5, 0])),
        nodes_truenodeids=[1, 0, 2],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[3, 1, 0],
        nodes_falseleafs=[1, 1, 1],
        membership_values=numpy_helper.from_array(np.float32([1, 2, -1, np.nan, 0, np.nan])),
        leaf_targetids=[0, 1, 0, 1],
        leaf_weights=numpy_helper.from_array(np.float32([1, 10, 100, 1000])),
    )


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_truenodeids", 99, "does not have"),
        ("nodes_featureids", 4, "input lacks"),
        ("target_ids", 1, "out of range"),
    ],
)
def test_a_malformed_tree_is_refused(name, value, cause):
    attributes = forest("target", 1, 4, 1)
    attributes[name] = (value, *attributes[name][1:])
    with pytest.raises(ModelError, match=cause):
        run(*node_model("TreeEnsembleRegressor", X, domain=ML, n_targets=1, **attributes))


def numbers(count, seed=0):
    return floats(count, seed=seed).tolist()


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize(("count", "labels"), [(1, [4, 2]), (3, [4, 2, 8])])
def test_linear_models(count, labels, transform):
    weights = {"coefficients": numbers(4 * count), "intercepts": numbers(count), "post_transform": transform}
    check_ml("LinearRegressor", X, targets=count, **weights)
    check_ml("LinearClassifier", X, outputs=2, classlabels_ints=labels, **weights)


@pytest.mark.parametrize(("kernel", "one_class"), [("LINEAR", 1), ("POLY", 0), ("RBF", 0), ("SIGMOID", 0)])
def test_support_vector_regressors(kernel, one_class):
    vectors = {"support_vectors": numbers(20), "n_supports": 5, "coefficients": numbers(5), "rho": [0.2]}
    check_ml("SVMRegressor", X, kernel_type=kernel, kernel_params=[0.3, 0.5, 3.0], one_class=one_class, **vectors)


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize("counts", [[2, 3], [2, 1, 3, 2]])
def test_support_vector_classifiers(counts, probabilities):
    pairs = len(counts) * (len(counts) - 1) // 2
    check_ml(
        "SVMClassifier",
        X,
        outputs=2,
        classlabels_ints=[7, 3, 5, 1][: len(counts)],
        vectors_per_class=counts,
        support_vectors=numbers(4 * sum(counts)),
        coefficients=numbers((len(counts) - 1) * sum(counts)),
        rho=(floats(pairs) / 10).tolist(),
        kernel_type="RBF",
        kernel_params=[0.3, 0.0, 3.0],
        **({"prob_a": numbers(pairs, 1), "prob_b": numbers(pairs, 2)} if probabilities else {}),
    )


WHOLE = integers(-2, 6, 9, 4)
WITH_ZEROS = X * (np.arange(9) > 0)[:, None]


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Scaler", [WHOLE], {"offset": numbers(4), "scale": numbers(4, 1)}),
        ("Binarizer", [X], {"threshold": 0.5}),
        *[("Normalizer", [WITH_ZEROS], {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("Imputer", [rows(9)], {"imputed_value_floats": numbers(4), "replaced_value_float": np.nan}),
        ("Imputer", [WHOLE], {"imputed_value_int64s": [9], "replaced_value_int64": -1}),
        ("ArrayFeatureExtractor", [X, np.array([[3], [0]])], {}),
        ("ArrayFeatureExtractor", [X[0], np.array([2, 2, 1])], {}),
        ("FeatureVectorizer", [X, 2 * X], {"inputdimensions": [3, 6]}),
        ("OneHotEncoder", [WHOLE], {"cats_int64s": [5, -1, 2]}),
        ("LabelEncoder", [WHOLE], {"keys_int64s": [5, -1, 2, 0, 3], "values_floats": numbers(5), "default_float": 9.0}),
        ("LabelEncoder", [rows(9)], {"keys_floats": [np.nan, 2.0, -1.0, 0.0], "values_int64s": [1, 2, 3, 4]}),
    ],
)
def test_features(op, operands, attributes):
    check_ml(op, *operands, **attributes)


def test_an_unknown_category_fails_where_the_model_says_so():
    with pytest.raises(tilewright.TilewrightError, match="category is unknown"):
        run(*node_model("OneHotEncoder", WHOLE, domain=ML, cats_int64s=[1, 2], zeros=0))


def animals():
    """As skl2onnx writes a classifier by default, and then the other ways in which it arrives at strings."""
    names = ["dog", "cat", "émeu"]
    linear = {"coefficients": numbers(12), "intercepts": numbers(3), "post_transform": "SOFTMAX"}
    nodes = [
        helper.make_node("LinearClassifier", ["x"], ["raw", "p"], domain=ML, classlabels_strings=names, **linear),
        helper.make_node("Cast", ["raw"], ["label"], to=TensorProto.STRING),
        helper.make_node("ZipMap", ["p"], ["scores"], domain=ML, classlabels_strings=names),
        helper.make_node("ArgMax", ["p"], ["best"], axis=1),
        helper.make_node("ArrayFeatureExtractor", ["classes", "best"], ["picked"], domain=ML),
        helper.make_node("CategoryMapper", ["best"], ["mapped"], domain=ML, cats_int64s=[1], cats_strings=["one"]),
    ]
    model = build(nodes, {"x": X}, [], {"classes": np.array(["cat", "b", "a"], object)})
    scores = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    model.graph.output.append(helper.make_value_info("scores", helper.make_sequence_type_proto(scores)))
    for name, shape in {"label": [9], "picked": [1, 9], "mapped": [9, 1]}.items():
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.STRING, shape))
    return model


def test_string_labels_and_maps_come_out_as_declared():
    theirs = onnxruntime.InferenceSession(animals().SerializeToString())
    for _ in ("cold", "warm"):
        ours = tilewright.InferenceSession(animals())
        assert_same(ours.run(None, {"x": X}), theirs.run(None, {"x": X}))
        assert [(v.type, v.shape) for v in ours.get_outputs()] == [(v.type, v.shape) for v in theirs.get_outputs()]


def test_the_command_writes_labels_as_text_and_maps_as_columns(tmp_path):
    onnx.save(animals(), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=X)
    command(tmp_path / "m.onnx", tmp_path / "x.npz", tmp_path / "y.npz")
    written = np.load(tmp_path / "y.npz")
    assert written["label"].tolist() == [["cat", "dog", "émeu"][n] for n in written["scores"].argmax(1)]


def test_labels_and_maps_can_be_compared():
    model = tilewright.compile(animals())
    outputs = model.run({"x": X})
    changed = outputs | {"label": np.roll(outputs["label"], 1)}
    assert [each.output for each in Criterion().judge(changed, outputs) if not each.agrees] == ["label"]
    assert not any(model.precision_error({"x": X}).values())


def test_computing_on_strings_is_refused():
    model = animals()
    model.graph.node[1].attribute[0].i = TensorProto.INT64
    with pytest.raises(ModelError, match="computes on strings"):
        tilewright.compile(model)
