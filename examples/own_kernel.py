"""From a formula to a tuned kernel: the Manhattan distance between each query and each point."""

import numpy as np

import tilewright
from tilewright.notation import compute, kernel, reduce


@kernel(queries="float32[m, d]", points="float32[n, d]")
def manhattan(queries, points):
    (m, d), (n, _) = queries.shape, points.shape
    return compute((m, n), lambda i, j: reduce("sum", d, lambda k: abs(queries[i, k] - points[j, k])))


random = np.random.default_rng(0)
inputs = {"queries": random.random((128, 96), np.float32), "points": random.random((512, 96), np.float32)}
report = tilewright.tune(manhattan, inputs=inputs, budget="5m", trials=12)
model = tilewright.compile(manhattan, inputs=inputs)
print(model.explain("loops"))
print(f"{report.speedup:.2f}x the default's speed; nearest points: {model.run(inputs)['out'].argmin(1)[:4]}")
