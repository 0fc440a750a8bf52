"""A graph with the inputs that it runs on."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_models import IR_VERSION, OPSET, onnx_runtime

PRINTED_ELEMENTS = 16


def common_shape(arrays):
    """The shape of one value in all runs. An extent that varies is the tuple of its sizes."""
    return tuple(sizes[0] if len(set(sizes)) == 1 else sizes for sizes in zip(*(a.shape for a in arrays), strict=True))


def declaration(name, arrays):
    shape = [e if isinstance(e, int) else "n" + "_or_".join(map(str, e)) for e in common_shape(arrays)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), shape)


@dataclass(frozen=True)
class Case:
    nodes: list
    constants: dict
    runs: list  # One set of feeds each. Sizes that differ between them are declared free.
    outputs: list
    options: dict = field(default_factory=dict)  # Keywords of `tilewright.compile`.

    def model(self):
        graph = helper.make_graph(
            self.nodes,
            "random",
            [declaration(name, [feeds[name] for feeds in self.runs]) for name in self.runs[0]],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)

    @cached_property
    def expected(self):
        """ONNX Runtime's outputs by name, for each run."""
        model = self.model()
        return [dict(zip(self.outputs, onnx_runtime(model, feeds), strict=True)) for feeds in self.runs]

    def pruned(self):
        """Without all that no output depends on."""
        live, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if live.intersection(node.output):
                live.update(node.input)
                nodes.insert(0, node)
        constants, *runs = ({n: a for n, a in arrays.items() if n in live} for arrays in (self.constants, *self.runs))
        return replace(self, nodes=nodes, constants=constants, runs=runs)

    def text(self):
        """In ONNX's text syntax. Large constants would bury the graph, so they are shown as inputs."""
        large = {name: array for name, array in self.constants.items() if array.size > PRINTED_ELEMENTS}
        small = {name: array for name, array in self.constants.items() if name not in large}
        graph = replace(self, constants=small, runs=[feeds | large for feeds in self.runs]).model().graph
        expected = self.expected
        for output in graph.output:
            output.CopyFrom(declaration(output.name, [results[output.name] for results in expected]))
        return f"# options: {self.options}; constant inputs: {list(large)}\n{onnx.printer.to_text(graph)}"

    def save(self, folder, stem):
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model(), folder / f"{stem}.onnx")
        for number, feeds in enumerate(self.runs):
            np.savez(folder / f"{stem}_run{number}.npz", **feeds)
