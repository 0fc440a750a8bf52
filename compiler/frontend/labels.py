"""Takes string labels and ZipMap out of a classical model. They only format its results.

Each string becomes its place in one list, so the graph that is left holds numbers alone.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, helper

from tilewright.base.errors import ModelError
from tilewright.compiler.frontend.convert import text
from tilewright.compiler.frontend.registry import ML
from tilewright.compiler.ports import Labels

# Their results are made of elements of their inputs, of whatever type.
_MOVERS = frozenset(
    "ArrayFeatureExtractor Concat Constant Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split "  # noqa: SIM905
    "Squeeze Tile Transpose Unsqueeze Where".split()
)
_READERS = frozenset({"Equal", "LabelEncoder", "OneHotEncoder", "Shape", "Size"})  # Numbers serve them as well.
_NUMBERED = {
    "cats_strings": "cats_int64s",
    "classlabels_strings": "classlabels_ints",
    "keys_strings": "keys_int64s",
    "values_strings": "values_int64s",
}
_AS_NUMBERS = "export the model with numbers in place of strings"


def take_labels(graph: GraphProto) -> dict[str, Labels]:
    """Changes the graph, and says how to format those of its outputs that are numbers now and were not."""
    numbering = _Numbering()
    numbering.strings.update(tensor.name for tensor in graph.initializer if numbering.number_tensor(tensor))
    for node in graph.node:
        numbering.visit(node)
    labels = {}
    for output in graph.output:
        if output.name in numbering.maps:
            labels[output.name] = Labels(numbering.maps[output.name], is_map=True)
            output.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
        elif output.name in numbering.strings:
            labels[output.name] = Labels(tuple(map(text, numbering.numbers)), is_map=False)
            output.type.tensor_type.elem_type = TensorProto.INT64
    return labels


class _Numbering:
    def __init__(self) -> None:
        self.numbers: dict[bytes, int] = {}
        self.strings: set[str] = set()  # The names of tensors.
        self.maps: dict[str, tuple[int | str, ...]] = {}  # Their keys, by name.

    def number_tensor(self, tensor: TensorProto) -> bool:
        """Whether it held strings."""
        if tensor.data_type != TensorProto.STRING:
            return False
        tensor.data_type = TensorProto.INT64
        tensor.int64_data[:] = self._number(tensor.string_data)
        tensor.ClearField("string_data")
        return True

    def visit(self, node: NodeProto) -> None:
        reads_strings = not self.strings.isdisjoint(node.input)
        if node.op_type == "ZipMap" or not self.maps.keys().isdisjoint(node.input):
            self._pass_map_on(node)
            return
        if node.op_type == "Cast" and reads_strings and _attributes(node).get("to") == TensorProto.STRING:
            _become(node, "", "Identity")
        if node.domain == ML:
            _as_label_encoder(node, reads_strings)
        if reads_strings and node.op_type not in _MOVERS | _READERS:
            raise ModelError(f"node {node.name!r} ({node.op_type}) computes on strings", _AS_NUMBERS)
        numbered = self._number_attributes(node)
        if numbered & {"classlabels_strings", "values_strings", "values_tensor", "value"}:
            self.strings.update(node.output[:1])
        elif reads_strings and node.op_type in _MOVERS:
            self.strings.update(node.output)

    def _pass_map_on(self, node: NodeProto) -> None:
        if node.op_type not in ("ZipMap", "Identity") or len(node.input) != 1 or len(node.output) != 1:
            raise ModelError(f"node {node.name!r} ({node.op_type}) computes on maps", "export it without ZipMap")
        stated = _attributes(node)
        keys = (*map(text, stated.get("classlabels_strings", ())), *stated.get("classlabels_int64s", ()))
        self.maps[node.output[0]] = self.maps.get(node.input[0], keys)
        _become(node, "", "Identity")

    def _number_attributes(self, node: NodeProto) -> set[str]:
        """The names of those that held strings."""
        numbered = {attribute.name for attribute in node.attribute if self.number_tensor(attribute.t)}
        if node.domain != ML:
            return numbered
        for attribute in node.attribute:
            if attribute.name in _NUMBERED:
                numbered.add(attribute.name)
                name = "classlabels_int64s" if node.op_type == "TreeEnsembleClassifier" else _NUMBERED[attribute.name]
                numbers = self._number(attribute.strings)
                attribute.CopyFrom(helper.make_attribute(name, numbers, attr_type=attribute.INTS))
        if node.op_type == "LabelEncoder":
            stated = _attributes(node)
            default = stated.pop("default_string", b"_Unused")
            if numbered & {"values_strings", "values_tensor"}:
                stated["default_int64"] = self._number([default])[0]
            _become(node, ML, "LabelEncoder", **stated)
        return numbered

    def _number(self, strings: Iterable[bytes]) -> list[int]:
        return [self.numbers.setdefault(string, len(self.numbers)) for string in strings]


def _as_label_encoder(node: NodeProto, reads_strings: bool) -> None:
    """CategoryMapper, and LabelEncoder before opset 2, map either way by the type of their input."""
    stated = _attributes(node)
    if node.op_type == "CategoryMapper" or "classes_strings" in stated:
        strings = stated.pop("cats_strings", None) or stated.pop("classes_strings", [])
        numbers = stated.pop("cats_int64s", range(len(strings)))
        if reads_strings:
            _become(node, ML, "LabelEncoder", keys_strings=strings, values_int64s=numbers, **stated)
        else:
            _become(node, ML, "LabelEncoder", keys_int64s=numbers, values_strings=strings, **stated)


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _become(node: NodeProto, domain: str, op: str, **attributes: Any) -> None:
    node.CopyFrom(helper.make_node(op, node.input, node.output, node.name, domain=domain, **attributes))
