"""Reduce a failing case until no single simplification keeps it failing."""

from dataclasses import replace

from onnx import NodeProto

from fuzz.case import common_shape


def shrink(case, still_fails):
    while smaller := next(filter(still_fails, (simpler.pruned() for simpler in _simplifications(case))), None):
        case = smaller
    return case


def _simplifications(case):
    """The boldest come first."""
    names = [name for node in case.nodes for name in node.output]
    everything = replace(case, outputs=[*names, *case.runs[0]]).expected
    if len(case.runs) > 1:
        yield from (replace(case, runs=[feeds]) for feeds in case.runs)
    yield from (replace(case, outputs=[name]) for node in case.nodes[:-1] for name in node.output)
    if len(case.outputs) > 1:
        yield from (replace(case, outputs=case.outputs[:n] + case.outputs[n + 1 :]) for n in range(len(case.outputs)))
    inner = [node for node in reversed(case.nodes) if not set(node.output) & set(case.outputs)]
    yield from (_fed(case, node, everything) for node in inner)
    for node in inner:
        result, *others = node.output
        for source in node.input:
            if not others and source in everything[0] and _type(source, everything) == _type(result, everything):
                yield _bypassed(case, result, source)
    if case.options.get("threads", 1) > 1:
        yield replace(case, options=case.options | {"threads": 1})


def _type(name, everything):
    return everything[0][name].dtype, common_shape([values[name] for values in everything])


def _fed(case, node, everything):
    """The results of `node` become inputs."""
    runs = [feeds | {n: values[n] for n in node.output} for feeds, values in zip(case.runs, everything, strict=True)]
    return replace(case, nodes=[other for other in case.nodes if other is not node], runs=runs)


def _bypassed(case, result, source):
    """The readers of `result` read `source`."""
    nodes = [NodeProto.FromString(node.SerializeToString()) for node in case.nodes]
    for node in nodes:
        node.input[:] = [source if name == result else name for name in node.input]
    return replace(case, nodes=nodes)
