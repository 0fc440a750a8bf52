"""Turns ONNX's graphs and functions into bodies, and checks all that can be checked without knowing the inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto

from tilewright.base.errors import ModelError
from tilewright.compiler.frontend import limits, operators, registry  # noqa: F401 - `operators` fills the registry
from tilewright.compiler.frontend.channel_blocks import with_channel_blocks
from tilewright.compiler.frontend.custom import Definitions
from tilewright.compiler.frontend.custom_nodes import fitted
from tilewright.compiler.frontend.element_types import DTYPES, type_name
from tilewright.compiler.frontend.model import Attribute, Body, Expansion, Node, Value
from tilewright.compiler.frontend.ordering import in_order
from tilewright.compiler.frontend.schemas import NEWEST_OPSET, OLDEST_OPSET, Schema, find_schema
from tilewright.compiler.frontend.signatures import signature_of
from tilewright.compiler.frontend.weights import Initializers
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, constant
from tilewright.compiler.ports import Port

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
# ONNX Runtime has these in ONNX's own domain at every opset, also before ONNX took them up.
_EARLY_OPERATORS = ("LayerNormalization", "MeanVarianceNormalization", "ThresholdedRelu")
_Attributes = Mapping[str, AttributeProto]


@dataclass(frozen=True)
class NodeContext:
    """What surrounds a node: the opsets in force, and the attributes of the call of the function that it is in."""

    opsets: Mapping[str, int]
    arguments: _Attributes = field(default_factory=dict)
    depth: int = 0

    def nested(self) -> NodeContext:
        if self.depth >= limits.NESTING:
            raise ModelError(
                f"subgraphs and functions nest deeper than the limit of {limits.NESTING}, or a function calls itself"
            )
        return replace(self, depth=self.depth + 1)


class Converter:
    """Collects what is not supported and goes on, so that `refuse_unsupported` can name it all at once."""

    def __init__(
        self, weights: Initializers, functions: Iterable[FunctionProto] = (), custom: Definitions | None = None
    ) -> None:
        self.weights, self.custom = weights, custom or {}
        self.functions = {(_domain(f.domain), text(f.name), text(f.overload)): f for f in functions}
        self.calls: dict[tuple[object, ...], Body] = {}
        self.unsupported_operators: Counter[str] = Counter()
        self.unsupported_types: dict[str, None] = {}
        self.nodes = 0

    def refuse_unsupported(self) -> None:
        counted = [name + f" ({n} nodes)" * (n > 1) for name, n in sorted(self.unsupported_operators.items())]
        kinds = {"operators": counted, "types": sorted(self.unsupported_types)}
        if found := [f"unsupported {kind}: {', '.join(names)}" for kind, names in kinds.items() if names]:
            remedy = "export it with those in docs/operators.md"
            remedy += ", or define your own as in docs/kernels.md" * bool(counted)
            raise ModelError(f"the model uses {'; and '.join(found)}", remedy)

    def graph(self, proto: GraphProto, context: NodeContext) -> Body:
        constants = {text(t.name): self._tensor(t, f"initializer {text(t.name)!r}") for t in proto.initializer}
        for sparse in proto.sparse_initializer:
            name = text(sparse.values.name)
            constants[name] = self._tensor(sparse, f"initializer {name!r}")
        inputs, outputs = (tuple(text(info.name) for info in infos) for infos in (proto.input, proto.output))
        if "" in (*inputs, *outputs):
            raise ModelError("an input or output of a graph has no name")
        ports = [self._port(info, constants) for info in (*proto.output, *proto.input)]
        declared = {port.name: port for port in ports if port is not None}
        return _checked(
            with_channel_blocks(Body(inputs, outputs, constants, self._nodes(proto.node, context), declared))
        )

    def function(self, proto: FunctionProto, arguments: _Attributes, caller: NodeContext) -> Body:
        defaults = {text(attribute.name): attribute for attribute in proto.attribute_proto}
        context = NodeContext(
            {**caller.opsets, **opsets_of(proto.opset_import)}, {**defaults, **arguments}, caller.depth
        )
        nodes = self._nodes(proto.node, context.nested())
        return _checked(Body(tuple(map(text, proto.input)), tuple(map(text, proto.output)), {}, nodes))

    def _nodes(self, protos: Sequence[NodeProto], context: NodeContext) -> tuple[Node, ...]:
        self.nodes += len(protos)
        _check_size(self.nodes)
        return tuple(self._node(proto, context) for proto in protos)

    def _node(self, proto: NodeProto, context: NodeContext) -> Node:
        op, domain = text(proto.op_type), _domain(proto.domain)
        inputs, outputs = _without_absent_tail(proto.input), tuple(map(text, proto.output))
        name = text(proto.name) or next(filter(None, outputs), op)
        node = Node(name, op, inputs, outputs, {}, _NOTHING, _accept)
        attributes = _resolved(proto.attribute, context.arguments)
        with _blaming(str(node)):
            if (function := self.functions.get((domain, op, text(proto.overload)))) is not None:
                return self._call(node, function, attributes, context)
            if (definition := self.custom.get(f"{domain}.{op}")) is not None:
                return self._custom(node, definition, attributes, context)
            if domain not in context.opsets and not domain:
                raise OperandError("the model states no opset for ONNX's own operators")
            return self._operator(node, domain, attributes, context)

    def _call(self, node: Node, function: FunctionProto, attributes: _Attributes, context: NodeContext) -> Node:
        if len(node.inputs) > len(function.input) or len(node.outputs) > len(function.output):
            raise OperandError("it has more inputs or outputs than the function that it calls")
        key = (id(function), context.depth, *[attribute.SerializeToString() for attribute in attributes.values()])
        if key not in self.calls:
            self.calls[key] = closed(self.function(function, attributes, context))
        return replace(node, definition=self.calls[key])

    def _custom(self, node: Node, definition: bytes, protos: _Attributes, context: NodeContext) -> Node:
        if (key := (definition,)) not in self.calls:
            model = ModelProto.FromString(definition)
            self.calls[key] = Converter(Initializers()).graph(model.graph, NodeContext(opsets_of(model.opset_import)))
        attributes = {name: self._attribute(attribute, context) for name, attribute in protos.items()}
        return replace(node, definition=fitted(self.calls[key], node, attributes))

    def _operator(self, node: Node, domain: str, protos: _Attributes, context: NodeContext) -> Node:
        opset = context.opsets.get(domain, 1)
        schema, builder = find_schema(domain, node.op, opset), registry.find(domain, node.op, opset)
        attributes = {name: self._attribute(attribute, context) for name, attribute in protos.items()}
        if missing := _why_missing(domain, node.op, opset, schema, builder is not None):
            self.unsupported_operators[missing] += 1
            return replace(node, attributes=attributes)
        if schema is None or not schema.has_variadic_outputs:
            node = replace(node, outputs=_without_absent_tail(node.outputs))
        if schema is not None:
            schema.check_node(node.inputs, node.outputs, protos)
            if builder is None:
                return self._expanded(replace(node, attributes=attributes), schema, protos, context)
        assert builder is not None
        signature = signature_of(builder)
        if schema is None:
            signature.check_attributes(protos)
        if "outputs" in protos or "site" in protos:
            raise OperandError("its attributes must not be named 'outputs' or 'site'")
        implicit: dict[str, Attribute] = {"outputs": len(node.outputs), "opset": opset, "site": ()}
        attributes = {name: value for name, value in implicit.items() if name in signature.keywords} | attributes
        inputs = signature.padded(node.inputs, attributes)
        return Node(node.name, node.op, inputs, node.outputs, attributes, builder, (schema or signature).check_types)

    def _expanded(self, node: Node, schema: Schema, attributes: _Attributes, context: NodeContext) -> Node:
        proto = NodeProto(op_type=node.op, input=node.inputs, output=node.outputs, attribute=attributes.values())
        serialized, weights = proto.SerializeToString(), self.weights

        def body_for(values: Sequence[Value]) -> Body:
            function = schema.function(serialized, values)
            # A definition leaves out the optional outputs that the node does not ask for.
            function.output[:] = [asked and name for asked, name in zip(node.outputs, function.output, strict=False)]
            given = {attribute.name: attribute for attribute in NodeProto.FromString(serialized).attribute}
            converter = Converter(weights)
            body = converter.function(function, {**schema.defaults, **given}, NodeContext(opsets))
            converter.refuse_unsupported()
            return body

        opsets = {**context.opsets, schema.native.domain: schema.function_opset or schema.opset}
        return replace(node, definition=Expansion(body_for), check_types=schema.check_types)

    def _attribute(self, proto: AttributeProto, context: NodeContext) -> Attribute:
        match proto.type:
            case AttributeProto.INT:
                if proto.name in _TYPE_ATTRIBUTES and proto.i:
                    self._supports(proto.i)
                return int(proto.i)
            case AttributeProto.FLOAT:
                return float(proto.f)
            case AttributeProto.STRING:
                return text(proto.s)
            case AttributeProto.INTS | AttributeProto.FLOATS:
                return tuple(proto.ints if proto.type == AttributeProto.INTS else proto.floats)
            case AttributeProto.STRINGS:
                return tuple(map(text, proto.strings))
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                tensor = proto.t if proto.type == AttributeProto.TENSOR else proto.sparse_tensor
                return self._tensor(tensor, f"attribute {text(proto.name)!r}")
            case AttributeProto.GRAPH:
                return self.graph(proto.g, context.nested())
        return None

    def _tensor(self, proto: Any, what: str) -> Tensor:
        is_sparse = hasattr(proto, "indices")
        if not self._supports((proto.values if is_sparse else proto).data_type):
            return constant(0)
        with _blaming(what):
            return self.weights.sparse(proto) if is_sparse else self.weights.dense(proto)

    def _port(self, info: ValueInfoProto, constants: Mapping[str, Tensor]) -> Port | None:
        """None if it states no type, or one that is not supported."""
        kinds, inner = [], info.type
        while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
            kinds.append(kind.removesuffix("_type"))
            inner = getattr(inner, kind).elem_type
        if kind not in ("tensor_type", None) or kinds not in ([], ["sequence"], ["optional"], ["optional", "sequence"]):
            self.unsupported_types[" of ".join([*kinds, (kind or "tensor").removesuffix("_type")])] = None
            return None
        tensor, name = inner.tensor_type, text(info.name)
        if not tensor.elem_type or not self._supports(tensor.elem_type):
            return None
        shape = tuple(map(_extent, tensor.shape.dim)) if tensor.HasField("shape") else None
        dtype = DTYPES[tensor.elem_type]
        with _blaming(f"the declaration of {name!r}"):
            limits.check_tensor(dtype, [extent if isinstance(extent, int) else 1 for extent in shape or ()])
        return Port(name, dtype, shape, name in constants, [*kinds, "tensor"][0], "sequence" in kinds)  # type: ignore[arg-type]

    def _supports(self, code: int) -> bool:
        if code not in DTYPES:
            self.unsupported_types[type_name(code)] = None
        return code in DTYPES


def text(value: str | bytes) -> str:
    """Protobuf hands out bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {_domain(entry.domain): entry.version for entry in imports}
    if not 1 <= opsets.get("", 1) <= NEWEST_OPSET:
        raise ModelError(
            f"the model uses opset {opsets['']}, but only opsets {OLDEST_OPSET} to {NEWEST_OPSET} are supported",
            "export it for one of those, or upgrade the onnx package",
        )
    return opsets


