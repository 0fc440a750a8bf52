"""Tilewright behind ONNX's backend interface, for ONNX's own test suite and for tools that take any backend.

outputs = tilewright.onnx_backend.prepare(model, threads=2).run([x])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, defs, helper, numpy_helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

import tilewright
from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.frontend.load import load
from tilewright.compiler.runtime.outputs import in_order

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    def __init__(self, model: ModelProto, **options: Any) -> None:
        self._compiled = tilewright.compile(model, **options)
        defaults = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [info.name for info in model.graph.input]
        self._required = [name for name in self._inputs if name not in defaults]
        self._outputs = [info.name for info in model.graph.output]
        self._result = namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes a mapping, one array, or a list of values for all inputs or for those without an initializer."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = self._inputs if len(given) == len(self._inputs) else self._required
            if len(given) != len(names):
                raise InputError(f"the model takes {len(names)} inputs ({', '.join(names)}), but got {len(given)}")
            inputs = dict(zip(names, given, strict=True))
        outputs = self._compiled.run({name: _value(value) for name, value in inputs.items()})
        return self._result(*in_order(outputs, self._outputs))


class TilewrightBackend(Backend):
    """Further keywords are those of `tilewright.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **_: Any) -> bool:
        try:
            load(model)
        except ModelError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise InputError(f"the device {device!r} is not supported", 'device="CPU"')
        # ONNX's test runner passes a test's tolerances along with the backend's options.
        return PreparedModel(model, **{name: value for name, value in options.items() if name not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise InputError(f"the node takes {len(names)} inputs, but got {len(inputs)}")
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        declared = [_declaration(name, _value(value)) for name, value in feeds.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = options.pop("opset_version", 1 if node.domain else defs.onnx_opset_version())
        graph = helper.make_graph([node], node.op_type, declared, results)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **options).run(feeds)


def _value(value: Any) -> Any:
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _declaration(name: str, value: Any) -> ValueInfoProto:
    if isinstance(value, Sequence):
        dtype = np.asarray(value[0]).dtype if value else np.dtype(np.float32)
        return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
    array = np.asarray(value)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


is_compatible = TilewrightBackend.is_compatible
prepare = TilewrightBackend.prepare
run_model = TilewrightBackend.run_model
run_node = TilewrightBackend.run_node
supports_device = TilewrightBackend.supports_device
