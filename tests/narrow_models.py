"""Small models with every kind of layer that can take a lossy format, and inputs like those they would meet."""

import numpy as np
from onnx_models import floats, parse


def encoder(seed=0):
    """A transformer's layer. A few of its channels are far larger than the rest, as in trained ones."""
    graph = """net (float[n, 64] x) => (float[n, 64] y) {
        h = LayerNormalization(x, gamma, beta)
        q = MatMul(h, wq)  k = MatMul(h, wk)  v = MatMul(h, wv)
        q3 = Reshape(q, heads)  k3 = Reshape(k, heads)  v3 = Reshape(v, heads)
        qt = Transpose<perm=[1, 0, 2]>(q3)  kt = Transpose<perm=[1, 2, 0]>(k3)  vt = Transpose<perm=[1, 0, 2]>(v3)
        s = MatMul(qt, kt)  scaled = Mul(s, scale)  p = Softmax(scaled)  mixed = MatMul(p, vt)
        back = Transpose<perm=[1, 0, 2]>(mixed)  flat = Reshape(back, rows)
        o = MatMul(flat, wo)  r = Add(o, x)
        up = MatMul(r, wu)  biased = Add(up, bu)  g = Gelu(biased)  down = MatMul(g, wd)  y = Add(down, r) }"""
    square = {name: floats(64, 64, seed=seed + at) / 16 for at, name in enumerate(("wq", "wk", "wv", "wo"))}
    wide = {"wu": floats(64, 96, seed=seed) / 8, "bu": floats(96), "wd": floats(96, 64, seed=seed) / 10}
    gamma = np.where(np.arange(64) % 29 == 3, 6, 1).astype(np.float32)
    shapes = {"heads": [-1, 2, 32], "rows": [-1, 64]}
    return parse(graph, gamma=gamma, beta=floats(64) / 4, scale=np.float32(32**-0.5), **square, **wide, **shapes)


def sentences(count, seed=0, lengths=(24,)):
    return [{"x": floats(lengths[at % len(lengths)], 64, seed=1000 * seed + at)} for at in range(count)]


def convolutions(batch=1):
    """A strided stem, a residual block, and a depthwise layer."""
    graph = f"""net (float[{batch}, 3, 21, 21] x) => (float[{batch}, 24, 11, 11] y) {{
        a = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w0, b)  stem = Relu(a)
        c = Conv<pads=[1, 1, 1, 1]>(stem, w1, b)  inner = Relu(c)
        d = Conv(inner, w2, b)  sum = Add(d, stem)  block = Relu(sum)
        y = Conv<pads=[1, 1, 1, 1], group=24>(block, w3, b) }}"""
    weights = {"w0": floats(24, 3, 3, 3) / 5, "w1": floats(24, 24, 3, 3) / 12, "w2": floats(24, 24, 1, 1) / 5}
    return parse(graph, **weights, w3=floats(24, 1, 3, 3) / 3, b=floats(24) / 4)


def pictures(count, seed=0):
    return [{"x": floats(1, 3, 21, 21, seed=1000 * seed + at)} for at in range(count)]


def relative(got, exact):
    return float(np.linalg.norm(got - exact) / np.linalg.norm(exact))