def closed(body: Body) -> Body:
    """The body itself, which must define every name that it uses."""
    for name in body.captures:
        reader = next((f"{node} reads" for node in body.nodes if name in node.reads), "the graph has the output")
        raise ModelError(f"{reader} {name!r}, which nothing defines")
    return body


def _checked(body: Body) -> Body:
    for name, count in Counter(body.inputs).items():
        if count > 1:
            raise ModelError(f"the input {name!r} is declared {count} times")
    _check_size(body.size)
    return replace(body, nodes=in_order(body.nodes, [*body.inputs, *body.constants]))


def _check_size(nodes: int) -> None:
    if nodes > limits.NODES:
        raise ModelError(f"the model has more than the limit of {limits.NODES:,} nodes, counting every function call")


def _why_missing(domain: str, op: str, opset: int, schema: Schema | None, has_builder: bool) -> str | None:
    """How to name the operator if it is not supported."""
    name = f"{domain}.{op}" if domain else op
    name = name if name.isprintable() and name else repr(name)
    is_defined = has_builder or (schema is not None and schema.function_opset is not None)
    if domain:
        return None if is_defined else name
    if schema is None:
        if op not in _EARLY_OPERATORS and find_schema(domain, op, NEWEST_OPSET):
            return f"{name} in opset {opset}"
        return None if has_builder else name  # ONNX Runtime adds a few operators to ONNX's own domain.
    if opset < OLDEST_OPSET:
        oldest = find_schema(domain, op, OLDEST_OPSET)
        if oldest is None or oldest.native.since_version != schema.native.since_version:
            return f"{name} in opset {opset} (the oldest supported is {OLDEST_OPSET})"
    return None if is_defined else name


def _resolved(attributes: Iterable[AttributeProto], arguments: _Attributes) -> _Attributes:
    """With references to the attributes of a function call replaced by their values, or dropped if there is none."""
    resolved = {}
    for attribute in attributes:
        name, reference = text(attribute.name), text(attribute.ref_attr_name)
        if not reference:
            resolved[name] = attribute
        elif reference in arguments:
            resolved[name] = AttributeProto()
            resolved[name].CopyFrom(arguments[reference])
            resolved[name].name = name
    return resolved


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except OperandError as error:
        raise ModelError(f"{culprit}: {error}") from None


def _without_absent_tail(names: Iterable[str]) -> tuple[str, ...]:
    kept = list(map(text, names))
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def _extent(dimension: Any) -> int | str | None:
    """Some exporters write -1 for a free dimension."""
    if dimension.HasField("dim_value"):
        return int(dimension.dim_value) if dimension.dim_value >= 0 else None
    return text(dimension.dim_param) or None


def _accept(values: Sequence[Value]) -> None:
    """Functions take inputs of any type."""


_NOTHING = Body((), (), {}, ())
