"""The case of a seed."""

import numpy as np

from fuzz import arithmetic, exact, layers, movement, rewritten
from fuzz.builder import Builder
from tilewright.compiler.runtime.host import runnable_targets

SYMBOLIC_SHARE = 0.3
MOST_STEPS = 10
ATTEMPTS = 100
FLOAT_STEPS = movement.WEIGHTS | arithmetic.WEIGHTS | layers.WEIGHTS | rewritten.WEIGHTS | exact.WEIGHTS
OTHER_STEPS = movement.WEIGHTS | {arithmetic.to_float32: sum(movement.WEIGHTS.values())}
LARGEST_EXTENTS = ([67], [33, 67], [3, 33, 67], [3, 33, 67], *[[3, 33, 19, 19]] * 4, [2, 9, 7, 8, 9])


def generate(seed, most_steps=MOST_STEPS):
    """ONNX Runtime's shape inference refuses about one graph in a thousand whose nodes it runs one by one."""
    case = _draw(seed, most_steps)
    try:
        _ = case.expected
    except Exception as error:
        if "ShapeInferenceError" not in str(error):
            raise
        return generate(seed + 10**9, most_steps)
    return case


def _draw(seed, most_steps):
    g = Builder(seed, run_count=2 if np.random.default_rng([seed, 0]).random() < SYMBOLIC_SHARE else 1)
    g.values.append(g.normal(_first_shape(g), constant=0))
    tips, steps = [g.values[0]], g.randint(2, most_steps)
    for _ in range(ATTEMPTS):
        if len(tips) > steps:
            break
        x = tips[-1] if g.chance(0.75) else g.choice(g.values)
        weights = FLOAT_STEPS if x.dtype == np.float32 else OTHER_STEPS
        (step,) = g.choices(list(weights), list(weights.values()))
        with g.attempt():
            tips.append(step(g, x))
    outputs = _outputs(g, tips)
    targets = runnable_targets()
    return g.case(outputs, {"target": targets[seed % len(targets)].name, "threads": g.choice([1, 2])})


def _first_shape(g):
    limits = g.choice(LARGEST_EXTENTS)
    shape = [max(g.extent(most), g.extent(most)) for most in limits]
    if g.run_count == 2:
        # Weights need a fixed number of channels, so axis 1 is free less often.
        free = [axis for axis in range(len(shape)) if g.chance(0.2 if axis == 1 else 0.6)]
        for axis in free or [0]:
            shape[axis] = tuple(g.sample(range(1, limits[axis] + 2), 2))
    return shape


def _outputs(g, tips):
    """The ends of all branches, and at times intermediates, inputs, constants and repeats."""
    read = {name for node in g.nodes for name in node.input}
    outputs = [tip for tip in tips if tip.name not in read]
    for pool, probability in ((g.values, 0.3), (g.values, 0.1), (g.inputs, 0.05), (g.constants, 0.03), (outputs, 0.03)):
        if pool and g.chance(probability):
            outputs.append(g.choice(pool))
    if g.chance(0.05):
        with g.attempt():
            outputs.append(g.add("Identity", g.choice(outputs)))
    g.shuffle(outputs)
    return outputs
